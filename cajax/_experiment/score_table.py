"""The trials of a pool, which count in the order of its questions."""

from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import numpy as np

from cajax._base.tracing import changed
from cajax._base.types import Answer
from cajax._compiler.host import on_host
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.backoff import PATIENCE
from cajax._experiment.known import Known, without_gaps
from cajax._experiment.ledger import Row
from cajax._experiment.questions import Awaited
from cajax._learning.procedures import State
from cajax._learning.procedures.pool_race import Bets, PoolRace
from cajax._problem.problem import Problem
from cajax._problem.ranges import scores_to_unit

_advance, _certain, _in_order = on_host(PoolRace.advance), on_host(PoolRace.certain), on_host(PoolRace.in_order)


class ScoreTable(Awaited):
    """It has a row for each arm, and a column for each place in the `order` of the questions."""

    def __init__(self, problem: Problem, order: np.ndarray) -> None:
        self.size, self._range, self.order = len(order), problem.reward_range, order
        self._places, self._scores = np.argsort(order), np.zeros((problem.arms, self.size))
        self._done, self._taken, self._recorded = np.zeros((3, *self._scores.shape), bool)
        self._weights = (
            np.ones(self.size)
            if problem.weights is None
            else np.asarray(problem.weights / problem.weights.max())[order]
        )
        self._holders: dict[tuple[int, int], int] = {}
        self._cancelled: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._bets: dict[ActiveArms, Bets] = {}

    def enter(self, row: Row) -> None:
        """A question whose trial is cancelled is free to be asked again."""
        cell = self._cell(row)
        if row.status == "cancelled":
            self._cancelled[cell].add(row.trial)
        elif cell in self._cancelled:
            self._cancelled[cell].discard(row.trial)
        if row.status == "cancelled" and self._holders.get(cell, row.trial) != row.trial:
            return
        if self._done[cell]:  # amended, so the race has to be run again
            self._bets.clear()
        self._holders[cell] = row.trial
        self._done[cell], self._taken[cell] = row.status == "done", row.status != "cancelled"
        self._recorded[cell] = row.recorded and row.status == "done"
        self._scores[cell] = 0 if row.reward is None else scores_to_unit(np.asarray(row.reward), self._range)

    def holder(self, row: Row) -> int | None:
        return self._holders[self._cell(row)] if self._taken[self._cell(row)] else None

    def open_to(self, arm: int) -> Iterator[int | None]:
        return map(int, self.order[~self._taken[arm]])

    def stuck_on(self, arm: int) -> int | None:
        place = int(without_gaps(self._done)[arm])
        return int(self.order[place]) if len(self._cancelled.get((arm, place), ())) >= PATIENCE else None

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        """An arm's results count as far along the order as they go with no gap."""
        answered, asked = (without_gaps(table)[active.arms] for table in (self._done, self._taken))
        tally, bets = state.tally, self._bets.get(active) or self._first_bets(active)
        if bets.needed.any() and (answered > bets.position)[bets.needed].all():
            bets = _advance(active.procedure, bets, self.known(active).scores, answered)
        self._bets[active], sums = bets, np.array(tally.sums)
        for row in np.flatnonzero((answered < tally.counts) | (bets.weights is not None)):
            sums[row] = self._scores[active.arms[row], : answered[row]] @ self._weights[: answered[row]]
        paid = tally.paid / np.maximum(tally.counts, 1) * answered
        tally = changed(tally, counts=answered, settled=sums, paid=paid)
        return state._replace(tally=tally, bets=bets), asked - answered

    def certain_answer(self, active: ActiveArms, state: State) -> Answer | None:
        known = self.known(active)
        if active.problem.population or (known.done.sum(1) == state.tally.counts).all():
            return None
        is_certain, answer = _certain(active.procedure, state.bets, *known.box())
        return answer if is_certain else None

    def lasting(self, active: ActiveArms, state: State) -> list[int]:
        """An arm that has answered all can race again for nothing. For a population, the scores that settled a standing
        would be no fresh draws to the next race.
        """
        if active.problem.population:
            return []
        standings = np.zeros(len(self._scores), int)
        standings[active.arms] = cast(PoolRace, active.procedure).lasting(state.bets.standings)
        return (standings * ~self._done.all(1)).tolist()

    def _first_bets(self, active: ActiveArms) -> Bets:
        state = active.first_state
        return (state if active.problem.weights is None else _in_order(active.procedure, state, self.order)).bets

    def known(self, active: ActiveArms) -> Known:
        arms = slice(None) if len(active.arms) == len(self._scores) else active.arms
        return Known(self._scores[arms], self._done[arms], self._recorded[arms], self._weights)

    def _cell(self, row: Row) -> tuple[int, int]:
        return row.arm, int(self._places[row.question])
