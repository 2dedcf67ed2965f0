"""A race's estimates. They shape its odds and its bets, and no guarantee rests on them."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Index, PerArm, Scalar
from cajax._numerics.select import one_hot

LEAST_MEMORY, MEMORY = 40, 0.02  # the level follows about so many results, and this share of all of them
MOST_SHRINKAGE = 2  # results' worth of the average arm


class Estimates(NamedTuple):
    """Each arm's rewards are taken less a `level` that all share, so that drift favours none of them.

    Attributes:
        lifts: each arm's mean above that level.
        squares: the sum of its squared deviations.
    """

    counts: PerArm
    lifts: PerArm
    squares: PerArm
    level: Scalar

    @classmethod
    def blank(cls, arms: int) -> "Estimates":
        return cls(zeros := jnp.zeros(arms), zeros, zeros, jnp.zeros(()))

    def with_result(self, arm: Index, reward: Scalar) -> "Estimates":
        """Arm -1, or a reward of NaN, changes nothing."""
        pulled = one_hot(arm, len(self.counts)) & ~jnp.isnan(reward)
        surprise = jnp.where(pulled, (reward - self.level - self.lifts) * self.counts / (self.counts + 1), 0).sum()
        moved = self.with_block(pulled.astype(self.counts.dtype), jnp.where(pulled, reward, 0), 0)
        return moved._replace(level=self.level + surprise / (LEAST_MEMORY + MEMORY * self.counts.sum()))

    def with_block(self, counts: PerArm, means: PerArm, variances: PerArm | float) -> "Estimates":
        errors, shares = means - self.level - self.lifts, counts / jnp.maximum(self.counts + counts, 1)
        squares = self.squares + counts * variances + self.counts * shares * errors**2
        return self._replace(counts=self.counts + counts, lifts=self.lifts + shares * errors, squares=squares)

    def means(self, variances: PerArm, blind_guess: float) -> PerArm:
        """Those to expect next. They are drawn towards their average, as far as noise could explain their spread."""

        def average(values: Array) -> Scalar:
            return jnp.where(self.counts > 0, values, 0).sum() / jnp.maximum((self.counts > 0).sum(), 1)

        usual = jnp.where(self.counts.any(), average(self.lifts), blind_guess)
        shrinkage = variances / jnp.maximum(average((self.lifts - usual) ** 2), variances / MOST_SHRINKAGE)
        return self.level + self.lifts + (usual - self.lifts) * shrinkage / (self.counts + shrinkage)

    @property
    def score_variances(self) -> PerArm:
        """Those of rewards from 0 to 1, in which a fair coin counts once."""
        return (self.squares + 0.25) / jnp.maximum(self.counts, 1)
