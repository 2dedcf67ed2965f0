"""The arms of an experiment that are not retired, the procedure for them, and its state as the file holds it."""

from collections.abc import Collection, Sequence

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._base.tracing import changed
from cajax._base.types import Record
from cajax._compiler.host import on_host
from cajax._experiment.lineup import among
from cajax._learning.procedures import Procedure, State, procedure_for
from cajax._learning.rules import Rule
from cajax._learning.stops import Stop
from cajax._problem.problem import Problem

_STORED = {"rule": "rule", "stop": "stop", "favourite": "candidate"}  # the file's keys for the fields of a `State`


@on_host
def _first_state(procedure: Procedure) -> State:
    state = procedure.init()
    return state.unfitted._replace(tally=changed(state.tally, scores=None))


class ActiveArms:
    """To the procedure, a retired arm was never there.

    Attributes:
        arms: for each of the procedure's arms, its index in the experiment.
        first_state: in a pool, it has the `standings` that the race had proven before an arm was added.
    """

    def __init__(
        self, problem: Problem, rule: Rule, stop: Stop, retired: Collection[int], standings: Sequence[int] = ()
    ) -> None:
        self.arms = np.setdiff1d(np.arange(problem.arms), list(retired)).astype(int)
        self.problem = among(problem, self.arms) if retired else problem
        self.procedure = procedure_for(self.problem, rule, stop)
        self.first_state = _first_state(self.procedure)
        if standings:
            proven = np.array(standings, np.int32)[self.arms]
            bets = self.first_state.bets._replace(standings=proven, needed=proven == 0)
            self.first_state = self.first_state._replace(bets=bets)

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
