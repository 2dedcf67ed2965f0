"""Experiments that the race on independent arms decides. Each trial has a place in its order, under a logged plan."""

import bisect
import hashlib
from collections import defaultdict
from collections.abc import Iterator
from typing import cast

import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._compiler.host import on_host
from cajax._experiment.log.trials import DONE, NONE, WITHDRAWN, Rows, Trials, with_room
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import LONGEST_REST, Accounts, Purse
from cajax._experiment.state.design import Design
from cajax._experiment.state.method import Decision, Method, Proposal, as_lists, from_lists
from cajax._experiment.state.ordering import SavedBets
from cajax._learning.procedures import State
from cajax._learning.procedures.races.randomised import GROWTH, Bets, Estimates, Plan, RandomisedRace
from cajax._numerics.randomness import Dice
from cajax._numerics.select import positions, seldom, take
from cajax._types import Index, PerArm, Record

_EMPTY = np.zeros(0, int)
AT_ONCE = 1024
CACHED_EVERY = 2000  # places
LEAST_RECORDED = 8  # under one plan
MOST_FREE = 100_000  # trials of a free arm, unless the budget would buy more of the cheapest other


class Draws:
    """A place for each draw of an arm. Its results fill them in turn, and a recorded one has a place of its own.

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


class ByRace(Method):
    """Its `plans` are in order, and over the arms that are not retired."""

    def __init__(self, design: Design, trials: Trials, accounts: Accounts) -> None:
        super().__init__(design, trials, accounts)
        self.race, self.draws, self.plans = cast(RandomisedRace, design.procedure), Draws(design, trials), list[Plan]()
        self._saved, self._cached = SavedBets(design.first_state.bets), 0
        self._outdated = 0  # the plans that were made before a restart

    def note(self, change: Record) -> None:
        if change["change"] == "restart":
            self._outdated = len(self.plans)
        if change["change"] != "plan":
            return

        def active(key: str) -> np.ndarray:
            values = np.array(change.get(key, []), float)
            return np.pad(values, (0, self.design.problem.arms - len(values)))[self.design.arms]

        odds = active("odds") if "odds" in change else active("left") / sum(change["left"])
        if "level" in change:
            basis = Estimates._make([active("counts"), active("lifts"), active("squares"), np.float64(change["level"])])
        else:
            basis = self.plans[-1].basis
        self.plans.append(Plan._make([np.int32(change["start"]), odds, active("effort"), basis]))

    def enter(self, rows: Rows) -> None:
        self._saved.forget_after(self.draws.enter(rows))

    def bets(self) -> Bets:
        """Those on all the places up to the last known result. A later one could only lose."""
        draws = self.draws
        last = _length_to_last(draws.statuses[: draws.size] == DONE)
        self._saved.forget_after(last)
        position, bets = self._saved.latest
        while position < last and bets.standings.needed.any():
            following = bisect.bisect_right(self.plans, position, key=lambda plan: int(plan.start))
            end = min(position + AT_ONCE, last, *(int(plan.start) for plan in self.plans[following:][:1]))
            arms, rewards = np.zeros(AT_ONCE, np.int32), np.zeros(AT_ONCE)
            arms[: end - position], rewards[: end - position] = draws.arms[position:end], draws.rewards[position:end]
            bets = _settled(self.race, bets, self.plans[following - 1], (arms, rewards), np.int32(end))
            self._saved.keep(position := int(bets.position), bets)
        return bets

    def judge(self) -> Decision | None:
        if self.bets().standings.needed.any():
            return None
        return Decision(steps.weigh(self.situation())[0], self.design.stop.error_level is not None)

    def situation(self) -> steps.Situation:
        state, counts = self.design.first_state, self.accounts.counts[DONE, self.design.arms]
        state = self._with_tally(state, counts, np.asarray(state.tally.settled))._replace(bets=self.bets())
        return steps.Situation(self.race, state, counts, counts, counts, self.design.dice(self.draws.size))

    def propose(self, size: int, purse: Purse) -> Proposal:
        """Trials for the places that are free come first."""
        draws, arms = self.draws, list[int]()
        owed = np.minimum(draws.free, self.accounts.room(self.design.positions >= 0))
        for arm in np.flatnonzero(owed).tolist():
            arms += [arm for _ in range(min(owed[arm], size - len(arms))) if purse.buy(arm)]
        plan, is_new = self._plan()
        drawn = list(self._drawn(plan, size - len(arms), purse))
        places, arms = [draws.size - 1] * len(arms) + list(range(draws.size, draws.size + len(drawn))), arms + drawn
        rows = self.trials.new(len(arms), arm=arms, cost=purse.prices[arms], place=places)
        written = {"odds": self._for_all(plan.odds), "effort": self._for_all(plan.effort)}
        return Proposal(rows, [self._entry(written, plan.basis)] if is_new and drawn else [])

    def shuffled(self, rows: Rows) -> Iterator[Proposal]:
        """Places for the results of one period, a plan at a time. Each is to be entered before the next is made.

        Each place's arm is drawn by the shares of the rows that are left, and takes one of its own at random.
        """
        rng = np.random.default_rng([self.design.seed, self.draws.size])
        rows = rows[np.lexsort((rng.random(len(rows)), rows["arm"]))]
        left, fresh_at = np.bincount(rows["arm"], minlength=self.design.problem.arms), 0
        ends = np.cumsum(left)
        while left.any():
            basis = self.bets().estimates if self.draws.size >= fresh_at else None
            if basis is not None:
                fresh_at = self.draws.size + max(int(GROWTH * (self.draws.size + 4 * len(left))), LEAST_RECORDED)
            arms = rng.choice(len(left), fresh_at - self.draws.size, p=left / left.sum())
            turns = _turns(arms)
            count = 1 + np.flatnonzero(turns + 1 == left[arms]).min(initial=len(arms) - 1)  # until an arm runs out
            chosen = rows[((ends - left)[arms] + turns)[:count]]
            chosen["place"] = self.draws.size + np.arange(count)
            yield Proposal(chosen[np.argsort(chosen["trial"])], [self._entry({"left": left.tolist()}, basis)])
            left = left - np.bincount(arms[:count], minlength=len(left))

    def to_cache(self) -> Record | None:
        position, bets = self._saved.latest
        if abs(position - self._cached) < CACHED_EVERY:
            return None
        self._cached = position
        return {"position": position, "digest": self._digest(position), "bets": as_lists(bets)}

    def recall(self, revision: int, cache: Record) -> bool:
        position = cache["position"]
        if self._saved.latest[0] < position and cache["digest"] == self._digest(position):
            self._cached = position
            self._saved.keep(position, from_lists(cache["bets"], self.design.first_state.bets))
        return True

    def _digest(self, position: int) -> str:
        """That of the results which the bets on so many places rest on."""
        return hashlib.sha256(self.draws.rewards[:position].tobytes()).hexdigest()

    def _plan(self) -> tuple[Plan, bool]:
        """That for the next place, and whether it is new. An arm that keeps failing is drawn less often."""
        state, arms = self.situation().unfitted, self.design.arms
        effort = state.bets.standings.needed / np.where(self.accounts.are_failing()[arms], LONGEST_REST, 1)
        last = self.plans[-1] if len(self.plans) > self._outdated else self.design.first_state.rule
        plan = _planned(self.race, state, last, np.int32(self.draws.size), effort)
        return plan, bool(plan.start == self.draws.size)

    def _drawn(self, plan: Plan, size: int, purse: Purse) -> Iterator[int]:
        """The budget has to cover whichever arm may come, or else the odds would not be those of the plan."""
        in_play, paid = self.design.arms[plan.odds > 0], purse.prices[purse.prices > 0]
        if not (highest := purse.prices[in_play].max()):
            most = max(MOST_FREE, int(purse.budget / (paid.min() if len(paid) else 1)))
            size = min(size, most - int(self.accounts.counts[:, in_play].sum(0).max()))
        for start in range(0, size, AT_ONCE):
            count, dice = min(size - start, AT_ONCE), self.design.dice(self.draws.size + start)
            for arm in self.design.arms[_arms_drawn(self.race, plan.odds, dice, np.int32(count))[:count]]:
                if not purse.covers(highest):
                    return
                purse.buy(arm)
                yield arm

    def _entry(self, odds: Record, basis: Estimates | None) -> Record:
        entry = {"change": "plan", "start": self.draws.size} | odds
        if basis is None:
            return entry
        return entry | dict(zip(basis._fields, [*map(self._for_all, basis[:3]), float(basis.level)], strict=True))

    def _for_all(self, values: PerArm) -> list[float]:
        return np.where(self.design.positions >= 0, np.asarray(values)[self.design.positions], 0).tolist()


def _length_to_last(flags: np.ndarray) -> int:
    return len(flags) - int(flags[::-1].argmax()) if flags.any() else 0


def _turns(arms: np.ndarray) -> np.ndarray:
    """How often each entry has come before."""
    order, turns = np.argsort(arms, kind="stable"), np.zeros(len(arms), int)
    turns[order] = np.arange(len(arms)) - np.searchsorted(arms[order], arms[order])
    return turns


@on_host
def _settled(race: RandomisedRace, bets: Bets, plan: Plan, trials: tuple[Array, Array], end: Index) -> Bets:
    """The trials are the arms and rewards of the next places. It goes as far as `end`, or a decision."""
    start = bets.position

    def settle(bets: Bets) -> Bets:
        return race.settled(bets, plan, *(take(column, bets.position - start) for column in trials))

    return lax.while_loop(lambda bets: (bets.position < end) & bets.standings.needed.any(), settle, bets)


@on_host
def _planned(race: RandomisedRace, state: State, last: Plan, start: Index, effort: PerArm) -> Plan:
    costs = race._as_observed(state.tally).costs(effort)
    is_stale = race.is_stale(last, state.bets, costs, effort)
    return seldom(is_stale, lambda _: race.planned(state.bets, start, costs, effort), last)


@on_host
def _arms_drawn(race: RandomisedRace, odds: PerArm, dice: Dice, count: Index) -> Array:
    def draw(i: Index, arms: Array) -> Array:
        return arms.at[i].set(race.drawn(odds, dice.later(i)))

    return lax.fori_loop(np.int32(0), count, draw, positions(AT_ONCE))
