"""Huber's M-estimator, as R's MASS::rlm: a row counts for less if its residual is beyond a cutoff.

`equations.py` finds the coefficients and the scale. One more least-squares step then has the same
coefficients, and the covariance that is wanted. Its response is the fitted value plus a multiple
of the residual, clipped at the cutoff.

For classical standard errors the multiple is κ / m, where m is the share of the rows within the
cutoff, and κ is Huber's correction for small samples. These are his pseudo-observations. For a
sandwich, the rows beyond the cutoff get a negligible weight and a response that makes up for it. So
they enter the scores, but not the bread.
"""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.design import Evaluated
from regcli.design.rows import UsedRows
from regcli.errors import DataError
from regcli.hints import Flag, Message
from regcli.linalg.estimates import Dispersion
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import Residuals, WorkingResponse
from regcli.models.estimator import Estimator, Fit, FitContext, RowColumn
from regcli.models.glm.linear_predictor import LinearPredictor
from regcli.models.huber.equations import (
    TUNING_CONSTANT,
    Root,
    cancels_to_residuals,
    solve_equations,
)
from regcli.models.traits import huber_traits
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import DoubleDouble, to_double
from regcli.numeric.tolerances import NEGLIGIBLE_WEIGHT
from regcli.results import Note
from regcli.vcov.wald import slopes_test

_NOT_UNIQUE = (
    "The solution is not unique, because every row that determines some coefficient is "
    "downweighted, as when a level has only two rows and they are far apart."
)


class Huber(Estimator):
    """Regression that limits the influence of outliers in the response."""

    traits = huber_traits()

    def solve(self, context: FitContext) -> Solution:
        start = context.least_squares(context.problem, context.products)
        root = solve_equations(context, start)
        self._scale = root.scale
        self._n_downweighted = root.n_downweighted
        self._is_unique = root.is_unique

        is_sandwich = context.frame.options.covariance != "classical"
        if is_sandwich:
            context.failures.add(~root.is_unique, _no_sandwich)
        predictor = LinearPredictor.from_solution(root.solution, context.failures.failed)
        coefficients = predictor.coefficients
        term_norms = np.abs(coefficients.high) * np.sqrt(context.products.squares_about_zero)
        needs_digits = cancels_to_residuals(start, term_norms, root.scale)
        clipping = _Clipping(coefficients, _cutoffs(root.scale), _multiples(root), is_sandwich)
        problem = context.problem._replace(
            working_response=clipping.working_response,
            extended=bool((needs_digits | (root.scale == 0))[~context.failures.failed].any()),
        )
        solution = context.least_squares(problem)
        if is_sandwich:  # Its sum of squares means nothing, but it sets the unit of the scores.
            return solution._replace(rss=root.scale**2 * solution.df_resid)
        return solution

    def dispersion(self, solution: Solution, pearson_squares: Floats) -> Dispersion:
        is_exact = self._scale == 0
        df = solution.df_resid
        variance = np.where(is_exact, 0, solution.rss) / df
        return Dispersion(np.where(df > 0, variance, np.nan), is_exact)

    def residual_sd(self, fit: Fit) -> Floats:
        """Return the SD with the outliers, since a check compares it with the SD of all errors."""
        return np.sqrt(super().dispersion(fit.estimates.solution, fit.squared_residuals).value)

    def statistics(self, fit: Fit) -> dict[str, Floats]:
        test = slopes_test(fit.estimates, fit.covariance)
        return {
            "scale": np.where(fit.estimates.df_resid > 0, self._scale, np.nan),
            "rows_downweighted": self._n_downweighted,
            "f_statistic": test.f_statistic,
            "f_p_value": test.p_value,
        }

    def row_columns(self) -> Mapping[str, RowColumn]:
        return {
            "std_residual": partial(_standardised, self._scale),
            "weight": partial(_weights, _cutoffs(self._scale)),
        }

    def notes(self, fit: Fit) -> list[Note]:
        advice = "The standard error of that coefficient is too small. Combine any rare levels."
        return [Note.warning("not-unique", ~self._is_unique, _NOT_UNIQUE, advice)]


def _cutoffs(scale: Floats) -> Floats:
    """Return the largest Pearson residual that has full weight. An exact fit has no such limit."""
    return np.where(scale > 0, TUNING_CONSTANT * scale, np.inf)


def _multiples(root: Root) -> Floats:
    """Return κ / m, with κ = 1 + p var(ψ') / (n m²). The derivative ψ' is 1 within the cutoff."""
    n_rows = root.solution.rows
    rank = n_rows - root.solution.df_resid
    share = 1 - root.n_downweighted / n_rows
    kappa = 1 + rank * (1 - share) / (np.maximum(n_rows - 1, 1) * share)
    return np.asarray(kappa / share)


class _Clipping(NamedTuple):
    """What a worker needs to make the last least-squares problem."""

    coefficients: DoubleDouble  # (group, column), of the unshifted columns
    cutoffs: Floats
    multiples: Floats
    is_sandwich: bool

    def working_response(self, rows: UsedRows, evaluated: Evaluated) -> WorkingResponse:
        fitted = evaluated.matrix.times_in_own_precision(self.coefficients)
        errors = to_double(evaluated.matrix.column(RESPONSE) - fitted)
        pearson = errors if rows.weights is None else errors * np.sqrt(rows.weights)
        huber_weights = _huber_weights(pearson, rows.segments.broadcast(self.cutoffs))

        weights = rows.weights
        if self.is_sandwich:
            curvatures = np.where(huber_weights < 1, NEGLIGIBLE_WEIGHT, 1)
            weights = curvatures if weights is None else curvatures * weights
            multiples = 1 / curvatures
        else:
            multiples = rows.segments.broadcast(self.multiples)
        response = fitted + errors * huber_weights * multiples
        return WorkingResponse(
            {RESPONSE: response}, weights, mean=to_double(fitted), pearson=pearson
        )


def _huber_weights(pearson: Floats, cutoffs: Floats) -> Floats:
    return np.fmin(cutoffs / np.abs(pearson), 1)


def _weights(cutoffs: Floats, residuals: Residuals) -> Floats:
    return _huber_weights(residuals.pearson, residuals.segments.broadcast(cutoffs))


def _standardised(scale: Floats, residuals: Residuals) -> Floats:
    divisors = residuals.segments.broadcast(np.where(scale > 0, scale, np.nan))
    return np.asarray(residuals.pearson / divisors)


def _no_sandwich(group: int) -> DataError:
    return DataError(
        f"{_NOT_UNIQUE} Robust standard errors are then undefined.",
        hint=Message("Combine any rare levels, or use {}.", Flag("--se", "classical")),
    )
