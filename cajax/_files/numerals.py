"""Numbers as people write them. Each cell is read strictly, once with a decimal point and once with a decimal comma."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd
from babel import Locale, numbers

MARKS = {"point": "en", "comma": "de"}  # each decimal mark, and a locale that has it
CURRENCY = "[$€£¥]"
_ORNAMENTS = rf"^{CURRENCY}\s*|^\+|\s*(?:{CURRENCY}|%)$"
_SPACED_THOUSANDS = "(?<=\\d)[\\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\\d{3}\\b)"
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
        text = narrowed(cells).str.replace(f"{_ORNAMENTS}|{_SPACED_THOUSANDS}", "", regex=True)
        text, scale = text.str.replace("\N{MINUS SIGN}", "-"), np.where(are_percentages(cells), 100, 1)
        read = {each: _parsed(text, Locale(MARKS[each])) / scale for each in ([mark] if mark else MARKS)}
        return cls(read[mark or "point"], read[mark or "comma"])

    @property
    def mark(self) -> str | None:
        """The decimal mark, if some cells show it and none shows the other."""
        point, comma = ((own.notna() & other.isna()).any() for own, other in (self, self[::-1]))
        return None if point == comma else "point" if point else "comma"

    def settled(self, cells: pd.Series, table_mark: str | None, comma_separated: bool) -> pd.Series:
        """A column's numbers, with NaN for a cell such as 1.200 unless the table settles how to read it.

        To be over a thousand, it needs another cell in its column that groups thousands for sure. To be under two, it
        needs its mark to be decimal in its column; or elsewhere in the table, if nothing in the column looks large.
        """
        (point, comma), mark = self, self.mark or table_mark
        doubtful = point.notna() & comma.notna() & (point != comma)
        values, others = (comma, point) if mark == "comma" else (point, comma)
        if self.mark:
            may_be_large, may_be_small = (~doubtful & cells.str.contains(r"[.,]\d{3}[.,]")).any(), True
        else:
            has_hundreds = (~doubtful & values.between(100, 999)).any() and not (comma_separated and mark)
            looks_large = mark != "comma" and (has_hundreds or cells.str.contains("€|[$£¥]$").any())
            is_mixed = (point.isna() != comma.isna()).any()
            may_be_large, may_be_small = False, bool(mark or comma_separated) and not looks_large and not is_mixed
        return values.fillna(others).mask(doubtful & ~np.where(values.abs() > others.abs(), may_be_large, may_be_small))


def narrowed(cells: pd.Series) -> pd.Series:
    """With the full-width digits and signs of East Asian keyboards as the usual ones."""
    return cells.str.translate(_FULL_WIDTH)


def are_percentages(cells: pd.Series) -> pd.Series:
    return cells.str.endswith(("%", "\N{FULLWIDTH PERCENT SIGN}"))


def _parsed(text: pd.Series, locale: Locale) -> pd.Series:
    def parse(cell: str) -> float:
        try:
            return float(numbers.parse_decimal(cell, locale, strict=True))
        except (ValueError, ArithmeticError):
            return np.nan

    # Babel is slow to refuse a cell, so it is spared those with a group of the wrong length.
    misgrouped = text.str.contains(rf"[{numbers.get_group_symbol(locale)}](?!\d{{3}}\b)")
    values = text.mask(misgrouped).map(parse, na_action="ignore").astype(float)
    return values.where(np.isfinite(values))
