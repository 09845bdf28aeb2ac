"""Coefficients with their dispersion and degrees of freedom, and the sums of squares of a fit.

Hypothesis tests and covariances read only `Estimates`, so they work with every estimator.
`least_squares.py` describes the given, working and orthonormal bases.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT, RESPONSE
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.least_squares import Solution
from regcli.numeric.arrays import Bools, Floats, matvec, outer, sum_squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import LANCZOS, LITTLE_EXPLAINED, REFINED_ROUNDING

# For wider matrices, the Lanczos method finds the largest singular value without the others.
_WIDEST_DECOMPOSED = 1500


class Dispersion(NamedTuple):
    """The variance of the errors in each group."""

    value: Floats  # (group,): σ²
    exact: Bools  # (group,): whether the residuals are only rounding error
    is_known: bool = False  # If σ² is not estimated, then t becomes z, and F becomes χ² / df.


class Estimates:
    """The coefficients of every group, with what is needed to make inferences about them.

    Of several collinear columns, the later ones normally get no coefficient. With `minimum_norm`
    they share it instead, as in the Moore-Penrose solution.

    Attributes
    ----------
    kept
        (group, column) The linearly independent columns that were fitted.
    dropped
        (group, column) The columns of the model that depend on the kept ones.
    reported
        (group, column) The columns for which a coefficient is reported.
    dispersion, exact
        (group,) See `Dispersion`.
    nobs, df_resid
        (group,) The number of rows, and the residual degrees of freedom.
    rank
        (group,) The number of kept columns.
    parameters
        (group,) The rank plus the degrees of freedom of the fixed effects.
    """

    def __init__(
        self, solution: Solution, dispersion: Dispersion, minimum_norm: bool = False
    ) -> None:
        self.solution = solution
        self.decomposition = solution.decomposition
        self.minimum_norm = minimum_norm
        self.has_effects = solution.absorber is not None

        self.dispersion = dispersion.value
        self.exact = dispersion.exact
        self._dispersion_is_known = dispersion.is_known

        self.kept = self.decomposition.kept
        self.dropped = solution.active & ~self.kept
        self.reported = solution.active if minimum_norm else self.kept

        self.nobs = solution.rows
        self.df_resid = solution.df_resid
        self.rank: Floats = self.kept.sum(axis=1).astype(np.float64)
        self.parameters: Floats = self.rank + solution.absorbed_df

    def with_solution(self, solution: Solution) -> "Estimates":
        """Return the estimates of a further refined solution, with the same dispersion."""
        dispersion = Dispersion(self.dispersion, self.exact, self._dispersion_is_known)
        return Estimates(solution, dispersion, self.minimum_norm)

    def df_of_tests(self, df: Floats) -> Floats:
        """Return the denominator df of t and F tests: `df`, or infinity if σ² is known."""
        return np.full_like(df, np.inf) if self._dispersion_is_known else df

    @property
    def sigma(self) -> Floats:
        """Return each group's residual standard deviation."""
        return np.sqrt(self.dispersion)

    @property
    def df_model(self) -> Floats:
        """Return each group's model degrees of freedom, which do not count a constant."""
        return self.rank - self.spans_constant

    @cached_property
    def spans_constant(self) -> Bools:
        """Flag the groups with an intercept, or with terms that add up to one, as in `0 + g`."""
        if self.solution.problem.shift is not None:
            return self.kept[:, CONSTANT]
        rounding = self.decomposition.rounding_bound(np.array([CONSTANT]), self.solution.noise)
        return self.decomposition.residual_norms[:, CONSTANT] <= rounding[:, 0]

    @property
    def values(self) -> Floats:
        """Return the reported (group, column) coefficients, as doubles."""
        return self.extended_values.high

    @cached_property
    def extended_values(self) -> DoubleDouble:
        """Return the reported coefficients, with those within rounding error of zero set to 0."""
        values = self.solution.coefficients.rearranged(np.copy)
        values[:, CONSTANT] = self.solution.intercept * self.kept[:, CONSTANT].astype(np.float64)
        if self.minimum_norm and self.dropped.any():
            values = DoubleDouble(matvec(self._row_space_projector, values.high))

        # A change d in the response moves coefficient j by at most |d| |root_j|.
        rounding = self._response_rounding()[:, None] * np.sqrt(sum_squares(self.root))
        negligible = np.abs(values.high) <= rounding
        return values.rearranged(lambda part: np.where(negligible, 0, part))

    @cached_property
    def root(self) -> Floats:
        """Return the (group, column, column) map from orthonormal to reported coefficients.

        It is a square root of the unscaled covariance: root root' = inverse(X'WX).
        """
        return self.as_reported(self.decomposition.inverse)

    def as_reported(self, vectors: Floats) -> Floats:
        """Convert (group, column, m) coefficient vectors from the working basis for reporting."""
        in_given_basis = self.as_given(vectors)
        if self.minimum_norm:
            return self._row_space_projector @ in_given_basis
        return in_given_basis

    def as_given(self, vectors: Floats) -> Floats:
        """Convert (group, column, m) coefficient vectors from the working to the given basis."""
        return self._shift_intercept(vectors, -self.solution.shift)

    def as_working(self, vectors: Floats) -> Floats:
        """Convert (group, column, m) coefficient vectors from the given to the working basis."""
        return self._shift_intercept(vectors, self.solution.shift)

    @cached_property
    def null_vectors(self) -> Floats:
        """Return the combinations of working columns that are zero, as (group, column, m).

        There is one vector for each of the m columns that some group drops. It is 1 at that column,
        and minus the column's coefficients at the kept ones. It is all zero in the other groups.
        """
        dropped_indices = np.flatnonzero(self.dropped.any(axis=0))
        vectors = -self.decomposition.regression(dropped_indices)
        vectors[:, dropped_indices, np.arange(len(dropped_indices))] = 1
        return vectors * self.dropped[:, None, dropped_indices]

    @cached_property
    def dependencies(self) -> Floats:
        """Return the null vectors in the given basis, with 0 for entries that are only rounding."""
        vectors = self.as_given(self.null_vectors)
        # The noise in a combination moves its entry j by at most that noise times |root_j|.
        noise = matvec(np.abs(self.null_vectors).swapaxes(1, 2), self.solution.noise)
        sensitivity = np.sqrt(sum_squares(self.as_given(self.decomposition.inverse)))
        return np.where(np.abs(vectors) > outer(sensitivity, noise), vectors, 0)

    @cached_property
    def _row_space_projector(self) -> Floats:
        """Return I - N pinv(N) for the null vectors N. It gives the solution of minimum norm."""
        null = self.dependencies
        return np.eye(null.shape[1]) - null @ np.linalg.pinv(null)

    def _response_rounding(self) -> Floats:
        """Return, by group, the norm of a change in the response that rounding could amount to.

        In an exact fit this is the rounding of the input, of which at most a tenth lines up with
        any one coefficient. In other fits the input is taken as exact, and only the rounding of
        the double-double arithmetic is left.
        """
        solution = self.solution
        of_input = solution.residual_rounding(solution.noise) / 10
        term_norms = np.abs(solution.residual_coefficients.high) * self.decomposition.lengths
        amplification = np.sqrt(np.maximum(solution.inflation, 1))
        of_arithmetic = REFINED_ROUNDING * term_norms.sum(axis=1) * amplification
        return np.where(self.exact, of_input, of_arithmetic)

    def _shift_intercept(self, vectors: Floats, shift: Floats) -> Floats:
        """Add shift' v to the intercept of each vector v, in the groups that have an intercept."""
        has_intercept = self.kept[:, CONSTANT, None]
        shifted = vectors.copy()
        shifted[:, CONSTANT] += np.einsum("gi,gij->gj", shift * has_intercept, vectors)
        return shifted


