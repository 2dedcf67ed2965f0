"""Forced exploration, and turning target shares into pulls, for rules to compose."""

from typing import Literal

import equinox as eqx
import jax.numpy as jnp
from jax import lax

from cajax._base.checks import one_of
from cajax._numerics.select import argmax, argmin, either, one_hot, positions
from cajax._problem.view import Snapshot
from cajax._types import Counts, Index, Luck, PerArm

Tracking = Literal["c", "d"]


def _integer_root(n: Index) -> Index:
    guess = jnp.round(jnp.sqrt(n.astype(jnp.float32))).astype(n.dtype)  # the root, or one more
    return guess - (n - guess * (guess - 1) < guess)


def forced_arm(pulls: Index, arms: int) -> Index:
    """Equation (7): the arm forced after `pulls` pulls, or -1. Sweep s is forced when s is a square."""
    sweep, arm = lax.div(pulls, jnp.asarray(arms, pulls.dtype)), lax.rem(pulls, jnp.asarray(arms, pulls.dtype))
    return jnp.where(_integer_root(sweep) ** 2 == sweep, arm, -1)


def sweeps_reaching(pulls: Index, arms: int) -> Counts:
    """Each arm's count after `pulls` pulls taken in turn."""
    return pulls // arms + (positions(arms) < pulls % arms)


def forced_counts(pulls: Index, arms: int) -> Counts:
    """How often equation (7) forces each arm in the first `pulls` pulls."""
    sweeps = pulls // arms
    earlier = jnp.where(sweeps > 0, _integer_root(jnp.maximum(sweeps - 1, 0)) + 1, 0)
    return earlier + (positions(arms) < forced_arm(pulls, arms))


def arm_below_root(view: Snapshot) -> Index:
    """The least pulled arm if its count is under sqrt(n), or -1 (Kanarios, Zhang and Ying 2024)."""
    enough = view.weights.min() ** 2 >= view.pulls.astype(view.weights.dtype)
    return either(enough, -1, argmin(view.weights, view.luck))


def starved_arm(view: Snapshot) -> Index:
    """The least pulled arm if its count is at most sqrt(n) - K / 2, or -1 (Garivier and Kaufmann 2016)."""
    floor = jnp.sqrt(view.pulls.astype(view.weights.dtype)) - view.problem.arms / 2
    return either(view.weights.min() > floor, -1, argmin(view.weights, view.luck))


def unless_forced(forced: Index, arm: Index) -> Index:
    return either(forced >= 0, forced, arm)


def tracking_field() -> Tracking:
    return eqx.field(static=True, default="d", converter=lambda x: one_of("tracking", x, ("c", "d")))


def repay(owed: PerArm, forced: Index, luck: Luck | None) -> tuple[Index, PerArm]:
    """The arm that is owed most pulls unless one is forced, and the debts after pulling it."""
    arm = unless_forced(forced, argmax(owed, luck))
    return arm, owed - one_hot(arm, len(owed))


def track(tracking: Tracking, view: Snapshot, target: PerArm, owed: PerArm) -> tuple[Index, PerArm]:
    """Garivier and Kaufmann's C-tracking follows the sum of all targets so far, and D-tracking the latest."""
    owed = owed + target if tracking == "c" else view.pulls.astype(target.dtype) * target - view.weights
    return repay(owed, starved_arm(view), view.luck)
