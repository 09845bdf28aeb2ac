"""Two-stage least squares: `y ~ x | d ~ z`, with the tests of its instruments.

Two-stage least squares, from one decomposition of [exogenous, instruments, instrumented, y].

In its orthonormal basis, the coordinates of an instrumented column D fall into three blocks. Those
on the exogenous columns and the instruments are its fit D̂, and the rest is its residual V̂.

Two-stage least squares: `y ~ x | d ~ z`.

With V̂ the first stage's residuals and b the estimate, the second stage fits y - V̂b to D - V̂ and
the exogenous columns. That gives b again, and leaves the model's own residuals y - Xb. So it is a
problem of least squares like any other, whose errors, leverages and refinement need nothing new.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE, Role
from regcli.design.design import Evaluated
from regcli.design.model_frame import Failures
from regcli.design.passes import Accumulator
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
from regcli.models.estimator import Estimator, FitContext
from regcli.models.residual_moments import residual_shape
from regcli.models.traits import TWO_STAGE
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, squares, times
from regcli.numeric.distributions import chi2_tail
from regcli.numeric.double_double import DoubleDouble
from regcli.results import Note, ResultTable, stacked
from regcli.rounding import format_short
from regcli.vcov.choices import COVARIANCE_ESTIMATORS
from regcli.vcov.covariance import Covariance, Meat
from regcli.vcov.wald import FTest, columns_of_tests, f_test, slopes_test, wald

if TYPE_CHECKING:
    from regcli.models.estimator import Fit


_WEAK = 10  # Staiger and Stock's rule of thumb


class Auxiliary(NamedTuple):
    """A regression on some of the first stage's directions, with a test of the last of them."""

    solution: Solution  # its slots are orthonormal directions, and no longer columns
    residuals: Floats  # (group, slot): the combination of the first stage's columns that they are
    tested: Bools  # (group, direction)
    spent_df: Ints | int = 0  # of the test, on coefficients that were estimated for its response

    @property
    def projections(self) -> Floats:
        return self.solution.coefficients.high * self.tested


