"""Arms with known bounds on the differences between their means: fidelities, Lipschitz and monotone means."""

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, Bool, Int

from cajax._base.checks import has_rows, number_array
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._numerics.randomness import Dice
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import gather_back, pad_axes, positions, set_at, take
from cajax._problem.families import Family, Gaussian
from cajax._problem.models.base import Belief, Model, Projection, never_quite_zero
from cajax._problem.models.mixtures.subsets import shaped_margins
from cajax._problem.models.shapes import Biases, Bounds
from cajax._problem.models.transport import Transport, cheapest_move, has_plain_groups
from cajax._problem.pitfalls import Cross, Overtake, Pitfalls
from cajax._problem.tally import Tally
from cajax._types import Counts, Index, Numbers, PerArm, PerPitfall, Real, Record, Scalar, Shape, Theta, Values

if TYPE_CHECKING:
    from cajax._problem.view import Snapshot

Estimate = Belief[PerArm]
MAX_WORK = 20_000_000  # comparisons times the arms that each can move
MAX_ENTANGLED = 32  # arms, for a pitfall that needs the general solver


class Push(NamedTuple):
    """Some arms, along the last axis, whose means must reach `level + edges`, going one `way`: 1 is up, and -1 down.

    If a challenger has passed a leader at some level, then each mean near the challenger is not far below that level,
    and each near the leader not far above it. So the hardest instance clips the averages, and only the level is sought.
    """

    arms: Numbers
    means: Array
    precisions: Array
    edges: Numbers
    way: Numbers | int

    def targets(self, level: Array) -> Array:
        return jnp.where(self.way * (level + self.edges - self.means) > 0, level + self.edges, self.means)


def cheapest_level(family: Family, pushes: Sequence[Push], guess: Array) -> Array:
    """That at which two opposite pushes cost least in all. Like `guess`, it has a last axis of length 1."""
    pushes, guess = lax.stop_gradient((list(pushes), guess))  # at a minimum, only the direct effects count
    # A trace of weight on unpulled arms picks one level where many are as good. With less, rounding slows the search.
    total = sum(push.precisions.sum(-1, keepdims=True) for push in pushes)
    trace = (total + 1e-20) * jnp.finfo(guess.dtype).eps ** 0.55
    pushes = [push._replace(precisions=jnp.where(push.precisions > 0, push.precisions, trace)) for push in pushes]

    def slope(level: Array, pushes: list[Push]) -> Array:
        def of(push: Push) -> Array:
            targets = push.targets(level)
            slopes = (targets - push.means) / jnp.maximum(family.variance(targets), 1e-18)
            return (push.precisions * slopes).sum(-1, keepdims=True)

        return functools.reduce(jnp.add, map(of, pushes))

    def first(way: int, ends: Sequence[Array | float]) -> Array:
        """The first level, going that way, at which a push that way would move a mean that lies at its end."""
        kinks = (
            jnp.where(push.way == way, way * (end - push.edges), jnp.inf)
            for push, end in zip(pushes, ends, strict=True)
        )
        return way * functools.reduce(jnp.minimum, (each.min(-1, keepdims=True) for each in kinks))

    means, (low, high) = [push.means for push in pushes], family.means
    bottom, top = first(1, means), first(-1, means)
    costs_nothing, free = ~(bottom < top), jnp.clip(guess, top, bottom)
    bottom, top = 2 * bottom - top, 2 * top - bottom  # the root is often all but at an end, and is found sooner inside
    bottom = jnp.maximum(bottom, first(-1, [low] * 2)) if low > -jnp.inf else bottom
    top = jnp.minimum(top, first(1, [high] * 2)) if high < jnp.inf else top
    return increasing_root(slope, *(jnp.where(costs_nothing, free, end) for end in (bottom, top)), guess, pushes)


