"""The periods of a recorded table, within which no mean moves."""

import pandas as pd
from scipy import special

from cajax._base.errors import InputError
from cajax._files.headers import key
from cajax._files.sheets import Sheet

MOST_PERIODS = 5000
HEADINGS = "day", "date", "week", "month", "timestamp"  # these stand for `period`
NO_PERIODS = "cost", "question", "epoch", "weight", "metric", "filter", "fidelity"
BY_CHANCE = 1e-6  # that arms which had constant shares of the traffic look as if they had not


def periods_of(sheet: Sheet, name: str) -> pd.Series:
    """Each row's; all blank if there is no such column."""
    if (column := sheet.column("period") or sheet.find(*HEADINGS)) is None:
        return pd.Series("", sheet.cells.index)
    sheet.complain(sheet.is_blank(column), f"{column} is blank; fill it or delete the row", name)
    sheet.complain(sheet.is_summary(column), "this looks like a summary of other rows; delete it", column)
    if (periods := _days(sheet.cells[column])).nunique() > MOST_PERIODS:
        advice = "add a column period, such as the day, within which no mean moves"
        raise InputError(f"{sheet.title}: {column} has over {MOST_PERIODS:,} different values; {advice}")
    return periods


def unnamed_periods(sheet: Sheet, arms: pd.Series, trials: pd.Series) -> str | None:
    """An unused column across which the arms' shares differ. To pool its rows could name the worse arm."""
    for column in (each for each in sheet.unused if key(each) not in NO_PERIODS and not key(each).startswith("reward")):
        if not 1 < (values := _days(sheet.cells[column])).nunique() <= MOST_PERIODS:
            continue
        table = trials.groupby([values, arms]).sum().unstack(fill_value=0).to_numpy()
        expected = table.sum(1, keepdims=True) * table.sum(0) / table.sum()
        freedom = (table.shape[0] - 1) * (table.shape[1] - 1)
        is_shared = 2 * table[(table > 0).sum(1) > 1].sum() > table.sum()  # unlike an arm's own price or description
        if is_shared and special.chdtrc(freedom, ((table - expected) ** 2 / expected).sum()) < BY_CHANCE:
            return column
    return None


def _days(cells: pd.Series) -> pd.Series:
    """A date with a time of day stands for its day."""
    return cells.str.replace(r"[T ]\d+:\d\d.*", "", regex=True)
