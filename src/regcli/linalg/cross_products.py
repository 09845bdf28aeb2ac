"""The sums that a problem is solved from: X'WX, a root of it by QR, and the gradient."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.passes import Accumulator, add_at
from regcli.errors import DataError
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Floats, Ints, diagonal, triangle_of
from regcli.numeric.double_double import DoubleDouble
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

    def centred_with(self, column_index: int) -> Floats:
        """Each column's sum of products with one, about their means."""
        return (
            self.gram[:, column_index] - self.gram[:, column_index, CONSTANT, None] * self._offsets
        )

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
        self.measure, self.dense = _measure_products, problem.design.dense_indices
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


def _measure_products(rows: WorkingRows) -> _Part:
    matrix, segments, weights = rows.matrix, rows.segments, rows.weights
    if weights is None:
        sums = segments.sum(matrix.dense)
    else:
        sums = segments.cross(matrix.dense, weights[None])[..., 0]
    shift = np.zeros((segments.count, matrix.width))
    shift[:, matrix.column_indices] = sums / sums[:, CONSTANT, None]
    shift[:, CONSTANT] = 0
    matrix.subtract(segments.repeat(shift[:, matrix.column_indices]))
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


class Triangles:
    """Each group's R. The R of two blocks is the R of their Rs, one above the other."""

    def __init__(
        self, groups: int, size: int, measure: Callable[[WorkingRows], tuple[Ints, Floats]]
    ):
        self.total, self.measure = np.zeros((groups, size, size)), measure

    def add(self, part: tuple[Ints, Floats]) -> None:
        ids, triangles = part
        self.total[ids] = triangle_of(np.concatenate([self.total[ids], triangles], axis=1))


class Householder(Triangles):
    """The largest set of dummies is orthogonal already, so it is projected out and not factored."""

    def __init__(self, problem: Problem, gram: Floats) -> None:
        groups, width = problem.design.active.shape
        dummies = problem.design.widest_dummies
        dummies = np.zeros(0, np.intp) if dummies is None else dummies
        self._rest = np.delete(np.arange(width), dummies)
        norms = np.sqrt(gram[:, dummies, dummies])[..., None]
        self._top = np.zeros((groups, len(dummies), width))
        np.divide(gram[:, dummies], norms, where=norms > 0, out=self._top)
        slopes = np.nan_to_num(self._top[..., self._rest] / norms)
        slopes = np.pad(slopes, ((0, 0), (0, 1), (0, 0)))  # for the rows that have no dummy
        measure = partial(_beside_dummies, self._rest, slopes)
        super().__init__(groups, len(self._rest), measure)

    def root(self, groups: Ints) -> Floats:
        """Square matrices A with A'A the cross-products."""
        bottom = np.zeros((len(groups), len(self._rest), self._top.shape[2]))
        bottom[..., self._rest] = self.total[groups]
        return np.concatenate([self._top[groups], bottom], axis=1)


def remainder_triangles(problem: Problem, column_indices: Ints, recipes: Floats) -> Triangles:
    """Of the columns, with those in `slots` replaced by combinations. It needs double-double."""
    groups, width = problem.design.active.shape
    return Triangles(groups, width, partial(_remainders, column_indices, recipes))


def _beside_dummies(rest: Ints, slopes: Floats, rows: WorkingRows) -> tuple[Ints, Floats]:
    matrix, segments = rows.weighted_matrix(), rows.segments
    columns = matrix.expanded(rest)
    if matrix.dummies:
        widest = max(matrix.dummies, key=lambda part: len(part.column_indices))
        explained = slopes[segments.repeat(segments.ids), widest.choice].T
        columns -= explained if widest.values is None else explained * widest.values
    return segments.ids, segments.triangles(columns)


def _remainders(column_indices: Ints, recipes: Floats, rows: WorkingRows) -> tuple[Ints, Floats]:
    columns = rows.matrix.expanded().copy()
    for column_index in column_indices:
        columns[column_index] = rows.matrix.times(DoubleDouble(recipes[:, :, column_index]))
    if rows.root_weights is not None:
        columns *= rows.root_weights
    return rows.segments.ids, rows.segments.triangles(columns)


class Gradient:
    """If c is 1 for the response and minus each coefficient, Xc are the residuals."""

    def __init__(self, combination: DoubleDouble) -> None:
        self.measure = partial(_measure_gradient, combination)
        self.total = DoubleDouble(np.zeros_like(combination.high))
        self.squares = np.zeros(len(combination.high))  # of Xc

    def add(self, part: tuple[Ints, DoubleDouble, Floats]) -> None:
        ids, products, squares = part
        self.total[ids] = self.total[ids] + products
        self.squares[ids] += squares


def log_sizes(rows: WorkingRows) -> tuple[Ints, dict[str, Floats]]:
    """For the geometric mean of the responses that are not zero."""
    sizes = np.abs(rows.observed)
    logs = np.log(sizes, where=sizes > 0, out=np.zeros_like(sizes))
    sums = {"logs": rows.segments.sum(logs), "count": rows.segments.sum(np.sign(sizes))}
    return rows.segments.ids, sums


def _measure_gradient(
    combination: DoubleDouble, rows: WorkingRows
) -> tuple[Ints, DoubleDouble, Floats]:
    values = rows.matrix.extended_combine(combination)
    weighted = values if rows.weights is None else values * rows.weights
    squares = rows.segments.sum(weighted.high * values.high)
    return rows.segments.ids, rows.matrix.extended_products(weighted), squares
