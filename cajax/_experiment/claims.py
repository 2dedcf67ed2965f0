"""Which pending trials a call of `run` is at work on, and which of its results have come ahead of those.

A run holds the lock of a file of its own. The system releases that when the process ends, however it ends, and another
run can then take up its trials.
"""

import contextlib
import dataclasses
import math
import tempfile
import uuid
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from cajax._base.types import Record


@dataclasses.dataclass(frozen=True)
class Claims:
    """`file` is the experiment's, beside which the locks lie; None if it has none."""

    file: Path | None

    @contextlib.contextmanager
    def new_run(self) -> Iterator[str]:
        """Its name, for as long as it lasts."""
        with self._held(run := uuid.uuid4().hex):
            yield run

    def claim(self, memory: Record, run: str, trials: Iterable[int]) -> None:
        memory["runs"][run]["trials"] += trials

    def succeed(self, memory: Record, run: str) -> tuple[set[int], set[int]]:
        """Put a new run in the place of those that have ended. Give their trials, and those of the ones at work."""
        runs = memory.get("runs", {})
        live = {name: held for name, held in runs.items() if self._is_live(name)}
        early = [trial for name, held in runs.items() if name not in live for trial in held.get("early", ())]
        memory["runs"] = live | {run: {"trials": [], "early": early}}
        at_work = {trial for held in live.values() for trial in held["trials"]}
        return {trial for held in runs.values() for trial in held["trials"]} - at_work, at_work

    def settle(self, memory: Record, settled: Collection[int], done: Collection[int]) -> tuple[list[int], list[int]]:
        """Strike trials off. Give those `done` that wait for an earlier one of their run, and any that cease to."""
        early, released = list[int](), list[int]()
        for held in memory.get("runs", {}).values():
            if "early" not in held:  # a run of 0.2
                continue
            waited, trials = held["early"], held["trials"]
            held["trials"] = [trial for trial in trials if trial not in settled]
            first = min(held["trials"], default=math.inf)
            new = [trial for trial in trials if trial in done and trial > first]
            held["early"] = [trial for trial in waited if trial > first] + new
            early += new
            released += [trial for trial in waited if trial < first]
        return early, released

    def release(self, memory: Record, trial: int) -> bool:
        """Let one result count at once. Give whether it was waiting."""
        for held in memory.get("runs", {}).values():
            if trial in held.get("early", ()):
                held["early"].remove(trial)
                return True
        return False

    def _is_live(self, run: str) -> bool:
        try:
            with self._held(run):
                return False
        except TimeoutError:
            return True

    @contextlib.contextmanager
    def _held(self, run: str) -> Iterator[None]:
        """It raises `TimeoutError` if the lock is held already."""
        from filelock import FileLock  # slow, and only `run` needs it

        beside = self.file or Path(tempfile.gettempdir(), "cajax")
        path = beside.with_name(f"{beside.name}-{uuid.UUID(run).hex}.lock")
        lock = FileLock(path, timeout=0)
        lock.acquire()
        try:
            yield
        finally:
            lock.release()
            path.unlink(missing_ok=True)
