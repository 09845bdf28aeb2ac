"""Comparisons that need a column's labels: of text, of dates, and of very long numbers."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from regcli.errors import DataError, UsageError, quoted, suggestion
from regcli.formula.expressions import COMPARISONS, Scope, compared
from regcli.formula.syntax import Node, quote_text
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.double_double import DoubleDouble, Number
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import EXACT_WHOLE
from regcli.sources.levels import success_label
from regcli.sources.table import Table

_MIRRORED = {"<": ">", "<=": ">=", ">": "<", ">=": "<=", "==": "==", "!=": "!="}


class Columns(Protocol):
    def values(self, name: str) -> Floats: ...

    def codes(self, key: str) -> Ints: ...


Link = tuple[str, str, str]
LabelComparisons = dict[Link, Callable[[Columns], Floats]]


class ColumnScope(Scope):
    def __init__(
        self, columns: Columns, comparisons: LabelComparisons, extended: bool = False
    ) -> None:
        self.columns, self.comparisons, self.extended = columns, comparisons, extended

    def lookup(self, node: Node) -> Number | None:
        if node.is_call("is.na") and (test := self.comparisons.get(_gap_link(node.args[0]))):
            return test(self.columns)
        if node.kind != "name":
            return None
        values = self.columns.values(node.value)
        return DoubleDouble(values) if self.extended else values

    def compare(self, mark: str, left: Node, right: Node) -> Floats | None:
        test = self.comparisons.get((mark, left.key, right.key)) if self.comparisons else None
        return test(self.columns) if test else None


def split_names(node: Node) -> tuple[list[Node], list[Node]]:
    """The names whose values are needed, and those whose labels are.

    A name that is only matched against quoted text needs no value. One that is compared with
    something that a double might not tell from it needs its labels too.
    """
    matched, exact = [], []
    for mark, *sides in _links(node):
        for name, other in (sides, sides[::-1]):
            equality = mark in ("==", "!=")
            if name.kind == "name" and other.kind == "text":
                matched += [name] if equality else []
                exact += [name] if dates.nanoseconds(other.value) else []
            elif name.kind == "name" and (_is_long(other) or (equality and other.kind == "name")):
                exact.append(name)
    spans = {name.span for name in matched}
    return [name for name in node.names() if name.span not in spans], [*matched, *exact]


def label_comparisons(table: Table, nodes: Iterable[Node]) -> LabelComparisons:
    """Prepare each such comparison, and refuse text anywhere else."""
    comparisons: LabelComparisons = {}
    for node in nodes:
        compared_as_text = set()
        for mark, left, right in _links(node):
            flipped = left.kind != "name"
            name, other = (right, left) if flipped else (left, right)
            test = _test(table, _MIRRORED[mark] if flipped else mark, name, other)
            if test:
                comparisons[mark, left.key, right.key] = test
                compared_as_text |= {left.span, right.span}
        for name in (inner.args[0].bare for inner in node.walk() if inner.is_call("is.na")):
            if is_text(table, name):
                comparisons[_gap_link(name)] = partial(_lacks_label, name.value)
                compared_as_text.add(name.span)
        for name in node.names():
            if name.span not in compared_as_text and is_text(table, name):
                raise _not_a_number(table, name)
    return comparisons


def _not_a_number(table: Table, name: Node) -> DataError:
    levels = table.levels[name.value]
    labels = levels.labels(np.arange(min(len(levels), 3)))
    label = success_label(labels) if len(levels) == 2 else None
    comparison = f"({name.key} == {quote_text(label or labels[0])})"
    return DataError(
        f"{name.value} holds text, such as {quoted(labels[0])}, but a number is needed here",
        span=name.span,
        hint=f"A comparison such as {comparison} is 1 for that label, and 0 for any other.",
    )


def unknown_labels(table: Table, nodes: Iterable[Node]) -> Iterator[str]:
    """A message for each label that is compared for equality, and that no row has."""
    for mark, *sides in (link for node in nodes for link in _links(node)):
        for name, text in (sides, sides[::-1]):
            if mark in ("==", "!=") and (name.kind, text.kind) == ("name", "text"):
                levels = table.levels[name.value]
                if levels.find([text.value])[0] < 0 and not _is_moment(text.value):
                    labels = levels.labels(np.arange(min(len(levels), 10_000)))
                    near = suggestion(text.value, labels, "labels")
                    yield f"No row has {name.value} equal to {quoted(text.value)}. {near}"


def is_text(table: Table, node: Node) -> bool:
    column = table.columns.get(node.value) if node.kind == "name" else None
    return column is not None and column.kind == "text"


def _links(node: Node) -> Iterator[tuple[str, Node, Node]]:
    for chain in (chain for part in node.walk() for chain in part.comparisons()):
        sides = [arg.bare for arg in chain.args]
        yield from zip(chain.operators, sides, sides[1:], strict=False)


def _gap_link(node: Node) -> Link:
    return "is.na", node.key, ""


def _lacks_label(key: str, columns: Columns) -> Floats:
    return np.where(columns.codes(key) < 0, 1.0, 0.0)


def _test(table: Table, mark: str, name: Node, other: Node) -> Callable[[Columns], Floats] | None:
    if name.kind != "name":
        return None
    if not (other.kind == "text" or is_text(table, other)):
        _require_quoted_date(table, name, other)
        return _exact_test(table, mark, name, other)
    column, equality = name.value, mark in ("==", "!=")
    if other.kind == "name":
        if not (equality and is_text(table, name)):
            return None
        theirs = table.levels[other.value]
        as_ours = table.levels[column].find(theirs.labels(np.arange(len(theirs))))
        return partial(_compare_columns, mark, column, other.value, as_ours)
    if not equality and not (is_text(table, name) or column in table.labelled_columns):
        moment = _moment(table, name, other)
        if not dates.nanoseconds(other.value):
            return partial(_compare_value, mark, column, moment)
    levels = table.levels[column]
    every = np.arange(len(levels))
    if (moments := _as_moments(levels.labels(every), other.value)) is not None:
        return partial(_look_up, column, np.append(COMPARISONS[mark](*moments), np.nan))
    code = levels.find([other.value])[0]
    if not equality and code < 0:
        holds = np.array([COMPARISONS[mark](label, other.value) for label in levels.labels(every)])
        return partial(_look_up, column, np.append(holds, np.nan))
    return partial(_look_up, column, np.append(COMPARISONS[mark](every, code), np.nan))


def _is_long(node: Node) -> bool:
    """A number so long that a double may hold its neighbours' value for it."""
    digits = node.label.removeprefix("-")
    return digits.isascii() and digits.isdigit() and EXACT_WHOLE <= float(digits) < np.inf


