"""Open the paths, pipes and data frames that together make one table.

`Inputs` is the entry point. It unpacks each input, detects its format from its content, and hands
it to the reader of that format. Readers other than the one for delimited text are imported only
when they are needed, to keep the start fast.
"""

import codecs
import io
import os
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack
from itertools import islice
from typing import Any, NamedTuple

from regcli.errors import (
    DATA_IN_MEMORY,
    STANDARD_INPUT,
    DataError,
    Place,
    RegressError,
    UsageError,
    join_words,
    nearest,
    quoted,
)
from regcli.hints import Alternatives, Flag, Message
from regcli.options import ReadOptions
from regcli.sources.header import Header, fold_name
from regcli.sources.pieces import OpenedInput, qualify_for_several_inputs
from regcli.sources.streams import (
    BINARY_SIGNATURES,
    COMPRESSION_SIGNATURES,
    JSON_SIGNATURES,
    SIGNATURE_BYTES,
    UNSUPPORTED_SIGNATURES,
    ByteSource,
    FileAdapter,
    FileBytes,
    FileVersion,
    checked_stream,
    detect_format,
    may_be_binary,
    read_all,
    unreadable_file_error,
)
from regcli.sources.text.delimited import open_delimited
from regcli.urls import is_url

_STDIN_PATH = "-"
_JSON_LINES_SUFFIXES = (".jsonl", ".ndjson")
_MAX_FILES_FOR_SUGGESTION = 5000  # of a folder's names, to compare with a misspelled one
_HOW_TO_NAME_COLUMNS = Alternatives(
    shell=(
        "note that each column needs its own -x, as in -x a -x b. "
        "`regress describe` takes the file first (or - for standard input), and then the columns"
    ),
    python="pass the data first, as a data frame or the path of a file",
)
_HOW_TO_GIVE_DATA = Alternatives(
    shell='Name a file, as in regress data.csv "y ~ x", or pipe the data to standard input',
    python="Pass a data frame or the path of a file",
)

_LINE_OPTIONS = ("skip", "skip_footer", "skip_lines", "no_header")
# The fields of `ReadOptions` that describe the layout of a file, as opposed to its cells.
LAYOUT_OPTIONS = (*_LINE_OPTIONS, "sep", "encoding", "sheet")
_LAYOUT_OPTIONS_BY_FORMAT = {
    "text": (*_LINE_OPTIONS, "sep", "encoding"),
    "a workbook": (*_LINE_OPTIONS, "sheet"),
    "JSON Lines": ("encoding", "skip_lines"),
    "JSON": ("encoding", "sheet"),
    "Stata": ("encoding",),
    "SPSS": ("encoding",),
    "SAS": ("encoding",),
    "SAS transport": ("encoding", "sheet"),
}
_FORMAT_DESCRIPTIONS = {
    "text": "a text file",
    "JSON Lines": "a JSON Lines file",
    "JSON": "a JSON file",
    "Parquet": "a Parquet file",
    "Arrow": "an Arrow file",
    "Stata": "a Stata file",
    "SPSS": "an SPSS file",
    "SAS": "a SAS file",
    "SAS transport": "a SAS transport file",
}


class TypedRow(NamedTuple):
    """One row of data that the user typed in."""

    name: str  # what messages call the row, in place of a file name
    cells: Mapping[str, str]  # by column name


class _Input(NamedTuple):
    """One input that has yet to be opened."""

    data: Any  # a path, a `TypedRow` row, or a table in memory
    partition_columns: Mapping[str, str] = {}  # from folder names such as `site=east`


