"""One formula's whole fit: the design, the solution, and the residual pass that all else shares."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.moments import Moments
from regcli.accumulate.passes import Accumulator, run_pass
from regcli.accumulate.residuals import Fitted
from regcli.design.design import Design
from regcli.errors import DataError
from regcli.estimate.absorbing import absorb_again
from regcli.estimate.designing import learn_design, yielding_baselines
from regcli.estimate.failures import Failures
from regcli.estimate.least_squares import Solved, solve
from regcli.estimate.model_frame import ModelFrame
from regcli.estimate.refining import refine_solution
from regcli.estimate.sandwich import Sandwich
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats, any_each
from regcli.numeric.tolerances import REFINED_ROUNDING
from regcli.options import Analyses
from regcli.stats.covariance import (
    Covariance,
    classical,
    largest_summed,
    sandwich,
    without_negative_eigenvalues,
)
from regcli.stats.estimates import Fit
from regcli.words.collinearity import describe_dependency

if TYPE_CHECKING:
    from regcli.accumulate.extremes import Points
    from regcli.accumulate.plot_points import PlotPoints
    from regcli.accumulate.ranges import Ranges


class Estimate(NamedTuple):
    frame: ModelFrame
    solved: Solved
    fitted: Fitted
    fit: Fit
    covariance: Covariance
    sandwich: Sandwich
    failures: Failures
    moments: Moments
    diagnosed: dict[str, Floats] = {}
    influential: "Points | None" = None
    outlying: "Points | None" = None
    response_kind: dict[str, Bools] = {}
    ranges: "Ranges | None" = None
    plotted: "PlotPoints | None" = None

    @property
    def design(self) -> Design:
        return self.solved.problem.design

    def with_leverage(self) -> Fitted:
        if self.fitted.effect_leverage or self.solved.absorber is None:
            return self.fitted
        return self.fitted._replace(effect_leverage=self.solved.absorber.leverage())


def estimate(frame: ModelFrame, formula: Formula, analyses: Analyses) -> Estimate:
    groups, options = frame.sample.groups, frame.options
    failures = Failures(frame.groups, groups)
    failures.add(frame.counts.used[:-1] == 0, lambda _: DataError("none of its rows can be used"))
    design = learn_design(frame, formula, failures)
    solved = solve(frame, design, failures, yielding_baselines(frame, design))
    design = solved.problem.design
    draft = Fit(solved.totals, solved.solution, solved.solution.rss, options.collinear == "pinv")
    if options.collinear == "error":
        failures.add(any_each(draft.dropped), partial(_collinear_error, draft, design))

    diagnose = analyses.needs_diagnostics
    wants_leverage = (
        diagnose or analyses.residuals or analyses.plots or options.se in ("hc2", "hc3")
    )
    fitted = _fitted(solved, draft, bool(wants_leverage))
    scores = Sandwich(frame, solved, not solved.absorber or bool(fitted.effect_leverage))
    moments = Moments(groups, design.width, diagnose)
    accumulators: list[Accumulator] = [moments, *scores.accumulators]
    extras = None
    if analyses.needs_influence or analyses.needs_ranges:
        from regcli.estimate.residual_pass import Extras

        extras = Extras(frame, solved, draft, analyses)
        accumulators += extras.accumulators
    most_rows = solved.problem.most_rows(fitted.ill_conditioned or scores.expands_dummies)
    run_pass(frame.table, frame.sample, accumulators, "Checking residuals", most_rows, fitted.on)

    rss = moments.powers[:, 1] * fitted.scale**2
    fit = Fit(solved.totals, solved.solution, rss, options.collinear == "pinv")
    found = Estimate(frame, solved, fitted, fit, classical(fit), scores, failures, moments)
    if scores.accumulators:
        found = _with_sandwich(found)
    if extras is None:
        return found
    return found._replace(
        diagnosed=extras.auxiliary.figures(fit, moments) if extras.auxiliary else {},
        influential=extras.influential.points() if extras.influential else None,
        outlying=extras.outlying.points() if extras.outlying else None,
        response_kind=extras.auxiliary.response_kind() if extras.auxiliary else {},
        ranges=extras.ranges,
        plotted=extras.plotted,
    )


def _with_sandwich(found: Estimate) -> Estimate:
    from regcli.estimate.influences import from_influences, lost_variances

    found.sandwich.require_defined(found.fit, found.failures)
    meat = found.sandwich.meat(found.fit)
    robust, largest = sandwich(found.fit, meat, found.fitted.scale), largest_summed(found.fit, meat)
    lost = lost_variances(found.fit, robust, largest) & ~found.failures.failed[:, None]
    if lost.any():
        found = _refined(found, any_each(lost))
        robust = from_influences(
            found.sandwich, found.fit, found.fitted, robust, largest, lost, found.failures
        )
    if len(found.frame.options.cluster) == 2:
        robust = without_negative_eigenvalues(found.fit, robust, largest)
    return found._replace(covariance=robust)


def _refined(found: Estimate, groups: Bools) -> Estimate:
    """With the coefficients and the effects to all the digits of double-double."""
    table, (problem, totals, solution, absorber) = found.frame.table, found.solved
    if absorber:
        problem = absorb_again(table, problem, absorber, solution.decomposition.lengths)
    solution = refine_solution(table, problem, solution, groups, REFINED_ROUNDING)
    return found._replace(
        solved=Solved(problem, totals, solution, absorber),
        fitted=found.fitted._replace(
            problem=problem, residual_coefficients=solution.residual_coefficients, extended=True
        ),
        fit=Fit(totals, solution, found.fit.rss, found.frame.options.collinear == "pinv"),
    )


def _collinear_error(fit: Fit, design: Design, group: int) -> DataError:
    slot = int(fit.dropped[group].argmax())
    hint = "Leave it out, or use --collinear drop or --collinear pinv."
    return DataError(describe_dependency(fit, design.coding.names, group, slot), hint=hint)


def _fitted(solved: Solved, draft: Fit, leverage: bool) -> Fitted:
    solution, inverse = solved.solution, solved.solution.decomposition.inverse
    ill_conditioned = bool(solution.ill_conditioned.any())
    spread = np.sqrt(solution.rss / draft.nobs)
    return Fitted(
        solved.problem,
        solution.residual_coefficients,
        solution.refined,
        inverse,
        inverse @ inverse.swapaxes(1, 2) if leverage and not ill_conditioned else None,
        ill_conditioned,
        any_each(draft.kept, 0),
        np.where(spread > 0, spread, 1),
        solved.absorber.leverage() if solved.absorber and leverage else None,
    )
