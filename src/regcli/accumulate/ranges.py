"""The lowest and highest value of some columns in each group."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from regcli.accumulate.residuals import Residuals
from regcli.numeric.arrays import Floats, Ints


class Ranges:
    def __init__(self, names: Sequence[str], groups: int) -> None:
        self.names, self.measure = list(names), partial(_ranges, names)
        self.low, self.high = np.full((2, groups, len(names)), np.nan)

    def by_column(self) -> dict[str, Floats]:
        """(group, 2) for each. Zeros where it has only gaps, as ifelse() allows."""
        ends = np.stack([self.low, self.high], axis=-1)
        return {name: np.nan_to_num(ends[:, n]) for n, name in enumerate(self.names)}

    def add(self, part: tuple[Ints, Floats, Floats]) -> None:
        ids, low, high = part
        self.low[ids] = np.fmin(self.low[ids], low)
        self.high[ids] = np.fmax(self.high[ids], high)


def _ranges(names: Sequence[str], residuals: Residuals) -> tuple[Ints, Floats, Floats]:
    rows = residuals.rows
    low, high = np.empty((2, rows.segments.count, len(names)))
    for index, name in enumerate(names):
        values = rows.values(name)
        low[:, index] = np.fmin.reduceat(values, rows.segments.starts)
        high[:, index] = np.fmax.reduceat(values, rows.segments.starts)
    return rows.segments.ids, low, high
