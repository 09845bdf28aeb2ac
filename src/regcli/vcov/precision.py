"""Robust variances that the meat has lost, summed again from each row's influence.

Beside one huge residual, a coefficient that this row cannot move has a variance far below the
rounding of the meat. Its influences, a'x times the residual, leave that row out before any square
is taken. They are worked out in doubles, and in double-double if that leaves doubt too.
"""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.matrix import Matrix
from regcli.design.model_frame import Failures
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import UsedRows
from regcli.errors import DataError
from regcli.linalg.absorption import absorb_again
from regcli.linalg.estimates import Estimates
from regcli.linalg.least_squares import Solution, refine_inverse, refine_solution, solve_normal
from regcli.linalg.problem import ResidualMaker, Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, any_each, diagonal, outer, squares
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import (
    CHOLESKY_INFLATION,
    EPSILON,
    INPUT_ROUNDING,
    REFINED_ROUNDING,
    SANDWICH_ERROR,
    SUM_ROUNDING,
    VISIBLE_RESIDUAL,
    ZERO_SANDWICH,
)
from regcli.sources.table import Table
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.covariance import (
    Covariance,
    orthonormal,
)


class Influences(Residuals):
    """A coefficient is Σ w a'x y, where a is its column of inverse(X'WX). These are the a'x."""

    def __init__(
        self, maker: ResidualMaker, columns: Sequence[DoubleDouble], extended: Bools, rows: UsedRows
    ) -> None:
        super().__init__(maker, maker.problem.evaluate(rows, maker.extended))
        self.influences = np.array(
            [
                self.working.matrix.extended_combine(column).high
                if own
                else self.working.matrix.combine(column.high)
                for column, own in zip(columns, extended, strict=True)
            ]
        )

    @cached_property
    def score_regressors(self) -> Matrix:
        own = super().score_regressors
        added = own.width + np.arange(len(self.influences))
        column_indices, dense = np.r_[own.column_indices, added], np.r_[own.dense, self.influences]
        return Matrix(own.width + len(added), column_indices, dense, own.dummies, self.segments)


def influence_sizes(typical: Floats, rows: Influences) -> tuple[Ints, dict[str, Floats]]:
    """The squares of the scores, and of what the response's own rounding could put in them."""
    segments = rows.segments
    rounding = np.fmin(
        INPUT_ROUNDING * np.abs(rows.observed), VISIBLE_RESIDUAL * segments.broadcast(typical)
    )
    rounding = rows.working.weighted(rounding / segments.broadcast(rows.maker.scale))
    return segments.ids, {
        "scores": segments.sum((rows.influences * rows.score_residuals) ** 2),
        "rounding": segments.sum((rows.influences * rounding) ** 2),
    }


def from_influences(
    sandwich: CovarianceEstimator,
    estimates: Estimates,
    coarse: Covariance,
    *,
    largest: Floats,
    lost: Bools,
    failures: Failures,
) -> tuple[Estimates, Covariance]:
    """`coarse` is the covariance from the meat, and `lost` the (group, slot) that it has lost."""
    table, groups, column_indices = (
        sandwich.frame.table,
        any_each(lost),
        np.flatnonzero(any_each(lost, 0)),
    )
    estimates, lost = _refined(table, estimates, groups), lost[:, column_indices]
    solution, width = estimates.solution, estimates.kept.shape[1]
    maker = sandwich.maker._replace(
        problem=solution.problem,
        residual_coefficients=solution.residual_coefficients,
        extended=True,
    )
    # Coefficient j is t'c for a row t of this. Its influences have unit length once t is scaled.
    reported = estimates.as_reported(np.broadcast_to(np.eye(width), maker.inverse.shape))
    reach = np.sqrt(squares(estimates.root[:, column_indices]))
    targets = np.where(lost[..., None], reported[:, column_indices] / reach[..., None], 0).swapaxes(
        0, 1
    )

    columns = [DoubleDouble(solve_normal(estimates.decomposition, target)) for target in targets]
    extended = np.zeros(len(column_indices), dtype=bool)
    while True:
        scores = sandwich.with_extra_scores(maker, len(column_indices))
        sizes = _gather(scores, partial(Influences, maker, columns, extended), solution, groups)
        summed = scores.meat(estimates)
        assert summed is not None
        meat, lengths = summed.total, np.sqrt(sizes["scores"])
        errors = np.sqrt(np.abs(diagonal(meat)[:, width:]))
        ours = _our_rounding(solution, maker.scale, largest, extended)
        doubtful = lost & (ours > SANDWICH_ERROR * np.maximum(errors, ZERO_SANDWICH * lengths))
        if extended.any() or not doubtful.any():
            break
        extended = any_each(doubtful, 0)
        refined = iter(refine_inverse(table, solution, list(targets[extended]), groups))
        columns = [
            next(refined) if new else old for old, new in zip(columns, extended, strict=True)
        ]

    # A coefficient that the scores cannot move has an error of zero, not of rounding.
    zero = errors <= ours + SUM_ROUNDING * lengths + np.sqrt(sizes["rounding"])
    visible = ours > VISIBLE_RESIDUAL * (solution.typical / maker.scale)[:, None]
    failures.add(any_each(doubtful & zero & visible), _too_uneven)
    stretch = np.where(lost & ~zero, np.sqrt(largest)[:, None] / errors, 0)
    return estimates, _joined(estimates, coarse, meat, column_indices, lost, reach, stretch)


