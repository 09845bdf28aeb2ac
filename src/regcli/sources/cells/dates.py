"""Parse dates to seconds since 1970 in UTC, and format those seconds as dates again.

A date format is a string of `strftime` codes, or one of the constants `ISO` and `SERIAL`.
`date_formats.py` chooses one format for a whole column.
"""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import pairwise, product

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Floats, Ints

ISO = "ISO8601"
SERIAL = "serial"  # a spreadsheet's count of days since 30 December 1899

DAY_SECONDS = 86_400
# The unit of a column's values depends on the column's kind.
UNIT_SECONDS = {"date": DAY_SECONDS, "time": 1}
UNITS = {"date": "days since 1970", "time": "seconds since 1970"}

# This matches a time of midnight at the end of a cell, in any time zone.
MIDNIGHT = r"(?i)[T ](?:00?:00(?::00(?:[.,]0+)?)?(?: ?(?:Z|UTC|[-+][:\d]+))?|12:00(?::00)? ?AM)\s*$"

_SERIAL_PATTERN = r"\d{5}(\.\d+)?"
_SERIAL_OF_1970 = 25_569
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")
_LATEST_TWO_DIGIT_YEAR = 2049

# So many labels are tried with every format of a time of day. Any that remain count as invalid.
_MAX_FORMAT_SEARCHES = 50

