"""The columns that a formula or an option names, and the form in which each one is needed.

The `required_*` functions describe one part of a request each, and `|` combines their results.
The names are as the user wrote them. A `ColumnPlan` matches them with the input.
"""

import re
from collections.abc import Container, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import (
    ColumnScope,
    LabelComparisons,
    label_comparisons,
    split_names,
    unknown_labels,
)
from regcli.design.row_filter import MissingValueRule
from regcli.errors import MissingColumnError, Span, UsageError
from regcli.formula.expressions import (
    evaluate_in_doubles,
    handles_missing_values,
    is_condition,
    require_arithmetic,
)
from regcli.formula.syntax import Node, quote_text
from regcli.formula.terms import Formula, Variable
from regcli.formula.transforms import transform_of
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions
from regcli.sources.header import Header
from regcli.sources.level_codes import index_numbers
from regcli.sources.levels import Levels
from regcli.sources.table import Block, Table

# Column names, each with a node that names it, if there is one for an error to point at.
_Mentions = dict[str, Node | None]

# The text before a name that may be an unquoted label, as in `g == east` or `g %in% c(east)`.
_BEFORE_A_LABEL = r"(=|%in%\s*c\([^)]*)\s*$"


class RequiredColumns(NamedTuple):
    """The columns that some expressions need. `a | b` requires everything that either one does."""

    values: _Mentions = {}  # needed as numbers, or as labels if they hold text
    categorical: _Mentions = {}  # needed as labels, whatever they hold
    expressions: tuple[Node, ...] = ()
    computed_factors: tuple[Variable, ...] = ()  # such as C(x > 5)
    # Expressions that may be defined although a column is missing, such as ifelse(is.na(x), 0, x).
    missing_value_handlers: tuple[Node, ...] = ()
    may_be_missing: frozenset[str] = frozenset()  # the columns that only those expressions use

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        if not any(other):
            return self
        if not any(self):
            return other
        may_be_missing = self.may_be_missing | other.may_be_missing
        if may_be_missing:
            may_be_missing -= self.essential | other.essential
        return RequiredColumns(
            values=self.values | other.values,
            categorical=self.categorical | other.categorical,
            expressions=self.expressions + other.expressions,
            computed_factors=self.computed_factors + other.computed_factors,
            missing_value_handlers=self.missing_value_handlers + other.missing_value_handlers,
            may_be_missing=may_be_missing,
        )

    @property
    def names(self) -> list[str]:
        """Return the name of every column, once."""
        return list(self.values | self.categorical)

    @property
    def essential(self) -> set[str]:
        """Return the columns in which a missing value always drops the row."""
        return {*self.values, *self.categorical} - self.may_be_missing

    def includes(self, other: "RequiredColumns") -> bool:
        """Return whether these requirements have every column of `other`, in the same form."""
        has_values = self.values.keys() >= other.values.keys()
        return has_values and self.categorical.keys() >= other.categorical.keys()

    def without(self, names: Container[str]) -> "RequiredColumns":
        """Return these requirements without the values of some columns."""
        values = {name: node for name, node in self.values.items() if name not in names}
        handlers = [
            handler
            for handler in self.missing_value_handlers
            if not any(node.value in names for node in handler.names())
        ]
        return self._replace(values=values, missing_value_handlers=tuple(handlers))

    def require_in(
        self, header: Header, by_saved_model: bool = False, exempt: Container[str] = ()
    ) -> None:
        """Raise an error for the first column that the header lacks, unless it is `exempt`.

        A column that the user named is a usage error. One that a saved model needs is a data error.
        """
        for name, node in (self.values | self.categorical).items():
            if name in exempt:
                continue
            try:
                header.position(name, node.span if node else None)
            except UsageError as error:
                if by_saved_model:
                    message = error.message.removesuffix(".") + ", which the model needs."
                    raise MissingColumnError(message, column=name, hint=error.hint) from None
                if node:
                    _suggest_quotes(error, name, node.span)
                raise

    def attach_to(self, table: Table) -> LabelComparisons:
        """Prepare a table for the expressions, and return their comparisons of labels.

        The table gains the levels of each computed factor, and a note for each label that is
        compared with a column in which it never occurs.
        """
        comparisons = label_comparisons(table, self.expressions)
        for message in unknown_labels(table, self.expressions):
            table.notes.append(("unknown-label", message))
        for factor in self.computed_factors:
            if factor.key not in table.levels:
                _add_computed_factor(table, factor, comparisons)
        return comparisons

    def missing_value_rules(self, table: Table) -> tuple[MissingValueRule, ...]:
        """Return the rules by which missing values in these columns drop rows of a table."""
        text = [name for name in self.values if table.columns[name].kind == "text"]
        numeric = [
            name for name in self.values if name not in text and not table.columns[name].complete
        ]
        only_categorical = [name for name in self.categorical if name not in self.values]
        computed = [factor.key for factor in self.computed_factors]
        categorical = [
            name
            for name in dict.fromkeys([*text, *only_categorical, *computed])
            if name not in table.complete_codes
        ]

        def rule_for(names: Container[str], handler: Node | None) -> MissingValueRule:
            return MissingValueRule(
                tuple(name for name in numeric if name in names),
                tuple(name for name in categorical if name in names),
                unless_defined=handler,
            )

        rules = [rule_for({*numeric, *categorical} - self.may_be_missing, None)]
        for handler in self.missing_value_handlers:
            handled = {node.value for node in handler.names()}
            rules.append(rule_for(handled & self.may_be_missing, handler))
        return tuple(rule for rule in rules if rule.numeric or rule.categorical)


