"""The `fit` command: from a request, through the fits and their analyses, to a report."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.column_plan import column_names
from regcli.design.model_data import LoadedRequest, load
from regcli.design.request import Request
from regcli.errors import UsageError
from regcli.execute.executor import Executor
from regcli.formula.parser import parse_expression
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.inference.summary import Coefficients
from regcli.models.estimator import Analysis, Fit, ResidualPassNeeds
from regcli.models.fitting import fit_formulas, gather_again
from regcli.models.support import require_supported
from regcli.models.traits import traits_for
from regcli.options import ESTIMATOR_OPTIONS, AnalysisOptions, TableStyle
from regcli.results import Report, Results
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.persist.schema import SavedModel
    from regcli.results import Chart

_REPEATED_OPTIONS = (*ESTIMATOR_OPTIONS, "weights", "where", "time", "panel")  # in the heading


@np.errstate(all="ignore")
def fit(request: Request, asked: AnalysisOptions, executor: Executor) -> "Outcome":
    """Read the data, fit each formula, and run the analyses that are asked for."""
    return fit_loaded(*_load(request, asked, executor), asked)


@np.errstate(all="ignore")
def fit_coefficients(request: Request, executor: Executor) -> "Outcome":
    """Read the data and fit each formula, but report only the coefficients.

    The fits must be `summarised` before any other analysis is run on them.
    """
    asked = AnalysisOptions()
    request, table, formulas = _load(request, asked, executor)
    needs = [ResidualPassNeeds(summary=False)] * len(formulas)
    fits = fit_formulas(_without_tables(request), table, formulas, needs)
    models = [_results(fitted, [Coefficients()], asked) for fitted in fits]
    return Outcome(Report(models), fits)


def _load(request: Request, asked: AnalysisOptions, executor: Executor) -> LoadedRequest:
    """Check a request, and read the columns that it and the analyses need."""
    request = request.validated()
    _require_possible(request, asked, len(request.formulas))
    request = request._replace(extra_columns=[*request.extra_columns, *plotted_columns(asked)])
    request, table, formulas = load(request, executor)
    if request.options.batch:
        from regcli.persist.history import with_history

        request = with_history(request, table, formulas[0])
    return LoadedRequest(request, table, formulas)


def _without_tables(request: Request) -> Request:
    """Return the request that a fit keeps, with the names of its files but no table in memory."""
    return request._replace(data=[source for source in request.data if isinstance(source, str)])


def fit_loaded(
    request: Request, table: Table, formulas: Sequence[Formula], asked: AnalysisOptions
) -> "Outcome":
    """Fit the formulas to a table that is already read. A fit's analyses share one pass."""
    require_supported(request, asked)  # A check's conditions may ask for further analyses.
    per_formula = _options_per_formula(formulas, table, asked)
    analyses = [_make_analyses(options) for options in per_formula]
    needs = list(map(_residual_pass_needs, analyses, per_formula))
    fits = fit_formulas(_without_tables(request), table, formulas, needs)
    return _analyse(fits, analyses, per_formula)


@np.errstate(all="ignore")
def analyse_again(fits: Sequence[Fit], asked: AnalysisOptions) -> "Outcome":
    """Run further analyses of finished fits, with another residual pass if they need one."""
    frame = fits[0].frame
    _require_possible(frame.request, asked, len(fits))
    per_formula = _options_per_formula(
        [fitted.design.formula for fitted in fits], frame.table, asked
    )
    analyses = [_make_analyses(options) for options in per_formula]
    for fitted, its_analyses, options in zip(fits, analyses, per_formula, strict=True):
        gather_again(fitted, _residual_pass_needs(its_analyses, options))
    return _analyse(fits, analyses, per_formula)


def plotted_columns(asked: AnalysisOptions) -> tuple[str, ...]:
    """Return the columns that plots of the kind `residuals:COLUMN` name."""
    return column_names([kind.partition(":")[2] for kind in asked.plots if ":" in kind])


class Outcome(NamedTuple):
    """The report of some fits, and the fits themselves."""

    report: Report
    fits: Sequence[Fit]

    def shown(self, analyses: AnalysisOptions) -> Report:
        """Return the report without what was worked out only for another output, such as a plot."""
        hidden = _hidden_keys(analyses)
        models = [model._replace(hidden=hidden) for model in self.report.models]
        return self.report._replace(models=models)

    def styled(self, style: TableStyle) -> "Outcome":
        """Apply a table's labels, and its choice of rows and statistics."""
        if not (style.label or style.keep or style.drop or style.stats or style.show):
            return self
        from regcli.report.styling import styled

        return self._replace(report=styled(self.report, self.fits, style))

    @np.errstate(all="ignore")
    def charts(self, kinds: Sequence[str], every: bool = False) -> list["Chart"]:
        """Make some kinds of chart. With `every`, those that add nothing here are left out."""
        if not self.report.is_single:
            from regcli.report.plots.coefficient_charts import charts_across_fits

            return charts_across_fits(self.report)
        results = self.report.models[0]
        assert results.draw is not None
        return results.draw(results, kinds, every)

    def saved_model(self) -> "SavedModel":
        """Return the first fit in the form in which it is saved."""
        from regcli.persist.saving import to_saved_model

        return to_saved_model(self.fits[0], self.report.models[0])


