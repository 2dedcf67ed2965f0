"""Queries that judge each mean on its own: against a level, or against a control."""

import dataclasses
import numbers
from collections.abc import Sequence
from typing import Self, cast

import equinox as eqx
import jax.numpy as jnp
import numpy as np

from cajax._base.checks import integer, number
from cajax._base.labels import position_of
from cajax._base.tracing import is_traced
from cajax._errors import InputError
from cajax._numerics.select import positions
from cajax._problem.pitfalls import Apart, Cross, Either, Overtake, Pitfalls
from cajax._problem.queries.base import Query, every, require_two
from cajax._types import Answer, Luck, Real, Shape, Values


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


def _control(given: object) -> int | str:
    if isinstance(given, bool) or not isinstance(given, str | numbers.Integral):
        raise InputError(f"control must be an arm's index, or its name in quotes, got {given!r:.60}")
    return given if isinstance(given, str) else int(given)


def _margin(given: object) -> float | None:
    margin = None if given is None else number("margin", given)
    return margin if is_traced(margin) or margin else None


class BeatsControl(Query):
    """Which arms beat the control by more than a margin? The answer is a mask, which never holds the control.

        answer[k] = mean[k] - mean[control] > margin

    Each other arm has one pitfall: that its lift over the control lies on the other side of the margin. With no
    margin, an arm that has no effect can never be settled, and takes all the pulls. With one, it falls short.

    Args:
        control: the control's index; or its name, if the problem has names.
        margin: the least lift that matters, or None for 0. A negative one asks which arms are worse by less than
            that. It needs Gaussian, Bernoulli, bounded or Poisson rewards, and no link.
        direction: with "min", the answer is the arms that lie more than the margin below the control.

    Examples:
        >>> from cajax import make_instance
        >>> make_instance("bernoulli", means=[0.04, 0.04, 0.06, 0.07], query=BeatsControl(0, margin=0.005)).answer
        [2, 3]
    """

    name = "beats-control"
    union_is_directed = True
    tie_advice = "their difference is just the margin, which is 0 if none is given, so choose another"

    control: int | str = eqx.field(static=True, default=0, converter=_control)
    margin: Real | None = eqx.field(default=None, converter=_margin)

    def among(self, names: Sequence[str] | None) -> Self:
        """The same query, with the control's index in place of its name."""
        if not isinstance(self.control, str):
            return self
        if names is None or not np.iterable(names):
            raise InputError(f"control is {self.control!r}, but the arms have no names; give its index")
        return dataclasses.replace(self, control=position_of("control", self.control, list(map(str, names))))

    def answer(self, means: Values, luck: Luck | None) -> Answer:
        scores = means * self.sign
        beats = scores - scores[self._index] > (0 if self.margin is None else self.margin)
        return beats & (positions(len(means)) != self._index) & (scores[self._index] > -jnp.inf)  # unless unpulled

    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        # The control has to come within the margin of an arm in the answer, and any other arm has to pass it by that.
        arms = positions(len(means))
        challenger, leader = jnp.where(answer, self._index, arms), jnp.where(answer, arms, self._index)
        margins = None if self.margin is None else jnp.where(answer, -1, 1).astype(means.dtype) * self.margin
        return Overtake(challenger, leader, margins, self.sign, valid=arms != self._index)

    def union(self, arms: int) -> tuple[int, int]:
        return arms - 1, 2

    def check(self, shape: Shape) -> None:
        require_two(self, shape[0])
        integer("control", self.control, 0, shape[0] - 1)

    def gap_origin(self, means: np.ndarray) -> np.ndarray:
        lift = self.sign * (0.0 if self.margin is None else float(self.margin))
        return means[self._index] + lift * (np.arange(len(means)) != self._index)

    @property
    def has_negative_margins(self) -> bool:
        return self.margin is not None

    @property
    def _index(self) -> int:
        return cast(int, self.control)
