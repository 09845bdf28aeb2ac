"""Opening paths, a pipe or a frame, whatever their format, as inputs that make one table."""

import codecs
import io
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, suppress
from itertools import islice
from typing import Any, NamedTuple

from regcli.errors import DataError, Place, RegressError, UsageError, join_words, nearest, quoted
from regcli.options import ReadOptions
from regcli.sources.header import Header, fold
from regcli.sources.pieces import Origin, qualify_for_several_inputs
from regcli.sources.streams import (
    BINARY,
    COMPRESSIONS,
    TEXTUAL,
    UNREAD,
    AsFile,
    Bytes,
    FileBytes,
    FileVersion,
    StreamBytes,
    guarded,
    may_be_binary,
    recognised,
)
from regcli.sources.text.delimited import open_delimited

_JSON_NAMES = (".jsonl", ".ndjson")
_LINE_OPTIONS = ("skip", "skip_footer", "skip_lines", "no_header")
_APPLICABLE = {
    "text": (*_LINE_OPTIONS, "sep", "encoding"),
    "a workbook": (*_LINE_OPTIONS, "sheet"),
    "JSON Lines": ("encoding", "skip_lines"),
    **dict.fromkeys(("JSON", "Stata", "SPSS", "SAS"), ("encoding",)),
    "SAS transport": ("encoding", "sheet"),
}
LAYOUT_OPTIONS = (*_LINE_OPTIONS, "sep", "encoding", "sheet")

STDIN = "-"
_MOST_FILES = 5000  # of a folder, among which a misspelled name is looked for
_NOT_A_PATH = "If that is a column: each -x takes one, and `describe` takes a file, or -, first."


def open_bytes(
    source: Bytes, file: str, names: Collection[str], options: ReadOptions, remote: bool
) -> Origin:
    """`names` are the columns that are wanted, by which a header or a sheet is found."""
    source, kind = _unpacked(source, file)
    if kind is None:
        source = _as_utf8(source, file, options.encoding or "utf-8")
        kind = "JSON Lines" if file.endswith(_JSON_NAMES) else None
        if source.peek(0, 512).lstrip(codecs.BOM_UTF8 + b" \t\r\n")[:1] in b"[{":
            kind = recognised(source, TEXTUAL) or kind
    require_applicable(options, kind or "text", file)
    if kind is None:
        return open_delimited(source, file, names, options)
    if kind == "JSON Lines":
        from regcli.sources.typed.json_input import open_json_lines

        return open_json_lines(source, file, names, options)
    if kind in ("Parquet", "Arrow"):
        from regcli.sources.typed.columnar import open_columnar

        whole = source.version if isinstance(source, FileBytes) else AsFile(source.stream()).read()
        return open_columnar(whole, kind, file, remote)
    return _open_whole(AsFile(source.stream()).read(), kind, file, names, options)


def require_applicable(options: ReadOptions, kind: str, file: str) -> None:
    for name in LAYOUT_OPTIONS:
        value = getattr(options, name)
        keeps_last_row = name == "skip_footer" and value == 0
        given = value not in (None, ()) and value is not False and not keeps_last_row
        if given and name not in _APPLICABLE.get(kind, ()):
            flag = "--" + name.replace("_", "-")
            raise UsageError(f"{flag} has no meaning for {file}, which is {kind}")


def _unpacked(source: Bytes, file: str) -> tuple[Bytes, str | None]:
    """What is inside any compression or archive, and its format if that is a binary one."""
    if not may_be_binary(source):
        return source, None
    if compression := recognised(source, COMPRESSIONS):
        from regcli.sources.containers import decompressed

        source = decompressed(source, compression, file)
    kind = recognised(source, BINARY)
    if kind == "zip":
        from regcli.sources.containers import unzipped

        source, is_workbook = unzipped(source, file)
        kind = "a workbook" if is_workbook else recognised(source, BINARY)
    if kind is None and (unread := recognised(source, UNREAD)):
        hint = "Export its table as CSV or Parquet."
        raise DataError(f"this is {unread}, which is not read", place=Place(file), hint=hint)
    return source, "a workbook" if kind == "zip" else kind


