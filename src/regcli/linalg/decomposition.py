"""The decomposition X = QR, and the choice of the linearly independent columns to keep.

X stands for the weighted columns in the working basis. `decompose` tries three methods in order
of cost, and goes on to the next only for the groups whose result is in doubt:

1. Cholesky of X'X, which needs no further pass over the data.
2. Householder QR, which takes one pass.
3. QR again, after the columns that lost digits are residualised in double-double.

The noise of a column is the part of its norm that may be rounding error. A column is dependent if
its residual on the earlier columns, with coefficients w, is no larger than noise can explain:

    |x_j - Σ w_k x_k|  ≤  noise_j + Σ |w_k| noise_k

Column j of inverse(R) is (-w, 1) divided by the left side, so the test is noise' |inverse(R)| ≥ 1.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import ALL_BUT_CONSTANT, CONSTANT, RESPONSE, NamedReference, Role
from regcli.linalg.cross_products import Householder, transformed_r_factors
from regcli.linalg.problem import Problem, run_matrix_pass
from regcli.numeric.arrays import (
    Bools,
    Floats,
    Ints,
    any_along,
    diagonal,
    identity_outside,
    matvec,
    outer,
    r_factor,
    sum_squares,
)
from regcli.numeric.tolerances import (
    CANCELLED_LENGTH,
    CANCELLED_PREDICTOR_LENGTH,
    CANCELLED_SQUARES,
    CHOLESKY_INFLATION,
    CHOLESKY_RIDGE,
    REFINED_ROUNDING,
    SLIGHT_INFLATION,
    SUM_ROUNDING,
)
from regcli.sources.table import Table

# The code for fixed effects is loaded only by models that have them.
if TYPE_CHECKING:
    from regcli.linalg.absorption import Absorber

_FACTORING_STAGE = "Factoring"

# LAPACK's general inverse is faster than block inversion for a few small matrices.
_FEW_MATRICES = 16
_SMALL_MATRIX_SIZE = 64


class Decomposition(NamedTuple):
    """The QR decomposition of each group's kept columns, and the other columns' relation to it.

    Q has one column for each kept column, at the same index. For a column that is not kept, the
    row of `coordinates` is zero, and so are the row and the column of `inverse`.
    """

    kept: Bools  # (group, column)
    coordinates: Floats  # (group, column, column): Q'X, which is R among the kept columns
    inverse: Floats  # (group, column, column): inverse(R)
    residual_norms: (
        Floats  # (group, column): the norm of each column's residual on the kept columns
    )

    @property
    def lengths(self) -> Floats:
        """Return the (group, column) norms of the columns."""
        return np.sqrt(sum_squares(self.coordinates, axis=1) + self.residual_norms**2)

    def inflation(self, squared_lengths: Floats) -> Floats:
        """Return each group's largest variance inflation factor, |x_j|² inverse(X'X)_jj."""
        largest: Floats = (sum_squares(self.inverse) * squared_lengths).max(axis=1)
        return largest

    def regression(self, column_indices: Ints) -> Floats:
        """Return the coefficients of m columns on the kept ones, as (group, column, m)."""
        return self.inverse @ self.coordinates[:, :, column_indices]

    def rounding_bound(self, column_indices: Ints, noise: Floats) -> Floats:
        """Return the largest remainders of m columns that noise can explain, as (group, m).

        This is noise_j + Σ |w_k| noise_k, where w are the coefficients of column j.
        """
        weights = np.abs(self.regression(column_indices)).swapaxes(1, 2)
        return noise[:, column_indices] + matvec(weights, noise)

    def select_groups(self, groups: Ints) -> "Decomposition":
        """Return the decomposition of some groups only."""
        return Decomposition(
            self.kept[groups],
            self.coordinates[groups],
            self.inverse[groups],
            self.residual_norms[groups],
        )

    def replace_groups(self, groups: Ints, replacement: "Decomposition") -> "Decomposition":
        """Return a decomposition in which some groups, in ascending order, are replaced."""
        if len(groups) == len(self.kept):
            return replacement
        merged = Decomposition(
            self.kept.copy(),
            self.coordinates.copy(),
            self.inverse.copy(),
            self.residual_norms.copy(),
        )
        for field, new_values in zip(merged, replacement, strict=True):
            field[groups] = new_values
        return merged


class ColumnSums(NamedTuple):
    """What the first passes tell about the columns. A failed group has zero sums."""

    gram: Floats  # (group, column, column): X'X in the working basis
    raw_squares: Floats  # (group, column): its diagonal before centring and demeaning reduced it
    input_noise: Floats  # (group, column): the noise that comes from the rounding of the input
    active: Bools  # (group, column): the columns that should get a coefficient


class DecomposedProblem(NamedTuple):
    """A decomposition, with the problem that it belongs to and the noise that it allowed for."""

    problem: Problem  # It may have lost reference levels, or gained corrections to its effects.
    decomposition: Decomposition
    noise: Floats  # (group, column): from the rounding of the input and of the arithmetic
    refined_noise: Floats  # (group, column): the part that iterative refinement cannot remove


def decompose(
    table: Table,
    problem: Problem,
    sums: ColumnSums,
    *,
    rows: Floats,
    absorber: "Absorber | None",
    references: Sequence[NamedReference],
    prefer_qr: bool,
) -> DecomposedProblem:
    """Decompose every group by the fastest method that leaves no doubt about the result.

    `rows` is the number of rows in each group. `references` are the reference levels to drop first
    if their term is collinear. `prefer_qr` asks for QR wherever Cholesky may lack 13 digits.
    """
    norms = np.sqrt(np.fmax(sums.raw_squares, 0))
    demeaning_noise = (absorber.rounding if absorber else 0) * norms
    noise = sums.input_noise + np.maximum(SUM_ROUNDING * norms, demeaning_noise)
    most_inflation = SLIGHT_INFLATION if prefer_qr else CHOLESKY_INFLATION
    cholesky, doubtful = _from_cross_products(sums, noise, most_inflation)
    result = DecomposedProblem(problem, cholesky, noise, sums.input_noise + demeaning_noise)

    cancelled = cholesky.residual_norms**2 < CANCELLED_SQUARES * sums.raw_squares
    doubtful |= any_along(cancelled & _remainder_matters(problem))
    doubtful &= norms[:, RESPONSE] > 0  # This leaves out the groups that have failed.
    if not doubtful.any():
        return result

    result = _redo_by_qr(table, result, sums, rows, doubtful, references)
    inaccurate = _inaccurate_columns(result, sums) & doubtful[:, None]
    # Refinement corrects the remainder of the response, unless it must also be demeaned again.
    needs_correction = inaccurate if absorber else inaccurate[:, :RESPONSE]
    if not needs_correction.any():
        return result
    return _redo_residualised(table, result, sums.input_noise, absorber, inaccurate)


def _remainder_matters(problem: Problem) -> Bools:
    """Flag the columns that have no coefficient, but whose remainder is used.

    The remainder of the response gives the RSS. If there is no intercept, the remainder of the
    constant tells whether the terms span a constant.
    """
    matters: Bools = np.zeros(problem.design.width, dtype=bool)
    matters[RESPONSE] = True
    matters[CONSTANT] = problem.shift is None
    return matters


def _is_dependent(inverse: Floats, noise: Floats) -> Bools:
    """Flag the (group, column) entries where noise' |inverse(R)| is at least 1, or is NaN."""
    dependent: Bools = ~(np.einsum("gi,gij->gj", noise, np.abs(inverse)) < 1)
    return dependent


