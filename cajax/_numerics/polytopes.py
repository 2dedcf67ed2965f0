"""The nearest point of an intersection of half-spaces: under a quadratic cost, or under a cost for each number."""

from collections.abc import Callable
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float, Int, PyTree

from cajax._numerics.linalg import dot, inverse
from cajax._numerics.roots import increasing_root
from cajax._numerics.select import positions
from cajax._types import Flag, Index, Scalar

Rows = Float[Array, "n d"]
PerRow = Float[Array, " n"]
Shift = Float[Array, " d"]
FREE = -1  # in place of a row, for a way that no row holds


def least_shift(slacks: PerRow, rows: Rows, moves: Rows) -> tuple[Float[Array, " d"], Scalar, Scalar]:
    """The shift with `rows @ shift >= slacks` and least `shift @ H @ shift / 2`: direction, length and value.

    `moves` is `rows @ inverse(H)`, and a slack of -inf asks nothing. The value is infinite if no shift
    will do, and NaN if the search did not end. If none is needed, the direction is the tightest row's.
    """
    if len(slacks) == 1:
        variance, slack = (rows * moves).sum(), jnp.maximum(slacks[0], 0)
        length = slack / jnp.where(variance == 0, 1, variance)
        return moves[0], length, jnp.where((variance == 0) & (slack > 0), jnp.inf, length * slack / 2)
    binding, verdict = _binding(*lax.stop_gradient((slacks, rows, moves)))
    needed = jnp.where(binding, slacks, 0)
    multipliers = _solve(binding, rows, moves, needed)
    direction = dot(jnp.where(binding.any(), multipliers, slacks == slacks.max()), moves)
    # By duality, an error in the multipliers can only lower this.
    value = dot(multipliers, needed) - dot(dot(multipliers, rows), direction) / 2
    return direction, binding.any().astype(rows.dtype), jnp.maximum(value, 0) + verdict


def _solve(binding: Bool[Array, " n"], rows: Rows, moves: Rows, target: PerRow) -> PerRow:
    """The multiples of the binding moves that change the binding rows by `target`. At most d bind."""
    slots = min(rows.shape)
    slot = jnp.cumsum(binding, dtype=jnp.int32) - 1
    packing = ((positions(slots)[:, None] == slot) & binding).astype(rows.dtype)
    gram = dot(dot(packing, rows), dot(packing, moves).T) + jnp.eye(slots, dtype=rows.dtype) * (1 - packing.sum(1))
    return dot(dot(inverse(gram), dot(packing, target)), packing)


class _ActiveSet(NamedTuple):
    steps: Index
    multipliers: PerRow
    binding: Bool[Array, " n"]
    entering: Bool[Array, " n"]  # the row that is on its way in, if any
    verdict: Scalar  # NaN while the search goes on


def _binding(slacks: PerRow, rows: Rows, moves: Rows) -> tuple[Bool[Array, " n"], Scalar]:
    """The dual active-set method of Goldfarb and Idnani (1983): which rows bind; and 0, inf or NaN."""
    small, every = jnp.finfo(rows.dtype).eps ** 0.7, positions(len(slacks))

    def step(state: _ActiveSet) -> _ActiveSet:
        steps, multipliers, binding, entering, _ = state
        # The most violated row enters, unless one is still on its way in.
        violations = jnp.where(binding, -jnp.inf, slacks - dot(rows, dot(multipliers, moves)))
        entering = jnp.where(entering.any(), entering, every == jnp.argmax(violations))
        violation = jnp.where(entering, violations, 0).sum()
        done = violation <= small**0.7 * jnp.maximum(slacks.max(), 0)

        # As its multiplier rises, the binding rows' multipliers fall by `trade`, so that they stay tight.
        column = dot(rows, dot(entering.astype(rows.dtype), moves))
        trade = _solve(binding, rows, moves, column)
        rest = dot(entering - trade, rows)
        unexplained = dot(rest, dot(entering - trade, moves))

        # It rises until the row is met, or until another's multiplier reaches zero and that row leaves. The rows
        # alone say whether it can be met: by their variances, one arm that is barely known would make them look alike.
        is_new = (abs(rest) > small**0.5 * abs(rows).max(0)).any()
        independent = is_new & (unexplained > 0) & (binding.sum() < rows.shape[1])
        to_meet = jnp.where(independent, violation / unexplained, jnp.inf)
        to_leave = jnp.where(binding & (trade > small * jnp.abs(trade).max()), multipliers / trade, jnp.inf)
        length = jnp.minimum(to_meet, to_leave.min())
        arrives = to_meet <= length
        after = jnp.where(arrives, binding | entering, binding & (every != jnp.argmin(to_leave)))

        verdict = jnp.where(done, 0, jnp.where(length == jnp.inf, jnp.inf, jnp.nan)).astype(rows.dtype)
        binding = jnp.where(jnp.isnan(verdict), after, binding)
        return _ActiveSet(steps + 1, multipliers + length * (entering - trade), binding, entering & ~arrives, verdict)

    nothing, most_steps = jnp.zeros(len(slacks), bool), 20 + 10 * min(rows.shape)
    start = _ActiveSet(jnp.int32(0), jnp.zeros_like(slacks), nothing, nothing, jnp.full((), jnp.nan, rows.dtype))
    end = lax.while_loop(lambda state: jnp.isnan(state.verdict) & (state.steps < most_steps), step, start)
    return end.binding, end.verdict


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

    Each number has a convex cost of its own, which is least where it stays. The method is the network simplex: numbers
    that a tight row joins move as one group. It inverts no matrix, so the costs may differ by any factor.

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
