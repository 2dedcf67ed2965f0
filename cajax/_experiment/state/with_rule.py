"""Experiments in which a sampling rule chooses the trials."""

import abc

import jax
import numpy as np

from cajax._base.errors import InputError
from cajax._base.types import Record
from cajax._experiment.log.trials import CANCELLED, Rows
from cajax._experiment.state import steps
from cajax._experiment.state.accounts import Purse
from cajax._experiment.state.method import Method, Proposal, as_lists, from_lists
from cajax._learning.procedures import State

REMEMBERED = "rule", "stop", "candidate"  # the fields of a `State` that do not follow from the results alone


class WithRule(Method):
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