# The formats that have no separators, by their number of digits.
_COMPACT_FORMATS = {8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"), 6: ("%Y%m", "%y%m%d"), 4: ("%Y",)}


def _list_day_formats() -> list[str]:
    """Return the common formats of a date that has no time of day, in order of preference."""
    orders = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
    formats = [order.replace("/", separator) for separator, order in product("/.-", orders)]

    with_month_names = [
        f"%d{separator}%b{separator}{year}"
        for separator, year in product((" ", "-", "/", ""), ("%Y", "%y"))
    ]
    with_month_names += ["%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y", "%b-%y"]
    with_month_names += ["%a, %d %b %Y", "%A, %b %d, %Y"]
    for abbreviated in with_month_names:
        formats += [abbreviated, abbreviated.replace("%b", "%B")]
    return [*formats, "%m/%Y", "%Y/%m"]


def _list_time_suffixes() -> list[str]:
    """Return the common formats of what may follow a date: nothing, or a time and a time zone."""
    clocks = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
    zones = ("", "%z", " %z", " UTC")
    times = [separator + clock + zone for zone, separator, clock in product(zones, " T", clocks)]
    return ["", *times]


_DAY_FORMATS = _list_day_formats()
_TIME_SUFFIXES = _list_time_suffixes()


# Formats


def formats_for(example: str) -> list[str]:
    """Return the common date formats that could have produced this cell.

    The formats leave out the time of day, even if the cell has one.
    """
    if re.match(r"\s*\d{4}-\d\d", example) and not example.upper().endswith("M"):  # AM or PM
        return [ISO]
    if re.fullmatch(_SERIAL_PATTERN, example):
        return [SERIAL]

    candidates: Sequence[str] = _DAY_FORMATS
    if example.isdigit():
        candidates = _COMPACT_FORMATS.get(len(example), ())
    if ":" not in example:  # It has no time of day, and each format is slow to try.
        return [day_format for day_format in candidates if fits(example, day_format)]
    return [
        day_format
        for day_format in candidates
        if _first_fitting_format(example, _with_time_suffixes(day_format))
    ]


def is_date_in_any_format(text: str) -> bool:
    """Return whether the text is a real date, unlike 30 February or 0000-00-00."""
    formats = formats_for(text)
    if formats == [ISO]:
        return fits(text[:10], "%Y-%m-%d") or fits(text[:10], "%Y-%d-%m")
    return bool(formats) and not text.isdigit()  # 99999 is more likely a code than a serial day


def fits(text: str, date_format: str) -> bool:
    """Return whether the text is a valid date in a format of `strftime` codes."""
    try:
        datetime.strptime(text.strip(), date_format)
    except (ValueError, re.error):
        return False
    return True


def has_time_of_day(date_format: str) -> bool:
    """Return whether a format has a code for the hour."""
    return re.search("%[HIXTc]", date_format) is not None


def field_order(date_format: str) -> str:
    """Return the order of day, month and year: `dmy` for both %d/%m/%Y and %d-%b-%y %H:%M."""
    codes = re.findall("%([dmbByY])", date_format)
    return "".join(codes).lower().replace("b", "m")


def _with_time_suffixes(day_format: str) -> list[str]:
    return [day_format + suffix for suffix in _TIME_SUFFIXES]


def _first_fitting_format(text: str, formats: Sequence[str]) -> str | None:
    for date_format in formats:
        if fits(text, date_format):
            return date_format
    return None


# Parsing


def read_dates(labels: pa.Array, date_format: str) -> Floats:
    """Return the seconds since 1970 for each label, or NaN if the label does not fit the format.

    If the format has no time of day, then any common time of day may follow each date.
    """
    if date_format == ISO:
        return _read_iso(labels)
    if date_format == SERIAL:
        return _read_serials(_trimmed_texts(labels))
    if has_time_of_day(date_format):
        return _read_any_of(_trimmed_texts(labels), [date_format])
    return _read_any_of(_trimmed_texts(labels), _with_time_suffixes(date_format))


def strip_midnight(labels: pa.Array) -> pa.Array:
    """Remove a time of midnight from each label, since it only stands for the day in its zone."""
    import pyarrow.compute as pc

    return pc.replace_substring_regex(labels, MIDNIGHT, "")


def _trimmed_texts(labels: pa.Array) -> list[str]:
    return [text.strip() for text in labels.to_pylist()]


def _read_iso(labels: pa.Array) -> Floats:
    """Parse with Arrow, which is fast but needs uniform labels, and fall back on pandas."""
    for zone in (None, "UTC"):
        try:
            microseconds = labels.cast(pa.timestamp("us", zone)).cast(pa.int64())
            return arrow.floats(microseconds) / 1e6
        except pa.ArrowInvalid:
            continue
    return _parse_with_pandas(_trimmed_texts(labels), ISO)


def _read_serials(texts: list[str]) -> Floats:
    """Convert a spreadsheet's day numbers to seconds, rounded to the millisecond."""
    days = [text if re.fullmatch(_SERIAL_PATTERN, text) else "nan" for text in texts]
    seconds: Floats = (np.array(days, np.float64) - _SERIAL_OF_1970) * DAY_SECONDS
    return seconds.round(3)


def _read_any_of(texts: list[str], formats: list[str]) -> Floats:
    """Parse texts that may each have a different one of the formats.

    Each round finds the format of the first unparsed text, and applies it to all unparsed texts.
    """
    text_array = np.array(texts, dtype=object)
    unused_formats = list(formats)
    seconds = np.full(len(texts), np.nan)
    was_searched = np.zeros(len(texts), dtype=bool)
    for _ in range(_MAX_FORMAT_SEARCHES):
        unparsed = np.flatnonzero(np.isnan(seconds) & ~was_searched)
        if not len(unparsed):
            break
        was_searched[unparsed[0]] = True
        date_format = _first_fitting_format(text_array[unparsed[0]], unused_formats)
        if date_format:
            unused_formats.remove(date_format)
            seconds[unparsed] = _parse_with_pandas(list(text_array[unparsed]), date_format)
    return seconds


def _parse_with_pandas(texts: list[str], date_format: str) -> Floats:
    import pandas as pd

    timestamps = pd.to_datetime(texts, format=date_format, errors="coerce", utc=True).as_unit("us")
    since_1970 = timestamps.tz_localize(None).to_numpy() - np.datetime64(0, "us")
    return np.asarray(since_1970 / np.timedelta64(1, "s"), dtype=np.float64)


# Two-digit years


def two_digit_years(seconds: Floats) -> set[int]:
    """Return the last two digits of each year that occurs among the dates."""
    years = _calendar_years(seconds[np.isfinite(seconds)])
    return set((years % 100).tolist())


def century_start(short_years: Collection[int]) -> int:
    """Return the first of the hundred years that a column's two-digit years stand for.

    The years are placed in the shortest span that holds them all and ends by 2049. The century is
    centred on that span, so that a saved model reads nearby years in the same way.
    """
    latest = _LATEST_TWO_DIGIT_YEAR
    years = sorted(latest - (latest - year) % 100 for year in short_years)

    # If the span ends in some year, then all later years move back by a century.
    length_by_last_year = {
        year: 100 - (next_year - year) for year, next_year in pairwise([*years, years[0] + 100])
    }
    shortest = min(length_by_last_year.values())
    last_year = max(year for year, length in length_by_last_year.items() if length == shortest)
    margin = (99 - shortest) // 2
    return last_year - shortest - margin


def move_to_century(seconds: Floats, first_year: int) -> Floats:
    """Move each date by whole centuries into the hundred years that start with `first_year`."""
    without_nan = np.nan_to_num(seconds)
    months = without_nan.astype("datetime64[s]").astype("datetime64[M]")
    centuries_late = (_calendar_years(without_nan) - first_year) // 100
    moved_months = months - 1200 * centuries_late
    shift: Floats = (moved_months.astype("datetime64[s]") - months) / np.timedelta64(1, "s")
    return seconds + shift


def _calendar_years(seconds: Floats) -> Ints:
    return seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


# Formatting


def format_iso(seconds: Floats) -> list[str]:
    """Format seconds since 1970 as ISO 8601, all with the least precision that loses nothing."""
    if (seconds % 1).any():
        precision = "us"
    elif (seconds % DAY_SECONDS).any():
        precision = "s"
    else:
        precision = "D"
    timestamps = np.round(seconds * 1e6).astype("datetime64[us]")
    return [str(timestamp) for timestamp in timestamps.astype(f"datetime64[{precision}]")]


def nanoseconds(label: str) -> int:
    """Return a time's nanoseconds past its last whole microsecond, which a double cannot hold."""
    match = _NANOSECONDS.search(label)
    if match is None:
        return 0
    return int(match[1].ljust(3, "0"))


def format_iso_nanoseconds(seconds: Floats, labels: Sequence[str]) -> list[str]:
    """Format times as ISO 8601 with nine decimals, and missing times as empty strings.

    The last three decimals come from the labels from which the seconds were parsed.
    """
    timestamps = np.round(np.nan_to_num(seconds) * 1e6).astype("datetime64[us]")
    return [
        "" if is_missing else f"{timestamp}{nanoseconds(label):03}"
        for timestamp, label, is_missing in zip(timestamps, labels, np.isnan(seconds), strict=True)
    ]
