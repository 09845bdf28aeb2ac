"""A formula with its levels and constants: all that it takes to turn rows into a design matrix.

The columns of a design are, in order:

1. the constant;
2. the columns of the terms, as `coding.py` lays them out;
3. columns that have no coefficient, such as offsets, and are there for their summary statistics;
4. the response.

In this module, a cell of a term is one combination of the levels of its factors. A term has one
column for each pair of a cell and a combination of the columns of its numeric variables.
"""

import copy
import math
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from functools import reduce
from operator import mul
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
from regcli.design.derived_columns import MovingColumns, ScenarioRows
from regcli.design.matrix import Dummies, Matrix
from regcli.design.rows import Rows
from regcli.errors import DataError, join_words
from regcli.formula.expressions import derivative, evaluate, evaluate_in_doubles
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, Term, Variable
from regcli.formula.terms import make_variable as variable_of
from regcli.formula.transforms import Constants, Transform, transform_of
from regcli.hints import Flag, Message
from regcli.numeric.arrays import Bools, Floats, Ints, any_along
from regcli.numeric.double_double import DoubleDouble, Number, to_double

# The constants that each transform has learned from the data, by the transform's `constants_key`.
LearnedConstants = Mapping[str, Constants]

# The columns of each variable in a product. One column of each is chosen, and they are multiplied.
_Multiplicands = list[list[Number]]

_FEWEST_INDEXED_CELLS = 3  # One or two dummies are quicker as dense columns.


class Evaluated(NamedTuple):
    """The design matrix and the response for some rows."""

    matrix: Matrix
    response: Floats
    faults: dict[int, DataError]  # by group: the error for its first value that is not finite


