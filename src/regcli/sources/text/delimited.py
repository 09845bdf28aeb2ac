"""CSV and its relatives: chunks of text to Arrow columns, with every row checked."""

from __future__ import annotations

from codecs import BOM_UTF8
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from regcli import limits
from regcli.numeric import arrow
from regcli.numeric.arrays import Bools, Ints
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import EXACT_WHOLE, missing_numbers
from regcli.sources.header import Header
from regcli.sources.pieces import Fault, Origin, Parsed, Piece, PieceError, Plan, Repeat, Selection
from regcli.sources.streams import Bytes, Chunk, FileBytes, content, joined
from regcli.sources.text import framing
from regcli.sources.text.framing import Interruptions, cut
from regcli.sources.text.layout import Layout, Transport, choose_transport, find_layout

_TEXT = pa.dictionary(pa.int32(), pa.string())
_BLOCK_BYTES = 5 * 2**20
_BLOCK_ROWS = 2_500  # wide files get longer blocks, or the work per column would dominate
_MANY_COLUMNS, _WIDE_STRIDE = 64, 2**21


def open_delimited(
    source: Bytes, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    if options.skip_lines:
        from regcli.sources.text.framing import without_lines

        source = without_lines(source, options.skipped_lines)
    if any(last == float("inf") for _, last in options.skipped_lines):
        options = options._replace(skip_footer=None)  # the footer has gone with those lines
    layout = find_layout(source, file, names, options)
    facts: dict[str, str | int] = {"format": "text", "separator": layout.dialect.separator}
    if layout.header_line:
        facts["header_line"] = layout.header_line
    plan = partial(_plan, source, layout, options)
    shareable = isinstance(source, FileBytes)
    header = Header(file, layout.names, layout.header_looks_like_data)
    return Origin(header, plan, facts, layout.first_line, "line", shareable, layout.notes)


def _plan(source: Bytes, layout: Layout, options: ReadOptions, selection: Selection) -> Plan:
    transport, clues = choose_transport(layout, selection, options)
    gaps = missing_numbers(options.na)
    null_values = sorted(gaps | {" " + gap for gap in gaps})
    grammar = _Grammar(
        layout.dialect, dict(selection.positions), transport, null_values, layout.interruptions
    )
    size = min(max(_BLOCK_BYTES, _BLOCK_ROWS * layout.row_bytes), limits.LINE_BYTES // 2)
    size = options.block_size or size
    footer = options.skip_footer or 0
    reserve = min(size, 4096) + (2**20 + 4 * footer * layout.row_bytes if footer else 0)
    pieces = (
        TextPiece(chunk, grammar, footer if last else None, source.size and end / source.size)
        for chunk, end, last in cut(source, layout.body, size, layout.interruptions, reserve)
    )
    return Plan(pieces, clues)


class _Grammar(NamedTuple):
    dialect: framing.Dialect
    positions: dict[str, int]
    transport: Transport
    null_values: list[str]
    interruptions: Interruptions


class _Rows(NamedTuple):
    """Text that pyarrow can be trusted with."""

    data: bytes
    quotes: Ints | None = None  # of the data as it came; None once it is tidied
    lines: Ints | None = None


class TextPiece(NamedTuple):
    chunk: Chunk
    grammar: _Grammar
    footer: int | None  # the lines to skip, in the file's last piece alone
    share: float | None

    def joined(self, following: Piece) -> TextPiece:
        assert isinstance(following, TextPiece)
        return following._replace(chunk=joined(self.chunk, following.chunk))

    def parse(self) -> Parsed:
        data, repeats = self._data()
        try:
            rows, table = self._read(data, self._types(data))
        except PieceError as error:
            raise PieceError(error.fault._replace(repeats=repeats)) from error
        positions = self.grammar.positions
        columns = arrow.one_batch(table.select(list(map(str, positions.values()))))
        columns = columns.rename_columns(list(positions))
        lines, line_count = self._lines(data, rows, table.num_rows)
        filled = self._filled(rows, lines, columns, table.num_rows)
        if filled is None:
            return Parsed(columns, table.num_rows, line_count, lines, repeats)
        lines = np.flatnonzero(filled) if lines is None else lines[filled]
        columns = columns.filter(arrow.from_numpy(filled))
        return Parsed(columns, len(lines), line_count, lines, repeats)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        data, dialect = self._data()[0], self.grammar.dialect
        present = range(min(dialect.most, dialect.width))
        rows, table = self._read(data, dict.fromkeys(present, pa.string()))
        if lines is not None and len(lines) < table.num_rows:
            every = self._lines(data, rows, table.num_rows)[0]
            wanted = lines if every is None else np.searchsorted(every, lines)
            table = table.take(arrow.from_numpy(wanted))
        absent = [pa.nulls(table.num_rows, pa.string())] * (dialect.most - len(present))
        return [arrow.whole(table[str(position)]) for position in present] + absent

    def _data(self) -> tuple[bytes, list[Repeat]]:
        data = content(self.chunk)
        if self.footer:
            data = framing.without_footer(data, self.footer, self.grammar.dialect)
            if not data:
                hint = "Give a smaller number, or cut the footer off the file."
                raise PieceError(Fault(0, "--skip-footer reaches above this line", hint))
        framing.require_short_lines(data)
        if not data.isascii():
            framing.decoded(data)
        return self.grammar.interruptions.removed(data)

    def _types(self, data: bytes) -> dict[int, pa.DataType]:
        positions, transport = self.grammar.positions, self.grammar.transport
        whole = pa.int64()
        if transport.identifiers and framing.has_leading_zeros(
            data, self.grammar.dialect.separator
        ):
            whole = _TEXT
        types = {positions[name]: pa.float64() for name in transport.numbers}
        types |= {positions[name]: pa.string() for name in transport.amounts}
        types |= {positions[name]: whole for name in transport.identifiers}
        planned = transport.numbers | transport.amounts | transport.identifiers
        return types | {at: _TEXT for name, at in positions.items() if name not in planned}

    def _read(self, data: bytes, types: dict[int, pa.DataType]) -> tuple[_Rows, pa.Table]:
        dialect = self.grammar.dialect
        quotes = framing.field_quotes(data, dialect.separator)
        # pyarrow would drop a byte-order mark, but only where a block happens to start with one.
        if quotes is not None and not data.startswith(BOM_UTF8):
            rows = _Rows(data, quotes)
            if framing.has_many_blank_lines(data, dialect.width):
                filled, lines = framing.without_blank_records(data, quotes, dialect)
                rows = _Rows(filled, None, lines)
            if dialect.separator == " ":
                rows = rows._replace(data=framing.squeezed(rows.data))
            try:
                return rows, self._typed(rows.data, types)
            except pa.ArrowInvalid:
                pass  # some row has another width, and `tidied` allows it or finds its line
        tidy, lines = framing.tidied(data, dialect, self.footer)
        return _Rows(tidy, None, lines), self._typed(tidy, types)

    def _typed(self, data: bytes, types: dict[int, pa.DataType]) -> pa.Table:
        """With the types hoped for, or else with text in place of every number."""
        try:
            table = self._arrow(data, types)
            doubted = [pa.int64(), pa.float64()] if b"n" in data or b"N" in data else [pa.int64()]
            if all(_is_faithful(table[str(at)]) for at, kind in types.items() if kind in doubted):
                padded = self._padded(data, table)
                return self._arrow(data, types | padded) if padded else table
        except pa.ArrowInvalid as error:
            if "parse error" in str(error):
                raise
        as_text = {at: kind if kind == pa.string() else _TEXT for at, kind in types.items()}
        return self._arrow(data, as_text)

    def _padded(self, data: bytes, table: pa.Table) -> dict[int, pa.DataType]:
        """Text in place of the columns whose numbers may be codes such as 02134."""
        positions, short = self.grammar.positions, []
        for name, least in self.grammar.transport.codes.items():
            column = table[str(positions[name])]
            if column.type == pa.float64() and (arrow.floats(arrow.whole(column)) < least).any():
                short.append(positions[name])
        padded = short and framing.has_leading_zeros(data, self.grammar.dialect.separator)
        return dict.fromkeys(short, _TEXT) if padded else {}

    def _arrow(self, data: bytes, types: dict[int, pa.DataType]) -> pa.Table:
        dialect, _, transport, null_values, _ = self.grammar
        spare = [str(position) for position in range(dialect.most, dialect.width)]
        named = {str(position): kind for position, kind in types.items()}
        named |= dict.fromkeys(spare, _TEXT)
        table = arrow_csv.read_csv(
            pa.BufferReader(data or b"\n"),
            arrow_csv.ReadOptions(
                column_names=list(map(str, range(dialect.width))),
                use_threads=False,
                block_size=_stride(data, len(named)),
            ),
            arrow_csv.ParseOptions(
                delimiter=dialect.separator, newlines_in_values=True, ignore_empty_lines=False
            ),
            arrow_csv.ConvertOptions(
                column_types=named,
                include_columns=list(named) or ["0"],
                null_values=null_values,
                decimal_point=transport.decimal,
                check_utf8=False,
            ),
        )
        if not all(framing.is_blank(arrow.whole(table[at]).dictionary.to_pylist()) for at in spare):
            raise pa.ArrowInvalid("parse error: a field past the header is not empty")
        return table if data else table.slice(0, 0)

    def _lines(self, data: bytes, rows: _Rows, count: int) -> tuple[Ints | None, int]:
        """Each row's line, unless the two are the same, and the number of lines."""
        if rows.quotes is not None and not len(rows.quotes):
            return None, count
        starts = framing.line_starts(data)
        if rows.quotes is None:
            return rows.lines, len(starts) - 1
        same = len(starts) - 1 == count
        return None if same else framing.record_lines(starts, rows.quotes), len(starts) - 1

    def _filled(
        self, rows: _Rows, lines: Ints | None, columns: pa.RecordBatch, count: int
    ) -> Bools | None:
        """Which rows are not blank, if any is. Only rows with no value in use are looked at."""
        if rows.quotes is None:
            return None
        suspect = np.ones(count, dtype=bool)
        for column in map(columns.column, range(columns.num_columns)):
            suspect &= _may_be_blank(column)
            if not suspect.any():
                return None
        starts = framing.line_starts(rows.data)
        starts = starts if lines is None else starts[np.append(lines, -1)]
        suspect &= ~framing.filled_records(rows.data, starts, self.grammar.dialect)
        return ~suspect if suspect.any() else None


def _stride(data: bytes, columns: int) -> int:
    """How much pyarrow parses at a time. It must hold the longest row.

    It converts a column at a time, so with many columns it touches another page for every cell,
    and is quicker on fewer rows.
    """
    if columns < _MANY_COLUMNS or b'"' in data:
        return len(data) + 2
    step = _WIDE_STRIDE // 4
    short = all(data.find(b"\n", at, at + step) >= 0 for at in range(0, len(data) - step, step))
    return _WIDE_STRIDE if short else len(data) + 2


def _may_be_blank(column: pa.Array) -> Bools:
    if column.type == _TEXT:
        return np.take(_may_be_blank(column.dictionary), arrow.view(column.indices, np.int32))
    if column.type != pa.string():
        return arrow.nulls(column)
    bounds, data = arrow.text_buffers(column)
    blank: Bools = bounds[1:] == bounds[:-1]
    blank[~blank] = data[bounds[1:][~blank] - 1] <= ord(" ")
    return blank


def _is_faithful(column: pa.ChunkedArray) -> bool:
    """pyarrow reads NAN as a float, whatever --na says, and long IDs would round."""
    if not len(column):
        return True
    if column.type == pa.int64():
        whole = arrow.view(arrow.whole(column), np.int64)
        return bool(whole.min() > -EXACT_WHOLE and whole.max() < EXACT_WHOLE)
    return not np.isnan(arrow.view(arrow.whole(column), np.float64).max())
