"""Putting rows in time order, and the columns made from it: lags, differences and date parts."""

from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.column_plan import RequiredColumns, required_by_expression
from regcli.design.sample import RowFilter
from regcli.errors import DataError, Place, Remedy, UsageError, join_words, quoted
from regcli.formula.expressions import require_arithmetic
from regcli.formula.parser import parse_derived
from regcli.formula.syntax import DATE_PARTS, LAG_FUNCTIONS, Node, looks_derived, periods_of
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, stably_sorted
from regcli.options import ModelOptions
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.header import fold
from regcli.sources.level_codes import (
    column_numbers,
    combined_key,
    index_combination,
    index_numbers,
)
from regcli.sources.levels import Levels
from regcli.sources.periods import (
    EACH_ROW,
    Clock,
    Timeline,
    compact_dates,
    find_period,
    quarter_starts,
)
from regcli.sources.table import TICK, Block, Column, Layer, Origins, Table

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


class DerivedColumnPlan(NamedTuple):
    calls: Mapping[str, Node] = {}  # by name; inner ones come first
    keys: frozenset[str] = frozenset()  # those whose levels are needed

    @classmethod
    def among(
        cls, required: RequiredColumns, header: Container[str], pi: bool
    ) -> "DerivedColumnPlan":
        """A column of the input that has such a name is taken as it is."""
        calls: dict[str, Node] = {}
        keys = set(required.categorical)

        def visit(name: str) -> None:
            if name not in header and looks_derived(name):
                call = parse_derived(name, pi)
                require_arithmetic(call.args[0])
                if name in keys and (copied := _copied_column(call)):
                    keys.add(copied)
                for inner in call.names():
                    visit(inner.value)
                calls[name] = call

        for name in required.names:
            visit(name)
        return cls(calls, frozenset(keys))

    @classmethod
    def judging_by_names(cls, required: RequiredColumns, pi: bool) -> "DerivedColumnPlan":
        """Find the derived columns without a header: all that are named like a valid call."""
        try:
            return cls.among(required, (), pi)
        except UsageError:  # a column may be named like a call that makes no sense
            return cls()

    @property
    def lags(self) -> list[str]:
        return [name for name, call in self.calls.items() if call.value in LAG_FUNCTIONS]

    @property
    def copied(self) -> dict[str, str]:
        """The lags of a bare column, which may hold labels, and that column."""
        return {name: own for name, call in self.calls.items() if (own := _copied_column(call))}

    def sources(self, name: str) -> list[str]:
        """The input's columns that one is made of."""
        if name not in self.calls:
            return [name]
        return [own for inner in self.calls[name].names() for own in self.sources(inner.value)]

    def stored(self, required: RequiredColumns) -> RequiredColumns:
        """What must be read in their place."""
        for name, call in reversed(list(self.calls.items())):
            copied = self.copied.get(name)
            if copied is None or name in required.values:
                required |= required_by_expression(call.args[0])
            if copied and name in self.keys:
                required |= RequiredColumns(categorical={copied: call.args[0]})
        return RequiredColumns(
            {name: own for name, own in required.values.items() if name not in self.calls},
            {name: own for name, own in required.categorical.items() if name not in self.calls},
        )

    def require_time(self, options: ModelOptions) -> None:
        if self.lags and not options.time:
            raise UsageError(
                f"{self.lags[0]} needs --time, the column that puts the rows in order",
                hint="For several firms, people or places, add --panel with their column.",
            )

    def add_to(self, table: Table, options: ModelOptions, clock: "Clock | None") -> None:
        """The first lag gives the table its timeline, over all rows."""
        for name in sorted(self.calls, key=self._needs_lags):
            call = self.calls[name]
            table.derived[name] = call
            if call.value in DATE_PARTS:
                _add_date_part(table, name, call)
            else:
                table.timeline = table.timeline or self.timeline(table, options, clock)
                _add_lag(table, name, call, name in self.keys)
            if name in self.keys and name not in table.levels:
                numbers = partial(column_numbers, name)
                table.levels[name] = Levels(index_numbers(table, name, numbers))

    def timeline(
        self,
        table: Table,
        options: ModelOptions,
        clock: "Clock | None",
        chosen: Callable[[Block], Bools | None] | None = None,
    ) -> "Timeline":
        """Each group has a time of its own, unless it is a stretch of that time, or of a unit's."""
        assert options.time is not None
        time = fold(options.time)
        by = tuple(n for n in options.by if fold(self.sources(n)[0]) != time and n not in self.lags)
        choices = [(options.panel,), (*by, options.panel)] if options.panel else [by]
        by_row = options.period == "row"
        return find_timeline(
            table, options.time, choices, saved=clock, by_row=by_row, chosen=chosen
        )

    def uses_lags(self, required: RequiredColumns) -> bool:
        """Return whether any of the required columns is made from a lag or a difference."""
        return any(map(self._needs_lags, required.names))

    def _needs_lags(self, name: str) -> bool:
        call = self.calls.get(name)
        inner = [own.value for own in call.names()] if call else []
        return name in self.lags or any(map(self._needs_lags, inner))


