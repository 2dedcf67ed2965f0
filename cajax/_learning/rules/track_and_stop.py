"""Cost-aware Track-and-Stop."""

from typing import NamedTuple

import jax.numpy as jnp

from cajax._base.types import Index, PerArm
from cajax._learning.rules.ascent import Ascent, ascend, even_spend, period_field, steps_field
from cajax._learning.rules.base import Rule
from cajax._learning.rules.tracking import Tracking, track, tracking_field
from cajax._numerics.randomness import Dice
from cajax._numerics.select import normalise
from cajax._problem.problem import Problem
from cajax._problem.view import Snapshot


class Pursuit(NamedTuple):
    ascent: Ascent
    owed: PerArm


class TrackAndStop(Rule[Pursuit]):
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
    steps: int = steps_field()
    period: int = period_field()

    def init(self, problem: Problem) -> Pursuit:
        return Pursuit(even_spend(problem.arms), jnp.zeros(problem.arms))

    def select(self, view: Snapshot, state: Pursuit, dice: Dice) -> tuple[Index, Pursuit]:
        ascent = ascend(view, state.ascent, self.steps, self.period)
        arm, owed = track(self.tracking, view, normalise(ascent.best / view.costs), state.owed)
        return arm, Pursuit(ascent, owed)
