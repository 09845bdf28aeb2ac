"""Arrow columns as the loader takes them.

Numbers stay numbers. Everything else becomes the text that a CSV twin would hold, so that one
set of rules reads both.
"""

import re
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from regcli.numeric import arrow
from regcli.numeric.arrays import Ints, round_significant
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_WHOLE
from regcli.sources.pieces import Clues

_TICKS_A_SECOND = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_UUID = pa.binary(16)
_UTC_NAMES = r"(?i)(Etc/)?(UTC|UCT|GMT|GMT[-+]?0|Universal|Zulu)|Z"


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


def clues_of(field: pa.Field, first: pa.Array) -> Clues:
    """From a column's type, and its first rows."""
    if pa.types.is_duration(first.type) or pa.types.is_interval(first.type):
        return Clues(unit="seconds")
    # The codes of a polars Categorical follow the rows. Only its Enum has an order.
    unordered = any(key.startswith(b"_PL_CATEGORICAL") for key in field.metadata or {})
    if pa.types.is_dictionary(first.type) and not unordered:
        labels = any_text(first.dictionary).to_pylist()
        return Clues(order=[label for label in labels if label is not None])
    return Clues()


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
