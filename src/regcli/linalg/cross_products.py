"""The sums over rows that a problem is solved from: X'WX, R factors by QR, and the gradient.

Each sum is an accumulator. Its `measure` runs on a worker and reduces one block to a small part,
and its `add` merges the parts in row order.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.passes import Accumulator, add_at
from regcli.errors import DataError
from regcli.linalg.problem import Problem, WorkingRows, run_matrix_pass
from regcli.numeric.arrays import Floats, Ints, diagonal, r_factor
from regcli.numeric.double_double import DoubleDouble
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.absorption import EffectEquations


class CrossProducts(NamedTuple):
    """The weighted cross-products of all columns in each group.

    The dense columns are centred at their means. Dummy variables that are stored as indices are
    not centred, and neither is the constant.
    """

    gram: Floats  # (group, column, column): Z'WZ, where Z = X - 1 shift'
    shift: Floats  # (group, column): the mean of each centred column, and zero for the others
    # (group, column): the diagonal as it was summed, before the final centring cancelled any of
    # it. This bounds the rounding error of `gram`.
    raw_squares: Floats
    log_weights: Floats  # (group,): Σ log w, for the user's weights
    faults: dict[int, DataError]  # the first value that is not finite, for each group that has one
    effect_equations: "EffectEquations | None" = None  # for the columns of Z, if they were summed

    @property
    def weight(self) -> Floats:
        """Return each group's sum of weights."""
        return self.gram[:, CONSTANT, CONSTANT]

    @property
    def means(self) -> Floats:
        """Return the (group, column) weighted means."""
        return self.shift + self._shifted_means

    @property
    def centred_squares(self) -> Floats:
        """Return the (group, column) sums of squares about the means."""
        return np.maximum(diagonal(self.gram) - self.gram[:, CONSTANT] * self._shifted_means, 0)

    @property
    def squares_about_zero(self) -> Floats:
        """Return the (group, column) sums of squares about zero."""
        return self.centred_squares + self.weight[:, None] * self.means**2

    def centred_with(self, column_index: int) -> Floats:
        """Return the (group, column) sums of products with one column, about the means."""
        column_sum = self.gram[:, column_index, CONSTANT, None]
        return self.gram[:, column_index] - column_sum * self._shifted_means

    def unshifted_gram(self, dense_indices: Ints) -> Floats:
        """Return X'WX of the columns as given."""
        return _add_offsets_in_place(self.gram.copy(), self.shift, dense_indices)

    @property
    def _shifted_means(self) -> Floats:
        """Return the means of the columns of Z, which are zero only for the centred ones."""
        return self.gram[:, CONSTANT] / self.weight[:, None]


def sum_cross_products(
    table: Table, problem: Problem, others: Sequence[Accumulator] = (), centre: Floats | None = None
) -> CrossProducts:
    """Sum the cross-products in one pass, which the accumulators in `others` share.

    A (group, column) `centre` near the means is subtracted from the columns, for those accumulators
    too. Without one, they see the columns as given, and each block is then centred by itself.
    """
    sums = _GramSums(problem, centre)
    # The others come first, because measuring the cross-products may centre a block in place.
    run_matrix_pass(table, problem._replace(shift=centre), [*others, sums], "Fitting")
    return sums.centred_at_means()


class _GramPart(NamedTuple):
    """The cross-products of one block."""

    ids: Ints  # (segment,): the group of each segment
    shift: Floats | None  # (segment, column): the means that the block was centred at, if any
    gram: Floats  # (segment, column, column)
    log_weights: Floats  # (segment,)
    faults: dict[int, DataError]


