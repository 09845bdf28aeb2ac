"""`fit`: from a request to a report."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.column_plan import column_names
from regcli.design.model_data import load
from regcli.design.request import Request
from regcli.errors import UsageError
from regcli.execute.executor import Executor
from regcli.formula.parser import parse_expression
from regcli.formula.terms import Formula
from regcli.models.estimator import Analysis, Fit, ResidualPassNeeds
from regcli.models.fitting import fit_formulas, gather_again
from regcli.options import Analyses, TableStyle
from regcli.results import Report, Results
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.persist.schema import SavedModel
    from regcli.results import Chart


_STATED = ("family", "weights", "where", "time", "panel")  # the options that results repeat


class Outcome(NamedTuple):
    report: Report
    fits: Sequence[Fit]

    def shown(self, analyses: Analyses) -> Report:
        """Without what was worked out only for another output."""
        models = [model._replace(hidden=hidden_keys(analyses)) for model in self.report.models]
        return self.report._replace(models=models)

    def styled(self, style: TableStyle) -> "Outcome":
        if not (style.label or style.keep or style.drop or style.stats):
            return self
        from regcli.report.styling import styled

        return self._replace(report=styled(self.report, self.fits, style))

    @np.errstate(all="ignore")
    def charts(self, kinds: Sequence[str], every: bool = False) -> list["Chart"]:
        """With `every` kind asked for, those are left out that this model makes redundant."""
        if not self.report.is_single:
            from regcli.report.plots.coefficient_charts import charts_across

            return charts_across(self.report)
        results = self.report.models[0]
        assert results.draw is not None
        return results.draw(results, kinds, every)

    def saved_model(self) -> "SavedModel":
        from regcli.persist.saving import saved_model

        return saved_model(self.fits[0], self.report.models[0])


@np.errstate(all="ignore")
def fit(request: Request, asked: Analyses, executor: Executor) -> Outcome:
    request = request.validated()
    _require_possible(request, asked, len(request.formulas))
    request = request._replace(described=[*request.described, *plotted_columns(asked)])
    return fit_loaded(*load(request, executor), asked)


def fit_loaded(
    request: Request, table: Table, formulas: Sequence[Formula], asked: Analyses
) -> Outcome:
    """Fit the formulas to a table that is already read. A fit's analyses share one pass."""
    of_each = _shared_out(formulas, table, asked)
    analyses = list(map(analyses_for, of_each))
    needs = list(map(_needs, analyses, of_each))
    fits = fit_formulas(request._replace(data=()), table, formulas, needs)
    return _outcome(fits, analyses, of_each)


@np.errstate(all="ignore")
def ask(fits: Sequence[Fit], asked: Analyses) -> Outcome:
    """Other analyses of fits that are done. It takes a residual pass if they need one."""
    _require_possible(fits[0].frame.request, asked, len(fits))
    of_each = _shared_out([fit.design.formula for fit in fits], fits[0].frame.table, asked)
    analyses = list(map(analyses_for, of_each))
    for own, theirs, wanted in zip(fits, analyses, of_each, strict=True):
        gather_again(own, _needs(theirs, wanted))
    return _outcome(fits, analyses, of_each)


def plotted_columns(asked: Analyses) -> tuple[str, ...]:
    return column_names([kind.partition(":")[2] for kind in asked.plots if ":" in kind])


def _shared_out(formulas: Sequence[Formula], table: Table, asked: Analyses) -> list[Analyses]:
    if len(formulas) == 1:
        return [asked]
    from regcli.commands import sharing

    return sharing.by_columns(formulas, table, asked)


def _needs(analyses: Sequence[Analysis], asked: Analyses) -> ResidualPassNeeds:
    gatherers = [partial(analysis.accumulators, asked=asked) for analysis in analyses]
    return ResidualPassNeeds(
        gatherers, leverage=any(analysis.needs_leverage for analysis in analyses)
    )


def _outcome(
    fits: Sequence[Fit], analyses: Sequence[Sequence[Analysis]], of_each: Sequence[Analyses]
) -> Outcome:
    if len(fits) == 1:
        return Outcome(Report([_results(fits[0], analyses[0], of_each[0])]), fits)
    from regcli.commands import sharing
    from regcli.inference.comparison import with_comparisons

    each = zip(fits, analyses, sharing.by_terms(fits, of_each), strict=True)
    models = [_results(*arguments) for arguments in each]
    return Outcome(with_comparisons(models, fits), fits)


def _require_possible(request: Request, asked: Analyses, formulas: int) -> None:
    """All that can be refused before any data is read."""
    for hypothesis in asked.test:
        from regcli.formula.restrictions import parse_hypothesis

        parse_hypothesis(hypothesis)
    for expression in asked.estimate:
        parse_expression(expression)
    if set(asked.plots) - {"coef"} and (request.options.by or formulas > 1):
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
    if formula.response_levels:
        heading["modelled_level"] = formula.response_levels.ones[0]
    heading |= {name: value for name in _STATED if (value := getattr(options, name))}
    results = Results(heading, fit.frame.group_labels, failures.failed, failures.headline)
    for analysis in analyses:
        results = analysis.report(fit, asked, results)
    return results


class Listed(NamedTuple):
    name: str  # its module, and its class
    needed: Callable[[Analyses], object] = lambda asked: True
    option: str = ""  # that shows it, if other analyses can need it without it
    keys: tuple[str, ...] = ()  # of its results, which are then hidden


def _diagnosing(asked: Analyses) -> bool:
    return asked.diagnose or asked.explain


ANALYSES = (
    Listed("inference.summary.Coefficients"),
    Listed("inference.summary.Summary"),
    Listed("inference.hypotheses.Hypotheses", lambda asked: asked.test),
    Listed("margins.margin_tables.Expressions", lambda asked: asked.estimate),
    Listed("margins.margin_tables.Margins", lambda asked: asked.at or asked.means or asked.slopes),
    Listed("inference.comparison.CrossValidation", lambda asked: asked.cv),
    Listed("inference.hypotheses.Anova", lambda asked: asked.anova),
    Listed(
        "inference.summary.ColumnRanges", lambda asked: asked.model or asked.explain or asked.plots
    ),
    Listed(
        "diagnostics.residual_tests.Diagnostics",
        _diagnosing,
        "diagnose",
        ("vif", *glossary.DIAGNOSED),
    ),
    Listed(
        "diagnostics.influence.InfluentialRows",
        lambda asked: _diagnosing(asked) or asked.notable or "leverage" in asked.plots,
        "diagnose",
        ("influential",),
    ),
    Listed("diagnostics.influence.Outliers", _diagnosing, "diagnose", ("outliers",)),
    Listed("inference.notes.Notes"),
    Listed("diagnostics.verdicts.Verdicts", _diagnosing, "diagnose", ("diagnostics",)),
    Listed(
        "explain.explanation.Explanation", lambda asked: asked.explain, "explain", ("explanation",)
    ),
    Listed("report.plots.charts.Charts", lambda asked: asked.plots),
)


def analyses_for(asked: Analyses) -> list[Analysis]:
    names = [listed.name.rsplit(".", 1) for listed in ANALYSES if listed.needed(asked)]
    return [getattr(import_module(f"regcli.{own}"), kind)() for own, kind in names]


def hidden_keys(shown: Analyses) -> list[str]:
    """The results that were worked out only for another output, such as a page or a plot."""
    hidden = (listed for listed in ANALYSES if listed.option and not getattr(shown, listed.option))
    return [key for listed in hidden for key in listed.keys]
