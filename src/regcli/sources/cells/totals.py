"""Detect a row of totals or means at the top or the bottom of a table.

Such a row would be fitted as an observation, and would dominate the fit. The search needs no pass
of its own, because it uses only a small tally of each column that is made during parsing.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats

# The most rows that a spreadsheet's summary may take, such as total, mean and SD.
MAX_SUMMARY_ROWS = 3

# The kinds of summary row, in the words of the error message.
_SUM = "the sum"
_MEAN = "the mean"
HALF_THE_SUM = "half the sum"  # as a grand total is among subtotals, or if it comes twice

# Relative tolerances.
_MEAN_TOLERANCE = 1e-9  # a spreadsheet exports a mean with ten digits or more
_SUM_TOLERANCE = 1e-4  # the total of unrounded values differs a little from that of printed ones
_SINGLE_COLUMN_TOLERANCE = 1e-6
_DILUTION_TOLERANCE = 0.1  # for a series in which each value is half the one before

_MIN_ROWS = 3  # of data; in 1, 2, 3 the last value is not a total
_MIN_ROWS_FOR_LOOSE_TESTS = 5  # fewer rows, or one column such as 1 to 6, can pass them by chance
_MIN_DILUTION_ROWS = 7  # the first of fewer values is not within 1% of the sum of the others
_MAX_CHANCE_INTEGER = 9  # integers up to this size often equal a sum by chance


class Tally(NamedTuple):
    """The sum, count and range of a column's values, with its first and last rows.

    This is not a `numeric.segments.ColumnMoments`, because every block is tallied as it is parsed.
    Moments overwrite their input, so they would add a copy of the block, and three sweeps over it
    for a sum of squares that is not needed here. They also lack the first and last rows, and give
    the sum only as weight × mean, which is rounded twice more.
    """

    total: float
    n_present: int  # the number of values that are not missing
    low: float
    high: float
    first: list[float]  # up to MAX_SUMMARY_ROWS values, with NaN for a missing one
    last: list[float]

    def reversed(self) -> "Tally":
        """Return the tally of the same rows in the opposite order."""
        return self._replace(first=self.last[::-1], last=self.first[::-1])


Tallies = dict[str, Tally]  # of one partition, by column name


class SummaryRow(NamedTuple):
    """A row of totals or means. Rows are counted from the nearer end of the input, from 1."""

    kind: str  # such as "the sum"
    columns: Sequence[str]  # in which it was recognized
    row: int
    n_summary_rows: int  # the number of rows that the whole summary takes


def tally_columns(names: Sequence[str], numbers: Floats) -> Tallies:
    """Return the tally of each column of a block. `numbers` has the shape (columns, rows)."""
    if not numbers.size:
        return {}
    totals = numbers.sum(axis=1)
    counts = np.full(len(names), numbers.shape[1])
    for index in np.flatnonzero(np.isnan(totals)):
        present = numbers[index][~np.isnan(numbers[index])]
        totals[index] = present.sum()
        counts[index] = len(present)

    tallies = map(
        Tally,
        totals.tolist(),
        counts.tolist(),
        np.fmin.reduce(numbers, axis=1).tolist(),
        np.fmax.reduce(numbers, axis=1).tolist(),
        numbers[:, :MAX_SUMMARY_ROWS].tolist(),
        numbers[:, -MAX_SUMMARY_ROWS:].tolist(),
    )
    return dict(zip(names, tallies, strict=True))


def combine_tallies(tallies: Iterable[Tallies], name: str) -> Tally:
    """Return the tally of a whole column, from the tallies of its partitions in row order."""
    parts = [partition[name] for partition in tallies]
    if len(parts) == 1:
        return parts[0]
    # A partition may have a single row, so the rows at either end can come from several.
    first: list[float] = []
    for part in parts[:MAX_SUMMARY_ROWS]:
        first += part.first
    last: list[float] = []
    for part in parts[-MAX_SUMMARY_ROWS:]:
        last += part.last
    return Tally(
        total=sum(part.total for part in parts),
        n_present=sum(part.n_present for part in parts),
        low=float(np.fmin.reduce([part.low for part in parts])),
        high=float(np.fmax.reduce([part.high for part in parts])),
        first=first[:MAX_SUMMARY_ROWS],
        last=last[-MAX_SUMMARY_ROWS:],
    )


def find_summary_row(
    tallies: Sequence[Tallies], names: Sequence[str], at_top: bool
) -> SummaryRow | None:
    """Look for a row of totals or means at one end of an input, from its partitions' tallies."""
    if not names:
        return None

    # The first column usually rules a summary out, so the others are combined only on demand.
    @cache
    def tally_of(name: str) -> Tally:
        """Return a tally whose last rows are those at the end in question."""
        column = combine_tallies(tallies, name)
        return column.reversed() if at_top else column

    summary = _find_summary_in_all_columns(tally_of, names, at_top)
    if summary is None:
        summary = _find_exact_total(tally_of, names)
    return summary


def _find_summary_in_all_columns(
    tally_of: Callable[[str], Tally], names: Sequence[str], at_top: bool
) -> SummaryRow | None:
    """Look among the last rows for one that is the sum, or the mean, in every column."""
    max_rows = len(tally_of(names[0]).last)
    for n_summary_rows in range(1, max_rows + 1):
        for row in range(n_summary_rows, 0, -1):
            kind = _summary_kind(map(tally_of, names), len(names), n_summary_rows, row)
            if kind == _SUM and _may_be_chance(list(map(tally_of, names)), row, at_top):
                continue
            if kind:
                return SummaryRow(kind, names, row, n_summary_rows)
    return None


