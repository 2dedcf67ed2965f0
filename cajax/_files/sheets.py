"""Tables with a header, from files and DataFrames, as people really save them."""

import dataclasses
import functools
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TypeAlias

import numpy as np
import pandas as pd

from cajax._base.checks import one_of
from cajax._base.errors import InputError, note
from cajax._base.labels import composed
from cajax._base.types import FilePath
from cajax._base.writing import FORMULA
from cajax._files.formats import JSON_LINES, SAVE_AGAIN, UNSAVED, Grid, read_grids, read_json_lines
from cajax._files.numerals import MARKS, Readings, narrowed, parse_numbers
from cajax._problem.ranges import Range, scores_to_unit

Source: TypeAlias = FilePath | pd.DataFrame

MOST_LISTED = 30
BLANKS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
VERDICTS = dict.fromkeys(["true", "pass", "yes", "success", "correct", "win", "wahr", "vrai"], "1")
VERDICTS |= dict.fromkeys(["false", "fail", "no", "failure", "incorrect", "wrong", "loss", "falsch", "faux"], "0")


def key(heading: object) -> str:
    """A heading, whatever its letter case and spacing."""
    return re.sub(r"[\s_-]+", "_", str(heading).strip().lower())


@dataclasses.dataclass
class Sheet:
    """Cells as text, indexed by row number, and what has been found wrong with them so far.

    Any point in a `typed` column is decimal, since its numbers were never text.
    """

    title: str
    cells: pd.DataFrame
    complaints: dict[str, list[str]] = dataclasses.field(default_factory=lambda: defaultdict(list))
    typed: frozenset[str] = frozenset()
    comma_separated: bool = True
    decimal: str | None = None  # the mark, if the user has said

    def find(self, heading: str) -> str | None:
        """The column with this heading, as the file spells it."""
        found = [column for column in self.cells if key(column) == key(heading)]
        if len(found) > 1:
            raise InputError(f"{self.title} has {len(found)} columns called {heading!r}; rename all but one")
        return found[0] if found else None

    def first_of(self, headings: Iterable[str]) -> str | None:
        return next(filter(None, map(self.find, headings)), None)

    def require(self, heading: str, advice: str = "") -> str:
        if (found := self.find(heading)) is None:
            raise InputError(f"{self.title} has no column {heading!r}, only: {', '.join(self.cells):.400}{advice}")
        return found

    def names(self, column: str) -> pd.Series:
        """The cells as labels. One that the table spells in two ways, with the same accents, gets the composed form."""
        self.require_saved(column)
        names = self.cells[column].str.replace(f"^'(?={FORMULA})", "", regex=True)
        spellings = pd.Series(names.unique(), names.unique(), object).map(composed)
        spellings = spellings[spellings.duplicated(keep=False)]
        return names.mask(names.isin(spellings.index), names.map(spellings))

    def require_saved(self, column: str) -> None:
        if (unsaved := self.cells[column] == UNSAVED).any():
            raise InputError(
                f"{self.title}: {column} in row {unsaved.idxmax()} is a formula with no saved value; {SAVE_AGAIN}"
            )

    def distinct(self, columns: list[str], heading: str) -> tuple["Sheet", np.ndarray]:
        """Columns of one kind as a single one, with each different cell once; and each cell's row in that.

        A row is labelled with the first place of its cell, and complaints are shared.
        """
        block = self.cells[columns]
        codes, cells = pd.factorize(block.to_numpy().ravel())
        rows, across = np.unravel_index(np.unique(codes, return_index=True)[1], block.shape)
        places = block.index[rows].astype(str) + ", column " + block.columns[across]
        typed = frozenset([heading] if self.typed.issuperset(columns) else [])
        single = dataclasses.replace(self, cells=pd.DataFrame({heading: cells}, places, dtype=object), typed=typed)
        return single, codes.reshape(block.shape)

    def is_blank(self, column: str) -> pd.Series:
        return self.cells[column].str.lower().isin(BLANKS)

    def parse(self, column: str) -> pd.Series:
        """The numbers, and NaN for the other cells. One that ends in % is divided by 100."""
        return parse_numbers(self.cells[column], self._readings(column), self._mark, self.comma_separated)

    def counts(self, column: str) -> tuple[pd.Series, pd.Series]:
        """The numbers, if 1,200 and 1.200 are over a thousand; and if they are under two."""
        point, comma = (each.mask(self.cells[column].str.endswith("%")) for each in self._readings(column))
        return np.fmax(point, comma), np.fmin(point, comma)

    def holds_numbers(self, column: str) -> bool:
        """Whether most cells are numbers, on one reading or another."""
        return bool((self.parse(column).notna() | self.counts(column)[0].notna()).mean() > 0.5)

    def _readings(self, column: str) -> Readings:
        return Readings.of(self.cells[column], "point" if column in self.typed else self.decimal)

    @functools.cached_property
    def _mark(self) -> str | None:
        written = self.cells.iloc[:1000].loc[:, ~self.cells.columns.isin(self.typed)]
        return Readings.of(pd.Series(pd.unique(written.to_numpy().ravel()), dtype=object)).mark

    def verdicts(self, column: str) -> pd.Series:
        """For words such as PASS and FAIL, "1" and "0"; and NaN for the other cells.

        `failed` may mean that a trial gave no result, so it is a verdict only beside `passed`, and so is that.
        """
        words = self.cells[column].str.lower()
        paired = (words == "passed").any() and (words == "failed").any()
        grades = (
            {"c": "1", "i": "0"}
            if (words == "c").any() and (words == "i").any() and words.isin(["c", "i", *BLANKS]).all()
            else {}
        )  # Inspect's
        return words.map(VERDICTS | grades | ({"passed": "1", "failed": "0"} if paired else {}))

    def rewards(self, column: str, percent: bool = False) -> pd.Series:
        """As `numbers`, where `verdicts` are 1 and 0, or among percentages 100% and 0%."""
        verdicts = self.verdicts(column).replace({"1": "100%"} if percent else {})
        unpaired = verdicts.isna() & self.cells[column].str.lower().isin(["passed", "failed"])
        advice = "write PASS or FAIL for a reward, since in results 'failed' cancels a trial"
        self.complain(unpaired, f"{column} is unclear; {advice}", column)
        self.cells[column] = self.cells[column].mask(verdicts.notna(), verdicts).mask(unpaired, "0")
        return self.numbers(column)

    def scores(self, column: str, reward_range: Range, cap: bool = False) -> pd.Series:
        """The numbers on a stated range, as the learner takes them, with a complaint and NaN for any outside it."""
        scores = self.numbers(column).clip(*reward_range) if cap else self.numbers(column)
        outside = scores.notna() & (~scores.between(*reward_range) | self.cells[column].str.endswith("%"))
        complaint = "{} must be a plain number from {:g} to {:g}, as --reward-range says; or add --cap".format(
            column, *reward_range
        )
        self.complain(outside, complaint, column)
        return scores_to_unit(scores.mask(outside), reward_range)

    def numbers(self, column: str) -> pd.Series:
        """As `parse`, with a complaint for each cell that is neither a number nor blank."""
        self.require_saved(column)
        self.cells[column] = narrowed(self.cells[column])
        values = self.parse(column)
        advice = "write it as in 1234.5, or say which mark is decimal with --decimal point or --decimal comma"
        self.complain(values.isna() & ~self.is_blank(column), f"{column} is not clearly a number; {advice}", column)
        signs = self.cells[column].str.extract("([$€£¥])", expand=False).dropna()
        self.complain(signs != "".join(signs.iloc[:1]), f"{column} changes currency; convert it to one", column)
        return values

    def complain(self, rows: pd.Series, complaint: str, shown: str) -> bool:
        """Note a fault in some rows, each listed with its cell of the column `shown`."""
        if rows.any():
            known = self.complaints[complaint]
            known += [row for row in self.listed(rows, shown) if row not in known]
        return bool(rows.any())

    def listed(self, rows: pd.Series, shown: str) -> list[str]:
        cells = self.cells.loc[rows.index[rows], shown]
        more = [f"and {len(cells) - MOST_LISTED:,} more"] * (len(cells) > MOST_LISTED)
        return [f"row {row} ({cell!r:.70})" for row, cell in cells.iloc[:MOST_LISTED].items()] + more

    def raise_complaints(self, *closing: str) -> None:
        if self.complaints:
            lines = [f"- {text}" + (f": {', '.join(rows)}" if rows else "") for text, rows in self.complaints.items()]
            raise InputError("\n".join([f"{self.title} cannot be used as it is:", *lines, *closing]))


