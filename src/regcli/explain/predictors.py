"""The predictors that an interpretation describes, and the values at which it describes them.

A reader thinks of `age`, and not of the terms `age`, `age^2` and `age:sex`. So a predictor is
usually a column, with all the terms that use it. An expression that stands for one quantity, such
as `log(gdp/people)` or `I(age >= 65)`, is a predictor by itself.
"""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Factor
from regcli.design.design import Design, RowScope
from regcli.diagnostics.stored_terms import Product
from regcli.formula.expressions import is_condition, is_step_function
from regcli.formula.syntax import Node
from regcli.formula.terms import Term, Variable
from regcli.formula.transforms import STATISTICS
from regcli.linalg.problem import Residuals
from regcli.margins.settings import Setting, factor_of, levels_of
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.numeric.segments import ColumnMoments

_LINEAR_FUNCTIONS = ("center", "scale", "standardize", "as.numeric", "offset")
LOG_BASES = {"log": math.e, "log2": 2.0, "log10": 10.0}
_BINARY_TOLERANCE = 1e-6


class StoredPower(NamedTuple):
    """A column of the data that is a multiple of a power of a predictor, such as `expersq`."""

    name: str
    exponent: int
    multiple: float


class Predictor(NamedTuple):
    """A column or an expression whose association with the response is described."""

    name: str  # of the column, or the key of the expression
    variables: Sequence[Variable]  # those of the formula that it enters through
    is_expression: bool = False
    levels: Sequence[Setting] = ()  # none if it is numeric
    reference: Ints = np.zeros(1, int)  # each group's reference level, or one for all groups
    n_levels: Ints = np.full(1, 2)  # that have rows in each group, or one count for all groups
    is_logged: bool = False  # It is a column that enters only through its logarithm.
    degree: float = 1  # of the linear predictor as a polynomial in it, or in its logarithm
    powers: Sequence[StoredPower] = ()  # the columns that must change with it

    @property
    def node(self) -> Node:
        """The expression, or the column's name."""
        expression = self.variables[0].expression
        if self.is_expression:
            return expression.unwrapped
        return Node("name", expression.span, self.name)

    @property
    def columns(self) -> set[str]:
        """The columns that it is computed from."""
        return {name.value for name in self.node.names()}

    @property
    def has_slope(self) -> bool:
        """Whether one slope describes it, because it is numeric and enters linearly."""
        return not self.levels and self.degree == 1

    @property
    def is_curve(self) -> bool:
        """Whether it is numeric and enters nonlinearly."""
        return not self.levels and self.degree > 1

    @property
    def is_flexible(self) -> bool:
        """Whether it enters as a spline or as a polynomial that can turn more than once."""
        has_basis = any(variable.transform and variable.width > 1 for variable in self.variables)
        return self.is_curve and self.degree > 2 and (has_basis or math.isfinite(self.degree))

    def with_powers(self, setting: Setting) -> list[Setting]:
        """Return one of its settings, and the settings of its stored powers that go with it."""
        settings = [setting]
        for name, exponent, multiple in self.powers:
            assert setting.number is not None
            settings.append(Setting(name, "", multiple * setting.number**exponent))
        return settings

    def is_in(self, term: Term) -> bool:
        """Return whether a term depends on the predictor."""
        keys = {variable.key for variable in self.variables}
        return any(variable.key in keys for variable in term)


