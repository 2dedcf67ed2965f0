"""Independent Gaussian arms whose variances the learner has to estimate."""

import dataclasses
from typing import Any, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Counts, Index, PerArm, Scalar
from cajax._numerics.randomness import Dice
from cajax._problem.families.base import gamma_tail
from cajax._problem.models.base import Belief
from cajax._problem.models.independent import Independent
from cajax._problem.tally import Tally

UNPROVEN = 2, 3.0  # the caution, as (arms, log odds), under a stopping rule that asks for no proof


class UnknownVariance(Independent):
    """A belief's geometry is the precision of one pull, lowered by as much as a sequential t-test needs.

    It is nearly zero until an arm has enough pulls to prove anything, so rules go there first.
    `variances` serves only the simulator and `belief`. docs/stopping.md has the proof.
    """

    needs_float64 = True

    union: tuple[int, Any] = UNPROVEN

    def settled(self, ridge: float, union: tuple[int, Any] | None) -> Self:
        return dataclasses.replace(self, union=union or UNPROVEN)

    def statistics(self, reward: Array) -> Array:
        return reward.__array_namespace__().stack([reward, reward**2])  # a live reward stays in NumPy's float64

    def belief(self, theta: PerArm, weights: PerArm) -> Belief:
        return Belief(theta, 1 / self.variances)

    def reweigh(self, belief: Belief, weights: PerArm, arm: Index | None = None) -> Belief:
        return belief

    def fit(self, tally: Tally) -> Belief:
        counts = jnp.maximum(tally.weights, 1)
        means, squares = tally.sums.T / counts
        # The second term covers what rounding may have taken from the first.
        spread = jnp.maximum(squares - means**2, 0) + 1e-13 * squares + 1e-100
        level = self.deviation_bound(self.union[0], counts.sum(), self.union[1])
        share = -jnp.expm1(-2 * level / counts) * (1 + 1 / counts)
        sharpness = 2 * level * (1 - share) / (share * counts * spread)
        return Belief(means, jnp.maximum(sharpness, 1e-100))

    def observe(self, belief: Belief, tally: Tally, arm: Index, reward: Scalar) -> Belief:
        return self.fit(tally)  # every arm's caution grows with the total

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return gamma_tail(arms, log_odds) + arms / 2 * jnp.log1p(pulls / arms)

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        sums, freedom = super().draw_sums(means, counts, dice), jnp.maximum(counts - 1, 1).astype(means.dtype)
        scatter = self.variances * jax.random.chisquare(dice.fork(0).key(), freedom, dtype=means.dtype)
        return jnp.stack([sums, sums**2 / jnp.maximum(counts, 1) + jnp.where(counts > 1, scatter, 0)], 1)

    def _potentials(self, belief: Belief) -> None:
        return None

    def sharpness(self, belief: Belief) -> Array:
        return belief.geometry
