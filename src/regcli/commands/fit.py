"""`fit`: from a request to a report."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.analyses.registry import analyses_for, hidden_keys
from regcli.errors import UsageError
from regcli.estimate.fitting import Fit, fit_formula
from regcli.estimate.loading import Request, load
from regcli.estimate.model_frame import model_frames
from regcli.estimate.ols import LEAST_SQUARES
from regcli.execute.executor import Executor
from regcli.formula.terms import Formula
from regcli.options import Analyses
from regcli.results.records import Chart, Report, Results
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.results.saved_model import SavedModel


class Outcome(NamedTuple):
    report: Report
    fits: Sequence[Fit]

    def shown(self, analyses: Analyses) -> Report:
        """Without what was worked out only for another output."""
        models = [model._replace(hidden=hidden_keys(analyses)) for model in self.report.models]
        return self.report._replace(models=models)

    @np.errstate(all="ignore")
    def charts(self, kinds: Sequence[str]) -> list[Chart]:
        results = self.report.models[0]
        assert results.draw is not None
        record = results.record()
        return [results.draw(record, kind) for kind in kinds]

    def saved_model(self) -> "SavedModel":
        from regcli.estimate.saving import saved_model

        return saved_model(self.fits[0], self.report.models[0])


@np.errstate(all="ignore")
def fit(request: Request, asked: Analyses, executor: Executor) -> Outcome:
    request = request.validated()
    _require_possible(request, asked)
    return fit_loaded(request, *load(request, executor), asked)


def fit_loaded(
    request: Request, table: Table, formulas: Sequence[Formula], asked: Analyses
) -> Outcome:
    fits, analyses = [], []
    for formula, frame in model_frames(request, table, formulas):
        own = analyses_for(asked)
        gatherers = [partial(analysis.accumulators, asked=asked) for analysis in own]
        leverage = any(analysis.needs_leverage for analysis in own)
        fits.append(fit_formula(frame, formula, LEAST_SQUARES, gatherers, leverage))
        analyses.append(own)
    each = zip(fits, analyses, _asked_of_each(fits, asked), strict=True)
    report = Report([_results(*own) for own in each])
    if len(fits) > 1:
        from regcli.analyses.comparison import compare_neighbours

        report = report._replace(comparisons=compare_neighbours(fits))
    return Outcome(report, fits)


def _require_possible(request: Request, asked: Analyses) -> None:
    """All that can be refused before any data is read."""
    for hypothesis in asked.test:
        from regcli.formula.restrictions import parse_hypothesis

        parse_hypothesis(hypothesis)
    if request.options.batch and not asked.model:
        raise UsageError("--batch goes with --save, which records how the deliveries vary")
    if asked.plots and (request.options.by or len(request.formulas) > 1):
        hint = "Pick a group with --where, or cross it in: y ~ x * group."
        raise UsageError(
            "plots and reports show one model, so they do not go with --by or several formulas",
            hint=hint if request.options.by else None,
        )


def _asked_of_each(fits: Sequence[Fit], asked: Analyses) -> list[Analyses]:
    """Each model gets the hypotheses whose terms it has. One that fits none fails in all."""
    if len(fits) == 1 or not asked.test:
        return [asked] * len(fits)
    from regcli.design.naming import has_terms_of

    suits = {text: [has_terms_of(fit.design, text) for fit in fits] for text in asked.test}
    return [
        asked._replace(test=tuple(t for t in asked.test if suits[t][number] or not any(suits[t])))
        for number in range(len(fits))
    ]


def _results(fit: Fit, analyses: Sequence[Analysis], asked: Analyses) -> Results:
    formula, options, failures = fit.design.formula, fit.frame.options, fit.failures
    heading = {
        "formula": formula.text,
        "response": formula.response.label,
        "covariance": options.covariance,
        "level": options.level,
    }
    heading |= {name: value for name in ("weights", "where") if (value := getattr(options, name))}
    results = Results(heading, fit.frame.group_labels, failures.failed, failures.headline)
    for analysis in analyses:
        results = analysis.report(fit, asked, results)
    return results
