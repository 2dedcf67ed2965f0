"""Choosing among entries: indexing, random tie-breaks, and draws from weights."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool, Float, Int

from cajax._types import Flag, Index, Luck, Numbers, Scalar, T

PAIRWISE_RANKS = 32  # up to here, comparing all pairs beats sorting


def positions(size: int) -> Int[Array, " size"]:
    return lax.iota(jnp.int32, size)


def one_hot(index: Index, size: int) -> Bool[Array, " size"]:
    """True at `index`; nowhere if it is out of range."""
    return positions(size) == index


def take(array: ArrayLike, index: ArrayLike) -> Array:
    """`array[index]`, at no cost when `index` is NumPy's `arange` over the whole axis."""
    array = jnp.asarray(array)
    if _is_every(index, len(array)):
        return array.reshape(np.shape(index) + array.shape[1:])
    if jnp.ndim(index) == 0:
        return lax.dynamic_index_in_dim(array, index, keepdims=False, allow_negative_indices=False)
    return array[index]


def _entry(index: Numbers, position: Index) -> Index:
    """`index[position]`, at no cost when `index` is NumPy's `arange`."""
    return position if _is_every(index, len(index)) else take(index, position)


def _is_every(index: ArrayLike, size: int) -> bool:
    return isinstance(index, np.ndarray) and np.array_equal(index.ravel(), np.arange(size))


def add_at(array: Array, index: Index, amount: ArrayLike) -> Array:
    """The array with an amount added to one row; unchanged if the index is out of range."""
    return array.at[index].add(amount, mode="drop", wrap_negative_indices=False)


def set_at(array: Array, index: Index, value: ArrayLike) -> Array:
    """The array with one row replaced; unchanged if the index is out of range."""
    return array.at[index].set(value, mode="drop", wrap_negative_indices=False)


def gather_back(values: Array, index: ArrayLike, size: int) -> Array:
    """The transpose of `take`: for each position, the sum of the values at that index."""
    if _is_every(index, size) and values.size == size:
        return values.ravel()
    index, values = jnp.broadcast_arrays(index, values)
    return add_at(jnp.zeros(size, values.dtype), index, values)


def first_true(mask: Bool[Array, " size"], count: int) -> Int[Array, " count"]:
    """The positions of the first `count` true entries; the mask's length where there are fewer."""
    return (jnp.cumsum(mask, dtype=jnp.int32)[:, None] <= positions(count)).sum(0, dtype=jnp.int32)


def pad_axes(array: T, count: int) -> T:
    """`array` with `count` more axes of length 1 at the end. A scalar broadcasts as it is."""
    return jax.tree.map(lambda x: x.reshape(*x.shape, *[1] * count) if jnp.ndim(x) else x, array)


def where_tree(condition: Flag | bool, new: T, old: T) -> T:
    """`jnp.where` on each leaf, in the types of `old`."""
    return jax.tree.map(
        lambda new, old: old if new is old else jnp.where(condition, new, old).astype(old.dtype), new, old
    )


def either(condition: Flag, then: T | int, otherwise: T) -> T:
    """As `where_tree`. But cajax's compiler skips what only one side needs, when no replicate takes it."""
    then = jax.tree.map(lambda new, old: jnp.asarray(new, jnp.result_type(old)), then, otherwise)
    return lax.cond(condition, lambda: then, lambda: otherwise)


def seldom(condition: Flag, change: Callable[[T], T], tree: T) -> T:
    """`change(tree)` if the condition holds. Unlike `lax.cond` under `vmap`, it is skipped while no replicate asks."""
    return lax.cond(_in_any_replicate(condition), lambda: where_tree(condition, change(tree), tree), lambda: tree)


@jax.custom_batching.custom_vmap
def _in_any_replicate(flag: Flag) -> Flag:
    return flag


@_in_any_replicate.def_vmap
def _in_any_of_a_batch(size: int, batched: list[bool], flags: Bool[Array, " size"]) -> tuple[Flag, bool]:
    return _in_any_replicate(flags.any()), False


def normalise(weights: Float[Array, " size"]) -> Float[Array, " size"]:
    return weights / weights.sum()


def _priorities(size: int, luck: Luck | None) -> Int[Array, " size"]:
    """Distinct numbers in an order that `luck` shuffles, each with its position in the low bits."""
    if luck is None:
        return positions(size)
    mixed = (luck ^ lax.iota(jnp.uint32, size) * np.uint32(0x9E3779B9)) * np.uint32(0x85EBCA6B)
    mixed = (mixed ^ (mixed >> 15)) * np.uint32(0xC2B2AE35)
    return (mixed >> 2).astype(jnp.int32) & ~_position_bits(size) | positions(size)


