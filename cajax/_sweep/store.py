"""A sweep's folder: its definition, and a Parquet file for each shard."""

import dataclasses
import json
from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from cajax._base.writing import atomically
from cajax._errors import InputError
from cajax._former import in_present_names
from cajax._results.storage import MANIFEST, check_format, read_shards, read_table, write_table
from cajax._types import FilePath, Record

FORMAT = 2


@dataclasses.dataclass(frozen=True)
class Store:
    folder: Path

    @classmethod
    def open(cls, folder: FilePath, definition: Record) -> "Store":
        """Start a sweep in the folder, or make sure that it holds this one."""
        folder = Path(folder)
        if not (folder / MANIFEST).exists():
            if any(folder.glob("*.parquet")):
                raise InputError(f"{folder} holds Parquet files that are not a sweep's; choose another folder")
            with atomically(folder / MANIFEST) as file:
                file.write(json.dumps({"format": FORMAT, "definition": definition}, indent=1).encode())
        begun = in_present_names(_manifest(folder)["definition"])
        if changed := [key for key, value in definition.items() if begun.get(key) != value]:
            advice = "only replicates may change, so restore the definition or choose another folder"
            raise InputError(f"{folder} holds a sweep with other {' and '.join(changed)}; {advice}")
        return cls(folder)

    @staticmethod
    def former_definition_in(folder: FilePath) -> Record | None:
        """That of the folder's sweep, if it has one of an earlier format."""
        manifest: Record = _manifest(Path(folder)) if (Path(folder) / MANIFEST).exists() else {"format": FORMAT}
        return manifest["definition"] if manifest["format"] < FORMAT else None

    def has(self, cell: int, replicates: range) -> bool:
        """Whether the shard is there in full. One that is short or damaged is computed again."""
        try:
            return pq.read_metadata(self._path(cell, replicates)).num_rows >= len(replicates)
        except (OSError, pa.ArrowException):
            return False

    def release_of(self, cell: int, replicates: range) -> str:
        """The version of cajax that computed a shard."""
        return read_table(self._path(cell, replicates), [])[1]["settings"]["versions"]["cajax"]

    def write(self, cell: int, replicates: range, table: pa.Table) -> None:
        write_table(table, self._path(cell, replicates))

    def read(self, shards: Sequence[tuple[int, range]], with_curves: bool) -> pd.DataFrame:
        return read_shards(((self._path(cell, part), len(part)) for cell, part in shards), with_curves)

    def _path(self, cell: int, replicates: range) -> Path:
        return self.folder / f"cell-{cell:06}-from-{replicates.start:09}.parquet"


def _manifest(folder: Path) -> Record:
    try:
        manifest = json.loads((folder / MANIFEST).read_bytes())
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {folder / MANIFEST}: {error}") from None
    check_format(manifest, FORMAT, folder)
    return manifest
