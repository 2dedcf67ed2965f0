"""CSV files and DataFrames, as people really save them."""

import dataclasses
import functools
import io
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import TypeAlias

import numpy as np
import pandas as pd

from cajax._base.errors import InputError
from cajax._base.types import FilePath, Record
from cajax._base.writing import FORMULA
from cajax._files.text import read_text

Source: TypeAlias = FilePath | pd.DataFrame

MAX_COLUMNS = 1000
MAX_CELLS = 20_000_000
MOST_LISTED = 30
BLANKS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
_ORNAMENTS = r"^[$€£¥]\s*|\s*[$€£¥%]$"
_DECIMAL_COMMA = r"[+-]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|[\d.]+\.\d{3},\d+|\d,\d+[eE][+-]?\d+)"
_POINT = r"[+-]?(\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+)([eE][+-]?\d+)?"
_GROUPED = r"[+-]?[1-9]\d{0,2}((,\d{3})+\.\d+|(,\d{3}){2,})"


def key(heading: object) -> str:
    """A heading, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", str(heading).strip().lower())


@dataclasses.dataclass
class Sheet:
    """Cells as text, indexed by row number, and what has been found wrong with them so far."""

    title: str
    cells: pd.DataFrame
    complaints: dict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))

    def find(self, heading: str) -> str | None:
        """The column with this heading, as the file spells it."""
        found = [column for column in self.cells if key(column) == key(heading)]
        if len(found) > 1:
            raise InputError(f"{self.title} has {len(found)} columns called {heading!r}; rename all but one")
        return found[0] if found else None

    def names(self, column: str) -> pd.Series:
        return self.cells[column].str.replace(f"^'(?={FORMULA})", "", regex=True)

    def is_blank(self, column: str) -> pd.Series:
        return self.cells[column].str.lower().isin(BLANKS)

    def parse(self, column: str) -> pd.Series:
        """The numbers, and NaN for the other cells. One that ends in % is divided by 100."""
        cells = self.cells[column]
        text = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
        text = text.str.replace(r"(?<=\d)[\s'](?=\d{3}\b)", "", regex=True)
        if text.str.fullmatch(_DECIMAL_COMMA).any() or (self._has_commas and not text.str.fullmatch(_POINT).any()):
            # Here a point may only group thousands; anywhere else, the column would be of two minds.
            text = text.mask(text.str.contains(".", regex=False) & ~text.str.fullmatch(_DECIMAL_COMMA), "?")
            text = text.str.replace(".", "").str.replace(",", ".")
        elif (grouped := text.str.fullmatch(_GROUPED)).any():
            text = text.mask(grouped | text.str.fullmatch(r"[+-]?[1-9]\d{0,2},\d{3}"), text.str.replace(",", ""))
        # Python's own conversion, since that of pandas can be off in the last digit.
        values = text.where(pd.to_numeric(text, errors="coerce").notna(), "nan").map(float).astype(float)
        return values.where(np.isfinite(values)) / np.where(cells.str.endswith("%"), 100, 1)

    @functools.cached_property
    def _has_commas(self) -> bool:
        """Whether any column has decimal commas, which makes 1.200 doubtful in all."""
        return bool(pd.Series(self.cells.iloc[:1000].to_numpy().ravel()).str.fullmatch(_DECIMAL_COMMA).any())

    def rewards(self, column: str) -> pd.Series:
        """As `numbers`, where true and false are 1 and 0."""
        self.cells[column] = self.cells[column].map(lambda cell: {"true": "1", "false": "0"}.get(cell.lower(), cell))
        return self.numbers(column)

    def numbers(self, column: str) -> pd.Series:
        """As `parse`, with a complaint for each cell that is neither a number nor blank."""
        values = self.parse(column)
        advice = "write it as in 1234.5, with no thousands separator"
        self.complain(values.isna() & ~self.is_blank(column), f"{column} is not clearly a number; {advice}", column)
        signs = self.cells[column].str.extract("([$€£¥])", expand=False).dropna()
        self.complain(signs != "".join(signs.iloc[:1]), f"{column} changes currency; convert it to one", column)
        return values

    def complain(self, rows: pd.Series, complaint: str, shown: str) -> bool:
        """Note a fault in some rows, each listed with its cell of the column `shown`."""
        if rows.any():
            self.complaints[complaint] += self.listed(rows, shown)
        return bool(rows.any())

    def listed(self, rows: pd.Series, shown: str) -> list[str]:
        cells = self.cells.loc[rows.index[rows], shown]
        more = [f"and {len(cells) - MOST_LISTED:,} more"] * (len(cells) > MOST_LISTED)
        return [f"row {row} ({cell!r:.70})" for row, cell in cells.iloc[:MOST_LISTED].items()] + more

    def raise_complaints(self, *closing: str) -> None:
        if self.complaints:
            lines = [f"- {text}" + (f": {', '.join(rows)}" if rows else "") for text, rows in self.complaints.items()]
            raise InputError("\n".join([f"{self.title} cannot be used as it is:", *lines, *closing]))


def read_sheet(source: Source, headings: Iterable[str]) -> Sheet:
    """The table below the first row that has one of the `headings`, or else below the first of the fullest rows."""
    if isinstance(source, pd.DataFrame):
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        cells = frame.astype(object).map(_as_text).set_axis(frame.index + 1)
        return _sheet("the table", cells.set_axis([" ".join(map(str, np.ravel(c))).strip() for c in frame], axis=1))
    grid = _grid(source)
    filled, top = (grid != "").sum(axis=1), grid.iloc[:100]
    named = top.map(key).isin([key(heading) for heading in headings]).any(axis=1) & (filled.iloc[:100] >= 2)
    # A line such as "Name: prices" above the table has fewer cells than the header.
    row = filled[named.index[named]].idxmax() if named.any() else filled.iloc[:100].idxmax()
    header, body = grid.loc[row], grid.loc[row + 1 :]
    spilled = (body.loc[:, header[header != ""].index.max() + 1 :] != "").any(axis=1)
    if spilled.any():
        raise InputError(f"{source}: row {spilled.idxmax()} has more cells than the header; quote text that has commas")
    body = body[(body != header).any(axis=1)]  # a header may be repeated where two files were joined
    return _sheet(str(source), body.set_axis(list(header), axis=1).loc[:, list(header != "")])


def _sheet(title: str, cells: pd.DataFrame) -> Sheet:
    cells = cells[(cells != "").any(axis=1)].astype(object)
    if cells.empty:
        raise InputError(f"{title} has no rows of data below its header")
    return Sheet(title, cells)


def _as_text(cell: object) -> str:
    return "" if pd.isna(cell) is True else str(int(cell) if isinstance(cell, bool | np.bool_) else cell).strip()


def _grid(path: FilePath) -> pd.DataFrame:
    text = re.sub(r"(?m)^```\w*$", "", read_text(path)).replace("\N{NO-BREAK SPACE}", " ")  # as pasted from a page
    lines = text.split("\n")
    # The separator is on every line of the table; a decimal comma is not in the header.
    separator = max("\t;,|", key=lambda mark: sum(mark in line for line in lines[:1000]))
    width = 1 + max(line.count(separator) for line in lines)
    if width == 1:
        raise InputError(f"{path} has no columns: separate them with commas, semicolons or tabs")
    if width > MAX_COLUMNS or width * len(lines) > MAX_CELLS:
        raise InputError(f"{path} is past the limits of {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells")
    options: Record = {"na_filter": False, "skip_blank_lines": False, "skipinitialspace": True}
    try:
        grid = pd.read_csv(io.StringIO(text), sep=separator, names=range(width), dtype=object, **options)
    except pd.errors.ParserError as error:
        raise InputError(f"{path} is not valid CSV: {error}") from None
    return grid.apply(lambda column: column.str.strip()).set_axis(range(1, len(grid) + 1))
