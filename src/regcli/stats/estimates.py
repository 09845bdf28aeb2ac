"""A least-squares fit of every group, and the statistics that follow from it directly."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Bools, Floats, outer, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import CHOLESKY_INFLATION, REFINED_ROUNDING, VISIBLE_RESIDUAL
from regcli.stats.decomposition import Decomposition

_WIDEST_DECOMPOSED = 1500  # beyond it, Lanczos finds the one singular value that is needed


class Totals(NamedTuple):
    """Each group's sums that do not depend on the solution. Columns are by slot."""

    rows: Floats
    weight: Floats
    log_weights: Floats
    means: Floats
    centred: Floats  # sums of squares about the means
    with_response: Floats  # centred products with the response
    within: Floats | None  # the response's sum of squares after fixed effects
    absorbed: Floats  # degrees of freedom


class Solution(NamedTuple):
    """In the working basis, where each dense column has had its shift taken off."""

    active: Bools
    shift: Floats
    noise: Floats  # how much of each column's length may be rounding
    refined_noise: Floats  # the same, where only the input and demeaning have rounded it
    decomposition: Decomposition
    inflation: Floats
    coefficients: DoubleDouble
    rss: Floats  # a first estimate; the residual pass gives the last word
    typical: Floats  # the geometric mean size of the response, once it is refined
    refined: bool = False

    @property
    def ill_conditioned(self) -> Bools:
        """Sums of raw columns would lose digits, so later passes make rows orthonormal first."""
        return self.inflation > CHOLESKY_INFLATION

    @property
    def residual_coefficients(self) -> DoubleDouble:
        residual_coefficients = -self.coefficients
        residual_coefficients.high[:, -1] = 1
        return residual_coefficients


