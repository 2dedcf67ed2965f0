"""The textbook fixed-budget rules: they eliminate on a schedule, end their own run, and name the last arm left."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Int

from cajax._base.checks import integer, number
from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._learning.rules.base import Rule
from cajax._learning.rules.elimination import Survivors, best_survivor, one_left
from cajax._learning.rules.halving import best_of, g_optimal_design, halvings, left_after
from cajax._learning.rules.requirements import require_independent, require_linear, require_pairs, require_query
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, argmin, seldom, where_tree
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, Numbers


def _horizon(pulls: int | np.ndarray) -> np.ndarray:
    """An array, so that another horizon compiles nothing."""
    return np.asarray(integer("horizon", pulls.item() if isinstance(pulls, np.ndarray) else pulls, 1, 2**30), np.int32)


class Schedule(NamedTuple):
    survivors: Survivors
    phase: Index  # from 0
    quota: Counts  # each arm's count at the end of the phase
    before: Tally


class FixedHorizon(Rule[Schedule]):
    """In each phase the survivors are pulled up to a quota, and then the worst are dropped. Cost is ignored."""

    horizon: Numbers = eqx.field(converter=_horizon)

    @abc.abstractmethod
    def _least_horizon(self, problem: Problem) -> int: ...

    @abc.abstractmethod
    def _quota(self, problem: Problem, survivors: Survivors, phase: Index, counts: Counts) -> Counts:
        """Each arm's count at the end of a phase, given the counts at its start."""

    def _eliminate(self, view: Snapshot, state: Schedule) -> Survivors:
        """By default, halve the field on the phase's own pulls."""
        return best_of(view, state.survivors, view.tally.since(state.before), left_after(view.problem, state.phase + 1))

    def check(self, problem: Problem) -> None:
        require_query(self, problem, BestArm)
        require_pairs(self, problem)
        if self.horizon < (least := self._least_horizon(problem)):
            raise InputError(f"rule {self.name} needs a horizon of at least {least} pulls here")

    def init(self, problem: Problem) -> Schedule:
        return self._schedule(problem, jnp.ones(problem.arms, bool), jnp.int32(0), problem.model.no_data())

    def on_data(self, view: Snapshot, state: Schedule) -> Schedule:
        def complete(state: Schedule) -> Flag:
            return (view.counts >= state.quota).all() & ~self.is_finished(view, state)

        def next_phase(state: Schedule) -> Schedule:
            return self._schedule(view.problem, self._eliminate(view, state), state.phase + 1, view.tally)

        # A phase may ask for no new pulls, so several can end at once.
        return seldom(complete(state), lambda state: lax.while_loop(complete, next_phase, state), state)

    def select(self, view: Snapshot, state: Schedule, dice: Dice) -> tuple[Index, Schedule]:
        return argmax(jnp.where(state.survivors, state.quota - view.weights, -jnp.inf), view.luck), state

    def recommend(self, view: Snapshot, state: Schedule) -> Answer:
        return best_survivor(view, state.survivors)

    def is_finished(self, view: Snapshot, state: Schedule) -> Flag:
        return one_left(state.survivors)

    def _schedule(self, problem: Problem, survivors: Survivors, phase: Index, tally: Tally) -> Schedule:
        quota = self._quota(problem, survivors, phase, tally.counts).astype(jnp.int32)
        return Schedule(survivors, phase, jnp.where(survivors, quota, 0), tally)


class SequentialHalvingFixed(FixedHorizon):
    """Sequential halving as published (Karnin, Koren and Somekh 2013), for the best of independent arms.

    Each of ceil(log2 K) phases keeps the better half by its own pulls, which for each survivor number

        floor(horizon / (survivors * ceil(log2 K)))

    It ends its own run, so use it with `FixedBudget()`.

    Args:
        horizon: the most pulls in all.
    """

    name = "sequential-halving-fixed"

    def _least_horizon(self, problem: Problem) -> int:
        return require_independent(self, problem).arms * halvings(problem)

    def _quota(self, problem: Problem, survivors: Survivors, phase: Index, counts: Counts) -> Counts:
        return counts + self.horizon // (left_after(problem, phase) * halvings(problem))


