"""Choose round values to mark on an axis.

uniplot's own axes label only the cells that have a round value exactly at their centre, and few do.
"""

from typing import NamedTuple

import numpy as np

from regcli.rounding import format_short, format_with_separators

_MAX_STEP_WITH_TIME = 1e5  # in seconds. Ticks that are further apart show only the date.


class Tick(NamedTuple):
    """A position on an axis, with the text that marks it."""

    value: float
    label: str


def linear_ticks(low: float, high: float, max_ticks: float, date: str | None = None) -> list[Tick]:
    """Return ticks at the multiples of a step, which is 1, 2 or 5 times a power of ten.

    `date` is "date" if the axis counts days since 1970, and "time" if it counts seconds.
    """
    min_step = (high - low) / max_ticks
    power = 10 ** np.floor(np.log10(min_step))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= min_step)
    if date:
        step = max(step, 1)
    values = np.arange(np.ceil(low / step), np.floor(high / step) + 1) * step

    if date == "date":
        labels = np.datetime_as_string(values.astype("datetime64[D]"), "D").tolist()
    elif date:
        moments = values.astype("datetime64[s]")
        labels = np.datetime_as_string(moments, "D" if step > _MAX_STEP_WITH_TIME else "s").tolist()
    else:
        digits = int(np.log10(max(abs(low), abs(high)) / step)) + 1
        labels = [format_short(value, max(digits, 2)) for value in values.tolist()]
    return [Tick(value, label) for value, label in zip(values.tolist(), labels, strict=True)]


def log_ticks(low: float, high: float, max_ticks: float) -> list[Tick]:
    """Return ticks at 1, 2 and 5 times each power of ten, or at fewer values if those do not fit.

    A range that is too narrow to hold three of them gets evenly spaced ticks.
    """
    exponents = np.arange(np.floor(np.log10(low)), np.ceil(np.log10(high)) + 1)
    stride = int(len(exponents) // max_ticks) + 1
    from_dense_to_sparse = [
        np.outer(10**exponents, (1, 2, 5)).ravel(),
        np.outer(10**exponents, (1, 3)).ravel(),
        10 ** exponents[::stride],
    ]
    for candidates in from_dense_to_sparse:
        values = candidates[(candidates >= low) & (candidates <= high)]
        if len(values) <= max_ticks:
            break

    if len(values) < 3 and high < 30 * low:
        return [tick for tick in linear_ticks(low, high, max_ticks) if tick.value > 0]
    return [Tick(value, format_with_separators(value)) for value in values.tolist()]