class Design:
    """The recipe for a design matrix.

    `complete` are the columns of the input that are known to hold only finite numbers.

    Attributes
    ----------
    n_coded_columns
        The number of leading columns that can have a coefficient.
    width
        The number of all columns.
    roles
        The `Role` of each column.
    active
        Whether each group has a coefficient for each column, as a (group, column) array.
    described
        The response and each numeric variable, with the column that holds it.
    offset_indices
        The columns of the offsets.
    observed_index
        The column that keeps the response as it was observed.
    dense_indices
        The columns that a `Matrix` stores in full, and not as indexed dummies.
    """

    def __init__(
        self,
        formula: Formula,
        factors: Mapping[str, Factor],
        learned: LearnedConstants,
        comparisons: LabelComparisons,
        groups: int,
        complete: frozenset[str],
    ) -> None:
        self.formula = formula
        self.factors = factors
        self.learned = learned
        self.comparisons = comparisons
        self._complete = complete
        self.coding = code_terms(formula, factors, groups)
        self.n_coded_columns = len(self.coding.columns)
        self._lay_out_columns()
        self.active: Bools = np.zeros((groups, self.width), dtype=bool)
        self.active[:, : self.n_coded_columns] = self.coding.active
        self._plan_matrix()

    def column_indices(self, role: Role) -> Ints:
        """Return the indices of the columns that have a role."""
        return np.flatnonzero(self.roles == role)

    @property
    def names(self) -> list[str]:
        """Return the name of every column. The last one is the response less the offsets."""
        described = [variable.label for variable in self._only_described]
        offsets = [offset.label for offset in self.formula.offsets]
        response = " - ".join([self.formula.response.label, *offsets])
        return [*self.coding.names, *described, response]

    @property
    def widest_dummies(self) -> Ints | None:
        """Return the column indices of the largest set of indexed dummies, which are orthogonal."""
        dummy_sets = []
        for coded in self._indexed_terms:
            dummy_sets += [indices for indices, _ in _numeric_combinations(coded)]
        return max(dummy_sets, key=len, default=None)

    def named_references(self) -> list[NamedReference]:
        """Return the reference levels that `ref=` names, but that have columns all the same."""
        references = []
        for coded, variable, columns in self._reference_columns():
            if variable.reference is not None and columns.any():
                references.append(NamedReference(coded.column_indices.ravel(), columns))
        return references

    def relative_to_reference(self) -> dict[tuple[Term, Variable], Bools]:
        """Flag, for each factor of each term, the groups where its reference level has no column.

        In those groups, the term's coefficients are differences from the reference level.
        """
        is_relative = {}
        for coded, variable, columns in self._reference_columns():
            has_term = any_along(self.active[:, coded.column_indices.ravel()])
            is_relative[coded.term, variable] = has_term & ~any_along(columns)
        return is_relative

    def without(self, columns: Bools) -> "Design":
        """Return a copy in which some (group, column) pairs are inactive. No index changes."""
        design = copy.copy(self)
        design.active = self.active & ~columns
        design.coding = self.coding._replace(active=design.active[:, : self.n_coded_columns])
        return design

    def for_table(
        self, factors: Mapping[str, Factor], comparisons: LabelComparisons, complete: frozenset[str]
    ) -> "Design":
        """Return a copy for another table, in which the factors' levels have other codes."""
        design = copy.copy(self)
        design.factors = factors
        design.comparisons = comparisons
        design._complete = complete
        design._plan_matrix()
        return design

    def evaluate(self, rows: Rows, extended: bool = False, response: bool = True) -> Evaluated:
        """Compute the design matrix for some rows.

        With `extended`, it is computed in double-double arithmetic. Without `response`, the
        response's column is zero. A value that is not finite becomes zero and is listed as a fault.
        """
        scope = RowScope(rows, self.comparisons, self.learned, extended)
        values = _CheckedValues(rows, scope, self._complete)
        observed = values[self.formula.response][0] if response else np.zeros(1)

        dense = np.empty((len(self.dense_indices), rows.size))
        low = np.zeros_like(dense) if extended else None
        for position, name in self._copied_columns:
            dense[position] = rows.values(name)
        for index, column in self._computed_columns(rows, values, observed):
            position = self._dense_position[index]
            dense[position] = to_double(column)
            if low is not None and isinstance(column, DoubleDouble):
                low[position] = column.low

        dummies = list(self._indexed_dummies(rows, values))
        matrix = Matrix(self.width, self.dense_indices, dense, dummies, rows.segments, low)
        return Evaluated(matrix, to_double(observed), values.faults)

    def response(self, rows: Rows) -> Floats:
        """Return the response, with any missing or undefined values as they are."""
        scope = RowScope(rows, self.comparisons, self.learned)
        return to_double(scope.columns_of(self.formula.response)[0])

    def term_matrix(self, terms: Iterable[CodedTerm], rows: Rows, by: str | None = None) -> Matrix:
        """Return the columns of some terms, or their derivatives `by` a column of the input.

        The values are not checked. The constant's column is zero, but it is NaN in a row whose
        level was not in its group's fit, so that any prediction for that row is NaN.
        """
        scope = RowScope(rows, self.comparisons, self.learned)
        dense_indices = [CONSTANT]
        dense = []
        dummies = []
        unseen = np.zeros(rows.size, dtype=bool)
        for coded in terms:
            products = scope.products_of(_numeric_variables(coded.term), by)
            row_cells = self._cell_of_each_row(coded, rows)
            for indices, combination in _numeric_combinations(coded):
                column = np.broadcast_to(_sum_of_products(products, combination), rows.size)
                if row_cells is None:
                    dense_indices.append(indices[0])
                    dense.append(column)
                else:
                    dummies.append(Dummies(indices, row_cells, column))
            for variable in coded.term:
                if variable.is_factor:
                    unseen |= self.factors[variable.key].unseen(rows)
        columns = np.array([np.where(unseen, np.nan, 0), *dense])
        return Matrix(self.width, np.array(dense_indices), columns, dummies, rows.segments)

    def offset(self, rows: Rows, by: str | None = None) -> Floats:
        """Return the sum of the offsets, or its derivative `by` a column. It is not checked."""
        scope = RowScope(rows, self.comparisons, self.learned)
        total = np.zeros(1)
        for offset in self.formula.offsets:
            total = total + _sum_of_products(scope.products_of([offset], by), [0])
        return total

    def undefined(self, rows: Rows) -> Bools:
        """Flag the rows in which the response or a numeric variable is not finite."""
        scope = RowScope(rows, self.comparisons, self.learned)
        undefined = np.zeros(rows.size, dtype=bool)
        for variable in _numeric_variables([self.formula.response, *self.formula.variables]):
            for column in scope.columns_of(variable):
                undefined |= ~np.isfinite(to_double(column))
        return undefined

    def _lay_out_columns(self) -> None:
        """Add the columns that follow those of the terms, and give every column its role.

        Each numeric variable gets summary statistics, and for a transform that means its argument.
        A variable that is not a term by itself needs a further column for this purpose.
        """
        described: dict[str, Variable] = {}
        for variable in _numeric_variables(self.formula.variables):
            untransformed = variable_of(variable.expression) if variable.transform else variable
            described[untransformed.key] = untransformed

        index_of: dict[str, int] = {}
        for coded in self.coding.terms:
            if len(coded.term) == 1 and coded.column_indices.size:
                index_of[coded.term[0].key] = int(coded.column_indices.flat[0])
        self._only_described = [
            variable for variable in described.values() if variable.key not in index_of
        ]
        for index, variable in enumerate(self._only_described, self.n_coded_columns):
            index_of[variable.key] = index

        self.offset_indices = [index_of[offset.key] for offset in self.formula.offsets]
        if self.offset_indices:
            # The offsets are subtracted from the last column, so the response needs a second one.
            self._only_described.append(self.formula.response)

        self.roles = self._column_roles()
        self.width = len(self.roles)
        self.observed_index = self.width - 2 if self.offset_indices else self.width - 1
        self.described = [(self.formula.response, self.observed_index)]
        self.described += [(variable, index_of[key]) for key, variable in described.items()]

    def _column_roles(self) -> Ints:
        counts = {
            Role.CONSTANT: 1,
            Role.EXOGENOUS: self.n_coded_columns - 1,
            Role.DESCRIBED: len(self._only_described),
            Role.RESPONSE: 1,
        }
        roles: Ints = np.repeat(list(counts), list(counts.values()))
        for coded in self.coding.terms:
            if coded.term in self.formula.instrumented:
                roles[coded.column_indices] = Role.INSTRUMENTED
            elif coded.term in self.formula.instruments:
                roles[coded.column_indices] = Role.INSTRUMENT
        return roles

    def _plan_matrix(self) -> None:
        """Decide for each term whether it is indexed dummies, a copy of a column, or computed."""
        self._indexed_terms: list[CodedTerm] = []
        self._computed_terms: list[CodedTerm] = []
        copied: dict[int, str] = {}
        is_dense = np.ones(self.width, dtype=bool)
        for coded in self.coding.terms:
            first = coded.term[0]
            # Demeaning, or a first stage, replaces dummies by values that must be stored in full.
            is_replaced = self.formula.fixed_effects or coded.term in self.formula.instrumented
            if _count_cells(coded) >= _FEWEST_INDEXED_CELLS and not is_replaced:
                self._indexed_terms.append(coded)
                is_dense[coded.column_indices] = False
            elif len(coded.term) == 1 and not first.is_factor and first.column in self._complete:
                copied[int(coded.column_indices[0])] = first.column
            else:
                self._computed_terms.append(coded)

        self.dense_indices = np.flatnonzero(is_dense)
        self._dense_position = np.cumsum(is_dense) - 1  # of each column, among the dense ones
        self._copied_columns = [
            (int(self._dense_position[index]), name) for index, name in copied.items()
        ]

    def _computed_columns(
        self, rows: Rows, values: "_CheckedValues", observed: Number
    ) -> Iterator[tuple[int, Number]]:
        """Yield the index and the values of each dense column that is not a plain copy."""
        yield CONSTANT, 1.0
        yield RESPONSE, observed
        for index, variable in enumerate(self._only_described, self.n_coded_columns):
            is_response = variable is self.formula.response
            yield index, observed if is_response else values[variable][0]

        for coded in self._computed_terms:
            row_cells = self._cell_of_each_row(coded, rows)
            for indices, combination in _numeric_combinations(coded):
                product = _numeric_product(coded, combination, values)
                for cell, index in enumerate(indices):
                    if row_cells is None:
                        assert product is not None
                        yield index, product
                    else:
                        dummy = (row_cells == cell).astype(np.float64)
                        yield index, dummy if product is None else product * dummy

    def _indexed_dummies(self, rows: Rows, values: "_CheckedValues") -> Iterator[Dummies]:
        for coded in self._indexed_terms:
            row_cells = self._cell_of_each_row(coded, rows)
            assert row_cells is not None
            for indices, combination in _numeric_combinations(coded):
                product = _numeric_product(coded, combination, values)
                yield Dummies(indices, row_cells, None if product is None else to_double(product))

    def _cell_of_each_row(self, coded: CodedTerm, rows: Rows) -> Ints | None:
        """Return the cell of a term that each row is in, or None if the term has no factor.

        A row whose levels have no column gets the number of cells, which is one past the last.
        """
        n_cells = _count_cells(coded)
        if n_cells == 0:
            return None
        row_cells = None
        stride = n_cells
        for variable, levels in zip(coded.term, coded.levels, strict=True):
            if levels is None:
                continue
            factor = self.factors[variable.key]
            stride //= len(levels)
            level_steps = np.full(len(factor.labels) + 1, n_cells)
            level_steps[levels] = np.arange(len(levels)) * stride
            steps = level_steps[factor.level_of_code][rows.codes(factor.key)]
            row_cells = steps if row_cells is None else np.minimum(row_cells + steps, n_cells)
        return row_cells

    def _reference_columns(self) -> Iterator[tuple[CodedTerm, Variable, Bools]]:
        """Yield each factor of each term, with a (group, column) mask of its reference level."""
        for coded in self.coding.terms:
            other_axes = tuple(range(1, len(coded.term)))
            for axis, variable in enumerate(coded.term):
                if not variable.is_factor:
                    continue
                reference = self.factors[variable.key].reference
                is_reference = coded.levels[axis] == reference[:, None]  # (group, level)
                by_level = np.moveaxis(coded.column_indices, axis, -1)
                columns = np.zeros_like(self.active)
                columns[:, by_level] = np.expand_dims(is_reference, other_axes)
                yield coded, variable, columns & self.active


