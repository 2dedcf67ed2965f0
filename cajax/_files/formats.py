"""A file's cells, from separated text, a workbook or JSON Lines."""

import contextlib
import io
import json
import re
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from cajax._base.errors import InputError
from cajax._base.types import FilePath, Record
from cajax._files.text import MAX_BYTES, read_bytes, read_text

MAX_COLUMNS = 20_000  # a pool's matrix may have one for each question
MAX_CELLS = 20_000_000
MAX_UNPACKED = 10 * MAX_BYTES  # a workbook is zipped XML, which is about that much longer than the same CSV
WORKBOOKS = ".xlsx", ".xlsm"
OTHER_WORKBOOKS = ".xls", ".xlsb", ".ods", ".numbers"
JSON_LINES = ".jsonl", ".ndjson"
TABLE_SUFFIXES = ".csv", ".tsv", ".txt", *WORKBOOKS, *OTHER_WORKBOOKS, *JSON_LINES
UNSAVED = "(a formula with no saved value)"  # as a program leaves it that writes workbooks and does not compute them
SAVE_AGAIN = "open the workbook in a spreadsheet program and save it, which computes them all"
_QUOTED = r'(?<![^\n\t;,|]) *"(?:[^"]++|"")*+"'  # a cell, which may hold separators and several lines


class Grid(NamedTuple):
    """Cells, indexed by row number, among which the header has yet to be found."""

    name: str  # of the sheet, in a workbook
    cells: pd.DataFrame
    comma_separated: bool


def read_grids(path: FilePath, headings: Collection[str]) -> list[Grid]:
    """Each visible sheet of a workbook that is not empty, or the one grid of a text file with one of these headings."""
    suffix = Path(path).suffix.lower()
    if suffix in OTHER_WORKBOOKS:
        raise InputError(f"{path} is a kind of workbook that cannot be read; save it as .xlsx or as CSV")
    return _workbook(path) if suffix in WORKBOOKS else [_separated(path, headings)]


def read_json_lines(path: FilePath) -> pd.DataFrame:
    """A row for each line's object, indexed by the line's number, and a column for each key."""
    records = {}
    for row, line in enumerate(read_text(path).split("\n"), 1):
        if line.strip():
            try:
                records[row] = json.loads(line)
            except (ValueError, RecursionError) as error:
                raise InputError(f"{path}: line {row} is not valid JSON: {getattr(error, 'msg', error)}") from None
            if not isinstance(records[row], dict):
                raise InputError(f'{path}: line {row} must be one object, such as {{"name": "a", "cost": 1}}')
    _check_size(path, len(records), len(set().union(*records.values())))
    return pd.DataFrame(list(records.values()), index=list(records), dtype=object)


def _check_size(path: FilePath, rows: int, columns: int) -> None:
    if columns > MAX_COLUMNS or rows * columns > MAX_CELLS:
        raise InputError(f"{path} is past the limits of {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells")


def _separated(path: FilePath, headings: Collection[str]) -> Grid:
    # A table that was pasted from a page may have a code fence around it. One within a cell is that cell's own.
    text = re.sub(rf"({_QUOTED})|^```\w*$", r"\1", read_text(path), flags=re.M).replace("\N{NO-BREAK SPACE}", " ")
    if "\0" in text:
        raise InputError(f"{path} is not plain text; if it is a workbook, its name must end in .xlsx")
    lines, unquoted = text.split("\n"), re.sub(_QUOTED, '""', text).split("\n")
    separator = _separator(lines[:1000], unquoted[:1000], headings)
    width = 1 + max(line.count(separator) for line in lines + unquoted)
    if re.fullmatch(r'\s*"?questions?"?\s*', lines[0], re.IGNORECASE):  # a list of a pool's questions
        separator, width = "\x1f", 1
    elif width == 1:
        raise InputError(f"{path} has no columns: separate them with commas, semicolons or tabs")
    _check_size(path, len(lines), width)
    options: Record = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        cells = pd.read_csv(io.StringIO(text), sep=separator, names=range(width), dtype=object, **options)
    except pd.errors.ParserError as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None
    return Grid("", cells.set_axis(range(1, len(cells) + 1)), separator == ",")


def _separator(lines: list[str], unquoted: list[str], headings: Collection[str]) -> str:
    """That which sets off one of the headings in the header line. Failing that, the one that is on most lines."""

    def fitness(mark: str) -> tuple[bool, int]:
        cells = {cell.strip('" ').lower() for line in lines[:100] if mark in line for cell in line.split(mark)}
        return any(heading.lower() in cells for heading in headings), sum(mark in line for line in unquoted)

    return max("\t;,|", key=fitness)


def _workbook(path: FilePath) -> list[Grid]:
    import openpyxl  # slow, and most tables are text

    packed, grids = io.BytesIO(read_bytes(path)), []
    try:
        if sum(part.file_size for part in zipfile.ZipFile(packed).infolist()) > MAX_UNPACKED:
            raise InputError(f"{path} unpacks to more than the limit of {MAX_UNPACKED // 10**6} MB")
        with (
            warnings.catch_warnings(action="ignore"),  # they are about styles and extensions, which are not read
            contextlib.closing(openpyxl.load_workbook(packed, read_only=True, data_only=True)) as book,
            contextlib.closing(openpyxl.load_workbook(packed, read_only=True)) as formulas,
        ):
            for sheet in (sheet for sheet in book.worksheets if sheet.sheet_state == "visible"):
                if not (cells := _worksheet(path, _values(sheet, formulas[sheet.title]))).empty:
                    grids.append(Grid(sheet.title, cells, False))
    except InputError:
        raise
    except Exception as error:  # a damaged file may fail anywhere in the zip, the XML or their meaning
        raise InputError(f"{path} is not a valid workbook ({error}); save it again as .xlsx or as CSV") from None
    if not grids:
        raise InputError(f"{path} has no sheet with anything in it")
    return grids


def _values(saved: Any, written: Any) -> Iterator[list[object]]:
    """The rows of a worksheet, which is read twice: for the values that were saved, and for the formulas."""
    for sheet in (saved, written):
        sheet.reset_dimensions()  # some programs state them wrongly
    for values, formulas in zip(saved.rows, written.rows, strict=True):
        # A formula whose saved value is empty text has that text's type.
        yield [
            UNSAVED if cell.value is None and cell.data_type == "n" and formula.data_type == "f" else cell.value
            for cell, formula in zip(values, formulas, strict=True)
        ]


def _worksheet(path: FilePath, rows: Iterable[list[object]]) -> pd.DataFrame:
    """The rows that are not empty, up to the last column that is not. Formatting alone may reach much further."""
    filled, width = {}, 0
    for number, row in enumerate(rows, 1):
        if length := max((place for place, cell in enumerate(row, 1) if cell is not None), default=0):
            filled[number], width = row[:length], max(width, length)
        _check_size(path, number, max(width, 1))
    return pd.DataFrame(list(filled.values()), index=list(filled), dtype=object)
