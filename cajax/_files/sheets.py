"""The one validator of tables. It finds each column by its role, reads the cells, and lists every fault by row."""

import functools
import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np
import pandas as pd

from cajax._base.checks import one_of
from cajax._base.labels import composed
from cajax._base.writing import FORMULA
from cajax._errors import InputError
from cajax._files.cells import SAVE_AGAIN, UNSAVED, Body, Source, key, read_body
from cajax._files.numerals import CURRENCY, MARKS, Readings, are_percentages, narrowed
from cajax._problem.ranges import Range
from cajax._types import Record

MOST_LISTED = 30
SEARCHED = 200  # columns, for one that looks right; a matrix has thousands
SCORE = "a score"  # the heading of a matrix's cells, once it has a row for each
BLANKS = ["", "-", "na", "n/a", "#n/a", "nan", "null", "none"]
SUMMARIES = ["total", "totals", "grand_total", "grand_totals", "subtotal", "subtotals", "sum", "average", "mean"]
VERDICTS = dict.fromkeys(["true", "pass", "yes", "success", "correct", "win", "wahr", "vrai"], 1.0)
VERDICTS |= dict.fromkeys(["false", "fail", "no", "failure", "incorrect", "wrong", "loss", "falsch", "faux"], 0.0)
PAIRED = {"passed": 1.0, "failed": 0.0}  # only together, since `failed` may mean that a trial gave no result
GRADES = {"c": 1.0, "i": 0.0}  # Inspect's
_COUNTS = "(^|_)(n|cases|count|trials|samples|runs|pulls|users|tasks)($|_)"
# For each role, patterns of headings, the likeliest first. Such a column is suggested, and never used.
_LOOKALIKES = {
    "cost": ["cost", "price", "usd", "eur", "spend", "fee"],
    "mean": ["mean", "rate", "score", "acc", "avg", "average", "pct", "percent", "reward", "value", "rating"],
    "name": ["name", "model", "arm", "variant", "option", "offer", "label", ""],
    "question": ["question", "instance", "task", "problem", "item", "example", "prompt", "(^|_)id$"],
    "reward": ["reward", "score", "resolved", "correct", "pass", "result", "acc"],
    "count": [_COUNTS],
    "successes": ["success|conver|click|purchase|order|sign_?up|sales|wins|hits|pass|correct|solved"],
    "trials": ["trial|visit|impression|session|view|attempt|sent", _COUNTS],
}


