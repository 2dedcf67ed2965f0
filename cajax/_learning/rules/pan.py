"""Cost-aware pitfall-adapted nomination."""

import abc
from typing import ClassVar

from cajax._learning.rules.base import Rule
from cajax._learning.rules.tracking import forced_arm, forced_counts
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, draw_among, either
from cajax._problem.view import Snapshot
from cajax._types import Counts, Flag, Index, PerArm, PerPitfall


class Nominating(Rule[None]):
    """A rule with no memory that works on one pitfall in each round, unless it forces a pull."""

    _forcing_reads_every_arm: ClassVar[bool] = False

    def select(self, view: Snapshot, state: None, dice: Dice) -> tuple[Index, None]:
        return either(*self._forced(view, dice), self._nominated(view, dice)), state

    @abc.abstractmethod
    def _priorities(self, view: Snapshot) -> PerPitfall:
        """It works on the pitfall with the least of these."""

    @abc.abstractmethod
    def _nominated(self, view: Snapshot, dice: Dice) -> Index:
        """An arm that bears on that pitfall."""

    @abc.abstractmethod
    def _forced(self, view: Snapshot, dice: Dice) -> tuple[Flag, Index]:
        """Whether to pull another arm in its place, and which."""


class PAN(Nominating):
    """Cost-aware pitfall-adapted nomination: Algorithm 1 of Liu, You and Qin.

    Each round it detects the pitfall of smallest rate, equation (4), and draws an arm by equation (6):

        chance of arm k is proportional to count[k] * KL(arm k at the estimate, at the hardest instance) / cost[k]

    Equation (7) forces a sweep of all the arms whenever the number of sweeps so far is a square. By the paper's
    Theorem 3, it attains the optimal rate.
    """

    name = "pan"

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        return view.ids_weights(view.detect(view.luck))

    def select_block(self, view: Snapshot, state: None, dice: Dice, size: Index) -> tuple[Counts, None]:
        forced = forced_counts(view.pulls + size, view.problem.arms) - forced_counts(view.pulls, view.problem.arms)
        free, _ = super().select_block(view, state, dice, size - forced.sum(dtype=size.dtype))
        return forced + free, state

    def _priorities(self, view: Snapshot) -> PerPitfall:
        return view.rates

    def _nominated(self, view: Snapshot, dice: Dice) -> Index:
        if type(self).propensities is not PAN.propensities:  # a subclass has its own
            return Rule.select(self, view, None, dice)[0]
        return draw_among(*view._support_at(argmin(view.rates, view.luck)), dice.uniform())

    def _forced(self, view: Snapshot, dice: Dice) -> tuple[Flag, Index]:
        arm = forced_arm(view.pulls, view.problem.arms)
        return arm >= 0, arm
