"""Writing for people: amounts, CSV, and files that are never left half written."""

import contextlib
import csv
import io
import os
import re
import uuid
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from cajax._errors import InputError
from cajax._types import FilePath

FORMULA = r"'*[=+\-@\t\r]"  # how a cell starts that a spreadsheet would compute, or that was guarded against that


def amount(value: float, figures: int = 4) -> str:
    """A few significant figures, without an exponent for everyday sizes."""
    value = float(f"{value:.{figures}g}")
    return f"{value:,.0f}" if 1e3 <= value < 1e12 else f"{value:g}"


def as_csv(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    """CSV in which NaN is blank, and text that a spreadsheet would take for a formula has an apostrophe before it."""

    def cell(value: object) -> object:
        if isinstance(value, str):
            return "'" + value if re.match(FORMULA, value) else value
        return value if value == value else None

    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([header, *(map(cell, row) for row in rows)])
    return text.getvalue()


@contextlib.contextmanager
def atomically(path: FilePath) -> Iterator[BinaryIO]:
    """A file to write, which takes the place of `path` only once it is whole and on disk."""
    path = Path(path)
    draft = path.with_name(f".{uuid.uuid4().hex}.draft")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with draft.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise InputError(f"cannot write {path}: {error.strerror}") from None
    finally:
        with contextlib.suppress(OSError):
            draft.unlink()
