"""RAGE: randomised adaptive gap elimination."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from cajax._base.tracing import changed
from cajax._base.types import Flag, Index, PerArm, Scalar
from cajax._learning.rules.elimination import Contenders
from cajax._learning.rules.phases import Phase, PhasedElimination, all_pairs, count_items, gap_variances
from cajax._learning.rules.requirements import require_linear
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, normalise, one_hot
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

# The constants of the authors' code.
ROUNDING_LOSS = 0.1  # whole pulls may raise a variance by this share, once a phase has 2 / it for each arm in use
MOST_STEPS = 5000
LEAST_MOVE = 0.01  # of the design's length
LEAST_SHARE = 1e-5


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

    def _plan(self, view: Snapshot, last: Phase[Batch], survivors: Contenders, number: Index) -> Batch:
        design, rho = self._design(view, survivors)
        for_accuracy = 8 * 4.0 ** (number - 1) * rho * (1 + ROUNDING_LOSS) * self._level(view.problem, number)
        for_rounding = 2 / ROUNDING_LOSS * (design > 0).sum()
        return Batch(design, jnp.maximum(jnp.ceil(for_accuracy), for_rounding))

    def _is_complete(self, view: Snapshot, phase: Phase[Batch]) -> Flag:
        return view.tally.since(phase.before).pulls >= phase.plan.length

    def _level(self, problem: Problem, number: Index) -> Scalar:
        return jnp.log(2 * (count_items(problem) * number.astype(float)) ** 2) - jnp.log(self.delta)

    def _design(self, view: Snapshot, survivors: Contenders) -> tuple[PerArm, Scalar]:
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
