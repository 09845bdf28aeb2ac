"""Reading Parquet files, and Arrow files and streams.

Locally, a file is read in batches of rows. On a cluster, each worker reads whole row groups of a
Parquet file by itself.
"""

import json
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli.errors import DataError, Place, with_reason
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.sources.header import Header
from regcli.sources.pieces import FormatMetadata, OpenedInput, ParsePlan, Piece, Selection
from regcli.sources.streams import Version
from regcli.sources.typed.arrow_types import (
    INTERVAL_LAYOUT,
    TablePiece,
    field_metadata,
    flatten_structs,
    rows_per_block,
)

# A Parquet interval has months, days and milliseconds, which pyarrow leaves as raw bytes.
_PARQUET_INTERVAL = pa.binary(12)

# The uncompressed size of the row groups that are downloaded together from object storage.
_DOWNLOAD_BYTES = 2**25


def open_columnar(
    source: Version | bytes, format_name: str, name: str, remote: bool
) -> OpenedInput:
    """Open a file, or the whole content of a pipe, whose format is "Parquet" or "Arrow".

    With `remote`, workers on other machines read the pieces.
    """
    file = _ColumnarFile(source, format_name, name)
    with file.open_reader() as reader:
        stored_schema = reader.schema_arrow if file.is_parquet else reader.schema
        if file.is_parquet:
            file = file._replace(footer=reader.metadata)
        index = _range_index(stored_schema, reader)
        schema = _flat_schema(stored_schema)
        if index is not None:
            schema = schema.append(pa.field(index.name, pa.int64()))
            file = file._replace(index_values=index.values)

    header = Header(name, [_header_name(stored_name) for stored_name in schema.names])
    plan = partial(_plan, file, schema, remote)
    shareable = file.is_parquet and not isinstance(source, bytes)
    return OpenedInput(header, plan, {"format": format_name}, shareable=shareable)


def _flat_schema(schema: pa.Schema) -> pa.Schema:
    """Return a schema with each struct replaced by its fields."""
    return flatten_structs(pa.Table.from_batches([], schema)).schema


def _header_name(stored_name: str) -> str:
    """Return a column's name. An unnamed pandas index gets none, so that it is not a predictor."""
    return "" if stored_name.startswith("__index_level_") else clean_name(stored_name)


class _ColumnarFile(NamedTuple):
    """A Parquet or Arrow input that can be opened repeatedly, in any process."""

    source: Version | bytes
    format_name: str
    name: str
    index_values: range | None = None  # of a named pandas RangeIndex, which is the last column
    footer: Any = None  # the metadata of a Parquet file, if it has been read

    @property
    def is_local(self) -> bool:
        return isinstance(self.source, bytes) or self.source.is_local

    @property
    def is_parquet(self) -> bool:
        return self.format_name == "Parquet"

    @contextmanager
    def open_reader(self) -> Iterator[Any]:
        """Yield a pyarrow reader, and raise a DataError if the file is damaged or has changed."""
        try:
            with self._open_bytes() as stream:
                yield self._parquet_reader(stream) if self.is_parquet else _arrow_reader(stream)
        except (pa.ArrowException, OSError, UnicodeError) as error:
            if not isinstance(self.source, bytes):
                self.source.require_unchanged()  # A file that is being rewritten looks damaged.
            problem = f"This {self.format_name} file cannot be read, and may be damaged"
            raise DataError(with_reason(problem, error), place=Place(self.name)) from error

    def _open_bytes(self) -> AbstractContextManager[pa.NativeFile]:
        if isinstance(self.source, bytes):
            return nullcontext(pa.BufferReader(self.source))
        return self.source.open()

    def _parquet_reader(self, stream: pa.NativeFile) -> Any:
        from pyarrow import parquet  # slow to import, and not needed for Arrow files

        return parquet.ParquetFile(
            stream,
            metadata=self.footer,
            buffer_size=2**16,
            pre_buffer=not self.is_local,  # one request for adjacent columns and row groups
            page_checksum_verification=True,
            coerce_int96_timestamp_unit="us",  # nanoseconds would wrap outside 1677 to 2262
        )


def _arrow_reader(stream: pa.NativeFile) -> Any:
    """Return a reader for Arrow's file format, or for its stream format."""
    if stream.read_at(6, 0) == b"ARROW1":
        return pa.ipc.open_file(stream)
    return pa.ipc.open_stream(stream)


def _record_batches(reader: Any) -> Iterator[pa.RecordBatch]:
    """Yield the batches of an Arrow file or stream."""
    if isinstance(reader, pa.ipc.RecordBatchFileReader):
        yield from map(reader.get_batch, range(reader.num_record_batches))
    else:
        yield from reader


