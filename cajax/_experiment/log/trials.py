"""The trials, as a NumPy table with a row for each."""

from typing import TypeAlias

import numpy as np

from cajax._types import Shape

STATUSES = "pending", "done", "cancelled", "withdrawn"
PENDING, DONE, CANCELLED, WITHDRAWN = range(4)
NONE = -1
OPTIONAL = "question", "period", "place"
Rows: TypeAlias = np.ndarray


def row_type(reward_shape: Shape) -> np.dtype:
    """docs/experiments.md explains the fields. A reward that is not known is NaN."""
    whole = [(name, np.int32) for name in ("trial", "arm", *OPTIONAL, "asked", "revision")]
    return np.dtype([*whole, ("status", np.int8), ("recorded", bool), ("cost", float), ("reward", float, reward_shape)])


class Trials:
    """Trial number n is row n - 1."""

    def __init__(self, rows: Rows) -> None:
        self._room, self.rows = rows, rows

    def __len__(self) -> int:
        return len(self.rows)

    def new(self, count: int, **fields: object) -> Rows:
        """Rows for the next trials, which are pending unless the fields say otherwise."""
        rows, numbers = np.zeros(count, self.rows.dtype), np.arange(count) + len(self) + 1
        for name, value in (dict.fromkeys(OPTIONAL, NONE) | {"trial": numbers, "reward": np.nan} | fields).items():
            rows[name] = value
        return rows

    def put(self, rows: Rows) -> Rows:
        """Store new or changed trials, and give what they replace."""
        replaced, size = self.rows[rows["trial"][rows["trial"] <= len(self)] - 1], int(rows["trial"].max(initial=0))
        self._room = with_room(self._room, size)
        self._room[rows["trial"] - 1] = rows
        self.rows = self._room[: max(size, len(self))]
        return replaced


def with_room(array: np.ndarray, size: int, blank: float = 0) -> np.ndarray:
    """The array, or a longer copy. It grows by half at a time, so that appending takes linear time in all."""
    if size <= len(array):
        return array
    return np.concatenate([array, np.full(max(size - len(array), len(array) // 2), blank, array.dtype)])
