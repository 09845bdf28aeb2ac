"""X'WX of every slot. Each block is centred on its own means, so that offsets cost no digits."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.accumulate.passes import Accumulator, run_matrix_pass
from regcli.accumulate.sums import add_at
from regcli.design.problem import Problem, WorkingRows
from regcli.design.slots import CONSTANT
from regcli.errors import DataError
from regcli.numeric.arrays import Floats, Ints, diagonal
from regcli.sources.table import Table


class CrossProducts(NamedTuple):
    """By group. The dense columns have had their means, the `shift`, taken off."""

    gram: Floats
    shift: Floats
    summed: Floats  # the diagonal as it was summed, which bounds the rounding
    log_weights: Floats
    faults: dict[int, DataError]

    @property
    def weight(self) -> Floats:
        return self.gram[:, CONSTANT, CONSTANT]

    @property
    def means(self) -> Floats:
        return self.shift + self._offsets

    @property
    def centred(self) -> Floats:
        """Each column's sum of squares about its mean."""
        return np.maximum(diagonal(self.gram) - self.gram[:, CONSTANT] * self._offsets, 0)

    @property
    def about_zero(self) -> Floats:
        return self.centred + self.weight[:, None] * self.means**2

    def centred_with(self, slot: int) -> Floats:
        """Each column's sum of products with one, about their means."""
        return self.gram[:, slot] - self.gram[:, slot, CONSTANT, None] * self._offsets

    def as_given(self, dense: Ints) -> Floats:
        return _moved(self.gram.copy(), self.shift, dense)

    @property
    def _offsets(self) -> Floats:
        """The means of the shifted columns, which are not zero for indexed dummies."""
        return self.gram[:, CONSTANT] / self.weight[:, None]


def sum_cross_products(
    table: Table, problem: Problem, others: Sequence[Accumulator] = ()
) -> CrossProducts:
    """One pass, which `others` share. They come first, since this centres the columns in place."""
    sums = _Sums(problem)
    run_matrix_pass(table, problem, [*others, sums], "Fitting")
    dense, summed, means = sums.dense, diagonal(sums.gram).copy(), sums.shift.copy()
    weight = sums.gram[:, CONSTANT, CONSTANT, None]
    means[:, dense] += np.nan_to_num(sums.gram[:, CONSTANT, dense] / weight)
    means[:, CONSTANT] = 0
    gram = _moved(sums.gram, sums.shift - means, dense)
    return CrossProducts(gram, means, summed, sums.log_weights, sums.faults)


class _Part(NamedTuple):
    ids: Ints
    shift: Floats
    gram: Floats
    log_weights: Floats
    faults: dict[int, DataError]


class _Sums:
    """About the means of each group's first block."""

    def __init__(self, problem: Problem) -> None:
        groups, width = problem.design.active.shape
        self.measure, self.dense = _measure, problem.design.dense_slots
        self.gram = np.zeros((groups, width, width))
        self.shift = np.zeros((groups, width))
        self.log_weights = np.zeros(groups)
        self.faults: dict[int, DataError] = {}

    def add(self, part: _Part) -> None:
        new = self.gram[part.ids, CONSTANT, CONSTANT] == 0
        self.shift[part.ids[new]] = part.shift[new]
        offsets = part.shift - self.shift[part.ids]
        add_at(self.gram, part.ids, _moved(part.gram, offsets, self.dense))
        self.log_weights[part.ids] += part.log_weights
        self.faults = part.faults | self.faults


def _measure(rows: WorkingRows) -> _Part:
    matrix, segments, weights = rows.matrix, rows.segments, rows.weights
    if weights is None:
        sums = segments.sum(matrix.dense)
    else:
        sums = segments.cross(matrix.dense, weights[None])[..., 0]
    shift = np.zeros((segments.count, matrix.width))
    shift[:, matrix.slots] = sums / sums[:, CONSTANT, None]
    shift[:, CONSTANT] = 0
    matrix.subtract(segments.repeat(shift[:, matrix.slots]))
    logs = np.zeros(segments.count) if weights is None else segments.sum(np.log(weights))
    return _Part(segments.ids, shift, rows.weighted_matrix().gram(), logs, rows.faults)


def _moved(gram: Floats, offsets: Floats, dense: Ints) -> Floats:
    """As if offsets d had been added to the dense columns: G + d s' + s d' + (Σw) d d', s = X'w.

    The result takes the place of `gram`, which may be as large as memory allows.
    """
    rows = slice(None) if len(dense) == offsets.shape[1] else dense
    halfway = gram[:, CONSTANT] + 0.5 * offsets * gram[:, CONSTANT, CONSTANT, None]
    change = offsets[:, rows, None] * halfway[:, None, :]
    gram[:, rows] += change
    gram[:, :, rows] += change.swapaxes(1, 2)
    return gram
