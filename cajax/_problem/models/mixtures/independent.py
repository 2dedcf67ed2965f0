"""Mixture tests for independent arms. Each gives every pitfall's margin, which is positive once it is refuted.

A margin is the pitfall's rate, less the mixture's price for not knowing the best bets in advance, less
log(events / delta). docs/proofs.md derives each price.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import TYPE_CHECKING, cast

import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import PerArm, PerPitfall, Real
from cajax._numerics.select import take
from cajax._problem.families import Bernoulli, Gaussian, Poisson
from cajax._problem.models.mixtures.tilts import tilt_price
from cajax._problem.models.transport import Shift
from cajax._problem.pitfalls import Pitfalls

if TYPE_CHECKING:
    from cajax._problem.models.independent import Independent
    from cajax._problem.models.scores import SteadyScores
    from cajax._problem.view import Snapshot, View

EDGE_SHARE = 0.03  # of delta, for a test that still works when a margin leaves one arm on an edge of the family
STEADY_SHARE = 0.2  # of delta, for the test that gains from a small variance
# For any family: a Cauchy prior on the log of the KL that is bet on, and the chance of making no bet.
KL_CENTRE, KL_SPREAD, NO_BET = -5.0, 3.0, 0.05


def independent_margins(view: Snapshot, delta: Real, costs: PerArm) -> PerPitfall:
    """For pitfalls that are pairs or levels."""
    family, log_odds = view.problem.model.family, _directed_log_odds(view, delta)
    if isinstance(family, Gaussian):
        return _by_tilts(view, costs) - log_odds
    if not isinstance(family, Bernoulli | Poisson):
        return _by_kls(view, costs) - log_odds
    plain = view.rates - _coin_prices(view) if isinstance(family, Bernoulli) else _by_kls(view, costs)
    return jnp.maximum(_by_tilts(view, costs) + math.log(1 - EDGE_SHARE), plain + math.log(EDGE_SHARE)) - log_odds


def score_margins(view: Snapshot, delta: Real, costs: PerArm) -> PerPitfall:
    """For any rewards from 0 to 1, and any pitfalls: the better of taking them for coins, and using their variance."""
    model = cast("SteadyScores", view.problem.model)
    coins = model.seen_as(view, model.family, jnp.ones_like(view.weights))

    def best_rates(arms: int, log_odds: Array) -> tuple[PerPitfall, Array]:
        level = model.family.deviation_bound(arms, view.weights.sum() + model.arms, log_odds)
        steady = model.seen_as(view, Gaussian(), model.cautious_variances(view.tally, level))
        return jnp.maximum(coins.rates, steady.rates), level

    if not all(kind.half_space for kind in view.pitfalls.kinds):
        events, arms = view.problem.query.union(model.arms)
        return jnp.subtract(*best_rates(arms, math.log(events) - jnp.log(delta)))
    log_odds = _directed_log_odds(view, delta)
    steady_odds = log_odds - math.log(STEADY_SHARE)
    by_variance = best_rates(2, steady_odds)[0] - _coin_prices(coins) - steady_odds
    return jnp.maximum(_by_tilts(coins, costs) + math.log(1 - STEADY_SHARE) - log_odds, by_variance)


def kl_price(rates: Array, pulls: Array) -> Array:
    """What one arm's mixture over the KL to bet on gives up, while its own deviation is at most the rate."""
    rates = jnp.minimum(rates, 1e30)
    standardised = (jnp.log(rates / jnp.maximum(pulls, 1)) - KL_CENTRE) / KL_SPREAD
    density = 1 / (math.pi * KL_SPREAD * (1 + standardised**2))
    return -jnp.log(jnp.minimum((1 - NO_BET) * density / rates, NO_BET))


def _by_tilts(view: View, costs: PerArm) -> PerPitfall:
    return _less_price(view, costs, functools.partial(tilt_price, view.problem.model.family))


def _by_kls(view: View, costs: PerArm) -> PerPitfall:
    return _less_price(view, costs, lambda rates, shifts: _total([kl_price(rates, shift.pulls) for shift in shifts]))


def _coin_prices(view: View) -> PerPitfall:
    """What the Beta(1/2, 1/2) mixture gives up on each pitfall's arms."""
    prices = jnp.log(2 * jnp.sqrt(jnp.maximum(view.weights, 1)))
    return view.pitfalls.flat(lambda kind: _total([take(prices, arms) for arms in kind.comparisons[0].compared]), 0)


def _less_price(view: View, costs: PerArm, price: Callable[[PerPitfall, list[Shift]], PerPitfall]) -> PerPitfall:
    """Each rate less a price, which is a function of the pitfall's rate and of the shifts that bring it about."""
    model, values = cast("Independent", view.problem.model), view.values

    def evidence(kind: Pitfalls) -> PerPitfall:
        rates = kind.rates(model.distances(view.belief, view.weights, kind), values)
        result = rates - price(rates, model.shifts(view.belief, view.weights, costs, kind))
        return jnp.where(rates == jnp.inf, jnp.inf, jnp.where((rates > 0) & ~jnp.isnan(result), result, -jnp.inf))

    return view.pitfalls.flat(evidence, jnp.inf)


def _directed_log_odds(view: View, delta: Real) -> Array:
    events = view.problem.query.union(len(view.values))[0]
    if not view.problem.query.union_is_directed:  # each mean may be too high or too low, and so may each difference
        size, kinds = view.values.size, {kind.compares_pairs for kind in view.pitfalls.kinds}
        events = sum(size * (size - 1) if pairs else 2 * size for pairs in kinds)
    return math.log(events) - jnp.log(delta)


def _total(terms: list[Array]) -> Array:
    return functools.reduce(jnp.add, terms)
