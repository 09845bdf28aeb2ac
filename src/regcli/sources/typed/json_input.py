"""JSON arrays and JSON Lines: objects whose keys are the columns.

JSON Lines: an object a line, whose keys are the columns. It streams, as text does.

Arrow parses each chunk with the types of the first lines. Where that bet fails, Python does.
"""

import json
from codecs import BOM_UTF8
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import json as arrow_json

from regcli import limits
from regcli.errors import DataError, Place, quoted
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Ints
from regcli.options import ReadOptions
from regcli.sources.cells.spelling import EXACT_WHOLE
from regcli.sources.header import Header
from regcli.sources.pieces import Fault, Origin, Parsed, PieceError, Plan, Selection
from regcli.sources.streams import Bytes, Chunk, content, encoding_remedies
from regcli.sources.text import framing
from regcli.sources.text.framing import decoded, without_lines
from regcli.sources.typed.arrow_types import any_text, loadable_columns, open_columns, python_column

Row = dict[str, Any]
SPARSE_HINT = "Name the keys to use, or pick them first with jq."

_BLOCK_BYTES = 4 * 2**20
_SAMPLE_BYTES = 2**14
_TYPES = {str: pa.string(), bool: pa.bool_(), int: pa.float64(), float: pa.float64()}

Types = Mapping[str, pa.DataType | None]  # by key; None for lists and objects


def open_json_array(data: bytes, file: str) -> Origin:
    try:
        rows = json.loads(data.decode("utf-8-sig"))
    except UnicodeError as error:
        remedies = encoding_remedies(data)
        raise DataError("this is not UTF-8", place=Place(file), remedies=remedies) from error
    except (ValueError, RecursionError) as error:
        raise DataError(f"this is not JSON: {error}", place=Place(file)) from error
    for number, row in enumerate(rows, 1):
        if not isinstance(row, dict):
            raise DataError("this is not an object", place=Place(file, number, None, "row"))
    names = keys_of(rows)

    def column(position: int) -> pa.ChunkedArray:
        return pa.chunked_array([column_of(rows, names[position])])

    origin = open_columns(file, names, len(rows), column)

    def plan(selection: Selection) -> Plan:
        wanted = len(names) if selection.cells else len(selection.positions)
        if message := too_sparse(wanted, rows):
            raise DataError(message, place=Place(file), hint=SPARSE_HINT)
        return origin.plan(selection)

    return origin._replace(plan=plan, facts={"format": "JSON"})


def too_sparse(columns: int, rows: Sequence[Row]) -> str | None:
    if columns * len(rows) > limits.sparse_cells(sum(map(len, rows))):
        return f"{columns:,} keys would be columns, but nearly all rows lack nearly all of them"
    return None


def keys_of(rows: Sequence[Row]) -> list[str]:
    return list(dict.fromkeys(key for row in rows for key in row))


def column_of(rows: Sequence[Row], key: str) -> pa.Array:
    return python_column([row.get(key) for row in rows])


def objects_by_line(data: bytes) -> Iterator[tuple[int, Row]]:
    """Lines count from 0."""
    decoded(data)
    for number, line in enumerate(data.splitlines()):
        if not line or line.isspace():
            continue
        try:
            found = json.loads(line.decode())
        except (ValueError, RecursionError):
            found = None
        if not isinstance(found, dict):
            hint = "JSON is read as an array of objects, or as an object a line."
            fault = Fault(number, "this line is not one JSON object", hint, odd_lines=[number])
            raise PieceError(fault)
        yield number, found


def open_json_lines(
    source: Bytes, file: str, names: Collection[str], options: ReadOptions
) -> Origin:
    source = without_lines(source, options.skipped_lines)
    start = len(BOM_UTF8) if source.peek(0, len(BOM_UTF8)) == BOM_UTF8 else 0
    end = _line_end(source, start + limits.JSON_KEY_BYTES)
    types = _types_in(source.peek(start, end - start))
    header = Header(file, list(map(clean_name, types)))
    if source.peek(end, 1) or not types:  # a key may still come, or a fault stood in its way
        types |= {name: pa.float64() for name in names if name not in header}
        header = Header(file, list(map(clean_name, types)))
    plan = partial(_plan, source, start, types, file, options.block_size or _BLOCK_BYTES)
    return Origin(header, plan, {"format": "JSON Lines"}, unit="line")


