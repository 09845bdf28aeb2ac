"""The columns that are made from others once those are read: lags, differences and date parts."""

from collections.abc import Callable, Container, Mapping
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.sample import Sample
from regcli.errors import DataError, Remedy, UsageError
from regcli.estimate.required_columns import RequiredColumns, required_by_expression
from regcli.formula.derived import DATE_PARTS, LAG_FUNCTIONS, looks_derived, periods_of
from regcli.formula.expressions import require_arithmetic
from regcli.formula.parser import parse_derived
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Bools, Floats
from regcli.options import ModelOptions
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.header import fold
from regcli.sources.keys import key_codes
from regcli.sources.keys.levels import Levels
from regcli.sources.table import Block, Column, Layer, Table

if TYPE_CHECKING:
    from regcli.sources.time.timeline import Clock, Timeline


class Derived(NamedTuple):
    calls: Mapping[str, Node] = {}  # by name; inner ones come first
    keys: frozenset[str] = frozenset()  # those whose levels are needed

    @classmethod
    def among(cls, required: RequiredColumns, header: Container[str], pi: bool) -> "Derived":
        """A column of the input that has such a name is taken as it is."""
        calls: dict[str, Node] = {}
        keys = set(required.keys)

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
    def judging_by_names(cls, required: RequiredColumns, pi: bool) -> "Derived":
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
                required |= RequiredColumns(keys={copied: call.args[0]})
        return RequiredColumns(
            {name: own for name, own in required.values.items() if name not in self.calls},
            {name: own for name, own in required.keys.items() if name not in self.calls},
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
                numbers = partial(key_codes.column_numbers, name)
                table.levels[name] = Levels(key_codes.index_numbers(table, name, numbers))

    def timeline(
        self,
        table: Table,
        options: ModelOptions,
        clock: "Clock | None",
        chosen: Callable[[Block], Bools | None] | None = None,
    ) -> "Timeline":
        """Each group has a time of its own, unless it is a stretch of that time, or of a unit's."""
        from regcli.sources.time.timeline import find_timeline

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
    required = Derived.judging_by_names(required, pi=True).stored(required)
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
    from regcli.sources.time.calendar import date_part

    return Layer((name,), date_part(part, block.values(source) * unit)[None]), None


def _add_lag(table: Table, name: str, call: Node, is_key: bool) -> None:
    from regcli.sources.time.timeline import codes_layer, gather_codes, numbers_layer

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
    sample = Sample(required.attach_to(table), required.gaps(table))
    return table.gather(partial(_checked_values, sample, node), "Taking lags")


def _checked_values(sample: Sample, node: Node, block: Block) -> Floats:
    values, used = sample.evaluate(node, block), sample.screen(block)[0]
    return np.where(np.isnan(values) & (True if used is None else used), np.inf, values)
