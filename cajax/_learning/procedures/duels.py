"""Bets on the difference of two arms' means in one round, and the pulls that make the most of them."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from cajax._base.types import Index, PerArm
from cajax._numerics.select import one_hot, take
from cajax._problem.families import Family

GAPS = 2.0 ** np.arange(-10, 3, 0.8)  # those that are staked on, in standard deviations of a reward
EDGE = 1e-4  # of a coin's range: no centre is nearer to an end
MOST_STAKE = 0.95  # of the way from a centre to an end
REFINEMENTS = 3


def _bell(usual: float, spread: float) -> np.ndarray:
    masses = np.exp(-((np.log(GAPS / usual) / spread) ** 2) / 2)
    return masses / masses.sum()


# Most of the stake is on gaps that take some hundred pulls to show, and the rest on far smaller or larger ones.
GAP_PRIOR = np.log(0.85 * _bell(0.27, 0.9) + 0.15 * _bell(0.07, 2.2))


class Side(NamedTuple):
    """Some arms in one round: their pulls and mean rewards, and what was `expected` of those before it."""

    counts: Array
    means: Array
    expected: Array
    variances: Array

    def at(self, arms: Int[Array, "*claims"]) -> "Side":
        """With an axis for the gaps."""
        return Side(*(take(field, arms)[..., None] for field in self))


def duel_logs(family: Family, high: Side, low: Side, margins: Float[Array, "*claims"]) -> Float[Array, "*claims gaps"]:
    """The log of a bet's return, for each gap by which the first mean may pass the second and the margin.

    It is the likelihood ratio of two means with that gap, to two *centres* that lie just the margin apart. The means
    are placed so that a shift of both true means cancels. So wherever the centres are, the return has an expectation
    of at most 1 unless the claim is true.
    """
    both, margins, (least, most) = (high.counts > 0) & (low.counts > 0), margins[..., None], family.means
    precisions = [jnp.maximum(side.counts, 1) / side.variances for side in (high, low)]
    centre = (precisions[0] * (high.expected - margins) + precisions[1] * low.expected) / sum(precisions)
    edge = EDGE * (1 - jnp.abs(margins))
    centre = jnp.clip(centre, least + edge - jnp.minimum(margins, 0), most - edge - jnp.maximum(margins, 0))
    centres = centre + margins, centre

    spreads = [family.variance(each) for each in centres]
    errors = [spread / precision for spread, precision in zip(spreads, precisions, strict=True)]
    deviation = jnp.sqrt((spreads[0] * high.variances + spreads[1] * low.variances) / 2)
    room = jnp.minimum((most - centres[0]) / errors[0], (centres[1] - least) / errors[1])
    stakes = jnp.minimum(GAPS.astype(centre.dtype) * deviation / sum(errors), MOST_STAKE * room)

    def log_ratio(side: Side, centre: Array, bet_on: Array) -> Array:
        return side.counts / side.variances * (family.kl(side.means, centre) - family.kl(side.means, bet_on))

    rise, fall = centres[0] + stakes * errors[0], centres[1] - stakes * errors[1]
    return jnp.where(both, log_ratio(high, centres[0], rise) + log_ratio(low, centres[1], fall), 0)


def shares_for(aims: PerArm, variances: PerArm, costs: PerArm, hub: Index) -> PerArm:
    """The cheapest pulls that bring the variance of each arm's difference from the hub down to its aim.

    The hub's own mean takes up a part of each aim. That part is found by iteration, from an exact start for one rival.
    """
    aims, burdens = aims / aims.min(), costs * variances
    part = jnp.zeros(())
    for _ in range(REFINEMENTS):
        others = (burdens * ((1 - part) / (aims - part)) ** 2).sum()
        part = 1 / (1 + jnp.sqrt(others / take(burdens, hub)))
    return variances / jnp.where(one_hot(hub, len(aims)), part, aims - part)
