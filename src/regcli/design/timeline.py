"""Putting the rows of a table in the order of --time.

A unit is one firm, person or place of --panel, or one group of --by. Rows are ordered by unit and
then by time, and each gets a tick: a number that rises by one from each period to the next. Lags,
HAC standard errors and tests of autocorrelation find a row's neighbours by their ticks.
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from regcli import limits
from regcli.errors import DataError, Place, join_words, quoted
from regcli.hints import Alternatives, Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, stably_sorted
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.level_codes import column_numbers, combination_name, index_combination
from regcli.sources.periods import (
    EACH_ROW,
    Clock,
    Period,
    Timeline,
    chunks,
    compact_dates,
    find_period,
    index_type,
    quarter_starts,
)
from regcli.sources.table import TICK, Block, Layer, OriginalPositions, Table

_STAGE = "Sorting by time"

# No lag reaches this many periods, so the ticks of different units are put this far apart.
_BEYOND_ANY_LAG = limits.LAGS + 1


def find_timeline(
    table: Table,
    time: str,
    unit_choices: Sequence[tuple[str, ...]],
    *,
    saved: Clock | None = None,
    by_row: bool = False,
    may_repeat: bool = False,
    chosen: Callable[[Block], Bools | None] | None = None,
) -> Timeline:
    """Put the rows, or the `chosen` ones, in time order, and count the periods between them.

    The units are given by the first set of columns in `unit_choices` within which no time repeats.
    With `by_row`, each row is one period after the previous one, however far apart their times
    are. A `saved` clock fixes both the units and the period. If times repeat, and `may_repeat`
    allows it, the units are unknown, so no row has a neighbour in time.
    """
    times, are_dates = read_times(table, time)
    has_time = np.isfinite(times)
    if chosen is not None:
        has_time = has_time & table.gather(chosen, _STAGE)

    if saved:
        unit_choices = [saved.units]
    for units in unit_choices:
        order, same_unit = _sort_by_unit_and_time(table, units, times, has_time)
        sorted_times = times if order is None else times[order]
        repeats = same_unit & (sorted_times[1:] == sorted_times[:-1])
        if not repeats.any():
            break
    if repeats.any() and not may_repeat:
        pair = repeats.argmax() + np.arange(2)
        raise _repeated_time_error(table, time, units, pair if order is None else order[pair])

    if repeats.any():
        order = None if order is None else np.sort(order)
        same_unit[:] = False
        period = None
    elif saved:
        period = saved.period
    elif by_row:
        period = EACH_ROW
    else:
        period = find_period(sorted_times, same_unit, are_dates)

    steps = _count_steps(sorted_times, same_unit, period)
    unit_bounds = np.flatnonzero(np.r_[True, ~same_unit, True])
    return Timeline(
        clock=Clock(units, period),
        sorted_rows=order,
        steps=steps,
        max_unit_rows=int(np.diff(unit_bounds).max()),
        n_irregular_steps=int(np.count_nonzero(same_unit & (steps[1:] > 1))),
    )


def _count_steps(times: Floats, same_unit: Bools, period: Period | None) -> Ints:
    """Return the periods from the previous row to each row, or more than any lag if unknown."""
    steps = np.zeros(len(times), np.int16)
    for chunk in chunks(len(same_unit)):
        counts = period.count_between(times[chunk.start : chunk.stop + 1]) if period else 1
        within_reach = same_unit[chunk] & (counts < _BEYOND_ANY_LAG)
        steps[1:][chunk] = np.where(within_reach, counts, _BEYOND_ANY_LAG)
    return steps


def in_time_order(table: Table) -> Table:
    """Return a table in the order of its timeline, with the ticks in the column TICK.

    If no row must move, the table itself gains the column. Otherwise the result is a copy, which
    is made one column at a time to save memory. Rows without a time go last.
    """
    assert table.timeline is not None
    order = table.timeline.sorted_rows
    steps = table.timeline.steps
    if order is None or (order[1:] > order[:-1]).all():
        table.scatter(partial(numbers_layer, TICK, _ticks(steps, order, table.n_rows)))
        return table

    has_no_time = np.ones(table.n_rows, dtype=bool)
    has_no_time[order] = False
    order = np.append(order, np.flatnonzero(has_no_time).astype(order.dtype))
    files = {partition.start: partition.file for partition in table.partitions}

    def origins_layer(lines: Ints, rows: slice) -> Layer:
        """Record where the rows were in the input, so that messages can name their lines."""
        return Layer(
            lines=lines[order[rows]], original_positions=OriginalPositions(order[rows], files)
        )

    def moved_numbers(name: str, values: Floats, rows: slice) -> Layer:
        return Layer((name,), values[None, order[rows]])

    ordered = table.without_layers()
    ordered.scatter(partial(origins_layer, table.gather(_lines, _STAGE)))
    ordered.scatter(partial(numbers_layer, TICK, _ticks(steps, None, table.n_rows)))
    for name in table.columns.keys() - table.text_columns:
        numbers = partial(column_numbers, name)
        ordered.scatter(partial(moved_numbers, name, table.gather(numbers, _STAGE)))
    for name in table.levels:
        ordered.scatter(partial(codes_layer, name, gather_codes(table, name)[order]))
    return ordered


def _ticks(steps: Ints, rows: Ints | None, n_rows: int) -> Floats:
    """Return the running total of the steps in some rows, or else in the first ones, and NaN."""
    ticks = np.full(n_rows, np.nan)
    total = 0
    for chunk in chunks(len(steps)):
        counts = total + steps[chunk].cumsum(dtype=np.int64)
        ticks[chunk if rows is None else rows[chunk]] = counts
        total = counts[-1]
    return ticks


def numbers_layer(name: str, values: Floats, rows: slice) -> Layer:
    """Return the layer that holds one partition's rows of a numeric column."""
    return Layer((name,), values[None, rows].copy())


