"""Sufficient statistics."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Counts, Index, PerArm, Sums
from cajax._numerics.select import add_at


class Tally(eqx.Module):
    """Each arm's pulls, and the sum of its rewards' statistics.

    New rewards gather in `recent` until `settle` moves them, so that a large float32 sum does not
    swallow small rewards.
    """

    counts: Counts
    settled: Sums
    recent: Sums

    @classmethod
    def of(cls, counts: Counts, sums: Sums) -> "Tally":
        return cls(counts, sums, jnp.zeros_like(sums))

    @property
    def sums(self) -> Sums:
        return self.settled + self.recent

    @property
    def weights(self) -> PerArm:
        return self.counts.astype(self.settled.dtype)

    def add(self, counts: Counts, sums: Sums) -> "Tally":
        return Tally(self.counts + counts, self.settled, self.recent + sums)

    def add_one(self, arm: Index, statistics: Array) -> "Tally":
        """The tally after one pull. Arm -1 is no pull."""
        return Tally(add_at(self.counts, arm, 1), self.settled, add_at(self.recent, arm, statistics))

    def settle(self) -> "Tally":
        """The same totals, with only the rounding error left in `recent`."""
        return Tally(self.counts, self.sums, self.recent - (self.sums - self.settled))
