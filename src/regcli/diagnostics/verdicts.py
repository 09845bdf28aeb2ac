"""A plain verdict on each diagnostic, and the next thing to try.

With a million rows everything is significant, so a verdict needs an effect of some size too.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.passes import Accumulator, GroupSums
from regcli.errors import join_words
from regcli.formula.syntax import quote_text
from regcli.formula.terms import related_terms, term_label
from regcli.glossary import MOST_OUTLIERS
from regcli.hints import shell_word
from regcli.inference.notes import has_lagged_response
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Analysis, Fit
from regcli.models.glm.families import is_overdispersed
from regcli.models.traits import traits_of
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.options import Analyses
from regcli.results import Record, Results, ResultTable, row_place
from regcli.rounding import format_short, percent
from regcli.sources.header import Header
from regcli.vcov.choices import covariance_of

_SIGNIFICANT = 0.05
_VARIANCE_SPREAD, _CURVATURE_SHARE, _CORRELATION = 0.15, 0.01, 0.1
_INFLATION, _COOKS_DISTANCE = 10, 0.5
_ALLOWED_FOR = "The errors shown already allow for this."
_NO_LEVERAGE = "the fixed effects are too many for leverage to be worked out"


class Verdict(NamedTuple):
    flagged: bool
    verdict: str
    advice: str | None = None
    tested: bool = True


def verdict_table(
    results: Results,
    related: Collection[str],
    response_kind: Mapping[str, Bools],
    place_names: Sequence[str],
) -> ResultTable:
    """Judge each diagnostic of each group.

    `related` are the terms that share a column, as x and x^2 do, and so must overlap.
    `place_names` are the names by which --where finds a row's line and its file.
    """
    checks = _CHECKS | (_WITH_FAMILY if traits_of(results.heading).family else {})
    cells = np.full((len(Verdict._fields), len(results.failed), len(checks)), None, dtype=object)
    for group, record in enumerate(results.records()):
        known: Record = {"related": related, "place_names": place_names}
        known |= {name: flags[group] for name, flags in response_kind.items()}
        for number, (_, judge) in enumerate(checks.values() if "error" not in record else ()):
            cells[:, group, number] = judge(record | known)
    names = {"code": list(checks), "check": [title for title, _ in checks.values()]}
    columns = dict(zip(Verdict._fields, cells, strict=True))
    return ResultTable({**names, **columns}, np.ones(cells.shape[1:], dtype=bool))


def _untested(reason: str, advice: str | None = None) -> Verdict:
    return Verdict(False, f"Not tested: {reason}.", advice, tested=False)


def _why_not(record: Record) -> str:
    if record["rss"] == 0:
        return "the fit is exact"
    return "there are too few rows" if record["df_resid"] < 3 else "this model leaves it no room"


def _can_be_logged(record: Record) -> bool:
    logged = record["response"].startswith(("log(", "log2(", "log10(", "log1p("))
    return bool(record["positive"]) and not logged and not traits_of(record).has_link


def _tested(
    record: Record, test: str, least: float, subject: str, size: str, found: Verdict
) -> Verdict:
    p, effect = record[f"{test}_p_value"], record[f"{test}_effect"]
    if effect is None:
        return _untested(_why_not(record))
    if p is not None and p >= _SIGNIFICANT:
        return Verdict(False, f"No clear sign of {subject}.")
    if abs(effect) < least:
        return Verdict(False, f"Some {subject}, but too little to matter: {size}.")
    return found._replace(verdict=f"{found.verdict}: {size}.")


def _spread(record: Record) -> Verdict:
    apart = percent(record["breusch_pagan_effect"] or 0, 2)
    size = f"rows' variances typically differ from the mean one by {apart}"
    advice = _ALLOWED_FOR
    if not covariance_of(record).is_robust:
        advice = "Try --se hc3" + (", or a log of the response." if _can_be_logged(record) else ".")
    found = Verdict(True, "The spread changes with the predictors", advice)
    return _tested(record, "breusch_pagan", _VARIANCE_SPREAD, "unequal spread", size, found)


def _dispersion(record: Record) -> Verdict:
    if not traits_of(record).has_known_dispersion:
        return _untested("this family estimates its dispersion")
    if record["dispersion"] is None:
        return _untested("a response of 0 and 1 has the spread that its mean gives it")
    size = f"{format_short(record['dispersion'], 2)} times as much as this family allows"
    if not is_overdispersed(record["dispersion"], record["df_resid"]):
        return Verdict(False, f"No clear sign of too much spread: the response varies {size}.")
    is_ignored = not covariance_of(record).is_robust and "se_multiplier" not in record
    advice = "Use --se hc1." if is_ignored else _ALLOWED_FOR
    return Verdict(True, f"The response varies {size}.", advice)


def _curvature(record: Record) -> Verdict:
    if traits_of(record).is_instrumented:
        return _untested("powers of the fit would need instruments too")
    removed = percent(record["reset_effect"] or 0, 2)
    size = f"powers of the fit remove {removed} of the residual variance"
    remedies = ", a log or an interaction" if _can_be_logged(record) else " or an interaction"
    found = Verdict(True, "The model misses a bend", f"Try adding a square (x^2){remedies}.")
    return _tested(record, "reset", _CURVATURE_SHARE, "curvature", size, found)


def _order(record: Record) -> Verdict:
    if "effects" in record:
        reason = (
            "fixed effects bias it" if "time" in record else "a panel's rows are in no one order"
        )
        return _untested(reason, "--cluster allows for it.")
    size = f"neighbours correlate at {format_short(record['breusch_godfrey_effect'], 2)}"
    advice = "If the rows are in time order, try --se hac; if they come in groups, --cluster."
    advice = "Try --se hac." if "time" in record else advice
    if covariance_of(record).allows_correlation:
        advice = "The errors shown are meant to allow for this."
    if record["lagged"]:
        advice = "Beside a lagged response that biases the estimates. Try a further lag."
    order = f"the order of {record['time']}" if "time" in record else "the file's order"
    found = Verdict(True, f"Residuals follow {order}", advice)
    return _tested(record, "breusch_godfrey", _CORRELATION, "autocorrelation", size, found)


def _inflation(record: Record) -> Verdict:
    factors = {row["term"]: row["gvif"] ** (1 / row["df"]) for row in record["vif"] if row["gvif"]}
    if not factors:
        return _untested("there are no terms to compare")
    high, largest = (
        [term for term, f in factors.items() if f > _INFLATION],
        format_short(max(factors.values()), 3),
    )
    if not high:
        return Verdict(False, f"The predictors overlap little: the largest VIF is {largest}.")
    if all(term in record["related"] for term in high):
        text = f"VIFs up to {largest} come with squares and interactions, and do no harm."
        return Verdict(False, text, "center() would lower them.")
    advice = "Leave one out, or test them together with --test."
    if traits_of(record).is_instrumented:
        advice = "The instruments add little to the controls, which they may need to be valid."
    return Verdict(
        True,
        f"Predictors overlap, which widens the errors of {join_words(high)} (VIF up to {largest}).",
        advice,
    )


def _influence(record: Record) -> Verdict:
    rows = record["influential"]
    if alone := [row for row in rows if row["leverage"] == 1]:
        return Verdict(
            True, f"A coefficient rests wholly on {_places(alone)}.", _look_there(alone, record)
        )
    rows = [row for row in rows if row["cooks_distance"] is not None]
    if not rows:
        return _untested(_NO_LEVERAGE if record["rss"] != 0 else "the fit is exact")
    largest = (
        f"Cook's distance reaches {format_short(max(row['cooks_distance'] for row in rows), 2)}"
    )
    if large := [row for row in rows if row["cooks_distance"] > _COOKS_DISTANCE]:
        return Verdict(
            True, f"The fit leans on {_places(large)}: {largest}.", _look_there(large, record)
        )
    return Verdict(False, f"No row dominates: {largest}.")


def _outliers(record: Record) -> Verdict:
    rows = record["outliers"]
    if not traits_of(record).has_additive_errors:
        return _untested("the test needs normal residuals")
    if not record["rss"] or record["df_resid"] < 2:
        return _untested(_why_not(record))
    if record["binary"]:
        return _untested("a response of 0 and 1 has no outlying values")
    if not rows and record["influential"][0]["leverage"] is None:
        return _untested(_NO_LEVERAGE)
    if not rows:
        return Verdict(False, "No residual is larger than chance allows among so many rows.")
    more = ", and perhaps more," if len(rows) == MOST_OUTLIERS else ""
    size = rows[0]["student_residual"]
    largest = "" if size is None else f": the studentised residual reaches {format_short(size, 3)}"
    return Verdict(
        True, f"The fit misses {_places(rows)}{more} by far{largest}.", _look_there(rows, record)
    )


def _look_there(rows: Sequence[Record], record: Record) -> str:
    """Advise a fit without some rows, by a condition that can be pasted."""
    line, file = record["place_names"]
    conditions = [f"({record['where']})"] if "where" in record else []
    for row in rows:
        condition = f"{line} != {row['line']}"
        if "file" in row:
            condition = f"({file} != {quote_text(row['file'])} | {condition})"
        conditions.append(condition)
    how = "in which your condition is replaced by" if "where" in record else "with"
    return (
        f"Look for a mistake there, and compare the fit {how} "
        f"--where {shell_word(' & '.join(conditions))}"
    )


def _places(rows: Sequence[Record]) -> str:
    """`lines 3 and 9`, or among several files `line 3 of a.csv and line 9 of b.csv`."""
    if "file" in rows[0]:
        return join_words([row_place(row) for row in rows], len(rows))
    lines = join_words([str(row["line"]) for row in rows], len(rows))
    return f"line {lines}" if len(rows) == 1 else f"lines {lines}"


_CHECKS: dict[str, tuple[str, Callable[[Record], Verdict]]] = {
    "heteroscedastic": ("Breusch-Pagan", _spread),
    "nonlinear": ("RESET", _curvature),
    "autocorrelated": ("Breusch-Godfrey", _order),
    "high-vif": ("VIF", _inflation),
    "influential": ("Influence", _influence),
    "outliers": ("Outliers", _outliers),
}
_WITH_FAMILY = {"heteroscedastic": ("Dispersion", _dispersion)}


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
        return results.with_added(tables={"diagnostics": table})


def _count_exceptions(residuals: Residuals) -> tuple[Ints, dict[str, Floats]]:
    """The rows whose response is not positive, and those where it is not 0 or 1."""
    observed, segments = residuals.observed, residuals.segments
    exceptions = {"positive": observed <= 0, "binary": (observed != 0) & (observed != 1)}
    return segments.ids, {n: segments.tally(own) for n, own in exceptions.items()}
