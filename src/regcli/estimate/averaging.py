"""The averaging pass: fix some columns, predict for every row used, and average.

The model is linear, so that average is a'b, where a is the mean of the design's rows. Only the
terms that a fixed column enters need summing anew, and one that is wholly fixed needs no rows.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli import limits
from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.coding import CodedTerm
from regcli.design.design import Design
from regcli.design.fixing import ComputedFactor, FixedRows
from regcli.design.rows import Rows, UsedRows
from regcli.design.slots import CONSTANT
from regcli.errors import UsageError
from regcli.estimate.fitting import Fit
from regcli.estimate.model import Model
from regcli.estimate.settings import Setting
from regcli.numeric.arrays import Floats, Ints
from regcli.numeric.segments import Segments

_MOST_ROWS = 2**16  # of a block, so that its temporaries stay in the cache


class Case(NamedTuple):
    settings: Sequence[Setting] = ()
    slope: str | None = None  # the column to differentiate by, in place of predicting

    @property
    def names(self) -> set[str]:
        return {own.name for own in self.settings}


class Averages(NamedTuple):
    rows: Floats  # (group, case, slot): the a of each case
    observed: Floats  # (group, slot): that of the rows as they are
    offset: Floats  # for each group, the mean of its rows' fixed effects


def average(fit: Fit, model: Model, cases: Sequence[Case]) -> Averages:
    design, frame = fit.design, fit.frame
    if frame.groups * len(cases) * design.width > limits.GROUP_CELLS:
        message = f"{len(cases):,} cases of {design.size:,} coefficients in {frame.groups:,} groups"
        raise UsageError(f"{message} are too many", hint="Ask for fewer at a time.")
    work = _Work(design, _computed_factors(fit), model if model.effects else None)
    weighted = frame.options.weights is not None
    by_rows = [_moved(design, case, wholly=False) for case in cases]
    sums = GroupSums(frame.groups, partial(work.sums, cases, by_rows, weighted))
    if weighted or model.effects or any(by_rows):
        run_pass(frame.table, frame.sample, [sums], "Averaging", _MOST_ROWS)
    means = {name: (total.T / frame.rows).T for name, total in sums.totals.items()}

    observed = (means["observed"] if weighted else fit.totals.means).copy()
    observed[:, design.size :], observed[:, CONSTANT] = 0, 1
    rows = np.zeros((frame.groups, len(cases), design.width))
    one_each = Segments.of(np.arange(frame.groups))
    for number, case in enumerate(cases):
        own, wholly = rows[:, number], _moved(design, case, wholly=True)
        if case.slope is None:
            own[:] = observed
            for term in [*wholly, *by_rows[number]]:
                own[:, design.coding.terms[term].slots.ravel()] = 0
        own += means.get(str(number), 0) + work.of_case(None, one_each, case, wholly)
    return Averages(rows, observed, means.get("offset", np.zeros(frame.groups)))


def _fixed_rows(others: Rows | None, segments: Segments, case: Case, work: "_Work") -> FixedRows:
    def by_row(values: Floats) -> Floats:
        return values if len(values) == 1 else segments.spread(values)

    numbers = {own.name: by_row(own.number) for own in case.settings if own.number is not None}
    codes = {own.name: np.array([own.code]) for own in case.settings if own.code is not None}
    computed = {
        key: partial(factor.codes, comparisons=work.design.comparisons)
        for key, factor in work.computed.items()
        if case.names.intersection(name.value for name in factor.inner.names())
    }
    return FixedRows(others, segments, numbers, codes, computed)


class _Work(NamedTuple):
    design: Design
    computed: Mapping[str, ComputedFactor]
    with_effects: Model | None

    def of_case(
        self, rows: Rows | None, segments: Segments, case: Case, terms: Sequence[int]
    ) -> Floats:
        fixed, total = (
            _fixed_rows(rows, segments, case, self),
            np.zeros((segments.count, self.design.width)),
        )
        for term in terms:
            total += self.design.term_sums(self.design.coding.terms[term], fixed, case.slope)
        return total

    def sums(
        self, cases: Sequence[Case], terms: Sequence[Sequence[int]], observed: bool, rows: UsedRows
    ) -> tuple[Ints, dict[str, Floats]]:
        segments = rows.segments
        found = {
            str(number): self.of_case(rows, segments, case, own)
            for number, (case, own) in enumerate(zip(cases, terms, strict=True))
            if own
        }
        if observed:
            found["observed"] = self.design.evaluate(rows).matrix.products(np.ones(rows.size))
        if self.with_effects:
            found["offset"] = segments.sum(self.with_effects.offset(rows))
        return segments.ids, found


def _moved(design: Design, case: Case, wholly: bool) -> list[int]:
    """The terms that the case changes, and that need no rows for it, or else that do."""

    def is_moved(coded: CodedTerm) -> bool:
        if case.slope:
            return any(case.slope in own.names and not own.factor for own in coded.term)
        return any(case.names.intersection(own.names) for own in coded.term)

    def needs_no_rows(coded: CodedTerm) -> bool:
        return all(case.names.issuperset(own.names) for own in coded.term)

    terms = enumerate(design.coding.terms)
    return [n for n, coded in terms if is_moved(coded) and needs_no_rows(coded) == wholly]


def _computed_factors(fit: Fit) -> dict[str, ComputedFactor]:
    found = {}
    for own in fit.design.formula.variables:
        if own.factor and own.column is None:
            values = fit.frame.table.levels[own.key].values
            if isinstance(values, list):
                values = np.array([label == "TRUE" for label in values], np.float64)
            found[own.key] = ComputedFactor(own.inner, values)
    return found