def _row_count(reader: Any) -> int:
    if isinstance(reader, pa.ipc.RecordBatchFileReader | pa.ipc.RecordBatchStreamReader):
        return sum(batch.num_rows for batch in _record_batches(reader))
    return int(reader.metadata.num_rows)


class _RangeIndex(NamedTuple):
    """A named pandas RangeIndex, which a file stores as metadata and not as a column."""

    name: str
    values: range


def _range_index(schema: pa.Schema, reader: Any) -> _RangeIndex | None:
    """Return the file's RangeIndex, if it has one with a name.

    Other programs copy the metadata when they filter or split a table. So, as in pandas, the
    index counts only if it has a value for each row.
    """
    try:
        (index,) = json.loads(schema.metadata[b"pandas"])["index_columns"]
        name = index["name"]
        values = range(index["start"], index["stop"], index["step"])
    except (KeyError, TypeError, ValueError):
        return None
    if name is None or str(name) in schema.names or len(values) != _row_count(reader):
        return None
    return _RangeIndex(str(name), values)


# Dividing a file into pieces


def _plan(file: _ColumnarFile, schema: pa.Schema, remote: bool, selection: Selection) -> ParsePlan:
    """Return the pieces of a file, and the metadata of the selected columns.

    The first piece is read at once, because a dictionary's labels are not in the schema.
    """
    _reject_pandas_periods(selection, schema, file.name)
    if remote:
        # The workers read all rows again, so only the columns that can have metadata are read here.
        positions = {
            name: position
            for name, position in selection.positions.items()
            if _may_have_metadata(schema.field(position).type)
        }
        samples = _parquet_pieces(file, Selection(positions, frozenset())) if positions else []
        metadata = _metadata(next(iter(samples), None), schema)
        return ParsePlan(_row_group_pieces(file, selection), metadata)

    read_pieces = _parquet_pieces if file.is_parquet else _arrow_pieces
    pieces = read_pieces(file, selection)
    first_piece = next(pieces, None)
    if first_piece is None:
        return ParsePlan(pieces)
    return ParsePlan(chain([first_piece], pieces), _metadata(first_piece, schema))


def _may_have_metadata(data_type: pa.DataType) -> bool:
    """Return whether a Parquet column may have an order of levels or a unit."""
    is_time_span = pa.types.is_duration(data_type) or data_type == _PARQUET_INTERVAL
    return bool(pa.types.is_dictionary(data_type) or is_time_span)


def _metadata(first_piece: TablePiece | None, schema: pa.Schema) -> dict[str, FormatMetadata]:
    """Return the metadata of the columns that a file's first piece has selected."""
    if first_piece is None:
        return {}
    positions = first_piece.selection.positions
    return {
        name: field_metadata(schema.field(positions[name]), column)
        for name, column in first_piece.selected_columns().items()
    }


def _reject_pandas_periods(selection: Selection, schema: pa.Schema, file: str) -> None:
    """Refuse pandas periods, which are stored as counts and would be mistaken for numbers."""
    for name, position in selection.positions.items():
        field = schema.field(position)
        if "pandas.period" in f"{field.type} {field.metadata}":
            hint = "Convert the column to dates in pandas with .dt.to_timestamp()."
            message = "This column contains pandas periods, which are not supported."
            raise DataError(message, place=Place(file, column=name), hint=hint)


def _parquet_pieces(file: _ColumnarFile, selection: Selection) -> Iterator[TablePiece]:
    """Read a Parquet file in batches, since one row group may exceed the whole memory budget."""
    with file.open_reader() as reader:
        stored_names = _flat_schema(reader.schema_arrow).names
        if selection.keep_cells:
            wanted = stored_names
        else:
            wanted = _names_to_read(stored_names, selection.all_positions)

        read_batches = partial(reader.iter_batches, rows_per_block(len(wanted)), columns=wanted)
        rows_read = 0
        for batch in chain.from_iterable(map(read_batches, _row_group_runs(file))):
            table = flatten_structs(pa.Table.from_batches([batch]))
            block = _RowBlock(table, stored_names, file.index_values, first_row=rows_read)
            rows_read += batch.num_rows
            share = rows_read / reader.metadata.num_rows
            yield TablePiece(file.name, block.fetch, selection, batch.num_rows, share)


def _row_group_runs(file: _ColumnarFile) -> Iterator[list[int]]:
    """Yield the row groups that are read together. Those of an object are downloaded at once."""
    run = []
    size = 0
    for row_group in range(file.footer.num_row_groups):
        run.append(row_group)
        size += file.footer.row_group(row_group).total_byte_size
        if size >= _DOWNLOAD_BYTES and not file.is_local:
            yield run
            run = []
            size = 0
    if run:
        yield run


