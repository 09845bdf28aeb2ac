"""The numbers behind each plot. The terminal, image files and the page all draw these."""

from collections.abc import Callable, Sequence

from regcli.design.column_plan import column_names
from regcli.design.passes import Accumulator
from regcli.errors import UsageError
from regcli.models.estimator import Analysis, Fit
from regcli.options import LEAST_SQUARES_PLOTS, Analyses
from regcli.report.plots.chart_rows import Plotted, plot_points
from regcli.report.plots.coefficient_charts import coefficient_charts
from regcli.report.plots.fit_charts import (
    added_charts,
    effect_charts,
    fit_chart,
    has_one_curve_a_level,
    is_one_way,
)
from regcli.report.plots.residual_charts import (
    against_column,
    against_fitted,
    against_leverage,
    histogram,
    normal_quantiles,
)
from regcli.results import Chart, Results

_ONE_EACH: dict[str, Callable[[Plotted], Chart]] = {
    "fit": fit_chart,
    "residuals": against_fitted,
    "hist": histogram,
    "qq": normal_quantiles,
    "leverage": against_leverage,
}
_BY_PREDICTOR: dict[str, Callable[[Plotted], list[Chart]]] = {
    "effects": effect_charts,
    "added": added_charts,
}


class Charts(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._points = plot_points(draft, asked.plots) if set(asked.plots) - {"coef"} else None
        return [self._points] if self._points else []

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        def draw(styled: Results, kinds: Sequence[str], every: bool) -> list[Chart]:
            plotted = Plotted(fit, styled, self._points) if self._points else None
            charts = []
            for kind in kinds:
                if kind == "coef" or plotted is None:
                    charts += coefficient_charts(styled, fit.design)
                else:
                    charts += _of_rows(plotted, kind, every)
            return charts

        return results._replace(draw=draw)


def _of_rows(plotted: Plotted, kind: str, every: bool) -> list[Chart]:
    if kind in LEAST_SQUARES_PLOTS and not plotted.fit.traits.has_additive_errors:
        return []
    if kind in _ONE_EACH:
        return [_ONE_EACH[kind](plotted)]
    if kind not in _BY_PREDICTOR:
        return [against_column(plotted, *column_names([kind.partition(":")[2]]))]
    if every and (has_one_curve_a_level(plotted) or is_one_way(plotted)):
        return []  # the plot of the fit shows it all
    charts = _BY_PREDICTOR[kind](plotted)
    if not (charts or every):
        raise UsageError(f"--plot {kind} needs a predictor")
    return charts
