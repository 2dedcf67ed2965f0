"""The arms of an experiment that are not retired, the procedure for them, and its state as the file holds it."""

import dataclasses
from collections.abc import Collection

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._base.errors import InputError
from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._compiler.host import on_host
from cajax._files.problems import parse_problem, problem_table
from cajax._learning.procedures import Procedure, State, procedure_for
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._problem.problem import Problem
from cajax._problem.queries import BeatsControl, PricedQuery

_STORED = {"rule": "rule", "stop": "stop", "favourite": "candidate"}  # the file's keys for the fields of a `State`


@on_host
def _first_state(procedure: Procedure) -> State:
    state = procedure.init()
    return state.unfitted._replace(tally=changed(state.tally, scores=None))


class ActiveArms:
    """To the procedure, a retired arm was never there.

    Attributes:
        arms: for each of the procedure's arms, its index in the experiment.
    """

    def __init__(self, problem: Problem, rule: Rule, stop: Stop, retired: Collection[int]) -> None:
        self.arms = np.setdiff1d(np.arange(problem.arms), list(retired)).astype(int)
        self.problem = _among(problem, self.arms) if retired else problem
        self.procedure = procedure_for(self.problem, rule, stop)
        self.first_state = _first_state(self.procedure)

    def recalled(self, memory: Record) -> State:
        """The first state, with all that `stored` has kept since."""
        first = self.first_state
        return first._replace(**{f: _from_lists(memory.get(key, []), getattr(first, f)) for key, f in _STORED.items()})


def stored(state: State) -> Record:
    """What does not follow from the results, as JSON data."""
    return {key: as_lists(getattr(state, field)) for key, field in _STORED.items()}


def as_lists(tree: PyTree) -> list:
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def _from_lists(lists: list, example: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(example)
    arrays = [np.asarray(stored, np.asarray(leaf).dtype) for stored, leaf in zip(lists, leaves, strict=True)]
    return jax.tree.unflatten(structure, arrays)


def _among(problem: Problem, arms: np.ndarray) -> Problem:
    """With fidelities, these are all the arms of some options."""
    table, query, each = problem_table(problem), problem.query, len(problem.fidelities or [None])
    named = arms[::each] // each
    by_arm = {"features", "positions", "costs", "cost_variances"} | (
        {"variances"} if not problem.model.reward_shape or np.ndim(table.get("variances", 0)) == 2 else set()
    )
    table |= {key: np.asarray(table[key])[arms] for key in by_arm & set(table)}
    table["names"] = [table["names"][i] for i in named]
    if "item_names" not in table:
        if isinstance(query, BeatsControl):
            if query.control not in named:
                raise InputError("every other arm is compared with the control")
            query = dataclasses.replace(query, control=named.tolist().index(query.control))
        elif isinstance(query, PricedQuery):
            query = dataclasses.replace(query, prices=np.asarray(query.prices)[named])
    return parse_problem(table | {"family": problem.model.family, "query": query})
