"""What one period of --time is: the step in which most rows follow each other."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats
from regcli.sources.cells.dates import DAY_SECONDS
from regcli.sources.cells.spelling import EXACT_WHOLE
from regcli.sources.time import calendar

_SLACK = 0.1  # of a step: clocks drift, and twelfths of a year are rounded
_FEWEST_EXACT, _FEWEST_ROUGH = 0.05, 0.5  # of neighbouring rows, that are one step apart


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
    "weekday": calendar.weekdays,
    "month": calendar.months,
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
