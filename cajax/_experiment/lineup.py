"""The arms of an experiment that are not retired, and the learner for them."""

import dataclasses
from collections.abc import Collection

import jax
import numpy as np
from jaxtyping import Array, PyTree

from cajax._base.errors import InputError
from cajax._base.types import Record
from cajax._compiler.host import on_host
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._learning.strategy import Memory, Strategy
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl
from cajax._problem.tally import Tally

_MEMORY_KEYS = "rule", "stop", "favourite"  # what the file calls the fields of a `Memory`; a race is not stored


@on_host
def _blanks(strategy: Strategy) -> tuple[Tally, Memory, Array]:
    return strategy.problem.model.no_data(), strategy.first_memory(), strategy.rule.opening(strategy.problem)


class Lineup:
    """To the learner, a retired arm was never there.

    Attributes:
        arms: for each of the learner's arms, its index in the experiment.
    """

    def __init__(self, problem: Problem, rule: Rule, stop: Stop, retired: Collection[int]) -> None:
        self.arms = np.setdiff1d(np.arange(problem.arms), list(retired)).astype(int)
        self.problem = _among(problem, self.arms) if retired else problem
        self.strategy = Strategy.checked(self.problem, rule, stop, truth=None)
        self.no_data, self.first_memory, self.opening = _blanks(self.strategy)

    def recalled(self, stored: Record) -> Memory:
        parts = zip(_MEMORY_KEYS, self.first_memory, strict=False)
        return Memory(*(_from_lists(stored.get(key, []), example) for key, example in parts))


def stored(memory: Memory) -> Record:
    """As JSON data."""
    return dict(zip(_MEMORY_KEYS, map(as_lists, memory), strict=False))


def as_lists(tree: PyTree) -> list:
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def _from_lists(lists: list, example: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(example)
    arrays = [np.asarray(stored, np.asarray(leaf).dtype) for stored, leaf in zip(lists, leaves, strict=True)]
    return jax.tree.unflatten(structure, arrays)


def _among(problem: Problem, arms: np.ndarray) -> Problem:
    model, query = problem.model, problem.query
    arguments = model.arguments()
    for key in {"features", "variances"} & set(arguments) - ({"variances"} if model.reward_shape else set()):
        arguments[key] = np.asarray(arguments[key])[arms]
    arguments |= {} if "features" in arguments else {"arms": len(arms)}
    if model.has_items:
        arguments["item_names"] = problem.item_names
    elif isinstance(query, BeatsControl):
        if query.control not in arms:
            raise InputError("every other arm is compared with the control")
        query = dataclasses.replace(query, control=arms.tolist().index(query.control))
    names, costs = [problem.names[arm] for arm in arms], np.asarray(problem.prices)[arms]
    return Problem(model.family, **arguments, query=query, names=names, costs=costs, questions=problem.questions)
