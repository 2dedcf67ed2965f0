"""Equal numbers of pulls."""

from cajax._base.types import Counts, Index
from cajax._learning.rules.base import Rule
from cajax._learning.rules.forcing import sweeps_reaching
from cajax._numerics.randomness import Dice
from cajax._problem.view import Snapshot


class Uniform(Rule[None]):
    """Pull the arms in turn, whatever they cost."""

    name = "uniform"

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        return view.pulls % view.problem.arms, state

    def select_block(self, view: Snapshot, state: None, dice: Dice, size: Index) -> tuple[Counts, None]:
        arms = view.problem.arms
        return sweeps_reaching(view.pulls + size, arms) - sweeps_reaching(view.pulls, arms), state
