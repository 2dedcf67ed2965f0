"""The race on a pool of questions. docs/race.md has the method and its proof."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float, Int, PyTree

from cajax._base.parts import behaves_as
from cajax._base.tracing import changed
from cajax._learning.procedures.base import Arms, Evidence, State, Verdict
from cajax._learning.procedures.races.goals import Goal, PerClaim, Standings, goal_for
from cajax._learning.procedures.races.pool_bets import STAKE_WEIGHTS, bet, weighted
from cajax._learning.procedures.rule_and_stop import WithRule
from cajax._learning.rules import Recommended
from cajax._learning.rules.base import Race
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, ranks, take
from cajax._problem.instance import POOL_TIE
from cajax._problem.pitfalls.compounds import least_slacks
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot
from cajax._types import Answer, Counts, Flag, Index, Luck, Numbers, PerArm, Scalar


class Bets(NamedTuple):
    """They are a function of the scores on the first `position` questions, whenever and in whatever order they came."""

    position: Index
    standings: Standings
    totals: PerArm  # of the known scores, with larger better, each times its question's weight
    excess: PerArm  # what float32's rounding has added to them, which would otherwise grow with the questions
    missing: PerArm  # the weight of the questions whose scores are unknown
    weights: Float[Array, " questions"] | None = None  # in the order asked, and at most 1
    masses: Float[Array, " questions+1"] | None = None  # the sums of the first so many of those

    def mass(self, questions: Index | Counts) -> Array:
        """The weight of the first so many questions."""
        return jnp.asarray(questions, self.totals.dtype) if self.masses is None else take(self.masses, questions)


class PoolRace(WithRule):
    """The arms answer the questions in one random order, and a claim is bet on by its two sides' scores on each.

    A question counts once all the arms that are still needed have answered it.
    """

    @property
    def goal(self) -> Goal:
        return goal_for(self.problem.query, self.problem.arms)

    @property
    def questions(self) -> int:
        return len(self.problem.questions or ())

    @property
    def pool_size(self) -> int | None:
        """That of what the claims are about. A population has no end."""
        return None if self.problem.population else self.questions

    @property
    def asks_in_groups(self) -> bool:
        """In place of the default rule, it asks for what the next question waits for. Other rules choose for it."""
        return behaves_as(self.rule, Recommended)

    @property
    def rule_name(self) -> str:
        return Race.name if self.asks_in_groups else self.rule.name

    @property
    def stop_name(self) -> str:
        return Race.name if self.proven else self.stop.name

    @property
    def proven(self) -> bool:
        return self.stop.proven

    @property
    def observes_costs(self) -> bool:
        return True  # each question has a cost of its own

    def init(self) -> State:
        state, zeros = super().init(), jnp.zeros(self.problem.arms)
        bets = Bets(jnp.int32(0), self.goal.start(jnp.asarray(STAKE_WEIGHTS, float)), zeros, zeros, zeros)
        state = state._replace(tally=changed(state.tally, scores=jnp.zeros((len(zeros), self.questions))), bets=bets)
        return state if self.truth is None or self.truth.order is None else self.in_order(state, self.truth.order)

    def in_order(self, state: State, order: Int[Numbers, " questions"]) -> State:
        """The first state, once the order of the questions is known."""
        if self.problem.weights is None:
            return state
        weights = take(self.problem.weights / self.problem.weights.max(), order)
        return state._replace(bets=state.bets._replace(weights=weights, masses=jnp.pad(jnp.cumsum(weights), (1, 0))))

    def tell(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        return self._caught_up(super().tell(state, arm, reward, cost))

    def refit(self, state: State, tally: Tally) -> State:
        return self._caught_up(super().refit(state, tally))

    def defended(self, state: State, luck: Luck) -> Answer:
        return self.goal.answer(state.bets.standings, self._merits(state.bets))

    def is_exhausted(self, state: State) -> Flag | bool:
        return (state.bets.position == self.questions) & ~self._is_over(state.bets)

    def wanted(self, state: State) -> Arms | bool:
        """The arms that it may still ask for. It works on NumPy arrays too."""
        return state.bets.standings.needed if self.asks_in_groups else True

    def choose(self, state: State, view: Snapshot, dice: Dice, allowed: Arms | None = None) -> tuple[Index, PyTree]:
        """In place of the default rule, the cheapest arm that the next question waits for.

        When all are asked, a batch runs ahead. That is wasted on an arm that drops out, so cheap arms go furthest.
        """
        allowed = (view.weights < self.questions if allowed is None else allowed) & self.wanted(state)
        if not self.asks_in_groups:
            return super().choose(state, view, dice, allowed)
        ahead, roots = jnp.maximum(view.weights - state.bets.position, 0), jnp.sqrt(view.costs / view.costs.max())
        return jnp.where(allowed.any(), argmin(jnp.where(allowed, (ahead + 1e-3) * roots, jnp.inf)), -1), state.rule

    def group(self, state: State, view: Snapshot) -> tuple[Arms, Int[Array, " arms"]]:
        """The arms that it will ask for next whatever their results, and every arm's turn."""
        awaited = state.bets.standings.needed & (view.counts == state.bets.position)
        return awaited & (state.bets.position < self.questions), ranks(-view.costs)

    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        over = self._is_over(state.bets)
        return Verdict(over & self.proven, over), self.informed(state, view)

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        return Evidence(jnp.zeros(()), jnp.full((), jnp.inf), state.bets.standings.needed, None)

    def advance(self, bets: Bets, scores: Float[Array, "arms questions"], answered: Counts) -> Bets:
        """Take in every question that counts. Each arm has `answered` the first so many, with NaN where unknown."""

        def ready(bets: Bets) -> Flag:
            return bets.standings.needed.any() & (~bets.standings.needed | (answered > bets.position)).all()

        def take_in(bets: Bets) -> Bets:
            return self._settled(bets, lax.dynamic_index_in_dim(scores, bets.position, 1, keepdims=False))

        return lax.while_loop(ready, take_in, bets)

    def certain(self, bets: Bets, lows: PerArm, highs: PerArm) -> tuple[Flag, Answer]:
        """Whether one answer is right wherever the means lie between these ends, and which."""
        query = self.problem.query
        offsets = query.sign * self.goal.offsets(bets.standings.places, highs)
        lows, highs = lows + offsets, highs + offsets
        answer = query.answer((lows + highs) / 2, None)
        return least_slacks(query.pitfalls(answer, lows), lows, highs).min() > POOL_TIE, answer

    def _settled(self, bets: Bets, scores: PerArm) -> Bets:
        """The bets after the next question."""
        goal, unknown = self.goal, ~bets.standings.needed | jnp.isnan(scores)
        scores, drawn = jnp.where(unknown, 0, goal.oriented(scores)), bets.position.astype(scores.dtype)
        mass, bars = bets.mass(bets.position), self._as_payoffs(goal.margins())
        draws = self._payoffs(bets, scores, unknown)
        average = self._payoffs(bets, *(each / jnp.where(mass > 0, mass, 1) for each in (bets.totals, bets.missing)))
        weight = 1 if bets.weights is None else take(bets.weights, bets.position)
        if bets.weights is not None:
            draws, average = weighted(draws, bars, weight), weighted(average, bars, mass / jnp.maximum(drawn, 1))
        wealth, certain = bet(bets.standings.wealth, draws, drawn * average, bars, drawn, self.pool_size)

        totals = bets.totals + (added := weight * scores - bets.excess)  # Kahan's sum
        excess = totals - bets.totals - added if totals.dtype == jnp.float32 else bets.excess
        missing = bets.missing + weight * unknown
        bets = bets._replace(position=bets.position + 1, totals=totals, excess=excess, missing=missing)
        standings = bets.standings._replace(wealth=wealth, proven=bets.standings.proven | certain)
        return bets._replace(standings=goal.judged(standings, self._merits(bets), self.delta))

    def _payoffs(self, bets: Bets, lows: PerArm, doubts: Array) -> PerClaim:
        """Each claim's at its worst, if the scores may be that much higher. Arms that tie for the lead are averaged."""
        totals = jnp.where(bets.standings.needed, bets.totals, -jnp.inf)
        leading = jnp.where(leaders := totals == totals.max(), lows, 0).sum() / leaders.sum()
        ahead, behind = self.goal.sides(lows, leading, 0.0)[0], self.goal.sides(lows + doubts, leading, 0.0)[1]
        return self._as_payoffs(jnp.broadcast_to(ahead - behind, bets.standings.proven.shape))

    def _as_payoffs(self, differences: PerClaim) -> PerClaim:
        """Mapped from their whole range onto 0 to 1."""
        return differences + jnp.array([[0], [1]]) if self.goal.of_levels else (1 + differences) / 2

    def _merits(self, bets: Bets) -> PerArm:
        """The known scores' means. Where arms compete, they are moved just enough for the cheaper to win a tie."""
        known = bets.mass(bets.position) - bets.missing
        places = ranks(-jnp.asarray(self.problem.prices)) / self.problem.arms
        return bets.totals / jnp.where(known > POOL_TIE, known, 1) - POOL_TIE / 2 * places * self.goal.has_rivals

    def _is_over(self, bets: Bets) -> Flag:
        """A pool is also decided by its exact means."""
        needed = bets.standings.needed
        return ~needed.any() | (bets.position == (self.pool_size or -1)) & ~(needed & (bets.missing > 0)).any()

    def _caught_up(self, state: State) -> State:
        """A driver that keeps the scores itself calls `advance` itself."""
        scores, answered = state.tally.scores, state.tally.counts
        return state if scores is None else state._replace(bets=self.advance(state.bets, scores, answered))
