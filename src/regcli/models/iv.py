"""Two-stage least squares, `y ~ x | d ~ z`, with the tests of its instruments.

The first stage is one QR decomposition of [exogenous, instruments, instrumented, y]. In its
orthonormal basis, the coordinates of an instrumented column D fall into three blocks. Those on the
exogenous columns and the instruments make its fitted value D̂, and the rest its residual V̂.

With b the estimate, the second stage regresses y - V̂b on D - V̂ and the exogenous columns. That
gives b again, and leaves the model's own residuals y - Xb. So it is a least-squares problem like
any other, whose standard errors, leverages and refinement need nothing new.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE, Role
from regcli.design.design import Evaluated
from regcli.design.model_frame import Failures
from regcli.design.rows import UsedRows
from regcli.errors import DataError, join_words, pluralize
from regcli.formula.terms import term_label
from regcli.linalg.collinearity import describe_dependency
from regcli.linalg.decomposition import Decomposition, from_root
from regcli.linalg.estimates import Dispersion, Estimates, SumsOfSquares
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import (
    Problem,
    ResidualMaker,
    Residuals,
    WorkingResponse,
    WorkingRows,
    run_matrix_pass,
)
from regcli.models.estimator import Estimator, Fit, FitContext
from regcli.models.residual_moments import residual_shape
from regcli.models.traits import TWO_STAGE
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, matvec, sum_squares
from regcli.numeric.distributions import chi2_tail
from regcli.numeric.double_double import DoubleDouble
from regcli.results import Note, ResultTable, stack_columns
from regcli.rounding import format_short
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.choices import COVARIANCE_ESTIMATORS
from regcli.vcov.covariance import Covariance
from regcli.vcov.wald import FTest, columns_of_tests, f_test, slopes_test, wald

WEAK_F = 10  # Staiger and Stock's rule of thumb for the first-stage F


class TwoStage(Estimator):
    """Two-stage least squares."""

    traits = TWO_STAGE

    # What `solve` finds:
    _first_stage: "_FirstStage"
    _instrumented: Ints  # the indices of those columns in the design
    _strength_tests: list[FTest]
    _conditional_tests: list[FTest]  # none if only one column is instrumented
    _endogeneity_test: FTest

    def solve(self, context: FitContext) -> Solution:
        design = context.problem.design
        first_stage = _fit_first_stage(context)
        _require_identified(first_stage, context.failures)
        self._first_stage = first_stage
        self._instrumented = design.column_indices(Role.INSTRUMENTED)

        columns = first_stage.instrumented
        regressions = [first_stage.regression_of(column) for column in columns]
        conditional = []
        if len(columns) > 1:
            conditional = [first_stage.conditional_regression_of(column) for column in columns]
        tests = _run_tests(context, [*regressions, *conditional, first_stage.control_function()])
        self._strength_tests = tests[: len(columns)]
        self._conditional_tests = tests[len(columns) : -1]
        self._endogeneity_test = tests[-1]

        corrections = []
        for column, first_stage_column, regression in zip(
            self._instrumented, columns, regressions, strict=True
        ):
            slope = first_stage.slopes[:, first_stage_column]
            corrections.append(_Correction(int(column), DoubleDouble(regression.residuals), slope))
        second_stage = partial(_second_stage_columns, first_stage.solution.problem, corrections)
        problem = context.problem._replace(working_response=second_stage, keeps_weights=True)
        return context.least_squares(problem)

    def statistics(self, fit: Fit) -> dict[str, Floats]:
        estimates = fit.estimates
        sums = SumsOfSquares(estimates, fit.totals)
        test = slopes_test(estimates, fit.covariance)
        endogeneity = self._endogeneity_test
        sargan, sargan_df = self._first_stage.sargan(sums.rss)
        statistics = residual_shape(estimates, fit.moments) | {
            # R² may be negative, since the fit does not try to make the residuals small.
            "r_squared": 1 - sums.rss / sums.tss,
            "adj_r_squared": sums.adj_r_squared,
            "f_statistic": test.f_statistic,
            "f_p_value": test.p_value,
            "rss": sums.rss,
            "tss": sums.tss,
            "sigma": estimates.sigma,
            "mse": sums.rss / estimates.nobs,
            "wu_hausman": np.where(estimates.exact, np.nan, endogeneity.f_statistic),
            "wu_hausman_p_value": np.where(estimates.exact, np.nan, endogeneity.p_value),
            "sargan": sargan,
            "sargan_p_value": chi2_tail(sargan, sargan_df),
        }
        if estimates.has_effects:
            within_tss = self._first_stage.solution.decomposition.lengths[:, RESPONSE] ** 2
            statistics["within_r_squared"] = 1 - sums.rss / within_tss
        return statistics

    def tables(self, fit: Fit) -> dict[str, ResultTable]:
        n_groups = fit.frame.n_groups
        columns: dict[str, Any] = {
            "term": [fit.design.coding.names[column] for column in self._instrumented],
            **columns_of_tests(self._strength_tests, n_groups, is_asymptotic=False),
        }
        if tests := self._conditional_tests:
            columns["conditional_f"] = stack_columns([test.f_statistic for test in tests], n_groups)
            columns["conditional_p_value"] = stack_columns(
                [test.p_value for test in tests], n_groups
            )
        return {"first_stage": ResultTable(columns, fit.design.active[:, self._instrumented])}

    def notes(self, fit: Fit) -> list[Note]:
        """Warn of weak instruments. Among several terms, the conditional F decides."""
        measure = "conditional F" if self._conditional_tests else "first-stage F"

        def message(name: str, statistics: Floats, group: int) -> str:
            value = format_short(statistics[group], 2)
            return (
                f"{name} has weak instruments: the {measure} statistic is {value}, and should be "
                f"at least {WEAK_F}. The estimate may be biased, and its confidence interval may "
                "be too narrow."
            )

        advice = "Look for instruments that predict this variable more strongly."
        notes = []
        tests = self._conditional_tests or self._strength_tests
        for column, test in zip(self._instrumented, tests, strict=True):
            is_weak = (test.f_statistic < WEAK_F) & fit.design.active[:, column]
            statement = partial(message, fit.design.coding.names[column], test.f_statistic)
            notes.append(Note("weak-instruments", is_weak, statement, advice, is_warning=True))
        return notes


class _Correction(NamedTuple):
    """What the second stage subtracts for one instrumented column."""

    column: int  # in the model's design
    residual: DoubleDouble  # (group, column): the first stage's combination of columns that is V̂
    slope: Floats  # the column's coefficient b, by group


def _second_stage_columns(
    first_stage: Problem, corrections: Sequence[_Correction], rows: UsedRows, evaluated: Evaluated
) -> WorkingResponse:
    """Replace each instrumented column D by D - V̂, and the response by y - V̂b."""
    matrix = evaluated.matrix
    first_stage_matrix = first_stage.evaluate(rows, extended=matrix.low is not None).matrix
    columns = {RESPONSE: matrix.column(RESPONSE)}
    for correction in corrections:
        residual = first_stage_matrix.times_in_own_precision(correction.residual)
        columns[correction.column] = matrix.column(correction.column) - residual
        columns[RESPONSE] = columns[RESPONSE] - residual * rows.segments.broadcast(correction.slope)
    return WorkingResponse(columns, rows.weights)


class _Auxiliary(NamedTuple):
    """A regression on some of the first stage's orthonormal directions, and which to test."""

    solution: Solution  # its coefficients are those of the directions
    residuals: Floats  # (group, column): its residual, as a combination of the columns
    tested: Bools  # (group, direction)
    spent_df: Ints | int = 0  # of the test, on coefficients that were estimated for its response


