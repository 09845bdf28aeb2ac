"""Evaluate the expressions of --get and --assert, which refer to a fit's results and columns.

An expression is arithmetic on *operands*. An operand is the name of a statistic, such as
`r_squared`, or a call that looks something up, such as `coef(x)`, `mean(x)` or `baseline(nobs)`.
Every value is an array with an entry for each group of --by.
"""

import time
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.comparisons import require_quoted_date
from regcli.design.design import Design
from regcli.design.naming import coefficient_index, term_index
from regcli.design.row_filter import RowFilter
from regcli.errors import Span, UsageError, quoted, suggestion
from regcli.formula.expressions import (
    COMPARISONS,
    Scope,
    evaluate_in_doubles,
    require_arithmetic,
)
from regcli.formula.parser import parse_expression
from regcli.formula.restrictions import TermIndex
from regcli.formula.syntax import Node
from regcli.hints import Alternatives, Flag, Message
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Floats, to_python_numbers
from regcli.persist.schema import COLUMN_STATISTICS
from regcli.results import Record, Results
from regcli.sources.cells import dates
from regcli.sources.levels import number_label
from regcli.sources.table import Table

# Each function of a coefficient, and the column of the coefficient table that it reads.
_COEFFICIENT_FUNCTIONS = {
    "coef": "estimate",
    "se": "std_error",
    "t": "statistic",
    "p": "p_value",
    "conf_low": "conf_low",
    "conf_high": "conf_high",
}
_MARGINAL_FUNCTIONS = ("at", "slope")
_FIT_FUNCTIONS = (*_COEFFICIENT_FUNCTIONS, "vif", *_MARGINAL_FUNCTIONS)
_LOOKUP_FUNCTIONS = (*_FIT_FUNCTIONS, *COLUMN_STATISTICS, "duplicates", "today", "baseline")
_DATE_STATISTICS = ("mean", "min", "max")  # Those of a column of dates are dates themselves.

_TEXT_NAMES = ("formula", "response", "covariance")
_NAMES = (
    *glossary.SUMMARY_STATISTICS,
    *glossary.OPTIONAL_STATISTICS,
    *glossary.DIAGNOSTIC_STATISTICS,
    "level",
    "schema",
    *_TEXT_NAMES,
)


class Query:
    """A parsed expression. Its names and functions are checked before any data is read."""

    def __init__(self, text: str) -> None:
        self.text = text.strip()
        self.node = parse_expression(text)
        distinct_operands = {operand.label: operand for operand in _find_operands(self.node)}
        self._operands = list(distinct_operands.values())
        _validate(self.node)

    @property
    def needs_diagnosis(self) -> bool:
        """Whether the expression uses a result of --diagnose."""
        return any(
            operand.is_call("vif") or operand.value in glossary.DIAGNOSTIC_STATISTICS
            for operand in self._operands
        )

    @property
    def needs_cv(self) -> bool:
        """Whether the expression uses a result of --cv."""
        return any(operand.value.startswith("cv_") for operand in self._operands)

    @property
    def needs_fit(self) -> bool:
        """Whether the expression uses anything but the columns' statistics and the baseline."""
        return any(
            operand.kind == "name" or operand.is_call(*_FIT_FUNCTIONS) for operand in self._operands
        )

    @property
    def columns(self) -> list[str]:
        """The columns whose statistics the expression uses."""
        calls = [operand for operand in self._operands if operand.is_call(*COLUMN_STATISTICS)]
        return [call.args[0].value for call in calls]

    @property
    def key_columns(self) -> list[str]:
        """The columns in which the expression counts duplicates."""
        calls = [operand for operand in self._operands if operand.is_call("duplicates")]
        return [name.value for call in calls for name in call.args]

    def call_of(self, *functions: str) -> Node | None:
        """Return the first operand that calls one of some functions."""
        return next((operand for operand in self._operands if operand.is_call(*functions)), None)

    def dates(self, scope: "QueryScope") -> dict[str, float]:
        """Return the operands that are dates by their labels, with the seconds in their units."""
        units = {operand.label: scope.seconds_per_unit(operand) for operand in self._operands}
        return {label: seconds for label, seconds in units.items() if seconds}

    def reject_baseline_calls(self) -> None:
        """Raise a `UsageError` if the expression calls `baseline()`."""
        for operand in self._operands:
            if operand.is_call("baseline"):
                command = Alternatives("`regress check --baseline`", "check() with baseline=")
                raise UsageError(
                    Message("baseline() can be used only in {}.", command), span=operand.span
                )

    def values_as_text(self, results: Results, fit: Fit) -> list[str | None]:
        """Return each group's value at full precision, or None where it is undefined, for --get."""
        if _is_text_name(self.node):
            text = str(results.heading[self.node.value])
            return [None if failed else text for failed in results.failed.tolist()]

        values = QueryValues.of_fit(results, fit)
        values = values.with_columns([self], fit.frame.table, fit.frame.row_filter)
        by_group, _ = self.evaluate(QueryScope(values))
        numbers = to_python_numbers(np.where(results.failed, np.nan, by_group))
        return [None if number is None else number_label(number) for number in numbers]

    @np.errstate(all="ignore")
    def evaluate(self, scope: "QueryScope") -> tuple[Floats, dict[str, Floats]]:
        """Return the expression's value in each group, and its numeric operands by their labels.

        The value is NaN if any operand is undefined, even one that the result does not depend on.
        """
        operands = {
            operand.label: scope.evaluate_by_group(operand)
            for operand in self._operands
            if not _is_text_name(operand)
        }
        value = scope.evaluate_by_group(_with_dates_in_days(self.node, scope))
        is_defined = np.isfinite(value)
        for operand_values in operands.values():
            is_defined &= np.isfinite(operand_values)
        return np.where(is_defined, value, np.nan), operands


