"""Which question each trial puts, and which results count yet."""

import itertools
from collections.abc import Iterator

import numpy as np

from cajax._base.types import Answer, Record
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.backoff import UNLIMITED
from cajax._experiment.ledger import Ledger, Row
from cajax._learning.procedures import State


class Questions:
    """With no race, a trial has no question, and a result counts at once.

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

    def backlog(self, active: ActiveArms) -> int:
        """The trials since the first that is awaited, if nothing else bounds how many more could be spent in vain."""
        return 0

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        """The state with only the results that count yet, and the pulls that are then outstanding."""
        return state, pending

    def certain_answer(self, active: ActiveArms, state: State) -> Answer | None:
        """One that no missing result can change, though the race waits for some."""
        return None

    def lasting(self, active: ActiveArms, state: State) -> list[int]:
        """For each arm, its standing if that is worth keeping when another arm joins."""
        return []


class Awaited(Questions):
    """A race takes its results in a fixed order, so it keeps a copy of the trials from one transaction to the next."""

    are_awaited, _revision = True, 0

    def read(self, ledger: Ledger, memory: Record) -> None:
        if self._revision != memory.get("revision", 0):
            for row in ledger.rows("revision > ?", self._revision):
                self.enter(row)
            self._revision = memory["revision"]

    def stamp(self, memory: Record) -> None:
        memory["revision"] = self._revision = self._revision + 1
