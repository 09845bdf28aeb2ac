"""The rows that a forecast works on: the end of each series, and the periods that follow it.

A series is one unit of --panel or one group of --by. Its *origin* is its last row with a response.
Each series gets a *window* of consecutive periods, from the earliest one that a lag reaches to the
last one that is forecast. The windows form a small table, to which the engine adds lags, date parts
and levels as it does to any input. Arrays about the windows have the shape (series, position).
"""

from collections.abc import Collection, Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.timeline import codes_layer, gather_codes, numbers_layer
from regcli.errors import DataError, UsageError, join_words, pluralize
from regcli.execute.executor import Task
from regcli.execute.threads import Threads
from regcli.forecast.times import TimeColumn, short_label, times_after
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.results import group_label
from regcli.sources.level_codes import column_numbers, combination_name
from regcli.sources.periods import Timeline
from regcli.sources.table import Layer, Table

IS_FUTURE = "\0future"  # a hidden column of the windows, which is 1 in the periods to forecast

_AHEAD = Flag("--ahead")
_STAGE = "Forecasting"
_FEWEST_COUNTER_STEPS = 5  # Fewer equal steps may be chance.
_SEASON_LENGTHS = (4, 5, 7, 12, 24)  # quarters, business days, days, months and hours
_PERIODS_IN_YEAR = (4, 12)

Offsets = Mapping[str, Collection[int]]  # for each column, how many periods back it is used


class Cycle(NamedTuple):
    """A calendar column's pattern: every 12 rows the month repeats, and the year rises by 1."""

    length: int
    rise: int


class History(NamedTuple):
    """The rows of the input, as series in time order."""

    table: Table
    timeline: Timeline
    time: TimeColumn
    times: Floats  # by row of the table
    series: Ints  # for each row of the timeline, the number of its series
    origins: Ints  # by series, a position in the timeline; -1 if it has no response
    left_out: Ints = np.zeros(0, np.intp)  # the series that are not to be forecast

    @classmethod
    def of(
        cls, table: Table, timeline: Timeline, time: TimeColumn, times: Floats, observed: Bools
    ) -> "History":
        """Divide a timeline into series. `observed` flags the table's rows with a response."""
        units = timeline.clock.units
        series = np.zeros(len(timeline.order), np.intp)
        if units:
            codes = gather_codes(table, combination_name(units))[timeline.order]
            series[1:] = np.cumsum(np.diff(codes) != 0)
        positions = np.flatnonzero(observed[timeline.order])
        origins = np.full(series.max(initial=-1) + 1, -1)
        np.maximum.at(origins, series[positions], positions)
        return cls(table, timeline, time, times, series, origins)

    def labels(self, series: Ints) -> dict[str, list[str]]:
        """Return the labels of some series, in each column that identifies a series."""
        rows = self.timeline.order[np.searchsorted(self.series, series)]
        return {
            name: self.table.levels[name].labels(gather_codes(self.table, name)[rows])
            for name in self.timeline.clock.units
        }

    def names(self, series: Ints) -> list[str]:
        """Name some series, as in `store = 3`. There are no names if the data is one series."""
        labels = self.labels(series)
        by_series = zip(*labels.values(), strict=True)
        return [group_label(dict(zip(labels, row, strict=True))) for row in by_series]

    def constant_step(self, values: Floats) -> float | None:
        """Return the amount by which a column changes in every period, if there is one."""
        ordered = values[self.timeline.order]
        is_next_period = np.diff(self.timeline.ticks) == 1
        steps = np.diff(ordered)[is_next_period]
        steps = steps[~np.isnan(steps)]
        if len(steps) == 0 or (steps != steps[0]).any():
            return None
        if steps[0] != 0 and len(steps) < _FEWEST_COUNTER_STEPS:
            return None
        return float(steps[0])

    def cycle(self, values: Floats, is_number: bool) -> Cycle | None:
        """Return the pattern of a column that names the season or the year, if it is one."""
        ordered = values[self.timeline.order]
        n_distinct = len(np.unique(ordered[~np.isnan(ordered)]))
        candidates = [Cycle(length, 1) for length in _PERIODS_IN_YEAR if is_number]
        if n_distinct in _SEASON_LENGTHS and self._changes(ordered, 1).all():
            candidates.append(Cycle(n_distinct, 0))
        for cycle in candidates:
            changes = self._changes(ordered, cycle.length)
            if len(changes) >= cycle.length and (changes == cycle.rise).all():
                return cycle
        return None

    def _changes(self, ordered: Floats, distance: int) -> Floats:
        """Return the known changes of a column, in time order, over a number of periods."""
        ticks = self.timeline.ticks
        later = np.searchsorted(ticks, ticks + distance).clip(max=len(ticks) - 1)
        changes = (ordered[later] - ordered)[ticks[later] == ticks + distance]
        known: Floats = changes[~np.isnan(changes)]
        return known


