"""Linear algebra at full precision: a GPU's default float32 product would erase small gaps."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cajax._numerics.select import one_hot, positions

UNROLL_LIMIT = 10


def dot(left: Any, right: Any) -> Array:
    return jnp.matmul(left, right, precision="highest")


@jax.custom_jvp
def inverse(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The inverse of a symmetric positive definite matrix.

    It uses no LAPACK call: batched, those share out their work and wait, which deadlocks when every core has a tile.
    """
    size = len(matrix)

    def sweep(matrix: Array, k: Any) -> tuple[Array, None]:
        """The symmetric sweep operator, which ends at minus the inverse."""
        here = one_hot(jnp.int32(k), size)
        column = jnp.where(here, -1, matrix[k])
        return jnp.where(here[:, None] | here, 0, matrix) - column[:, None] * (column / matrix[k][k]), None

    if size > UNROLL_LIMIT:
        return -lax.scan(sweep, matrix, positions(size))[0]
    return -functools.reduce(lambda matrix, k: sweep(matrix, k)[0], range(size), matrix)


@inverse.defjvp
def _inverse_jvp(primals: Any, tangents: Any) -> tuple[Array, Array]:
    result = inverse(*primals)
    return result, -dot(dot(result, tangents[0]), result)