def read_sheet(source: Source, headings: Iterable[str], decimal: str | None, corner: str = "") -> Sheet:
    """The table below the first row that has one of the `headings`, or else below the first of the fullest rows.

    A column with no heading is left out, unless it is the first and `corner` names it.
    """
    mark = None if decimal is None else one_of("decimal", decimal, MARKS)
    return dataclasses.replace(_read(source, headings, corner), decimal=mark)


def _read(source: Source, headings: Iterable[str], corner: str) -> Sheet:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a table must be a file's path or a DataFrame, got {source!r:.60}")
    if isinstance(source, pd.DataFrame):
        if corner and source.index.name is None and not pd.api.types.is_integer_dtype(source.index):
            source = source.rename_axis(corner) if source.index.nlevels == 1 else source.reset_index()
        frame = source.reset_index(drop=source.index.name is None or source.index.name in source)
        header = [" ".join(map(str, np.ravel(column))).strip() for column in frame]
        return _sheet("the table", frame.set_axis(frame.index + 1).set_axis(header, axis=1), True)
    if Path(source).suffix.lower() in JSON_LINES:
        return _sheet(str(source), read_json_lines(source).rename(columns=str.strip), True)
    keys, grids = [key(heading) for heading in headings], read_grids(source)
    fitting = [grid for grid in grids if _header_row(grid, keys)[1]] or grids
    if len(fitting) > 1:
        others = ", ".join(repr(grid.name) for grid in fitting[1:])
        note(
            f"{source}: read the sheet {fitting[0].name!r}, and not {others:.200}; move a sheet to the front to read it"
        )
    return _below_header(str(source), fitting[0], _header_row(fitting[0], keys, bool(corner))[0], corner)


