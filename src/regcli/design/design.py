"""A formula with its levels and constants: all that it takes to turn rows into a matrix."""

import copy
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import mul, or_
from typing import NamedTuple

import numpy as np

from regcli.design.coding import (
    CONSTANT,
    RESPONSE,
    CodedTerm,
    Factor,
    NamedReference,
    Role,
    code_terms,
)
from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.derived_columns import DerivedColumns, FixedRows
from regcli.design.matrix import Dummies, Matrix
from regcli.design.rows import Rows
from regcli.errors import DataError
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, Term, Variable, variable
from regcli.formula.transforms import Constants, Transform, transform_of
from regcli.numeric.arrays import Bools, Floats, Ints, any_each
from regcli.numeric.double_double import DoubleDouble, Number, to_double

Learned = Mapping[str, Constants]  # by each transform's key

_FEWEST_INDEXED = 3  # one or two dummies are quicker as plain columns


class RowScope(ColumnScope):
    """Adds the transforms, with the constants of each row's own group."""

    def __init__(
        self, rows: Rows, comparisons: LabelComparisons, learned: Learned, extended: bool = False
    ) -> None:
        derived = rows.derived if isinstance(rows, FixedRows) else DerivedColumns()
        if derived.comparisons:
            comparisons = comparisons | derived.comparisons
        super().__init__(rows, comparisons, extended)
        self.segments = rows.segments
        self.learned = learned
        self._derived = derived

    def lookup(self, node: Node) -> Number | None:
        transform = transform_of(node)
        return self.transformed(transform)[0] if transform else super().lookup(node)

    def transformed(self, transform: Transform) -> list[Number]:
        constants = self.learned[transform.constants_key] if transform.shapes else {}
        return transform.columns(evaluate(transform.inner, self), self.by_row(constants))

    def by_row(self, constants: Constants) -> Constants:
        return {name: self.segments.broadcast(own) for name, own in constants.items()}

    def columns_of(self, variable: Variable) -> list[Number]:
        if variable.transform:
            return self.transformed(variable.transform)
        return [evaluate(variable.inner, self)]

    def slopes_of(self, variable: Variable, column: str) -> list[Number]:
        """The derivatives of the variable's columns by one of the input's."""
        if variable.transform:
            return [*self._transform_slopes(variable.transform, column)]
        return [self._slope(variable.inner, column)]

    def factors_of(self, term: Sequence[Variable], by: str | None) -> list[list[list[Number]]]:
        """The variables' columns, to be multiplied. A derivative is a sum of such products."""
        values = list(map(self.columns_of, term))
        if by is None:
            return [values]
        sources = self._derived.with_smooth_sources
        moving = (at for at, variable in enumerate(term) if by in sources(variable.names))
        return [[*values[:at], self.slopes_of(term[at], by), *values[at + 1 :]] for at in moving]

    def _slope(self, node: Node, column: str) -> Floats:
        from regcli.formula.expressions import derivative

        def of_leaf(leaf: Node) -> Floats | None:
            if transform := transform_of(leaf):
                return self._transform_slopes(transform, column)[0]
            if leaf.kind != "name":
                return None
            if leaf.value == column:
                return np.ones(1)
            if column in self._derived.with_smooth_sources([leaf.value]):
                # diff(f(x)) is f(x) less an earlier row's value, so it has the slope of f(x).
                return self._slope(self._derived.calls[leaf.value].args[0], column)
            return np.zeros(1)

        return derivative(node, self, of_leaf)

    def _transform_slopes(self, transform: Transform, column: str) -> list[Floats]:
        constants = self.learned[transform.constants_key] if transform.shapes else {}
        x, inner = to_double(evaluate(transform.inner, self)), self._slope(transform.inner, column)
        return [own * inner for own in transform.slopes(x, self.by_row(constants))]


