"""`--diagnose`: tests of equal spread, curvature and order, and each term's variance inflation."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from regcli.accumulate.auxiliary import auxiliary_sums, power_sums
from regcli.accumulate.moments import LaggedProducts
from regcli.accumulate.passes import Accumulator
from regcli.accumulate.sums import GroupSums, LevelSums
from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.formula.terms import term_label
from regcli.numeric.arrays import Floats
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable
from regcli.stats.diagnostics import breusch_godfrey, breusch_pagan, reset, variance_inflation


class Diagnostics(Analysis):
    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        groups, scaling = draft.frame.groups, draft.estimator.spread_of_fit(draft)
        self._sums = GroupSums(groups, partial(auxiliary_sums, *scaling))
        self._lagged = LaggedProducts(groups, draft.design.width)
        self._by_level = {
            key: LevelSums(2, len(counts), partial(power_sums, *scaling, key))
            for key, _, counts, _ in (draft.effects.effects if draft.effects else ())
        }
        return [self._sums, self._lagged, *self._by_level.values()]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        estimates, sums = fit.estimates, self._sums.totals
        figures = (
            breusch_pagan(estimates, fit.moments, sums)
            | reset(estimates, fit.squared_residuals, sums, self._absorbed_powers(fit))
            | breusch_godfrey(estimates, fit.moments, self._lagged.total)
        )
        if not fit.estimator.is_ordinary:
            # A family sets the spread itself, and powers of an instrumented fit are not exogenous.
            unsuited = "breusch_pagan" if fit.estimator.family else "reset"
            figures |= {n: own * np.nan for n, own in figures.items() if n.startswith(unsuited)}
        terms = list(map(term_label, fit.design.formula.terms))
        inflation = {"term": terms, **variance_inflation(estimates, fit.design.coding.term_slots)}
        return results.adding(figures, {"vif": ResultTable.whole(inflation, fit.frame.groups)})

    def _absorbed_powers(self, fit: Fit) -> Floats | float:
        absorber = fit.estimates.solution.absorber
        if absorber is None:
            return 0.0
        totals = {key: np.nan_to_num(sums.totals) for key, sums in self._by_level.items()}
        return absorber.explained(totals, absorber.solve(totals))