def find_predictors(fit: Fit, products: Mapping[str, Product]) -> list[Predictor]:
    """Return the predictors of a fit, in the order of the formula."""
    formula = fit.design.formula
    variables = [variable for variable in formula.variables if variable not in formula.offsets]
    levels = {}
    for variable in variables:
        if _is_of_one_column(variable) and variable.column_names[0] not in levels:
            levels[variable.column_names[0]] = levels_of(fit, variable.column_names[0])
    n_uses = Counter(name for variable in variables for name in variable.column_names)

    expressions = {}
    variables_by_name: dict[str, list[Variable]] = {}
    for variable in variables:
        if _stands_alone(variable, levels, n_uses):
            expressions[variable.key] = variable
            variables_by_name[variable.key] = [variable]
            continue
        for name in variable.column_names:
            variables_by_name.setdefault(name, []).append(variable)

    interactions = [term for term in formula.terms if len(term) > 1]
    predictors = []
    for name, uses in variables_by_name.items():
        if name in expressions:
            predictors.append(_expression_predictor(fit, expressions[name]))
        elif levels.get(name):
            predictor = Predictor(name, uses, levels=levels[name])
            factor = factor_of(fit, name)
            predictors.append(_as_coded(predictor, factor) if factor else predictor)
        elif fit.frame.table.columns[name].kind != "text":
            predictors.append(_numeric_predictor(name, uses, interactions, formula.offsets))
    return _with_stored_powers(predictors, products)


def _with_stored_powers(
    predictors: Sequence[Predictor], products: Mapping[str, Product]
) -> list[Predictor]:
    """Make one curve of a predictor and the columns that contain its square or its cube."""
    by_name = {predictor.name: predictor for predictor in predictors}
    for predictor in predictors:
        base_name, power = _as_power(predictor.name, products)
        base = by_name.get(base_name)
        if power.exponent == 1 or base is None or base.levels or not predictor.has_slope:
            continue
        del by_name[predictor.name]
        by_name[base_name] = base._replace(
            variables=[*base.variables, *predictor.variables],
            degree=max(base.degree, power.exponent),
            powers=[*base.powers, power],
        )
    return list(by_name.values())


def _as_power(name: str, products: Mapping[str, Product]) -> tuple[str, StoredPower]:
    """Express a column as a power of another column, or else as its own first power."""
    if product := products.get(name):
        # Columns can be products of each other, as dummy variables coded -1 and 1 are.
        others = {other: products[other] for other in products if other != name}
        first_base, first = _as_power(product.first, others)
        second_base, second = _as_power(product.second, others)
        if first_base == second_base != name:
            multiple = product.multiple * first.multiple * second.multiple
            return first_base, StoredPower(name, first.exponent + second.exponent, multiple)
    return name, StoredPower(name, 1, 1.0)


def is_zero_or_one(fit: Fit, column: int) -> Bools:
    """Return whether a column of the design is a 0/1 indicator in each group.

    Only such a column has the variance m (1 - m). The comparison is relative, since both sides are
    nearly zero for any column of tiny numbers.
    """
    mean = fit.totals.means[:, column]
    variance = fit.totals.sds[:, column] ** 2
    return np.abs(variance - mean * (1 - mean)) < _BINARY_TOLERANCE * variance


def _as_coded(predictor: Predictor, factor: Factor) -> Predictor:
    """Give a predictor the reference level and the number of levels that each group has."""
    return predictor._replace(reference=factor.reference, n_levels=factor.present.sum(axis=1))


def _is_of_one_column(variable: Variable) -> bool:
    """Return whether a variable is a categorical column, or a smooth function of one column."""
    if variable.is_factor:
        return variable.column is not None
    node = variable.expression.unwrapped
    is_log_of_sum = node.is_call(*LOG_BASES) and node.args[0].unwrapped.kind == "sum"
    return len(variable.column_names) == 1 and not _is_flat(node) and not is_log_of_sum


def _stands_alone(
    variable: Variable, levels: Mapping[str, Sequence[Setting]], n_uses: Mapping[str, int]
) -> bool:
    """Return whether a variable is best described by itself, and not by its columns.

    `levels` has the columns that are predictors in any case, with their levels if they have any.
    """
    if _is_of_one_column(variable) or variable.transform:
        return False
    names = variable.column_names
    if variable.is_factor or _is_flat(variable.expression):
        # The levels of a categorical column already include any condition on that column.
        return not all(levels.get(name) for name in names)
    has_private_column = any(n_uses[name] == 1 for name in names)
    return has_private_column and not any(name in levels for name in names)


