"""Two-stage least squares: `y ~ x | d ~ z`.

With V̂ the first stage's residuals and b the estimate, the second stage fits y - V̂b to D - V̂ and
the exogenous columns. That gives b again, and leaves the model's own residuals y - Xb. So it is a
problem of least squares like any other, whose errors, leverages and refinement need nothing new.
"""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from regcli.design.design import Evaluated
from regcli.design.problem import Problem, Reworked
from regcli.design.rows import UsedRows
from regcli.design.slots import RESPONSE, Role
from regcli.estimate.estimator import Estimator
from regcli.estimate.starting import Start
from regcli.estimate.two_stage.identification import require_identified
from regcli.estimate.two_stage.instrument_tests import auxiliary_tests
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.results.records import Note, ResultTable, stacked
from regcli.stats.distributions import chi2_tail
from regcli.stats.first_stage import FirstStage
from regcli.stats.inference import FTest, columns_of_tests, slopes_test
from regcli.stats.shape import residual_shape
from regcli.stats.solution import Solution
from regcli.stats.sums_of_squares import SumsOfSquares
from regcli.words.numbers import short

if TYPE_CHECKING:
    from regcli.estimate.fitting import Fit

_WEAK = 10  # Staiger and Stock's rule of thumb


class TwoStage(Estimator):
    name = "two-stage"
    # What `solve` finds:
    _first: FirstStage
    _slots: Ints  # that are instrumented
    _strengths: list[FTest]
    _conditional_strengths: list[FTest]  # none with only one instrumented column
    _endogeneity: FTest

    def solve(self, start: Start) -> Solution:
        design = start.problem.design
        every = start.with_formula(design.formula.first_stage)._replace(baselines=[])
        first = self._first = FirstStage(every.step(every.problem, every.products))
        require_identified(first, start.failures)
        self._slots = design.slots(Role.INSTRUMENTED)
        stages = [first.regression_of(slot) for slot in first.instrumented]
        conditional = []
        if len(stages) > 1:
            conditional = [first.conditional_regression_of(slot) for slot in first.instrumented]
        tests = auxiliary_tests(start, [*stages, *conditional, first.control_function()])
        self._strengths = tests[: len(stages)]
        self._conditional_strengths = tests[len(stages) : -1]
        self._endogeneity = tests[-1]

        residuals = {
            int(ours): (DoubleDouble(stage.residuals), first.slopes[:, theirs])
            for ours, theirs, stage in zip(self._slots, first.instrumented, stages, strict=True)
        }
        rework = partial(_second_stage, first.solution.problem, residuals)
        return start.step(start.problem._replace(rework=rework))

    def figures(self, fit: "Fit") -> dict[str, Floats]:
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
            "term": [design.coding.names[slot] for slot in self._slots],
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
                f"The instruments of {name} are weak: {measure} is {short(statistics[group], 2)}, "
                f"under {_WEAK}. The estimate may be biased, and its confidence interval too "
                "narrow."
            )

        notes = []
        tests = self._conditional_strengths or self._strengths
        for slot, test in zip(self._slots, tests, strict=True):
            is_weak = (test.f_statistic < _WEAK) & fit.design.active[:, slot]
            statement = partial(message, fit.design.coding.names[slot], test.f_statistic)
            notes.append(Note("weak-instruments", is_weak, statement, is_warning=True))
        return notes


def _second_stage(
    first: Problem,
    residuals: Mapping[int, tuple[DoubleDouble, Floats]],
    rows: UsedRows,
    evaluated: Evaluated,
) -> Reworked:
    """`residuals` has, by slot, the first stage's combination that is V̂, and the estimate."""
    ours = evaluated.matrix
    theirs = first.evaluate(rows, extended=ours.low is not None).matrix
    columns = {RESPONSE: ours.column(RESPONSE)}
    for slot, (combination, slope) in residuals.items():
        residual = theirs.combined(combination)
        columns[slot] = ours.column(slot) - residual
        columns[RESPONSE] = columns[RESPONSE] - residual * rows.segments.spread(slope)
    return Reworked(columns, rows.weights)
