"""Problems from TOML files, tables and built-in names."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from cajax._base.checks import choice, flag
from cajax._errors import InputError, blaming
from cajax._files.cells import TABLE_SUFFIXES, Source, read_text
from cajax._files.problems import parse_instance, parse_problem, problem_table
from cajax._files.scores.gathering import Sources, holds_logs
from cajax._files.scores.pools import read_pool, read_questions
from cajax._files.tables import read_table
from cajax._problem.instance import Instance
from cajax._problem.pool import Question
from cajax._problem.problem import Problem
from cajax._types import FilePath, Record
from cajax.instances import BY_NAME


def read_toml(path: FilePath) -> Record:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def load_instance(source: Sources, **options: object) -> Instance:
    """Read a problem and its truth.

    Args:
        source: a TOML problem file, a table (CSV, .xlsx or JSON Lines), a DataFrame,
            or a built-in name such as "paper-hard". For a pool, it is whatever `read_scores` takes.
        **options: how to read a table; see [Tables](../tables.md).

    Raises:
        InputError: with every fault of a table, by row.
    """
    return _instance(source, False, options)


def load_guess(source: Sources, **options: object) -> Instance:
    """As `load_instance`, for the plan of a real experiment."""
    return _instance(source, True, options)


def _instance(source: Sources, live: bool, options: Record) -> Instance:
    table = _read(source, True, live, options)
    with blaming(_title(source)):
        return table if isinstance(table, Instance) else parse_instance(table)


def load_problem(source: Sources, **options: object) -> Problem:
    """As `load_instance`, for a real experiment: means are not needed, and not used."""
    table = _read(source, False, True, options)
    with blaming(_title(source)):
        return table.problem if isinstance(table, Instance) else parse_problem(table)


def _read(source: Any, needs_means: bool, live: bool, options: Record) -> Record | Instance:
    is_pool = flag("pool", options.pop("pool", False)) and not (isinstance(source, str) and source == "made-up-pool")
    if is_pool or holds_logs(source):
        return _from_scores(source, needs_means, **options)
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a problem must be a file's path, a DataFrame or a built-in name, got {source!r:.60}")
    if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in TABLE_SUFFIXES:
        return _from_table(source, needs_means, live, **options)
    if os.path.isdir(source) and str(source) not in BY_NAME:
        raise InputError(f"{source} is a folder; if it holds logs or tables of scores, add --pool")
    if list(options) == ["scope"] and source in BY_NAME and (recorded := BY_NAME[source]().recorded):
        return problem_table(BY_NAME[source]().problem) | recorded._asdict() | options
    if options:
        raise InputError(f"{next(iter(options))} is an option for tables; {source} says that itself")
    if os.path.isfile(source) or Path(source).suffix or len(Path(source).parts) > 1:
        return read_toml(source)
    return choice("problem (neither a file nor a built-in name)", source, BY_NAME)()


def _from_scores(
    sources: Sources, to_replay: bool, prices: Source | None = None, scope: str | None = None, **options: object
) -> Record:
    if options.pop("questions", None) is not None:
        raise InputError("with --pool the table names its own questions, so leave out --questions")
    if isinstance(sources, str | os.PathLike) and (sources in BY_NAME or Path(sources).suffix.lower() == ".toml"):
        raise InputError(f"pool is an option for tables; {sources} says that itself")
    return read_pool(sources, _title(sources), prices, to_replay, options) | {"scope": scope}


def _from_table(
    source: Source,
    needs_means: bool,
    live: bool,
    questions: int | Sequence[Question] | Source | None = None,
    scope: str | None = None,
    **options: object,
) -> Record:
    if options.pop("prices", None) is not None:
        raise InputError("--prices is for a matrix of scores, with --pool")
    reading: Record = {key: options.pop(key) for key in ("question_column", "metric", "filter") if key in options}
    if questions is None:
        if scope is not None:
            raise InputError("--scope is for shared questions; add --pool or --questions")
        return read_table(source, needs_means, live, options)
    pool: Record = {"questions": questions}
    if isinstance(questions, str | os.PathLike | pd.DataFrame):
        pool = read_questions(questions, reading)
    return read_table(source, needs_means, live, {"family": "bounded"} | options, pooled=True) | pool | {"scope": scope}


def _title(source: Sources) -> str:
    if isinstance(source, str | os.PathLike):
        return str(source)
    return "the table" if isinstance(source, pd.DataFrame) else "the scores"
