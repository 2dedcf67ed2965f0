"""What the tallies at the checkpoints say."""

from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from cajax._engine.rounds import Setting
from cajax._numerics.select import positions
from cajax._tally import Tally
from cajax._tracing import on_host
from cajax._types import Answer
from cajax._view import View

BATCH = 64


def measure(shared: Setting, own: Setting, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true rate of the pulls so far, and the log posterior error; each is replicates by checkpoints.

    `counts` and `sums` are checkpoints by arms by replicates, and zero once a replicate has ended. Where
    several answers are right, each figure is for the one that does best.
    """
    lanes = jax.tree.map(lambda x: np.moveaxis(x, -1, 0), (own, counts, sums.astype(float)))
    return _measure(shared, lanes)


@on_host
def _measure(shared: Setting, lanes: Any) -> Any:
    def replicate(lane: Any) -> Any:
        setting = eqx.combine(lane[0], shared)
        problem, truth = setting.problem, setting.truth

        def checkpoint(tally: Tally) -> Any:
            weights, belief = tally.weights, problem.model.fit(tally)

            def defend(answer: Answer) -> Any:
                rate = View.at(problem, truth.theta, weights).defending(answer).rates.min()
                error = View(problem, belief, weights, answer).log_posterior_error()
                return rate, jnp.where(truth.accepts(answer), error, 0)

            several = truth.acceptable is not None
            rates, errors = lax.map(defend, positions(len(truth.values)) if several else truth.answer[None])
            return rates.max() / (weights * truth.costs).sum(), jnp.where(weights.any(), errors.min(), jnp.nan)

        return lax.map(checkpoint, Tally.of(*lane[1:]))

    return lax.map(replicate, lanes, batch_size=min(BATCH, len(lanes[1])))
