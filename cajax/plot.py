"""Plots. Each takes one result or several, draws on `ax` or on a new figure, and returns the axes."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cajax._base.checks import InputError
from cajax._base.writing import amount
from cajax._optimum.allocation import Allocation
from cajax._optimum.dynamics import Trajectory
from cajax._results.runs import Runs
from cajax._results.summary import quantile

if TYPE_CHECKING:
    from matplotlib.axes import Axes

__all__ = ["allocation", "budgets", "posterior_error", "simplex"]

MOST_ARMS = 20
MOST_POINTS = 2000


def budgets(runs: Runs | Sequence[Runs], ax: "Axes | None" = None) -> "Axes":
    """The share of runs that stopped within each budget. Censored runs keep a curve short of 1."""
    ax = _axes(ax)
    for one in _several(runs):
        spent = one.budget_to_stop
        stopped = np.flatnonzero(np.isfinite(spent))
        shown = stopped[np.linspace(0, len(stopped) - 1, min(len(stopped), MOST_POINTS)).astype(int)]
        x, y = np.r_[spent[shown[:1]], spent[shown]], np.r_[0 * shown[:1], shown + 1] / max(len(spent), 1)
        if len(stopped) < len(spent):
            x, y = np.r_[x, one.settings["max_budget"]], np.r_[y, len(stopped) / len(spent)]
        median = quantile(spent, 0.5)
        text = f"> {amount(one.settings['max_budget'])}" if median is None else amount(median)
        ax.step(x, y, where="post", label=_literal(f"{one.rule}: median {text}"))
    ax.axhline(0.5, color="0.8", linewidth=0.8, zorder=0)
    ax.set(xscale="log", xlabel="budget", ylabel="share of runs stopped", ylim=(0, 1.02))
    ax.legend(loc="upper left", fontsize="small")
    return ax


def allocation(
    runs: Runs | Sequence[Runs], optimum: Allocation | None = None, ax: "Axes | None" = None, *, spend: bool = True
) -> "Axes":
    """Mean final shares of the spend, or of the pulls, beside the optimum's; for the 20 largest arms."""
    ax, runs, key = _axes(ax), _several(runs), "spend_shares" if spend else "pull_shares"
    shares = np.array([getattr(one.summary(), key) for one in runs])
    best = np.zeros(shares.shape[1]) if optimum is None else np.asarray(getattr(optimum, key))
    arms = np.sort(np.argsort(-np.maximum(shares.max(0), best))[:MOST_ARMS])
    rows, height = np.arange(len(arms)), 0.8 / len(runs)
    for i, one in enumerate(runs):
        ax.barh(rows - 0.4 + (i + 0.5) * height, shares[i, arms], height, label=_literal(one.rule))
    if optimum is not None:
        ax.vlines(best[arms], rows - 0.45, rows + 0.45, color="black", label="optimum", clip_on=False)
    ax.set_yticks(rows, [_literal(runs[0].names[arm]) for arm in arms])
    left_out = f" ({len(arms)} largest of {len(best):,} arms)" if len(arms) < len(best) else ""
    ax.set(xlabel=f"share of {'spend' if spend else 'pulls'}{left_out}", ylabel="arm", ylim=(len(arms) - 0.5, -0.5))
    ax.legend(fontsize="small")
    return ax


def posterior_error(runs: Runs | Sequence[Runs], optimum: Allocation | None = None, ax: "Axes | None" = None) -> "Axes":
    """The median and quartiles of the log posterior error against budget, with the optimal slope.

    A curve ends once any of its replicates has, since those that remain are no fair sample.
    """
    ax, widest = _axes(ax), 0.0
    for one in _several(runs):
        if one.curves is None:
            raise InputError("these runs have no curves; simulate with checkpoints=")
        sound = one.status != "failed"
        whole = np.isfinite(one.curves.budget[sound]).all(0)
        x = np.median(one.curves.budget[sound][:, whole], axis=0)
        low, middle, high = np.quantile(one.curves.log_posterior_error[sound][:, whole], [0.25, 0.5, 0.75], axis=0)
        (line,) = ax.plot(x, middle, label=_literal(one.rule))
        ax.fill_between(x, low, high, color=line.get_color(), alpha=0.2, linewidth=0)
        widest = x.max(initial=widest)
    if optimum is not None:
        ax.plot([0, widest], [0, -float(optimum.rate) * widest], "k--", linewidth=1, label="optimal slope")
    ax.set(xlabel="budget", ylabel="log posterior error")
    ax.legend(fontsize="small")
    return ax


def simplex(
    paths: Trajectory | Sequence[Trajectory], optimum: Allocation | None = None, ax: "Axes | None" = None
) -> "Axes":
    """Trajectories of the spend shares, from a dot. Past three arms, the last corner is all but the two largest."""
    ax, paths = _axes(ax), [paths] if isinstance(paths, Trajectory) else paths
    names, corners = paths[0].names, np.array([[0, 0], [1, 0], [0.5, 0.75**0.5]])
    order = np.arange(len(names)) if len(names) <= 3 else np.argsort(-paths[0].spend_shares[-1])
    places = corners[np.minimum(np.argsort(order), 2)]
    labels = [f"arm {names[arm]}" for arm in order[: 3 if len(names) == 3 else 2]]
    ax.plot(*corners[[0, 1, 2, 0]].T, color="0.6", linewidth=1)
    for corner, text in zip(corners, [*labels, "the others" * (len(names) > 3)], strict=False):
        ax.annotate(_literal(text), corner, (0, 6 if corner[1] else -14), textcoords="offset points", ha="center")
    for path in paths:
        ax.plot(*(path.spend_shares @ places).T, marker="o", markevery=[0], markersize=4)
    if optimum is not None:
        ax.plot(*np.asarray(optimum.spend_shares) @ places, "k*", markersize=11, label="optimum")
        ax.legend(fontsize="small")
    ax.set(aspect="equal", xlim=(-0.1, 1.1), ylim=(-0.08, 0.95))
    ax.set_axis_off()
    return ax


def _axes(ax: "Axes | None") -> "Axes":
    import matplotlib.pyplot as plt  # slow, and most programs never plot

    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _several(runs: Runs | Sequence[Runs]) -> Sequence[Runs]:
    return [runs] if isinstance(runs, Runs) else runs


def _literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics."""
    return text.replace("$", r"\$")
