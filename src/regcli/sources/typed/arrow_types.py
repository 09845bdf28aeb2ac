"""Converting typed columns, from Arrow or from Python objects, into the pieces that are loaded.

Numbers stay numbers. Every other value becomes the text that a CSV export of the table would hold,
so that one set of rules interprets all formats.

Any cast loads `pyarrow.compute`, which is slow to import. So numpy converts the usual numbers.
"""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from regcli import limits
from regcli.errors import DataError, Place, quoted
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Ints, round_significant
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_INTEGER_LIMIT, typed_cell_text
from regcli.sources.digests import digest_column
from regcli.sources.header import Header
from regcli.sources.pieces import FormatMetadata, OpenedInput, Parsed, ParsePlan, Piece, Selection

# The memory layout of Arrow's month_day_nano_interval type.
INTERVAL_LAYOUT = np.dtype([("months", "<i4"), ("days", "<i4"), ("nanoseconds", "<i8")])

_BLOCK_CELLS = 2**19
_MIN_BLOCK_ROWS = 4096
_FLOAT32_DIGITS = 7
_TICKS_PER_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID_TYPE = pa.binary(16)
_UTC_NAMES = r"(?i)(Etc/)?(UTC|UCT|GMT|GMT[-+]?0|Universal|Zulu)|Z"


class _UnknownZoneError(pa.ArrowInvalid):  # type: ignore[misc]
    """Arrow cannot look up a column's time zone. On Windows it may have no zone database."""


# Tables and their pieces


class TablePiece(NamedTuple):
    """A block of rows from a table that has typed columns."""

    file: str
    # Returns the block's columns at some positions, or all of its columns for None.
    fetch: Callable[[list[int] | None], list[pa.ChunkedArray]]
    selection: Selection
    n_rows: int
    share: float | None  # the fraction of the input that has been read after this piece

    def selected_columns(self) -> dict[str, pa.Array]:
        """Return the selected columns by name, with the types that the input has."""
        positions = self.selection.positions
        columns = self.fetch(list(positions.values()))
        return {
            name: arrow.as_single_array(column)
            for name, column in zip(positions, columns, strict=True)
        }

    def parse(self) -> Parsed:
        selection = self.selection
        arrays = map(arrow.as_single_array, self.fetch(selection.all_positions))
        selected = {name: next(arrays) for name in selection.positions}
        digests = {
            name: digest_column(next(arrays), na) for name, (_, na) in selection.digests.items()
        }
        columns = convert_columns(selected, selection, self.file)
        return Parsed(columns, size=self.n_rows, line_count=self.n_rows, digests=digests)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        columns = map(arrow.as_single_array, self.fetch(None))
        # Doubles are slow to convert, and Parquet output does not need their text.
        return [cells if cells.type == pa.float64() else display_text(cells) for cells in columns]


def open_columns(
    file: str,
    names: list[str],
    n_rows: int,
    get_column: Callable[[int], pa.ChunkedArray],
    get_metadata: Callable[[int, pa.ChunkedArray], FormatMetadata] | None = None,
) -> OpenedInput:
    """Open a table that is held in memory.

    `get_column` takes a column's position, and `get_metadata` also takes its values. They are
    called only for the columns in use, so an unused column of an unsupported type does no harm.
    """
    get_column = cache(get_column)

    def plan(selection: Selection) -> ParsePlan:
        metadata = {}
        for name, position in selection.positions.items():
            column = get_column(position)
            metadata[name] = get_metadata(position, column) if get_metadata else FormatMetadata()
        return ParsePlan(pieces(selection), metadata)

    def pieces(selection: Selection) -> Iterator[Piece]:
        block_rows = rows_per_block(len(selection.positions))
        for start in range(0, n_rows, block_rows):
            length = min(block_rows, n_rows - start)
            share = (start + length) / n_rows
            yield TablePiece(file, partial(fetch, start, length), selection, length, share)

    def fetch(start: int, length: int, positions: list[int] | None) -> list[pa.ChunkedArray]:
        wanted = range(len(names)) if positions is None else positions
        return [get_column(position).slice(start, length) for position in wanted]

    header = Header(file, [clean_name(name) for name in names])
    return OpenedInput(header, plan, {"format": "table"})


