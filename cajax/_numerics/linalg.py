"""Linear algebra at full precision: a GPU's default float32 product would erase small gaps."""

import functools

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cajax._numerics.select import one_hot, positions
from cajax._types import Index, Numbers, Scalar

UNROLL_LIMIT = 10
BLOCK, BLOCK_LIMIT = 32, 128  # past the limit, matrix products beat a pass over the matrix for each row


def dot(left: Numbers, right: Numbers) -> Array:
    return jnp.matmul(left, right, precision="highest")


def pivots(matrix: Float[Array, "d d"]) -> Float[Array, " d"]:
    """Those of a symmetric positive definite matrix, whose product is its determinant; with no LAPACK call."""

    def eliminate(matrix: Array, k: Index) -> tuple[Array, Scalar]:
        row = matrix[k]
        return matrix - row[:, None] * (row * (1 / row[k])), row[k]

    if len(matrix) > UNROLL_LIMIT:
        return lax.scan(eliminate, matrix, positions(len(matrix)))[1]
    found = [matrix[0, 0]]
    while len(matrix) > 1:  # unrolled, each step can leave out the rows that are done
        matrix = matrix[1:, 1:] - matrix[1:, :1] * (matrix[0, 1:] * (1 / found[-1]))
        found.append(matrix[0, 0])
    return jnp.stack(found)


@functools.partial(jax.custom_jvp, nondiff_argnums=(1,))
def inverse(matrix: Float[Array, "d d"], unroll_limit: int = UNROLL_LIMIT) -> Float[Array, "d d"]:
    """The inverse of a symmetric positive definite matrix.

    It uses no LAPACK call: batched, those share out their work and wait, which deadlocks when every core has a tile.
    """
    size = len(matrix)
    if size > BLOCK_LIMIT:
        return _inverse_by_blocks(matrix)

    def sweep(matrix: Array, k: Index | int) -> tuple[Array, None]:
        """The symmetric sweep operator, which ends at minus the inverse."""
        here = one_hot(jnp.int32(k), size)
        column = jnp.where(here, -1, matrix[k])
        return jnp.where(here[:, None] | here, 0, matrix) - column[:, None] * (column / matrix[k][k]), None

    if size > unroll_limit:
        return -lax.scan(sweep, matrix, positions(size))[0]
    return -functools.reduce(lambda matrix, k: sweep(matrix, k)[0], range(size), matrix)


def _inverse_by_blocks(matrix: Float[Array, "d d"]) -> Float[Array, "d d"]:
    """The same sweeps, `BLOCK` rows at a time. The matrix is padded with an identity to whole blocks."""
    size = len(matrix)
    whole = size + -size % BLOCK

    def sweep(matrix: Array, start: Index) -> tuple[Array, None]:
        chosen = positions(whole)[:, None] == start + positions(BLOCK)
        here, columns = chosen.any(1), lax.dynamic_slice_in_dim(matrix, start, BLOCK, axis=1)
        pivot = inverse(lax.dynamic_slice_in_dim(columns, start, BLOCK))
        columns = jnp.where(here[:, None], -chosen.astype(matrix.dtype), columns)
        return jnp.where(here[:, None] | here, 0, matrix) - dot(dot(columns, pivot), columns.T), None

    padded = jnp.eye(whole, dtype=matrix.dtype).at[:size, :size].set(matrix)
    return -lax.scan(sweep, padded, BLOCK * positions(whole // BLOCK))[0][:size, :size]


@inverse.defjvp
def _inverse_jvp(unroll_limit: int, primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = inverse(*primals, unroll_limit)
    return result, -dot(dot(result, tangents[0]), result)
