"""What runs spend before they stop."""

from typing import TYPE_CHECKING

import numpy as np

from cajax._base.errors import InputError
from cajax._base.types import Record
from cajax._base.writing import amount
from cajax._optimum.allocation import least_budget
from cajax._results.summary import mean_interval, quantile
from cajax.plot._canvas import LINES, axes_or_new, budget_axis, literal
from cajax.plot._series import Cell, Optima, Results, Series, looks, series_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_POINTS = 2000


def budgets(runs: Results, ax: "Axes | None" = None) -> "Axes":
    """The distribution of the budget: the share of runs that stopped within each sum, with the median in the legend.

    Censored runs keep a curve short of 1.

    Args:
        runs: results in any form.
        ax: where to draw.

    Returns:
        The axes.
    """
    found = series_of(runs)
    ax = axes_or_new(ax)
    for series, look in zip(found, looks([series.cell for series in found]), strict=True):
        spent = np.sort(np.where(series.censored, np.inf, series.budget))
        stopped = int(np.count_nonzero(~series.censored))
        shown = np.linspace(0, stopped - 1, min(stopped, MOST_POINTS)).astype(int)
        x, y = np.r_[spent[shown[:1]], spent[shown]], np.r_[0 * shown[:1], shown + 1] / max(len(spent), 1)
        if stopped < len(spent):
            x, y = np.r_[x, series.cap], np.r_[y, stopped / len(spent)]
        median = quantile(spent, 0.5)
        text = f"> {amount(series.cap)}" if median is None else amount(median)
        look["label"] += f": median {text}"
        ax.step(x, y, where="post", **look)
    ax.axhline(0.5, color="0.8", linewidth=0.8, zorder=0)
    budget_axis(ax)
    ax.set(ylabel="share of runs stopped", ylim=(0, 1.02))
    ax.legend(loc="upper left", fontsize="small")
    return ax


def budget_against_delta(results: Results, optimum: Optima = None, ax: "Axes | None" = None) -> "Axes":
    """The mean budget against log(1 / delta), with 95% intervals, and the least that a guarantee can cost.

        mean budget >= kl(delta, 1 - delta) / optimal rate

    An optimal rule's line ends up parallel to that bound. Where several answers are right, the bound holds only in
    the limit. A triangle marks a mean that is too low, because some runs were censored.

    Args:
        results: runs at several deltas, in any form.
        optimum: an `Allocation`, or one for each problem's name. By default it is solved from the results.
        ax: where to draw.

    Returns:
        The axes.
    """
    lines: dict[Cell, list[tuple[float, Series]]] = {}
    for series in series_of(results):
        if series.cell.delta is not None and len(series.budget):
            lines.setdefault(series.cell._replace(delta=None), []).append((-np.log(series.cell.delta), series))
    if not lines:
        raise InputError("none of these results has a stopping rule with a delta")
    ax = axes_or_new(ax)
    for points, look in zip(lines.values(), looks(list(lines)), strict=True):
        _draw_means(ax, sorted(points, key=lambda point: point[0]), look)

    everything = [point for points in lines.values() for point in points]
    x = np.linspace(min(x for x, _ in everything), max(x for x, _ in everything), 100)
    if any(series.censored.any() for _, series in everything):
        ax.scatter([], [], marker="^", color="0.4", label="too low: some runs hit the cap")
    problems = {series.cell.problem: series for _, series in everything}
    for number, (name, series) in enumerate(problems.items()):
        if (best := series.optimum(optimum)) is not None:
            label = literal(f"{name}, " * (len(problems) > 1) + "lower bound")
            look = {"linestyle": LINES[(number + 1) % len(LINES)], "marker": "_" if x[0] == x[-1] else ""}
            least = least_budget(np.exp(-x), float(best.rate_upper))
            ax.plot(x, least, color="black", linewidth=1, label=label, **look)
    ax.set(xlabel="log(1 / delta)", ylabel="mean budget", ylim=(0, None))
    ax.legend(fontsize="small")
    return ax


def _draw_means(ax: "Axes", points: list[tuple[float, Series]], look: Record) -> None:
    x, means = np.array([(x, series.budget.mean()) for x, series in points]).T
    low, high = np.array([mean_interval(series.budget) for _, series in points], float).T
    censored = np.array([series.censored.any() for _, series in points])
    (line,) = ax.plot(x, means, marker="o", markersize=3, **look)
    ax.vlines(x, low, high, color=line.get_color())
    ax.scatter(x[censored], means[censored], marker="^", color=line.get_color())