class SuccessiveRejects(FixedHorizon):
    """Successive rejects (Audibert, Bubeck and Munos 2010), for the best of independent arms.

    Phase k of K - 1 drops the arm with the worst mean over all its pulls, once each survivor's count is

        ceil((horizon - K) / (L * (K + 1 - k))),   with L = 1/2 + 1/2 + 1/3 + ... + 1/K

    It ends its own run, so use it with `FixedBudget()`.

    Args:
        horizon: the most pulls in all.
    """

    name = "successive-rejects"

    def _least_horizon(self, problem: Problem) -> int:
        return require_independent(self, problem).arms + 1

    def _quota(self, problem: Problem, survivors: Survivors, phase: Index, counts: Counts) -> Counts:
        arms = problem.arms
        log_bar = 0.5 + sum(1 / i for i in range(2, arms + 1))
        return jnp.ceil((self.horizon - arms) / (log_bar * (arms - phase)))

    def _eliminate(self, view: Snapshot, state: Schedule) -> Survivors:
        return best_of(view, state.survivors, view.tally, view.problem.arms - 1 - state.phase)


class ODLinBAIFixed(FixedHorizon):
    """OD-LinBAI as published (Yang and Tan 2022), for the best of linear Gaussian arms.

    Phase r of R = ceil(log2 d) pulls each survivor ceil(m * its G-optimal share) times, fits on those pulls alone, and
    keeps ceil(d / 2^r) arms. So that rounding up never passes the horizon,

        m = (horizon - K - sum over r < R of ceil(d / 2^r)) / R

    The authors have min(K, d (d + 1) / 2) for K, as they also thin the design. It ends its own run, so use it with
    `FixedBudget()`.

    Args:
        horizon: the most pulls in all.
    """

    name = "od-linbai-fixed"

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        """Some of the first phase's own pulls."""
        return problem.model.cheap_span(jnp.where(self.init(problem).quota > 0, 1.0, 1e30))

    def _least_horizon(self, problem: Problem) -> int:
        require_linear(self, problem)
        return _lost_to_rounding(problem) + halvings(problem)

    def _quota(self, problem: Problem, survivors: Survivors, phase: Index, counts: Counts) -> Counts:
        each_phase = (self.horizon - _lost_to_rounding(problem)) / halvings(problem)
        design = g_optimal_design(require_linear(self, problem), survivors)
        return counts + jnp.ceil(design * each_phase * (1 - 1e-6))  # a whole number but for rounding stays whole


def _lost_to_rounding(problem: Problem) -> int:
    return problem.arms + sum(-(-problem.model.rank // 2**phase) for phase in range(1, halvings(problem)))


class Ration(NamedTuple):
    survivors: Survivors
    phase: Index  # from 0


class SHRR(Rule[Ration]):
    """Successive halving with resource rationing (Li and Cheung 2024), for the best of independent arms.

    Each of ceil(log2 K) phases gets an equal ration of the budget, with what the last one left. It pulls the survivors
    in turn while the ration covers the costliest arm, and then keeps the better half by all their pulls so far. It ends
    its own run, so use it with `FixedBudget()`. There is one resource, and the authors bound a pull's cost by 1.

    Args:
        budget: the most money to spend in all.
    """

    name = "sh-rr"

    budget: float = eqx.field(converter=lambda budget: number("budget", budget, 0))

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        require_query(self, problem, BestArm)
        if problem.prices is not None and problem.cost_variances is None and not is_traced((self, problem.prices)):
            least = halvings(problem) * float(np.sum(problem.prices))
            if self.budget < least:
                raise InputError(f"rule {self.name} needs a budget of at least {least:g} here")

    def init(self, problem: Problem) -> Ration:
        return Ration(jnp.ones(problem.arms, bool), jnp.int32(0))

    def on_data(self, view: Snapshot, state: Ration) -> Ration:
        phase = state.phase + 1
        left = self.budget * phase / halvings(view.problem) - (view.tally.weights * view.costs).sum()
        halved = Ration(best_of(view, state.survivors, view.tally, left_after(view.problem, phase)), phase)
        return where_tree(left < view.costs.max(), halved, state)

    def select(self, view: Snapshot, state: Ration, dice: Dice) -> tuple[Index, Ration]:
        return argmin(jnp.where(state.survivors, view.weights, jnp.inf), view.luck), state

    def recommend(self, view: Snapshot, state: Ration) -> Answer:
        return best_survivor(view, state.survivors)

    def is_finished(self, view: Snapshot, state: Ration) -> Flag:
        return one_left(state.survivors)