def _refined(table: Table, estimates: Estimates, groups: Bools) -> Estimates:
    """With the coefficients and the effects to all the digits of double-double."""
    solution = estimates.solution
    if solution.absorber:
        lengths = solution.decomposition.lengths
        problem = absorb_again(table, solution.problem, solution.absorber, lengths)
        solution = solution._replace(problem=problem)
    solution = refine_solution(table, solution, groups, until=REFINED_ROUNDING)
    return estimates.of_refined(solution)


def _gather(
    scores: CovarianceEstimator,
    prepare: Callable[[UsedRows], Influences],
    solution: Solution,
    groups: Bools,
) -> GroupSums:
    """One pass."""
    problem = solution.problem.focused(groups)
    sizes = GroupSums(len(groups), partial(influence_sizes, solution.typical))
    accumulators, most_rows = [*scores.accumulators, sizes], problem.most_rows(expanded=True) // 2
    run_pass(scores.frame.table, problem.row_filter, accumulators, "Refining", most_rows, prepare)
    return sizes


def _our_rounding(solution: Solution, scale: Floats, largest: Floats, extended: Bools) -> Floats:
    """How far the arithmetic may move each standard error, in units of a classical one."""
    inflation = np.maximum(solution.inflation, 1)
    condition = np.maximum(np.minimum(inflation, CHOLESKY_INFLATION), np.sqrt(inflation))
    plain, refined = EPSILON * condition, REFINED_ROUNDING * np.sqrt(inflation)
    influences = np.where(extended[:, None], refined, plain) * np.sqrt(largest)
    response = solution.decomposition.lengths[:, RESPONSE] / np.sqrt(solution.weight)
    rounding: Floats = (influences + REFINED_ROUNDING * response / scale).T
    return rounding


def _joined(
    estimates: Estimates,
    coarse: Covariance,
    summed: Floats,
    column_indices: Ints,
    lost: Bools,
    reach: Floats,
    stretch: Floats,
) -> Covariance:
    """The influences as further scores, each stretched to the size of the largest."""
    assert coarse.meat is not None
    width, added = estimates.kept.shape[1], estimates.kept.shape[1] + np.arange(len(column_indices))
    stretches = np.c_[np.ones(estimates.kept.shape), stretch]
    meat = summed * outer(stretches, stretches)
    meat[:, :width, :width] = np.where(
        any_each(lost)[:, None, None], orthonormal(estimates, meat[:, :width, :width]), coarse.meat
    )
    if not estimates.solution.ill_conditioned.any():
        meat[:, :width, width:] = (
            estimates.decomposition.inverse.swapaxes(1, 2) @ meat[:, :width, width:]
        )
        meat[:, width:, :width] = meat[:, :width, width:].swapaxes(1, 2)

    padding = ((0, 0), (0, 0), (0, len(column_indices)))
    bread = np.pad(coarse.bread, padding)
    bread[:, column_indices] *= ~lost[..., None]
    bread[:, column_indices, added] = np.where(lost, reach / np.where(stretch > 0, stretch, 1), 0)
    # Predictions can rest on these rows only where adding them up does not cancel.
    offsets = np.abs(estimates.solution.shift) * np.sqrt(squares(estimates.decomposition.inverse))
    offsets = (offsets**2).sum(axis=1) * estimates.solution.weight
    mild = (np.maximum(offsets, estimates.solution.inflation) < CHOLESKY_INFLATION)[:, None, None]
    shifted = np.where(mild, estimates.as_working(bread), np.pad(coarse.working_bread, padding))
    return Covariance(bread, shifted, meat, coarse.scale, coarse.df, orthonormal=coarse)


def _too_uneven(group: int) -> DataError:
    return DataError(
        "the response spans too many orders of magnitude for its robust errors to be worked out",
        hint="If its extreme value marks a gap, name it with --na. `regress describe` shows it.",
    )
