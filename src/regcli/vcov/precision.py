"""Recovering the robust variances that rounding in the meat has lost.

Beside one huge residual, a coefficient that this row cannot move has a variance far below the
rounding of the meat. But a coefficient is Σ w (a'x) y, where a is its column of inverse(X'WX). So
each row's influence a'x can be summed as a further score, and it leaves the huge row out before any
square is taken. Influences are worked out in doubles, and in double-double if that leaves doubt.

Below, arrays with the shape (group, influence) have one influence for each affected column.
"""

from collections.abc import Callable, Mapping
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.matrix import Matrix
from regcli.design.model_frame import Failures
from regcli.design.passes import GroupSums, run_pass
from regcli.design.rows import UsedRows
from regcli.errors import DataError
from regcli.hints import DESCRIBE, Flag, Message
from regcli.linalg.absorption import absorb_again
from regcli.linalg.estimates import Estimates
from regcli.linalg.least_squares import Solution, refine_inverse, refine_solution
from regcli.linalg.problem import ResidualMaker, Residuals
from regcli.numeric.arrays import Bools, Floats, Ints, any_along, diagonal, outer, sum_squares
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
from regcli.vcov.cluster_shares import combine_columns
from regcli.vcov.covariance import (
    Covariance,
    in_orthonormal_basis,
)


def from_influences(
    covariance_estimator: CovarianceEstimator,
    estimates: Estimates,
    coarse: Covariance,
    *,
    largest: Floats,
    lost: Bools,
    failures: Failures,
) -> tuple[Estimates, Covariance]:
    """Return refined estimates, and a covariance in which the lost variances are accurate.

    `coarse` is the covariance from the meat, and `lost` flags its inaccurate (group, column)
    variances. `largest` is each group's largest variance of an orthonormal score.
    """
    table = covariance_estimator.frame.table
    groups = any_along(lost)
    columns = np.flatnonzero(any_along(lost, 0))
    lost = lost[:, columns]
    estimates = _refine_estimates(table, estimates, groups)
    solution = estimates.solution
    width = estimates.kept.shape[1]
    maker = covariance_estimator.maker._replace(
        problem=solution.problem,
        residual_coefficients=solution.residual_coefficients,
        extended=True,
    )

    # A reported coefficient is t'c, where c are the working coefficients. Each t is divided by the
    # classical standard error, so that its influences have unit length.
    to_reported = estimates.as_reported(np.broadcast_to(np.eye(width), maker.inverse.shape))
    classical_errors = np.sqrt(sum_squares(estimates.root[:, columns]))
    targets = np.where(lost[..., None], to_reported[:, columns] / classical_errors[..., None], 0)
    inverse = estimates.decomposition.inverse
    weights = targets @ inverse @ inverse.swapaxes(1, 2)  # (group, influence, column)

    is_extended = np.zeros(len(columns), dtype=bool)
    refined: dict[int, DoubleDouble] = {}
    while True:
        widened = covariance_estimator.with_extra_scores(maker, len(columns))
        make_rows = partial(_Influences, maker, weights, refined)
        sizes = _sum_influences(widened, make_rows, solution, groups)
        meat = widened.meat(estimates)
        assert meat is not None
        errors = np.sqrt(np.abs(diagonal(meat.total)[:, width:]))
        score_lengths = np.sqrt(sizes["scores"])
        rounding = _arithmetic_rounding(solution, maker.scale, largest, is_extended)
        tolerated = SANDWICH_ERROR * np.maximum(errors, ZERO_SANDWICH * score_lengths)
        is_doubtful = lost & (rounding > tolerated)
        if is_extended.any() or not is_doubtful.any():
            break

        # Go round once more, with the doubtful influences in double-double.
        is_extended = any_along(is_doubtful, 0)
        positions = np.flatnonzero(is_extended).tolist()
        doubtful_targets = [targets[:, position] for position in positions]
        refined_weights = refine_inverse(table, solution, doubtful_targets, groups)
        refined = dict(zip(positions, refined_weights, strict=True))

    # A coefficient that the scores cannot move has a standard error of zero, not of rounding.
    is_zero = errors <= rounding + SUM_ROUNDING * score_lengths + np.sqrt(sizes["rounding"])
    rounding_matters = (
        rounding > VISIBLE_RESIDUAL * (solution.typical_response / maker.scale)[:, None]
    )
    failures.add(any_along(is_doubtful & is_zero & rounding_matters), _too_uneven_error)

    stretch = np.where(lost & ~is_zero, np.sqrt(largest)[:, None] / errors, 0)
    recovered = _Recovered(columns, lost, classical_errors, stretch)
    return estimates, _with_influences(estimates, coarse, meat.total, recovered)


class _Influences(Residuals):
    """A block's residuals, whose scores also include the influences a'x."""

    def __init__(
        self,
        maker: ResidualMaker,
        weights: Floats,
        refined: Mapping[int, DoubleDouble],
        rows: UsedRows,
    ) -> None:
        super().__init__(maker, maker.problem.evaluate(rows, maker.extended))
        matrix = self.working.matrix
        self.influences = combine_columns(matrix, weights)
        for position, combination in refined.items():
            self.influences[position] = matrix.extended_times(combination).high

    @cached_property
    def score_regressors(self) -> Matrix:
        predictors = super().score_regressors
        added = predictors.width + np.arange(len(self.influences))
        return Matrix(
            predictors.width + len(added),
            np.r_[predictors.column_indices, added],
            np.r_[predictors.dense, self.influences],
            predictors.dummies,
            self.segments,
        )


