"""How a pitfall pushes means that bound one another.

If a challenger has passed a leader at some level, then each mean near the challenger is not far below that level, and
each near the leader not far above it. So the hardest instance clips the averages, and the only search is for the level.
"""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array

from cajax._base.types import Numbers
from cajax._numerics.roots import increasing_root
from cajax._problem.families import Family


class Push(NamedTuple):
    """Some arms, along the last axis, whose means must reach `level + edges`, going one `way`: 1 is up, and -1 down."""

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
