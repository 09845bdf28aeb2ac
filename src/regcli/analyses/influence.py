"""The rows that stand out: the most influential, and the outliers."""

from collections.abc import Sequence

import numpy as np

from regcli.accumulate.extremes import ExtremeRows, Points, influence_order, outlier_order
from regcli.accumulate.passes import Accumulator
from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments
from regcli.options import Analyses
from regcli.results.glossary import MOST_OUTLIERS
from regcli.results.records import Results, ResultTable
from regcli.stats.influence import Scales, outlier_p_values, row_measures

_INFLUENTIAL, _NOTABLE = 5, 10
_OUTLIER_LEVEL = 0.01  # at 5%, one healthy file in twenty would fail a check


class InfluentialRows(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._rows = ExtremeRows(_NOTABLE if asked.notable else _INFLUENTIAL, influence_order)
        return [self._rows]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        return results.adding(tables={"influential": _table(fit, self._rows.points())})


class Outliers(Analysis):
    needs_leverage = True

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._rows = ExtremeRows(MOST_OUTLIERS, outlier_order)
        return [self._rows]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        points = self._rows.points()
        p_values = outlier_p_values(_scales(fit, points), points["pearson"], points["leverage"])
        columns, present = _table(fit, points, p_value=p_values)
        significant = present & (np.asarray(columns["p_value"]) < _OUTLIER_LEVEL)
        return results.adding(tables={"outliers": ResultTable(columns, significant)})


def _scales(fit: Fit, points: Points) -> Scales:
    return Scales.of(fit.estimates).by_row(lambda values: values[points["group"]])


def _table(fit: Fit, points: Points, **more: Floats) -> ResultTable:
    """The points are sorted by group, and within it by rank."""
    found = {"line": points["line"]}
    if len({partition.file for partition in fit.frame.table.partitions}) > 1:
        found = {"file": fit.frame.table.files_of(points["row"])} | found
    measured = (points[name] for name in ("observed", "residual", "pearson", "leverage"))
    found |= row_measures(_scales(fit, points), *measured) | more

    group, segments = points["group"], Segments.of(points["group"])
    rank = np.arange(len(group)) - segments.repeat(segments.starts)
    present = np.zeros((fit.frame.groups, rank.max() + 1), dtype=bool)
    present[group, rank] = True
    columns = {name: np.zeros(present.shape, values.dtype) for name, values in found.items()}
    for name, values in found.items():
        columns[name][group, rank] = values
    return ResultTable(columns, present)
