"""Classical, robust and clustered covariances, all held in the fit's orthonormal basis."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.arrays import Bools, Floats, Ints, diagonal, outer, squares
from regcli.design.segments import Segments
from regcli.stats.fit import Fit


class Covariance(NamedTuple):
    meat: Floats | None  # None stands for the variance times the identity
    df: Floats  # for t and F
    adjusted: Bools | None = None  # negative eigenvalues were set to zero


class Clusters(NamedTuple):
    meat: Floats
    number: Floats


def classical(fit: Fit) -> Covariance:
    return Covariance(None, fit.df_resid)


def robust(fit: Fit, meat: Floats, corrected: bool) -> Covariance:
    """`corrected` multiplies by n / (n - k)."""
    factor = fit.nobs / fit.df_resid if corrected else np.ones(len(meat))
    return Covariance(_finished(fit, meat, factor), fit.df_resid)


def cluster_meat(scores: Floats, group: Ints, groups: int) -> Clusters:
    """From (slot, level) score sums, whose last slot is nonzero for the levels in use."""
    used = np.flatnonzero(scores[-1])
    segments, own = Segments.of(group[used]), scores[:, used]
    own[-1] = 0
    meat, count = np.zeros((groups, len(own), len(own))), np.zeros(groups)
    meat[segments.ids], count[segments.ids] = segments.cross(own, own), segments.sizes
    return Clusters(meat, count)


def clustered(fit: Fit, ways: Sequence[Clusters], nested: Floats) -> Covariance:
    """One way, or two and then their intersection. `nested`: the effects' df to leave out of k."""
    count = np.min([way.number for way in ways[:2]], axis=0)
    meat = ways[0].meat if len(ways) == 1 else ways[0].meat + ways[1].meat - ways[2].meat
    parameters = np.maximum(fit.parameters - nested, fit.rank + fit.has_effects)
    factor = count / (count - 1) * (fit.nobs - 1) / (fit.nobs - parameters)
    meat = _finished(fit, meat, factor)
    if len(ways) == 1:
        return Covariance(meat, count - 1)
    adjusted = np.linalg.eigvalsh(meat)[:, 0] < -1e-12 * diagonal(meat).max(axis=1)
    if adjusted.any():
        # Cameron, Gelbach and Miller's mend, made on the coefficients' own scale as fixest does.
        root = fit.root[adjusted]
        values, vectors = np.linalg.eigh(root @ meat[adjusted] @ root.swapaxes(1, 2))
        half = np.linalg.pinv(root) @ (vectors * np.sqrt(np.maximum(values, 0))[:, None])
        meat[adjusted] = half @ half.swapaxes(1, 2)
    return Covariance(meat, count - 1, adjusted)


def orthonormal(fit: Fit, products: Floats) -> Floats:
    """Cross-products from the residual pass, whose rows are already orthonormal if delicate."""
    if fit.solution.delicate.any():
        return products
    return fit.factor.inverse.swapaxes(1, 2) @ products @ fit.factor.inverse


def meat_root(fit: Fit, covariance: Covariance) -> Floats:
    """L with LL' the covariance in the orthonormal basis."""
    if covariance.meat is None:
        return fit.sigma[:, None, None] * np.eye(fit.kept.shape[1])
    values, vectors = np.linalg.eigh(covariance.meat)
    root = vectors * np.sqrt(np.maximum(values, 0))[:, None]
    return np.where(fit.df_resid[:, None, None] > 0, root, np.nan)


def standard_errors(fit: Fit, covariance: Covariance) -> Floats:
    plain = squares(fit.root)
    if covariance.meat is None:
        return np.sqrt(plain * fit.variance[:, None])
    variances = np.einsum("gij,gij->gi", fit.root @ covariance.meat, fit.root)
    # A coefficient that the scores cannot move has an error of zero, not of rounding.
    largest = np.maximum(diagonal(covariance.meat).max(axis=1), fit.variance)
    faint = variances <= 1e-15 * plain * largest[:, None]
    return np.where(fit.df_resid[:, None] > 0, np.sqrt(np.where(faint, 0, variances)), np.nan)


def _finished(fit: Fit, meat: Floats, factor: Floats) -> Floats:
    usable = ~fit.exact & np.isfinite(factor)
    scaled = orthonormal(fit, meat) * factor[:, None, None]
    return np.where(usable[:, None, None] & outer(fit.kept, fit.kept), scaled, 0)
