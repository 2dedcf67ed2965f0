"""A pool's results, laid out in the order of its questions. It is a cache of the ledger's trials."""

from collections import defaultdict

import numpy as np

from cajax._compiler.host import on_host
from cajax._experiment.backoff import PATIENCE
from cajax._experiment.ledger import Row
from cajax._experiment.lineup import Lineup
from cajax._learning.races import Race, RaceState
from cajax._problem.pool import question_orders
from cajax._problem.problem import Problem
from cajax._problem.ranges import scores_to_unit

_advance = on_host(Race.advance)


class Scorebook:
    """The tables have a row for each arm, and a column for each place in the order.

    Attributes:
        revision: that of the ledger, when this was last brought up to date.
    """

    def __init__(self, problem: Problem, seed: int) -> None:
        self.order = question_orders(seed, np.zeros(1), len(problem.questions or ()))[:, 0]
        self.places, self.revision, self._range = np.argsort(self.order), 0, problem.reward_range
        self.scores = np.zeros((problem.arms, len(self.order)))
        self.done, self.taken = np.zeros(self.scores.shape, bool), np.zeros(self.scores.shape, bool)
        self._holders: dict[tuple[int, int], int] = {}
        self._cancelled: dict[tuple[int, int], set[int]] = defaultdict(set)
        self._race: tuple[Lineup, RaceState] | None = None

    def enter(self, row: Row) -> None:
        """Take in a new or changed trial. A question whose trial is cancelled is free to be asked again."""
        assert row.question is not None
        cell = row.arm, int(self.places[row.question])
        if row.status == "cancelled":
            self._cancelled[cell].add(row.trial)
        elif cell in self._cancelled:
            self._cancelled[cell].discard(row.trial)
        if row.status == "cancelled" and self._holders.get(cell, row.trial) != row.trial:
            return
        if self.done[cell]:  # amended, so the race has to be run again
            self._race = None
        self._holders[cell], self.done[cell], self.taken[cell] = (
            row.trial,
            row.status == "done",
            row.status != "cancelled",
        )
        self.scores[cell] = 0 if row.reward is None else scores_to_unit(np.asarray(row.reward), self._range)

    def holder(self, arm: int, question: int) -> int | None:
        """The trial that is pending or done for this arm and question, if any."""
        cell = arm, int(self.places[question])
        return self._holders[cell] if self.taken[cell] else None

    def stuck_on(self, arm: int) -> int | None:
        """The arm's first question with no result, if it has failed there again and again."""
        place = int(self.answered[arm])
        return int(self.order[place]) if len(self._cancelled.get((arm, place), ())) >= PATIENCE else None

    def open_questions(self, arm: int) -> np.ndarray:
        return self.order[~self.taken[arm]]

    @property
    def answered(self) -> np.ndarray:
        """For each arm, how far along the order its results go with no gap."""
        return _run_lengths(self.done)

    @property
    def asked(self) -> np.ndarray:
        """Likewise, with the trials that are pending."""
        return _run_lengths(self.taken)

    def race(self, lineup: Lineup) -> RaceState:
        """The race among these arms, as far as the results take it."""
        state = self._race[1] if self._race is not None and self._race[0] is lineup else lineup.first_memory.race
        assert state is not None
        answered = self.answered[lineup.arms]
        if state.needed.any() and (answered > state.position)[np.asarray(state.needed)].all():
            scores = self.scores if len(lineup.arms) == len(self.scores) else self.scores[lineup.arms]
            state = _advance(lineup.strategy.race, state, scores, answered)
        self._race = lineup, state
        return state


def _run_lengths(table: np.ndarray) -> np.ndarray:
    first_gaps = table.argmin(1)
    return np.where(table[np.arange(len(table)), first_gaps], table.shape[1], first_gaps).astype(np.int32)
