"""From terms to named columns, with R's order and its choice of dummy variables.

The columns of a design, by role.

Each column has a slot, which is its place along an axis of every array. The constant comes first
and the response last, whether or not the model has an intercept.

From terms to named columns, with R's order and its choice of full or reduced dummies.

Groups can differ in their levels and baselines. So the columns are those that any group needs,
and a mask tells which of them each group has.
"""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from enum import IntEnum
from itertools import product
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.design.rows import Rows
from regcli.errors import DataError
from regcli.formula.terms import Formula, Term, Variable
from regcli.glossary import INTERCEPT
from regcli.numeric.arrays import Bools, Ints

CONSTANT, RESPONSE = 0, -1
BESIDE_CONSTANT = slice(1, None)


class Role(IntEnum):
    CONSTANT = 0
    EXOGENOUS = 1
    INSTRUMENTED = 2
    INSTRUMENT = 3  # only in the design of a first stage
    DESCRIBED = 4  # has no coefficient to fit: an offset, or x beside poly(x, 2), for its mean
    RESPONSE = 5


class Factor(NamedTuple):
    key: str  # of its codes in the table
    labels: list[str]  # the levels in use
    position: Ints  # each code's place among those, or -1; ends in -1 for a gap
    present: Bools  # (group, level)
    reference: Ints  # for each group

    def labels_in(self, group: int) -> list[str]:
        return [self.labels[level] for level in np.flatnonzero(self.present[group])]

    def unseen(self, rows: Rows) -> Bools:
        """The rows with a level that their group does not have."""
        codes = rows.codes(self.key)
        if self.present.all():
            return np.take(self.position < 0, codes)
        position = self.position[codes]
        unseen: Bools = (position < 0) | ~self.present[
            rows.segments.repeat(rows.segments.ids), position
        ]
        return unseen

    def coded(self, reduced: bool) -> Bools:
        """(group, level): which levels get a column."""
        if not reduced:
            return self.present
        others: Bools = np.arange(len(self.labels)) != self.reference[:, None]
        return self.present & others


class Part(NamedTuple):
    """One variable's share in one column."""

    variable: Variable
    level: str | None = None
    number: int = 1  # among a transform's columns

    @property
    def label(self) -> str:
        label = self.variable.label
        return label if self.subscript is None else f"{label}[{self.subscript}]"

    @property
    def subscript(self) -> str | None:
        return str(self.number) if self.variable.width > 1 else self.level


class CodedTerm(NamedTuple):
    term: Term
    column_indices: Ints  # one axis for each variable
    levels: tuple[Ints | None, ...]  # for each factor, the levels that get a column


class NamedReference(NamedTuple):
    """The level that `ref=` names, in a term that gives every level a column."""

    term_indices: Ints
    columns: Bools  # (group, slot): the baseline's own


class Coding(NamedTuple):
    terms: list[CodedTerm]
    columns: list[tuple[Part, ...]]  # by slot; the first, the constant, has no parts
    names: list[str]
    active: Bools  # (group, slot)

    @property
    def term_indices(self) -> list[Ints]:
        return [np.ravel(term.column_indices, order="F") for term in self.terms]

    @property
    def has_intercept(self) -> bool:
        return bool(self.active[:, CONSTANT].any())

    def slots_of(self, saved_names: Sequence[str]) -> dict[int, int]:
        """The slot of each saved coefficient that still has one, by its place in the saved list.

        Version 1 may give a name twice, or without the backticks that tell it from another.
        """
        unused: dict[str, list[int]] = {}
        for column_index, name in enumerate(self.names):
            if column_index != CONSTANT or self.has_intercept:
                unused.setdefault(name.replace("`", ""), []).append(column_index)
        return {
            place: column_indices.pop(0)
            for place, name in enumerate(saved_names)
            if (column_indices := unused.get(name.replace("`", "")))
        }


