"""The range of each numeric column, for a saved model, a reading or a plot."""

from collections.abc import Sequence

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.ranges import Ranges
from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.options import Analyses
from regcli.results.records import Results


class ColumnRanges(Analysis):
    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._ranges = Ranges(numeric_columns(draft), draft.frame.groups)
        return [self._ranges]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        return results._replace(ranges=self._ranges.by_column())


def numeric_columns(fit: Fit) -> list[str]:
    """The input's columns that the predictors use as numbers."""
    numeric = (variable for variable in fit.design.formula.variables if not variable.factor)
    names = dict.fromkeys(name.value for variable in numeric for name in variable.inner.names())
    columns = fit.frame.table.columns
    return [name for name in names if name in columns and columns[name].kind != "text"]