def _is_flat(node: Node) -> bool:
    """Return whether an expression changes only in steps, and so has no slope."""
    node = node.unwrapped
    if is_step_function(node):
        return True
    arguments = node.args[1:] if node.is_call("ifelse") else node.args
    return node.kind != "name" and all(map(_is_flat, arguments))


def _expression_predictor(fit: Fit, variable: Variable) -> Predictor:
    predictor = Predictor(variable.key, [variable], is_expression=True)
    if variable.is_factor:
        factor = fit.design.factors[variable.key]
        codes = fit.frame.table.levels[variable.key].find(factor.labels).tolist()
        levels = [
            Setting(variable.key, label, code=code)
            for label, code in zip(factor.labels, codes, strict=True)
        ]
        return _as_coded(predictor._replace(levels=levels), factor)

    column = next(index for other, index in fit.design.described[1:] if other.key == variable.key)
    is_binary = is_zero_or_one(fit, column)
    if is_condition(variable.expression) or is_binary[~fit.failures.failed].all():
        levels = [Setting(variable.key, label, np.array([float(label)])) for label in "01"]
        return predictor._replace(levels=levels)
    return predictor


def _numeric_predictor(
    name: str, uses: Sequence[Variable], interactions: Sequence[Term], offsets: Sequence[Variable]
) -> Predictor:
    """Decide whether a numeric column enters linearly, through its logarithm, or as a curve."""
    keys = {variable.key for variable in uses}
    parts = [[variable] for variable in (*uses, *offsets)]
    parts += [[variable for variable in term if variable.key in keys] for term in interactions]

    plain_degree = max(term_degree(part, plain=[name]) for part in parts)
    log_degree = max(term_degree(part, logged=[name]) for part in parts)
    if log_degree < plain_degree:
        return Predictor(name, uses, is_logged=True, degree=log_degree)
    return Predictor(name, uses, degree=plain_degree or math.inf)


# The degree of a polynomial


def term_degree(
    variables: Sequence[Variable], plain: Collection[str] = (), logged: Collection[str] = ()
) -> float:
    """Return the degree of a product, as a polynomial in some columns and the logs of others.

    The degree is infinite if the product is no such polynomial.
    """
    return sum(_degree(variable.node, plain, logged) for variable in variables)


def _degree(node: Node, plain: Collection[str], logged: Collection[str]) -> float:
    node = node.unwrapped
    names = {name.value for name in node.names()}
    if names.isdisjoint(plain) and names.isdisjoint(logged):
        return 0
    if node.is_call(*STATISTICS):
        return 0
    if node.kind == "name":
        return 1 if node.value in plain else math.inf
    if node.is_call(*LOG_BASES):
        return 1 if names.isdisjoint(plain) and _is_monomial(node.args[0]) else math.inf
    if is_step_function(node):
        return math.inf

    degrees = [_degree(argument, plain, logged) for argument in node.args]
    if node.kind in ("sum", "unary") or node.is_call(*_LINEAR_FUNCTIONS):
        return max(degrees)
    if node.kind == "product":
        operators = ("*", *node.operators)
        is_divisor = [op != "*" and degree for op, degree in zip(operators, degrees, strict=True)]
        return math.inf if any(is_divisor) else sum(degrees)
    if node.kind == "power" or node.is_call("poly"):
        exponent = node.args[1].args[0] if node.args[1].kind == "keyword" else node.args[1]
        if exponent.kind == "number" and exponent.value.isdigit():
            return degrees[0] * int(exponent.value)
    return math.inf


def _is_monomial(node: Node) -> bool:
    """Return whether an expression only multiplies and divides, so that its logarithm is a sum."""
    node = node.unwrapped
    if node.kind == "product":
        return all(map(_is_monomial, node.args))
    return node.kind in ("name", "number")


# Typical values


