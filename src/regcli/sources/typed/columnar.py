"""Parquet and Arrow files: in batches here, or a row group a worker on a cluster."""

import json
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.sources.header import Header
from regcli.sources.pieces import Origin, Piece, Plan, Selection
from regcli.sources.streams import FileVersion
from regcli.sources.typed.arrow_types import TablePiece, block_rows, clues_of

_PARQUET_INTERVAL = pa.binary(12)  # months, days and milliseconds, which pyarrow leaves as bytes


class _File(NamedTuple):
    source: FileVersion | bytes  # a file, or the whole content of a pipe
    kind: str  # Parquet or Arrow
    name: str
    index_values: range | None = None  # of a named pandas RangeIndex, which is the last column

    @contextmanager
    def opened(self) -> Iterator[Any]:
        source = self.source
        try:
            with (
                pa.BufferReader(source)
                if isinstance(source, bytes)
                else pa.OSFile(source.path) as raw
            ):
                self._require_unchanged()
                yield _parquet_reader(raw) if self.kind == "Parquet" else _arrow_reader(raw)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            self._require_unchanged()
            message = f"cannot read this {self.kind} file: {error}"
            raise DataError(message, place=Place(self.name)) from error
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        if isinstance(self.source, FileVersion):
            self.source.require_unchanged()


def open_columnar(source: FileVersion | bytes, kind: str, name: str, remote: bool) -> Origin:
    file = _File(source, kind, name)
    with file.opened() as opened:
        schema = opened.schema_arrow if kind == "Parquet" else opened.schema
        if index := _range_index(schema, opened):
            index_name, index_values = index
            schema = schema.append(pa.field(index_name, pa.int64()))
            file = file._replace(index_values=index_values)
    # An unnamed pandas index is stored under such a name, and is no predictor.
    names = ["" if own.startswith("__index_level_") else clean_name(own) for own in schema.names]
    shareable = kind == "Parquet" and isinstance(source, FileVersion)
    plan = partial(_plan, file, schema, remote)
    return Origin(Header(name, names), plan, {"format": kind}, shareable=shareable)


def _range_index(schema: pa.Schema, opened: Any) -> tuple[str, range] | None:
    """Return the name and values of a named pandas RangeIndex, which is stored as metadata.

    Other programs copy that metadata when they filter or split a table. So, as in pandas, the
    index counts only if it has a value for each row.
    """
    try:
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        name = index["name"]
        values = range(index["start"], index["stop"], index["step"])
    except (KeyError, TypeError, ValueError):
        return None
    if name is None or str(name) in schema.names or len(values) != _row_count(opened):
        return None
    return str(name), values


def _row_count(opened: Any) -> int:
    if isinstance(opened, pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader):
        return sum(batch.num_rows for batch in _record_batches(opened))
    return int(opened.metadata.num_rows)


def _record_batches(opened: Any) -> Iterator[pa.RecordBatch]:
    if isinstance(opened, pa.ipc.RecordBatchFileReader):
        yield from map(opened.get_batch, range(opened.num_record_batches))
    else:
        yield from opened


def _plan(file: _File, schema: pa.Schema, remote: bool, selection: Selection) -> Plan:
    _require_no_periods(selection, schema, file.name)
    read = _parquet_batches if file.kind == "Parquet" else _arrow_batches
    pieces = read(file, selection)
    first, clues = list(islice(pieces, 1)), {}
    for piece in first:
        columns = piece.fetch(list(selection.positions.values()))
        for (name, position), column in zip(selection.positions.items(), columns, strict=True):
            clues[name] = clues_of(schema.field(position), arrow.whole(column))
    return Plan(_row_groups(file, selection) if remote else chain(first, pieces), clues)


def _require_no_periods(selection: Selection, schema: pa.Schema, file: str) -> None:
    """pandas stores a period as a bare count, which would pass for a number."""
    for name, position in selection.positions.items():
        field = schema.field(position)
        if "pandas.period" in f"{field.type} {field.metadata}":
            hint = "Store it as dates, with .dt.to_timestamp()."
            place = Place(file, None, name)
            raise DataError("a pandas period cannot be read", place=place, hint=hint)


