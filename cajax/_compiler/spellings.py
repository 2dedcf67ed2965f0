"""Primitives that are spelled in JAX, by simpler ones."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend import core
from jax.extend.random import threefry_prng_impl as threefry
from jaxtyping import Array, PRNGKeyArray

from cajax._compiler.jaxprs import Program, traced
from cajax._types import Flag, Scalar

FEW = 32  # up to this many largest values, keeping them in order beats sorting


def spelling(equation: core.JaxprEqn) -> Program | None:
    """A closed jaxpr with the meaning of an equation; None if the compiler takes it as it is."""
    name = equation.primitive.name
    operands: Sequence[Any] = equation.invars
    if name not in _SPELLINGS or (name == "erf_inv" and operands[0].aval.dtype == jnp.float32):
        return None
    return traced(_SPELLINGS[name], equation)


def _keys(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _for_each_key(function: Callable[[Array], Array], keys: Array) -> Array:
    return functools.reduce(lambda inner, _: jax.vmap(inner), keys.shape, function)(jax.random.key_data(keys))


def _random_bits(keys: Array, *, bit_width: int, shape: tuple[int, ...], num_streams: int = 1) -> Array:
    return _for_each_key(lambda words: threefry.random_bits(words, bit_width, shape), keys)


def _random_split(keys: Array, *, shape: tuple[int, ...]) -> Array:
    return _keys(_for_each_key(lambda words: threefry.split(words, shape), keys))


def _random_fold_in(keys: Array, data: Array) -> Array:
    return _keys(jnp.vectorize(threefry.fold_in, signature="(w),()->(w)")(jax.random.key_data(keys), data))


def _random_seed(seeds: Array, **_: object) -> Array:
    return _keys(jnp.vectorize(threefry.seed, signature="()->(w)")(seeds))


def _iota_2x32_shape(*, shape: tuple[int, ...]) -> tuple[Array, Array]:
    """The high and low words of a count, which never reaches the high one in an array that a lane can hold."""
    return jnp.zeros(shape, jnp.uint32), lax.iota(jnp.uint32, math.prod(shape)).reshape(shape)


def _erf_inv(x: Array) -> Array:
    """For float64. Near zero, where 1 - |x| would lose its digits, it is the Maclaurin series."""
    from jax.scipy.special import ndtri  # slow to import

    y = x * (math.sqrt(math.pi) / 2)
    series = y * jnp.polyval(np.array([34807 / 178200, 4369 / 22680, 127 / 630, 7 / 30, 1 / 3, 1]), y * y)
    return jnp.where(abs(x) < 0.04, series, -jnp.sign(x) * ndtri((1 - abs(x)) / 2) / math.sqrt(2))


def _descending(x: Array) -> Array:
    """Integers that fall as x rises."""
    if not jnp.issubdtype(x.dtype, jnp.floating):
        return ~x
    bits = lax.bitcast_convert_type(x, f"int{8 * x.dtype.itemsize}")
    return ~_flipped_if_negative(bits)


def _flipped_if_negative(bits: Array) -> Array:
    return jnp.where(bits < 0, bits ^ jnp.iinfo(bits.dtype).max, bits)


def _top_k(x: Array, *, k: int, axis: int = -1, **_: object) -> tuple[Array, Array]:
    """The values and the positions are found apart, so that only what is read gets computed."""
    rows = jnp.moveaxis(x, axis, 0)
    keys = _descending(rows)
    in_order, positions = lax.sort((keys, lax.broadcasted_iota(jnp.int32, keys.shape, 0)), 0, num_keys=1)

    def insert(least: Array, key: Array) -> tuple[Array, None]:
        ahead = jnp.concatenate([key[None], jnp.maximum(least[:-1], key)])
        return jnp.minimum(least, ahead), None

    least = in_order[:k]
    if 0 < k <= FEW and x.dtype != bool:
        least = lax.scan(insert, jnp.full_like(least, jnp.iinfo(keys.dtype).max), keys)[0]
    values = lax.bitcast_convert_type(_flipped_if_negative(~least), x.dtype) if keys.dtype != x.dtype else ~least
    return jnp.moveaxis(values, 0, axis), jnp.moveaxis(positions[:k], 0, axis)


def _split(x: Array, *, sizes: tuple[int, ...], axis: int) -> list[Array]:
    edges = itertools.pairwise(itertools.accumulate(sizes, initial=0))
    return [lax.slice_in_dim(x, start, end, axis=axis) for start, end in edges]


def _cumlogsumexp(x: Array, *, axis: int, reverse: bool) -> Array:
    return lax.associative_scan(jnp.logaddexp, x, reverse, axis)


def _random_gamma(keys: PRNGKeyArray, shapes: Array, *, log_space: bool, **_: object) -> Array:
    """A draw for each of `shapes`, or its logarithm. The axes of `keys` are the leading axes of `shapes`.

    The keys are spent in the order that JAX spends them, so that both give the same draws.
    """
    each = math.prod(shapes.shape[keys.ndim :])
    keys = jax.vmap(lambda key: jax.random.split(key, each))(keys.ravel()).ravel()
    return lax.map(lambda pair: _one_gamma(pair[0], pair[1], log_space), (keys, shapes.ravel())).reshape(shapes.shape)


def _one_gamma(key: PRNGKeyArray, shape: Scalar, log_space: bool) -> Scalar:
    """A shape under 1 is drawn at 1 more, and shrunk by a uniform draw to the power 1 / shape."""
    key, shrinking_key = jax.random.split(key)
    large = shape >= 1
    draw = _gamma_by_rejection(key, jnp.where(large, shape, shape + 1))
    uniform = 1 - jax.random.uniform(shrinking_key, dtype=shape.dtype)
    log_shrinkage = jnp.where(large | (uniform == 1), 0, jnp.log(uniform) / shape)
    return jnp.log(draw) + log_shrinkage if log_space else draw * jnp.exp(log_shrinkage)


def _gamma_by_rejection(key: PRNGKeyArray, shape: Scalar) -> Scalar:
    """Marsaglia and Tsang (2000), "A simple method for generating gamma variables": the cube of a normal draw."""
    centre = shape - 1 / 3
    spread = (1 / 3) / jnp.sqrt(centre)

    def propose(proposal: tuple[PRNGKeyArray, Scalar]) -> tuple[PRNGKeyArray, Scalar]:
        key, normal_key = jax.random.split(proposal[0])
        return key, jax.random.normal(normal_key, dtype=shape.dtype)

    def attempt(state: tuple[PRNGKeyArray, Scalar, Flag]) -> tuple[PRNGKeyArray, Scalar, Flag]:
        key, proposal_key, test_key = jax.random.split(state[0], 3)
        none_yet = proposal_key, jnp.full_like(shape, -jnp.inf)
        _, normal = lax.while_loop(lambda proposal: 1 + spread * proposal[1] <= 0, propose, none_yet)
        cube = (1 + spread * normal) ** 3
        log_chance = normal**2 / 2 + centre * (1 - cube + jnp.log(cube))
        return key, cube, jnp.log(jax.random.uniform(test_key, dtype=shape.dtype)) >= log_chance

    _, cube, _ = lax.while_loop(lambda state: state[2], attempt, (key, jnp.ones_like(shape), jnp.bool_(True)))
    return jnp.where(shape == jnp.inf, shape, centre * cube)


_SPELLINGS: dict[str, Callable[..., object]] = {
    "random_bits": _random_bits,
    "random_split": _random_split,
    "random_fold_in": _random_fold_in,
    "random_seed": _random_seed,
    "random_gamma": _random_gamma,
    "iota_2x32_shape": _iota_2x32_shape,
    "erf_inv": _erf_inv,
    "top_k": _top_k,
    "split": _split,
    "unstack": lambda x, *, axis: [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])],
    "stack": lambda *parts, axis: lax.concatenate([lax.expand_dims(part, [axis]) for part in parts], axis),
    "cumlogsumexp": _cumlogsumexp,
}
