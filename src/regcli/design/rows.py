"""Rows as a pass sees them: those that a fit uses, or rows in which some columns are set.

How columns such as `month(day)` and `diff(x)` follow from other columns of the same row.

When a marginal effect sets `day` or `x`, these columns must move with it. A lag does not move: it
belongs to another row.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons, label_comparisons
from regcli.errors import Place
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import DATE_PARTS, Node, as_name, periods_of
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.table import TICK, Block, Table


class DerivedColumns(NamedTuple):
    """The derived columns that depend on their own row, and what it takes to compute them."""

    calls: Mapping[str, Node] = {}  # by the column's name
    seconds_per_unit: Mapping[str, float] = {}  # of each column of dates
    level_values: Mapping[str, Floats] = {}  # of those that are also categorical
    comparisons: LabelComparisons = {}

    @classmethod
    def among(cls, calls: Mapping[str, Node]) -> "DerivedColumns":
        """Keep the calls that depend on their own row. That is enough to tell what moves."""
        return cls({name: call for name, call in calls.items() if _uses_its_own_row(call)})

    def for_table(self, table: Table) -> "DerivedColumns":
        """Add what is needed to compute the columns in a table's rows."""
        seconds = {
            name: UNIT_SECONDS[column.kind]
            for name, column in table.columns.items()
            if column.kind in UNIT_SECONDS
        }
        level_values = {}
        for name in self.calls.keys() & table.levels.keys():
            values = table.levels[name].values
            if not isinstance(values, list):
                level_values[name] = values
        arguments = [call.args[0] for call in self.calls.values()]
        computed = [argument for argument in arguments if argument.bare.kind != "name"]
        return DerivedColumns(self.calls, seconds, level_values, label_comparisons(table, computed))

    def inputs(self, name: str) -> list[str]:
        """Return the columns that one is computed from. A column of the input has none."""
        return [node.value for node in self.calls[name].names()] if name in self.calls else []

    def with_sources(self, names: Iterable[str]) -> list[str]:
        """Return these columns, and all that they are derived from within a row."""
        columns = []
        for name in names:
            columns += [name, *self.with_sources(self.inputs(name))]
        return list(dict.fromkeys(columns))

    def with_smooth_sources(self, names: Iterable[str]) -> set[str]:
        """Return these columns, and those by which they have a derivative. A date part has none."""
        columns = set()
        for name in names:
            columns.add(name)
            if name in self.calls and self.calls[name].value not in DATE_PARTS:
                columns |= self.with_smooth_sources(self.inputs(name))
        return columns

    def moved_by(self, names: Collection[str]) -> set[str]:
        """Return these columns, and the derived ones that change when they are set."""
        moved = set(names)
        for name in self.calls:  # inner calls come first
            if moved.intersection(self.inputs(name)):
                moved.add(name)
        return moved

    def determined_by(self, names: Collection[str]) -> set[str]:
        """Return these columns, and the derived ones that follow from them without any row."""
        known = set(names)
        for name, call in self.calls.items():
            needed = self.inputs(name)
            if call.value == "diff":
                needed.append(lag_behind(call).value)
            if known.issuperset(needed):
                known.add(name)
        return known


def lag_behind(difference: Node) -> Node:
    """Return the name of the lag that a difference subtracts: `lag(x, 4)` for `diff(x, 4)`."""
    return as_name(difference._replace(value="lag"))


def _uses_its_own_row(call: Node) -> bool:
    if call.value in DATE_PARTS:
        return True
    if call.value == "diff":
        return periods_of(call) != 0
    return periods_of(call) == 0


class Rows:
    """Rows that are given in memory, as numbers and as the codes of levels."""

    derived = DerivedColumns()  # the columns that move with others, in rows whose columns are set

    def __init__(
        self, segments: Segments, numbers: Mapping[str, Floats], codes: Mapping[str, Ints]
    ) -> None:
        self.segments, self.size = segments, segments.rows
        self.numbers, self._codes = numbers, dict(codes)

    def values(self, name: str) -> Floats:
        return self.numbers[name]

    def codes(self, key: str) -> Ints:
        return self._codes[key]

    def place(self, row: int) -> Place | None:
        return None

    def firsts(self, flagged: Bools) -> Iterator[tuple[int, int]]:
        """For each group with a flagged row: the group, and its first such row."""
        rows = np.flatnonzero(flagged)
        segment, first = np.unique(np.searchsorted(self.segments.ends, rows, "right"), True)
        return zip(self.segments.ids[segment].tolist(), rows[first].tolist(), strict=True)


