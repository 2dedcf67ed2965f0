"""Rules that halve the field in phases. They ignore cost."""

import abc
import math
from typing import Any, cast

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from cajax._base.checks import InputError, integer
from cajax._base.types import Index, PerArm
from cajax._learning.rules.base import Rule, require_independent, require_linear, require_pairs, require_query
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax, ranks
from cajax._problem.models.linear import Linear
from cajax._problem.problem import Problem
from cajax._problem.queries import BestArm
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot, normalise

DESIGN_STEPS = 200


class Phase(eqx.Module):
    survivors: Bool[Array, " arms"]
    design: PerArm
    before: Tally


class Elimination(Rule):
    """With d the number of unknowns, an epoch has ceil(log2 d) equal phases. Phase r follows a design on the
    survivors, fits on its own pulls alone, and keeps ceil(d / 2^r) arms.

    Such a rule needs its horizon in advance, so each epoch starts afresh with twice the last one's. `horizon`
    is the pulls of the first; by default, two for each arm in each phase.
    """

    horizon: int | None = eqx.field(static=True, default=None)

    @abc.abstractmethod
    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        """Pull shares, given equal ones on the survivors."""

    def check(self, problem: Problem) -> None:
        require_query(self, problem, BestArm)
        require_pairs(self, problem)
        least = _phases(problem) * problem.arms
        if self.horizon is not None and integer("horizon", self.horizon, 1, 2**30) < least:
            raise InputError(f"rule {self.name} needs a horizon of at least {least} pulls here")

    def init(self, problem: Problem) -> Phase:
        return Phase(jnp.ones(problem.arms, bool), jnp.zeros(problem.arms), problem.model.no_data())

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Phase]:
        phase, step = self._clock(view)
        state = lax.cond(step == 0, lambda: self._begin(view, state, phase), lambda: state)
        pulled = view.weights - state.before.weights
        # The least pulls for its share first: this rounds the design up, as the authors do.
        need = jnp.where(state.design > 0, state.design / (pulled + 1e-3), -1)
        return argmax(need, view.luck), state

    def _clock(self, view: Snapshot) -> tuple[Index, Index]:
        """The phase within the epoch, and the pull within the phase."""
        phases, elapsed = _phases(view.problem), view.pulls - view.problem.arms
        first = 2 * view.problem.arms if self.horizon is None else self.horizon // phases
        length = first << 31 - lax.clz(elapsed // (first * phases) + 1)
        return jnp.divmod(elapsed - (length - first) * phases, length)

    def _begin(self, view: Snapshot, last: Phase, phase: Index) -> Phase:
        model = view.problem.model
        own = Tally.of(view.counts - last.before.counts, view.tally.sums - last.before.sums)
        means = jnp.where(last.survivors, view.problem.query.sign * model.means(model.fit(own).theta), -jnp.inf)
        survivors = (phase == 0) | (ranks(means, view.luck) <= (model.rank - 1) >> phase)
        return Phase(survivors, self.design(view, normalise(survivors.astype(means.dtype))), view.tally)


def _phases(problem: Problem) -> int:
    return max(1, math.ceil(math.log2(problem.model.rank)))


class SequentialHalving(Elimination):
    """Equal pulls for the survivors (Karnin, Koren and Somekh 2013). See `Elimination` for the epochs."""

    name = "sequential-halving"

    def check(self, problem: Problem) -> None:
        require_independent(self, problem)
        super().check(problem)

    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        return even


class ODLinBAI(Elimination):
    """The survivors' G-optimal design (Yang and Tan 2022). See `Elimination` for the epochs."""

    name = "od-linbai"

    def check(self, problem: Problem) -> None:
        require_linear(self, problem)
        super().check(problem)

    def design(self, view: Snapshot, even: PerArm) -> PerArm:
        model = cast(Linear, view.problem.model)

        def improve(design: PerArm, _: None) -> tuple[PerArm, None]:
            """Titterington's multiplicative step; by Kiefer and Wolfowitz its limit is G-optimal."""
            leverages = model.mean_variances(model.belief(view.theta, design)) / model.variances
            return normalise(design * jnp.maximum(leverages, 1e-9)), None

        design, _ = lax.scan(improve, even, length=DESIGN_STEPS)
        return jnp.where(design > 1e-3 * design.max(), design, 0)
