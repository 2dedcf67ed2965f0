"""What the tallies at the checkpoints say."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cajax._engine.rounds import Setting
from cajax._tally import Tally
from cajax._tracing import on_host
from cajax._view import View

BATCH = 64


def measure(shared: Setting, own: Setting, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true rate of the pulls so far, and the log posterior error; each is replicates by checkpoints.

    `counts` and `sums` are checkpoints by arms by replicates, and zero once a replicate has ended.
    """
    lanes = jax.tree.map(lambda x: np.moveaxis(x, -1, 0), (own, counts, sums.astype(float)))
    return _measure(shared, lanes)


@on_host
def _measure(shared: Setting, lanes: Any) -> Any:
    def replicate(lane: Any) -> Any:
        setting = eqx.combine(lane[0], shared)
        problem, truth = setting.problem, setting.truth

        def checkpoint(tally: Tally) -> Any:
            weights = tally.weights
            rate = View.at(problem, truth.theta, weights).rates.min() / (weights * truth.costs).sum()
            error = View(problem, problem.model.fit(tally), weights, truth.answer).log_posterior_error()
            return rate, jnp.where(weights.any(), error, jnp.nan)

        return lax.map(checkpoint, Tally.of(*lane[1:]))

    return lax.map(replicate, lanes, batch_size=min(BATCH, len(lanes[1])))
