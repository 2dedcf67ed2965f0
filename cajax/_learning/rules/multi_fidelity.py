"""The rules of Poiani et al. for the best of some options that can each be measured at several fidelities."""

from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Int

from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._learning.rules.base import Rule
from cajax._learning.rules.elimination import Elimination, Survivors, one_left
from cajax._learning.rules.requirements import require_fidelities
from cajax._learning.rules.tracking import repay
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, normalise, positions, take, where_tree
from cajax._problem.families import Bernoulli, Poisson
from cajax._problem.models.shaped import Shaped
from cajax._problem.models.shapes import Biases
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, View
from cajax._types import Index, Numbers, PerArm, Scalar


class Gradients(NamedTuple):
    totals: PerArm
    steps: Scalar
    owed: PerArm  # the summed pull shares, less the pulls


class MFGrad(Rule[Gradients]):
    """MF-GRAD (Poiani, Degenne, Kaufmann, Metelli and Restelli 2024), with the step size of their theory.

    After t steps the spend shares are the softmax of the summed gradients over sqrt(t + 1). A gradient is that of the
    least rate under those shares, for the answer that is best under them, times the mean price of a pull. After n
    pulls, a share of 1 / (4 sqrt(n)) is spread evenly. It tracks the sum of its pull shares.
    """

    name = "mf-grad"

    def check(self, problem: Problem) -> None:
        require_fidelities(self, problem)

    def init(self, problem: Problem) -> Gradients:
        return Gradients(jnp.zeros(problem.arms), jnp.zeros(()), jnp.zeros(problem.arms))

    def select(self, view: Snapshot, state: Gradients, dice: Dice) -> tuple[Index, Gradients]:
        def pull_shares(totals: PerArm, steps: Scalar) -> PerArm:
            return normalise(jax.nn.softmax(totals / jnp.sqrt(steps + 1)) / view.costs)

        problem, shares = view.problem, pull_shares(state.totals, state.steps)
        belief = cast(Shaped, problem.model).fitted(view.belief.geometry, shares)
        trial = View(problem, belief, shares, problem.answer(belief.theta, view.luck))
        divergences = trial.project(trial.detect(view.luck)).divergences
        totals = state.totals + (shares * view.costs).sum() * divergences / view.costs

        even = 0.25 / jnp.sqrt(view.pulls.astype(totals.dtype) + 1)
        target = (1 - even) * pull_shares(totals, state.steps + 1) + even / problem.arms
        arm, owed = repay(state.owed + target, jnp.int32(-1), view.luck)
        return arm, Gradients(totals - totals.max(), state.steps + 1, owed)


class Ladder(NamedTuple):
    survivors: Survivors
    fidelity: Index
    quota: Index  # each survivor's count there, at the end of this round
    caution: Scalar  # a multiple of the level


class IISE(Elimination[Ladder]):
    """Iterative imprecise successive elimination (Poiani, Metelli and Restelli 2022), as in their code.

    It pulls the survivors in turn at one fidelity, from the cheapest up. For K options, M fidelities and n pulls, it
    drops an option once another leads it by both their bias bounds and both their radii, which are

        sqrt(2 variance (log(K M / delta) + log log n) / count)

    It moves up once the noise is small beside what a costlier fidelity would take off the bias. If one option is left
    and the stop wants more, it starts again at twice the level, with the data that it has. With a variance or a cost
    for each cell, it moves up by the largest variance and the mean cost.

    Args:
        delta: the level at which options are dropped.
        ends_run: end the run when one option is left, as the authors do. No stop has then certified the answer, so use
            it with `FixedBudget()`.
    """

    name = "iise"

    def check(self, problem: Problem) -> None:
        model = require_fidelities(self, problem)
        super().check(problem)
        if isinstance(model.family, Poisson):
            raise InputError(f"rule {self.name} needs gaussian, bernoulli or bounded rewards")
        if problem.prices is None or problem.cost_variances is not None:
            raise InputError(f"rule {self.name} needs prices that are known in advance")
        if not is_traced(problem.prices) and (np.diff(np.reshape(problem.prices, (model.rank, -1))) <= 0).any():
            raise InputError(f"rule {self.name} needs each fidelity to cost more than the one before it")

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        return positions(problem.model.rank) * cast(Shaped, problem.model).group

    def init(self, problem: Problem) -> Ladder:
        return Ladder(jnp.ones(problem.model.rank, bool), jnp.int32(0), jnp.int32(1), jnp.ones(()))

    def survivors(self, state: Ladder) -> Survivors:
        return state.survivors

    def on_data(self, view: Snapshot, state: Ladder) -> Ladder:
        counts = _at(view, view.counts, state.fidelity)
        complete = (~state.survivors | (counts >= state.quota)).all()
        return where_tree(complete & ~self.is_finished(view, state), self._next_round(view, state), state)

    def select(self, view: Snapshot, state: Ladder, dice: Dice) -> tuple[Index, Ladder]:
        option = argmin(jnp.where(state.survivors, _at(view, view.weights, state.fidelity), jnp.inf), view.luck)
        return option * cast(Shaped, view.problem.model).group + state.fidelity, state

    def _next_round(self, view: Snapshot, state: Ladder) -> Ladder:
        model, fidelity = cast(Shaped, view.problem.model), state.fidelity
        biases = jnp.asarray(cast(Biases, model.bounds).bias_bounds)
        variances = _at(view, model.variances * (0.25 if isinstance(model.family, Bernoulli) else 1), fidelity)
        counts = jnp.maximum(_at(view, view.tally.weights, fidelity), 1)
        scores = _at(view, view.belief.geometry, fidelity) * view.problem.query.sign
        log_odds = jnp.log(model.arms / self.delta)
        level = state.caution * (log_odds + jnp.log(jnp.log(view.tally.weights.sum())))
        radii = jnp.sqrt(2 * variances * level / counts) + take(biases, fidelity)
        survivors = state.survivors & (scores + radii > jnp.where(state.survivors, scores - radii, -jnp.inf).max())

        rounds = state.quota.astype(counts.dtype)
        noise = jnp.sqrt(2 * variances.max() * (jnp.log(4 * rounds**2) + log_odds) / rounds)
        moves_up = noise <= take(_switching_noise(view, biases), fidelity)
        following = Ladder(survivors, fidelity + moves_up, jnp.where(moves_up, 1, state.quota + 1), state.caution)
        again = self.init(view.problem)._replace(caution=2 * state.caution)
        return following if self.ends_run else where_tree(one_left(survivors), again, following)


def _at(view: Snapshot, per_arm: Numbers, fidelity: Index) -> Array:
    """Each option's entry at one fidelity."""
    return take(per_arm.reshape(view.problem.model.rank, -1).T, fidelity)


def _switching_noise(view: Snapshot, biases: Array) -> Array:
    """For each fidelity, the noise below which some costlier one would settle a gap for less."""
    roots = jnp.sqrt(view.costs.reshape(-1, len(biases)).mean(0))
    higher = np.triu(np.ones((len(biases),) * 2, bool), 1)
    return jnp.where(higher, (biases[:, None] - biases) * roots[:, None] / (roots - roots[:, None]), -1).max(1)