class _GramSums:
    """An accumulator of cross-products about a given centre, or each group's first means."""

    def __init__(self, problem: Problem, centre: Floats | None) -> None:
        n_groups, width = problem.design.active.shape
        self.measure = partial(_measure_gram, centre is not None)
        self._dense_indices = problem.design.dense_indices
        self._gram = np.zeros((n_groups, width, width))
        self._shift = np.zeros((n_groups, width)) if centre is None else centre
        self._log_weights = np.zeros(n_groups)
        self._faults: dict[int, DataError] = {}

    def add(self, part: _GramPart) -> None:
        if part.shift is not None:
            is_first_block = self._gram[part.ids, CONSTANT, CONSTANT] == 0
            self._shift[part.ids[is_first_block]] = part.shift[is_first_block]
            offsets = part.shift - self._shift[part.ids]
            _add_offsets_in_place(part.gram, offsets, self._dense_indices)
        add_at(self._gram, part.ids, part.gram)
        self._log_weights[part.ids] += part.log_weights
        self._faults = part.faults | self._faults  # The earlier fault of a group wins.

    def centred_at_means(self) -> CrossProducts:
        """Move the centre to each group's overall means, in place, and return the result."""
        dense = self._dense_indices
        raw_squares = diagonal(self._gram).copy()
        weight = self._gram[:, CONSTANT, CONSTANT, None]
        means = self._shift.copy()
        means[:, dense] += np.nan_to_num(self._gram[:, CONSTANT, dense] / weight)
        means[:, CONSTANT] = 0
        gram = _add_offsets_in_place(self._gram, self._shift - means, dense)
        return CrossProducts(gram, means, raw_squares, self._log_weights, self._faults)


def _measure_gram(is_centred: bool, rows: WorkingRows) -> _GramPart:
    segments = rows.segments
    shift = None if is_centred else _centre_in_place(rows)
    if rows.rows.weights is None:
        log_weights = np.zeros(segments.count)
    else:
        log_weights = segments.sum(np.log(rows.rows.weights))
    return _GramPart(segments.ids, shift, rows.weighted_matrix().gram(), log_weights, rows.faults)


def _centre_in_place(rows: WorkingRows) -> Floats:
    """Subtract from a block's dense columns their (segment, column) means, and return those."""
    matrix = rows.matrix
    segments = rows.segments
    if rows.weights is None:
        column_sums = segments.sum(matrix.dense)
    else:
        column_sums = segments.cross(matrix.dense, rows.weights[None])[..., 0]

    shift = np.zeros((segments.count, matrix.width))
    shift[:, matrix.column_indices] = column_sums / column_sums[:, CONSTANT, None]
    shift[:, CONSTANT] = 0
    matrix.subtract(segments.repeat(shift[:, matrix.column_indices]))
    return shift


def _add_offsets_in_place(gram: Floats, offsets: Floats, dense_indices: Ints) -> Floats:
    """Update cross-products G as if the (group, column) offsets d were added to the columns.

    With the column sums s = X'w, the result is

        G + d s' + s d' + (Σw) d d'  =  G + d h' + h d',   where h = s + (Σw) d / 2.

    Only dense columns have offsets. `gram` is overwritten, since it may fill most of the memory.
    """
    all_dense = len(dense_indices) == offsets.shape[1]
    dense = slice(None) if all_dense else dense_indices
    h = gram[:, CONSTANT] + 0.5 * offsets * gram[:, CONSTANT, CONSTANT, None]
    change = offsets[:, dense, None] * h[:, None, :]
    gram[:, dense] += change
    gram[:, :, dense] += change.swapaxes(1, 2)
    return gram


class _RFactorPart(NamedTuple):
    ids: Ints  # (segment,): the group of each segment
    factors: Floats  # (segment, size, size)


class RFactors:
    """An accumulator of the R factor of each group's QR decomposition.

    The R of two blocks is the R of their two R factors, stacked one above the other. `total` has
    the shape (group, size, size).
    """

    def __init__(
        self, n_groups: int, size: int, measure: Callable[[WorkingRows], _RFactorPart]
    ) -> None:
        self.measure = measure
        self.total = np.zeros((n_groups, size, size))

    def add(self, part: _RFactorPart) -> None:
        stacked = np.concatenate([self.total[part.ids], part.factors], axis=1)
        self.total[part.ids] = r_factor(stacked)


