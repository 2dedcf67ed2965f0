"""Where independent means must move for a pitfall to come about, at the least cost in weighted KL.

That least cost is what the literature calls the transportation cost.
"""

import dataclasses
import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array, ArrayLike, Bool

from cajax._base.checks import as_numbers
from cajax._base.tracing import changed
from cajax._numerics.polytopes import cheapest_shift
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import first_true, gather_back, pad_axes, positions, take
from cajax._problem.families import Bernoulli, Exponential, Family, Gaussian, Poisson
from cajax._problem.models.base import never_quite_zero
from cajax._problem.pitfalls import Comparison, Cross, Overtake, Pitfalls
from cajax._types import Flag, Numbers, PerArm, PerPitfall, Scalar

FEW_LEADERS = 32  # up to this many for each challenger that shares them, trying every set of them beats searching
# Where a cost may have several minima: the points between which to look for them, and the most that are compared.
_NEAR_END = 0.5 ** np.arange(16, 1, -1.0)
MARKS, MOST_MINIMA = np.r_[0, _NEAR_END, 0.5, 1 - _NEAR_END[::-1], 1], 3
FEW_MEANS = 8  # up to this many means in a pitfall, comparing each two beats counting them


class Move(NamedTuple):
    """The mean with the index `arm` goes to `target`. The arrays have the pitfalls' axes, and then any to sum over.

    As all moves shrink to nothing, their costs become proportional to their `limit_share`.
    """

    arm: Numbers | int
    target: Array
    limit_share: Numbers | float


class Shift(NamedTuple):
    """A mean that a half-space compares, and where its hardest instance has it."""

    mean: Array
    target: Array
    pulls: Array
    pull_precision: Array
    pull_cost: Array


class _Climb(NamedTuple):
    """A challenger below leaders, which lie along the last axis. Heights are means, negated if smaller is better."""

    start: Array
    heights: Array  # at which each leader is beaten; -inf where there is none
    challenger_precision: Array
    leader_precisions: Array
    sign: ArrayLike
    margin: ArrayLike


@dataclasses.dataclass(frozen=True)
class Transport:
    """The cheapest moves, for flat `means`. A move costs its KL times the precision: weight over variance."""

    family: Family
    means: PerArm
    precisions: PerArm

    def cross(self, crossings: Cross, jointly: bool) -> list[Move]:
        """A mean goes to its level. Of several that must all be across, those that are there already stay."""
        if not jointly:
            return [Move(crossings.arm, jnp.asarray(crossings.level, self.means.dtype), 1.0)]
        moving = crossings.valid & (crossings.slack(self.means) >= 0)
        targets = jnp.where(moving, crossings.level, take(self.means, crossings.arm))
        return [Move(crossings.arm, targets, moving.astype(self.means.dtype))]

    def overtake(self, pairs: Overtake, jointly: bool) -> list[Move]:
        """The challenger's move, and the leaders'."""
        if jointly:
            return self._climb(changed(pairs, leader=_with_two_axes(pairs.leader)))
        if self._meet_at_average(pairs):
            return self._meet(pairs)
        return self._climb(jax.tree.map(lambda field: as_numbers(field)[..., None], pairs))

    def pair_costs(self, pairs: Overtake, potentials: PerArm | None) -> PerPitfall | None:
        """The summed cost of each pair's moves, where it has a shorter form than their two KLs; otherwise None."""
        if isinstance(self.family, Gaussian):
            own, other = take(self.precisions, pairs.challenger), take(self.precisions, pairs.leader)
            return own / jnp.where(own + other > 0, own + other, 1) * (other / 2) * pairs.slack(self.means) ** 2
        if potentials is None or pairs.has_margin:
            return None
        # At the weighted average, the linear terms of the two Bregman divergences cancel.
        both = self._meet(pairs)
        pooled = self.family.potential(both[0].target)
        assert pooled is not None
        first, second = (take(self.precisions, move.arm) * (take(potentials, move.arm) - pooled) for move in both)
        return jnp.where(pairs.slack(self.means) == 0, 0, jnp.maximum(first + second, 0))

    def _meet_at_average(self, pairs: Overtake) -> bool:
        """Means meet at their weighted average in any family, but with a margin only in the Gaussian."""
        return not pairs.has_margin or isinstance(self.family, Gaussian)

    def _leader_share(self, pairs: Overtake) -> Array:
        """How much of a small gap the leader closes: the less precise mean moves further."""
        challenger_precision = take(self.precisions, pairs.challenger)
        total = challenger_precision + take(self.precisions, pairs.leader)
        return jnp.where(total > 0, challenger_precision / jnp.where(total > 0, total, 1), 0.5)

    def _meet(self, pairs: Overtake) -> list[Move]:
        share = self._leader_share(pairs)
        target = take(self.means, pairs.leader) - pairs.sign * share * pairs.slack(self.means)
        beyond = target if pairs.margin is None else target + pairs.sign * pairs.margin
        return [Move(pairs.challenger, beyond, 1 - share), Move(pairs.leader, target, share)]

    def _climb(self, pairs: Overtake) -> list[Move]:
        """A challenger climbs to some height, and each leader on the last axis that is still ahead comes down."""
        sign, margin = pairs.sign, 0.0 if pairs.margin is None else pairs.margin
        start, leaders = take(self.means, pairs.challenger) * sign, take(self.means, pairs.leader)
        heights = jnp.where(pairs.valid, leaders * sign + margin, -jnp.inf)
        precisions = take(self.precisions, pairs.challenger), take(self.precisions, pairs.leader)
        climb = _Climb(start, heights, *precisions, sign, margin)

        sharing = math.prod(jnp.broadcast_shapes(start.shape, heights.shape)) // heights.size
        by_trying_all = self._meet_at_average(pairs) and heights.shape[-1] <= FEW_LEADERS * sharing
        height = _highest_average(climb) if by_trying_all else _balance(self.family, climb)
        targets = jnp.where(heights > height, jnp.clip(sign * (height - margin), *self.family.means), leaders)

        # With nothing to move, the leader that is nearest to mattering stands for all.
        nearest = pairs.valid & (heights == heights.max(-1, keepdims=True))
        share = self._leader_share(pairs)
        own_share = jnp.where(nearest, 1 - share, 0).sum(-1, keepdims=True)
        return [
            Move(pairs.challenger, height * sign, own_share),
            Move(pairs.leader, targets, jnp.where(nearest, share, 0)),
        ]


