"""Pitfalls as data. Each is one way an answer could be wrong: a convex piece of the alternative set."""

import abc
import functools
import itertools
import math
from collections.abc import Callable
from typing import Any, Self, TypeVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import Array

from cajax._base.types import Index, PerPitfall, Values
from cajax._numerics.select import either, pad_axes, take

T = TypeVar("T")


class Pitfalls(eqx.Module):
    """An array of pitfalls, or a single one: the fields broadcast together. `valid` masks some out.

    With vector rewards, objective o of arm k has the index `k * objectives + o`.
    """

    valid: Any = eqx.field(default=True, kw_only=True)

    @abc.abstractmethod
    def slack(self, means: Values) -> PerPitfall:
        """How far the means are from each pitfall; negative once inside it."""

    def rates(self, distances: PerPitfall, means: Values) -> PerPitfall:
        """The least weighted KL to each pitfall, which is zero from inside, given a model's `distances`."""
        return distances

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(*(jnp.shape(field) for field in jax.tree.leaves(self)))

    @property
    def kinds(self) -> tuple["Pitfalls", ...]:
        return (self,)

    def flat(self, measure: Callable[[Any], Array], fill: Any) -> PerPitfall:
        """`measure` of the pitfalls as a flat array, with `fill` where one is masked out."""
        parts = [jnp.broadcast_to(jnp.where(k.valid, measure(k), fill), k.shape).ravel() for k in self.kinds]
        return jnp.concatenate(parts) if len(parts) > 1 else parts[0]

    def pick(self, position: Index) -> Self:
        """The single pitfall at a flat position; it is not valid if there is none."""
        inside = (position >= 0) & (position < math.prod(self.shape))
        return eqx.tree_at(lambda pitfall: pitfall.valid, self._at(_unravel(position, self.shape)), inside)

    def apply(self, function: Callable[[Any], T]) -> T:
        """`function` of a single pitfall, whatever its kind."""
        return function(self)

    def _at(self, index: list[Index], kept: int = 0) -> Self:
        """The fields at `index` on all but their last `kept` axes."""

        def entry(field: Any) -> Any:
            axes = max(jnp.ndim(field) - kept, 0)
            for i in index[len(index) - axes :]:
                field = field[0] if len(field) == 1 else take(field, i)
            return field

        return jax.tree.map(entry, self)


class Comparison(Pitfalls):
    """Pitfalls that are half-spaces of the means."""

    @abc.abstractmethod
    def contrast(self, rows: Any) -> Array:
        """The combination of `rows`, one row for each mean, that each pitfall must drive down."""

    def rates(self, distances: PerPitfall, means: Values) -> PerPitfall:
        return jnp.where(self.slack(means) < 0, 0, distances)  # from inside, those are to the boundary


class Overtake(Comparison):
    """Arm `challenger` comes to beat arm `leader`, by `margin` if given. With `sign` -1, smaller is better."""

    challenger: Any
    leader: Any
    margin: Any = None
    sign: Any = 1

    def contrast(self, rows: Any) -> Array:
        difference = take(rows, self.leader) - take(rows, self.challenger)
        return difference * pad_axes(self.sign, jnp.ndim(rows) - 1)

    def slack(self, means: Values) -> PerPitfall:
        gap = self.contrast(means.ravel())
        return gap if self.margin is None else gap + self.margin


class Cross(Comparison):
    """The mean of `arm` crosses `level`: downward where it is held to be `above`, and otherwise upward."""

    arm: Any
    level: Any
    above: Any

    def contrast(self, rows: Any) -> Array:
        return jnp.where(pad_axes(self.above, jnp.ndim(rows) - 1), take(rows, self.arm), -take(rows, self.arm))

    def slack(self, means: Values) -> PerPitfall:
        return self.contrast(means.ravel()) - jnp.where(self.above, self.level, -self.level)


class Together(Pitfalls):
    """All the valid `parts` happen at once. Their last two axes are groups and members.

    No two groups name the same mean. A group is one `Cross`, or any number of `Overtake` with one challenger.
    """

    parts: Comparison

    @property
    def shape(self) -> tuple[int, ...]:
        return np.broadcast_shapes(self.parts.shape[:-2], jnp.shape(self.valid))

    def slack(self, means: Values) -> PerPitfall:
        return jnp.where(self.parts.valid, self.parts.slack(means), -jnp.inf).max((-2, -1))

    def _at(self, index: list[Index], kept: int = 0) -> Self:
        return type(self)(self.parts._at(index, 2))


class Either(Pitfalls):
    """Several arrays of pitfalls, end to end."""

    arrays: tuple[Pitfalls, ...]

    @property
    def kinds(self) -> tuple[Pitfalls, ...]:
        return self.arrays

    @property
    def shape(self) -> tuple[int, ...]:
        return (sum(math.prod(kind.shape) for kind in self.kinds),)

    def slack(self, means: Values) -> PerPitfall:
        return self.flat(lambda kind: kind.slack(means), jnp.inf)

    def pick(self, position: Index) -> Self:
        starts = itertools.accumulate((math.prod(kind.shape) for kind in self.kinds), initial=0)
        picks = tuple(kind.pick(position - start) for kind, start in zip(self.kinds, starts, strict=False))
        return type(self)(picks, valid=functools.reduce(jnp.logical_or, (pick.valid for pick in picks)))

    def apply(self, function: Callable[[Any], T]) -> T:
        first, *others = self.kinds
        return functools.reduce(lambda x, kind: either(kind.valid, function(kind), x), others, function(first))


def parts_of(pitfalls: Pitfalls) -> Comparison:
    """The half-spaces that one array of pitfalls is made of."""
    return pitfalls.parts if isinstance(pitfalls, Together) else pitfalls  # type: ignore[return-value]


def _unravel(position: Index, shape: tuple[int, ...]) -> list[Index]:
    index: list[Index] = []
    for size in shape[:0:-1]:
        length = jnp.asarray(size, position.dtype)
        position, index = lax.div(position, length), [lax.rem(position, length), *index]
    return [position, *index] if shape else []