class FirstStage:
    def __init__(self, solution: Solution) -> None:
        self.solution, self._qr, roles = solution, solution.decomposition, solution.problem.design
        self.instrumented = roles.column_indices(Role.INSTRUMENTED)
        self.instruments = self._qr.kept & (roles.roles == Role.INSTRUMENT)
        self._own = self._qr.kept & (roles.roles == Role.INSTRUMENTED)  # the directions of V̂
        self._exogenous = self._qr.kept & ~self.instruments & ~self._own
        self._known = self._exogenous | self.instruments

    @cached_property
    def second_stage(self) -> Decomposition:
        """Of the exogenous columns and D̂, in that order. A D̂ that it drops is not identified."""
        solution = self.solution
        active = solution.active & (solution.problem.design.roles != Role.INSTRUMENT)
        root = self._qr.coordinates * self._known[..., None]
        return from_root(root, active, solution.noise, solution.rows)

    @property
    def absorbed(self) -> Bools:
        """(group, slot): the instrumented columns that the exogenous ones leave nothing of."""
        qr = self._qr
        left = np.sqrt(squares(qr.coordinates * ~self._exogenous[..., None], 1) + qr.remainder**2)
        every = np.arange(left.shape[1])
        return (left <= qr.rounding_left(every, self.solution.noise)) & self.solution.active

    @cached_property
    def slopes(self) -> Floats:
        """(group, slot) of two-stage least squares."""
        return self.second_stage.regression(np.array([RESPONSE]))[..., 0]

    def regression_of(self, column_index: int) -> Auxiliary:
        """Of an instrumented column on all that is exogenous, with a test of the instruments."""
        return self._on_instruments(self._single_column(column_index))

    def conditional_regression_of(self, column_index: int) -> Auxiliary:
        """Return Sanderson and Windmeijer's regression for one of several instrumented columns.

        Its response is d - Dδ, where δ is the two-stage estimate of the column d on the other
        instrumented columns D. The instruments explain it only as far as they move d apart from D.
        With L instruments and K instrumented columns, the test has L - K + 1 degrees of freedom.
        """
        others = self.instrumented[self.instrumented != column_index]
        fitted = self._qr.coordinates * self.instruments[..., None] * self.solution.active[:, None]
        fitted = np.nan_to_num(fitted)
        lengths = np.sqrt(squares(fitted[..., others], 1))
        lengths[lengths == 0] = 1
        unit_columns = fitted[..., others] / lengths[:, None]
        delta = times(np.linalg.pinv(unit_columns), fitted[..., column_index]) / lengths

        combination = self._single_column(column_index)
        combination[:, others] = -delta
        spent = self.solution.active[:, others].sum(axis=1)
        return self._on_instruments(combination)._replace(spent_df=spent)

    def control_function(self) -> Auxiliary:
        """Of y on the predictors and V̂, with a test of V̂: Wu and Hausman's."""
        second, coordinates = self.second_stage, self._qr.coordinates
        # Directions: the exogenous ones, then what D adds to them, then what V̂ adds to both.
        given = coordinates[..., self.instrumented] * ~self._exogenous[..., None]
        given = given * second.kept[:, None, self.instrumented]
        residual = coordinates[..., self.instrumented] * self._own[..., None]
        residual = residual * self._own[:, None, self.instrumented]
        added, spanned = _orthonormal(np.concatenate([given, residual], axis=2))
        exogenous = np.eye(coordinates.shape[1]) * self._exogenous[:, None]
        kept = np.c_[self._exogenous, spanned]
        tested = kept & (np.arange(kept.shape[1]) >= kept.shape[1] - len(self.instrumented))
        order = np.argsort(~kept, axis=1, kind="stable")[:, : coordinates.shape[1]]
        directions = np.take_along_axis(np.concatenate([exogenous, added], 2), order[:, None], 2)
        kept, tested = (np.take_along_axis(own, order, axis=1) for own in (kept, tested))
        return self._auxiliary(self._single_column(RESPONSE), directions, kept, tested)

    def sargan(self, rss: Floats) -> tuple[Floats, Floats]:
        """n R² of the residuals on all that is exogenous, and its degrees of freedom."""
        df = self._known.sum(axis=1) - self.second_stage.kept.sum(axis=1)
        statistic = self.solution.rows * self.second_stage.remainder[:, RESPONSE] ** 2 / rss
        return np.where(df > 0, statistic, np.nan), df.astype(np.float64)

    def _single_column(self, column_index: int) -> Floats:
        combination = np.zeros(self._known.shape)
        combination[:, column_index] = 1
        return combination

    def _on_instruments(self, combination: Floats) -> Auxiliary:
        identity = np.broadcast_to(np.eye(self._known.shape[1]), self._qr.inverse.shape)
        return self._auxiliary(combination, identity, self._known, self.instruments)

    def _auxiliary(
        self, combination: Floats, directions: Floats, kept: Bools, tested: Bools
    ) -> Auxiliary:
        """Regress a (group, slot) combination of the columns on the `kept` directions."""
        qr = self._qr
        directions = directions * kept[:, None]
        response = times(qr.coordinates, combination)
        projections = times(directions.swapaxes(1, 2), response)
        explained = times(directions, projections)
        residuals = combination - times(qr.inverse, explained)
        outside_basis = np.where((combination != 0) & ~qr.kept, qr.remainder * combination, 0)
        solution = self.solution._replace(
            decomposition=qr._replace(kept=kept, inverse=qr.inverse @ directions),
            coefficients=DoubleDouble(projections),
            rss=squares(response - explained) + squares(outside_basis),
        )
        return Auxiliary(solution, residuals, tested)


def _orthonormal(columns: Floats) -> tuple[Floats, Bools]:
    """Gram and Schmidt's directions, of the columns that are not zero."""
    filled = any_each(columns != 0, 1)
    spare = np.eye(columns.shape[2]) * ~filled[:, None]
    basis = np.linalg.qr(np.concatenate([columns, spare], axis=1))[0]
    return np.asarray(basis[:, : columns.shape[1]] * filled[:, None], np.float64), filled