class CheckedValues:
    """Each variable's columns, worked out once. `complete` columns are known to be finite."""

    def __init__(self, rows: Rows, scope: RowScope, complete: Container[str | None]) -> None:
        self._rows, self._scope, self._complete = rows, scope, complete
        self._known: dict[str, list[Number]] = {}
        self.faults: dict[int, DataError] = {}  # by group: the first value that is not finite

    def __getitem__(self, variable: Variable) -> list[Number]:
        if variable.key not in self._known:
            columns = self._scope.columns_of(variable)
            trusted = variable.column in self._complete
            if not trusted and not all(np.isfinite(to_double(column)).all() for column in columns):
                # Double-double makes NaN of an infinity that would cancel, as in 1/(1/0).
                plain = RowScope(self._rows, self._scope.comparisons, self._scope.learned)
                columns = [
                    self._made_finite(variable, to_double(own))
                    for own in plain.columns_of(variable)
                ]
            self._known[variable.key] = columns
        return self._known[variable.key]

    def _made_finite(self, variable: Variable, column: Floats) -> Floats:
        """Zero stands in for a bad value, so that it spoils no other group."""
        rows, bad = self._rows, ~np.isfinite(column)
        names = dict.fromkeys(n.value for n in variable.inner.names() if n.value in rows.numbers)
        for group, row in rows.firsts(bad):
            message = f"{variable.label} is {'undefined' if np.isnan(column[row]) else 'infinite'}"
            if names and not variable.column:
                message += " at " + ", ".join(f"{n} = {rows.values(n)[row]:g}" for n in names)
            # --na would be no remedy: with the 0 of log(0), it would empty every column's zeros.
            hint = "Leave such rows out with --where."
            self.faults.setdefault(group, DataError(message, place=rows.place(row), hint=hint))
        return np.where(bad, 0, column)


class Evaluated(NamedTuple):
    matrix: Matrix
    response: Floats
    faults: dict[int, DataError]  # by group: the first value that is not finite


