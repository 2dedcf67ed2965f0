"""What every procedure provides. A driver calls `init`, and then `ask`, `tell` and `verdict` in turn."""

import abc
from typing import NamedTuple, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool, Int, PyTree

from cajax._base.tracing import changed
from cajax._learning.stops import DEFAULT_DELTA, Stop
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import one_hot, where_tree
from cajax._problem.instance import Truth
from cajax._problem.models.base import Belief, Intervals
from cajax._problem.problem import Problem, as_observed
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, Luck, Numbers, PerArm, PerPitfall, Real, Scalar, Sums

Arms = Bool[Array, " arms"]
FIRST_REVIEW = 64  # pulls
LEAST_PRICE = 1e-9  # of the costliest, since a gamma law may draw costs that are all but zero


class State(NamedTuple):
    """The data, and what a procedure has made of them.

    Attributes:
        belief: the model's fit.
        rule: the sampling rule's state, or a race's plan.
        stop: the stopping rule's.
        opening: the rule's first pulls; None if the driver has made them itself.
        candidate: where several answers may be right, the one that was last found cheapest to certify.
        bets: those of a race.
    """

    tally: Tally
    belief: Belief
    rule: PyTree
    stop: PyTree = None
    opening: Int[Array, " pulls"] | None = None
    candidate: Answer | None = None
    bets: PyTree = None

    @property
    def unfitted(self) -> "State":
        """Without the belief, which `refit` brings back."""
        return self._replace(belief=cast(Belief, None))

    @property
    def opened(self) -> Flag:
        """Whether the opening has all its results. Nothing is decided before that."""
        return jnp.bool_(True) if self.opening is None else (self.tally.counts[self.opening] > 0).all()


class Verdict(NamedTuple):
    """Whether the run ends because its answer is certified, or because the sampling rule has finished."""

    by_stop: Flag
    by_rule: Flag

    @property
    def ends(self) -> Flag:
        return self.by_stop | self.by_rule


class Evidence(NamedTuple):
    """How near a decision is, as an experiment's status shows it."""

    statistic: Scalar
    threshold: Scalar
    in_doubt: Bool[Array, " items"]
    intervals: Intervals | None  # a race's come from its trials, which its state does not hold


