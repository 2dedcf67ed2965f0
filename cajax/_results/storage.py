"""Results as Parquet, and a sweep's files as one table. docs/results.md gives the format."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cajax._base.writing import atomically
from cajax._errors import InputError
from cajax._types import FilePath, Record

FORMAT = 2
_KEY = b"cajax"
MANIFEST = "_sweep.json"  # Parquet readers skip names that start with _ or .
CELL = ["problem", "stop", "delta", "rule"]
COLUMNS = [*CELL, "replicate", "status", "budget", "pulls", "correct"]
CURVE_COLUMNS = ["costs", "curve_budget", "curve_correct", "curve_pull_shares"]  # what the figures need of checkpoints
_PROBLEMS = "cajax.problems"


def make_table(columns: Mapping[str, np.ndarray], header: Record) -> pa.Table:
    """An array with more than one axis is a flat list in each row, so that problems of any size have one schema."""
    arrays = {name: array if array.ndim == 1 else _lists(array) for name, array in columns.items()}
    return pa.table(arrays, metadata={_KEY: json.dumps({"format": FORMAT} | header)})


def write_table(table: pa.Table, path: FilePath) -> None:
    with atomically(path) as file:
        pq.write_table(table, file)


def read_table(path: FilePath, columns: list[str] | None = None) -> tuple[pa.Table, Record]:
    """The table, with those of the `columns` that it has, and its header."""
    try:
        table = pq.ParquetFile(path).read(columns)
        header = json.loads((table.schema.metadata or {})[_KEY])
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except KeyError:
        raise InputError(f"{path} is a Parquet file, but not one of cajax results") from None
    check_format(header, FORMAT, path)
    return table, header


def check_format(header: Record, newest: int, path: FilePath) -> None:
    if header["format"] > newest:
        raise InputError(f"{path} has format {header['format']}, newer than this cajax reads; upgrade cajax")


def unflatten(table: pa.Table, column: str, *shape: int) -> np.ndarray:
    """A column of flat lists as one array, with this shape for each row."""
    return table[column].combine_chunks().flatten().to_numpy(zero_copy_only=False).reshape(len(table), *shape)


def _lists(array: np.ndarray) -> pa.Array:
    return pa.LargeListArray.from_arrays(np.arange(len(array) + 1) * array[0].size, array.ravel())


def read_shards(shards: Iterable[tuple[Path, int | None]], with_curves: bool) -> pd.DataFrame:
    """The first so many rows of each file. The table's `attrs` keep each problem's names and definition."""
    tables, problems = [], {}
    for path, rows in shards:
        table, header = read_table(path, COLUMNS + CURVE_COLUMNS * with_curves)
        tables.append(table[:rows])
        problem = table["problem"][0].as_py()
        if header.get("definition") or problem not in problems:  # a shard from 0.1 has no definition
            problems[problem] = {key: header.get(key) for key in ("names", "definition")}
    frame = pa.concat_tables(tables).to_pandas()
    frame.attrs[_PROBLEMS] = json.dumps(problems)  # as text, since pandas copies attrs at every step
    return frame


def problems_of(table: pd.DataFrame) -> dict[str, Record]:
    """What `read_shards` kept, unless pandas has dropped it since."""
    return json.loads(table.attrs.get(_PROBLEMS, "{}"))
