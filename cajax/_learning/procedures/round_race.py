"""The race on independent arms, in rounds. docs/race.md has the method and its proof."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import logsumexp
from jaxtyping import Array, Bool, Float, Int, PyTree

from cajax._base.named import overridden
from cajax._base.tracing import changed
from cajax._base.types import Counts, Flag, Index, PerArm, Scalar
from cajax._learning.procedures.base import Arms, Evidence, Procedure, State, Verdict
from cajax._learning.procedures.duels import GAP_PRIOR, GAPS, Side, duel_logs, shares_for
from cajax._learning.rules import Race
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import add_at, apportion, draw, one_hot, seldom, take
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

LEAST_ROUND, GROWTH = 10, 0.7  # a round has this times the root of the trials before it
DOUBT = 5  # squared standard errors, which are added to each squared gap
EVENNESS = 0.6  # at 1, all rivals would be settled together. Far ones go sooner, in case one is underrated


class Rounds(NamedTuple):
    """What the closed rounds have shown. Later results have no part in it, so it may shape the next bets.

    Attributes:
        closed: their results.
        trials: how many they took.
        skipped: in an experiment, all the trials so far that were cancelled, or whose arm is retired.
        lifts: each arm's mean above the level that all share.
        level: that level, of late.
        hub: the arm that the others are compared with.
        logs: the log of the wealth on each claim, had all been staked on one gap.
        carried: the log of the wealth with which bets that concern the present hub began.
        shares: proportional to each arm's pulls in the next round.
    """

    closed: Tally
    trials: Index
    skipped: Index
    lifts: PerArm
    level: Scalar
    hub: Index
    logs: Float[Array, "rows arms gaps"]
    proven: Bool[Array, "rows arms"]
    carried: PerArm
    shares: PerArm

    @property
    def end(self) -> Index:
        """The count of trials with which the next round closes."""
        return end_of_round(self.trials)


class Plan(NamedTuple):
    """What is `left` to ask for in the round that is going out, and the count of trials at its `end`."""

    left: Counts
    end: Index


def end_of_round(start: Index) -> Index:
    """It depends on nothing else, so rounds end where they did if an arm joins or leaves."""
    return start + jnp.maximum(GROWTH * jnp.sqrt(start), LEAST_ROUND).astype(jnp.int32)


class Pairings(NamedTuple):
    """Each is a claim that one arm's mean is better than another's by more than a margin."""

    ahead: Int[Array, "rows arms"]
    behind: Int[Array, "rows arms"]
    margins: Float[Array, "rows 1"]


class RoundRace(Procedure):
    """Each round's pulls are planned from the closed rounds alone, and go out in random order.

    When it closes, a bet on each claim is settled by the two arms' results in that round, so a level that they share
    cancels. The rule's state is a `Plan`.
    """

    @abc.abstractmethod
    def margins(self) -> Float[Array, "rows 1"]: ...

    @abc.abstractmethod
    def claims(self, rounds: Rounds, pulled: Arms) -> Pairings:
        """Those to bet on in a round in which these arms were pulled."""

    @abc.abstractmethod
    def events(self) -> float:
        """Delta over the chance that a claim may have of being proven though false."""

    @abc.abstractmethod
    def distances(self, lags: PerArm) -> PerArm:
        """How far each arm seems to be from the edge of its claims, if it is that much worse than the hub."""

    def first_hub(self) -> int:
        return 0

    def with_hub(self, rounds: Rounds) -> Rounds:
        return rounds

    @property
    def proven(self) -> bool:
        return self.stop.error_level is not None and not overridden(self.problem.model.family)

    @property
    def stop_name(self) -> str:
        return self.stop.name if self.stop.error_level is None else Race.name

    def rivals(self, rounds: Rounds) -> Arms:
        """The arms that have yet to be told from the hub."""
        return ~rounds.proven.any(0) & ~one_hot(rounds.hub, self.problem.arms)

    def init(self) -> State:
        state, zeros = super().init(), jnp.zeros(self.problem.arms)
        shape = len(self.margins()), len(zeros)
        logs, hub = jnp.zeros((*shape, len(GAPS))), jnp.int32(self.first_hub())
        zero = jnp.int32(0)
        rounds = Rounds(state.tally, zero, zero, zeros, zeros[0], hub, logs, jnp.zeros(shape, bool), zeros, zeros)
        return state._replace(rule=Plan(state.tally.counts, zero), bets=self._planned(rounds))

    def tell(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        return self._caught_up(super().tell(state, arm, reward, cost))

    def refit(self, state: State, tally: Tally) -> State:
        return self._caught_up(super().refit(state, tally))

    def wanted(self, state: State) -> Arms:
        return (state.bets.shares > 0) | (state.rule.left > 0) & state.bets.shares.any()

    def choose(self, state: State, view: Snapshot, dice: Dice, allowed: Arms | None = None) -> tuple[Index, PyTree]:
        """A round's plan is made at its first trial, and kept even if an arm is dropped meanwhile.

        Otherwise its own results could change it, by how soon they come.
        """
        rounds, dice, may = state.bets, dice.fork(RULE), True if allowed is None else allowed
        asked, plan = view.pulls + rounds.skipped, state.rule

        def planned(_: Plan) -> Plan:
            end = lax.while_loop(lambda end: end <= asked, end_of_round, rounds.end)
            return Plan(apportion(end - asked, rounds.shares * may, dice.fork(0).uniform()), end)

        plan = seldom((asked >= plan.end) | ~(plan.left * may).any(), planned, plan)
        arm = draw((plan.left * may).astype(rounds.shares.dtype), dice.uniform())
        return arm, plan._replace(left=jnp.maximum(add_at(plan.left, arm, -1), 0))

    def choose_block(self, state: State, view: Snapshot, dice: Dice, size: Index) -> tuple[Counts, PyTree]:
        return apportion(size, state.bets.shares, dice.fork(RULE).uniform()), state.rule

    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        over = ~state.bets.shares.any()
        return Verdict(over & (self.stop.error_level is not None), over), state

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        """That against the rival which is furthest from being settled. An arm that may drift has no interval."""
        rounds, unbounded = state.bets, jnp.full((2, self.problem.arms), jnp.nan)
        least = jnp.where(self.rivals(rounds), self._wealth(rounds).max(0), self._odds).min()
        return Evidence(jnp.maximum(least, 0), self._odds, rounds.shares > 0, unbounded)

    def close(self, rounds: Rounds, tally: Tally, trials: Index) -> Rounds:
        """End a round. The tally holds its results and all earlier ones, which took so many trials."""
        model, before = self.problem.model, rounds.closed
        counts = tally.weights - before.weights
        sums = (tally.settled - before.settled) + (tally.recent - before.recent)
        arms = Side(counts, sums / jnp.maximum(counts, 1), self._expected(rounds), jnp.asarray(model.variances))
        ahead, behind, margins = self.claims(rounds, counts > 0)
        higher, lower = (ahead, behind) if self.problem.query.sign > 0 else (behind, ahead)
        logs = duel_logs(model.family, arms.at(higher), arms.at(lower), margins)
        rounds = rounds._replace(logs=rounds.logs + jnp.where((ahead != behind)[..., None], logs, 0))

        # The round's own level is what best fits the lifts so far, which then move to fit what is left.
        precisions = counts / arms.variances
        level = (precisions * (arms.means - rounds.lifts)).sum() / jnp.where(counts.any(), precisions.sum(), 1)
        rounds = rounds._replace(
            closed=tally,
            trials=trials,
            lifts=rounds.lifts + (arms.means - level - rounds.lifts) * counts / jnp.maximum(tally.weights, 1),
            level=rounds.level
            + (level - rounds.level) * jnp.minimum(2 * counts.sum() / jnp.maximum(tally.pulls, 1), 1),
            proven=rounds.proven | (self._wealth(rounds) >= self._odds),
        )
        return self._planned(self.with_hub(rounds))

    @property
    def _odds(self) -> Scalar:
        return np.log(self.events()) - jnp.log(self.delta)

    def _wealth(self, rounds: Rounds) -> Float[Array, "rows arms"]:
        return logsumexp(rounds.logs + GAP_PRIOR.astype(rounds.logs.dtype), -1)

    def _expected(self, rounds: Rounds) -> PerArm:
        """A guess at each arm's next mean. That of a coin keeps clear of 0 and 1, which it has not earned."""
        means, (low, high) = rounds.level + rounds.lifts, self.problem.model.family.means
        edge = 1 / (rounds.closed.weights + 2)
        return means if high == np.inf else jnp.clip(means, low + edge, high - edge)

    def _planned(self, rounds: Rounds) -> Rounds:
        """With the shares for the next round."""
        model, hub, rivals = self.problem.model, rounds.hub, self.rivals(rounds)
        variances = model.family.variance(self._expected(rounds)) * model.variances
        errors = variances / (rounds.closed.weights + 1)
        gaps = self.distances(self.problem.query.sign * (take(rounds.lifts, hub) - rounds.lifts))
        aims = (gaps**2 + DOUBT * (errors + take(errors, hub))) ** EVENNESS
        costs = self._as_observed(rounds.closed).costs(rounds.lifts)
        shares = shares_for(jnp.where(rivals, aims, jnp.inf), variances, costs, hub)
        return rounds._replace(shares=jnp.where((rivals | one_hot(hub, len(rivals))) & rivals.any(), shares, 0))

    def _caught_up(self, state: State) -> State:
        tally, rounds = changed(state.tally, scores=None), state.bets
        due = tally.pulls >= rounds.end
        return state._replace(bets=seldom(due, lambda rounds: self.close(rounds, tally, tally.pulls), rounds))
