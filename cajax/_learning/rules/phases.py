"""Elimination in phases among linear Gaussian arms or items, each phase fitted on its own pulls."""

import abc
from typing import Generic, NamedTuple, TypeVar

import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._base.errors import InputError
from cajax._base.types import Flag, Index, Scalar
from cajax._learning.rules.elimination import Contenders, Elimination, one_left
from cajax._learning.rules.requirements import require_linear
from cajax._numerics.select import seldom
from cajax._problem.models.linear import Estimate, Linear
from cajax._problem.pitfalls import Overtake
from cajax._problem.problem import Problem
from cajax._problem.queries.base import every
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

Plan = TypeVar("Plan")
PerPair = Float[Array, "items items"]
MOST_ITEMS = 500  # every pair of them is compared


class Phase(NamedTuple, Generic[Plan]):
    survivors: Contenders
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
    def _plan(self, view: Snapshot, last: Phase[Plan], survivors: Contenders, number: Index) -> Plan:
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

    def survivors(self, state: Phase[Plan]) -> Contenders:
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

    def _beaten(self, view: Snapshot, phase: Phase[Plan]) -> Contenders:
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


def gap_variances(problem: Problem, model: Linear, belief: Estimate, survivors: Contenders) -> PerPair:
    """The variance of the estimated gap between each two survivors; zero for the other pairs."""
    return jnp.where(survivors[:, None] & survivors, model.contrast_variances(belief, all_pairs(problem)), 0)
