import contextlib
import dataclasses
import json as json_module
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from cajax._cli.options import ENGINE_HELP, AsJson, as_json, prepare_folder
from cajax._errors import InputError
from cajax._sweep.file import load_sweep
from cajax._sweep.report import compare

if TYPE_CHECKING:
    from distributed import Client


def sweep(
    file: Annotated[Path, Argument(metavar="SWEEP.toml")],
    out: Annotated[Path, Option(help="The folder of results. The same command resumes a sweep that is there.")],
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    engine: Annotated[str | None, Option(help=f"{ENGINE_HELP} Default: the file's, or auto.")] = None,
    report: Annotated[Path | None, Option(help="A folder for a paper's table.tex, table.csv and figure.pdf.")] = None,
    json: AsJson = False,
) -> None:
    definition = load_sweep(file)
    if engine is not None:
        definition = dataclasses.replace(definition, engine=engine)
    if report is not None:
        prepare_folder(report)
    with contextlib.nullcontext() if scheduler is None else _connect(scheduler) as client:
        results = definition.run(out, client)
    table = compare(results) if report is None else definition.report(results, report)
    if json:
        print(as_json({"results": json_module.loads(table.to_json(orient="records", double_precision=15))}))
    else:
        shown = table.rename(columns=lambda name: re.sub("_(budget|share)$", "", name))
        print(shown.to_string(index=False, float_format="{:.5g}".format))
        print("\nThe difference is in mean budget, from the first rule's; low and high are its paired 95% interval.")


def _connect(address: str) -> "Client":
    try:
        from distributed import Client
    except ImportError:
        raise InputError("--scheduler needs Dask: install cajax with its dask extra") from None
    try:
        return Client(address, timeout=10)
    except (OSError, ValueError) as error:
        raise InputError(f"cannot reach --scheduler {address}: {error}") from None
