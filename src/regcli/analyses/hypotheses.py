"""`--test`: joint F tests of linear restrictions."""

import numpy as np

from regcli.analyses.analysis import Analysis
from regcli.design.naming import index_with_baselines, restrictions_on
from regcli.errors import DataError
from regcli.estimate.fitting import Fit
from regcli.formula.restrictions import Restrictions
from regcli.numeric.arrays import any_each
from regcli.options import Analyses
from regcli.results.records import Results, ResultTable, stacked
from regcli.stats.inference import FTest, columns_of_tests, restriction_test
from regcli.words.origins import where_it_holds


class Hypotheses(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        texts, groups = asked.test, fit.frame.groups
        if not texts:  # among several formulas, another has their terms
            return results
        restrictions = [restrictions_on(fit.design, text) for text in texts]
        tests = [_test(fit, *pair) for pair in zip(texts, restrictions, strict=True)]
        where = [
            where_it_holds(fit.design, any_each(restriction.rows != 0, 0))
            for restriction in restrictions
        ]
        columns = {
            "hypothesis": texts,
            **columns_of_tests(tests, groups, bool(fit.estimator.family)),
            "when": stacked(where, groups),
        }
        return results.adding(tables={"tests": ResultTable.whole(columns, groups)})


def _test(fit: Fit, text: str, restrictions: Restrictions) -> FTest:
    """A baseline level counts as zero. A term's name stands for the columns that a group has."""
    design, (rows, values, of_term, named) = fit.design, restrictions
    zero = index_with_baselines(design)[1]
    reported = np.pad(
        fit.estimates.reported[:, : design.size], ((0, 0), (0, zero.shape[1] - design.size))
    )
    lacking = (~(reported | zero) @ named.T) & ~of_term
    if not fit.frame.options.by and lacking.any():
        slot = int((named[~of_term] & ~(reported | zero)).any(axis=0).argmax())
        raise DataError(
            f"--test {text!r} needs {design.coding.names[slot]}, which was dropped as collinear"
        )
    used = ~((~reported @ named.T) & of_term)
    rows = np.pad(rows, ((0, 0), (0, design.width - design.size)))
    untestable = np.asarray(lacking.any(axis=1))
    return restriction_test(fit.estimates, fit.covariance, rows, values, used, untestable)
