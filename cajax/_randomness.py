"""Counter-based randomness: a draw depends on the seed, the replicate, the round and its purpose alone."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from cajax._types import Index

_ROTATIONS = ((13, 15, 26, 6), (17, 29, 16, 24))
_FORKS = 64


def threefry(key0: Any, key1: Any, x0: Any, x1: Any) -> tuple[Any, Any]:
    """JAX's own generator, Threefry-2x32 (Salmon et al. 2011), for NumPy or JAX words.

    JAX compiles it for the CPU as a loop through memory; written out, it stays in registers.
    """
    keys = key0, key1, key0 ^ key1 ^ np.uint32(0x1BD11BDA)
    x0, x1 = x0 + key0, x1 + key1
    for block in range(1, 6):
        for bits in _ROTATIONS[1 - block % 2]:
            x0 = x0 + x1
            x1 = x0 ^ ((x1 << bits) | (x1 >> 32 - bits))
        x0, x1 = x0 + keys[block % 3], x1 + keys[(block + 1) % 3] + np.uint32(block)
    return x0, x1


def replicate_keys(seed: int, replicates: np.ndarray) -> np.ndarray:
    """The two key words of each replicate, shape (2, replicates)."""
    high, low = (np.full(len(replicates), word, np.uint32) for word in divmod(seed, 2**32))
    return np.stack(threefry(high, low, np.zeros_like(low), replicates.astype(np.uint32)))


class Dice(eqx.Module):
    """The randomness of one replicate in one round.

    Like a JAX key, it repeats itself: use `fork(i)` for each further draw that must be independent.
    """

    words: UInt32[Array, " 2"]
    round: Index
    purpose: int = eqx.field(static=True, default=0)

    def fork(self, i: int) -> "Dice":
        """Independent dice, for i from 0 to 62."""
        if not 0 <= i < _FORKS - 1:
            raise ValueError(f"fork takes 0 to {_FORKS - 2}, got {i}")
        return Dice(self.words, self.round, self.purpose * _FORKS + i + 1)

    def later(self, rounds: Index) -> "Dice":
        """The dice for the same purpose some rounds on, for the steps within a block."""
        return Dice(self.words, self.round + rounds, self.purpose)

    def bits(self, shape: tuple[int, ...] = ()) -> Array:
        """Random 32-bit words."""
        entry = np.arange(math.prod(shape), dtype=np.uint32).reshape(shape)
        key1 = self.words[1] + np.uint32(self.purpose)
        return threefry(self.words[0], key1, self.round.astype(jnp.uint32), entry)[0]

    def uniform(self, shape: tuple[int, ...] = ()) -> Array:
        """Uniform draws strictly between 0 and 1."""
        return _uniform(self.bits(shape), jnp.result_type(float))

    def normal(self, shape: tuple[int, ...] = ()) -> Array:
        """Standard normal draws; they have float32 resolution, so both precisions see the same noise."""
        uniform = _uniform(self.bits(shape), jnp.float32)
        return (math.sqrt(2) * lax.erf_inv(2 * uniform - 1)).astype(jnp.result_type(float))

    def key(self) -> PRNGKeyArray:
        """A key for `jax.random`, which is slower than the draws above."""
        return jax.random.wrap_key_data(self.bits((2,)), impl="threefry2x32")


def _uniform(bits: Array, dtype: Any) -> Array:
    kept = min(31, jnp.finfo(dtype).nmant)
    return ((bits >> 32 - kept).astype(jnp.int32).astype(dtype) + 0.5) * 2.0**-kept
