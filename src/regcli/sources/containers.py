"""What tables come in: compression, zip archives and folders."""

import io
import os
import zipfile
from typing import IO, Any
from urllib.parse import unquote

import pyarrow as pa

from regcli.errors import DataError, Place, listed, quoted
from regcli.sources.streams import AsFile, Bytes, FileBytes, StreamBytes, guarded
from regcli.sources.typed.damage import reported_damage

_WORKBOOK_PARTS = ("xl/workbook.xml", "xl/workbook.bin", "content.xml")
_NO_TABLES = ("readme", "license", "licence")
_HIVE_GAP = "__HIVE_DEFAULT_PARTITION__"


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
            holds = listed(list(map(quoted, tables))) or "nothing"
            message = f"a zip archive must hold one table, and this one holds {holds}"
            hint = "Unpack it, and name the files or their folder."
            raise DataError(message, place=Place(file), hint=hint)
        member = archive.open(tables[0])  # it keeps the archive open
    return StreamBytes(guarded(member.read, file, "the zip archive is damaged")), False


def files_in(folder: str) -> list[tuple[str, dict[str, str]]]:
    """Each file below it, with the columns that folders such as `site=east` give it."""
    found = []
    for root, _, names in sorted(os.walk(folder, onerror=_unreadable)):
        inner = [part for part in os.path.relpath(root, folder).split(os.sep) if part != "."]
        pairs = (part.split("=", 1) for part in inner if "=" in part)
        columns = {unquote(key): "" if own == _HIVE_GAP else unquote(own) for key, own in pairs}
        paths = (
            os.path.join(root, name) for name in sorted(names) if _may_be_table([*inner, name])
        )
        found += [(path, columns) for path in paths if not _is_empty(path)]
    if not found:
        raise DataError("this folder holds no files", place=Place(folder))
    return found


def _may_be_table(parts: list[str]) -> bool:
    """Tools keep their own records under names such as _SUCCESS and .DS_Store."""
    hidden = any(part.startswith((".", "_")) and "=" not in part for part in parts)
    return bool(parts[-1]) and not hidden and not parts[-1].lower().startswith(_NO_TABLES)


def _is_empty(path: str) -> bool:
    """As a part without rows may be."""
    return os.path.isfile(path) and not os.path.getsize(path)


def _unreadable(error: OSError) -> None:
    raise DataError(f"cannot read {error.filename}: {error.strerror}") from error
