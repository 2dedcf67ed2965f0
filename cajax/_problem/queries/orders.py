"""Queries that compare the means with one another."""

from typing import Any

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from cajax._base.checks import InputError, integer, number
from cajax._base.types import Answer, Luck, Values
from cajax._numerics.select import argmax, first_true, largest, positions, ranks
from cajax._problem.pitfalls import Either, Overtake, Pitfalls, Together
from cajax._problem.queries.base import Query, every, limit_pitfalls, require_two


def _tolerance(epsilon: Any) -> float | None:
    if epsilon is not None and number("epsilon", epsilon) < 0:
        raise InputError(f"epsilon must not be negative, got {epsilon:g}")
    return float(epsilon) if epsilon else None


def _within(epsilon: Any, scores: Values) -> Bool[Array, " items"]:
    return scores - scores.max() + epsilon >= 0


class BestArm(Query):
    """Which arm has the best mean? With `epsilon`, any arm within that of the best is a right answer."""

    name = "best-arm"
    tie_advice = "give the query an epsilon, within which any arm will do, or ask for the top m"

    epsilon: Any = eqx.field(default=None, converter=_tolerance)

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return argmax(self.sign * means, luck)

    def acceptable(self, means: Values) -> Bool[Array, " items"] | None:
        return None if self.epsilon is None else _within(self.epsilon, self.sign * means)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Overtake(every(len(means)), answer, self.epsilon, self.sign, valid=positions(len(means)) != answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms - 1, 2

    def check(self, shape: tuple[int, ...]) -> None:
        require_two(self, shape[0])


class TopM(Query):
    """Which `m` arms have the best means?"""

    name = "top-m"
    tie_advice = "choose another m"

    m: int = eqx.field(static=True)

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return largest(self.sign * means, self.m, luck)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        # Pair each arm of the smaller side with every arm, and mask that side out.
        arms = len(means)
        few_lead = 2 * self.m <= arms
        side = answer if few_lead else ~answer
        few, others = first_true(side, min(self.m, arms - self.m))[:, None], every(arms)[None]
        challenger, leader = (others, few) if few_lead else (few, others)
        return Overtake(challenger, leader, None, self.sign, valid=~side)

    def union(self, arms: int) -> tuple[int, int]:
        return self.m * (arms - self.m), 2

    def check(self, shape: tuple[int, ...]) -> None:
        limit_pitfalls(self, integer("m", self.m, 1, shape[0] - 1) * (shape[0] - self.m))


class Ranking(Query):
    """What is the order of all the arms, best first?"""

    name = "ranking"

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        places, arms = ranks(self.sign * means, luck), positions(len(means))
        return jnp.where(places[:, None] == arms, arms[:, None], 0).sum(0, dtype=jnp.int32)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Overtake(answer[1:], answer[:-1], None, self.sign)

    def union(self, arms: int) -> tuple[int, int]:
        return arms * (arms - 1) // 2, 2

    def check(self, shape: tuple[int, ...]) -> None:
        require_two(self, shape[0])
        limit_pitfalls(self, shape[0] ** 2)


class AllGood(Query):
    """Which arms have a mean within `epsilon` of the best?"""

    name = "all-good"
    tie_advice = "choose another epsilon"

    epsilon: Any = eqx.field(converter=lambda epsilon: number("epsilon", epsilon, 0))

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return _within(self.epsilon, self.sign * means)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        distinct = arms[:, None] != arms
        falls = Overtake(arms[None], arms[:, None], self.epsilon, self.sign, valid=answer[:, None] & distinct)
        # A bad arm turns good only by coming within epsilon of every arm. All bad arms share that list of rivals.
        rises = Overtake(arms[:, None, None], arms[None, None], -self.epsilon, self.sign)
        return Either((falls, Together(rises, valid=~answer)))

    def check(self, shape: tuple[int, ...]) -> None:
        require_two(self, shape[0])
        limit_pitfalls(self, shape[0] ** 2)