class Windows(NamedTuple):
    """The columns of the input in each series' window, with what can be continued filled in."""

    history: History
    series: Ints  # the series that have a window
    n_past: int  # the positions up to and including the origin
    ahead: int
    times: Floats
    has_row: Bools  # whether the input has a row for the period
    numbers: dict[str, Floats]
    codes: dict[str, Ints]
    counters: dict[str, float]  # the step of each column that counts the periods
    cycles: dict[str, Cycle]  # the columns of the calendar that were continued

    @property
    def trends(self) -> set[str]:
        """The columns, other than the time, that rise or fall with it."""
        return {*self.counters, *(name for name, cycle in self.cycles.items() if cycle.rise)}

    @property
    def future(self) -> slice:
        """The positions that are forecast."""
        return slice(self.n_past, self.n_past + self.ahead)

    def is_missing(self, name: str) -> Bools:
        """Flag the periods in which a column has no value."""
        return np.isnan(self.numbers[name]) if name in self.numbers else self.codes[name] < 0

    def periods_text(self, index: int, flagged: Bools) -> str:
        """Name some periods of one window, as in `year = 2021 to 2025 (store = 3)`."""
        time = self.history.time
        times = self.times[index, flagged]
        is_run = (np.diff(np.flatnonzero(flagged)) == 1).all()
        labels = list(map(short_label, time.labels(times)))
        if np.isnan(times).any():
            text = pluralize(len(times), "more period")
        elif is_run and len(labels) > 2:
            text = f"{time.name} = {labels[0]} to {labels[-1]}"
        else:
            text = f"{time.name} = {join_words(labels)}"
        for name in self.history.names(self.series[[index]]):
            text += f" ({name})"
        return text

    def selected(self, wanted: Bools) -> "Windows":
        """Keep only some of the series."""
        return self._replace(
            series=self.series[wanted],
            times=self.times[wanted],
            has_row=self.has_row[wanted],
            numbers={name: values[wanted] for name, values in self.numbers.items()},
            codes={name: codes[wanted] for name, codes in self.codes.items()},
        )

    def as_table(self) -> Table:
        """Return the windows, one after another, as a table with a timeline and one block."""
        source = self.history.table
        n_series, width = self.times.shape
        executor = Threads(jobs=1, spill=False)
        table = Table(executor, source.names)
        ((handle, _),) = executor.keep(_empty_layer, [Task(None)])
        table.append(source.partitions[0].file, "row", 1, n_series * width, handle)

        for name in (self.numbers.keys() | self.codes.keys()) & source.columns.keys():
            table.columns[name] = source.columns[name]._replace(complete=False)
        for name, values in self.numbers.items():
            table.scatter(partial(numbers_layer, name, values.ravel()))
        for name, codes in self.codes.items():
            table.scatter(partial(codes_layer, name, codes.ravel()))
            table.levels[name] = source.levels[name]
        is_future = np.zeros(self.times.shape)
        is_future[:, self.future] = 1
        table.scatter(partial(numbers_layer, IS_FUTURE, is_future.ravel()))
        # A lag can cross into the previous window only in a row that no forecast uses.
        rows = np.arange(table.n_rows)
        table.timeline = Timeline(self.history.timeline.clock, None, np.minimum(rows, 1), width, 0)
        return table


def _empty_layer(_: None) -> tuple[Layer, None]:
    return Layer(), None