class UsedRows(Rows):
    """A block's rows that are in use. Within a group they keep the file's order."""

    def __init__(
        self, block: Block, index: Ints | None, segments: Segments, weights: Floats | None
    ) -> None:
        super().__init__(segments, block.numbers, {})
        self.block, self.index, self.weights = block, index, weights

    def values(self, name: str) -> Floats:
        every = self.block.values(name)
        return every if self.index is None else every.take(self.index, mode="clip")

    def codes(self, key: str) -> Ints:
        if key not in self._codes:
            every = self.block.codes(key)
            self._codes[key] = every if self.index is None else every[self.index]
        return self._codes[key]

    def place(self, row: int) -> Place:
        return self.block.place(int(self.positions[row]))

    @cached_property
    def positions(self) -> Ints:
        return np.arange(self.size) if self.index is None else self.index

    @cached_property
    def ticks(self) -> Floats | None:
        """With --time, each row's period."""
        return self.values(TICK) if TICK in self.numbers else None

    def scattered(self, values: Floats) -> Floats:
        """Back in the block's order, with NaN for the rows left out."""
        if self.index is None:
            return values
        every = np.full(self.block.size, np.nan)
        every[self.index] = values
        return every


class ComputedFactor(NamedTuple):
    """One such as C(x > 5), whose level follows from columns that may be set."""

    inner: Node
    values: Floats  # of its levels, in order

    def codes(self, rows: Rows, comparisons: LabelComparisons) -> Ints:
        values = to_double(evaluate(self.inner, ColumnScope(rows, comparisons)))
        return _codes_among(self.values, np.broadcast_to(values, rows.size))


class FixedRows(Rows):
    """Rows in which some columns have given numbers or codes, and derived columns follow them.

    Any other column is that of the `others`, which may be None if no other column is needed.
    """

    def __init__(
        self,
        others: Rows | None,
        segments: Segments,
        numbers: Mapping[str, Floats],
        codes: Mapping[str, Ints],
        derived: DerivedColumns,
        computed: Mapping[str, Callable[[Rows], Ints]] = {},
    ) -> None:
        super().__init__(segments, numbers, codes)
        self.derived = derived
        self._others = others
        self._computed = computed
        self._moved = derived.moved_by({*numbers, *codes})

    def values(self, name: str) -> Floats:
        if name in self.numbers:
            return np.broadcast_to(self.numbers[name], self.size)
        if name in self._moved and name in self.derived.calls:
            return np.broadcast_to(self._derived_values(name), self.size)
        assert self._others is not None
        return self._others.values(name)

    def codes(self, key: str) -> Ints:
        if key in self._computed:
            return self._computed[key](self)
        if key in self._codes:
            return np.broadcast_to(self._codes[key], self.size)
        if key in self._moved and key in self.derived.calls:
            return self._derived_codes(key)
        assert self._others is not None
        return self._others.codes(key)

    def _derived_values(self, name: str) -> Floats:
        call = self.derived.calls[name]
        current = self._argument(call, self)
        if call.value in DATE_PARTS:
            from regcli.sources.periods import date_part

            (dates,) = self.derived.inputs(name)
            return date_part(call.value, current * self.derived.seconds_per_unit[dates])
        if call.value == "diff":
            return current - self._previous(name, call)
        return current  # a lag of zero periods

    def _previous(self, name: str, difference: Node) -> Floats:
        """Return the earlier value that a difference subtracts, from its lag if there is one."""
        lag = lag_behind(difference).value
        if lag in self.numbers:
            return self.values(lag)
        assert self._others is not None
        if lag in self._others.numbers:
            return self._others.values(lag)
        return self._argument(difference, self._others) - self._others.values(name)

    def _derived_codes(self, key: str) -> Ints:
        if key in self.derived.level_values:
            return _codes_among(self.derived.level_values[key], self.values(key))
        (labels,) = self.derived.inputs(key)  # of which it is a lag of zero periods
        return self.codes(labels)

    def _argument(self, call: Node, rows: Rows) -> Floats:
        return to_double(evaluate(call.args[0], ColumnScope(rows, self.derived.comparisons)))


def _codes_among(levels: Floats, values: Floats) -> Ints:
    """Return each value's position among the sorted levels, or -1 if it is none of them."""
    codes = np.searchsorted(levels, values)
    return np.where(np.append(levels, np.nan)[codes] == values, codes, -1)
