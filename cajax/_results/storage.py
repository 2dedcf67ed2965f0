"""Results as Parquet. docs/results.md gives the format."""

import dataclasses
import json
import os
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from cajax._base.checks import InputError
from cajax._base.writing import atomically
from cajax._results.runs import Curves, Runs

FORMAT = 1
_KEY = b"cajax"
_CURVES = [field.name for field in dataclasses.fields(Curves) if field.name != "checkpoints"]


def write_table(table: pa.Table, path: str | os.PathLike[str]) -> None:
    with atomically(path) as file:
        pq.write_table(table, file)


def check_format(header: Any, path: Any) -> None:
    if header["format"] > FORMAT:
        raise InputError(f"{path} has format {header['format']}, newer than this cajax reads; upgrade cajax")


def runs_table(runs: Runs) -> pa.Table:
    columns = {
        "replicate": runs.replicate,
        "status": runs.status,
        "budget": runs.budget,
        "pulls": runs.pulls,
        "correct": runs.correct,
        "answer": _lists(runs.answers.astype(np.int32)),
        "counts": _lists(runs.counts),
        "costs": _lists(runs.costs),
    }
    header = {"format": FORMAT, "rule": runs.rule, "names": runs.names, "settings": runs.settings}
    header |= {"answer_type": runs.answers.dtype.name, "answer_shape": runs.answers.shape[1:]}
    if runs.curves is not None:
        columns |= {f"curve_{name}": _lists(getattr(runs.curves, name)) for name in _CURVES}
        header["checkpoints"] = runs.curves.checkpoints.tolist()
    return pa.table(columns, metadata={_KEY: json.dumps(header)})


def load_runs(path: str | os.PathLike[str]) -> Runs:
    """The runs that `Runs.save` or a sweep wrote."""
    try:
        table = pq.ParquetFile(path).read()
        header = json.loads((table.schema.metadata or {})[_KEY])
    except (OSError, pa.ArrowException) as error:
        raise InputError(f"cannot read {path}: {error}") from None
    except KeyError:
        raise InputError(f"{path} is a Parquet file, but not one of cajax results") from None
    check_format(header, path)

    def arrays(name: str, *shape: int) -> np.ndarray:
        return table[name].combine_chunks().flatten().to_numpy().reshape(len(table), *shape)

    curves = None
    if "checkpoints" in header:
        marks = np.array(header["checkpoints"])
        *scalars, shares = (arrays(f"curve_{name}", len(marks), -1) for name in _CURVES)
        curves = Curves(marks, *(curve[..., 0] for curve in scalars), shares)  # type: ignore[call-arg]
    return Runs(
        rule=header["rule"],
        names=tuple(header["names"]),
        replicate=table["replicate"].to_numpy(),
        status=table["status"].to_numpy().astype("U8"),
        counts=arrays("counts", -1),
        costs=arrays("costs", -1),
        answers=arrays("answer", *header["answer_shape"]).astype(header["answer_type"]),
        correct=table["correct"].to_numpy(),
        settings=header["settings"],
        curves=curves,
    )


def _lists(array: np.ndarray) -> pa.Array:
    """A flat list for each row, so that problems of any size have one schema."""
    return pa.LargeListArray.from_arrays(np.arange(len(array) + 1) * array[0].size, array.ravel())
