"""The covariance of the coefficients, always in one form:  V = scale² · bread · meat · bread'.

The meat holds cross-products of scores. A score is a residual, divided by `scale`, times a column.
The columns are the fit's orthonormal ones, followed by any influences that `precision.py` adds.
The bread takes them to the coefficients.
"""

from typing import NamedTuple

import numpy as np

from regcli.linalg.estimates import Estimates
from regcli.numeric.arrays import Bools, Floats, diagonal, outer, sum_squares
from regcli.numeric.tolerances import NEGATIVE_EIGENVALUE, RESOLVED_EIGENVALUE

_MOST_PROJECTIONS = 30  # each gains 13 digits, and doubles span some 600


class Covariance(NamedTuple):
    """The covariance of each group's coefficients, with the degrees of freedom of its tests."""

    bread: Floats  # (group, column, score)
    working_bread: Floats  # the same for the shifted columns, which keep a prediction's digits
    meat: Floats | None  # (group, score, score). None stands for the identity, which is classical.
    scale: Floats
    df: Floats  # for t and F tests
    adjusted: Bools | None = None  # negative eigenvalues were set to zero
    orthonormal: "Covariance | None" = None  # the same without the influences, if it has any

    @property
    def is_classical(self) -> bool:
        """Whether it takes the model's own variance on trust, and so has no meat."""
        return self.meat is None

    @property
    def unscaled(self) -> Floats:
        """The variances of the coefficients, divided by scale²."""
        if self.meat is None:
            return sum_squares(self.bread)
        variances: Floats = np.einsum("gij,gij->gi", self.bread @ self.meat, self.bread)
        return variances

    @property
    def standard_errors(self) -> Floats:
        """The standard errors, with the shape (group, column)."""
        errors: Floats = np.sqrt(np.maximum(self.unscaled, 0)) * self.scale[:, None]
        return errors

    def roots(self) -> tuple[Floats, Floats]:
        """Return matrices L with V = LL': for the reported coefficients, and the working ones."""
        scale = self.scale[:, None, None]
        if self.meat is None:
            return self.bread * scale, self.working_bread * scale
        eigenvalues, eigenvectors = np.linalg.eigh(self.meat)
        meat_root = eigenvectors * np.sqrt(np.maximum(eigenvalues, 0))[:, None] * scale
        return self.bread @ meat_root, self.working_bread @ meat_root


class Meat(NamedTuple):
    """The meat as the residual pass summed it, times its small-sample factor."""

    total: Floats  # (group, score, score)
    sizes: Floats  # its diagonal with nothing subtracted, which bounds its rounding
    df: Floats


def classical(estimates: Estimates) -> Covariance:
    """Return the classical covariance, σ² inverse(X'WX)."""
    return Covariance(
        bread=estimates.root,
        working_bread=estimates.decomposition.inverse,
        meat=None,
        scale=estimates.sigma,
        df=estimates.df_of_tests(estimates.df_resid),
    )


def robust_meat(estimates: Estimates, total: Floats, corrected: bool) -> Meat:
    """Return a meat with n - k degrees of freedom. `corrected` multiplies it by n / (n - k)."""
    factor = estimates.nobs / estimates.df_resid if corrected else np.ones(len(total))
    return scaled_meat(estimates, Meat(total, diagonal(total), estimates.df_resid), factor)


def scaled_meat(estimates: Estimates, meat: Meat, factor: Floats) -> Meat:
    """Multiply a meat by each group's small-sample factor, and clear the scores that are not real.

    An exact fit has no scores but rounding, and a dropped column has none at all.
    """
    factor = np.where(~estimates.exact & np.isfinite(factor), factor, 0)[:, None]
    is_kept = np.ones(meat.total.shape[:2], dtype=bool)  # Any influences follow the columns.
    is_kept[:, : estimates.kept.shape[1]] = estimates.kept
    is_real = is_kept & (factor > 0)
    return Meat(
        total=np.where(outer(is_real, is_real), meat.total * factor[..., None], 0),
        sizes=np.where(is_real, meat.sizes * factor, 0),
        df=meat.df,
    )


def from_meat(estimates: Estimates, meat: Meat, scale: Floats) -> Covariance:
    """Return the sandwich of a meat that has no influences."""
    return Covariance(
        bread=estimates.root,
        working_bread=estimates.decomposition.inverse,
        meat=in_orthonormal_basis(estimates, meat.total),
        scale=np.where(estimates.df_resid > 0, scale, np.nan),
        df=estimates.df_of_tests(meat.df),
    )


def in_orthonormal_basis(estimates: Estimates, products: Floats) -> Floats:
    """Convert cross-products of scores from the design's columns to the orthonormal ones."""
    if estimates.solution.ill_conditioned.any():
        return products  # the residual pass has already converted each row
    inverse = estimates.decomposition.inverse
    return inverse.swapaxes(1, 2) @ products @ inverse


