"""Unpack the containers that tables come in: compressed files, zip archives and folders.

Delta Lake, Iceberg and Hudi tables are rejected. Such a "lakehouse" table is a folder of Parquet
files with a log. Files with deleted or replaced rows stay in the folder, and only the log tells
which files are current, so reading all the files would give wrong results.
"""

import glob
import io
import os
import re
import zipfile
from collections.abc import Callable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import IO, Any, NamedTuple
from urllib.parse import unquote

import pyarrow as pa

from regcli.errors import DataError, Place, join_words, quoted
from regcli.files import is_hidden, walk_folder
from regcli.sources.streams import (
    ByteSource,
    FileAdapter,
    FileBytes,
    FileVersion,
    StreamBytes,
    checked_stream,
    read_all,
    reporting_damage,
)
from regcli.urls import is_url

# A zip archive with one of these members is an .xlsx, .xlsb or .ods workbook.
_WORKBOOK_MEMBERS = ("xl/workbook.xml", "xl/workbook.bin", "content.xml")
# README-2024.txt and LICENSE-MIT are documents. licenses.csv and license_2024.txt hold data.
_DOCUMENT_NAME = (
    r"(?i:readme(?![a-z]).*|licen[cs]e(\.txt)?|licen[cs]e.*\.(md|rst|pdf|html?|rtf|docx?))"
    r"|LICEN[CS]E(?![A-Za-z]).*"
)
_TABLE_SUFFIX = (
    r"(?i)\.(csv|tsv|parquet|arrow|feather|jsonl?|ndjson|dta|sav|sas7bdat|xpt)"
    r"(\.(gz|bz2|xz|zst|zip))?$"
)
_HIVE_MISSING_VALUE = "__HIVE_DEFAULT_PARTITION__"

_DELTA = "a Delta Lake table"
_ICEBERG = "an Iceberg table"
_HUDI = "a Hudi table"
_EXPORT_HINTS = {
    _DELTA: 'the Python package deltalake:\n  DeltaTable("TABLE").to_pandas()',
    _ICEBERG: 'the Python package pyiceberg:\n  catalog.load_table("TABLE").scan().to_pandas()',
    _HUDI: 'PySpark:\n  spark.read.format("hudi").load("TABLE").toPandas()',
}
# The subfolder in which each kind keeps its log, and a pattern for a name that must be in it.
_LOGS = {
    _DELTA: ("_delta_log", None),
    _HUDI: (".hoodie", None),
    # Iceberg numbers its versions, as in v3.metadata.json and 00003-<UUID>.metadata.json.
    _ICEBERG: ("metadata", "[v0-9][0-9]*.metadata.json*"),
}
# Delta Lake can use subfolders with random names of this length, in place of `site=east`.
_RANDOM_PREFIX_LENGTH = 2


def decompress(source: ByteSource, compression: str, file: str) -> ByteSource:
    """Return a stream of the decompressed bytes. `compression` is gzip, bz2, xz or zstd."""
    compressed: Any = FileAdapter(source)
    reader: Any
    if compression == "gzip":
        from isal import igzip

        reader = igzip.IGzipFile(fileobj=compressed, mode="rb")  # type: ignore[no-untyped-call]
    elif compression == "xz":
        import lzma

        reader = lzma.open(compressed)  # noqa: SIM115
    else:
        reader = pa.CompressedInputStream(pa.PythonFile(compressed, "r"), compression)
    return checked_stream(reader.read, file, f"The {compression} file is damaged")


class ZipContent(NamedTuple):
    """The single table in a zip archive, or the whole archive if it is a workbook."""

    source: ByteSource
    is_workbook: bool


def open_zip(source: ByteSource, file: str) -> ZipContent:
    """Open a zip archive, which must be a workbook or hold exactly one table."""
    archive_file: IO[bytes] | str
    if isinstance(source, FileBytes) and isinstance(source.version, FileVersion):
        archive_file = source.version.path
    else:
        # A zip archive has its index at the end, so anything else is read into memory.
        data = read_all(source)
        archive_file = io.BytesIO(data)
        source = StreamBytes(io.BytesIO(data).read)

    with (
        reporting_damage(file, "zip archive or workbook"),
        zipfile.ZipFile(archive_file) as archive,
    ):
        names = archive.namelist()
        if any(name in names for name in _WORKBOOK_MEMBERS):
            return ZipContent(source, is_workbook=True)
        # An open member keeps the underlying file open after the archive is closed.
        member = archive.open(_only_table(names, file))
    stream = checked_stream(member.read, file, "The zip archive is damaged")
    return ZipContent(stream, is_workbook=False)


def _only_table(member_names: Sequence[str], file: str) -> str:
    """Return the name of the one table in a zip archive, or raise an error."""
    tables = [name for name in member_names if _may_be_table(name.split("/"))]
    if len(tables) == 1:
        return tables[0]
    contents = join_words([quoted(name) for name in tables]) or "none"
    raise DataError(
        f"A zip archive must contain exactly one data file, but this one contains {contents}.",
        place=Place(file),
        hint="Unzip the archive, and use the extracted files or their folder as the input.",
    )


class DataFile(NamedTuple):
    """A file that was found below a folder. Instances sort in the order that they are read in."""

    parent: str  # the subfolder that directly contains the file
    path: str


def partition_columns(folder: str) -> dict[str, str]:
    """Return the columns that the parts of a folder's path, such as `site=east`, give to a file."""
    columns = {}
    for part in os.path.normpath(folder).split(os.sep):
        name, equals, value = part.partition("=")
        if equals:
            columns[unquote(name)] = "" if value == _HIVE_MISSING_VALUE else unquote(value)
    return columns


