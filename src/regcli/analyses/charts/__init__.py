"""The numbers behind each plot. The terminal, image files and the page all draw these."""

from collections.abc import Callable, Sequence

from regcli.accumulate.passes import Accumulator
from regcli.analyses.analysis import Analysis
from regcli.analyses.charts import residuals
from regcli.analyses.charts.coefficients import coefficient_chart
from regcli.analyses.charts.fit import fit_chart
from regcli.analyses.charts.plotted import Plotted, plot_points
from regcli.estimate.fitting import Fit
from regcli.options import Analyses
from regcli.results.records import Chart, Record, Results

_OF_ROWS: dict[str, Callable[[Plotted], Chart]] = {
    "fit": fit_chart,
    "residuals": residuals.against_fitted,
    "hist": residuals.histogram,
    "qq": residuals.normal_quantiles,
    "leverage": residuals.against_leverage,
}


class Charts(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._points = plot_points(draft) if _OF_ROWS.keys() & asked.plots else None
        return [self._points] if self._points else []

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        def draw(record: Record, kind: str) -> Chart:
            if self._points is None or kind not in _OF_ROWS:
                return coefficient_chart(record)
            return _OF_ROWS[kind](Plotted(fit, record, results.ranges, self._points))

        return results._replace(draw=draw)
