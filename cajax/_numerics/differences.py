"""The cheapest shift of some numbers that meets bounds on them and on their differences.

Each number has a convex cost of its own, which is least where it stays. The method is the network simplex: numbers
that a tight bound joins move as one group. It inverts no matrix, so the costs may differ by any factor.
"""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cajax._base.types import Flag, Index, Scalar
from cajax._numerics.linalg import dot
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import positions

Rows = Float[Array, "n d"]
PerRow = Float[Array, " n"]
Shift = Float[Array, " d"]
FREE = -1


class _Basis(NamedTuple):
    """Each slot is either a free group of numbers, or a tight row and the numbers that move if it is let go."""

    steps: Index
    shift: Shift
    ways: Float[Array, "d d"]  # for each slot, 1 or -1 at those numbers
    held: Int[Array, " d"]  # its row, or FREE
    unsettled: Bool[Array, " d"]  # the free groups that may not be at their cheapest


def cheapest_shift(
    slacks: PerRow, rows: Rows, slopes: Callable[[Shift, PyTree], Shift], given: PyTree, rounding: Scalar
) -> tuple[Shift, Scalar]:
    """The shift with `slacks + rows @ shift <= 0`; and 0, or inf if there is none, or NaN if the search did not end.

    A row has at most one 1 and one -1, and a slack of -inf asks nothing. `slopes(shift, given)` are the costs'
    derivatives, and `rounding` is the error of a slack. The shift's derivative is right only for the least cost.
    """
    fixed, given, rounding = lax.stop_gradient((slacks, given, rounding))
    every, most_steps = positions(rows.shape[1]), 10 * sum(rows.shape)
    start, possible = _any_shift(fixed, rows, rounding)

    def slot_to_move(basis: _Basis) -> tuple[Index, Flag]:
        """A free group; or else the first row whose release would save more than rounding could (Bland's rule)."""
        here = slopes(basis.shift, given)
        noise = dot(abs(basis.ways), abs(slopes(basis.shift + rounding, given) - here))
        worthwhile = (basis.held != FREE) & (dot(basis.ways, here) < -noise)
        turns = jnp.where(basis.unsettled, FREE, jnp.where(worthwhile, basis.held, len(rows)))
        return jnp.argmin(turns), turns.min() < len(rows)

    def step(basis: _Basis) -> _Basis:
        steps, shift, ways, held, unsettled = basis
        slot = slot_to_move(basis)[0]
        way, others = ways[slot], every != slot

        # Once its row is let go, the slot's numbers leave all the larger groups.
        overlaps = dot(ways, way)
        left = jnp.where(others & (abs(overlaps) == dot(way, way)), jnp.sign(overlaps), 0)
        ways = ways - left[:, None] * way

        # They move downhill, to their cheapest place or until a row stops them.
        way = jnp.where(dot(way, slopes(shift, given)) > 0, -way, way)
        rooms = jnp.where(dot(rows, way) > 0, jnp.maximum(-fixed - dot(rows, shift), 0), jnp.inf)
        room, furthest = rooms.min(), jnp.maximum((-shift * way).max(), 0)

        def slope(length: Scalar, line: PyTree) -> Scalar:
            return dot(line[0], slopes(line[1] + length * line[0], line[2]))

        line, end = (way, shift, given), jnp.minimum(room, furthest)
        stopped = (room <= furthest) & (slope(end, line) <= 0)
        length = jnp.where(stopped, room, increasing_root(slope, 0 * end, end, end / 2, line))

        # That row joins them to the groups at its other end.
        row = jnp.argmin(rooms).astype(held.dtype)
        joined = jnp.where(others & stopped, dot(ways, rows[row]), 0)
        ways = jnp.where(others[:, None], ways - joined[:, None] * way, -way)
        held = jnp.where(others, held, jnp.where(stopped, row, FREE))
        unsettled = others & (held == FREE) & (unsettled | (left != 0) | (joined != 0))
        return _Basis(steps + 1, shift + length * way, ways, held, unsettled)

    def unfinished(basis: _Basis) -> Flag:
        return possible & (basis.steps < most_steps) & slot_to_move(basis)[1]

    apart = jnp.eye(len(every), dtype=rows.dtype), jnp.full_like(every, FREE), jnp.ones(len(every), bool)
    end = lax.while_loop(unfinished, step, _Basis(jnp.int32(0), start, *apart))
    # This adds nothing but the derivative: the tight rows stay tight as their slacks change.
    changes = jnp.where(end.held != FREE, slacks[end.held] - fixed[end.held], 0)
    verdict = jnp.where(possible, jnp.where(end.steps < most_steps, 0, jnp.nan), jnp.inf).astype(rows.dtype)
    return jnp.where(possible, end.shift + dot(changes, end.ways), 0), verdict


def _any_shift(slacks: PerRow, rows: Rows, rounding: Scalar) -> tuple[Shift, Flag]:
    """One that meets all rows, by Bellman and Ford's method, and whether any does. A last number stands for 0."""
    rows = jnp.concatenate([rows, -rows.sum(1, keepdims=True)], 1)

    def lower(shift: Shift, _: None) -> tuple[Shift, None]:
        return shift - jnp.where(rows > 0, (slacks + dot(rows, shift))[:, None], 0).max(0, initial=0), None

    shift, _ = lax.scan(lower, jnp.zeros_like(rows[0]), length=rows.shape[1] - 1)
    return shift[:-1] - shift[-1], ~((slacks + dot(rows, shift)).max() > rounding)
