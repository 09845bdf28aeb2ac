"""Calendar arithmetic, and the period in which the rows of --time follow each other."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_WHOLE

_FIRST_MONDAY = 4  # in days since 1970
_QUARTER = (
    r"(?i)(?P<year>\d{4})[- :./]?Q(?P<quarter>[1-4])|Q(?P<first>[1-4])[- :./]?(?P<last>\d{4})"
)

_SLACK = 0.1  # of a step: clocks drift, and twelfths of a year are rounded
_FEWEST_EXACT, _FEWEST_ROUGH = 0.05, 0.5  # of neighbouring rows, that are one step apart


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


class Period(NamedTuple):
    scale: str  # number, second, weekday, month or row
    step: float

    def __str__(self) -> str:
        size, scale = self.step, self.scale
        if scale == "number":
            return f"{size:.6g}"
        for name, length in _LONGER.get(scale, {}).items():
            if self.step % length == 0:
                size, scale = self.step / length, name
        return f"{size:.6g} {scale}{'' if size == 1 else 's'}"

    def between(self, times: Floats) -> Floats:
        """The whole periods from each time to the next, or else NaN."""
        if self == EACH_ROW:
            return np.ones_like(times[1:])
        steps = np.diff(_SCALES[self.scale](times)) / self.step
        whole = np.round(steps)
        return np.where((np.abs(steps - whole) <= _SLACK) & (whole > 0), whole, np.nan)


EACH_ROW = Period("row", 1)  # --period row: one period from each row to the next

_SCALES: dict[str, Callable[[Floats], Floats]] = {
    "number": np.asarray,
    "second": np.asarray,
    "weekday": weekdays,
    "month": months,
}
_LONGER = {
    "second": {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800},
    "month": {"quarter": 3, "year": 12},
}


def find_period(times: Floats, same_unit: Bools, are_dates: bool) -> Period | None:
    """From sorted times, in seconds if they are dates. None if they are not evenly spaced."""
    if not same_unit.any():
        return Period("second", DAY_SECONDS) if are_dates else Period("number", 1)
    best, most = None, 0.0
    for scale in ("second", "weekday", "month") if are_dates else ("number",):
        gaps = np.diff(_SCALES[scale](times))[same_unit]
        if not (gaps > 0).all():
            continue
        grain = DAY_SECONDS if scale == "second" else 1
        if (gaps % grain == 0).all() and gaps.max() < EXACT_WHOLE:
            period, fewest = (
                Period(scale, float(np.gcd.reduce(gaps.astype(np.int64)))),
                _FEWEST_EXACT,
            )
        else:
            period, fewest = Period(scale, _usual_gap(gaps)), _FEWEST_ROUGH
        share = float(np.mean(period.between(times)[same_unit] == 1))
        if share >= fewest and share > most:
            best, most = period, share
    return best


def _usual_gap(gaps: Floats) -> float:
    """Near the lower quartile, which neither missing periods nor a few extra rows move."""
    quartile = np.quantile(gaps, 0.25, method="lower")
    return float(np.median(gaps[np.abs(gaps - quartile) <= _SLACK * quartile]))


class Clock(NamedTuple):
    """How time is counted. A saved model keeps it, since a few new rows may not show it."""

    units: tuple[str, ...]  # the columns within whose levels it runs
    period: Period | None  # None for times that are only in an order


class Timeline(NamedTuple):
    clock: Clock
    order: Ints  # of the rows that have a time and a unit: by unit, and then by time
    ticks: Ints  # of those, in that order
    longest: int  # the most rows of any unit
    skips: int  # rows that do not follow the one before them in their unit by one period

    def sources(self, periods: int, rows: int) -> Ints:
        """For each row, the one that is so many periods earlier in its unit, or -1."""
        wanted, found = self.ticks - periods, np.full(rows, -1)
        at = np.searchsorted(self.ticks, wanted).clip(max=len(wanted) - 1)
        found[self.order] = np.where(self.ticks[at] == wanted, self.order[at], -1)
        return found
