"""Which pending trials a call of `run` is at work on, so that another can take them up once it has been killed.

A run holds the lock of a file of its own. The system releases that when the process ends, however it ends.
"""

import contextlib
import dataclasses
import tempfile
import uuid
from collections.abc import Iterable, Iterator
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
        memory.setdefault("runs", {})[run] = {"trials": list(trials)}

    def release_ended(self, memory: Record) -> tuple[set[int], set[int]]:
        """Forget the runs that have ended. Give the last trials of those, and of the ones that are still at work."""
        runs = memory.get("runs", {})
        memory["runs"] = live = {run: held for run, held in runs.items() if self._is_live(run)}
        at_work = {trial for held in live.values() for trial in held["trials"]}
        return {trial for held in runs.values() for trial in held["trials"]} - at_work, at_work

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