def flatten_structs(table: pa.Table) -> pa.Table:
    """Replace each struct column with its fields, under names such as `req.bytes`.

    If a column already has such a name, it takes precedence over the field.
    """
    for _ in range(limits.KEY_DEPTH - 1):
        if not any(map(pa.types.is_struct, table.schema.types)):
            break
        taken = {field.name for field in table.schema if not pa.types.is_struct(field.type)}
        kept = [
            not (pa.types.is_struct(field.type) and child.name in taken)
            for field in table.schema
            for child in field.flatten()
        ]
        table = table.flatten().select(np.flatnonzero(kept).tolist())
    return table


def rows_per_block(n_columns: int) -> int:
    """Return the number of rows in a block that has this many columns."""
    return max(_BLOCK_CELLS // max(n_columns, 1), _MIN_BLOCK_ROWS)


def field_metadata(field: pa.Field, first_rows: pa.Array) -> FormatMetadata:
    """Return what a column's type and its first rows say about its unit or its order of levels."""
    if _is_time_span(first_rows.type):
        return FormatMetadata(unit="seconds")
    # A polars Categorical numbers its labels as they occur. Only a polars Enum has a chosen order.
    is_unordered = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or {})
    if pa.types.is_dictionary(first_rows.type) and not is_unordered:
        labels = display_text(first_rows.dictionary).to_pylist()
        return FormatMetadata(order=[label for label in labels if label is not None])
    return FormatMetadata()


# Converting columns


def convert_columns(
    columns: dict[str, pa.Array], selection: Selection, file: str
) -> pa.RecordBatch:
    """Convert each column to float64 or dictionary-encoded strings, or raise a DataError."""
    converted = []
    for name, array in columns.items():
        is_categorical = name in selection.categorical
        needs_text = name in selection.as_text
        try:
            converted.append(_convert(array, is_categorical, as_text=needs_text))
        except _UnknownZoneError as error:
            zone = str(error)
            raise DataError(
                f"The time zone {quoted(zone)} is not in this machine's time zone database.",
                place=Place(file, column=name),
                hint="Convert the times to UTC. If they are only dates, remove the time zone.",
            ) from error
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            message = f"This column has the type {quoted(str(array.type))}, which is not supported."
            hint = "Convert the column to numbers, text or dates."
            raise DataError(message, place=Place(file, column=name), hint=hint) from error
    return pa.RecordBatch.from_arrays(converted, list(columns))


def display_text(array: pa.Array) -> pa.Array:
    """Convert a column of any type to text, for cells that are only copied to the output."""
    try:
        return _to_text(_storage(array))
    except _UnknownZoneError:
        return display_text(array.cast(pa.timestamp(array.type.unit, "UTC")))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return arrow.strings(["" if cell is None else str(cell) for cell in array.to_pylist()])


def array_from_objects(values: Sequence[Any]) -> pa.Array:
    """Convert Python objects to float64 if all are numbers that it can hold, or else to text.

    Arrow's own conversion is not used, because it would read `True` among numbers as 1.
    """
    types = set(map(type, values)) - {type(None)}
    has_long_integers = int in types and any(
        type(value) is int and abs(value) >= EXACT_INTEGER_LIMIT for value in values
    )
    if types <= {int, float} and not has_long_integers:
        is_missing = np.array([value is None for value in values], bool)
        return arrow.from_numpy(np.array(values, np.float64), is_missing)
    return arrow.strings(["" if value is None else typed_cell_text(value) for value in values])


