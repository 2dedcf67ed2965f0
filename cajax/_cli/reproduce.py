import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cajax import _reproduce
from cajax._checks import known_keys
from cajax._cli.common import Replicates, Seed, prepare_folder
from cajax._reproduce import FIGURES, TARGETS


def reproduce(
    figure: Annotated[str, Argument(help=f"One of: {', '.join(FIGURES)}.")],
    out: Annotated[Path, Option(help="The folder for the figure and the table.")] = Path("figures"),
    delta: Annotated[list[float], Option(help="The target posterior error; repeat it for several.")] = [*TARGETS],  # noqa: B006
    replicates: Replicates = 1000,
    seed: Seed = 0,
) -> None:
    """Draw a figure of the paper, and put our median budgets beside its own."""
    name = re.sub(r"^(fig(ure)?[-_ ]?)?(?=\d)", "figure-", figure.lower())
    known_keys("figure", [name], FIGURES)
    prepare_folder(out)
    table = _reproduce.reproduce(name, out, list(dict.fromkeys(delta)), replicates, seed)
    print(table.astype(float).to_string(float_format="{:,.0f}".format, na_rep="> cap"))
    print(f"\nLow and high are the median's 95% interval. Wrote {out / name}.png and .csv.")
