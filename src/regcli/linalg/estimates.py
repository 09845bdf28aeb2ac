"""Coefficients with their dispersion and degrees of freedom, and the sums of squares of a fit.

Coefficients, the root of their bread, a dispersion and degrees of freedom.

This is all that tests and covariances read, and it knows no estimator. `least_squares.py` sets out
the three bases.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.least_squares import Solution
from regcli.numeric.arrays import Bools, Floats, outer, squares, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import LANCZOS, LITTLE_EXPLAINED, REFINED_ROUNDING

_WIDEST_DECOMPOSED = 1500  # beyond it, Lanczos finds the one singular value that is needed


class Dispersion(NamedTuple):
    value: Floats  # σ²
    exact: Bools  # there are no residuals but rounding
    is_known: bool = False  # and so costs no degrees of freedom: t is z, and F is χ² over its own


class Estimates:
    """By group and slot.

    With `minimum_norm`, collinear columns share their coefficient as the pseudoinverse has it;
    otherwise the later ones have none.
    """

    def __init__(
        self, solution: Solution, dispersion: Dispersion, minimum_norm: bool = False
    ) -> None:
        self.solution, self.decomposition = solution, solution.decomposition
        self.dispersion, self.exact, self._is_known = dispersion
        self.minimum_norm = minimum_norm
        self.kept = self.decomposition.kept
        self.dropped = solution.active & ~self.kept
        self.reported = solution.active if minimum_norm else self.kept
        self.nobs, self.df_resid = solution.rows, solution.df_resid
        self.rank: Floats = self.kept.sum(axis=1).astype(np.float64)
        self.parameters: Floats = self.rank + solution.absorbed
        self.has_effects = solution.absorber is not None

    def of_refined(self, solution: Solution) -> "Estimates":
        dispersion = Dispersion(self.dispersion, self.exact, self._is_known)
        return Estimates(solution, dispersion, self.minimum_norm)

    def df_of_tests(self, df: Floats) -> Floats:
        return np.full_like(df, np.inf) if self._is_known else df

    @property
    def sigma(self) -> Floats:
        return np.sqrt(self.dispersion)

    @property
    def df_model(self) -> Floats:
        return self.rank - self.spans_constant

    @cached_property
    def spans_constant(self) -> Bools:
        """Whether there is an intercept, or terms that make one, as all of a factor's levels do."""
        if self.solution.problem.shift is not None:
            return self.kept[:, CONSTANT]
        rounding = self.decomposition.rounding_left(np.array([CONSTANT]), self.solution.noise)
        return self.decomposition.remainder[:, CONSTANT] <= rounding[:, 0]

    @property
    def values(self) -> Floats:
        return self.extended_values.high

    @cached_property
    def extended_values(self) -> DoubleDouble:
        """The reported coefficients. One that is within rounding of zero is zero."""
        values = self.solution.coefficients.rearranged(np.copy)
        values[:, CONSTANT] = self.solution.constant * self.kept[:, CONSTANT].astype(np.float64)
        if self.minimum_norm and self.dropped.any():
            values = DoubleDouble(times(self._row_space, values.high))
        # A change d in the response moves coefficient j by |d| |root_j| at most.
        rounding = self._response_rounding()[:, None] * np.sqrt(squares(self.root))
        faint = np.abs(values.high) <= rounding
        return values.rearranged(lambda part: np.where(faint, 0, part))

    @cached_property
    def root(self) -> Floats:
        """From the orthonormal basis to the reported coefficients: root root' = inverse(X'WX)."""
        return self.as_reported(self.decomposition.inverse)

    def as_reported(self, vectors: Floats) -> Floats:
        """Columns of coefficients, from the working basis to those that are reported."""
        given = self.as_given(vectors)
        return self._row_space @ given if self.minimum_norm else given

    def as_given(self, vectors: Floats) -> Floats:
        """Columns of coefficients, from the working basis to the given one."""
        return self._with_constant_moved(vectors, -self.solution.shift)

    def as_working(self, vectors: Floats) -> Floats:
        return self._with_constant_moved(vectors, self.solution.shift)

    @cached_property
    def null_vectors(self) -> Floats:
        """In the working basis: for each slot that some group drops, a combination that is zero."""
        column_indices = np.flatnonzero(self.dropped.any(axis=0))
        vectors = -self.decomposition.regression(column_indices)
        vectors[:, column_indices, np.arange(len(column_indices))] = 1
        return vectors * self.dropped[:, None, column_indices]

    @cached_property
    def dependencies(self) -> Floats:
        """The null vectors in the given basis, without the weights that are only rounding."""
        vectors = self.as_given(self.null_vectors)
        rounding = times(np.abs(self.null_vectors).swapaxes(1, 2), self.solution.noise)
        reach = np.sqrt(squares(self.as_given(self.decomposition.inverse)))
        return np.where(np.abs(vectors) > outer(reach, rounding), vectors, 0)

    @cached_property
    def _row_space(self) -> Floats:
        """I - N pinv(N), which takes a solution to the one of least length."""
        null = self.dependencies
        return np.eye(null.shape[1]) - null @ np.linalg.pinv(null)

    def _response_rounding(self) -> Floats:
        """In an exact fit, the input's, of which a tenth at most lines up with one coefficient.

        In any other, the input is taken as it is, and only our own rounding is left.
        """
        solution = self.solution
        terms = np.abs(solution.residual_coefficients.high) * self.decomposition.lengths
        ours = REFINED_ROUNDING * terms.sum(axis=1) * np.sqrt(np.maximum(solution.inflation, 1))
        return np.where(self.exact, solution.residual_rounding(solution.noise) / 10, ours)

    def _with_constant_moved(self, vectors: Floats, shift: Floats) -> Floats:
        moved, has_intercept = vectors.copy(), self.kept[:, CONSTANT, None]
        moved[:, CONSTANT] += np.einsum("gi,gij->gj", shift * has_intercept, vectors)
        return moved


