"""Inputs that have types of their own: Parquet, Arrow tables and DataFrames.

Numbers stay numbers. Everything else becomes the text that a CSV twin would hold, so that one
set of rules reads both.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcli.errors import DataError, Place, quoted
from regcli.formula.tokens import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Ints, round_significant
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_WHOLE, spelled
from regcli.sources.header import Header
from regcli.sources.pieces import Origin, Parsed, Piece, Plan, Selection

if TYPE_CHECKING:
    import pandas as pd

_BLOCK_CELLS = 2**19
_LEAST_ROWS = 4096
_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}


class TablePiece(NamedTuple):
    file: str
    fetch: Callable[[list[int] | None], list[pa.ChunkedArray]]  # some columns, or all
    selection: Selection
    size: int
    share: float | None
    lines: Ints | None = None

    def parse(self) -> Parsed:
        names, positions = list(self.selection.positions), list(self.selection.positions.values())
        columns = {}
        for name, column in zip(names, self.fetch(positions), strict=True):
            try:
                columns[name] = _typed(arrow.whole(column), name in self.selection.keys)
            except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
                message = f"a column of type {quoted(str(column.type))} cannot be used"
                raise DataError(message, place=Place(self.file, None, name)) from error
        return Parsed(columns, self.size, 0 if self.lines is not None else self.size, self.lines)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        return [_any_text(arrow.whole(column)) for column in self.fetch(None)]


def block_rows(columns: int) -> int:
    return max(_BLOCK_CELLS // max(columns, 1), _LEAST_ROWS)


def open_table(table: pa.Table, file: str, ordered: bool = False) -> Origin:
    """`ordered` keeps the order of each dictionary column's labels."""
    orders = {
        position: _text(column.unify_dictionaries().chunk(0).dictionary).to_pylist()
        for position, column in enumerate(table.columns)
        if ordered and pa.types.is_dictionary(column.type) and column.num_chunks
    }
    origin = open_columns(table.column, table.column_names, table.num_rows, file)
    return origin._replace(categories=orders)


def open_frame(frame: pd.DataFrame, file: str, ordered: bool = False) -> Origin:
    """Columns are converted only when used, so an odd one elsewhere does no harm."""

    def column(position: int) -> pa.ChunkedArray:
        return series_column(frame.iloc[:, position])

    orders = {
        position: _any_text(column(position).chunk(0).dictionary).to_pylist()
        for position, kind in enumerate(frame.dtypes)
        if ordered and kind.name == "category"
    }
    origin = open_columns(column, list(map(str, frame.columns)), len(frame), file)
    return origin._replace(categories=orders)


def series_column(series: pd.Series[Any]) -> pa.ChunkedArray:
    try:
        converted = pa.array(series, from_pandas=True)
    except (pa.ArrowException, OverflowError, TypeError):
        converted = None
    kind = None if converted is None else getattr(converted.type, "value_type", converted.type)
    if converted is None or isinstance(kind, pa.BaseExtensionType):  # periods and intervals
        converted = pa.array(series.map(spelled, na_action="ignore"), from_pandas=True)
    return converted if isinstance(converted, pa.ChunkedArray) else pa.chunked_array([converted])


def open_columns(
    column: Callable[[int], pa.ChunkedArray],
    names: list[str],
    rows: int,
    file: str,
    lines: Ints | None = None,
) -> Origin:
    column = cache(column)

    def pieces(selection: Selection) -> Iterator[Piece]:
        step = block_rows(len(selection.positions))
        for position in selection.positions.values():
            column(position)
        for start in range(0, rows, step):
            size = min(step, rows - start)

            def fetch(positions: list[int] | None, start: int = start) -> list[pa.ChunkedArray]:
                wanted = range(len(names)) if positions is None else positions
                return [column(position).slice(start, step) for position in wanted]

            own = None if lines is None else lines[start : start + step]
            yield TablePiece(file, fetch, selection, size, (start + size) / rows, own)

    header = Header(file, list(map(clean_name, names)))
    unit = "row" if lines is None else "line"
    return Origin(header, lambda selection: Plan(pieces(selection)), {"format": "table"}, 1, unit)


def _typed(array: pa.Array, is_key: bool) -> pa.Array:
    kind = array.type
    if pa.types.is_float32(kind):
        # 0.2 stored in single precision means 0.2, as its CSV twin would say.
        exact = arrow.floats(array.cast(pa.float64()))
        short = round_significant(exact, 7)
        return arrow.from_numpy(np.where(short.astype(np.float32) == exact, short, exact))
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return array.cast(pa.float64())
    if pa.types.is_integer(kind):
        numbers = array.cast(pa.float64(), safe=False)
        if not (is_key and (np.abs(arrow.floats(numbers)) >= EXACT_WHOLE).any()):
            return numbers
    if pa.types.is_decimal(kind) and not is_key:
        return array.cast(pa.string()).cast(pa.float64())  # the direct cast can be a digit off
    encoded = array if pa.types.is_dictionary(kind) else array.dictionary_encode()
    labels = _text(encoded.dictionary)
    labels = pc.coalesce(labels, arrow.scalar("")) if labels.null_count else labels
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), labels)


def _text(array: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(array.type):
        array = array.cast(pa.timestamp(array.type.unit))
        ticks = arrow.view(array, np.int64)[~arrow.nulls(array)]
        second = _TICKS_A_SECOND[array.type.unit]
        if not (ticks % (DAY_SECONDS * second)).any():
            array = array.cast(pa.date32())
        elif not (ticks % second).any():
            array = array.cast(pa.timestamp("s"))
        elif array.type.unit != "ns" or not (ticks % 1000).any():
            array = array.cast(pa.timestamp("us"))
    if pa.types.is_duration(array.type):
        raise pa.ArrowNotImplementedError("a duration has no one unit")
    return array.cast(pa.string())


def _any_text(array: pa.Array) -> pa.Array:
    try:
        return _text(array)
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return arrow.strings(["" if cell is None else str(cell) for cell in array.to_pylist()])
