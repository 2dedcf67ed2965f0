"""Elimination in phases among linear Gaussian arms or items, each phase fitted on its own pulls."""

import abc
import math
from typing import Generic, NamedTuple, TypeVar

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cajax._base.checks import number
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._learning.rules.elimination import Elimination, Survivors, one_left
from cajax._learning.rules.requirements import require_linear
from cajax._numerics.linalg import dot
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin, normalise, one_hot, seldom
from cajax._problem.models.linear import Estimate, Linear
from cajax._problem.pitfalls import Overtake
from cajax._problem.problem import Problem
from cajax._problem.queries.base import every
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._types import Flag, Index, PerArm, Scalar

Plan = TypeVar("Plan")
PerPair = Float[Array, "items items"]
MOST_ITEMS = 500  # every pair of them is compared
# The constants of RAGE, from its authors' code.
ROUNDING_LOSS = 0.1  # whole pulls may raise a variance by this share, once a phase has 2 / it for each arm in use
MOST_STEPS = 5000
LEAST_MOVE = 0.01  # of the design's length
LEAST_SHARE = 1e-5
MOST_TRIALS = 1_000_000  # each round of XY-Adaptive tries every arm on every pair


class Phase(NamedTuple, Generic[Plan]):
    survivors: Survivors
    number: Index  # from 1; the opening is phase 0, and drops nothing
    before: Tally
    plan: Plan


class PhasedElimination(Elimination[Phase[Plan]]):
    """At the end of a phase, a survivor is dropped if another leads it by a gap of at least

        the gap's standard deviation * sqrt(2 * level)

    If one is left and the stop wants more, the rule starts again from phase 1. The stop pools the data of all starts.
    """

    @abc.abstractmethod
    def _model(self, problem: Problem) -> Linear:
        """The model that fits a phase, whatever ridge the stop has chosen."""

    @abc.abstractmethod
    def _opening_plan(self, problem: Problem) -> Plan: ...

    @abc.abstractmethod
    def _plan(self, view: Snapshot, last: Phase[Plan], survivors: Survivors, number: Index) -> Plan:
        """The plan of the phase that follows `last`."""

    @abc.abstractmethod
    def _is_complete(self, view: Snapshot, phase: Phase[Plan]) -> Flag: ...

    @abc.abstractmethod
    def _level(self, problem: Problem, number: Index) -> Scalar: ...

    def check(self, problem: Problem) -> None:
        require_linear(self, problem)
        super().check(problem)
        if count_items(problem) > MOST_ITEMS:
            raise InputError(f"rule {self.name} compares every pair, so it takes at most {MOST_ITEMS} arms or items")

    def init(self, problem: Problem) -> Phase[Plan]:
        everyone = jnp.ones(count_items(problem), bool)
        return Phase(everyone, jnp.int32(0), problem.model.no_data(), self._opening_plan(problem))

    def survivors(self, state: Phase[Plan]) -> Survivors:
        return state.survivors

    def on_data(self, view: Snapshot, state: Phase[Plan]) -> Phase[Plan]:
        due = (state.number == 0) | self._is_complete(view, state)
        return seldom(due, lambda last: self._next_phase(view, last), state)

    def _next_phase(self, view: Snapshot, last: Phase[Plan]) -> Phase[Plan]:
        survivors, number = last.survivors & ~self._beaten(view, last), last.number + 1
        if not self.ends_run:
            again = one_left(survivors)
            survivors, number = survivors | again, jnp.where(again, 1, number)
        return Phase(survivors, number, view.tally, self._plan(view, last, survivors, number))

    def _beaten(self, view: Snapshot, phase: Phase[Plan]) -> Survivors:
        model, pairs = self._model(view.problem), all_pairs(view.problem)
        belief = model.fit(view.tally.since(phase.before))
        leads, variances = pairs.slack(model.values(belief.theta)), model.contrast_variances(belief, pairs)
        widths = jnp.sqrt(2 * variances * self._level(view.problem, jnp.maximum(phase.number, 1)))
        # Items with the same features can never part, so the first of them stands for all.
        beats = jnp.where(variances == 0, pairs.leader < pairs.challenger, leads >= widths)
        return (phase.number > 0) & (beats & phase.survivors[:, None]).any(0)


def count_items(problem: Problem) -> int:
    return problem.model.values_shape[0]


def all_pairs(problem: Problem) -> Overtake:
    """A row for each leader, and a column for each challenger."""
    items = every(count_items(problem))
    return Overtake(challenger=items[None], leader=items[:, None], sign=problem.query.sign)


def gap_variances(problem: Problem, model: Linear, belief: Estimate, survivors: Survivors) -> PerPair:
    """The variance of the estimated gap between each two survivors; zero for the other pairs."""
    return jnp.where(survivors[:, None] & survivors, model.contrast_variances(belief, all_pairs(problem)), 0)


