import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from cajax import _plan
from cajax._base.parts import configure
from cajax._cli.options import (
    AsJson,
    Delta,
    LiveRule,
    ProblemName,
    Replicates,
    Seed,
    as_json,
    new_figure,
    prepare_folder,
    with_table_options,
)
from cajax._files.loading import load_guess
from cajax._learning.rules import RULES
from cajax._types import Record


@with_table_options
def plan(
    problem: ProblemName,
    table: Record,
    budget: Annotated[float | None, Option(help="Give the chance of a decision within this sum.")] = None,
    delta: Delta = 0.01,
    batch: Annotated[int, Option(help="The trials that will be asked for at a time.")] = 1,
    rule: LiveRule = None,
    error: Annotated[float | None, Option(help="How far off each mean may be. Default: the deciding gap.")] = None,
    replicates: Replicates = 200,
    seed: Seed = 0,
    out: Annotated[Path, Option(help="The plot's file (.png, .pdf or .svg), or a folder for it.")] = Path("plan.png"),
    json: AsJson = False,
) -> None:
    instance = load_guess(problem, **table)
    sampling = None if rule is None else configure("rule", RULES, rule, delta=delta)
    out = out if out.suffix.lower() in (".png", ".pdf", ".svg") else out / "plan.png"
    prepare_folder(out.parent)
    result = _plan.plan(
        instance,
        budget=budget,
        delta=delta,
        batch=batch,
        rule=sampling,
        error=error,
        replicates=replicates,
        seed=seed,
        progress=True if json or sys.stderr.isatty() else _log,
    )
    print(as_json(result.to_dict() | {"plot": str(out)}) if json else f"{result}\n\nThe plot is {out}.")
    with new_figure(out) as figure:
        figure.set_size_inches(13, 5)
        result.plot(figure.subplots(1, 2))


def _log(step: str) -> None:
    """Progress where no bar can be drawn."""
    print(f"{step}...", file=sys.stderr, flush=True)