class Inputs:
    """One or more inputs that together make one table.

    The first input is opened at once, so that its header is available. The others are opened one
    at a time during iteration. Use an instance as a context manager.

    `data` holds paths, `TypedRow` rows or tables in memory, and defaults to standard input. `names`
    are the columns that are wanted, which help to find the header row or the sheet. `remote` says
    whether the workers may run on other machines. With `columns_may_differ`, later inputs need not
    have the columns of the first.
    """

    def __init__(
        self,
        data: Collection[Any],
        names: Collection[str],
        options: ReadOptions,
        remote: bool,
        columns_may_differ: bool = False,
    ) -> None:
        self.options = options
        self._wanted_names = names
        self._remote = remote
        self._columns_may_differ = columns_may_differ
        self._open_files = ExitStack()
        self._file_versions: list[FileVersion] = []
        self._inputs = _list_inputs(data, [*names, *options.stated_kinds])
        self.has_several = len(self._inputs) > 1
        self.first = self._open(self._inputs[0])

    def __enter__(self) -> "Inputs":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[OpenedInput]:
        """Yield each opened input, closing the previous one first."""
        yield self.first
        if not self.has_several:
            return
        seen_paths = {os.path.realpath(self.first.header.file)}
        for later_input in self._inputs[1:]:
            self.close()
            origin = self._open(later_input)
            real_path = os.path.realpath(later_input.data)
            if real_path in seen_paths:
                message = f"{later_input.data} is given more than once, so its rows are repeated."
                origin = origin._replace(notes=[*origin.notes, ("repeated-file", message)])
            seen_paths.add(real_path)
            if not self._columns_may_differ:
                _require_same_columns(origin.header, self.first.header)
            yield origin

    def require_unchanged(self) -> None:
        """Raise an error if a file changed while remote workers were reading it.

        Local workers check this after each read, but remote ones cannot see every change.
        """
        if self._remote:
            for version in self._file_versions:
                version.require_unchanged()

    def close(self) -> None:
        """Close the input that is currently open."""
        self._open_files.close()

    def _open(self, unopened: _Input) -> OpenedInput:
        try:
            if isinstance(unopened.data, str):
                origin = self._open_path(unopened.data, unopened.partition_columns)
            else:
                origin = self._open_object(unopened.data)
            if self._remote:
                _require_shareable(origin)
        except BaseException as error:
            self.close()
            if self.has_several and isinstance(error, RegressError):
                qualify_for_several_inputs(error)
            raise
        return _add_partition_columns(origin, unopened.partition_columns)

    def _open_object(self, data: Any) -> OpenedInput:
        from regcli.sources.typed import in_memory

        if isinstance(data, TypedRow):
            return in_memory.open_single_row(data.cells, data.name)
        reject_inapplicable_options(self.options, "a table in memory", DATA_IN_MEMORY)
        return in_memory.open_in_memory_table(data, DATA_IN_MEMORY)

    def _open_path(self, path: str, partition_columns: Collection[str]) -> OpenedInput:
        if path == _STDIN_PATH:
            file = STANDARD_INPUT
            source = _standard_input_bytes(file)
        else:
            file = path
            source = self._file_bytes(path)
        from_folders = {fold_name(name) for name in partition_columns}
        names = [name for name in self._wanted_names if fold_name(name) not in from_folders]
        return _open_bytes(source, file, names, self.options, self._remote)

    def _file_bytes(self, path: str) -> ByteSource:
        """Open a regular file or an object for random access, and anything else as a stream."""
        if is_url(path):
            from regcli.sources.object_storage import ObjectBytes

            return ObjectBytes(path, self._remote)
        try:
            if os.path.isfile(path) and os.path.getsize(path) > 0:
                version = FileVersion.of(path)
                self._file_versions.append(version)
                return FileBytes(version, self._remote)
            stream = self._open_files.enter_context(open(path, "rb"))  # noqa: SIM115
        except (OSError, ValueError) as error:
            raise _unreadable_path_error(path, error) from error
        return checked_stream(stream.read, path, "The file cannot be read")


def column_names_of(path: str, options: ReadOptions) -> list[str]:
    """Return the non-empty column names of a file or folder."""
    with Inputs([path], (), options, remote=False) as inputs:
        return [name for name in inputs.first.header.names if name]


def _is_folder(path: str) -> bool:
    """Return whether a path or a URL names a folder."""
    if not is_url(path):
        return os.path.isdir(path)
    from regcli.sources import object_storage

    return object_storage.is_folder(path)


