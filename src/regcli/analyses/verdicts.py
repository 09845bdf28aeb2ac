"""A plain verdict on each diagnostic."""

from collections.abc import Sequence

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.accumulate.residuals import Residuals
from regcli.accumulate.sums import GroupSums
from regcli.analyses.analysis import Analysis
from regcli.analyses.biases import has_lagged_response
from regcli.estimate.fitting import Fit
from regcli.formula.terms import related_terms, term_label
from regcli.numeric.arrays import Floats, Ints
from regcli.options import Analyses
from regcli.results.records import Results
from regcli.sources.header import Header
from regcli.words.verdicts import verdict_table


class Verdicts(Analysis):
    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        self._exceptions = GroupSums(draft.frame.groups, _count_exceptions)
        return [self._exceptions]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        related = set(map(term_label, related_terms(fit.design.formula)))
        response_kind = {name: count == 0 for name, count in self._exceptions.totals.items()}
        response_kind["lagged"] = np.full(fit.frame.groups, has_lagged_response(fit.design.formula))
        header = Header("", fit.frame.table.names)
        place_names = [f".{name}" if name in header else name for name in ("line", "file")]
        table = verdict_table(results, related, response_kind, place_names)
        return results.adding(tables={"diagnostics": table})


def _count_exceptions(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """The rows whose response is not positive, and those where it is not 0 or 1."""
    observed, segments = residuals.observed, residuals.segments
    exceptions = {"positive": observed <= 0, "binary": (observed != 0) & (observed != 1)}
    return segments.ids, {n: segments.tally(own) for n, own in exceptions.items()}
