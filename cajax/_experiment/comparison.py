"""Figures that can be compared: the arms' means, and their differences from the leader."""

from typing import NamedTuple, cast

import numpy as np
from jaxtyping import Array

from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Flag, Luck
from cajax._compiler.host import on_host
from cajax._experiment.active_arms import ActiveArms
from cajax._experiment.known import Known, without_gaps
from cajax._experiment.score_table import ScoreTable
from cajax._learning.procedures.betting import highest_bars
from cajax._learning.procedures.pool_race import PoolRace
from cajax._learning.stops import Mixture
from cajax._problem.instance import POOL_TIE
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl

BEYOND, MOST_BEYOND = 4, 0.1  # the race stops at the pool's level, which the same scores seldom reach for a population

_highest_bars = on_host(highest_bars)


class Estimates(NamedTuple):
    """For each arm that is not retired, on the learner's scale. What is not known is NaN or infinite."""

    values: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    def within(self, lows: np.ndarray, highs: np.ndarray) -> "Estimates":
        """With bounds that are surer than its own."""
        lows, highs = np.clip(np.fmax(self.lows, lows), lows, highs), np.clip(np.fmin(self.highs, highs), lows, highs)
        return Estimates(np.clip(self.values, lows, highs), lows, highs)

    def less(self, leader: int) -> "Estimates":
        return Estimates(
            self.values - self.values[leader], self.lows - self.highs[leader], self.highs - self.lows[leader]
        )


def leader_of(problem: Problem, answer: Answer, means: np.ndarray) -> int | None:
    """The arm to compare the others with: the control, the answer if that is one arm, or else the best so far."""
    if means.ndim > 1 or problem.model.has_items or np.isnan(means).all() or len(means) < 2:
        return None
    if isinstance(problem.query, BeatsControl):
        return cast(int, problem.query.control)
    return int(answer) if answer.ndim == 0 and answer.dtype != bool else int(np.nanargmax(problem.query.sign * means))


def pool_means(problem: Problem, known: Known, intervals: np.ndarray) -> Estimates:
    ends = np.array([[0], [1]]) if problem.population else known.box()
    return Estimates(known.comparable_means(), *intervals).within(*ends)


def paired_differences(active: ActiveArms, known: Known, leader: int) -> Estimates:
    """The intervals hold for every pair at once, since the results have chosen the leader."""
    pairs, arms, endless = known.against(leader), len(active.arms), bool(active.problem.population)
    draws, lengths = np.concatenate([pairs.scores, 1 - pairs.scores]).T, np.tile(without_gaps(pairs.done), 2)
    odds = arms * (arms - 1) / float(active.procedure.delta)
    lows, highs = np.split(_highest_bars(draws, known.weights, lengths, endless, odds), 2)
    differences = Estimates(2 * pairs.means() - 1, 2 * lows - 1, 1 - 2 * highs)
    return differences.within(*(np.array([[-1], [1]]) if endless else Estimates(lows, *known.box()).less(leader)[1:]))


def tied_with(known: Known, chosen: np.ndarray) -> np.ndarray:
    """The other arms whose mean over the whole pool is known to be just that of a chosen one."""
    (means, _), whole = known.box(), known.done.all(1)
    return whole & ~chosen & (abs(means[:, None] - means[chosen & whole]) <= POOL_TIE).any(1)


def level_beyond(active: ActiveArms, table: ScoreTable, answer: Answer) -> float | None:
    """The delta at which the same scores give the same answer for the population too; None if they do not."""
    delta, known = float(active.procedure.delta), table.known(active)
    level, problem = max(delta, min(BEYOND * delta, MOST_BEYOND)), changed(active.procedure.problem, population=True)
    race = changed(active.procedure, problem=problem, stop=Mixture(level))
    decided, found = _replayed(race, table.order, known.scores, without_gaps(known.done))
    return level if decided and np.array_equal(found, answer) else None


@on_host
def _replayed(race: PoolRace, order: Array, scores: Array, answered: Counts) -> tuple[Flag, Answer]:
    state = race.in_order(race.init(), order)
    state = state._replace(bets=race.advance(state.bets, scores, answered))
    return ~state.bets.needed.any(), race.defended(state, cast(Luck, None))
