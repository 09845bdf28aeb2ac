"""How columns such as `month(day)` and `diff(x)` follow from other columns of the same row.

When a marginal effect sets `day` or `x`, these columns must move with it. A lag does not move: it
belongs to another row.
"""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from regcli.design.comparisons import LabelComparisons, label_comparisons
from regcli.formula.derived import DATE_PARTS, as_name, periods_of
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Floats
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.table import Table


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
