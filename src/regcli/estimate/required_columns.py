"""Which columns some formulas and options need, and in what form."""

import re
from collections.abc import Container, Iterable, Sequence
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
from regcli.errors import DataError, UsageError, quoted
from regcli.formula.expressions import evaluate, is_condition, require_arithmetic
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula
from regcli.formula.tokens import clean_name
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.sources.header import Header
from regcli.sources.keys import key_codes
from regcli.sources.keys.levels import Levels
from regcli.sources.table import Block, Table

Named = dict[str, Node | None]  # columns, each with a place where it is named


class RequiredColumns(NamedTuple):
    """`a | b` requires what either does."""

    values: Named = {}  # as numbers, or as labels if that is what they hold
    keys: Named = {}  # as labels, whatever they hold
    expressions: tuple[Node, ...] = ()
    computed_factors: tuple[Variable, ...] = ()  # such as C(x > 5)

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        return RequiredColumns(
            self.values | other.values,
            self.keys | other.keys,
            self.expressions + other.expressions,
            self.computed_factors + other.computed_factors,
        )

    @property
    def names(self) -> list[str]:
        return list(self.values | self.keys)

    def without(self, names: Container[str]) -> "RequiredColumns":
        return self._replace(values={n: own for n, own in self.values.items() if n not in names})

    def require_in(self, header: Header, saved: bool = False, but: Container[str] = ()) -> None:
        """A column that a `saved` model names, and the user did not, is the data's fault."""
        for name, node in (self.values | self.keys).items():
            try:
                if name not in but:
                    header.position(name, node.span if node else None)
            except UsageError as error:
                if saved:
                    message = f"{error.message}, which the model needs"
                    raise DataError(message, hint=error.hint) from None
                if node and re.search(r"=\s*$", node.span.text[: node.span.start]):
                    error.guidance = f"{error.guidance} A label goes in quotes: {quoted(name)}."
                raise

    def attach_to(self, table: Table) -> LabelComparisons:
        """Give the table a key for each computed factor, and a note for each unknown label."""
        comparisons = label_comparisons(table, self.expressions)
        table.notes += [("unknown-label", own) for own in unknown_labels(table, self.expressions)]
        for factor in self.computed_factors:
            if factor.key not in table.levels:
                require_arithmetic(factor.inner)
                numbers = partial(_factor_values, factor.inner, comparisons)
                values = key_codes.index_numbers(table, factor.key, numbers)
                truths = ["TRUE" if value else "FALSE" for value in values[:2]]
                table.levels[factor.key] = Levels(truths if is_condition(factor.inner) else values)
        return comparisons

    def gaps(self, table: Table) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The numbers and the keys in which a row may have a gap."""
        text = [name for name in self.values if table.columns[name].kind == "text"]
        numbers = [n for n in self.values if n not in text and not table.columns[n].complete]
        labelled = [name for name in self.keys if name not in self.values]
        computed = [factor.key for factor in self.computed_factors]
        return tuple(numbers), tuple(dict.fromkeys([*text, *labelled, *computed]))


def required_by_expression(node: Node | None) -> RequiredColumns:
    if node is None:
        return RequiredColumns()
    values, keys = split_names(node)
    return RequiredColumns({n.value: n for n in values}, {n.value: n for n in keys}, (node,))


def required_as_keys(names: Iterable[str]) -> RequiredColumns:
    return RequiredColumns(keys=dict.fromkeys(names))


def required_by_variables(variables: Iterable[Variable]) -> RequiredColumns:
    values: Named = {}
    keys: Named = {}
    expressions, computed = [], []
    for variable in variables:
        if variable.column is not None:
            (keys if variable.factor else values)[variable.column] = variable.inner
            continue
        own = required_by_expression(variable.inner)
        values |= own.values
        keys |= own.keys
        expressions.append(variable.inner)
        if variable.factor:
            computed.append(variable)
    return RequiredColumns(values, keys, tuple(expressions), tuple(computed))


def required_by(formulas: Sequence[Formula], response: bool = True) -> RequiredColumns:
    required = RequiredColumns()
    for formula in formulas:
        variables = [formula.response, *formula.variables] if response else formula.variables
        effects = required_as_keys(name for effect in formula.effects for name in effect)
        required = effects | required | required_by_variables(variables)
    return required


def parse_option(text: str | None) -> Node | None:
    """The expression of --where or --weights."""
    if text is None:
        return None
    node = parse_expression(text)
    require_arithmetic(node)
    return node


def column_names(names: Sequence[str]) -> tuple[str, ...]:
    """Options take names verbatim, but backticks out of habit do no harm."""
    return tuple(clean_name(name[1:-1] if name[:1] == name[-1:] == "`" else name) for name in names)


def _factor_values(node: Node, comparisons: LabelComparisons, block: Block) -> Floats:
    return np.broadcast_to(to_double(evaluate(node, ColumnScope(block, comparisons))), block.size)
