"""The procedure for a pool of questions. docs/pools.md has the method and its proof."""

import abc
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cajax._base.named import behaves_as
from cajax._base.tracing import changed
from cajax._base.types import Answer, Counts, Flag, Index, Luck, Numbers, PerArm, Real, Scalar
from cajax._learning.procedures.base import Arms, Evidence, Procedure, State, Verdict
from cajax._learning.procedures.betting import bet, first_wealth, pool_intervals, weighted
from cajax._learning.rules import Race, Recommended
from cajax._numerics.randomness import Dice
from cajax._numerics.select import argmin, ranks, take
from cajax._problem.instance import POOL_TIE
from cajax._problem.pitfalls.compounds import least_slacks
from cajax._problem.tally import Tally
from cajax._problem.view import Snapshot

Standings = Int[Array, " arms"]  # 1 for an arm that is proven to be in the answer, -1 for one that is out, or 0
FAR = 10.0  # past any score, with any margin


class Bets(NamedTuple):
    """They are a function of the scores on the first `position` questions, whenever and in whatever order they came."""

    position: Index
    totals: PerArm  # of the scores, each times its question's weight
    excess: PerArm  # what float32's rounding has added to them, which would otherwise grow with the questions
    wealth: Float[Array, "*claims stakes"]
    proven: Bool[Array, "*claims"]
    standings: Standings
    needed: Arms  # those that have to answer the next question; none once it is decided
    weights: Float[Array, " questions"] | None = None  # in the order asked, and at most 1
    masses: Float[Array, " questions+1"] | None = None  # the sums of the first so many of those

    def mass(self, questions: Index | Counts) -> Array:
        """The weight of the first so many questions."""
        return jnp.asarray(questions, self.totals.dtype) if self.masses is None else take(self.masses, questions)

    @property
    def means(self) -> PerArm:
        return self.totals / jnp.where(self.position > 0, self.mass(self.position), 1)


