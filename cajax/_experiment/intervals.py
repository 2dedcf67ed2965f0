"""An interval for each arm's mean. With a chance of 1 - delta, all of them hold at all times."""

import math

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cajax._base.types import Index, Real
from cajax._compiler.host import on_host
from cajax._problem.models.base import Model
from cajax._problem.models.independent import Independent
from cajax._problem.models.linear import Linear
from cajax._problem.models.scores import Scores
from cajax._problem.pitfalls import Cross
from cajax._problem.tally import Tally

LOG_REACH, HALVINGS = 250.0, 36  # a search for the log of each half-width
POOL_PRIOR = 10  # the number of questions near which a pool's intervals start to be tight


def intervals(model: Model, tally: Tally, delta: float) -> Array | None:
    """The low and the high ends, by arms, by any objectives. None where the model has no quick proven bound."""
    if not (isinstance(model, Independent) or (isinstance(model, Linear) and not model.has_items and not model.ridge)):
        return None
    if isinstance(model, Scores):  # coins are the noisiest scores
        sums = tally.sums.reshape(model.arms, -1)[:, 0]
        model, tally = Independent(model.family, model.variances), Tally(tally.counts, sums, 0 * sums)
    log_odds = math.log(model.variances.size / delta)
    return _inverted(model.for_stop(0.0, (1, log_odds)), tally, log_odds)


@on_host
def _inverted(model: Model, tally: Tally, log_odds: Real) -> Float[Array, "2 arms *objectives"]:
    """The levels that `GLR` could not tell each mean from."""
    belief, weights, log_odds = model.fit(tally), tally.weights, jnp.asarray(log_odds)
    bound = model.deviation_bound(1, jnp.maximum(weights.sum(), model.arms), log_odds)
    bound *= model.inflation(belief, weights, log_odds)
    means, sides = model.means(belief.theta).ravel(), jnp.array([[-1.0], [1.0]])

    def ends(log_widths: Array) -> Array:
        return jnp.clip(means + sides * jnp.exp(log_widths), *model.family.means)

    def halve(step: Index, too_wide: Array) -> Array:
        middle = too_wide - LOG_REACH * 0.5**step
        refuted = model.distances(belief, weights, Cross(np.arange(means.size), ends(middle), sides < 0)) > bound
        return jnp.where(refuted, middle, too_wide)

    log_widths = lax.fori_loop(0, HALVINGS, halve, jnp.full((2, means.size), LOG_REACH))
    return ends(jnp.where(log_widths < LOG_REACH, log_widths, jnp.inf)).reshape(2, model.arms, *model.reward_shape)


def pool_intervals(answered: np.ndarray, sums: np.ndarray, size: int, delta: float) -> np.ndarray:
    """For the means over a whole pool, from each arm's first so many scores. docs/pools.md derives it."""
    spread, prior = answered * (1 - (answered - 1) / size) / 4, POOL_PRIOR / 4 * (1 - answered / size) ** 2 + 1e-12
    radii = np.sqrt((spread + prior) * (np.log1p(spread / prior) + 2 * np.log(len(sums) / delta)))
    low, high = ((sums + side * radii) / np.maximum(answered, 1) for side in (-1, 1))
    return np.array([np.maximum(low, sums / size), np.minimum(high, (sums + size - answered) / size)])
