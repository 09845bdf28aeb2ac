"""From a path, a pipe or a frame to an opened input, whatever its format."""

import codecs
import io
import os
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from typing import Any, NamedTuple

import pyarrow as pa

from regcli.errors import DataError, Place, UsageError, listed, quoted
from regcli.numeric import arrow
from regcli.options import ReadOptions
from regcli.sources.pieces import Origin
from regcli.sources.streams import (
    AsFile,
    Bytes,
    FileBytes,
    FileVersion,
    StreamBytes,
    guarded,
)
from regcli.sources.text.delimited import open_delimited

STDIN = "-"
_COMPRESSIONS = {"gzip": rb"\x1f\x8b", "bz2": rb"BZh\d(1AY|\x17rE)", "zstd": rb"\x28\xb5\x2f\xfd"}
_FORMATS = {
    "Parquet": rb"PAR1[\x00-\x1f]",
    "a workbook": rb"PK\x03\x04|\xd0\xcf\x11\xe0",
    "Stata": rb"<stata_dta>|[\x66-\x73][\x01\x02]\x01\x00",
    "JSON Lines": rb'(\xef\xbb\xbf)?\s*(\[\s*)?\{\s*"',
}
_NOT_A_PATH = "If that is a column: each -x takes one, and `describe` takes a file, or -, first."
_JSON_NAMES = (".jsonl", ".ndjson")
_TEXT_OPTIONS = ("sep", "skip", "skip_footer", "no_header", "encoding", "sheet")
_APPLICABLE = {
    "text": ("sep", "skip", "skip_footer", "no_header", "encoding"),
    "a workbook": ("skip", "skip_footer", "no_header", "sheet"),
    "JSON Lines": ("encoding",),
}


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
        self._data = list(data) or [STDIN]
        if sum(isinstance(item, str) and item == STDIN for item in self._data) > 1:
            raise UsageError("standard input can be read only once")
        self.first = self._open(self._data[0])

    def __enter__(self) -> "Inputs":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Origin]:
        yield self.first
        seen = {os.path.realpath(self.first.header.file)}
        for item in self._data[1:]:
            self.close()
            origin = self._open(item)
            if os.path.realpath(item) in seen:
                again = ("repeated-file", f"{item} is named again, so its rows count again.")
                origin = origin._replace(notes=[*origin.notes, again])
            seen.add(os.path.realpath(item))
            odd = sorted(origin.header.folded ^ self.first.header.folded)
            if odd:
                raise DataError(
                    f"its columns are not those of {self.first.header.file}: "
                    f"only one of the two has {listed([quoted(name) for name in odd])}",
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

    def _open(self, item: Any) -> Origin:
        try:
            origin = self._open_path(item) if isinstance(item, str) else self._open_object(item)
            if self._remote and not origin.shareable:
                raise UsageError(
                    f"--scheduler cannot serve {origin.header.file}: workers read their own parts, "
                    "which takes a Parquet file or an uncompressed UTF-8 text file"
                )
        except BaseException:
            self.close()
            raise
        return origin

    def _open_object(self, item: Any) -> Origin:
        from regcli.sources.typed import tabular

        if isinstance(item, Typed):
            columns = [arrow.strings([cell]) for cell in item.cells.values()]
            return tabular.open_table(pa.Table.from_arrays(columns, list(item.cells)), item.name)
        self._require_applicable("a table in memory", "the data")
        pandas = sys.modules.get("pandas")
        if pandas is not None and isinstance(item, pandas.DataFrame):
            return tabular.open_frame(item, "the data", ordered=True)
        try:
            table = pa.table(item)
        except (TypeError, ValueError, pa.ArrowException) as error:
            kinds = "a path, a DataFrame or an Arrow-compatible table"
            raise UsageError(f"data must be {kinds}, not {type(item).__name__}") from error
        return tabular.open_table(table, "the data", ordered=True)

    def _open_path(self, path: str) -> Origin:
        if path == STDIN:
            if sys.stdin is None or sys.stdin.isatty():
                hint = 'Name a file, as in regress data.csv "y ~ x", or pipe the data in.'
                raise UsageError("there is no input", hint=hint)
            file = "standard input"
            return self._open_bytes(
                StreamBytes(guarded(sys.stdin.buffer.read, file, "cannot read")), file
            )
        try:
            if os.path.isfile(path) and os.path.getsize(path):
                self._versions.append(FileVersion.of(path))
                return self._open_bytes(FileBytes(self._versions[-1], self._remote), path)
            stream = self._files.enter_context(open(path, "rb"))  # noqa: SIM115
        except (OSError, ValueError) as error:
            reason = error.strerror if isinstance(error, OSError) else error
            hint = _NOT_A_PATH * (not {".", "/"} & set(path))
            raise DataError(f"cannot read {path}: {reason}", hint=hint) from error
        return self._open_bytes(StreamBytes(guarded(stream.read, path, "cannot read")), path)

    def _open_bytes(self, source: Bytes, file: str) -> Origin:
        if compression := _recognised(source, _COMPRESSIONS):
            unpacked = pa.CompressedInputStream(
                pa.PythonFile(AsFile(source.stream()), "r"), compression
            )
            source = StreamBytes(guarded(unpacked.read, file, f"the {compression} data is damaged"))
        kind = _recognised(source, _FORMATS)
        if kind in (None, "JSON Lines"):
            source = self._as_utf8(source, file)
            kind = "JSON Lines" if file.endswith(_JSON_NAMES) else _recognised(source, _FORMATS)
        self._require_applicable(kind or "text", file)
        if kind is None:
            return open_delimited(source, file, self._names, self.options)
        if kind == "Parquet":
            from regcli.sources.typed.parquet import open_parquet

            whole = (
                source.version if isinstance(source, FileBytes) else AsFile(source.stream()).read()
            )
            return open_parquet(whole, file, self._remote)
        if kind == "JSON Lines":
            from regcli.sources.typed.json_lines import open_json_lines

            return open_json_lines(source, file)
        return self._open_document(kind, AsFile(source.stream()).read(), file)

    def _open_document(self, kind: str, data: bytes, file: str) -> Origin:
        if kind == "a workbook":
            from regcli.sources.typed.workbook import open_workbook

            return open_workbook(data, file, self._names, self.options)
        from regcli.sources.typed.stata import open_stata

        return open_stata(data, file)

    def _as_utf8(self, source: Bytes, file: str) -> Bytes:
        encoding = self.options.encoding or "utf-8"
        try:
            if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
                return source
            text = io.TextIOWrapper(AsFile(source.stream()), encoding, newline="")  # type: ignore[type-var]
        except LookupError as error:
            raise UsageError(f"--encoding does not know {quoted(encoding)}") from error
        problem = f"this is not {encoding}"
        return StreamBytes(guarded(lambda count: text.read(count).encode(), file, problem))

    def _require_applicable(self, kind: str, file: str) -> None:
        for name in _TEXT_OPTIONS:
            value = getattr(self.options, name)
            keeps_last_row = name == "skip_footer" and value == 0
            given = value is not None and value is not False and not keeps_last_row
            if given and name not in _APPLICABLE.get(kind, ()):
                flag = "--" + name.replace("_", "-")
                raise UsageError(f"{flag} has no meaning for {file}, which is {kind}")


def _recognised(source: Bytes, signatures: dict[str, bytes]) -> str | None:
    head = source.peek(0, 64)
    return next((name for name, magic in signatures.items() if re.match(magic, head)), None)