def invert_upper(upper: Floats) -> Floats:
    """Invert a (group, n, n) stack of upper triangular matrices, by recursion on their blocks.

        inverse([A B]) = [inverse(A)  -inverse(A) B inverse(D)]
               ([0 D])   [0            inverse(D)             ]

    That is a sixth of the work of a general inverse, and needs no call for each small matrix.
    """
    size = upper.shape[-1]
    if size == 1:
        return 1 / upper
    if len(upper) < _FEW_MATRICES and size <= _SMALL_MATRIX_SIZE:
        return np.asarray(np.linalg.inv(upper), np.float64)

    half = size // 2
    top_left = invert_upper(upper[:, :half, :half])
    bottom_right = invert_upper(upper[:, half:, half:])
    inverse = np.zeros_like(upper)
    inverse[:, :half, :half] = top_left
    inverse[:, half:, half:] = bottom_right
    inverse[:, :half, half:] = -top_left @ upper[:, :half, half:] @ bottom_right
    return inverse


# Method 1: Cholesky


def _from_cross_products(
    sums: ColumnSums, noise: Floats, most_inflation: float
) -> tuple[Decomposition, Bools]:
    """Solve R'R = X'X by Cholesky, and flag the groups whose result is in doubt."""
    gram = sums.gram
    raw_squares = sums.raw_squares
    kept = sums.active & (raw_squares > 0)

    # The columns are scaled to unit norm for the factorisation, and scaled back afterwards.
    scale = np.where(raw_squares > 0, 1 / np.sqrt(raw_squares), 0)
    lower, singular = _cholesky_where_possible(gram * outer(scale, scale), kept)
    upper = lower.swapaxes(1, 2)
    inverse = invert_upper(upper) * outer(scale * kept, kept)
    coordinates = upper * outer(kept, np.sqrt(raw_squares))

    # A column z that is not kept, such as the response, has Q'z = inverse(R)' X'z.
    others = np.flatnonzero(~kept.all(axis=0))
    projected = inverse.swapaxes(1, 2) @ gram[:, :, others]
    is_kept = kept[:, None, others]
    coordinates[:, :, others] = np.where(is_kept, coordinates[:, :, others], projected)

    remainder = np.sqrt(np.maximum(diagonal(gram) - sum_squares(coordinates, axis=1), 0))
    decomposition = Decomposition(kept, coordinates, inverse, remainder)
    ill_conditioned = ~(decomposition.inflation(raw_squares) < most_inflation)
    return decomposition, singular | ill_conditioned | any_along(_is_dependent(inverse, noise))


