"""Mixture tests for independent arms. Each gives every pitfall's margin, which is positive once it is refuted."""

import math
from collections.abc import Callable, Sequence
from typing import cast

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cajax._base.tracing import changed
from cajax._base.types import PerArm, PerPitfall, Real
from cajax._numerics.select import take
from cajax._problem.families import Bernoulli, Family, Gaussian
from cajax._problem.models.base import Belief
from cajax._problem.models.independent import Independent, Shift
from cajax._problem.models.scores import SteadyScores
from cajax._problem.pitfalls import Pitfalls
from cajax._problem.view import Snapshot, View

# The prior on the logarithms of the tilts, which are in standard deviations: their mean, and their difference.
CENTRE, SPREAD = -2.0, 1.5
RATIO_SPREADS = 1.5, 4.5
EDGE_SHARE = 0.05  # of delta, for the test that still works at an average of 0 or 1
STEADY_SHARE = 0.2  # of delta, for the test that gains from a small variance
# For any family: a Cauchy prior on the log of the KL that is bet on, and the chance of making no bet.
KL_CENTRE, KL_SPREAD, NO_BET = -5.0, 3.0, 0.05


def independent_margins(view: Snapshot, delta: Real) -> PerPitfall:
    """For pitfalls that are pairs or levels."""
    family, log_odds = view.problem.model.family, _directed_log_odds(view, delta)
    if isinstance(family, Bernoulli):
        return jnp.maximum(
            _tilted(view) - log_odds + math.log(1 - EDGE_SHARE),
            view.rates - _coin_regrets(view) - log_odds + math.log(EDGE_SHARE),
        )
    return (_tilted(view) if isinstance(family, Gaussian) else _any_family(view)) - log_odds


def score_margins(view: Snapshot, delta: Real) -> PerPitfall:
    """For any rewards from 0 to 1, and any pitfalls: the better of taking them for coins, and using their variance."""
    model = cast(SteadyScores, view.problem.model)
    coins = _as_family(view, model.family, jnp.ones_like(view.weights))
    simple = all(kind.half_space for kind in view.pitfalls.kinds)
    events, arms = view.problem.query.union(model.arms)
    log_odds = _directed_log_odds(view, delta) if simple else jnp.log(float(events)) - jnp.log(delta)
    steady_odds = log_odds - simple * math.log(STEADY_SHARE)

    bound = model.family.deviation_bound(2 if simple else arms, view.weights.sum() + model.arms, steady_odds)
    steady = _as_family(view, Gaussian(), model.cautious_variances(view.tally, bound))
    rates = jnp.maximum(coins.rates, steady.rates)
    if not simple:
        return rates - bound
    return jnp.maximum(
        _tilted(coins) - log_odds + math.log(1 - STEADY_SHARE), rates - _coin_regrets(coins) - steady_odds
    )


def _as_family(view: View, family: Family, variances: PerArm) -> View:
    problem = changed(view.problem, model=Independent(family, variances))
    return View(problem, Belief(view.theta), view.weights, view.answer)


def _directed_log_odds(view: View, delta: Real) -> Array:
    events = view.problem.query.directed_events(len(view.values))
    if events is None:  # each mean may be too high or too low, and so may each difference
        size = view.values.size
        events = sum(
            size * (size - 1) if pairs else 2 * size for pairs in {kind.compares_pairs for kind in view.pitfalls.kinds}
        )
    return jnp.log(float(events)) - jnp.log(delta)


def _less_price(view: View, price: Callable[[PerPitfall, list[Shift]], PerPitfall]) -> PerPitfall:
    """Each rate less a price, which is a function of the pitfall's rate and of the shifts that bring it about."""
    model, values = cast(Independent, view.problem.model), view.values

    def evidence(kind: Pitfalls) -> PerPitfall:
        rates = kind.rates(model.distances(view.belief, view.weights, kind), values)
        result = rates - price(rates, model.shifts(view.belief, view.weights, kind))
        return jnp.where((rates > 0) & ~jnp.isnan(result), result, -jnp.inf)

    return view.pitfalls.flat(evidence, jnp.inf)


def _tilted(view: View) -> PerPitfall:
    """The log of the mixture over tilts, at least: for Gaussian rewards, and for any from 0 to 1."""

    def natural(mean: Array) -> Array:
        """In units at which the log-partition function has a curvature of at most 1."""
        return mean if isinstance(view.problem.model.family, Gaussian) else (jnp.log(mean) - jnp.log1p(-mean)) / 2

    def price(rates: PerPitfall, shifts: list[Shift]) -> PerPitfall:
        tilts = [jnp.abs(natural(s.mean) - natural(s.target)) * jnp.sqrt(s.pull_precision) for s in shifts]
        return tilt_price(tilts, [shift.count for shift in shifts])

    return _less_price(view, price)


def tilt_price(tilts: Sequence[Array], counts: Sequence[Array]) -> Array:
    """What the mixture pays for not knowing one or two tilts, by a log-normal law with those means."""
    informations = [count * tilt**2 for tilt, count in zip(tilts, counts, strict=True)]
    variances = [jnp.log1p(1 / (1 + information)) for information in informations]
    centres = [jnp.log(tilt) - variance / 2 for tilt, variance in zip(tilts, variances, strict=True)]
    blur = sum(information / (1 + information) for information in informations) / 2
    entropy = (jnp.log(math.prod(variances)) + len(tilts)) / 2

    size_misfit = ((sum(centres) / len(tilts) - CENTRE) ** 2 + sum(variances) / len(tilts) ** 2) / (2 * SPREAD**2)
    price = blur - entropy + size_misfit + math.log(SPREAD)
    if len(tilts) == 1:
        return price
    mean_square = (centres[0] - centres[1]) ** 2 + sum(variances)
    shares = [jnp.exp(-mean_square / (2 * spread**2)) / spread for spread in RATIO_SPREADS]
    return price - jnp.log(sum(shares) / len(shares))


def _coin_regrets(view: View) -> PerPitfall:
    """What the Beta(1/2, 1/2) mixture gives up on each pitfall's arms."""
    regrets = jnp.log(2 * jnp.sqrt(jnp.maximum(view.weights, 1)))
    return view.pitfalls.flat(lambda kind: sum(take(regrets, arms) for arms in kind.comparisons[0].compared), 0)


def _any_family(view: View) -> PerPitfall:
    return _less_price(view, lambda rates, shifts: sum(kl_price(rates, shift.count) for shift in shifts))


def kl_price(rates: Array, counts: Array) -> Array:
    """What one arm's mixture over the KL to bet on gives up, while its own deviation is at most the rate."""
    rates = jnp.minimum(rates, 1e30)
    standardised = (jnp.log(rates / jnp.maximum(counts, 1)) - KL_CENTRE) / KL_SPREAD
    density = 1 / (np.pi * KL_SPREAD * (1 + standardised**2))
    return -jnp.log(jnp.minimum((1 - NO_BET) * density / rates, NO_BET))
