"""Queries: what is asked of the means, and the ways in which an answer could be wrong."""

import abc
from typing import Any, ClassVar

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from cajax._checks import InputError, integer, number
from cajax._numerics.select import argmax, positions, ranks
from cajax._pitfalls import Cross, Overtake, Pitfalls
from cajax._types import Answer, Luck, PerArm

MAX_PITFALLS = 1_000_000


class Query(eqx.Module):
    """Subclass it with `answer` and `pitfalls`; both are pure and see one replicate."""

    tie_advice: ClassVar[str] = "move one of the means"

    @abc.abstractmethod
    def answer(self, means: PerArm, luck: Luck | None) -> Answer:
        """An arm's index, a mask over the arms, or a boolean. `luck` is a random word for breaking ties."""

    @abc.abstractmethod
    def pitfalls(self, answer: Answer, arms: int) -> Pitfalls:
        """The convex pieces of the set of means at which `answer` is wrong."""

    def union(self, arms: int) -> tuple[int, int]:
        """(events, size): a wrong answer has a pitfall that holds the truth and involves one of `events`
        fixed sets of `size` arms. The default is always true; a smaller `size` lets `glr` stop sooner.
        """
        return 1, arms

    def check(self, arms: int) -> None:
        """Raise `InputError` if the query makes no sense for this many arms."""


class BestArm(Query):
    """Which arm has the largest mean?"""

    tie_advice = "separate them by an epsilon that you care about, or ask for the top m"

    def answer(self, means: PerArm, luck: Luck | None) -> Answer:
        return argmax(means, luck)

    def pitfalls(self, answer: Answer, arms: int) -> Pitfalls:
        return Overtake(np.arange(arms, dtype=np.int32), answer, valid=positions(arms) != answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms - 1, 2

    def check(self, arms: int) -> None:
        if arms < 2:
            raise InputError("query best-arm needs at least two arms")


class TopM(Query):
    """Which `m` arms have the largest means?"""

    tie_advice = "choose another m"

    m: int = eqx.field(static=True)

    def answer(self, means: PerArm, luck: Luck | None) -> Answer:
        return ranks(means, luck) < self.m

    def pitfalls(self, answer: Answer, arms: int) -> Pitfalls:
        # Pair each arm of the smaller side with every arm, and mask that side out.
        few_lead = 2 * self.m <= arms
        side = answer if few_lead else ~answer
        seen = jnp.cumsum(side, dtype=jnp.int32)
        few = (seen[:, None] <= positions(min(self.m, arms - self.m))).sum(0, dtype=jnp.int32)[:, None]
        every = np.arange(arms, dtype=np.int32)[None]
        return Overtake(*((every, few) if few_lead else (few, every)), valid=~side)

    def union(self, arms: int) -> tuple[int, int]:
        return self.m * (arms - self.m), 2

    def check(self, arms: int) -> None:
        integer("m", self.m, 1, arms - 1)
        if (pairs := self.m * (arms - self.m)) > MAX_PITFALLS:
            raise InputError(f"m = {self.m} of {arms} arms makes {pairs:,} pairs; the limit is {MAX_PITFALLS:,}")


class Threshold(Query):
    """Which arms have a mean above `level`?"""

    tie_advice = "choose another level"

    level: Any = eqx.field(converter=lambda level: number("level", level))

    def answer(self, means: PerArm, luck: Luck | None) -> Answer:
        return means > self.level

    def pitfalls(self, answer: Answer, arms: int) -> Pitfalls:
        return Cross(np.arange(arms, dtype=np.int32), self.level, answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms, 1


QUERIES: dict[str, type[Query]] = {"best-arm": BestArm, "top-m": TopM, "threshold": Threshold}


def plain(answer: Any) -> Any:
    """An answer as Python data: an index, a sorted list of indices, or a boolean."""
    answer = np.asarray(answer)
    return (np.flatnonzero(answer) if answer.dtype == bool and answer.ndim else answer).tolist()
