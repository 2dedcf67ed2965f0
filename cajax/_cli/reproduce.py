import inspect
import re
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from cajax._base.checks import choice
from cajax._base.writing import amount, atomically
from cajax._cli.options import Seed, new_figure, prepare_folder
from cajax._reproduce import FIGURES


def reproduce(
    figure: Annotated[str, Argument(help=f"One of: {', '.join(FIGURES)}.")],
    out: Annotated[Path, Option(help="The folder for the figure and the table.")] = Path("figures"),
    delta: Annotated[
        list[float] | None, Option(help="Figures 1 and 2: the target posterior error. Default: both 0.01 and 0.001.")
    ] = None,
    replicates: Annotated[int | None, Option(help="Default: 1,000 for Figures 1 and 2, and otherwise 100.")] = None,
    seed: Seed = 0,
) -> None:
    name = re.sub(r"^(fig(ure)?[-_ ]?)?(?=\d)", "figure-", re.sub(r"^(appendix-)?f[.-]?(?=\d)", "f", figure.lower()))
    draw = choice("figure", name, FIGURES)
    given = {"targets": delta and list(dict.fromkeys(delta)), "replicates": replicates, "seed": seed}
    taken = {key: x for key, x in given.items() if x is not None and key in inspect.signature(draw).parameters}
    prepare_folder(out)
    with new_figure(out / f"{name}.png") as canvas:
        table = draw(canvas, **taken).astype(float)
    with atomically(out / f"{name}.csv") as file:
        table.to_csv(file)
    print(table.to_string(float_format=amount, na_rep="> cap"))
    if "targets" in inspect.signature(draw).parameters:
        print("\nLow and high are the median's 95% interval.")
    print(f"Wrote {out / name}.png and .csv.")
