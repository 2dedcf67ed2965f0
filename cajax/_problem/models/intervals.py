"""Intervals for means: the levels that their estimates cannot yet be told from."""

import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Float

from cajax._base.types import Index, Real
from cajax._problem.families import Family

Intervals = Float[Array, "2 arms *objectives"]  # the low ends, and the high ones
LOG_REACH, HALVINGS = 250.0, 36  # of the search for the log of each half-width


def within(bound: Real, family: Family, means: Array, precisions: Array) -> Intervals:
    """The means whose KL from these, times the precision, is at most the bound."""
    sides = jnp.array([-1.0, 1.0]).reshape(2, *[1] * means.ndim)

    def ends(log_widths: Array) -> Array:
        return jnp.clip(means + sides * jnp.exp(log_widths), *family.means)

    def halve(step: Index, too_wide: Array) -> Array:
        middle = too_wide - LOG_REACH * 0.5**step
        return jnp.where(precisions * family.kl(means, ends(middle)) > bound, middle, too_wide)

    log_widths = lax.fori_loop(0, HALVINGS, halve, jnp.full((2, *means.shape), LOG_REACH))
    return ends(jnp.where(log_widths < LOG_REACH, log_widths, jnp.inf))
