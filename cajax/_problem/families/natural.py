"""A family given by its log-partition function."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from cajax._base.checks import require
from cajax._compiler.host import on_host
from cajax._numerics.randomness import Dice
from cajax._numerics.roots import increasing_root
from cajax._numerics.special import floats
from cajax._problem.families.base import Family

REACH = 25.0  # how far the search for a natural parameter goes, on a logarithmic scale


_round_trip = on_host(lambda family, means: family._mean_at(family.natural(means)))


class NaturalFamily(Family):
    """Your own family, given by its log-partition function A.

        density(reward) is proportional to exp(eta * reward - A(eta)),   mean = A'(eta),   variance = A''(eta)

    Define `log_partition` and `sample`. Override `natural` with its closed form, if it has one, for speed.
    [A family](../extending.md#a-family) has an example.

    Attributes:
        means: the range of the mean; by default, the whole line.
        naturals: that of eta.
    """

    naturals: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    @abc.abstractmethod
    def log_partition(self, eta: Array) -> Array:
        """A(eta): elementwise, and three times differentiable by JAX."""

    @abc.abstractmethod
    def sample(self, key: PRNGKeyArray, eta: Array) -> Array:
        """One reward from the law with this natural parameter."""

    def natural(self, mean: Array) -> Array:
        """The eta whose law has this mean."""
        reach = jnp.full_like(mean, REACH if mean.dtype == jnp.float64 else REACH / 2)
        return self._spread(increasing_root(self._excess, -reach, reach, jnp.zeros_like(mean), mean))

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        near, far = self.natural(p), self.natural(q)
        exact = self.log_partition(far) - self.log_partition(near) - p * (far - near)
        # Close means cancel in the exact form; there the Fisher information a third of the way along is better.
        close = (q - p) ** 2 / (2 * self._variance_at(near + (far - near) / 3))
        return jnp.where(close < jnp.finfo(p.dtype).eps ** 0.5, close, exact)

    def variance(self, mean: Array) -> Array:
        return self._variance_at(self.natural(mean))

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return jnp.asarray(self.sample(dice.key(), self.natural(mean)), mean.dtype)

    def check(self, field: str, means: np.ndarray) -> None:
        super().check(field, means)
        found = _round_trip(self, means)
        require(field, means, np.isclose(found, means), f"a mean that the log-partition of {self.name} can give")

    def _mean_at(self, eta: Array) -> Array:
        return jax.jvp(self.log_partition, (eta,), (jnp.ones_like(eta),))[1]

    def _variance_at(self, eta: Array) -> Array:
        return jax.jvp(self._mean_at, (eta,), (jnp.ones_like(eta),))[1]

    def _excess(self, x: Array, mean: Array) -> Array:
        found = self._mean_at(self._spread(x))
        # Far out, a plain formula overflows; all that matters there is the side.
        return jnp.where(jnp.isfinite(found), found - mean, lax.stop_gradient(jnp.sign(x)))

    def _spread(self, x: Array) -> Array:
        """An increasing map from the line onto the natural parameters."""
        low, high = self.naturals
        if math.isfinite(low):
            return low + ((high - low) * jax.nn.sigmoid(x) if math.isfinite(high) else jnp.exp(x))
        return high - jnp.exp(-x) if math.isfinite(high) else (jnp.exp(x) - jnp.exp(-x)) / 2
