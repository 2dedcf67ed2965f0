"""Cost-aware pitfall-adapted nomination."""

from typing import Any

from cajax._base.types import Counts, Index, PerArm
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import forced_arm, forced_counts, unless_forced
from cajax._numerics.randomness import Dice
from cajax._numerics.select import draw_among
from cajax._problem.view import Snapshot


class PAN(Rule):
    """Algorithm 1 of Liu, You and Qin: detect (4), then draw by (6), unless the schedule (7) forces an arm."""

    name = "pan"

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        return view.ids_weights(view.detect(view.luck))

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        if type(self).propensities is PAN.propensities:
            arm = draw_among(*view.ids_support(view.detect(view.luck)), dice.uniform())
        else:  # a subclass has its own
            arm, _ = super().select(view, state, dice)
        return unless_forced(forced_arm(view.pulls, view.problem.arms), arm), state

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        forced = forced_counts(view.pulls + size, view.problem.arms) - forced_counts(view.pulls, view.problem.arms)
        free, _ = super().select_block(view, state, dice, size - forced.sum(dtype=size.dtype))
        return forced + free, state