def has_convex_kl(family: Family) -> bool:
    """Whether KL(p, q) is convex in q. Otherwise a margin may leave a pitfall with several nearest points, locally."""
    return isinstance(family, Gaussian | Bernoulli | Poisson)


def _with_two_axes(field: ArrayLike) -> Numbers:
    return as_numbers(field).reshape((1,) * (2 - np.ndim(field)) + np.shape(field))


def _highest_average(climb: _Climb) -> Array:
    """The challenger ends at the highest weighted average of itself and the leaders from some height up."""
    start, heights = climb.start, climb.heights
    real = heights > -jnp.inf
    joins = real[..., None, :] & (heights[..., None, :] >= heights[..., None])  # (..., lowest leader, leader)
    weights = jnp.where(joins, climb.leader_precisions[..., None, :], 0)
    mass, moment = weights.sum(-1), (weights * jnp.where(real, heights, 0)[..., None, :]).sum(-1)
    total = climb.challenger_precision + mass
    gains = (moment - mass * start) / jnp.where(total > 0, total, 1)
    return start + jnp.maximum(gains.max(-1, keepdims=True), 0)


def _balance(family: Family, climb: _Climb) -> Array:
    """The height at which the challenger's KL rises as fast as the leaders' falls."""

    def slope(height: Array, climb: _Climb) -> Array:
        # In an exponential family, the slope of KL(p, q) in q is (q - p) / variance(q).
        own, theirs = (jnp.maximum(family.variance(x * climb.sign), 1e-18) for x in (height, height - climb.margin))
        descents = jnp.where(climb.heights > height, climb.heights - height, 0)
        saved = (climb.leader_precisions * descents).sum(-1, keepdims=True)
        return climb.challenger_precision * (height - climb.start) / own - saved / theirs

    low, high = family.means
    upward = jnp.asarray(climb.sign) > 0
    floor, ceiling = jnp.where(upward, low, -high), jnp.where(upward, high, -low)
    top = jnp.maximum(climb.start, jnp.minimum(climb.heights.max(-1, keepdims=True), ceiling))
    bottom = jnp.minimum(jnp.maximum(climb.start, floor + climb.margin), top)

    # The search starts where Gaussian means would meet.
    leads = jnp.maximum(climb.heights - climb.start, 0)
    mass = (climb.leader_precisions * (leads > 0)).sum(-1, keepdims=True)
    moment = (climb.leader_precisions * leads).sum(-1, keepdims=True)
    guess = lax.stop_gradient(climb.start + moment / (climb.challenger_precision + mass))

    def cost(height: Array) -> Array:
        targets = jnp.where(climb.heights > height, height, climb.heights)
        ends = (jnp.clip(climb.sign * (x - climb.margin), low, high) for x in (climb.heights, targets))
        descents = jnp.where(climb.heights > height, climb.leader_precisions * family.kl(*ends), 0)
        own = climb.challenger_precision * family.kl(climb.sign * climb.start, climb.sign * height)
        return own + descents.sum(-1, keepdims=True)

    def only_minimum() -> Array:
        return increasing_root(slope, bottom, top, guess, climb)

    def least_minimum() -> Array:
        marks = lax.stop_gradient(bottom + pad_axes(MARKS.astype(top.dtype), top.ndim) * (top - bottom))
        falling = (slope(marks, climb) < 0).at[0].set(True).at[-1].set(False)
        turns = jnp.cumsum(falling[:-1] & ~falling[1:], 0)
        pieces = jnp.stack([(turns < jnp.minimum(turn + 1, turns[-1])).sum(0) for turn in range(MOST_MINIMA)])
        starts, ends = (jnp.take_along_axis(marks, pieces + side, 0) for side in (0, 1))
        minima = increasing_root(slope, starts, ends, starts, climb)
        return jnp.take_along_axis(minima, jnp.argmin(cost(minima), 0, keepdims=True), 0)[0]

    one = _has_one_minimum(family, climb.margin)
    return only_minimum() if one is True else lax.cond(one, only_minimum, least_minimum)


