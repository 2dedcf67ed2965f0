"""The part of a status that depends on how the experiment is decided: its confidence sequences, scope and warnings."""

import abc
import math
from collections.abc import Callable, Iterator
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from cajax._experiment.reporting.cautions import rewards_by_arm
from cajax._experiment.state.by_stop import ByStop
from cajax._experiment.state.method import Method
from cajax._experiment.state.state import State
from cajax._problem.queries import BestArm, TopM
from cajax._types import Answer, Record

M = TypeVar("M", bound=Method)
HALVINGS = 14  # of a search by bisection
FALSE_ALARMS = 1e-3  # the chance of a warning of drift where there is none


class Bracketed(NamedTuple):
    """An estimate and its interval for each arm that is not retired, on the learner's scale. NaN is unknown."""

    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def within(self, lows: np.ndarray, highs: np.ndarray) -> "Bracketed":
        """With bounds that are surer than its own."""
        lows, highs = np.clip(np.fmax(self.lows, lows), lows, highs), np.clip(np.fmin(self.highs, highs), lows, highs)
        return Bracketed(np.clip(self.values, lows, highs), lows, highs)

    def less(self, leader: int) -> "Bracketed":
        return Bracketed(
            self.values - self.values[leader], self.lows - self.highs[leader], self.highs - self.lows[leader]
        )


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
    def means(self, averages: np.ndarray) -> Bracketed: ...

    @abc.abstractmethod
    def differences(self, means: Bracketed, leader: int) -> Bracketed: ...

    @abc.abstractmethod
    def warnings(self, means: Bracketed, leader: int | None, differences: Bracketed | None) -> Iterator[str]: ...

    def ruled_out(self, means: Bracketed) -> np.ndarray:
        """The arms that are out of contention, though the procedure has yet to say so."""
        return np.zeros((), bool)

    def spans(self) -> list[Record]:
        """For every arm, which of its trials its mean is over, if that matters."""
        return [{}] * self.state.design.problem.arms

    def addenda(self, answer: Answer, proven: bool) -> tuple[list[str], Record]:
        """Further sentences of the statement, and further fields of the status."""
        return [], {}


class OfStop(Findings[ByStop]):
    """A stopping rule assumes that no mean moves."""

    scope = "over many trials like these with no drift"

    def means(self, averages: np.ndarray) -> Bracketed:
        return Bracketed(averages, *self.method.intervals())

    def differences(self, means: Bracketed, leader: int) -> Bracketed:
        return means.less(leader)

    def warnings(self, means: Bracketed, leader: int | None, differences: Bracketed | None) -> Iterator[str]:
        if self.method.is_held and not self.state.decision:
            yield "no more trials are asked for, since only the results that are unknown or pending stand in the way"
        if fault := self.problem.contradiction(means.lows, means.highs):
            yield f"the results contradict the stated shape, which the guarantee rests on: beyond their noise, {fault}"
        for name, columns in (series := rewards_by_arm(self.state)).items():
            if shift := next(filter(None, (_shift(each, len(series) * len(columns)) for each in columns)), None):
                advice = "the guarantee assumes no drift, and an experiment with --rule race allows for it"
                yield f"the rewards of {name} have drifted, from a mean of {shift[0]:.3g} to {shift[1]:.3g}; {advice}"
                return

    def ruled_out(self, means: Bracketed) -> np.ndarray:
        """Those that the intervals put out of the top. The stop cannot, while the leader is one with few results."""
        query = self.problem.query
        if not isinstance(query, BestArm | TopM) or self.problem.model.has_items:
            return super().ruled_out(means)
        worst, best = (means.lows, means.highs) if query.sign > 0 else (-means.highs, -means.lows)
        return best < np.sort(np.nan_to_num(worst, nan=-np.inf))[-query.m if isinstance(query, TopM) else -1]


def _shift(rewards: np.ndarray, tests: int) -> tuple[float, float] | None:
    """The means before and after a change. With none, the running sum is about a Brownian bridge."""
    bridge, log_odds = abs(np.cumsum(rewards - rewards.mean()))[:-1], math.log(2 * tests / FALSE_ALARMS)
    if not np.ptp(rewards) or 2 * bridge.max() ** 2 <= len(rewards) * rewards.var() * log_odds:
        return None
    return rewards[: bridge.argmax() + 1].mean(), rewards[bridge.argmax() + 1 :].mean()
