"""What the rows are sorted by, which decides what correlated residuals mean.

Consecutive residuals are alike in a time series. They are also alike if the rows are sorted by the
response, by a predictor whose curve the model misses, or by a group. Each case has its own remedy.
Only the columns that the fit has read can be examined. Of the others, only the names are known.
"""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.passes import run_pass
from regcli.design.rows import UsedRows
from regcli.formula.syntax import is_derived_name
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import ColumnMoments
from regcli.sources.cells.dates import UNIT_SECONDS

# The words that mark a column as a time. Seasons start again even within one time series.
_TIME_WORDS = {"year", "yr", "date", "time", "timestamp", "datetime", "period", "trend", "days"}
_SEASON_WORDS = {"quarter", "qtr", "month", "week", "weekday", "day", "hour", "season"}

# In most time series, some variable has at least this correlation with its previous value.
_MIN_SERIAL_CORRELATION = 0.8

_Reader = Callable[[UsedRows], Floats]


class Steps(NamedTuple):
    """How often a column rises, falls and stays the same from one row to the next."""

    rises: int
    falls: int
    ties: int

    @property
    def changes(self) -> int:
        return self.rises + self.falls

    @property
    def reversals(self) -> int:
        """The number of steps against the column's usual direction."""
        return min(self.rises, self.falls)

    @property
    def is_sorted(self) -> bool:
        return self.changes > 0 and self.reversals == 0

    @property
    def is_nearly_sorted(self) -> bool:
        """Whether the column is sorted in a few long stretches, or with a few exceptions."""
        return self.changes > 0 and self.reversals <= self.changes / 20

    @property
    def has_runs(self) -> bool:
        """Whether most rows have the same value as the row before them."""
        return self.ties > self.changes


class RowOrder(NamedTuple):
    """The order of one group's rows."""

    response: Steps
    columns: Mapping[str, Steps]  # the predictors, dates, clusters and units of a panel
    sorted_predictor: str | None  # a numeric predictor that is not a time
    grouping: str | None  # a categorical predictor, each of whose levels has consecutive rows
    sorted_time: str | None  # a time that puts the rows in one series
    restarting_time: str | None  # a time that starts again, as it does for each unit of a panel
    has_unsorted_dates: bool  # Newey-West standard errors then need --time.
    has_smooth_predictor: bool  # One moves in small steps, although the rows are not sorted by it.


def looks_like_time(name: str) -> bool:
    """Return whether a column's name suggests a time, as `year`, `sale_date` and `t` do."""
    return name == "t" or not (_TIME_WORDS | _SEASON_WORDS).isdisjoint(words_of(name))


