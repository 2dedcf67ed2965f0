"""A run's side of the log: which trials it holds, and trading results for new ones."""

import contextlib
import functools
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock

from cajax._experiment.intake.results import Result, Trial, never_begun, rows_of, settle, trials_of
from cajax._experiment.journal import Journal
from cajax._experiment.state.accounts import money


class Reply(NamedTuple):
    """`unsent` has the trials that the run is still to make."""

    unsent: list[Trial]
    spent: float
    decided: bool


def take_up(journal: Journal, run: str, resume: bool | None) -> list[Trial]:
    """The pending trials that a new run is to make."""
    with journal.begin() as state:
        alive = functools.cache(functools.partial(is_alive, journal.database.file))
        everything = state.design.problem.questions is not None if resume is None else resume
        holders = {} if state.decision or resume is False else journal.database.runs()
        unattended = [trial for trial, holder in holders.items() if (not alive(holder) if holder else everything)]
        rows = rows_of(state, unattended)
        rows = rows[state.design.positions[rows["arm"]] >= 0]
        journal.database.hold(run, rows["trial"].tolist())
        return trials_of(state.design.problem, rows)


def exchange(journal: Journal, run: str, results: Sequence[Result], unsent: Sequence[Trial], size: int) -> Reply:
    """Settle the results and ask for so many more, with one wait for the disk.

    Unsent trials are withdrawn once the answer is decided, or as far as actual costs show that they would not fit.
    """
    with journal.begin() as state:
        settle(state, results, strict=False)
        overrun, reserves = state.accounts.expected - money(state.budget), state.accounts.reserves()
        unsent, late = list(unsent), []
        while unsent and (state.decision or overrun > 0):
            late.append(never_begun(trial := unsent.pop()))
            overrun -= money(max(reserves[trial.arm], trial.cost))
        settle(state, late, strict=False)
        asked = state.ask(size)
        journal.write(state)
        journal.database.hold(run, asked["trial"].tolist())
        return Reply(unsent + trials_of(state.design.problem, asked), state.spent, bool(state.decision))


@contextlib.contextmanager
def locked(file: Path | None, run: str) -> Iterator[None]:
    """A run holds the lock of a file of its own, beside the experiment's. It raises `TimeoutError` if that is held.

    The system releases it when the process ends, however it ends, and another run can then take up its trials.
    """
    beside = file or Path(tempfile.gettempdir(), "cajax")
    path = beside.with_name(f"{beside.name}-{uuid.UUID(run).hex}.lock")
    lock = FileLock(path, timeout=0)
    lock.acquire()
    try:
        yield
    finally:
        lock.release()
        path.unlink(missing_ok=True)


def is_alive(file: Path | None, run: str) -> bool:
    try:
        with locked(file, run):
            return False
    except TimeoutError:
        return True