def required_by(formulas: Sequence[Formula], fitting: bool = True) -> RequiredColumns:
    """Return the columns that some formulas need.

    The response and the instruments are needed only for `fitting`, and not to predict.
    """
    required = RequiredColumns()
    for formula in formulas:
        variables = formula.variables
        if fitting:
            variables = [formula.response, *variables, *formula.first_stage.variables]
        by_key = {variable.key: variable for variable in variables}
        fixed_effects = [name for effect in formula.fixed_effects for name in effect]
        required = required_as_categorical(fixed_effects) | required
        required |= required_by_variables(by_key.values())
    return required


def required_by_variables(variables: Iterable[Variable]) -> RequiredColumns:
    """Return the columns that some variables of a formula need."""
    # Combining the variables with `|` would take quadratic time in a formula of many columns.
    values: _Mentions = {}
    categorical: _Mentions = {}
    essential: set[str] = set()
    expressions: list[Node] = []
    computed_factors: list[Variable] = []
    handlers: list[Node] = []
    for variable in variables:
        if variable.column is not None:
            mentions = categorical if variable.is_factor else values
            mentions[variable.column] = variable.expression
            essential.add(variable.column)
            continue
        required = required_by_expression(variable.expression)
        values |= required.values
        categorical |= required.categorical
        essential |= required.essential
        handlers += required.missing_value_handlers
        expressions.append(variable.expression)
        if variable.is_factor:
            computed_factors.append(variable)
    return RequiredColumns(
        values=values,
        categorical=categorical,
        expressions=tuple(expressions),
        computed_factors=tuple(computed_factors),
        missing_value_handlers=tuple(handlers),
        may_be_missing=frozenset(values | categorical) - essential,
    )


def required_by_expression(node: Node | None) -> RequiredColumns:
    """Return the columns that an expression needs. An absent expression needs none."""
    if node is None:
        return RequiredColumns()
    as_values, as_labels = split_names(node)
    handlers = tuple(_missing_value_handlers(node))
    handled_spans = {name.span for handler in handlers for name in handler.names()}
    essential = {name.value for name in node.names() if name.span not in handled_spans}
    return RequiredColumns(
        values={name.value: name for name in as_values},
        categorical={name.value: name for name in as_labels},
        expressions=(node,),
        missing_value_handlers=handlers,
        may_be_missing=frozenset(name.value for name in node.names()) - essential,
    )


def required_by_time(options: ModelOptions) -> RequiredColumns:
    """Return the columns of --time and --panel."""
    return RequiredColumns(
        values={options.time: None} if options.time else {},
        categorical={options.panel: None} if options.panel else {},
    )


def required_as_values(names: Iterable[str]) -> RequiredColumns:
    """Require some columns as numbers, or as labels if they hold text."""
    return RequiredColumns(values=dict.fromkeys(names))


def required_as_categorical(names: Iterable[str]) -> RequiredColumns:
    """Require some columns as labels, whatever they hold."""
    return RequiredColumns(categorical=dict.fromkeys(names))


def _missing_value_handlers(node: Node) -> Iterator[Node]:
    """Yield the largest parts of an expression that may be defined in spite of a missing value.

    No part includes a transform. A transform learns its constants from the rows in use, so it
    cannot also decide which rows are used.
    """
    if not handles_missing_values(node):
        return
    if not any(transform_of(part) for part in node.walk()):
        yield node
        return
    for argument in node.args:
        yield from _missing_value_handlers(argument)


def _suggest_quotes(error: UsageError, name: str, span: Span) -> None:
    """Extend the hint for an unknown column, if the name stands where a label could."""
    before = span.text[: span.start]
    if not re.search(_BEFORE_A_LABEL, before):
        return
    corrected = before + quote_text(name) + span.text[span.end :]
    suggestion = f'If {name} is a value and not a column, put it in quotes: "{corrected}"'
    error.guidance = error.guidance + "\n" + suggestion if error.guidance else suggestion


def _add_computed_factor(table: Table, factor: Variable, comparisons: LabelComparisons) -> None:
    """Give the table a categorical column for a factor such as C(x > 5)."""
    require_arithmetic(factor.expression)
    values_of_block = partial(_evaluate_block, factor.expression, comparisons)
    values = index_numbers(table, factor.key, values_of_block)
    if is_condition(factor.expression):
        table.levels[factor.key] = Levels(["TRUE" if value else "FALSE" for value in values[:2]])
    else:
        table.levels[factor.key] = Levels(values)


def _evaluate_block(node: Node, comparisons: LabelComparisons, block: Block) -> Floats:
    return np.broadcast_to(evaluate_in_doubles(node, ColumnScope(block, comparisons)), block.size)
