"""Putting rows in time order."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from regcli import limits
from regcli.errors import DataError, Place, join_words, quoted
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, stably_sorted
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.level_codes import (
    column_numbers,
    combined_key,
    index_combination,
)
from regcli.sources.periods import (
    EACH_ROW,
    Clock,
    Timeline,
    compact_dates,
    find_period,
    quarter_starts,
)
from regcli.sources.table import TICK, Block, Layer, Origins, Table

_STAGE = "Ordering"
_APART = limits.LAGS + 1  # periods: no lag reaches so far, so units are put this far apart


def find_timeline(
    table: Table,
    time: str,
    choices: Sequence[tuple[str, ...]],
    *,
    saved: Clock | None = None,
    by_row: bool = False,
    chosen: Callable[[Block], Bools | None] | None = None,
) -> Timeline:
    """Put the rows in time order, and count the periods between them.

    The units are the first of the `choices` within which no time repeats. With `by_row`, each row
    is one period after the previous one, however far apart their times are.
    """
    times, are_dates = _times(table, time)
    known = (
        np.isfinite(times) if chosen is None else np.isfinite(times) & table.gather(chosen, _STAGE)
    )
    for units in [saved.units] if saved else choices:
        order, same_unit = _sorted(table, units, times, known)
        repeats = np.flatnonzero(same_unit & (np.diff(times[order]) == 0))
        if not len(repeats):
            break
    else:
        raise _repeated(table, time, units, order[repeats[0] : repeats[0] + 2])
    if saved:
        period = saved.period
    elif by_row:
        period = EACH_ROW
    else:
        period = find_period(times[order], same_unit, are_dates)
    steps = period.between(times[order]) if period else np.ones(len(same_unit))
    steps = np.where(same_unit & (steps < _APART), steps, _APART).astype(np.int64)
    skips = int((same_unit & (steps > 1)).sum())
    longest = np.diff(np.flatnonzero(np.r_[True, ~same_unit, True])).max()
    return Timeline(
        Clock(units, period), order, np.r_[0, steps.cumsum()][: len(order)], int(longest), skips
    )


def in_time_order(table: Table) -> Table:
    """With the column TICK. If the rows must move, it is a copy, made one column at a time."""
    assert table.timeline is not None
    order, ticks = table.timeline.order, np.full(table.rows, np.nan)
    ticks[order] = table.timeline.ticks
    if (np.diff(order) > 0).all():
        table.scatter(partial(numbers_layer, TICK, ticks))
        return table
    order, ordered = np.r_[order, np.flatnonzero(np.isnan(ticks))], table.emptied()
    files = {partition.start: partition.file for partition in table.partitions}
    lines = table.gather(_lines, _STAGE)
    ordered.scatter(
        lambda part: Layer(lines=lines[order[part]], origins=Origins(order[part], files))
    )
    ordered.scatter(partial(numbers_layer, TICK, ticks[order]))
    for name in table.columns.keys() - table.text_columns:
        values = table.gather(partial(column_numbers, name), _STAGE)
        ordered.scatter(partial(numbers_layer, name, values[order]))
    for key in table.levels:
        ordered.scatter(partial(codes_layer, key, gather_codes(table, key)[order]))
    return ordered


def numbers_layer(name: str, values: Floats, rows: slice) -> Layer:
    return Layer((name,), values[None, rows].copy())


def codes_layer(key: str, codes: Ints, rows: slice) -> Layer:
    return Layer(codes={key: codes[rows].astype(np.int32)})


def gather_codes(table: Table, key: str) -> Ints:
    return table.gather(partial(_codes, key), _STAGE)


def _times(table: Table, name: str) -> tuple[Floats, bool]:
    """Dates come in seconds."""
    kind = table.columns[name].kind
    if kind == "text":
        levels = table.levels[name]
        labels = levels.labels(np.arange(len(levels)))
        starts = quarter_starts(labels)
        if np.isnan(starts).any():
            example = quoted(labels[int(np.isnan(starts).argmax())])
            raise DataError(
                f"--time {name} holds text, such as {example}",
                hint="It takes numbers, dates, or quarters such as 2024Q1.",
            )
        return np.append(starts, np.nan)[gather_codes(table, name)], True
    times = table.gather(partial(column_numbers, name), _STAGE).astype(np.float64)
    if kind in UNIT_SECONDS:
        return times * UNIT_SECONDS[kind], True
    dates = compact_dates(times)
    return (times, False) if dates is None else (dates, True)


def _sorted(table: Table, units: Sequence[str], times: Floats, known: Bools) -> tuple[Ints, Bools]:
    """The order, and whether each row in it has the unit of the next."""
    unit = np.zeros(len(times), np.int32)
    if units:
        index_combination(table, units)
        unit = gather_codes(table, combined_key(units))
    order = np.flatnonzero(known & (unit >= 0))
    same_unit = np.diff(unit[order]) == 0
    starts = unit[order[np.r_[True, ~same_unit][: len(order)]]]
    if len(distinct(starts)) < len(starts) or (same_unit & (np.diff(times[order]) < 0)).any():
        order = order[np.argsort(times[order], kind="stable")]
        order = order[stably_sorted(unit[order])[1]]
        same_unit = np.diff(unit[order]) == 0
    return order, same_unit


def _repeated(table: Table, time: str, units: Sequence[str], rows: Ints) -> DataError:
    lines, files, unit = (
        table.gather(_lines, _STAGE)[rows],
        table.files_of(rows),
        table.partitions[0].unit,
    )
    first, second = (Place(file, int(n), None, unit) for file, n in zip(files, lines, strict=True))
    earlier = f"{unit} {first.line}" if first.file == second.file else str(first)
    same = join_words([time, *units])
    hint = "If each firm, person or place has its own times, name that column with --panel."
    return DataError(
        f"this row has the same {same} as {earlier}",
        place=second,
        hint="Each unit may have one row for each time." if units else hint,
    )


def _lines(block: Block) -> Ints:
    return block.lines(np.arange(block.size))


def _codes(key: str, block: Block) -> Ints:
    return block.codes(key)
