"""`fit`: from a request to a report."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.analyses.registry import analyses_for, hidden_keys
from regcli.errors import UsageError
from regcli.estimate.fitting import Fit, fit_formula
from regcli.estimate.loading import load
from regcli.estimate.model_frame import model_frames
from regcli.estimate.request import Request
from regcli.estimate.required_columns import column_names
from regcli.execute.executor import Executor
from regcli.formula.parser import parse_expression
from regcli.formula.terms import Formula
from regcli.options import Analyses
from regcli.results.records import Chart, Report, Results
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.results.saved_model import SavedModel


_STATED = ("family", "weights", "where", "time", "panel")  # the options that results repeat


class Outcome(NamedTuple):
    report: Report
    fits: Sequence[Fit]

    def shown(self, analyses: Analyses) -> Report:
        """Without what was worked out only for another output."""
        models = [model._replace(hidden=hidden_keys(analyses)) for model in self.report.models]
        return self.report._replace(models=models)

    @np.errstate(all="ignore")
    def charts(self, kinds: Sequence[str], every: bool = False) -> list[Chart]:
        """With `every` kind asked for, those are left out that this model makes redundant."""
        if not self.report.is_single:
            from regcli.analyses.charts.coefficients import charts_across

            return charts_across(self.report)
        results = self.report.models[0]
        assert results.draw is not None
        return results.draw(results.record(), kinds, every)

    def saved_model(self) -> "SavedModel":
        from regcli.estimate.saving import saved_model

        return saved_model(self.fits[0], self.report.models[0])


@np.errstate(all="ignore")
def fit(request: Request, asked: Analyses, executor: Executor) -> Outcome:
    request = request.validated()
    _require_possible(request, asked)
    plotted = [kind.partition(":")[2] for kind in asked.plots if ":" in kind]
    request = request._replace(described=[*request.described, *column_names(plotted)])
    return fit_loaded(*load(request, executor), asked)


def fit_loaded(
    request: Request, table: Table, formulas: Sequence[Formula], asked: Analyses
) -> Outcome:
    fits, analyses, of_each = [], [], [asked]
    if len(formulas) > 1:
        from regcli.commands import sharing

        of_each = sharing.by_columns(formulas, asked)
    for (formula, frame), wanted in zip(
        model_frames(request, table, formulas), of_each, strict=True
    ):
        own = analyses_for(wanted)
        gatherers = [partial(analysis.accumulators, asked=wanted) for analysis in own]
        leverage = any(analysis.needs_leverage for analysis in own)
        fits.append(fit_formula(frame, formula, gatherers, leverage))
        analyses.append(own)
    of_each = sharing.by_terms(fits, of_each) if len(fits) > 1 else of_each
    report = Report([_results(*own) for own in zip(fits, analyses, of_each, strict=True)])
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
    for expression in asked.estimate:
        parse_expression(expression)
    if set(asked.plots) - {"coef"} and (request.options.by or len(request.formulas) > 1):
        hint = "Pick a group with --where, or cross it in: y ~ x * group."
        raise UsageError(
            "reports, and all plots but coef, show one model: not --by or several formulas",
            hint=hint if request.options.by else None,
        )


def _results(fit: Fit, analyses: Sequence[Analysis], asked: Analyses) -> Results:
    formula, options, failures = fit.design.formula, fit.frame.options, fit.failures
    heading = {
        "formula": formula.text,
        "response": formula.response.label,
        "covariance": options.covariance,
        "level": options.level,
    }
    heading |= {name: value for name in _STATED if (value := getattr(options, name))}
    results = Results(heading, fit.frame.group_labels, failures.failed, failures.headline)
    for analysis in analyses:
        results = analysis.report(fit, asked, results)
    return results
