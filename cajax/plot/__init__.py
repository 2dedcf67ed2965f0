"""Figures. Each draws on `ax` or on a new figure, and returns the axes.

The four figures of a paper take `results` in any of these forms:

- a `Runs`, a list of them, or a dictionary whose keys are to be their labels;
- a sweep's table, or any rows of it;
- the path of a sweep's folder, or of saved runs.

Labels name whatever differs between the results: the problem, the rule, the stop and delta.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import numpy as np
import scipy.special

from cajax._base.writing import amount
from cajax._errors import InputError
from cajax._optimum.allocation import Allocation, least_budget
from cajax._optimum.dynamics import Trajectory
from cajax._results.summary import LEVEL, mean_interval, quantile
from cajax._types import Record
from cajax.plot._canvas import COLOURS, LINES, axes_or_new, budget_axis, literal, new_panels, style
from cajax.plot._series import (
    Cell,
    ManyRuns,
    Optima,
    Paths,
    Results,
    Series,
    labels,
    looks,
    runs_of,
    series_of,
    series_with_curves,
    without_setting,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = [
    "allocation",
    "budget_against_delta",
    "budgets",
    "error_against_budget",
    "posterior_error",
    "shares_over_time",
    "simplex",
]

MOST_POINTS = 2000  # on a curve of budgets
MOST_PANELS = 24  # in one figure
MOST_ARMS = 20  # whose shares are drawn


def budgets(runs: Results, ax: "Axes | None" = None) -> "Axes":
    """The distribution of the budget: the share of runs that stopped within each sum, with the median in the legend.

    Censored runs keep a curve short of 1.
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


def shares_over_time(
    results: Results, optimum: Optima = None, ax: "Axes | Sequence[Axes] | None" = None, *, spend: bool = True
) -> "Axes | list[Axes]":
    """Each arm's mean share as the budget is spent, against its optimal share, which is dashed.

    There is a panel for each simulation, with its ten largest arms. A run that has ended keeps its last shares.

    Args:
        results: runs with checkpoints, in any form.
        optimum: an `Allocation`, or one for each problem's name. By default it is solved from the results.
        ax: one for each simulation. Several are returned as a list.
        spend: shares of the spend; otherwise, of the pulls.
    """
    found = series_with_curves(results)
    if ax is None and len(found) > MOST_PANELS:
        raise InputError(f"these results need {len(found)} panels; choose at most {MOST_PANELS} cells of the table")
    panels = new_panels(len(found)) if ax is None else list(np.ravel(np.array(ax, object)))
    if len(panels) != len(found):
        raise InputError(f"these results need {len(found)} axes, one for each simulation, and got {len(panels)}")
    for panel, series, label in zip(panels, found, labels([series.cell for series in found]), strict=True):
        _draw_shares(panel, series, series.optimum(optimum), spend)
        panel.set_title(literal(label), fontsize="medium")
    return panels[0] if len(panels) == 1 else panels


def _draw_shares(ax: "Axes", series: Series, optimum: Allocation | None, spend: bool) -> None:
    paths = cast(Paths, series.paths)
    shares = paths.pull_shares * (paths.costs[:, None] if spend else 1)
    shares /= shares.sum(-1, keepdims=True)
    read = np.isfinite(paths.budget).any(1)
    budgets = _typical_budgets(paths)
    means = np.array([shares[read, _nearest(paths, budget)[read]].mean(0) for budget in budgets])
    means = means.reshape(len(budgets), shares.shape[-1])
    best = None if optimum is None else np.asarray(optimum.spend_shares if spend else optimum.pull_shares)
    sizes = np.maximum(means[-1:].max(0, initial=0), 0 if best is None else best)
    for number, arm in enumerate(np.sort(np.argsort(-sizes)[:COLOURS])):
        name = str(arm) if series.names is None else series.names[arm]
        (line,) = ax.plot(budgets, means[:, arm], label=literal(name), **style(number))
        if best is not None:
            ax.axhline(best[arm], color=line.get_color(), linestyle="--", linewidth=1)
    budget_axis(ax)
    ax.set(ylabel=f"share of {'spend' if spend else 'pulls'}", ylim=(-0.02, 1.02))
    title = "arm" + " (dashed: optimum)" * (best is not None)
    ax.legend(title=title, fontsize="small", title_fontsize="small", ncols=3)


