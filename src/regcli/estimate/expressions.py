"""Expressions of coefficients, means and slopes: `-x / (2*coef(x^2))`, `at(x=5) - at(x=1)`."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from regcli.design.naming import index_with_baselines
from regcli.errors import UsageError
from regcli.estimate.answers import Answers
from regcli.estimate.cases import Case, Linearised
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import Setting, require_column, setting
from regcli.formula.derivatives import derivative
from regcli.formula.expressions import Scope, evaluate, moves_in_steps, require_arguments
from regcli.formula.functions import FUNCTIONS
from regcli.formula.restrictions import sign_outside
from regcli.formula.syntax import Node
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double

_ARITHMETIC = ("sum", "product", "power", "group", "unary")


def slope_case(fit: Fit, name: str, settings: Sequence[Setting] = ()) -> Case:
    name = require_column(fit, name)
    smooth = (variable for variable in fit.design.formula.variables if variable.is_smooth)
    is_factor = any(factor.key == name for factor in fit.design.factors.values())
    is_factor |= name in fit.frame.table.text_columns
    if is_factor or not any(name in own.names for own in smooth):
        hint = "It moves the fit in steps. Compare those with --means or --at."
        raise UsageError(f"{name} has no slope", hint=hint)
    return Case(settings, name)


def linearised(answers: Answers, nodes: Sequence[Node]) -> Linearised:
    leaves = _Leaves(answers.fit)
    resolved = list(map(leaves.resolved, nodes))
    leaves.work_out(answers)
    groups, width = answers.fit.frame.groups, answers.fit.design.width
    value, (gradient, size) = (
        np.empty((groups, len(nodes))),
        np.empty((2, groups, len(nodes), width)),
    )
    for number, node in enumerate(resolved):
        value[:, number, None] = to_double(evaluate(node, leaves))
        gradient[:, number] = derivative(node, leaves, leaves.gradient)
        size[:, number] = leaves.size_of(node)
    return Linearised(value, gradient, size)


def require_terms(fit: Fit, node: Node) -> None:
    _Leaves(fit).resolved(node)


class _Leaves(Scope):
    """Stands numbered names in for the coefficients and averages, and gives them their values."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._index, self._zero = index_with_baselines(fit.design)
        self._sources: list[int | Case] = []
        self._known: list[tuple[Floats, Floats]] = []  # (group, 1) and (group, slot)

    def resolved(self, node: Node) -> Node:
        inner = node.args[0] if node.is_call("coef") and len(node.args) == 1 else node
        source: int | Case | None = None if node.kind == "number" else self._index.find(inner)
        if source is None and node.is_call("at", "slope"):
            source = self._case(node)
        if source is not None:
            self._sources.append(source)
            return Node("name", node.span, str(len(self._sources) - 1))
        node = sign_outside(node)
        smooth = node.kind in _ARITHMETIC or node.is_call(*FUNCTIONS, "I")
        if node.kind != "number" and (not smooth or moves_in_steps(node)):
            raise self._index.unknown(inner)
        if node.kind == "call":
            require_arguments(node)
        return node._replace(args=tuple(map(self.resolved, node.args)))

    def work_out(self, answers: Answers) -> None:
        cases = [own for own in self._sources if isinstance(own, Case)]
        averages = answers.averages(cases) if cases else None
        for source in self._sources:
            if isinstance(source, Case) and averages:
                number = next(n for n, case in enumerate(cases) if case is source)
                self._known.append((averages.value[:, [number]], averages.gradient[:, number]))
            elif isinstance(source, int):
                self._known.append(self._coefficient(source))

    def lookup(self, node: Node) -> Floats | None:
        return self._known[int(node.value)][0] if node.kind == "name" else None

    def gradient(self, node: Node) -> Floats | None:
        return self._known[int(node.value)][1] if node.kind == "name" else None

    def size_of(self, node: Node) -> Floats:
        """The sum of each leaf's share in the gradient, without their signs."""
        total = np.zeros((self._fit.frame.groups, self._fit.design.width))
        for leaf in node.names():
            alone = partial(_only, leaf)
            total += np.abs(derivative(node, self, alone) * self._known[int(leaf.value)][1])
        return total

    def _coefficient(self, entry: int) -> tuple[Floats, Floats]:
        estimates, zero = self._fit.estimates, self._zero[:, entry]
        value, gradient = np.where(zero, 0, np.nan), np.zeros(estimates.values.shape)
        if entry < self._fit.design.size:
            value = np.where(estimates.reported[:, entry], estimates.values[:, entry], value)
            gradient[:, entry] = ~zero
        return value[:, None], gradient

    def _case(self, call: Node) -> Case:
        fit, is_slope = self._fit, call.value == "slope"
        pairs = call.args[is_slope:]
        if any(own.kind != "keyword" for own in pairs) or (
            is_slope and len(pairs) == len(call.args)
        ):
            hint = "Write at(x=5, group='b'), slope(x) or slope(x, group='b')."
            raise UsageError(
                f"this is no {call.value}() that can be read", span=call.span, hint=hint
            )
        settings = [setting(fit, own.value, _spelled(own.args[0])) for own in pairs]
        return slope_case(fit, _spelled(call.args[0]), settings) if is_slope else Case(settings)


def _only(leaf: Node, node: Node) -> Floats | None:
    return np.full(1, float(node.value == leaf.value)) if node.kind == "name" else None


def _spelled(node: Node) -> str:
    return node.value if node.kind in ("text", "name") else node.span.excerpt
