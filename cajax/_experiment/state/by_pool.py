"""Experiments on a pool, whose results count in the order of its questions."""

from typing import NamedTuple, cast

import numpy as np

from cajax._compiler.host import on_host
from cajax._experiment.log.trials import DONE, PENDING, WITHDRAWN, Rows, Trials
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import Accounts
from cajax._experiment.state.design import Design
from cajax._experiment.state.method import Decision, RuleMethod
from cajax._experiment.state.ordering import SavedBets, frontier
from cajax._learning.procedures import State
from cajax._learning.procedures.races.pool import Bets, PoolRace
from cajax._problem.pool import question_orders

MOST_GUESSED = 0.1  # of a pool: results that were chosen elsewhere are no sample of more than that
_advance, _certain, _in_order = on_host(PoolRace.advance), on_host(PoolRace.certain), on_host(PoolRace.in_order)


class PoolScores(NamedTuple):
    """The scores so far, by arm and by place in the questions' order. No weight is above 1."""

    scores: np.ndarray  # 0 where there is none
    done: np.ndarray
    recorded: np.ndarray
    weights: np.ndarray
    answered: np.ndarray  # how many places count yet

    def box(self) -> tuple[np.ndarray, np.ndarray]:
        """The least and the most that each mean can be."""
        lows = self._share(self.scores)
        return lows, lows + self._share(~self.done)

    def means(self) -> np.ndarray:
        """Recorded scores may be of the easy questions, so they stand only for those. The rest are a random sample."""
        asked, given = self.done & ~self.recorded, self._share(self.scores * self.recorded)
        rest = self._share(~self.recorded)
        with np.errstate(invalid="ignore"):
            sampled = given + rest * self._share(self.scores * asked) / self._share(asked)
            return np.where(asked.any(1), sampled, np.where(rest <= MOST_GUESSED, given / (1 - rest), np.nan))

    def comparable_means(self) -> np.ndarray:
        """An arm that has answered fewer questions than a recorded one is placed by its difference from that."""
        means, answered = self.means(), self.done.sum(1)
        if not (is_base := self.recorded.any(1) & (answered == answered.max()) & ~np.isnan(means)).any():
            return means
        base = int(np.argmax(np.where(is_base, means, -np.inf)))
        placed = means[base] + 2 * self.against(base).means() - 1
        is_behind = (answered < answered[base]) & (self.done & ~self.recorded).any(1)
        return np.where(is_behind & ~np.isnan(placed), placed, means)

    def against(self, leader: int) -> "PoolScores":
        """Each arm's differences from the leader on the questions that both have answered, mapped onto 0 to 1."""
        done = self.done & self.done[leader]
        scores = done * (1 + self.scores - self.scores[leader]) / 2
        answered = np.minimum(self.answered, self.answered[leader])
        return PoolScores(scores, done, self.recorded & self.recorded[leader], self.weights, answered)

    def _share(self, table: np.ndarray) -> np.ndarray:
        return table @ self.weights / self.weights.sum()


