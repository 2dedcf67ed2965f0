"""The race of a pool for each query that it takes."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from cajax._base.types import Answer, Luck, PerArm, Real
from cajax._learning.procedures.base import Arms, State
from cajax._learning.procedures.pool_race import FAR, Bets, PoolRace, Standings
from cajax._numerics.select import argmax, largest, one_hot, take
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.queries import BeatsControl, BestArm, CheapestGood, PriceFront, Query, Threshold, TopM


def _oriented(query: Query, scores: PerArm) -> PerArm:
    """Larger is better."""
    return scores if query.sign > 0 else 1 - scores


def _leads(ahead: Array, behind: Array) -> Array:
    """A difference of scores, as a payoff."""
    return (1 + ahead - behind) / 2


def _bar(margin: Real) -> Real:
    """That of the claim that one arm is ahead of another, or less than `margin` behind."""
    return (1 - margin) / 2


def _against_the_leader(query: Query, scores: PerArm, bets: Bets, and_each: bool) -> Float[Array, "rows arms"]:
    """In row 0, the lead over each arm of those that have led so far; and then, if asked, that of every arm."""
    totals, scores = jnp.where(bets.needed, query.sign * bets.totals, -jnp.inf), _oriented(query, scores)
    leaders = totals == totals.max()
    leading = (jnp.where(leaders, scores, 0).sum() / leaders.sum())[None]
    return _leads((jnp.concatenate([leading, scores]) if and_each else leading)[:, None], scores)


class BestRace(PoolRace):
    """Row 0 claims, of each arm, that it is behind whichever arm was leading at each question.

    The best arm is behind no other, so one bet covers all its rivals, with no union bound. With an epsilon, a further
    row for each arm claims that it is within that of each other.
    """

    @property
    def query(self) -> BestArm:
        return cast(BestArm, self.problem.query)

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "rows arms"]:
        return _against_the_leader(self.query, scores, bets, self._has_epsilon)

    def bars(self) -> Float[Array, "rows arms"]:
        return self._by_row(_bar(0.0), _bar(0.0 if self.query.epsilon is None else self.query.epsilon))

    def events(self) -> Real:
        return self._by_row(2.0, 2.0 * (self.problem.arms - 1)) if self._has_epsilon else 1.0

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        left = bets.needed & ~bets.proven[0]
        decided = left.sum() == 1
        if self._has_epsilon:
            leader = argmax(jnp.where(left, self.query.sign * self.ranked_means(bets), -jnp.inf), None)
            decided |= (take(bets.proven[1:], leader) | ~left | one_hot(leader, len(left))).all()
        return jnp.where(left, 0, -1).astype(jnp.int32), left & ~decided

    @property
    def _has_epsilon(self) -> bool:
        return self.query.epsilon is not None

    def _by_row(self, first: Real, others: Real) -> Float[Array, "rows arms"]:
        return jnp.full((1 + self.problem.arms * self._has_epsilon, self.problem.arms), others, float).at[0].set(first)


class TopRace(PoolRace):
    """It claims, of each two arms, that the first is ahead; and with an epsilon, also that it is within that."""

    @property
    def query(self) -> TopM:
        return cast(TopM, self.problem.query)

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "margins arms arms"]:
        scores = _oriented(self.query, scores)
        return jnp.broadcast_to(_leads(scores[:, None], scores), self.bars().shape)

    def bars(self) -> Float[Array, "margins arms arms"]:
        margins = [0.0] if self.query.epsilon is None else [0.0, self.query.epsilon]
        return jnp.stack([jnp.full((self.problem.arms, self.problem.arms), _bar(margin), float) for margin in margins])

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        left, seats = bets.needed, self.query.m - (bets.standings > 0).sum()
        beats = bets.proven[0] & left[:, None] & left
        wins, loses = beats.sum(1) >= left.sum() - seats, beats.sum(0) >= seats
        standings = jnp.where(left & wins, 1, jnp.where(left & loses, -1, bets.standings)).astype(jnp.int32)

        left = standings == 0
        chosen = largest(self.query.sign * self.ranked_means(bets) + standings * FAR, self.query.m, None)
        in_doubt = (left & chosen)[:, None] & (left & ~chosen) & ~bets.proven[-1]
        return standings, left & in_doubt.any()


class EachRace(PoolRace):
    """For a query whose answer is a mask with one pitfall for each arm. It claims each arm's slack to be positive:
    in row 0 were the arm in the answer, and in row 1 were it out.
    """

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "2 arms"]:
        least, span = self._range()
        return (jnp.stack([side.slack(scores) for side in self._sides()]) - least) / span

    def bars(self) -> Float[Array, "2 arms"]:
        least, span = self._range()
        return -least / span

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        side = self._sides()[0]
        asked = jnp.broadcast_to(side.valid, (self.problem.arms,)) & (bets.standings == 0)
        standings = jnp.where(asked & bets.proven[0], 1, jnp.where(asked & bets.proven[1], -1, bets.standings))
        return standings.astype(jnp.int32), side.involved(asked & (standings == 0), self.problem.arms)

    def lasting(self, standings: Standings) -> Standings:
        return standings

    def ranked_means(self, bets: Bets) -> PerArm:
        return bets.means  # the arms do not compete

    def _sides(self) -> list[Pitfalls]:
        zeros = jnp.zeros(self.problem.arms)
        return [self.problem.query.pitfalls(jnp.full(len(zeros), inside), zeros) for inside in (True, False)]

    def _range(self) -> tuple[Array, float]:
        """The least that each slack can be, and how much more. It rises with one score, falls with one, or both."""
        sides, zeros = self._sides(), jnp.zeros(self.problem.arms)
        if sides[0].compares_pairs:
            return jnp.stack([side.slack(zeros) for side in sides]) - 1, 2.0
        return jnp.stack([jnp.minimum(side.slack(zeros), side.slack(zeros + 1)) for side in sides]), 1.0


class CheapestRace(PoolRace):
    """It claims of each arm: in row 0, that it is behind the leader by more than epsilon, so it is not good; in row 1,
    that it is behind at all, so no other need be compared with it; and in a row of its own, that it is within epsilon
    of each other arm.
    """

    @property
    def query(self) -> CheapestGood:
        return cast(CheapestGood, self.problem.query)

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "rows arms"]:
        leads = _against_the_leader(self.query, scores, bets, True)
        return jnp.concatenate([leads[:1], leads])

    def bars(self) -> Float[Array, "rows arms"]:
        return self._by_row(_bar(-self.query.epsilon), _bar(0.0), _bar(self.query.epsilon))

    def events(self) -> Real:
        return self._by_row(3.0, 3.0, 3.0 * (self.problem.arms - 1))

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        prices, itself = jnp.asarray(self.query.prices), jnp.eye(self.problem.arms, dtype=bool)
        may_be_good, may_be_best = bets.needed & ~bets.proven[0], bets.needed & ~bets.proven[1]
        good = may_be_good & (bets.proven[2:] | ~may_be_best | itself).all(1)
        candidates = may_be_good & (prices <= jnp.where(good, prices, jnp.inf).min())
        wins = candidates & (good | (candidates.sum() == 1)) & (prices == jnp.where(candidates, prices, jnp.inf).min())
        left = candidates | may_be_best
        return jnp.where(wins, 1, jnp.where(left, 0, -1)).astype(jnp.int32), left & ~wins.any()

    def lasting(self, standings: Standings) -> Standings:
        return 0 * standings  # a better arm may make a good one bad

    def _by_row(self, first: Real, second: Real, others: Real) -> Float[Array, "rows arms"]:
        return jnp.full((2 + self.problem.arms, self.problem.arms), others, float).at[0].set(first).at[1].set(second)


class FrontRace(PoolRace):
    """It claims, of each two arms, that the first is ahead. One that a cheaper arm has beaten need not be beaten."""

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "arms arms"]:
        scores = _oriented(self.problem.query, scores)
        return _leads(scores[:, None], scores)

    def bars(self) -> Float[Array, "arms arms"]:
        return jnp.full((self.problem.arms, self.problem.arms), _bar(0.0), float)

    def events(self) -> Real:
        return self.problem.arms * (self.problem.arms - 1) / 2

    def live_claims(self, bets: Bets) -> Bool[Array, "arms arms"]:
        return bets.needed[:, None] & bets.needed

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        cheaper, undecided = cast(PriceFront, self.problem.query)._cheaper, bets.standings == 0
        standings = jnp.where(undecided & (cheaper & bets.proven.T).any(1), -1, bets.standings)
        to_beat = (standings == 0)[:, None] & cheaper & (standings >= 0) & ~bets.proven
        standings = jnp.where((standings == 0) & ~to_beat.any(1), 1, standings)
        return standings.astype(jnp.int32), to_beat.any(1) | to_beat.any(0)

    def offsets(self, bets: Bets) -> PerArm:
        return super().offsets(bets) * (bets.standings < 0)

    def defended(self, state: State, luck: Luck) -> Answer:
        query, bets = self.problem.query, state.bets
        leading = query.answer(jnp.where(bets.needed, self.ranked_means(bets), -query.sign * FAR), None)
        return jnp.where(bets.standings == 0, leading, bets.standings > 0)


POOL_RACES: dict[type[Query], type[PoolRace]] = {
    BestArm: BestRace,
    TopM: TopRace,
    Threshold: EachRace,
    BeatsControl: EachRace,
    CheapestGood: CheapestRace,
    PriceFront: FrontRace,
}
