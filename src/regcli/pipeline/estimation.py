"""One formula's whole fit: the design, the solution, and the residual pass that all else shares."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.moments import Moments
from regcli.accumulate.passes import Accumulator, run_pass
from regcli.accumulate.residuals import Fitted
from regcli.arrays import Floats, any_each
from regcli.design.design import Design
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.options import Analyses
from regcli.pipeline.failures import Failures
from regcli.pipeline.learning import learn_design
from regcli.pipeline.sandwich import Sandwich
from regcli.pipeline.solving import Solved, solve
from regcli.pipeline.study import Study
from regcli.stats.covariance import Covariance
from regcli.stats.fit import Fit
from regcli.words.collinearity import describe_dependency

if TYPE_CHECKING:
    from regcli.accumulate.extremes import Points
    from regcli.accumulate.plot_points import PlotPoints
    from regcli.accumulate.ranges import Ranges


class Estimate(NamedTuple):
    study: Study
    solved: Solved
    fitted: Fitted
    fit: Fit
    covariance: Covariance
    sandwich: Sandwich
    failures: Failures
    moments: Moments
    diagnosed: dict[str, Floats] = {}
    influential: "Points | None" = None
    ranges: "Ranges | None" = None
    plotted: "PlotPoints | None" = None

    @property
    def design(self) -> Design:
        return self.solved.problem.design


def estimate(study: Study, formula: Formula, analyses: Analyses) -> Estimate:
    groups, options = study.sample.groups, study.options
    failures = Failures(study.groups, groups)
    failures.add(study.counts.used[:-1] == 0, lambda _: DataError("none of its rows can be used"))
    design = learn_design(study, formula, failures)
    solved = solve(study, design, failures)
    draft = Fit(solved.totals, solved.solution, solved.solution.rss, options.collinear == "pinv")
    if options.collinear == "error":
        failures.add(any_each(draft.dropped), partial(_collinear_error, draft, design))

    diagnose = analyses.needs_diagnostics
    wants_leverage = (
        diagnose or analyses.residuals or analyses.plots or options.se in ("hc2", "hc3")
    )
    fitted = _fitted(solved, draft, bool(wants_leverage))
    sandwich = Sandwich(study, solved, not solved.absorber or bool(fitted.effect_leverage))
    moments = Moments(groups, design.width, diagnose)
    accumulators: list[Accumulator] = [moments, *sandwich.accumulators]
    extras = None
    if analyses.needs_influence or analyses.needs_ranges:
        from regcli.pipeline.extras import Extras

        extras = Extras(study, solved, draft, analyses)
        accumulators += extras.accumulators
    most_rows = solved.problem.most_rows(fitted.delicate or sandwich.expands_dummies)
    run_pass(study.table, study.sample, accumulators, "Checking residuals", most_rows, fitted.on)

    rss = moments.powers[:, 1] * fitted.scale**2
    fit = Fit(solved.totals, solved.solution, rss, options.collinear == "pinv")
    covariance = sandwich.covariance(fit, failures)
    found = Estimate(study, solved, fitted, fit, covariance, sandwich, failures, moments)
    if extras is None:
        return found
    return found._replace(
        diagnosed=extras.auxiliary.figures(fit, moments) if extras.auxiliary else {},
        influential=extras.influential.points() if extras.influential else None,
        ranges=extras.ranges,
        plotted=extras.plotted,
    )


def _collinear_error(fit: Fit, design: Design, group: int) -> DataError:
    slot = int(fit.dropped[group].argmax())
    hint = "Leave it out, or use --collinear drop or --collinear pinv."
    return DataError(describe_dependency(fit, design.coding.names, group, slot), hint=hint)


def _fitted(solved: Solved, draft: Fit, leverage: bool) -> Fitted:
    solution, inverse = solved.solution, solved.solution.factor.inverse
    delicate = bool(solution.delicate.any())
    spread = np.sqrt(solution.rss / draft.nobs)
    return Fitted(
        solved.problem,
        solution.contrast,
        solution.refined,
        inverse,
        inverse @ inverse.swapaxes(1, 2) if leverage and not delicate else None,
        delicate,
        any_each(draft.kept, 0),
        np.where(spread > 0, spread, 1),
        solved.absorber.leverage() if solved.absorber and leverage else None,
    )
