"""Cost-aware pitfall-adapted nomination."""

from cajax._base.types import Counts, Index, PerArm, PerPitfall
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import forced_arm, forced_counts, unless_forced
from cajax._numerics.randomness import Dice
from cajax._numerics.select import draw_among
from cajax._problem.view import Snapshot


class PAN(Rule[None]):
    """Cost-aware pitfall-adapted nomination: Algorithm 1 of Liu, You and Qin.

    Each round it detects the pitfall of smallest rate, equation (4), and draws an arm by equation (6):

        chance of arm k is proportional to count[k] * KL(arm k at the estimate, at the hardest instance) / cost[k]

    Equation (7) forces a sweep of all the arms whenever the number of sweeps so far is a square. By the paper's
    Theorem 3, it attains the optimal rate.
    """

    name = "pan"

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        return view.ids_weights(view.detect(view.luck))

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        if type(self).propensities is PAN.propensities:
            arm = draw_among(*view.ids_support(view.detect(view.luck)), dice.uniform())
        else:  # a subclass has its own
            arm, _ = super().select(view, state, dice)
        return unless_forced(forced_arm(view.pulls, view.problem.arms), arm), state

    def select_block(self, view: Snapshot, state: None, dice: Dice, size: Index) -> tuple[Counts, None]:
        forced = forced_counts(view.pulls + size, view.problem.arms) - forced_counts(view.pulls, view.problem.arms)
        free, _ = super().select_block(view, state, dice, size - forced.sum(dtype=size.dtype))
        return forced + free, state

    def _priorities(self, view: Snapshot) -> PerPitfall:
        return view.rates
