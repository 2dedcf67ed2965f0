"""One-parameter exponential families of rewards, each described by its mean."""

import abc
import math
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, PRNGKeyArray

from cajax._base.checks import require
from cajax._base.parts import Named
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.randomness import Dice, poisson
from cajax._numerics.roots import increasing_root
from cajax._numerics.special import deviance, floats
from cajax._types import Scalar

REACH = 25.0  # how far the search for a natural parameter goes, on a logarithmic scale


_round_trip = on_host(lambda family, means: family._mean_at(family.natural(means)))


class Family(Named):
    """A one-parameter exponential family of rewards, in which a law is named by its mean.

    Define `kl`, `variance` and `draw`; or subclass `NaturalFamily`, which derives them. The family is at unit
    dispersion: a Gaussian arm's own variance divides `kl`, and that is the model's to do.

    Attributes:
        means: the least and the greatest mean.
        rewards: what a reward may be, in words, for messages.
    """

    means: ClassVar[tuple[float, float]] = (-math.inf, math.inf)
    rewards: ClassVar[str] = "within the range of the means"

    @abc.abstractmethod
    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        """The Kullback-Leibler divergence from the law with mean `p` to that with mean `q`, elementwise."""

    @abc.abstractmethod
    def variance(self, mean: Array) -> Array:
        """The variance of a reward with this mean, elementwise."""

    @abc.abstractmethod
    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        """One reward with this mean. `variance` is a Gaussian arm's, and 1 in the other families."""

    def potential(self, means: Array) -> Array | None:
        """The convex function whose Bregman divergence is `kl`, if it is bounded and the quicker to compute."""
        return None

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        """For each arm, the sum of `counts` rewards, from its exact law. Blocks need it."""
        raise NotImplementedError

    @property
    def has_blocks(self) -> bool:
        """Whether it defines `draw_sums`."""
        return self.defines("draw_sums")

    def posterior(self, means: Array, counts: Array, dice: Dice) -> Array:
        """A draw of the means, given these averages of `counts` rewards. This one is a Gaussian approximation."""
        centre = self.interior(means, counts + 1)
        return centre + jnp.sqrt(self.variance(centre) / counts) * dice.normal(centre.shape)

    def interior(self, means: Array, counts: Array, part: float = 0.5) -> Array:
        """The means, with any on an edge of the family moved in by `part` of a unit reward."""
        low, high = self.means
        return jnp.where(means <= low, low + part / counts, jnp.where(means >= high, high - part / counts, means))

    def admits(self, rewards: np.ndarray) -> np.ndarray:
        """Which of these real observations are `rewards` of the family."""
        return (self.means[0] <= rewards) & (rewards <= self.means[1])

    def check_rewards(self, field: str, rewards: np.ndarray) -> None:
        """Raise an `InputError` that names `field`, unless the family `admits` these rewards."""
        if not np.all(np.isfinite(rewards) & self.admits(rewards)):
            raise InputError(f"{field} must be {self.rewards} for {self.name} rewards, got {rewards}")

    def check(self, field: str, means: np.ndarray) -> None:
        """Raise an `InputError` that names `field`, unless these can be true means."""
        low, high = self.means
        bounds = f"at least {low:g}" if high == math.inf else f"from {low:g} to {high:g}"
        require(field, means, (low <= means) & (means <= high), f"{bounds} for {self.name} rewards")

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        """A level that the estimates' summed KL from the truth is unlikely ever to pass.

            P(sum over `arms` fixed arms of count * KL(estimate, truth) > level, at any time) <= exp(-log_odds)

        `pulls` is the total so far. The default holds in any family; see [the proofs](../proofs.md).
        """
        stretch = 1 / jnp.sqrt(log_odds + 10)
        slices = 2 + jnp.log(pulls) / jnp.log1p(stretch)
        return (1 + stretch) * (gamma_tail(arms, log_odds) + arms * jnp.log(2 * slices**2))


def gamma_tail(terms: int, log_odds: Scalar) -> Scalar:
    """A level that a sum of independent unit exponentials passes with probability at most exp(-log_odds)."""
    return log_odds + jnp.sqrt(2 * terms * log_odds) + terms


def _near_gamma(shapes: Array, dice: Dice) -> Array:
    """Gamma draws for shapes of 1 or more, as Wilson and Hilferty's cube of a normal, which needs no loop."""
    spread = 1 / (3 * jnp.sqrt(shapes))
    return shapes * jnp.maximum(1 - spread**2 + spread * dice.normal(shapes.shape), 0.01) ** 3