def code_terms(formula: Formula, factors: Mapping[str, Factor], groups: int) -> Coding:
    has_constant = formula.intercept or bool(formula.effects)
    reduced = _reductions(formula.exogenous, has_constant)
    for later in filter(None, (formula.instrumented, formula.instruments)):
        reduced |= _reductions((*formula.exogenous, *later), has_constant)
    plans = [
        [_choices(part, factors.get(part.key), part.key in reduced[term]) for part in term]
        for term in formula.terms
    ]
    widths = [math.prod(len(choice.parts) for choice in plan) for plan in plans]
    require_within_column_limit(1 + sum(widths), groups, _widest(formula.terms, widths))
    terms: list[CodedTerm] = []
    columns: list[tuple[Part, ...]] = [()]
    active = np.ones((groups, 1 + sum(widths)), dtype=bool)
    active[:, CONSTANT] = formula.intercept and not formula.effects
    for term, plan, width in zip(formula.terms, plans, widths, strict=True):
        # The first variable varies fastest.
        shape = [len(choice.parts) for choice in plan]
        column_indices = len(columns) + np.arange(width).reshape(shape, order="F")
        columns += [parts[::-1] for parts in product(*(choice.parts for choice in plan[::-1]))]
        for axis, choice in enumerate(plan):
            if choice.coded is not None:
                active[:, np.moveaxis(column_indices, axis, -1)] &= np.expand_dims(
                    choice.coded, tuple(range(1, len(plan)))
                )
        terms.append(CodedTerm(term, column_indices, tuple(choice.levels for choice in plan)))
    return Coding(terms, columns, _names(columns), active)


def _names(columns: Sequence[tuple[Part, ...]]) -> list[str]:
    """A column named like another coefficient, such as `Intercept` or `a:b`, gets backticks."""
    names = [":".join(part.label for part in parts) or INTERCEPT for parts in columns]
    uses = Counter(names)
    return [
        f"`{name}`" if uses[name] > 1 and [p.variable.column for p in parts] == [name] else name
        for name, parts in zip(names, columns, strict=True)
    ]


def require_within_column_limit(columns: int, groups: int, cause: str) -> None:
    if columns > limits.DESIGN_COLUMNS:
        raise DataError(
            f"{cause} would make {columns:,} design columns; the limit is "
            f"{limits.DESIGN_COLUMNS:,}",
            hint=limits.ABSORB_HINT,
        )
    if groups * (columns + 1) ** 2 > limits.GROUP_CELLS:
        raise DataError(
            f"{groups:,} groups of {columns:,} columns each are past the limit: "
            f"groups times columns squared may be about {limits.GROUP_CELLS // 10**6} million",
            hint="Fit fewer groups at a time with --where, or absorb factors: y ~ x | effects.",
        )


class _Choices(NamedTuple):
    parts: list[Part]
    levels: Ints | None = None
    coded: Bools | None = None


def _choices(variable: Variable, factor: Factor | None, reduced: bool) -> _Choices:
    if factor is None:
        return _Choices([Part(variable, None, j + 1) for j in range(variable.width)])
    coded = factor.coded(reduced)
    levels = np.flatnonzero(coded.any(axis=0))
    parts = [Part(variable, factor.labels[level]) for level in levels]
    return _Choices(parts, levels, coded[:, levels])


def _reductions(terms: Sequence[Term], has_constant: bool) -> dict[Term, set[str]]:
    """For each term, the factors that lose their baseline there.

    R's rule: a factor does if the rest of its term lies within an earlier term, or is empty.
    With no constant, the first factor keeps all its levels and takes the constant's place.
    """
    terms_with: dict[str, set[int]] = {}  # for each variable, the earlier terms that have it
    found = {}
    for number, term in enumerate(terms):
        reduced = set()
        for factor in (variable for variable in term if variable.factor):
            rest = [
                terms_with.get(variable.key, set()) for variable in term if variable is not factor
            ]
            rest_is_spanned = not rest or bool(set.intersection(*rest))
            if rest_is_spanned and has_constant:
                reduced.add(factor.key)
            has_constant = True
        found[term] = reduced
        for variable in term:
            terms_with.setdefault(variable.key, set()).add(number)
    return found


def _widest(terms: Sequence[Term], widths: list[int]) -> str:
    if not terms:
        return "the formula"
    return "the formula, with " + ":".join(p.label for p in terms[widths.index(max(widths))]) + ","
