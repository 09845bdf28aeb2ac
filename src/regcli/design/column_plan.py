"""Which columns some formulas and options need, and in what form."""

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
from regcli.design.sample import MissingValueRule
from regcli.errors import DataError, UsageError
from regcli.formula.expressions import (
    evaluate,
    handles_missing_values,
    is_condition,
    require_arithmetic,
)
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node, clean_name, quote_text
from regcli.formula.terms import Formula, Variable
from regcli.formula.transforms import transform_of
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.options import ModelOptions
from regcli.sources.header import Header
from regcli.sources.level_codes import index_numbers
from regcli.sources.levels import Levels
from regcli.sources.table import Block, Table

Named = dict[str, Node | None]  # columns, each with a place where it is named


class RequiredColumns(NamedTuple):
    """`a | b` requires what either does."""

    values: Named = {}  # as numbers, or as labels if that is what they hold
    categorical: Named = {}  # as labels, whatever they hold
    expressions: tuple[Node, ...] = ()
    computed_factors: tuple[Variable, ...] = ()  # such as C(x > 5)
    handlers: tuple[Node, ...] = ()  # expressions that may have a value in spite of a gap
    optional: frozenset[str] = frozenset()  # the columns that only those use

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        optional = self.optional | other.optional
        return RequiredColumns(
            self.values | other.values,
            self.categorical | other.categorical,
            self.expressions + other.expressions,
            self.computed_factors + other.computed_factors,
            self.handlers + other.handlers,
            optional and optional - self.essential - other.essential,
        )

    @property
    def essential(self) -> set[str]:
        return {*self.values, *self.categorical} - self.optional

    @property
    def names(self) -> list[str]:
        return list(self.values | self.categorical)

    def without(self, names: Container[str]) -> "RequiredColumns":
        values = {name: own for name, own in self.values.items() if name not in names}
        handlers = (
            handler
            for handler in self.handlers
            if all(n.value not in names for n in handler.names())
        )
        return self._replace(values=values, handlers=tuple(handlers))

    def require_in(self, header: Header, saved: bool = False, but: Container[str] = ()) -> None:
        """A column that a `saved` model names, and the user did not, is the data's fault."""
        for name, node in (self.values | self.categorical).items():
            try:
                if name not in but:
                    header.position(name, node.span if node else None)
            except UsageError as error:
                if saved:
                    message = f"{error.message}, which the model needs"
                    raise DataError(message, hint=error.hint) from None
                if node and re.search(
                    r"(=|%in%\s*c\([^)]*)\s*$", node.span.text[: node.span.start]
                ):
                    text, start, end = node.span
                    meant = text[:start] + quote_text(name) + text[end:]
                    error.guidance = f'{error.guidance} A label goes in quotes: "{meant}".'
                raise

    def attach_to(self, table: Table) -> LabelComparisons:
        """Give the table a key for each computed factor, and a note for each unknown label."""
        comparisons = label_comparisons(table, self.expressions)
        table.notes += [
            ("unknown-label", message) for message in unknown_labels(table, self.expressions)
        ]
        for factor in self.computed_factors:
            if factor.key not in table.levels:
                require_arithmetic(factor.inner)
                numbers = partial(_factor_values, factor.inner, comparisons)
                values = index_numbers(table, factor.key, numbers)
                truths = ["TRUE" if value else "FALSE" for value in values[:2]]
                table.levels[factor.key] = Levels(truths if is_condition(factor.inner) else values)
        return comparisons

    def missing_value_rules(self, table: Table) -> tuple[MissingValueRule, ...]:
        """The numbers and the keys in which a row may have a gap."""
        text = [name for name in self.values if table.columns[name].kind == "text"]
        numbers = [n for n in self.values if n not in text and not table.columns[n].complete]
        labelled = [name for name in self.categorical if name not in self.values]
        computed = [factor.key for factor in self.computed_factors]
        keys = list(dict.fromkeys([*text, *labelled, *computed]))

        def among(names: Container[str], handler: Node | None) -> MissingValueRule:
            own = (tuple(name for name in each if name in names) for each in (numbers, keys))
            return MissingValueRule(next(own), next(own), handler)

        found = [among({*numbers, *keys} - self.optional, None)]
        found += [
            among({n.value for n in own.names()} & self.optional, own) for own in self.handlers
        ]
        return tuple(own for own in found if own.numbers or own.keys)


def required_by_expression(node: Node | None) -> RequiredColumns:
    if node is None:
        return RequiredColumns()
    values, keys = split_names(node)
    handlers = tuple(_handlers(node))
    handled = {name.span for handler in handlers for name in handler.names()}
    essential = {name.value for name in node.names() if name.span not in handled}
    return RequiredColumns(
        values={name.value: name for name in values},
        categorical={name.value: name for name in keys},
        expressions=(node,),
        handlers=handlers,
        optional=frozenset(name.value for name in node.names()) - essential,
    )


def required_as_categorical(names: Iterable[str]) -> RequiredColumns:
    return RequiredColumns(categorical=dict.fromkeys(names))


def required_by_time(options: ModelOptions) -> RequiredColumns:
    time, panel = (dict.fromkeys(filter(None, [own])) for own in (options.time, options.panel))
    return RequiredColumns(values=time, categorical=panel)


def required_by_variables(variables: Iterable[Variable]) -> RequiredColumns:
    values: Named = {}
    keys: Named = {}
    essential: set[str] = set()
    expressions, computed, handlers = [], [], list[Node]()
    for variable in variables:
        if variable.column is not None:
            (keys if variable.factor else values)[variable.column] = variable.inner
            essential.add(variable.column)
            continue
        own = required_by_expression(variable.inner)
        values |= own.values
        keys |= own.categorical
        essential |= own.essential
        handlers += own.handlers
        expressions.append(variable.inner)
        if variable.factor:
            computed.append(variable)
    optional = frozenset(values | keys) - essential
    return RequiredColumns(
        values, keys, tuple(expressions), tuple(computed), tuple(handlers), optional
    )


def required_by(formulas: Sequence[Formula], fitting: bool = True) -> RequiredColumns:
    """Only `fitting` needs the response and the instruments."""
    required = RequiredColumns()
    for formula in formulas:
        variables = formula.variables
        if fitting:
            variables = [formula.response, *variables, *formula.first_stage.variables]
        effects = required_as_categorical(name for effect in formula.effects for name in effect)
        required = (
            effects | required | required_by_variables({v.key: v for v in variables}.values())
        )
    return required


def parse_option(text: str | None, constant_pi: bool) -> Node | None:
    """The expression of --where or --weights."""
    if text is None:
        return None
    node = parse_expression(text, constant_pi)
    require_arithmetic(node)
    return node


def column_names(names: Sequence[str]) -> tuple[str, ...]:
    """Options take names verbatim, but backticks out of habit do no harm."""
    return tuple(clean_name(name[1:-1] if name[:1] == name[-1:] == "`" else name) for name in names)


def _handlers(node: Node) -> Iterator[Node]:
    """A transform learns from the rows used, so it can have no say in which those are."""
    if not handles_missing_values(node):
        return
    if any(map(transform_of, node.walk())):
        yield from (handler for arg in node.args for handler in _handlers(arg))
    else:
        yield node


def _factor_values(node: Node, comparisons: LabelComparisons, block: Block) -> Floats:
    return np.broadcast_to(to_double(evaluate(node, ColumnScope(block, comparisons))), block.size)