def _exact_test(
    table: Table, mark: str, name: Node, other: Node
) -> Callable[[Columns], Floats] | None:
    """Digit for digit, where a column's numbers are too long for a double."""
    levels = table.levels.get(name.value)
    ours = levels.exact_numbers() if levels and not is_text(table, name) else None
    if ours is not None and _is_long(other):
        wanted = int(other.label)
        holds = [COMPARISONS[mark](value, wanted) for value in ours]
        return partial(_look_up, name.value, np.append(holds, np.nan))
    if ours is None or other.kind != "name" or mark not in ("==", "!="):
        return None
    theirs = table.levels[other.value].exact_numbers()
    if theirs is None:
        return None
    number = {value: code for code, value in enumerate([*ours, *theirs])}
    sides = [np.append([number[value] for value in own], np.nan) for own in (ours, theirs)]
    return partial(_compare_looked_up, mark, (name.value, sides[0]), (other.value, sides[1]))


def _is_moment(text: str) -> bool:
    return re.fullmatch(r"\d{4}-\d\d-\d\d[T ]\d\d:.*", text) is not None


def _as_moments(labels: list[str], text: str) -> tuple[NDArray[np.str_], str] | None:
    """Both sides to the nanosecond, so that they compare as text, if both are ISO times."""
    if not _is_moment(text):
        return None
    seconds = dates.read_dates(arrow.strings([*labels, text]), dates.ISO)
    if np.isnan(seconds).any():
        return None
    *ours, wanted = dates.spell_nanoseconds(seconds, [*labels, text])
    return np.array(ours), wanted


def _require_quoted_date(table: Table, name: Node, other: Node) -> None:
    """2024-03-31 would be a subtraction, and 2024 a day in 1975."""
    column = table.columns.get(name.value)
    dated = re.fullmatch(r"(19|20)\d\d(\d{4})?|\d+([-/.]\d+){2}|\d{4}-\d\d", other.span.excerpt)
    if dated and column is not None and column.kind in dates.UNIT_SECONDS:
        raise UsageError("write a date in quotes, as '2024-03-31'", span=other.span)


def _moment(table: Table, name: Node, text: Node) -> float:
    kind = table.columns[name.value].kind
    if kind not in dates.UNIT_SECONDS:
        raise UsageError(f"{name.value} holds numbers: drop the quotes", span=text.span)
    seconds = float(dates.read_dates(arrow.strings([text.value]), dates.ISO)[0])
    if np.isnan(seconds):
        raise UsageError("write the date as '2024-03-31'", span=text.span)
    return seconds / dates.UNIT_SECONDS[kind]


def _look_up(key: str, holds: Floats, columns: Columns) -> Floats:
    return holds[columns.codes(key)]


def _compare_looked_up(
    mark: str, left: tuple[str, Floats], right: tuple[str, Floats], columns: Columns
) -> Floats:
    return compared(mark, _look_up(*left, columns), _look_up(*right, columns))


def _compare_value(mark: str, name: str, value: float, columns: Columns) -> Floats:
    return compared(mark, columns.values(name), np.asarray(value))


def _compare_columns(mark: str, ours: str, theirs: str, as_ours: Ints, columns: Columns) -> Floats:
    left, right = columns.codes(ours), columns.codes(theirs)
    return np.where((left < 0) | (right < 0), np.nan, COMPARISONS[mark](left, as_ours[right]))
