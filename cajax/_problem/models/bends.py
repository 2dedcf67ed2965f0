"""A margin between two means under a link. In the plane of their two etas it is a convex set with a bent edge.

Every tangent of that edge bounds a half-space that holds the set. The one at the set's nearest point is as far away
as the set, so a search along the edge turns the margin into a half-space like any other.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._base.types import Scalar
from cajax._numerics.linalg import dot
from cajax._numerics.roots import increasing_root
from cajax._problem.models.links import Link

Pair = Float[Array, " 2"]  # for the mean that is to be lower, and the one that is to be higher
REACH = 60.0  # of the search. Further along, the edge is straight to within rounding


class Tangent(NamedTuple):
    """The half-space of the etas with `normal @ (etas - point) <= 0`."""

    point: Pair
    normal: Pair


def nearest_tangent(link: Link, margin: Scalar, etas: Pair, covariance: Float[Array, "2 2"]) -> Tangent:
    """That at the set's nearest point to `etas`, where distances are in the inverse of `covariance`."""

    def tangent_at(place: Scalar, margin: Scalar) -> Tangent:
        point, (lower, higher) = jax.jvp(lambda x: link.apart(x, margin), (place,), (jnp.ones_like(place),))
        return Tangent(jnp.stack(point), jnp.stack([higher, -lower]) / (lower + higher))

    def overshoot(place: Scalar, given: tuple[Scalar, Pair, Array]) -> Scalar:
        """How far along the tangent its point lies past the place where the etas would land on it."""
        margin, etas, covariance = given
        point, normal = tangent_at(place, margin)
        way, along = dot(covariance, normal), jnp.stack([-normal[1], normal[0]])
        slack, variance, offset = dot(normal, etas - point), dot(normal, way), dot(along, point - etas)
        # It is not divided by the variance alone, which is zero at the root if no theta is in the set.
        scaled = (variance * offset + slack * dot(along, way)) / (variance + jnp.trace(covariance) / 100)
        return jnp.where(slack > 0, scaled, offset)

    reach = jnp.full_like(etas[0], REACH)
    guess = jax.lax.stop_gradient(etas.mean())
    return tangent_at(increasing_root(overshoot, -reach, reach, guess, (margin, etas, covariance)), margin)
