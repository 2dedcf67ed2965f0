"""Costs that are random, and that the learner only observes (Kanarios, Zhang and Ying 2024)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Numbers, PerArm
from cajax._numerics.randomness import Dice

LEAST_PRICE = 1e-9  # of the costliest, since a gamma law may draw costs that are all but zero


def draw_costs(counts: Array, means: Array, variances: Numbers, dice: Dice) -> Array:
    """What so many pulls cost in all, when each has a gamma law with this mean and variance."""
    random = (variances > 0) & (counts > 0)
    shapes = jnp.where(random, counts * means**2 / variances, 1)
    factors = jax.random.gamma(dice.key(), shapes, dtype=shapes.dtype) / shapes
    return counts * means * jnp.where(random, factors, 1)


def as_if_priced(prices: PerArm) -> PerArm:
    """In a race some arms may be free, and they are planned for as the cheapest of the others."""
    return jnp.where(prices > 0, prices, jnp.where(prices > 0, prices, prices.max() + 1).min())


def observed_prices(paid: PerArm, pulls: PerArm, listed: Numbers | None) -> PerArm:
    """Each arm's mean cost so far, in which a listed price counts once.

    With no list, the mean of all pulls counts once for an arm that has cost nothing yet, so that none seems free.
    """
    if listed is not None:
        return as_if_priced((paid + listed) / (pulls + 1))
    usual = paid.sum() / jnp.maximum(pulls.sum(), 1)
    prices = jnp.where(paid > 0, paid / jnp.maximum(pulls, 1), usual / (pulls + 1))
    return jnp.where(paid.any(), jnp.maximum(prices, LEAST_PRICE * prices.max()), 1)