class Sheet:
    """A table, with the user's `options` for reading it.

    Attributes:
        complaints: what has been found wrong so far, each with its rows.
        fixes: the options that would mend it.
    """

    def __init__(self, body: Body, options: Record) -> None:
        self.title, self.cells, self.typed, self.comma_separated = body
        self.options, self.fixes, self.complaints = dict(options), Record(), defaultdict[str, list[str]](list)
        self._decimal = None if options.get("decimal") is None else one_of("decimal", options["decimal"], MARKS)
        self._taken = set[str | None]()

    @classmethod
    def read(cls, source: Source, roles: Iterable[str], options: Record, corner: str = "") -> "Sheet":
        """Its header is known by the heading for one of these roles."""
        return cls(read_body(source, [options.get(f"{role}_column") or role for role in roles], corner), options)

    # Columns

    def find(self, *headings: str) -> str | None:
        """The column with the first of these headings that there is, as the file spells it."""
        for heading in headings:
            if len(found := [column for column in self.cells if key(column) == key(heading)]) > 1:
                raise InputError(f"{self.title} has {len(found)} columns called {heading!r}; rename all but one")
            if found:
                return found[0]
        return None

    def require(self, heading: str, advice: str = "") -> str:
        if (found := self.find(heading)) is None:
            raise InputError(f"{self.title} has no column {heading!r}, only: {', '.join(self.cells):.400}{advice}")
        return found

    def asked(self, role: str) -> str | None:
        return self.options.get(f"{role}_column")

    def column(self, role: str, required: bool = False) -> str | None:
        """That which was asked for in this role, or else is called so."""
        found = self.require(asked) if (asked := self.asked(role)) else self.find(role)
        if found is None and required:
            found = self.lookalike(role) or self.require(role, f"; add one, or give --{role}-column HEADING")
            self.suggest(f"there is no column {role!r}; {found!r} looks like it", f"{role}_column", found)
        if found is not None and role not in ("mean", "reward"):  # which a live experiment does not need
            self._require_saved(found)
        self._taken.add(found)
        return found

    def required(self, role: str) -> str:
        return str(self.column(role, True))

    @property
    def unused(self) -> list[str]:
        """The first columns that have no role yet."""
        return [column for column in self.cells.columns[:SEARCHED] if column and column not in self._taken]

    def lookalike(self, role: str) -> str | None:
        free = self.unused
        alike = (c for pattern in _LOOKALIKES[role] for c in free if re.search(pattern, key(c)) and self.find(c))
        may_be_either = role in ("question", "reward")
        return next((c for c in alike if may_be_either or self.has_numbers(c) != (role == "name")), None)

    # Cells

    def names(self, column: str) -> pd.Series:
        """The cells as labels. One that the table spells in two ways, with the same accents, gets the composed form."""

        def spelled(cells: pd.Series) -> pd.Series:
            names = cells.str.replace(f"^'(?={FORMULA})", "", regex=True)
            return names.mask(names.groupby(names.map(composed)).transform("nunique") > 1, names.map(composed))

        self._require_saved(column)
        return self._each(column, spelled)

    def is_blank(self, column: str) -> pd.Series:
        return self._each(column, lambda cells: cells.str.lower().isin(BLANKS))

    def is_summary(self, column: str) -> pd.Series:
        return self._each(column, lambda cells: cells.map(key).str.rstrip(":").isin(SUMMARIES))

    def is_percentage(self, column: str) -> pd.Series:
        return self._each(column, are_percentages)

    def parse(self, column: str) -> pd.Series:
        """The numbers, and NaN for the other cells. One that ends in % is divided by 100."""
        layout = self._mark, self.comma_separated
        return self._each(column, lambda cells: self._readings(column, cells).settled(narrowed(cells), *layout))

    def counts(self, column: str) -> tuple[pd.Series, pd.Series]:
        """The numbers, if 1,200 and 1.200 are over a thousand; and if they are under two."""
        point, comma = self._readings(column, self.cells[column].mask(self.is_percentage(column), ""))
        return np.fmax(point, comma), np.fmin(point, comma)

    def has_numbers(self, column: str) -> bool:
        """Whether most cells are numbers, on one reading or another."""
        return bool(self._each(column, lambda cells: np.fmax(*self._readings(column, cells))).notna().mean() > 0.5)

    def numbers(self, column: str, excused: pd.Series | bool = False) -> pd.Series:
        """As `parse`, with a complaint for each cell that is neither a number nor blank."""
        self._require_saved(column)
        values = self.parse(column)
        unclear, advice = values.isna() & ~(self.is_blank(column) | excused), "correct it"
        if not self._decimal and self.cells[column][unclear].str.contains("[.,]").any():
            advice = "write it as in 1234.5, or say which mark is decimal with --decimal point or --decimal comma"
        self.complain(unclear, f"{column} is not clearly a number; {advice}", column)
        signs = self._each(column, lambda cells: narrowed(cells).str.extract(f"({CURRENCY})", expand=False)).dropna()
        self.complain(signs != "".join(signs.iloc[:1]), f"{column} changes currency; convert it to one", column)
        return values

    def costs(self, column: str, needed: pd.Series | bool) -> pd.Series:
        costs = self.numbers(column)
        unfit = self.is_blank(column) & needed | (costs < 0)
        self.complain(unfit, f"{column} is blank or negative; correct it", column)
        return costs

    def rewards(self, column: str, reward_range: Range | None = None, cap: bool = False) -> pd.Series:
        """Numbers in any stated range, unless there is a cap. With none, also percentages and words like PASS."""
        if reward_range:
            scores = self.numbers(column)
            outside = scores.notna() & (~(scores.between(*reward_range) | cap) | self.is_percentage(column))
            ends = "from {:g} to {:g}, as --reward-range says; or add --cap".format(*reward_range)
            self.complain(outside, f"{column} must be a plain number {ends}", column)
            return scores.mask(outside)
        verdicts = self._each(column, _verdicts)
        unpaired = verdicts.isna() & self._each(column, lambda cells: cells.str.lower().isin(list(PAIRED)))
        advice = "write PASS or FAIL for a reward, since in results 'failed' cancels a trial"
        self.complain(unpaired, f"{column} is unclear; {advice}", column)
        scale = np.where(bool(self.options.get("percent")) & ~self.is_percentage(column), 100, 1)
        return (self.numbers(column, verdicts.notna() | unpaired) / scale).fillna(verdicts)

    # Faults

    def complain(self, rows: pd.Series, complaint: str, shown: str) -> bool:
        """Note a fault in some rows, each listed with its cell of the column `shown`."""
        if rows.any():
            known = self.complaints[complaint]
            known += [row for row in self.listed(rows, shown) if row not in known]
        return bool(rows.any())

    def suggest(self, complaint: str, option: str, value: str | bool) -> None:
        self.complaints.setdefault(complaint, [])
        self.fixes[option] = value

    def listed(self, rows: pd.Series, shown: str) -> list[str]:
        cells = self.cells.loc[rows.index[rows], shown]
        more = [f"and {len(cells) - MOST_LISTED:,} more"] * (len(cells) > MOST_LISTED)
        listed = (f"{_place(row, shown)} ({cell!r:.70})" for row, cell in cells.iloc[:MOST_LISTED].items())
        return [*dict.fromkeys(listed), *more]

    def raise_complaints(self) -> None:
        if self.complaints:
            lines = [f"- {text}" + (f": {', '.join(rows)}" if rows else "") for text, rows in self.complaints.items()]
            if flags := " ".join(_flag(option, value) for option, value in self.fixes.items()):
                lines.append(f"If that is what you mean, add: {flags}")
            raise InputError("\n".join([f"{self.title} cannot be used as it is:", *lines]))

    def _each(self, column: str, function: Callable[[pd.Series], pd.Series]) -> pd.Series:
        """The function sees each different cell just once."""
        codes, cells = pd.factorize(self.cells[column].to_numpy())
        found = function(pd.Series(cells, dtype=object)).to_numpy()
        return pd.Series(found[codes], self.cells.index, found.dtype)

    def _readings(self, column: str, cells: pd.Series) -> Readings:
        return Readings.of(cells, "point" if column in self.typed else self._decimal)

    @functools.cached_property
    def _mark(self) -> str | None:
        written = self.cells.iloc[:1000].loc[:, ~self.cells.columns.isin(self.typed)]
        return Readings.of(pd.Series(pd.unique(written.to_numpy().ravel()), dtype=object)).mark

    def _require_saved(self, column: str) -> None:
        if (unsaved := self.cells[column] == UNSAVED).any():
            cell = f"{column} in {_place(unsaved.idxmax(), column)}"
            raise InputError(f"{self.title}: {cell} is a formula with no saved value; {SAVE_AGAIN}")


def _verdicts(cells: pd.Series) -> pd.Series:
    words = cells.str.lower()
    used = set(words) - set(BLANKS)
    return words.map(VERDICTS | (PAIRED if used >= set(PAIRED) else {}) | (GRADES if used == set(GRADES) else {}))


def _place(row: int | tuple[int, str], column: str) -> str:
    """In a matrix, the rows of the long table are known by their own row and column."""
    return f"row {row}" if not isinstance(row, tuple) else f"row {row[0]}" + f", column {row[1]}" * (column == SCORE)


def _flag(option: str, value: str | bool) -> str:
    return f"--{option.replace('_', '-')}" + ("" if value is True else f" {shlex.quote(str(value))}")
