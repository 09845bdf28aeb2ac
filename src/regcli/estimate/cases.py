"""A question to average over the rows: with some columns fixed, the mean or its slope."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import CodedTerm
from regcli.design.comparisons import LabelComparisons
from regcli.design.derived import DerivedColumns
from regcli.design.fixing import ComputedFactor, FixedRows
from regcli.design.rows import Rows
from regcli.estimate.fitting import Fit
from regcli.estimate.settings import Setting
from regcli.formula.terms import term_columns
from regcli.numeric.arrays import Floats
from regcli.numeric.segments import Segments


class Case(NamedTuple):
    settings: Sequence[Setting] = ()
    slope: str | None = None  # the column to differentiate by, in place of predicting

    @property
    def names(self) -> set[str]:
        return {setting.name for setting in self.settings}


class Linearised(NamedTuple):
    """Some figures, and how each moves with the coefficients."""

    value: Floats  # (group, figure)
    gradient: Floats  # (group, figure, slot)
    size: Floats  # of what was added up to make the gradient, which bounds its rounding

    def pick(self, figures: Sequence[int] | slice) -> "Linearised":
        return Linearised(*(own[:, figures] for own in self))

    @classmethod
    def joined(cls, parts: Sequence["Linearised"]) -> "Linearised":
        """Put the figures of several parts one after the other."""
        return cls(*(np.concatenate(arrays, axis=1) for arrays in zip(*parts, strict=True)))

    def minus(self, other: "Linearised") -> "Linearised":
        return Linearised(
            self.value - other.value, self.gradient - other.gradient, self.size + other.size
        )


class Fixer(NamedTuple):
    """Sets a case's columns in some rows, and the factors that are computed from them."""

    comparisons: LabelComparisons
    computed: Mapping[str, ComputedFactor]
    derived: DerivedColumns

    @classmethod
    def of(cls, fit: Fit) -> "Fixer":
        found = {}
        for variable in fit.design.formula.variables:
            if variable.factor and variable.column is None:
                values = fit.frame.table.levels[variable.key].values
                if isinstance(values, list):
                    values = np.array([label == "TRUE" for label in values], np.float64)
                found[variable.key] = ComputedFactor(variable.inner, values)
        table = fit.frame.table
        derived = DerivedColumns.among(table.derived).for_table(table)
        return cls(fit.design.comparisons, found, derived)

    def moved_terms(self, case: Case, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms whose values the case's settings change."""
        moved = self.derived.moved_by(case.names)
        return [coded for coded in terms if moved.intersection(term_columns(coded.term))]

    def sloping_terms(self, case: Case, terms: Sequence[CodedTerm]) -> list[CodedTerm]:
        """Return the terms that have a derivative by the case's column."""
        sloping = []
        for coded in terms:
            numeric = [name for part in coded.term if not part.factor for name in part.names]
            if case.slope in self.derived.with_smooth_sources(numeric):
                sloping.append(coded)
        return sloping

    def is_constant(self, case: Case, coded: CodedTerm) -> bool:
        """Return whether the case gives a term, or its derivative, one value in every row."""
        needed = set(term_columns(coded.term))
        if case.slope:
            needed = self.derived.with_smooth_sources(needed)
        return needed <= self.derived.determined_by(case.names)

    def rows(self, others: Rows | None, segments: Segments, case: Case) -> FixedRows:
        def by_row(values: Floats) -> Floats:
            return values if len(values) == 1 else segments.spread(values)

        numbers = {
            setting.name: by_row(setting.number)
            for setting in case.settings
            if setting.number is not None
        }
        codes = {
            setting.name: np.array([setting.code])
            for setting in case.settings
            if setting.code is not None
        }
        moved = self.derived.moved_by(case.names)
        computed = {
            key: partial(factor.codes, comparisons=self.comparisons)
            for key, factor in self.computed.items()
            if moved.intersection(name.value for name in factor.inner.names())
        }
        return FixedRows(others, segments, numbers, codes, self.derived, computed)
