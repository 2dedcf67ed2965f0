"""Comparing the rules of a sweep, and a paper's table and figure of that."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd
from tabulate import tabulate

from cajax._base.checks import known_keys
from cajax._base.tracing import changed
from cajax._base.writing import amount, as_csv, atomically
from cajax._compiler.host import each_on_host
from cajax._optimum.allocation import Allocation, least_budget, optimal_allocation, solve
from cajax._problem.instance import Instance
from cajax._problem.problem import Problem, priced, unnamed
from cajax._problem.random_instance import RandomInstance
from cajax._results.summary import mean_interval, quantile
from cajax._types import PerArm, Scalar, Theta
from cajax.plot import budget_against_delta
from cajax.plot._canvas import literal, new_panels

SETTING = ["problem", "stop", "delta"]
TOLERANCE = 1e-3  # of each optimal rate; the bound uses its upper end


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


def optima_of(problems: Mapping[str, Instance | RandomInstance], seed: int, replicates: int) -> dict[str, Allocation]:
    """A random instance's has the `rate_upper` that gives the mean of its replicates' bounds. A pool has none."""
    optima = {}
    for name, instance in problems.items():
        if isinstance(instance, RandomInstance):
            truths = instance.truths(seed, np.arange(replicates))
            rates = _upper_rates(unnamed(instance.problem), (truths.theta, truths.costs))
            first = optimal_allocation(instance.instance(seed, 0), TOLERANCE)
            optima[str(name)] = changed(first, rate_upper=1 / np.mean(1 / rates))
        elif instance.recorded is None:
            optima[str(name)] = optimal_allocation(instance, TOLERANCE)
    return optima


@each_on_host
def _upper_rates(problem: Problem, truth: tuple[Theta, PerArm]) -> Scalar:
    return solve(priced(problem, truth[1]), truth[0], TOLERANCE).rate_upper


def write_report(table: pd.DataFrame, optima: Mapping[str, Allocation], folder: Path) -> pd.DataFrame:
    comparison = compare(table)
    rates = comparison["problem"].map({name: float(best.rate_upper) for name, best in optima.items()})
    comparison["lower_bound"] = least_budget(comparison["delta"].to_numpy(float), rates.to_numpy(float))
    comparison["over_bound"] = comparison["mean_budget"] / comparison["lower_bound"]
    texts = {"table.tex": _latex(comparison), "table.csv": as_csv(list(comparison), comparison.itertuples(index=False))}
    for name, text in texts.items():
        with atomically(folder / name) as file:
            file.write(text.encode())
    if table["delta"].notna().any():
        _draw(table, optima, folder / "figure.pdf")
    return comparison


def _latex(comparison: pd.DataFrame) -> str:
    """A `tabular` for the package booktabs. A mean that censored runs leave too low is marked with >."""

    def number(value: float, censored: float = 0) -> str:
        return "" if pd.isna(value) else "> " * bool(censored) + amount(value, 3)

    rows = [
        {"problem": row.problem, "stop": row.stop, "delta": number(row.delta), "rule": row.rule}
        | {"median budget": number(row.median_budget), "mean budget": number(row.mean_budget, row.censored_share)}
        | {"over the bound": number(row.over_bound, row.censored_share), "wrong": f"{row.error_share:.1%}"}
        for row in comparison.itertuples()
    ]
    sides = ["left"] * 4 + ["right"] * 4
    return tabulate(rows, "keys", "latex_booktabs", disable_numparse=True, colalign=sides) + "\n"


def _draw(table: pd.DataFrame, optima: Mapping[str, Allocation], path: Path) -> None:
    import matplotlib.pyplot as plt

    problems = table.groupby("problem", sort=False)
    panels = new_panels(len(problems))
    for panel, (name, rows) in zip(panels, problems, strict=True):
        budget_against_delta(rows, optima, panel).set_title(literal(str(name)), fontsize="medium")
    with atomically(path) as file:
        plt.savefig(file, format="pdf")
    plt.close()
