"""Generalised linear arms: the means are `link.mean(features @ theta)`."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.checks import require
from cajax._base.tracing import changed, held_fixed, is_traced
from cajax._compiler.host import on_host
from cajax._errors import InputError
from cajax._numerics.linalg import dot
from cajax._numerics.polytopes import least_shift
from cajax._numerics.randomness import Dice
from cajax._numerics.select import positions, take
from cajax._problem.models.base import Belief, Projection, never_quite_zero
from cajax._problem.models.featured import Featured, never_zero
from cajax._problem.models.links import Link, nearest_tangent
from cajax._problem.models.mixtures.featured import link_margins
from cajax._problem.pitfalls import Overtake, Pitfalls
from cajax._problem.tally import Tally
from cajax._types import Flag, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar, Theta, Values

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

NUDGE = 0.05  # of a reward, given to an arm whose rewards all lie on an edge of the family
EDGE = 1e-9  # true means keep this far from an edge, so that the nudge adds under 1 an arm to the GLR
MAX_STEPS = 200
TOLERANCE = 0.3  # a Newton step under this power of the rounding error leaves the square of itself
ONE_STEP_SHORT = 0.16  # and after one under this, the next is under that
OUT_OF_REACH = 2 * MAX_STEPS  # a damped step moves no predictor by more than 2
NO_WAY = 1e-7  # of the features: a contrast this small is what rounding leaves of none
MOST_TOGETHER = 15  # pitfalls; more at once would outgrow the cache
HUGE = 1e30


class Loss(NamedTuple):
    """The weights and the ridge at which a belief's distances are log-likelihood ratios."""

    weights: PerArm
    ridge: Real | None


Estimate = Belief[Loss]


class _Step(NamedTuple):
    """A Newton step that ends in a pitfall."""

    move: Theta
    direction: Theta  # of the part that the pitfall asks for, even where that is nothing
    value: Scalar  # what that part costs, if the loss is quadratic
    verdict: Scalar  # 0; or inf if the pitfall is empty, or NaN if it cannot be solved


class _Descent(NamedTuple):
    steps: Index
    theta: Theta
    size: Scalar  # of the last step, as the most that it changed an arm's predictor


