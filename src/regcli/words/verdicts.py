"""A plain verdict on each diagnostic, and the next thing to try.

With a million rows everything is significant, so a verdict needs an effect of some size too.
"""

from collections.abc import Callable, Collection
from typing import NamedTuple

import numpy as np

from regcli.errors import listed
from regcli.records import Record, Results, Sheet
from regcli.words.numbers import percent, short

_SIGNIFICANT = 0.05
_VARIANCE_SPREAD, _CURVATURE_SHARE, _CORRELATION = 0.15, 0.01, 0.1
_INFLATION, _COOKS_DISTANCE = 10, 0.5


class Verdict(NamedTuple):
    flagged: bool
    verdict: str
    advice: str | None = None


def verdict_sheet(results: Results, related: Collection[str]) -> Sheet:
    """`related` are the terms that share a column, as x and x^2 do, and so must overlap."""
    cells = np.full((3, len(results.failed), len(_CHECKS)), None, dtype=object)
    for group, record in enumerate(results.records()):
        for number, (_, judge) in enumerate(_CHECKS.values() if "error" not in record else ()):
            cells[:, group, number] = judge(record | {"related": related})
    names = {"code": list(_CHECKS), "check": [title for title, _ in _CHECKS.values()]}
    columns = dict(zip(Verdict._fields, cells, strict=True))
    return Sheet({**names, **columns}, np.ones(cells.shape[1:], dtype=bool))


def _tested(
    record: Record, test: str, least: float, subject: str, size: str, found: Verdict
) -> Verdict:
    p, effect = record[f"{test}_p_value"], record[f"{test}_effect"]
    if effect is None:
        return Verdict(False, "Cannot be tested in this model.")
    if p is not None and p >= _SIGNIFICANT:
        return Verdict(False, f"No clear sign of {subject}.")
    if abs(effect) < least:
        return Verdict(False, f"Some {subject}, but too little to matter: {size}.")
    return found._replace(verdict=f"{found.verdict}: {size}.")


def _spread(record: Record) -> Verdict:
    apart = percent(record["breusch_pagan_effect"] or 0, 2)
    size = f"rows' variances typically differ from the mean one by {apart}"
    advice = "The errors shown already allow for this."
    if record["covariance"] == "classical":
        logged = record["response"].startswith(("log(", "log2(", "log10(", "log1p("))
        advice = "Try --se hc3." if logged else "Try --se hc3, or a log of the response."
    found = Verdict(True, "The spread changes with the predictors", advice)
    return _tested(record, "breusch_pagan", _VARIANCE_SPREAD, "unequal spread", size, found)


def _curvature(record: Record) -> Verdict:
    removed = percent(record["reset_effect"] or 0, 2)
    size = f"powers of the fit remove {removed} of the residual variance"
    found = Verdict(
        True, "The model misses a bend", "Try adding a square (x^2), a log or an interaction."
    )
    return _tested(record, "reset", _CURVATURE_SHARE, "curvature", size, found)


def _order(record: Record) -> Verdict:
    if "effects" in record:
        return Verdict(
            False, "Not tested: a panel's rows are in no one order. --cluster allows for it."
        )
    size = f"neighbours correlate at {short(record['breusch_godfrey_effect'], 2)}"
    advice = "If the rows are in time order, try --se hac; if they come in groups, --cluster."
    if record["covariance"] in ("hac", "cluster"):
        advice = "The errors shown are meant to allow for this."
    found = Verdict(True, "Residuals follow the file's order", advice)
    return _tested(record, "breusch_godfrey", _CORRELATION, "autocorrelation", size, found)


def _inflation(record: Record) -> Verdict:
    factors = {row["term"]: row["gvif"] ** (1 / row["df"]) for row in record["vif"] if row["gvif"]}
    if not factors:
        return Verdict(False, "There are no terms to compare.")
    high, largest = (
        [term for term, f in factors.items() if f > _INFLATION],
        short(max(factors.values()), 3),
    )
    if not high:
        return Verdict(False, f"The predictors overlap little: the largest VIF is {largest}.")
    if all(term in record["related"] for term in high):
        text = f"VIFs up to {largest} come with squares and interactions, and do no harm."
        return Verdict(False, text, "center() would lower them.")
    advice = "Leave one out, or test them together with --test."
    return Verdict(
        True,
        f"Predictors overlap, which widens the errors of {listed(high)} (VIF up to {largest}).",
        advice,
    )


def _influence(record: Record) -> Verdict:
    rows = record["influential"]
    alone = [str(row["line"]) for row in rows if row["leverage"] == 1]
    distances = {
        str(row["line"]): row["cooks_distance"] for row in rows if row["cooks_distance"] is not None
    }
    advice = "Look for a slip there, and compare the fit without it (--where)."
    if alone:
        return Verdict(True, f"A coefficient rests wholly on line {listed(alone)}.", advice)
    if not distances:
        return Verdict(False, "Cook's distance is undefined in this model.")
    large = [line for line, distance in distances.items() if distance > _COOKS_DISTANCE]
    largest = f"Cook's distance reaches {short(max(distances.values()), 2)}"
    if not large:
        return Verdict(False, f"No row dominates: {largest}.")
    return Verdict(
        True, f"The fit leans on line{'s' * (len(large) > 1)} {listed(large)}: {largest}.", advice
    )


_CHECKS: dict[str, tuple[str, Callable[[Record], Verdict]]] = {
    "heteroscedastic": ("Breusch-Pagan", _spread),
    "nonlinear": ("RESET", _curvature),
    "autocorrelated": ("Breusch-Godfrey", _order),
    "high-vif": ("VIF", _inflation),
    "influential": ("Influence", _influence),
}
