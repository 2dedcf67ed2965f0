"""Confidence sequences for a race's means and differences: the values that its own bets have not ruled out."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from cajax._compiler.host import on_host
from cajax._experiment.log.trials import NONE, PENDING, WITHDRAWN
from cajax._experiment.state.by_pool import ByPool
from cajax._experiment.state.by_race import ByRace
from cajax._experiment.state.ordering import frontier
from cajax._experiment.state.pool_scores import PoolScores
from cajax._learning.procedures.races.pool_bets import are_proven
from cajax._learning.procedures.races.trial_bets import SPREAD

HALVINGS = 14
MOST_STAKE, STAKE_RATIO = 0.6, 2.5  # stake j is the first over the second to the power j
MOST_MEMORY = 200  # results' worth of a plan's estimate, in the centre of a bet

_are_proven = on_host(are_proven)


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


def _highest(is_proven: Callable[[np.ndarray], np.ndarray], lows: np.ndarray, highs: np.ndarray) -> np.ndarray:
    """The highest bar that is proven, or the lowest. The wealth falls as a bar rises, so one bet covers them all."""
    for _ in range(HALVINGS):
        proven = is_proven(middles := (lows + highs) / 2)
        lows, highs = np.where(proven, middles, lows), np.where(proven, highs, middles)
    return lows


class PoolIntervals:
    """Each set of intervals holds as a whole with a chance of 1 - delta. The results choose the leader, so that for the
    differences covers every pair.
    """

    def __init__(self, pool: ByPool) -> None:
        self._scores, self._delta = pool.scores(), float(pool.race.delta)
        self._endless, self._arms = pool.race.pool_size is None, len(pool.design.arms)

    def means(self) -> Bounds:
        scores = self._scores
        ends = self._bounds(scores, scores.scores, scores.scores + ~scores.done, 2 * self._arms)
        return Bounds(scores.comparable_means(), *ends).within(
            *(np.array([[0], [1]]) if self._endless else scores.box())
        )

    def differences(self, leader: int) -> Bounds:
        scores, pairs = self._scores, self._scores.against(leader)
        lows, highs = scores.scores, scores.scores + ~scores.done
        ends = self._bounds(
            pairs, (1 + lows - highs[leader]) / 2, (1 + highs - lows[leader]) / 2, self._arms * (self._arms - 1)
        )
        surely = np.array([[-1], [1]]) if self._endless else Bounds(ends[0], *scores.box()).less(leader)[1:]
        return Bounds(*(2 * each - 1 for each in (pairs.means(), *ends))).within(*surely)

    def _bounds(
        self, scores: PoolScores, lows: np.ndarray, highs: np.ndarray, events: int
    ) -> tuple[np.ndarray, np.ndarray]:
        draws, lengths = np.ascontiguousarray(np.concatenate([lows, 1 - highs]).T), np.tile(scores.answered, 2)

        def is_proven(bars: np.ndarray) -> np.ndarray:
            return np.asarray(_are_proven(draws, scores.weights, lengths, bars, self._endless, events / self._delta))

        least, most = np.split(_highest(is_proven, np.zeros(len(lengths)), np.ones(len(lengths))), 2)
        return least, 1 - most


class _Trials(NamedTuple):
    """Those of one arm or two, in order, for a bound on a sum of their means with these `signs`."""

    signs: np.ndarray
    weights: np.ndarray  # the lesser odds of the two over its own, which makes both count alike at each moment
    rewards: np.ndarray
    centres: np.ndarray
    variances: np.ndarray


class RaceIntervals:
    """As `PoolIntervals`. If the means drift, a difference is an average over the time when both arms were drawn."""

    def __init__(self, race: ByRace) -> None:
        self._race, self._delta, self._arms = race, float(race.race.delta), len(race.design.arms)
        self._draws = draws = race.draws
        arms = draws.arms[: draws.size]
        size = frontier(np.isin(draws.statuses[: draws.size], (PENDING, WITHDRAWN)) & (arms >= 0))
        order = np.argsort(arms[:size], kind="stable")
        self._places = np.split(order, np.searchsorted(arms[order], np.arange(self._arms)))[1:]
        self._starts = np.array([plan.start for plan in race.plans], int)
        tables = [(plan.odds, plan.basis.counts, plan.basis.level + plan.basis.lifts) for plan in race.plans]
        by_arm: np.ndarray = np.reshape(tables, (-1, 3, self._arms)).T
        self._odds, self._counts, self._expected = by_arm[:, 0], by_arm[:, 1], by_arm[:, 2]
        self._variances = np.asarray(race.race.problem.model.variances)

    def means(self, averages: np.ndarray) -> Bounds:
        """Each is over the arm's own trials."""
        ends = []
        for arm, places in enumerate(self._places):
            ones = np.ones(len(places))
            own = _Trials(ones, ones, self._draws.rewards[places], 0 * ones, self._variances[arm] * ones)
            ends.append(self._bounds(own, averages[arm], 2 * self._arms, 1))
        return Bounds(averages, *np.transpose(ends))

    def differences(self, leader: int) -> Bounds:
        found = [(0, 0, 0) if arm == leader else self._difference(arm, leader) for arm in range(self._arms)]
        return Bounds(*np.transpose(found))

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
        events = 2 * self._arms * (self._arms - 1)  # twice, for the two kinds of centre
        low, high = self._bounds(pair, estimate, events, 2)
        return np.clip(estimate, low, high), low, high

    def _centres(self, pair: list[int], plans: np.ndarray, rewards: np.ndarray) -> np.ndarray:
        """Those that the plans expected; moved by each plan's own earlier results, if no result is unknown."""
        counts, expected = self._counts[pair], self._expected[pair]
        seen = (counts > 0).sum(0)
        blind = 0.0 if self._race.race.is_gaussian else 0.5
        oriented = np.where(seen > 0, (expected * (counts > 0)).sum(0) / np.maximum(seen, 1), blind)
        centres = np.asarray(self._race.race.goal.oriented(oriented))[plans]
        if not np.isnan(rewards).any():
            errors, firsts = np.r_[0, np.cumsum(rewards - centres)], np.searchsorted(plans, plans)
            before = np.arange(len(plans)) - firsts + np.minimum(counts.sum(0), MOST_MEMORY)[plans]
            centres = centres + (errors[:-1] - errors[firsts]) / np.maximum(before, 1)
        return centres if self._race.race.is_gaussian else centres.clip(0, 1)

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
        gaussian = self._race.race.is_gaussian
        least, most = (-np.inf, np.inf) if gaussian else (1 - arms, 1)
        if np.isnan(estimate) or not len(trials.signs):
            return least, most
        reach = 1e3 * math.sqrt(trials.variances.max()) if gaussian else 2
        ends = (way * self._lower(trials, way, estimate, events / self._delta, arms, reach) for way in (1, -1))
        low, high = ends
        return max(low, least), min(high, most)

    def _lower(self, trials: _Trials, way: int, estimate: float, odds: float, arms: int, reach: float) -> float:
        """For the sum times `way`. Stake j has the share 1 / (j + 1)(j + 2) of the wealth; the likeliest is tried."""
        signs, gaussian = way * trials.signs, self._race.race.is_gaussian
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
        return float(_highest(is_proven, np.array(lowest), np.array(start)))


def _stand_in(leads: np.ndarray) -> np.ndarray:
    from scipy.special import ndtr  # slow, and only Gaussian rewards need it

    return ndtr(leads) - 0.5