class Generalised(Featured[Loss]):
    """Maximum likelihood, kept finite by the nudge, and penalised too if there is a ridge."""

    needs_float64 = True
    _unroll_limit = 4  # a round has a dozen inverses, each of which would be slow to compile

    link: Link

    def check(self, theta: object) -> Numbers:
        theta, (low, high) = super().check(theta), self.family.means
        means = _means(self, theta)
        inside = (means >= low + EDGE) & (means <= min(high - EDGE, 1 / EDGE))
        require("the mean of arm ", means, inside, f"at least {EDGE:g} from the family's edges and under {1 / EDGE:g}")
        return theta

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        margins = [cast(Overtake, each).margin for each in pitfalls.comparisons if each.has_margin]
        if not is_traced(margins) and any(np.asarray(margin).min() < 0 for margin in margins):
            raise InputError("this query's pitfalls are not convex under a link, so the theory does not cover it")
        if any(kind.half_space is None and kind.has_margin for kind in pitfalls.kinds):
            raise InputError("under a link a Together takes no margin; unless that is at least 0, it is not convex")
        if self.items is not None and pitfalls.has_margin:  # a margin depends on where the means lie, not just on gaps
            self.require_seen(self.items)
        super().check_pitfalls(pitfalls)

    def check_negative_margins(self, query: str) -> None:
        raise InputError(f"query {query} takes no margin under a link, where its pitfalls would not be convex")

    def arguments(self) -> Record:
        return super().arguments() | {"link": self.link.name}

    def means(self, theta: Theta) -> PerArm:
        return self.link.mean(dot(self.features, theta))

    def values(self, theta: Theta) -> Values:
        return self.link.mean(dot(self.targets, theta))

    def belief(self, theta: Theta, weights: PerArm) -> Estimate:
        return Belief(theta, Loss(never_zero(weights), None))

    def posterior(self, theta: Theta, counts: PerArm) -> Estimate:
        return Belief(theta, Loss(never_zero(counts), self.ridge))

    def fit(self, tally: Tally) -> Estimate:
        weights, averages = self._data(tally)
        etas = self.link.eta(averages)
        precisions = weights * self.link.slopes(averages, etas)[1]
        return self._fit(tally, dot(self.covariance(precisions, self.ridge), dot(precisions * etas, self.features)))

    def observe(self, belief: Estimate, tally: Tally, arm: Index, reward: Scalar) -> Estimate:
        return self._fit(tally, belief.theta)

    def sample(self, belief: Estimate, weights: PerArm, dice: Dice) -> Theta:
        weights, ridge = belief.geometry
        precisions = weights * self._information(belief.theta)
        noise = dot(jnp.sqrt(precisions) * dice.normal(weights.shape), self.features)
        return belief.theta + dot(self.covariance(precisions, ridge), noise)

    def distances(self, belief: Estimate, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        def distance(position: Index, valid: Array) -> Scalar:
            return self.solve(belief, weights, changed(pitfalls.pick(position), valid=valid))[0]

        valid = jnp.broadcast_to(pitfalls.valid, pitfalls.shape).ravel()
        together = len(valid) if len(valid) <= MOST_TOGETHER else None
        each = lax.map(lambda one: distance(*one), (positions(len(valid)), valid), batch_size=together)
        return each.reshape(pitfalls.shape)

    def project(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> Projection:
        return self.solve(belief, weights, pitfall)[1]

    def solve(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> tuple[Scalar, Projection]:
        """A single pitfall's distance and projection."""
        loss, (theta, step, found) = belief.geometry, self._nearest(belief, pitfall)
        divergences = jnp.minimum(self._divergences(belief.theta, theta), HUGE) + step.verdict
        limit = self._information(belief.theta) * dot(self.features, step.direction) ** 2
        portions = jnp.where(weights > 0, loss.weights, never_quite_zero(weights))
        portions *= jnp.where(divergences.max() < 1e-20, limit, divergences)

        penalty = 0 if loss.ridge is None else loss.ridge * ((theta - belief.theta) ** 2).sum() / 2
        exact = (loss.weights * self._divergences(belief.theta, jnp.where(found, theta, belief.theta))).sum() + penalty
        distance = jnp.where(found, exact, self._least_distance(belief, step)) + step.verdict
        return distance, Projection(theta, divergences, portions)

    def rough_rates(self, belief: Estimate, pitfalls: Pitfalls) -> tuple[PerPitfall, PerPitfall]:
        """Flat, and with no solver: each rate's quadratic approximation, and a lower bound."""
        every = positions(math.prod(pitfalls.shape))
        first = jax.vmap(lambda i: self._towards(belief.theta, belief, pitfalls.pick(i)))(every)
        valid = jnp.broadcast_to(pitfalls.valid, pitfalls.shape).ravel()
        bounds = self._least_distance(belief, first) + first.verdict
        return jnp.where(valid, first.value, jnp.inf), jnp.where(valid, bounds, jnp.inf)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        # The likelihood ratio is at most that of the model in which every arm has its own mean.
        return self.family.deviation_bound(self.arms, pulls, log_odds) + self.arms

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return link_margins(self, view, delta)

    def _divergences(self, theta: Theta, other: Theta) -> PerArm:
        return self.link.kl(self.family, dot(self.features, theta), dot(self.features, other))

    def _information(self, theta: Theta) -> PerArm:
        return self.link.slopes(self.means(theta), dot(self.features, theta))[1]

    def _data(self, tally: Tally) -> tuple[PerArm, PerArm]:
        counts = jnp.maximum(tally.weights, 1)
        return never_zero(tally.weights), self.family.interior(tally.sums / counts, counts, NUDGE)

    def _newton(
        self, theta: Theta, weights: PerArm, averages: PerArm, ridge: Real | None, centre: Real
    ) -> tuple[Theta, Array]:
        """The Newton step for the negative log-likelihood with a ridge about `centre`, and the inverse Hessian."""
        slopes, curvatures = self.link.slopes(averages, dot(self.features, theta))
        gradient = dot(weights * slopes, self.features) + (0 if ridge is None else ridge * (theta - centre))
        covariance = self.covariance(weights * jnp.maximum(curvatures, 1e-12), ridge)
        return -dot(covariance, gradient), covariance

    def _fit(self, tally: Tally, start: Theta) -> Estimate:
        weights, averages = self._data(tally)

        def step(theta: Theta) -> Theta:
            return self._newton(theta, weights, averages, self.ridge, 0)[0]

        theta, converged = self._descend(step, start, TOLERANCE)
        information = self.link.relative_information(averages, dot(self.features, theta))
        return Belief(jnp.where(converged, theta, jnp.nan), Loss(weights * information, self.ridge))

    def _nearest(self, belief: Estimate, pitfall: Pitfalls) -> tuple[Theta, _Step, Flag]:
        """The hardest instance, the step that ends there, and whether it was found.

        One that is too far away to find, as where two arms are almost alike, is left at the first step's end.
        """
        model, fixed = held_fixed((self, (belief, pitfall)))
        theta, found = model._descend(
            lambda theta: model._towards(theta, *fixed).move, fixed[0].theta, ONE_STEP_SHORT, OUT_OF_REACH
        )
        theta = jnp.where(found, theta, fixed[0].theta)
        last = self._towards(theta, belief, pitfall)  # outside the loop, for derivatives
        return theta + last.move, last, found

    def _least_distance(self, belief: Estimate, first: _Step) -> Scalar:
        """A lower bound, from the first step. docs/proofs.md derives it."""
        weights, ridge = belief.geometry
        _, covariance = self._newton(belief.theta, weights, self.means(belief.theta), ridge, belief.theta)
        leverage = jnp.sqrt((dot(self.features, covariance) * self.features).sum(1).max())
        value = jnp.where(first.value > 0, jnp.minimum(first.value, HUGE), 1)
        return jnp.where(first.value > 0, 2 * value / (2 + leverage * jnp.sqrt(2 * value)), 0 * first.value)

    def _towards(self, theta: Theta, belief: Estimate, pitfall: Pitfalls) -> _Step:
        weights, ridge = belief.geometry
        free, covariance = self._newton(theta, weights, self.means(belief.theta), ridge, belief.theta)
        if pitfall.has_margin:
            slacks, rows = self._tangent(cast(Overtake, pitfall), theta + free, covariance)
        else:
            slacks, rows = pitfall.through(self.link.eta).constraints(dot(self.targets, theta), self.targets)
            slacks += dot(rows, free)
        direction, length, value = least_shift(slacks, rows, dot(rows, covariance))
        verdict = jnp.where(jnp.isfinite(value), 0, lax.stop_gradient(value))
        move = jnp.where(pitfall.valid & (verdict == 0), free - length * direction, 0)
        return _Step(move, direction, value, verdict)

    def _tangent(self, pair: Overtake, theta: Theta, covariance: Array) -> tuple[Array, Array]:
        """The slack and the row of the half-space that touches a pitfall with a margin, where it is nearest."""
        both = jnp.stack([take(self.targets, pair.leader), take(self.targets, pair.challenger)])
        both, margin = jnp.where(jnp.asarray(pair.sign) > 0, both, both[::-1]), jnp.asarray(pair.margin, theta.dtype)
        point, normal = nearest_tangent(self.link, margin, dot(both, theta), dot(dot(both, covariance), both.T))
        slack, row = dot(normal, dot(both, theta) - point), dot(normal, both)
        twins = (both[0] == both[1]).all() & (margin > 0)
        empty = twins | (abs(row) <= NO_WAY * abs(both).max(0)).all() & (dot(normal, point) < -(NO_WAY**0.5))
        slack, row = jnp.where(empty, 1, slack), jnp.where(empty, 0, row)
        return jnp.where(margin >= 0, slack, jnp.nan)[None], row[None]

    def _descend(
        self, step: Callable[[Theta], Theta], start: Theta, exponent: float, longest_first: float = np.inf
    ) -> tuple[Theta, Flag]:
        """Damped Newton steps until one is under the rounding error to that power, and whether that happened.

        No loss here has a third derivative above its second, so this damping descends without a line search.
        """
        tolerance = jnp.finfo(start.dtype).eps ** exponent

        def iterate(descent: _Descent) -> _Descent:
            move = step(descent.theta)
            size = jnp.abs(dot(self.features, move)).max()
            return _Descent(descent.steps + 1, descent.theta + move * jnp.minimum(2 / (1 + size), 1), size)

        def unfinished(descent: _Descent) -> Flag:
            hopeless = (descent.steps == 1) & (descent.size > longest_first)
            return (descent.size > tolerance) & (descent.steps < MAX_STEPS) & ~hopeless

        end = lax.while_loop(unfinished, iterate, _Descent(jnp.int32(0), start, jnp.full((), jnp.inf, start.dtype)))
        return end.theta, end.size <= tolerance


_means = on_host(Generalised.means)