class RowScope(ColumnScope):
    """Evaluates variables and their derivatives, with the constants of each row's group."""

    def __init__(
        self,
        rows: Rows,
        comparisons: LabelComparisons,
        learned: LearnedConstants,
        extended: bool = False,
    ) -> None:
        self._derived = rows.derived if isinstance(rows, ScenarioRows) else MovingColumns()
        if self._derived.comparisons:
            comparisons = comparisons | self._derived.comparisons
        super().__init__(rows, comparisons, extended)
        self.learned = learned
        self._segments = rows.segments

    def lookup(self, node: Node) -> Number | None:
        transform = transform_of(node)
        if transform:
            return self._transform_columns(transform)[0]
        return super().lookup(node)

    def columns_of(self, variable: Variable) -> list[Number]:
        """Return the columns of a numeric variable. Only a transform can have more than one."""
        if variable.transform:
            return self._transform_columns(variable.transform)
        return [evaluate(variable.expression, self)]

    def products_of(self, variables: Sequence[Variable], by: str | None) -> list[_Multiplicands]:
        """Return the product of some variables, or its derivative `by` a column, as a sum.

        The product itself is a sum of one product. By the product rule, the derivative has one
        product for each variable that depends on the column.
        """
        columns = [self.columns_of(variable) for variable in variables]
        if by is None:
            return [columns]
        products = []
        for position, variable in enumerate(variables):
            if by in self._derived.with_smooth_sources(variable.column_names):
                product = columns.copy()
                product[position] = self._derivatives_of(variable, by)
                products.append(product)
        return products

    def _transform_columns(self, transform: Transform) -> list[Number]:
        return transform.columns(evaluate(transform.argument, self), self._row_constants(transform))

    def _row_constants(self, transform: Transform) -> Constants:
        """Return a transform's constants for each row, which are those of the row's group."""
        if not transform.shapes:
            return {}
        by_group = self.learned[transform.constants_key]
        return {name: self._segments.broadcast(values) for name, values in by_group.items()}

    def _derivatives_of(self, variable: Variable, by: str) -> list[Number]:
        if variable.transform:
            return list(self._transform_derivatives(variable.transform, by))
        return [self._derivative(variable.expression, by)]

    def _derivative(self, node: Node, by: str) -> Floats:
        def derivative_of_leaf(leaf: Node) -> Floats | None:
            transform = transform_of(leaf)
            if transform:
                return self._transform_derivatives(transform, by)[0]
            if leaf.kind != "name":
                return None
            if leaf.value == by:
                return np.ones(1)
            if by in self._derived.with_smooth_sources([leaf.value]):
                # diff(f(x)) is f(x) less an earlier row's value, so it has the slope of f(x).
                return self._derivative(self._derived.calls[leaf.value].args[0], by)
            return np.zeros(1)

        return derivative(node, self, derivative_of_leaf)

    def _transform_derivatives(self, transform: Transform, by: str) -> list[Floats]:
        """Differentiate each column of a transform by the chain rule."""
        argument = evaluate_in_doubles(transform.argument, self)
        inner_derivative = self._derivative(transform.argument, by)
        outer_derivatives = transform.slopes(argument, self._row_constants(transform))
        return [outer * inner_derivative for outer in outer_derivatives]


