"""What the commands share."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from cajax._base.errors import InputError
from cajax._base.writing import atomically
from cajax.instances import BY_NAME

if TYPE_CHECKING:
    from matplotlib.figure import Figure

ProblemName = Annotated[
    list[str],
    typer.Argument(metavar="PROBLEM", help=f"A TOML file, a table, evaluation logs, or: {', '.join(BY_NAME)}."),
]
Delta = Annotated[float, typer.Option(help="The error level.")]
LiveRule = Annotated[
    str | None, typer.Option(help="As in simulate. Default: race for scores or coins, else recommended.")
]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON object and nothing else.")]
Seed = Annotated[int, typer.Option(help="With the replicate's number, it decides every draw.")]
ENGINE_HELP = "compiled, for CPUs; cuda, for NVIDIA cards; xla, for any device and as the reference; or auto."
Replicates = Annotated[int, typer.Option(help="Independent runs of each rule.")]


def as_json(data: object) -> str:
    return json.dumps(data, allow_nan=False)


@contextlib.contextmanager
def new_figure(path: Path) -> Iterator["Figure"]:
    """A Matplotlib figure, saved once it is drawn."""
    from matplotlib.figure import Figure  # slow, and most commands draw nothing

    figure = Figure(figsize=(8, 5), layout="constrained")
    yield figure
    with atomically(path) as file:
        figure.savefig(file, dpi=130, format=path.suffix[1:] or "png")


def prepare_folder(out: Path) -> None:
    """Find out before a long run, and not after it, that its results cannot be written."""
    try:
        out.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=out).close()
    except OSError as error:
        raise InputError(f"cannot write to the folder --out {out}: {error.strerror}") from None
