"""What every sampling rule provides."""

import dataclasses
from typing import Any

import equinox as eqx
from jaxtyping import Array, Int

from cajax._base.checks import InputError, flag
from cajax._base.named import Named
from cajax._base.types import Counts, Index, PerArm, Theta
from cajax._numerics.randomness import Dice
from cajax._numerics.select import apportion, draw, positions
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.pitfalls import Overtake
from cajax._problem.problem import Problem
from cajax._problem.queries import Query
from cajax._problem.view import Snapshot


class Rule(Named):
    """A sampling rule, written for one replicate. It is first asked after the pulls of its `opening`.

    Define `propensities` for a rule without memory, which then works in blocks too; or `init` and `select`.
    """

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        """Numbers proportional to each arm's chance of the next pull."""
        raise NotImplementedError

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        """The first pulls, of distinct arms that between them identify theta: by default, of every arm."""
        return positions(problem.arms)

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

    def defines(self, *methods: str) -> bool:
        """Whether the rule has its own version of any of these methods."""
        return any(getattr(type(self), method) is not getattr(Rule, method) for method in methods)


class Wrapper(Rule):
    """A rule that does as `rule` does, for subclasses to change in part."""

    rule: Rule

    def check(self, problem: Problem) -> None:
        check_pairing(self.rule, problem, in_blocks=False)

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        return self.rule.opening(self.shown(problem))

    def init(self, problem: Problem) -> Any:
        return self.rule.init(self.shown(problem))

    def start(self, problem: Problem, truth: Theta) -> Any:
        return self.rule.start(self.shown(problem), truth)

    def select(self, view: Snapshot, state: Any, dice: Dice) -> tuple[Index, Any]:
        return self.rule.select(dataclasses.replace(view, problem=self.shown(view.problem)), state, dice)

    def select_block(self, view: Snapshot, state: Any, dice: Dice, size: Index) -> tuple[Counts, Any]:
        return self.rule.select_block(dataclasses.replace(view, problem=self.shown(view.problem)), state, dice, size)

    def defines(self, *methods: str) -> bool:
        return not isinstance(self.rule, Rule) or self.rule.defines(*methods)

    def shown(self, problem: Problem) -> Problem:
        """The problem as the inner rule sees it."""
        return problem


def check_pairing(rule: Rule, problem: Problem, in_blocks: bool) -> None:
    if not isinstance(rule, Rule):
        raise InputError(f"rule must be a Rule such as cajax.PAN(), got {rule!r:.60}")
    if not rule.defines("propensities", "select"):
        raise InputError(f"rule {rule.name} must define propensities or select")
    if in_blocks and not rule.defines("propensities", "select_block"):
        raise InputError(f"rule {rule.name} picks one pull at a time, so it cannot work in blocks")
    rule.check(problem)


def flag_field(field: str) -> Any:
    return eqx.field(static=True, default=False, converter=lambda value: flag(field, value))


def require_linear(rule: Rule, problem: Problem) -> None:
    if not isinstance(problem.model, Linear):
        raise InputError(f"rule {rule.name} needs a linear gaussian problem, with features and theta")


def require_independent(rule: Rule, problem: Problem) -> None:
    if not isinstance(problem.model, Independent):
        raise InputError(f"rule {rule.name} needs independent arms, with means and no features")


def require_query(rule: Rule, problem: Problem, *kinds: type[Query]) -> None:
    if not isinstance(problem.query, kinds):
        raise InputError(f"rule {rule.name} needs the {' or '.join(kind.name for kind in kinds)} query")


def require_pairs(rule: Rule, problem: Problem) -> None:
    if getattr(problem.model, "items", None) is not None:
        raise InputError(f"rule {rule.name} pulls the arms that it compares, so the query must not be about items")
    if not isinstance(problem.some_pitfalls(), Overtake):
        raise InputError(f"rule {rule.name} needs a query that compares pairs of arms: best-arm, top-m or ranking")
