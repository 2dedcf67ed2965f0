"""Counting results in the order asked, however they are told."""

from typing import Generic

import numpy as np

from cajax._types import T

OVERDUE = 10  # results that have to come after a pending trial, before it is passed over as unknown


def frontier(pending: np.ndarray) -> int:
    """How many of these trials to count. Any number is valid, if the pending ones among them count at their worst.

    It waits for a pending one while that is worth it, and never counts less than about half of the results.
    """
    if not pending.any():
        return len(pending)
    first = int(pending.argmax())
    worth = np.r_[0, np.cumsum(np.where(pending[first:], -OVERDUE, 1))]
    settled = first + np.flatnonzero(~pending[first:])
    later = max(OVERDUE, (first + len(settled)) // 2)
    return max(first + len(worth) - 1 - int(worth[::-1].argmax()), int(settled[-later]) if len(settled) >= later else 0)


class SavedBets(Generic[T]):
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
