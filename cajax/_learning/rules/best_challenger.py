"""The best-challenger rule."""

from cajax._base.types import Index
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import starved_arm, unless_forced
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmax
from cajax._problem.view import Snapshot


class BestChallenger(Rule[None]):
    """Detect, then pull the arm with most KL to the hardest instance for its cost (Garivier and Kaufmann 2016).

    It is greedy, and not asymptotically optimal in general.
    """

    name = "best-challenger"

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        steepest = argmax(view.slopes(view.detect(view.luck)), view.luck)
        return unless_forced(starved_arm(view), steepest), state
