"""X = QR and the columns to keep, by the quickest method that leaves no doubt.

X = QR, and which columns to keep: by Cholesky where that is safe, and from a root elsewhere.

A column is dependent if the earlier ones leave no more of it than rounding can explain:

    |x_j - Σ w_k x_k|  ≤  noise_j + Σ |w_k| noise_k

Column j of inverse(R) is (-w, 1) over that remainder, so the test is noise' |inverse(R)| ≥ 1.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import BESIDE_CONSTANT, CONSTANT, RESPONSE, NamedReference, Role
from regcli.linalg.problem import Problem, run_matrix_pass
from regcli.numeric.arrays import (
    Bools,
    Floats,
    Ints,
    any_each,
    diagonal,
    identity_outside,
    outer,
    squares,
    times,
    triangle_of,
)
from regcli.numeric.tolerances import (
    CANCELLED_LENGTH,
    CANCELLED_SQUARES,
    CHOLESKY_INFLATION,
    CHOLESKY_RIDGE,
    REFINED_ROUNDING,
    SLIGHT_INFLATION,
    SUM_ROUNDING,
    WORN_LENGTH,
)
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.linalg.absorption import Absorber


class Decomposition(NamedTuple):
    """Indexed by group and slot. The rows and columns of a slot that is not kept are zero."""

    kept: Bools
    coordinates: Floats  # Q'X: every column in the kept ones' orthonormal basis; R among those
    inverse: Floats  # of R
    remainder: Floats  # the length of what the kept columns leave of each column

    def of(self, groups: Ints) -> "Decomposition":
        return Decomposition(*(field[groups] for field in self))  # type: ignore[arg-type]

    def replaced(self, groups: Ints, other: "Decomposition") -> "Decomposition":
        if len(groups) == len(self.kept):
            return other
        merged = Decomposition(*(field.copy() for field in self))  # type: ignore[arg-type]
        for ours, theirs in zip(merged, other, strict=True):
            ours[groups] = theirs
        return merged

    @property
    def lengths(self) -> Floats:
        return np.sqrt(squares(self.coordinates, 1) + self.remainder**2)

    def inflation(self, squared_lengths: Floats) -> Floats:
        """The largest variance inflation: max of |x_j|² inverse(X'X)_jj."""
        largest: Floats = (squares(self.inverse) * squared_lengths).max(axis=1)
        return largest

    def regression(self, column_indices: Ints) -> Floats:
        """(group, slot, column): the coefficients of some columns on the kept ones."""
        return self.inverse @ self.coordinates[:, :, column_indices]

    def rounding_left(self, column_indices: Ints, noise: Floats) -> Floats:
        """How long the remainders of some columns may be from rounding alone."""
        weights = np.abs(self.regression(column_indices)).swapaxes(1, 2)
        return noise[:, column_indices] + times(weights, noise)


def from_cross_products(
    gram: Floats, summed: Floats, active: Bools, noise: Floats
) -> tuple[Decomposition, Bools]:
    """By Cholesky, R'R = X'X. Also gives the groups where the result is in doubt.

    `summed` is the diagonal as it was summed, before any centring: it bounds the rounding.
    """
    kept = active & (summed > 0)
    scale = np.where(summed > 0, 1 / np.sqrt(summed), 0)
    lower, doubtful = _cholesky_where_possible(gram * outer(scale, scale), kept)
    upper = lower.swapaxes(1, 2)
    inverse = invert_upper(upper) * outer(scale * kept, kept)
    coordinates = upper * outer(kept, np.sqrt(summed))
    others = np.flatnonzero(~kept.all(axis=0))
    projected = inverse.swapaxes(1, 2) @ gram[:, :, others]
    coordinates[:, :, others] = np.where(
        kept[:, None, others], coordinates[:, :, others], projected
    )
    remainder = np.sqrt(np.maximum(diagonal(gram) - squares(coordinates, 1), 0))
    decomposition = Decomposition(kept, coordinates, inverse, remainder)
    doubtful |= ~(decomposition.inflation(summed) < CHOLESKY_INFLATION)
    return decomposition, doubtful | any_each(_is_dependent(inverse, noise))


def from_root(root: Floats, active: Bools, noise: Floats, rows: Floats) -> Decomposition:
    """By Householder QR of any A with A'A = X'X, without the dependent columns."""
    kept = active & (np.sqrt(squares(root, 1)) > noise)
    decomposition = _triangulated(root, kept)[0]
    doubtful = np.flatnonzero(any_each(_is_dependent(decomposition.inverse, noise) & kept))
    if not len(doubtful):
        return decomposition
    carried = noise[doubtful, :, None] * np.eye(noise.shape[1])
    kept = _independent_by_halves(root[doubtful], carried, kept[doubtful])
    kept &= np.cumsum(kept, axis=1) <= rows[doubtful, None]
    return decomposition.replaced(doubtful, _triangulated(root[doubtful], kept)[0])


def from_remainders(
    root: Floats, recipes: Floats, candidates: Bools, noise: Floats
) -> Decomposition:
    """The decomposition of X from a root of XT, where the columns of T are the `recipes`.

    T is the identity, but that some columns of X have had their regression on others taken off.
    What is left of those is then factored without cancellation.
    """
    kept = _independent(root, noise[:, :, None] * recipes, candidates)
    _, coordinates, inverse, remainder = _triangulated(root, kept)[0]
    weights = np.eye(recipes.shape[1]) - recipes
    changed = np.flatnonzero(weights.any(axis=(0, 1)))
    for column_index in sorted(
        changed, key=lambda column_index: column_index == CONSTANT
    ):  # it may lean on later ones
        coordinates[:, :, column_index] += times(coordinates, weights[:, :, column_index])
    return Decomposition(kept, coordinates, recipes @ inverse, remainder)


def invert_upper(upper: Floats) -> Floats:
    """By halves: a sixth of the work of a general inverse, and no call for each small matrix."""
    size = upper.shape[-1]
    if size == 1:
        return 1 / upper
    if len(upper) < 16 and size <= 64:
        return np.asarray(np.linalg.inv(upper), np.float64)
    half, inverse = size // 2, np.zeros_like(upper)
    first = inverse[:, :half, :half] = invert_upper(upper[:, :half, :half])
    second = inverse[:, half:, half:] = invert_upper(upper[:, half:, half:])
    inverse[:, :half, half:] = -first @ upper[:, :half, half:] @ second
    return inverse


def _cholesky_where_possible(unit: Floats, kept: Bools) -> tuple[Floats, Bools]:
    """One singular group fails a whole batch, so such groups are found and given the identity."""

    def cholesky(among: Bools, ridge: float = 0) -> Floats:
        matrices = identity_outside(unit, among)
        if ridge:
            matrices = matrices + ridge * np.eye(kept.shape[1])
        return np.asarray(np.linalg.cholesky(matrices), np.float64)

    try:
        return cholesky(kept), np.zeros(len(unit), dtype=bool)
    except np.linalg.LinAlgError:
        pass
    try:
        # With a ridge it goes through, and a dependent column shows as a tiny pivot.
        pivots = diagonal(cholesky(kept, CHOLESKY_RIDGE))
        singular = any_each(pivots**2 < 1 / CHOLESKY_INFLATION)
        return cholesky(kept & ~singular[:, None]), singular
    except np.linalg.LinAlgError:
        return cholesky(np.zeros_like(kept)), np.ones(len(unit), dtype=bool)


def _is_dependent(inverse: Floats, noise: Floats) -> Bools:
    dependent: Bools = ~(np.einsum("gi,gij->gj", noise, np.abs(inverse)) < 1)
    return dependent


def _independent(root: Floats, carried: Floats, candidates: Bools) -> Bools:
    """The candidates that do not depend on earlier ones.

    Column j of `carried` holds the noise that each original column brings into column j.
    """
    above_noise: Bools = np.sqrt(squares(root, 1)) > np.abs(carried).sum(axis=1)
    candidates = candidates & above_noise
    if candidates.sum(axis=1).max() < 2:
        return candidates
    inverse = _triangulated(root, candidates)[0].inverse
    if (np.abs(carried @ inverse).sum(axis=1) < 1).all():
        return candidates
    return _independent_by_halves(root, carried, candidates)


def _independent_by_halves(root: Floats, carried: Floats, candidates: Bools) -> Bools:
    """Settle the first half, project it out, and settle the second.

    That takes the time of a few QRs however many columns are dropped.
    """
    half = candidates.shape[1] // 2
    kept = np.zeros_like(candidates)
    kept[:, :half] = _independent(root[..., :half], carried[..., :half], candidates[:, :half])
    decomposition, leftover = _triangulated(root, kept)
    weights = decomposition.inverse[:, :half, :half] @ decomposition.coordinates[:, :half, half:]
    carried = carried[..., half:] - carried[..., :half] @ weights
    kept[:, half:] = _independent(leftover[..., half:], carried, candidates[:, half:])
    return kept


def _triangulated(root: Floats, kept: Bools) -> tuple[Decomposition, Floats]:
    """QR with the kept columns first. Also gives a root of what they leave of the others."""
    order = np.argsort(~kept, axis=1, kind="stable")
    back = np.argsort(order, axis=1)
    leading = np.take_along_axis(kept, order, axis=1)
    triangle = triangle_of(np.take_along_axis(root, order[:, None], axis=2))

    def in_slot_order(matrices: Floats) -> Floats:
        rows = np.take_along_axis(matrices, back[..., None], axis=1)
        return np.take_along_axis(rows, back[:, None], axis=2)

    inverse = invert_upper(_without_zero_pivots(identity_outside(triangle, leading)))
    inverse = in_slot_order(np.where(np.triu(outer(leading, leading)), inverse, 0))
    coordinates = in_slot_order(triangle * leading[..., None])
    leftover = in_slot_order(triangle * ~leading[..., None])
    return Decomposition(kept, coordinates, inverse, np.sqrt(squares(leftover, 1))), leftover


def _without_zero_pivots(triangles: Floats) -> Floats:
    """An exact zero must still invert, to be found dependent."""
    least, column_indices = (
        REFINED_ROUNDING * np.sqrt(squares(triangles, 1)),
        np.arange(triangles.shape[1]),
    )
    pivots, mended = diagonal(triangles), triangles.copy()
    mended[:, column_indices, column_indices] = np.where(np.abs(pivots) > least, pivots, least)
    return mended


class Columns(NamedTuple):
    """What the first passes tell of the columns, by group and slot. A failed group has zeros."""

    gram: Floats
    summed: Floats  # its diagonal before centring and demeaning cancelled any of it
    input_noise: Floats  # how much of each length may be the input's rounding
    active: Bools


class Decomposed(NamedTuple):
    problem: Problem
    decomposition: Decomposition
    noise: Floats  # the input's rounding and the arithmetic's
    refined_noise: Floats  # what refinement leaves of that


def decompose(
    table: Table,
    problem: Problem,
    columns: Columns,
    *,
    rows: Floats,
    absorber: "Absorber | None",
    baselines: Sequence[NamedReference],
    careful: bool,
) -> Decomposed:
    """`careful` asks for QR wherever it would add a digit to Cholesky's."""
    lengths = np.nan_to_num(np.sqrt(columns.summed))
    demeaning = (absorber.rounding if absorber else 0) * lengths
    noise = columns.input_noise + np.maximum(SUM_ROUNDING * lengths, demeaning)
    cholesky, doubtful = from_cross_products(columns.gram, columns.summed, columns.active, noise)
    found = Decomposed(problem, cholesky, noise, columns.input_noise + demeaning)

    cancelled = (cholesky.remainder**2 < CANCELLED_SQUARES * columns.summed) & _asked_about(problem)
    could_gain = careful and ~(cholesky.inflation(columns.summed) <= SLIGHT_INFLATION)
    doubtful = (doubtful | any_each(cancelled) | could_gain) & (lengths[:, RESPONSE] > 0)
    if not doubtful.any():
        return found
    found = _by_qr(table, found, columns, rows, doubtful, baselines)
    unsure = _unsure(found, columns) & doubtful[:, None]
    # Refinement finds the response's remainder by itself, unless effects must be taken off again.
    if not (unsure if absorber else unsure[:, :RESPONSE]).any():
        return found
    return _by_remainders(table, found, columns.input_noise, absorber, unsure)


def _asked_about(problem: Problem) -> Bools:
    """The slots without a coefficient whose remainder matters.

    They are the response and, with no intercept, the constant: the terms may span it.
    """
    asked: Bools = problem.design.roles == Role.RESPONSE
    asked[CONSTANT] = problem.shift is None
    return asked


def _by_qr(
    table: Table,
    found: Decomposed,
    columns: Columns,
    rows: Floats,
    doubtful: Bools,
    baselines: Sequence[NamedReference],
) -> Decomposed:
    """One pass."""
    from regcli.linalg.cross_products import Householder

    problem, groups = found.problem, np.flatnonzero(doubtful)
    householder = Householder(problem, columns.gram)
    run_matrix_pass(table, problem.focused(doubtful), [householder], "Factoring", expanded=True)
    root, noise, active = householder.root(groups), found.noise[groups], columns.active[groups]
    qr, left_out = from_root(root, active, noise, rows[groups]), np.zeros_like(columns.active)
    for baseline in baselines:
        # If one of a term's columns must go, and the named baseline can be the one, it is.
        active = active & ~left_out[groups]
        loses = any_each((active & ~qr.kept)[:, baseline.term_indices])
        if loses.any():
            trial = from_root(root, active & ~baseline.columns[groups], noise, rows[groups])
            same_span = np.flatnonzero(loses & (trial.kept.sum(axis=1) == qr.kept.sum(axis=1)))
            qr = qr.replaced(same_span, trial.of(same_span))
            left_out[groups[same_span]] |= baseline.columns[groups[same_span]]
    return found._replace(
        problem=problem._replace(design=problem.design.without(left_out)),
        decomposition=found.decomposition.replaced(groups, qr),
    )


def _unsure(found: Decomposed, columns: Columns) -> Bools:
    """The columns that QR left few digits of, unless the input's rounding explains what it left."""
    qr, design = found.decomposition, found.problem.design
    left = np.where(qr.kept, np.abs(diagonal(qr.coordinates)), qr.remainder)
    cancelled = left < np.where(qr.kept, WORN_LENGTH, CANCELLED_LENGTH) * np.sqrt(columns.summed)
    unsure = cancelled & (design.active | _asked_about(found.problem))
    column_indices = np.flatnonzero(
        any_each(unsure & ~qr.kept, 0) & (design.roles != Role.RESPONSE)
    )
    explained = qr.remainder[:, column_indices] <= qr.rounding_left(
        column_indices, columns.input_noise
    )
    unsure[:, column_indices] &= qr.kept[:, column_indices] | ~explained
    return unsure


def _by_remainders(
    table: Table, found: Decomposed, noise: Floats, absorber: "Absorber | None", unsure: Bools
) -> Decomposed:
    """Work out those columns' remainders in double-double, and factor these in their place."""
    from regcli.linalg.cross_products import remainder_triangles

    problem, qr = found.problem, found.decomposition
    lengths = np.nan_to_num(qr.lengths)
    if absorber:
        from regcli.linalg.absorption import absorb_again

        problem = absorb_again(table, problem, absorber, lengths)
        noise = noise + absorber.refined_rounding * lengths
    doubtful, groups = any_each(unsure), np.flatnonzero(any_each(unsure))
    column_indices = np.flatnonzero(any_each(unsure, 0) | _asked_about(problem))
    recipes = _recipes(qr, column_indices)
    triangles = remainder_triangles(problem, column_indices, recipes)
    focused = problem.focused(doubtful)
    run_matrix_pass(table, focused, [triangles], "Factoring", extended=True, expanded=True)
    # A column that was dropped beyond doubt is not worked out anew, so it must not come back.
    candidates = qr.kept | (unsure & problem.design.active)
    precise = from_remainders(
        triangles.total[groups], recipes[groups], candidates[groups], noise[groups]
    )
    return Decomposed(
        problem,
        qr.replaced(groups, precise),
        noise=np.where(doubtful[:, None], noise + SUM_ROUNDING * lengths, found.noise),
        refined_noise=np.where(doubtful[:, None], noise, found.refined_noise),
    )


def _recipes(qr: Decomposition, column_indices: Ints) -> Floats:
    """(group, slot, column): each of these columns less its regression on the earlier kept ones."""
    width = qr.kept.shape[1]
    earlier = np.arange(width)[:, None] < column_indices
    earlier[BESIDE_CONSTANT, column_indices == CONSTANT] = (
        True  # if it is asked about, on all of them
    )
    recipes = np.tile(np.eye(width), (len(qr.kept), 1, 1))
    recipes[:, :, column_indices] -= qr.inverse @ (qr.coordinates[:, :, column_indices] * earlier)
    return recipes
