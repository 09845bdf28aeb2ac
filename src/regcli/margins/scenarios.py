"""Scenarios: the data with some columns set to chosen values, and the terms that this changes."""

from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CodedTerm
from regcli.design.comparisons import LabelComparisons
from regcli.design.derived_columns import MovingColumns, ScenarioRows
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.rows import ComputedFactor, Rows
from regcli.formula.syntax import Node
from regcli.formula.terms import Term, term_columns
from regcli.margins.settings import Setting
from regcli.models.estimator import Fit
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments


class Scenario(NamedTuple):
    """One average to work out: of the prediction, or of its derivative, with some columns set."""

    settings: Sequence[Setting] = ()
    slope: str | None = None  # the column to differentiate by, in place of predicting
    per_log: bool = False  # differentiate by the logarithm of that column
    # The keys of variables, such as `x > 5` or `a/b`, that are set or differentiated by as if they
    # were columns. The columns that they are computed from stay as they are.
    expressions: Collection[str] = ()

    @property
    def names(self) -> set[str]:
        """The columns that the scenario sets."""
        return {setting.name for setting in self.settings}

    def substituted(self, term: Term, differentiating: bool = False) -> Term:
        """Return a term with a column in place of each expression that the scenario changes."""
        changed = self.names | {self.slope} if differentiating else self.names
        variables = []
        for variable in term:
            if variable.key in self.expressions and variable.key in changed:
                column = Node("name", variable.node.span, variable.key)
                variable = variable._replace(expression=column)
            variables.append(variable)
        return tuple(variables)

    def term_matrix(
        self, design: Design, terms: Sequence[CodedTerm], rows: Rows, differentiating: bool
    ) -> Matrix:
        """Return the columns of some terms, or their derivatives, in the scenario's own rows."""
        terms = [
            coded._replace(term=self.substituted(coded.term, differentiating)) for coded in terms
        ]
        return design.term_matrix(terms, rows, self.slope if differentiating else None)

    def chain_factor(self, rows: Rows) -> Floats:
        """Return what each row's derivative is multiplied by: dy/d log(x) = x dy/dx."""
        if self.slope and self.per_log:
            return rows.values(self.slope)
        return np.ones(rows.size)


class ColumnSetter(NamedTuple):
    """Sets a scenario's columns in some rows, along with the columns that follow from them."""

    comparisons: LabelComparisons
    computed: Mapping[str, ComputedFactor]  # factors such as C(x > 5)
    derived: MovingColumns

    @classmethod
    def for_fit(cls, fit: Fit) -> "ColumnSetter":
        """Return the setter for a fit's formula and data."""
        table = fit.frame.table
        computed = {}
        for variable in fit.design.formula.variables:
            if variable.is_factor and variable.column is None:
                values = table.levels[variable.key].values
                if isinstance(values, list):
                    values = np.array([label == "TRUE" for label in values], np.float64)
                computed[variable.key] = ComputedFactor(variable.expression, values)
        derived = MovingColumns.among(table.derived).for_table(table)
        return cls(fit.design.comparisons, computed, derived)

    def moved_terms(self, scenario: Scenario, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms whose values the scenario's settings change."""
        moved = self.derived.moved_by(scenario.names)
        return [
            coded
            for coded in terms
            if moved.intersection(term_columns(scenario.substituted(coded.term)))
        ]

    def sloping_terms(self, scenario: Scenario, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms that have a derivative by the scenario's column."""
        sloping = []
        for coded in terms:
            term = scenario.substituted(coded.term, differentiating=True)
            numeric = [name for part in term if not part.is_factor for name in part.column_names]
            if scenario.slope in self.derived.with_smooth_sources(numeric):
                sloping.append(coded)
        return sloping

    def is_constant(self, scenario: Scenario, coded: CodedTerm) -> bool:
        """Return whether the scenario gives a term, or its derivative, one value in every row."""
        needed = set(term_columns(scenario.substituted(coded.term)))
        if scenario.slope:
            needed = self.derived.with_smooth_sources(needed)
        return needed <= self.derived.determined_by(scenario.names)

    def settings_used(self, scenario: Scenario, coded: CodedTerm) -> list[Setting]:
        """Return the settings on which a term, or its derivative, may depend."""
        columns = {*term_columns(coded.term), *(variable.key for variable in coded.term)}
        if not columns.isdisjoint(self.derived.calls):
            return list(scenario.settings)
        columns.add(scenario.slope or "")
        return [setting for setting in scenario.settings if setting.name in columns]

    def rows(self, observed: Rows | None, segments: Segments, scenario: Scenario) -> ScenarioRows:
        """Return the rows under a scenario. `observed` supplies the columns that are not set."""
        numbers = {}
        codes = {}
        if scenario.slope in scenario.expressions:
            numbers[str(scenario.slope)] = np.ones(1)  # No derivative depends on this value.
        for setting in scenario.settings:
            if setting.number is not None and len(setting.number) == 1:
                numbers[setting.name] = setting.number
            elif setting.number is not None:
                numbers[setting.name] = segments.broadcast(setting.number)
            if setting.code is not None:
                codes[setting.name] = np.array([setting.code])

        moved = self.derived.moved_by(scenario.names)
        computed = {}
        for key, factor in self.computed.items():
            has_moved = moved.intersection(name.value for name in factor.inner.names())
            if has_moved and key not in codes:
                computed[key] = partial(factor.codes, comparisons=self.comparisons)
        return ScenarioRows(observed, segments, numbers, codes, self.derived, computed)