def _open_whole(
    data: bytes, kind: str, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    if kind == "a workbook":
        from regcli.sources.typed.workbook import open_workbook

        return open_workbook(data, file, names, options)
    if kind == "JSON":
        from regcli.sources.typed.json_input import open_json_array

        return open_json_array(data, file)
    from regcli.sources.typed.statistical import open_statistical

    return open_statistical(data, kind, file, options)


def _as_utf8(source: Bytes, file: str, encoding: str) -> Bytes:
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return source
        text = io.TextIOWrapper(AsFile(source.stream()), encoding, newline="")  # type: ignore[type-var]
    except LookupError as error:
        raise UsageError(f"--encoding does not know {quoted(encoding)}") from error
    problem = f"this is not {encoding}"
    return StreamBytes(guarded(lambda count: text.read(count).encode(), file, problem))


class Typed(NamedTuple):
    """One row that was typed in, as text by column."""

    name: str
    cells: Mapping[str, str]


class Inputs:
    """One table in one or more inputs. The first is opened at once, for its column names."""

    def __init__(
        self, data: Collection[Any], names: Collection[str], options: ReadOptions, remote: bool
    ) -> None:
        self.options, self._names, self._remote = options, names, remote
        self._files = ExitStack()
        self._versions: list[FileVersion] = []
        if sum(isinstance(item, str) and item == STDIN for item in data) > 1:
            raise UsageError("standard input can be read only once")
        paths = [item for item in data if isinstance(item, str)]
        parquet_files = [path for path in paths if path.endswith(".parquet")]
        if len(parquet_files) > 1:
            from regcli.sources.containers import reject_files_of_table

            reject_files_of_table(parquet_files)
        self._data = [own for item in list(data) or [STDIN] for own in _unfolded(item)]
        self.several = len(self._data) > 1
        self.first = self._open(*self._data[0])

    def __enter__(self) -> "Inputs":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Origin]:
        yield self.first
        seen = {os.path.realpath(self.first.header.file)}
        for item, constants in self._data[1:]:
            self.close()
            origin = self._open(item, constants)
            if os.path.realpath(item) in seen:
                again = ("repeated-file", f"{item} is named again, so its rows count again.")
                origin = origin._replace(notes=[*origin.notes, again])
            seen.add(os.path.realpath(item))
            odd = sorted(origin.header.folded ^ self.first.header.folded)
            if odd:
                raise DataError(
                    f"its columns are not those of {self.first.header.file}: "
                    f"only one of the two has {join_words([quoted(name) for name in odd])}",
                    place=Place(origin.header.file),
                    hint="Several files make one table only if they have the same columns.",
                )
            yield origin

    def require_unchanged(self) -> None:
        """Workers on other machines cannot see every change, so it is looked for here too."""
        for version in self._versions if self._remote else ():
            version.require_unchanged()

    def close(self) -> None:
        self._files.close()

    def _open(self, item: Any, constants: Mapping[str, str]) -> Origin:
        try:
            if isinstance(item, str):
                names = [name for name in self._names if fold(name) not in map(fold, constants)]
                origin = open_bytes(*self._bytes_of(item), names, self.options, self._remote)
            else:
                origin = self._open_object(item)
            if self._remote and not origin.shareable:
                raise UsageError(
                    f"--scheduler cannot serve {origin.header.file}: workers read their own parts, "
                    "which takes a Parquet file, or an uncompressed UTF-8 text file read whole"
                )
        except BaseException as error:
            self.close()
            if self.several and isinstance(error, RegressError):
                qualify_for_several_inputs(error)
            raise
        return _with_constants(origin, constants)

    def _open_object(self, item: Any) -> Origin:
        from regcli.sources.typed import in_memory

        if isinstance(item, Typed):
            return in_memory.open_cells(item.cells, item.name)
        require_applicable(self.options, "a table in memory", "the data")
        return in_memory.open_object(item, "the data")

    def _bytes_of(self, path: str) -> tuple[Bytes, str]:
        """And the name that messages give them."""
        if path == STDIN:
            if sys.stdin is None or sys.stdin.isatty():
                hint = 'Name a file, as in regress data.csv "y ~ x", or pipe the data in.'
                raise UsageError("there is no input", hint=hint)
            file = "standard input"
            return StreamBytes(guarded(sys.stdin.buffer.read, file, "cannot read")), file
        try:
            if os.path.isfile(path) and os.path.getsize(path):
                self._versions.append(FileVersion.of(path))
                return FileBytes(self._versions[-1], self._remote), path
            stream = self._files.enter_context(open(path, "rb"))  # noqa: SIM115
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            advice = None if {".", "/"} & set(path) else _NOT_A_PATH
            advice = (isinstance(error, FileNotFoundError) and _near_files(path)) or advice
            raise DataError(f"cannot read {path}: {reason}", hint=advice) from error
        return StreamBytes(guarded(stream.read, path, "cannot read")), path


def column_names_of(path: str, options: ReadOptions) -> list[str]:
    with Inputs([path], (), options, remote=False) as inputs:
        return list(filter(None, inputs.first.header.names))


def _near_files(path: str) -> str | None:
    folder, name = os.path.split(path)
    with suppress(OSError, ValueError):
        if near := nearest(
            name, islice((own.name for own in os.scandir(folder or ".")), _MOST_FILES)
        ):
            return f"Did you mean {quoted(os.path.join(folder, near[0]), 200)}?"
    return None


def _unfolded(item: Any) -> list[tuple[Any, dict[str, str]]]:
    """A folder stands for its files."""
    if isinstance(item, str) and item != STDIN and os.path.isdir(item):
        from regcli.sources.containers import files_in

        return files_in(item)
    return [(item, {})]


def _with_constants(origin: Origin, constants: Mapping[str, str]) -> Origin:
    """A file's own column comes before one that its folder gives."""
    header = origin.header
    constants = {name: value for name, value in constants.items() if name not in header}
    if not constants:
        return origin
    return origin._replace(
        header=Header(header.file, [*header.names, *constants]), constants=constants
    )