class Totals(NamedTuple):
    """Summary statistics of the columns under the user's weights, whatever the estimator."""

    weight: Floats  # (group,): Σ w
    log_weights: Floats  # (group,): Σ log w
    means: Floats  # (group, column)
    centred_squares: Floats  # (group, column): the sums of squares about the means
    with_response: Floats  # (group, column): the sums of products with y, about the means

    @classmethod
    def of(cls, products: CrossProducts) -> "Totals":
        """Extract the totals, without keeping the full matrix of cross-products alive."""
        return cls(
            weight=products.weight.copy(),
            log_weights=products.log_weights,
            means=products.means,
            centred_squares=products.centred_squares,
            with_response=products.centred_with(RESPONSE),
        )

    @property
    def sds(self) -> Floats:
        """Return the (group, column) standard deviations, with the divisor n and not n - 1."""
        return np.sqrt(self.centred_squares / self.weight[:, None])


class SumsOfSquares:
    """The sums of squares of a least-squares fit, and the statistics that follow from them.

    Every array is (group,).

    Attributes
    ----------
    centred_squares
        Whether the total is taken about the mean, as it is if the model spans a constant.
    rss
        The residual sum of squares.
    """

    def __init__(self, estimates: Estimates, totals: Totals) -> None:
        self._estimates = estimates
        self._totals = totals
        self.centred = estimates.spans_constant | estimates.has_effects
        self.rss = np.where(estimates.exact, 0, estimates.dispersion * estimates.df_resid)

    @property
    def tss(self) -> Floats:
        """Return the total sum of squares: about the mean if `centred`, and else about zero."""
        of_mean = self._totals.weight * self._totals.means[:, RESPONSE] ** 2
        return self._totals.centred_squares[:, RESPONSE] + np.where(self.centred, 0, of_mean)

    @cached_property
    def model_ss(self) -> Floats:
        """Return the sum of squares that the predictors add to the constant or fixed effects."""
        estimates = self._estimates
        projected = self._projected_model_ss()
        total = estimates.solution.rss + projected if estimates.has_effects else self.tss
        # The difference is the more accurate after refinement, but cancels if little is explained.
        explains_enough = self.rss < (1 - LITTLE_EXPLAINED) * total
        model_ss = np.where(explains_enough, total - self.rss, projected)
        return np.where(estimates.df_model > 0, model_ss, 0)

    @property
    def ess(self) -> Floats:
        """Return the explained sum of squares, including what the fixed effects explain."""
        return self.tss - self.rss if self._estimates.has_effects else self.model_ss

    @property
    def fitted_centre_and_scale(self) -> tuple[Floats, Floats]:
        """Return a centre and a positive scale with which to standardise the fitted values.

        Without a constant the origin of the fitted values matters, so the centre is zero.
        """
        centre = np.where(self.centred, self._totals.means[:, RESPONSE], 0)
        sd = np.sqrt(self.ess / self._totals.weight)
        return centre, np.where(sd > 0, sd, 1)

    @property
    def adj_r_squared(self) -> Floats:
        """Return 1 - σ² / (TSS / df), where df is n - 1 if `centred`, and else n."""
        total_variance = self.tss / (self._estimates.nobs - self.centred)
        return 1 - self._estimates.dispersion / total_variance

    @property
    def within_r_squared(self) -> Floats:
        """Return the R² of the demeaned response, or NaN if demeaning leaves only rounding."""
        within_ss = self.model_ss + self.rss
        noise = self._estimates.solution.noise[:, RESPONSE]
        return np.where(np.sqrt(within_ss) > noise, self.model_ss / within_ss, np.nan)

    @property
    def log_likelihood(self) -> Floats:
        """Return (Σ log w - n (log(2π RSS / n) + 1)) / 2, or NaN for an exact fit."""
        n = self._estimates.nobs
        value = (self._totals.log_weights - n * (np.log(2 * np.pi * self.rss / n) + 1)) / 2
        return np.where(self._estimates.exact, np.nan, value)

    def _projected_model_ss(self) -> Floats:
        """Return the squared norm of Q'y, after any part along the constant is removed."""
        coordinates = self._estimates.decomposition.coordinates
        response = coordinates[:, :, RESPONSE]
        constant = coordinates[:, :, CONSTANT]
        direction = constant / np.sqrt(sum_squares(constant))[:, None]
        direction = np.where(self._estimates.spans_constant[:, None], direction, 0)
        along_constant = direction * matvec(direction[:, None], response)
        return sum_squares(response - along_constant)


