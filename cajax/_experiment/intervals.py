"""An interval for each arm's mean. With a chance of 1 - delta, all of them hold at all times."""

import jax.numpy as jnp
import numpy as np

from cajax._base.types import Real
from cajax._compiler.host import on_host
from cajax._problem.models.base import Model
from cajax._problem.models.intervals import Intervals
from cajax._problem.tally import Tally

POOL_PRIOR = 10  # the number of questions near which a pool's intervals start to be tight


@on_host
def mean_intervals(model: Model, tally: Tally, delta: Real) -> Intervals:
    return model.mean_intervals(tally, jnp.log(model.variances.size / delta))


def pool_intervals(answered: np.ndarray, sums: np.ndarray, size: int, delta: float) -> np.ndarray:
    """For the means over a whole pool, from each arm's first so many scores. docs/pools.md derives it."""
    spread, prior = answered * (1 - (answered - 1) / size) / 4, POOL_PRIOR / 4 * (1 - answered / size) ** 2 + 1e-12
    radii = np.sqrt((spread + prior) * (np.log1p(spread / prior) + 2 * np.log(len(sums) / delta)))
    low, high = ((sums + side * radii) / np.maximum(answered, 1) for side in (-1, 1))
    return np.array([np.maximum(low, sums / size), np.minimum(high, (sums + size - answered) / size)])
