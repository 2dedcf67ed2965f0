"""Scores on a stated range, to and from the learner's, which is from 0 to 1. A range of None changes nothing."""

import dataclasses
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from cajax._base.checks import number, number_array
from cajax._errors import InputError, note
from cajax._problem.families import Bounded, Family
from cajax._problem.queries import QUERIES, Query
from cajax._types import Record

if TYPE_CHECKING:
    import pandas as pd

Range: TypeAlias = tuple[float, float]
Scores = TypeVar("Scores", float, np.ndarray, "pd.Series")


def checked_range(given: object, family: Family) -> Range | None:
    """A pair of numbers, or the text `LOW,HIGH`, as a range for rewards of this family."""
    if given is None:
        return None
    try:
        ends = [float(end) for end in given.split(",")] if isinstance(given, str) else given
        low, high = number_array("reward_range", ends, 1).tolist()
    except ValueError:
        raise InputError(f"reward_range must be the lowest and highest score, as in 1,5; got {given!r:.60}") from None
    if not 0 < high - low < np.inf:
        raise InputError(f"reward_range must go from a lower score to a higher one, got {low:g} to {high:g}")
    if not isinstance(family, Bounded):
        raise InputError(f"reward_range is for bounded rewards, got {family.name}")
    return low, high


def width(reward_range: Range | None) -> float:
    """What a difference of 1 for the learner is on the range."""
    return 1.0 if reward_range is None else reward_range[1] - reward_range[0]


def scores_to_unit(scores: Scores, reward_range: Range | None) -> Scores:
    """Scores or their means, as the learner takes them. Those outside the range end outside 0 to 1."""
    return scores if reward_range is None else (scores - reward_range[0]) / width(reward_range)


def scores_from_unit(scores: Scores, reward_range: Range | None) -> Scores:
    """The learner's scores or means, on the range."""
    return scores if reward_range is None else reward_range[0] + scores * width(reward_range)


def query_to_unit(query: Query, reward_range: Range | None) -> Query:
    """The query whose level, epsilon or margin was given on the range, as the learner takes it."""
    if reward_range is None:
        return query
    if not isinstance(query, tuple(QUERIES.values())):
        note(f"query {query.name} is your own, so its settings are not rescaled: it sees means from 0 to 1")
        return query
    span = width(reward_range)
    settings: Record = {}
    for name, value in vars(query).items():
        field = "{}, for scores from {:g} to {:g},".format(name, *reward_range)
        if name == "level":
            settings[name] = scores_to_unit(number(field, value, *reward_range), reward_range)
        elif name in ("epsilon", "margin") and value is not None:
            settings[name] = number(field, value, -span if value < 0 else 0, span) / span
    return dataclasses.replace(query, **settings)
