"""Parquet output: one file as chunks of bytes, or a folder of parts that the workers write."""

import io
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import pyarrow as pa
from pyarrow import parquet

from regcli.files import PartWriter, write_parts
from regcli.report.formats.flat_tables import Batch, FlatTable, Labels
from regcli.urls import is_url

_ROW_GROUP_BYTES = 16 * 2**20  # in memory; a row group ends with the batch that reaches this size


class _Sink(io.RawIOBase):
    """A file that keeps what is written to it until that is taken."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: Any, /) -> int:
        self._chunks.append(bytes(data))
        return len(data)

    def take(self) -> list[bytes]:
        """Return the chunks that were written since the last call."""
        chunks = self._chunks
        self._chunks = []
        return chunks


def table_parquet(table: FlatTable) -> Iterator[bytes]:
    """Encode a table. Only one row group is in memory at a time."""
    schema = _schema(table)
    return _encode_file(schema, table.map(partial(_record_batch, schema)))


def write_parquet_parts(table: FlatTable, path: str) -> None:
    """Write a table as a folder with a file for each batch, from wherever the batch is computed."""
    schema = _schema(table)

    def write_all(write_part: PartWriter) -> list[str]:
        receipts = list(table.map(partial(_write_batch, schema, write_part)))
        # A table without rows still needs a file, for the names and types of its columns.
        return receipts or [write_part(_encode_file(schema, []))]

    if is_url(path):
        from regcli.report.formats.stored_parts import write_stored_parts

        write_stored_parts(path, write_all)
    else:
        write_parts(path, write_all)


def _write_batch(schema: pa.Schema, write_part: PartWriter, batch: Batch) -> str:
    return write_part(_encode_file(schema, [_record_batch(schema, batch)]))


def _schema(table: FlatTable) -> pa.Schema:
    return pa.schema(zip(_distinct_names(table.names), table.types(), strict=True))


def _encode_file(schema: pa.Schema, batches: Iterable[pa.RecordBatch]) -> Iterator[bytes]:
    # Measurements and line numbers hardly ever repeat, so a dictionary would only cost time.
    repeating = [
        field.name for field in schema if field.type != pa.float64() and field.name != "line"
    ]
    sink = _Sink()
    with parquet.ParquetWriter(sink, schema, use_dictionary=repeating) as writer:
        for row_group in _row_groups(batches):
            writer.write_table(row_group, row_group_size=row_group.num_rows or None)
            yield from sink.take()
    yield from sink.take()


def _distinct_names(names: Sequence[str]) -> list[str]:
    """Add _2, _3 and so on to the repeats of a name, because readers refuse repeated names."""
    taken = set(names)
    distinct: dict[str, None] = {}
    for name in names:
        if name in distinct:
            numbered = (f"{name}_{number}" for number in count(2))
            name = next(candidate for candidate in numbered if candidate not in taken)
            taken.add(name)
        distinct[name] = None
    return [name.encode(errors="replace").decode() for name in distinct]


def _record_batch(schema: pa.Schema, batch: Batch) -> pa.RecordBatch:
    arrays = []
    for column, arrow_type in zip(batch, schema.types, strict=True):
        if isinstance(column, Labels):
            arrays.append(column.texts().cast(arrow_type).take(column.indices))
        else:
            arrays.append(column.cast(arrow_type))
    return pa.RecordBatch.from_arrays(arrays, schema=schema)


def _row_groups(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.Table]:
    """Join consecutive batches, since small row groups make a file large and slow to read."""
    pending = []
    n_bytes = 0
    for batch in batches:
        pending.append(batch)
        n_bytes += batch.nbytes
        if n_bytes >= _ROW_GROUP_BYTES:
            yield pa.Table.from_batches(pending)
            pending = []
            n_bytes = 0
    if pending:
        yield pa.Table.from_batches(pending)
