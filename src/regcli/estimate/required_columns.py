"""Which columns some formulas and options need, and in what form."""

import re
from collections.abc import Iterable, Sequence
from functools import partial

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons, bind, is_text, split_names
from regcli.errors import DataError, UsageError, quoted
from regcli.formula.expressions import evaluate, is_condition, require_arithmetic
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import Node
from regcli.formula.tokens import clean_name
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import to_double
from regcli.sources.header import Header
from regcli.sources.keys import key_codes
from regcli.sources.keys.levels import Levels
from regcli.sources.table import Block, Table


class RequiredColumns:
    def __init__(self) -> None:
        self.values: dict[str, Node | None] = {}  # each with a place where it is named
        self.keys: dict[str, Node | None] = {}
        self._expressions: list[Node] = []
        self._variables: list[Variable] = []

    def add_expression(self, node: Node | None) -> None:
        if node is not None:
            self._expressions.append(node)
            for found, names in zip((self.values, self.keys), split_names(node), strict=True):
                found.update({name.value: name for name in names})

    def add_variables(self, variables: Iterable[Variable]) -> None:
        for variable in variables:
            self._variables.append(variable)
            if variable.column is None:
                self.add_expression(variable.inner)
            else:
                (self.keys if variable.factor else self.values)[variable.column] = variable.inner

    def add_keys(self, names: Iterable[str]) -> None:
        self.keys = dict.fromkeys(names) | self.keys

    def __or__(self, other: "RequiredColumns") -> "RequiredColumns":
        both = RequiredColumns()
        both.values, both.keys = self.values | other.values, self.keys | other.keys
        both._expressions = self._expressions + other._expressions
        both._variables = self._variables + other._variables
        return both

    @property
    def names(self) -> list[str]:
        return list(self.values | self.keys)

    def require_in(self, header: Header, saved: bool = False) -> None:
        """A column that a `saved` model names, and the user did not, is the data's fault."""
        for name, node in (self.values | self.keys).items():
            try:
                header.position(name, node.span if node else None)
            except UsageError as error:
                if saved:
                    raise DataError(
                        f"{error.message}, which the model needs", hint=error.hint
                    ) from None
                if node and re.search(r"=\s*$", node.span.text[: node.span.start]):
                    error.hint = f"{error.hint} A label goes in quotes: {quoted(name)}."
                raise

    def bind(self, table: Table) -> LabelComparisons:
        """Also gives the table a key for each factor that is an expression."""
        comparisons = bind(table, self._expressions)
        for variable in self._variables:
            if variable.factor and variable.column is None and variable.key not in table.levels:
                require_arithmetic(variable.inner)
                numbers = partial(_factor_values, variable.inner, comparisons)
                values = key_codes.index_numbers(table, variable.key, numbers)
                truths = ["TRUE" if value else "FALSE" for value in values[:2]]
                table.levels[variable.key] = Levels(
                    truths if is_condition(variable.inner) else values
                )
        return comparisons

    def gaps(self, table: Table) -> tuple[tuple[str, ...], tuple[str, ...]]:
        """The numbers and the keys in which a row may have a gap."""
        text = [name for name in self.values if table.columns[name].kind == "text"]
        numbers = [n for n in self.values if n not in text and not table.columns[n].complete]
        made = [v.key for v in self._variables if v.factor and v.column is None]
        labelled = [name for name in self.keys if name not in self.values]
        return tuple(numbers), tuple(dict.fromkeys([*text, *labelled, *made]))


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


def factor_key(table: Table, variable: Variable) -> str | None:
    """The key of a variable's codes, or None if it is numeric."""
    if variable.factor:
        return variable.column or variable.key
    return variable.column if variable.column and is_text(table, variable.inner.bare) else None


def require_numeric_response(table: Table, response: Variable) -> None:
    if factor_key(table, response) and response.column:
        example = quoted(table.levels[response.column].labels([0])[0])
        raise DataError(
            f"the response {response.label} holds text, such as {example}",
            hint=f"It must be numeric. For a 0/1 outcome write I({response.key} == {example}).",
        )


def require_condition(table: Table, where: Node | None) -> None:
    """`--where x` on a numeric column is more likely a slip than a test for zero."""
    if where is not None and not is_condition(where):
        column = table.columns.get(where.bare.value) if where.bare.kind == "name" else None
        if column is None or column.kind != "boolean":
            hint = "Compare something, as in --where \"x > 0 & group != 'a'\"."
            raise UsageError("--where takes a condition", span=where.span, hint=hint)


def _factor_values(node: Node, comparisons: LabelComparisons, block: Block) -> Floats:
    return np.broadcast_to(to_double(evaluate(node, ColumnScope(block, comparisons))), block.size)
