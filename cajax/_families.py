"""One-parameter exponential families of rewards, each described by its mean."""

import abc
import math
from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from cajax._checks import require
from cajax._numerics.poisson import poisson
from cajax._numerics.special import deviance, floats
from cajax._randomness import Dice
from cajax._types import Scalar


class Family(eqx.Module):
    """A family at unit dispersion. A Gaussian arm's variance divides `kl` and is the model's to apply."""

    name: ClassVar[str]
    means: ClassVar[tuple[float, float]] = (-math.inf, math.inf)

    @abc.abstractmethod
    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        """The Kullback-Leibler divergence between the laws with means p and q."""

    @abc.abstractmethod
    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        """One reward."""

    @abc.abstractmethod
    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        """For each arm, the sum of `counts` rewards, from its exact law."""

    def check(self, field: str, means: np.ndarray) -> None:
        low, high = self.means
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        require(field, means, (low <= means) & (means <= high), f"{bounds} for {self.name} rewards")

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        """A level that sum(count * KL(estimate, truth)) over `arms` fixed arms ever passes with
        probability at most exp(-log_odds). This one holds in any family; docs/stopping.md has the proofs.
        """
        stretch = 1 / jnp.sqrt(log_odds + 10)
        slices = 2 + jnp.log(pulls) / jnp.log1p(stretch)
        return (1 + stretch) * (log_odds + jnp.sqrt(2 * arms * log_odds) + arms * (1 + jnp.log(2 * slices**2)))


class Gaussian(Family):
    """Normal rewards of known variance."""

    name = "gaussian"

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        return jnp.subtract(p, q) ** 2 / 2

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return mean + jnp.sqrt(variance) * dice.normal(mean.shape)

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return self.draw(counts * means, counts * variances, dice)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        prior = 1 / (log_odds / arms + 6)  # the mixture's weight, in pulls
        return (1 + prior) * (log_odds + arms / 2 * jnp.log1p(pulls / (prior * arms)))


class Bernoulli(Family):
    """Rewards of 0 or 1.

    >>> round(float(Bernoulli().kl(1, 0.25)), 4)
    1.3863
    """

    name = "bernoulli"
    means = (0, 1)

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return deviance(p, q, p - q) + deviance(1 - p, 1 - q, q - p)

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return (dice.uniform() < mean).astype(mean.dtype)

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return jax.random.binomial(dice.key(), counts.astype(means.dtype), means, dtype=means.dtype)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return log_odds + arms / 2 * jnp.log(4 * pulls / arms)


class Poisson(Family):
    """Counts."""

    name = "poisson"
    means = (0, math.inf)

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return deviance(p, q, p - q)

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        words = dice.bits((2,))
        return poisson(mean, lambda attempt: Dice(words, attempt).uniform(mean.shape))

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return self.draw(counts * means, variances, dice)


class Exponential(Family):
    """Waiting times."""

    name = "exponential"
    means = (0, math.inf)

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return jnp.where(q > 0, deviance(q, p, q - p) / jnp.where(q > 0, q, 1), jnp.where(p > 0, jnp.inf, 0))

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return -mean * jnp.log(dice.uniform())

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        shapes = jnp.maximum(counts, 1).astype(means.dtype)
        return jnp.where(counts > 0, means * jax.random.gamma(dice.key(), shapes, dtype=means.dtype), 0)

    def check(self, field: str, means: np.ndarray) -> None:
        require(field, means, means > 0, "positive for exponential rewards")


FAMILIES = {family.name: family for family in (Gaussian(), Bernoulli(), Poisson(), Exponential())}
