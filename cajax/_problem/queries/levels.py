"""Queries that compare each mean with a level."""

from typing import Any

import equinox as eqx
import numpy as np

from cajax._base.checks import number
from cajax._base.types import Answer, Luck, Values
from cajax._problem.pitfalls import Cross, Either, Pitfalls, Together
from cajax._problem.queries.base import Query, every


def _level_field() -> Any:
    return eqx.field(converter=lambda level: number("level", level))


class Threshold(Query):
    """Which arms are better than `level`: above it, or with direction "min" below it?"""

    name = "threshold"
    tie_advice = "choose another level"

    level: Any = _level_field()

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return self.sign * means > self.sign * self.level

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        return Cross(every(len(means)), self.level, answer if self.sign > 0 else ~answer)

    def union(self, arms: int) -> tuple[int, int]:
        return arms, 1


class AnyBelow(Query):
    """Is any arm worse than `level`: below it, or with direction "min" above it?"""

    name = "any-below"
    tie_advice = "choose another level"

    level: Any = _level_field()

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        return (self.sign * means < self.sign * self.level).any()

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        arms = every(len(means))
        one_falls = Cross(arms, self.level, self.sign > 0, valid=~answer)
        return Either((one_falls, Together(Cross(arms[:, None], self.level, self.sign < 0), valid=answer)))

    @property
    def unpulled(self) -> Any:
        return np.inf * self.sign
