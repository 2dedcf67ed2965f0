"""Betting that the mean of a list of numbers from 0 to 1 is above a bar, as they are drawn without replacement.

If it is not, those still to come have a mean of at most what would just bring the list to the bar. A bet at those odds
is fair at best, so by Ville's inequality the wealth is unlikely ever to grow large (Waudby-Smith and Ramdas 2020).
A list whose size is None has no end, and the odds are then those of the bar itself.
"""

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cajax._numerics.select import take
from cajax._types import Index, Real

STAKES = np.array([0.9, 0.6, 0.3, 0.12, 0.04, 0.012])  # shares of the wealth, at the first draw
STAKE_WEIGHTS = np.array([0.34, 0.25, 0.2, 0.1, 0.07, 0.04])
MOST_STAKE = 0.95
ROUNDING = 1e-9  # of the list's length: a sum must pass the bar by this much
MOST_WEALTH = 1e100


def weighted(draws: Array, bars: Real, weight: Real) -> Array:
    """Numbers whose plain mean is above the bar just when the draws' weighted mean is. No weight is above 1."""
    return bars + weight * (draws - bars)


def bet(
    wealth: Float[Array, "*claims stakes"], draws: Array, sums: Array, bars: Real, drawn: Index, size: int | None
) -> tuple[Float[Array, "*claims stakes"], Bool[Array, "*claims"]]:
    """The wealth after one more draw, and whether the bar is now passed whatever comes.

    `sums` are those of the numbers `drawn` before. Stakes rise as the list runs out, since a given lead is then a
    larger share of what is left.
    """
    bars = bars + max(ROUNDING, 8 * float(jnp.finfo(draws.dtype).eps))
    if size is None:
        fair, stakes, certain = bars, jnp.asarray(STAKES), jnp.zeros(draws.shape, bool)
    else:
        left, owed = size - drawn, size * bars - sums
        fair, stakes, certain = owed / left, jnp.minimum(STAKES * size / left, MOST_STAKE), draws > owed
    wealth = wealth * (1 + stakes.astype(wealth.dtype) * (draws / jnp.clip(fair, ROUNDING, 1) - 1)[..., None])
    return jnp.minimum(wealth, min(MOST_WEALTH, float(jnp.finfo(wealth.dtype).max) * ROUNDING**2)), certain


def are_proven(
    draws: Float[Array, "draws lists"],
    weights: Float[Array, " draws"],
    lengths: Int[Array, " lists"],
    bars: Float[Array, " lists"],
    endless: bool,
    odds: Real,
) -> Bool[Array, " lists"]:
    """For each list, whether its first so many draws prove that its weighted mean is above the bar."""

    def take_in(drawn: Index, bets: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        wealth, sums, proven = bets
        new = weighted(take(draws, drawn), bars, take(weights, drawn))
        wealth, certain = bet(wealth, new, sums, bars, drawn.astype(new.dtype), None if endless else len(draws))
        return wealth, sums + new, proven | (drawn < lengths) & (certain | (wealth.sum(-1) >= odds))

    zeros = jnp.zeros(len(lengths))
    wealth = jnp.broadcast_to(jnp.asarray(STAKE_WEIGHTS, float), (len(zeros), len(STAKES)))
    return lax.fori_loop(jnp.int32(0), lengths.max(), take_in, (wealth, zeros, zeros > 0))[2]
