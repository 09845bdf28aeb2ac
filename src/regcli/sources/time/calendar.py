"""The parts of a date."""

import re
from collections.abc import Sequence

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.sources.cells.dates import DAY_SECONDS

_FIRST_MONDAY = 4  # in days since 1970
_QUARTER = (
    r"(?i)(?P<year>\d{4})[- :./]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[- :./]?(?P<last>\d{4})"
)


def months(seconds: Floats) -> Floats:
    """Since January 1970."""
    days = np.nan_to_num(seconds // DAY_SECONDS).astype("datetime64[D]")
    return np.where(np.isnan(seconds), np.nan, days.astype("datetime64[M]").astype(np.int64))


def weekdays(seconds: Floats) -> Floats:
    """Since a Monday, with no Saturdays or Sundays counted. Those are NaN."""
    weeks, day = np.divmod(seconds // DAY_SECONDS - _FIRST_MONDAY, 7)
    return np.where(day < 5, 5 * weeks + day, np.nan)


def date_part(part: str, seconds: Floats) -> Floats:
    """Months and weekdays count from 1, and Monday is the first, as in ISO 8601."""
    match part:
        case "year":
            return months(seconds) // 12 + 1970
        case "month":
            return months(seconds) % 12 + 1
        case "weekday":
            return (seconds // DAY_SECONDS - _FIRST_MONDAY) % 7 + 1
    return seconds // 3600 % 24


def compact_dates(numbers: Floats) -> Floats | None:
    """As seconds, if all are such as 202403, or all such as 20240331."""
    known = numbers[~np.isnan(numbers)]
    if not len(known) or (known % 1).any():
        return None
    dated = np.nan_to_num(numbers, nan=known[0])
    if known.max() < 1e6:
        dated = 100 * dated + 1
    year, month, day = dated // 10_000, dated // 100 % 100, dated % 100
    if not ((year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12)).all():
        return None
    month_number = 12 * (year - 1970) + month - 1
    seconds = _month_starts(month_number) + (day - 1) * DAY_SECONDS
    exist = (months(seconds) == month_number).all()
    return np.where(np.isnan(numbers), np.nan, seconds) if exist else None


def quarter_starts(labels: Sequence[str]) -> Floats:
    """As seconds, from such as 2024Q1 or Q1 2024. NaN for any other label."""
    starts = np.full(len(labels), np.nan)
    for number, label in enumerate(labels):
        if match := re.fullmatch(_QUARTER, label):
            year, quarter = match["year"] or match["last"], match["quarter"] or match["first"]
            starts[number] = 12 * (int(year) - 1970) + 3 * (int(quarter) - 1)
    return np.where(np.isnan(starts), np.nan, _month_starts(np.nan_to_num(starts)))


def _month_starts(months: Floats) -> Floats:
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)
