"""The mixture over tilts, which bets on one arm being too high and another too low. docs/proofs.md derives it.

A tilt l turns a law into the one with exp(l * reward) times its density. The mixture averages the likelihood ratio over
a prior on the tilts. For any other law on them, its log is at least

    the mean log-likelihood ratio under that law - KL(that law, the prior)

and gamma laws about the tilts that would refute a pitfall best give that a closed form.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._problem.families import Bernoulli, Family, Gaussian
from cajax._problem.models.transport import Shift
from cajax._types import Numbers, PerPitfall

LEAST_SHAPE = 2.0
# For any family: a Cauchy prior on the log of the KL that is bet on, and the chance of making no bet.
KL_CENTRE, KL_SPREAD, NO_BET = -5.0, 3.0, 0.05


class Normal(NamedTuple):
    mean: float
    spread: float


class Component(NamedTuple):
    """Of the prior: normal laws for the log of one arm's tilt, and for the log of the other's over that.

    The second is about the log of the root of their costs' ratio. An arm that costs four times as much gets half the
    pulls, and so needs twice the tilt.
    """

    weight: float
    size: Normal
    ratio: Normal


# Tilts are in standard deviations. Usually the two arms share a gap of 0.02 to 1, or else one is far behind and takes
# most of it. The wide component covers the rest. Either arm may come first. Rules that equalise the rates pay the
# highest threshold of all, so the far arms get more of the prior than their share of the spend.
PRIOR = (
    Component(0.47, Normal(-2.3, 0.9), Normal(0.0, 0.85)),
    Component(0.45, Normal(-0.5, 0.85), Normal(-2.4, 1.7)),
    Component(0.08, Normal(-2.0, 3.0), Normal(-3.0, 4.0)),
)


class Bet(NamedTuple):
    """A gamma law for one arm's tilt, and how much log-likelihood ratio is lost by its spread."""

    shape: Array
    scale: Array
    loss: Array


def tilt_price(family: Family, rates: PerPitfall, shifts: Sequence[Shift]) -> PerPitfall:
    """How far the mixture's log may fall short of each pitfall's rate, for Gaussian, Bernoulli and Poisson rewards."""
    # An average of 0 would ask for an infinite tilt, so every arm aims the same share short of its average.
    bets = [_bet(family, shift, shift.mean + (shift.target - shift.mean) * (1 / (2 + 2 * rates))) for shift in shifts]
    return sum(bet.loss for bet in bets) + divergence_from_prior(bets, shifts[-1].pull_cost / shifts[0].pull_cost)


def single_prices(
    family: Family, means: Array, aims: Array, targets: Array, pulls: Array, precisions: Numbers
) -> Array:
    """As `tilt_price`, for each mean under a prior of its own. Each tilt carries a target to its aim."""
    bet = _bet(family, Shift(means, targets, pulls, jnp.asarray(precisions), pulls), aims)
    return bet.loss + divergence_from_prior([bet], jnp.ones(()))


def kl_price(rates: Array, pulls: Array) -> Array:
    """What one arm's mixture over the KL to bet on gives up, while its own deviation is at most the rate."""
    rates = jnp.minimum(rates, 1e30)
    standardised = (jnp.log(rates / jnp.maximum(pulls, 1)) - KL_CENTRE) / KL_SPREAD
    density = 1 / (math.pi * KL_SPREAD * (1 + standardised**2))
    return -jnp.log(jnp.minimum((1 - NO_BET) * density / rates, NO_BET))


def divergence_from_prior(bets: Sequence[Bet], price_ratio: Array) -> Array:
    """An upper bound on the KL from one or two bets' laws to the prior. `price_ratio` is their costs' ratio."""
    bets = jax.tree.map(lambda x: x.astype(jnp.float32), bets)  # twice as fast, and right to 1e-5
    variances = [1 / (bet.shape - 0.5) for bet in bets]  # of the log tilts, at most
    logs = [jnp.log(bet.scale / variance) for bet, variance in zip(bets, variances, strict=True)]  # about their means
    log_ratio = logs[-1] - logs[0] - jnp.log(jnp.clip(price_ratio, 1e-12, 1e12).astype(jnp.float32)) / 2

    def misfit(law: Normal, centre: Array, variance: Array) -> Array:
        """Minus the mean log density, less log(2 pi) / 2. The mean is within variance^2 / 24 of `centre`."""
        square = (abs(centre - law.mean) + variance**2 / 24) ** 2 + variance
        return square / (2 * law.spread**2) + math.log(law.spread)

    terms = []
    for component in PRIOR:
        for own, other in {(0, len(bets) - 1), (len(bets) - 1, 0)}:
            term = math.log(component.weight / len(bets)) - misfit(component.size, logs[own], variances[own])
            if own != other:
                term -= misfit(component.ratio, (other - own) * log_ratio, variances[0] + variances[1])
            terms.append(term)
    entropy = (len(bets) - jnp.log(math.prod(bet.shape for bet in bets))) / 2  # at least, and less the same constants
    return -jax.nn.logsumexp(jnp.stack(terms), 0) - entropy


def _gamma(tilt: Array, weight: Array, side: Array | int) -> Bet:
    """The law whose mean is `tilt` if `side` is 0, and otherwise whose mean of exp(-side * l) is that at `tilt`.

    Either way the loss is about `weight` times half its variance.
    """
    shape = LEAST_SHAPE + weight * tilt**2
    scale = jnp.where(side == 0, tilt / shape, side * jnp.expm1(side * tilt / shape))
    return Bet(shape, scale, weight * jnp.where(side == 0, shape * scale**2 / 2, abs(shape * scale - tilt)))


def _bet(family: Family, shift: Shift, aim: Array) -> Bet:
    """A Gaussian's needs no aim. A coin's is the best of three: on its hits as counts, on its misses, or on both."""
    mean, target, pulls = shift.mean, shift.target, shift.pulls
    if isinstance(family, Gaussian):
        return _gamma(abs(mean - target) * jnp.sqrt(shift.pull_precision), pulls, 0)
    tilt, weight, side = jnp.log(aim / target), pulls * mean, jnp.where(aim > target, -1, 1)
    unit = 1.0
    if isinstance(family, Bernoulli):
        tilt -= jnp.log((1 - aim) / (1 - target))
        side = jnp.where(mean < 0.25, side, jnp.where(mean > 0.75, -side, 0))
        weight, unit = pulls * jnp.minimum(jnp.minimum(mean, 1 - mean), 0.25), 0.5
    bet = _gamma(abs(tilt), weight, side)
    return Bet(bet.shape, unit * bet.scale, bet.loss + pulls * family.kl(mean, aim))
