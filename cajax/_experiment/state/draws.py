"""The order of a race with no pool: a place for each draw of an arm, and the result that fills it."""

from collections import defaultdict

import numpy as np

from cajax._experiment.log.trials import DONE, NONE, WITHDRAWN, Rows, Trials, with_room
from cajax._experiment.state.design import Design

_EMPTY = np.zeros(0, int)


class Draws:
    """An arm's results fill its places in turn. A recorded one has a place of its own.

    So a withdrawn trial leaves the arm's last place free, for a further trial to fill; to leave a place out would
    change the odds. That trial's `place` is the last one drawn so far. It may fill no later one, which its result
    could have shaped.

    Attributes:
        size: the places so far.
        arms: each one's, among those that are not retired; or -1.
        free: for each arm, how many of its places have no trial.
    """

    def __init__(self, design: Design, trials: Trials) -> None:
        self._design, self._trials, self.size, self.free = design, trials, 0, np.zeros(design.problem.arms, int)
        self.arms, self.periods = np.zeros(0, np.int32), np.zeros(0, np.int32)
        self.statuses, self.rewards = np.zeros(0, np.int8), np.zeros(0)
        # For each arm: its places, its trials, and how many of the first are filled before each of the second.
        self._places, self._numbers, self._filled = (defaultdict[int, np.ndarray](lambda: _EMPTY) for _ in range(3))

    def enter(self, rows: Rows) -> int:
        """Take in new or changed trials, and give the first place whose reward has changed."""
        rows = rows[rows["place"] != NONE]
        places, firsts = np.unique(rows["place"], return_index=True)
        drawn, self.size = rows[firsts[places >= self.size]], max(self.size, int(places.max(initial=-1)) + 1)
        self.arms, self.periods = with_room(self.arms, self.size), with_room(self.periods, self.size)
        self.statuses, self.rewards = with_room(self.statuses, self.size), with_room(self.rewards, self.size, np.nan)
        self.arms[drawn["place"]], self.periods[drawn["place"]] = self._design.positions[drawn["arm"]], drawn["period"]

        recorded, live = rows[rows["period"] != NONE], rows[rows["period"] == NONE]
        changed = self._write(recorded["place"], *self._design.evidence_in(recorded))
        for arm in np.unique(live["arm"]).tolist():
            own = drawn[(drawn["arm"] == arm) & (drawn["period"] == NONE)]
            self._places[arm] = np.r_[self._places[arm], own["place"]]
            changed = min(changed, self._refill(arm, live["trial"][live["arm"] == arm]))
        return changed

    def _refill(self, arm: int, changed: np.ndarray) -> int:
        """From the first of these trials on."""
        places, known = self._places[arm], self._numbers[arm]
        self._numbers[arm] = np.r_[known, changed[changed > known[-1:].sum()]]
        start = np.searchsorted(self._numbers[arm], changed[0])
        rows, before = self._trials.rows[self._numbers[arm][start:] - 1], self._filled[arm][start:][:1].sum()
        statuses, rewards = self._design.evidence_in(rows)
        made, limits = np.cumsum(statuses != WITHDRAWN), np.searchsorted(places, rows["place"], "right")
        filled = np.r_[before, made + np.minimum(before, np.minimum.accumulate(limits - made))]
        self._filled[arm], self.free[arm] = np.r_[self._filled[arm][:start], filled], len(places) - filled[-1]
        used, free = np.diff(filled) > 0, self.free[arm]
        statuses, rewards = np.r_[statuses[used], [WITHDRAWN] * free], np.r_[rewards[used], [np.nan] * free]
        return self._write(places[before:], statuses, rewards)

    def _write(self, places: np.ndarray, statuses: np.ndarray, rewards: np.ndarray) -> int:
        old, new = self.rewards[places], np.where(statuses == DONE, rewards, np.nan)
        self.statuses[places], self.rewards[places] = statuses, new
        return int(places[(old != new) & ~(np.isnan(old) & np.isnan(new))].min(initial=self.size))
