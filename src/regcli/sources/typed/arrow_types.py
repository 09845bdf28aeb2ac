"""Turning typed columns, from Arrow or of Python objects, into the pieces that the loader takes.

Arrow columns as the loader takes them.

Numbers stay numbers. Everything else becomes the text that a CSV twin would hold, so that one
set of rules reads both.
"""

import re
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcli.errors import DataError, Place, quoted
from regcli.formula.syntax import clean_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Ints, round_significant
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_WHOLE, spelled
from regcli.sources.header import Header
from regcli.sources.pieces import FormatMetadata, Origin, Parsed, Piece, Plan, Selection

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID = pa.binary(16)
_UTC_NAMES = r"(?i)(Etc/)?(UTC|UCT|GMT|GMT[-+]?0|Universal|Zulu)|Z"

_BLOCK_CELLS = 2**19
_LEAST_ROWS = 4096

Fetch = Callable[[list[int] | None], list[pa.ChunkedArray]]  # some columns, or all


class UnknownZoneError(pa.ArrowInvalid):  # type: ignore[misc]
    """Arrow cannot look up a column's time zone. On Windows it may have no zone database."""


def loadable(array: pa.Array, is_key: bool, as_text: bool) -> pa.Array:
    """Doubles, or a dictionary of strings. Raises Arrow's errors for a type that is neither."""
    array = _stored(array)
    if not as_text and (numbers := _numbers(array, is_key)) is not None:
        return numbers
    encoded = array if pa.types.is_dictionary(array.type) else _plain(array).dictionary_encode()
    labels = _text(encoded.dictionary)
    labels = pc.coalesce(labels, arrow.scalar("")) if labels.null_count else labels
    return pa.DictionaryArray.from_arrays(encoded.indices.cast(pa.int32()), labels)


def any_text(array: pa.Array) -> pa.Array:
    """For cells that are only passed on."""
    try:
        return _text(_stored(array))
    except UnknownZoneError:
        return any_text(array.cast(pa.timestamp(array.type.unit, "UTC")))
    except (pa.ArrowNotImplementedError, pa.ArrowInvalid):
        return arrow.strings(["" if cell is None else str(cell) for cell in array.to_pylist()])


def clues_of(field: pa.Field, first: pa.Array) -> FormatMetadata:
    """From a column's type, and its first rows."""
    if pa.types.is_duration(first.type) or pa.types.is_interval(first.type):
        return FormatMetadata(unit="seconds")
    # The codes of a polars Categorical follow the rows. Only its Enum has an order.
    unordered = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or {})
    if pa.types.is_dictionary(first.type) and not unordered:
        labels = any_text(first.dictionary).to_pylist()
        return FormatMetadata(order=[label for label in labels if label is not None])
    return FormatMetadata()


def _stored(array: pa.Array) -> pa.Array:
    """UUID and JSON columns are extensions of plain ones. A pandas period is a bare count."""
    if not isinstance(array.type, pa.BaseExtensionType):
        return array
    if not array.type.extension_name.startswith("arrow."):
        raise pa.ArrowNotImplementedError(array.type.extension_name)
    return array.storage


def _plain(array: pa.Array) -> pa.Array:
    return array.cast(pa.string()) if array.type == pa.string_view() else array


def _numbers(array: pa.Array, is_key: bool) -> pa.Array | None:
    kind = array.type
    if pa.types.is_float32(kind):
        # 0.2 stored in single precision means 0.2, as its CSV twin would say.
        exact = arrow.floats(array.cast(pa.float64()))
        short = round_significant(exact, 7)
        return arrow.from_numpy(np.where(short.astype(np.float32) == exact, short, exact))
    if pa.types.is_floating(kind) or pa.types.is_null(kind):
        return array.cast(pa.float64())
    if pa.types.is_duration(kind):
        return arrow.from_numpy(arrow.floats(array.view(pa.int64())) / _TICKS_A_SECOND[kind.unit])
    if pa.types.is_interval(kind):
        return _interval_seconds(array)
    if pa.types.is_integer(kind) or pa.types.is_decimal(kind):
        # A decimal goes by its text, since the direct cast can be a digit off.
        whole = pa.types.is_integer(kind)
        numbers = (array if whole else array.cast(pa.string())).cast(pa.float64(), safe=False)
        digits = np.abs(arrow.floats(numbers)) * (1 if whole else 10.0**kind.scale)
        return None if is_key and (digits >= EXACT_WHOLE).any() else numbers
    return None


def _interval_seconds(array: pa.Array) -> pa.Array:
    parts = np.frombuffer(array.buffers()[1], "<i4,<i4,<i8", len(array), 16 * array.offset)
    gaps = arrow.nulls(array)
    if parts["f0"][~gaps].any():
        raise pa.ArrowNotImplementedError("months have no one length")
    return arrow.from_numpy(parts["f1"] * float(DAY_SECONDS) + parts["f2"] / 1e9, gaps)


def _text(array: pa.Array) -> pa.Array:
    kind = array.type
    if pa.types.is_dictionary(kind):
        return _text(array.dictionary).take(array.indices)
    if pa.types.is_timestamp(kind):
        return _timestamps_as_text(array)
    if kind == _UUID:
        cells = array.to_pylist()
        return arrow.strings(["" if cell is None else str(uuid.UUID(bytes=cell)) for cell in cells])
    if pa.types.is_duration(kind) or pa.types.is_interval(kind):
        seconds = _numbers(array, is_key=False)
        assert seconds is not None
        return seconds.cast(pa.string())
    if pa.types.is_fixed_size_binary(kind):
        raise pa.ArrowNotImplementedError("raw bytes")
    return array.cast(pa.string())


