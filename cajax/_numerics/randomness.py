"""Counter-based randomness: a draw depends on the seed, the replicate, the round and its purpose alone."""

import math
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, PRNGKeyArray, UInt32

from cajax._base.threefry import threefry
from cajax._base.types import Index

_FORKS = 64
_traced_threefry = jax.jit(threefry)  # once for each shape, since it has over a hundred steps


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
        return _traced_threefry(self.words[0], key1, self.round.astype(jnp.uint32), entry)[0]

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