def _parquet_reader(raw: pa.NativeFile) -> Any:
    from pyarrow import parquet

    return parquet.ParquetFile(
        raw,
        buffer_size=2**16,
        pre_buffer=False,
        page_checksum_verification=True,
        coerce_int96_timestamp_unit="us",  # nanoseconds would wrap outside 1677 to 2262
    )


def _arrow_reader(raw: pa.NativeFile) -> Any:
    return pa.ipc.open_file(raw) if raw.read_at(6, 0) == b"ARROW1" else pa.ipc.open_stream(raw)


def _parquet_batches(file: _File, selection: Selection) -> Iterator[TablePiece]:
    """A row group may be larger than our whole memory budget, so it is read in parts."""
    with file.opened() as opened:
        stored = opened.schema_arrow.names
        wanted = stored if selection.cells else _stored_names(stored, selection.positions.values())
        done = 0
        for batch in opened.iter_batches(block_rows(len(wanted)), columns=wanted):
            fetch = _Batch(pa.Table.from_batches([batch]), stored, file.index_values, done).fetch
            done += batch.num_rows
            share = done / opened.metadata.num_rows
            yield TablePiece(file.name, fetch, selection, batch.num_rows, share)


def _stored_names(stored: list[str], positions: Iterable[int]) -> list[str]:
    """Return the names of the columns to read. A RangeIndex is not among them."""
    return [stored[position] for position in sorted(set(positions)) if position < len(stored)]


def _arrow_batches(file: _File, selection: Selection) -> Iterator[TablePiece]:
    with file.opened() as opened:
        step = block_rows(len(selection.positions))
        done = 0
        for batch in _record_batches(opened):
            batch.validate(full=True)  # the format has no checksums
            for start in range(0, batch.num_rows, step):
                part = pa.Table.from_batches([batch.slice(start, step)])
                fetch = _Batch(part, part.column_names, file.index_values, done).fetch
                done += part.num_rows
                yield TablePiece(file.name, fetch, selection, part.num_rows, None)


def _row_groups(file: _File, selection: Selection) -> Iterator[Piece]:
    assert isinstance(file.source, FileVersion)
    shared = file._replace(source=file.source.portable())
    with file.opened() as opened:
        count = opened.num_row_groups
        done = 0
        for group in range(count):
            rows = opened.metadata.row_group(group).num_rows
            fetch = partial(_read_row_group, shared, group, done)
            done += rows
            yield TablePiece(file.name, fetch, selection, rows, (group + 1) / count)


class _Batch(NamedTuple):
    table: pa.Table
    stored: list[str]
    index_values: range | None  # of the whole file
    first_row: int

    def fetch(self, positions: list[int] | None) -> list[pa.ChunkedArray]:
        index = []
        if self.index_values is not None:
            values = self.index_values[self.first_row : self.first_row + self.table.num_rows]
            numbers = np.arange(values.start, values.stop, values.step, dtype=np.int64)
            index = [pa.chunked_array([arrow.from_numpy(numbers)])]
        if positions is None:
            columns = [*self.table.columns, *index]
        else:
            columns = [
                self.table[self.stored[position]] if position < len(self.stored) else index[0]
                for position in positions
            ]
        return [
            _intervals(column) if column.type == _PARQUET_INTERVAL else column for column in columns
        ]


def _intervals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    array = arrow.compact(arrow.whole(column))
    months, days, milliseconds = (
        np.frombuffer(array.buffers()[1], "<u4", 3 * len(array)).reshape(-1, 3).T
    )
    parts = np.rec.fromarrays([months, days, milliseconds * np.int64(10**6)], "<i4,<i4,<i8")
    buffers = [array.buffers()[0], pa.py_buffer(parts.tobytes())]
    return pa.chunked_array(
        [pa.Array.from_buffers(pa.month_day_nano_interval(), len(array), buffers)]
    )


def _read_row_group(
    file: _File, group: int, first_row: int, positions: list[int] | None
) -> list[pa.ChunkedArray]:
    with file.opened() as opened:
        stored = opened.schema_arrow.names
        wanted = None if positions is None else _stored_names(stored, positions)
        table = opened.read_row_group(group, wanted, use_threads=False)
        return _Batch(table, stored, file.index_values, first_row).fetch(positions)
