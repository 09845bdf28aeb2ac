"""Finding the coefficients that an expression names, and the linear restrictions of --test."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from regcli.errors import UsageError, quoted, suggestion
from regcli.formula.expressions import Scope, evaluate
from regcli.formula.parser import parse_list
from regcli.formula.syntax import Node
from regcli.formula.terms import Variable
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import to_double
from regcli.numeric.tolerances import CONTRADICTION, DEPENDENT_RESTRICTION

Alias = frozenset[tuple[str, str | None]]


class Entry(NamedTuple):
    label: str
    parts: Sequence[tuple[Variable, str | None]]  # each with its level or power, if it has one


class TermIndex:
    """`x^2` finds `I(x^2)`, `b:a` finds `a:b`, and quoted text finds any label."""

    def __init__(self, entries: Sequence[Entry], noun: str) -> None:
        self.labels, self.noun = [entry.label for entry in entries], noun
        self._known: dict[str | Alias, int] = {}
        for position, (label, parts) in enumerate(entries):
            self._known.setdefault(label, position)
            self._known.setdefault(
                frozenset((_key(part), level) for part, level in parts), position
            )
        for position, label in enumerate(self.labels):
            self._known.setdefault(label.casefold(), position)

    def find(self, node: Node) -> int | None:
        label = node.value if node.kind == "text" else node.label
        parts = node.args if node.kind == "cross" else (node,)
        spellings = (node.span.excerpt, label, frozenset(map(_alias, parts)), label.casefold())
        return next((self._known[s] for s in spellings if s in self._known), None)

    def require(self, node: Node) -> int:
        found = self.find(node)
        if found is None:
            raise self.unknown(node)
        return found

    def unknown(self, node: Node) -> UsageError:
        label = node.value if node.kind == "text" else node.label
        hint = suggestion(label, self.labels, self.noun + "s")
        return UsageError(
            f"the model has no {self.noun} {quoted(label)}", span=node.span, hint=hint
        )


def _key(variable: Variable) -> str:
    return variable.inner.key if variable.factor else variable.key


def _alias(node: Node) -> tuple[str, str | None]:
    level = None
    if node.kind == "level":
        node, level = node.args[0], node.value.strip("'\"")
    return (node.args[0] if node.is_call("C", "factor") and node.args else node).key, level


class Restrictions(NamedTuple):
    rows: Floats
    values: Floats
    of_term: Bools  # from a term's name: it counts only where that column exists
    named: Bools  # the coefficients in each, baselines included


def parse_hypothesis(text: str) -> list[Node]:
    equations = parse_list(text)
    for node in equations:
        if node.kind in ("and", "or") or set(node.operators) & {"<", ">", "<=", ">=", "!="}:
            hint = 'Join equations with commas: --test "a = 0, b - 2*c = 1".'
            raise UsageError("--test takes equations", span=node.span, hint=hint)
    return equations


def restrictions(
    text: str,
    coefficients: TermIndex,
    terms: TermIndex,
    column_indices: Sequence[Ints],
    estimated: int,
) -> Restrictions:
    """`slots` are each term's coefficients. Those after the `estimated` are baselines, and zero."""
    size = len(coefficients.labels)
    forms, of_term = [], []
    for node in parse_hypothesis(text):
        sides = node.args if node.kind == "compare" else (node, Node("number", node.span, "0"))
        for left, right in pairwise(sides):
            term = terms.find(left) if coefficients.find(left) is None else None
            if term is None:
                found = [_linear(left, coefficients) - _linear(right, coefficients)]
            else:
                found = [
                    _unit(column_index, size) - _linear(right, coefficients)
                    for column_index in column_indices[term]
                ]
            forms += found
            of_term += [term is not None] * len(found)
    matrix = np.array(forms).reshape(-1, size + 1)
    named, matrix = matrix[:, :-1] != 0, np.delete(matrix, slice(estimated, size), axis=1)
    if not np.isfinite(matrix).all() or not matrix[:, :-1].any(axis=1).all():
        raise UsageError(f"each equation of --test {text!r} needs a coefficient and finite numbers")
    independent = _independent(matrix, text)
    return Restrictions(
        matrix[independent, :-1],
        -matrix[independent, -1],
        np.array(of_term)[independent],
        named[independent],
    )


def sign_outside(node: Node) -> Node:
    """-a:b parses as (-a):b."""
    if node.kind != "cross" or node.args[0].kind != "unary":
        return node
    sign, *rest = node.args
    return sign._replace(args=(node._replace(args=(sign.args[0], *rest)),))


def _independent(matrix: Floats, text: str) -> list[int]:
    """By Gram-Schmidt. Repeated equations count once; contradictory ones are refused."""
    kept: list[int] = []
    basis = np.zeros((len(matrix), matrix.shape[1]))
    for number, form in enumerate(matrix):
        used = basis[: len(kept)]
        rest = form - (used[:, :-1] @ form[:-1]) @ used
        length = np.linalg.norm(rest[:-1])
        if length > DEPENDENT_RESTRICTION * np.linalg.norm(form[:-1]):
            basis[len(kept)] = rest / length
            kept.append(number)
        elif abs(rest[-1]) > CONTRADICTION * np.abs(matrix[:, -1]).max():
            raise UsageError(f"the equations of --test {text!r} contradict each other")
    return kept


def _unit(column_index: int, size: int) -> Floats:
    form = np.zeros(size + 1)
    form[column_index] = 1
    return form


def _linear(node: Node, coefficients: TermIndex) -> Floats:
    """The weight of each coefficient, and then the constant."""
    size, column_index = len(coefficients.labels), coefficients.find(node)
    if node.kind == "number":
        return _unit(size, size) * float(to_double(evaluate(node, Scope())))
    if column_index is not None:
        return _unit(column_index, size)
    node = sign_outside(node)
    if node.kind == "group" or (node.is_call("coef") and len(node.args) == 1):
        return _linear(node.args[0], coefficients)
    if node.kind == "unary" and node.value != "!":
        return _linear(node.args[0], coefficients) * (-1 if node.value == "-" else 1)
    if node.kind not in ("sum", "product"):
        raise coefficients.unknown(node)
    form = _linear(node.args[0], coefficients)
    for mark, arg in zip(node.operators, node.args[1:], strict=True):
        other = _linear(arg, coefficients)
        if mark in "+-":
            form = form + other if mark == "+" else form - other
        elif mark in "*/" and not other[:-1].any():
            form = form * other[-1] if mark == "*" else form / other[-1]
        elif mark == "*" and not form[:-1].any():
            form = other * form[-1]
        else:
            raise UsageError("a test must be linear in the coefficients", span=node.span)
    return form