class Fit:
    def __init__(self, totals: Totals, solution: Solution, rss: Floats, pinv: bool) -> None:
        self.totals, self.solution, self.decomposition, self._pinv = (
            totals,
            solution,
            solution.decomposition,
            pinv,
        )
        self.kept = self.decomposition.kept
        self.dropped = solution.active & ~self.kept
        self.nobs: Floats = totals.rows
        self.rank: Floats = self.kept.sum(axis=1).astype(np.float64)
        self.parameters: Floats = self.rank + totals.absorbed
        self.df_resid = self.nobs - self.parameters
        self.exact = (self.df_resid <= 0) | (np.sqrt(rss) <= self._rounding(solution.refined_noise))
        self.rss = np.where(self.exact, 0, rss)
        self.variance = np.where(self.df_resid > 0, self.rss / self.df_resid, np.nan)
        self.sigma = np.sqrt(self.variance)
        self.has_effects = totals.within is not None
        self.spans_constant = self.kept[:, 0].copy()
        if not self.has_effects and not solution.active[:, 0].any():
            rounding = self.decomposition.rounding_left(np.array([0]), solution.noise)
            self.spans_constant = self.decomposition.remainder[:, 0] <= rounding[:, 0]
        self.centred = self.spans_constant | self.has_effects
        self.df_model = self.rank - self.spans_constant

    @property
    def tss(self) -> Floats:
        about_zero = self.totals.weight * self.totals.means[:, -1] ** 2
        return self.totals.centred[:, -1] + np.where(self.centred, 0, about_zero)

    @cached_property
    def constant_direction(self) -> Floats:
        """The constant in the orthonormal basis, with a length of 1; zero if it is not spanned."""
        constant = self.decomposition.coordinates[:, :, 0]
        unit = constant / np.sqrt(squares(constant))[:, None]
        return np.where(self.spans_constant[:, None], unit, 0)

    @cached_property
    def explained(self) -> Floats:
        """The fitted values in the orthonormal basis, without the constant."""
        response, constant = self.decomposition.coordinates[:, :, -1], self.constant_direction
        return response - constant * times(constant[:, None], response)

    @cached_property
    def model_ss(self) -> Floats:
        """What the predictors add to the constant or the effects."""
        base = self.tss if self.totals.within is None else self.totals.within
        # A difference is exact after refinement, but cancels when little is explained.
        found = np.where(self.rss < 0.999 * base, base - self.rss, squares(self.explained))
        return np.where(self.df_model > 0, found, 0)

    @property
    def ess(self) -> Floats:
        return self.tss - self.rss if self.has_effects else self.model_ss

    @property
    def r_squared(self) -> Floats:
        return self.ess / self.tss

    @property
    def adj_r_squared(self) -> Floats:
        return 1 - self.variance / (self.tss / (self.nobs - self.centred))

    @property
    def within_r_squared(self) -> Floats:
        base = self.model_ss + self.rss
        return np.where(np.sqrt(base) > self.solution.noise[:, -1], self.model_ss / base, np.nan)

    @property
    def log_likelihood(self) -> Floats:
        density = np.log(2 * np.pi * self.rss / self.nobs) + 1
        return np.where(self.exact, np.nan, (self.totals.log_weights - self.nobs * density) / 2)

    @property
    def aic(self) -> Floats:
        return 2 * self.parameters - 2 * self.log_likelihood

    @property
    def bic(self) -> Floats:
        return np.log(self.nobs) * self.parameters - 2 * self.log_likelihood

    @property
    def condition_number(self) -> Floats:
        """Of the kept columns as given. Each end comes from the matrix where it is the largest."""
        triangle = self.decomposition.coordinates * self.kept[:, None]
        triangle[:, 0] += triangle[:, :1, 0] * self.solution.shift * self.kept
        inverse = self._unshifted(self.decomposition.inverse)
        number = _spectral_norm(triangle) * _spectral_norm(inverse)
        return np.where(self.rank > 0, number, np.nan)

    @property
    def reported(self) -> Bools:
        return self.solution.active if self._pinv else self.kept

    @property
    def estimates(self) -> Floats:
        return self.extended_estimates.high

    @cached_property
    def origin(self) -> DoubleDouble:
        """The fitted value where every column, as given, is zero."""
        coefficients, shift = self.solution.coefficients, self.solution.shift
        parts = coefficients * shift
        bound = np.abs(parts.high).sum(axis=1, keepdims=True)
        return coefficients[:, 0] + shift[:, -1] - parts.summed(lambda v: v.sum(axis=1), bound)

    @cached_property
    def extended_estimates(self) -> DoubleDouble:
        solution = self.solution
        estimates = solution.coefficients.rearranged(np.copy)
        estimates[:, 0] = self.origin * self.kept[:, 0].astype(np.float64)
        if self._pinv and self.dropped.any():
            estimates = DoubleDouble(times(self._row_space, estimates.high))
        faint = np.abs(estimates.high) <= self._wobble[:, None] * np.sqrt(squares(self.root))
        return estimates.rearranged(lambda part: np.where(faint, 0, part))

    @property
    def _wobble(self) -> Floats:
        """A change d in the response moves coefficient j by |d| |root_j| at most.

        In an exact fit d is the input's rounding, of which a tenth is the most that lines up with
        one coefficient. In any other the input is taken as it is, and d is our own rounding.
        """
        solution = self.solution
        terms = np.abs(solution.residual_coefficients.high) * self.decomposition.lengths
        ours = REFINED_ROUNDING * terms.sum(axis=1) * np.sqrt(np.maximum(solution.inflation, 1))
        return np.where(self.exact, self._rounding(solution.noise) / 10, ours)

    def _rounding(self, noise: Floats) -> Floats:
        """How long the residuals may be from rounding alone."""
        bound = self.decomposition.rounding_left(np.array([-1]), noise)[:, 0]
        return np.fmin(
            bound, VISIBLE_RESIDUAL * self.solution.typical * np.sqrt(self.totals.weight)
        )

    @cached_property
    def root(self) -> Floats:
        """Takes the orthonormal basis to the reported coefficients."""
        return self.as_reported(self.decomposition.inverse)

    def as_reported(self, vectors: Floats) -> Floats:
        """Columns of coefficients, from the working basis to the reported one."""
        given = self._unshifted(vectors)
        return self._row_space @ given if self._pinv else given

    def shifted(self, vectors: Floats) -> Floats:
        """Columns of coefficients, from the columns as given to the working basis."""
        moved = vectors.copy()
        moved[:, 0] += np.einsum("gi,gij->gj", self.solution.shift * self.kept[:, :1], vectors)
        return moved

    @cached_property
    def null_vectors(self) -> Floats:
        """In the working basis: a column for each dropped slot, a combination that is zero."""
        if not self.dropped.any():
            return np.zeros((*self.kept.shape, 0))
        slots = np.flatnonzero(self.dropped.any(axis=0))
        vectors = -self.decomposition.inverse @ self.decomposition.coordinates[:, :, slots]
        vectors[:, slots, np.arange(len(slots))] = 1
        return vectors * self.dropped[:, None, slots]

    @cached_property
    def dependencies(self) -> Floats:
        """The null vectors in terms of the columns as given, without their rounding."""
        vectors = self._unshifted(self.null_vectors)
        # Rounding of length d moves the weight of column j by d |root_j| at most.
        rounding = times(np.abs(self.null_vectors).swapaxes(1, 2), self.solution.noise)
        reach = np.sqrt(squares(self._unshifted(self.decomposition.inverse)))
        return np.where(np.abs(vectors) > outer(reach, rounding), vectors, 0)

    @cached_property
    def _row_space(self) -> Floats:
        """Projects a solution on the one of least length."""
        null = self.dependencies
        return np.eye(null.shape[1]) - null @ np.linalg.pinv(null)

    def _unshifted(self, vectors: Floats) -> Floats:
        """Columns of coefficients, from the working basis to the columns as given."""
        moved = vectors.copy()
        moved[:, 0] -= np.einsum("gi,gij->gj", self.solution.shift * self.kept[:, :1], vectors)
        return moved


def _spectral_norm(matrices: Floats) -> Floats:
    largest = np.abs(matrices).max(axis=(1, 2))
    scaled = np.nan_to_num(matrices / largest[:, None, None])
    if matrices.shape[1] > _WIDEST_DECOMPOSED:
        from scipy.sparse.linalg import svds

        start = np.ones(matrices.shape[1])
        tops = [svds(own, 1, tol=1e-9, v0=start)[1][0] if own.any() else 0 for own in scaled]
        return np.asarray(tops * largest)
    norm: Floats = np.sqrt(np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled)[:, -1]) * largest
    return norm
