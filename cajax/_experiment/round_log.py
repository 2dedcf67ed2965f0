"""The trials of a race on independent arms, whose rounds close in the order in which they were asked."""

from typing import cast

import numpy as np

from cajax._base.tracing import changed
from cajax._base.types import Index
from cajax._compiler.host import on_host
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.ledger import Row
from cajax._experiment.questions import Awaited
from cajax._learning.procedures import State
from cajax._learning.procedures.round_race import RoundRace, Rounds, end_of_round
from cajax._problem.problem import Problem
from cajax._problem.ranges import scores_to_unit
from cajax._problem.tally import Tally

_close, _end_of_round = on_host(RoundRace.close), on_host(end_of_round)


class RoundLog(Awaited):
    """Every trial has its place in a round, even if it is cancelled or its arm is retired."""

    def __init__(self, problem: Problem) -> None:
        self._arms, self._range = problem.arms, problem.reward_range
        self._rows: dict[int, Row] = {}
        self._closed: dict[ActiveArms, Rounds] = {}
        self._unbroken: dict[ActiveArms, int] = {}

    def enter(self, row: Row) -> None:
        if row.trial in self._rows and self._rows[row.trial].status != "pending":  # amended, so the race is run again
            self._closed.clear()
        self._rows[row.trial] = row

    def backlog(self, active: ActiveArms) -> int:
        return len(self._rows) - self._settled(active)

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        none_yet = changed(state.bets.closed, paid=np.zeros(len(active.arms)))  # so that it plans with the actual costs
        rounds = self._closed.get(active) or state.bets._replace(closed=none_yet)
        while rounds.shares.any() and (end := _end_of_round(rounds.trials)) <= self._settled(active):
            tally = self._with_results(rounds.closed, active, range(rounds.trials + 1, end + 1))
            rounds = self._closed[active] = _close(active.procedure, rounds, tally, end)
        asked = np.asarray(state.tally.counts + pending)
        rounds = rounds._replace(skipped=cast(Index, np.int32(len(self._rows) - asked.sum())))
        return state._replace(tally=rounds.closed, bets=rounds), asked - np.asarray(rounds.closed.counts)

    def _settled(self, active: ActiveArms) -> int:
        """How far the trials go with none that is awaited."""
        count = self._unbroken.get(active, 0)
        while (row := self._rows.get(count + 1)) and (row.status != "pending" or row.arm not in active.arms):
            count += 1
        self._unbroken[active] = count
        return count

    def _with_results(self, tally: Tally, active: ActiveArms, trials: range) -> Tally:
        done = [(row.arm, row.reward, row.cost) for row in map(self._rows.__getitem__, trials) if row.status == "done"]
        arms, rewards, costs = np.array(done, float).reshape(-1, 3).T
        counts, sums, paid = (
            np.bincount(arms.astype(int), each, self._arms)[active.arms]
            for each in (None, scores_to_unit(rewards, self._range), costs)
        )
        return tally.settle().add(counts.astype(np.int32), sums).pay(paid)