def _refine_estimates(table: Table, estimates: Estimates, groups: Bools) -> Estimates:
    """Refine the coefficients and the fixed effects to all the digits of double-double."""
    solution = estimates.solution
    if solution.absorber:
        lengths = solution.decomposition.lengths
        problem = absorb_again(table, solution.problem, solution.absorber, lengths)
        solution = solution._replace(problem=problem)
    solution = refine_solution(table, solution, groups, until=REFINED_ROUNDING)
    return estimates.with_solution(solution)


def _sum_influences(
    covariance_estimator: CovarianceEstimator,
    make_rows: Callable[[UsedRows], _Influences],
    solution: Solution,
    groups: Bools,
) -> GroupSums:
    """Fill the estimator's sums in one pass, and return the sizes of the influences' scores."""
    problem = solution.problem.focused(groups)
    sizes = GroupSums(len(groups), partial(_influence_sizes, solution.typical_response))
    accumulators = [*covariance_estimator.accumulators, sizes]
    most_rows = problem.max_block_rows(expanded=True) // 2
    table = covariance_estimator.frame.table
    run_pass(table, problem.row_filter, accumulators, "Refining", most_rows, make_rows)
    return sizes


def _influence_sizes(typical: Floats, rows: _Influences) -> tuple[Ints, dict[str, Floats]]:
    """Sum the squares of the scores, and of what the response's own rounding could put in them."""
    segments = rows.segments
    rounding = np.fmin(
        INPUT_ROUNDING * np.abs(rows.observed), VISIBLE_RESIDUAL * segments.broadcast(typical)
    )
    rounding = rows.working.weighted(rounding / segments.broadcast(rows.maker.scale))
    sums = segments.cross(rows.influences**2, np.array([rows.score_residuals, rounding]) ** 2)
    return segments.ids, {"scores": sums[..., 0], "rounding": sums[..., 1]}


def _arithmetic_rounding(
    solution: Solution, scale: Floats, largest: Floats, is_extended: Bools
) -> Floats:
    """Bound how far our arithmetic moves each standard error, in units of the classical one."""
    inflation = np.maximum(solution.inflation, 1)
    condition = np.maximum(np.minimum(inflation, CHOLESKY_INFLATION), np.sqrt(inflation))
    in_doubles = EPSILON * condition
    in_double_double = REFINED_ROUNDING * np.sqrt(inflation)
    of_influences = np.where(is_extended[:, None], in_double_double, in_doubles) * np.sqrt(largest)

    response_size = solution.decomposition.lengths[:, RESPONSE] / np.sqrt(solution.weight)
    rounding: Floats = (of_influences + REFINED_ROUNDING * response_size / scale).T
    return rounding


class _Recovered(NamedTuple):
    """The coefficients whose variances come from their influences."""

    columns: Ints
    lost: Bools  # (group, influence)
    classical_errors: Floats  # (group, influence)
    stretch: Floats  # (group, influence): brings each score to the size of the largest, or to zero


def _with_influences(
    estimates: Estimates, coarse: Covariance, summed: Floats, recovered: _Recovered
) -> Covariance:
    """Return a covariance in which each lost coefficient rests on its own influence's score."""
    assert coarse.meat is not None
    solution = estimates.solution
    inverse = estimates.decomposition.inverse
    width = estimates.kept.shape[1]
    columns, lost, classical_errors, stretch = recovered

    # A coefficient whose variance is zero needs no score, and only loses its bread.
    has_score = any_along(stretch > 0, 0)
    scores = np.flatnonzero(np.r_[np.ones(width, dtype=bool), has_score])
    stretches = np.c_[np.ones(estimates.kept.shape), stretch[:, has_score]]
    meat = summed[:, scores[:, None], scores] * outer(stretches, stretches)
    # The pass skipped the groups that have lost nothing, so they keep their coarse meat.
    was_summed = any_along(lost)[:, None, None]
    of_columns = in_orthonormal_basis(estimates, meat[:, :width, :width])
    meat[:, :width, :width] = np.where(was_summed, of_columns, coarse.meat)
    if not solution.ill_conditioned.any():
        meat[:, :width, width:] = inverse.swapaxes(1, 2) @ meat[:, :width, width:]
        meat[:, width:, :width] = meat[:, :width, width:].swapaxes(1, 2)

    padding = ((0, 0), (0, 0), (0, len(scores) - width))
    bread = np.pad(coarse.bread, padding)
    bread[:, columns] *= ~lost[..., None]
    unstretched = np.where(lost, classical_errors / np.where(stretch > 0, stretch, 1), 0)
    bread[:, columns[has_score], np.arange(width, len(scores))] = unstretched[:, has_score]

    # Predictions can use the new bread only where converting it to the shifted columns is accurate.
    shifts = np.abs(solution.shift) * np.sqrt(sum_squares(inverse))
    shift_inflation = (shifts**2).sum(axis=1) * solution.weight
    is_accurate = np.maximum(shift_inflation, solution.inflation) < CHOLESKY_INFLATION
    working_bread = np.where(
        is_accurate[:, None, None],
        estimates.as_working(bread),
        np.pad(coarse.working_bread, padding),
    )
    return Covariance(bread, working_bread, meat, coarse.scale, coarse.df, orthonormal=coarse)


def _too_uneven_error(group: int) -> DataError:
    return DataError(
        "The response spans too many orders of magnitude for robust standard errors to be "
        "computed accurately.",
        hint=Message(
            "Look for an extreme value with {}. If that value is a missing-value code, declare "
            "it with {}.",
            DESCRIBE,
            Flag("--na"),
        ),
    )