def _header_row(grid: Grid, keys: list[str], blank_corner: bool = False) -> tuple[int, bool]:
    """Its number, and whether it has one of the headings."""
    top = _each(grid.cells.iloc[:100], _as_text)
    filled = (top != "").sum(axis=1)
    named = _each(top, key).isin(keys).any(axis=1) & (filled >= 2)
    if blank_corner:
        filled += (top.iloc[:, 0] == "") & (filled >= 2)
    # A line such as "Name: prices" above the table has fewer cells than the header.
    return (filled[named] if named.any() else filled).idxmax(), bool(named.any())


def _below_header(title: str, grid: Grid, row: int, corner: str) -> Sheet:
    header, body = grid.cells.loc[row].map(_as_text), grid.cells.loc[row + 1 :]
    if header.iloc[0] == "" and (body.iloc[:, 0].map(_as_text) != "").any():
        header.iloc[0] = corner
    spilled = (_each(body.loc[:, header[header != ""].index.max() + 1 :], _as_text) != "").any(axis=1)
    if spilled.any():
        raise InputError(f"{title}: row {spilled.idxmax()} has more cells than the header; quote text that has commas")
    return _sheet(title, body.set_axis(list(header), axis=1).loc[:, list(header != "")], grid.comma_separated)


def _sheet(title: str, given: pd.DataFrame, comma_separated: bool) -> Sheet:
    cells = _each(given, _as_text)
    repeats_header = (cells.to_numpy() == cells.columns.to_numpy(object)).all(axis=1)  # as where two files were joined
    filled = (cells != "").sum(axis=1)
    footer = (filled == 1) & (cells == UNSAVED).any(axis=1) & (cells.shape[1] > 1)  # such as a column's sum
    cells = cells[(filled > 0) & ~repeats_header & ~footer]
    if cells.empty:
        raise InputError(f"{title} has no rows of data below its header")
    marked = _each(given, lambda cell: isinstance(cell, str) and ("." in cell or "," in cell))
    written = set(given.columns[marked.to_numpy(bool).any(axis=0)])
    return Sheet(title, cells, typed=frozenset(cells.columns) - written, comma_separated=comma_separated)


def _each(cells: pd.DataFrame, function: Callable[[object], object]) -> pd.DataFrame:
    """As `DataFrame.map`, which takes a millisecond for each column."""
    return pd.DataFrame(np.frompyfunc(function, 1, 1)(cells.to_numpy(object)), cells.index, cells.columns, object)


def _as_text(cell: object) -> str:
    if isinstance(cell, str):
        return cell.strip()
    return "" if pd.isna(cell) is True else str(int(cell) if isinstance(cell, bool | np.bool_) else cell).strip()