def words_of(name: str) -> list[str]:
    """Split a column's name into its words, in lower case."""
    return [word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", name)]


def _is_season(name: str) -> bool:
    return not _SEASON_WORDS.isdisjoint(words_of(name))


class RowOrders:
    """Finds the order of every group's rows, in one pass over the data."""

    def __init__(self, fit: Fit) -> None:
        frame = fit.frame
        table = frame.table
        formula = fit.design.formula

        self._factors = {}
        self._numeric_predictors = []
        for variable in formula.variables:
            if variable.is_factor and variable.column:
                self._factors[variable.column] = fit.design.factors[variable.key]
            elif not variable.is_factor:
                self._numeric_predictors += [
                    name
                    for name in variable.column_names
                    if name in table.columns and name not in table.text_columns
                ]
        columns = table.categorical_columns | table.columns
        self._dates = [name for name, column in columns.items() if column.kind in UNIT_SECONDS]

        readers: dict[str, _Reader] = {}
        panel = [frame.options.panel] if frame.options.panel else []
        for name in (*self._factors, *self._dates, *panel, *frame.options.cluster):
            if name in table.levels:
                readers[name] = partial(_codes, name)
        for name, parts in zip(frame.options.cluster, frame.request.cluster_ways, strict=True):
            if len(parts) > 1:
                readers[name] = partial(_codes, frame.row_filter.groups.key_within(parts))
        for name in (*self._numeric_predictors, *self._dates):
            if name in table.columns:
                readers[name] = partial(_values, name)

        self._names = list(readers)
        self._counts = _StepCounts(frame.n_groups, [fit.design.response, *readers.values()])
        run_pass(table, frame.row_filter, [self._counts], "Checking the order")

    def of_group(self, group: int) -> RowOrder:
        """Describe the order of one group's rows."""
        response, *others = (Steps(*counts) for counts in self._counts.totals[group].tolist())
        columns = dict(zip(self._names, others, strict=True))
        predictors = [
            name
            for name in (*self._dates, *self._numeric_predictors, *self._factors)
            if name in columns and not is_derived_name(name)
        ]
        times = {
            name: columns[name]
            for name in predictors
            if name in self._dates or looks_like_time(name)
        }
        sorted_predictors = [
            name
            for name in predictors
            if name not in self._factors and columns[name].is_sorted and columns[name].changes > 1
        ]
        return RowOrder(
            response=response,
            columns=columns,
            sorted_predictor=next((name for name in sorted_predictors if name not in times), None),
            grouping=self._finest_grouping(columns, group),
            sorted_time=_sorted_time(times),
            restarting_time=_restarting_time(times),
            has_unsorted_dates=any(times[name].reversals for name in self._dates if name in times),
            has_smooth_predictor=self._has_smooth_predictor(columns, group),
        )

    def _has_smooth_predictor(self, columns: Mapping[str, Steps], group: int) -> bool:
        correlations = self._counts.serial_correlations(group)[1:]
        for name, correlation in zip(self._names, correlations, strict=True):
            steps = columns[name]
            # Sorting makes any column smooth, and so does grouping, which leaves many ties.
            is_candidate = steps.reversals > 0 and steps.ties <= steps.changes / 4
            is_smooth = is_candidate and correlation >= _MIN_SERIAL_CORRELATION
            if is_smooth and name in self._numeric_predictors:
                return True
        return False

    def _finest_grouping(self, columns: Mapping[str, Steps], group: int) -> str | None:
        groupings = [
            name
            for name, factor in self._factors.items()
            if columns[name].has_runs and 0 < columns[name].changes < factor.present[group].sum()
        ]
        return max(groupings, key=lambda name: columns[name].changes, default=None)


def _sorted_time(times: Mapping[str, Steps]) -> str | None:
    """Return a time that is sorted and seldom repeats, or repeats only while a season advances."""
    has_season = any(steps.ties == 0 for name, steps in times.items() if _is_season(name))
    for name, steps in times.items():
        if steps.is_sorted and (has_season or not steps.has_runs):
            return name
    return None


def _restarting_time(times: Mapping[str, Steps]) -> str | None:
    for name, steps in times.items():
        # In shuffled rows, about half of the changes would be reversals.
        if 0 < steps.reversals <= steps.changes / 3 and not _is_season(name):
            return name
    return None


def _values(name: str, rows: UsedRows) -> Floats:
    return rows.values(name)


def _codes(name: str, rows: UsedRows) -> Floats:
    # Levels are sorted, so their codes rise and fall as their values do.
    return rows.codes(name).astype(np.float64)


class _BlockSteps(NamedTuple):
    """The steps between a block's rows, and its end values, which link it to other blocks."""

    groups: Ints
    counts: Ints  # (group, column, field of `Steps`)
    first: Floats  # (group, column)
    last: Floats
    squared_steps: Floats
    moments: ColumnMoments


class _StepCounts:
    """Accumulates the `Steps` of some columns, including the steps between two blocks."""

    def __init__(self, n_groups: int, readers: list[_Reader]) -> None:
        self.measure = partial(_block_steps, readers)
        self.totals = np.zeros((n_groups, len(readers), len(Steps._fields)), dtype=np.intp)
        self._last = np.full((n_groups, len(readers)), np.nan)
        self._squared_steps = np.zeros(self._last.shape)
        self._moments = ColumnMoments.empty(n_groups, len(readers))

    def add(self, part: _BlockSteps) -> None:
        between_blocks = part.first - self._last[part.groups]
        self.totals[part.groups] += part.counts + _classify(between_blocks)
        self._squared_steps[part.groups] += part.squared_steps + np.nan_to_num(between_blocks) ** 2
        self._moments.add(part.groups, part.moments)
        self._last[part.groups] = part.last

    def serial_correlations(self, group: int) -> Floats:
        """Return each column's correlation with its previous value, from von Neumann's ratio."""
        ratios: Floats = self._squared_steps[group] / self._moments.squares[group]
        return 1 - ratios / 2


def _block_steps(readers: list[_Reader], rows: UsedRows) -> _BlockSteps:
    segments = rows.segments
    values = np.stack([read(rows) for read in readers], axis=1)
    differences = np.diff(values, axis=0, prepend=np.nan)
    differences[segments.starts] = np.nan
    counts = np.add.reduceat(_classify(differences), segments.starts, dtype=np.intp)
    return _BlockSteps(
        segments.ids,
        counts,
        first=values[segments.starts],
        last=values[segments.ends - 1],
        squared_steps=np.add.reduceat(np.nan_to_num(differences) ** 2, segments.starts),
        moments=ColumnMoments.of(values.T, segments),
    )


def _classify(differences: Floats) -> Ints:
    """Flag each difference as a rise, a fall or a tie, on a new last axis. NaN is none of them."""
    return np.stack([differences > 0, differences < 0, differences == 0], axis=-1).astype(np.int8)
