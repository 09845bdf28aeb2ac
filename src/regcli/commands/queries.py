"""Expressions over a fit's results and its columns, for `--get` and `--assert`."""

from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.design import Design
from regcli.design.naming import coefficient_index, term_index
from regcli.errors import DataError, Span, UsageError, quoted, suggestion
from regcli.formula.expressions import COMPARISONS, Scope, evaluate, require_arithmetic
from regcli.formula.parser import parse_expression
from regcli.formula.restrictions import TermIndex
from regcli.formula.syntax import Node
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.persist.schema import COLUMN_STATISTICS
from regcli.results import Record, Results
from regcli.sources.levels import number_label

COEFFICIENT_FIGURES = {
    "coef": "estimate",
    "se": "std_error",
    "t": "statistic",
    "p": "p_value",
    "conf_low": "conf_low",
    "conf_high": "conf_high",
}
_AVERAGES = ("at", "slope")
_OF_FIT = (*COEFFICIENT_FIGURES, "vif", *_AVERAGES)
_LOOKUPS = (*_OF_FIT, *COLUMN_STATISTICS, "baseline")
_TEXTS = ("formula", "response", "covariance")
_NAMES = (*glossary.SUMMARY, *glossary.CONDITIONAL, *glossary.DIAGNOSED, "level", "schema", *_TEXTS)


class Query:
    """Checked when it is made, before any data is read."""

    def __init__(self, text: str) -> None:
        self.text, self.node = text.strip(), parse_expression(text)
        self.leaves = list({leaf.label: leaf for leaf in _leaves(self.node)}.values())
        _require_known(self.node)

    @property
    def needs_diagnosis(self) -> bool:
        return any(leaf.is_call("vif") or leaf.value in glossary.DIAGNOSED for leaf in self.leaves)

    @property
    def needs_cv(self) -> bool:
        return any(leaf.value.startswith("cv_") for leaf in self.leaves)

    @property
    def needs_fit(self) -> bool:
        return any(leaf.kind == "name" or leaf.is_call(*_OF_FIT) for leaf in self.leaves)

    @property
    def columns(self) -> list[str]:
        """Those whose figures it uses."""
        return [leaf.args[0].value for leaf in self.leaves if leaf.is_call(*COLUMN_STATISTICS)]

    def require_no_baseline(self) -> None:
        for leaf in (leaf for leaf in self.leaves if leaf.is_call("baseline")):
            raise UsageError("baseline() needs `check --baseline`", span=leaf.span)

    def bare_value(self, results: Results, fit: Fit) -> str:
        """At full precision, for a shell variable."""
        if self.node.kind == "name" and self.node.value in _TEXTS:
            return str(results.heading[self.node.value])
        known = Known.of(results, fit)
        if self.columns:
            from regcli.persist.profiling import column_figures

            table, sample = fit.frame.table, fit.frame.row_filter
            known = known._replace(
                columns=column_figures(table, sample, sample.groups, self.columns)
            )
        value = float(self.answer(ResultScope(known))[0][0])
        if np.isnan(value):
            raise DataError(f"{self.text} is undefined for this fit")
        return number_label(value)

    @np.errstate(all="ignore")
    def answer(self, scope: "ResultScope") -> tuple[Floats, dict[str, Floats]]:
        """Each group's value, NaN if anything in it is undefined, and the results that it used."""
        numeric = [leaf for leaf in self.leaves if leaf.kind == "call" or leaf.value not in _TEXTS]
        used = {leaf.label: scope.for_each_group(leaf) for leaf in numeric}
        value = scope.for_each_group(self.node)
        defined = np.all([np.isfinite(value), *map(np.isfinite, used.values())], axis=0)
        return np.where(defined, value, np.nan), used


class Known(NamedTuple):
    """What expressions can use, by group: of a fit, or of a saved model."""

    groups: int
    heading: Record = {}
    statistics: Mapping[str, Floats] = {}
    design: Design | None = None
    tables: Mapping[str, Floats] = {}  # by function: (group, coefficient), or (group, term) for vif
    columns: Mapping[str, Mapping[str, Floats]] = {}
    fit: Fit | None = None

    @classmethod
    def of(cls, results: Results, fit: Fit) -> "Known":
        own = results.tables["coefficients"].columns
        tables = {name: np.asarray(own[key]) for name, key in COEFFICIENT_FIGURES.items()}
        if "vif" in results.tables:
            tables["vif"] = np.asarray(results.tables["vif"].columns["gvif"])
        return cls(
            len(results.failed), results.heading, results.statistics, fit.design, tables, fit=fit
        )


