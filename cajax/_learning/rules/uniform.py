"""Equal numbers of pulls."""

from typing import Any

from cajax._base.types import Counts, Index
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import sweeps_reaching
from cajax._numerics.randomness import Dice
from cajax._problem.view import Snapshot


class Uniform(Rule):
    """Pull the arms in turn, whatever they cost."""

    name = "uniform"

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return view.pulls % view.problem.arms, state

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        arms = view.problem.arms
        return sweeps_reaching(view.pulls + size, arms) - sweeps_reaching(view.pulls, arms), state
