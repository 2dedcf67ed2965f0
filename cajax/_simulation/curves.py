"""What the tallies at the checkpoints say."""

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.types import Answer, Scalar
from cajax._compiler.host import each_on_host
from cajax._numerics.select import positions
from cajax._problem.tally import Tally
from cajax._problem.view import View
from cajax._simulation.rounds import Setting


def measure(shared: Setting, own: Setting, counts: np.ndarray, sums: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The true rate of the pulls so far, and the log posterior error; each is replicates by checkpoints.

    `counts` and `sums` are checkpoints by arms by replicates, and zero once a replicate has ended. Where
    several answers are right, each figure is for the one that does best.
    """
    rates, errors = _measure(shared, (own, counts, sums))
    return np.transpose(rates), np.transpose(errors)


@each_on_host
def _measure(shared: Setting, replicate: tuple[Setting, Array, Array]) -> tuple[Array, Array]:
    own, counts, sums = replicate
    setting = eqx.combine(own, shared)
    problem, truth = setting.problem, setting.truth

    def checkpoint(tally: Tally) -> tuple[Scalar, Scalar]:
        weights, belief = tally.weights, problem.model.fit(tally)

        def defend(answer: Answer) -> tuple[Scalar, Scalar]:
            rate = View.at(problem, truth.theta, weights).defending(answer).rates.min()
            error = View(problem, belief, weights, answer).log_posterior_error()
            return rate, jnp.where(truth.accepts(answer), error, 0)

        several = truth.acceptable is not None
        rates, errors = lax.map(defend, positions(len(truth.values)) if several else truth.answer[None])
        return rates.max() / (weights * truth.costs).sum(), jnp.where(weights.any(), errors.min(), jnp.nan)

    return lax.map(checkpoint, Tally.of(counts, sums))
