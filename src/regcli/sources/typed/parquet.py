"""Parquet files, in batches here or a row group a worker on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import pyarrow as pa
from pyarrow import parquet

from regcli.errors import DataError, Place
from regcli.formula.tokens import clean_name
from regcli.sources.header import Header
from regcli.sources.pieces import Origin, Piece, Plan, Selection
from regcli.sources.streams import FileVersion
from regcli.sources.typed.tabular import TablePiece, block_rows


def open_parquet(source: FileVersion | bytes, file: str, remote: bool) -> Origin:
    """`source` is a file, or the whole content of a pipe."""
    with _opened(source, file) as opened:
        schema = opened.schema_arrow
    stored = schema.names
    # An unnamed pandas index is stored under such a name, and is no predictor.
    names = ["" if name.startswith("__index_level_") else clean_name(name) for name in stored]
    pieces = partial(_row_groups if remote else _batches, source, file)
    return Origin(
        Header(file, names),
        lambda selection: Plan(pieces(_without_periods(selection, schema, file))),
        {"format": "Parquet"},
        shareable=isinstance(source, FileVersion),
    )


def _without_periods(selection: Selection, schema: pa.Schema, file: str) -> Selection:
    """pandas stores a period as a bare count, which would pass for a number."""
    for name, position in selection.positions.items():
        field = schema.field(position)
        if "pandas.period" in f"{field.type} {field.metadata}":
            hint = "Store it as dates, with .dt.to_timestamp()."
            raise DataError(
                "a pandas period cannot be read", place=Place(file, None, name), hint=hint
            )
    return selection


def _batches(source: FileVersion | bytes, file: str, selection: Selection) -> Iterator[Piece]:
    """A row group may be larger than our whole memory budget, so it is read in parts."""
    with _opened(source, file) as opened:
        stored = opened.schema_arrow.names
        wanted = [stored[at] for at in sorted(set(selection.positions.values()))]
        wanted = stored if selection.cells else wanted
        done = 0
        for batch in opened.iter_batches(block_rows(len(wanted)), columns=wanted):
            done += batch.num_rows
            fetch = _Batch(pa.Table.from_batches([batch]), stored).fetch
            yield TablePiece(
                file, fetch, selection, batch.num_rows, done / opened.metadata.num_rows
            )


def _row_groups(source: FileVersion | bytes, file: str, selection: Selection) -> Iterator[Piece]:
    with _opened(source, file) as opened:
        count = opened.num_row_groups
        for group in range(count):
            rows = opened.metadata.row_group(group).num_rows
            shared = source.portable() if isinstance(source, FileVersion) else source
            fetch = partial(_read_row_group, shared, file, group)
            yield TablePiece(file, fetch, selection, rows, (group + 1) / count)


class _Batch(NamedTuple):
    table: pa.Table
    stored: list[str]

    def fetch(self, positions: list[int] | None) -> list[pa.ChunkedArray]:
        if positions is None:
            return list(self.table.columns)
        return [self.table[self.stored[position]] for position in positions]


def _read_row_group(
    source: FileVersion | bytes, file: str, group: int, positions: list[int] | None
) -> list[pa.ChunkedArray]:
    with _opened(source, file) as opened:
        stored = opened.schema_arrow.names
        wanted = None if positions is None else [stored[at] for at in sorted(set(positions))]
        table = opened.read_row_group(group, wanted, use_threads=False)
        return _Batch(table, stored).fetch(positions)


@contextmanager
def _opened(source: FileVersion | bytes, file: str) -> Iterator[parquet.ParquetFile]:
    try:
        with (
            pa.BufferReader(source) if isinstance(source, bytes) else pa.OSFile(source.path) as raw,
            parquet.ParquetFile(
                raw, buffer_size=2**16, pre_buffer=False, page_checksum_verification=True
            ) as opened,
        ):
            _require_unchanged(source)
            yield opened
    except (pa.ArrowException, OSError, UnicodeError) as error:
        _require_unchanged(source)
        raise DataError(f"cannot read this Parquet file: {error}", place=Place(file)) from error
    _require_unchanged(source)


def _require_unchanged(source: FileVersion | bytes) -> None:
    if isinstance(source, FileVersion):
        source.require_unchanged()
