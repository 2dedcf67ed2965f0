"""An experiment's transactions. Each brings the state up to date with the file, and writes what it has logged."""

import contextlib
from collections.abc import Iterator

import numpy as np

from cajax._errors import InputError
from cajax._experiment.log.database import Database
from cajax._experiment.log.trials import row_type
from cajax._experiment.state.design import Design
from cajax._experiment.state.state import State


class Journal:
    """`design` is that of the last transaction."""

    def __init__(self, first: Design, database: Database) -> None:
        self._first, self.design, self.database = first, first, database
        self._state: State | None = None

    @contextlib.contextmanager
    def begin(self, writes: bool = True) -> Iterator[State]:
        with self.database.lock:
            state, self._state = self._state, None  # it is kept only if it is known to agree with the file
            with self.database.transaction(writes):
                state, is_copy = self._caught_up(state), self.database.is_copy
                try:
                    yield state
                except InputError:
                    self._state = None if state.unsaved_rows or state.unsaved_changes or not writes else state
                    raise
                if writes:
                    self.write(state)
            self.design, self._state = state.design, None if is_copy else state

    def _caught_up(self, state: State | None) -> State:
        dtype = row_type(self._first.first_problem.model.reward_shape)
        rows = self.database.trials(dtype, -1 if state is None else state.revision)
        entries = self.database.changes(0 if state is None else len(state.entries))
        if state is None:
            state = State(self._first, rows, entries)
        elif len(rows) or entries:
            state.follow(rows, entries)
        else:
            return state
        state.recall(self.database.cache())
        return state

    def write(self, state: State) -> None:
        """What it has logged, as one revision."""
        if state.unsaved_rows or state.unsaved_changes:
            numbers = np.unique(np.concatenate([state.trials.new(0), *state.unsaved_rows])["trial"])
            state.revision += 1
            rows = state.trials.rows[numbers - 1]
            self.database.write(state.revision, rows, state.unsaved_changes, state.method.to_cache())
            state.unsaved_rows, state.unsaved_changes = [], []
