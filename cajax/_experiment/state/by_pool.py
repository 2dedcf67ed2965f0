"""Experiments on a pool, whose results count in the order of its questions."""

from typing import cast

import numpy as np

from cajax._compiler.host import on_host
from cajax._experiment.log.trials import DONE, WITHDRAWN, Rows, Trials
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import Accounts
from cajax._experiment.state.design import Design
from cajax._experiment.state.method import Decision
from cajax._experiment.state.ordering import Checkpoints, Places, frontier
from cajax._experiment.state.pool_scores import PoolScores
from cajax._experiment.state.with_rule import WithRule
from cajax._learning.procedures import State
from cajax._learning.procedures.races.pool import Bets, PoolRace
from cajax._problem.pool import question_orders

_advance, _certain, _in_order = on_host(PoolRace.advance), on_host(PoolRace.certain), on_host(PoolRace.in_order)


class ByPool(WithRule):
    """Its tables have a row for each arm, and a column for each place in the `order` of the questions.

    There is a new order for each arm that is added, which may have been tuned on the questions so far.
    """

    def __init__(self, design: Design, trials: Trials, accounts: Accounts) -> None:
        super().__init__(design, trials, accounts)
        problem, self.race = design.problem, cast(PoolRace, design.procedure)
        self.order = question_orders(design.seed, np.array([len(design.added)]), self.race.questions)[:, 0]
        self._places_of, self._cells = np.argsort(self.order), Places(problem.arms * len(self.order))
        self._answered, self._asked, self._known = np.zeros((3, problem.arms), np.int32)
        self._sums = np.zeros(problem.arms)
        bets = (
            design.first_state if problem.weights is None else _in_order(self.race, design.first_state, self.order)
        ).bets
        if design.standings:
            places = np.array(design.standings, np.int32)[design.arms]
            bets = bets._replace(standings=bets.standings._replace(places=places, needed=places == 0))
        self._checkpoints = Checkpoints(bets)

    def enter(self, rows: Rows) -> None:
        self._cells.enter(self._cell(rows), rows["trial"], *self.design.evidence_in(rows))
        self._checkpoints.forget_after(self._places_of[rows["question"]].min(initial=len(self.order)))
        for arm in np.unique(rows["arm"]):
            statuses, free = self._table(self._cells.statuses)[arm], self._table(self._cells.holders)[arm] == 0
            self._asked[arm] = free.argmax() if free.any() else len(free)
            self._answered[arm] = frontier(statuses[: self._asked[arm]])
            rewards = self._table(self._cells.rewards)[arm, : self._answered[arm]]
            self._known[arm], self._sums[arm] = np.count_nonzero(rewards == rewards), np.nansum(rewards)

    def holders(self, rows: Rows) -> np.ndarray:
        """The trials that have these arms and questions, or 0."""
        return self._cells.holders[self._cell(rows)]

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
        (position, bets), answered = self._checkpoints.latest, self._answered[self.design.arms]
        if bets.standings.needed.any() and (answered > position)[bets.standings.needed].all():
            bets = _advance(self.race, bets, self._active(self._cells.rewards), answered)
            self._checkpoints.keep(int(bets.position), bets)
        return bets

    def scores(self) -> PoolScores:
        rewards, holders = self._active(self._cells.rewards), self._active(self._cells.holders)
        recorded, weights = np.r_[False, self.trials.rows["recorded"]][holders], self._checkpoints.latest[1].weights
        weights = np.ones(len(self.order)) if weights is None else np.asarray(weights)
        return PoolScores(
            np.nan_to_num(rewards), rewards == rewards, recorded, weights, self._answered[self.design.arms]
        )

    def lasting(self) -> list[int]:
        """The places that are worth keeping when another arm joins.

        An arm that has answered all can race again for nothing. For a population, the scores that settled a place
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
        free = len(self.order) - np.count_nonzero(self._active(self._cells.holders), 1)
        return state, self._asked[arms] - answered, free * self.race.wanted(state)

    def _with_questions(self, rows: Rows) -> Rows:
        for arm, count in zip(*np.unique(rows["arm"], return_counts=True), strict=True):
            rows["question"][rows["arm"] == arm] = self.order[self._table(self._cells.statuses)[arm] == WITHDRAWN][
                :count
            ]
        return rows

    def _cell(self, rows: Rows) -> np.ndarray:
        return rows["arm"] * len(self.order) + self._places_of[rows["question"]]

    def _table(self, cells: np.ndarray) -> np.ndarray:
        return cells.reshape(-1, len(self.order))

    def _active(self, cells: np.ndarray) -> np.ndarray:
        return self._table(cells)[self.design.arms if self.design.retired else slice(None)]
