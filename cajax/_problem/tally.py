"""Sufficient statistics."""

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array

from cajax._base.types import Counts, Index, PerArm, Sums
from cajax._numerics.select import add_at


class Tally(eqx.Module):
    """The data so far: each arm's number of pulls, and the sum of its rewards' statistics.

    Read `counts`, `weights` and `sums`. A sum is kept in two parts, so that a large float32 total does not swallow
    small rewards: they gather in `recent` until `settle` moves them.

    Attributes:
        counts: each arm's pulls, as integers.
        paid: what each arm's pulls have cost, where costs are only observed. A view has None here, and their means in
            its `costs`.
    """

    counts: Counts
    settled: Sums
    recent: Sums
    paid: PerArm | None = None

    @classmethod
    def of(cls, counts: Counts, sums: Sums, paid: PerArm | None = None) -> "Tally":
        """The tally with these totals."""
        return cls(counts, sums, jnp.zeros_like(sums), paid)

    @property
    def sums(self) -> Sums:
        """Each arm's sum of `Model.statistics`, which for most models is the sum of its rewards."""
        return self.settled + self.recent

    @property
    def weights(self) -> PerArm:
        """The counts as floats."""
        return self.counts.astype(self.settled.dtype)

    @property
    def pulls(self) -> Index:
        """The total of the counts."""
        return self.counts.sum(dtype=jnp.int32)

    def since(self, earlier: "Tally") -> "Tally":
        """The data that came after an earlier tally, for a rule that fits each phase on its own."""
        return Tally.of(self.counts - earlier.counts, self.sums - earlier.sums)

    def add(self, counts: Counts, sums: Sums) -> "Tally":
        """The tally after a block of pulls."""
        return Tally(self.counts + counts, self.settled, self.recent + sums, self.paid)

    def add_one(self, arm: Index, statistics: Array) -> "Tally":
        """The tally after one pull. Arm -1 is no pull."""
        return Tally(add_at(self.counts, arm, 1), self.settled, add_at(self.recent, arm, statistics), self.paid)

    def pay(self, costs: PerArm) -> "Tally":
        """The tally after paying these sums for each arm's pulls, if it keeps `paid`."""
        return self if self.paid is None else Tally(self.counts, self.settled, self.recent, self.paid + costs)

    def settle(self) -> "Tally":
        """The same totals, with only the rounding error left in `recent`."""
        return Tally(self.counts, self.sums, self.recent - (self.sums - self.settled), self.paid)
