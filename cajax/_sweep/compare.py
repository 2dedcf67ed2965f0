"""Comparing the rules of a sweep."""

import numpy as np
import pandas as pd

from cajax._base.checks import known_keys
from cajax._results.summary import mean_interval, quantile

SETTING = ["problem", "stop", "delta"]


def compare(table: pd.DataFrame, baseline: str | None = None) -> pd.DataFrame:
    """Compare each rule of a sweep with a baseline.

    Replicates with one number share their random numbers, so differences are paired. Censored runs count at what they
    spent, and pairs with a failed run are left out.

    Args:
        table: what `Sweep.run` gives.
        baseline: a rule's name; by default, the first.

    Returns:
        A row for each cell, with its median and mean budget, and its shares of censored, failed and wrong runs.
            `difference` is its mean budget less the baseline's, and `low` and `high` are a 95% interval for that.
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
