"""Elementwise spellings of JAX primitives, for one replicate.

Each takes the primitive's operands and parameters, and returns None where it has nothing better.
"""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._numerics.select import lesser_pair

FAN = 8  # slices combined in one loop
SMALL = 16  # the longest axis worth a step for each pair of entries
SMALL_PRODUCT = 4096  # the most multiplications in a matrix product that is spelled out


def _fold(combine: Callable[[Array, Array], Array], x: Array, axis: int) -> Array:
    size = x.shape[axis]
    if size <= FAN:
        return functools.reduce(combine, [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(size)])
    width = size // FAN
    slabs = [lax.slice_in_dim(x, i * width, (i + 1) * width, axis=axis) for i in range(FAN)]
    result = _fold(combine, functools.reduce(combine, slabs), axis)
    rest = lax.slice_in_dim(x, FAN * width, size, axis=axis)
    return combine(result, _fold(combine, rest, axis)) if size % FAN else result


def _reduction(combine: Callable[[Array, Array], Array]) -> Callable[..., Array | None]:
    def spell(x: Array, *, axes: tuple[int, ...], **_: Any) -> Array | None:
        if x.size == 0:
            return None
        return functools.reduce(lambda x, axis: _fold(combine, x, axis), sorted(axes, reverse=True), x)

    return spell


def _first_extreme(extreme: Callable[..., Array]) -> Callable[..., Array]:
    def spell(x: Array, *, axes: tuple[int], index_dtype: Any) -> Array:
        found = (x == extreme(x, axes, keepdims=True)) | (x != x)
        index = jnp.where(found, lax.broadcasted_iota(jnp.int32, x.shape, axes[0]), x.shape[axes[0]])
        return index.min(axes).astype(index_dtype)

    return spell


def _least_pair(values: Array, *rest: Array, computation: Any, dimensions: tuple[int, ...], **_: Any) -> Any:
    if computation is not lesser_pair:
        return None
    priorities, _infinity, last = rest
    least = values.min(dimensions, keepdims=True)
    return least.squeeze(dimensions), jnp.where(values == least, priorities, last).min(dimensions)


def _dot(left: Array, right: Array, *, dimension_numbers: Any, preferred_element_type: Any, **_: Any) -> Any:
    (left_axes, right_axes), (left_batch, right_batch) = dimension_numbers
    if len(left_axes) != 1 or left.dtype != right.dtype or preferred_element_type not in (None, left.dtype):
        return None
    front = range(len(left_batch) + 1)
    left, right = (
        jnp.moveaxis(left, left_axes + left_batch, front),
        jnp.moveaxis(right, right_axes + right_batch, front),
    )
    if left.size * math.prod(right.shape[len(front) :]) > SMALL_PRODUCT:
        return None
    outer = functools.reduce(lambda function, _: jax.vmap(function), left_batch, _outer)
    if len(left) > FAN:
        return jax.vmap(outer)(left, right).sum(0, dtype=left.dtype)
    return functools.reduce(lax.add, (outer(left[i], right[i]) for i in range(len(left))))


def _outer(left: Array, right: Array) -> Array:
    return jnp.expand_dims(left, range(left.ndim, left.ndim + right.ndim)) * right


def _cumsum(x: Array, *, axis: int, reverse: bool) -> Array | None:
    if axis != x.ndim - 1 or x.shape[-1] > 2 * SMALL or reverse:
        return None
    return jnp.where(np.tri(x.shape[-1], dtype=bool).T, x[..., None], 0).sum(-2, dtype=x.dtype)


def _sort(x: Array, *others: Array, **_: Any) -> list[Array] | None:
    if others or x.ndim != 1 or len(x) > SMALL:
        return None
    before = (x[:, None] < x) | (x[:, None] == x) & ~np.tri(len(x), dtype=bool)
    place = jnp.where(x == x, before.sum(0, dtype=jnp.int32), len(x) - 1)
    return [jnp.where(place[:, None] == lax.iota(jnp.int32, len(x)), x[:, None], 0).sum(0, dtype=x.dtype)]


def _stack(*parts: Array, axis: int) -> Array | None:
    return _concatenate(*(jnp.expand_dims(part, axis) for part in parts), dimension=axis)


def _concatenate(*parts: Array, dimension: int) -> Array | None:
    if len(parts) > SMALL or any(part.shape[dimension] != 1 for part in parts):
        return None
    shape = list(parts[0].shape)
    shape[dimension] = len(parts)
    position = lax.broadcasted_iota(jnp.int32, shape, dimension)
    return functools.reduce(lambda x, i: jnp.where(position == i, parts[i], x), range(len(parts)), parts[0])


SPELLINGS: dict[str, Callable[..., Any]] = {
    "reduce_sum": _reduction(lax.add),
    "reduce_prod": _reduction(lax.mul),
    "reduce_max": _reduction(lax.max),
    "reduce_min": _reduction(lax.min),
    "reduce_and": _reduction(lax.bitwise_and),
    "reduce_or": _reduction(lax.bitwise_or),
    "argmax": _first_extreme(jnp.max),
    "argmin": _first_extreme(jnp.min),
    "reduce": _least_pair,
    "dot_general": _dot,
    "cumsum": _cumsum,
    "sort": _sort,
    "stack": _stack,
    "concatenate": _concatenate,
}
