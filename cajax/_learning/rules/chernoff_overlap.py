"""Chernoff Overlap."""

import jax.numpy as jnp

from cajax._base.types import Index
from cajax._learning.rules.elimination import Contenders, Elimination, best_survivor, one_left
from cajax._learning.rules.requirements import require_independent
from cajax._learning.stops.base import heuristic_threshold
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, one_hot
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot


class ChernoffOverlap(Elimination[Contenders]):
    """Elimination by the square-root rule (Kanarios, Zhang and Ying 2024), for the best of independent arms.

    It pulls the survivor with the least sqrt(cost) * count, which is optimal for two Gaussian arms of one variance. It
    drops an arm once the rate at which that overtakes the best survivor passes

        log((1 + log n) / delta)

    If one arm is left and the stop wants more, it goes on by the same rule between the pair of smallest rate.

    Args:
        delta: the level at which arms are dropped.
        ends_run: end the run when one arm is left, as the authors do. No stop has then certified the answer, so use it
            with `FixedBudget()`.
    """

    name = "chernoff-overlap"

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        super().check(problem)

    def init(self, problem: Problem) -> Contenders:
        return jnp.ones(problem.arms, bool)

    def survivors(self, state: Contenders) -> Contenders:
        return state

    def on_data(self, view: Snapshot, state: Contenders) -> Contenders:
        leader = best_survivor(view, state)
        level = heuristic_threshold(view.pulls.astype(view.weights.dtype), self.delta)
        return state & (one_hot(leader, len(state)) | (view.defending(leader).rates <= level))

    def select(self, view: Snapshot, state: Contenders, dice: Dice) -> tuple[Index, Contenders]:
        nearest_pair = one_hot(view.answer, len(state)) | one_hot(argmin(view.rates, view.luck), len(state))
        in_play = jnp.where(one_left(state), nearest_pair, state)
        return argmin(jnp.where(in_play, jnp.sqrt(view.costs) * view.weights, jnp.inf), view.luck), state
