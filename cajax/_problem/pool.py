"""A pool of questions that all arms answer, and the scores that were recorded on one."""

import numbers
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cajax._base.checks import has_rows, integer, number_array, require
from cajax._errors import InputError
from cajax._numerics.randomness import replicate_keys, threefry
from cajax._problem.families import Bernoulli
from cajax._problem.models.base import Model
from cajax._problem.models.independent import Independent
from cajax._problem.models.variances import Scores
from cajax._types import ArrayInput, Numbers

Question = int | str
MAX_QUESTIONS, MAX_CELLS, MAX_ARMS = 1_000_000, 20_000_000, 1000
_ORDER = 2**32 - 3  # in place of a round number, which never gets this high


class Recorded(NamedTuple):
    """Every arm's score on every question, and what it cost."""

    scores: Numbers
    costs: Numbers

    @classmethod
    def checked(cls, model: Model, questions: int, scores: ArrayInput, costs: ArrayInput) -> "Recorded":
        """`costs` may have one entry for each arm."""
        table, shape = np.asarray(number_array("scores", scores, 2)), (model.arms, questions)
        paid = np.asarray(number_array("costs", costs, 2)) if has_rows(costs) else np.asarray(costs).reshape(-1, 1)
        if table.shape != shape or paid.shape not in (shape, (model.arms, 1)):
            raise InputError(f"scores and costs must be {shape[0]} arms by {shape[1]} questions, got {table.shape}")
        require("scores", table, model.family.admits(table), model.family.rewards)
        require("costs", paid, paid >= 0, "at least 0")
        return cls(table, paid * np.ones(shape))


def pool_of(model: Model, questions: int | Sequence[Question]) -> Sequence[Question]:
    """The questions' ids, in a form that can be hashed."""
    if not isinstance(model, Independent) or isinstance(model, Scores) or not isinstance(model.family, Bernoulli):
        raise InputError("questions is for independent arms with bounded or bernoulli rewards, and no variances")
    if isinstance(questions, numbers.Number | str) or not np.iterable(questions):
        ids: Sequence[Question] = range(integer("questions", questions, 1, MAX_QUESTIONS))
    else:
        ids = tuple(each.item() if isinstance(each, np.generic) else each for each in questions)
        integer("the number of questions", len(ids), 1, MAX_QUESTIONS)
        if not all(type(each) in (int, str) for each in ids):
            raise InputError(f"questions must be a number, or a list of strings or whole numbers, got {ids!r:.60}")
        if (most := Counter(map(str, ids)).most_common(1)[0])[1] > 1:
            raise InputError(f"questions has {most[0]!r} {most[1]} times; each must be different")
    integer("the number of arms, with a pool of questions,", model.arms, 1, MAX_ARMS)
    integer("arms times questions", model.arms * len(ids), 1, MAX_CELLS)
    return ids


def question_orders(seed: int, replicates: np.ndarray, questions: int) -> np.ndarray:
    """A uniformly random order for each replicate, along the last axis. It depends on the seed and its number alone."""
    keys, places = replicate_keys(seed, replicates), np.arange(questions, dtype=np.uint32)[:, None]
    high, low = threefry(keys[0], keys[1], np.uint32(_ORDER), places)
    return np.argsort(high.astype(np.uint64) << np.uint64(32) | low, 0).astype(np.int32)