class Batch(NamedTuple):
    design: PerArm  # pull shares
    length: Scalar


class _Search(NamedTuple):
    step: Index
    design: PerArm
    worst_variance: Scalar
    moving: Flag


class RAGE(PhasedElimination[Batch]):
    """RAGE (Fiez, Jain, Jamieson and Ratliff 2019), for the best of K linear Gaussian arms or items. It ignores cost.

    Phase t follows the design that makes the largest variance of a gap between survivors least. With rho that variance
    for one pull, and level = log(2 K^2 t^2 / delta), its pulls number

        max(ceil(8 * 4^(t - 1) * rho * 1.1 * level), 20 * the arms in the design)

    On those pulls alone, it drops a survivor that trails another by sqrt(2 * level) standard deviations. If one is left
    and the stop wants more, it starts again from phase 1.

    Unlike in the authors' code, K counts the items throughout, and a phase's pulls are interleaved, so that a stop can
    end it early.

    Args:
        delta: the level at which survivors are dropped.
        ends_run: end the run when one is left, as the authors do. No stop has then certified the answer, so use it
            with `FixedBudget()`.
    """

    name = "rage"

    def select(self, view: Snapshot, state: Phase[Batch], dice: Dice) -> tuple[Index, Phase[Batch]]:
        design, pulled = state.plan.design, view.weights - state.before.weights
        # The least pulls for its share first: at any length, that is Pukelsheim's efficient rounding.
        return argmax(design / jnp.maximum(pulled, LEAST_SHARE / 2), view.luck), state

    def _model(self, problem: Problem) -> Linear:
        return changed(require_linear(self, problem), ridge=None)

    def _opening_plan(self, problem: Problem) -> Batch:
        return Batch(normalise(jnp.ones(problem.arms)), jnp.zeros(()))

    def _plan(self, view: Snapshot, last: Phase[Batch], survivors: Survivors, number: Index) -> Batch:
        design, rho = self._design(view, survivors)
        for_accuracy = 8 * 4.0 ** (number - 1) * rho * (1 + ROUNDING_LOSS) * self._level(view.problem, number)
        for_rounding = 2 / ROUNDING_LOSS * (design > 0).sum()
        return Batch(design, jnp.maximum(jnp.ceil(for_accuracy), for_rounding))

    def _is_complete(self, view: Snapshot, phase: Phase[Batch]) -> Flag:
        return view.tally.since(phase.before).pulls >= phase.plan.length

    def _level(self, problem: Problem, number: Index) -> Scalar:
        return jnp.log(2 * (count_items(problem) * number.astype(float)) ** 2) - jnp.log(self.delta)

    def _design(self, view: Snapshot, survivors: Survivors) -> tuple[PerArm, Scalar]:
        """The XY-optimal design and its largest variance, by Frank-Wolfe from equal shares."""
        problem, model = view.problem, self._model(view.problem)

        def improve(search: _Search) -> _Search:
            """Move towards the arm that says most about the widest gap."""
            belief = model.belief(view.theta, search.design)
            variances = gap_variances(problem, model, belief, survivors).ravel()
            widest = all_pairs(problem).pick(argmax(variances, view.luck))
            worth = model.means(model.directions(belief, widest)) ** 2 / model.variances
            move = 2 / (search.step + 2) * (one_hot(argmax(worth, view.luck), problem.arms) - search.design)
            moving = (move**2).sum() >= LEAST_MOVE**2 * (search.design**2).sum()
            step = search.step + 1
            return _Search(step, search.design + move, variances.max(), moving & (step < MOST_STEPS))

        even = normalise(jnp.ones_like(view.weights))
        start = _Search(jnp.int32(1), even, jnp.zeros((), even.dtype), jnp.bool_(True))
        found = lax.while_loop(lambda search: search.moving, improve, start)
        return jnp.where(found.design < LEAST_SHARE, 0, found.design), found.worst_variance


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

    alpha: float = eqx.field(default=0.1, converter=lambda alpha: number("alpha", alpha, 0, 1))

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

    def _plan(self, view: Snapshot, last: Phase[Scalar], survivors: Survivors, number: Index) -> Scalar:
        return jnp.where(number == 1, self._opening_plan(view.problem), self._rho_over_n(view, last))

    def _is_complete(self, view: Snapshot, phase: Phase[Scalar]) -> Flag:
        return self._rho_over_n(view, phase) < self.alpha * phase.plan

    def _level(self, problem: Problem, number: Index) -> Scalar:
        return jnp.log((math.pi * count_items(problem) * number.astype(float)) ** 2 / 3) - jnp.log(self.delta)

    def _rho_over_n(self, view: Snapshot, phase: Phase[Scalar]) -> Scalar:
        model, pulled = self._model(view.problem), view.tally.since(phase.before).weights
        rho = gap_variances(view.problem, model, model.posterior(view.theta, pulled), phase.survivors).max()
        return rho / (model.rank + pulled.sum())
