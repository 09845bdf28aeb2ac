"""Average marginal effects, and expressions of coefficients, means and slopes."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.derived_columns import MovingColumns
from regcli.design.naming import index_with_references
from regcli.errors import UsageError
from regcli.formula.expressions import (
    FUNCTIONS,
    Scope,
    derivative,
    evaluate_in_doubles,
    is_step_function,
    require_arguments,
)
from regcli.formula.restrictions import move_sign_outside
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, term_columns
from regcli.hints import Flag, Message
from regcli.margins.averaging import Averager, Linearised
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import (
    Setting,
    factor_of,
    find_column,
    levels_of,
    parse_setting,
    refuse_setting_fixed_effects,
    require_column,
    settable_columns,
    split_columns,
)
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Bools, Floats
from regcli.options import EVERY_PREDICTOR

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

    def scenarios(self, fit: Fit, settings: Sequence[Setting]) -> list[Scenario]:
        """Return the averages that the effect needs, with some columns held at given values."""
        if fit.traits.has_link:  # without a link, the fixed effects cancel in a slope
            refuse_setting_fixed_effects(fit, settings)
        if not self.levels:
            return [Scenario(settings, self.column)]
        others = [setting for setting in settings if setting.name != self.column]
        return [Scenario([*others, level]) for level in self.levels]

    def from_averages(self, averages: Linearised) -> Linearised:
        """Turn the averages of its scenarios into the derivative, or a change for each contrast."""
        if not self.levels:
            return averages
        levels = averages.pick([contrast.level for contrast in self.contrasts])
        references = averages.pick([contrast.reference for contrast in self.contrasts])
        return levels.minus(references)


class ChosenEffects(NamedTuple):
    """The marginal effects that --slopes asks for."""

    effects: list[MarginalEffect]
    skipped: dict[str, UsageError]  # the predictors that `all` leaves out, with the reasons


def chosen_effects(fit: Fit, texts: Sequence[str]) -> ChosenEffects:
    """Return the marginal effects that some values of --slopes name, each column once."""
    formula = fit.design.formula
    known = settable_columns(formula, fit.frame.table)
    is_named: dict[str, bool] = {}  # for each column: by its own name, and not only through `all`
    for text in texts:
        for name in split_columns(text, ",", known):
            if means_all(name, known):
                is_named |= {column: is_named.get(column, False) for column in all_columns(formula)}
            else:
                is_named[require_column(fit, name)] = True
    if len(is_named) > limits.MARGINAL_EFFECTS:
        raise UsageError(
            f"These options ask for the marginal effects of {len(is_named):,} predictors. "
            f"The limit is {limits.MARGINAL_EFFECTS:,}.",
            hint=Message("Name the predictors that matter, as in {}.", Flag("--slopes", "a,b")),
        )

    chosen = ChosenEffects(effects=[], skipped={})
    for name, is_required in is_named.items():
        try:
            chosen.effects.append(marginal_effect(fit, name))
        except UsageError as error:
            if is_required:
                raise
            chosen.skipped[name] = error
    if texts and not chosen.effects:
        no_predictors = UsageError("The model has no predictors, so it has no marginal effects.")
        raise next(iter(chosen.skipped.values()), no_predictors)
    return chosen


def means_all(name: str, known: Sequence[str]) -> bool:
    """Return whether a name in --slopes stands for every predictor, and not for one column."""
    return name == EVERY_PREDICTOR or (name == "all" and find_column(name, known) is None)


def all_columns(formula: Formula) -> list[str]:
    """Return the columns that `all` stands for: those of the terms, and not those of offsets."""
    return list(dict.fromkeys(name for term in formula.terms for name in term_columns(term)))


def marginal_effect(fit: Fit, name: str) -> MarginalEffect:
    """Decide how a column's marginal effect is measured, or refuse a column that has none."""
    name = require_column(fit, name)
    if levels := levels_of(fit, name):
        refuse_setting_fixed_effects(fit, levels[:1])
        return MarginalEffect(name, levels, _contrasts(fit, name))

    variables = fit.design.formula.variables
    smooth = [
        column for variable in variables if variable.is_smooth for column in variable.column_names
    ]
    sloping = MovingColumns.among(fit.frame.table.derived).with_smooth_sources(smooth)
    column = fit.frame.table.columns.get(name)
    if name not in sloping or column is None or column.kind == "text":
        hint = Message("Compare some of its values with {}.", Flag("--at"))
        raise UsageError(
            f"{name} has no slope, because the prediction changes with it only in steps.", hint=hint
        )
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


def linearised(averager: Averager, expressions: Sequence[Node]) -> Linearised:
    """Evaluate expressions of coefficients, at() and slope(), with their gradients."""
    operands = _Operands(averager.fit)
    resolved = [operands.resolve(expression) for expression in expressions]
    operands.work_out(averager)

    shape = (averager.fit.frame.n_groups, len(expressions))
    value = np.empty(shape)
    gradient = np.empty((*shape, averager.fit.design.width))
    size = np.empty_like(gradient)
    for number, node in enumerate(resolved):
        value[:, number, None] = evaluate_in_doubles(node, operands)
        gradient[:, number] = derivative(node, operands, operands.gradient)
        size[:, number] = operands.gradient_size(node)
    return Linearised(value, gradient, size)


