"""An experiment as one web page, which needs no other file and runs no script."""

import base64
import io
import warnings
from collections.abc import Callable, Sequence

import jinja2
import matplotlib
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from cajax._base.writing import amount
from cajax._experiment.reporting.status import Status
from cajax._problem.problem import Problem
from cajax._problem.queries import in_words
from cajax._types import Record
from cajax._version import __version__
from cajax.plot._canvas import budget_axis, literal

MOST_RIVALS, MOST_NAMED, LONGEST_LABEL = 40, 25, 44
CHOSEN, OTHER = "#b4461e", "#28608f"


def page_of(problem: Problem, status: Status, costs: Sequence[float], changes: Sequence[Record]) -> str:
    """`costs` are those of one trial of each arm."""
    answer = status.answer if isinstance(status.answer, list) else [status.answer]
    arms = status.arms.assign(cost=costs, chosen=status.arms.index.isin(answer))
    measured = arms[arms["mean"].notna() & (arms["state"] != "retired")] if "mean" in arms else arms[:0]
    measured = measured.sort_values("mean", ascending=problem.query.sign < 0) if len(measured) else measured
    rivals = status.differences.dropna(subset="difference").sort_values("difference", key=abs)[:MOST_RIVALS]
    rivals = rivals.sort_values("difference", ascending=problem.query.sign < 0 if len(rivals) else False)
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
    )
    pages.filters |= {"amount": amount, "figure": lambda value: "" if value is None else f"{value:.4g}"}
    return pages.get_template("page.html").render(
        status=status,
        answer=in_words(status.answer),
        arms=[row | {"cost": cost} for row, cost in zip(status._arms, costs, strict=True)],
        figures=[key for key in status._arms[0] if key.startswith(("mean", "low", "high"))],
        differences=_picture(lambda ax: _draw_differences(ax, rivals, status), 1.2 + 0.28 * len(rivals))
        if len(rivals)
        else None,
        rivals_shown=len(rivals),
        prices=_picture(lambda ax: _draw_prices(ax, measured), 4.4) if len(measured) else None,
        changes=changes,
        version=__version__,
    )


def _picture(draw: Callable[[Axes], None], height: float) -> str:
    """As an address that holds it. Its text stays text, so the reader's fonts show any script."""
    figure, drawing = Figure(figsize=(8, height), layout="constrained"), io.BytesIO()
    with matplotlib.rc_context({"svg.fonttype": "none", "text.usetex": False}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|Matplotlib currently does not support")
        draw(ax := figure.subplots())
        ax.spines[["top", "right"]].set_visible(False)
        figure.savefig(drawing, format="svg", metadata={"Date": None, "Creator": None})
    return "data:image/svg+xml;base64," + base64.b64encode(drawing.getvalue()).decode()


def _draw_differences(ax: Axes, rivals: pd.DataFrame, status: Status) -> None:
    rows = -np.arange(len(rivals))
    ax.axvline(0, color=CHOSEN, linewidth=1)
    ax.hlines(rows, rivals["low"], rivals["high"], color=OTHER, alpha=0.45, linewidth=3)
    ax.plot(rivals["difference"], rows, "o", color=OTHER)
    ax.set_yticks(rows, list(map(_label, rivals.index)))
    ax.set(xlabel=f"mean, less that of {_label(str(status.leader))}", ylim=(rows[-1] - 0.6, 0.6))


def _draw_prices(ax: Axes, arms: pd.DataFrame) -> None:
    """Names beside the dots would run into one another, so the best arms have numbers."""
    colours, paid = list(np.where(arms["chosen"], CHOSEN, OTHER)), arms["cost"][arms["cost"] > 0]
    ax.vlines(arms["cost"], arms["low"], arms["high"], color=colours, alpha=0.2)
    ax.scatter(arms["cost"], arms["mean"], 12, colours)
    for place, (name, arm) in enumerate(arms[:MOST_NAMED].iterrows(), 1):
        disc = {"boxstyle": "circle,pad=0.2", "facecolor": colours[place - 1], "edgecolor": "white", "linewidth": 0.5}
        look: Record = {"color": "white", "size": 7, "ha": "center", "va": "center", "bbox": disc}
        ax.text(arm["cost"], arm["mean"], str(place), zorder=MOST_NAMED + 3 - place, **look)
        ax.plot([], [], " ", label=f"{place}  {_label(str(name))}")
    if len(paid) == len(arms) and paid.max() > 10 * paid.min():
        budget_axis(ax)
    elif len(paid) and paid.max() > 10 * paid.min():  # a free arm needs a place too
        ax.set_xscale("symlog", linthresh=paid.min(), linscale=0.4)
    ax.xaxis.set_major_formatter(lambda value, _: amount(value))
    ax.set(xlabel="cost of one trial", ylabel="mean")
    ax.legend(loc="upper left", bbox_to_anchor=(1, 1), frameon=False, fontsize=8, handlelength=0, labelspacing=0.3)


def _label(name: str) -> str:
    shown = "".join(letter if letter.isprintable() else " " for letter in name)
    half = LONGEST_LABEL // 2
    return literal(shown if len(shown) <= LONGEST_LABEL else f"{shown[:half]}…{shown[-half:]}")