def list_data_files(folder: str) -> list[DataFile]:
    """List the data files in a folder and its subfolders."""
    files = _stored_data_files(folder.rstrip("/")) if is_url(folder) else _local_data_files(folder)
    if not files:
        raise DataError("This folder contains no data files.", place=Place(folder))
    return sorted(files)


def _stored_data_files(folder: str) -> list[DataFile]:
    """List the data files below a prefix in object storage."""
    from regcli.sources.object_storage import list_objects

    log_names = {name for name, _ in _LOGS.values()}
    possible_roots = set()
    files = []
    for path, size in list_objects(folder).items():
        parts = path.split("/")
        for depth, part in enumerate(parts[:-1]):
            if part in log_names:
                possible_roots.add("/".join([folder, *parts[:depth]]))
            if is_hidden(part):
                break
        if size and _may_be_table(parts):
            files.append(DataFile("/".join([folder, *parts[:-1]]), f"{folder}/{path}"))

    for root in sorted(possible_roots):
        _reject_lakehouse_root(root)
    _reject_lakehouse_subfolder(folder, _lakehouse_kind)
    return files


def _local_data_files(folder: str) -> list[DataFile]:
    """List the data files below a local folder, each once however many links lead to it."""
    files = []
    for parent, names in walk_folder(folder):
        _reject_lakehouse_root(parent)
        if parent == folder or os.path.islink(parent):
            _reject_lakehouse_subfolder(parent, _lakehouse_kind)
        for name in names:
            path = os.path.join(parent, name)
            # A partition that has no rows may have been written as an empty file.
            if _may_be_table([name]) and not _is_empty_file(path):
                files.append(DataFile(parent, path))

    # Links come last, so that a link such as latest.csv gives way to the file that it points to.
    files.sort(key=lambda file: os.path.islink(file.path))
    by_real_path: dict[str, DataFile] = {}
    for file in files:
        by_real_path.setdefault(os.path.realpath(file.path), file)
    return list(by_real_path.values())


def _may_be_table(path_parts: list[str]) -> bool:
    """Return whether a path, split into its parts, is neither hidden nor a README or licence."""
    name = path_parts[-1]
    if not name or any(map(is_hidden, path_parts)):
        return False
    if re.search(_TABLE_SUFFIX, name):
        return True
    return not re.fullmatch(_DOCUMENT_NAME, name)


def _is_empty_file(path: str) -> bool:
    return os.path.isfile(path) and os.path.getsize(path) == 0


def reject_lakehouse_files(paths: Sequence[str]) -> None:
    """Raise an error if Parquet files, such as `table/*.parquet`, belong to a lakehouse table."""
    folders = dict.fromkeys(os.path.dirname(path) or os.curdir for path in paths)
    kind_of = cache(_lakehouse_kind)  # The folders share most of their parents.
    for folder in folders:
        _reject_lakehouse_root(folder)
        _reject_lakehouse_subfolder(folder, kind_of)


def _reject_lakehouse_root(folder: str) -> None:
    """Raise an error if the folder is the root of a lakehouse table."""
    if kind := _lakehouse_kind(folder):
        raise _lakehouse_error(kind, f"This folder is {kind}", folder)


def _reject_lakehouse_subfolder(folder: str, kind_of: Callable[[str], str | None]) -> None:
    """Raise an error if the folder holds some of the data files of a lakehouse table above it."""
    for root, subfolder_parts in _parents(folder):
        kind = kind_of(root)
        if kind and _holds_data_files(kind, subfolder_parts):
            raise _lakehouse_error(kind, f"This folder is part of {kind} at {root}", folder)


def _parents(folder: str) -> Iterator[tuple[str, Sequence[str]]]:
    """Yield each folder above this one, the nearest first, with the names that lead back down."""
    if is_url(folder):
        parts = folder.split("/")
        for depth in range(len(parts) - 1, 2, -1):  # The bucket is the third part.
            yield "/".join(parts[:depth]), parts[depth:]
    else:
        real_folder = Path(os.path.realpath(folder))
        for root in real_folder.parents:
            yield str(root), real_folder.relative_to(root).parts


def _lakehouse_kind(folder: str) -> str | None:
    """Return the kind of lakehouse table whose root is the folder, or None."""
    for kind, (log, pattern) in _LOGS.items():
        if _has_subfolder(folder, log, pattern):
            return kind
    return None


def _has_subfolder(folder: str, name: str, pattern: str | None) -> bool:
    """Return whether a folder has a subfolder, which contains a match of the pattern if any."""
    if is_url(folder):
        from regcli.sources.object_storage import visible_names

        names = visible_names(f"{folder}/{name}")
        return any(fnmatchcase(entry, pattern or "*") for entry in names)
    subfolder = os.path.join(folder, name)
    if pattern is None:
        return os.path.isdir(subfolder)
    return any(glob.iglob(pattern, root_dir=subfolder))


def _holds_data_files(kind: str, subfolder_parts: Sequence[str]) -> bool:
    """Return whether a table keeps data in the subfolder, as opposed to, say, a user's exports."""
    if kind == _DELTA:
        return all("=" in part or len(part) <= _RANDOM_PREFIX_LENGTH for part in subfolder_parts)
    if kind == _ICEBERG:
        return subfolder_parts[0] == "data"
    return True


def _lakehouse_error(kind: str, subject: str, folder: str) -> DataError:
    return DataError(
        f"{subject}. It cannot be read directly, "
        "because its files may still contain rows that were deleted or replaced.",
        place=Place(folder),
        hint=(
            "Export the current rows to one Parquet file, and use that as the input. "
            f'For example, with {_EXPORT_HINTS[kind]}.to_parquet("rows.parquet")'
        ),
    )