def make_windows(
    history: History, ahead: int, offsets: Offsets, unknown: Collection[str], by: Collection[str]
) -> Windows:
    """Gather the columns of `offsets` around each origin, and continue those that can be.

    The `unknown` columns, from which the response is made, repeat their value at the origin. That
    is only a starting point, which the forecasts replace.
    """
    table = history.table
    series = np.setdiff1d(np.flatnonzero(history.origins >= 0), history.left_out)
    all_offsets = [0, *(offset for of_column in offsets.values() for offset in of_column)]
    n_past = max(*all_offsets, 1)
    steps = np.arange(1 - n_past, ahead + 1 - min(all_offsets))
    _require_within_limits(len(series), ahead, len(steps))

    rows = _rows_at(history, series, steps)
    origin_rows = rows[:, n_past - 1 : n_past]
    is_later = steps > 0
    times = _window_times(history, rows, origin_rows[:, 0], steps)
    windows = Windows(history, series, n_past, ahead, times, rows >= 0, {}, {}, {}, {})

    for name in offsets:
        if name in table.levels:
            codes = np.append(gather_codes(table, name), -1)
            in_window = codes[rows]
            if name in unknown or name in history.timeline.clock.units:
                in_window = np.where(is_later, codes[origin_rows], in_window)
            elif name in by and history.constant_step(np.where(codes < 0, np.nan, codes)) == 0:
                in_window = np.where(is_later & (in_window < 0), codes[origin_rows], in_window)
            windows.codes[name] = in_window
        if name not in table.columns or name in table.text_columns:
            continue

        values = np.append(table.gather(partial(column_numbers, name), _STAGE), np.nan)
        numbers = values[rows]
        is_open = is_later & np.isnan(numbers)
        if name in unknown or name in history.timeline.clock.units:
            numbers = np.where(is_later, values[origin_rows], numbers)
        elif name == history.time.name:
            numbers = np.where(np.isnan(numbers), history.time.column_values(times), numbers)
        elif name not in table.levels:
            step = history.constant_step(values)
            if step:
                numbers = np.where(is_open, values[origin_rows] + step * steps, numbers)
                windows.counters[name] = step
        windows.numbers[name] = numbers

    for name in windows.numbers | windows.codes:
        if (windows.is_missing(name) & is_later).any() and name != history.time.name:
            _continue_cycle(windows, name, steps)
    return windows


def _continue_cycle(windows: Windows, name: str, steps: Ints) -> None:
    """Fill in the future values of a column such as the month or the year, if it is one."""
    history = windows.history
    table = history.table
    is_categorical = name in windows.codes
    if is_categorical:
        codes = gather_codes(table, name)
        values = np.where(codes < 0, np.nan, codes)
    else:
        values = table.gather(partial(column_numbers, name), _STAGE)
    cycle = history.cycle(values, is_number=not is_categorical)
    if cycle is None:
        return

    n_cycles = np.ceil(steps / cycle.length).astype(np.intp)
    rows = _rows_at(history, windows.series, steps - n_cycles * cycle.length)
    is_open = windows.is_missing(name) & (steps > 0) & (rows >= 0)
    if is_categorical:
        windows.codes[name] = np.where(is_open, codes[rows], windows.codes[name])
    if name in windows.numbers:
        numbers = table.gather(partial(column_numbers, name), _STAGE)[rows] + cycle.rise * n_cycles
        windows.numbers[name] = np.where(is_open, numbers, windows.numbers[name])
    windows.cycles[name] = cycle


def _require_within_limits(n_series: int, ahead: int, width: int) -> None:
    if n_series * ahead > limits.FORECAST_ROWS:
        problem = f"would give {n_series * ahead:,} forecasts"
        limit = limits.FORECAST_ROWS
    elif n_series * width > limits.FORECAST_WINDOW_ROWS:
        problem = f"would need {n_series * width:,} periods, including those of the lags"
        limit = limits.FORECAST_WINDOW_ROWS
    else:
        return
    raise UsageError(
        Message("With {:,} series, {} {}. The limit is {:,}.", n_series, _AHEAD, problem, limit),
        hint="Forecast fewer periods, or split the series among several files.",
    )


