"""Queries about what the arms cost to use, which is known in advance."""

import dataclasses
from typing import Self, cast

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Bool

from cajax._base.checks import number, number_array
from cajax._errors import InputError
from cajax._numerics.select import argmax, positions, take
from cajax._problem.pitfalls import Apart, Either, Overtake, Pitfalls
from cajax._problem.queries.base import Query, every, limit_pitfalls, require_two
from cajax._problem.queries.orders import comes_within, within
from cajax._types import Answer, Luck, Numbers, Real, Shape, Values


class PricedQuery(Query):
    """Unless it has `prices` of its own, a problem gives it the arms' costs."""

    prices: Numbers | None = eqx.field(
        default=None, kw_only=True, converter=lambda given: None if given is None else number_array("prices", given, 1)
    )

    def at(self, costs: Numbers | None) -> Self:
        """The same query, with these costs for its prices if it has none."""
        if self.prices is None and costs is None:
            raise InputError(f"query {self.name} needs prices of its own here, since its items have no fixed costs")
        return dataclasses.replace(self, prices=costs) if self.prices is None else self

    def check(self, shape: Shape) -> None:
        require_two(self, shape[0])
        limit_pitfalls(self, shape[0] ** 2)
        if len(self._prices) != shape[0]:
            raise InputError(f"prices has {len(self._prices)} entries for {shape[0]} arms")

    @property
    def _prices(self) -> Numbers:
        return cast(Numbers, self.prices)


class CheapestGood(PricedQuery):
    """Which is the cheapest arm that is nearly as good as the best? The answer is an index.

        arm i is right if mean[i] >= max(means) - epsilon, and that holds for no cheaper arm

    The answer is wrong if some arm passes it by epsilon, or a cheaper one comes within epsilon of all the others.

    Args:
        epsilon: how far behind the best a good arm may be.
        prices: one for each arm, if using it costs something else than measuring it. They may be 0.
        direction: "max" or "min".

    Examples:
        >>> from cajax import make_instance
        >>> make_instance("bernoulli", means=[0.5, 0.7, 0.72], costs=[1, 5, 40], query=CheapestGood(0.05)).answer
        1
    """

    name = "cheapest-good"
    tie_advice = "choose another epsilon"

    epsilon: Real = eqx.field(converter=lambda epsilon: number("epsilon", epsilon, 0))

    def acceptable(self, means: Values) -> Bool[Array, " items"]:
        good = within(self.epsilon, means * self.sign)
        return good & (self._prices == jnp.where(good, self._prices, jnp.inf).min())

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        merits = means * self.sign
        return argmax(jnp.where(self.acceptable(means) | (merits == -jnp.inf).all(), merits, -jnp.inf), luck)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        falls = Overtake(arms, answer, self.epsilon, self.sign, valid=positions(len(means)) != answer)
        cheaper = self._prices < take(self._prices, answer)
        return Either((falls, comes_within(self.epsilon, self.sign, cheaper)))


class PriceFront(PricedQuery):
    """Which arms are worth their price, as they beat every cheaper one? The answer is a mask.

        answer[k] = mean[k] > mean[j] for every j with price[j] < price[k]

    An arm of the front is wrong if one cheaper arm passes it, and one outside if it passes them all.

    Args:
        prices: one for each arm, if using it costs something else than measuring it. They may be 0.
        direction: "max" or "min".

    Examples:
        >>> from cajax import make_instance
        >>> make_instance("bernoulli", means=[0.5, 0.4, 0.7], costs=[1, 5, 40], query=PriceFront()).answer
        [0, 2]
    """

    name = "price-front"

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        scores = means * self.sign
        return ((scores[:, None] > scores) | ~self._cheaper).all(1)

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        falls = Overtake(arms[None], arms[:, None], None, self.sign, valid=answer[:, None] & self._cheaper)
        rises = Overtake(arms[:, None, None], arms[None, None], None, self.sign, valid=self._cheaper[:, None])
        return Either((falls, Apart(rises, valid=~answer)))

    def check_means(self, means: Numbers) -> None:
        if not self._cheaper.any():
            raise InputError(f"all the prices are equal, so query {self.name} has nothing to find out")

    @property
    def _cheaper(self) -> Bool[Numbers, "items items"]:
        """In each arm's row, those that cost less."""
        return self._prices < self._prices[:, None]