def _timestamps_as_text(array: pa.Array) -> pa.Array:
    """Spell timestamps as briefly as possible, with their zone only if midnight depends on it."""
    unit = array.type.unit
    second = _TICKS_A_SECOND[unit]
    day = DAY_SECONDS * second
    utc = array.cast(pa.timestamp(unit))
    ticks = _ticks(utc)
    local_ticks = _local_ticks(array)

    if not (local_ticks % day).any() or not (ticks % day).any():
        if np.array_equal(local_ticks, ticks):
            return utc.cast(pa.date32()).cast(pa.string())
        return _text_with_offset(array.cast(pa.timestamp("s", array.type.tz)))
    if not (ticks % second).any():
        return utc.cast(pa.timestamp("s")).cast(pa.string())
    if unit == "ns" and (ticks % 1000).any():
        return utc.cast(pa.string())
    return utc.cast(pa.timestamp("us")).cast(pa.string())


def _fixed_offset(zone: str | None) -> int | None:
    """Return the seconds by which a zone is ahead of UTC, or None if that takes a database."""
    if not zone or re.fullmatch(_UTC_NAMES, zone):
        return 0
    if match := re.fullmatch(r"([-+])(\d\d):?(\d\d)?", zone):
        seconds = 3600 * int(match[2]) + 60 * int(match[3] or 0)
        return -seconds if match[1] == "-" else seconds
    if match := re.fullmatch(r"Etc/GMT([-+]\d\d?)", zone):
        return -3600 * int(match[1])  # these names count westwards
    return None


def _local_ticks(array: pa.Array) -> Ints:
    """Return the local clock time of each timestamp that is not missing."""
    offset = _fixed_offset(array.type.tz)
    if offset is not None:
        return _ticks(array) + offset * _TICKS_A_SECOND[array.type.unit]
    try:
        return _ticks(pc.local_timestamp(array))
    except pa.ArrowInvalid as error:
        raise UnknownZoneError(array.type.tz) from error


def _text_with_offset(array: pa.Array) -> pa.Array:
    """Spell timestamps of whole seconds in local time, as in `2024-01-31 00:00:00+0530`."""
    offset = _fixed_offset(array.type.tz)
    if offset is None:
        return array.cast(pa.string())
    local = arrow.from_numpy(arrow.view(array, np.int64) + offset, arrow.nulls(array))
    clock = local.cast(pa.timestamp("s")).cast(pa.string())
    hours, minutes = divmod(abs(offset) // 60, 60)
    suffix = f"{'-' if offset < 0 else '+'}{hours:02}{minutes:02}"
    return pc.binary_join_element_wise(clock, arrow.scalar(suffix), arrow.scalar(""))


def _ticks(array: pa.Array) -> Ints:
    return arrow.view(array, np.int64)[~arrow.nulls(array)]


def python_column(values: Sequence[Any]) -> pa.Array:
    """Numbers only if all of them are: Arrow would take `true` among numbers for 1."""
    kinds = set(map(type, values)) - {type(None)}
    is_long = int in kinds and any(
        type(value) is int and abs(value) >= EXACT_WHOLE for value in values
    )
    if kinds <= {int, float} and not is_long:
        return arrow.from_numpy(
            np.array(values, np.float64), np.array([v is None for v in values], bool)
        )
    return arrow.strings(["" if value is None else spelled(value) for value in values])


class TablePiece(NamedTuple):
    file: str
    fetch: Fetch
    selection: Selection
    size: int
    share: float | None

    def parse(self) -> Parsed:
        arrays = map(arrow.whole, self.fetch(list(self.selection.positions.values())))
        named = dict(zip(self.selection.positions, arrays, strict=True))
        return Parsed(loadable_columns(named, self.selection, self.file), self.size, self.size)

    def cells(self, lines: Ints | None) -> list[pa.Array]:
        return [any_text(arrow.whole(column)) for column in self.fetch(None)]


def loadable_columns(
    columns: dict[str, pa.Array], selection: Selection, file: str
) -> pa.RecordBatch:
    found = {}
    for name, array in columns.items():
        try:
            found[name] = loadable(array, name in selection.keys, name in selection.as_text)
        except UnknownZoneError as error:
            raise DataError(
                f"the time zone {quoted(str(error))} is not in Arrow's zone database here",
                place=Place(file, None, name),
                hint="Store times in UTC, and dates without a time zone.",
            ) from error
        except (pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
            message = f"a column of type {quoted(str(array.type))} cannot be used"
            raise DataError(message, place=Place(file, None, name)) from error
    return pa.RecordBatch.from_arrays(list(found.values()), list(found))


def block_rows(columns: int) -> int:
    return max(_BLOCK_CELLS // max(columns, 1), _LEAST_ROWS)


def open_columns(
    file: str,
    names: list[str],
    rows: int,
    column: Callable[[int], pa.ChunkedArray],
    clues: Callable[[int, pa.ChunkedArray], FormatMetadata] = lambda position, column: (
        FormatMetadata()
    ),
) -> Origin:
    """A table in memory. Columns are converted only when used, so an odd one does no harm."""
    column = cache(column)

    def plan(selection: Selection) -> Plan:
        found = {name: clues(at, column(at)) for name, at in selection.positions.items()}
        return Plan(pieces(selection), found)

    def pieces(selection: Selection) -> Iterator[Piece]:
        step = block_rows(len(selection.positions))
        for start in range(0, rows, step):
            size = min(step, rows - start)

            def fetch(positions: list[int] | None, start: int = start) -> list[pa.ChunkedArray]:
                wanted = range(len(names)) if positions is None else positions
                return [column(position).slice(start, step) for position in wanted]

            yield TablePiece(file, fetch, selection, size, (start + size) / rows)

    return Origin(Header(file, list(map(clean_name, names))), plan, {"format": "table"})
