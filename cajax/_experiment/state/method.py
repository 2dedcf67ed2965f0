"""What an experiment needs of each kind of procedure."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._base.tracing import changed
from cajax._base.types import Answer, Record
from cajax._experiment.log.trials import Rows, Trials
from cajax._experiment.state.accounts import Accounts, Purse
from cajax._experiment.state.design import Design
from cajax._experiment.state.steps import Situation
from cajax._learning.procedures import State


class Proposal(NamedTuple):
    """The next trials; and what to note in the log and to remember, if they are handed out."""

    rows: Rows
    changes: Sequence[Record] = ()
    memory: Record | None = None


class Decision(NamedTuple):
    answer: Answer
    by_stop: bool


class Method(abc.ABC):
    """It reads the trials and the accounts, which its state keeps up to date.

    Attributes:
        memory: what it has made of the history, as JSON data. It is cached in the file.
    """

    def __init__(self, design: Design, trials: Trials, accounts: Accounts) -> None:
        self.design, self.trials, self.accounts, self.memory = design, trials, accounts, Record()

    @abc.abstractmethod
    def enter(self, rows: Rows) -> None:
        """Take in new or changed trials."""

    @abc.abstractmethod
    def propose(self, size: int, purse: Purse) -> Proposal:
        """Up to so many. It changes nothing."""

    @abc.abstractmethod
    def judge(self) -> Decision | None: ...

    @abc.abstractmethod
    def situation(self) -> Situation: ...

    def note(self, change: Record) -> None:  # noqa: B027
        """Take in an entry of the log."""

    def lasting(self) -> list[int]:
        """The proven places that are worth keeping when another arm joins."""
        return []

    @property
    def needs_history(self) -> bool:
        """Whether its memory depends on when trials were asked and told, so that to rebuild it takes a replay."""
        return False

    def to_cache(self) -> Record | None:
        """None leaves the cache as it is."""
        return self.memory

    def recall(self, revision: int, cache: Record) -> bool:
        """Take up a cache that was written at that revision, and say whether it could."""
        if is_fresh := revision >= self.trials.rows["revision"].max(initial=0):
            self.memory = cache
        return bool(is_fresh)

    def _with_tally(self, state: State, counts: np.ndarray, sums: np.ndarray) -> State:
        """A result that was paid for elsewhere is taken to have cost what the others did."""
        paid = counts * self.accounts.usual_costs()[self.design.arms]
        return state._replace(tally=changed(state.tally, counts=counts.astype(np.int32), settled=sums, paid=paid))


def as_lists(tree: PyTree) -> list:
    return [np.asarray(leaf).tolist() for leaf in jax.tree.leaves(tree)]


def from_lists(lists: list, example: PyTree) -> PyTree:
    leaves, structure = jax.tree.flatten(example)
    arrays = [np.asarray(stored, np.asarray(leaf).dtype) for stored, leaf in zip(lists, leaves, strict=True)]
    return jax.tree.unflatten(structure, arrays)
