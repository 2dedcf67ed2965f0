"""Queries that compare each mean with a level."""

import equinox as eqx
import numpy as np

from cajax._base.checks import number
from cajax._base.types import Answer, Luck, Real, Values
from cajax._problem.pitfalls import Apart, Cross, Either, Pitfalls
from cajax._problem.queries.base import Query, every


class _AgainstLevel(Query):
    tie_advice = "choose another level"

    level: Real = eqx.field(converter=lambda level: number("level", level))

    def gap_origin(self, means: np.ndarray) -> float:
        return float(self.level)


class Threshold(_AgainstLevel):
    """Which arms are better than a level? The answer is a mask.

        answer[k] = mean[k] > level

    Each arm has one pitfall: that it crosses the level.

    Args:
        level: the level.
        direction: with "min", the answer is the arms below it.
    """

    name = "threshold"
    union_is_directed = True

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return means * self.sign > self.sign * self.level

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Cross(every(len(means)), self.level, answer if self.sign > 0 else ~answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms, 1


class AnyBelow(_AgainstLevel):
    """Is any arm worse than a level? The answer is a boolean.

        answer = min(means) < level

    A no is wrong if one arm falls below the level, and a yes only if all rise above it together.

    Args:
        level: the level.
        direction: with "min", the question is whether any arm is above it.
    """

    name = "any-below"

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return (means * self.sign < self.sign * self.level).any()

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        one_falls = Cross(arms, self.level, self.direction == "max", valid=~answer)
        return Either((one_falls, Apart(Cross(arms[:, None], self.level, self.direction == "min"), valid=answer)))

    @property
    def unpulled(self) -> np.ndarray | float:
        return np.inf * self.sign
