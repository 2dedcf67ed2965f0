"""Which calls of `run` are alive.

A run holds the lock of a file of its own, beside the experiment's. The system releases that when the process ends,
however it ends, and another run can then take up its trials.
"""

import contextlib
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock


@contextlib.contextmanager
def held(file: Path | None, run: str) -> Iterator[None]:
    """It raises `TimeoutError` if the lock is held already."""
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
        with held(file, run):
            return False
    except TimeoutError:
        return True
