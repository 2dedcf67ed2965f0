"""Halving the field in phases, in epochs that never end: each has twice the horizon of the last. It ignores cost."""

import abc
import math
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from cajax._base.checks import integer
from cajax._errors import InputError
from cajax._learning.rules.base import Rule
from cajax._learning.rules.elimination import Survivors
from cajax._learning.rules.requirements import require_independent, require_linear, require_pairs, require_query
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, normalise, ranks, seldom
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._types import Index, PerArm

DESIGN_STEPS = 200


def halvings(problem: Problem) -> int:
    """The number of phases: ceil(log2 d), for d unknowns."""
    return max(1, math.ceil(math.log2(problem.model.rank)))


def left_after(problem: Problem, phases: Index) -> Index:
    """ceil(d / 2^phases)."""
    return ((problem.model.rank - 1) >> phases) + 1


def best_of(view: Snapshot, survivors: Survivors, tally: Tally, kept: Index) -> Survivors:
    """The `kept` survivors that do best in a fit to this tally alone."""
    model = view.problem.model
    scores = model.means(model.fit(tally).theta) * view.problem.query.sign
    return ranks(jnp.where(survivors, scores, -jnp.inf), view.luck) < kept


def g_optimal_design(model: Linear, survivors: Survivors) -> PerArm:
    """The pull shares among the survivors that make the largest variance of their estimated means least."""

    def improve(design: PerArm, _: None) -> tuple[PerArm, None]:
        """Titterington's multiplicative step; by Kiefer and Wolfowitz its limit is G-optimal."""
        leverages = model.mean_variances(model.belief(jnp.zeros(model.theta_shape), design)) / model.variances
        return normalise(design * jnp.maximum(leverages, 1e-9)), None

    design, _ = lax.scan(improve, normalise(survivors.astype(float)), length=DESIGN_STEPS)
    return jnp.where(design > 1e-3 * design.max(), design, 0)


class Phase(NamedTuple):
    survivors: Survivors
    design: PerArm
    before: Tally


class Doubling(Rule[Phase]):
    """Each epoch starts afresh. With d the number of unknowns, it has ceil(log2 d) equal phases.

    Phase r follows a design on the survivors, fits on its own pulls alone, and keeps ceil(d / 2^r) arms.
    """

    horizon: int | None = eqx.field(static=True, default=None)

    @abc.abstractmethod
    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        """Pull shares, given equal ones on the survivors."""

    def check(self, problem: Problem) -> None:
        require_query(self, problem, BestArm)
        require_pairs(self, problem)
        least = halvings(problem) * problem.arms
        if self.horizon is not None and integer("horizon", self.horizon, 1, 2**30) < least:
            raise InputError(f"rule {self.name} needs a horizon of at least {least} pulls here")

    def init(self, problem: Problem) -> Phase:
        return Phase(jnp.ones(problem.arms, bool), jnp.zeros(problem.arms), problem.model.no_data())

    def select(self, view: Snapshot, state: Phase, dice: Dice) -> tuple[Index, Phase]:
        number, step = self._clock(view)
        state = seldom(step == 0, lambda last: self._begin(view, last, number), state)
        pulled = view.weights - state.before.weights
        # The least pulls for its share first: this rounds the design up, as the authors do.
        need = jnp.where(state.design > 0, state.design / (pulled + 1e-3), -1)
        return argmax(need, view.luck), state

    def _clock(self, view: Snapshot) -> tuple[Index, Index]:
        """The phase within the epoch, and the pull within the phase."""
        phases, elapsed = halvings(view.problem), view.pulls - view.problem.arms
        first_length = 2 * view.problem.arms if self.horizon is None else self.horizon // phases
        epoch = 31 - lax.clz(elapsed // (first_length * phases) + 1)
        length = first_length << epoch
        earlier_epochs = (length - first_length) * phases
        return jnp.divmod(elapsed - earlier_epochs, length)

    def _begin(self, view: Snapshot, last: Phase, number: Index) -> Phase:
        kept = best_of(view, last.survivors, view.tally.since(last.before), left_after(view.problem, number))
        survivors = (number == 0) | kept
        return Phase(survivors, self.design(view, normalise(survivors.astype(view.weights.dtype))), view.tally)


class SequentialHalving(Doubling):
    """Sequential halving (Karnin, Koren and Somekh 2013), restarted with a doubling horizon, for use with any stop.

    Each of an epoch's ceil(log2 K) phases pulls the survivors equally, and keeps the better half. The answer is that of
    all the data. For the textbook rule, see `SequentialHalvingFixed`.

    Args:
        horizon: the pulls of the first epoch; by default, two for each arm in each phase.
    """

    name = "sequential-halving"

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        super().check(problem)

    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        return even


class ODLinBAI(Doubling):
    """OD-LinBAI (Yang and Tan 2022), restarted with a doubling horizon, for use with any stop.

    Phase r of an epoch's ceil(log2 d) follows the survivors' G-optimal design, and keeps ceil(d / 2^r) arms. The answer
    is that of all the data. For the textbook rule, see `ODLinBAIFixed`.

    Args:
        horizon: the pulls of the first epoch; by default, two for each arm in each phase.
    """

    name = "od-linbai"

    def check(self, problem: Problem) -> None:
        require_linear(self, problem)
        super().check(problem)

    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        return g_optimal_design(require_linear(self, view.problem), even > 0)
