"""What the results show under a stopping rule, which assumes that no mean moves."""

import math
from collections.abc import Iterator

import numpy as np

from cajax._experiment.reporting.cautions import rewards_by_arm
from cajax._experiment.reporting.findings import Bounds, Findings
from cajax._experiment.state.by_stop import ByStop
from cajax._problem.queries import BestArm, TopM

FALSE_ALARMS = 1e-3  # the chance of a warning of drift where there is none


class OfStop(Findings[ByStop]):
    scope = "over many trials like these with no drift"

    def means(self, averages: np.ndarray) -> Bounds:
        return Bounds(averages, *self.method.intervals())

    def differences(self, means: Bounds, leader: int) -> Bounds:
        return means.less(leader)

    def warnings(self, means: Bounds, leader: int | None, differences: Bounds | None) -> Iterator[str]:
        if self.method.is_held and not self.state.decision:
            yield "no more trials are asked for, since only the results that are unknown or pending stand in the way"
        if fault := self.problem.contradiction(means.lows, means.highs):
            yield f"the results contradict the stated shape, which the guarantee rests on: beyond their noise, {fault}"
        for name, columns in (series := rewards_by_arm(self.state)).items():
            if shift := next(filter(None, (_shift(each, len(series) * len(columns)) for each in columns)), None):
                advice = "the guarantee assumes no drift, and an experiment with --rule race allows for it"
                yield f"the rewards of {name} have drifted, from a mean of {shift[0]:.3g} to {shift[1]:.3g}; {advice}"
                return

    def ruled_out(self, means: Bounds) -> np.ndarray:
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