def _require_possible(request: Request, asked: AnalysisOptions, n_formulas: int) -> None:
    """Refuse everything that can be refused before any data is read."""
    require_supported(request, asked)
    if asked.test:
        from regcli.formula.restrictions import parse_hypothesis

        for hypothesis in asked.test:
            parse_hypothesis(hypothesis)
    for expression in asked.estimate:
        parse_expression(expression)
    if asked.select or asked.importance:
        from regcli.inference.subsets import require_least_squares

        option = Flag("--select" if asked.select else "--importance")
        for options in request.per_formula:
            require_least_squares(traits_for(options), option)

    needs_one_model = any(kind != "coef" for kind in asked.plots)
    if needs_one_model and (request.options.by or n_formulas > 1):
        message = Message(
            "Only {} can be drawn with {} or several formulas. The other plots show one model.",
            Flag("--plot", "coef"),
            Flag("--by"),
        )
        hint = Message(
            'Select one group with {}, or fit one model with an interaction: "y ~ x * group"',
            Flag("--where"),
        )
        raise UsageError(message, hint=hint if request.options.by else None)


def _options_per_formula(
    formulas: Sequence[Formula], table: Table, asked: AnalysisOptions
) -> list[AnalysisOptions]:
    if len(formulas) == 1:
        return [asked]
    from regcli.commands import sharing

    return sharing.by_columns(formulas, table, asked)


def _residual_pass_needs(analyses: Sequence[Analysis], asked: AnalysisOptions) -> ResidualPassNeeds:
    return ResidualPassNeeds(
        gatherers=[partial(analysis.accumulators, asked=asked) for analysis in analyses],
        leverage=any(analysis.needs_leverage for analysis in analyses),
        residual_shape=asked.residual_shape,
    )


def _analyse(
    fits: Sequence[Fit],
    analyses: Sequence[Sequence[Analysis]],
    per_formula: Sequence[AnalysisOptions],
) -> Outcome:
    if len(fits) == 1:
        results = _results(fits[0], analyses[0], per_formula[0])
        return Outcome(Report([results]), fits)
    from regcli.commands import sharing
    from regcli.inference.comparison import with_comparisons

    models = list(map(_results, fits, analyses, sharing.by_terms(fits, per_formula)))
    return Outcome(with_comparisons(models, fits), fits)


def _results(fit: Fit, analyses: Sequence[Analysis], asked: AnalysisOptions) -> Results:
    formula = fit.design.formula
    options = fit.frame.options
    heading = {
        "formula": formula.text,
        "response": formula.response.label,
        "covariance": options.covariance,
        "level": options.level,
    }
    if formula.response_levels:
        heading["modelled_level"] = formula.response_levels.ones[0]
    for name in _REPEATED_OPTIONS:
        if value := getattr(options, name):
            heading[name] = value

    results = Results(heading, fit.frame.group_labels, fit.failures.failed, fit.failures.headline)
    for analysis in analyses:
        results = analysis.report(fit, asked, results)
    return results


class _Registered(NamedTuple):
    """An analysis, which is imported only when it is needed."""

    path: str  # its module and its class
    is_needed: Callable[[AnalysisOptions], object] = lambda asked: True
    shown_by: str = ""  # the option that shows its results, if it can also run for another's sake
    keys: tuple[str, ...] = ()  # of those results


def _diagnoses(asked: AnalysisOptions) -> bool:
    return asked.diagnose or asked.explain


# They run in this order, and each sees the results of those before it.
_ANALYSES = (
    _Registered("inference.summary.Coefficients"),
    _Registered("inference.summary.Summary"),
    _Registered("inference.hypotheses.Hypotheses", lambda asked: asked.test),
    _Registered("margins.margin_tables.Expressions", lambda asked: asked.estimate),
    _Registered(
        "margins.margin_tables.Margins", lambda asked: asked.at or asked.means or asked.slopes
    ),
    _Registered("inference.comparison.CrossValidation", lambda asked: asked.cv),
    _Registered("inference.hypotheses.Anova", lambda asked: asked.anova),
    _Registered("inference.selection.Selection", lambda asked: asked.select),
    _Registered("inference.importance.Importance", lambda asked: asked.importance),
    _Registered(
        "inference.summary.ColumnRanges", lambda asked: asked.model or asked.explain or asked.plots
    ),
    _Registered(
        "diagnostics.residual_tests.Diagnostics",
        _diagnoses,
        "diagnose",
        ("vif", *glossary.DIAGNOSTIC_STATISTICS),
    ),
    _Registered(
        "diagnostics.influence.InfluentialRows",
        lambda asked: _diagnoses(asked) or asked.notable or "leverage" in asked.plots,
        "diagnose",
        ("influential",),
    ),
    _Registered("diagnostics.influence.Outliers", _diagnoses, "diagnose", ("outliers",)),
    _Registered("inference.notes.Notes"),
    _Registered("diagnostics.verdicts.Verdicts", _diagnoses, "diagnose", ("diagnostics",)),
    _Registered(
        "explain.explanation.Explanation", lambda asked: asked.explain, "explain", ("explanation",)
    ),
    _Registered("report.plots.charts.Charts", lambda asked: asked.plots),
)


def _make_analyses(asked: AnalysisOptions) -> list[Analysis]:
    analyses = []
    for registered in _ANALYSES:
        if registered.is_needed(asked):
            module, _, class_name = registered.path.rpartition(".")
            analysis_class = getattr(import_module(f"regcli.{module}"), class_name)
            analyses.append(analysis_class())
    return analyses


def _hidden_keys(asked: AnalysisOptions) -> list[str]:
    keys: list[str] = []
    for registered in _ANALYSES:
        if registered.shown_by and not getattr(asked, registered.shown_by):
            keys += registered.keys
    return keys