class Procedure(eqx.Module):
    """A way to choose pulls and to stop, for one replicate. Only oracles are shown the `truth`, where there is one."""

    problem: Problem
    stop: Stop
    truth: Truth | None

    # What each kind defines

    @property
    @abc.abstractmethod
    def proven(self) -> bool:
        """Whether a verdict `by_stop` is proven to be wrong with a chance of at most delta."""

    @abc.abstractmethod
    def defended(self, state: State, luck: Luck) -> Answer:
        """The answer whose pitfalls the sampling rule is shown."""

    @abc.abstractmethod
    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        """Show new results to both rules. Unless it is `running`, the verdict will be ignored."""

    @abc.abstractmethod
    def evidence(self, state: State, view: Snapshot) -> Evidence: ...

    @property
    @abc.abstractmethod
    def rule_name(self) -> str:
        """What really chooses the pulls."""

    @abc.abstractmethod
    def choose(self, state: State, view: Snapshot, dice: Dice, allowed: Arms | None = None) -> tuple[Index, PyTree]:
        """The next arm, straight after a verdict; and the next `State.rule`."""

    @abc.abstractmethod
    def choose_block(self, state: State, view: Snapshot, dice: Dice, size: Index) -> tuple[Counts, PyTree]: ...

    @abc.abstractmethod
    def ask(
        self, state: State, dice: Dice, pending: Counts, allowed: Arms | None = None, failures: Counts | None = None
    ) -> tuple[Index, State]:
        """As `choose`, at any time. Pulls that are `pending` count for the allocation, and are no evidence."""

    # What a kind may change

    @property
    def stop_name(self) -> str:
        """What really decides."""
        return self.stop.name

    @property
    def observes_costs(self) -> bool:
        return self.problem.cost_variances is not None

    def init(self) -> State:
        """The state before any pull."""
        tally = self.problem.model.no_data()
        tally = changed(tally, paid=tally.weights) if self.observes_costs else tally
        return State(tally, self.problem.model.fit(tally), None)

    def record(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        """The state with one more result, which `refit` has yet to take in. Arm -1 is no pull."""
        model = self.problem.model
        tally = state.tally.add_one(arm, jnp.asarray(model.statistics(reward))).pay(cost * one_hot(arm, model.arms))
        return state._replace(tally=tally)

    def tell(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        """The state after one result."""
        state = self.record(state, arm, reward, cost)
        return state._replace(belief=self.problem.model.observe(state.belief, state.tally, arm, reward))

    def tell_block(self, state: State, counts: Counts, sums: Sums, costs: PerArm) -> State:
        return self.refit(state, state.tally.add(counts, sums).pay(costs))

    def refit(self, state: State, tally: Tally) -> State:
        """The state after any number of results, which the tally holds. It clears the rounding error of `tell`."""
        return state._replace(tally=tally.settle(), belief=self.problem.model.fit(tally))

    def informed(self, state: State, view: Snapshot) -> State:
        """The state once whatever chooses the pulls has seen the last results."""
        return state

    def for_blocks(self) -> tuple["Procedure", int]:
        """The procedure as it works in blocks, and the least size of one."""
        return self, 1

    def answer(self, state: State, view: Snapshot) -> Answer:
        """The answer to report."""
        return view.answer

    def thresholds(self, state: State) -> PerPitfall | None:
        return None

    def is_exhausted(self, state: State) -> Flag | bool:
        """Whether there is nothing left to ask for, though nothing is decided."""
        return False

    # What all kinds share

    @property
    def delta(self) -> Real:
        return DEFAULT_DELTA if self.stop.error_level is None else self.stop.error_level

    def look(self, state: State, pulls: Index, dice: Dice) -> Snapshot:
        """What the rules are shown, in the round that has these dice."""
        luck = dice.fork(RULE).bits()
        tally = changed(state.tally, paid=None, scores=None)  # a rule may keep it beside `Model.no_data`
        problem, answer = self._as_observed(state.tally), self.defended(state, luck)
        return Snapshot(problem, state.belief, tally.weights, answer, tally, pulls, luck, self.thresholds(state))

    def judge(self, state: State, dice: Dice, fresh: Flag | bool = True) -> tuple[Verdict, Answer, State]:
        """As `verdict`, at any time. Nothing happens unless there are `fresh` results and the opening is in."""
        view, testing = self.look(state, state.tally.pulls, dice), fresh & state.opened
        verdict, judged = self.verdict(state, view, testing)
        state = where_tree(testing, judged, state)
        return Verdict(*(testing & flag for flag in verdict)), self.answer(state, view), state

    def _as_observed(self, tally: Tally) -> Problem:
        if tally.paid is None:
            return self.problem
        listed = self.problem.prices if self.problem.cost_variances is None else None
        return as_observed(self.problem, observed_prices(tally.paid, tally.weights, listed))


def review_due(before: Index | int, pulls: Index | int, opening: int) -> Flag | bool:
    """Whether the pulls have passed a power of two since they were `before`, and since the opening."""
    return (pulls >= FIRST_REVIEW) & (pulls ^ before > before) & (pulls ^ opening > opening) & (pulls > opening)


def as_if_priced(prices: PerArm) -> PerArm:
    """In a race some arms may be free, and they are planned for as the cheapest of the others."""
    return jnp.where(prices > 0, prices, jnp.where(prices > 0, prices, prices.max() + 1).min())


def observed_prices(paid: PerArm, pulls: PerArm, listed: Numbers | None) -> PerArm:
    """Each arm's mean cost so far, in which a listed price counts once.

    With no list, the mean of all pulls counts once for an arm that has cost nothing yet, so that none seems free.
    """
    if listed is not None:
        return as_if_priced((paid + listed) / (pulls + 1))
    usual = paid.sum() / jnp.maximum(pulls.sum(), 1)
    prices = jnp.where(paid > 0, paid / jnp.maximum(pulls, 1), usual / (pulls + 1))
    return jnp.where(paid.any(), jnp.maximum(prices, LEAST_PRICE * prices.max()), 1)
