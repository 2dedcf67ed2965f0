"""The paper's theory at work: Appendices F.1 and F.2, and Theorems 1 and 2."""

from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cajax import instances, kernels, plot
from cajax._base.types import Numbers
from cajax._compiler.host import on_host
from cajax._learning.rules import PAN, TTTS, CostBlind, Uniform
from cajax._learning.stops import FixedBudget
from cajax._optimum.allocation import optimal_allocation
from cajax._problem.instance import Instance
from cajax._simulation.simulate import simulate

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_least_rate = on_host(kernels.glr)


def _value(instance: Instance, pull_shares: Numbers | list[float]) -> float:
    weights = np.asarray(pull_shares) / np.dot(pull_shares, instance.truth.costs)
    return float(_least_rate(instance.problem, instance.theta, weights))


def uniform_loss(figure: "Figure") -> pd.DataFrame:
    """F.1: the optimal rate over uniform's grows with the number of arms."""
    rows = {}
    for arms in (2, 4, 8, 16, 32, 64, 128):
        instance = instances.paper_f1(arms)
        best, uniform = float(optimal_allocation(instance).rate), _value(instance, np.ones(arms))
        closed_form = arms / 4 * (2 + (arms - 2) / 4) / (1 + (arms - 2) / 4)
        rows[arms] = {"optimal rate": best, "uniform rate": uniform, "ratio": best / uniform, "paper": closed_form}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("arms")
    ax = figure.subplots()
    ax.plot(table["paper"], color="0.4", label="the paper's closed form")
    ax.plot(table["ratio"], "o", label="computed")
    ax.set(xlabel="arms", ylabel="optimal rate / uniform's rate", title="Appendix F.1: uniform's loss grows with K")
    ax.legend()
    return table


def top_two_loss(figure: "Figure", replicates: int = 100, seed: int = 0) -> pd.DataFrame:
    """F.2: a fixed beta stays at 1/8 however informative the two worst arms become."""
    rules, rows = (TTTS(), TTTS(beta="ids"), PAN()), {}
    for length in (2, 3, 5, 7, 10):
        instance = instances.paper_f2(length)
        best = optimal_allocation(instance)
        runs = [simulate(instance, r, FixedBudget(), replicates=replicates, max_budget=5e4, seed=seed) for r in rules]
        rows[length] = {each.rule: _value(instance, each.summary().pull_shares) for each in runs}
        rows[length] |= {"optimum": float(best.rate), "paper's bound": length**4 / (8 * length * (length + 1) + 4)}
    table = pd.DataFrame.from_dict(rows, orient="index").rename_axis("length")
    figure.set_size_inches(11, 4)
    left, right = figure.subplots(1, 2)
    for column, style in zip(table, ("o-", "s-", "^-", "k--", "k:"), strict=True):
        left.plot(table[column], style, label=column)
    left.set(xlabel="length of the two worst arms", ylabel="rate after 50,000 pulls", title="Appendix F.2")
    left.legend(fontsize="small")
    plot.allocation(runs, best, right, spend=False).set_title(f"length {length}")
    return table


def exponents(figure: "Figure", replicates: int = 100, seed: int = 0) -> pd.DataFrame:
    """Theorems 1 and 2: no rule's exponent ends above the optimal rate, and PAN's reaches it."""
    figure.set_size_inches(11, 4)
    rows = {}
    for ax, name, budget in zip(figure.subplots(1, 2), ("paper-cost-trap", "kanarios"), (3e6, 3e4), strict=True):
        instance = instances.BY_NAME[name]()
        best = optimal_allocation(instance)
        for rule in (PAN(), CostBlind(PAN()), Uniform()):
            runs = simulate(
                instance, rule, FixedBudget(), replicates=replicates, max_budget=budget, seed=seed, checkpoints=100
            )
            assert runs.curves is not None
            whole = np.isfinite(runs.curves.budget).all(0)
            spent = np.median(runs.curves.budget[:, whole], axis=0)
            exponent = np.median((-runs.curves.log_posterior_error / runs.curves.budget)[:, whole], axis=0)
            shown = spent > 0.3 / best.rate
            ax.plot(spent[shown], exponent[shown] / best.rate, label=runs.rule)
            rows[name, runs.rule] = {"budget": spent[-1], "exponent": exponent[-1], "optimal rate": float(best.rate)}
        ax.axhline(1, color="black", linestyle="--", linewidth=1, label="optimal rate")
        ax.set(xscale="log", xlabel="budget", ylabel="-log posterior error / budget, over the optimal rate")
        ax.set(title=name, ylim=(0, 2))
        ax.legend(fontsize="small")
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["problem", "rule"])
