"""Counter-based randomness: a draw depends on the seed, the replicate, the round and its purpose alone."""

import math
from collections.abc import Callable
from typing import Any, TypeAlias

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from cajax._numerics.special import deviance
from cajax._types import Index, Shape

Word: TypeAlias = Any  # anything that wraps around at 32 bits: NumPy's arrays, JAX's, or the compiler's values
_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
RULE, REWARD, COST = range(3)  # the forks of a round's dice
_FORKS = 64
_LARGEST_PRIME_IN_64_BITS = 2**64 - 59
_SMALL_POISSON = 10


def threefry(key0: Word, key1: Word, x0: Word, x1: Word) -> tuple[Word, Word]:
    """JAX's own generator, Threefry-2x32 (Salmon et al. 2011)."""
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x0, x1 = x0 + key0, x1 + key1
    for block in range(1, 6):
        for bits in _ROTATIONS[1 - block % 2]:
            x0 = x0 + x1
            x1 = x0 ^ ((x1 << bits) | (x1 >> 32 - bits))
        x0, x1 = x0 + keys[block % 3], x1 + (keys[(block + 1) % 3] + np.uint32(block))
    return x0, x1


_traced_threefry = jax.jit(threefry)  # once for each shape, since it has over a hundred steps


def replicate_keys(seed: int, replicates: np.ndarray) -> np.ndarray:
    """The data of each replicate's Threefry key, shape (2, replicates)."""
    high, low = (np.full(len(replicates), word, np.uint32) for word in divmod(seed, 2**32))
    return np.stack(threefry(high, low, np.zeros_like(low), replicates.astype(np.uint32)))


class Dice(eqx.Module):
    """The randomness of one replicate in one round, as rules, families and models are handed it.

    A draw is a hash of the key, the round and the purpose. So like a JAX key, dice repeat themselves: use `fork` for
    each further draw that must be independent.

    Attributes:
        key_data: the replicate's Threefry key.
        round: the round, which in a simulation is the number of pulls so far.
        purpose: which fork this is.

    Examples:
        >>> dice = Dice.of(jax.random.key(0))
        >>> bool(dice.uniform() == dice.uniform()), bool(dice.uniform() == dice.fork(0).uniform())
        (True, False)
    """

    key_data: UInt32[Array, " 2"]
    round: Index
    purpose: int = eqx.field(static=True, default=0)

    @classmethod
    def of(cls, key: PRNGKeyArray) -> "Dice":
        """Dice from a JAX key of any kind."""
        return cls(jax.random.bits(key, (2,), jnp.uint32), jnp.int32(0))

    def fork(self, i: int) -> "Dice":
        """Independent dice, for `i` from 0 to 62. Forks may nest to any depth."""
        if not 0 <= i < _FORKS - 1:
            raise ValueError(f"fork takes 0 to {_FORKS - 2}, got {i}")
        return Dice(self.key_data, self.round, self.purpose * _FORKS + i + 1)

    def later(self, rounds: Index) -> "Dice":
        """The dice for the same purpose some rounds on, for the steps within a block."""
        return Dice(self.key_data, self.round + rounds, self.purpose)

    def bits(self, shape: Shape = ()) -> Array:
        """Random 32-bit words. A single one serves as `luck`, to break ties."""
        entry = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        # Five forks fill a word. Deeper ones spill into the key's other word.
        high, low = divmod(self.purpose % _LARGEST_PRIME_IN_64_BITS, 2**32)
        key = self.key_data[0] + np.uint32(high), self.key_data[1] + np.uint32(low)
        return _traced_threefry(*key, self.round.astype(jnp.uint32), entry)[0]

    def uniform(self, shape: Shape = ()) -> Array:
        """Uniform draws strictly between 0 and 1."""
        return _uniform(self.bits(shape), jnp.result_type(float))

    def normal(self, shape: Shape = ()) -> Array:
        """Standard normal draws. They have float32 resolution, so both precisions see the same noise."""
        uniform = _uniform(self.bits(shape), np.dtype("float32"))
        return (math.sqrt(2) * lax.erf_inv(2 * uniform - 1)).astype(jnp.result_type(float))

    def key(self) -> PRNGKeyArray:
        """A key for `jax.random`, which is slower than the draws above."""
        return jax.random.wrap_key_data(self.bits((2,)), impl="threefry2x32")


def _uniform(bits: Array, dtype: np.dtype) -> Array:
    kept = min(31, jnp.finfo(dtype).nmant)
    return ((bits >> 32 - kept).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-kept


def poisson(mean: Array, uniforms: Callable[[Array], Array]) -> Array:
    """A draw for each mean, in its precision: `jax.random.poisson` works in float32, which is too coarse for blocks.

    `uniforms(i)` gives the i-th fresh array of uniforms, shaped like `mean`.
    """
    small = mean < _SMALL_POISSON
    searched = _poisson_by_search(jnp.where(small, mean, 0), uniforms(jnp.int32(0)))
    return jnp.where(small, searched, _poisson_by_rejection(jnp.maximum(mean, _SMALL_POISSON), small, uniforms))


def _poisson_by_search(mean: Array, uniform: Array) -> Array:
    """Inversion. Past 40 lies less mass than a uniform draw resolves."""
    mass = jnp.exp(-mean)
    count, left = jnp.zeros_like(mean), uniform
    for k in range(1, 41):
        left -= mass
        count += (left > 0) & (mass > 1e-10)
        mass *= mean * (1 / k)
    return count


def _poisson_by_rejection(mean: Array, skip: Array, uniforms: Callable[[Array], Array]) -> Array:
    """Transformed rejection, with the constants of Hörmann (1993)."""
    b = 0.931 + 2.53 * jnp.sqrt(mean)
    a = -0.059 + 0.02483 * b

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        i, done, result = carry
        u, v = uniforms(i) - 0.5, uniforms(i + 1)
        edge = 0.5 - jnp.abs(u)
        k = jnp.floor((2 * a / edge + b) * u + mean + 0.43)
        hat = (1.1239 + 1.1328 / (b - 3.4)) / (a / edge**2 + b)
        accept = (k >= 0) & (jnp.log(v * hat) <= _log_poisson_mass(jnp.maximum(k, 0), mean))
        return i + 2, done | accept, jnp.where(done, result, k)

    start = jnp.int32(1), skip | ~jnp.isfinite(mean), mean
    return lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]


def _log_poisson_mass(k: Array, mean: Array) -> Array:
    """log P(k), with Stirling's series for large k, where the plain form cancels."""
    stirling = jnp.log(2 * jnp.pi * k) / 2 + 1 / (12 * k) - 1 / (360 * k**3)
    exact = lax.lgamma(k + 1) + k - k * jnp.log(jnp.maximum(k, 1))
    return -deviance(k, mean, k - mean) - jnp.where(k > 30, stirling, exact)