class Householder(RFactors):
    """An accumulator of a square root of X'WX, by Householder QR of √W X.

    The largest set of dummy variables D is orthogonal already, so it is not factored. It is
    projected out of the other columns, and its rows of the root come from the cross-products:
    they are D'WX, divided by the norms of the dummies.
    """

    def __init__(self, problem: Problem, gram: Floats) -> None:
        n_groups, width = problem.design.active.shape
        dummy_indices = problem.design.widest_dummies
        if dummy_indices is None:
            dummy_indices = np.zeros(0, np.intp)
        self._other_indices = np.delete(np.arange(width), dummy_indices)

        norms = np.sqrt(gram[:, dummy_indices, dummy_indices])[..., None]
        self._dummy_rows = np.zeros((n_groups, len(dummy_indices), width))
        np.divide(gram[:, dummy_indices], norms, where=norms > 0, out=self._dummy_rows)

        # These are the (group, dummy, other column) coefficients of the other columns on D. A last
        # row of zeros serves the data rows in which no dummy is set.
        slopes = np.nan_to_num(self._dummy_rows[..., self._other_indices] / norms)
        slopes = np.pad(slopes, ((0, 0), (0, 1), (0, 0)))
        measure = partial(_factor_without_dummies, self._other_indices, slopes)
        super().__init__(n_groups, len(self._other_indices), measure)

    def root(self, groups: Ints) -> Floats:
        """Return (group, column, column) matrices A with A'A = X'WX, for some groups."""
        width = self._dummy_rows.shape[2]
        other_rows = np.zeros((len(groups), len(self._other_indices), width))
        other_rows[..., self._other_indices] = self.total[groups]
        return np.concatenate([self._dummy_rows[groups], other_rows], axis=1)


def _factor_without_dummies(other_indices: Ints, slopes: Floats, rows: WorkingRows) -> _RFactorPart:
    """Project the largest set of dummies out of a block's other columns, and factor those."""
    matrix = rows.weighted_matrix()
    segments = rows.segments
    columns = matrix.expanded(other_indices)
    if matrix.dummies:
        widest = max(matrix.dummies, key=lambda dummies: len(dummies.column_indices))
        group_of_row = segments.repeat(segments.ids)
        explained = slopes[group_of_row, widest.filled_column].T
        columns -= explained if widest.values is None else explained * widest.values
    return _RFactorPart(segments.ids, segments.r_factors(columns))


def transformed_r_factors(problem: Problem, changed_indices: Ints, transform: Floats) -> RFactors:
    """Return an accumulator of the R factors of √W X T. Its pass must use double-double.

    The transform T is (group, column, column), and equals the identity outside the columns
    `changed_indices`.
    """
    n_groups, width = problem.design.active.shape
    return RFactors(n_groups, width, partial(_factor_transformed, changed_indices, transform))


def _factor_transformed(
    changed_indices: Ints, transform: Floats, rows: WorkingRows
) -> _RFactorPart:
    columns = rows.matrix.expanded().copy()
    for index in changed_indices:
        columns[index] = rows.matrix.times(DoubleDouble(transform[:, :, index]))
    if rows.root_weights is not None:
        columns *= rows.root_weights
    return _RFactorPart(rows.segments.ids, rows.segments.r_factors(columns))


class _GradientPart(NamedTuple):
    ids: Ints  # (segment,): the group of each segment
    products: DoubleDouble  # (segment, column)
    squares: Floats  # (segment,)


class Gradient:
    """An accumulator of X'WXc in double-double, for a (group, column) combination c.

    If c is 1 for the response and minus the coefficient for each predictor, then Xc are the
    residuals e. The total is then X'We, which is zero at the least-squares solution.

    Attributes
    ----------
    total
        (group, column) X'WXc.
    squares
        (group,) The weighted sum of squares of Xc.
    """

    def __init__(self, combination: DoubleDouble) -> None:
        self.measure = partial(_measure_gradient, combination)
        self.total = DoubleDouble(np.zeros_like(combination.high))
        self.squares = np.zeros(len(combination.high))

    def add(self, part: _GradientPart) -> None:
        self.total[part.ids] = self.total[part.ids] + part.products
        self.squares[part.ids] += part.squares


def _measure_gradient(combination: DoubleDouble, rows: WorkingRows) -> _GradientPart:
    combined = rows.matrix.extended_times(combination)
    weighted = combined if rows.weights is None else combined * rows.weights
    squares = rows.segments.sum(weighted.high * combined.high)
    return _GradientPart(rows.segments.ids, rows.matrix.extended_transpose_times(weighted), squares)
