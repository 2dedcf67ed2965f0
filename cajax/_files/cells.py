"""From separated text, a workbook, JSON Lines or a DataFrame to the cells below its header, as text."""

import contextlib
import functools
import io
import json
import os
import re
import warnings
import zipfile
from collections.abc import Callable, Collection, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cajax._errors import InputError, note
from cajax._types import FilePath, Record

MAX_BYTES = 50_000_000
ENCODINGS = "utf-8", "windows-1252", "macintosh"  # any bytes are valid in the last, so no installed detector is asked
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
Source: TypeAlias = FilePath | pd.DataFrame


def read_bytes(path: FilePath) -> bytes:
    try:
        if Path(path).stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB")
        return Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None


def read_text(path: FilePath) -> str:
    """In the encoding of its byte-order mark, or else the first of `ENCODINGS` in which it is valid."""
    from bs4 import UnicodeDammit  # slow, and most programs read no file

    if not (content := read_bytes(path)):
        return ""
    text = UnicodeDammit(content, user_encodings=ENCODINGS).unicode_markup or ""
    return text.replace("\r\n", "\n").replace("\r", "\n")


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


class Body(NamedTuple):
    """Cells, indexed by row number. Any point in a `typed` column is decimal, since its numbers were never text."""

    title: str
    cells: pd.DataFrame
    typed: frozenset[str]
    comma_separated: bool


@functools.lru_cache(maxsize=2**15, typed=True)  # the search for a header meets the same cells again and again
def key(heading: object) -> str:
    """A heading, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", str(heading).strip().lower())


def read_body(source: Source, headings: Collection[str], corner: str) -> Body:
    """The table below the first row that has one of the `headings`, or else below the first of the fullest rows.

    A column with no heading is left out, unless it is the first and `corner` names it.
    """
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a table must be a file's path or a DataFrame, got {source!r:.60}")
    if isinstance(source, pd.DataFrame):
        if corner and source.index.name is None and not pd.api.types.is_integer_dtype(source.index):
            source = source.rename_axis(corner) if source.index.nlevels == 1 else source.reset_index()
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        header = [" ".join(map(str, np.ravel(column))).strip() for column in frame]
        return _body("the table", frame.set_axis(frame.index + 1).set_axis(header, axis=1), True)
    if Path(source).suffix.lower() in JSON_LINES:
        return _body(str(source), read_json_lines(source).rename(columns=str.strip), True)
    keys, grids = [key(heading) for heading in headings], read_grids(source, headings)
    grid, *others = [grid for grid in grids if _header_row(grid, keys)[1]] or grids
    if unread := ", ".join(repr(other.name) for other in others):
        note(f"{source}: read the sheet {grid.name!r}, and not {unread:.200}; move a sheet to the front to read it")
    return _below_header(str(source), grid, _header_row(grid, keys, bool(corner))[0], corner)


def _header_row(grid: Grid, keys: list[str], blank_corner: bool = False) -> tuple[int, bool]:
    """Its number, and whether it has one of the headings."""
    top = _each(grid.cells.iloc[:100], _as_text)
    filled = (top != "").sum(axis=1)
    named = _each(top, key).isin(keys).any(axis=1) & (filled >= 2)
    if blank_corner:
        filled += (top.iloc[:, 0] == "") & (filled >= 2)
    # A line such as "Name: prices" above the table has fewer cells than the header.
    return (filled[named] if named.any() else filled).idxmax(), bool(named.any())


def _below_header(title: str, grid: Grid, row: int, corner: str) -> Body:
    header, body = grid.cells.loc[row].map(_as_text), grid.cells.loc[row + 1 :]
    if header.iloc[0] == "" and (body.iloc[:, 0].map(_as_text) != "").any():
        header.iloc[0] = corner
    spilled = (_each(body.loc[:, header[header != ""].index.max() + 1 :], _as_text) != "").any(axis=1)
    if spilled.any():
        raise InputError(
            f"{title}: row {spilled.idxmax()} has more cells than the header; quote any cell that has commas"
        )
    return _body(title, body.set_axis(list(header), axis=1).loc[:, list(header != "")], grid.comma_separated)


def _body(title: str, given: pd.DataFrame, comma_separated: bool) -> Body:
    cells = _each(given, _as_text)
    repeats_header = (cells.to_numpy() == cells.columns.to_numpy(object)).all(axis=1)  # as where two files were joined
    filled = (cells != "").sum(axis=1)
    footer = (filled == 1) & (cells == UNSAVED).any(axis=1) & (cells.shape[1] > 1)  # such as a column's sum
    cells = cells[(filled > 0) & ~repeats_header & ~footer]
    if cells.empty:
        raise InputError(f"{title} has no rows of data below its header")
    marked = _each(given, lambda cell: isinstance(cell, str) and ("." in cell or "," in cell))
    written = set(given.columns[marked.to_numpy(bool).any(axis=0)])
    return Body(title, cells, frozenset(cells.columns) - written, comma_separated)


def _each(cells: pd.DataFrame, function: Callable[[object], object]) -> pd.DataFrame:
    """As `DataFrame.map`, which takes a millisecond for each column."""
    return pd.DataFrame(np.frompyfunc(function, 1, 1)(cells.to_numpy(object)), cells.index, cells.columns, object)


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return "" if pd.isna(cell) is True else str(int(cell) if isinstance(cell, bool | np.bool_) else cell).strip()
