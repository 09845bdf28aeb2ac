"""Expressions over a fit's results, for `--get` and `--assert`."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from regcli.design.design import Design
from regcli.design.naming import coefficient_index, term_index
from regcli.errors import DataError, UsageError, quoted, suggestion
from regcli.formula.expressions import COMPARISONS, Scope, evaluate, require_arithmetic
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.formula.term_index import TermIndex
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.results import glossary
from regcli.results.records import Results
from regcli.sources.keys.levels import number_label

_COEFFICIENT = {
    "coef": "estimate",
    "se": "std_error",
    "t": "statistic",
    "p": "p_value",
    "conf_low": "conf_low",
    "conf_high": "conf_high",
}
_LOOKUPS = (*_COEFFICIENT, "vif")
_TEXTS = ("formula", "response", "covariance")
_NAMES = (*glossary.SUMMARY, *glossary.CONDITIONAL, *glossary.DIAGNOSED, "level", "schema", *_TEXTS)


class Query:
    """Checked when it is made, before any data is read."""

    def __init__(self, text: str) -> None:
        self.text, self.node = text.strip(), parse_expression(text)
        self.leaves = list({leaf.label: leaf for leaf in _leaves(self.node)}.values())
        require_arithmetic(_without_terms(self.node), _LOOKUPS)
        for leaf in self.leaves:
            if leaf.kind == "name" and leaf.value not in _NAMES:
                hint = suggestion(leaf.value, _NAMES, "names") + " A coefficient is coef(NAME)."
                raise UsageError(
                    f"no result is named {quoted(leaf.value)}", span=leaf.span, hint=hint
                )

    @property
    def needs_diagnosis(self) -> bool:
        return any(leaf.is_call("vif") or leaf.value in glossary.DIAGNOSED for leaf in self.leaves)

    def bare_value(self, results: Results, design: Design) -> str:
        """At full precision, for a shell variable."""
        if self.node.kind == "name" and self.node.value in _TEXTS:
            return str(results.heading[self.node.value])
        value = float(self.answer(ResultScope(results, design))[0][0])
        if np.isnan(value):
            raise DataError(f"{self.text} is undefined for this fit")
        return number_label(value)

    @np.errstate(all="ignore")
    def answer(self, scope: "ResultScope") -> tuple[Floats, dict[str, Floats]]:
        """Each group's value, NaN if anything in it is undefined, and the results that it used."""
        numeric = [leaf for leaf in self.leaves if leaf.kind == "call" or leaf.value not in _TEXTS]
        used = {leaf.label: to_double(evaluate(leaf, scope)) for leaf in numeric}
        value = np.broadcast_to(to_double(evaluate(self.node, scope)), len(scope.results.failed))
        defined = np.all([np.isfinite(value), *map(np.isfinite, used.values())], axis=0)
        return np.where(defined, value, np.nan), used


class ResultScope(Scope):
    def __init__(self, results: Results, design: Design) -> None:
        self.results, self._design = results, design

    @cached_property
    def coefficients(self) -> TermIndex:
        return coefficient_index(self._design)

    def lookup(self, node: Node) -> Floats | None:
        results = self.results
        if node.is_call("vif"):
            term = term_index(self._design).require(node.args[0])
            return np.asarray(results.tables["vif"].columns["gvif"])[:, term]
        if node.is_call(*_COEFFICIENT):
            column = results.tables["coefficients"].columns[_COEFFICIENT[node.value]]
            return np.asarray(column)[:, self.coefficients.require(node.args[0])]
        if node.kind != "name":
            return None
        if node.value in _TEXTS:
            raise UsageError(f"{node.value} is text: compare it with quoted text", span=node.span)
        constant = {"level": results.heading["level"], "schema": glossary.SCHEMA}.get(
            node.value, np.nan
        )
        return results.figures.get(node.value, np.full(len(results.failed), constant, np.float64))

    def compare(self, mark: str, left: Node, right: Node) -> Floats | None:
        sides = [
            side.value if side.kind == "text" else self.results.heading.get(side.value)
            for side in (left, right)
            if side.kind == "text" or (side.kind == "name" and side.value in _TEXTS)
        ]
        return np.asarray(float(COMPARISONS[mark](*sides))) if len(sides) == 2 else None


def _leaves(node: Node) -> Iterator[Node]:
    if node.kind == "name" or node.is_call(*_LOOKUPS):
        yield node
    else:
        for arg in node.args:
            yield from _leaves(arg)


def _without_terms(node: Node) -> Node:
    """What stands inside coef() is a term, not arithmetic."""
    if node.is_call(*_LOOKUPS):
        return node._replace(args=tuple(Node("number", arg.span, "0") for arg in node.args))
    return node._replace(args=tuple(map(_without_terms, node.args)))