class Shaped(Model[PerArm]):
    """Theta has a mean for each arm. A belief's geometry is the arms' own averages, from which distances are measured.

    The averages may break the bounds. In theta, each item has instead the mean that the averages in its group fit best.
    """

    theta_key = "means"

    bounds: Bounds

    @property
    def group(self) -> int:
        """How many arms bound one another."""
        return len(self.bounds.bias_bounds) if isinstance(self.bounds, Biases) else self.arms

    @property
    def has_items(self) -> bool:
        return self.bounds.by_option

    @property
    def values_shape(self) -> Shape:
        return self.item_arms.shape

    @property
    def rank(self) -> int:
        return len(self.item_arms)

    @property
    def item_arms(self) -> np.ndarray:
        """The arms whose means the query is about."""
        step = self.group if self.has_items else 1
        return np.arange(step - 1, self.arms, step, dtype=np.int32)

    def values(self, theta: Theta) -> Values:
        return theta.reshape(-1, self.group)[:, -1] if self.has_items else theta

    def fit(self, tally: Tally) -> Estimate:
        return self.fitted(tally.sums / jnp.maximum(tally.weights, 1), tally.weights)

    def fitted(self, averages: PerArm, weights: PerArm) -> Estimate:
        """An arm with no weight is taken to agree with the others."""
        averages, precisions = (x.reshape(-1, self.group) for x in (averages, weights / self.variances))
        centres = (precisions * averages).sum(1, keepdims=True) / never_quite_zero(precisions.sum(1, keepdims=True))
        known, items = precisions > 0, np.arange(self.rank, dtype=np.int32)
        transport = Transport(self.family, jnp.where(known, averages, centres).ravel(), precisions.ravel())
        pushes = [self._push(transport, items, way, 0.0) for way in (1, -1)]
        values = cheapest_level(self.family, pushes, self.values(transport.means)[:, None]).reshape(len(averages), -1)
        averages = jnp.where(known, averages, values)
        is_item = np.arange(self.group) >= self.group - values.shape[1]
        return Belief(jnp.where(is_item, values, averages).ravel(), averages.ravel())

    def observe(self, belief: Estimate, tally: Tally, arm: Index, reward: Scalar) -> Estimate:
        """Only the arm's own group is fitted again."""
        group = arm // self.group
        variances, own = jax.tree.map(lambda x: take(x.reshape(-1, self.group), group), (self.variances, tally))
        refitted = changed(self, variances=variances).fit(own)
        return jax.tree.map(lambda old, new: set_at(old.reshape(-1, self.group), group, new).ravel(), belief, refitted)

    def belief(self, theta: Theta, weights: PerArm) -> Estimate:
        return Belief(theta, theta)

    def reweigh(self, belief: Estimate, weights: PerArm, arm: Index | None = None) -> Estimate:
        return belief

    def expect(self, belief: Estimate, counts: PerArm) -> Estimate:
        return belief

    def sample(self, belief: Estimate, weights: PerArm, dice: Dice) -> Theta:
        draws = self.family.posterior(belief.geometry, jnp.maximum(weights, 1) / self.variances, dice)
        return self.fitted(draws, weights).theta

    def estimated(self, counts: Counts) -> Bool[Array, " items"]:
        return counts.reshape(self.rank, -1).max(1) > 0

    def cheap_span(self, costs: PerArm) -> Int[Array, " rank"]:
        """Each option's cheapest fidelity."""
        by_item = costs.reshape(self.rank, -1)
        return (positions(self.rank) * by_item.shape[1] + jnp.argmin(by_item, 1)).astype(jnp.int32)

    def distances(self, belief: Estimate, weights: PerArm, pitfalls: Pitfalls) -> PerPitfall:
        if _is_entangled(pitfalls):

            def distance(position: Index) -> Scalar:
                targets, verdict = self._hardest(belief, weights, pitfalls.pick(position))
                return self._costs(belief.geometry, weights / self.variances, targets).sum() + verdict

            return lax.map(distance, positions(math.prod(pitfalls.shape))).reshape(pitfalls.shape)
        pushes, level, verdict = self._solved(belief, weights, pitfalls)
        costs = (self._costs(push.means, push.precisions, push.targets(level)).sum(-1) for push in pushes)
        return functools.reduce(jnp.add, costs) + verdict

    def project(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> Projection:
        targets, verdict = self._hardest(belief, weights, pitfall)
        divergences = self.family.kl(belief.geometry, targets) / self.variances
        weights = never_quite_zero(weights)
        portions = weights * jnp.minimum(divergences, 1e20)
        # If nothing has to move, only the items themselves can tell.
        portions = jnp.where(portions.any(), portions, self._compared(pitfall) / weights)
        return Projection(targets, divergences + verdict, portions)

    def deviation_bound(self, arms: int, pulls: Scalar, log_odds: Scalar) -> Scalar:
        return self.family.deviation_bound(min(arms * self.group, self.arms), pulls, log_odds)

    def mixture_margins(self, view: "Snapshot", delta: Real, costs: PerArm) -> PerPitfall:
        return shaped_margins(self, view, delta)

    def check(self, theta: object) -> Numbers:
        if self.has_items and has_rows(theta):
            theta = number_array("means", theta, 2)
            if theta.shape != (self.rank, self.group):
                wanted = f"{self.rank} options at {self.group} fidelities"
                raise InputError(f"means has the shape {theta.shape}, for {wanted}")
            theta = theta.ravel()
        return super().check(theta)

    def check_pitfalls(self, pitfalls: Pitfalls) -> None:
        for kind in pitfalls.kinds:
            shapes = (np.broadcast_shapes(*map(np.shape, (x.valid, *x.compared))) for x in kind.comparisons)
            comparisons = sum(map(math.prod, shapes))
            if (work := comparisons * (self.arms if kind.half_space is None else self.group)) > MAX_WORK:
                raise InputError(f"with this shape and query, a round takes {work:,} steps; the limit is {MAX_WORK:,}")
            if _is_entangled(kind) and self.arms > MAX_ENTANGLED:
                fault = "a Together that is neither all levels nor one challenger against some leaders"
                raise InputError(f"with a shape, {fault} takes at most {MAX_ENTANGLED} arms, got {self.arms}")

    def arguments(self) -> Record:
        variances = {"variances": self.variances.tolist()} if isinstance(self.family, Gaussian) else {}
        return self.bounds.arguments() | variances

    def _true_fidelities(self, pitfall: Pitfalls) -> PerArm | None:
        return self._compared(pitfall) if self.has_items else None

    def _compared(self, pitfall: Pitfalls) -> PerArm:
        return gather_back(pitfall.involved(jnp.ones(1, bool), self.rank) * 1.0, self.item_arms, self.arms)

    def _costs(self, means: Array, precisions: Array, targets: Array) -> Array:
        kls = self.family.kl(means, targets)
        return precisions * jnp.where((precisions == 0) & (kls == jnp.inf), 0, kls)

    def _hardest(self, belief: Estimate, weights: PerArm, pitfall: Pitfalls) -> tuple[PerArm, Real]:
        """A single pitfall's hardest instance; and 0, or inf if it is empty, or NaN if that was not found."""
        if _is_entangled(pitfall):
            return self._by_simplex(Transport(self.family, belief.geometry, weights / self.variances), pitfall)
        pushes, level, verdict = self._solved(belief, weights, pitfall)
        shifts = (gather_back(push.targets(level) - push.means, push.arms, self.arms) for push in pushes)
        return jnp.clip(belief.geometry + sum(shifts), *self.family.means), verdict

    def _solved(self, belief: Estimate, weights: PerArm, pitfalls: Pitfalls) -> tuple[list[Push], Array, Real]:
        """An array of pitfalls as pushes, the level that they are from, and inf where they contradict each other."""
        transport = Transport(self.family, belief.geometry, weights / self.variances)
        first, zero = pitfalls.comparisons[0], jnp.zeros(1, belief.theta.dtype)
        if isinstance(first, Cross):
            if pitfalls.half_space is not None:
                return [self._push(transport, first.arm, jnp.where(first.above, -1, 1), first.level)], zero, 0.0
            pushes, level = [self._levels(transport, pitfalls, way) for way in (1, -1)], zero
        else:
            pair, values = cast(Overtake, first), self.values(belief.theta)
            margin = 0.0 if pair.margin is None else pair.sign * pair.margin
            sides = (pair.challenger, pair.sign, margin), (pair.leader, -pair.sign, 0.0)
            if pitfalls.half_space is not None:
                pushes = [self._push(transport, *side) for side in sides]
                guess = (take(values, pair.leader) + take(values, pair.challenger) - margin) / 2
            else:
                pushes = [
                    self._joint_push(transport, *sides[0], True),
                    self._joint_push(transport, *sides[1], pair.valid),
                ]
                guess = (take(values, pair.challenger) - margin).max((-2, -1))
            level = cheapest_level(self.family, pushes, guess[..., None])
        one, other = pushes
        empty = ((one.arms == other.arms) & (one.way * (one.edges - other.edges) > 0)).any(-1)
        return pushes, level, jnp.where(empty, jnp.inf, 0)

    def _push(self, transport: Transport, item: Numbers | int, way: Numbers | int, offset: Numbers | float) -> Push:
        """That on an item's group, if the item's own mean must reach the level plus an offset."""
        most, way = jnp.asarray(self.bounds.most), pad_axes(way, 1)
        numbers = np.arange(self.arms, dtype=np.int32)
        tables = (x.reshape(-1, self.group) for x in (numbers, transport.means, transport.precisions))
        arms, means, precisions = (take(table, item) if self.has_items else table[0] for table in tables)
        below, above = (table[-1] if self.has_items else take(table, item) for table in (most, most.T))
        return Push(arms, means, precisions, pad_axes(offset, 1) - jnp.where(way > 0, below, -above), way)

    def _joint_push(
        self,
        transport: Transport,
        items: Numbers | int,
        way: Numbers | int,
        offsets: Numbers | float,
        valid: Numbers | bool,
    ) -> Push:
        """That on all the arms, from the items on the last two axes."""
        each, every = self._push(transport, items, way, offsets), np.arange(self.arms, dtype=np.int32)
        edges, valid = each.way * each.edges, pad_axes(valid, 1)
        if self.has_items:
            edges, valid = jnp.tile(edges, self.rank), valid & (pad_axes(items, 1) == every // self.group)
        furthest = jnp.where(valid, edges, -jnp.inf)
        furthest = furthest.reshape((1,) * (3 - furthest.ndim) + furthest.shape).max((-3, -2))
        way = way if np.ndim(way) == 0 else jnp.atleast_2d(way)[..., 0]
        return Push(every, transport.means, transport.precisions, way * furthest, way)

    def _levels(self, transport: Transport, pitfalls: Pitfalls, way: int) -> Push:
        """The push of the crossings that go one way."""
        crossings = cast(tuple[Cross, ...], pitfalls.comparisons)
        each = [self._joint_push(transport, x.arm, way, x.level, x.valid & (x.above == (way < 0))) for x in crossings]
        return each[0]._replace(edges=way * functools.reduce(jnp.maximum, (way * push.edges for push in each)))

    def _by_simplex(self, transport: Transport, pitfall: Pitfalls) -> tuple[PerArm, Scalar]:
        """The bounds are just more comparisons, which all hold together with the pitfall's own."""
        means, eye = transport.means, np.eye(self.arms, dtype=transport.means.dtype)
        slacks, rows = pitfall.constraints(self.values(means), eye[self.item_arms])
        high, low = np.nonzero(np.kron(np.eye(self.arms // self.group), 1 - np.eye(self.group)))
        excess = means[high] - means[low] - jnp.asarray(self.bounds.most)[high % self.group, low % self.group]
        slacks, rows = jnp.append(slacks, excess), jnp.vstack([rows, eye[high] - eye[low]])
        move, verdict = cheapest_move(transport, positions(self.arms), slacks, rows, True)
        return move.target, verdict


def _is_entangled(pitfalls: Pitfalls) -> bool:
    """Whether a pitfall has more than one level to search for."""
    first, *others = parts = pitfalls.comparisons
    if pitfalls.half_space is not None or all(isinstance(part, Cross) for part in parts):
        return False
    return bool(others) or first.shape[-2] > 1 or not has_plain_groups(pitfalls)
