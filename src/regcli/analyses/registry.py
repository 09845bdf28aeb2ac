"""Every analysis, in the order in which they report. Each is loaded only when it is needed."""

from collections.abc import Callable
from importlib import import_module
from typing import NamedTuple

from regcli.analyses.analysis import Analysis
from regcli.options import Analyses
from regcli.results import glossary


class Listed(NamedTuple):
    name: str  # its module here, and its class
    needed: Callable[[Analyses], object] = lambda asked: True
    option: str = ""  # that shows it, if other analyses can need it without it
    keys: tuple[str, ...] = ()  # of its results, which are then hidden


def _diagnosing(asked: Analyses) -> bool:
    return asked.diagnose or asked.explain


ANALYSES = (
    Listed("coefficients.Coefficients"),
    Listed("summary.Summary"),
    Listed("hypotheses.Hypotheses", lambda asked: asked.test),
    Listed("questions.Expressions", lambda asked: asked.estimate),
    Listed("questions.Margins", lambda asked: asked.at or asked.means or asked.slopes),
    Listed("cross_validation.CrossValidation", lambda asked: asked.cv),
    Listed("anova.Anova", lambda asked: asked.anova),
    Listed("ranges.ColumnRanges", lambda asked: asked.model or asked.explain or asked.plots),
    Listed("diagnostics.Diagnostics", _diagnosing, "diagnose", ("vif", *glossary.DIAGNOSED)),
    Listed(
        "influence.InfluentialRows",
        lambda asked: _diagnosing(asked) or asked.notable or "leverage" in asked.plots,
        "diagnose",
        ("influential",),
    ),
    Listed("influence.Outliers", _diagnosing, "diagnose", ("outliers",)),
    Listed("notes.Notes"),
    Listed("verdicts.Verdicts", _diagnosing, "diagnose", ("diagnostics",)),
    Listed("explanation.Explanation", lambda asked: asked.explain, "explain", ("explanation",)),
    Listed("charts.Charts", lambda asked: asked.plots),
)


def analyses_for(asked: Analyses) -> list[Analysis]:
    names = [listed.name.split(".") for listed in ANALYSES if listed.needed(asked)]
    return [getattr(import_module(f"{__package__}.{own}"), kind)() for own, kind in names]


def hidden_keys(shown: Analyses) -> list[str]:
    """The results that were worked out only for another output, such as a page or a plot."""
    hidden = (listed for listed in ANALYSES if listed.option and not getattr(shown, listed.option))
    return [key for listed in hidden for key in listed.keys]
