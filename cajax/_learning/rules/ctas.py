"""CTAS: Track-and-Stop that tracks the spend."""

from cajax._base.types import Index
from cajax._learning.rules.ascent import Ascending, Ascent, ascend
from cajax._learning.rules.forcing import arm_below_root, unless_forced
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax
from cajax._problem.view import Snapshot


class CTAS(Ascending):
    """Cost-aware Track-and-Stop (Kanarios, Zhang and Ying 2024).

    An arm with under sqrt(n) pulls is forced. Otherwise, with w the estimate's optimal spend shares, it pulls the arm
    with the largest deficit:

        w[k] * the spend so far - cost[k] * count[k]

    `TrackAndStop` finds w in the same way, but measures deficits in pulls and forces less.

    Args:
        steps: steps of projected ascent in each solve, which starts where the last one ended.
        period: solve once in this many rounds.
    """

    name = "ctas"

    def select(self, view: Snapshot, state: Ascent, dice: Dice) -> tuple[Index, Ascent]:
        ascent, spent = ascend(view, state, self.steps, self.period), view.costs * view.weights
        deficits = ascent.best * spent.sum() - spent
        return unless_forced(arm_below_root(view), argmax(deficits, view.luck)), ascent
