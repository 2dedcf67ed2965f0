"""What every query provides."""

import abc
from collections.abc import Sequence
from typing import Any, ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, Bool

from cajax._base.checks import InputError, choice
from cajax._base.named import Named
from cajax._base.types import Answer, Luck, Values
from cajax._problem.pitfalls import Pitfalls

MAX_PITFALLS = 1_000_000
_DIRECTIONS = {name + ending: name for name in ("max", "min") for ending in ("", "imise", "imize")}


def _direction(given: Any) -> str | tuple[str, ...]:
    if isinstance(given, list | tuple):
        return tuple(choice("direction", each, _DIRECTIONS) for each in given)
    return choice("direction", given, _DIRECTIONS)


class Query(Named):
    """Subclass it with `answer` and `pitfalls`; both are pure and see one replicate.

    `direction` is "max" if larger means are better, or "min". `sign` is 1 or -1 to match.
    """

    tie_advice: ClassVar[str] = "move one of the means"
    vector: ClassVar[bool] = False

    direction: Any = eqx.field(static=True, default="max", kw_only=True, converter=_direction)

    @abc.abstractmethod
    def answer(self, means: Values, luck: Luck | None) -> Answer:
        """An index, a mask, an order or a boolean. `luck` is a random word for breaking ties."""

    @abc.abstractmethod
    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        """The convex pieces of the set of means at which `answer` is wrong.

        `means` is the estimate, with each objective in units of its noise. Most queries need only its length.
        """

    def acceptable(self, means: Values) -> Bool[Array, " items"] | None:
        """Which indices are right answers, if several may be."""
        return None

    def union(self, arms: int) -> tuple[int, int]:
        """(events, size): a wrong answer has a pitfall that holds the truth and involves one of `events`
        fixed sets of `size` arms. The default is always true; a smaller `size` lets `glr` stop sooner.
        """
        return 1, arms

    def check(self, shape: tuple[int, ...]) -> None:
        """Raise `InputError` if the query makes no sense for means of this shape."""

    def check_means(self, means: np.ndarray) -> None:
        """Raise `InputError` if these true means are past what the query can handle."""

    @property
    def sign(self) -> Any:
        if isinstance(self.direction, tuple):
            return np.where(np.array(self.direction) == "max", 1, -1).astype(np.int32)
        return 1 if self.direction == "max" else -1

    @property
    def unpulled(self) -> Any:
        """The mean that stands for an arm with no pulls, so that it is never the answer by default."""
        return -np.inf * self.sign


def every(arms: int) -> np.ndarray:
    """All indices, in the form that costs nothing to look up."""
    return np.arange(arms, dtype=np.int32)


def require_two(query: Query, arms: int) -> None:
    if arms < 2:
        raise InputError(f"query {query.name} needs at least two arms")


def limit_pitfalls(query: Query, count: int) -> None:
    if count > MAX_PITFALLS:
        raise InputError(f"query {query.name} makes {count:,} comparisons here; the limit is {MAX_PITFALLS:,}")


def plain(answer: Any) -> Any:
    """An answer as Python data: an index, a list of indices, or a boolean."""
    answer = np.asarray(answer)
    return (np.flatnonzero(answer) if answer.dtype == bool and answer.ndim else answer).tolist()


def named(answer: Any, names: Sequence[str]) -> Any:
    """As `plain`, with names for the indices."""
    answer = plain(answer)
    return answer if isinstance(answer, bool) else [names[i] for i in answer] if np.ndim(answer) else names[answer]


def in_words(answer: Any) -> str:
    """A named answer as text."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return (", ".join(answer) if isinstance(answer, list) else answer) or "none"
