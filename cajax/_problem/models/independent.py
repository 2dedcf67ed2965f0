"""Independent arms: theta is the means, with a row for each arm if rewards are vectors."""

import functools
import math
import operator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cajax._base.checks import InputError, number_array
from cajax._base.types import Index, PerArm, PerPitfall, Scalar, Theta, Values
from cajax._numerics.randomness import Dice
from cajax._numerics.select import gather_back, pad_axes, set_at, take
from cajax._problem.models.base import Belief, Model, Projection
from cajax._problem.models.meeting import Move, moves, pooling_cost
from cajax._problem.pitfalls import Comparison, Overtake, Pitfalls
from cajax._problem.tally import Tally


class Independent(Model):
    """A pitfall moves only the means that it names.

    A fitted belief's geometry is each arm's `Family.potential`, where that spares logarithms. Differences of those
    are off by the counts times the rounding error, which is under 1e-6 in float64 and too much in float32.
    """

    def check(self, theta: Any) -> np.ndarray:
        means = number_array("means", theta, self.variances.ndim)
        if means.shape != self.theta_shape:
            raise InputError(f"means has the shape {means.shape}, and the problem {self.theta_shape}")
        self.family.check("means", means)
        return means

    def standardised(self, values: Values) -> Values:
        return values if values.ndim == 1 else values * (1 / jnp.sqrt(self.variances[0]))

    def belief(self, theta: Theta, weights: PerArm) -> Belief:
        return Belief(theta)

    def fit(self, tally: Tally) -> Belief:
        means = tally.sums / self._for_means(jnp.maximum(tally.weights, 1))
        return Belief(means, self.family.potential(means) if means.dtype == jnp.float64 else None)

    def observe(self, belief: Belief, tally: Tally, arm: Index, reward: Scalar) -> Belief:
        own = jax.tree.map(lambda column: take(column, arm), tally)
        return jax.tree.map(lambda column, new: set_at(column, arm, new), belief, self.fit(own))

    def sample(self, belief: Belief, weights: PerArm, dice: Dice) -> Theta:
        return self.family.posterior(belief.theta, self._for_means(weights) * self.sharpness(belief), dice)

    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        if isinstance(pitfalls, Overtake):
            means, precisions = belief.theta.ravel(), self._precisions(belief, weights)
            if (cost := pooling_cost(self.family, means, precisions, self._potentials(belief), pitfalls)) is not None:
                return cost
        total = jnp.zeros(pitfalls.shape, belief.theta.dtype)
        for _, _, cost in self._moves(belief, weights, pitfalls):
            total += cost.sum(tuple(range(total.ndim, cost.ndim)))
        return total

    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        moved, size = self._moves(belief, weights, pitfall), belief.theta.size
        theta = belief.theta.ravel()
        kls = portions = jnp.zeros_like(theta)
        for (move, kl, _), portion in zip(moved, _portions(moved), strict=True):
            theta += gather_back(move.target - take(belief.theta.ravel(), move.arm), move.arm, size)
            kls += gather_back(kl, move.arm, size)
            portions += gather_back(portion, move.arm, size)
        divergences = jnp.reshape(kls, self.theta_shape) * self.sharpness(belief)
        by_arm = (jnp.reshape(x, (self.arms, -1)).sum(1) for x in (divergences, portions))
        return Projection(theta.reshape(self.theta_shape), *by_arm)

    def portions(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> tuple[Any, Array]:
        if not isinstance(pitfall, Comparison):
            return super().portions(belief, weights, pitfall)
        moved, objectives = self._moves(belief, weights, pitfall), math.prod(self.theta_shape[1:])
        arms = jnp.hstack([move.arm for move, _, _ in moved]) // objectives
        portions, in_order = jnp.hstack(_portions(moved)), arms[0] <= arms[-1]  # there are at most two
        return jnp.where(in_order, arms, arms[::-1]), jnp.where(in_order, portions, portions[::-1])

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        objectives = math.prod(self.theta_shape[1:])
        return self.family.deviation_bound(arms * objectives, pulls * objectives, log_odds)

    def sharpness(self, belief: Belief) -> Array:
        """The precision of one pull."""
        return 1 / self.variances

    def _potentials(self, belief: Belief) -> Array | None:
        return belief.geometry

    def _for_means(self, weights: PerArm) -> Array:
        return pad_axes(weights, self.variances.ndim - 1)

    def _precisions(self, belief: Belief, weights: PerArm) -> Array:
        return (self._for_means(weights) * self.sharpness(belief)).ravel()

    def _moves(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> list[tuple[Move, Array, Array]]:
        """Each move, with its KL and its cost, which is that times the precision."""
        means, precisions, priced = belief.theta.ravel(), self._precisions(belief, weights), []
        for move in moves(self.family, means, precisions, pitfalls):
            kl, precision = self.family.kl(take(means, move.arm), move.target), take(precisions, move.arm)
            # An unpulled arm moves for nothing, even to an edge of the family, where the KL is infinite.
            free = (precision == 0) & (kl == jnp.inf) if np.isfinite(self.family.means).any() else False
            priced.append((move, kl, precision * jnp.where(free, 0, kl)))
        return priced


def _portions(moved: list[tuple[Move, Array, Array]]) -> list[Array]:
    """The moves' costs. One lost in rounding says nothing, and an infinite one too much; the limit stands in."""

    def telling(move: Move, cost: Array) -> Array:
        return (cost.sum() > 0) & (cost.sum() < jnp.inf) & (jnp.sum(move.part) > jnp.finfo(cost.dtype).eps)

    usable = functools.reduce(operator.and_, (telling(move, cost) for move, _, cost in moved))
    return [jnp.where(usable, cost, move.part) for move, _, cost in moved]
