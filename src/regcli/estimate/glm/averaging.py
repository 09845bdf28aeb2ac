"""The averaging pass of a mean μ(η) that has a link, and so must be worked out in every row.

a mean   μ          has the gradient   μ' x
a slope  μ' · d'b                      μ'' (d'b) x + μ' d,   where d is the derivative of x
"""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.passes import run_pass
from regcli.accumulate.sums import GroupSums
from regcli.design.matrix import Matrix
from regcli.design.problem import Problem
from regcli.design.rows import UsedRows
from regcli.estimate.cases import Case, Fixer, Linearised
from regcli.estimate.fitting import Fit
from regcli.estimate.model import Model
from regcli.numeric.arrays import CACHED_ROWS, Floats, Ints

_ROUGH_BLOCKS, _ROUGH_ROWS = 64, 100_000


def linked_averages(fit: Fit, model: Model, cases: Sequence[Case], roughly: bool) -> Linearised:
    """`roughly` takes some of a large input's rows.

    Fixed effects move with the coefficients, so the gradients are of columns less their effects.
    """
    frame, problem = fit.frame, fit.estimates.solution.problem
    table = frame.table
    if roughly and frame.rows.min() > 2 * _ROUGH_ROWS:
        table = table.thinned(_ROUGH_BLOCKS, int(_ROUGH_ROWS * table.rows / frame.rows.min()))
    work = _Work(model, Fixer.of(fit), problem if model.effects else None)
    sums = GroupSums(frame.groups, partial(work.sums, cases))
    run_pass(table, frame.sample, [sums], "Averaging", min(problem.most_rows(), CACHED_ROWS))
    value, gradient, size = ((sums[name].T / sums["rows"]).T for name in Linearised._fields)
    gradient[..., fit.design.size :] = 0
    return Linearised(value, gradient, size)


class _Work(NamedTuple):
    model: Model
    fixer: Fixer
    absorbing: Problem | None

    def sums(self, cases: Sequence[Case], rows: UsedRows) -> tuple[Ints, dict[str, Floats]]:
        given = self.model.evaluate(rows).matrix
        linear = self.model.linear(rows, given) - self.model.design.offset(rows)
        origin = self.absorbing.evaluate(rows).matrix if self.absorbing else given
        found = zip(*(self._of_case(case, rows, linear, origin) for case in cases), strict=True)
        sums = {name: np.stack(own, 1) for name, own in zip(Linearised._fields, found, strict=True)}
        return rows.segments.ids, sums | {"rows": rows.segments.sum(self._counts(rows))}

    def _counts(self, rows: UsedRows) -> Floats:
        """Return how often each row counts in an average: once for each of its trials."""
        assert self.model.family is not None
        if self.model.family.has_trials and rows.weights is not None:
            return rows.weights
        return np.ones(rows.size)

    def _of_case(self, case: Case, rows: UsedRows, linear: Floats, origin: Matrix) -> Linearised:
        """Only the terms that the case moves are worked out anew."""
        design, family, estimates = (
            self.model.design,
            self.model.family,
            self.model.coefficients.high,
        )
        assert family is not None
        fixed = self.fixer.rows(rows, rows.segments, case)
        moved = self.fixer.moved_terms(case, design.coding.terms)
        before, after = design.term_matrix(moved, rows), design.term_matrix(moved, fixed)
        linear = (
            linear + (after.combine(estimates) - before.combine(estimates)) + design.offset(fixed)
        )
        counts = self._counts(rows)
        value, by_linear, bend = (counts * part for part in family.mean_derivatives(linear))
        parts = []
        if case.slope:
            terms = self.fixer.sloping_terms(case, design.coding.terms)
            derivative = design.term_matrix(terms, fixed, case.slope)
            rate = derivative.combine(estimates) + design.offset(fixed, case.slope)
            parts.append(derivative.products(by_linear))
            value, by_linear = by_linear * rate, bend * rate
        parts += [
            origin.products(by_linear),
            after.products(by_linear),
            -before.products(by_linear),
        ]
        return Linearised(rows.segments.sum(value), np.sum(parts, 0), np.sum(np.abs(parts), 0))
