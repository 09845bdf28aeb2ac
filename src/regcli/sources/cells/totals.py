"""Column sums and ranges, and the rows of totals or means that they give away."""

import math
from collections.abc import Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats

LAST_ROWS = 3  # that a spreadsheet's summary may take, such as total, mean and SD
_WRITTEN_MEAN = 1e-9  # a spreadsheet exports a mean with ten digits or more
_ROUNDING = 1e-4  # a total of unrounded figures differs a little from that of the printed ones
_LEAST_ROWS = 3  # 1, 2, 3 is no total
_SURE_ROWS = 5  # one column, or fewer rows, can meet a looser test by chance, as 1 to 6 does
_EXACT = 1e-6
_HALVING = 0.1  # the relative tolerance for a series in which each value is half the one before
_SHORTEST_DILUTION = 7  # the first of fewer values is not within 1% of the sum of the others
_LARGEST_CHANCE_COUNT = 9
HALF_THE_SUM = "half the sum"  # as a grand total is among subtotals, or if it comes twice


class Tally(NamedTuple):
    total: float
    filled: int
    last: list[float]
    low: float
    high: float
    first: list[float]

    def reversed(self) -> "Tally":
        """Return the tally of the same rows in the opposite order."""
        return self._replace(first=self.last[::-1], last=self.first[::-1])


Tallies = dict[str, Tally]


def tally(names: Sequence[str], numbers: Floats) -> Tallies:
    if not numbers.size:
        return {}
    totals, counts = numbers.sum(axis=1), np.full(len(names), numbers.shape[1])
    for row in np.flatnonzero(np.isnan(totals)):
        present = numbers[row][~np.isnan(numbers[row])]
        totals[row], counts[row] = present.sum(), len(present)
    lows, highs = np.fmin.reduce(numbers, axis=1), np.fmax.reduce(numbers, axis=1)
    arrays = (totals, counts, numbers[:, -LAST_ROWS:], lows, highs, numbers[:, :LAST_ROWS])
    figures = map(Tally, *(array.tolist() for array in arrays))
    return dict(zip(names, figures, strict=True))


def combined(tallies: Iterable[Tallies], name: str) -> Tally:
    totals, counts, lasts, lows, highs, firsts = zip(
        *(partition[name] for partition in tallies), strict=True
    )
    last = [value for own in lasts[-LAST_ROWS:] for value in own]
    first = [value for values in firsts[:LAST_ROWS] for value in values]
    return Tally(
        sum(totals),
        sum(counts),
        last[-LAST_ROWS:],
        float(np.fmin.reduce(lows)),
        float(np.fmax.reduce(highs)),
        first[:LAST_ROWS],
    )


class SummaryRow(NamedTuple):
    """A row of totals or means. Rows are counted from the nearer end of the input, from 1."""

    kind: str  # such as "the sum"
    columns: Sequence[str]
    row: int
    rows: int  # that the whole summary takes


def find_summary_row(
    tallies: Sequence[Tallies], names: Sequence[str], at_top: bool
) -> SummaryRow | None:
    """Look for a row of totals or means at one end of an input, from its partitions' tallies."""
    if not names:
        return None

    @cache
    def column(name: str) -> Tally:
        """Return a tally whose last rows are those at the end in question."""
        whole = combined(tallies, name)
        return whole.reversed() if at_top else whole

    for rows in range(1, len(column(names[0]).last) + 1):
        for row in range(rows, 0, -1):
            kind = _summary_kind(map(column, names), len(names), rows, -row)
            if kind == "sum" and _may_be_chance(list(map(column, names)), -row, at_top):
                continue
            if kind:
                return SummaryRow(f"the {kind}", names, row, rows)

    # Rates and averages have no total, so one column may have to give the row away.
    if any(math.isnan(column(name).last[-1]) for name in names):
        return None
    if summed := [name for name in names if _is_exact_share(column(name), 1)]:
        return SummaryRow("the sum", summed, 1, 1)
    if len(names) > 1 and all(_is_exact_share(column(name), 0.5) for name in names):
        return SummaryRow(HALF_THE_SUM, names, 1, 1)
    return None


def _may_be_chance(columns: Sequence[Tally], row: int, at_top: bool) -> bool:
    """Return whether a row of data could well equal the sum of the others."""
    if all(column.last[row] in (-1, 0, 1) for column in columns):  # dummies, or a coded design
        return True
    # Data that is sorted by size starts with its largest row, so the top takes more evidence.
    digits = 3 if len(columns) > 1 else 4
    return at_top and not any(_stands_out(column, row, digits) for column in columns)


def _stands_out(column: Tally, row: int, digits: int = 4) -> bool:
    """Return whether a value is unlikely to equal the sum of the others by chance or by design.

    Small whole numbers often do, and so does the strongest sample of a twofold dilution series.
    In a column with both signs, the value must have so many significant `digits`.
    """
    value = column.last[row]
    halves = all(math.isclose(2 * a, b, rel_tol=_HALVING) for a, b in pairwise(column.last))
    if halves and column.filled >= _SHORTEST_DILUTION:
        return False
    if column.low >= 0 or column.high <= 0:
        return abs(value) > _LARGEST_CHANCE_COUNT or not value.is_integer()
    return _has_digits(value, digits)


def _is_exact_share(column: Tally, share: float) -> bool:
    """Return whether the last value is, beyond doubt, that share of the sum of the others."""
    value = column.last[-1]
    if column.filled <= _SURE_ROWS or column.low < 0 or not _has_digits(value, 3):
        return False
    others = column.total - value
    return math.isclose(value, share * others, rel_tol=_EXACT) and _stands_out(column, -1)


def _has_digits(value: float, count: int) -> bool:
    """Return whether a value has at least so many significant digits."""
    return float(f"{value:.{count - 1}g}") != value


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
