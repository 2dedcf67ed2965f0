"""The races for the best arm, for the top m, and for a verdict on each arm."""

from typing import cast

import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._base.errors import InputError
from cajax._base.named import behaves_as
from cajax._base.types import PerArm, Real
from cajax._learning.procedures.base import Arms
from cajax._learning.procedures.race import Bets, Race, Standings
from cajax._learning.rules import Rule
from cajax._learning.stops import FixedBudget, Mixture, Stop
from cajax._numerics.select import argmax, largest, take
from cajax._problem.instance import Truth
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, BestArm, Query, Threshold, TopM


def _oriented(query: Query, scores: PerArm) -> PerArm:
    """Larger is better."""
    return scores if query.sign > 0 else 1 - scores


def _leads(ahead: Array, behind: Array) -> Array:
    """A difference of scores, as a payoff."""
    return (1 + ahead - behind) / 2


def _bar(margin: Real) -> Real:
    """That of the claim that one arm is ahead of another, or less than `margin` behind."""
    return (1 - margin) / 2


class BestRace(Race):
    """Row 0 claims, of each arm, that it is behind whichever arm was leading at each question.

    The best arm is behind no other, so one bet covers all its rivals, with no union bound. With an epsilon, a further
    row for each arm claims that it is within that of each other.
    """

    @property
    def query(self) -> BestArm:
        return cast(BestArm, self.problem.query)

    def payoffs(self, scores: PerArm, bets: Bets) -> Float[Array, "rows arms"]:
        totals, scores = self._totals(bets), _oriented(self.query, scores)
        leaders = totals == totals.max()
        leading = (jnp.where(leaders, scores, 0).sum() / leaders.sum())[None]
        return _leads((leading if self.query.epsilon is None else jnp.concatenate([leading, scores]))[:, None], scores)

    def bars(self) -> Float[Array, "rows arms"]:
        return self._by_row(_bar(0.0), _bar(0.0 if self.query.epsilon is None else self.query.epsilon))

    def events(self) -> Real:
        return self._by_row(2.0, 2.0 * (self.problem.arms - 1)) if self._has_epsilon else 1.0

    def conclude(self, bets: Bets) -> tuple[Standings, Arms]:
        left = bets.needed & ~bets.proven[0]
        decided = left.sum() == 1
        if self._has_epsilon:
            leader = argmax(self._totals(bets._replace(needed=left)), None)
            decided |= (take(bets.proven[1:], leader) | ~left).all()
        return jnp.where(left, 0, -1).astype(jnp.int32), left & ~decided

    @property
    def _has_epsilon(self) -> bool:
        return self.query.epsilon is not None

    def _totals(self, bets: Bets) -> PerArm:
        return jnp.where(bets.needed, self.query.sign * bets.totals, -jnp.inf)

    def _by_row(self, first: Real, others: Real) -> Float[Array, "rows arms"]:
        return jnp.full((1 + self.problem.arms * self._has_epsilon, self.problem.arms), others, float).at[0].set(first)


class TopRace(Race):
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
        chosen = largest(self.query.sign * bets.totals + standings * 2.0 * self.questions, self.query.m, None)
        in_doubt = (left & chosen)[:, None] & (left & ~chosen) & ~bets.proven[-1]
        return standings, left & in_doubt.any()


class EachRace(Race):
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

    def _sides(self) -> list[Pitfalls]:
        zeros = jnp.zeros(self.problem.arms)
        return [self.problem.query.pitfalls(jnp.full(len(zeros), inside), zeros) for inside in (True, False)]

    def _range(self) -> tuple[Array, float]:
        """The least that each slack can be, and how much more. It rises with one score, falls with one, or both."""
        sides, zeros = self._sides(), jnp.zeros(self.problem.arms)
        if sides[0].compares_pairs:
            return jnp.stack([side.slack(zeros) for side in sides]) - 1, 2.0
        return jnp.stack([jnp.minimum(side.slack(zeros), side.slack(zeros + 1)) for side in sides]), 1.0


_RACES: dict[type[Query], type[Race]] = {BestArm: BestRace, TopM: TopRace, Threshold: EachRace, BeatsControl: EachRace}


def race_for(problem: Problem, rule: Rule, stop: Stop, truth: Truth | None) -> Race:
    if not behaves_as(stop, Mixture, FixedBudget):
        fault = f"a pool of questions is drawn without replacement, so its stop is mixture or none, not {stop.name}"
        raise InputError(fault)
    for query, race in _RACES.items():
        if behaves_as(problem.query, query):
            return race(problem, rule, stop, truth)
    names = ", ".join(query.name for query in _RACES)
    raise InputError(f"a pool of questions takes the queries {names}, and not {problem.query.name}")
