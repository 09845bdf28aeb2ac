"""`--explain`: the fit in plain words."""

from functools import partial

from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.options import Analyses
from regcli.results.records import Results
from regcli.words.explanation import explain


class Explanation(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        kinds = {name: column.kind for name, column in fit.frame.table.columns.items()}
        return results._replace(explain=partial(explain, fit.design, results.ranges, kinds))