def _plan(
    source: Bytes, start: int, types: Types, file: str, size: int, selection: Selection
) -> Plan:
    def pieces(start: int) -> Iterator[_Piece]:
        while source.peek(start, 1):
            end = _line_end(source, start + size)
            share = source.size and min(end / source.size, 1)
            yield _Piece(source.take(start, end), types, selection, file, share)
            start = end

    return Plan(pieces(start))


def _line_end(source: Bytes, offset: int) -> int:
    """Just past the line that the offset is in, or past the limit on its length."""
    for size in (2**12, limits.LINE_BYTES + 2):
        window = source.peek(offset, size)
        if end := framing.LINE_END.search(window):
            return offset + end.end()
    return offset + len(window)


def _types_in(data: bytes) -> dict[str, pa.DataType | None]:
    """Of every key, by its first value. A fault is left for its piece to report."""
    types: dict[str, pa.DataType | None] = {}
    sample = data[: data.find(b"\n", _SAMPLE_BYTES) + 1 or None]
    for part in (sample, data[len(sample) :]):
        if part and not (types and _by_arrow(part, types, every=True)):
            rows = _rows_above_fault(part)
            for key in keys_of(rows):
                types.setdefault(key, pa.null())
            for key, value in (item for row in rows for item in row.items()):
                if value is not None and types[key] == pa.null():
                    types[key] = _TYPES.get(type(value))
    return types


def _rows_above_fault(data: bytes) -> list[Row]:
    rows = []
    with suppress(PieceError):
        for _, row in objects_by_line(data):
            rows.append(row)
    return rows


def _by_arrow(data: bytes, types: Types, every: bool) -> pa.Table | None:
    """None unless each line is an object with these types, and with `every` no other keys."""
    starts = framing.line_starts(data)[:-1]
    dense = len(types) * len(starts) <= len(data)
    if (
        None in types.values()
        or not dense
        or (np.frombuffer(data, np.uint8)[starts] != ord("{")).any()
    ):
        return None
    try:
        table = arrow_json.read_json(
            pa.BufferReader(data),
            arrow_json.ReadOptions(use_threads=False, block_size=len(data) + 1),
            arrow_json.ParseOptions(
                pa.schema(types.items()), unexpected_field_behavior="error" if every else "ignore"
            ),
        )
    except pa.ArrowException:
        return None
    return table if table.num_rows == len(starts) else None


class _Objects(NamedTuple):
    by_key: dict[str, pa.Array]
    size: int
    line_count: int
    lines: Ints | None = None


class _Piece(NamedTuple):
    chunk: Chunk
    types: Types
    selection: Selection
    file: str
    share: float | None

    def parse(self) -> Parsed:
        keys, selection = list(self.types), self.selection
        named = {name: keys[position] for name, position in selection.positions.items()}
        exact = {named[name] for name in selection.keys if name in named}
        by_key, size, line_count, lines = self._read(set(named.values()), exact)
        columns = {name: by_key[key] for name, key in named.items()}
        return Parsed(loadable_columns(columns, selection, self.file), size, line_count, lines)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        by_key = self._read(self.types, self.types).by_key
        return [any_text(by_key[key]) for key in self.types]

    def _read(self, keys: Collection[str], exact: Collection[str]) -> _Objects:
        """The `exact` keys keep every digit of a long whole number."""
        data, every = content(self.chunk), self.selection.every or self.selection.cells
        framing.require_short_lines(data)
        if not data.isascii():
            framing.decoded(data)
        table = _by_arrow(data, self.types if every else {k: self.types[k] for k in keys}, every)
        if table is not None:
            columns = {key: arrow.whole(table[key]) for key in keys}
            if not any(_has_long_numbers(columns[key]) for key in exact):
                return _Objects(columns, table.num_rows, table.num_rows)
        objects = dict(objects_by_line(data))
        rows = list(objects.values())
        if message := too_sparse(len(self.types if every else keys), rows):
            raise DataError(message, place=Place(self.file), hint=SPARSE_HINT)
        for line, row in objects.items() if every else ():
            for key in row.keys() - self.types.keys():
                first = f"{limits.JSON_KEY_BYTES >> 20} MB"
                message = (
                    f"the key {quoted(key)} is new here; the columns are those of the first {first}"
                )
                raise PieceError(Fault(line, message, SPARSE_HINT))
        columns = {key: column_of(rows, key) for key in keys}
        return _Objects(
            columns, len(rows), len(framing.line_starts(data)) - 1, np.array(list(objects), np.intp)
        )


def _has_long_numbers(column: pa.Array) -> bool:
    return column.type == pa.float64() and bool((np.abs(arrow.floats(column)) >= EXACT_WHOLE).any())
