"""Queries that compare the means with one another."""

import functools
import itertools
import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from cajax._base.checks import integer, not_negative, number
from cajax._base.tracing import is_traced
from cajax._numerics.select import argmax, first_true, largest, positions, ranks, take
from cajax._problem.pitfalls import Apart, Either, Overtake, Pitfalls
from cajax._problem.queries.base import Query, every, limit_pitfalls, require_two
from cajax._types import Answer, Flag, Index, Luck, Numbers, Real, Shape, Values

MOST_CANDIDATES = 70  # sets of m arms: enough for every choice among the four arms on each side of the cut


def tolerance(given: object) -> float | None:
    epsilon = None if given is None else not_negative("epsilon", given)
    return epsilon if is_traced(epsilon) or epsilon else None


def within(epsilon: Real, scores: Values) -> Bool[Array, " items"]:
    return scores - scores.max() + epsilon >= 0


def comes_within(epsilon: Real, sign: np.ndarray | int, which: Bool[Numbers, " items"]) -> Pitfalls:
    """An arm turns good only by coming within epsilon of every arm. They all share that list of rivals."""
    arms = every(len(which))
    return Apart(Overtake(arms[:, None, None], arms[None, None], -epsilon, sign), valid=which)


class BestArm(Query):
    """Which arm has the best mean? The answer is an index.

        arm i is right if mean[i] >= max(means) - epsilon

    Each other arm is a pitfall: that it overtakes the answer by epsilon.

    Args:
        epsilon: a tolerance, or None. With one, several arms may be right. A learner defends the one that is
            cheapest to certify, which need not be the best.
        direction: "max" or "min".
    """

    name = "best-arm"
    union_is_directed = True
    tie_advice = "give the query an epsilon, within which any arm will do, or ask for the top m"

    epsilon: Real | None = eqx.field(default=None, converter=tolerance)

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return argmax(means * self.sign, luck)

    def acceptable(self, means: Values) -> Bool[Array, " items"] | None:
        return None if self.epsilon is None else within(self.epsilon, means * self.sign)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Overtake(every(len(means)), answer, self.epsilon, self.sign, valid=positions(len(means)) != answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms - 1, 2

    def check(self, shape: Shape) -> None:
        require_two(self, shape[0])


class TopM(Query):
    """Which m arms have the best means? The answer is a mask.

        a set of m arms is right if mean[i] >= mean[j] - epsilon, for every i in it and every j outside

    So each of its arms is also within epsilon of the m-th best. Each such pair is a pitfall.

    Args:
        m: the size of the set.
        epsilon: a tolerance, or None. With one, several sets may be right. The cheapest to certify is sought among up
            to 70 that differ in the arms nearest to the cut, which is all of them unless more than four arms on one
            side of the cut are within epsilon of the other side.
        direction: "max" or "min".
    """

    name = "top-m"
    union_is_directed = True
    tie_advice = "choose another m, or give the query an epsilon"

    m: int = eqx.field(static=True)
    epsilon: Real | None = eqx.field(default=None, converter=tolerance)

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return largest(means * self.sign, self.m, luck)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        # Pair each arm of the smaller side with every arm, and mask that side out.
        arms = len(means)
        few_lead = 2 * self.m <= arms
        side = answer if few_lead else ~answer
        few, others = first_true(side, min(self.m, arms - self.m))[:, None], every(arms)[None]
        challenger, leader = (others, few) if few_lead else (few, others)
        return Overtake(challenger, leader, self.epsilon, self.sign, valid=~side)

    def is_right(self, answer: Answer, means: Values) -> Flag:
        if self.epsilon is None:
            return super().is_right(answer, means)
        scores = means * self.sign
        worst_inside, best_outside = jnp.where(answer, scores, jnp.inf).min(), jnp.where(answer, -jnp.inf, scores).max()
        return (answer.sum() == self.m) & (worst_inside - best_outside + self.epsilon >= 0)

    def count_candidates(self, means: Values) -> int:
        return 0 if self.epsilon is None else len(_choices_at_the_cut(self.m, len(means))[1])

    def candidate_at(self, means: Values, number: Index) -> Answer:
        first, choices = _choices_at_the_cut(self.m, len(means))
        # Arms before the first that is in question are in, and those after the last are out.
        by_place = jnp.pad(take(choices, number), 1, constant_values=(True, False))
        return by_place[jnp.clip(ranks(means * self.sign) - first + 1, 0, len(by_place) - 1)]

    def union(self, arms: int) -> tuple[int, int]:
        return self.m * (arms - self.m), 2

    def check(self, shape: Shape) -> None:
        limit_pitfalls(self, integer("m", self.m, 1, shape[0] - 1) * (shape[0] - self.m))


@functools.cache
def _choices_at_the_cut(m: int, arms: int) -> tuple[int, np.ndarray]:
    """The first place in the ranking that is in question, and a mask of the places from there for each candidate."""
    above = below = 1
    for _ in range(MOST_CANDIDATES):
        above += above < m and math.comb(above + below + 1, below) <= MOST_CANDIDATES
        below += below < arms - m and math.comb(above + below + 1, above) <= MOST_CANDIDATES
    places = np.arange(above + below)
    return m - above, np.array([np.isin(places, chosen) for chosen in itertools.combinations(places, above)])


class Ranking(Query):
    """What is the order of all the arms? The answer is their indices, best first.

    Each pair of neighbours in that order is a pitfall: that they change places.

    Args:
        direction: "max" or "min".
    """

    name = "ranking"
    union_is_directed = True

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        places, arms = ranks(means * self.sign, luck), positions(len(means))
        return jnp.where(places[:, None] == arms, arms[:, None], 0).sum(0, dtype=jnp.int32)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Overtake(answer[1:], answer[:-1], None, self.sign)

    def union(self, arms: int) -> tuple[int, int]:
        return arms * (arms - 1) // 2, 2

    def check(self, shape: Shape) -> None:
        require_two(self, shape[0])
        limit_pitfalls(self, shape[0] ** 2)


class AllGood(Query):
    """Which arms are nearly as good as the best? The answer is a mask.

        answer[k] = mean[k] >= max(means) - epsilon

    A good arm is wrong if one other passes it by epsilon, and a bad one if it comes within epsilon of all the others.

    Args:
        epsilon: how far behind a good arm may be.
        direction: "max" or "min".
    """

    name = "all-good"
    tie_advice = "choose another epsilon"

    epsilon: Real = eqx.field(converter=lambda epsilon: number("epsilon", epsilon, 0))

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return within(self.epsilon, means * self.sign)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        distinct = arms[:, None] != arms
        falls = Overtake(arms[None], arms[:, None], self.epsilon, self.sign, valid=answer[:, None] & distinct)
        return Either((falls, comes_within(self.epsilon, self.sign, ~answer)))

    def check(self, shape: Shape) -> None:
        require_two(self, shape[0])
        limit_pitfalls(self, shape[0] ** 2)