class Distribution(NamedTuple):
    """A summary of a numeric predictor's values. Each field has the shape (group,)."""

    mean: Floats  # of the logarithms, if the predictor is logged
    sd: Floats
    minimum: Floats
    maximum: Floats
    is_whole: Bools  # whether every value is a whole number

    def typical_values(self, is_logged: bool, with_ends: bool = False) -> Floats:
        """Return the mean and one SD to each side of it, as round numbers inside the range.

        The result has the shape (group, 3), or (group, 5) with the two ends of the range.
        """
        values = self.mean[:, None] + self.sd[:, None] * np.array([-1.0, 0.0, 1.0])
        if with_ends:
            ends = np.stack([self.minimum, self.maximum], axis=1)
            values = np.insert(values, [0, 3], np.log(ends) if is_logged else ends, axis=1)
        spacing = self.sd[:, None]
        if is_logged:
            values = np.exp(values)
            spacing = values * np.minimum(spacing, 1)

        last_digit = 10 ** np.floor(np.log10(spacing / 2))
        last_digit = np.where(self.is_whole[:, None], np.maximum(last_digit, 1), last_digit)
        round_values = np.round(values / last_digit) * last_digit
        values = np.where(spacing > 0, round_values, values)
        in_range: Floats = np.clip(values, self.minimum[:, None], self.maximum[:, None])
        return np.sort(np.nan_to_num(in_range), axis=1)


class DistributionAccumulator:
    """Summarises the numeric predictors during the residual pass."""

    def __init__(self, fit: Fit, predictors: Sequence[Predictor]) -> None:
        self._predictors = [predictor for predictor in predictors if not predictor.levels]
        self.measure = partial(_measure_block, fit.design, self._predictors)
        self._moments = ColumnMoments.empty(fit.frame.n_groups, len(self._predictors))
        self._n_fractional = np.zeros(self._moments.mean.shape)

    def add(self, part: "_BlockSummary") -> None:
        self._moments.add(part.groups, part.moments)
        self._n_fractional[part.groups] += part.n_fractional

    def by_name(self) -> dict[str, Distribution]:
        """Return the distribution of each numeric predictor."""
        moments = self._moments
        sds = np.sqrt(moments.squares / np.maximum(moments.weight - 1, 1))
        distributions = {}
        for index, predictor in enumerate(self._predictors):
            distributions[predictor.name] = Distribution(
                mean=moments.mean[:, index],
                sd=sds[:, index],
                minimum=moments.minimum[:, index],
                maximum=moments.maximum[:, index],
                is_whole=self._n_fractional[:, index] == 0,
            )
        return distributions


class _BlockSummary(NamedTuple):
    """The moments of the predictors in one block, and how many values are not integers."""

    groups: Ints
    moments: ColumnMoments
    n_fractional: Floats  # (segment, predictor)


def _measure_block(
    design: Design, predictors: Sequence[Predictor], residuals: Residuals
) -> _BlockSummary:
    rows = residuals.rows
    segments = rows.segments
    scope = RowScope(rows, design.comparisons, design.learned)
    values = np.empty((len(predictors), rows.size))
    for index, predictor in enumerate(predictors):
        if predictor.is_expression:
            values[index] = to_double(scope.columns_of(predictor.variables[0])[0])
        else:
            values[index] = rows.values(predictor.name)

    is_fractional = np.abs(values - np.rint(values)) > 0
    n_fractional = np.add.reduceat(is_fractional, segments.starts, axis=1).T
    is_logged = np.array([predictor.is_logged for predictor in predictors], dtype=bool)
    originals = values[is_logged]
    values[is_logged] = np.log(originals)
    moments = ColumnMoments.of(values, segments)

    # The range is always that of the values themselves.
    moments.minimum[:, is_logged] = np.fmin.reduceat(originals, segments.starts, axis=1).T
    moments.maximum[:, is_logged] = np.fmax.reduceat(originals, segments.starts, axis=1).T
    return _BlockSummary(segments.ids, moments, n_fractional)