def _has_one_minimum(family: Family, margin: ArrayLike) -> Flag | bool:
    """With a margin of at least 0 it is enough that the log of the variance is concave in the mean."""
    if has_convex_kl(family) or (isinstance(margin, float) and margin == 0):
        return True
    return isinstance(family, Exponential) and jnp.all(jnp.asarray(margin) >= 0)


def has_plain_groups(pitfalls: Pitfalls) -> bool:
    """Whether a group's members differ only in their leaders, as `Transport` needs."""
    shared = [(x.challenger, x.sign, x.margin) for x in pitfalls.comparisons if isinstance(x, Overtake)]
    return all(np.shape(field)[-1:] in ((), (1,)) for field in jax.tree.leaves(shared))


def is_entangled(pitfalls: Pitfalls, size: int) -> Bool[Array, " *pitfalls"]:
    """Among `size` means, the pitfalls whose groups share some, so that `Transport` cannot move each on its own."""
    if not has_plain_groups(pitfalls):
        return jnp.ones(pitfalls.shape, bool)
    named = [each for part in pitfalls.comparisons for each in _named(part, pitfalls.shape + part.shape[-2:])]
    means = jnp.concatenate([each.reshape(math.prod(pitfalls.shape), -1) for each in named], 1)
    if (slots := means.shape[1]) <= FEW_MEANS:
        twice = (means[:, :, None] == means[:, None]) & (means[:, None] >= 0) & ~np.eye(slots, dtype=bool)
    else:
        twice = jax.vmap(lambda own: gather_back(jnp.ones_like(own), own, size))(means) > 1
    return twice.reshape(*pitfalls.shape, -1).any(-1)


def _named(part: Comparison, shape: tuple[int, ...]) -> list[Array]:
    """The means that its groups name, with -1 in place of those that are not valid."""
    valid = jnp.broadcast_to(part.valid, shape)
    if not isinstance(part, Overtake):
        return [jnp.where(valid, part.compared[0], -1)]
    valid &= (part.leader != part.challenger) | (part.margin is not None and part.margin > 0)  # or else it holds
    return [jnp.where(valid.any(-1, keepdims=True), part.challenger, -1), jnp.where(valid, part.leader, -1)]


def is_solvable(family: Family, pitfalls: Pitfalls) -> bool:
    return has_convex_kl(family) or not pitfalls.has_margin


def entangled_move(transport: Transport, pitfall: Pitfalls) -> tuple[Move, Scalar]:
    """The cheapest move for a single pitfall; and 0, or inf if it is empty, or NaN if the move was not found."""
    size, dtype = len(transport.means), transport.means.dtype
    slots = min(sum(math.prod(part.shape) * len(part.compared) for part in pitfall.comparisons), size)
    moving = first_true(pitfall.involved(jnp.ones(1, bool), size), slots)
    slacks, rows = pitfall.constraints(transport.means, (positions(size)[:, None] == moving).astype(dtype))
    move, verdict = cheapest_move(transport, jnp.minimum(moving, size - 1), slacks, rows, pitfall.has_margin)
    return move, verdict if is_solvable(transport.family, pitfall) else verdict + jnp.nan


def cheapest_move(
    transport: Transport, moving: Array, slacks: Array, rows: Array, has_margin: bool
) -> tuple[Move, Scalar]:
    """As `entangled_move`, for the `moving` means to meet `slacks + rows @ shift <= 0`."""
    slots, dtype = len(moving), transport.means.dtype
    means, precisions = take(transport.means, moving), never_quite_zero(take(transport.precisions, moving))
    spreads = abs(rows[jnp.argmax(slacks)]) / precisions  # of the means in the comparison that is furthest from holding
    limit_shares = spreads / jnp.where(spreads.any(), spreads.sum(), 1)

    # With no margin, the means of every family meet where Gaussian ones do: it is isotonic regression.
    family = transport.family if has_margin else Gaussian()
    (low, high), eps = family.means, float(jnp.finfo(dtype).eps)
    for edge, side in ((low, -1), (high, 1)):
        if math.isfinite(edge):
            slacks = jnp.append(slacks, side * (means - edge))
            rows = jnp.vstack([rows, side * jnp.eye(slots, dtype=dtype)])

    def slopes(shift: Array, given: tuple[Array, Array]) -> Array:
        """Those of KL(p, q) in q, which are (q - p) / variance(q). On an edge they are taken just inside it."""
        means, precisions = given
        shift = jnp.clip(shift, low + eps - means, high - eps - means)
        return precisions * shift / family.variance(jnp.clip(means + shift, low + eps, high - eps))

    rounding = 4 * eps * (abs(means).max() + jnp.where(slacks > -jnp.inf, abs(slacks), 0).max())
    shift, verdict = cheapest_shift(slacks, rows, slopes, (means, precisions), rounding)
    return Move(moving, jnp.clip(means + shift, *transport.family.means), limit_shares), verdict
