"""Roots of functions of one number, many at once."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, PyTree

from cajax._types import Flag, Index

MAX_STEPS = 80


class _Search(NamedTuple):
    steps: Index
    x: Array
    low: Array
    high: Array
    stride: Array  # the last step
    moving: Flag


def _newton(function: Callable[..., Array], x: Array, given: PyTree) -> tuple[Array, Array]:
    return jax.jvp(lambda x: function(x, given), (x,), (jnp.ones_like(x),))


def _tolerance(x: Array, width: Array) -> Array:
    return jnp.finfo(x.dtype).eps ** 0.5 * width + _rounding(x)


def _rounding(x: Array) -> Array:
    return 4 * jnp.finfo(x.dtype).eps * jnp.abs(x)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def increasing_root(function: Callable[..., Array], low: Array, high: Array, guess: Array, given: PyTree) -> Array:
    """Where the elementwise `function(x, given)` rises through zero, or the nearer end of the interval.

    Newton's method in a shrinking bracket. It starts from `guess` if that is inside, or else from the middle.
    It never evaluates an end, where there may be a pole.
    """
    width = high - low

    def step(search: _Search) -> _Search:
        steps, x, low, high, stride, _ = search
        value, slope = _newton(function, x, given)
        low, high = jnp.where(value < 0, x, low), jnp.where(value > 0, x, high)
        guess, edge = x - value / slope, (high - low) / 16
        # A guess past an end suggests that the answer is that end; close in on it faster than by halves.
        inside = jnp.where(guess <= low, low + edge, jnp.where(guess >= high, high - edge, guess))
        swings_back = (inside - x) * stride < -0.5 * stride**2  # as it may between the flat parts of a kinked function
        trusted = (slope > 0) & jnp.isfinite(guess) & ~swings_back
        moved = jnp.where(abs(guess - x) <= _rounding(x), x, jnp.where(trusted, inside, low + 8 * edge))
        return _Search(steps + 1, moved, low, high, moved - x, (jnp.abs(moved - x) > _tolerance(x, width)).any())

    first = jnp.where((low < guess) & (guess < high), guess, low + width / 2)
    start = _Search(jnp.int32(0), first, low, high, jnp.zeros_like(first), jnp.bool_(True))
    return lax.while_loop(lambda search: search.moving & (search.steps < MAX_STEPS), step, start).x


@increasing_root.defjvp
def _root_jvp(function: Callable[..., Array], primals: PyTree, tangents: PyTree) -> tuple[Array, Array]:
    low, high, guess, given = primals
    x = increasing_root(function, low, high, guess, given)
    value, slope = _newton(function, x, given)
    interior = (high > low) & (jnp.abs(value) < 16 * slope * _tolerance(x, high - low))
    _, change = jax.jvp(lambda given: function(x, given), (given,), (tangents[3],))
    return x, change * lax.stop_gradient(jnp.where(interior, -1 / slope, 0))
