"""A `Together` on independent arms whose groups share means, so that no group can be brought about on its own."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool

from cajax._base.types import Scalar
from cajax._numerics.differences import cheapest_shift
from cajax._numerics.select import first_true, gather_back, positions, take
from cajax._problem.families import Family, Gaussian
from cajax._problem.models.base import never_quite_zero
from cajax._problem.models.transport import Move, Transport, has_convex_kl
from cajax._problem.pitfalls import Comparison, Overtake, Pitfalls

FEW = 8  # up to this many means in a pitfall, comparing each two beats counting them


def has_plain_groups(pitfalls: Pitfalls) -> bool:
    """Whether a group's members differ only in their leaders, as `Transport` needs."""
    shared = [(x.challenger, x.sign, x.margin) for x in pitfalls.comparisons if isinstance(x, Overtake)]
    return all(np.shape(field)[-1:] in ((), (1,)) for field in jax.tree.leaves(shared))


def is_entangled(pitfalls: Pitfalls, size: int) -> Bool[Array, " *pitfalls"]:
    """Which pitfalls `Transport` cannot solve, among `size` means."""
    if not has_plain_groups(pitfalls):
        return jnp.ones(pitfalls.shape, bool)
    named = [each for part in pitfalls.comparisons for each in _named(part, pitfalls.shape + part.shape[-2:])]
    means = jnp.concatenate([each.reshape(math.prod(pitfalls.shape), -1) for each in named], 1)
    if (slots := means.shape[1]) <= FEW:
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