class ByPool(RuleMethod):
    """Its tables have a row for each arm, and a column for each place in the `order` of the questions.

    A cell is held by its first trial that was not withdrawn. There is a new order for each arm that is added, which
    may have been tuned on the questions so far.
    """

    def __init__(self, design: Design, trials: Trials, accounts: Accounts) -> None:
        super().__init__(design, trials, accounts)
        problem, self.race = design.problem, cast(PoolRace, design.procedure)
        self.order = question_orders(design.seed, np.array([len(design.added)]), self.race.questions)[:, 0]
        self._places_of, shape = np.argsort(self.order), (problem.arms, len(self.order))
        self._holders, self._pending = np.zeros(shape, np.int32), np.zeros(shape, bool)
        self._scores = np.full(shape, np.nan)
        self._answered, self._asked, self._known = np.zeros((3, problem.arms), np.int32)
        self._sums = np.zeros(problem.arms)
        first = design.first_state
        bets = first.bets if problem.weights is None else _in_order(self.race, first, self.order).bets
        if design.standings:
            places = np.array(design.standings, np.int32)[design.arms]
            bets = bets._replace(standings=bets.standings._replace(places=places, needed=places == 0))
        self._saved = SavedBets(bets)

    def enter(self, rows: Rows) -> None:
        (statuses, rewards), (arms, places) = self.design.evidence_in(rows), self._cells(rows)
        freed = (statuses == WITHDRAWN) & (self.holders(rows) == rows["trial"])
        self._holders[arms[freed], places[freed]] = 0
        may_hold = (statuses != WITHDRAWN) & ((self.holders(rows) == 0) | (self.holders(rows) == rows["trial"]))
        firsts = np.flatnonzero(may_hold)[np.unique((arms * len(self.order) + places)[may_hold], return_index=True)[1]]
        cells = arms[firsts], places[firsts]
        self._holders[cells], self._pending[cells] = rows["trial"][firsts], statuses[firsts] == PENDING
        self._scores[cells] = np.where(statuses[firsts] == DONE, rewards[firsts], np.nan)

        self._saved.forget_after(places.min())
        for arm in np.unique(arms):
            self._asked[arm] = free.argmax() if (free := self._holders[arm] == 0).any() else len(free)
            self._answered[arm] = frontier(self._pending[arm, : self._asked[arm]])
            scores = self._scores[arm, : self._answered[arm]]
            self._known[arm], self._sums[arm] = np.count_nonzero(~np.isnan(scores)), np.nansum(scores)

    def holders(self, rows: Rows) -> np.ndarray:
        """The trials that have these arms and questions, or 0."""
        return self._holders[self._cells(rows)]

    @property
    def has_holes(self) -> bool:
        """Whether some arm has scores beyond a question that is free."""
        return bool((np.count_nonzero(self._holders, 1) > self._asked)[self.design.arms].any())

    def judge(self) -> Decision | None:
        verdict, answer, state = steps.judge(self.situation())
        self._remember(state)
        if verdict.ends:
            return Decision(answer, bool(verdict.by_stop))
        has_gaps = (self.accounts.counts[DONE] != self._answered)[self.design.arms].any()
        if self.design.problem.population or not has_gaps:
            return None
        is_certain, answer = _certain(self.race, state.bets, *self.scores().box())
        return Decision(answer, self.race.proven) if is_certain else None

    def bets(self) -> Bets:
        (position, bets), answered = self._saved.latest, self._answered[self.design.arms]
        if bets.standings.needed.any() and (answered > position)[bets.standings.needed].all():
            bets = _advance(self.race, bets, self._active(self._scores), answered)
            self._saved.keep(int(bets.position), bets)
        return bets

    def scores(self) -> PoolScores:
        rewards, holders = self._active(self._scores), self._active(self._holders)
        recorded, weights = np.r_[False, self.trials.rows["recorded"]][holders], self._saved.latest[1].weights
        weights = np.ones(len(self.order)) if weights is None else np.asarray(weights)
        answered = self._answered[self.design.arms]
        return PoolScores(np.nan_to_num(rewards), ~np.isnan(rewards), recorded, weights, answered)

    def lasting(self) -> list[int]:
        """An arm that has answered all can race again for nothing. For a population, the scores that settled a place
        would be no fresh draws to the next race.
        """
        places = np.zeros(self.design.problem.arms, int)
        places[self.design.arms] = self.race.goal.lasting(self.bets().standings.places)
        return [] if self.design.problem.population else (places * (self._known < len(self.order))).tolist()

    def _counted(self, state: State) -> tuple[State, np.ndarray, np.ndarray]:
        """To the rule, an unknown score is one more like the arm's others."""
        arms, answered = self.design.arms, self._answered[self.design.arms]
        sums = self._sums[arms] * (answered / np.maximum(self._known[arms], 1))
        state = self._with_tally(state, answered, sums)._replace(bets=self.bets())
        free = len(self.order) - np.count_nonzero(self._active(self._holders), 1)
        return state, self._asked[arms] - answered, free * self.race.wanted(state)

    def _with_questions(self, rows: Rows) -> Rows:
        for arm, count in zip(*np.unique(rows["arm"], return_counts=True), strict=True):
            rows["question"][rows["arm"] == arm] = self.order[self._holders[arm] == 0][:count]
        return rows

    def _cells(self, rows: Rows) -> tuple[np.ndarray, np.ndarray]:
        return rows["arm"], self._places_of[rows["question"]]

    def _active(self, table: np.ndarray) -> np.ndarray:
        return table[self.design.arms if self.design.retired else slice(None)]