class QueryValues(NamedTuple):
    """What an expression can refer to, in a fit or in a saved model, for each group."""

    n_groups: int
    heading: Record = {}  # the formula, the response, the kind of covariance and the level
    statistics: Mapping[str, Floats] = {}
    design: Design | None = None
    # By function: (group, coefficient), or for vif (group, term).
    term_statistics: Mapping[str, Floats] = {}
    column_statistics: Mapping[str, Mapping[str, Floats]] = {}  # by column and function
    fit: Fit | None = None  # for marginal effects, and for expressions of the coefficients
    duplicates: Mapping[str, Floats] = {}  # by the label of a call of duplicates()
    column_kinds: Mapping[str, str] = {}

    def with_columns(
        self, queries: Sequence[Query], table: Table, row_filter: RowFilter
    ) -> "QueryValues":
        """Add what some expressions ask about the columns, in the groups of a row filter."""
        from regcli.persist.profiling import count_duplicates, measure_column_statistics

        statistics = {}
        if names := list(dict.fromkeys(name for query in queries for name in query.columns)):
            statistics = measure_column_statistics(table, row_filter, row_filter.groups, names)
        duplicates = {}
        for query in queries:
            for call in _find_operands(query.node):
                if call.is_call("duplicates"):
                    keys = [name.value for name in call.args]
                    duplicates[call.label] = count_duplicates(table, row_filter, keys)
        kinds = {name: column.kind for name, column in table.columns.items()}
        return self._replace(
            column_statistics=statistics, duplicates=duplicates, column_kinds=kinds
        )

    @classmethod
    def of_fit(cls, results: Results, fit: Fit) -> "QueryValues":
        """Collect the results of a fit. The columns' statistics are left out: they take a pass."""
        coefficient_table = results.tables["coefficients"].columns
        term_statistics = {
            function: np.asarray(coefficient_table[column])
            for function, column in _COEFFICIENT_FUNCTIONS.items()
        }
        if "vif" in results.tables:
            term_statistics["vif"] = np.asarray(results.tables["vif"].columns["gvif"])
        return cls(
            n_groups=len(results.failed),
            heading=results.heading,
            statistics=results.statistics,
            design=fit.design,
            term_statistics=term_statistics,
            fit=fit,
        )


