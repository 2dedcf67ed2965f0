"""Counting results in the order asked, however they are told."""

from typing import Generic, TypeVar

import numpy as np

from cajax._experiment.log.trials import DONE, PENDING, WITHDRAWN, with_room

T = TypeVar("T")
OVERDUE = 10  # results that have to come after a pending trial, before it is passed over as unknown


def frontier(statuses: np.ndarray) -> int:
    """How many of these trials to count. Any number is valid, if the pending ones among them count at their worst."""
    if not (pending := statuses == PENDING).any():
        return len(statuses)
    first = int(pending.argmax())
    worth = np.r_[0, np.cumsum(np.where(pending[first:], -OVERDUE, 1))]
    return first + len(worth) - 1 - int(worth[::-1].argmax())


class Places:
    """The places in a race's order. Each is held by its first trial that was not withdrawn, and is free until then."""

    def __init__(self, size: int = 0) -> None:
        self.holders, self.statuses = np.zeros(size, np.int32), np.full(size, WITHDRAWN, np.int8)
        self.rewards = np.full(size, np.nan)

    def enter(self, places: np.ndarray, trials: np.ndarray, statuses: np.ndarray, rewards: np.ndarray) -> None:
        """The trials are in order."""
        size = int(places.max(initial=-1)) + 1
        self.holders, self.statuses = with_room(self.holders, size), with_room(self.statuses, size, WITHDRAWN)
        self.rewards = with_room(self.rewards, size, np.nan)
        freed = places[(statuses == WITHDRAWN) & (self.holders[places] == trials)]
        self.holders[freed], self.statuses[freed] = 0, WITHDRAWN
        free_or_own = (self.holders[places] == 0) | (self.holders[places] == trials)
        claims = np.flatnonzero((statuses != WITHDRAWN) & free_or_own)
        held, firsts = np.unique(places[claims], return_index=True)
        winners = claims[firsts]
        self.holders[held], self.statuses[held] = trials[winners], statuses[winners]
        self.rewards[held] = np.where(statuses[winners] == DONE, rewards[winners], np.nan)


class Checkpoints(Generic[T]):
    """A race's bets after some numbers of places, so that a late result takes it back only about as far as it must."""

    def __init__(self, first: T) -> None:
        self._kept = [(0, first)]

    @property
    def latest(self) -> tuple[int, T]:
        return self._kept[-1]

    def forget_after(self, position: int) -> None:
        while self._kept[-1][0] > position:
            self._kept.pop()

    def keep(self, position: int, bets: T) -> None:
        """The further back, the fewer are kept."""
        kept = self._kept = [*self._kept, (position, bets)]
        for i in range(len(kept) - 2, 0, -1):
            if 2 * (kept[i + 1][0] - kept[i - 1][0]) <= position - kept[i + 1][0]:
                del kept[i]