class PoolRace(Procedure):
    """The arms answer the questions in one random order, and bets on their scores drop them.

    A question counts once all the arms that are still needed have answered it. A *claim* says that some payoff, from 0
    to 1 and affine in a question's scores, has a mean that is above a bar. It is proven when the wealth from betting
    on it reaches its odds.
    """

    @abc.abstractmethod
    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "*claims"]: ...

    @abc.abstractmethod
    def bars(self) -> Float[Array, "*claims"]: ...

    @abc.abstractmethod
    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        """What the proven claims say: the standings, and the arms that are still needed."""

    def events(self) -> Real:
        """For each claim, delta over the chance that it may have of being proven though false."""
        return float(self.problem.query.union(self.problem.arms)[0])

    def lasting(self, standings: Standings) -> Standings:
        """Those that would still be right if another arm joined. It works on NumPy arrays too."""
        return standings * (standings < 0)

    def offsets(self, bets: Bets) -> PerArm:
        """What to add to the means so that the query's answer follows the standings."""
        return bets.standings * self.problem.query.sign * FAR

    def live_claims(self, bets: Bets) -> Bool[Array, "*claims"] | bool:
        """Those that may yet be proven, if `conclude` also reads claims about arms that no longer answer."""
        return True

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
        return behaves_as(self.rule, Recommended, Race)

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
        state, shape, zeros = super().init(), self.bars().shape, jnp.zeros(self.problem.arms)
        bets = Bets(
            jnp.int32(0), zeros, zeros, first_wealth(shape), jnp.zeros(shape, bool), zeros.astype("int32"), zeros == 0
        )
        state = state._replace(tally=changed(state.tally, scores=jnp.zeros((len(zeros), self.questions))), bets=bets)
        return state if self.truth is None or self.truth.order is None else self.in_order(state, self.truth.order)

    def in_order(self, state: State, order: Int[Numbers, " questions"]) -> State:
        if self.problem.weights is None:
            return state
        weights = take(self.problem.weights / self.problem.weights.max(), order)
        return state._replace(bets=state.bets._replace(weights=weights, masses=jnp.pad(jnp.cumsum(weights), (1, 0))))

    def tell(self, state: State, arm: Index, reward: Array, cost: Scalar) -> State:
        return self._caught_up(super().tell(state, arm, reward, cost))

    def refit(self, state: State, tally: Tally) -> State:
        return self._caught_up(super().refit(state, tally))

    def defended(self, state: State, luck: Luck) -> Answer:
        """The standings, and for the other arms their means on the questions that count."""
        return self.problem.query.answer(self.ranked_means(state.bets) + self.offsets(state.bets), None)

    def ranked_means(self, bets: Bets) -> PerArm:
        """The means, moved just enough for the cheaper of two arms that tie to come first."""
        places = ranks(-jnp.asarray(self.problem.prices)) / self.problem.arms
        return bets.means - self.problem.query.sign * POOL_TIE / 2 * places

    def is_exhausted(self, state: State) -> Flag | bool:
        return bool(self.problem.population) and state.bets.needed.any() & (state.bets.position == self.questions)

    def wanted(self, state: State) -> Arms | bool:
        return state.bets.needed if self.asks_in_groups else True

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
        awaited = state.bets.needed & (view.counts == state.bets.position)
        return awaited & (state.bets.position < self.questions), ranks(-view.costs)

    def verdict(self, state: State, view: Snapshot, running: Flag | bool = True) -> tuple[Verdict, State]:
        over = ~state.bets.needed.any() | (state.bets.position == (self.pool_size or -1))
        return Verdict(over & self.proven, over), state._replace(rule=self.rule.on_data(view, state.rule))

    def evidence(self, state: State, view: Snapshot) -> Evidence:
        """If the questions have weights, the tally's sums have to be weighted too."""
        bets = state.bets
        intervals = pool_intervals(view.weights, bets.mass(view.counts), view.tally.sums, self.pool_size, self.delta)
        return Evidence(jnp.zeros(()), jnp.full((), jnp.inf), bets.needed, intervals)

    def advance(self, bets: Bets, scores: Float[Array, "arms questions"], answered: Counts) -> Bets:
        """Take in every question that counts. Each arm has `answered` the first so many of the order."""

        def ready(bets: Bets) -> Flag:
            return bets.needed.any() & (~bets.needed | (answered > bets.position)).all()

        def take_in(bets: Bets) -> Bets:
            column = jnp.where(bets.needed, lax.dynamic_index_in_dim(scores, bets.position, 1, keepdims=False), 0)
            drawn, bars = bets.position.astype(column.dtype), self.bars()
            draws, average = self.payoffs(column, bets), self.payoffs(bets.means, bets)
            if bets.weights is not None:
                weight, usual = take(bets.weights, bets.position), bets.mass(bets.position) / jnp.maximum(drawn, 1)
                column, draws, average = weight * column, weighted(draws, bars, weight), weighted(average, bars, usual)
            wealth, certain = bet(bets.wealth, draws, drawn * average, bars, drawn, self.pool_size)
            proven = bets.proven | (certain | (wealth.sum(-1) * self.delta >= self.events())) & self.live_claims(bets)
            totals = bets.totals + (added := column - bets.excess)  # Kahan's sum
            excess = totals - bets.totals - added if totals.dtype == jnp.float32 else bets.excess
            bets = bets._replace(position=bets.position + 1, totals=totals, excess=excess, wealth=wealth, proven=proven)
            standings, needed = self.conclude(bets)
            return bets._replace(standings=standings, needed=needed)

        return lax.while_loop(ready, take_in, bets)

    def certain(self, bets: Bets, lows: PerArm, highs: PerArm) -> tuple[Flag, Answer]:
        """Whether one answer is right wherever the means lie between these ends, and which."""
        lows, highs, query = lows + self.offsets(bets), highs + self.offsets(bets), self.problem.query
        answer = query.answer((lows + highs) / 2, None)
        return least_slacks(query.pitfalls(answer, lows), lows, highs).min() > POOL_TIE, answer

    def _caught_up(self, state: State) -> State:
        """A driver that keeps the scores itself calls `advance` itself."""
        scores, answered = state.tally.scores, state.tally.counts
        return state if scores is None else state._replace(bets=self.advance(state.bets, scores, answered))