class Design:
    """`complete` are the input's columns that are known to hold only finite numbers."""

    def __init__(
        self,
        formula: Formula,
        factors: Mapping[str, Factor],
        learned: Learned,
        comparisons: LabelComparisons,
        groups: int,
        complete: frozenset[str],
    ) -> None:
        self.formula, self.factors, self.learned = formula, factors, learned
        self.comparisons, self._complete = comparisons, complete
        self.coding = code_terms(formula, factors, groups)
        self.size = len(self.coding.columns)  # the slots that can have a coefficient
        self._assign_slots()
        self.active = np.pad(self.coding.active, ((0, 0), (0, self.width - self.size)))
        self._plan_matrix()

    def column_indices(self, role: Role) -> Ints:
        return np.flatnonzero(self.roles == role)

    @property
    def names(self) -> list[str]:
        """Of every slot."""
        fitted = " - ".join(
            offset.label for offset in (self.formula.response, *self.formula.offsets)
        )
        return [
            *self.coding.names,
            *(described.label for described in self._only_described),
            fitted,
        ]

    @property
    def widest_dummies(self) -> Ints | None:
        """The slots of the largest set of dummies, whose columns are orthogonal."""
        sets = (
            column_indices for term in self._indexed for column_indices, _ in _numeric_cells(term)
        )
        return max(sets, key=len, default=None)

    def named_references(self) -> list[NamedReference]:
        found = [
            NamedReference(coded.column_indices.ravel(), columns)
            for coded, factor, columns in self._baseline_columns()
            if factor.reference is not None
        ]
        return [baseline for baseline in found if baseline.columns.any()]

    def relative_to_reference(self) -> dict[tuple[Term, Variable], Bools]:
        """For each factor of each term: the groups where its baseline has no column."""
        return {
            (coded.term, factor): ~any_each(columns)
            & any_each(self.active[:, coded.column_indices.ravel()])
            for coded, factor, columns in self._baseline_columns()
        }

    def without(self, columns: Bools) -> "Design":
        """With some (group, slot) columns left out. All slots keep their numbers."""
        design = copy.copy(self)
        design.active = self.active & ~columns
        design.coding = self.coding._replace(active=design.active[:, : self.size])
        return design

    def evaluate(self, rows: Rows, extended: bool = False, response: bool = True) -> Evaluated:
        """`extended` keeps double-double digits. Without `response`, its column is zero."""
        scope = RowScope(rows, self.comparisons, self.learned, extended)
        values = CheckedValues(rows, scope, self._complete)
        observed = values[self.formula.response][0] if response else np.zeros(1)
        dense = np.empty((len(self.dense_indices), rows.size))
        low = np.zeros_like(dense) if extended else None
        for row, name in self._copied:
            dense[row] = rows.values(name)
        for column_index, column in self._computed_columns(rows, values, observed):
            dense[self._row[column_index]] = to_double(column)
            if low is not None and isinstance(column, DoubleDouble):
                low[self._row[column_index]] = column.low
        dummies = list(self._dummies(rows, values))
        matrix = Matrix(self.width, self.dense_indices, dense, dummies, rows.segments, low)
        return Evaluated(matrix, to_double(observed), values.faults)

    def response(self, rows: Rows) -> Floats:
        """Unchecked: a gap or an undefined value comes through as it is."""
        scope = RowScope(rows, self.comparisons, self.learned)
        return to_double(scope.columns_of(self.formula.response)[0])

    def term_matrix(self, terms: Iterable[CodedTerm], rows: Rows, by: str | None = None) -> Matrix:
        """The columns of some terms, or their derivatives `by` a column of the input.

        Values are unchecked. A row with a level that its group was not fitted to is NaN.
        """
        scope, column_indices, dense = (
            RowScope(rows, self.comparisons, self.learned),
            [CONSTANT],
            [],
        )
        dummies, unseen = [], np.zeros(rows.size, dtype=bool)
        for coded in terms:
            numeric = [part for part in coded.term if not part.factor]
            products, index = scope.factors_of(numeric, by), self._cell_index(coded, rows)
            for cells, choice in _numeric_cells(coded):
                column = np.broadcast_to(_sum_of_products(products, choice), rows.size)
                if index is None:
                    column_indices.append(cells[0])
                    dense.append(column)
                else:
                    dummies.append(Dummies(cells, index, column))
            for own in (part for part in coded.term if part.factor):
                unseen |= self.factors[own.key].unseen(rows)
        columns = np.array([np.where(unseen, np.nan, 0), *dense])
        return Matrix(self.width, np.array(column_indices), columns, dummies, rows.segments)

    def offset(self, rows: Rows, by: str | None = None) -> Floats:
        """The sum of the offsets, or its derivative. Unchecked."""
        scope = RowScope(rows, self.comparisons, self.learned)
        each = (
            _sum_of_products(scope.factors_of([offset], by), [0]) for offset in self.formula.offsets
        )
        return sum(each, np.zeros(1))

    def undefined(self, rows: Rows) -> Bools:
        """The rows in which the response or a numeric variable is not finite."""
        scope = RowScope(rows, self.comparisons, self.learned)
        numeric = [
            each for each in (self.formula.response, *self.formula.variables) if not each.factor
        ]
        columns = (to_double(column) for own in numeric for column in scope.columns_of(own))
        return reduce(
            or_, (~np.isfinite(column) for column in columns), np.zeros(rows.size, dtype=bool)
        )

    def _assign_slots(self) -> None:
        """Each numeric variable is described. One that is no term by itself needs another slot."""
        numeric = (each for each in self.formula.variables if not each.factor)
        plain = (variable(own.inner) if own.transform else own for own in numeric)
        described = {own.key: own for own in plain}
        column_indices = {
            coded.term[0].key: int(coded.column_indices.flat[0])
            for coded in self.coding.terms
            if coded.column_indices.size and len(coded.term) == 1
        }
        self._only_described = [own for key, own in described.items() if key not in column_indices]
        column_indices |= {
            own.key: column_index
            for column_index, own in enumerate(self._only_described, self.size)
        }
        self.offset_indices = [column_indices[offset.key] for offset in self.formula.offsets]
        if self.offset_indices:  # they are taken off the response's own slot
            self._only_described.append(self.formula.response)
        counts = {
            Role.CONSTANT: 1,
            Role.EXOGENOUS: self.size - 1,
            Role.DESCRIBED: len(self._only_described),
            Role.RESPONSE: 1,
        }
        self.roles: Ints = np.repeat(list(counts), list(counts.values()))
        for coded in self.coding.terms:
            if coded.term in self.formula.instrumented:
                self.roles[coded.column_indices] = Role.INSTRUMENTED
            elif coded.term in self.formula.instruments:
                self.roles[coded.column_indices] = Role.INSTRUMENT
        self.width = len(self.roles)
        self.observed_index = self.width - 1 - bool(self.offset_indices)
        self.described = [(self.formula.response, self.observed_index)]
        self.described += [(own, column_indices[key]) for key, own in described.items()]

    def _plan_matrix(self) -> None:
        """Which terms are indexed dummies, which are copies of a column, and which are computed."""
        self._indexed: list[CodedTerm] = []
        self._computed: list[CodedTerm] = []
        copies, is_dense = {}, np.ones(self.width, dtype=bool)
        for coded in self.coding.terms:
            (first, *others), cells = coded.term, _cell_count(coded)
            is_changed = self.formula.effects or coded.term in self.formula.instrumented
            if cells >= _FEWEST_INDEXED and not is_changed:
                self._indexed.append(coded)
                is_dense[coded.column_indices] = False
            elif not (others or first.factor) and first.column in self._complete:
                copies[int(coded.column_indices[0])] = first.column
            else:
                self._computed.append(coded)
        self.dense_indices = np.flatnonzero(is_dense)
        self._row = np.cumsum(is_dense) - 1  # of each dense slot
        self._copied = [
            (int(self._row[column_index]), name) for column_index, name in copies.items()
        ]

    def _computed_columns(
        self, rows: Rows, values: CheckedValues, observed: Number
    ) -> Iterator[tuple[int, Number]]:
        yield from ((CONSTANT, 1.0), (RESPONSE, observed))
        for column_index, described in enumerate(self._only_described, self.size):
            yield (
                column_index,
                observed if described is self.formula.response else values[described][0],
            )
        for coded in self._computed:
            index = self._cell_index(coded, rows)
            for column_indices, choice in _numeric_cells(coded):
                product = _product(coded, choice, values)
                for cell, column_index in enumerate(column_indices):
                    dummy = None if index is None else (index == cell).astype(np.float64)
                    yield (
                        column_index,
                        reduce(mul, (own for own in (product, dummy) if own is not None)),
                    )

    def _dummies(self, rows: Rows, values: CheckedValues) -> Iterator[Dummies]:
        for coded in self._indexed:
            index = self._cell_index(coded, rows)
            assert index is not None
            for column_indices, choice in _numeric_cells(coded):
                product = _product(coded, choice, values)
                yield Dummies(
                    column_indices, index, None if product is None else to_double(product)
                )

    def _cell_index(self, coded: CodedTerm, rows: Rows) -> Ints | None:
        """Which of the term's combinations of levels each row has; their count for none."""
        index, cells = None, _cell_count(coded)
        stride = cells
        for part, levels in zip(coded.term, coded.levels, strict=True):
            if levels is not None and cells:
                factor, stride = self.factors[part.key], stride // len(levels)
                offsets = np.full(len(factor.labels) + 1, cells)
                offsets[levels] = np.arange(len(levels)) * stride
                offset = offsets[factor.position][rows.codes(factor.key)]
                index = offset if index is None else np.minimum(index + offset, cells)
        return index

    def _baseline_columns(self) -> Iterator[tuple[CodedTerm, Variable, Bools]]:
        """For each factor of each term: the (group, slot) columns that its baseline has there."""
        for coded in self.coding.terms:
            for axis, part in enumerate(coded.term):
                if part.factor:
                    column_indices, columns = (
                        np.moveaxis(coded.column_indices, axis, -1),
                        np.zeros_like(self.active),
                    )
                    is_baseline = coded.levels[axis] == self.factors[part.key].reference[:, None]
                    columns[:, column_indices] = np.expand_dims(
                        is_baseline, tuple(range(1, column_indices.ndim))
                    )
                    yield coded, part, columns & self.active


