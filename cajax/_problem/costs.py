"""Costs that are random, and that the learner only observes (Kanarios, Zhang and Ying 2024)."""

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Numbers, PerArm
from cajax._numerics.randomness import Dice

LEAST_PRICE = 1e-9  # of the dearest: an arm that has been free so far still has a price to divide by


def draw_costs(counts: Array, means: Array, variances: Numbers, dice: Dice) -> Array:
    """What so many pulls cost in all, when each has a gamma law with this mean and variance."""
    random = (variances > 0) & (counts > 0)
    shapes = jnp.where(random, counts * means**2 / variances, 1)
    factors = jax.random.gamma(dice.key(), shapes, dtype=shapes.dtype) / shapes
    return counts * means * jnp.where(random, factors, 1)


def observed_prices(paid: PerArm, pulls: PerArm, listed: Numbers | None) -> PerArm:
    """Each arm's mean cost so far, in which a listed price counts once. With neither, it is the mean of all pulls."""
    if listed is not None:
        paid, pulls = paid + listed, pulls + 1
    prices = jnp.where(pulls > 0, paid / jnp.maximum(pulls, 1), paid.sum() / jnp.maximum(pulls.sum(), 1))
    return jnp.where(prices.max() > 0, jnp.maximum(prices, LEAST_PRICE * prices.max()), 1)
