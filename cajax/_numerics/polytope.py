"""The nearest point of an intersection of half-spaces."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool, Float

from cajax._base.types import Index, Scalar
from cajax._numerics.linalg import dot, inverse
from cajax._numerics.select import positions

Rows = Float[Array, "n d"]
PerRow = Float[Array, " n"]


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
