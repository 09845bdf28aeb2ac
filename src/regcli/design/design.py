"""A formula with its levels and constants: all that it takes to turn rows into a matrix."""

import copy
from collections.abc import Iterator, Mapping
from functools import reduce
from operator import mul
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CodedTerm, Factor, NamedBaseline, code_terms
from regcli.design.comparisons import LabelComparisons
from regcli.design.matrix import Dummies, Matrix
from regcli.design.sample import Rows
from regcli.design.transforms import Constants, RowScope
from regcli.errors import DataError
from regcli.formula.expressions import evaluate, whole_power
from regcli.formula.terms import Formula, Term
from regcli.formula.variables import Variable, variable
from regcli.numeric.arrays import Bools, Floats, Ints, any_each
from regcli.numeric.double_double import DoubleDouble, Number, to_double

_FEWEST_INDEXED = 3  # one or two dummies are quicker as plain columns


class Evaluated(NamedTuple):
    matrix: Matrix
    response: Floats
    faults: dict[int, DataError]  # by group: the first value that is not finite


class Design:
    def __init__(
        self,
        formula: Formula,
        factors: Mapping[str, Factor],
        constants: Constants,
        comparisons: LabelComparisons,
        groups: int,
        complete: frozenset[str] = frozenset(),
    ) -> None:
        self.formula, self.factors, self.constants, self.comparisons = (
            formula,
            factors,
            constants,
            comparisons,
        )
        self.complete = complete
        self.coding = code_terms(formula, factors, groups)
        self.size = len(self.coding.columns)  # the slots that can have a coefficient
        numeric = (part for part in formula.variables if part.key not in factors)
        described = {
            v.key: v for v in (variable(part.inner) if part.degree else part for part in numeric)
        }
        alone = {
            t.term[0].key: int(t.slots.flat[0])
            for t in self.coding.terms
            if t.slots.size and len(t.term) == 1
        }
        self.extras = [part for key, part in described.items() if key not in alone]
        slots = alone | {part.key: self.size + n for n, part in enumerate(self.extras)}
        self.width = self.size + len(self.extras) + 1
        self.described = [(formula.response, self.width - 1)]
        self.described += [(part, slots[key]) for key, part in described.items()]
        self.active = np.pad(self.coding.active, ((0, 0), (0, self.width - self.size)))

        self._indexed = [term for term in self.coding.terms if self._is_indexed(term)]
        dense = [term for term in self.coding.terms if not self._is_indexed(term)]
        is_dense = np.ones(self.width, dtype=bool)
        for term in self._indexed:
            is_dense[term.slots] = False
        self.dense_slots = np.flatnonzero(is_dense)
        self._row = np.cumsum(is_dense) - 1
        self._plain = [
            (int(self._row[t.slots[0]]), name) for t in dense if (name := self._copied(t))
        ]
        self._computed = [term for term in dense if not self._copied(term)]

    @property
    def widest_dummies(self) -> Ints | None:
        """The slots of the largest set of dummies, whose columns are orthogonal."""
        sets = (slots for term in self._indexed for slots, _ in _numeric_cells(term))
        return max(sets, key=len, default=None)

    def named_baselines(self) -> list[NamedBaseline]:
        found = [
            NamedBaseline(coded.slots.ravel(), columns)
            for coded, variable, columns in self._baseline_columns()
            if variable.reference is not None
        ]
        return [baseline for baseline in found if baseline.columns.any()]

    def relative_to_baseline(self) -> dict[tuple[Term, Variable], Bools]:
        """For each factor of each term: the groups where its baseline has no column."""
        return {
            (coded.term, variable): ~any_each(columns)
            & any_each(self.active[:, coded.slots.ravel()])
            for coded, variable, columns in self._baseline_columns()
        }

    def without(self, columns: Bools) -> "Design":
        """With some (group, slot) columns left out. All slots keep their numbers."""
        design = copy.copy(self)
        design.active = self.active & ~np.pad(columns, ((0, 0), (0, self.width - columns.shape[1])))
        design.coding = self.coding._replace(active=design.active[:, : self.size])
        return design

    def _baseline_columns(self) -> Iterator[tuple[CodedTerm, Variable, Bools]]:
        for coded in self.coding.terms:
            for axis, part in enumerate(coded.term):
                if factor := self.factors.get(part.key):
                    yield coded, part, self.coding.baseline_columns(coded, axis, factor)

    def evaluate(self, rows: Rows, extended: bool = False, response: bool = True) -> Evaluated:
        values = _Values(self, rows, extended)
        dense = np.empty((len(self.dense_slots), rows.size))
        low = np.zeros_like(dense) if extended else None

        def fill(slot: int, column: Number) -> None:
            dense[self._row[slot]] = to_double(column)
            if low is not None and isinstance(column, DoubleDouble):
                low[self._row[slot]] = column.low

        observed = values.columns(self.formula.response)[0] if response else np.zeros(1)
        dense[0] = 1
        fill(self.width - 1, observed)
        for row, name in self._plain:
            dense[row] = rows.values(name)
        for slot, part in enumerate(self.extras, self.size):
            fill(slot, values.columns(part)[0])
        for term in self._computed:
            index = self._cell_index(term, rows)
            for slots, powers in _numeric_cells(term):
                product = values.product(term, powers)
                for cell, slot in enumerate(slots):
                    dummy = None if index is None else (index == cell).astype(np.float64)
                    fill(slot, reduce(mul, (p for p in (product, dummy) if p is not None)))
        dummies = []
        for term in self._indexed:
            index = self._cell_index(term, rows)
            assert index is not None
            for slots, powers in _numeric_cells(term):
                product = values.product(term, powers)
                dummies.append(
                    Dummies(slots, index, None if product is None else to_double(product))
                )
        matrix = Matrix(self.width, self.dense_slots, dense, dummies, rows.segments, low)
        return Evaluated(matrix, to_double(observed), values.faults)

    def response(self, rows: Rows) -> Floats:
        """Unchecked: a gap or an undefined value comes through as it is."""
        return to_double(
            evaluate(self.formula.response.inner, RowScope(rows, self.comparisons, self.constants))
        )

    def _is_indexed(self, term: CodedTerm) -> bool:
        cells = np.prod([len(levels) for levels in term.levels if levels is not None])
        return not self.formula.effects and bool(cells >= _FEWEST_INDEXED)

    def _copied(self, term: CodedTerm) -> str | None:
        """The column that the term merely copies, if it needs no check."""
        name = term.term[0].column if len(term.term) == 1 and term.levels[0] is None else None
        return name if name in self.complete else None

    def _cell_index(self, term: CodedTerm, rows: Rows) -> Ints | None:
        """Which of the term's combinations of levels each row has; their count for none."""
        coded = [
            (p, levels)
            for p, levels in zip(term.term, term.levels, strict=True)
            if levels is not None
        ]
        cells = int(np.prod([len(levels) for _, levels in coded]))
        index, stride = None, cells
        for part, levels in coded if cells else ():
            factor, stride = self.factors[part.key], stride // len(levels)
            offsets = np.full(len(factor.labels) + 1, cells)
            offsets[levels] = np.arange(len(levels)) * stride
            own = offsets[factor.position][rows.codes(factor.key)]
            index = own if index is None else np.minimum(index + own, cells)
        return index


