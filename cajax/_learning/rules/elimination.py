"""What the rules share that drop contenders for the best arm, at a level of confidence."""

import abc

import jax.numpy as jnp
from jaxtyping import Array, Bool

from cajax._base.types import Answer, Flag, Index
from cajax._learning.rules.base import Rule, State, flag_field
from cajax._learning.rules.requirements import require_exact_best
from cajax._learning.stops.base import delta_field
from cajax._numerics.select import argmax
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

Contenders = Bool[Array, " items"]


class Elimination(Rule[State]):
    """By default, elimination only steers the pulls: the stop alone ends the run, on the answer of all the data.

    The stop may still want evidence when one survivor is left, so a subclass must then go on to gather it against every
    other contender. With `ends_run`, that survivor ends the run and is its answer, without the stop's guarantee.
    """

    delta: float = delta_field()
    ends_run: bool = flag_field("ends_run")

    @abc.abstractmethod
    def survivors(self, state: State) -> Contenders:
        """The arms, or items, that have not been dropped."""

    def check(self, problem: Problem) -> None:
        require_exact_best(self, problem)

    def recommend(self, view: Snapshot, state: State) -> Answer:
        return best_survivor(view, self.survivors(state)) if self.ends_run else view.answer

    def is_finished(self, view: Snapshot, state: State) -> Flag | bool:
        return self.ends_run and one_left(self.survivors(state))


def best_survivor(view: Snapshot, survivors: Contenders) -> Index:
    return argmax(jnp.where(survivors, view.values * view.problem.query.sign, -jnp.inf), view.luck)


def one_left(survivors: Contenders) -> Flag:
    return survivors.sum() <= 1