def require_identified(first: FirstStage, failures: Failures) -> None:
    """An instrument of several columns, such as a factor, may lose some of them."""
    solution = first.solution
    design, kept = solution.problem.design, solution.decomposition.kept
    formula, names = design.formula, design.coding.names
    instrumented = design.active & (design.roles == Role.INSTRUMENTED)
    instruments = join_words(list(map(term_label, formula.instruments)))
    others = "the other predictors" + (" and the fixed effects" if formula.effects else "")

    def named(column_indices: Bools) -> str:
        return join_words([names[column_index] for column_index in np.flatnonzero(column_indices)])

    def collinear(column_index: int, group: int) -> DataError:
        unit = Dispersion(np.ones(len(kept)), np.zeros(len(kept), dtype=bool))
        reason = describe_dependency(Estimates(solution, unit), group, column_index)
        return DataError(f"the instrument {reason}", hint="Leave it out, or find another.")

    def absorbed(group: int) -> DataError:
        terms = named(first.absorbed[group] & instrumented[group])
        return DataError(f"{others} leave nothing of {terms} for an instrument to move")

    def too_few(group: int) -> DataError:
        have, need = first.instruments[group].sum(), instrumented[group].sum()
        return DataError(
            f"there {'is' if have == 1 else 'are'} {pluralize(have, 'instrument')} ({instruments}) "
            f"for {need} instrumented terms ({named(instrumented[group])})",
            hint="Each instrumented term needs an instrument of its own.",
        )

    def unmoved(group: int) -> DataError:
        terms = named(instrumented[group] & ~first.second_stage.kept[group])
        return DataError(f"the instruments ({instruments}) do not move {terms} apart from {others}")

    for term, column_indices in zip(formula.terms, design.coding.term_indices, strict=True):
        if term in formula.instruments:
            for column_index in column_indices.tolist():
                lost = ~any_each(kept[:, column_indices]) & design.active[:, column_index]
                failures.add(lost, partial(collinear, column_index))
    failures.add(any_each(first.absorbed & instrumented), absorbed)
    failures.add(first.instruments.sum(axis=1) < instrumented.sum(axis=1), too_few)
    failures.add(any_each(instrumented & ~first.second_stage.kept), unmoved)


def auxiliary_tests(start: FitContext, regressions: Sequence[Auxiliary]) -> list[FTest]:
    """Robust errors take one pass, which all the regressions share."""
    frame, every = start.frame, list(map(_estimates, regressions))
    covariances = [_unit_covariance(own, None, own.sigma) for own in every]
    kind = COVARIANCE_ESTIMATORS[frame.options.covariance]
    if kind.is_robust:
        sandwiches = [
            kind(frame, start.effects, _maker(regression, kind.needs_leverage))
            for regression in regressions
        ]
        problem = regressions[0].solution.problem
        shared = [_OnResiduals(sandwich.maker, sandwich.accumulators) for sandwich in sandwiches]
        run_matrix_pass(frame.table, problem, shared, "Testing instruments", expanded=True)
        covariances = [
            _unit_covariance(own, sandwich.meat(own), sandwich.maker.scale)
            for own, sandwich in zip(every, sandwiches, strict=True)
        ]
    return list(map(_test, regressions, every, covariances))


class _OnResiduals:
    """Accumulators of one regression's residuals, in a pass over the first stage's columns."""

    def __init__(self, maker: ResidualMaker, accumulators: Sequence[Accumulator]) -> None:
        self._accumulators = accumulators
        self.measure = partial(
            _measure, maker, [accumulator.measure for accumulator in accumulators]
        )

    def add(self, parts: list[Any]) -> None:
        for accumulator, part in zip(self._accumulators, parts, strict=True):
            accumulator.add(part)


def _measure(
    maker: ResidualMaker, measures: Sequence[Callable[[Residuals], Any]], rows: WorkingRows
) -> list[Any]:
    residuals = Residuals(maker, rows)
    return [measure(residuals) for measure in measures]


def _maker(regression: Auxiliary, leverage: bool) -> ResidualMaker:
    maker = regression.solution.residual_maker(leverage)
    return maker._replace(
        residual_coefficients=DoubleDouble(regression.residuals), ill_conditioned=True
    )


def _estimates(regression: Auxiliary) -> Estimates:
    solution = regression.solution
    exact = np.sqrt(solution.rss) <= np.einsum(
        "gi,gi->g", np.abs(regression.residuals), solution.noise
    )
    return Estimates(solution, Dispersion(solution.rss / solution.df_resid, exact))


def _unit_covariance(estimates: Estimates, meat: Meat | None, scale: Floats) -> Covariance:
    """Of orthonormal coefficients."""
    identity = np.eye(estimates.kept.shape[1]) * estimates.kept[:, None]
    if meat is None:
        return Covariance(identity, identity, None, scale, estimates.df_resid)
    return Covariance(identity, identity, meat.total, scale, meat.df)


def _test(regression: Auxiliary, estimates: Estimates, covariance: Covariance) -> FTest:
    column_indices = np.flatnonzero(any_each(regression.tested, 0))
    tested = regression.tested[:, column_indices]
    statistic = wald(covariance, column_indices, regression.projections[:, column_indices], tested)
    return f_test(estimates, statistic, tested.sum(axis=1) - regression.spent_df, covariance.df)


