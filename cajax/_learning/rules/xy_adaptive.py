"""XY-Adaptive."""

import math

import equinox as eqx
import jax.numpy as jnp

from cajax._base.checks import number as checked_number
from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, Scalar
from cajax._learning.rules.elimination import Contenders
from cajax._learning.rules.phases import Phase, PhasedElimination, all_pairs, count_items, gap_variances
from cajax._learning.rules.requirements import require_linear
from cajax._numerics.linalg import dot
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

MOST_TRIALS = 1_000_000  # each round tries every arm on every pair


class XYAdaptive(PhasedElimination[Scalar]):
    """XY-Adaptive (Soare, Lazaric and Munos 2014), for the best of K linear Gaussian arms or items. It ignores cost.

    Each phase starts from the design matrix I, which counts as d pulls. Each pull is the one that leaves the largest
    variance of a gap between survivors least. With rho that variance and n the phase's pulls, it ends once

        rho / n < alpha * the last phase's rho / n,   which at first is 1 / (d (d + 1) + 1)

    On those pulls alone, phase j drops a survivor that trails another by sqrt(2 * level) standard deviations, where

        level = log(2 pi^2 K^2 j^2 / (6 delta))

    If one is left and the stop wants more, it starts again from phase 1. It follows the code of Fiez et al., but does
    not charge d pulls for I.

    Args:
        delta: the level at which survivors are dropped.
        ends_run: end the run when one is left, as the authors do. No stop has then certified the answer, so use it
            with `FixedBudget()`.
        alpha: between 0 and 1; a smaller one makes longer phases.
    """

    name = "xy-adaptive"

    alpha: float = eqx.field(default=0.1, converter=lambda alpha: checked_number("alpha", alpha, 0, 1))

    def check(self, problem: Problem) -> None:
        super().check(problem)
        if problem.arms * count_items(problem) ** 2 > MOST_TRIALS:
            raise InputError(f"rule {self.name} takes at most {MOST_TRIALS:,} arms x pairs, as it tries them all")

    def select(self, view: Snapshot, state: Phase[Scalar], dice: Dice) -> tuple[Index, Phase[Scalar]]:
        model, survivors = self._model(view.problem), state.survivors
        belief = model.posterior(view.theta, view.weights - state.before.weights)
        variances = gap_variances(view.problem, model, belief, survivors)
        # Sherman and Morrison: what one pull of each arm, along the last axis, would take from each gap's variance.
        covariances = all_pairs(view.problem).contrast(dot(model.targets, belief.geometry[: model.arms].T))
        reductions = covariances**2 / (model.variances + model.mean_variances(belief))
        return argmin((variances[..., None] - reductions).max((0, 1)), view.luck), state

    def _model(self, problem: Problem) -> Linear:
        return changed(require_linear(self, problem), ridge=1.0)

    def _opening_plan(self, problem: Problem) -> Scalar:
        """A plan is the last phase's rho / n."""
        rank = problem.model.rank
        return jnp.asarray(1 / (rank * (rank + 1) + 1), float)

    def _plan(self, view: Snapshot, last: Phase[Scalar], survivors: Contenders, number: Index) -> Scalar:
        return jnp.where(number == 1, self._opening_plan(view.problem), self._rho_over_n(view, last))

    def _is_complete(self, view: Snapshot, phase: Phase[Scalar]) -> Flag:
        return self._rho_over_n(view, phase) < self.alpha * phase.plan

    def _level(self, problem: Problem, number: Index) -> Scalar:
        return jnp.log((math.pi * count_items(problem) * number.astype(float)) ** 2 / 3) - jnp.log(self.delta)

    def _rho_over_n(self, view: Snapshot, phase: Phase[Scalar]) -> Scalar:
        model, pulled = self._model(view.problem), view.tally.since(phase.before).weights
        rho = gap_variances(view.problem, model, model.posterior(view.theta, pulled), phase.survivors).max()
        return rho / (model.rank + pulled.sum())