class _FirstStage:
    """The first stage's decomposition, and the regressions that follow from it without a pass.

    Masks have the shape (group, column). Each kept column adds one orthonormal direction.
    """

    def __init__(self, solution: Solution) -> None:
        design = solution.problem.design
        kept = solution.decomposition.kept
        self.solution = solution
        self.instrumented = design.column_indices(Role.INSTRUMENTED)
        self.is_instrument = kept & (design.roles == Role.INSTRUMENT)
        self._qr = solution.decomposition
        self._is_residual = kept & (design.roles == Role.INSTRUMENTED)  # the directions of V̂
        self._is_control = kept & ~self.is_instrument & ~self._is_residual
        self._is_exogenous = self._is_control | self.is_instrument

    @cached_property
    def second_stage(self) -> Decomposition:
        """The decomposition of the controls and D̂. A D̂ that it drops is not identified."""
        solution = self.solution
        active = solution.active & (solution.problem.design.roles != Role.INSTRUMENT)
        root = self._qr.coordinates * self._is_exogenous[..., None]
        return from_root(root, active, solution.noise, solution.rows)

    @cached_property
    def slopes(self) -> Floats:
        """The two-stage estimates, with the shape (group, column)."""
        return self.second_stage.regression(np.array([RESPONSE]))[..., 0]

    @property
    def is_explained_by_controls(self) -> Bools:
        """Whether the controls leave nothing of each column but rounding."""
        qr = self._qr
        beyond_controls = qr.coordinates * ~self._is_control[..., None]
        length_left = np.sqrt(sum_squares(beyond_controls, 1) + qr.residual_norms**2)
        rounding = qr.rounding_bound(np.arange(length_left.shape[1]), self.solution.noise)
        return (length_left <= rounding) & self.solution.active

    def regression_of(self, column: int) -> _Auxiliary:
        """Regress an instrumented column on all that is exogenous, and test the instruments."""
        return self._regress_on_exogenous(self._single_column(column))

    def conditional_regression_of(self, column: int) -> _Auxiliary:
        """Return Sanderson and Windmeijer's regression for one of several instrumented columns.

        Its response is d - Dδ, where δ is the two-stage estimate of the column d on the other
        instrumented columns D. The instruments explain it only as far as they move d apart from D.
        With L instruments and K instrumented columns, the test has L - K + 1 degrees of freedom.
        """
        others = self.instrumented[self.instrumented != column]
        active = self.solution.active
        fitted = self._qr.coordinates * self.is_instrument[..., None] * active[:, None]
        fitted = np.nan_to_num(fitted)
        lengths = np.sqrt(sum_squares(fitted[..., others], 1))
        lengths[lengths == 0] = 1
        unit_columns = fitted[..., others] / lengths[:, None]
        delta = matvec(np.linalg.pinv(unit_columns), fitted[..., column]) / lengths

        combination = self._single_column(column)
        combination[:, others] = -delta
        regression = self._regress_on_exogenous(combination)
        return regression._replace(spent_df=active[:, others].sum(axis=1))

    def control_function(self) -> _Auxiliary:
        """Regress y on the predictors and V̂, and test V̂. This is the Wu–Hausman test."""
        coordinates = self._qr.coordinates
        width = coordinates.shape[1]
        columns = self.instrumented

        # The directions are those of the controls, then what D adds, then what V̂ adds to both.
        beyond_controls = coordinates[..., columns] * ~self._is_control[..., None]
        beyond_controls = beyond_controls * self.second_stage.kept[:, None, columns]
        residuals = coordinates[..., columns] * self._is_residual[..., None]
        residuals = residuals * self._is_residual[:, None, columns]
        added, is_added = _orthonormalise(np.concatenate([beyond_controls, residuals], axis=2))
        controls = np.eye(width) * self._is_control[:, None]
        directions = np.concatenate([controls, added], axis=2)
        kept = np.c_[self._is_control, is_added]
        tested = kept & (np.arange(kept.shape[1]) >= kept.shape[1] - len(columns))

        # At most `width` directions are kept. They move to the front, so that the shapes fit.
        order = np.argsort(~kept, axis=1, kind="stable")[:, :width]
        return self._regress(
            self._single_column(RESPONSE),
            directions=np.take_along_axis(directions, order[:, None], axis=2),
            kept=np.take_along_axis(kept, order, axis=1),
            tested=np.take_along_axis(tested, order, axis=1),
        )

    def sargan(self, rss: Floats) -> tuple[Floats, Floats]:
        """Return Sargan's n R² of the residuals on all that is exogenous, and its df."""
        df = self._is_exogenous.sum(axis=1) - self.second_stage.kept.sum(axis=1)
        statistic = self.solution.rows * self.second_stage.residual_norms[:, RESPONSE] ** 2 / rss
        return np.where(df > 0, statistic, np.nan), df.astype(np.float64)

    def _single_column(self, column: int) -> Floats:
        combination = np.zeros(self._is_exogenous.shape)
        combination[:, column] = 1
        return combination

    def _regress_on_exogenous(self, combination: Floats) -> _Auxiliary:
        identity = np.broadcast_to(np.eye(self._is_exogenous.shape[1]), self._qr.inverse.shape)
        return self._regress(combination, identity, self._is_exogenous, self.is_instrument)

    def _regress(
        self, combination: Floats, directions: Floats, kept: Bools, tested: Bools
    ) -> _Auxiliary:
        """Regress a (group, column) combination of the columns on the `kept` directions."""
        qr = self._qr
        directions = directions * kept[:, None]
        response = matvec(qr.coordinates, combination)
        projections = matvec(directions.swapaxes(1, 2), response)
        explained = matvec(directions, projections)
        residuals = combination - matvec(qr.inverse, explained)
        outside_basis = np.where((combination != 0) & ~qr.kept, qr.residual_norms * combination, 0)
        solution = self.solution._replace(
            decomposition=qr._replace(kept=kept, inverse=qr.inverse @ directions),
            coefficients=DoubleDouble(projections),
            rss=sum_squares(response - explained) + sum_squares(outside_basis),
        )
        return _Auxiliary(solution, residuals, tested)


