"""Average marginal effects, and expressions of coefficients, means and slopes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.derived_columns import DerivedColumns
from regcli.design.naming import index_with_references
from regcli.errors import UsageError
from regcli.formula.expressions import (
    FUNCTIONS,
    Scope,
    derivative,
    evaluate,
    moves_in_steps,
    require_arguments,
)
from regcli.formula.restrictions import sign_outside
from regcli.formula.syntax import Node
from regcli.margins.averaging import Answers, Linearised, Scenario
from regcli.margins.settings import (
    Setting,
    factor_of,
    levels_of,
    require_column,
    require_effects_unmoved,
    setting,
)
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import to_double

_ARITHMETIC = ("sum", "product", "power", "group", "unary")


class Contrast(NamedTuple):
    """The change from a reference level to another one. Both are positions among the levels."""

    level: int
    reference: int
    groups: Bools  # that have this level, and this reference level


class MarginalEffect(NamedTuple):
    """How one column's marginal effect is measured. A derivative has no levels or contrasts."""

    column: str
    levels: Sequence[Setting] = ()
    contrasts: Sequence[Contrast] = ()

    def cases(self, fit: Fit, settings: Sequence[Setting]) -> list[Scenario]:
        """Return the averages that the effect needs, with some columns held at given values."""
        if fit.traits.has_link:  # without a link, the fixed effects cancel in a slope
            require_effects_unmoved(fit, settings)
        if not self.levels:
            return [Scenario(settings, self.column)]
        others = [setting for setting in settings if setting.name != self.column]
        return [Scenario([*others, level]) for level in self.levels]

    def from_averages(self, averages: Linearised) -> Linearised:
        """Turn the averages of `cases` into the derivative, or a change for each contrast."""
        if not self.levels:
            return averages
        levels = averages.pick([contrast.level for contrast in self.contrasts])
        references = averages.pick([contrast.reference for contrast in self.contrasts])
        return levels.minus(references)


def marginal_effect(fit: Fit, name: str) -> MarginalEffect:
    """Decide how a column's marginal effect is measured, or refuse a column that has none."""
    name = require_column(fit, name)
    if levels := levels_of(fit, name):
        require_effects_unmoved(fit, levels[:1])
        return MarginalEffect(name, levels, _contrasts(fit, name))

    variables = fit.design.formula.variables
    smooth = [column for variable in variables if variable.is_smooth for column in variable.names]
    sloping = DerivedColumns.among(fit.frame.table.derived).with_smooth_sources(smooth)
    column = fit.frame.table.columns.get(name)
    if name not in sloping or column is None or column.kind == "text":
        hint = "It moves the fit in steps. Compare some of its values with --at."
        raise UsageError(f"{name} has no slope", hint=hint)
    return MarginalEffect(name)


def _contrasts(fit: Fit, name: str) -> list[Contrast]:
    """Compare 1 with 0, or each level of a factor with the reference level of its group."""
    fitted = ~fit.failures.failed
    factor = factor_of(fit, name)
    if factor is None:
        return [Contrast(1, 0, fitted)]

    contrasts = []
    for reference in np.unique(factor.reference[fitted]).tolist():
        for level in range(len(factor.labels)):
            groups = fitted & (factor.reference == reference) & factor.present[:, level]
            if level != reference and groups.any():
                contrasts.append(Contrast(level, reference, groups))
    return contrasts


class _Average(NamedTuple):
    """What at() or slope() stands for: one average, or a marginal effect made of some."""

    cases: Sequence[Scenario]
    effect: MarginalEffect | None = None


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
        self._index, self._zero = index_with_references(fit.design)
        self._sources: list[int | _Average] = []
        self._known: list[tuple[Floats, Floats]] = []  # (group, 1) and (group, slot)

    def resolved(self, node: Node) -> Node:
        inner = node.args[0] if node.is_call("coef") and len(node.args) == 1 else node
        source: int | _Average | None = None if node.kind == "number" else self._index.find(inner)
        if source is None and node.is_call("at", "slope"):
            source = self._average(node)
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
        wanted = [source for source in self._sources if isinstance(source, _Average)]
        averages = iter(answers.averages_of_each([average.cases for average in wanted]))
        for source in self._sources:
            if isinstance(source, int):
                self._known.append(self._coefficient(source))
                continue
            result = next(averages)
            if source.effect:
                result = source.effect.from_averages(result)
            self._known.append((result.value, result.gradient[:, 0]))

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

    def _average(self, call: Node) -> _Average:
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
        if not is_slope:
            require_effects_unmoved(fit, settings)
            return _Average([Scenario(settings)])

        effect = marginal_effect(fit, _spelled(call.args[0]))
        if effect.levels and len(effect.contrasts) != 1:
            raise UsageError(
                f"{effect.column} does not have exactly two levels, so it has no single slope",
                span=call.span,
                hint="To compare two levels of g, write at(g='B') - at(g='A').",
            )
        return _Average(effect.cases(fit, settings), effect)


def _only(leaf: Node, node: Node) -> Floats | None:
    return np.full(1, float(node.value == leaf.value)) if node.kind == "name" else None


def _spelled(node: Node) -> str:
    return node.value if node.kind in ("text", "name") else node.span.excerpt