def require_terms(fit: Fit, expression: Node) -> None:
    """Raise a usage error unless the fit has everything that an expression names."""
    _Operands(fit).resolve(expression)


class _AtOrSlope(NamedTuple):
    """What at() or slope() stands for: one average, or a marginal effect made of some."""

    scenarios: Sequence[Scenario]
    effect: MarginalEffect | None = None


class _Operands(Scope):
    """The coefficients and averages in some expressions. Each is known by its number."""

    def __init__(self, fit: Fit) -> None:
        self._fit = fit
        self._index, self._is_reference = index_with_references(fit.design)
        # Each source is a coefficient's entry in the index, or an average.
        self._sources: list[int | _AtOrSlope] = []
        self._values: list[Floats] = []  # each (group, 1)
        self._gradients: list[Floats] = []  # each (group, column)
        self._sizes: list[Floats] = []  # which bound the rounding in each gradient

    def resolve(self, node: Node) -> Node:
        """Return the expression with each operand replaced by a name, which is its number."""
        named = node.args[0] if node.is_call("coef") and len(node.args) == 1 else node
        source: int | _AtOrSlope | None = None if node.kind == "number" else self._index.find(named)
        if source is None and node.is_call("at", "slope"):
            source = self._parse_at_or_slope(node)
        if source is not None:
            self._sources.append(source)
            return Node("name", node.span, str(len(self._sources) - 1))

        node = move_sign_outside(node)
        is_arithmetic = node.kind in _ARITHMETIC or node.is_call(*FUNCTIONS, "I")
        if node.kind != "number" and (not is_arithmetic or is_step_function(node)):
            raise self._index.unknown_name_error(named)
        if node.kind == "call":
            require_arguments(node)
        return node._replace(args=tuple(self.resolve(argument) for argument in node.args))

    def work_out(self, averager: Averager) -> None:
        """Find the value and the gradient of every operand. The averages share one pass."""
        sets = [source.scenarios for source in self._sources if isinstance(source, _AtOrSlope)]
        averages = iter(averager.averages_of_each(sets))
        for source in self._sources:
            if isinstance(source, int):
                value, gradient = self._coefficient(source)
                size = np.abs(gradient)
            else:
                average = next(averages)
                if source.effect:
                    average = source.effect.from_averages(average)
                value = average.value
                gradient = average.gradient[:, 0]
                size = average.size[:, 0]
            self._values.append(value)
            self._gradients.append(gradient)
            self._sizes.append(size)

    def lookup(self, node: Node) -> Floats | None:
        return self._values[int(node.value)] if node.kind == "name" else None

    def gradient(self, node: Node) -> Floats | None:
        """Return an operand's gradient, or None if the node is not an operand."""
        return self._gradients[int(node.value)] if node.kind == "name" else None

    def gradient_size(self, node: Node) -> Floats:
        """Sum the sizes of the operands' contributions to an expression's gradient."""
        total = np.zeros((self._fit.frame.n_groups, self._fit.design.width))
        for operand in node.names():
            partial_derivative = derivative(node, self, partial(_indicator, operand))
            total += np.abs(partial_derivative) * self._sizes[int(operand.value)]
        return total

    def _coefficient(self, entry: int) -> tuple[Floats, Floats]:
        """Return a coefficient's value and gradient. That of a reference level is zero."""
        estimates = self._fit.estimates
        is_reference = self._is_reference[:, entry]
        value = np.where(is_reference, 0, np.nan)
        gradient = np.zeros(estimates.values.shape)
        if entry < self._fit.design.n_coded_columns:
            value = np.where(estimates.reported[:, entry], estimates.values[:, entry], value)
            gradient[:, entry] = ~is_reference
        return value[:, None], gradient

    def _parse_at_or_slope(self, call: Node) -> _AtOrSlope:
        """Read at(x=5, ...) or slope(x, group='b', ...)."""
        fit = self._fit
        is_slope = call.value == "slope"
        keywords = call.args[1:] if is_slope else call.args
        lacks_column = is_slope and not call.args
        if lacks_column or any(keyword.kind != "keyword" for keyword in keywords):
            hint = "Write at(x=5, group='b'), slope(x) or slope(x, group='b')."
            message = f"The arguments of {call.value}() cannot be read."
            raise UsageError(message, span=call.span, hint=hint)

        settings = []
        for keyword in keywords:
            column = keyword.value  # a keyword node holds its name, and its value is its argument
            settings.append(parse_setting(fit, column, _as_text(keyword.args[0])))
        if not is_slope:  # for a slope, `MarginalEffect.scenarios` decides this
            refuse_setting_fixed_effects(fit, settings)
            return _AtOrSlope([Scenario(settings)])

        effect = marginal_effect(fit, _as_text(call.args[0]))
        if effect.levels and len(effect.contrasts) != 1:
            raise UsageError(
                f"{effect.column} does not have exactly two levels, so it has no single slope.",
                span=call.span,
                hint="To compare two levels of g, write at(g='B') - at(g='A').",
            )
        return _AtOrSlope(effect.scenarios(fit, settings), effect)


def _indicator(operand: Node, node: Node) -> Floats | None:
    """Return the derivative of one operand by another: 1 if they are the same, and else 0."""
    if node.kind != "name":
        return None
    return np.full(1, float(node.value == operand.value))


def _as_text(node: Node) -> str:
    return node.value if node.kind in ("text", "name") else node.span.excerpt
