"""`--anova`: a type II test of each term."""

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.estimate.fitting import Fit
from regcli.formula.terms import term_label
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable, stacked
from regcli.stats.anova import term_test
from regcli.stats.inference import columns_of_tests


class Anova(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        terms, groups = fit.design.formula.terms, fit.frame.groups
        slots = dict(zip(map(frozenset, terms), fit.design.coding.term_slots, strict=True))
        interactions = [term for term in slots if len(term) > 1]
        tests, squares = [], []
        for term, own in slots.items():
            containing = [own[:0], *(slots[other] for other in interactions if term < other)]
            test, added = term_test(fit.estimates, fit.covariance, own, np.concatenate(containing))
            tests.append(test)
            squares.append(added)
        found = columns_of_tests(tests, groups, bool(fit.estimator.family))
        columns = {
            "term": list(map(term_label, terms)),
            "df": found["df"],
            "sum_sq": stacked(squares, groups) * (1 if fit.estimator.is_ordinary else np.nan),
            **found,
        }
        return results.adding(tables={"anova": ResultTable.whole(columns, groups)})
