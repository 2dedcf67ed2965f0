"""Choosing among entries: indexing, random tie-breaks, and draws from weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Float, Int

from cajax._types import Index, Luck, Scalar

FAN = 8  # entries that one level of a search takes in at once
PAIRWISE_RANKS = 32  # up to here, comparing all pairs beats sorting


def positions(size: int) -> Int[Array, " size"]:
    return lax.iota(jnp.int32, size)


def one_hot(index: Index, size: int) -> Bool[Array, " size"]:
    """True at `index`; nowhere if it is out of range."""
    return positions(size) == index


def take(array: Any, index: Any) -> Array:
    """`array[index]`, at no cost when `index` is NumPy's `arange` over the whole axis."""
    array = jnp.asarray(array)
    if isinstance(index, np.ndarray) and np.array_equal(index.ravel(), np.arange(len(array))):
        return array.reshape(index.shape + array.shape[1:])
    if jnp.ndim(index) == 0:
        return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
    return array[index]


def gather_back(values: Array, index: Any, size: int) -> Array:
    """The transpose of `take`: for each position, the sum of the values at that index."""
    if isinstance(index, np.ndarray) and np.array_equal(index.ravel(), np.arange(size)) and values.size == size:
        return values.ravel()
    hits = jnp.where(pad_axes(index, 1) == positions(size), values[..., None], 0)
    return hits.reshape(-1, size).sum(0, dtype=values.dtype)


def first_true(mask: Bool[Array, " size"], count: int) -> Int[Array, " count"]:
    """The positions of the first `count` true entries; the mask's length where there are fewer."""
    return (jnp.cumsum(mask, dtype=jnp.int32)[:, None] <= positions(count)).sum(0, dtype=jnp.int32)


def pad_axes(array: Any, count: int) -> Any:
    """`array` with `count` more axes of length 1 at the end."""
    return array.reshape(*array.shape, *[1] * count) if jnp.ndim(array) else array


def where_tree(condition: Any, new: Any, old: Any) -> Any:
    return jax.tree.map(lambda new, old: jnp.where(condition, new, old).astype(old.dtype), new, old)


def _priorities(size: int, luck: Luck | None) -> Int[Array, " size"]:
    """Distinct numbers in an order that `luck` shuffles, each with its position in the low bits."""
    if luck is None:
        return positions(size)
    mixed = (luck ^ lax.iota(jnp.uint32, size) * np.uint32(0x9E3779B9)) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
    return (mixed >> 2).astype(jnp.int32) & ~_position_bits(size) | positions(size)


def _position_bits(size: int) -> int:
    return (1 << size.bit_length()) - 1


def lesser_pair(a: Any, b: Any) -> tuple[Array, Array]:
    """The lesser of two (value, priority) pairs. A NaN value spreads."""
    first = (a[0] < b[0]) | (a[0] == b[0]) & (a[1] < b[1])
    return jnp.minimum(a[0], b[0]), jnp.where(first, a[1], b[1])


def argmin(values: Float[Array, " size"], luck: Luck | None = None) -> Index:
    """The position of the smallest value. `luck` breaks ties; a NaN gives a position out of range."""
    pairs = lax.stop_gradient(values), _priorities(len(values), luck)
    least, priority = lax.reduce(pairs, (np.array(np.inf, values.dtype), np.int32(2**31 - 1)), lesser_pair, [0])
    return jnp.where(jnp.isnan(least), len(values), priority & _position_bits(len(values)))


def argmax(values: Float[Array, " size"], luck: Luck | None = None) -> Index:
    """As `argmin`, for the largest value."""
    return argmin(-values, luck)


def ranks(values: Float[Array, " size"], luck: Luck | None = None) -> Int[Array, " size"]:
    """Each value's place, from 0 for the largest. `luck` breaks ties."""
    priority = _priorities(len(values), luck)
    if len(values) > PAIRWISE_RANKS:
        return jnp.argsort(jnp.lexsort((priority, -values))).astype(jnp.int32)
    ahead = (values[:, None] > values) | (values[:, None] == values) & (priority[:, None] < priority)
    return ahead.sum(0, dtype=jnp.int32)


def draw(weights: Float[Array, " size"], uniform: Scalar) -> Index:
    """A position with probability proportional to its weight; -1 unless the weights have a positive sum."""
    total = weights.sum()
    return jnp.where((total > 0) & (total < jnp.inf), _locate(weights, uniform * total), -1)


def _locate(weights: Float[Array, " size"], point: Scalar) -> Index:
    """The entry whose stretch holds `point` when the weights are laid end to end."""
    size = len(weights)
    # Entry i is in group i % FAN: pick a group, then search it alone.
    table = jnp.pad(weights, (0, -size % FAN)).reshape(-1, FAN) if size > FAN else weights[None]
    group, before, start = jnp.int32(0), jnp.zeros_like(point), jnp.zeros_like(point)
    for position, weight in enumerate(table.sum(0)):
        reached = (point >= start) & (weight > 0)  # so that rounding never picks a weight of zero
        group, before = jnp.where(reached, position, group), jnp.where(reached, start, before)
        start += weight
    return group + FAN * _locate(take(table.T, group), point - before) if size > FAN else group


def apportion(total: Index, weights: Float[Array, " size"], uniform: Scalar) -> Int[Array, " size"]:
    """Whole numbers that sum to `total`, each its proportional share on average and within one of it."""
    running = jnp.cumsum(weights)
    edges = jnp.minimum(jnp.floor(running / running[-1] * total + uniform), total)
    parts = edges - jnp.pad(edges[:-1], (1, 0))
    return jnp.where((running[-1] > 0) & (running[-1] < jnp.inf), parts, -1).astype(jnp.int32)
