"""Problems from TOML files, tables and built-in names."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from cajax._checks import InputError, blaming, choice, known_keys
from cajax._families import FAMILIES
from cajax._files.parts import configure, table_of
from cajax._files.sheets import Source
from cajax._files.tables import read_table
from cajax._files.text import read_text
from cajax._instance import Instance, make_instance, shape_of
from cajax._models.links import LINKS
from cajax._models.unknown_variance import UnknownVariance
from cajax._problem import Problem
from cajax._queries import QUERIES
from cajax.instances import BY_NAME

PROBLEM_KEYS = (
    *("family", "means", "variances", "estimate_variances", "costs", "names", "query"),
    *("features", "theta", "link", "ridge", "items", "item_names"),
)
TABLE_SUFFIXES = ".csv", ".tsv", ".txt"


def read_toml(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def _arguments(table: Mapping[str, Any], *extra: str) -> dict[str, Any]:
    known_keys("key", table, (*PROBLEM_KEYS, *extra))
    if "family" not in table:
        raise InputError("family is missing")
    family = table["family"]
    family = configure("family", FAMILIES, family) if isinstance(family, Mapping) else family
    return {**table, "family": family, "query": configure("query", QUERIES, table.get("query", "best-arm"))}


def parse_instance(table: Mapping[str, Any]) -> Instance:
    return make_instance(**_arguments(table))


def parse_problem(table: Mapping[str, Any]) -> Problem:
    """The problem alone: the truth may be left out, if `arms`, `names` or `features` gives the size."""
    arguments = _arguments(table, "arms", "objectives")
    means, _ = arguments.pop("means", None), arguments.pop("theta", None)
    if means is not None:
        arguments = shape_of(means) | arguments
    elif "features" not in arguments and isinstance(arguments.get("names"), list):
        arguments.setdefault("arms", len(arguments["names"]))
    return Problem(**arguments)


def problem_table(problem: Problem) -> dict[str, Any]:
    """What `parse_problem` builds this problem from, as JSON data."""
    model: Any = problem.model
    if problem.price_function is not None:
        raise InputError("costs must be numbers here, not a function; tell each trial's actual cost instead")
    table: dict[str, Any] = {"family": table_of(model.family, FAMILIES), "query": table_of(problem.query, QUERIES)}
    table |= {"names": list(problem.names), "costs": problem.prices.tolist()}
    if isinstance(model, UnknownVariance):
        table["estimate_variances"] = True
    elif model.family.name == "gaussian":
        table["variances"] = (model.variances[0] if model.variances.ndim == 2 else model.variances).tolist()
    if not hasattr(model, "features"):
        return table | ({"objectives": model.variances.shape[1]} if model.variances.ndim == 2 else {})
    table |= {"features": model.features.tolist(), "ridge": model.ridge}
    table["link"] = LINKS.get(type(model.family), ["identity"])[0]
    return table | ({} if model.items is None else {"items": model.items.tolist(), "item_names": problem.item_names})


def load_instance(source: Source, **options: Any) -> Instance:
    """The instance in a TOML problem file, a CSV file or a DataFrame, or the built-in one of that name.

    `options` say how to read a table; docs/problems.md lists them.
    """
    table = _read(source, True, options)
    with blaming(_title(source)):
        return table if isinstance(table, Instance) else parse_instance(table)


def load_problem(source: Source, **options: Any) -> Problem:
    """As `load_instance`, for a real experiment: means are not needed, and not used."""
    table = _read(source, False, options)
    with blaming(_title(source)):
        return table.problem if isinstance(table, Instance) else parse_problem(table)


def _read(source: Source, needs_means: bool, options: dict[str, Any]) -> dict[str, Any] | Instance:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a problem must be a file's path, a DataFrame or a built-in name, got {source!r:.60}")
    if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in TABLE_SUFFIXES:
        return read_table(source, needs_means, options)
    if Path(source).suffix.lower() in (".xlsx", ".xls", ".ods"):
        raise InputError(f"{source} is a workbook; save its sheet as CSV UTF-8")
    if options:
        raise InputError(f"{next(iter(options))} is an option for CSV tables; {source} says that itself")
    if os.path.isfile(source) or Path(source).suffix or len(Path(source).parts) > 1:
        return read_toml(source)
    return choice("problem (neither a file nor a built-in name)", source, BY_NAME)()


def _title(source: Source) -> Any:
    return "the table" if isinstance(source, pd.DataFrame) else source
