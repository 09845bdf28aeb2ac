"""Choose and make the main chart, which is the one that best shows the model's finding.

The comparison of effect sizes exists only for this purpose.
"""

from itertools import chain
from typing import NamedTuple

from regcli.formula.terms import term_columns
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import Setting, factor_of, predictor_columns
from regcli.numeric.arrays import to_python_numbers
from regcli.report.plots.chart_rows import MAX_COMPARED, PlotData
from regcli.report.plots.coefficient_charts import (
    NamedEstimate,
    chart_over_time_of_first_term,
    coefficient_charts,
    interval_chart,
)
from regcli.report.plots.fit_charts import (
    added_variable_charts,
    effect_chart,
    fit_chart,
    has_one_curve_per_level,
    is_one_way,
    plottable_predictors,
)
from regcli.report.plots.interaction_charts import first_interaction_chart
from regcli.report.plots.predictor_values import column_levels, percentiles, value_label
from regcli.results import Chart, Results

_Predictors = dict[str, list[Setting]]  # the levels of each predictor; a numeric one has none


def main_chart(data: PlotData, results: Results) -> Chart:
    """Return the chart that best shows what a fit has found."""
    if is_one_way(data) or has_one_curve_per_level(data):
        # The lines to the means and to the fitted values help a student, but clutter a paper.
        fit = fit_chart(data)
        series = [layer for layer in fit.series if layer.kind not in ("rule", "segments")]
        return fit._replace(series=series)

    design = data.fit.design
    chart = chart_over_time_of_first_term(results, design)
    if chart is None:
        chart = _chart_of_predictors(data, _shown_predictors(data, results))
    return chart or coefficient_charts(results, design)[0]


def _shown_predictors(data: PlotData, results: Results) -> _Predictors:
    """Return the predictors to chart, leaving out offsets and whatever --keep or --drop hides."""
    shown: set[str] = set()
    for term in data.fit.design.formula.terms:
        for variable in term:
            if results.shown is None or variable.label in results.shown_factors:
                shown.update(variable.column_names)
    shown &= set(predictor_columns(data.fit)[:MAX_COMPARED])  # The others were not collected.
    predictors = {
        name: column_levels(data, name) for name in plottable_predictors(data) if name in shown
    }

    # A factor with very many levels is usually only a control.
    compact = {name: levels for name, levels in predictors.items() if len(levels) <= MAX_COMPARED}
    return compact or predictors


def _chart_of_predictors(data: PlotData, predictors: _Predictors) -> Chart | None:
    """Chart the only predictor, or else the first interaction, or else all the effect sizes."""
    if len(predictors) == 1:
        (name,) = predictors
        # With fixed effects, this plot shows the variation within levels that the slope comes from.
        if data.fit.traits.is_ordinary and len(data.added_columns) == 1:
            return added_variable_charts(data)[0]
        return effect_chart(data, name)

    return first_interaction_chart(data, predictors) or _effect_size_chart(data, predictors)


# The comparison of effect sizes


class _Contrast(NamedTuple):
    """A change of one predictor from one value to another."""

    start: Setting
    end: Setting


def _effect_size_chart(data: PlotData, predictors: _Predictors) -> Chart | None:
    """Chart how much the mean response changes when each predictor changes by a typical amount.

    Unlike the coefficients, these changes all have the unit of the response, so one axis suits
    them. Return None if none of them can be estimated.
    """
    by_predictor = {name: _contrasts(data, name, levels) for name, levels in predictors.items()}
    while sum(map(len, by_predictor.values())) > MAX_COMPARED:
        del by_predictor[max(by_predictor, key=lambda name: len(by_predictor[name]))]
    contrasts = list(chain.from_iterable(by_predictor.values()))
    estimates = _estimate_contrasts(data, contrasts) if contrasts else []
    if not estimates:
        return None

    estimand = data.fit.traits.estimand
    sentences = [f"Each point is the change in the {estimand} response when one predictor changes."]
    if not all(predictors[name] for name in by_predictor):
        sentences.append(
            "A numeric predictor changes from its 25th to its 75th percentile, "
            "or over its whole range if those are equal."
        )
    terms = data.fit.design.formula.terms
    n_predictors = len({name for term in terms for name in term_columns(term)})
    if len(by_predictor) < n_predictors:
        sentences.append(f"Only {len(by_predictor)} of {n_predictors:,} predictors are plotted.")

    chart = interval_chart("Effect sizes", data.record["level"], estimates, "effects")
    quantity = "the probability of" if data.fit.traits.has_trials else estimand
    return chart._replace(
        name="effect-sizes",
        x_label=f"Change in {quantity} {data.response_label}",
        caption=" ".join(sentences),
    )


def _contrasts(data: PlotData, name: str, levels: list[Setting]) -> list[_Contrast]:
    """Compare each level with the reference level, or a numeric column's two quartiles."""
    values = list(levels) or percentiles(data, name, [25, 75])
    factor = factor_of(data.fit, name)
    start = values.pop(int(factor.reference[0]) if factor else 0)
    return [_Contrast(start, end) for end in values]


def _estimate_contrasts(data: PlotData, contrasts: list[_Contrast]) -> list[NamedEstimate]:
    """Return the change in the marginal mean for each contrast that is estimable."""
    scenarios = [Scenario([setting]) for contrast in contrasts for setting in contrast]
    averages = data.averager.averages(scenarios, roughly=True)
    changes = averages.pick(slice(1, None, 2)).minus(averages.pick(slice(0, None, 2)))
    inference = data.averager.inference(changes)

    estimates = []
    for index, (start, end) in enumerate(contrasts):
        row = {key: to_python_numbers(values[0])[index] for key, values in inference.items()}
        if row["estimate"] is not None:
            change = f"{value_label(data, start)} → {value_label(data, end)}"
            estimates.append(NamedEstimate(f"{data.labels(start.name)}: {change}", row))
    return estimates
