"""Comparing the rules of a sweep."""

import numpy as np
import pandas as pd

from cajax._base.checks import known_keys
from cajax._results.summary import mean_interval, quantile

SETTING = ["problem", "stop", "delta"]


def compare(table: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """A row for each cell of a sweep's table, with its mean budget less the `baseline` rule's.

    Replicates with one number share their random numbers, so the difference is paired; `low` and `high` are
    its 95% interval. Censored runs count at what they spent, and pairs with a failed run are left out.
    The baseline is the first rule unless one is named.
    """
    baseline = table["rule"].iloc[0] if baseline is None else baseline
    known_keys("baseline", [baseline], list(table["rule"].unique()))
    rows = []
    for setting, group in table.groupby(SETTING, sort=False, dropna=False):
        sound = group.assign(budget=group["budget"].where(group["status"] != "failed"))
        budgets = sound.pivot(index="replicate", columns="rule", values="budget")
        for rule, runs in sound.groupby("rule", sort=False):
            differences = (budgets[rule] - budgets[baseline]).dropna()
            to_stop = runs["budget"].mask(runs["status"] == "censored", np.inf).dropna()
            low, high = mean_interval(differences.to_numpy())
            rows.append(
                dict(zip(SETTING, setting, strict=True))
                | {"rule": rule, "median_budget": quantile(np.sort(to_stop), 0.5), "mean_budget": runs["budget"].mean()}
                | {f"{status}_share": (runs["status"] == status).mean() for status in ("censored", "failed")}
                | {"error_share": ((runs["status"] == "stopped") & ~runs["correct"]).mean()}
                | {"difference": differences.mean(), "low": low, "high": high}
            )
    return pd.DataFrame(rows)