def sought_for(required: RequiredColumns) -> list[str]:
    """The names that a header is likely to have."""
    required = DerivedColumnPlan.judging_by_names(required, pi=True).stored(required)
    return [name for name in required.names if name != "pi"]


def _copied_column(call: Node) -> str | None:
    inner = call.args[0].bare
    return inner.value if call.value == "lag" and inner.kind == "name" else None


def _add_date_part(table: Table, name: str, call: Node) -> None:
    source = call.args[0].bare.value
    column = table.columns[source]
    if column.kind not in UNIT_SECONDS:
        remedy = Remedy("If it holds dates", ["--as", f"{source}=date"])
        raise DataError(f"{name} needs dates, and {source} is not read as such", remedies=[remedy])
    if call.value == "hour" and column.kind == "date":
        raise DataError(f"{name} needs a time of day, and {source} has none")
    table.add_layer(partial(_date_part, name, call.value, source, UNIT_SECONDS[column.kind]))
    table.columns[name] = Column("number", complete=column.complete)


def _date_part(name: str, part: str, source: str, unit: float, block: Block) -> tuple[Layer, None]:
    from regcli.sources.periods import date_part

    return Layer((name,), date_part(part, block.values(source) * unit)[None]), None


def _add_lag(table: Table, name: str, call: Node, is_key: bool) -> None:
    assert table.timeline is not None
    if table.timeline.clock.period is None:
        remedy = Remedy("To take the previous row in time order", ["--period", "row"])
        raise DataError(f"{name} needs evenly spaced times", remedies=[remedy])
    earlier, copied = table.timeline.sources(periods_of(call), table.rows), _copied_column(call)
    column = table.columns.get(copied or "")
    if copied in table.levels and (is_key or (column and column.kind in ("text", "labelled"))):
        assert copied is not None
        codes = np.append(gather_codes(table, copied), -1)[earlier]
        table.scatter(partial(codes_layer, name, codes))
        table.levels[name] = table.levels[copied]
    if column:
        table.columns[name] = column._replace(complete=False)
    if copied is None or (column and column.kind != "text"):
        values = _values(table, call.args[0])
        lagged = np.append(values, np.nan)[earlier]
        if call.value == "diff":
            lagged = np.where(np.isinf(values) & np.isinf(lagged), np.inf, values - lagged)
        table.scatter(partial(numbers_layer, name, lagged))
        table.columns.setdefault(name, Column("number"))


def _values(table: Table, node: Node) -> Floats:
    """NaN only for a gap. An undefined value is infinite, so that the fit reports it."""
    required = required_by_expression(node)
    sample = RowFilter(required.attach_to(table), required.missing_value_rules(table))
    return table.gather(partial(_checked_values, sample, node), "Taking lags")


def _checked_values(sample: RowFilter, node: Node, block: Block) -> Floats:
    values, used = sample.evaluate(node, block), sample.screen(block)[0]
    return np.where(np.isnan(values) & (True if used is None else used), np.inf, values)
