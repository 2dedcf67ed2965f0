"""The trials of a race on independent arms, whose rounds close in the order in which they were asked."""

import numpy as np

from cajax._base.tracing import changed
from cajax._compiler.host import on_host
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.ledger import Row
from cajax._experiment.questions import Awaited
from cajax._learning.procedures import State
from cajax._learning.procedures.round_race import RoundRace, Rounds
from cajax._problem.problem import Problem
from cajax._problem.ranges import scores_to_unit
from cajax._problem.tally import Tally

_close = on_host(RoundRace.close)


class RoundLog(Awaited):
    """Every trial has its place in a round, even if it is cancelled or its arm is retired."""

    def __init__(self, problem: Problem) -> None:
        self._arms, self._range = problem.arms, problem.reward_range
        self._settled: dict[int, Row] = {}
        self._unbroken = 0  # the first so many trials are all settled
        self._closed: dict[ActiveArms, tuple[Rounds, int]] = {}  # with the trials in them

    def enter(self, row: Row) -> None:
        if row.trial in self._settled:  # amended, so the race has to be run again
            self._closed.clear()
        if row.status != "pending":
            self._settled[row.trial] = row
        while self._unbroken + 1 in self._settled:
            self._unbroken += 1

    def counted(self, active: ActiveArms, state: State, pending: np.ndarray) -> tuple[State, np.ndarray]:
        none_yet = changed(state.bets.closed, paid=np.zeros(len(active.arms)))  # so that it plans with the actual costs
        rounds, trials = self._closed.get(active, (state.bets._replace(closed=none_yet), 0))
        while rounds.shares.any() and (end := trials + int(rounds.size)) <= self._unbroken:
            tally = self._with_results(rounds.closed, active, range(trials + 1, end + 1))
            rounds, trials = self._closed[active] = _close(active.procedure, rounds, tally, np.int32(end)), end
        outstanding = np.asarray(state.tally.counts + pending - rounds.closed.counts)
        return state._replace(tally=rounds.closed, bets=rounds), outstanding

    def _with_results(self, tally: Tally, active: ActiveArms, trials: range) -> Tally:
        done = [
            (row.arm, row.reward, row.cost) for row in map(self._settled.__getitem__, trials) if row.status == "done"
        ]
        arms, rewards, costs = np.array(done, float).reshape(-1, 3).T
        counts, sums, paid = (
            np.bincount(arms.astype(int), each, self._arms)[active.arms]
            for each in (None, scores_to_unit(rewards, self._range), costs)
        )
        return tally.settle().add(counts.astype(np.int32), sums).pay(paid)
