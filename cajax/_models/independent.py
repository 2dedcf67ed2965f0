"""Independent arms: theta is the means, with a row for each arm if rewards are vectors."""

import math
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cajax._checks import InputError, number_array
from cajax._models.base import Belief, Model, Projection
from cajax._models.meeting import Move, moves
from cajax._numerics.select import gather_back, pad_axes, take
from cajax._pitfalls import Pitfalls
from cajax._randomness import Dice
from cajax._tally import Tally
from cajax._types import PerArm, PerPitfall, Scalar, Theta, Values


class Independent(Model):
    """A pitfall moves only the means that it names."""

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
        return Belief(tally.sums / self._for_means(jnp.maximum(tally.weights, 1)))

    def sample(self, belief: Belief, weights: PerArm, dice: Dice) -> Theta:
        return self.family.posterior(belief.theta, self._for_means(weights) * self.sharpness(belief), dice)

    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        precisions, total = self._precisions(belief, weights), jnp.zeros(pitfalls.shape, belief.theta.dtype)
        for move, kl in self._moves(belief, weights, pitfalls):
            cost = _product(take(precisions, move.arm), kl)
            total += cost.sum(tuple(range(total.ndim, cost.ndim)))
        return total

    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        precisions, size = self._precisions(belief, weights), belief.theta.size
        moved = self._moves(belief, weights, pitfall)
        costs = [_product(take(precisions, move.arm), kl) for move, kl in moved]
        # A move lost in rounding says nothing, and an infinite KL too much; the limit stands in for both.
        sums = jnp.stack([cost.sum() for cost in costs])
        usable = ((sums > 0) & (sums < jnp.inf)).all()
        theta = belief.theta.ravel()
        kls = portions = jnp.zeros_like(theta)
        for (move, kl), cost in zip(moved, costs, strict=True):
            theta += gather_back(move.target - take(belief.theta.ravel(), move.arm), move.arm, size)
            kls += gather_back(kl, move.arm, size)
            portions += gather_back(jnp.where(usable, cost, move.part), move.arm, size)
        divergences = jnp.reshape(kls, self.theta_shape) * self.sharpness(belief)
        by_arm = (jnp.reshape(x, (self.arms, -1)).sum(1) for x in (divergences, portions))
        return Projection(theta.reshape(self.theta_shape), *by_arm)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        objectives = math.prod(self.theta_shape[1:])
        return self.family.deviation_bound(arms * objectives, pulls * objectives, log_odds)

    def sharpness(self, belief: Belief) -> Array:
        """The precision of one pull."""
        return 1 / self.variances

    def _for_means(self, weights: PerArm) -> Array:
        return pad_axes(weights, self.variances.ndim - 1)

    def _precisions(self, belief: Belief, weights: PerArm) -> Array:
        return (self._for_means(weights) * self.sharpness(belief)).ravel()

    def _moves(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> list[tuple[Move, Array]]:
        means = belief.theta.ravel()
        found = moves(self.family, means, self._precisions(belief, weights), pitfalls)
        return [(move, self.family.kl(take(means, move.arm), move.target)) for move in found]


def _product(precision: Array, kl: Array) -> Array:
    return precision * jnp.where((precision == 0) & (kl == jnp.inf), 0, kl)