def error_against_budget(results: Results, ax: "Axes | None" = None) -> "Axes":
    """The share of wrong answers against the budget, with 95% Clopper-Pearson intervals.

    With checkpoints, it is of the answer that each run would give at the checkpoint nearest to that spend, or of its
    final one if it has ended by then. Without them, each simulation is one point, at its mean budget, and those that
    differ only in their cap or `horizon` are joined: that is the figure for fixed-budget rules. Where no answer was
    wrong, the logarithmic axis shows only the interval.
    """
    lines: dict[tuple[Cell, int], list[tuple[float, int, int]]] = {}
    for number, series in enumerate(series_of(results, with_curves=True)):
        if series.paths is None or series.paths.correct is None:
            cell = series.cell._replace(rule=without_setting(series.cell.rule, r"horizon=\d+"))
            point = series.budget.mean(), int((~series.correct).sum()), len(series.correct)
            lines.setdefault((cell, -1), []).append(point)
        else:
            lines[series.cell, number] = [_errors_at(series, budget) for budget in _typical_budgets(series.paths)]
    ax, most_runs = axes_or_new(ax), 1
    for points, look in zip(lines.values(), looks([cell for cell, _ in lines]), strict=True):
        budgets, wrong, runs = np.array(sorted(points)).reshape(-1, 3).T
        shares = np.where(wrong > 0, wrong / np.maximum(runs, 1), np.nan)
        (line,) = ax.plot(budgets, shares, marker="o", markersize=3, **look)
        ax.fill_between(budgets, *_interval(wrong, runs), color=line.get_color(), alpha=0.15, linewidth=0)
        most_runs = runs.max(initial=most_runs)
    budget_axis(ax)
    ax.set(ylim=(0.5 / most_runs, 1), yscale="log", ylabel="share of wrong answers")
    ax.legend(fontsize="small")
    return ax


def _errors_at(series: Series, budget: float) -> tuple[float, int, int]:
    paths = cast(Paths, series.paths)
    then = cast(np.ndarray, paths.correct)[np.arange(len(series.budget)), _nearest(paths, budget)]
    correct = np.where(series.budget <= budget, series.correct, then)
    return budget, int((~correct).sum()), len(correct)


