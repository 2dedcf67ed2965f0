"""Turning target pull shares into pulls (Garivier and Kaufmann 2016)."""

from typing import Literal

import equinox as eqx

from cajax._base.checks import one_of
from cajax._base.types import Index, Luck, PerArm
from cajax._learning.rules.forcing import starved_arm, unless_forced
from cajax._numerics.select import argmax, one_hot
from cajax._problem.view import Snapshot

Tracking = Literal["c", "d"]


def tracking_field() -> Tracking:
    return eqx.field(static=True, default="d", converter=lambda x: one_of("tracking", x, ("c", "d")))


def repay(owed: PerArm, forced: Index, luck: Luck | None) -> tuple[Index, PerArm]:
    """The arm that is owed most pulls unless one is forced, and the debts after pulling it."""
    arm = unless_forced(forced, argmax(owed, luck))
    return arm, owed - one_hot(arm, len(owed))


def track(tracking: Tracking, view: Snapshot, target: PerArm, owed: PerArm) -> tuple[Index, PerArm]:
    """C-tracking follows the sum of all targets so far, and D-tracking the latest. Neither starves an arm."""
    owed = owed + target if tracking == "c" else view.pulls.astype(target.dtype) * target - view.weights
    return repay(owed, starved_arm(view), view.luck)
