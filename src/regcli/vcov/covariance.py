"""Covariances of the coefficients, all in one form:  V = scale² · bread · meat · bread'.

The meat holds cross-products of scores, which are residuals (over `scale`) times columns. Those
columns are the fit's orthonormal ones, followed by the influences, if any were needed. The bread
takes them to the coefficients.
"""

from typing import NamedTuple

import numpy as np

from regcli.linalg.estimates import Estimates
from regcli.numeric.arrays import Bools, Floats, diagonal, outer, squares
from regcli.numeric.tolerances import NEGATIVE_EIGENVALUE, RESOLVED_EIGENVALUE

_MOST_PROJECTIONS = 30  # each gains 13 digits, and doubles span some 600


class Covariance(NamedTuple):
    bread: Floats  # (group, slot, score)
    working_bread: Floats  # the same for the working basis, in which predictions keep their digits
    meat: Floats | None  # None stands for the identity, which is classical
    scale: Floats
    df: Floats  # for t and F
    adjusted: Bools | None = None  # negative eigenvalues were set to zero
    orthonormal: "Covariance | None" = None  # the same without the influences

    @property
    def is_classical(self) -> bool:
        """Whether it takes the model's own variance on trust, and so has no meat."""
        return self.meat is None

    @property
    def unscaled(self) -> Floats:
        """The variances over scale²."""
        if self.meat is None:
            return squares(self.bread)
        variances: Floats = np.einsum("gij,gij->gi", self.bread @ self.meat, self.bread)
        return variances

    @property
    def standard_errors(self) -> Floats:
        errors: Floats = np.sqrt(np.maximum(self.unscaled, 0)) * self.scale[:, None]
        return errors

    def roots(self) -> tuple[Floats, Floats]:
        """Matrices L with LL' the covariance: of the reported coefficients, and of the working."""
        scale = self.scale[:, None, None]
        if self.meat is None:
            return self.bread * scale, self.working_bread * scale
        values, vectors = np.linalg.eigh(self.meat)
        half = vectors * np.sqrt(np.maximum(values, 0))[:, None] * scale
        return self.bread @ half, self.working_bread @ half


class Meat(NamedTuple):
    """As the residual pass summed it, times its small-sample factor."""

    total: Floats
    sizes: Floats  # the diagonal, with no part subtracted: it bounds the rounding
    df: Floats


def classical(estimates: Estimates) -> Covariance:
    df = estimates.df_of_tests(estimates.df_resid)
    return Covariance(estimates.root, estimates.decomposition.inverse, None, estimates.sigma, df)


def robust_meat(estimates: Estimates, total: Floats, corrected: bool) -> Meat:
    """`corrected` multiplies by n / (n - k)."""
    factor = estimates.nobs / estimates.df_resid if corrected else np.ones(len(total))
    return scaled_meat(estimates, Meat(total, diagonal(total), estimates.df_resid), factor)


def from_meat(estimates: Estimates, meat: Meat, scale: Floats) -> Covariance:
    """From a meat of the orthonormal columns alone."""
    scale = np.where(estimates.df_resid > 0, scale, np.nan)
    return Covariance(
        estimates.root,
        estimates.decomposition.inverse,
        orthonormal(estimates, meat.total),
        scale,
        estimates.df_of_tests(meat.df),
    )


def orthonormal(estimates: Estimates, products: Floats) -> Floats:
    """Cross-products from the residual pass, which has seen to that in an ill-conditioned fit."""
    if estimates.solution.ill_conditioned.any():
        return products
    return (
        estimates.decomposition.inverse.swapaxes(1, 2) @ products @ estimates.decomposition.inverse
    )


def largest_summed(estimates: Estimates, meat: Meat) -> Floats:
    """The largest variance of an orthonormal score, before anything in it cancelled.

    Each such variance is in error by about EPSILON times this. A classical one would be 1.
    """
    sizes = meat.sizes[:, : estimates.kept.shape[1]]
    if not estimates.solution.ill_conditioned.any():
        sizes = np.einsum("gk,gkj->gj", sizes, estimates.decomposition.inverse**2)
    largest: Floats = np.maximum(sizes.max(axis=1), 1)
    return largest


