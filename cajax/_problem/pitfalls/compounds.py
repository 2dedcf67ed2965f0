"""Pitfalls that are made of others: all of several at once, or any one of them."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any, Self, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from cajax._base.checks import as_numbers
from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._numerics.select import either, pad_axes, take
from cajax._problem.pitfalls.base import Comparison, Pitfalls
from cajax._types import Index, Numbers, PerPitfall, Shape, T, Values


def _parts(given: object) -> Comparison | tuple[Comparison, ...]:
    """With at least the two axes of groups and members."""
    if isinstance(given, list | tuple) and given:
        return cast(tuple[Comparison, ...], tuple(map(_parts, given)))
    if not isinstance(given, Comparison):
        raise InputError(f"a Together is made of Overtake and Cross, got {given!r:.60}")
    return jax.tree.map(lambda field: as_numbers(field).reshape(-1, 1), given) if len(given.shape) < 2 else given


class Together(Pitfalls):
    """Several comparisons come about at once, so each pitfall is an intersection of half-spaces.

        slack = the largest slack among the valid parts

    `Together.of` is the easy way to make them. The comparisons may share means.

    Args:
        parts: an array of comparisons, or a tuple of such arrays. The last two axes of each are the groups of one
            pitfall, and the members of a group. On independent arms it is quickest if no two groups name the same mean,
            and a group is one `Cross`, or several `Overtake` with one challenger, sign and margin.
        valid: which pitfalls of the array are real.
    """

    parts: Comparison | tuple[Comparison, ...] = eqx.field(converter=_parts)

    @classmethod
    def of(cls, *comparisons: Comparison) -> "Together":
        """Each entry of one array of comparisons, together with the same entry of the others.

        Returns:
            An array of the shape that they broadcast to, valid where all of them are.

        Examples:
            >>> from cajax import Cross, Overtake
            >>> both = Together.of(Overtake(challenger=1, leader=0), Cross(arm=2, level=5.0, above=False))
            >>> float(both.slack(jnp.array([1.0, 0, 2])))
            3.0
        """
        _parts(comparisons)  # which refuses anything else
        axes = max(len(each.shape) for each in comparisons)

        def as_group(field: ArrayLike) -> Numbers:
            return as_numbers(field).reshape((1,) * (axes - np.ndim(field)) + np.shape(field) + (1, 1))

        parts = tuple(jax.tree.map(as_group, dataclasses.replace(each, valid=True)) for each in comparisons)
        return cls(parts, valid=functools.reduce(jnp.logical_and, (jnp.asarray(each.valid) for each in comparisons)))

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        return self.parts if isinstance(self.parts, tuple) else (self.parts,)

    @property
    def shape(self) -> Shape:
        return np.broadcast_shapes(*(part.shape[:-2] for part in self.comparisons), jnp.shape(self.valid))

    def slack(self, means: Values) -> PerPitfall:
        slacks = (jnp.where(part.valid, part.slack(means), -jnp.inf).max((-2, -1)) for part in self.comparisons)
        return functools.reduce(jnp.maximum, slacks)

    def through(self, increasing: Callable[[Array], Array]) -> Self:
        return dataclasses.replace(self, parts=tuple(part.through(increasing) for part in self.comparisons))

    def constraints(self, means: Values, *tables: Numbers) -> tuple[Array, ...]:
        each = [
            part.constraints_of(self.shape, part.shape[-2:], part.valid & pad_axes(self.valid, 2), means, tables)
            for part in self.comparisons
        ]
        return tuple(jnp.concatenate(arrays, len(self.shape)) for arrays in zip(*each, strict=True))

    def involved(self, chosen: Bool[Array, " pitfalls"], size: int) -> Bool[Array, " size"]:
        chosen = pad_axes(chosen.reshape(self.shape), 2)
        return functools.reduce(jnp.logical_or, (part.marked(chosen & part.valid, size) for part in self.comparisons))

    def _at(self, index: list[Index], kept: int = 0) -> Self:
        parts = tuple(part._at(index, 2) for part in self.comparisons)
        return type(self)(parts if len(parts) > 1 else parts[0])


class Apart(Together):
    """A `Together` that is known to be in the quickest form, so that no round has to check."""


class Either(Pitfalls):
    """Several arrays of pitfalls, end to end: the answer is wrong if any one of them comes about.

    Args:
        arrays: a tuple of arrays of pitfalls, of any shapes.
        valid: which pitfalls of the flat array are real, beyond what the arrays themselves say.
    """

    arrays: tuple[Pitfalls, ...]

    def __init__(self, arrays: Sequence[Pitfalls], *, valid: Numbers | bool = True) -> None:
        self.arrays, self.valid = tuple(kind for array in arrays for kind in array.kinds), valid
        if not self.arrays:
            raise InputError("an Either needs at least one array of pitfalls")
        if valid is not True:
            flags = (jnp.broadcast_to(valid, self.shape)[place] for place in self._places())
            masked = zip(self.arrays, flags, strict=True)
            self.arrays = tuple(changed(kind, valid=kind.valid & own.reshape(kind.shape)) for kind, own in masked)

    @property
    def kinds(self) -> tuple[Pitfalls, ...]:
        return self.arrays

    @property
    def comparisons(self) -> tuple[Comparison, ...]:
        return tuple(comparison for kind in self.kinds for comparison in kind.comparisons)

    @property
    def shape(self) -> Shape:
        return (self._places()[-1].stop,)

    def slack(self, means: Values) -> PerPitfall:
        return self.slacks(means)

    def flat(self, measure: Callable[[Any], Array], fill: float) -> PerPitfall:
        return jnp.concatenate([kind.flat(measure, fill) for kind in self.kinds])

    def pick(self, position: Index) -> Self:
        picks = tuple(kind.pick(position - place.start) for kind, place in zip(self.kinds, self._places(), strict=True))
        return changed(self, arrays=picks, valid=functools.reduce(jnp.logical_or, (pick.valid for pick in picks)))

    def apply(self, function: Callable[[Pitfalls], T]) -> T:
        first, *others = self.kinds
        result = function(first)
        for kind in others:
            result = either(jnp.asarray(kind.valid), function(kind), result)
        return result

    def involved(self, chosen: Bool[Array, " pitfalls"], size: int) -> Bool[Array, " size"]:
        each = (kind.involved(chosen[place], size) for kind, place in zip(self.kinds, self._places(), strict=True))
        return functools.reduce(jnp.logical_or, each)

    def _places(self) -> list[slice]:
        """Where each kind lies in the flat array."""
        edges = itertools.accumulate((math.prod(kind.shape) for kind in self.kinds), initial=0)
        return list(itertools.starmap(slice, itertools.pairwise(edges)))


def least_slacks(pitfalls: Pitfalls, lows: Values, highs: Values) -> PerPitfall:
    """No more than each pitfall's slack, wherever the means lie between these ends."""
    middles, radii = (lows + highs) / 2, jnp.ravel(highs - lows) / 2

    def of_comparison(comparison: Comparison) -> Array:
        return comparison.slack(middles) - sum(take(radii, means) for means in comparison.compared)

    def of_kind(kind: Pitfalls) -> Array:
        if kind.half_space is not None:
            return of_comparison(kind.half_space)
        slacks = (jnp.where(part.valid, of_comparison(part), -jnp.inf).max((-2, -1)) for part in kind.comparisons)
        return functools.reduce(jnp.maximum, slacks)

    return pitfalls.flat(of_kind, jnp.inf)
