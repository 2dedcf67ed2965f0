"""What every family provides."""

import abc
import math
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike

from cajax._base.checks import require
from cajax._base.errors import InputError
from cajax._base.named import Named
from cajax._base.types import Scalar
from cajax._numerics.randomness import Dice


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
