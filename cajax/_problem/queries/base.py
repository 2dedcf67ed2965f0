"""What every query provides."""

import abc
from collections.abc import Sequence
from typing import ClassVar

import equinox as eqx
import numpy as np
from jaxtyping import Array, ArrayLike, Bool

from cajax._base.checks import choice
from cajax._base.parts import Named
from cajax._errors import InputError
from cajax._numerics.select import take
from cajax._problem.pitfalls import Pitfalls
from cajax._types import Answer, Flag, Index, Luck, NamedAnswer, PlainAnswer, Shape, Values

MAX_PITFALLS = 1_000_000
_DIRECTIONS = {name + ending: name for name in ("max", "min") for ending in ("", "imise", "imize")}


def _direction(given: object) -> str | tuple[str, ...]:
    if isinstance(given, list | tuple):
        return tuple(choice("direction", each, _DIRECTIONS) for each in given)
    return choice("direction", given, _DIRECTIONS)


class Query(Named):
    """What is asked of the means. A query never sees the family or the model, so it works with all of them.

    Define `answer` and `pitfalls`. Both are pure, and see one replicate. [A query](../extending.md#a-query) has
    examples, one of them on vector rewards.

    Args:
        direction: "max" if larger means are better, or "min". For vector rewards, it may be a list.

    Attributes:
        vector: set it if the query takes a row of means for each arm.
        tie_advice: what to tell a user whose true means have no unique answer.
        union_is_directed: set it if the pitfalls are all pairs or levels, and each event of the `union` also fixes
            which way its means are off. Otherwise `Mixture` allows for every pair and level, both ways.
    """

    tie_advice: ClassVar[str] = "move one of the means"
    vector: ClassVar[bool] = False
    union_is_directed: ClassVar[bool] = False

    direction: str | tuple[str, ...] = eqx.field(static=True, default="max", kw_only=True, converter=_direction)

    def __init_subclass__(cls, **options: object) -> None:
        super().__init_subclass__(**options)
        # A parent's union bound was proven for the parent's pitfalls.
        for name in ("union", "union_is_directed"):
            nearest = next(kind for kind in cls.__mro__ if {name, "pitfalls"} & set(vars(kind)))
            if name not in vars(nearest):
                setattr(cls, name, getattr(Query, name))

    @abc.abstractmethod
    def answer(self, means: Values, luck: Luck | None) -> Answer:
        """The answer, were these the true means.

        Args:
            means: an entry, or for vector rewards a row, for each arm.
            luck: a random word with which `kernels.argmax` breaks ties, or None.

        Returns:
            An index, a mask, an order or a boolean, of one shape whatever the means.
        """

    @abc.abstractmethod
    def pitfalls(self, answer: Answer, means: Values) -> Pitfalls:
        """The ways in which an answer could be wrong.

        Args:
            answer: the answer to defend, which need not be that of `means`.
            means: the estimate, with each objective in units of its noise. Most queries need only its shape.

        Returns:
            Convex sets whose union is all the means at which `answer` is wrong.
        """

    def union(self, arms: int) -> tuple[int, int]:
        """The union bound behind a proven stop. The default is always true; a smaller `size` stops sooner.

        A subclass that has its own `pitfalls` gets the default again, unless it has its own `union` too.

        Returns:
            `(events, size)`, such that any wrong answer has a pitfall which holds the truth, and involves one of
                `events` sets of `size` arms that depend on the truth alone.
        """
        return 1, arms

    def acceptable(self, means: Values) -> Bool[Array, " items"] | None:
        """Which indices are right answers, if the answer is an index and several may be right; otherwise None."""
        return None

    def is_right(self, answer: Answer, means: Values) -> Flag:
        """Whether an answer is right, were these the true means."""
        acceptable = self.acceptable(means)
        if acceptable is None:
            return (answer == self.answer(means, None)).all()
        return (answer >= 0) & (answer < len(means)) & take(acceptable, answer)

    def count_candidates(self, means: Values) -> int:
        """How many answers to try for the one that is cheapest to certify; 0 if only one can be right."""
        return 0 if self.acceptable(means) is None else len(means)

    def candidate_at(self, means: Values, number: Index) -> Answer:
        """One of those answers, numbered from 0. It need not be right."""
        return number

    def check(self, shape: Shape) -> None:
        """Raise `InputError` if the query makes no sense for means of this shape."""

    def check_means(self, means: np.ndarray) -> None:
        """Raise `InputError` if these true means are past what the query can handle."""

    def gap_origin(self, means: np.ndarray) -> np.ndarray | float:
        """What the gaps that decide the answer are measured from: by default, the best mean."""
        return self.sign * (self.sign * means).max(0)

    @property
    def has_negative_margins(self) -> bool:
        """Whether a lone `Overtake` may have a negative margin, so that models which could misjudge one refuse it."""
        return False

    @property
    def sign(self) -> np.ndarray | int:
        """1 where larger is better, and -1 where smaller is."""
        if isinstance(self.direction, tuple):
            return np.where(np.array(self.direction) == "max", 1, -1).astype(np.int32)
        return 1 if self.direction == "max" else -1

    @property
    def unpulled(self) -> np.ndarray | float:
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


def plain(answer: ArrayLike) -> PlainAnswer:
    """An answer as Python data: an index, a list of indices, or a boolean."""
    answer = np.asarray(answer)
    return (np.flatnonzero(answer) if answer.dtype == bool and answer.ndim else answer).tolist()


def named(answer: ArrayLike, names: Sequence[str]) -> NamedAnswer:
    """As `plain`, with names for the indices."""
    indices = plain(answer)
    if isinstance(indices, list):
        return [names[i] for i in indices]
    return indices if isinstance(indices, bool) else names[indices]


def in_words(answer: NamedAnswer | None) -> str:
    """A named answer as text."""
    if isinstance(answer, bool):
        return "yes" if answer else "no"
    return (", ".join(answer) if isinstance(answer, list) else answer) or "none"