def _convert(array: pa.Array, is_categorical: bool, as_text: bool) -> pa.Array:
    """Convert a column to float64 or dictionary-encoded strings, or raise an Arrow error."""
    array = _storage(array)
    if not as_text:
        numbers = _to_numbers(array, is_categorical)
        if numbers is not None:
            return numbers
    elif pa.types.is_float64(array.type):  # NaN is a missing value, and not the text "nan".
        values = arrow.floats(array)
        array = arrow.from_numpy(values, np.isnan(values))

    if array.type == pa.string_view():
        array = array.cast(pa.string())
    if not pa.types.is_dictionary(array.type):
        array = array.dictionary_encode()
    labels = _to_text(array.dictionary)
    if labels.null_count:
        labels = labels.fill_null(arrow.scalar(""))
    return pa.DictionaryArray.from_arrays(array.indices.cast(pa.int32()), labels)


def _storage(array: pa.Array) -> pa.Array:
    """Return the plain array behind one of Arrow's own extension types, such as UUID or JSON.

    Other extension types are refused, because their storage can mislead. For example, a pandas
    period is stored as a count.
    """
    if not isinstance(array.type, pa.BaseExtensionType):
        return array
    if not array.type.extension_name.startswith("arrow."):
        raise pa.ArrowNotImplementedError(array.type.extension_name)
    return array.storage


def _to_numbers(array: pa.Array, is_categorical: bool) -> pa.Array | None:
    """Convert a numeric column to float64, or return None if it must be read as text."""
    data_type = array.type
    if pa.types.is_float64(data_type):
        return array
    if pa.types.is_float32(data_type):
        return _widen_float32(array)
    if pa.types.is_floating(data_type) or pa.types.is_null(data_type):
        return array.cast(pa.float64())
    if _is_time_span(data_type):
        return _to_seconds(array)

    if pa.types.is_integer(data_type):
        integers = arrow.view(array, np.dtype(str(data_type)).type)
        is_missing = arrow.nulls(array) if array.null_count else None
        numbers = arrow.from_numpy(integers.astype(np.float64), is_missing)
        scale = 1.0
    elif pa.types.is_decimal(data_type):
        # The direct cast of a decimal can be wrong in the last digit, so it goes through text.
        numbers = array.cast(pa.string()).cast(pa.float64(), safe=False)
        scale = 10.0**data_type.scale
    else:
        return None
    # Rounding could merge identifiers that have more digits than a double holds.
    if is_categorical and _largest_magnitude(numbers) * scale >= EXACT_INTEGER_LIMIT:
        return None
    return numbers


def _largest_magnitude(numbers: pa.Array) -> float:
    """Return the largest absolute value in a float64 array, or 0 if it has no values."""
    values = arrow.view(numbers, np.float64)
    if numbers.null_count:
        values = values[~arrow.nulls(numbers)]
    return float(max(values.max(initial=0), -values.min(initial=0)))


def _widen_float32(array: pa.Array) -> pa.Array:
    """Convert to float64 so that a stored 0.2 becomes 0.2, as it would in a CSV export."""
    exact = arrow.view(array, np.float32).astype(np.float64)
    if array.null_count:
        exact[arrow.nulls(array)] = np.nan
    rounded = round_significant(exact, _FLOAT32_DIGITS)
    return arrow.from_numpy(np.where(rounded.astype(np.float32) == exact, rounded, exact))


def _is_time_span(data_type: pa.DataType) -> bool:
    return bool(pa.types.is_duration(data_type) or pa.types.is_interval(data_type))


def _to_seconds(array: pa.Array) -> pa.Array:
    """Convert durations or intervals to seconds."""
    if pa.types.is_duration(array.type):
        ticks = arrow.floats(array.view(pa.int64()))
        return arrow.from_numpy(ticks / _TICKS_PER_SECOND[array.type.unit])

    byte_offset = INTERVAL_LAYOUT.itemsize * array.offset
    intervals = np.frombuffer(array.buffers()[1], INTERVAL_LAYOUT, len(array), byte_offset)
    is_missing = arrow.nulls(array)
    if intervals["months"][~is_missing].any():
        raise pa.ArrowNotImplementedError("months vary in length")
    seconds = intervals["days"] * float(DAY_SECONDS) + intervals["nanoseconds"] / 1e9
    return arrow.from_numpy(seconds, is_missing)