def _cholesky_where_possible(scaled_gram: Floats, kept: Bools) -> tuple[Floats, Bools]:
    """Return each group's lower Cholesky factor, and flag the singular groups.

    One singular group makes numpy reject the whole stack, so such groups get the identity.
    """
    n_groups, width = kept.shape

    def cholesky(columns: Bools, ridge: float = 0) -> Floats:
        matrices = identity_outside(scaled_gram, columns)
        if ridge:
            matrices = matrices + ridge * np.eye(width)
        return np.asarray(np.linalg.cholesky(matrices), np.float64)

    try:
        return cholesky(kept), np.zeros(n_groups, dtype=bool)
    except np.linalg.LinAlgError:
        pass
    try:
        # With a ridge the factorisation succeeds, and a dependent column shows as a tiny pivot.
        pivots = diagonal(cholesky(kept, CHOLESKY_RIDGE))
        singular = any_along(pivots**2 < 1 / CHOLESKY_INFLATION)
        return cholesky(kept & ~singular[:, None]), singular
    except np.linalg.LinAlgError:
        return cholesky(np.zeros_like(kept)), np.ones(n_groups, dtype=bool)


# Method 2: Householder QR


def _redo_by_qr(
    table: Table,
    previous: DecomposedProblem,
    sums: ColumnSums,
    rows: Floats,
    doubtful: Bools,
    references: Sequence[NamedReference],
) -> DecomposedProblem:
    """Decompose the doubtful groups again by Householder QR, in one pass."""
    problem = previous.problem
    householder = Householder(problem, sums.gram)
    focused = problem.focused(doubtful)
    run_matrix_pass(table, focused, [householder], _FACTORING_STAGE, expanded=True)

    groups = np.flatnonzero(doubtful)
    root = householder.root(groups)
    noise = previous.noise[groups]
    qr = from_root(root, sums.active[groups], noise, rows[groups])

    # The later of two collinear columns is normally dropped. But if a term loses a column, and
    # dropping its named reference level instead gives the same span, then that level is dropped.
    removed = np.zeros_like(sums.active)
    for reference in references:
        active = sums.active[groups] & ~removed[groups]
        dropped = active & ~qr.kept
        loses_column = any_along(dropped[:, reference.term_indices])
        if not loses_column.any():
            continue
        trial = from_root(root, active & ~reference.columns[groups], noise, rows[groups])
        same_rank = trial.kept.sum(axis=1) == qr.kept.sum(axis=1)
        accepted = np.flatnonzero(loses_column & same_rank)
        qr = qr.replace_groups(accepted, trial.select_groups(accepted))
        removed[groups[accepted]] |= reference.columns[groups[accepted]]

    return previous._replace(
        problem=problem._replace(design=problem.design.without(removed)),
        decomposition=previous.decomposition.replace_groups(groups, qr),
    )


