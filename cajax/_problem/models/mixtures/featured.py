"""Mixture tests for arms with features. Each gives every pitfall's margin, which is positive once it is refuted."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from cajax._numerics.linalg import dot, pivots
from cajax._problem.models.base import glr_threshold
from cajax._problem.models.featured import Featured, never_zero
from cajax._problem.pitfalls import Pitfalls
from cajax._types import PerArm, PerPitfall, Real, Scalar

if TYPE_CHECKING:
    from cajax._problem.models.generalised import Generalised
    from cajax._problem.models.linear import Linear
    from cajax._problem.view import Snapshot

POWERS = np.arange(-2, 11)
SCALES = 4.0**POWERS  # the priors' precisions, in multiples of the reference pulls
SCALE_WEIGHTS = 1 / (6 + (POWERS - 1.5) ** 2)  # the best scale is about a tenth of the pulls of a typical arm
LEAST_REFERENCE = 0.01  # of the cheapest arm's, which keeps the prior well conditioned
LARGEST_DETERMINANT = 64  # with more features, the trace bounds it
PREDICTOR_SPREADS = 1.0, 3.0, 9.0  # under a link: the priors' standard deviations for a typical arm's predictor
GLR_SHARE = 0.05  # of delta, under a link: separable data and few arms do better by GLR's bound


def reference_pulls(costs: PerArm) -> PerArm:
    """The prior is the posterior of an equal spend on each arm, as a guess at the shape of the data to come."""
    pulls = jnp.maximum(costs.min() / costs, LEAST_REFERENCE)
    return pulls / pulls.mean()


def linear_margins(model: Linear, view: Snapshot, delta: Real, costs: PerArm) -> PerPitfall:
    """The mixture over normal priors at the truth, of every scale."""
    prior, so_far = reference_pulls(costs) / model.variances, view.weights / model.variances
    scales = jnp.asarray(SCALES, so_far.dtype)
    if model.rank > LARGEST_DETERMINANT:
        volumes = model.rank * jnp.log1p((so_far * _variances(model, prior)).sum() / (scales * model.rank))
    else:
        of_prior, of_data = model.design(prior), model.design(so_far)
        unit = 1 / pivots(of_prior)
        growths = jax.lax.map(lambda x: pivots(of_prior + x * of_data) * unit, 1 / scales)
        volumes = jnp.log(growths.astype(jnp.float32)).sum(1)

    def shortness(kind: Pitfalls) -> PerPitfall:
        """What the reference pulls say along the way to the hardest instance, over what the data say."""
        directions = model.directions(view.belief, kind)
        grams = (dot(model.features.T * precisions, model.features) for precisions in (prior, so_far))
        by_prior, by_data = ((dot(directions, gram) * directions).sum(-1) for gram in grams)
        return jnp.where(by_data > 0, by_prior / by_data, 1)

    # From here float32 is twice as fast, and right to 1e-5.
    rates = jnp.minimum(view.rates, 1e30).astype(jnp.float32)[:, None]
    shortnesses = view.pitfalls.flat(shortness, 0).astype(jnp.float32)[:, None]
    offsets = (np.log(SCALE_WEIGHTS / SCALE_WEIGHTS.sum()) - volumes / 2).astype(jnp.float32)
    evidence = jax.nn.logsumexp(rates / (1 + shortnesses * SCALES.astype(np.float32)) + offsets, 1)
    return jnp.where(view.rates == jnp.inf, jnp.inf, evidence + jnp.log(delta))


def link_margins(model: Generalised, view: Snapshot, delta: Real) -> PerPitfall:
    """The mixture of the likelihood over a prior on theta, against the likelihood at the truth."""
    etas, averages = dot(model.features, view.theta), view.tally.sums / jnp.maximum(view.weights, 1)
    slopes, curvatures = (view.weights * each for each in model.link.slopes(averages, etas))

    def regret(spread: Scalar) -> Scalar:
        """How far the mixture falls short of the likelihood at the estimate, by a normal law about that."""
        prior = jnp.full_like(etas, model.rank / model.arms) / spread**2
        variances = _variances(model, curvatures + prior)
        blur = jnp.where(view.weights > 0, view.weights * model.link.blur(averages, etas, variances), 0)
        volume = jnp.log(pivots(model.design(curvatures + prior)) / pivots(model.design(prior))).sum()
        return blur.sum() + (volume + (prior * etas**2 - curvatures * variances).sum()) / 2

    regrets = jax.lax.map(regret, jnp.asarray(PREDICTOR_SPREADS, etas.dtype))
    level = -jax.nn.logsumexp(-regrets) + math.log(len(PREDICTOR_SPREADS)) - jnp.log((1 - GLR_SHARE) * delta)

    # The fit is to nudged data, so the real likelihood has a slope at it. This is the most that the slope can add.
    covariance, gradient = model.covariance(never_zero(curvatures), None), dot(slopes, model.features)
    leverage = jnp.sqrt(jnp.where(view.weights > 0, _variances(model, never_zero(curvatures)), 0).max())
    rates = view.rates
    reach = leverage * rates + jnp.sqrt(2 * rates)
    margins = rates - jnp.sqrt(jnp.abs(dot(gradient, dot(covariance, gradient)))) * reach - level
    pulls = jnp.maximum(view.pulls, 1).astype(rates.dtype)
    return jnp.fmax(margins, rates - glr_threshold(view, pulls, GLR_SHARE * delta))


def _variances(model: Featured, precisions: PerArm) -> Float[Array, " arms"]:
    return (dot(model.features, model.covariance(precisions, None)) * model.features).sum(1)
