"""Arrays with a row for each replicate, and a header, as Parquet. docs/results.md gives the format."""

import json
from collections.abc import Mapping

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cajax._base.errors import InputError
from cajax._base.types import FilePath, Record
from cajax._base.writing import atomically

FORMAT = 2
_KEY = b"cajax"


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
