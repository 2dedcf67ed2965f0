"""Linear algebra at full precision: a GPU's default float32 product would erase small gaps."""

from typing import Any

import jax.numpy as jnp
import jax.scipy.linalg
from jaxtyping import Array, Float

from cajax._numerics.select import one_hot

SWEEP_LIMIT = 10  # up to this size, elementwise elimination beats a LAPACK call for each replicate


def dot(left: Any, right: Any) -> Array:
    return jnp.matmul(left, right, precision="highest")


def inverse(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The inverse of a symmetric positive definite matrix."""
    size = len(matrix)
    if size > SWEEP_LIMIT:
        factor = jax.scipy.linalg.cho_factor(matrix)
        return jax.scipy.linalg.cho_solve(factor, jnp.eye(size, dtype=matrix.dtype))
    for k in range(size):  # the symmetric sweep operator, which ends at minus the inverse
        here = one_hot(jnp.int32(k), size)
        column = jnp.where(here, -1, matrix[k])
        matrix = jnp.where(here[:, None] | here, 0, matrix) - column[:, None] * (column / matrix[k, k])
    return -matrix
