"""Date spellings to seconds since 1970, in UTC."""

import re
from collections.abc import Sequence
from datetime import datetime

import numpy as np
import pyarrow as pa

from regcli.numeric import arrow
from regcli.numeric.arrays import Floats

ISO = "ISO8601"
DAY_SECONDS = 86_400
UNIT_SECONDS = {"date": DAY_SECONDS, "time": 1}  # by the kind of column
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
_NANOSECONDS = re.compile(r":\d\d[.,]\d{6}(\d{1,3})")
# strptime reads the years 50 to 68 as 2050 to 2068, which is seldom what they mean.
_LATEST_SHORT_YEAR = 80 * 365.25 * DAY_SECONDS


def formats_for(example: str) -> list[str]:
    """The common spellings that could have written this cell."""
    if re.match(r"\s*\d{4}-\d\d", example) and not example.upper().endswith("M"):
        return [ISO]
    return [day for day in _DAYS if _first_fit(example, [day + time for time in _TIMES])]


def fits(text: str, date_format: str) -> bool:
    try:
        datetime.strptime(text.strip(), date_format)
    except (ValueError, re.error):
        return False
    return True


def has_clock(date_format: str) -> bool:
    return re.search("%[HIXTc]", date_format) is not None


def read_dates(labels: pa.Array, date_format: str, stated: bool = False) -> Floats:
    """NaN where a label does not fit. A format that we chose allows any time of day after it."""
    if date_format == ISO:
        for zone in (None, "UTC"):
            try:
                return arrow.floats(labels.cast(pa.timestamp("us", zone)).cast(pa.int64())) / 1e6
            except pa.ArrowInvalid:
                continue
    texts = np.array([text.strip() for text in labels.to_pylist()], dtype=object)
    if date_format == ISO:
        return _parse(list(texts), ISO)
    spellings = [date_format] if stated else [date_format + time for time in _TIMES]
    seconds = np.full(len(texts), np.nan)
    while len(left := np.flatnonzero(np.isnan(seconds))):
        spelling = _first_fit(texts[left[0]], spellings)
        if spelling is None:
            break
        spellings.remove(spelling)
        seconds[left] = _parse(list(texts[left]), spelling)
    if "%y" in date_format and not stated:
        seconds[seconds > _LATEST_SHORT_YEAR] = np.nan
    return seconds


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