def _cell_count(coded: CodedTerm) -> int:
    return math.prod(len(levels) for levels in coded.levels if levels is not None)


def _numeric_cells(coded: CodedTerm) -> Iterator[tuple[Ints, tuple[int, ...]]]:
    """For each choice of its numeric variables' columns, the slots of the term's level cells."""
    numeric = [axis for axis, levels in enumerate(coded.levels) if levels is None]
    column_indices = coded.column_indices.transpose(
        *numeric, *(n for n in range(coded.column_indices.ndim) if n not in numeric)
    )
    for choice in np.ndindex(column_indices.shape[: len(numeric)]):
        yield np.ravel(column_indices[choice]), choice


def _product(coded: CodedTerm, choice: tuple[int, ...], values: CheckedValues) -> Number | None:
    numeric = [part for part in coded.term if not part.factor]
    columns = [values[own][number] for own, number in zip(numeric, choice, strict=True)]
    return reduce(mul, columns) if columns else None


def _sum_of_products(products: Sequence[Sequence[list[Number]]], choice: Sequence[int]) -> Floats:
    """Of one chosen column of each variable."""
    total = np.zeros(1)
    for factors in products:
        chosen = (to_double(columns[n]) for columns, n in zip(factors, choice, strict=True))
        total = total + reduce(mul, chosen, np.ones(1))
    return total