def _fit_first_stage(context: FitContext) -> _FirstStage:
    formula = context.problem.design.formula.first_stage
    context = FitContext.start(context.frame, formula, context.effects, context.failures)
    context = context._replace(references=[])
    return _FirstStage(context.least_squares(context.problem, context.products))


def _orthonormalise(columns: Floats) -> tuple[Floats, Bools]:
    """Return the Gram–Schmidt directions of some columns, and which columns are not zero."""
    is_nonzero = any_along(columns != 0, 1)
    # A zero column is given a direction of its own in extra rows, so that it disturbs no other.
    extra_rows = np.eye(columns.shape[2]) * ~is_nonzero[:, None]
    basis, _ = np.linalg.qr(np.concatenate([columns, extra_rows], axis=1))
    directions = basis[:, : columns.shape[1]] * is_nonzero[:, None]
    return np.asarray(directions, np.float64), is_nonzero


def _require_identified(first_stage: _FirstStage, failures: Failures) -> None:
    """Fail the groups in which the instruments do not identify every instrumented column."""
    design = first_stage.solution.problem.design
    formula = design.formula
    instrumented = design.active & (design.roles == Role.INSTRUMENTED)
    absorbed = instrumented & first_stage.is_explained_by_controls
    unmoved = instrumented & ~first_stage.second_stage.kept
    n_instruments = first_stage.is_instrument.sum(axis=1)
    n_instrumented = instrumented.sum(axis=1)

    instruments = join_words([term_label(term) for term in formula.instruments])
    controls = "the other predictors"
    if formula.fixed_effects:
        controls += " and the fixed effects"

    def names(columns: Bools) -> str:
        return join_words([design.coding.names[column] for column in np.flatnonzero(columns)])

    def absorbed_error(group: int) -> DataError:
        terms = names(absorbed[group])
        return DataError(
            f"The model is not identified, because {controls} explain all the variation in "
            f"{terms}.",
            hint="Remove the endogenous predictor, or the terms that are collinear with it.",
        )

    def too_few_error(group: int) -> DataError:
        return DataError(
            "The model is underidentified. It has "
            f"{pluralize(n_instruments[group], 'instrument')} ({instruments}) for "
            f"{pluralize(n_instrumented[group], 'endogenous predictor')} "
            f"({names(instrumented[group])}).",
            hint="Add instruments until there are at least as many as endogenous predictors.",
        )

    def unmoved_error(group: int) -> DataError:
        terms = names(unmoved[group])
        return DataError(
            f"The model is not identified, because the instruments ({instruments}) do not predict "
            f"{terms} after controlling for {controls}.",
            hint="Use an instrument that is correlated with the endogenous predictor.",
        )

    _reject_collinear_instruments(first_stage.solution, failures)
    failures.add(any_along(absorbed), absorbed_error)
    failures.add(n_instruments < n_instrumented, too_few_error)
    failures.add(any_along(unmoved), unmoved_error)


