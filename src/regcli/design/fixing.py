"""Rows in which some columns are set to chosen values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.derived import DerivedColumns, lag_behind
from regcli.design.rows import Rows
from regcli.formula.derived import DATE_PARTS
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import Segments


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
            from regcli.sources.time.calendar import date_part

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
