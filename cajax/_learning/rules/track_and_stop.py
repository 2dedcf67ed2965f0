"""Cost-aware Track-and-Stop."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from cajax._base.types import Index, PerArm, Scalar
from cajax._learning.rules.base import Rule, count_field
from cajax._learning.rules.tracking import Tracking, no_debts, track, tracking_field
from cajax._numerics.randomness import Dice
from cajax._numerics.select import normalise
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot

FLOOR = 1e-3  # the spend that keeps every share positive, and so the design invertible


class Ascent(NamedTuple):
    last: PerArm  # the spend shares at which the last solve ended
    best: PerArm  # the best that it passed through
    owed: PerArm


class TrackAndStop(Rule[Ascent]):
    """Track the estimate's optimal allocation (Garivier and Kaufmann 2016; with costs, Kanarios et al. 2024).

    The allocation comes from projected ascent on the log rate, with optax. An arm with under sqrt(n) - K / 2 pulls is
    forced.

    Args:
        tracking: "d" follows the latest allocation, and "c" the sum of them all.
        steps: steps of projected ascent in each solve, which starts where the last one ended.
        period: solve once in this many rounds; above 1 is the lazy schedule.
    """

    name = "track-and-stop"

    tracking: Tracking = tracking_field()
    steps: int = count_field("steps", 5, 1, 10_000)
    period: int = count_field("period", 1, 1, 10**6)

    def init(self, problem: Problem) -> Ascent:
        even = normalise(jnp.ones(problem.arms))
        return Ascent(even, even, no_debts(problem.arms))

    def select(self, view: Snapshot, state: Ascent, dice: Dice) -> tuple[Index, Ascent]:
        spend, best, owed = state
        due = (view.pulls - view.problem.arms) % self.period == 0
        spend, best = lax.cond(due, lambda: self._ascend(view, spend), lambda: (spend, best))
        arm, owed = track(self.tracking, view, normalise(best / view.costs), owed)
        return arm, Ascent(spend, best, owed)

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

        def step(carry: tuple[PerArm, PerArm, Scalar], _: None) -> tuple[tuple[PerArm, PerArm, Scalar], None]:
            spend, best, best_rate = carry
            trial = view.under(spend / view.costs)
            rate = trial.rates.min()
            slopes = trial.slopes(trial.detect(view.luck))
            gradient = slopes / (spend * slopes).sum()
            update, _ = optimiser.update(gradient, optimiser.init(spend), spend)
            moved = floor + optax.projections.projection_simplex(spend + update - floor, 1 - FLOOR)
            return (moved, jnp.where(rate >= best_rate, spend, best), jnp.maximum(rate, best_rate)), None

        return lax.scan(step, (start, start, jnp.zeros((), start.dtype)), length=self.steps)[0][:2]


def _along_simplex(update: PyTree, spend: PyTree) -> PerArm:
    """Move each share in proportion to its size: optimal shares differ by orders of magnitude."""
    return spend * (update - (spend * update).sum())