def _reject_collinear_instruments(solution: Solution, failures: Failures) -> None:
    """Fail the groups that lose a whole instrument. A factor may lose some of its columns."""
    design = solution.problem.design
    kept = solution.decomposition.kept

    def error(column: int, group: int) -> DataError:
        any_dispersion = Dispersion(np.ones(len(kept)), np.zeros(len(kept), dtype=bool))
        reason = describe_dependency(Estimates(solution, any_dispersion), group, column)
        return DataError(
            f"The instrument {reason}.",
            hint="This instrument adds no information. Remove it, or use a different instrument.",
        )

    for term, columns in zip(design.formula.terms, design.coding.term_indices, strict=True):
        if term in design.formula.instruments:
            is_lost = ~any_along(kept[:, columns])
            for column in columns.tolist():
                failures.add(is_lost & design.active[:, column], partial(error, column))


def _run_tests(context: FitContext, regressions: Sequence[_Auxiliary]) -> list[FTest]:
    """Test each auxiliary regression. Robust standard errors take one pass, which they share."""
    frame = context.frame
    covariance_class = COVARIANCE_ESTIMATORS[frame.options.covariance]
    covariance_estimators = []
    for regression in regressions:
        maker = regression.solution.residual_maker(covariance_class.needs_leverage)
        maker = maker._replace(
            residual_coefficients=DoubleDouble(regression.residuals),
            ill_conditioned=True,  # so that the scores are those of the orthonormal directions
        )
        covariance_estimators.append(covariance_class(frame, context.effects, maker))

    if covariance_class.is_robust:
        sums = [_ResidualSums(estimator) for estimator in covariance_estimators]
        problem = regressions[0].solution.problem
        run_matrix_pass(frame.table, problem, sums, "Testing instruments", expanded=True)
    return list(map(_wald_test, regressions, covariance_estimators))