class Gaussian(Family):
    """Normal rewards, whose variances are given to `Problem`.

    KL(p, q) = (p - q)^2 / (2 variance)
    """

    name = "gaussian"

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        return jnp.subtract(p, q) ** 2 / 2

    def variance(self, mean: Array) -> Array:
        return jnp.ones_like(mean)

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return mean + jnp.sqrt(variance) * dice.normal(mean.shape)

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return self.draw(counts * means, counts * variances, dice)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        prior = self.prior_pulls(arms, log_odds)
        return (1 + prior) * (log_odds + arms / 2 * jnp.log1p(pulls / (prior * arms)))

    @staticmethod
    def prior_pulls(arms: int, log_odds: Scalar) -> Scalar:
        """The weight of the mixture behind the bound."""
        return 1 / (log_odds / arms + 6)


class Bernoulli(Family):
    """Rewards of 0 or 1.

        KL(p, q) = p log(p / q) + (1 - p) log((1 - p) / (1 - q))

    Examples:
        >>> round(float(Bernoulli().kl(1, 0.25)), 4)
        1.3863
    """

    name = "bernoulli"
    means = (0, 1)
    rewards = '0 or 1 (scores in between are the family "bounded")'

    def admits(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards == 0) | (rewards == 1)

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return deviance(p, q, p - q) + deviance(1 - p, 1 - q, q - p)

    def potential(self, means: Array) -> Array:
        """Minus the entropy."""
        hits, misses = (p * jnp.log(jnp.maximum(p, jnp.finfo(p.dtype).tiny)) for p in (means, 1 - means))
        return hits + misses

    def variance(self, mean: Array) -> Array:
        return mean * (1 - mean)

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return (dice.uniform(mean.shape) < mean).astype(mean.dtype)

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return jax.random.binomial(dice.key(), counts.astype(means.dtype), means, dtype=means.dtype)

    def posterior(self, means: Array, counts: Array, dice: Dice) -> Array:
        hits, misses = _near_gamma(1 + counts * means, dice), _near_gamma(1 + counts * (1 - means), dice.fork(0))
        return hits / (hits + misses)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return log_odds + arms / 2 * jnp.log(4 * pulls / arms)


class Bounded(Bernoulli):
    """Any rewards from 0 to 1. Bernoulli's bounds hold for them all, and `Mixture` also gains from a small variance.

    A simulation draws them as 0 or 1, the noisiest case; or given `variances`, from a Beta law.
    """

    name = "bounded"
    rewards = "from 0 to 1"

    def admits(self, rewards: np.ndarray) -> np.ndarray:
        return Family.admits(self, rewards)


class Poisson(Family):
    """Counts.

    KL(p, q) = p log(p / q) - p + q
    """

    name = "poisson"
    means = (0, math.inf)
    rewards = "a whole number, at least 0,"

    def admits(self, rewards: np.ndarray) -> np.ndarray:
        return (rewards >= 0) & (rewards % 1 == 0)

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return deviance(p, q, p - q)

    def variance(self, mean: Array) -> Array:
        return mean

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        key_data = dice.bits((2,))
        return poisson(mean, lambda attempt: Dice(key_data, attempt).uniform(mean.shape))

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        return self.draw(counts * means, variances, dice)

    def posterior(self, means: Array, counts: Array, dice: Dice) -> Array:
        return _near_gamma(1 + counts * means, dice) / counts


class Exponential(Family):
    """Waiting times.

    KL(p, q) = p / q - 1 - log(p / q)
    """

    name = "exponential"
    means = (0, math.inf)
    rewards = "positive"

    def admits(self, rewards: np.ndarray) -> np.ndarray:
        return rewards > 0

    def kl(self, p: ArrayLike, q: ArrayLike) -> Array:
        p, q = floats(p, q)
        return jnp.where(q > 0, deviance(q, p, q - p) / jnp.where(q > 0, q, 1), jnp.where(p > 0, jnp.inf, 0))

    def variance(self, mean: Array) -> Array:
        return mean**2

    def draw(self, mean: Array, variance: Array, dice: Dice) -> Array:
        return -mean * jnp.log(dice.uniform())

    def draw_sums(self, counts: Array, means: Array, variances: Array, dice: Dice) -> Array:
        shapes = jnp.maximum(counts, 1).astype(means.dtype)
        return jnp.where(counts > 0, means * jax.random.gamma(dice.key(), shapes, dtype=means.dtype), 0)

    def posterior(self, means: Array, counts: Array, dice: Dice) -> Array:
        return counts * means / _near_gamma(counts, dice)

    def check(self, field: str, means: np.ndarray) -> None:
        require(field, means, means > 0, "positive for exponential rewards")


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


FAMILIES: dict[str, type[Family]] = {kind.name: kind for kind in (Gaussian, Bernoulli, Poisson, Exponential, Bounded)}
