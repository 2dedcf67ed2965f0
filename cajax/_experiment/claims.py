"""Which pending trials a call of `run` is at work on, so that another can take them up once it has been killed."""

import contextlib
import os
import uuid
from collections.abc import Iterable, Iterator

from cajax._base.types import Record

_under_way: set[str] = set()  # the runs of this process


@contextlib.contextmanager
def new_run() -> Iterator[str]:
    """Its name, for as long as it lasts."""
    _under_way.add(run := uuid.uuid4().hex)
    try:
        yield run
    finally:
        _under_way.discard(run)


def claim(memory: Record, run: str, trials: Iterable[int]) -> None:
    memory.setdefault("runs", {})[run] = {"process": os.getpid(), "trials": list(trials)}


def release_ended(memory: Record) -> tuple[set[int], set[int]]:
    """Forget the runs that have ended. Give the last trials of those, and of the ones that are still at work."""
    runs = memory.get("runs", {})
    memory["runs"] = live = {run: held for run, held in runs.items() if _is_live(run, held["process"])}
    at_work = {trial for held in live.values() for trial in held["trials"]}
    return {trial for held in runs.values() for trial in held["trials"]} - at_work, at_work


def _is_live(run: str, process: int) -> bool:
    if process == os.getpid() or os.name != "posix":  # elsewhere, signal 0 is no mere question
        return run in _under_way
    try:
        os.kill(process, 0)
    except OSError as error:
        return isinstance(error, PermissionError)
    return True