def from_root(root: Floats, active: Bools, noise: Floats, rows: Floats) -> Decomposition:
    """Decompose X by Householder QR of any matrix A with A'A = X'X, and drop dependent columns.

    Args:
        root: (group, column, column) The matrices A.
        active: (group, column) The columns to keep if they are independent of earlier ones.
        noise: (group, column) How much of each column's norm may be rounding error.
        rows: (group,) The number of rows of X, which limits the number of kept columns.
    """
    kept = active & (np.sqrt(sum_squares(root, axis=1)) > noise)
    decomposition = _factor(root, kept).decomposition
    deficient = np.flatnonzero(any_along(_is_dependent(decomposition.inverse, noise) & kept))
    if len(deficient) == 0:
        return decomposition

    noise_matrix = noise[deficient, :, None] * np.eye(noise.shape[1])
    independent = _independent_by_halves(root[deficient], noise_matrix, kept[deficient])
    independent &= np.cumsum(independent, axis=1) <= rows[deficient, None]
    full_rank = _factor(root[deficient], independent).decomposition
    return decomposition.replace_groups(deficient, full_rank)


def _independent_columns(root: Floats, noise_matrix: Floats, candidates: Bools) -> Bools:
    """Flag the candidates that do not depend on earlier ones.

    The columns of `root` may be combinations of the original columns. Entry (group, i, j) of
    `noise_matrix` is the noise that original column i brings into column j.
    """
    above_noise: Bools = np.sqrt(sum_squares(root, axis=1)) > np.abs(noise_matrix).sum(axis=1)
    candidates = candidates & above_noise
    if candidates.sum(axis=1).max() < 2:
        return candidates
    inverse = _factor(root, candidates).decomposition.inverse
    if (np.abs(noise_matrix @ inverse).sum(axis=1) < 1).all():
        return candidates
    return _independent_by_halves(root, noise_matrix, candidates)


def _independent_by_halves(root: Floats, noise_matrix: Floats, candidates: Bools) -> Bools:
    """Choose among the first half of the columns, project those out, and choose among the rest.

    That takes the time of a few QR decompositions, however many columns are dropped.
    """
    half = candidates.shape[1] // 2
    first = slice(None, half)
    second = slice(half, None)
    kept = np.zeros_like(candidates)
    kept[:, first] = _independent_columns(
        root[..., first], noise_matrix[..., first], candidates[:, first]
    )

    decomposition, residual_root = _factor(root, kept)
    slopes = decomposition.inverse[:, first, first] @ decomposition.coordinates[:, first, second]
    residual_noise = noise_matrix[..., second] - noise_matrix[..., first] @ slopes
    kept[:, second] = _independent_columns(
        residual_root[..., second], residual_noise, candidates[:, second]
    )
    return kept


class _Factored(NamedTuple):
    decomposition: Decomposition
    # (group, column, column): a root of the cross-products of the residuals on the kept columns
    residual_root: Floats


def _factor(root: Floats, kept: Bools) -> _Factored:
    """Decompose with a fixed choice of kept columns, by QR with those columns moved first."""
    order = np.argsort(~kept, axis=1, kind="stable")
    inverse_order = np.argsort(order, axis=1)
    leading = np.take_along_axis(kept, order, axis=1)  # the kept columns, in the new order
    triangle = r_factor(np.take_along_axis(root, order[:, None], axis=2))

    def in_original_order(matrices: Floats) -> Floats:
        rows_restored = np.take_along_axis(matrices, inverse_order[..., None], axis=1)
        return np.take_along_axis(rows_restored, inverse_order[:, None], axis=2)

    inverse = invert_upper(_without_zero_pivots(identity_outside(triangle, leading)))
    inverse = in_original_order(np.where(np.triu(outer(leading, leading)), inverse, 0))
    coordinates = in_original_order(triangle * leading[..., None])
    residual_root = in_original_order(triangle * ~leading[..., None])
    remainder = np.sqrt(sum_squares(residual_root, axis=1))
    return _Factored(Decomposition(kept, coordinates, inverse, remainder), residual_root)


def _without_zero_pivots(triangles: Floats) -> Floats:
    """Replace zero pivots with tiny ones, so that the inverse exists and shows the dependence."""
    smallest = REFINED_ROUNDING * np.sqrt(sum_squares(triangles, axis=1))
    pivots = diagonal(triangles)
    indices = np.arange(triangles.shape[1])
    invertible = triangles.copy()
    invertible[:, indices, indices] = np.where(np.abs(pivots) > smallest, pivots, smallest)
    return invertible


# Method 3: QR of residualised columns


