"""The averaging pass of a linear mean: fix some columns, predict for every row, and average.

That average is a'b, where a is the mean of the design's rows. Only the terms that a fixed column
enters need summing anew, and one that is wholly fixed needs no rows.
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.coding import CodedTerm
from regcli.design.design import Design
from regcli.design.rows import Rows, UsedRows
from regcli.design.slots import CONSTANT
from regcli.estimate.cases import Case, Fixer, Linearised
from regcli.estimate.fitting import Fit
from regcli.estimate.model import Model
from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints
from regcli.numeric.segments import Segments


def linear_averages(fit: Fit, model: Model, cases: Sequence[Case]) -> Linearised:
    """With fixed effects, the gradients are about the data's own means, which the effects hold."""
    design, frame = fit.design, fit.frame
    work = _Work(design, Fixer.of(fit), model if model.effects else None)
    weighted = frame.options.weights is not None
    changed = [work.changed_terms(case) for case in cases]
    by_rows = [varying for _, varying in changed]
    sums = GroupSums(frame.groups, partial(work.sums, cases, by_rows, weighted))
    if weighted or model.effects or design.offset_slots or any(by_rows):
        run_pass(frame.table, frame.sample, [sums], "Averaging", CACHED_ROWS)
    means = {name: (total.T / frame.rows).T for name, total in sums.totals.items()}
    observed = (means["observed"] if weighted else fit.totals.means).copy()
    observed[:, design.size :], observed[:, CONSTANT] = 0, 1
    rows = np.zeros((frame.groups, len(cases), design.width))
    one_each = Segments.of(np.arange(frame.groups))
    for number, case in enumerate(cases):
        own = rows[:, number]
        wholly, _ = changed[number]
        if case.slope is None:
            own[:] = observed
            for coded in [*wholly, *by_rows[number]]:
                own[:, coded.slots.ravel()] = 0
        own += means.get(str(number), 0) + work.of_case(None, one_each, case, wholly)
    value = np.einsum("gci,gi->gc", rows, model.coefficients.high) + means.get("offsets", 0)
    if model.effects:
        value += means["effects"][:, None] * rows[..., CONSTANT]
        observed[:, CONSTANT] = 0
        return Linearised(value, rows - rows[..., CONSTANT, None] * observed[:, None], np.abs(rows))
    return Linearised(value, rows, np.abs(rows))


class _Work(NamedTuple):
    design: Design
    fixer: Fixer
    with_effects: Model | None

    def changed_terms(self, case: Case) -> tuple[list[CodedTerm], list[CodedTerm]]:
        """Split the terms that a case changes into the constant ones and those that vary by row."""
        select = self.fixer.sloping_terms if case.slope else self.fixer.moved_terms
        constant: list[CodedTerm] = []
        varying: list[CodedTerm] = []
        for coded in select(case, self.design.coding.terms):
            if self.fixer.is_constant(case, coded):
                constant.append(coded)
            else:
                varying.append(coded)
        return constant, varying

    def of_case(
        self, rows: Rows | None, segments: Segments, case: Case, terms: Sequence[CodedTerm]
    ) -> Floats:
        fixed, ones = self.fixer.rows(rows, segments, case), np.ones(segments.rows)
        each = (self.design.term_matrix([term], fixed, case.slope).products(ones) for term in terms)
        return sum(each, np.zeros((segments.count, self.design.width)))

    def sums(
        self,
        cases: Sequence[Case],
        terms: Sequence[Sequence[CodedTerm]],
        observed: bool,
        rows: UsedRows,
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
            found["effects"] = segments.sum(self.with_effects.sum_of_effects(rows))
        if self.design.offset_slots:
            found["offsets"] = np.stack([self._offset_sums(rows, case) for case in cases], axis=1)
        return segments.ids, found

    def _offset_sums(self, rows: UsedRows, case: Case) -> Floats:
        offset = self.design.offset(self.fixer.rows(rows, rows.segments, case), case.slope)
        return rows.segments.sum(np.broadcast_to(offset, rows.size))
