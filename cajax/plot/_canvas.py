"""What the figures share. Pyplot is slow to import, and most programs never plot, so it waits until it is needed."""

from typing import TYPE_CHECKING

import numpy as np

from cajax._base.writing import amount
from cajax._types import Record

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = 10  # in Matplotlib's cycle
LINES = "-", "--", "-.", ":"


def axes_or_new(ax: "Axes | None") -> "Axes":
    return new_panels(1)[0] if ax is None else ax


def new_panels(count: int) -> list["Axes"]:
    import matplotlib.pyplot as plt

    columns = count if count <= 3 else 2 if count == 4 else 3
    rows = -(-count // columns)
    figure = plt.figure(figsize=None if count == 1 else (4.4 * columns, 3.3 * rows), layout="constrained")
    return [figure.add_subplot(rows, columns, number + 1) for number in range(count)]


def budget_axis(ax: "Axes") -> None:
    """A logarithmic x axis whose labels do not run into one another, however little it spans."""
    from matplotlib import ticker

    ax.set(xscale="log", xlabel="budget")
    decades = np.ptp(np.log10(ax.get_xlim()))
    if decades < 2:
        ax.xaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)) if decades > 0.7 else ticker.MaxNLocator(5))
        ax.xaxis.set_major_formatter(lambda value, _: amount(value))
        ax.xaxis.set_minor_formatter(ticker.NullFormatter())


def style(number: int) -> Record:
    """A colour, and once those run out, another kind of line."""
    return {"color": f"C{number % COLOURS}", "linestyle": LINES[number // COLOURS % len(LINES)]}


def literal(text: str) -> str:
    """Text that Matplotlib will not read as mathematics, nor leave out of a legend."""
    return "\N{ZERO WIDTH SPACE}" * text.startswith("_") + text.replace("$", r"\$")
