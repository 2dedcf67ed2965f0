"""From a file or a DataFrame to the cells below its header, as text."""

import functools
import os
import re
from collections.abc import Callable, Collection
from pathlib import Path
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd

from cajax._base.errors import InputError, note
from cajax._base.types import FilePath
from cajax._files.formats import JSON_LINES, UNSAVED, Grid, read_grids, read_json_lines

Source: TypeAlias = FilePath | pd.DataFrame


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