class Totals(NamedTuple):
    """What describes the columns under the user's own weights, whatever is fitted to them."""

    weight: Floats
    log_weights: Floats
    means: Floats
    centred: Floats  # sums of squares about the means
    with_response: Floats  # centred products with the response

    @classmethod
    def of(cls, products: CrossProducts) -> "Totals":
        return cls(
            products.weight.copy(),
            products.log_weights,
            products.means,
            products.centred,
            products.centred_with(RESPONSE),
        )

    @property
    def spreads(self) -> Floats:
        """Standard deviations that divide by n."""
        return np.sqrt(self.centred / self.weight[:, None])


class SumsOfSquares:
    def __init__(self, estimates: Estimates, totals: Totals) -> None:
        self._estimates, self._totals = estimates, totals
        self.centred = estimates.spans_constant | estimates.has_effects
        self.rss = np.where(estimates.exact, 0, estimates.dispersion * estimates.df_resid)

    @property
    def tss(self) -> Floats:
        about_zero = self._totals.weight * self._totals.means[:, RESPONSE] ** 2
        return self._totals.centred[:, RESPONSE] + np.where(self.centred, 0, about_zero)

    @cached_property
    def model_ss(self) -> Floats:
        """What the predictors add to the constant or the effects."""
        estimates = self._estimates
        response = estimates.decomposition.coordinates[:, :, RESPONSE]
        constant = estimates.decomposition.coordinates[:, :, CONSTANT]
        constant = constant / np.sqrt(squares(constant))[:, None]
        constant = np.where(estimates.spans_constant[:, None], constant, 0)
        projected = squares(response - constant * times(constant[:, None], response))
        base = estimates.solution.rss + projected if estimates.has_effects else self.tss
        # A difference is exact after refinement, but cancels when little is explained.
        found = np.where(self.rss < (1 - LITTLE_EXPLAINED) * base, base - self.rss, projected)
        return np.where(estimates.df_model > 0, found, 0)

    @property
    def ess(self) -> Floats:
        return self.tss - self.rss if self._estimates.has_effects else self.model_ss

    @property
    def of_fitted(self) -> tuple[Floats, Floats]:
        """The centre and spread of the fitted values. With no constant, their origin matters."""
        centre = np.where(self.centred, self._totals.means[:, RESPONSE], 0)
        spread = np.sqrt(self.ess / self._totals.weight)
        return centre, np.where(spread > 0, spread, 1)

    @property
    def adj_r_squared(self) -> Floats:
        estimates = self._estimates
        return 1 - estimates.dispersion / (self.tss / (estimates.nobs - self.centred))

    @property
    def within_r_squared(self) -> Floats:
        within, noise = self.model_ss + self.rss, self._estimates.solution.noise[:, RESPONSE]
        return np.where(np.sqrt(within) > noise, self.model_ss / within, np.nan)

    @property
    def log_likelihood(self) -> Floats:
        """(Σ log w - n (log(2π RSS / n) + 1)) / 2."""
        rows = self._estimates.nobs
        value = (self._totals.log_weights - rows * (np.log(2 * np.pi * self.rss / rows) + 1)) / 2
        return np.where(self._estimates.exact, np.nan, value)


def condition_number(estimates: Estimates) -> Floats:
    """|R| |inverse(R)| of the kept columns as given. Each norm is a largest singular value."""
    kept, shift = estimates.kept, estimates.solution.shift
    triangle = estimates.decomposition.coordinates * kept[:, None]
    triangle[:, CONSTANT] += triangle[:, CONSTANT, CONSTANT, None] * shift * kept
    inverse = estimates.as_given(estimates.decomposition.inverse)
    return np.where(estimates.rank > 0, _spectral_norm(triangle) * _spectral_norm(inverse), np.nan)


def _spectral_norm(matrices: Floats) -> Floats:
    largest = np.abs(matrices).max(axis=(1, 2))
    scaled = np.nan_to_num(matrices / largest[:, None, None])
    if matrices.shape[1] > _WIDEST_DECOMPOSED:
        from scipy.sparse.linalg import svds

        start = np.ones(matrices.shape[1])
        tops = [svds(own, 1, tol=LANCZOS, v0=start)[1][0] if own.any() else 0 for own in scaled]
        return np.asarray(tops * largest)
    norm: Floats = np.sqrt(np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled)[:, -1]) * largest
    return norm