class _CheckedValues:
    """The columns of each variable, computed once and checked to be finite.

    The `complete` columns of the input are known to be finite, and are not checked.
    """

    def __init__(self, rows: Rows, scope: RowScope, complete: Container[str | None]) -> None:
        self._rows = rows
        self._scope = scope
        self._complete = complete
        self._cache: dict[str, list[Number]] = {}
        self.faults: dict[int, DataError] = {}  # by group, for its first value that is not finite

    def __getitem__(self, variable: Variable) -> list[Number]:
        if variable.key not in self._cache:
            self._cache[variable.key] = self._compute(variable)
        return self._cache[variable.key]

    def _compute(self, variable: Variable) -> list[Number]:
        columns = self._scope.columns_of(variable)
        if variable.column in self._complete:
            return columns
        if all(np.isfinite(to_double(column)).all() for column in columns):
            return columns
        # Double-double makes NaN of an infinity that would cancel, as in 1/(1/0), so use doubles.
        in_doubles = RowScope(self._rows, self._scope.comparisons, self._scope.learned)
        columns = in_doubles.columns_of(variable)
        return [self._record_faults(variable, to_double(column)) for column in columns]

    def _record_faults(self, variable: Variable, column: Floats) -> Floats:
        """Record the values that are not finite, and zero them so they spoil no other group."""
        is_faulty = ~np.isfinite(column)
        for group, row in self._rows.first_in_each_group(is_faulty):
            self.faults.setdefault(group, self._fault(variable, column[row], row))
        return np.where(is_faulty, 0, column)

    def _fault(self, variable: Variable, value: float, row: int) -> DataError:
        rows = self._rows
        message = f"{variable.label} is {'undefined' if np.isnan(value) else 'infinite'}"
        names = dict.fromkeys(node.value for node in variable.expression.names())
        inputs = [f"{name} = {rows.values(name)[row]:g}" for name in names if name in rows.numbers]
        if inputs and not variable.column:
            message += " when " + join_words(inputs, limit=len(inputs))
        # The hint avoids --na: for the 0 of log(0), it would make every column's zeros missing.
        hint = Message("Exclude such rows with {}, or change the formula.", Flag("--where"))
        return DataError(f"{message}.", place=rows.place(row), hint=hint)