class _ResidualSums:
    """Feeds one regression's residuals to its covariance, in a pass over the first stage."""

    def __init__(self, covariance_estimator: CovarianceEstimator) -> None:
        self._accumulators = covariance_estimator.accumulators
        measures = [accumulator.measure for accumulator in self._accumulators]
        self.measure = partial(_measure_residuals, covariance_estimator.maker, measures)

    def add(self, parts: list[Any]) -> None:
        for accumulator, part in zip(self._accumulators, parts, strict=True):
            accumulator.add(part)


def _measure_residuals(
    maker: ResidualMaker, measures: Sequence[Callable[[Residuals], Any]], rows: WorkingRows
) -> list[Any]:
    residuals = Residuals(maker, rows)
    return [measure(residuals) for measure in measures]


def _wald_test(regression: _Auxiliary, covariance_estimator: CovarianceEstimator) -> FTest:
    """Test that the coefficients of a regression's tested directions are all zero."""
    solution = regression.solution
    rounding = np.einsum("gi,gi->g", np.abs(regression.residuals), solution.noise)
    is_exact = np.sqrt(solution.rss) <= rounding
    estimates = Estimates(solution, Dispersion(solution.rss / solution.df_resid, is_exact))

    # The directions are orthonormal, so the bread is the identity.
    bread = np.eye(estimates.kept.shape[1]) * estimates.kept[:, None]
    meat = covariance_estimator.meat(estimates)
    if meat is None:
        covariance = Covariance(bread, bread, None, estimates.sigma, estimates.df_resid)
    else:
        covariance = Covariance(bread, bread, meat.total, covariance_estimator.maker.scale, meat.df)

    directions = np.flatnonzero(any_along(regression.tested, 0))
    tested = regression.tested[:, directions]
    coefficients = solution.coefficients.high[:, directions] * tested
    chi_squared = wald(covariance, directions, coefficients, tested)
    return f_test(estimates, chi_squared, tested.sum(axis=1) - regression.spent_df, covariance.df)