def _position_bits(size: int) -> int:
    return (1 << size.bit_length()) - 1


def argmin(values: Float[Array, " size"], luck: Luck | None = None) -> Index:
    """The position of the smallest value. `luck` breaks ties; a NaN gives a position out of range."""
    return _position_of(values.min(), values, luck)


def argmax(values: Float[Array, " size"], luck: Luck | None = None) -> Index:
    """As `argmin`, for the largest value."""
    return _position_of(values.max(), values, luck)


def _position_of(value: Scalar, values: Float[Array, " size"], luck: Luck | None) -> Index:
    size, equal = len(values), values == value
    # This sum is below twice the size only if there is no tie, so one pass both finds a position and checks it.
    kind = jnp.result_type(int) if size < 2**15 else jnp.float32  # so that the sum cannot wrap around
    found = jnp.where(equal, lax.iota(kind, size) + size, 0).sum(dtype=kind)
    luckiest = jnp.where(equal, _priorities(size, luck), 2**31 - 1).min() & _position_bits(size)
    return either(found >= 2 * size, luckiest, jnp.where(found > 0, found - size, size).astype(jnp.int32))


def least_of_each_hand(values: Float[Array, " size"], hands: int) -> Int[Array, " hands"]:
    """The positions of the smallest values, once they are dealt out like cards."""
    dealt = jnp.pad(values, (0, -len(values) % hands), constant_values=jnp.inf).reshape(-1, hands)
    return jnp.argmin(dealt, 0).astype(jnp.int32) * hands + positions(hands)


def ranks(values: Float[Array, " size"], luck: Luck | None = None) -> Int[Array, " size"]:
    """Each value's place, from 0 for the largest. `luck` breaks ties."""
    priority = _priorities(len(values), luck)
    if len(values) > PAIRWISE_RANKS:
        return jnp.argsort(jnp.lexsort((priority, -values))).astype(jnp.int32)
    ahead = (values[:, None] > values) | (values[:, None] == values) & (priority[:, None] < priority)
    return ahead.sum(0, dtype=jnp.int32)


def largest(values: Float[Array, " size"], count: int, luck: Luck | None = None) -> Bool[Array, " size"]:
    """`ranks(values, luck) < count`, with no sorting."""
    if 2 * count > len(values):
        return ~_largest(-values, len(values) - count, ~_priorities(len(values), luck))
    return _largest(values, count, _priorities(len(values), luck))


def _largest(values: Float[Array, " size"], count: int, priorities: Int[Array, " size"]) -> Bool[Array, " size"]:
    """Among equal values, the least priorities win."""
    if count == 0:
        return jnp.zeros(len(values), bool)
    least = lax.top_k(lax.stop_gradient(values), count)[0][-1]
    above, level = values > least, values == least
    places = count - above.sum(dtype=jnp.int32)
    claims = jnp.where(level, ~priorities, np.iinfo(np.int32).min)
    lucky = level & (claims >= take(lax.top_k(claims, count)[0], places - 1))
    return above | either(level.sum(dtype=jnp.int32) > places, lucky, level)


def draw(weights: Float[Array, " size"], uniform: Scalar) -> Index:
    """A position with probability proportional to its weight; -1 unless the weights have a positive sum."""
    ends = jnp.cumsum(weights)
    total = ends[-1]
    reached = (ends - weights <= uniform * total) & (weights > 0)  # so that rounding never picks a weight of zero
    return jnp.where((total > 0) & (total < jnp.inf), jnp.where(reached, positions(len(weights)), -1).max(), -1)


def draw_among(arms: Numbers, weights: Float[Array, " size"], uniform: Scalar) -> Index:
    """As `draw`, giving the entry of `arms` at that position."""
    position = draw(weights, uniform)
    return jnp.where(position >= 0, _entry(arms, position), -1)


def apportion(total: Index, weights: Float[Array, " size"], uniform: Scalar) -> Int[Array, " size"]:
    """Whole numbers that sum to `total`, each its proportional share on average and within one of it."""
    running = jnp.cumsum(weights)
    edges = jnp.minimum(jnp.floor(running / running[-1] * total + uniform), total)
    parts = edges - jnp.pad(edges[:-1], (1, 0))
    return jnp.where((running[-1] > 0) & (running[-1] < jnp.inf), parts, -1).astype(jnp.int32)
