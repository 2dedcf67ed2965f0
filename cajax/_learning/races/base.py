"""What every race provides. docs/pools.md has the method and its proof."""

import abc
from typing import NamedTuple

import equinox as eqx
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cajax._base.types import Answer, Counts, Flag, Index, PerArm, Real
from cajax._learning.races.betting import bet, first_wealth
from cajax._numerics.select import argmin
from cajax._problem.queries import Query

Standings = Int[Array, " arms"]  # 1 for an arm that is proven to be in the answer, -1 for one that is out, or 0


class RaceState(NamedTuple):
    """It is a function of the scores on the first `position` questions, whenever and in whatever order they came."""

    position: Index
    totals: PerArm
    excess: PerArm  # what float32's rounding has added to them, which would otherwise grow with the questions
    wealth: Float[Array, "*claims stakes"]
    proven: Bool[Array, "*claims"]
    standings: Standings
    needed: Bool[Array, " arms"]  # the arms that have to answer the next question; none once it is decided


class Race(eqx.Module):
    """A question counts once all the arms that are still needed have answered it.

    A *claim* says that some payoff, from 0 to 1 and affine in a question's scores, has a mean over the pool that is
    above a bar. It is proven when the wealth from betting on it reaches its odds.
    """

    query: Query
    arms: int = eqx.field(static=True)
    questions: int = eqx.field(static=True)
    delta: Real

    @abc.abstractmethod
    def payoffs(self, scores: PerArm, state: RaceState) -> Float[Array, "*claims"]: ...

    @abc.abstractmethod
    def bars(self) -> Float[Array, "*claims"]: ...

    @abc.abstractmethod
    def events(self) -> Real:
        """For each claim, delta over the chance that it may have of being proven though false."""

    @abc.abstractmethod
    def conclude(self, state: RaceState) -> tuple[Standings, Bool[Array, " arms"]]:
        """What the proven claims say: the standings, and the arms that are still needed."""

    def init(self) -> RaceState:
        shape, zeros = self.bars().shape, jnp.zeros(self.arms)
        everyone = jnp.ones(self.arms, bool)
        return RaceState(
            jnp.int32(0), zeros, zeros, first_wealth(shape), jnp.zeros(shape, bool), zeros.astype("int32"), everyone
        )

    def advance(self, state: RaceState, scores: Float[Array, "arms questions"], answered: Counts) -> RaceState:
        """Take in every question that counts. Each arm has `answered` the first so many of the order."""

        def ready(state: RaceState) -> Flag:
            return state.needed.any() & (~state.needed | (answered > state.position)).all()

        def take_in(state: RaceState) -> RaceState:
            column = lax.dynamic_index_in_dim(scores, state.position, 1, keepdims=False)
            column, drawn = jnp.where(state.needed, column, 0), state.position.astype(column.dtype)
            sums = drawn * self.payoffs(state.totals / jnp.maximum(drawn, 1), state)
            wealth, certain = bet(state.wealth, self.payoffs(column, state), sums, self.bars(), drawn, self.questions)
            proven = state.proven | certain | (wealth.sum(-1) * self.delta >= self.events())
            totals = state.totals + (added := column - state.excess)  # Kahan's sum
            excess = totals - state.totals - added if totals.dtype == jnp.float32 else state.excess
            state = state._replace(
                position=state.position + 1, totals=totals, excess=excess, wealth=wealth, proven=proven
            )
            standings, needed = self.conclude(state)
            return state._replace(standings=standings, needed=needed & (state.position < self.questions))

        return lax.while_loop(ready, take_in, state)

    def answer(self, state: RaceState) -> Answer:
        """The standings, and for the other arms their means on the questions that count."""
        settled = state.standings * self.query.sign * 10.0  # past any score, with any margin
        return self.query.answer(state.totals / jnp.maximum(state.position, 1) + settled, None)

    def next_arm(self, state: RaceState, asked: Counts, prices: PerArm, allowed: Bool[Array, " arms"]) -> Index:
        """The cheapest arm that the next question waits for; -1 if none is `allowed`.

        When all are asked, a batch runs ahead. That is wasted on an arm that drops out, so cheap arms go furthest.
        """
        ahead = jnp.maximum(asked - state.position, 0)
        candidates, roots = state.needed & allowed, jnp.sqrt(prices / prices.max())
        return jnp.where(candidates.any(), argmin(jnp.where(candidates, (ahead + 1e-3) * roots, jnp.inf), None), -1)

    def oriented(self, scores: PerArm) -> PerArm:
        """Larger is better."""
        return scores if self.query.sign > 0 else 1 - scores
