"""What a race on randomised trials shows. A confidence sequence has the values that its bets have not ruled out."""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cajax._experiment.log.trials import NONE, PENDING, WITHDRAWN
from cajax._experiment.reporting.findings import Bracketed, Findings, highest_proven
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.ordering import frontier
from cajax._experiment.state.state import State
from cajax._learning.procedures.races.trial_bets import SPREAD
from cajax._types import Record

MOST_STAKE, STAKE_RATIO = 0.6, 2.5  # stake j is the first over the second to the power j
MOST_MEMORY = 200  # results' worth of a plan's estimate, in the centre of a bet


class _Trials(NamedTuple):
    """Those of one arm or two, in order, for a bound on a sum of their means with these `signs`."""

    signs: np.ndarray
    weights: np.ndarray  # the lesser odds of the two over its own, which makes both count alike at each moment
    rewards: np.ndarray
    centres: np.ndarray
    variances: np.ndarray


class OfRace(Findings[ByRace]):
    """If the means drift, a difference is an average over the time when both arms were drawn."""

    scope = "over many trials like these, though all the arms may drift together"

    def __init__(self, state: State, race: ByRace) -> None:
        super().__init__(state, race)
        self._draws = draws = race.draws
        arms = draws.arms[: draws.size]
        size = frontier(np.isin(draws.statuses[: draws.size], (PENDING, WITHDRAWN)) & (arms >= 0))
        order = np.argsort(arms[:size], kind="stable")
        self._places = np.split(order, np.searchsorted(arms[order], np.arange(self.arms)))[1:]
        self._starts = np.array([plan.start for plan in race.plans], int)
        tables = [(plan.odds, plan.basis.counts, plan.basis.level + plan.basis.lifts) for plan in race.plans]
        by_arm: np.ndarray = np.reshape(tables, (-1, 3, self.arms)).T
        self._odds, self._counts, self._expected = by_arm[:, 0], by_arm[:, 1], by_arm[:, 2]
        self._variances = np.asarray(race.race.problem.model.variances)

    def means(self, averages: np.ndarray) -> Bracketed:
        """Each is over the arm's own trials."""
        ends = []
        for arm, places in enumerate(self._places):
            ones = np.ones(len(places))
            own = _Trials(ones, ones, self._draws.rewards[places], 0 * ones, self._variances[arm] * ones)
            ends.append(self._bounds(own, averages[arm], 2 * self.arms, 1))
        return Bracketed(averages, *np.transpose(ends))

    def differences(self, means: Bracketed, leader: int) -> Bracketed:
        found = [(0, 0, 0) if arm == leader else self._difference(arm, leader) for arm in range(self.arms)]
        return Bracketed(*np.transpose(found))

    def warnings(self, means: Bracketed, leader: int | None, differences: Bracketed | None) -> Iterator[str]:
        if not self.state.design.prices.all() and self.state.verdict == "inconclusive":
            yield "a free arm's trials have a limit too, which a larger budget raises"
        if leader is not None and differences is not None:
            apart = means.less(leader)
            if ((differences.values < apart.lows) | (differences.values > apart.highs)).any():
                yield "the rewards have drifted, and the arms' means are over different times; go by the differences"

    def spans(self) -> list[Record]:
        rows, ends = self.state.trials.rows, np.zeros((2, self.state.design.problem.arms), int)
        rows = rows[~np.isin(rows["status"], (PENDING, WITHDRAWN))]
        ends[0, rows["arm"][::-1]], ends[1, rows["arm"]] = rows["trial"][::-1], rows["trial"]
        return [{"first_trial": first or None, "last_trial": last or None} for first, last in ends.T.tolist()]

    def _difference(self, arm: int, leader: int) -> tuple[float, float, float]:
        places = np.sort(np.r_[self._places[arm], self._places[leader]])
        plans = np.searchsorted(self._starts, places, "right") - 1
        least = np.minimum(self._odds[arm], self._odds[leader])
        places, plans = places[least[plans] > 0], plans[least[plans] > 0]
        arms, rewards = self._draws.arms[places], self._draws.rewards[places]
        signs, weights = np.where(arms == arm, 1.0, -1.0), least[plans] / self._odds[arms, plans]
        centres = self._centres([arm, leader], plans, rewards)
        pair = _Trials(signs, weights, rewards, centres, self._variances[arms])
        estimate = self._estimate(pair, places)
        events = 2 * self.arms * (self.arms - 1)  # twice, for the two kinds of centre
        low, high = self._bounds(pair, estimate, events, 2)
        return np.clip(estimate, low, high), low, high

    def _centres(self, pair: list[int], plans: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Those that the plans expected; moved by each plan's own earlier results, if no result is unknown."""
        counts, expected = self._counts[pair], self._expected[pair]
        seen = (counts > 0).sum(0)
        blind = 0.0 if self.method.race.is_gaussian else 0.5
        oriented = np.where(seen > 0, (expected * (counts > 0)).sum(0) / np.maximum(seen, 1), blind)
        centres = np.asarray(self.method.race.goal.oriented(oriented))[plans]
        if not np.isnan(rewards).any():
            errors, firsts = np.r_[0, np.cumsum(rewards - centres)], np.searchsorted(plans, plans)
            before = np.arange(len(plans)) - firsts + np.minimum(counts.sum(0), MOST_MEMORY)[plans]
            centres = centres + (errors[:-1] - errors[firsts]) / np.maximum(before, 1)
        return centres if self.method.race.is_gaussian else centres.clip(0, 1)

    def _estimate(self, pair: _Trials, places: np.ndarray) -> float:
        """In a recorded period the odds wander as the rows run out, so there the weights go by the whole period."""
        periods, weights = self._draws.periods[places], pair.weights.copy()
        is_recorded, side = (periods != NONE) & ~np.isnan(pair.rewards), (pair.signs > 0).astype(int)
        counts = np.zeros((periods.max(initial=0) + 1, 2))
        np.add.at(counts, cells := (periods[is_recorded], side[is_recorded]), 1)
        weights[is_recorded] = counts.min(1)[cells[0]] / counts[cells]
        known = weights * ~np.isnan(pair.rewards)
        sums, masses = (np.bincount(side, each, 2) for each in (known * np.nan_to_num(pair.rewards), known))
        return float(np.diff(sums / masses)[0]) if masses.all() else np.nan

    def _bounds(self, trials: _Trials, estimate: float, events: int, arms: int) -> tuple[float, float]:
        gaussian = self.method.race.is_gaussian
        least, most = (-np.inf, np.inf) if gaussian else (1 - arms, 1)
        if np.isnan(estimate) or not len(trials.signs):
            return least, most
        reach = 1e3 * math.sqrt(trials.variances.max()) if gaussian else 2
        low, high = (way * self._lower(trials, way, estimate, events / self.delta, arms, reach) for way in (1, -1))
        return max(low, least), min(high, most)

    def _lower(self, trials: _Trials, way: int, estimate: float, odds: float, arms: int, reach: float) -> float:
        """For the sum times `way`. Stake j has the share 1 / (j + 1)(j + 2) of the wealth; the likeliest is tried."""
        signs, gaussian = way * trials.signs, self.method.race.is_gaussian
        worst = np.where(signs > 0, *((-np.inf, np.inf) if gaussian else (0, 1)))
        leads = signs * (np.where(np.isnan(trials.rewards), worst, trials.rewards) - trials.centres)
        noise = np.sqrt(SPREAD * trials.variances.max() - trials.variances)
        start, floor = way * estimate, -np.inf if gaussian else -float(arms > 1 or way < 0)

        def gains(bar: np.ndarray | float) -> np.ndarray:
            """Never under -1.5. For a lone score, the stake is in units of the most that it can lose."""
            if gaussian:
                return trials.weights * _stand_in((leads - bar / arms) / noise)
            return trials.weights * (leads - bar / 2) if arms > 1 else (leads - bar) / max(bar - floor, 1e-12)

        best = math.sqrt(2 * math.log(10 * odds) / max(float((gains(start) ** 2).sum()), 1e-300))
        step = max(round(math.log(MOST_STAKE / best, STAKE_RATIO)), 0)
        stake, needed = MOST_STAKE / STAKE_RATIO**step, math.log(odds * (step + 1) * (step + 2))

        def is_proven(bar: np.ndarray) -> np.ndarray:
            return np.log1p(stake * gains(bar)).sum() >= needed

        width = needed / stake / trials.weights.sum() * (noise.max() if gaussian else start - floor + 1e-12)
        while not is_proven(np.array(lowest := max(start - width, floor))):
            if lowest == floor or width >= reach:
                return -np.inf
            width *= 4
        return float(highest_proven(is_proven, np.array(lowest), np.array(start)))


def _stand_in(leads: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr  # slow, and only Gaussian rewards need it

    return ndtr(leads) - 0.5
