"""The files of a sweep as one table."""

import json
from collections.abc import Iterable
from pathlib import Path

import pandas as pd
import pyarrow as pa

from cajax._base.types import Record
from cajax._results.storage import read_table

MANIFEST = "_sweep.json"  # Parquet readers skip names that start with _ or .
CELL = ["problem", "stop", "delta", "rule"]
COLUMNS = [*CELL, "replicate", "status", "budget", "pulls", "correct"]
CURVE_COLUMNS = ["costs", "curve_budget", "curve_correct", "curve_pull_shares"]  # what the figures need of checkpoints
_PROBLEMS = "cajax.problems"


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
