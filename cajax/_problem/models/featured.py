"""What the models with features share."""

import dataclasses
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from cajax._base.checks import InputError, number_array
from cajax._base.types import Index, PerArm, Theta
from cajax._compiler.host import on_host
from cajax._numerics.linalg import dot, inverse
from cajax._numerics.select import argmax, pad_axes, take
from cajax._problem.models.base import Model
from cajax._problem.pitfalls import Pitfalls, Together, parts_of

NEGLIGIBLE = 1e-12  # a singular value this far below the largest is rounding error
MAX_CONDITION = {"float64": 1e6, "float32": 200.0}  # the design matrix has the square of it


_contrasts = on_host(lambda pitfalls, rows: pitfalls.contrast(rows))


class Featured(Model):
    """Arm k's mean is a function of `features[k] @ theta`.

    The query is about `items`, which have features too; if that is None, about the arms. `basis` spans
    what the arms can see of theta, and is None if they see all of it.
    """

    features: Any
    items: Any
    ridge: Any
    basis: Any

    @property
    def theta_shape(self) -> tuple[int, ...]:
        return self.features.shape[1:]

    @property
    def values_shape(self) -> tuple[int, ...]:
        return self.targets.shape[:1]

    @property
    def targets(self) -> Float[Array, "items d"]:
        return self.features if self.items is None else self.items

    @property
    def rank(self) -> int:
        return (self.features if self.basis is None else self.basis).shape[1]

    def check(self, theta: Any) -> np.ndarray:
        theta = number_array("theta", theta, 1)
        if theta.shape != self.theta_shape:
            raise InputError(f"theta has {len(theta)} entries for {self.features.shape[1]} feature columns")
        return theta

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        if self.items is not None and self.basis is not None:
            for kind in pitfalls.kinds:
                self.require_seen(_contrasts(parts_of(kind), self.items))

    def require_seen(self, rows: np.ndarray) -> None:
        unseen = np.abs(rows - rows @ self.basis @ self.basis.T)
        if (unseen > 1e-9 * np.abs(self.items).max()).any():
            raise InputError(
                "the arms cannot identify the answer: the query depends on a direction of the items that is not "
                f"in the span of the features, most of all column {np.argmax(unseen) % rows.shape[-1]}"
            )

    def check_precision(self, precision: str) -> None:
        singular_values = _spectrum(self.features)[1]
        condition = singular_values[0] / singular_values[-1]
        if condition > MAX_CONDITION[precision]:
            raise InputError(
                f"features are too nearly collinear for {precision}: their condition number is "
                f"{condition:.3g} and the limit {MAX_CONDITION[precision]:g}; centre or drop a column"
            )

    def settled(self, ridge: float, union: tuple[int, Any] | None) -> Self:
        if union is not None and self.ridge:
            raise InputError("stop glr is proven only without a ridge: leave ridge out, or use glr-heuristic")
        return dataclasses.replace(self, ridge=ridge) if self.ridge is None else self

    def cheap_span(self, costs: PerArm) -> Int[Array, " rank"]:
        """Gram-Schmidt, taking each time the arm that shows most of what is unseen for its cost."""

        def pick(unseen: Float[Array, "arms d"], _: None) -> tuple[Array, Index]:
            sizes = (unseen**2).sum(1)
            # What is left of an arm already spanned is rounding error, however cheap the arm.
            arm = argmax(jnp.where(sizes >= 1e-4 * sizes.max(), sizes / (self.variances * costs), 0))
            row = take(unseen, arm)
            return unseen - dot(unseen, row)[:, None] * (row / take(sizes, arm)), arm

        scales = jnp.abs(self.features).max(0)
        return lax.scan(pick, self.features / jnp.where(scales > 0, scales, 1), length=self.rank)[1]

    def covariance(self, precisions: PerArm, ridge: Any) -> Float[Array, "d d"]:
        """The inverse of the design matrix, on what the arms can see."""
        seen = self.features if self.basis is None else dot(self.features, self.basis)
        design = dot(seen.T * precisions, seen)
        if ridge is not None:
            design += ridge * jnp.eye(self.rank, dtype=design.dtype)
        return inverse(design) if self.basis is None else dot(dot(self.basis, inverse(design)), self.basis.T)


def never_zero(weights: PerArm) -> PerArm:
    """A trace of weight on unpulled arms keeps the design invertible, and the rates continuous."""
    trace = lax.stop_gradient(weights.max() + 1e-20) * jnp.finfo(weights.dtype).eps ** 0.75
    return jnp.where(weights > 0, weights, weights + trace)


def half_spaces(pitfalls: Pitfalls, values: Array, *tables: Theta) -> tuple[Array, ...]:
    """Each pitfall's slacks (..., n), and its n contrasts (..., n, d) of each table of rows."""
    parts = parts_of(pitfalls)
    shape = pitfalls.shape + (parts.shape[-2:] if isinstance(pitfalls, Together) else ())
    asked = parts.valid & (pad_axes(pitfalls.valid, 2) if isinstance(pitfalls, Together) else True)
    slacks = jnp.broadcast_to(jnp.where(asked, parts.slack(values), -jnp.inf), shape)
    contrasts = (jnp.broadcast_to(parts.contrast(table), shape + table.shape[1:]) for table in tables)
    return slacks.reshape(*pitfalls.shape, -1), *(x.reshape(*pitfalls.shape, -1, x.shape[-1]) for x in contrasts)


def span(features: np.ndarray) -> np.ndarray | None:
    """An orthonormal basis of the rows' span; None if that is everything."""
    if not features.any():
        raise InputError("features are all zero, so no arm says anything about theta")
    scales, singular_values, directions = _spectrum(features)
    return None if len(singular_values) == len(scales) else np.linalg.qr((directions * scales).T)[0]


def _spectrum(features: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Column scales, then the singular values and directions that remain once units are taken out."""
    scales = np.abs(features).max(0)
    scales[scales == 0] = 1
    _, values, directions = np.linalg.svd(features / scales, full_matrices=False)
    kept = values > NEGLIGIBLE * values[0]
    return scales, values[kept], directions[kept]
