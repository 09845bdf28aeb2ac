"""Tell the conditions of --where that choose a period from those that choose kinds of rows.

A condition such as `day < '2024-06-01'` selects the history of a baseline. No later batch can meet
it, so a check does not apply it. A condition such as `weekday(day) <= 5` recurs, and is applied.
"""

from collections.abc import Collection, Mapping
from typing import Protocol

from regcli.formula.syntax import Node
from regcli.options import ModelOptions
from regcli.sources.cells.dates import UNITS
from regcli.sources.header import fold_name

_PERIOD_FUNCTIONS = ("year(", "month(")


class _Typed(Protocol):
    """A column of a table or of a saved model. Only its kind matters here."""

    @property
    def kind(self) -> str: ...


def period_columns(options: ModelOptions, *columns: Mapping[str, _Typed]) -> set[str]:
    """Return the columns that advance with every batch: dates, and those of --batch and --time."""
    names = {name for name in (options.batch, options.time) if name}
    folded = set(map(fold_name, names))
    for by_name in columns:
        for name, column in by_name.items():
            is_period = column.kind in UNITS or name.startswith(_PERIOD_FUNCTIONS)
            if is_period or fold_name(name) in folded:
                names.add(name)
    return names


def split_condition(where: Node | None, names: Collection[str]) -> tuple[str | None, str | None]:
    """Split a condition into the part that uses some columns, and the rest. Either may be None."""
    if where is None:
        return None, None
    with_names = []
    others = []
    for part in _conjuncts(where):
        if any(name.value in names for name in part.names()):
            with_names.append(part.span.excerpt)
        else:
            others.append(part.span.excerpt)
    return " & ".join(with_names) or None, " & ".join(others) or None


def _conjuncts(condition: Node) -> list[Node]:
    """Split a condition into the parts that must all hold, however they are bracketed."""
    if condition.unwrapped.kind != "and":
        return [condition]
    parts = []
    for operand in condition.unwrapped.args:
        parts += _conjuncts(operand)
    return parts
