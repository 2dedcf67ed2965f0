"""Independent arms: theta is the vector of means."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from cajax._checks import InputError, number_array
from cajax._models.base import Belief, Model, Projection
from cajax._numerics.select import one_hot, take
from cajax._pitfalls import Cross, Overtake, Pitfalls
from cajax._tally import Tally
from cajax._types import PerArm, PerPitfall, Scalar, Theta


class Independent(Model):
    """A pitfall moves only the arms that it names, all to one common mean."""

    def check(self, theta: Any) -> np.ndarray:
        means = number_array("means", theta, 1)
        if len(means) != self.arms:
            raise InputError(f"means has {len(means)} entries for {self.arms} arms")
        self.family.check("means", means)
        return means

    def means(self, theta: Theta) -> PerArm:
        return theta

    def belief(self, theta: Theta, weights: PerArm) -> Belief:
        return Belief(theta)

    def fit(self, tally: Tally) -> Belief:
        return Belief(tally.sums / jnp.maximum(tally.weights, 1))

    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        precisions = weights * (1 / self.variances)
        target, moves = _meeting(belief.theta, precisions, pitfalls)
        total = jnp.zeros(pitfalls.shape, belief.theta.dtype)
        for arm, _ in moves:
            precision, kl = take(precisions, arm), self.family.kl(take(belief.theta, arm), target)
            total += precision * jnp.where((precision == 0) & (kl == jnp.inf), 0, kl)
        return total

    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        target, moves = _meeting(belief.theta, weights * (1 / self.variances), pitfall)
        kls = [self.family.kl(take(belief.theta, arm), target) for arm, _ in moves]
        # A move lost in rounding says nothing, and an infinite KL too much; the limit stands in for both.
        usable = jnp.all(jnp.stack([(kl > 0) & (kl < jnp.inf) for kl in kls]))
        theta, divergences, profile = belief.theta, jnp.zeros_like(weights), jnp.zeros_like(weights)
        for (arm, part), kl in zip(moves, kls, strict=True):
            here, variance = one_hot(arm, self.arms), take(self.variances, arm)
            theta = jnp.where(here, target, theta)
            divergences = jnp.where(here, kl / variance, divergences)
            profile = jnp.where(here, jnp.where(usable, kl, part**2) / variance, profile)
        return Projection(theta, divergences, profile)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return self.family.deviation_bound(arms, pulls, log_odds)


def _meeting(means: PerArm, precisions: PerArm, pitfalls: Pitfalls) -> tuple[Array, list[tuple[Any, Any]]]:
    """The mean at which a pitfall's arms end, and each arm with the part of the way that it goes."""
    match pitfalls:
        case Cross(arm=arm, level=level):
            return jnp.asarray(level, means.dtype), [(arm, 1.0)]
        case Overtake(challenger=challenger, leader=leader):
            light, heavy = take(precisions, challenger), take(precisions, leader)
            known = light + heavy > 0
            part = jnp.where(known, light / jnp.where(known, light + heavy, 1), 0.5)
            target = take(means, leader) - part * pitfalls.slack(means)
            return target, [(challenger, 1 - part), (leader, part)]
    raise TypeError(f"independent arms cannot be projected onto {type(pitfalls).__name__}")
