"""Rows in which some columns are set to chosen values."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.rows import Rows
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
        own = to_double(evaluate(self.inner, ColumnScope(rows, comparisons)))
        own, codes = np.broadcast_to(own, rows.size), np.searchsorted(self.values, own)
        return np.where(np.append(self.values, np.nan)[codes] == own, codes, -1)


class FixedRows(Rows):
    """The numbers and codes that are given, by row, in place of those of other rows."""

    def __init__(
        self,
        others: Rows | None,
        segments: Segments,
        numbers: Mapping[str, Floats],
        codes: Mapping[str, Ints],
        computed: Mapping[str, Callable[[Rows], Ints]] = {},
    ) -> None:
        super().__init__(segments, numbers, codes)
        self._others, self._computed = others, computed

    def values(self, name: str) -> Floats:
        if name in self.numbers or self._others is None:
            return np.broadcast_to(self.numbers[name], self.size)
        return self._others.values(name)

    def codes(self, key: str) -> Ints:
        if key in self._computed:
            return self._computed[key](self)
        if key in self._codes or self._others is None:
            return np.broadcast_to(self._codes[key], self.size)
        return self._others.codes(key)
