"""Whether float32 can hold the means finely enough. The proofs allow for the noise, and not for rounding."""

import jax.numpy as jnp
import numpy as np

from cajax._base.types import Flag, Real, Theta
from cajax._numerics.select import pad_axes
from cajax._problem.models.base import Model

MOST_ROUNDING = 0.05  # of a standard error
TOO_COARSE = "the means are so far from zero, beside the noise, that float32's rounding could pass for evidence"


def too_coarse(model: Model, theta: Theta, pulls: Real) -> Flag:
    """Whether float32 rounds any arm's mean by a noticeable part of its standard error after so many pulls."""
    means = model.means(theta)
    variances = model.variances * model.family.variance(means)
    rounding = float(np.finfo(np.float32).eps) * model.magnitudes(theta)
    squared_errors = variances / pad_axes(jnp.maximum(pulls, 1), means.ndim - 1)
    return jnp.any((variances > 0) & (rounding**2 > MOST_ROUNDING**2 * squared_errors))
