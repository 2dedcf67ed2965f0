"""The best-challenger rule."""

from typing import Any

from cajax._numerics.select import argmax
from cajax._randomness import Dice
from cajax._sampling.base import Rule
from cajax._sampling.forcing import starved_arm, unless_forced
from cajax._types import Index
from cajax._view import Snapshot


class BestChallenger(Rule):
    """Detect, then pull the arm with most KL to the hardest instance for its cost (Garivier and Kaufmann 2016).

    It is greedy, and not asymptotically optimal in general.
    """

    name = "best-challenger"

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return unless_forced(starved_arm(view), argmax(view.slopes(view.detect(view.luck)), view.luck)), state
