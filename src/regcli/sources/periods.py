"""The time axis of a time series or a panel, and the calendar arithmetic behind it.

Dates are seconds since 1970-01-01, with NaN for a missing value. A unit is one individual of a
panel, such as a firm. The period is the step in time from one of a unit's rows to the next.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from regcli.numeric.arrays import CACHED_ROWS, Bools, Floats, Ints, distinct
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_INTEGER_LIMIT

_EPOCH_YEAR = 1970
_FIRST_MONDAY = 4  # in days since 1970-01-01
_QUARTER_LABEL = (
    r"(?i)(?P<year>\d{4})[- :./]?Q(?P<quarter>[1-4])"
    r"|Q(?P<leading_quarter>[1-4])[- :./]?(?P<trailing_year>\d{4})"
)

# An interval may be off by this fraction of a period, because clocks drift and twelfths of a year
# are rounded.
_STEP_TOLERANCE = 0.1

# A period is accepted only if at least this share of the intervals between rows is one period long.
# The bar is lower if every interval is an exact multiple of the period.
_MIN_SHARE_IF_EXACT = 0.05
_MIN_SHARE_IF_APPROXIMATE = 0.5

# The names of longer spans on each scale, and their lengths, in increasing order.
_LONGER_SPANS = {
    "second": {"minute": 60, "hour": 3600, "day": 86_400, "week": 604_800},
    "month": {"quarter": 3, "year": 12},
}


class Period(NamedTuple):
    """The step in time between consecutive rows, such as 3 on the scale of months."""

    scale: str  # number, second, weekday, month or row
    step: float

    def __str__(self) -> str:
        """Describe the period in the longest span that divides it, as in "2 weeks"."""
        if self.scale == "number":
            return f"{self.step:.6g}"
        count = self.step
        span = self.scale
        for name, length in _LONGER_SPANS.get(self.scale, {}).items():
            if self.step % length == 0:
                count = self.step / length
                span = name
        plural = "" if count == 1 else "s"
        return f"{count:.6g} {span}{plural}"

    def count_between(self, times: Floats) -> Floats:
        """Return the number of periods from each time to the next, with shape (len(times) - 1,).

        The result is NaN where that is not close to a positive integer.
        """
        if self == EACH_ROW:
            return np.ones_like(times[1:])
        return self.count_in(np.diff(_TO_SCALE[self.scale](times)))

    def count_in(self, intervals: Floats) -> Floats:
        """Return the number of periods in intervals on this scale, or NaN if it is irregular."""
        n_periods = intervals / self.step
        rounded = np.round(n_periods)
        is_regular = (np.abs(n_periods - rounded) <= _STEP_TOLERANCE) & (rounded > 0)
        return np.where(is_regular, rounded, np.nan)


EACH_ROW = Period("row", 1)  # With --period row, each row is one period after the previous row.


class Clock(NamedTuple):
    """How time is counted. A saved model stores this, because a few new rows may not reveal it."""

    units: tuple[str, ...]  # the columns that identify a unit
    period: Period | None  # None if the times only give an order


@dataclass
class Timeline:
    """The order in time of a table's rows.

    A table may have very many rows, so this keeps few bytes for each. `order` and `ticks` spell
    the timeline out, for the code that needs it whole.
    """

    clock: Clock
    # The rows that have a time and a unit, sorted by unit and then by time. None stands for all
    # the rows as they are.
    sorted_rows: Ints | None
    steps: Ints  # the periods since the previous row: 0 for the first, and many between units
    max_unit_rows: int  # the largest number of rows in any unit
    n_irregular_steps: int  # the rows that are not one period after their unit's previous row

    @cached_property
    def order(self) -> Ints:
        """The rows that have a time and a unit, sorted by unit and then by time."""
        return np.arange(len(self.steps)) if self.sorted_rows is None else self.sorted_rows

    @cached_property
    def ticks(self) -> Ints:
        """A running count of periods for the rows in `order`."""
        return self.steps.cumsum(dtype=np.int64)

    def lagged_rows(self, periods: int, n_rows: int) -> Ints:
        """Return, for each row, the row of the same unit that is `periods` earlier, or -1."""
        earlier_rows = np.full(n_rows, -1, index_type(n_rows))
        # Every step is at least one period, so the row that is sought is at most this far away.
        reach = abs(periods)
        for chunk in chunks(len(self.steps)):
            window = slice(max(chunk.start - reach, 0), chunk.stop + reach)
            ticks = self.steps[window].cumsum(dtype=np.int64)
            if self.sorted_rows is None:
                rows = window.start + np.arange(len(ticks))
            else:
                rows = self.sorted_rows[window]
            inside = slice(chunk.start - window.start, chunk.stop - window.start)
            earlier_ticks = ticks[inside] - periods
            positions = np.searchsorted(ticks, earlier_ticks).clip(max=len(ticks) - 1)
            exists = ticks[positions] == earlier_ticks
            earlier_rows[rows[inside]] = np.where(exists, rows[positions], -1)
        return earlier_rows


def index_type(n_rows: int) -> type[np.signedinteger[Any]]:
    """Return the narrowest type that serves for the indices of this many rows."""
    return np.int32 if n_rows < 2**31 else np.int64


def chunks(size: int) -> Iterator[slice]:
    """Divide a range into pieces, so that the temporary arrays of a computation stay small."""
    return (slice(start, min(start + CACHED_ROWS, size)) for start in range(0, size, CACHED_ROWS))


def find_period(times: Floats, same_unit: Bools, are_dates: bool) -> Period | None:
    """Infer the period of some times, or return None if they are not evenly spaced.

    `times` are sorted by unit and then by time. `same_unit[i]` says whether times i and i + 1
    belong to the same unit. Dates are tried in seconds, business days and months, and the scale on
    which the most rows are one period apart wins.
    """
    if not same_unit.any():
        return Period("second", DAY_SECONDS) if are_dates else Period("number", 1)

    scales = ("second", "weekday", "month") if are_dates else ("number",)
    best_period = None
    best_share = 0.0
    for scale in scales:
        tally = _tally_intervals(times, same_unit, scale)
        if tally is None:
            continue
        intervals, counts = tally
        resolution = DAY_SECONDS if scale == "second" else 1
        if (intervals % resolution == 0).all() and intervals.max() < EXACT_INTEGER_LIMIT:
            step = float(np.gcd.reduce(intervals.astype(np.int64)))
            min_share = _MIN_SHARE_IF_EXACT
        else:
            step = _typical_interval(np.repeat(intervals, counts))
            min_share = _MIN_SHARE_IF_APPROXIMATE

        period = Period(scale, step)
        share = float(counts[period.count_in(intervals) == 1].sum() / counts.sum())
        if share >= min_share and share > best_share:
            best_period = period
            best_share = share
    return best_period


def _tally_intervals(times: Floats, same_unit: Bools, scale: str) -> tuple[Floats, Ints] | None:
    """Return the intervals within units and how often each occurs, or None unless all are positive.

    An interval may be listed more than once.
    """
    tallies = []
    for chunk in chunks(len(same_unit)):
        on_scale = _TO_SCALE[scale](times[chunk.start : chunk.stop + 1])
        intervals = np.diff(on_scale)[same_unit[chunk]]
        if not (intervals > 0).all():
            return None
        tallies.append(np.unique(intervals, return_counts=True))
    intervals, counts = map(np.concatenate, zip(*tallies, strict=True))
    return intervals, counts


def _typical_interval(intervals: Floats) -> float:
    """Return the median of the intervals that are close to the lower quartile.

    Neither missing periods nor a few extra rows move the lower quartile.
    """
    quartile = np.quantile(intervals, 0.25, method="lower")
    is_close = np.abs(intervals - quartile) <= _STEP_TOLERANCE * quartile
    return float(np.median(intervals[is_close]))


def date_part(part: str, seconds: Floats) -> Floats:
    """Return the year, month, weekday or hour of each date.

    Months and weekdays count from 1. Monday is the first weekday, as in ISO 8601.
    """
    if part == "year":
        return _months_since_epoch(seconds) // 12 + _EPOCH_YEAR
    if part == "month":
        return _months_since_epoch(seconds) % 12 + 1
    if part == "weekday":
        return (seconds // DAY_SECONDS - _FIRST_MONDAY) % 7 + 1
    return seconds // 3600 % 24


def compact_dates(numbers: Floats) -> Floats | None:
    """Convert numbers that are all YYYYMM or all YYYYMMDD to dates, or else return None."""
    lowest = np.fmin.reduce(numbers, initial=np.inf)
    if not 180_001 <= lowest <= np.fmax.reduce(numbers, initial=0) < 22_000_000:
        return None
    present = distinct(np.concatenate([distinct(numbers[part]) for part in chunks(len(numbers))]))
    present = present[~np.isnan(present)]
    if (present % 1).any():
        return None
    yyyymmdd = 100 * present + 1 if present.max() < 1e6 else present
    year = yyyymmdd // 10_000
    month = yyyymmdd // 100 % 100
    day = yyyymmdd % 100
    if not ((year >= 1800) & (year < 2200) & (month >= 1) & (month <= 12)).all():
        return None

    months = 12 * (year - _EPOCH_YEAR) + month - 1
    seconds = _month_starts(months) + (day - 1) * DAY_SECONDS
    # A day that does not exist, such as 30 February, falls in another month.
    if not (_months_since_epoch(seconds) == months).all():
        return None
    # NaN sorts after every number.
    return np.append(seconds, np.nan)[np.searchsorted(present, numbers)]


def quarter_starts(labels: Sequence[str]) -> Floats:
    """Return the first date of each quarter such as 2024Q1 or Q1 2024, and NaN for other labels."""
    months = np.full(len(labels), np.nan)
    for index, label in enumerate(labels):
        if match := re.fullmatch(_QUARTER_LABEL, label):
            year = int(match["year"] or match["trailing_year"])
            quarter = int(match["quarter"] or match["leading_quarter"])
            months[index] = 12 * (year - _EPOCH_YEAR) + 3 * (quarter - 1)
    return np.where(np.isnan(months), np.nan, _month_starts(np.nan_to_num(months)))


def _months_since_epoch(seconds: Floats) -> Floats:
    """Return the number of whole months from January 1970 to each date."""
    days = np.nan_to_num(seconds // DAY_SECONDS).astype("datetime64[D]")
    months = days.astype("datetime64[M]").astype(np.int64)
    return np.where(np.isnan(seconds), np.nan, months)


def _month_starts(months: Floats) -> Floats:
    """Return the first date of each month, where month 0 is January 1970."""
    return months.astype("datetime64[M]").astype("datetime64[s]").astype(np.float64)


def _business_days(seconds: Floats) -> Floats:
    """Count the days from Monday to Friday since a fixed Monday. A weekend date gives NaN."""
    weeks, day_of_week = np.divmod(seconds // DAY_SECONDS - _FIRST_MONDAY, 7)
    return np.where(day_of_week < 5, 5 * weeks + day_of_week, np.nan)


# For each scale of a period, the function that converts times to that scale.
_TO_SCALE: dict[str, Callable[[Floats], Floats]] = {
    "number": np.asarray,
    "second": np.asarray,
    "weekday": _business_days,
    "month": _months_since_epoch,
}
