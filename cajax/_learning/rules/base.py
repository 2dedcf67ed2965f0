"""What every sampling rule provides; and the race, which may be given in place of one."""

import dataclasses
from typing import Generic, TypeVar, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Int

from cajax._base.checks import flag, integer
from cajax._base.parts import Named
from cajax._errors import InputError
from cajax._numerics.randomness import Dice
from cajax._numerics.select import apportion, draw, positions
from cajax._problem.problem import Problem, priced
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, PerArm, Theta

State = TypeVar("State")


class Race(Named):
    """Draw each trial's arm at known odds, and drop an arm once bets on the results prove where it stands.

    It both chooses and decides, so it is given in place of a rule, and takes only the delta from the stop. It stays
    right under drift, late results and failures. The arms are independent, with Bernoulli or bounded rewards, or
    Gaussian ones of known variance. See [The race](../race.md).

    Examples:
        >>> import cajax as cx
        >>> offers = cx.make_instance("bernoulli", means=[0.1, 0.3, 0.6], costs=[1, 2, 5])
        >>> int(cx.simulate(offers, Race(), cx.Mixture(0.001), replicates=20).correct.sum())
        20
    """

    name = "race"


class Rule(Named, Generic[State]):
    """A sampling rule, written for one replicate. Engines batch it.

    For a rule without memory, define `propensities`; it then works in blocks too. For one with memory, define `init`
    and `select`; the class is generic in that state. After the pulls of its `opening`, each round goes:

    1. `on_data` takes in the last result.
    2. The run ends if the stopping rule certifies what the rule would `recommend`, or if the rule `is_finished`.
    3. `select` chooses the next arm.

    Float fields are traced, so changing them compiles nothing. [A rule](../extending.md#a-rule) has examples.
    """

    def propensities(self, view: Snapshot, dice: Dice) -> PerArm:
        """Numbers proportional to each arm's chance of the next pull."""
        raise NotImplementedError

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        """The first pulls, of distinct arms that between them identify theta: by default, of every arm."""
        return positions(problem.arms)

    def init(self, problem: Problem) -> State:
        """The rule's first state, a pytree of arrays; by default, None."""
        return cast(State, None)

    def start(self, problem: Problem, truth: Theta) -> State:
        """The first state in a simulation. Only an oracle overrides it, to see the truth."""
        return self.init(problem)

    def on_data(self, view: Snapshot, state: State) -> State:
        """The state after new results: one, or a block of them. This is where to eliminate arms."""
        return state

    def recommend(self, view: Snapshot, state: State) -> Answer:
        """The rule's own answer; by default, the estimate's. It is what the stopping rule tests, and a run reports."""
        return view.answer

    def is_finished(self, view: Snapshot, state: State) -> Flag | bool:
        """Whether the rule ends its own run. The stopping rule's guarantee says nothing about such an end."""
        return False

    def select(self, view: Snapshot, state: State, dice: Dice) -> tuple[Index, State]:
        """Choose the next pull.

        Args:
            view: the data so far.
            state: from `init` or the last round.
            dice: this round's randomness.

        Returns:
            The arm, and the next state, with the shapes of the first. An arm out of range fails the replicate.
        """
        return draw(self.propensities(view, dice.fork(0)), dice.uniform()), state

    def select_block(self, view: Snapshot, state: State, dice: Dice, size: Index) -> tuple[Counts, State]:
        """As `select`, giving each arm's number of the next `size` pulls."""
        return apportion(size, self.propensities(view, dice.fork(0)), dice.uniform()), state

    def check(self, problem: Problem) -> None:
        """Raise an `InputError` that names the rule, for a problem that it does not support."""


class Wrapper(Rule[State]):
    """A rule that does as `rule` does, for subclasses to change in part."""

    rule: Rule[State]

    def shown(self, problem: Problem) -> Problem:
        """The problem as the inner rule sees it."""
        return problem

    def check(self, problem: Problem) -> None:
        check_pairing(self.rule, problem)

    def opening(self, problem: Problem) -> Int[Array, " pulls"]:
        return self.rule.opening(self.shown(problem))

    def init(self, problem: Problem) -> State:
        return self.rule.init(self.shown(problem))

    def start(self, problem: Problem, truth: Theta) -> State:
        return self.rule.start(self.shown(problem), truth)

    def on_data(self, view: Snapshot, state: State) -> State:
        return self.rule.on_data(self._inner(view), state)

    def recommend(self, view: Snapshot, state: State) -> Answer:
        return self.rule.recommend(self._inner(view), state)

    def is_finished(self, view: Snapshot, state: State) -> Flag | bool:
        return self.rule.is_finished(self._inner(view), state)

    def select(self, view: Snapshot, state: State, dice: Dice) -> tuple[Index, State]:
        return self.rule.select(self._inner(view), state, dice)

    def select_block(self, view: Snapshot, state: State, dice: Dice, size: Index) -> tuple[Counts, State]:
        return self.rule.select_block(self._inner(view), state, dice, size)

    def defines(self, *methods: str) -> bool:
        return not isinstance(self.rule, Rule) or self.rule.defines(*methods)

    def _inner(self, view: Snapshot) -> Snapshot:
        return dataclasses.replace(view, problem=self.shown(view.problem))


def check_pairing(rule: Rule, problem: Problem) -> None:
    if isinstance(rule, Race):
        raise InputError("the race both chooses and decides, so it cannot be wrapped as a rule can")
    if not isinstance(rule, Rule):
        raise InputError(f"rule must be a Rule such as cajax.PAN(), got {rule!r:.60}")
    if not rule.defines("propensities", "select"):
        raise InputError(f"rule {rule.name} must define propensities or select")
    rule.check(problem)


def flag_field(field: str) -> bool:
    return eqx.field(static=True, default=False, converter=lambda value: flag(field, value))


def count_field(field: str, default: int, least: int, most: int) -> int:
    return eqx.field(static=True, default=default, converter=lambda value: integer(field, value, least, most))


class CostBlind(Wrapper[State]):
    """Run a rule as if every pull cost the same. The budget is still charged at the true prices.

    Args:
        rule: any sampling rule.
    """

    name = "cost-blind"

    def shown(self, problem: Problem) -> Problem:
        return priced(problem, jnp.ones(problem.arms))
