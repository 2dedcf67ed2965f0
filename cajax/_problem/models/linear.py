"""Linear Gaussian arms: the means are `features @ theta`."""

from typing import TYPE_CHECKING

import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._base.tracing import changed
from cajax._numerics.linalg import dot
from cajax._numerics.polytopes import least_shift
from cajax._numerics.randomness import Dice
from cajax._numerics.select import take
from cajax._problem.families import Gaussian
from cajax._problem.models.base import Belief, Intervals, Projection, never_quite_zero
from cajax._problem.models.featured import Featured, never_zero
from cajax._problem.models.mixtures.featured import linear_margins
from cajax._problem.pitfalls import Comparison, Pitfalls
from cajax._problem.tally import Tally
from cajax._types import Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar, Theta, Values

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

Influence = Float[Array, "rows d"]
Estimate = Belief[Influence]


class Linear(Featured[Influence]):
    """Ridge estimation, which is least squares when `ridge` is None or 0.

    A belief's geometry is the influence matrix, `features @ inverse design`: row k is how a pull of arm k moves
    theta. Rows for the items follow, if there are any. One pull updates it in as many steps as it has entries.
    """

    def means(self, theta: Theta) -> PerArm:
        return dot(self.features, theta)

    def values(self, theta: Theta) -> Values:
        return dot(self.targets, theta)

    def magnitudes(self, theta: Theta) -> PerArm:
        return dot(jnp.abs(self.features), jnp.abs(theta))

    def belief(self, theta: Theta, weights: PerArm) -> Estimate:
        return Belief(theta, self._geometry(weights, None))

    def posterior(self, theta: Theta, counts: PerArm) -> Estimate:
        return Belief(theta, self._geometry(counts, self.ridge))

    def reweigh(self, belief: Estimate, weights: PerArm, arm: Index | None = None) -> Estimate:
        if arm is None:
            return self.belief(belief.theta, weights)
        return Belief(belief.theta, self._pull(belief.geometry, arm)[1])

    def fit(self, tally: Tally) -> Estimate:
        geometry = self._geometry(tally.weights, self.ridge)
        return Belief(dot(tally.sums * (1 / self.variances), geometry[: self.arms]), geometry)

    def observe(self, belief: Estimate, tally: Tally, arm: Index, reward: Scalar) -> Estimate:
        gain, geometry = self._pull(belief.geometry, arm)
        return Belief(belief.theta + gain * (reward - take(self.means(belief.theta), arm)), geometry)

    def sample(self, belief: Estimate, weights: PerArm, dice: Dice) -> Theta:
        noise = jnp.sqrt(weights * (1 / self.variances)) * dice.normal(weights.shape)
        return belief.theta + dot(noise, belief.geometry[: self.arms])

    def contrast_variances(self, belief: Estimate, pitfalls: Comparison) -> PerPitfall:
        """The variance of each pitfall's estimated slack."""
        return (pitfalls.contrast(self.targets) * pitfalls.contrast(self._of_targets(belief))).sum(-1)

    def mean_variances(self, belief: Estimate) -> PerArm:
        """The variance of each arm's estimated mean."""
        return (self.features * belief.geometry[: self.arms]).sum(-1)

    def distances(self, belief: Estimate, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        if pitfalls.half_space is None:
            return self._least_shifts(belief, pitfalls)[2]
        variances = self.contrast_variances(belief, pitfalls.half_space)
        slack = pitfalls.slack(self.values(belief.theta))
        # Arms with the same features can never part.
        return jnp.where(variances == 0, jnp.inf, slack**2 / (2 * jnp.where(variances == 0, 1, variances)))

    def project(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> Projection:
        if pitfall.half_space is None:
            direction, length, _ = self._least_shifts(belief, pitfall)
        else:
            direction = pitfall.half_space.contrast(self._of_targets(belief))
            variance = self.contrast_variances(belief, pitfall.half_space)
            length = pitfall.slack(self.values(belief.theta)) / jnp.where(variance == 0, 1, variance)
        unit_divergences = self.means(direction) ** 2 * (0.5 / self.variances)  # for a step of length 1
        portions = never_quite_zero(weights) * unit_divergences
        return Projection(belief.theta - length * direction, length**2 * unit_divergences, portions)

    def directions(self, belief: Estimate, pitfalls: Pitfalls) -> Float[Array, "*pitfalls d"]:
        """For an array of one kind, the way from each hardest instance to the estimate, at any length."""
        if pitfalls.half_space is None:
            return self._least_shifts(belief, pitfalls)[0]
        return pitfalls.half_space.contrast(self._of_targets(belief))

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        # Any arm can inform any pitfall, so the bound covers every direction of theta.
        return self.family.deviation_bound(self.rank, pulls, log_odds)

    def inflation(self, belief: Estimate, counts: PerArm, log_odds: Scalar) -> Scalar:
        # The summed leverages bound how far the design falls short of one pull of every arm.
        shortfall = jnp.maximum((self.mean_variances(belief) * (1 / self.variances)).sum(), 1)
        prior = Gaussian.prior_pulls(self.rank, log_odds)
        return jnp.where(counts.min() > 0, 1, (1 + prior * shortfall) * (1 / (1 + prior)))

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return linear_margins(self, view, delta, costs)

    def mean_intervals(self, tally: Tally, log_odds: Scalar) -> Intervals:
        """From all arms' rewards, by a fit with no ridge."""
        belief = changed(self, ridge=None).fit(tally)
        bound = self.deviation_bound(1, jnp.maximum(tally.weights.sum(), self.arms), log_odds)
        radii = jnp.sqrt(2 * bound * self.inflation(belief, tally.weights, log_odds) * self.mean_variances(belief))
        return self.means(belief.theta) + jnp.stack([-radii, radii])

    def arguments(self) -> Record:
        return super().arguments() | {"variances": self.variances.tolist()}

    def _least_shifts(self, belief: Estimate, pitfalls: Pitfalls) -> tuple[Array, Array, Array]:
        constraints = pitfalls.constraints(self.values(belief.theta), self.targets, self._of_targets(belief))
        return jnp.vectorize(least_shift, signature="(n),(n,d),(n,d)->(d),(),()")(*constraints)

    def _of_targets(self, belief: Estimate) -> Influence:
        return belief.geometry if self.items is None else belief.geometry[self.arms :]

    @property
    def _rows(self) -> Numbers:
        return self.features if self.items is None else jnp.concatenate([self.features, self.items])

    def _geometry(self, weights: PerArm, ridge: Real | None) -> Influence:
        return dot(self._rows, self.covariance(never_zero(weights) * (1 / self.variances), ridge))

    def _pull(self, geometry: Influence, arm: Index) -> tuple[Theta, Influence]:
        """The Kalman gain of one pull, and the geometry after it."""
        direction = take(geometry, arm)
        covariances = dot(self._rows, direction)
        gain = direction * jnp.where(arm >= 0, 1 / (take(self.variances, arm) + take(covariances, arm)), 0)
        return gain, geometry - covariances[:, None] * gain
