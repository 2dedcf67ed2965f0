"""What an experiment needs of each kind of procedure."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import PyTree

from cajax._base.tracing import changed
from cajax._errors import InputError
from cajax._experiment.log.trials import CANCELLED, Rows, Trials
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import Accounts, Purse
from cajax._experiment.state.design import Design
from cajax._experiment.state.steps import Situation
from cajax._learning.procedures import State
from cajax._types import Answer, Record

REMEMBERED = "rule", "stop", "candidate"  # the fields of a `State` that do not follow from the results alone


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


class RuleMethod(Method):
    """A sampling rule chooses the trials."""

    @abc.abstractmethod
    def _counted(self, state: State) -> tuple[State, np.ndarray, np.ndarray]:
        """The state with the results that count yet; each arm's other trials; and how many more it may have."""

    def _with_questions(self, rows: Rows) -> Rows:
        return rows

    @property
    def needs_history(self) -> bool:
        return bool(jax.tree.leaves([getattr(self.design.first_state, field) for field in REMEMBERED]))

    def situation(self) -> steps.Situation:
        design, first = self.design, self.design.first_state
        recalled = {
            key: from_lists(self.memory[key], getattr(first, key)) for key in REMEMBERED if self.memory.get(key)
        }
        state, outstanding, most = self._counted(first._replace(**recalled))
        wanted = np.zeros(design.problem.arms, bool)
        wanted[design.arms] = most > 0
        room = np.minimum(most, self.accounts.room(wanted)[design.arms])
        failures = self.accounts.counts[CANCELLED, design.arms]
        counts = (each.astype(np.int32) for each in (outstanding, failures, room))
        return steps.Situation._make([design.procedure, state, *counts, design.dice(len(self.trials))])

    def propose(self, size: int, purse: Purse) -> Proposal:
        """They end with the first that the budget cannot cover."""
        situation, arms = self.situation(), list[int]()
        while size:
            wanted = min(size, steps.MOST_AT_ONCE)
            chosen, after = steps.ask(situation, np.int32(wanted))
            size -= wanted
            for taken, arm in enumerate(chosen[:wanted].tolist()):
                room = situation.room
                is_full = arm < 0 and (np.bincount(chosen[:taken], minlength=len(room)) >= room).all()
                if not 0 <= arm < len(self.design.arms) and not is_full:
                    raise InputError(f"rule {self.design.rule.name} could not choose an arm from these results")
                if is_full or not purse.buy(self.design.arms[arm]):
                    size, after = 0, steps.ask(situation, np.int32(taken))[1]
                    break
                arms.append(self.design.arms[arm])
            situation = situation.after(after)
        rows = self._with_questions(self.trials.new(len(arms), arm=arms, cost=purse.prices[arms]))
        return Proposal(rows, memory=self.memory | {"rule": as_lists(situation.unfitted.rule)})

    def _remember(self, state: State, **others: object) -> None:
        self.memory = self.memory | {field: as_lists(getattr(state, field)) for field in REMEMBERED} | Record(others)