def _list_inputs(data: Collection[Any], names: Collection[str]) -> list[_Input]:
    """Return the inputs to read, with each folder replaced by its files.

    A subfolder such as `site=east` always adds a column. A folder in the path that the user gave
    adds one only if it is among the wanted `names`, since it may have nothing to do with the data.
    """
    paths = [entry for entry in data if isinstance(entry, str)]
    if paths.count(_STDIN_PATH) > 1:
        raise UsageError(
            "Standard input can be read only once.", hint="Give '-' as an input only once."
        )
    parquet_files = [path for path in paths if path.endswith(".parquet")]
    if len(parquet_files) > 1:
        from regcli.sources.containers import reject_lakehouse_files

        reject_lakehouse_files(parquet_files)

    inputs = []
    for entry in data:
        if not isinstance(entry, str) or entry == _STDIN_PATH:
            inputs.append(_Input(entry))
        elif _is_folder(entry):
            from regcli.sources.containers import list_data_files, partition_columns

            from_path = _named_partition_columns(entry, names)
            for file in list_data_files(entry):
                from_subfolders = partition_columns(os.path.relpath(file.parent, entry))
                inputs.append(_Input(file.path, from_path | from_subfolders))
        else:
            inputs.append(_Input(entry, _named_partition_columns(os.path.dirname(entry), names)))
    return inputs or [_Input(_STDIN_PATH)]


def _named_partition_columns(folder: str, names: Collection[str]) -> dict[str, str]:
    """Return those of the columns in a folder's path that are among the names."""
    if "=" not in folder:
        return {}
    from regcli.sources.containers import partition_columns

    wanted = Header(folder, list(names))
    return {name: value for name, value in partition_columns(folder).items() if name in wanted}


def _standard_input_bytes(file: str) -> ByteSource:
    if sys.stdin is None or sys.stdin.isatty():
        raise UsageError("There is no input data.", hint=Message("{}.", _HOW_TO_GIVE_DATA))
    return checked_stream(sys.stdin.buffer.read, file, "The input cannot be read")


def _unreadable_path_error(path: str, error: OSError | ValueError) -> DataError:
    if not isinstance(error, FileNotFoundError):
        return unreadable_file_error(path, error)
    hint = _suggest_similar_file(path)
    if hint is None and "." not in path and "/" not in path:
        hint = Message("If {} is a column name, {}.", quoted(path), _HOW_TO_NAME_COLUMNS)
    return DataError(f"The file {path} does not exist.", hint=hint)


def _suggest_similar_file(path: str) -> str | None:
    folder, name = os.path.split(path)
    try:
        with os.scandir(folder or ".") as entries:
            names = [entry.name for entry in islice(entries, _MAX_FILES_FOR_SUGGESTION)]
    except (OSError, ValueError):
        return None
    similar_names = nearest(name, names)
    if not similar_names:
        return None
    similar_path = os.path.join(folder, similar_names[0])
    return f"Did you mean {quoted(similar_path, 200)}?"


def _require_same_columns(header: Header, first_header: Header) -> None:
    unmatched = sorted(header.folded_names ^ first_header.folded_names)
    if unmatched:
        names = join_words([quoted(name) for name in unmatched])
        raise DataError(
            f"The columns of this file differ from those of {first_header.file}. "
            f"Only one of the two files has {names}.",
            place=Place(header.file),
            hint="Several files can be read as one table only if they have the same columns.",
        )


def _require_shareable(origin: OpenedInput) -> None:
    """Raise an error unless remote workers can read their parts of the input themselves."""
    if not origin.shareable:
        message = Message(
            "The option {} cannot be used with {}, because each worker must be able to read "
            "its own part of the input.",
            Flag("--scheduler"),
            origin.header.file,
        )
        hint = Message(
            "Use a Parquet file, or an uncompressed UTF-8 text file without {}.",
            Flag("--skip-lines"),
        )
        raise UsageError(message, hint=hint)


def _add_partition_columns(origin: OpenedInput, columns: Mapping[str, str]) -> OpenedInput:
    """Append the columns that folder names give, except those that the file itself has."""
    header = origin.header
    constants = {name: value for name, value in columns.items() if name not in header}
    if not constants:
        return origin
    extended_header = Header(header.file, [*header.names, *constants])
    return origin._replace(header=extended_header, constants=constants)


