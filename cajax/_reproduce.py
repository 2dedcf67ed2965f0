"""The paper's figures. Each is a function that draws on a Matplotlib figure and returns its table."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from cajax import instances, kernels, plot
from cajax._base.parts import configure
from cajax._compiler.host import on_host
from cajax._files.loading import load_instance
from cajax._learning.rules import PAN, RULES, TTTS, CostBlind, Uniform
from cajax._learning.stops import FixedBudget, PosteriorOracle
from cajax._optimum.allocation import optimal_allocation
from cajax._problem.instance import Instance
from cajax._simulation.simulate import simulate
from cajax._types import Numbers

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TARGETS = 1e-2, 1e-3  # the paper states the second, but its medians are those of the first
CAP = 1e6
_least_rate = on_host(kernels.glr)


@dataclasses.dataclass(frozen=True)
class Panel:
    """An instance, and the median budget that the paper reports for each rule."""

    problem: str
    medians: dict[str, float]


HARD = Panel(
    "paper-hard",
    {"pan": 27_700, "track-and-stop-paper": 33_200, "lingape": 88_500, "od-linbai": 108_000, "uniform": 144_000},
)
EQUAL = Panel("paper-equal-costs", {"pan": 460, "track-and-stop-paper": 450, "lingape": 595})
TRAP = Panel("paper-cost-trap", {"pan": 12_500, "track-and-stop-paper": 11_000, "lingape": 34_200})


def medians(
    panels: Sequence[Panel], figure: "Figure", targets: Sequence[float] = TARGETS, replicates: int = 1000, seed: int = 0
) -> pd.DataFrame:
    """A row of panels for each target, and our medians beside the paper's."""
    stops = [PosteriorOracle(target) for target in targets]
    figure.set_size_inches(6.4 * len(panels), 4 * len(stops))
    rows: dict[tuple[str, str], dict[str, float | None]] = {}
    for stop, axes in zip(stops, figure.subplots(len(stops), len(panels), squeeze=False), strict=True):
        for panel, ax in zip(panels, axes, strict=True):
            instance, results = load_instance(panel.problem), []
            for rule_name, published in panel.medians.items():
                rule = configure("rule", RULES, rule_name, delta=stop.delta)
                runs = simulate(instance, rule, stop, replicates=replicates, max_budget=CAP, seed=seed)
                results.append(dataclasses.replace(runs, rule=rule_name))
                summary = runs.summary()
                row = rows.setdefault((panel.problem, rule_name), {"paper": published})
                values = summary.median_budget, *summary.median_interval
                row |= {f"{key} {stop.delta:g}": x for key, x in zip(("median", "low", "high"), values, strict=True)}
            plot.budgets(results, ax).set_title(f"{panel.problem}: posterior error at most {stop.delta:g}")
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis(["problem", "rule"])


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


FIGURES: dict[str, Callable[..., pd.DataFrame]] = {
    "figure-1": functools.partial(medians, [HARD]),
    "figure-2": functools.partial(medians, [EQUAL, TRAP]),
    "figure-2-left": functools.partial(medians, [EQUAL]),
    "figure-2-right": functools.partial(medians, [TRAP]),
    "f1": uniform_loss,
    "f2": top_two_loss,
    "theorems": exponents,
}
