"""Poisson draws in the caller's precision; `jax.random.poisson` works in float32, too coarse for blocks."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._numerics.special import deviance

_SEARCH_BELOW = 10


def poisson(mean: Array, uniforms: Callable[[Array], Array]) -> Array:
    """A draw for each mean. `uniforms(i)` gives the i-th fresh array of uniforms, shaped like `mean`."""
    small = mean < _SEARCH_BELOW
    searched = _search(jnp.where(small, mean, 0), uniforms(jnp.int32(0)))
    return jnp.where(small, searched, _reject(jnp.maximum(mean, _SEARCH_BELOW), small, uniforms))


def _search(mean: Array, uniform: Array) -> Array:
    """Inversion. Past 40 lies less mass than a uniform draw resolves."""
    mass = jnp.exp(-mean)
    count, left = jnp.zeros_like(mean), uniform
    for k in range(1, 41):
        left -= mass
        count += (left > 0) & (mass > 1e-10)
        mass *= mean * (1 / k)
    return count


def _reject(mean: Array, skip: Array, uniforms: Callable[[Array], Array]) -> Array:
    """Transformed rejection, with the constants of Hörmann (1993)."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, done, result = carry
        u, v = uniforms(i) - 0.5, uniforms(i + 1)
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / edge + b) * u + mean + 0.43)
        hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        accept = (k >= 0) & (jnp.log(v * hat) <= _log_mass(jnp.maximum(k, 0), mean))
        return i + 2, done | accept, jnp.where(done, result, k)

    start = jnp.int32(1), skip | ~jnp.isfinite(mean), mean
    return lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]


def _log_mass(k: Array, mean: Array) -> Array:
    """log P(k), with Stirling's series for large k, where the plain form cancels."""
    stirling = jnp.log(2 * jnp.pi * k) / 2 + 1 / (12 * k) - 1 / (360 * k**3)
    exact = lax.lgamma(k + 1) + k - k * jnp.log(jnp.maximum(k, 1))
    return -deviance(k, mean, k - mean) - jnp.where(k > 30, stirling, exact)