def _to_text(array: pa.Array) -> pa.Array:
    """Convert a column to strings, or raise an Arrow error if its type has no text form."""
    data_type = array.type
    if pa.types.is_dictionary(data_type):
        return _to_text(array.dictionary).take(array.indices)
    if pa.types.is_timestamp(data_type):
        return _timestamps_to_text(array)
    if data_type == _UUID_TYPE:
        cells = array.to_pylist()
        return arrow.strings(["" if cell is None else str(uuid.UUID(bytes=cell)) for cell in cells])
    if _is_time_span(data_type):
        return _to_seconds(array).cast(pa.string())
    if pa.types.is_fixed_size_binary(data_type):
        raise pa.ArrowNotImplementedError("raw bytes")
    return array.cast(pa.string())


# Timestamps


def _timestamps_to_text(array: pa.Array) -> pa.Array:
    """Write timestamps as briefly as possible, with their zone only if midnight depends on it."""
    unit = array.type.unit
    ticks_per_second = _TICKS_PER_SECOND[unit]
    ticks_per_day = DAY_SECONDS * ticks_per_second
    utc = array.cast(pa.timestamp(unit))
    utc_ticks = _ticks(utc)
    local_ticks = _local_ticks(array)

    if _are_multiples(local_ticks, ticks_per_day) or _are_multiples(utc_ticks, ticks_per_day):
        if np.array_equal(local_ticks, utc_ticks):
            return utc.cast(pa.date32()).cast(pa.string())
        return _text_with_offset(array.cast(pa.timestamp("s", array.type.tz)))
    if _are_multiples(utc_ticks, ticks_per_second):
        return utc.cast(pa.timestamp("s")).cast(pa.string())
    if unit == "ns" and not _are_multiples(utc_ticks, 1000):
        return utc.cast(pa.string())
    return utc.cast(pa.timestamp("us")).cast(pa.string())


def _are_multiples(ticks: Ints, step: int) -> bool:
    return not (ticks % step).any()


def _ticks(array: pa.Array) -> Ints:
    """Return the stored count of each timestamp that is not missing."""
    return arrow.view(array, np.int64)[~arrow.nulls(array)]


def _local_ticks(array: pa.Array) -> Ints:
    """Return the local clock time of each timestamp that is not missing."""
    offset = _fixed_offset(array.type.tz)
    if offset is not None:
        return _ticks(array) + offset * _TICKS_PER_SECOND[array.type.unit]
    import pyarrow.compute as pc

    try:
        return _ticks(pc.local_timestamp(array))
    except pa.ArrowInvalid as error:
        raise _UnknownZoneError(array.type.tz) from error


def _fixed_offset(zone: str | None) -> int | None:
    """Return the seconds by which a zone is ahead of UTC, or None if that takes a zone database."""
    if not zone or re.fullmatch(_UTC_NAMES, zone):
        return 0
    if match := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", zone):
        sign, hours, minutes = match.groups()
        seconds = 3600 * int(hours) + 60 * int(minutes or 0)
        return -seconds if sign == "-" else seconds
    if match := re.fullmatch(r"Etc/GMT([-+]\d\d?)", zone):
        return -3600 * int(match[1])  # these names count westwards
    return None


def _text_with_offset(array: pa.Array) -> pa.Array:
    """Write timestamps of whole seconds in local time, as in `2024-01-31 00:00:00+0530`."""
    offset = _fixed_offset(array.type.tz)
    if offset is None:
        return array.cast(pa.string())
    local_seconds = arrow.from_numpy(arrow.view(array, np.int64) + offset, arrow.nulls(array))
    local_text = local_seconds.cast(pa.timestamp("s")).cast(pa.string())
    sign = "-" if offset < 0 else "+"
    hours, minutes = divmod(abs(offset) // 60, 60)
    suffix = arrow.scalar(f"{sign}{hours:02}{minutes:02}")
    import pyarrow.compute as pc

    return pc.binary_join_element_wise(local_text, suffix, arrow.scalar(""))
