"""Numbers as people write them. In 1.200 and 1,200 the mark may be decimal or may group thousands."""

import unicodedata
from typing import NamedTuple

import numpy as np
import pandas as pd

_ORNAMENTS = r"^[$€£¥]\s*|\s*[$€£¥%]$"
_CONTINENTAL_MONEY = r"€|[$£¥]$"
_DECIMAL_COMMA = r"[+-]?(\d*,(\d{1,2}|\d{4,})|(0|\d{4,}),\d+|[\d.]+\.\d{3},\d+|\d,\d+[eE][+-]?\d+)"
_DECIMAL_POINT = r"[+-]?((\d*\.(\d{1,2}|\d{4,})|(0|\d{4,})\.\d+)([eE][+-]?\d+)?|\d\.\d+[eE][+-]?\d+)"
_LEADING = r"[+-]?[1-9]\d{0,2}"
_GROUPED_BY_COMMAS = _LEADING + r"((,\d{3})+\.\d+|(,\d{3}){2,})"
_GROUPED_BY_POINTS = _LEADING + r"(\.\d{3}){2,}"
_DOUBTFUL_COMMA = _LEADING + r",\d{3}"
_DOUBTFUL_POINT = _LEADING + r"\.\d{3}"
_FULL_WIDTH = {
    wide: unicodedata.normalize("NFKC", chr(wide)) for wide in [*range(0xFF01, 0xFF5F), *range(0xFFE0, 0xFFE7)]
}


class Habits(NamedTuple):
    """What a whole table shows of how its numbers are written."""

    decimal_commas: bool
    decimal_points: bool
    comma_separated: bool

    @classmethod
    def of(cls, cells: pd.Series, comma_separated: bool) -> "Habits":
        text = _bare(cells)
        return cls(_any(text, _DECIMAL_COMMA), _any(text, _DECIMAL_POINT), comma_separated)


def parse_numbers(cells: pd.Series, habits: Habits, typed: bool) -> pd.Series:
    """A column's numbers, with NaN for other cells and for doubtful ones. One that ends in % is divided by 100.

    If it is `typed`, its points are known to be decimal.
    """
    text = _bare(cells)
    grouped = text.str.fullmatch(_GROUPED_BY_COMMAS)
    if _any(text, _DECIMAL_COMMA):
        # Here a point may only group thousands; anywhere else, the column would be of two minds.
        clear = text.str.fullmatch(_DECIMAL_COMMA) | text.str.fullmatch(_GROUPED_BY_POINTS)
        text = _from_decimal_commas(text.where(clear | ~text.str.contains(".", regex=False), "?"))
    elif grouped.any():
        text = text.mask(grouped | text.str.fullmatch(_DOUBTFUL_COMMA), text.str.replace(",", ""))
    elif not _any(text, _DECIMAL_POINT):
        text = _without_doubts(cells, text, habits, typed)
    return _floats(text) / np.where(cells.str.endswith("%"), 100, 1)


def count_readings(cells: pd.Series, typed: bool) -> tuple[pd.Series, pd.Series]:
    """A column of counts, if every doubtful mark groups thousands; and if every one is decimal."""
    text = _bare(cells).mask(cells.str.endswith("%"), "?")
    doubtful = text.str.fullmatch(_DOUBTFUL_COMMA) | (text.str.fullmatch(_DOUBTFUL_POINT) & (not typed))
    grouped = doubtful | text.str.fullmatch(_LEADING + r"((,\d{3}){2,}|(\.\d{3}){2,})")
    large = _floats(text.mask(grouped, text.str.replace("[.,]", "", regex=True)).str.replace(",", "."))
    return large, large.mask(doubtful, large / 1000)


def _without_doubts(cells: pd.Series, text: pd.Series, habits: Habits, typed: bool) -> pd.Series:
    """A column that shows no decimal mark of its own, with ? for what the rest of the table does not settle."""
    points, commas = text.str.fullmatch(_DOUBTFUL_POINT), text.str.fullmatch(_DOUBTFUL_COMMA)
    if (grouped := text.str.fullmatch(_GROUPED_BY_POINTS)).any():
        return text.mask(grouped | points, text.str.replace(".", ""))
    if habits.decimal_commas and not habits.decimal_points:
        text = text.mask(commas, _from_decimal_commas(text))
    if typed or not points.any():
        return text
    if habits.decimal_commas or commas.any() or cells.str.contains(_CONTINENTAL_MONEY).any():
        decimal = False
    elif habits.comma_separated:
        decimal = habits.decimal_points or not _any(text, r"[+-]?\d{3}")  # beside 980, 1.020 may well be larger
    else:
        decimal = habits.decimal_points and not _any(text, r"[+-]?\d{2,3}")
    return text if decimal else text.mask(points, "?")


def narrowed(cells: pd.Series) -> pd.Series:
    """With the full-width digits and signs of East Asian keyboards as the usual ones."""
    return cells.str.translate(_FULL_WIDTH)


def _bare(cells: pd.Series) -> pd.Series:
    """Without signs of currency or percentage, and without the spaces and apostrophes that group thousands."""
    text = cells.str.replace(_ORNAMENTS, "", regex=True).str.replace("\N{MINUS SIGN}", "-")
    return text.str.replace("(?<=\\d)[\\s'\N{RIGHT SINGLE QUOTATION MARK}](?=\\d{3}\\b)", "", regex=True)


def _any(text: pd.Series, pattern: str) -> bool:
    return bool(text.str.fullmatch(pattern).any())


def _from_decimal_commas(text: pd.Series) -> pd.Series:
    return text.str.replace(".", "").str.replace(",", ".")


def _floats(text: pd.Series) -> pd.Series:
    # Python's own conversion, since that of pandas can be off in the last digit.
    values = text.where(pd.to_numeric(text, errors="coerce").notna(), "nan").map(float).astype(float)
    return values.where(np.isfinite(values))
