"""Sufficient statistics."""

import equinox as eqx
import jax.numpy as jnp

from cajax._types import Counts, PerArm


class Tally(eqx.Module):
    """Each arm's pulls and total reward.

    New rewards gather in `recent` until `settle` moves them, so that a large float32 sum does not
    swallow small rewards.
    """

    counts: Counts
    settled: PerArm
    recent: PerArm

    @classmethod
    def of(cls, counts: Counts, sums: PerArm) -> "Tally":
        return cls(counts, sums, jnp.zeros_like(sums))

    @property
    def sums(self) -> PerArm:
        return self.settled + self.recent

    @property
    def weights(self) -> PerArm:
        return self.counts.astype(self.settled.dtype)

    def add(self, counts: Counts, sums: PerArm) -> "Tally":
        return Tally(self.counts + counts, self.settled, self.recent + sums)

    def settle(self) -> "Tally":
        """The same totals, with only the rounding error left in `recent`."""
        return Tally(self.counts, self.sums, self.recent - (self.sums - self.settled))
