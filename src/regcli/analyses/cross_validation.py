"""`--cv`: without row i, the fit misses it by e / (1 - h), so no refit is needed."""

from collections.abc import Sequence

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.residuals import Residuals
from regcli.accumulate.sums import GroupSums
from regcli.analyses.analysis import Analysis
from regcli.errors import UsageError
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats, Ints
from regcli.options import Analyses
from regcli.results.records import Results
from regcli.stats.sums_of_squares import SumsOfSquares


class CrossValidation(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        if not draft.estimator.is_ordinary:
            hint = "Fit one file with --save, and score another file with `regress predict`."
            raise UsageError("--cv is exact only for ordinary least squares", hint=hint)
        self._sums = GroupSums(draft.frame.groups, _left_out_squares)
        return [self._sums]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        press = self._sums["press"] * ~fit.estimates.exact
        total = SumsOfSquares(fit.estimates, fit.totals).tss
        figures = {"cv_rmse": np.sqrt(press / fit.totals.weight), "cv_r_squared": 1 - press / total}
        return results.adding(figures)


def _left_out_squares(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """NaN if a coefficient rests wholly on one row, which then has no prediction."""
    room = np.where(residuals.leverage < 1, 1 - residuals.leverage, np.nan)
    return residuals.segments.ids, {
        "press": residuals.segments.sum((residuals.pearson / room) ** 2)
    }
