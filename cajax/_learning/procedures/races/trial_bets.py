"""The bet on a trial whose arm is drawn at known odds p.

For the claim that a beats b by a margin, take two centres that lie just that margin apart, and a stake s. The wealth is
multiplied by 1 + s (y - c_a) / p_a if the trial goes to a, by 1 - s (y - c_b) / p_b if it goes to b, or else by 1.
The mean of that is 1 + s (mean_a - mean_b - margin), wherever the centres are and whatever the means are just then.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import erf
from jaxtyping import Array, Float

from cajax._learning.procedures.races.goals import PerClaim
from cajax._types import Scalar

# The gaps that are staked on, in standard deviations of a reward. Most of the wealth is on those that take some hundred
# trials to show, and a fair part on the far smaller ones of A/B tests.
GAPS = np.r_[0.001, 0.003, 0.008, 0.018, 0.035 * 1.6 ** np.arange(10), 5, 15]
_SHARES = np.exp(-((np.log(GAPS / 0.3) / 1.1) ** 2) / 2) + np.where((GAPS > 0.005) & (GAPS < 0.1), 0.12, 0.04)
SHARES = _SHARES / _SHARES.sum()
MOST_LOSS = 0.9  # of the wealth, in one trial
SPREAD = 2.5  # times the larger of two Gaussian variances: that of the stand-in below
TINY = 1e-12

Returns = Float[Array, "*claims stakes"]


class Side(NamedTuple):
    """One side of each claim, as it was known before the trial. A constant has infinite odds and no variance."""

    odds: Array
    counts: Array
    means: Array
    variances: Array


CONSTANT = np.inf, 1e30, 0.0, 0.0


def trial_returns(
    ahead: Side, behind: Side, margins: PerClaim, direction: Array, reward: Scalar, gaussian: bool
) -> Returns:
    """`direction` is 1 if the trial went to the side ahead, -1 if to the other, or 0. A reward of NaN is the worst.

    A Gaussian reward has no worst, so a score stands in for it: the chance that it passes the centre after more noise
    is added, up to one variance for both sides. The mean of that is the same rising function of either side's lead.
    """
    centres, went_ahead = _centres(ahead, behind, margins, gaussian), direction > 0
    if gaussian:
        total = SPREAD * jnp.maximum(ahead.variances, behind.variances)
        noise = total - jnp.where(went_ahead, ahead.variances, behind.variances)
        reward = (1 + erf((reward - jnp.where(went_ahead, *centres)) / jnp.sqrt(2 * noise))) / 2
        ahead, behind = (side._replace(variances=side.variances / (2 * np.pi * total)) for side in (ahead, behind))
        centres = jnp.array(0.5), jnp.array(0.5)
    score = jnp.where(jnp.isnan(reward), ~went_ahead, reward)
    gains = jnp.where(went_ahead, (score - centres[0]) / ahead.odds, (centres[1] - score) / behind.odds)
    return 1 + _safe_stakes(ahead, behind, centres) * jnp.where(direction != 0, gains, 0)[..., None]


def block_returns(
    ahead: Side, behind: Side, margins: PerClaim, moments: tuple[tuple[Array, Array], ...], gaussian: bool
) -> Returns:
    """For a block in which no mean moves. Its counts stand for the odds, and the `moments` are each side's mean reward
    and mean square.
    """
    if gaussian:  # the likelihood ratio of the difference
        stakes, lead = _stakes(ahead, behind), moments[0][0] - moments[1][0] - margins
        variance = ahead.variances / ahead.odds + behind.variances / behind.odds
        return jnp.exp(stakes * lead[..., None] - stakes**2 * variance[..., None] / 2)
    centres = _centres(ahead, behind, margins, False)
    stakes = _safe_stakes(ahead, behind, centres)

    def least_log(counts: Array, centre: Array, mean: Array, square: Array) -> Array:
        """Among scores with these moments, the worst for the bet take only two values, of which one is 0."""
        high, share = square / jnp.maximum(mean, TINY), mean**2 / jnp.maximum(square, TINY)
        counts, centre, high, share = (each[..., None] for each in (counts, centre, high, share))
        logs = share * jnp.log1p(stakes * (high - centre) / counts) + (1 - share) * jnp.log1p(-stakes * centre / counts)
        return jnp.where(counts < np.inf, counts * logs, 0)

    mean, square = moments[1]
    mirrored = 1 - centres[1], 1 - mean, 1 - 2 * mean + square
    return jnp.exp(least_log(ahead.odds, centres[0], *moments[0]) + least_log(behind.odds, *mirrored))


def _centres(ahead: Side, behind: Side, margins: PerClaim, gaussian: bool) -> tuple[Array, Array]:
    """The side that is known better keeps nearer to its own mean."""
    lower = behind.means + (ahead.means - behind.means - margins) * (ahead.counts / (ahead.counts + behind.counts))
    lower = lower if gaussian else jnp.clip(lower, jnp.maximum(-margins, 0), jnp.minimum(1 - margins, 1))
    return lower + margins, lower


def _stakes(ahead: Side, behind: Side) -> Returns:
    """For each gap, about the stake at which the wealth grows fastest."""
    variance = ahead.variances / ahead.odds + behind.variances / behind.odds
    return GAPS.astype(variance.dtype) * lax.rsqrt((1 / ahead.odds + 1 / behind.odds) * variance)[..., None]


def _safe_stakes(ahead: Side, behind: Side, centres: tuple[Array, Array]) -> Returns:
    most = jnp.minimum(ahead.odds / jnp.maximum(centres[0], TINY), behind.odds / jnp.maximum(1 - centres[1], TINY))
    return jnp.minimum(_stakes(ahead, behind), MOST_LOSS * most[..., None])
