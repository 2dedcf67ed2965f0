"""What every sampling rule provides."""

from typing import Any, ClassVar

import equinox as eqx

from cajax._checks import InputError
from cajax._models.linear import Linear
from cajax._numerics.select import apportion, draw
from cajax._problem import Problem
from cajax._queries import BestArm
from cajax._randomness import Dice
from cajax._types import Counts, Index, PerArm
from cajax._view import Snapshot


class Rule(eqx.Module):
    """A sampling rule, written for one replicate. It is first asked once every arm has had a pull.

    Define `propensities` for a rule without memory, which then works in blocks too; or `init` and `select`.
    """

    name: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "name" not in vars(cls):
            cls.name = cls.__name__

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        """Numbers proportional to each arm's chance of the next pull."""
        raise NotImplementedError

    def init(self, problem: Problem) -> Any:
        """The rule's first state, a pytree of arrays."""
        return None

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        """The next arm, and the next state. An arm out of range fails the replicate."""
        return draw(self.propensities(view, dice.fork(0)), dice.uniform()), state

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        """How to split the next `size` pulls, and the next state."""
        return apportion(size, self.propensities(view, dice.fork(0)), dice.uniform()), state

    def check(self, problem: Problem) -> None:
        """Raise `InputError` for a problem that the rule does not support."""

    def _defines(self, *methods: str) -> bool:
        return any(getattr(type(self), method) is not getattr(Rule, method) for method in methods)


def check_pairing(rule: Rule, problem: Problem, in_blocks: bool) -> None:
    if not isinstance(rule, Rule):
        raise InputError(f"rule must be a Rule such as cajax.PAN(), got {rule!r:.60}")
    if not rule._defines("propensities", "select"):
        raise InputError(f"rule {rule.name} must define propensities or select")
    if in_blocks and not rule._defines("propensities", "select_block"):
        raise InputError(f"rule {rule.name} picks one pull at a time, so it cannot work in blocks")
    rule.check(problem)


def require_linear_best_arm(rule: Rule, problem: Problem) -> None:
    if not isinstance(problem.model, Linear):
        raise InputError(f"rule {rule.name} needs a linear gaussian problem, with features and theta")
    if not isinstance(problem.query, BestArm):
        raise InputError(f"rule {rule.name} needs the best-arm query")