def condition_number(estimates: Estimates) -> Floats:
    """Return each group's condition number |R| |inverse(R)|, of the kept columns as given.

    Each norm is the largest singular value.
    """
    kept = estimates.kept
    triangle = estimates.decomposition.coordinates * kept[:, None]
    # Undoing the shift adds a multiple of the constant to each column, which changes one row of R.
    constant_norm = triangle[:, CONSTANT, CONSTANT, None]
    triangle[:, CONSTANT] += constant_norm * estimates.solution.shift * kept
    inverse = estimates.as_given(estimates.decomposition.inverse)
    return np.where(estimates.rank > 0, _spectral_norm(triangle) * _spectral_norm(inverse), np.nan)


def _spectral_norm(matrices: Floats) -> Floats:
    """Return the largest singular value of each matrix in a (group, n, n) stack."""
    # Scaling keeps the squares of the entries in range.
    largest_entry = np.abs(matrices).max(axis=(1, 2))
    scaled = np.nan_to_num(matrices / largest_entry[:, None, None])
    if matrices.shape[1] > _WIDEST_DECOMPOSED:
        scaled_norms = np.array([_spectral_norm_by_lanczos(matrix) for matrix in scaled])
    else:
        eigenvalues = np.linalg.eigvalsh(scaled.swapaxes(1, 2) @ scaled)
        scaled_norms = np.sqrt(eigenvalues[:, -1])
    norms: Floats = scaled_norms * largest_entry
    return norms


def _spectral_norm_by_lanczos(matrix: Floats) -> float:
    from scipy.sparse.linalg import svds

    if not matrix.any():
        return 0.0
    start = np.ones(len(matrix))  # A fixed start makes the result reproducible.
    _, singular_values, _ = svds(matrix, k=1, tol=LANCZOS, v0=start)
    return float(singular_values[0])