def _arrow_pieces(file: _ColumnarFile, selection: Selection) -> Iterator[TablePiece]:
    """Read the batches of an Arrow file or stream, and split the large ones."""
    with file.open_reader() as reader:
        block_rows = rows_per_block(len(selection.positions))
        rows_read = 0
        for batch in _record_batches(reader):
            batch.validate(full=True)  # the format has no checksums
            for start in range(0, batch.num_rows, block_rows):
                table = flatten_structs(pa.Table.from_batches([batch.slice(start, block_rows)]))
                block = _RowBlock(table, table.column_names, file.index_values, first_row=rows_read)
                rows_read += table.num_rows
                yield TablePiece(file.name, block.fetch, selection, table.num_rows, share=None)


def _row_group_pieces(file: _ColumnarFile, selection: Selection) -> Iterator[Piece]:
    """Yield a piece for each row group of a Parquet file. A worker reads the data itself."""
    assert not isinstance(file.source, bytes)
    # The footer grows with the number of row groups, and would be sent with each of them.
    shared_file = file._replace(source=file.source.portable(), footer=None)
    n_row_groups = file.footer.num_row_groups
    first_row = 0
    for row_group in range(n_row_groups):
        n_rows = file.footer.row_group(row_group).num_rows
        fetch = partial(_read_row_group, shared_file, row_group, first_row)
        first_row += n_rows
        yield TablePiece(file.name, fetch, selection, n_rows, (row_group + 1) / n_row_groups)


def _read_row_group(
    file: _ColumnarFile, row_group: int, first_row: int, positions: list[int] | None
) -> list[pa.ChunkedArray]:
    """Read the columns at some positions of a row group, or all of its columns for None."""
    with file.open_reader() as reader:
        stored_names = _flat_schema(reader.schema_arrow).names
        wanted = None if positions is None else _names_to_read(stored_names, positions)
        table = flatten_structs(reader.read_row_group(row_group, wanted, use_threads=False))
        return _RowBlock(table, stored_names, file.index_values, first_row).fetch(positions)


def _names_to_read(stored_names: list[str], positions: Iterable[int]) -> list[str]:
    """Return the names of the stored columns at some positions. A RangeIndex is not among them."""
    stored_positions = {position for position in positions if position < len(stored_names)}
    return [stored_names[position] for position in sorted(stored_positions)]


class _RowBlock(NamedTuple):
    """Consecutive rows that have been read from a file."""

    table: pa.Table  # may have only some of the columns
    stored_names: list[str]  # of all columns in the file
    index_values: range | None  # of the whole file
    first_row: int

    def fetch(self, positions: list[int] | None) -> list[pa.ChunkedArray]:
        """Return the columns at some positions in the file's header, or all columns for None."""
        if positions is None:
            columns = list(self.table.columns)
            if self.index_values is not None:
                columns.append(self._index_column())
        else:
            columns = [self._column(position) for position in positions]
        return [_decode_intervals(column) for column in columns]

    def _column(self, position: int) -> pa.ChunkedArray:
        if position < len(self.stored_names):
            # Columns with the same name cannot be selected, but the first one may be digested.
            name = self.stored_names[position]
            return self.table.column(self.table.schema.get_all_field_indices(name)[0])
        return self._index_column()

    def _index_column(self) -> pa.ChunkedArray:
        """Return the values of the RangeIndex in these rows."""
        assert self.index_values is not None
        values = self.index_values[self.first_row : self.first_row + self.table.num_rows]
        numbers = np.arange(values.start, values.stop, values.step, dtype=np.int64)
        return pa.chunked_array([arrow.from_numpy(numbers)])


def _decode_intervals(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert raw Parquet intervals to Arrow's interval type. Other columns are unchanged."""
    if column.type != _PARQUET_INTERVAL:
        return column
    array = arrow.compact(arrow.as_single_array(column))
    validity, data = array.buffers()
    months, days, milliseconds = np.frombuffer(data, "<u4", 3 * len(array)).reshape(-1, 3).T
    nanoseconds = milliseconds * np.int64(10**6)
    intervals = np.rec.fromarrays([months, days, nanoseconds], INTERVAL_LAYOUT)
    buffers = [validity, pa.py_buffer(intervals.tobytes())]
    decoded = pa.Array.from_buffers(pa.month_day_nano_interval(), len(array), buffers)
    return pa.chunked_array([decoded])
