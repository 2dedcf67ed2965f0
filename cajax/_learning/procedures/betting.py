"""Betting that the mean of a finite list of numbers from 0 to 1 is above a bar, as they are drawn without replacement.

If it is not, those still to come have a mean of at most what would just bring the list to the bar. A bet at those odds
is fair at best, so by Ville's inequality the wealth is unlikely ever to grow large (Waudby-Smith and Ramdas 2020).
"""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from cajax._base.types import Index, PerArm, Real
from cajax._problem.models.intervals import Intervals

STAKES = np.array([0.9, 0.6, 0.3, 0.12, 0.04, 0.012])  # shares of the wealth, at the first draw
STAKE_WEIGHTS = np.array([0.34, 0.25, 0.2, 0.1, 0.07, 0.04])
MOST_STAKE = 0.95
ROUNDING = 1e-9  # of the list's length: a sum must pass the bar by this much
MOST_WEALTH = 1e100
POOL_PRIOR = 10  # the number of questions near which the intervals start to be tight


def first_wealth(shape: tuple[int, ...]) -> Float[Array, "*claims stakes"]:
    return jnp.broadcast_to(jnp.asarray(STAKE_WEIGHTS, float), (*shape, len(STAKES)))


def bet(
    wealth: Float[Array, "*claims stakes"], draws: Array, sums: Array, bars: Real, drawn: Index, size: int
) -> tuple[Float[Array, "*claims stakes"], Bool[Array, "*claims"]]:
    """The wealth after one more draw, and whether the bar is now passed whatever comes.

    `sums` are those of the numbers `drawn` before. Stakes rise as the list runs out, since a given lead is then a
    larger share of what is left.
    """
    left, owed = size - drawn, size * (bars + max(ROUNDING, 8 * float(jnp.finfo(draws.dtype).eps))) - sums
    fair = jnp.clip(owed / left, ROUNDING, 1)
    stakes = jnp.minimum(STAKES * size / left, MOST_STAKE).astype(wealth.dtype)
    wealth = wealth * (1 + stakes * (draws / fair - 1)[..., None])
    return jnp.minimum(wealth, min(MOST_WEALTH, float(jnp.finfo(wealth.dtype).max) * ROUNDING**2)), draws > owed


def pool_intervals(answered: PerArm, sums: PerArm, size: int, delta: Real) -> Intervals:
    """For the means over a whole pool, from each arm's first so many scores. docs/pools.md derives it."""
    spread, prior = answered * (1 - (answered - 1) / size) / 4, POOL_PRIOR / 4 * (1 - answered / size) ** 2 + 1e-12
    radii = jnp.sqrt((spread + prior) * (jnp.log1p(spread / prior) + 2 * jnp.log(len(sums) / delta)))
    low, high = ((sums + side * radii) / jnp.maximum(answered, 1) for side in (-1, 1))
    return jnp.stack([jnp.maximum(low, sums / size), jnp.minimum(high, (sums + size - answered) / size)])