class QueryScope(Scope):
    """Supplies the operands while an expression is evaluated."""

    def __init__(self, values: QueryValues, baseline: QueryValues | None = None) -> None:
        self._values = values
        self._baseline = baseline
        # An operand is evaluated more than once, and its inference may take a pass over the data.
        self._inference_cache: dict[Span, dict[str, Floats]] = {}

    def evaluate_by_group(self, node: Node) -> Floats:
        """Return the value of an expression in each group."""
        return np.broadcast_to(evaluate_in_doubles(node, self), self._values.n_groups)

    def lookup(self, node: Node) -> Floats | None:
        """Return the value of an operand, or None if the node is not one."""
        if node.is_call("baseline") and self._baseline:
            return QueryScope(self._baseline).evaluate_by_group(node.args[0])
        if node.is_call(*COLUMN_STATISTICS):
            return self._column_statistic(node)
        if node.is_call("duplicates"):
            return self._values.duplicates.get(node.label, np.asarray(np.nan))
        if node.is_call("today"):
            return np.asarray(time.time() // dates.DAY_SECONDS)
        if node.is_call(*_MARGINAL_FUNCTIONS):
            return self._inference(node)["estimate"]
        if node.is_call(*_COEFFICIENT_FUNCTIONS) and self._coefficients.find(node.args[0]) is None:
            # The argument is not a single coefficient, so it must be an expression of them.
            return self._inference(node.args[0])[_COEFFICIENT_FUNCTIONS[node.value]]
        if node.is_call(*_FIT_FUNCTIONS) and self._values.design:
            return self._term_statistic(node, self._values.design)
        if node.kind == "name":
            return self._named_statistic(node)
        return None

    def seconds_per_unit(self, operand: Node) -> float | None:
        """Return the length of an operand's unit if it is a date or a time, and otherwise None."""
        if operand.is_call("baseline"):
            return self.seconds_per_unit(operand.args[0])
        if operand.is_call("today"):
            return dates.DAY_SECONDS
        if operand.is_call(*_DATE_STATISTICS):
            return dates.UNIT_SECONDS.get(self._values.column_kinds.get(operand.args[0].value, ""))
        return None

    def compare(self, mark: str, left: Node, right: Node) -> Floats | None:
        """Compare two texts, as in `covariance == 'hc1'`. Return None unless both are text."""
        texts: list[str | None] = []
        for side in (left, right):
            if side.kind == "text":
                texts.append(side.value)
            elif _is_text_name(side):
                texts.append(self._values.heading.get(side.value))
            else:
                return None
        return np.asarray(float(COMPARISONS[mark](*texts)))

    @cached_property
    def _coefficients(self) -> TermIndex:
        assert self._values.design is not None
        return coefficient_index(self._values.design)

    def _named_statistic(self, name: Node) -> Floats:
        if _is_text_name(name):
            raise UsageError(
                f"{name.value} is text, so it can only be compared with text in quotes.",
                span=name.span,
            )
        if name.value in self._values.statistics:
            return self._values.statistics[name.value]
        constants = {"level": self._values.heading["level"], "schema": glossary.SCHEMA}
        return np.asarray(constants.get(name.value, np.nan), np.float64)

    def _term_statistic(self, call: Node, design: Design) -> Floats:
        """Look up a call such as `se(x)`. It is undefined for `vif()` in a saved model."""
        index = term_index(design) if call.value == "vif" else self._coefficients
        position = index.require(call.args[0])
        if call.value not in self._values.term_statistics:
            return np.asarray(np.nan)
        return self._values.term_statistics[call.value][:, position]

    def _column_statistic(self, call: Node) -> Floats:
        """Look up a call such as `mean(x)`. It is undefined if a saved model does not hold it."""
        name = call.args[0].value
        statistics = self._statistics_of_column(name)
        if list(statistics) == ["gaps"] and call.value != "gaps":
            raise UsageError(
                f"{name} is a categorical column, so it has no {call.value}().",
                span=call.span,
                hint="Only gaps(), the share of missing values, applies to a categorical column.",
            )
        return statistics.get(call.value, np.asarray(np.nan))

    def _statistics_of_column(self, name: str) -> Mapping[str, Floats]:
        """Find a column by its exact name, or else by its name in another letter case."""
        columns = self._values.column_statistics
        if name in columns:
            return columns[name]
        for other_name, statistics in columns.items():
            if other_name.casefold() == name.casefold():
                return statistics
        return {}

    def _inference(self, node: Node) -> dict[str, Floats]:
        """Return an expression's estimate, standard error and so on, as --estimate does."""
        from regcli.margins.averaging import Averager
        from regcli.margins.marginal_effects import linearised

        if self._values.fit is None:
            raise self._coefficients.unknown_name_error(node)
        if node.span not in self._inference_cache:
            averager = Averager(self._values.fit)
            table = averager.inference(linearised(averager, [node]))
            self._inference_cache[node.span] = {name: table[name][:, 0] for name in table}
        return self._inference_cache[node.span]


def _with_dates_in_days(node: Node, scope: QueryScope) -> Node:
    """Rewrite each comparison that has today() or a date in quotes, so that it counts in days.

    A column of times otherwise counts in seconds, and `today() - 1` would be a second ago.
    """
    if node.is_call(*_LOOKUP_FUNCTIONS):
        return node
    if node.kind != "compare":
        return node._replace(args=tuple(_with_dates_in_days(part, scope) for part in node.args))

    operands = list(_find_operands(node))
    if any(scope.seconds_per_unit(side.unwrapped) for side in node.args):
        for side in node.args:
            require_quoted_date(side)
    has_text = any(part.kind == "text" for part in _with_lookups_blanked(node).walk())
    has_today = any(operand.is_call("today") for operand in operands)
    if any(map(_is_text_name, operands)) or not (has_text or has_today):
        return node
    for operand in operands:
        if operand.is_call(*_DATE_STATISTICS) and not scope.seconds_per_unit(operand):
            name = operand.args[0].value
            message = f"{name} does not contain dates, so it cannot be compared with a date."
            hint = Message("If it does, say so with {}.", Flag("--as", f"{name}=date"))
            raise UsageError(message, span=operand.span, hint=hint)
    if not any(map(scope.seconds_per_unit, operands)):
        return node
    return _in_days(node, scope)


def _in_days(node: Node, scope: QueryScope) -> Node:
    if node.kind == "text":
        try:
            moment = datetime.fromisoformat(node.value.strip())
        except ValueError:
            message = f"{quoted(node.value)} is not a date."
            hint = "Write a date as '2024-01-31', or a time as '2024-01-31 18:00'."
            raise UsageError(message, span=node.span, hint=hint) from None
        seconds = moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        return Node("number", node.span, repr(seconds / dates.DAY_SECONDS))
    if not node.is_call(*_LOOKUP_FUNCTIONS):
        return node._replace(args=tuple(_in_days(part, scope) for part in node.args))
    if scope.seconds_per_unit(node) != 1:
        return node
    day = Node("number", node.span, str(dates.DAY_SECONDS))
    return Node("product", node.span, args=(node, day), operators=("/",))


def _is_text_name(node: Node) -> bool:
    return node.kind == "name" and node.value in _TEXT_NAMES


def _find_operands(node: Node) -> Iterator[Node]:
    """Yield the names and lookups of an expression, without looking inside the lookups."""
    if node.kind == "name" or node.is_call(*_LOOKUP_FUNCTIONS):
        yield node
    else:
        for argument in node.args:
            yield from _find_operands(argument)


def _validate(node: Node, inside_baseline: bool = False) -> None:
    """Raise a `UsageError` for an unknown name or function, or a wrong kind of argument."""
    require_arithmetic(_with_lookups_blanked(node), _LOOKUP_FUNCTIONS)
    for operand in _find_operands(node):
        if operand.kind == "name" and operand.value not in _NAMES:
            raise _unknown_name_error(operand)
        if operand.is_call(*COLUMN_STATISTICS) and operand.args[0].kind != "name":
            raise UsageError(f"{operand.value}() needs the name of a column.", span=operand.span)
        if operand.is_call("duplicates") and {name.kind for name in operand.args} != {"name"}:
            raise UsageError("duplicates() takes the names of columns.", span=operand.span)
        if operand.is_call("today") and operand.args:
            raise UsageError("today() takes no arguments.", span=operand.span)
        if operand.is_call("baseline"):
            if inside_baseline:
                raise UsageError("baseline() cannot be used inside baseline().", span=operand.span)
            _validate(operand.args[0], inside_baseline=True)


def _unknown_name_error(name: Node) -> UsageError:
    likely_name = glossary.ALIASES.get(name.value.lower(), name.value)
    hint = suggestion(likely_name, _NAMES, "names")
    hint += " For a coefficient, write coef(NAME). For the mean of a column, write mean(NAME)."
    return UsageError(
        f"There is no statistic named {quoted(name.value)}.", span=name.span, hint=hint
    )


def _with_lookups_blanked(node: Node) -> Node:
    """Replace the arguments of each lookup by zeros, so that the rest can be checked as arithmetic.

    What stands inside `coef()` is a term of the formula, which need not be valid arithmetic.
    """
    if node.is_call(*_MARGINAL_FUNCTIONS, "duplicates", "today"):
        return Node("number", node.span, "0")
    if node.is_call(*_LOOKUP_FUNCTIONS):
        arguments = [Node("number", argument.span, "0") for argument in node.args]
    else:
        arguments = [_with_lookups_blanked(argument) for argument in node.args]
    return node._replace(args=tuple(arguments))
