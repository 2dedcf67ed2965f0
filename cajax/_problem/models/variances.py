"""Independent arms whose variances are not known: Gaussian ones, and scores that may vary far less than coins do."""

import dataclasses
from typing import TYPE_CHECKING, Self, cast

import jax
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.checks import require
from cajax._base.tracing import changed
from cajax._numerics.randomness import Dice
from cajax._numerics.select import positions, take
from cajax._problem.families import Bounded, Family, gamma_tail
from cajax._problem.models.base import Belief, Intervals, Model, Union, within
from cajax._problem.models.independent import Estimate, Independent
from cajax._problem.models.mixtures.independent import score_margins
from cajax._problem.tally import Tally
from cajax._types import Counts, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

UNPROVEN: Union = 2, 3.0  # the caution under a stopping rule that asks for no proof
ROUNDING = {"float64": 1e-13, "float32": 1e-5}  # of a mean square: what rounding may take from a variance
TINY = {"float64": 1e-100, "float32": 1e-15}
USUAL_PRICE = 10.0  # about how far the stopping rule's level lies above log(1 / delta)
DRAWN_IN_A_BLOCK = 8  # a larger block's mean and variance are those of this many scores, drawn in towards the truth's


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


class Scores(Independent):
    """A simulation draws scores from the Beta law with the variances `spreads`; if that is None, as 0 or 1.

    The learner takes them for coins, which is the noisiest case.
    """

    spreads: Numbers | None

    def check(self, theta: object) -> Numbers:
        means = super().check(theta)
        if self.spreads is not None:
            possible = self.spreads <= means * (1 - means) * (1 + 1e-9)
            require("variances", self.spreads, possible, "at most mean * (1 - mean) for rewards from 0 to 1")
        return means

    def draw(self, means: PerArm, arm: Index, dice: Dice) -> Array:
        if self.spreads is None:
            return super().draw(means, arm, dice)
        return _beta(take(means, arm), take(self.spreads, arm), dice)

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        return self._draw_moments(means, counts, dice)[:, 0]

    def _draw_moments(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        """Each arm's sum, and sum of squares."""
        if (spreads := self.spreads) is None:
            hits = super().draw_sums(means, counts, dice)
            return jnp.stack([hits, hits], 1)
        shape, drawn = (DRAWN_IN_A_BLOCK, self.arms), jnp.clip(counts, 1, DRAWN_IN_A_BLOCK)
        scores = _beta(jnp.broadcast_to(means, shape), jnp.broadcast_to(spreads, shape), dice)
        used = positions(DRAWN_IN_A_BLOCK)[:, None] < drawn
        moments = jnp.where(used[..., None], jnp.stack([scores, scores**2], -1), 0).sum(0) / drawn[:, None]
        expected = jnp.stack([means, spreads + means**2], 1)
        shrinkage = jnp.sqrt(drawn / jnp.maximum(counts, 1))
        return counts[:, None] * (expected + shrinkage[:, None] * (moments - expected))

    def arguments(self) -> Record:
        return {} if self.spreads is None else {"variances": self.spreads.tolist()}


class SteadyScores(Scores):
    """The learner also sums the squares, and a score that varies less than a coin counts for that much more.

    A belief's geometry has two columns: each arm's `Family.potential`, and that factor. It guides the allocation.
    The stopping rule works from the tally.
    """

    needs_float64 = True

    delta: Real

    def statistics(self, reward: Numbers) -> Numbers:
        return with_square(reward)

    def draw_sums(self, means: PerArm, counts: Counts, dice: Dice) -> Array:
        return self._draw_moments(means, counts, dice)

    def fit(self, tally: Tally) -> Estimate:
        means = tally.sums[..., 0] / jnp.maximum(tally.weights, 1)
        worth = self.family.variance(means) / self.cautious_variances(tally, USUAL_PRICE - jnp.log(self.delta))
        potentials = cast(Array, self.family.potential(means))
        return Belief(means, jnp.stack([potentials, jnp.maximum(worth, 1)], -1))

    def reweigh(self, belief: Estimate, weights: PerArm, arm: Index | None = None) -> Estimate:
        return belief

    def cautious_variances(self, tally: Tally, level: Real) -> PerArm:
        """The variances at which Gaussian arms would show no more evidence than these do, up to a level."""
        counts = jnp.maximum(tally.weights, 1)
        means, squares = tally.sums[..., 0] / counts, tally.sums[..., 1] / counts
        sample_variances = jnp.maximum(squares - means**2, 0) + ROUNDING[means.dtype.name] * squares
        # Betting shows at least count * d^2 / (2 (sample variance + d^2 + 2 * room * d / 3)) for an error d.
        room, surplus = jnp.maximum(means, 1 - means), counts / (2 * level) - 1
        error = (room / 3 + jnp.sqrt(room**2 / 9 + jnp.maximum(surplus, 0) * sample_variances)) / surplus
        return jnp.where(surplus > 1e-9, (surplus + 1) * error**2, 1e30)

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return score_margins(view, delta, costs)

    def mean_intervals(self, tally: Tally, log_odds: Scalar) -> Intervals:
        return super().mean_intervals(Tally.of(tally.counts, tally.sums[:, 0]), log_odds)  # coins are the noisiest

    def seen_as(self, view: "Snapshot", family: Family, variances: PerArm) -> "Snapshot":
        """The view with the same means, were they those of another family."""
        problem = changed(view.problem, model=Independent(family, variances))
        return changed(view, problem=problem, belief=Belief(view.theta))

    def pull_precisions(self, belief: Estimate) -> Numbers:
        return jnp.ones(self.arms) if belief.geometry is None else belief.geometry[:, 1]

    def _potentials(self, belief: Estimate) -> Array | None:
        return None if belief.geometry is None or belief.theta.dtype != jnp.float64 else belief.geometry[:, 0]


def with_squares(model: Model, delta: Real) -> Model:
    """Independent scores as `SteadyScores`, and any other model as it is."""
    if not (isinstance(model, Independent) and isinstance(model.family, Bounded)) or model.reward_shape:
        return model
    return SteadyScores(model.family, model.variances, model.spreads if isinstance(model, Scores) else None, delta)


def _beta(means: Array, variances: Array, dice: Dice) -> Array:
    """At the largest variance a score is a coin, and at none it is the mean."""
    weight = means * (1 - means) / variances - 1
    proper = (weight > 1e-6) & (weight < 1e12)
    hits, misses = (jnp.where(proper, weight * part, 1) for part in (means, 1 - means))
    coin = (dice.fork(0).uniform(means.shape) < means).astype(means.dtype)
    limit = jnp.where(weight > 1, means, coin)
    return jnp.where(proper, jax.random.beta(dice.key(), hits, misses, dtype=means.dtype), limit)