def _rows_at(history: History, series: Ints, steps: Ints) -> Ints:
    """Return the table's row that is each number of periods from each origin, or -1."""
    ticks = history.timeline.ticks
    wanted = ticks[history.origins[series], None] + steps
    positions = np.searchsorted(ticks, wanted).clip(max=len(ticks) - 1)
    exists = (ticks[positions] == wanted) & (history.series[positions] == series[:, None])
    return np.where(exists, history.timeline.order[positions], -1)


def _window_times(history: History, rows: Ints, origin_rows: Ints, steps: Ints) -> Floats:
    """Return the time of each period: that of its row if it has one, or else by the calendar."""
    times: Floats = np.append(history.times, np.nan)[rows]
    period = history.time.period
    if period is None:
        return times
    known_times = history.times[history.timeline.order]
    by_calendar = times_after(history.times[origin_rows], steps, period, known_times)
    return np.where(rows >= 0, times, by_calendar)


def without_incomplete_series(
    windows: Windows, offsets: Offsets, may_be_missing: Collection[str]
) -> tuple[Windows, list[str]]:
    """Leave out the series that lack an earlier value, and return notes that name them.

    Raise an error if no series is left, or if the user must add future values of a predictor.
    """
    history = windows.history
    lacking = {}
    for name, of_column in offsets.items():
        is_needed = np.zeros(windows.times.shape[1], bool)
        for offset in of_column:
            is_needed[windows.n_past - offset : windows.n_past + windows.ahead - offset] = True
        lacking[name] = windows.is_missing(name) & is_needed
        if name in may_be_missing:
            lacking[name] &= ~windows.has_row

    is_past = np.arange(windows.times.shape[1]) < windows.n_past
    in_past = {name: flags & is_past for name, flags in lacking.items()}
    is_complete = ~np.any(list(in_past.values()), axis=(0, 2))
    if not is_complete.any():
        raise DataError(
            f"The lags of the forecast need {_what_is_lacking(windows, in_past)}",
            hint="Give the data that comes before the forecast, and fill in its missing values.",
        )
    in_future = {name: flags & is_complete[:, None] for name, flags in lacking.items()}
    if np.any(list(in_future.values())):
        raise _future_rows_error(windows, in_future)

    notes = []
    if not is_complete.all():
        names = join_words(history.names(windows.series[~is_complete]))
        notes.append(
            f"There is no forecast for {names}. The lags need {_what_is_lacking(windows, in_past)}"
        )
    without_response = np.setdiff1d(np.flatnonzero(history.origins < 0), history.left_out)
    if len(without_response):
        names = join_words(history.names(without_response))
        notes.append(f"There is no forecast for {names}, because no row has a response.")
    return windows.selected(is_complete), notes


def _what_is_lacking(windows: Windows, lacking: Mapping[str, Bools]) -> str:
    """End a sentence with the columns and the periods that the first affected series lacks."""
    any_column = np.any(list(lacking.values()), axis=0)
    first = int(any_column.any(axis=1).argmax())
    names = [name for name, flags in lacking.items() if flags[first].any()]
    periods = windows.periods_text(first, any_column[first])
    columns = "column" if len(names) == 1 else "columns"
    return (
        f"values of the {columns} {join_words(names)} that the data does not contain. They are "
        f"missing for {periods}."
    )


def _future_rows_error(windows: Windows, lacking: Mapping[str, Bools]) -> DataError:
    history = windows.history
    names = [name for name, flags in lacking.items() if flags.any()]
    any_column = np.any(list(lacking.values()), axis=0)
    n_series = int(any_column.any(axis=1).sum())
    message = f"The forecast needs {_what_is_lacking(windows, lacking)}"
    if n_series > 1:
        message += f" In all, {n_series:,} series lack such values."

    if windows.has_row[any_column].all():
        return DataError(message, hint="Fill in those values, and leave the response empty.")
    columns = list(dict.fromkeys([*history.timeline.clock.units, history.time.name, *names]))
    columns = [name for name in columns if name not in history.table.pseudo_columns]
    hint = (
        f"Add a row for each of those periods to the end of the data. Give it "
        f"{join_words(columns, limit=len(columns))}, and leave the response empty."
    )
    return DataError(message, hint=hint)
