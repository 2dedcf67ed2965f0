"""OD-LinBAI."""

import math
from typing import cast

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from cajax._checks import InputError, integer
from cajax._models.linear import Linear
from cajax._numerics.select import argmax, ranks
from cajax._problem import Problem
from cajax._randomness import Dice
from cajax._sampling.base import Rule, require_linear_best_arm
from cajax._tally import Tally
from cajax._types import Index, PerArm
from cajax._view import Snapshot, normalise

DESIGN_STEPS = 200


class Phase(eqx.Module):
    survivors: Bool[Array, " arms"]
    design: PerArm
    before: Tally


class ODLinBAI(Rule):
    """Elimination on G-optimal designs (Yang and Tan 2022), which ignores cost.

    An epoch has ceil(log2 d) equal phases. Phase r follows the G-optimal design of the survivors, fits on
    its own pulls alone, and keeps ceil(d / 2^r) arms. The rule needs its horizon in advance, so each epoch
    starts afresh with twice the last one's.

    Args:
        horizon: the pulls of the first epoch; by default, two for each arm in each phase.
    """

    name = "od-linbai"

    horizon: int | None = eqx.field(static=True, default=None)

    def check(self, problem: Problem) -> None:
        require_linear_best_arm(self, problem, items=False)
        least = _phases(problem) * problem.arms
        if self.horizon is not None and integer("horizon", self.horizon, 1, 2**30) < least:
            raise InputError(f"rule {self.name} needs a horizon of at least {least} pulls here")

    def init(self, problem: Problem) -> Phase:
        nothing = jnp.zeros(problem.arms)
        return Phase(nothing == 0, nothing, Tally.of(nothing.astype(jnp.int32), nothing))

    def select(self, view: Snapshot, state: Phase, dice: Dice) -> tuple[Index, Phase]:
        phase, step = self._clock(view)
        state = lax.cond(step == 0, lambda: _begin(view, state, phase), lambda: state)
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


def _phases(problem: Problem) -> int:
    return max(1, math.ceil(math.log2(cast(Linear, problem.model).rank)))


def _begin(view: Snapshot, last: Phase, phase: Index) -> Phase:
    model = cast(Linear, view.problem.model)
    own = Tally.of(view.counts - last.before.counts, view.tally.sums - last.before.sums)
    means = jnp.where(last.survivors, view.problem.query.sign * model.means(model.fit(own).theta), -jnp.inf)
    survivors = (phase == 0) | (ranks(means, view.luck) <= (model.rank - 1) >> phase)

    def improve(design: PerArm, _: None) -> tuple[PerArm, None]:
        """Titterington's multiplicative step; by Kiefer and Wolfowitz its limit is G-optimal."""
        leverages = model.mean_variances(model.belief(view.theta, design)) / model.variances
        return normalise(design * jnp.maximum(leverages, 1e-9)), None

    design, _ = lax.scan(improve, normalise(survivors.astype(means.dtype)), length=DESIGN_STEPS)
    return Phase(survivors, jnp.where(design > 1e-3 * design.max(), design, 0), view.tally)