def _interval(events: np.ndarray, trials: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    low = scipy.special.betaincinv(events, trials - events + 1, (1 - LEVEL) / 2)
    high = scipy.special.betaincinv(events + 1, trials - events, (1 + LEVEL) / 2)
    return np.where(events > 0, low, 0), np.where(events < trials, high, 1)


def _typical_budgets(paths: Paths) -> np.ndarray:
    """The median spend at each checkpoint that some run reached."""
    return np.unique(np.nanmedian(paths.budget[:, np.isfinite(paths.budget).any(0)], axis=0))


def _nearest(paths: Paths, budget: float) -> np.ndarray:
    """For each replicate, the checkpoint at which its spend was nearest to this, in ratio."""
    return np.nan_to_num(np.abs(np.log(paths.budget / budget)), nan=np.inf).argmin(1)


def posterior_error(runs: ManyRuns, optimum: Allocation | None = None, ax: "Axes | None" = None) -> "Axes":
    """The median and quartiles of the log posterior error against the budget.

    A curve ends once any of its replicates has, since those that remain are no fair sample.

    Args:
        runs: one `Runs` with checkpoints, or several.
        optimum: if given, a line shows its slope, which is minus the optimal rate.
    """
    listed, widest = runs_of(runs), 0.0
    names = labels([series.cell for series in series_with_curves(runs)])
    ax = axes_or_new(ax)
    for one, label in zip(listed, names, strict=True):
        assert one.curves is not None
        sound = one.status != "failed"
        whole = np.isfinite(one.curves.budget[sound]).all(0)
        x = np.median(one.curves.budget[sound][:, whole], axis=0)
        low, middle, high = np.quantile(one.curves.log_posterior_error[sound][:, whole], [0.25, 0.5, 0.75], axis=0)
        (line,) = ax.plot(x, middle, label=literal(label))
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        widest = x.max(initial=widest)
    if optimum is not None:
        ax.plot([0, widest], [0, -float(optimum.rate) * widest], "k--", linewidth=1, label="optimal slope")
    ax.set(xlabel="budget", ylabel="log posterior error")
    ax.legend(fontsize="small")
    return ax


def allocation(
    runs: ManyRuns, optimum: Allocation | None = None, ax: "Axes | None" = None, *, spend: bool = True
) -> "Axes":
    """Bars of the mean final shares, for the 20 largest arms.

    Args:
        runs: one `Runs`, or several on one problem.
        optimum: if given, its shares are marked.
        spend: shares of the spend; otherwise, of the pulls.
    """
    runs, names = runs_of(runs), labels([series.cell for series in series_of(runs)])
    ax, key = axes_or_new(ax), "spend_shares" if spend else "pull_shares"
    shares = np.array([getattr(one.summary(), key) for one in runs])
    best = np.zeros(shares.shape[1]) if optimum is None else np.asarray(getattr(optimum, key))
    arms = np.sort(np.argsort(-np.maximum(shares.max(0), best))[:MOST_ARMS])
    rows, height = np.arange(len(arms)), 0.8 / len(runs)
    for i, name in enumerate(names):
        ax.barh(rows - 0.4 + (i + 0.5) * height, shares[i, arms], height, label=literal(name))
    if optimum is not None:
        ax.vlines(best[arms], rows - 0.45, rows + 0.45, color="black", label="optimum", clip_on=False)
    ax.set_yticks(rows, [literal(runs[0].names[arm]) for arm in arms])
    left_out = f" ({len(arms)} largest of {len(best):,} arms)" if len(arms) < len(best) else ""
    ax.set(xlabel=f"share of {'spend' if spend else 'pulls'}{left_out}", ylabel="arm", ylim=(len(arms) - 0.5, -0.5))
    ax.legend(fontsize="small")
    return ax


def simplex(
    paths: Trajectory | Sequence[Trajectory], optimum: Allocation | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Trajectories of the spend shares, each from a dot. Past three arms, the last corner is all but the two largest.

    Args:
        paths: what `dynamics` gives, or several of that.
        optimum: if given, a star marks it.
    """
    ax, paths = axes_or_new(ax), [paths] if isinstance(paths, Trajectory) else paths
    names, corners = paths[0].names, np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    order = np.arange(len(names)) if len(names) <= 3 else np.argsort(-paths[0].spend_shares[-1])
    places = corners[np.minimum(np.argsort(order), 2)]
    texts = [f"arm {names[arm]}" for arm in order[: 3 if len(names) == 3 else 2]]
    ax.plot(*corners[[0, 1, 2, 0]].T, color="0.6", linewidth=1)
    for corner, text in zip(corners, [*texts, "the others" * (len(names) > 3)], strict=False):
        ax.annotate(literal(text), corner, (0, 6 if corner[1] else -14), textcoords="offset points", ha="center")
    for path in paths:
        ax.plot(*(path.spend_shares @ places).T, marker="o", markevery=[0], markersize=4)
    if optimum is not None:
        ax.plot(*np.asarray(optimum.spend_shares) @ places, "k*", markersize=11, label="optimum")
        ax.legend(fontsize="small")
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.95))
    ax.set_axis_off()
    return ax
