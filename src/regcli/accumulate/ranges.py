"""The lowest and highest value of some columns in each group."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints


class Ranges:
    def __init__(self, names: Sequence[str], groups: int) -> None:
        self.names, self.measure = list(names), partial(_ranges, names)
        self.low = np.full((groups, len(names)), np.inf)
        self.high = -self.low

    def by_column(self) -> dict[str, Floats]:
        """(group, 2) for each."""
        return {name: np.c_[self.low[:, n], self.high[:, n]] for n, name in enumerate(self.names)}

    def add(self, part: tuple[Ints, Floats, Floats]) -> None:
        ids, low, high = part
        self.low[ids] = np.minimum(self.low[ids], low)
        self.high[ids] = np.maximum(self.high[ids], high)


def _ranges(names: Sequence[str], residuals: Residuals) -> tuple[Ints, Floats, Floats]:
    rows = residuals.rows
    low, high = np.empty((2, rows.segments.count, len(names)))
    for index, name in enumerate(names):
        values = rows.values(name)
        low[:, index] = np.minimum.reduceat(values, rows.segments.starts)
        high[:, index] = np.maximum.reduceat(values, rows.segments.starts)
    return rows.segments.ids, low, high
