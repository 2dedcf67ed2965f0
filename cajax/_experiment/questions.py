"""Which question each trial puts, and so which results count."""

import itertools
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._compiler.host import on_host
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.backoff import PATIENCE, UNLIMITED
from cajax._experiment.ledger import Ledger, Row
from cajax._learning.procedures import State
from cajax._learning.procedures.race import Bets, Race
from cajax._problem.pool import question_orders
from cajax._problem.problem import Problem
from cajax._problem.ranges import scores_to_unit

_advance = on_host(Race.advance)


class Questions:
    """With no pool, a trial has no question, and every result counts at once.

    Attributes:
        size: the most results that an arm can have.
        are_awaited: whether a result that never comes holds up the others.
    """

    size, are_awaited = UNLIMITED, False

    def read(self, ledger: Ledger, memory: Record) -> None:
        """Catch up with what other processes have written."""

    def stamp(self, memory: Record) -> None:
        """Mark what is about to be written, so that other processes will read it."""

    def enter(self, row: Row) -> None:
        """Take in a new or changed trial."""

    def holder(self, row: Row) -> int | None:
        """The trial, pending or done, that has this one's arm and question."""
        return None

    def open_to(self, arm: int) -> Iterator[int | None]:
        """The questions for the arm's next trials."""
        return itertools.repeat(None)

    def stuck_on(self, arm: int) -> int | None:
        """The arm's first question with no result, if it has failed there again and again."""
        return None

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        """The state with only the results that count yet, and the pulls that are then outstanding."""
        return state, pending


class ScoreTable(Questions):
    """A cache of a pool's trials, with a row for each arm and a column for each place in the questions' order."""

    are_awaited = True

    def __init__(self, problem: Problem, seed: int) -> None:
        self.size, self._range, self._revision = len(problem.questions or ()), problem.reward_range, 0
        self._order = question_orders(seed, np.zeros(1), self.size)[:, 0]
        self._places, self._scores = np.argsort(self._order), np.zeros((problem.arms, self.size))
        self._done, self._taken = np.zeros((2, *self._scores.shape), bool)
        self._holders: dict[tuple[int, int], int] = {}
        self._cancelled: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._bets: dict[ActiveArms, Bets] = {}

    def read(self, ledger: Ledger, memory: Record) -> None:
        if self._revision != memory.get("revision", 0):
            for row in ledger.rows("revision > ?", self._revision):
                self.enter(row)
            self._revision = memory["revision"]

    def stamp(self, memory: Record) -> None:
        memory["revision"] = self._revision = self._revision + 1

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
        self._scores[cell] = 0 if row.reward is None else scores_to_unit(np.asarray(row.reward), self._range)

    def holder(self, row: Row) -> int | None:
        return self._holders[self._cell(row)] if self._taken[self._cell(row)] else None

    def open_to(self, arm: int) -> Iterator[int | None]:
        return map(int, self._order[~self._taken[arm]])

    def stuck_on(self, arm: int) -> int | None:
        place = int(_without_gaps(self._done)[arm])
        return int(self._order[place]) if len(self._cancelled.get((arm, place), ())) >= PATIENCE else None

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        """An arm's results count as far along the order as they go with no gap."""
        answered, asked = (_without_gaps(table)[active.arms] for table in (self._done, self._taken))
        tally, bets = state.tally, self._bets.get(active, state.bets)
        if bets.needed.any() and (answered > bets.position)[bets.needed].all():
            scores = self._scores if len(active.arms) == len(self._scores) else self._scores[active.arms]
            bets = self._bets[active] = _advance(active.procedure, bets, scores, answered)
        sums = np.array(tally.sums)
        for row in np.flatnonzero(answered < tally.counts):
            sums[row] = self._scores[active.arms[row], : answered[row]].sum()
        paid = tally.paid / np.maximum(tally.counts, 1) * answered
        return state._replace(
            tally=changed(tally, counts=answered, settled=sums, paid=paid), bets=bets
        ), asked - answered

    def _cell(self, row: Row) -> tuple[int, int]:
        return row.arm, int(self._places[row.question])


def questions_of(problem: Problem, seed: int) -> Questions:
    """With no trial yet."""
    return Questions() if problem.questions is None else ScoreTable(problem, seed)


def _without_gaps(table: np.ndarray) -> np.ndarray:
    """How far each row is true from its start."""
    first_gaps = table.argmin(1)
    return np.where(table[np.arange(len(table)), first_gaps], table.shape[1], first_gaps).astype(np.int32)
