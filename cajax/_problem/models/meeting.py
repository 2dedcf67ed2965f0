"""Where independent means must move for a pitfall to happen."""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._base.types import PerArm, PerPitfall
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import take
from cajax._problem.families import Family, Gaussian
from cajax._problem.pitfalls import Cross, Overtake, Pitfalls, Together

FEW = 32  # up to this many leaders for each challenger that shares them, trying every set of them beats searching


class Move(NamedTuple):
    """The mean of `arm` goes to `target`. As all moves shrink to nothing, their costs are as their `part`."""

    arm: Any
    target: Array
    part: Any


def moves(family: Family, means: PerArm, precisions: PerArm, pitfalls: Pitfalls) -> list[Move]:
    """The cheapest moves. Their arrays have the pitfalls' axes, and then any to sum over."""
    match pitfalls:
        case Cross(arm=arm, level=level):
            return [Move(arm, jnp.asarray(level, means.dtype), 1.0)]
        case Overtake(margin=margin) if margin is None or isinstance(family, Gaussian):
            return _pair(means, precisions, pitfalls)
        case Overtake():
            return _star(family, means, precisions, jax.tree.map(_as_group_of_one, pitfalls))
        case Together(parts=Overtake() as parts):
            return _star(family, means, precisions, parts)
        case Together(parts=Cross(arm=arm, level=level) as parts):
            moving = parts.valid & (parts.slack(means) >= 0)
            return [Move(arm, jnp.where(moving, level, take(means, arm)), moving.astype(means.dtype))]
    raise TypeError(f"independent arms cannot be projected onto {type(pitfalls).__name__}")


def pooling_cost(
    family: Family, means: PerArm, precisions: PerArm, potentials: PerArm | None, pairs: Overtake
) -> PerPitfall | None:
    """The summed cost of each pair's moves, where it has a shorter form than their two KLs; otherwise None."""
    if isinstance(family, Gaussian):
        own, other = take(precisions, pairs.challenger), take(precisions, pairs.leader)
        return own / jnp.where(own + other > 0, own + other, 1) * (other / 2) * pairs.slack(means) ** 2
    if potentials is None or pairs.margin is not None:
        return None
    # At the weighted average, the linear terms of the two Bregman divergences cancel.
    both = _pair(means, precisions, pairs)
    pooled = family.potential(both[0].target)
    assert pooled is not None
    first, second = (take(precisions, move.arm) * (take(potentials, move.arm) - pooled) for move in both)
    return jnp.where(pairs.slack(means) == 0, 0, jnp.maximum(first + second, 0))


def _as_group_of_one(field: Any) -> Any:
    return field[..., None] if hasattr(field, "shape") else jnp.asarray(field)[None]


def _leader_part(precisions: PerArm, pitfalls: Overtake) -> Array:
    """How much of a small gap the leader closes."""
    light, heavy = take(precisions, pitfalls.challenger), take(precisions, pitfalls.leader)
    known = light + heavy > 0
    return jnp.where(known, light / jnp.where(known, light + heavy, 1), 0.5)


def _pair(means: PerArm, precisions: PerArm, pitfalls: Overtake) -> list[Move]:
    """Two means meet at their weighted average, in any family."""
    part = _leader_part(precisions, pitfalls)
    target = take(means, pitfalls.leader) - pitfalls.sign * part * pitfalls.slack(means)
    beyond = target if pitfalls.margin is None else target + pitfalls.sign * pitfalls.margin
    return [Move(pitfalls.challenger, beyond, 1 - part), Move(pitfalls.leader, target, part)]


def _star(family: Family, means: PerArm, precisions: PerArm, parts: Overtake) -> list[Move]:
    """A challenger climbs to some height, and each leader on the last axis that is still ahead comes down."""
    sign, margin = parts.sign, 0.0 if parts.margin is None else parts.margin
    start, leaders = sign * take(means, parts.challenger), take(means, parts.leader)
    heights = jnp.where(parts.valid, sign * leaders + margin, -jnp.inf)  # at which each leader is beaten
    pulls = start, heights, take(precisions, parts.challenger), take(precisions, parts.leader)
    averages_meet = parts.margin is None or isinstance(family, Gaussian)
    sharing = math.prod(jnp.broadcast_shapes(start.shape, heights.shape)) // heights.size
    few = heights.shape[-1] <= FEW * sharing
    height = _highest_average(*pulls) if averages_meet and few else _balance(family, pulls, sign, margin)
    targets = jnp.where(heights > height, jnp.clip(sign * (height - margin), *family.means), leaders)
    # With nothing to move, the leader that is nearest to mattering stands for all.
    nearest = parts.valid & (heights == heights.max(-1, keepdims=True))
    part = _leader_part(precisions, parts)
    own_part = jnp.where(nearest, 1 - part, 0).sum(-1, keepdims=True)
    return [Move(parts.challenger, sign * height, own_part), Move(parts.leader, targets, jnp.where(nearest, part, 0))]


def _highest_average(start: Array, heights: Array, light: Array, heavy: Array) -> Array:
    """The challenger ends at the highest weighted average of itself and the leaders from some height up."""
    real = heights > -jnp.inf
    joined = jnp.where(real[..., None, :] & (heights[..., None, :] >= heights[..., None]), heavy[..., None, :], 0)
    mass, moment = joined.sum(-1), (joined * jnp.where(real, heights, 0)[..., None, :]).sum(-1)
    gains = (moment - mass * start) / jnp.where(light + mass > 0, light + mass, 1)
    return start + jnp.maximum(gains.max(-1, keepdims=True), 0)


def _balance(family: Family, pulls: tuple[Array, ...], sign: Any, margin: Any) -> Array:
    """The height at which the challenger's KL rises as fast as the leaders' falls."""
    (low, high), (start, heights, light, heavy) = family.means, pulls
    floor, ceiling = jnp.where(sign > 0, low, -high), jnp.where(sign > 0, high, -low)
    top = jnp.maximum(start, jnp.minimum(heights.max(-1, keepdims=True), ceiling))

    def slope(height: Array, given: Any) -> Array:
        start, heights, light, heavy, sign, margin = given
        own, theirs = (jnp.maximum(family.variance(sign * x), 1e-18) for x in (height, height - margin))
        pull = (heavy * jnp.where(heights > height, heights - height, 0)).sum(-1, keepdims=True)
        return light * (height - start) / own - pull / theirs

    # The search starts where Gaussian means would meet.
    leads = jnp.maximum(heights - start, 0)
    mass, moment = (x.sum(-1, keepdims=True) for x in (heavy * (leads > 0), heavy * leads))
    guess = lax.stop_gradient(start + moment / (light + mass))
    bottom = jnp.minimum(jnp.maximum(start, floor + margin), top)
    return increasing_root(slope, bottom, top, guess, (*pulls, sign, margin))
