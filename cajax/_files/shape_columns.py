"""The columns of a table that say how its arms' means are related."""

import numpy as np
import pandas as pd

from cajax._base.labels import likeness
from cajax._errors import InputError
from cajax._files.sheets import Sheet
from cajax._types import Record


def for_each_arm(sheet: Sheet, heading: str, arms: pd.Series, scale: float) -> np.ndarray:
    """A column that has one number for all of an arm's rows, over the scale unless it ends in %."""
    column = sheet.require(heading)
    values = sheet.numbers(column) / np.where(sheet.is_percentage(column), 1, scale)
    by_arm = values.groupby(arms, sort=False)
    sheet.complain(sheet.is_blank(column), f"{column} is blank; fill it in every row", column)
    sheet.complain(by_arm.transform("nunique") > 1, f"{column} differs between the rows of one arm", column)
    return by_arm.first().to_numpy()


def by_option(table: Record, sheet: Sheet, name: str, arms: pd.Series) -> Record:
    """A problem's keys with a row for each option, and a column for each fidelity, the most biased first."""
    first = arms.index[~arms.duplicated()]
    options, fidelities = sheet.names(name)[first], sheet.names(sheet.require("fidelity"))[first]
    bounds = pd.Series(table["bias_bounds"], first).groupby(fidelities, sort=False)
    if (uneven := bounds.nunique() > 1).any():
        raise InputError(f"fidelity {uneven.idxmax()!r} has several bias bounds; give all its rows the largest")
    bounds = bounds.first().sort_values(ascending=False, kind="stable")
    if (bounds == 0).sum() != 1:
        fault = f"just one fidelity must have a bias bound of 0, as the truth, and {(bounds == 0).sum()} do"
        raise InputError(fault + likeness(bounds.index))
    places = pd.Series(range(len(first)), [options, fidelities]).unstack().loc[options.unique(), bounds.index]
    if len(holes := np.argwhere(places.isna().to_numpy())):
        hole = f"{places.index[holes[0, 0]]!r} has no row at fidelity {places.columns[holes[0, 1]]!r}"
        alike = likeness(places.index) or likeness(places.columns)
        raise InputError(f"{hole}; every option needs every fidelity{alike}")
    by_arm = [key for key in ("means", "costs", "variances") if np.ndim(table.get(key, 0))]
    cells = {key: table[key][places.to_numpy(int)] for key in by_arm}
    labels = {"names": list(places.index), "fidelities": list(bounds.index)}
    return table | cells | labels | {"bias_bounds": bounds.to_numpy()}
