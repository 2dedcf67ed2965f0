"""What the models with features share."""

import dataclasses
from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Float, Int

from cajax._base.checks import number_array
from cajax._base.tracing import is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.linalg import UNROLL_LIMIT, dot, inverse
from cajax._numerics.select import argmax, take
from cajax._problem.models.base import Geometry, Model, Union
from cajax._problem.pitfalls import Pitfalls
from cajax._types import Index, Numbers, PerArm, Real, Record, Shape

NEGLIGIBLE = 1e-12  # a singular value this far below the largest is rounding error
MAX_CONDITION = {"float64": 1e6, "float32": 200.0}  # the design matrix has the square of it


_contrasts = on_host(lambda comparison, rows: comparison.contrast(rows))


class Featured(Model[Geometry]):
    """Arm k's mean is a function of `features[k] @ theta`.

    Attributes:
        items: the rows that the query is about; None if it is about the arms.
        ridge: the precision of a prior on theta; None until a stopping rule has chosen it.
        basis: it spans what the arms can see of theta; None if they see all of it.
        padding: for traced features, whose rank is not known, it does the job of `basis`.
    """

    _unroll_limit: ClassVar[int] = UNROLL_LIMIT

    features: Float[Numbers, "arms d"]
    items: Float[Numbers, "items d"] | None
    ridge: Real | None
    basis: Float[Numbers, "d rank"] | None
    padding: Float[Array, "d d"] | None = eqx.field(default=None, kw_only=True)

    @property
    def theta_shape(self) -> Shape:
        return self.features.shape[1:]

    @property
    def values_shape(self) -> Shape:
        return self.targets.shape[:1]

    @property
    def has_items(self) -> bool:
        return self.items is not None

    @property
    def targets(self) -> Float[Numbers, "items d"]:
        return self.features if self.items is None else self.items

    @property
    def rank(self) -> int:
        return min(self.features.shape) if self.basis is None else self.basis.shape[1]

    def cheap_span(self, costs: PerArm) -> Int[Array, " rank"]:
        """Gram-Schmidt, taking each time the arm that shows most of what is unseen for its cost."""

        def pick(unseen: Float[Array, "arms d"], _: None) -> tuple[Array, Index]:
            sizes = (unseen**2).sum(1)
            # What is left of an arm already spanned is rounding error, however cheap the arm.
            arm = argmax(jnp.where(sizes >= 1e-4 * sizes.max(), sizes / (self.variances * costs), 0))
            row, size = take(unseen, arm), take(sizes, arm)
            return unseen - dot(unseen, row)[:, None] * (row / jnp.where(size > 0, size, 1)), arm

        return lax.scan(pick, jnp.asarray(self.features / _column_scales(self.features)), length=self.rank)[1]

    def design(self, precisions: PerArm, ridge: Real | None = None) -> Float[Array, "rank rank"]:
        """The design matrix, on what the arms can see."""
        seen = self.features if self.basis is None else dot(self.features, self.basis)
        design = dot(seen.T * precisions, seen)
        if ridge is not None:
            design += ridge * jnp.eye(len(design), dtype=design.dtype)
        if self.padding is not None:  # a ridge makes the design invertible without it
            design += self.padding * jnp.where(ridge is None or ridge == 0, lax.stop_gradient(precisions.mean()), 0)
        return design

    def covariance(self, precisions: PerArm, ridge: Real | None) -> Float[Array, "d d"]:
        """The inverse of the design matrix."""
        covariance = inverse(self.design(precisions, ridge), self._unroll_limit)
        return covariance if self.basis is None else dot(dot(self.basis, covariance), self.basis.T)

    def for_stop(self, ridge: float, union: Union | None) -> Self:
        if union is not None and not is_traced(self.ridge) and self.ridge:
            raise InputError("a proven stop needs a fit without a ridge: leave ridge out, or use glr-heuristic")
        return dataclasses.replace(self, ridge=ridge) if self.ridge is None else self

    def check(self, theta: object) -> Numbers:
        theta = number_array("theta", theta, 1)
        if theta.shape != self.theta_shape:
            raise InputError(f"theta has {len(theta)} entries for {self.features.shape[1]} feature columns")
        return theta

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        if self.has_items and self.basis is not None:
            for comparison in pitfalls.comparisons:
                self.require_seen(_contrasts(comparison, self.items))

    def require_seen(self, rows: Numbers) -> None:
        """Refuse combinations of the items that no pulls could estimate."""
        if self.basis is None or is_traced(rows):
            return
        unseen = np.abs(rows - rows @ self.basis @ self.basis.T)
        if (unseen > 1e-9 * np.abs(self.targets).max()).any():
            raise InputError(
                "the arms cannot identify the answer: the query depends on a direction of the items that is not "
                f"in the span of the features, most of all column {np.argmax(unseen) % rows.shape[-1]}"
            )

    def check_precision(self, precision: str) -> None:
        if is_traced(self.features):
            return
        singular_values = _spectrum(np.asarray(self.features))[0]
        condition = singular_values[0] / singular_values[-1]
        if condition > MAX_CONDITION[precision]:
            raise InputError(
                f"features are too nearly collinear for {precision}: their condition number is "
                f"{condition:.3g} and the limit {MAX_CONDITION[precision]:g}; centre or drop a column"
            )

    def arguments(self) -> Record:
        items = {} if self.items is None else {"items": self.items.tolist()}
        return {"features": self.features.tolist(), "ridge": self.ridge} | items


def never_zero(weights: PerArm) -> PerArm:
    """A trace of weight on unpulled arms keeps the design invertible, and the rates continuous."""
    trace = lax.stop_gradient(weights.max() + 1e-20) * jnp.finfo(weights.dtype).eps ** 0.75
    return jnp.where(weights > 0, weights, weights + trace)


def span(features: np.ndarray) -> np.ndarray | None:
    """An orthonormal basis of the rows' span; None if that is everything."""
    if not features.any():
        raise InputError("features are all zero, so no arm says anything about theta")
    directions = _spectrum(features)[1]
    return None if len(directions) == features.shape[1] else np.linalg.qr((directions * _column_scales(features)).T)[0]


def padding_for(features: Float[Array, "arms d"]) -> Float[Array, "d d"]:
    """A matrix that fills the directions which no arm sees, and is zero if there are none.

    Adding it to a design matrix makes that invertible, and changes the variance of nothing that the arms identify.
    """
    features, (arms, size) = lax.stop_gradient(features), features.shape
    scales = _column_scales(features)
    _, values, directions = jnp.linalg.svd(features / scales, full_matrices=arms < size)
    negligible = max(NEGLIGIBLE, 100 * float(jnp.finfo(features.dtype).eps))
    unseen = jnp.pad(values, (0, size - len(values))) <= negligible * values[0]
    rows = jnp.where(unseen[:, None], directions * scales, 0)
    return dot(rows.T, rows)


def _column_scales(features: Numbers) -> Numbers:
    scales = features.__array_namespace__().abs(features).max(0)
    return scales + (scales == 0)


def _spectrum(features: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The singular values and directions that remain once the columns' units are taken out."""
    _, values, directions = np.linalg.svd(features / _column_scales(features), full_matrices=False)
    kept = values > NEGLIGIBLE * values[0]
    return values[kept], directions[kept]