def codes_layer(name: str, codes: Ints, rows: slice) -> Layer:
    """Return the layer that holds one partition's rows of a categorical column."""
    return Layer(codes={name: codes[rows].astype(np.int32)})


def gather_codes(table: Table, name: str) -> Ints:
    """Return the codes of a categorical column for all rows of the table."""
    return table.gather(partial(_codes, name), _STAGE)


def read_times(table: Table, name: str) -> tuple[Floats, bool]:
    """Return every row's time, and whether the times are dates. Dates come in seconds."""
    kind = table.columns[name].kind
    if kind == "text":
        return quarters_of_levels(table, name)[gather_codes(table, name)], True
    times = table.gather(partial(column_numbers, name), _STAGE).astype(np.float64, copy=False)
    if kind in UNIT_SECONDS:
        times *= UNIT_SECONDS[kind]
        return times, True
    dates = compact_dates(times)  # such as 20240131
    if dates is None:
        return times, False
    return dates, True


def quarters_of_levels(table: Table, name: str) -> Floats:
    """Return the start of the quarter of each label such as 2024Q1, and NaN for the code -1."""
    levels = table.levels[name]
    labels = levels.labels(np.arange(len(levels)))
    starts = quarter_starts(labels)
    is_not_quarter = np.isnan(starts)
    if is_not_quarter.any():
        option = Alternatives(f"--time {name}", f"time={name!r}")
        example = quoted(labels[int(is_not_quarter.argmax())])
        raise DataError(
            Message("The column of {} contains text, such as {}.", option, example),
            hint="A time column must contain numbers, dates, or quarters such as 2024Q1.",
        )
    return np.append(starts, np.nan)


def _sort_by_unit_and_time(
    table: Table, units: Sequence[str], times: Floats, has_time: Bools
) -> tuple[Ints | None, Bools]:
    """Return the order of the rows, and whether each row in it has the same unit as the next.

    Rows without a time or a unit are left out. The units may come in any order, so the input's
    order is kept if each unit's rows are already together and in time order. The order is None if
    it has all the rows as they are.
    """
    if units:
        index_combination(table, units)
        unit_codes = gather_codes(table, combination_name(units))
    else:
        unit_codes = np.broadcast_to(np.int32(0), len(times))
    is_placed = has_time & (unit_codes >= 0)
    placed = None
    if not is_placed.all():
        placed = np.flatnonzero(is_placed).astype(index_type(len(times)))
        times = times[placed]
        unit_codes = unit_codes[placed]

    same_unit = unit_codes[1:] == unit_codes[:-1]
    if not (same_unit & (times[1:] < times[:-1])).any():
        run_units = unit_codes[np.r_[True, ~same_unit][: len(times)]]
        if len(distinct(run_units)) == len(run_units):
            return placed, same_unit

    order = np.argsort(times, kind="stable").astype(index_type(len(times)))
    if units:
        unit_codes, by_unit = stably_sorted(unit_codes[order])
        order = order[by_unit]
        same_unit = unit_codes[1:] == unit_codes[:-1]
    return order if placed is None else placed[order], same_unit


def _repeated_time_error(table: Table, time: str, units: Sequence[str], rows: Ints) -> DataError:
    """Return the error for two rows that have the same unit and the same time."""
    lines = table.gather(_lines, _STAGE)[rows]
    files = table.files_of(rows)
    line_or_row = table.partitions[0].unit
    first = Place(files[0], int(lines[0]), unit=line_or_row)
    second = Place(files[1], int(lines[1]), unit=line_or_row)
    earlier = f"{line_or_row} {first.line}" if first.file == second.file else str(first)
    if units:
        hint = (
            "In panel data, each unit can have only one row for each time. Remove or combine the "
            "duplicate rows."
        )
    else:
        hint = Message(
            "Each time can appear only once. For panel data, add {} with the column that "
            "identifies each firm, person or other unit. If the rows are consecutive periods in "
            "time order, such as months with columns for the year and the month, use: {}",
            Flag("--panel"),
            Flag("--time", "line"),
        )
    message = f"This row has the same {join_words([time, *units])} as {earlier}."
    return DataError(message, place=second, hint=hint)


def _lines(block: Block) -> Ints:
    return block.lines(np.arange(block.size))


def _codes(name: str, block: Block) -> Ints:
    return block.codes(name)