def _open_bytes(
    source: ByteSource, file: str, names: Collection[str], options: ReadOptions, remote: bool
) -> OpenedInput:
    """Detect the format of some bytes, and open them with the reader of that format."""
    source, format_name = _unpack(source, file)
    if format_name is None:
        source = _as_utf8(source, file, options.encoding or "utf-8")
        format_name = _detect_text_format(source, file, options)
    reject_inapplicable_options(options, format_name, file)

    if format_name == "text":
        return open_delimited(source, file, names, options)
    if format_name == "JSON Lines":
        from regcli.sources.typed.json_lines import open_json_lines

        return open_json_lines(source, file, names, options)
    if format_name == "JSON":
        from regcli.sources.typed.json_document import open_json_document

        return open_json_document(read_all(source), file, names, options.sheet)
    if format_name in ("Parquet", "Arrow"):
        from regcli.sources.typed.columnar import open_columnar

        file_or_bytes = source.version if isinstance(source, FileBytes) else read_all(source)
        return open_columnar(file_or_bytes, format_name, file, remote)
    if format_name == "a workbook":
        from regcli.sources.typed.workbook import open_workbook

        return open_workbook(read_all(source), file, names, options)

    from regcli.sources.typed.statistical import open_statistical

    return open_statistical(read_all(source), format_name, file, options)


def _unpack(source: ByteSource, file: str) -> tuple[ByteSource, str | None]:
    """Return the bytes inside any compression or archive, and their format if it is binary."""
    if not may_be_binary(source):
        return source, None
    if compression := detect_format(source, COMPRESSION_SIGNATURES):
        from regcli.sources.containers import decompress

        source = decompress(source, compression, file)

    format_name = detect_format(source, BINARY_SIGNATURES)
    if format_name == "zip":
        from regcli.sources.containers import open_zip

        source, is_workbook = open_zip(source, file)
        if is_workbook:
            return source, "a workbook"
        format_name = detect_format(source, BINARY_SIGNATURES)
        if format_name == "zip":  # An archive inside an archive is taken to be a workbook.
            return source, "a workbook"

    if format_name is None:
        _reject_unsupported_format(source, file)
    return source, format_name


def _reject_unsupported_format(source: ByteSource, file: str) -> None:
    if format_name := detect_format(source, UNSUPPORTED_SIGNATURES):
        raise DataError(
            f"This file is {format_name}, which is not a supported format.",
            place=Place(file),
            hint="Export the data as CSV or Parquet.",
        )


def _as_utf8(source: ByteSource, file: str, encoding: str) -> ByteSource:
    """Return text in some encoding as UTF-8, converting it as it is read."""
    try:
        if codecs.lookup(encoding).name in ("utf-8", "utf-8-sig"):
            return source
        text = io.TextIOWrapper(FileAdapter(source), encoding, newline="")  # type: ignore[type-var]
    except LookupError as error:
        message = Message(
            "The value {} of {} is not a known encoding.", quoted(encoding), Flag("--encoding")
        )
        hint = "Common encodings are utf-8, utf-16, cp1252 and latin-1."
        raise UsageError(message, hint=hint) from error

    def read_utf8(count: int) -> bytes:
        return text.read(count).encode()

    return checked_stream(read_utf8, file, f"The file cannot be read as {encoding} text")


def _detect_text_format(source: ByteSource, file: str, options: ReadOptions) -> str:
    """Return "JSON" or "JSON Lines", or "text" for delimited text."""
    head = source.peek(0, SIGNATURE_BYTES).lstrip(codecs.BOM_UTF8 + b" \t\r\n")
    named_as_lines = file.endswith(_JSON_LINES_SUFFIXES)
    json_format = detect_format(source, JSON_SIGNATURES) if head.startswith((b"[", b"{")) else None
    if json_format == "JSON Lines" and not options.skip_lines:
        from regcli.sources.typed.json_document import is_document

        if is_document(source, named_as_lines):
            return "JSON"
    return json_format or ("JSON Lines" if named_as_lines else "text")


def reject_inapplicable_options(options: ReadOptions, format_name: str, file: str) -> None:
    """Raise an error if the user set a layout option that the format has no use for."""
    applicable = _LAYOUT_OPTIONS_BY_FORMAT.get(format_name, ())
    for name in LAYOUT_OPTIONS:
        value = getattr(options, name)
        if name in applicable or value is None or value is False or value == ():
            continue
        if name == "skip_footer" and value == 0:
            continue  # This declares that the last row is data, which any format allows.
        flag = Flag("--" + name.replace("_", "-"))
        description = _FORMAT_DESCRIPTIONS.get(format_name, format_name)
        message = Message(
            "The option {} does not apply to {}, which is {}.", flag, file, description
        )
        raise UsageError(message, hint="Remove the option.")