def _inaccurate_columns(result: DecomposedProblem, sums: ColumnSums) -> Bools:
    """Flag the (group, column) entries in which QR cancelled most of the digits."""
    qr = result.decomposition
    design = result.problem.design
    residual_norms = np.where(qr.kept, np.abs(diagonal(qr.coordinates)), qr.residual_norms)
    threshold = np.where(qr.kept, CANCELLED_PREDICTOR_LENGTH, CANCELLED_LENGTH)
    cancelled = residual_norms < threshold * np.sqrt(sums.raw_squares)
    inaccurate = cancelled & (design.active | _remainder_matters(result.problem))

    # A dropped column is dependent beyond doubt if the input's rounding explains its remainder.
    is_dropped = any_along(inaccurate & ~qr.kept, axis=0) & (design.roles != Role.RESPONSE)
    dropped = np.flatnonzero(is_dropped)
    explained = qr.residual_norms[:, dropped] <= qr.rounding_bound(dropped, sums.input_noise)
    inaccurate[:, dropped] &= qr.kept[:, dropped] | ~explained
    return inaccurate


def _redo_residualised(
    table: Table,
    previous: DecomposedProblem,
    input_noise: Floats,
    absorber: "Absorber | None",
    inaccurate: Bools,
) -> DecomposedProblem:
    """Replace the inaccurate columns with their residuals on earlier ones, and factor again.

    The residuals are computed in double-double, so nothing cancels when they are factored. This
    takes one pass, and one more to refine any fixed effects.
    """
    problem = previous.problem
    qr = previous.decomposition
    norms = np.nan_to_num(qr.lengths)
    noise = input_noise
    if absorber:
        from regcli.linalg.absorption import absorb_again

        problem = absorb_again(table, problem, absorber, norms)
        noise = input_noise + absorber.refined_rounding * norms

    doubtful = any_along(inaccurate)
    changed_indices = np.flatnonzero(any_along(inaccurate, axis=0) | _remainder_matters(problem))
    transform = _residualising_transform(qr, changed_indices)
    factors = transformed_r_factors(problem, changed_indices, transform)
    focused = problem.focused(doubtful)
    run_matrix_pass(table, focused, [factors], _FACTORING_STAGE, extended=True, expanded=True)

    # A column that was dropped beyond doubt is not recomputed, so it must not be kept now.
    candidates = qr.kept | (inaccurate & problem.design.active)
    groups = np.flatnonzero(doubtful)
    accurate = _from_transformed_root(
        factors.total[groups], transform[groups], candidates[groups], noise[groups]
    )
    return DecomposedProblem(
        problem=problem,
        decomposition=qr.replace_groups(groups, accurate),
        noise=np.where(doubtful[:, None], noise + SUM_ROUNDING * norms, previous.noise),
        refined_noise=np.where(doubtful[:, None], noise, previous.refined_noise),
    )


def _residualising_transform(qr: Decomposition, changed_indices: Ints) -> Floats:
    """Return the (group, column, column) T for which XT has some columns residualised.

    Each changed column has its regression on the earlier kept columns subtracted. The constant,
    which comes first, is instead regressed on all the other kept columns.
    """
    n_groups, width = qr.kept.shape
    is_regressor = np.arange(width)[:, None] < changed_indices  # (column, changed column)
    is_regressor[ALL_BUT_CONSTANT, changed_indices == CONSTANT] = True
    slopes = qr.inverse @ (qr.coordinates[:, :, changed_indices] * is_regressor)
    transform = np.tile(np.eye(width), (n_groups, 1, 1))
    transform[:, :, changed_indices] -= slopes
    return transform


def _from_transformed_root(
    root: Floats, transform: Floats, candidates: Bools, noise: Floats
) -> Decomposition:
    """Recover the decomposition of X from a root of the cross-products of XT.

    With T = I - S, the coordinates satisfy Q'X = Q'XT + Q'X S, which is solved one column at a
    time. The inverse of R is T times the inverse for XT.
    """
    kept = _independent_columns(root, noise[:, :, None] * transform, candidates)
    transformed = _factor(root, kept).decomposition
    slopes = np.eye(transform.shape[1]) - transform
    changed_indices = np.flatnonzero(slopes.any(axis=(0, 1)))

    # The constant goes last, because it is regressed on later columns.
    coordinates = transformed.coordinates
    for index in sorted(changed_indices, key=lambda index: index == CONSTANT):
        coordinates[:, :, index] += matvec(coordinates, slopes[:, :, index])
    return Decomposition(
        kept, coordinates, transform @ transformed.inverse, transformed.residual_norms
    )
