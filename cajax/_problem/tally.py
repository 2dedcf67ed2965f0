"""Sufficient statistics."""

from dataclasses import replace

import equinox as eqx
import jax.numpy as jnp
from jaxtyping import Array, Float

from cajax._numerics.select import add_at, take
from cajax._types import Counts, Index, PerArm, Sums


class Tally(eqx.Module):
    """The data so far: each arm's number of pulls, and the sum of its rewards' statistics.

    Read `counts`, `weights` and `sums`. A sum is kept in two parts, so that a large float32 total does not swallow
    small rewards: they gather in `recent` until `settle` moves them.

    Attributes:
        counts: each arm's pulls, as integers.
        paid: what each arm's pulls have cost, where costs are only observed. A view has None here, and their means in
            its `costs`.
        scores: for a pool of questions, each arm's rewards in the order asked. A view has None here too.
    """

    counts: Counts
    settled: Sums
    recent: Sums
    paid: PerArm | None = None
    scores: Float[Array, "arms questions"] | None = None

    @classmethod
    def of(cls, counts: Counts, sums: Sums) -> "Tally":
        """The tally with these totals."""
        return cls(counts, sums, jnp.zeros_like(sums))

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
        return replace(self, counts=self.counts + counts, recent=self.recent + sums)

    def add_one(self, arm: Index, statistics: Array) -> "Tally":
        """The tally after one pull. Arm -1 is no pull."""
        tally = self.with_scores(arm, statistics)
        return replace(tally, counts=add_at(self.counts, arm, 1), recent=add_at(self.recent, arm, statistics))

    def with_scores(self, arms: Index, rewards: Array) -> "Tally":
        """The tally with these arms' next `scores` filled in, if it keeps any. It does not count them yet."""
        if self.scores is None:
            return self
        places = self.scores.at[arms, take(self.counts, arms)]
        return replace(self, scores=places.set(rewards, mode="drop", wrap_negative_indices=False))

    def pay(self, costs: PerArm) -> "Tally":
        """The tally after paying these sums for each arm's pulls, if it keeps `paid`."""
        return self if self.paid is None else replace(self, paid=self.paid + costs)

    def settle(self) -> "Tally":
        """The same totals, with only the rounding error left in `recent`."""
        return replace(self, settled=self.sums, recent=self.recent - (self.sums - self.settled))
