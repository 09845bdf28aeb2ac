"""Refusing Delta Lake, Iceberg and Hudi tables.

Such a table is a folder of Parquet files and a log. Files with deleted or replaced rows stay in
the folder, and only the log tells which files are current.
"""

import glob
import os
from collections.abc import Sequence
from pathlib import Path

from regcli.errors import DataError, Place

_DELTA = "a Delta Lake table"
_ICEBERG = "an Iceberg table"
_HUDI = "a Hudi table"
_EXPORT_HINTS = {
    _DELTA: 'with the Python package deltalake: DeltaTable("TABLE").to_pandas()',
    _ICEBERG: 'with the Python package pyiceberg: catalog.load_table("TABLE").scan().to_pandas()',
    _HUDI: 'with PySpark: spark.read.format("hudi").load("TABLE").toPandas()',
}
_RANDOM_PREFIX_LENGTH = 2  # of the subfolders that Delta Lake uses in place of `site=east`


def reject_table(folder: str) -> None:
    """Raise an error if the folder is the root of a table that has a log."""
    if kind := _table_kind(folder):
        raise _error(kind, f"this folder is {kind}", folder)


def reject_enclosing_table(folder: str) -> None:
    """Raise an error if the folder holds some of the data files of a table above it."""
    real_folder = Path(os.path.realpath(folder))
    for root in real_folder.parents:
        kind = _table_kind(str(root))
        if kind and _holds_data_files(kind, real_folder.relative_to(root).parts):
            raise _error(kind, f"this folder is part of {kind}, {root}", folder)


def reject_files_of_table(paths: Sequence[str]) -> None:
    """Raise an error for several Parquet files of a table, as `table/*.parquet` names them."""
    for folder in dict.fromkeys(os.path.dirname(path) or os.curdir for path in paths):
        reject_table(folder)
        reject_enclosing_table(folder)


def _table_kind(folder: str) -> str | None:
    if os.path.isdir(os.path.join(folder, "_delta_log")):
        return _DELTA
    if os.path.isdir(os.path.join(folder, ".hoodie")):
        return _HUDI
    metadata = os.path.join(folder, "metadata")
    # Iceberg numbers its versions, as in v3.metadata.json and 00003-<UUID>.metadata.json.
    if any(glob.iglob("[v0-9][0-9]*.metadata.json*", root_dir=metadata)):
        return _ICEBERG
    return None


def _holds_data_files(kind: str, parts: Sequence[str]) -> bool:
    """Return whether a table keeps data in the subfolder, as opposed to, say, a user's exports."""
    if kind == _DELTA:
        return all("=" in part or len(part) <= _RANDOM_PREFIX_LENGTH for part in parts)
    if kind == _ICEBERG:
        return parts[0] == "data"
    return True


def _error(kind: str, subject: str, folder: str) -> DataError:
    return DataError(
        f"{subject}, whose files may include deleted and replaced rows",
        place=Place(folder),
        hint=(
            "Export the current rows to one Parquet file, and name that file. For example,\n"
            f'  {_EXPORT_HINTS[kind]}.to_parquet("rows.parquet")'
        ),
    )
