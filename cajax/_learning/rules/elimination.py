"""Rules that drop arms from the search for the best arm, at a level of confidence."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Bool

from cajax._learning.rules.base import Rule, State, flag_field
from cajax._learning.rules.requirements import require_exact_best, require_independent
from cajax._learning.stops import delta_field, heuristic_threshold
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin, one_hot
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot
from cajax._types import Answer, Flag, Index

Survivors = Bool[Array, " items"]


class Elimination(Rule[State]):
    """By default, elimination only steers the pulls: the stop alone ends the run, on the answer of all the data.

    The stop may still want evidence when one survivor is left, so a subclass must then go on to gather it against every
    other contender. With `ends_run`, that survivor ends the run and is its answer, without the stop's guarantee.
    """

    delta: float = delta_field()
    ends_run: bool = flag_field("ends_run")

    @abc.abstractmethod
    def survivors(self, state: State) -> Survivors:
        """The arms, or items, that have not been dropped."""

    def check(self, problem: Problem) -> None:
        require_exact_best(self, problem)

    def recommend(self, view: Snapshot, state: State) -> Answer:
        return best_survivor(view, self.survivors(state)) if self.ends_run else view.answer

    def is_finished(self, view: Snapshot, state: State) -> Flag | bool:
        return self.ends_run and one_left(self.survivors(state))


def best_survivor(view: Snapshot, survivors: Survivors) -> Index:
    return argmax(jnp.where(survivors, view.values * view.problem.query.sign, -jnp.inf), view.luck)


def one_left(survivors: Survivors) -> Flag:
    return survivors.sum() <= 1


class ChernoffOverlap(Elimination[Survivors]):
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

    def init(self, problem: Problem) -> Survivors:
        return jnp.ones(problem.arms, bool)

    def survivors(self, state: Survivors) -> Survivors:
        return state

    def on_data(self, view: Snapshot, state: Survivors) -> Survivors:
        leader = best_survivor(view, state)
        level = heuristic_threshold(view.pulls.astype(view.weights.dtype), self.delta)
        return state & (one_hot(leader, len(state)) | (view.defending(leader).rates <= level))

    def select(self, view: Snapshot, state: Survivors, dice: Dice) -> tuple[Index, Survivors]:
        nearest_pair = one_hot(view.answer, len(state)) | one_hot(argmin(view.rates, view.luck), len(state))
        in_play = jnp.where(one_left(state), nearest_pair, state)
        return argmin(jnp.where(in_play, jnp.sqrt(view.costs) * view.weights, jnp.inf), view.luck), state
