"""Numbers as people write them. Each cell is read strictly, once with a decimal point and once with a decimal comma."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

MARKS = "point", "comma"
_GROUPED, _PLAIN = r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d*)?", r"\d*(?:\.\d*)?(?:[eE][+-]?\d+)?"
_NUMBER = rf"[+-]?(?:{_GROUPED}|{_PLAIN})"
_SWAPPED = str.maketrans(".,", ",.")
_ORNAMENTS = r"^[$€£¥]\s*|\s*[$€£¥%]$"
_FULL_WIDTH = {
    wide: unicodedata.normalize("NFKC", chr(wide)) for wide in [*range(0xFF01, 0xFF5F), *range(0xFFE0, 0xFFE7)]
}


class Readings(NamedTuple):
    """NaN where a cell is no number. One that ends in % is divided by 100."""

    point: pd.Series
    comma: pd.Series

    @classmethod
    def of(cls, cells: pd.Series, mark: str | None = None) -> "Readings":
        """If the decimal `mark` is known, both are that reading."""
        cells = narrowed(cells)
        text = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
        text = text.str.replace("(?<=\\d)[\\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\\d{3}\\b)", "", regex=True)
        written = {"point": text, "comma": text.str.translate(_SWAPPED)}
        read = {
            each: _floats(written[each]) / np.where(cells.str.endswith("%"), 100, 1)
            for each in ([mark] if mark else MARKS)
        }
        return cls(read[mark or "point"], read[mark or "comma"])

    @property
    def mark(self) -> str | None:
        """The decimal mark, if some cells show it and none shows the other."""
        shown = [
            mark for mark, own, other in zip(MARKS, self, self[::-1], strict=True) if (own.notna() & other.isna()).any()
        ]
        return shown[0] if len(shown) == 1 else None


def parse_numbers(cells: pd.Series, readings: Readings, table_mark: str | None, comma_separated: bool) -> pd.Series:
    """A column's numbers, with NaN for a cell such as 1.200 unless the table settles how to read it.

    To be over a thousand, it needs another cell in its column that groups thousands for sure. To be under two, it needs
    its mark to be decimal in its column; or elsewhere in the table, if nothing in the column looks large.
    """
    (point, comma), own_mark = readings, readings.mark
    mark, doubtful = own_mark or table_mark, point.notna() & comma.notna() & (point != comma)
    values, others = (comma, point) if mark == "comma" else (point, comma)
    if own_mark:
        may_be_large, may_be_small = (~doubtful & cells.str.contains(r"[.,]\d{3}[.,]")).any(), True
    else:
        has_hundreds = (~doubtful & values.between(100, 999)).any() and not (comma_separated and mark)
        looks_large = mark != "comma" and (has_hundreds or cells.str.contains("€|[$£¥]$").any())
        is_mixed = (point.isna() != comma.isna()).any()
        may_be_large, may_be_small = False, (mark or comma_separated) and not looks_large and not is_mixed
    return values.fillna(others).mask(
        doubtful & ~np.where(values.abs() > others.abs(), may_be_large, bool(may_be_small))
    )


def narrowed(cells: pd.Series) -> pd.Series:
    """With the full-width digits and signs of East Asian keyboards as the usual ones."""
    return cells.str.translate(_FULL_WIDTH)


def _floats(text: pd.Series) -> pd.Series:
    # Python's own conversion, since that of pandas can be off in the last digit.
    text = text.where(text.str.fullmatch(_NUMBER), "?").str.replace(",", "")
    values = text.where(pd.to_numeric(text, errors="coerce").notna(), "nan").map(float).astype(float)
    return values.where(np.isfinite(values))
