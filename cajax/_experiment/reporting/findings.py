"""The part of a status that depends on how the experiment is decided: its confidence sequences, scope and warnings."""

import abc
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cajax._base.types import Answer, Record
from cajax._experiment.state.method import Method
from cajax._experiment.state.state import State

M = TypeVar("M", bound=Method)
HALVINGS = 14


class Bounds(NamedTuple):
    """For each arm that is not retired, on the learner's scale. What is not known is NaN or infinite."""

    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def within(self, lows: np.ndarray, highs: np.ndarray) -> "Bounds":
        """With bounds that are surer than its own."""
        lows, highs = np.clip(np.fmax(self.lows, lows), lows, highs), np.clip(np.fmin(self.highs, highs), lows, highs)
        return Bounds(np.clip(self.values, lows, highs), lows, highs)

    def less(self, leader: int) -> "Bounds":
        return Bounds(self.values - self.values[leader], self.lows - self.highs[leader], self.highs - self.lows[leader])


def highest_proven(is_proven: Callable[[np.ndarray], np.ndarray], lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The highest bar that is proven, or the lowest. The wealth falls as a bar rises, so one bet covers them all."""
    for _ in range(HALVINGS):
        proven = is_proven(middles := (lows + highs) / 2)
        lows, highs = np.where(proven, middles, lows), np.where(proven, highs, middles)
    return lows


class Findings(abc.ABC, Generic[M]):
    """Each set of intervals holds as a whole, at all times, with a chance of 1 - delta.

    The results choose the leader, so that for the differences covers every pair.
    """

    def __init__(self, state: State, method: M) -> None:
        self.state, self.method, self.problem = state, method, state.design.active_problem
        self.arms, self.delta = self.problem.arms, float(state.design.procedure.delta)

    @property
    @abc.abstractmethod
    def scope(self) -> str:
        """In words, what the means are over."""

    @abc.abstractmethod
    def means(self, averages: np.ndarray) -> Bounds: ...

    @abc.abstractmethod
    def differences(self, means: Bounds, leader: int) -> Bounds: ...

    @abc.abstractmethod
    def warnings(self, means: Bounds, leader: int | None, differences: Bounds | None) -> Iterator[str]: ...

    def ruled_out(self, means: Bounds) -> np.ndarray:
        """The arms that are out of contention, though the procedure has yet to say so."""
        return np.zeros((), bool)

    def spans(self) -> list[Record]:
        """For every arm, which of its trials its mean is over, if that matters."""
        return [{}] * self.state.design.problem.arms

    def addenda(self, answer: Answer, proven: bool) -> tuple[list[str], Record]:
        """Further sentences of the statement, and further fields of the status."""
        return [], {}