def _numeric_variables(variables: Iterable[Variable]) -> list[Variable]:
    return [variable for variable in variables if not variable.is_factor]


def _count_cells(coded: CodedTerm) -> int:
    return math.prod(len(levels) for levels in coded.levels if levels is not None)


def _numeric_combinations(coded: CodedTerm) -> Iterator[tuple[Ints, tuple[int, ...]]]:
    """Yield each way to choose one column from every numeric variable of a term.

    Each item is the column index of every cell, and the column chosen from each numeric variable.
    """
    numeric_axes = [axis for axis, levels in enumerate(coded.levels) if levels is None]
    factor_axes = [axis for axis, levels in enumerate(coded.levels) if levels is not None]
    indices = coded.column_indices.transpose(*numeric_axes, *factor_axes)
    for combination in np.ndindex(indices.shape[: len(numeric_axes)]):
        yield np.ravel(indices[combination]), combination


def _numeric_product(
    coded: CodedTerm, combination: tuple[int, ...], values: _CheckedValues
) -> Number | None:
    """Multiply the chosen columns of a term's numeric variables. Return None if it has none."""
    chosen = zip(_numeric_variables(coded.term), combination, strict=True)
    columns = [values[variable][number] for variable, number in chosen]
    return reduce(mul, columns) if columns else None


def _sum_of_products(products: Sequence[_Multiplicands], combination: Sequence[int]) -> Floats:
    """Add up some products, each of which takes the chosen column of every variable."""
    total = np.zeros(1)
    for multiplicands in products:
        product = np.ones(1)
        for columns, number in zip(multiplicands, combination, strict=True):
            product = product * to_double(columns[number])
        total = total + product
    return total
