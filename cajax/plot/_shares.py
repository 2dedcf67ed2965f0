"""How the budget is split among the arms."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from cajax._optimum.allocation import Allocation
from cajax._optimum.dynamics import Trajectory
from cajax.plot._canvas import axes_or_new, literal
from cajax.plot._series import ManyRuns, labels, runs_of, series_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MOST_ARMS = 20


def allocation(
    runs: ManyRuns, optimum: Allocation | None = None, ax: "Axes | None" = None, *, spend: bool = True
) -> "Axes":
    """Bars of the mean final shares, for the 20 largest arms.

    Args:
        runs: one `Runs`, or several on one problem.
        optimum: if given, its shares are marked.
        ax: where to draw.
        spend: shares of the spend; otherwise, of the pulls.

    Returns:
        The axes.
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
        ax: where to draw.

    Returns:
        The axes.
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