class ResultScope(Scope):
    def __init__(self, known: Known, baseline: Known | None = None) -> None:
        self._known, self._baseline = known, baseline
        self._inferences: dict[Span, dict[str, Floats]] = {}

    @cached_property
    def _coefficients(self) -> TermIndex:
        assert self._known.design is not None
        return coefficient_index(self._known.design)

    def for_each_group(self, node: Node) -> Floats:
        return np.broadcast_to(to_double(evaluate(node, self)), self._known.groups)

    def lookup(self, node: Node) -> Floats | None:
        known, undefined = self._known, np.asarray(np.nan)
        if node.is_call("baseline") and self._baseline:
            return ResultScope(self._baseline).for_each_group(node.args[0])
        if node.is_call(*COLUMN_STATISTICS):
            return self._of_column(node)
        if node.is_call(*_AVERAGES):
            return self._inference(node)["estimate"]
        if node.is_call(*COEFFICIENT_FIGURES) and self._coefficients.find(node.args[0]) is None:
            return self._inference(node.args[0])[COEFFICIENT_FIGURES[node.value]]
        if node.is_call(*_OF_FIT) and known.design:
            index = term_index(known.design) if node.value == "vif" else self._coefficients
            position = index.require(node.args[0])
            return (
                known.tables[node.value][:, position] if node.value in known.tables else undefined
            )
        if node.kind != "name":
            return None
        if node.value in _TEXTS:
            raise UsageError(f"{node.value} is text: compare it with quoted text", span=node.span)
        constants = {"level": known.heading["level"], "schema": glossary.SCHEMA}
        return known.statistics.get(
            node.value, np.asarray(constants.get(node.value, np.nan), np.float64)
        )

    def compare(self, mark: str, left: Node, right: Node) -> Floats | None:
        sides = [
            side.value if side.kind == "text" else self._known.heading.get(side.value)
            for side in (left, right)
            if side.kind == "text" or (side.kind == "name" and side.value in _TEXTS)
        ]
        return np.asarray(float(COMPARISONS[mark](*sides))) if len(sides) == 2 else None

    def _inference(self, node: Node) -> dict[str, Floats]:
        """Of an expression, as --estimate gives it."""
        from regcli.margins.averaging import Answers
        from regcli.margins.marginal_effects import linearised

        if self._known.fit is None:
            raise self._coefficients.unknown(node)
        if node.span not in self._inferences:
            answers = Answers(self._known.fit)
            found = answers.inference(linearised(answers, [node]))
            self._inferences[node.span] = {name: own[:, 0] for name, own in found.items()}
        return self._inferences[node.span]

    def _of_column(self, node: Node) -> Floats:
        """Undefined where a saved model does not have it."""
        name, columns = node.args[0].value, self._known.columns
        alike = (own for other, own in columns.items() if other.casefold() == name.casefold())
        figures = columns.get(name) or next(alike, {})
        if list(figures) == ["gaps"] and node.value != "gaps":
            raise UsageError(f"{name} holds labels, which have only gaps()", span=node.span)
        return figures.get(node.value, np.asarray(np.nan))


def _require_known(node: Node, in_baseline: bool = False) -> None:
    require_arithmetic(_without_terms(node), _LOOKUPS)
    for leaf in _leaves(node):
        if leaf.kind == "name" and leaf.value not in _NAMES:
            hint = suggestion(glossary.ALIASES.get(leaf.value.lower(), leaf.value), _NAMES, "names")
            hint += " A coefficient is coef(NAME), and a column has mean(NAME)."
            raise UsageError(f"no result is named {quoted(leaf.value)}", span=leaf.span, hint=hint)
        if leaf.is_call(*COLUMN_STATISTICS) and leaf.args[0].kind != "name":
            raise UsageError(f"{leaf.value}() takes the name of a column", span=leaf.span)
        if leaf.is_call("baseline") and in_baseline:
            raise UsageError("a baseline has no baseline", span=leaf.span)
        if leaf.is_call("baseline"):
            _require_known(leaf.args[0], in_baseline=True)


def _leaves(node: Node) -> Iterator[Node]:
    if node.kind == "name" or node.is_call(*_LOOKUPS):
        yield node
    else:
        for arg in node.args:
            yield from _leaves(arg)


def _without_terms(node: Node) -> Node:
    """What stands inside coef() is a term, not arithmetic."""
    if node.is_call(*_AVERAGES):
        return Node("number", node.span, "0")
    if node.is_call(*_LOOKUPS):
        return node._replace(args=tuple(Node("number", arg.span, "0") for arg in node.args))
    return node._replace(args=tuple(map(_without_terms, node.args)))
