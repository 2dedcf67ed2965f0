"""Links between a linear predictor, eta, and a mean."""

import abc
from typing import ClassVar, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._numerics.linalg import dot
from cajax._numerics.roots import increasing_root
from cajax._problem.families import Bernoulli, Exponential, Family, Poisson
from cajax._types import Scalar

Pair = Float[Array, " 2"]  # for the mean that is to be lower, and the one that is to be higher
REACH = 60.0  # of the search along a margin's edge. Further on, that is straight to within rounding


class Link(eqx.Module):
    """A link, with one family's KL written in eta so that it keeps its digits where the mean saturates."""

    name: ClassVar[str]

    @abc.abstractmethod
    def mean(self, eta: Array) -> Array: ...

    @abc.abstractmethod
    def eta(self, mean: Array) -> Array: ...

    @abc.abstractmethod
    def slopes(self, average: Array, eta: Array) -> tuple[Array, Array]:
        """The first two derivatives in eta of the negative log-likelihood of rewards with this average."""

    @abc.abstractmethod
    def kl(self, family: Family, eta: Array, other: Array) -> Array: ...

    @abc.abstractmethod
    def apart(self, place: Array, margin: Array) -> tuple[Array, Array]:
        """The etas of a lower and a higher mean that are a margin apart. As `place` rises, they go through all such."""

    def blur(self, average: Array, eta: Array, variance: Array) -> Array:
        """The most that normal noise of this variance in eta adds, on average, to that negative log-likelihood."""
        return self.slopes(average, eta)[1] * jnp.expm1(variance / 2)

    def relative_information(self, average: Array, eta: Array) -> Array | float:
        """Observed over expected information; 1 for a canonical link."""
        return 1.0


class Logit(Link):
    name = "logit"

    def mean(self, eta: Array) -> Array:
        return _chances(eta)[0]

    def eta(self, mean: Array) -> Array:
        return jnp.log(mean) - jnp.log1p(-mean)

    def slopes(self, average: Array, eta: Array) -> tuple[Array, Array]:
        hit, miss = _chances(eta)
        return hit * (1 - average) - miss * average, hit * miss

    def apart(self, place: Array, margin: Array) -> tuple[Array, Array]:
        below, above = ((1 - margin) * chance for chance in _chances(place))
        return jnp.log(below / (above + margin)), jnp.log((below + margin) / above)

    def blur(self, average: Array, eta: Array, variance: Array) -> Array:
        return jnp.minimum(variance / 8, jnp.minimum(*_chances(eta)) * jnp.expm1(variance / 2))

    def kl(self, family: Family, eta: Array, other: Array) -> Array:
        flipped = eta + other > 0  # small means have more digits than those near 1
        return family.kl(*(jnp.where(flipped, miss, hit) for hit, miss in map(_chances, (eta, other))))


def _chances(eta: Array) -> tuple[Array, Array]:
    """Of a hit and of a miss, each with all its digits, from one exponential."""
    odds = jnp.exp(-jnp.clip(eta, -80, 80))
    hit = 1 / (1 + odds)
    return hit, odds * hit


class Log(Link):
    """For counts."""

    name = "log"

    def mean(self, eta: Array) -> Array:
        return jnp.exp(eta)

    def eta(self, mean: Array) -> Array:
        return jnp.log(mean)

    def slopes(self, average: Array, eta: Array) -> tuple[Array, Array]:
        return jnp.exp(eta) - average, jnp.exp(eta)

    def apart(self, place: Array, margin: Array) -> tuple[Array, Array]:
        return place, jnp.log(jnp.exp(place) + margin)

    def kl(self, family: Family, eta: Array, other: Array) -> Array:
        return family.kl(self.mean(eta), self.mean(other))


class LogScale(Log):
    """For waiting times."""

    def slopes(self, average: Array, eta: Array) -> tuple[Array, Array]:
        ratio = self.relative_information(average, eta)
        return 1 - ratio, ratio

    def relative_information(self, average: Array, eta: Array) -> Array:
        return average * jnp.exp(-eta)


LINKS: dict[type[Family], Link] = {Bernoulli: Logit(), Poisson: Log(), Exponential: LogScale()}


class Tangent(NamedTuple):
    """The half-space of the etas with `normal @ (etas - point) <= 0`."""

    point: Pair
    normal: Pair


def nearest_tangent(link: Link, margin: Scalar, etas: Pair, covariance: Float[Array, "2 2"]) -> Tangent:
    """A margin between two means as a half-space, where distances are in the inverse of `covariance`.

    In the plane of their etas, the margin is a convex set with a bent edge. Every tangent of that edge bounds a
    half-space that holds the set. A search finds the one at the set's nearest point, which is as far away as the set.
    """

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