def largest_summed(estimates: Estimates, meat: Meat) -> Floats:
    """Return each group's largest variance of an orthonormal score, before any cancellation.

    Rounding changes each such variance by about EPSILON times this. A classical one would be 1.
    """
    sizes = meat.sizes[:, : estimates.kept.shape[1]]
    if not estimates.solution.ill_conditioned.any():
        sizes = np.einsum("gk,gkj->gj", sizes, estimates.decomposition.inverse**2)
    largest: Floats = np.maximum(sizes.max(axis=1), 1)
    return largest


def without_negative_eigenvalues(
    estimates: Estimates, covariance: Covariance, largest: Floats
) -> Covariance:
    """Set the negative eigenvalues of V to zero, as Cameron, Gelbach and Miller propose.

    The result depends on the units of the coefficients. As in fixest, they are the reported ones.
    """
    assert covariance.meat is not None
    # With bread = LQ', V = L (Q' meat Q) L'. The middle is well scaled, and has V's signs.
    order = np.argsort(~estimates.kept, axis=1, kind="stable")
    kept_first = np.take_along_axis(covariance.bread, order[..., None], axis=1)
    basis, _ = np.linalg.qr(kept_first.swapaxes(1, 2))
    is_kept = np.take_along_axis(estimates.kept, order, axis=1)
    middle = basis.swapaxes(1, 2) @ covariance.meat @ basis * outer(is_kept, is_kept)
    eigenvalues, eigenvectors = np.linalg.eigh(middle)
    eigenvalues[np.abs(eigenvalues) <= NEGATIVE_EIGENVALUE * largest[:, None]] = 0
    adjusted = eigenvalues[:, 0] < 0
    if not adjusted.any():
        return covariance._replace(adjusted=adjusted)

    # An adjusted group's bread becomes V's eigenvectors, and its meat picks the positive ones.
    width = estimates.kept.shape[1]
    bread = covariance.bread.copy()
    meat = covariance.meat.copy()
    bread[adjusted] = 0
    meat[adjusted] = 0
    for group in np.flatnonzero(adjusted):
        root = covariance.bread[group] @ (basis[group] * is_kept[group]) @ eigenvectors[group]
        nonzero = np.flatnonzero(eigenvalues[group])
        values = eigenvalues[group, nonzero]
        scaled_root = root[:, nonzero] * np.sqrt(np.abs(values))
        root[:, nonzero], signs = graded_eigenvectors(scaled_root, np.sign(values))
        bread[group, :, :width] = root
        meat[group, nonzero, nonzero] = signs > 0

    working_bread = np.where(
        adjusted[:, None, None], estimates.as_working(bread), covariance.working_bread
    )
    return Covariance(bread, working_bread, meat, covariance.scale, covariance.df, adjusted)


def graded_eigenvectors(root: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """Decompose V = root · diag(signs) · root' into eigenvectors times √|λ|, and the signs of λ.

    LAPACK's eigenvalues are in error by EPSILON times the largest, which can be all of a small
    coefficient's variance. So this deflates: it takes the large eigenvalues alone, removes them
    from the root, and goes on with the rest. Every step multiplies the root from the right, and so
    keeps each row accurate on its own scale.
    """
    vectors = np.zeros((len(root), 0))  # the eigenvectors so far, times √|λ|
    unit_vectors = np.zeros((len(root), 0))
    vector_signs = np.zeros(0)
    while len(vector_signs) < len(signs) and root.any():
        scaled = root / np.abs(root).max()
        eigenvalues, eigenvectors = np.linalg.eigh((scaled * signs) @ scaled.T)
        magnitudes = np.abs(eigenvalues)
        order = np.argsort(-magnitudes)[: len(signs) - len(vector_signs)]
        large = order[magnitudes[order] >= RESOLVED_EIGENVALUE * magnitudes[order[0]]]

        # V u = λ u, so these mixtures of the root's columns are the eigenvectors times √|λ|.
        lengths = np.sqrt(magnitudes[large])
        mixtures = (scaled * signs).T @ eigenvectors[:, large] / lengths
        new_vectors = root @ mixtures
        new_signs = np.sign(eigenvalues[large])
        vectors = np.c_[vectors, new_vectors]
        unit_vectors = np.c_[unit_vectors, scaled @ mixtures / lengths]
        vector_signs = np.r_[vector_signs, new_signs]

        root = root - (new_vectors * new_signs) @ (mixtures.T * signs)
        root = _project_out(root, unit_vectors)

    n_lacking = len(signs) - len(vector_signs)
    return np.pad(vectors, ((0, 0), (0, n_lacking))), np.pad(vector_signs, (0, n_lacking))


def _project_out(root: Floats, unit_vectors: Floats) -> Floats:
    """Remove what rounding has left of the large eigenvectors, which may dwarf the small ones."""
    for _ in range(_MOST_PROJECTIONS):
        size_before = np.abs(root).max()
        root = root - unit_vectors @ (unit_vectors.T @ root)
        if 2 * np.abs(root).max() >= size_before:
            break
    return root
