"""Column sums and ranges, and the rows of totals or means that they give away."""

import math
from collections.abc import Iterable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from regcli.errors import DataError, Place, listed, quoted
from regcli.numeric.arrays import Floats

LAST_ROWS = 3  # that a spreadsheet's summary may take, such as total, mean and SD
_WRITTEN_MEAN = 1e-9  # a spreadsheet exports a mean with ten digits or more
_ROUNDING = 1e-4  # a total of unrounded figures differs a little from that of the printed ones
_LEAST_ROWS = 3  # 1, 2, 3 is no total
_SURE_ROWS = 5  # one column, or fewer rows, can meet a looser test by chance, as 1 to 6 does


class Tally(NamedTuple):
    total: float
    filled: int
    last: list[float]
    low: float
    high: float


Tallies = dict[str, Tally]


def tally(names: Sequence[str], numbers: Floats) -> Tallies:
    if not numbers.size:
        return {}
    totals, counts = numbers.sum(axis=1), np.full(len(names), numbers.shape[1])
    for row in np.flatnonzero(np.isnan(totals)):
        present = numbers[row][~np.isnan(numbers[row])]
        totals[row], counts[row] = present.sum(), len(present)
    lows, highs = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
    arrays = (totals, counts, numbers[:, -LAST_ROWS:], lows, highs)
    figures = map(Tally, *(array.tolist() for array in arrays))
    return dict(zip(names, figures, strict=True))


def combined(tallies: Iterable[Tallies], name: str) -> Tally:
    totals, counts, lasts, lows, highs = zip(
        *(partition[name] for partition in tallies), strict=True
    )
    last = [value for own in lasts[-LAST_ROWS:] for value in own]
    return Tally(
        sum(totals),
        sum(counts),
        last[-LAST_ROWS:],
        float(np.fmin.reduce(lows)),
        float(np.fmax.reduce(highs)),
    )


def summary_rows(
    tallies: Sequence[Tallies], names: Sequence[str], last: Sequence[Place]
) -> tuple[DataError, Place] | None:
    """An error for a row of totals or means, and the first row of the summary that it is in.

    `tallies` are those of one file's partitions, and `last` the places of its last rows.
    """
    column = cache(partial(combined, tallies))  # the first mostly settles it
    for footer in range(1, len(last) + 1):
        for row in range(-footer, 0):
            if kind := _summary_kind(map(column, names), len(names), footer, row):
                named = listed(list(map(quoted, names)))
                message = f"this row is the {kind} of those above in {named}"
                return DataError(message, place=last[row]), last[-footer]
    return None


def _summary_kind(columns: Iterable[Tally], width: int, footer: int, row: int) -> str | None:
    sums, means, values = True, True, []
    for total, filled, last, *_ in columns:
        below = [value for value in last[-footer:] if not math.isnan(value)]
        above, count = total - sum(below), filled - len(below)
        sure = width > 1 and count >= _SURE_ROWS
        if count < _LEAST_ROWS or (footer > 1 and not sure):
            return None
        slack = _printing_error(last[row], count) if sure else 0
        sums &= math.isclose(last[row], above, rel_tol=_ROUNDING, abs_tol=slack)
        means &= sure and _is_mean(last[row], above / count, last)
        if not (sums or means):
            return None
        values.append(last[row])
    if sums and any(values):
        return "sum"
    # A design's centre point is a mean too, but a round one.
    return "mean" if means and any(v != round(v, 1) for v in values) else None


def _is_mean(value: float, mean: float, last: Sequence[float]) -> bool:
    """Beside a large offset every value is near the mean, so it must be nearer than the others."""
    farthest = max((abs(other - mean) for other in last if not math.isnan(other)), default=0)
    return abs(value - mean) <= min(_WRITTEN_MEAN * abs(mean), _ROUNDING * farthest)


def _printing_error(total: float, count: int) -> float:
    """How far rounding each figure to the total's decimals may move their sum; 1% at most."""
    decimals = next((n for n in range(1, 4) if round(total, n) == total), None)
    return min(math.sqrt(count) * 10.0**-decimals, abs(total) / 100) if decimals else 0
