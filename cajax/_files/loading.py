"""Problems from TOML files, tables and built-in names."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from cajax._base.checks import choice, flag
from cajax._base.errors import InputError, blaming
from cajax._base.types import FilePath, Record
from cajax._files.grids import TABLE_SUFFIXES
from cajax._files.pools import read_pool, read_questions
from cajax._files.problems import parse_instance, parse_problem
from cajax._files.sheets import Source
from cajax._files.tables import read_table
from cajax._files.text import read_text
from cajax._problem.instance import Instance
from cajax._problem.pool import Question
from cajax._problem.problem import Problem
from cajax.instances import BY_NAME


def read_toml(path: FilePath) -> Record:
    try:
        return tomllib.loads(read_text(path))
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{path} is not valid TOML: {error}") from None


def load_instance(source: Source, **options: object) -> Instance:
    """Read a problem and its truth.

    Args:
        source: a TOML problem file, a table (CSV, .xlsx or JSON Lines), a DataFrame,
            or a built-in name such as "paper-hard".
        **options: how to read a table; see [Tables](../problems.md#tables).

    Returns:
        The instance, checked.

    Raises:
        InputError: with every fault of a table, by row.
    """
    table = _read(source, True, options)
    with blaming(_title(source)):
        return table if isinstance(table, Instance) else parse_instance(table)


def load_problem(source: Source, **options: object) -> Problem:
    """Read a problem for a real experiment: means are not needed, and not used.

    Args:
        source: as for `load_instance`.
        **options: likewise.

    Returns:
        The problem, checked.
    """
    table = _read(source, False, options)
    with blaming(_title(source)):
        return table.problem if isinstance(table, Instance) else parse_problem(table)


def _read(source: Source, needs_means: bool, options: Record) -> Record | Instance:
    if not isinstance(source, str | os.PathLike | pd.DataFrame):
        raise InputError(f"a problem must be a file's path, a DataFrame or a built-in name, got {source!r:.60}")
    if isinstance(source, pd.DataFrame) or Path(source).suffix.lower() in TABLE_SUFFIXES:
        return _from_table(source, needs_means, **options)
    if options.get("pool") and source == "made-up-pool":
        options = {name: value for name, value in options.items() if name != "pool"}
    if options:
        raise InputError(f"{next(iter(options))} is an option for tables; {source} says that itself")
    if os.path.isfile(source) or Path(source).suffix or len(Path(source).parts) > 1:
        return read_toml(source)
    return choice("problem (neither a file nor a built-in name)", source, BY_NAME)()


def _from_table(
    source: Source,
    needs_means: bool,
    pool: bool = False,
    prices: Source | None = None,
    questions: int | Sequence[Question] | Source | None = None,
    question_column: str | None = None,
    **options: object,
) -> Record:
    if flag("pool", pool):
        if questions is not None:
            raise InputError("with --pool the table names its own questions, so leave out --questions")
        return read_pool(source, prices, question_column, options)
    if prices is not None:
        raise InputError("--prices is for a matrix of scores, with --pool")
    if questions is None:
        return read_table(source, needs_means, options)
    ids = (
        read_questions(questions, question_column)
        if isinstance(questions, str | os.PathLike | pd.DataFrame)
        else questions
    )
    return read_table(source, needs_means, {"family": "bounded"} | options, pooled=True) | {"questions": ids}


def _title(source: Source) -> object:
    return "the table" if isinstance(source, pd.DataFrame) else source
