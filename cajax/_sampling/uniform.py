"""Equal numbers of pulls."""

from typing import Any

from cajax._randomness import Dice
from cajax._sampling.base import Rule
from cajax._sampling.forcing import sweeps_reaching
from cajax._types import Counts, Index
from cajax._view import Snapshot


class Uniform(Rule):
    """Pull the arms in turn, whatever they cost."""

    name = "uniform"

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return view.pulls % view.problem.arms, state

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        arms = view.problem.arms
        return sweeps_reaching(view.pulls + size, arms) - sweeps_reaching(view.pulls, arms), state
