"""Linear Gaussian arms: the means are `features @ theta`."""

from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float

from cajax._checks import InputError, number_array
from cajax._families import Gaussian
from cajax._models.base import Belief, Model, Projection
from cajax._numerics.linalg import dot, inverse
from cajax._numerics.select import take
from cajax._pitfalls import Pitfalls
from cajax._tally import Tally
from cajax._types import Index, PerArm, PerPitfall, Scalar, Theta

NEGLIGIBLE = 1e-12  # a singular value this far below the largest is rounding error
MAX_CONDITION = {"float64": 1e6, "float32": 200.0}  # the design matrix has the square of it


class Linear(Model):
    """Ridge estimation, which is least squares when `ridge` is None or 0.

    A belief's geometry is `features @ inverse design`: row k is how a pull of arm k moves theta. It is
    arms by d, and one pull updates it in that many steps. `basis` spans what the arms can see of theta,
    and is None if they see all of it.
    """

    features: Any
    ridge: Any
    basis: Any

    def __init__(self, features: np.ndarray, variances: np.ndarray, ridge: float | None) -> None:
        self.family, self.variances, self.features, self.ridge = Gaussian(), variances, features, ridge
        if not features.any():
            raise InputError("features are all zero, so no arm says anything about theta")
        scales, singular_values, directions = _spectrum(features)
        seen = (directions * scales).T
        self.basis = None if len(singular_values) == len(scales) else np.linalg.qr(seen)[0]
        self.check_conditioning("float64")

    @property
    def rank(self) -> int:
        return (self.features if self.basis is None else self.basis).shape[1]

    def check_conditioning(self, precision: str) -> None:
        singular_values = _spectrum(self.features)[1]
        condition = singular_values[0] / singular_values[-1]
        if condition > MAX_CONDITION[precision]:
            raise InputError(
                f"features are too nearly collinear for {precision}: their condition number is "
                f"{condition:.3g} and the limit {MAX_CONDITION[precision]:g}; centre or drop a column"
            )

    def check(self, theta: Any) -> np.ndarray:
        theta = number_array("theta", theta, 1)
        if len(theta) != self.features.shape[1]:
            raise InputError(f"theta has {len(theta)} entries for {self.features.shape[1]} feature columns")
        return theta

    def means(self, theta: Theta) -> PerArm:
        return dot(self.features, theta)

    def belief(self, theta: Theta, weights: PerArm) -> Belief:
        return Belief(theta, self._geometry(weights, None))

    def posterior(self, theta: Theta, counts: PerArm) -> Belief:
        return Belief(theta, self._geometry(counts, self.ridge))

    def fit(self, tally: Tally) -> Belief:
        geometry = self._geometry(tally.weights, self.ridge)
        return Belief(dot(tally.sums * (1 / self.variances), geometry), geometry)

    def observe(self, belief: Belief, tally: Tally, arm: Index, reward: Scalar) -> Belief:
        gain, geometry = self._pull(belief.geometry, arm)
        return Belief(belief.theta + gain * (reward - take(self.means(belief.theta), arm)), geometry)

    def reweigh(self, belief: Belief, weights: PerArm, arm: Index) -> Belief:
        return Belief(belief.theta, self._pull(belief.geometry, arm)[1])

    def contrast_variances(self, belief: Belief, pitfalls: Pitfalls) -> PerPitfall:
        """The variance of each pitfall's estimated slack."""
        return (pitfalls.contrast(self.features) * pitfalls.contrast(belief.geometry)).sum(-1)

    def mean_variances(self, belief: Belief) -> PerArm:
        """The variance of each arm's estimated mean."""
        return (self.features * belief.geometry).sum(-1)

    def distances(self, belief: Belief, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        variances = self.contrast_variances(belief, pitfalls)
        slack = pitfalls.slack(self.means(belief.theta))
        # Arms with the same features can never part.
        return jnp.where(variances == 0, jnp.inf, slack**2 / (2 * jnp.where(variances == 0, 1, variances)))

    def project(self, belief: Belief, weights: PerArm, pitfall: Pitfalls) -> Projection:
        direction = pitfall.contrast(belief.geometry)
        variance = self.contrast_variances(belief, pitfall)
        length = pitfall.slack(self.means(belief.theta)) / jnp.where(variance == 0, 1, variance)
        profile = self.means(direction) ** 2 * (0.5 / self.variances)
        return Projection(belief.theta - length * direction, length**2 * profile, profile)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        # Any arm can inform any pitfall, so the bound covers every direction of theta.
        return self.family.deviation_bound(self.rank, pulls, log_odds)

    def _geometry(self, weights: PerArm, ridge: Any) -> Float[Array, "arms d"]:
        seen = self.features if self.basis is None else dot(self.features, self.basis)
        # A trace of weight on unpulled arms keeps the design invertible, and the rates continuous.
        trace = lax.stop_gradient(weights.max() + 1e-20) * jnp.finfo(weights.dtype).eps ** 0.75
        precisions = jnp.where(weights > 0, weights, weights + trace) * (1 / self.variances)
        design = dot(seen.T * precisions, seen)
        if ridge is not None:
            design += ridge * jnp.eye(self.rank, dtype=design.dtype)
        geometry = dot(seen, inverse(design))
        return geometry if self.basis is None else dot(geometry, self.basis.T)

    def _pull(self, geometry: Float[Array, "arms d"], arm: Index) -> tuple[Theta, Float[Array, "arms d"]]:
        """The Kalman gain of one pull, and the geometry after it."""
        direction = take(geometry, arm)
        covariances = self.means(direction)
        gain = direction * jnp.where(arm >= 0, 1 / (take(self.variances, arm) + take(covariances, arm)), 0)
        return gain, geometry - covariances[:, None] * gain


def _spectrum(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column scales, then the singular values and directions that remain once units are taken out."""
    scales = np.abs(features).max(0)
    scales[scales == 0] = 1
    _, values, directions = np.linalg.svd(features / scales, full_matrices=False)
    kept = values > NEGLIGIBLE * values[0]
    return scales, values[kept], directions[kept]
