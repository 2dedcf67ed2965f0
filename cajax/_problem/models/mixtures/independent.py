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

from cajax._base.tracing import changed
from cajax._numerics.select import take
from cajax._problem.families import Bernoulli, Gaussian, Poisson
from cajax._problem.models.mixtures import directed_log_odds
from cajax._problem.models.mixtures.subsets import any_set, subset_margins
from cajax._problem.models.mixtures.tilts import kl_price, tilt_price
from cajax._problem.models.transport import Shift
from cajax._problem.pitfalls import Pitfalls
from cajax._types import PerArm, PerPitfall, Real

if TYPE_CHECKING:
    from cajax._problem.models.independent import Independent
    from cajax._problem.models.variances import SteadyScores
    from cajax._problem.view import Snapshot, View

EDGE_SHARE = 0.03  # of delta, for a test that still works when a margin leaves one arm on an edge of the family
STEADY_SHARE = 0.2  # of delta, for the test that gains from a small variance


def independent_margins(view: Snapshot, delta: Real, costs: PerArm) -> PerPitfall:
    """Pairs and levels of single rewards have a test of their own, which is sharper and quicker than that over sets."""
    if view.problem.model.reward_shape:
        tests = [subset_margins(view, view.theta, kind, -jnp.log(delta), any_set) for kind in view.pitfalls.kinds]
        return jnp.concatenate(tests)
    of_pairs, of_sets = directed_log_odds(view, delta)

    def margins(kind: Pitfalls) -> PerPitfall:
        if kind.half_space is None:
            return subset_margins(view, view.theta, kind, of_sets, any_set)
        return _pair_evidence(changed(view, _shortlist=kind) if len(kinds) > 1 else view, costs) - of_pairs

    return jnp.concatenate(list(map(margins, kinds := view.pitfalls.kinds)))


def _pair_evidence(view: Snapshot, costs: PerArm) -> PerPitfall:
    family = view.problem.model.family
    if isinstance(family, Gaussian):
        return _by_tilts(view, costs)
    if not isinstance(family, Bernoulli | Poisson):
        return _by_kls(view, costs)
    plain = view.rates - _coin_prices(view) if isinstance(family, Bernoulli) else _by_kls(view, costs)
    return jnp.maximum(_by_tilts(view, costs) + math.log(1 - EDGE_SHARE), plain + math.log(EDGE_SHARE))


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
        by_variance = jnp.subtract(*best_rates(arms, math.log(events / STEADY_SHARE) - jnp.log(delta)))
        return jnp.maximum(independent_margins(coins, (1 - STEADY_SHARE) * delta, costs), by_variance)
    log_odds, _ = directed_log_odds(view, delta)
    steady_odds = log_odds - math.log(STEADY_SHARE)
    by_variance = best_rates(2, steady_odds)[0] - _coin_prices(coins) - steady_odds
    return jnp.maximum(_by_tilts(coins, costs) + math.log(1 - STEADY_SHARE) - log_odds, by_variance)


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


def _total(terms: list[Array]) -> Array:
    return functools.reduce(jnp.add, terms)
