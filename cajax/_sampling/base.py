"""What every sampling rule provides."""

from typing import Any

from cajax._checks import InputError, Named
from cajax._models.linear import Linear
from cajax._numerics.select import apportion, draw
from cajax._problem import Problem
from cajax._queries import BestArm
from cajax._randomness import Dice
from cajax._types import Counts, Index, PerArm, Theta
from cajax._view import Snapshot


class Rule(Named):
    """A sampling rule, written for one replicate. It is first asked once every arm has had a pull.

    Define `propensities` for a rule without memory, which then works in blocks too; or `init` and `select`.
    """

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        """Numbers proportional to each arm's chance of the next pull."""
        raise NotImplementedError

    def init(self, problem: Problem) -> Any:
        """The rule's first state, a pytree of arrays."""
        return None

    def start(self, problem: Problem, truth: Theta) -> Any:
        """The first state in a simulation. Only an oracle overrides it, to see the truth."""
        return self.init(problem)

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


def require_linear_best_arm(rule: Rule, problem: Problem, items: bool) -> None:
    if not isinstance(problem.model, Linear):
        raise InputError(f"rule {rule.name} needs a linear gaussian problem, with features and theta")
    if problem.model.items is not None and not items:
        raise InputError(f"rule {rule.name} eliminates arms, so the query must be about the arms, not items")
    if not isinstance(problem.query, BestArm):
        raise InputError(f"rule {rule.name} needs the best-arm query")