def without_negative_eigenvalues(
    estimates: Estimates, covariance: Covariance, largest: Floats
) -> Covariance:
    """Cameron, Gelbach and Miller's mend, made on the coefficients' own scale as fixest does."""
    assert covariance.meat is not None
    # With bread = LQ', V = L (Q' meat Q) L'. The middle is well scaled, and has V's signs.
    basis = np.linalg.qr(_kept_first(estimates, covariance.bread).swapaxes(1, 2))[0]
    leading = np.sort(estimates.kept, axis=1)[:, ::-1]
    middle = basis.swapaxes(1, 2) @ covariance.meat @ basis * outer(leading, leading)
    values, vectors = np.linalg.eigh(middle)
    values[np.abs(values) <= NEGATIVE_EIGENVALUE * largest[:, None]] = 0
    adjusted = values[:, 0] < 0
    if not adjusted.any():
        return covariance._replace(adjusted=adjusted)

    bread, meat, width = covariance.bread.copy(), covariance.meat.copy(), estimates.kept.shape[1]
    bread[adjusted], meat[adjusted] = 0, 0
    for group in np.flatnonzero(adjusted):
        columns = covariance.bread[group] @ (basis[group] * leading[group]) @ vectors[group]
        real = values[group] != 0
        sizes, signs = np.sqrt(np.abs(values[group, real])), np.sign(values[group, real])
        columns[:, real], signs = graded_eigenvectors(columns[:, real] * sizes, signs)
        bread[group, :, :width] = columns
        meat[group, np.flatnonzero(real), np.flatnonzero(real)] = signs > 0
    shifted = np.where(
        adjusted[:, None, None], estimates.as_working(bread), covariance.working_bread
    )
    return Covariance(bread, shifted, meat, covariance.scale, covariance.df, adjusted)


def _kept_first(estimates: Estimates, bread: Floats) -> Floats:
    order = np.argsort(~estimates.kept, axis=1, kind="stable")
    return np.take_along_axis(bread, order[..., None], axis=1)


def scaled_meat(estimates: Estimates, meat: Meat, factor: Floats) -> Meat:
    """An exact fit has no scores but rounding, and a column that is not kept has none at all."""
    factor = np.where(~estimates.exact & np.isfinite(factor), factor, 0)[:, None]
    influences = meat.total.shape[1] - estimates.kept.shape[1]
    scored = np.pad(estimates.kept, ((0, 0), (0, influences)), constant_values=True) & (factor > 0)
    return Meat(
        np.where(outer(scored, scored), meat.total * factor[..., None], 0),
        np.where(scored, meat.sizes * factor, 0),
        meat.df,
    )


def graded_eigenvectors(root: Floats, signs: Floats) -> tuple[Floats, Floats]:
    """For V = root · diag(signs) · root', the same form with orthogonal columns: u √|λ|, sign(λ).

    LAPACK's eigenvalues are in error by EPSILON times the largest, which can be all of a small
    coefficient's variance. So this deflates: it takes the large eigenvalues alone, removes them
    from the root, and goes on with the rest. Every step multiplies the root from the right, and so
    keeps each row accurate on its own scale.
    """
    found, found_signs, directions = np.zeros((len(root), 0)), np.zeros(0), np.zeros((len(root), 0))
    while (wanted := len(signs) - len(found_signs)) and root.any():
        scaled = root / np.abs(root).max()
        values, vectors = np.linalg.eigh((scaled * signs) @ scaled.T)
        order = np.argsort(-np.abs(values))[:wanted]
        large = order[np.abs(values[order]) >= RESOLVED_EIGENVALUE * np.abs(values[order[0]])]
        # V u = λ u, so these mixtures of the root's columns are the eigenvectors times √|λ|.
        mixtures = (scaled * signs).T @ vectors[:, large] / np.sqrt(np.abs(values[large]))
        columns, own_signs = root @ mixtures, np.sign(values[large])
        found, found_signs = np.c_[found, columns], np.r_[found_signs, own_signs]
        directions = np.c_[directions, scaled @ mixtures / np.sqrt(np.abs(values[large]))]
        root = _projected_out(root - (columns * own_signs) @ (mixtures.T * signs), directions)
    lacking = len(signs) - len(found_signs)
    return np.pad(found, ((0, 0), (0, lacking))), np.pad(found_signs, (0, lacking))


def _projected_out(root: Floats, directions: Floats) -> Floats:
    """What rounding left of the large eigenvectors may still dwarf the small ones."""
    for _ in range(_MOST_PROJECTIONS):
        before = np.abs(root).max()
        root = root - directions @ (directions.T @ root)
        if 2 * np.abs(root).max() >= before:
            break
    return root
