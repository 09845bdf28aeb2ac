"""Date spellings to seconds since 1970, in UTC."""

import re
from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import pairwise

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Floats, Ints

ISO = "ISO8601"
DAY_SECONDS = 86_400
UNIT_SECONDS = {"date": DAY_SECONDS, "time": 1}  # by the kind of column
UNITS = {"date": "days since 1970", "time": "seconds since 1970"}
SERIAL = "serial"  # a spreadsheet's days since 30 December 1899
MIDNIGHT = r"(?i)[T ](?:00?:00(?::00(?:[.,]0+)?)?(?: ?(?:Z|UTC|[-+][:\d]+))?|12:00(?::00)? ?AM)\s*$"
_SERIAL, _SERIAL_OF_1970 = r"\d{5}(\.\d+)?", 25_569
_LAST_SHORT_YEAR = 2049
_COMPACT = {8: ("%Y%m%d", "%d%m%Y", "%m%d%Y"), 6: ("%Y%m", "%y%m%d"), 4: ("%Y",)}
_ORDERS = ("%d/%m/%Y", "%m/%d/%Y", "%Y/%m/%d", "%d/%m/%y", "%m/%d/%y", "%y/%m/%d")
_NAMED = (
    *(f"%d{mark}%b{mark}{year}" for mark in (" ", "-", "/", "") for year in ("%Y", "%y")),
    *("%b %d, %Y", "%b %d %Y", "%b %Y", "%b-%Y", "%b-%y", "%a, %d %b %Y", "%A, %b %d, %Y"),
)
_DAYS = (
    *(order.replace("/", mark) for mark in "/.-" for order in _ORDERS),
    *(named.replace("%b", month) for named in _NAMED for month in ("%b", "%B")),
    *("%m/%Y", "%Y/%m"),
)
_CLOCKS = ("%H:%M:%S", "%H:%M", "%H:%M:%S.%f", "%I:%M %p", "%I:%M:%S %p")
_TIMES = ("", *(a + b + c for c in ("", "%z", " %z", " UTC") for a in " T" for b in _CLOCKS))
_MOST_MISFITS = 50  # that are tried with every time of day, before the rest are given up
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")


def formats_for(example: str) -> list[str]:
    """The common spellings that could have written this cell."""
    if re.match(r"\s*\d{4}-\d\d", example) and not example.upper().endswith("M"):
        return [ISO]
    if re.fullmatch(_SERIAL, example):
        return [SERIAL]
    days = _COMPACT.get(len(example), ()) if example.isdigit() else _DAYS
    return [day for day in days if _first_fit(example, [day + time for time in _TIMES])]


def is_date_in_any_spelling(text: str) -> bool:
    """Return whether the text is a real date, unlike 30 February or 0000-00-00."""
    formats = formats_for(text)
    if formats == [ISO]:
        return fits(text[:10], "%Y-%m-%d") or fits(text[:10], "%Y-%d-%m")
    return bool(formats) and not text.isdigit()  # 99999 is more likely a code than a serial day


def fits(text: str, date_format: str) -> bool:
    try:
        datetime.strptime(text.strip(), date_format)
    except (ValueError, re.error):
        return False
    return True


def has_clock(date_format: str) -> bool:
    return re.search("%[HIXTc]", date_format) is not None


def field_order(date_format: str) -> str:
    """`dmy` for %d/%m/%Y and for %d-%b-%y %H:%M."""
    return "".join(re.findall("%([dmbByY])", date_format)).lower().replace("b", "m")


def read_dates(labels: pa.Array, date_format: str) -> Floats:
    """NaN where a label does not fit. A format with no time of day allows any after it."""
    if date_format == ISO:
        for zone in (None, "UTC"):
            try:
                return arrow.floats(labels.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
            except pa.ArrowInvalid:
                continue
    texts = np.array([text.strip() for text in labels.to_pylist()], dtype=object)
    if date_format == ISO:
        return _parse(list(texts), ISO)
    if date_format == SERIAL:
        days = [text if re.fullmatch(_SERIAL, text) else "nan" for text in texts]
        since: Floats = (np.array(days, np.float64) - _SERIAL_OF_1970) * DAY_SECONDS
        return since.round(3)
    spellings = [date_format + time for time in ([""] if has_clock(date_format) else _TIMES)]
    seconds, tried = np.full(len(texts), np.nan), np.zeros(len(texts), dtype=bool)
    for _ in range(_MOST_MISFITS):
        left = np.flatnonzero(np.isnan(seconds) & ~tried)
        if not len(left):
            break
        tried[left[0]] = True
        if spelling := _first_fit(texts[left[0]], spellings):
            spellings.remove(spelling)
            seconds[left] = _parse(list(texts[left]), spelling)
    return seconds


def short_years(seconds: Floats) -> set[int]:
    """The last two digits of the years that occur."""
    return set((_years(seconds[np.isfinite(seconds)]) % 100).tolist())


def first_year(years: Collection[int]) -> int:
    """Where the century begins that two-digit years stand for.

    They are taken as the shortest span that holds them all and ends by 2049. It lies in the middle
    of that century, so that a saved model reads nearby years in the same way.
    """
    ends = sorted(_LAST_SHORT_YEAR - (_LAST_SHORT_YEAR - year) % 100 for year in years)
    spans = [(100 - (following - end), -end) for end, following in pairwise([*ends, ends[0] + 100])]
    length, last = min(spans)[0], -min(spans)[1]
    return last - length - (99 - length) // 2


def in_century(seconds: Floats, first: int) -> Floats:
    """The same dates, moved by whole centuries into the hundred years from `first`."""
    known = np.nan_to_num(seconds)
    months = known.astype("datetime64[s]").astype("datetime64[M]")
    moved = months - 1200 * ((_years(known) - first) // 100)
    shift: Floats = (moved.astype("datetime64[s]") - months) / np.timedelta64(1, "s")
    return seconds + shift


def _years(seconds: Floats) -> Ints:
    return seconds.astype("datetime64[s]").astype("datetime64[Y]").astype(np.int64) + 1970


def spell(seconds: Floats) -> list[str]:
    """ISO labels, all as short as the most exact of them allows."""
    moments = np.round(seconds * 1e6).astype("datetime64[us]")
    unit = "us" if (seconds % 1).any() else "s" if (seconds % DAY_SECONDS).any() else "D"
    return [str(label) for label in moments.astype(f"datetime64[{unit}]")]


def nanoseconds(label: str) -> int:
    """Those past the last whole microsecond, which a double of seconds cannot hold."""
    finer = _NANOSECONDS.search(label)
    return int(finer[1].ljust(3, "0")) if finer else 0


def spell_nanoseconds(seconds: Floats, labels: Sequence[str]) -> list[str]:
    """ISO labels with nine decimals, from the values and the labels that they came from."""
    moments = np.round(np.nan_to_num(seconds) * 1e6).astype("datetime64[us]")
    return [
        "" if gap else f"{moment}{nanoseconds(label):03}"
        for moment, label, gap in zip(moments, labels, np.isnan(seconds), strict=True)
    ]


def _first_fit(text: str, spellings: Sequence[str]) -> str | None:
    return next((spelling for spelling in spellings if fits(text, spelling)), None)


def _parse(texts: list[str], spelling: str) -> Floats:
    import pandas as pd

    moments = pd.to_datetime(texts, format=spelling, errors="coerce", utc=True).as_unit("us")
    since = moments.tz_localize(None).to_numpy() - np.datetime64(0, "us")
    return np.asarray(since / np.timedelta64(1, "s"), dtype=np.float64)
