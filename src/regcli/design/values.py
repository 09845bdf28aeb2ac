"""The values of a formula's numeric variables in some rows."""

from collections.abc import Container, Mapping, Sequence

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.rows import Rows
from regcli.errors import DataError
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.formula.transforms import Constants, Transform, transform_of
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import Number, to_double

Learned = Mapping[str, Constants]  # by each transform's key


class RowScope(ColumnScope):
    """Adds the transforms, with the constants of each row's own group."""

    def __init__(
        self, rows: Rows, comparisons: LabelComparisons, learned: Learned, extended: bool = False
    ) -> None:
        if rows.derived.comparisons:
            comparisons = comparisons | rows.derived.comparisons
        super().__init__(rows, comparisons, extended)
        self.segments = rows.segments
        self.learned = learned
        self._derived = rows.derived

    def lookup(self, node: Node) -> Number | None:
        transform = transform_of(node)
        return self.transformed(transform)[0] if transform else super().lookup(node)

    def transformed(self, transform: Transform) -> list[Number]:
        constants = self.learned[transform.constants_key] if transform.shapes else {}
        return transform.columns(evaluate(transform.inner, self), self.by_row(constants))

    def by_row(self, constants: Constants) -> Constants:
        return {name: self.segments.spread(own) for name, own in constants.items()}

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
        from regcli.formula.derivatives import derivative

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
