"""Independent Gaussian arms whose variances the learner has to estimate."""

import dataclasses
from typing import TYPE_CHECKING, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Counts, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar
from cajax._numerics.randomness import Dice
from cajax._problem.families.base import gamma_tail
from cajax._problem.models.base import Belief, Model, Union
from cajax._problem.models.independent import Estimate, Independent
from cajax._problem.models.intervals import Intervals, within
from cajax._problem.tally import Tally

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

UNPROVEN: Union = 2, 3.0  # the caution under a stopping rule that asks for no proof
ROUNDING = {"float64": 1e-13, "float32": 1e-5}  # of a mean square: what rounding may take from a variance
TINY = {"float64": 1e-100, "float32": 1e-15}


def with_square(reward: Numbers) -> Numbers:
    return reward.__array_namespace__().stack([reward, reward**2])


class UnknownVariance(Independent):
    """A belief's geometry is the precision of one pull, lowered by as much as a sequential t-test needs.

    It is nearly zero until an arm has enough pulls to prove anything, so rules go there first.
    `variances` serves only the simulator and `belief`. docs/proofs.md has the proof.
    """

    needs_float64 = True

    union: Union = UNPROVEN

    def for_stop(self, ridge: float, union: Union | None) -> Self:
        return dataclasses.replace(self, union=union or UNPROVEN)

    def statistics(self, reward: Numbers) -> Numbers:
        return with_square(reward)

    def belief(self, theta: PerArm, weights: PerArm) -> Estimate:
        return Belief(theta, jnp.asarray(1 / self.variances))

    def reweigh(self, belief: Estimate, weights: PerArm, arm: Index | None = None) -> Estimate:
        return belief

    def fit(self, tally: Tally) -> Estimate:
        counts = jnp.maximum(tally.weights, 1)
        means, squares = tally.sums.T / counts
        rounding, tiny = ROUNDING[means.dtype.name], TINY[means.dtype.name]
        sample_variances = jnp.maximum(squares - means**2, 0) + rounding * squares + tiny

        arms, log_odds = self.union
        level = self.deviation_bound(arms, counts.sum(), jnp.asarray(log_odds))
        # The t-test reaches the level at an error d with d^2 / (sample variance + d^2) = share.
        share = -jnp.expm1(-2 * level / counts) * (1 + 1 / counts)
        precisions = 2 * level * (1 - share) / (share * counts * sample_variances)
        return Belief(means, jnp.maximum(precisions, tiny))

    def observe(self, belief: Estimate, tally: Tally, arm: Index, reward: Scalar) -> Estimate:
        return self.fit(tally)  # every arm's caution grows with the total

    def pull_precisions(self, belief: Estimate) -> Array:
        assert belief.geometry is not None
        return belief.geometry

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return gamma_tail(arms, log_odds) + arms / 2 * jnp.log1p(pulls / arms)

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return Model.mixture_margins(self, view, delta, costs)  # the tilts need known variances

    def mean_intervals(self, tally: Tally, log_odds: Scalar) -> Intervals:
        belief = self.for_stop(0.0, (1, log_odds)).fit(tally)
        bound = self.deviation_bound(1, jnp.maximum(tally.weights, 1).sum(), log_odds)
        return within(bound, self.family, belief.theta, tally.weights * self.pull_precisions(belief))

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        sums, freedom = super().draw_sums(means, counts, dice), jnp.maximum(counts - 1, 1).astype(means.dtype)
        scatter = self.variances * jax.random.chisquare(dice.fork(0).key(), freedom, dtype=means.dtype)
        return jnp.stack([sums, sums**2 / jnp.maximum(counts, 1) + jnp.where(counts > 1, scatter, 0)], 1)

    def arguments(self) -> Record:
        return {"estimate_variances": True}

    def _potentials(self, belief: Estimate) -> None:
        return None
