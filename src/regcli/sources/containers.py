"""What tables come in: compression, zip archives and folders.

Refusing Delta Lake, Iceberg and Hudi tables.

Such a table is a folder of Parquet files and a log. Files with deleted or replaced rows stay in
the folder, and only the log tells which files are current.
"""

import glob
import io
import os
import re
import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from regcli.errors import DataError, Place, join_words, quoted
from regcli.files import is_hidden, walk_folder
from regcli.sources.streams import AsFile, Bytes, FileBytes, StreamBytes, guarded, reported_damage

_DELTA = "a Delta Lake table"
_ICEBERG = "an Iceberg table"
_HUDI = "a Hudi table"
_EXPORT_HINTS = {
    _DELTA: 'with the Python package deltalake: DeltaTable("TABLE").to_pandas()',
    _ICEBERG: 'with the Python package pyiceberg: catalog.load_table("TABLE").scan().to_pandas()',
    _HUDI: 'with PySpark: spark.read.format("hudi").load("TABLE").toPandas()',
}
_RANDOM_PREFIX_LENGTH = 2  # of the subfolders that Delta Lake uses in place of `site=east`

_WORKBOOK_PARTS = ("xl/workbook.xml", "xl/workbook.bin", "content.xml")
# README-2024.txt and LICENSE-MIT are documents. licenses.csv and license_2024.txt hold data.
_DOCUMENT = (
    r"(?i:readme(?![a-z]).*|licen[cs]e(\.txt)?|licen[cs]e.*\.(md|rst|pdf|html?|rtf|docx?))"
    r"|LICEN[CS]E(?![A-Za-z]).*"
)
_TABLE_SUFFIX = (
    r"(?i)\.(csv|tsv|parquet|arrow|feather|jsonl?|ndjson|dta|sav|sas7bdat|xpt)"
    r"(\.(gz|bz2|xz|zst|zip))?$"
)
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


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


def decompressed(source: Bytes, compression: str, file: str) -> Bytes:
    packed: Any = AsFile(source.stream())
    unpacked: Any
    if compression == "gzip":
        from isal import igzip

        unpacked = igzip.IGzipFile(fileobj=packed, mode="rb")  # type: ignore[no-untyped-call]
    elif compression == "xz":
        import lzma

        unpacked = lzma.open(packed)  # noqa: SIM115
    else:
        unpacked = pa.CompressedInputStream(pa.PythonFile(packed, "r"), compression)
    return StreamBytes(guarded(unpacked.read, file, f"the {compression} data is damaged"))


def unzipped(source: Bytes, file: str) -> tuple[Bytes, bool]:
    """The archive's one table; or else the archive itself, and that it is a workbook."""
    whole: IO[bytes] | str
    if isinstance(source, FileBytes):
        whole = source.version.path
    else:
        data = AsFile(source.stream()).read()
        whole, source = io.BytesIO(data), StreamBytes(io.BytesIO(data).read)
    with reported_damage(file, "a zip archive or workbook"), zipfile.ZipFile(whole) as archive:
        names = archive.namelist()
        if any(part in names for part in _WORKBOOK_PARTS):
            return source, True
        tables = [name for name in names if _may_be_table(name.split("/"))]
        if len(tables) != 1:
            holds = join_words(list(map(quoted, tables))) or "nothing"
            message = f"a zip archive must hold one table, and this one holds {holds}"
            hint = "Unpack it, and name the files or their folder."
            raise DataError(message, place=Place(file), hint=hint)
        member = archive.open(tables[0])  # it keeps the archive open
    return StreamBytes(guarded(member.read, file, "the zip archive is damaged")), False


def files_in(folder: str) -> list[tuple[str, dict[str, str]]]:
    """List the data files below a folder, with the columns that subfolders like `site=east` give.

    A file that can be reached in several ways, through symbolic links, is listed once.
    """
    candidates = []
    for root, names in walk_folder(folder):
        reject_table(root)
        if root == folder or os.path.islink(root):
            reject_enclosing_table(root)
        paths = [os.path.join(root, name) for name in names if _may_be_table([name])]
        candidates += [(root, path) for path in paths if not _is_empty(path)]
    if not candidates:
        raise DataError("this folder holds no files", place=Place(folder))

    # A link such as latest.csv gives way to the file that it points to.
    by_target: dict[str, tuple[str, str]] = {}
    for root, path in sorted(candidates, key=lambda candidate: os.path.islink(candidate[1])):
        by_target.setdefault(os.path.realpath(path), (root, path))
    return [(path, _partition_columns(root, folder)) for root, path in sorted(by_target.values())]


def _partition_columns(subfolder: str, folder: str) -> dict[str, str]:
    columns = {}
    for part in os.path.relpath(subfolder, folder).split(os.sep):
        name, equals, value = part.partition("=")
        if equals:
            columns[unquote(name)] = "" if value == _HIVE_GAP else unquote(value)
    return columns


def _may_be_table(parts: list[str]) -> bool:
    """Return whether a path, split into its parts, is neither hidden nor a README or licence."""
    name = parts[-1]
    if not name or any(map(is_hidden, parts)):
        return False
    return bool(re.search(_TABLE_SUFFIX, name)) or not re.fullmatch(_DOCUMENT, name)


def _is_empty(path: str) -> bool:
    """As a part without rows may be."""
    return os.path.isfile(path) and not os.path.getsize(path)