def _find_exact_total(tally_of: Callable[[str], Tally], names: Sequence[str]) -> SummaryRow | None:
    """Test the very last row more strictly, for a total in some columns or one among subtotals.

    Rates and averages have no total, so a single column may have to give the row away.
    """
    if any(math.isnan(tally_of(name).last[-1]) for name in names):
        return None
    summed = [name for name in names if _is_exact_share(tally_of(name), 1)]
    if summed:
        return SummaryRow(_SUM, summed, row=1, n_summary_rows=1)
    if len(names) > 1 and all(_is_exact_share(tally_of(name), 0.5) for name in names):
        return SummaryRow(HALF_THE_SUM, names, row=1, n_summary_rows=1)
    return None


def _summary_kind(
    columns: Iterable[Tally], n_columns: int, n_summary_rows: int, row: int
) -> str | None:
    """Return whether a row is the sum or the mean of the data in every column, or else None.

    The data is everything but the last `n_summary_rows` rows. `row` counts from the end, from 1.
    """
    all_sums = True
    all_means = True
    values = []
    for column in columns:
        summary_values = [value for value in column.last[-n_summary_rows:] if not math.isnan(value)]
        data_total = column.total - sum(summary_values)
        n_data_rows = column.n_present - len(summary_values)
        allows_loose_tests = n_columns > 1 and n_data_rows >= _MIN_ROWS_FOR_LOOSE_TESTS
        if n_data_rows < _MIN_ROWS or (n_summary_rows > 1 and not allows_loose_tests):
            return None

        value = column.last[-row]
        slack = _printing_error(value, n_data_rows) if allows_loose_tests else 0
        all_sums &= math.isclose(value, data_total, rel_tol=_SUM_TOLERANCE, abs_tol=slack)
        all_means &= allows_loose_tests and _is_mean(value, data_total / n_data_rows, column.last)
        if not all_sums and not all_means:
            return None
        values.append(value)

    if all_sums and any(values):
        return _SUM
    # The centre point of an experimental design is a mean too, but it is a round number.
    if all_means and any(value != round(value, 1) for value in values):
        return _MEAN
    return None


def _printing_error(total: float, n_rows: int) -> float:
    """Return how far a sum may move if each value is rounded to the decimals of the total.

    That is √n units of the last decimal, but at most 1% of the total.
    """
    for decimals in (1, 2, 3):
        if round(total, decimals) == total:
            return min(math.sqrt(n_rows) * 10.0**-decimals, abs(total) / 100)
    return 0


def _is_mean(value: float, mean: float, last_values: Sequence[float]) -> bool:
    """Return whether a value equals the mean, to the digits that a spreadsheet exports.

    With a large offset every value is near the mean, so it must also be far nearer than the others.
    """
    distances = [abs(other - mean) for other in last_values if not math.isnan(other)]
    farthest = max(distances, default=0)
    return abs(value - mean) <= min(_MEAN_TOLERANCE * abs(mean), _SUM_TOLERANCE * farthest)


def _is_exact_share(column: Tally, share: float) -> bool:
    """Return whether the last value is, beyond doubt, that share of the sum of the others."""
    value = column.last[-1]
    if column.n_present <= _MIN_ROWS_FOR_LOOSE_TESTS or column.low < 0:
        return False
    if not _has_significant_digits(value, 3):
        return False
    sum_of_others = column.total - value
    matches = math.isclose(value, share * sum_of_others, rel_tol=_SINGLE_COLUMN_TOLERANCE)
    return matches and _is_unlikely_sum(column, row=1, min_digits=4)


def _may_be_chance(columns: Sequence[Tally], row: int, at_top: bool) -> bool:
    """Return whether a row of data could well equal the sum of the others."""
    if all(column.last[-row] in (-1, 0, 1) for column in columns):  # dummies, or a coded design
        return True
    if not at_top:
        return False
    # Data that is sorted by size starts with its largest row, so the top takes more evidence.
    min_digits = 3 if len(columns) > 1 else 4
    return not any(_is_unlikely_sum(column, row, min_digits) for column in columns)


def _is_unlikely_sum(column: Tally, row: int, min_digits: int) -> bool:
    """Return whether a value is unlikely to equal the sum of the others by chance or by design.

    Small integers often do, and so does the strongest sample of a twofold dilution series. In a
    column with both signs, the value must have `min_digits` significant digits.
    """
    value = column.last[-row]
    doubles_each_row = all(
        math.isclose(2 * earlier, later, rel_tol=_DILUTION_TOLERANCE)
        for earlier, later in pairwise(column.last)
    )
    if doubles_each_row and column.n_present >= _MIN_DILUTION_ROWS:
        return False
    if column.low >= 0 or column.high <= 0:
        return abs(value) > _MAX_CHANCE_INTEGER or not value.is_integer()
    return _has_significant_digits(value, min_digits)


def _has_significant_digits(value: float, count: int) -> bool:
    """Return whether a value has at least so many significant digits."""
    return float(f"{value:.{count - 1}g}") != value
