"""Cost-aware Track-and-Stop."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from cajax._base.checks import integer
from cajax._base.types import Index, PerArm, Scalar
from cajax._learning.rules.base import Rule
from cajax._learning.rules.tracking import Tracking, no_debts, track, tracking_field
from cajax._numerics.randomness import Dice
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot, normalise

FLOOR = 1e-3  # the spend that keeps every share positive, and so the design invertible


class TrackAndStop(Rule):
    """Track the estimate's optimal allocation (Garivier and Kaufmann 2016; with costs, Kanarios et al. 2024).

    Args:
        tracking: "d" or "c".
        steps: steps of projected ascent in each solve, which starts where the last one ended.
        period: solve once in this many rounds; above 1 is the lazy schedule.
    """

    name = "track-and-stop"

    tracking: Tracking = tracking_field()
    steps: int = eqx.field(static=True, default=5, converter=lambda n: integer("steps", n, 1, 10_000))
    period: int = eqx.field(static=True, default=1, converter=lambda n: integer("period", n, 1, 10**6))

    def init(self, problem: Problem) -> tuple[PerArm, PerArm, PerArm]:
        even = normalise(jnp.ones(problem.arms))
        return even, even, no_debts(problem.arms)

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        spend, best, owed = state
        due = (view.pulls - view.problem.arms) % self.period == 0
        spend, best = lax.cond(due, lambda: self._ascend(view, spend), lambda: (spend, best))
        arm, owed = track(self.tracking, view, normalise(best / view.costs), owed)
        return arm, (spend, best, owed)

    def _ascend(self, view: Snapshot, start: PerArm) -> tuple[PerArm, PerArm]:
        """The last and the best iterate of ascent on the log rate, over spend shares."""
        import optax  # slow, and no other rule needs it

        floor = FLOOR / view.problem.arms
        solves = (view.pulls - view.problem.arms).astype(start.dtype) / self.period
        optimiser = optax.chain(
            optax.scale(1 / jnp.sqrt(self.steps * solves + 25)),
            optax.clip(0.5),
            optax.stateless(_along_simplex),
        )

        def step(carry: tuple[PerArm, PerArm, Scalar], _: None) -> tuple[Any, None]:
            spend, best, best_rate = carry
            trial = view.under(spend / view.costs)
            rate = trial.rates.min()
            slopes = trial.slopes(trial.detect(view.luck))
            gradient = slopes / (spend * slopes).sum()
            update, _ = optimiser.update(gradient, optimiser.init(spend), spend)
            moved = floor + optax.projections.projection_simplex(spend + update - floor, 1 - FLOOR)
            return (moved, jnp.where(rate >= best_rate, spend, best), jnp.maximum(rate, best_rate)), None

        return lax.scan(step, (start, start, jnp.zeros((), start.dtype)), length=self.steps)[0][:2]


def _along_simplex(update: Any, spend: Any) -> PerArm:
    """Move each share in proportion to its size: optimal shares differ by orders of magnitude."""
    return spend * (update - (spend * update).sum())