class TwoStage(Estimator):
    traits = TWO_STAGE
    # What `solve` finds:
    _first: FirstStage
    _slots: Ints  # that are instrumented
    _strengths: list[FTest]
    _conditional_strengths: list[FTest]  # none with only one instrumented column
    _endogeneity: FTest

    def solve(self, start: FitContext) -> Solution:
        design = start.problem.design
        every = start.with_formula(design.formula.first_stage)._replace(baselines=[])
        first = self._first = FirstStage(every.step(every.problem, every.products))
        require_identified(first, start.failures)
        self._slots = design.column_indices(Role.INSTRUMENTED)
        stages = [first.regression_of(column_index) for column_index in first.instrumented]
        conditional = []
        if len(stages) > 1:
            conditional = [
                first.conditional_regression_of(column_index) for column_index in first.instrumented
            ]
        tests = auxiliary_tests(start, [*stages, *conditional, first.control_function()])
        self._strengths = tests[: len(stages)]
        self._conditional_strengths = tests[len(stages) : -1]
        self._endogeneity = tests[-1]

        residuals = {
            int(ours): (DoubleDouble(stage.residuals), first.slopes[:, theirs])
            for ours, theirs, stage in zip(self._slots, first.instrumented, stages, strict=True)
        }
        rework = partial(_second_stage, first.solution.problem, residuals)
        return start.step(start.problem._replace(working_response=rework))

    def statistics(self, fit: "Fit") -> dict[str, Floats]:
        """R² may be negative: the fit does not try to make the residuals small."""
        estimates, sums = fit.estimates, SumsOfSquares(fit.estimates, fit.totals)
        test, (sargan, df) = slopes_test(estimates, fit.covariance), self._first.sargan(sums.rss)
        figures = residual_shape(estimates, fit.moments) | {
            "r_squared": 1 - sums.rss / sums.tss,
            "adj_r_squared": sums.adj_r_squared,
            "f_statistic": test.f_statistic,
            "f_p_value": test.p_value,
            "rss": sums.rss,
            "tss": sums.tss,
            "sigma": estimates.sigma,
            "mse": sums.rss / estimates.nobs,
            "wu_hausman": np.where(estimates.exact, np.nan, self._endogeneity.f_statistic),
            "wu_hausman_p_value": np.where(estimates.exact, np.nan, self._endogeneity.p_value),
            "sargan": sargan,
            "sargan_p_value": chi2_tail(sargan, df),
        }
        if estimates.has_effects:
            within = self._first.solution.decomposition.lengths[:, RESPONSE] ** 2
            figures["within_r_squared"] = 1 - sums.rss / within
        return figures

    def tables(self, fit: "Fit") -> dict[str, ResultTable]:
        groups, design = fit.frame.groups, fit.design
        columns: dict[str, Any] = {
            "term": [design.coding.names[column_index] for column_index in self._slots],
            **columns_of_tests(self._strengths, groups, is_asymptotic=False),
        }
        if tests := self._conditional_strengths:
            columns["conditional_f"] = stacked([test.f_statistic for test in tests], groups)
            columns["conditional_p_value"] = stacked([test.p_value for test in tests], groups)
        return {"first_stage": ResultTable(columns, design.active[:, self._slots])}

    def notes(self, fit: "Fit") -> list[Note]:
        """Warn of weak instruments. Among several terms, the conditional F decides."""
        measure = "the conditional F" if self._conditional_strengths else "F"

        def message(name: str, statistics: Floats, group: int) -> str:
            return (
                f"The instruments of {name} are weak: {measure} is {format_short(statistics[group], 2)}, "
                f"under {_WEAK}. The estimate may be biased, and its confidence interval too "
                "narrow."
            )

        notes = []
        tests = self._conditional_strengths or self._strengths
        for column_index, test in zip(self._slots, tests, strict=True):
            is_weak = (test.f_statistic < _WEAK) & fit.design.active[:, column_index]
            statement = partial(message, fit.design.coding.names[column_index], test.f_statistic)
            notes.append(Note("weak-instruments", is_weak, statement, is_warning=True))
        return notes


def _second_stage(
    first: Problem,
    residuals: Mapping[int, tuple[DoubleDouble, Floats]],
    rows: UsedRows,
    evaluated: Evaluated,
) -> WorkingResponse:
    """`residuals` has, by slot, the first stage's combination that is V̂, and the estimate."""
    ours = evaluated.matrix
    theirs = first.evaluate(rows, extended=ours.low is not None).matrix
    columns = {RESPONSE: ours.column(RESPONSE)}
    for column_index, (combination, slope) in residuals.items():
        residual = theirs.combined(combination)
        columns[column_index] = ours.column(column_index) - residual
        columns[RESPONSE] = columns[RESPONSE] - residual * rows.segments.broadcast(slope)
    return WorkingResponse(columns, rows.weights)
