"""The proven tests that the built-in models give the `Mixture` stop. docs/proofs.md derives each."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

import jax.numpy as jnp

from cajax._types import Real, Scalar

if TYPE_CHECKING:
    from cajax._problem.view import View


def directed_log_odds(view: View, delta: Real) -> tuple[Scalar, Scalar]:
    """log(events / delta) for pairs and levels, each with the way that it is off; and for all compound pitfalls."""
    query, size, kinds = view.problem.query, view.values.size, view.pitfalls.kinds
    simple = {kind.compares_pairs for kind in kinds if kind.half_space}
    classes = len({kind.half_space is None for kind in kinds})
    events = query.union(len(view.values))[0]
    if not query.union_is_directed or classes > 1:  # each mean may be too high or too low, and so may each difference
        events = sum(size * (size - 1) if pairs else 2 * size for pairs in simple)
    log_odds = math.log(classes) - jnp.log(delta)
    return math.log(max(events, 1)) + log_odds, log_odds