def _numeric_cells(term: CodedTerm) -> Iterator[tuple[Ints, tuple[int, ...]]]:
    """For each choice of its numeric variables' columns, the slots of the term's level cells."""
    numeric = [axis for axis, levels in enumerate(term.levels) if levels is None]
    slots = np.moveaxis(term.slots, numeric, range(len(numeric)))
    for powers in np.ndindex(slots.shape[: len(numeric)]):
        yield np.ravel(slots[powers]), powers


class _Values:
    """Each numeric variable's columns for some rows, worked out once and checked."""

    def __init__(self, design: Design, rows: Rows, extended: bool) -> None:
        self.design, self.rows = design, rows
        self.scope = RowScope(rows, design.comparisons, design.constants, extended)
        self.faults: dict[int, DataError] = {}
        self._known: dict[str, list[Number]] = {}

    def product(self, term: CodedTerm, powers: tuple[int, ...]) -> Number | None:
        numeric = [
            part for part, levels in zip(term.term, term.levels, strict=True) if levels is None
        ]
        columns = [self.columns(part)[power] for part, power in zip(numeric, powers, strict=True)]
        return reduce(mul, columns) if columns else None

    def columns(self, part: Variable) -> list[Number]:
        if part.key not in self._known:
            columns = self._evaluate(part)
            trusted = part.column in self.design.complete
            if not trusted and not all(np.isfinite(to_double(column)).all() for column in columns):
                # DoubleDouble arithmetic makes NaN of an infinity that would cancel, as in 1/(1/0).
                self.scope.extended, extended = False, self.scope.extended
                columns = [self._finite(part, to_double(column)) for column in self._evaluate(part)]
                self.scope.extended = extended
            self._known[part.key] = columns
        return self._known[part.key]

    def _evaluate(self, part: Variable) -> list[Number]:
        if part.orthogonal:
            centred = to_double(self.scope.centred(part.inner))
            recurrence = self.design.constants[part.inner.key]
            return list(recurrence.polynomials(centred, self.rows.segments, part.degree))
        value = evaluate(part.inner, self.scope)
        return [whole_power(value, power + 1) for power in range(part.degree or 1)]

    def _finite(self, part: Variable, column: Floats) -> Floats:
        """Zero stands in for a bad value, so that it spoils no other group."""
        bad = ~np.isfinite(column)
        numbers = [n.value for n in part.inner.names() if n.value in self.rows.block.numbers]
        for group, row, place in self.rows.firsts(bad):
            state = "undefined" if np.isnan(column[row]) else "infinite"
            given = ", ".join(f"{n} = {self.rows.values(n)[row]:g}" for n in dict.fromkeys(numbers))
            message = f"{part.label} is {state}" + ("" if part.column else f" at {given}")
            hint = "Leave such rows out with --where, or mark the value as a gap with --na."
            self.faults.setdefault(group, DataError(message, place=place, hint=hint))
        return np.where(bad, 0, column)
