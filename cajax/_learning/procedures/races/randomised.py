"""The race on independent arms, whose trials are drawn at known odds. docs/race.md has the method and its proof."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PyTree

from cajax._base.parts import overridden
from cajax._base.tracing import changed
from cajax._learning.procedures.base import Arms, Evidence, Procedure, State, Verdict, as_if_priced
from cajax._learning.procedures.races.goals import Claims, Goal, Outlook, PerClaim, Sides, Standings, goal_for
from cajax._learning.procedures.races.trial_bets import (
    CONSTANT,
    SHARES,
    TINY,
    Returns,
    Side,
    block_returns,
    trial_returns,
)
from cajax._learning.rules.base import Race
from cajax._numerics.randomness import RULE, Dice
from cajax._numerics.select import apportion, argmax, draw, one_hot, seldom, take, where_tree
from cajax._problem.families import Gaussian
from cajax._problem.models.variances import with_squares
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, Luck, PerArm, Real, Scalar, Sums

LEAST_MEMORY, MEMORY = 40, 0.02  # the level follows about so many results, and this share of all of them
MOST_SHRINKAGE = 2  # results' worth of the average arm
GROWTH = 0.03  # a plan lasts until the results have grown by this share, or that share of its spend is in vain
DOUBT = 3  # squared standard errors, which are added to each squared gap
EVENNESS = 0.6  # at 1, all claims would be proven together. Clear ones go sooner, in case an arm is underrated
REFINEMENTS = 4
DROP_SHARE = 0.2  # with an epsilon, most runs end on the other claims
FIRST_RENEWAL, RENEWAL_GROWTH, HELD_BACK = 256, 3, 0.15
BLOCK = 16  # the least, in trials for each arm
NEVER = np.iinfo(np.int32).max
LEAST_WEALTH, MOST_WEALTH = 1e-30, 1e24  # so that float32 holds it


class Estimates(NamedTuple):
    """They shape the odds and the bets, and no guarantee rests on them.

    Each arm's rewards are taken less a `level` that all share, so that drift favours none of them.

    Attributes:
        lifts: each arm's mean above that level.
        squares: the sum of its squared deviations.
    """

    counts: PerArm
    lifts: PerArm
    squares: PerArm
    level: Scalar

    @classmethod
    def blank(cls, arms: int) -> "Estimates":
        return cls(zeros := jnp.zeros(arms), zeros, zeros, jnp.zeros(()))

    def with_result(self, arm: Index, reward: Scalar) -> "Estimates":
        """Arm -1, or a reward of NaN, changes nothing."""
        pulled = one_hot(arm, len(self.counts)) & ~jnp.isnan(reward)
        surprise = jnp.where(pulled, (reward - self.level - self.lifts) * self.counts / (self.counts + 1), 0).sum()
        moved = self.with_block(pulled.astype(self.counts.dtype), jnp.where(pulled, reward, 0), 0)
        return moved._replace(level=self.level + surprise / (LEAST_MEMORY + MEMORY * self.counts.sum()))

    def with_block(self, counts: PerArm, means: PerArm, variances: PerArm | float) -> "Estimates":
        errors, shares = means - self.level - self.lifts, counts / jnp.maximum(self.counts + counts, 1)
        squares = self.squares + counts * variances + self.counts * shares * errors**2
        return self._replace(counts=self.counts + counts, lifts=self.lifts + shares * errors, squares=squares)

    def means(self, variances: PerArm, blind_guess: float) -> PerArm:
        """Those to expect next. They are drawn towards their average, as far as noise could explain their spread."""

        def average(values: Array) -> Scalar:
            return jnp.where(self.counts > 0, values, 0).sum() / jnp.maximum((self.counts > 0).sum(), 1)

        usual = jnp.where(self.counts.any(), average(self.lifts), blind_guess)
        shrinkage = variances / jnp.maximum(average((self.lifts - usual) ** 2), variances / MOST_SHRINKAGE)
        return self.level + self.lifts + (usual - self.lifts) * shrinkage / (self.counts + shrinkage)

    @property
    def score_variances(self) -> PerArm:
        """Those of rewards from 0 to 1, in which a fair coin counts once."""
        return (self.squares + 0.25) / jnp.maximum(self.counts, 1)


class Plan(NamedTuple):
    """How the trials from number `start` are drawn and bet on. It rests only on results of earlier trials.

    Attributes:
        effort: 1 for an arm that was needed, less for one that kept failing, and otherwise 0.
    """

    start: Index
    odds: PerArm
    effort: PerArm
    basis: Estimates


class Bets(NamedTuple):
    """Those on the first `position` trials.

    Attributes:
        estimates: from all their known results.
        plan: that of the last of them.
        renewed: its basis, with its own trials' results.
        renewal: the position at which that is to become its basis.
        whole: whether all those results are known.
    """

    position: Index
    standings: Standings
    estimates: Estimates
    plan: Plan
    renewed: Estimates
    renewal: Index
    whole: Flag


class RandomisedRace(Procedure):
    """Its `State` has the newest plan for a `rule`. Results have to be told in the order asked."""

    @property
    def goal(self) -> Goal:
        return goal_for(self.problem.query, self.problem.arms, DROP_SHARE)

    @property
    def is_gaussian(self) -> bool:
        return isinstance(self.problem.model.family, Gaussian)

    @property
    def proven(self) -> bool:
        return self.stop.error_level is not None and not overridden(self.problem.model.family)

    @property
    def rule_name(self) -> str:
        return Race.name

    @property
    def stop_name(self) -> str:
        return self.stop.name if self.stop.error_level is None else Race.name

    def for_blocks(self) -> tuple[Procedure, int]:
        model = with_squares(self.problem.model, self.delta)
        return changed(self, problem=changed(self.problem, model=model)), BLOCK * self.problem.arms

    def init(self) -> State:
        blank, zero = Estimates.blank(self.problem.arms), jnp.int32(0)
        plan = Plan(zero, blank.counts, blank.counts, blank)  # it has no odds, so the first trial replaces it
        bets = Bets(zero, self.goal.start(jnp.asarray(SHARES, float)), blank, plan, blank, zero, jnp.bool_(True))
        return super().init()._replace(rule=plan, bets=bets, opening=jnp.zeros(0, jnp.int32))

    # Choosing

    def choose(self, state: State, view: Snapshot, dice: Dice, allowed: Arms | None = None) -> tuple[Index, PyTree]:
        """A plan is kept until the results have reached it, since the state has room for only two."""
        bets, plan, effort = state.bets, state.rule, state.bets.standings.needed.astype(view.weights.dtype)
        may_change = (bets.position > plan.start) | (view.pulls == plan.start)
        due = may_change & self.is_stale(plan, bets, view.costs, effort)
        plan = seldom(due, lambda _: self.planned(bets, view.pulls, view.costs, effort), plan)
        return self.drawn(plan.odds, dice), plan

    def ask(
        self, state: State, dice: Dice, pending: Counts, allowed: Arms | None = None, failures: Counts | None = None
    ) -> tuple[Index, State]:
        arm, plan = self.choose(state, self.look(state, state.tally.pulls + pending.sum(dtype=jnp.int32), dice), dice)
        return arm, state._replace(rule=plan)

    def choose_block(self, state: State, view: Snapshot, dice: Dice, size: Index) -> tuple[Counts, PyTree]:
        plan = self.planned(state.bets, view.pulls, view.costs, state.bets.standings.needed.astype(view.weights.dtype))
        return apportion(size, plan.odds, dice.fork(RULE).uniform()), plan

    def drawn(self, odds: PerArm, dice: Dice) -> Index:
        return draw(odds, dice.fork(RULE).uniform())

    def is_stale(self, plan: Plan, bets: Bets, costs: PerArm, effort: PerArm) -> Flag:
        def stage(estimates: Estimates) -> Scalar:  # on a fixed scale, so that replicates plan at the same trials
            return jnp.floor(jnp.log(estimates.counts.sum() + 4 * len(costs)) / GROWTH)

        spend = plan.odds * as_if_priced(costs)
        in_vain = jnp.where(effort < plan.effort, spend, 0).sum() > GROWTH * spend.sum()
        return (stage(bets.estimates) != stage(plan.basis)) | in_vain | (effort > plan.effort).any()

    def planned(self, bets: Bets, start: Index, costs: PerArm, effort: PerArm) -> Plan:
        """The odds that would prove the pursued claims for the least money.

        Each claim has a weight, which is shared out to its two arms, and rises while its variance is above its aim.
        """
        costs, (_, _, merits, variances) = as_if_priced(costs), self._arms(effort, bets.estimates)
        pursued, aims = self._pursued(bets, costs)
        aims = jnp.where(pursued, aims / jnp.where(pursued, aims, jnp.inf).min(), 1) ** EVENNESS

        def of_claims(errors: PerArm) -> PerClaim:
            return jnp.broadcast_to(sum(self._sides(errors, merits, bets.standings.needed, 0.0)), aims.shape)

        weights, to_arms = pursued / aims**2, jax.linear_transpose(of_claims, merits)
        for _ in range(REFINEMENTS):
            rates = jnp.sqrt(to_arms(weights / weights.max())[0] * variances / variances.max() * (costs.min() / costs))
            weights *= (of_claims(jnp.where(rates > 0, variances / variances.max() / rates, 0)) / aims) ** 2
            weights /= weights.max()
        even = (effort > 0) * jnp.sqrt(costs.min() / costs)  # for while the estimates are mostly noise
        trust = pursued.any() * bets.estimates.counts.sum() / len(costs)
        rates = even / even.sum() + jnp.where(trust > 0, trust * rates / rates.sum(), 0)
        rates = effort * jnp.minimum(rates, jnp.where(effort == effort.max(), rates, 0).max())
        return Plan(start, jnp.where(effort.any(), rates / rates.sum(), 0), effort, bets.estimates)

    # Betting

    def record(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        bets = where_tree(arm >= 0, self.settled(state.bets, state.rule, arm, reward), state.bets)
        return super().record(state, arm, reward, cost)._replace(bets=bets)

    def settled(self, bets: Bets, plan: Plan, arm: Index, reward: Scalar) -> Bets:
        """The bets after the next trial, which is under this `plan` if that starts there. NaN is an unknown result."""
        bets = seldom(bets.position == plan.start, lambda bets: self._under(plan, bets), bets)
        bets = seldom(bets.position == bets.renewal, self._renewed, bets)
        arm, reward = jnp.where(bets.standings.needed.any(), arm, -1), self.goal.oriented(reward)
        arms = self._arms(bets.plan.odds, bets.plan.basis)
        went_ahead, went_behind = self._sides(one_hot(arm, len(arms.odds)), arms.means, arms.odds > 0, False)
        direction = went_ahead.astype(reward.dtype) - went_behind
        ahead, behind = self._opposed(arms)
        returns = trial_returns(ahead, behind, self.goal.margins(), direction, reward, self.is_gaussian)
        bets = bets._replace(
            position=bets.position + 1,
            estimates=bets.estimates.with_result(arm, reward),
            renewed=bets.renewed.with_result(arm, reward),
            whole=bets.whole & ~(jnp.isnan(reward) & (arm >= 0)),
        )
        return self._paid(bets, returns, (ahead.odds > 0) & (behind.odds > 0))

    def tell_block(self, state: State, counts: Counts, sums: Sums, costs: PerArm) -> State:
        bets, size = state.bets, counts.astype(sums.dtype)
        moments = sums.reshape(len(size), -1) / jnp.maximum(size, 1)[:, None]  # a coin's square is itself
        variances, means = jnp.maximum(moments[:, -1] - moments[:, 0] ** 2, 0), self.goal.oriented(moments[:, 0])
        arms = self._arms(size, bets.estimates)
        ahead, behind = self._opposed(arms)
        both = zip(*(self._sides(x, arms.means, size > 0, 0.0) for x in (means, variances + means**2)), strict=True)
        returns = block_returns(ahead, behind, self.goal.margins(), tuple(both), self.is_gaussian)
        first, second = self._sides(jnp.arange(len(size)), arms.means, size > 0, -1)
        bets = bets._replace(estimates=bets.estimates.with_block(size, means, variances))
        bets = self._paid(bets, returns, (ahead.odds > 0) & (behind.odds > 0) & (first != second))
        return super().tell_block(state, counts, sums, costs)._replace(bets=bets)

    # Deciding

    def defended(self, state: State, luck: Luck) -> Answer:
        return self.goal.answer(state.bets.standings, self._merits(state.bets.estimates))

    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        over = ~state.bets.standings.needed.any()
        return Verdict(over & (self.stop.error_level is not None), over), state

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        """The log of the wealth on the pursued claim that is furthest from being proven."""
        standings, pursued = state.bets.standings, self._pursued(state.bets, as_if_priced(view.costs))[0]
        logs = jnp.log(standings.wealth.sum(-1)).ravel()
        thresholds = jnp.broadcast_to(jnp.log(self.goal.events() / self.delta), pursued.shape).ravel()
        weakest = jnp.argmin(jnp.where(pursued.ravel(), logs - thresholds, jnp.inf))
        statistic = jnp.where(pursued.any(), jnp.maximum(take(logs, weakest), 0), take(thresholds, weakest))
        return Evidence(statistic, take(thresholds, weakest), standings.needed, None)

    def _under(self, plan: Plan, bets: Bets) -> Bets:
        renewal = bets.position + jnp.clip(RENEWAL_GROWTH * plan.basis.counts.sum(), FIRST_RENEWAL, NEVER // 2)
        return bets._replace(plan=plan, renewed=plan.basis, renewal=renewal.astype(jnp.int32), whole=jnp.bool_(True))

    def _renewed(self, bets: Bets) -> Bets:
        """A large batch's bets learn from its own first results, unless one of those is unknown.

        Which are unknown may be anyone's choice. So the wealth is split in advance between learning and not, and the
        part that cannot be followed is given up.
        """
        learning = self._under(bets.plan._replace(basis=bets.renewed), bets)
        wealth = bets.standings.wealth * jnp.where(bets.whole, 1 - HELD_BACK, HELD_BACK)
        return where_tree(bets.whole, learning, bets)._replace(standings=bets.standings._replace(wealth=wealth))

    def _paid(self, bets: Bets, returns: Returns, in_play: Claims) -> Bets:
        wealth = bets.standings.wealth * jnp.where(in_play[..., None], returns, 1)
        wealth = jnp.where(wealth > LEAST_WEALTH, jnp.minimum(wealth, MOST_WEALTH), 0)
        standings = bets.standings._replace(wealth=wealth)
        return bets._replace(standings=self.goal.judged(standings, self._merits(bets.estimates), self.delta))

    def _pursued(self, bets: Bets, costs: PerArm) -> tuple[Claims, PerClaim]:
        """And each claim's aim."""
        needed, (_, counts, merits, variances) = bets.standings.needed, self._arms(costs, bets.estimates)
        ahead, behind = self._sides(merits, merits, needed, 0.0)
        doubts = sum(self._sides(variances / (counts + 1), merits, needed, 0.0))
        aims = jnp.maximum(ahead - behind - self.goal.margins(), 0) ** 2 + DOUBT * doubts
        return self.goal.pursued(bets.standings, Outlook(merits, aims, costs * variances)), aims

    def _arms(self, odds: PerArm, estimates: Estimates) -> Side:
        variances = jnp.asarray(self.problem.model.variances) if self.is_gaussian else estimates.score_variances
        return Side(odds, estimates.counts + TINY, estimates.means(variances, 0.5), variances)

    def _merits(self, estimates: Estimates) -> PerArm:
        return self._arms(estimates.counts, estimates).means

    def _opposed(self, arms: Side) -> tuple[Side, Side]:
        pairs = (self._sides(x, arms.means, arms.odds > 0, fixed) for x, fixed in zip(arms, CONSTANT, strict=True))
        ahead, behind = zip(*pairs, strict=True)
        return Side(*ahead), Side(*behind)

    def _sides(self, values: Array, merits: PerArm, among: Arms, constant: Real) -> Sides:
        """The leader that an arm meets is the strongest other one."""
        merits = jnp.where(among, merits, -jnp.inf)
        is_first = one_hot(first := argmax(merits), len(merits))
        second = argmax(jnp.where(is_first, -jnp.inf, merits))
        return self.goal.sides(values, jnp.where(is_first, take(values, second), take(values, first)), constant)
