"""One formula's whole fit: the design, the solution, and the residual pass that all else shares."""

from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.accumulate.auxiliary import auxiliary_sums, power_sums
from regcli.accumulate.extremes import Influential, Points
from regcli.accumulate.moments import Moments
from regcli.accumulate.passes import Accumulator, run_pass
from regcli.accumulate.plot_points import Outline, PlotPoints
from regcli.accumulate.ranges import Ranges
from regcli.accumulate.residuals import Fitted
from regcli.accumulate.sums import GroupSums, LevelSums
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
from regcli.stats import diagnostics
from regcli.stats.covariance import Covariance
from regcli.stats.fit import Fit
from regcli.words.collinearity import describe_dependency

_INFLUENTIAL, _NOTABLE = 5, 10


class Estimate(NamedTuple):
    study: Study
    solved: Solved
    fitted: Fitted
    fit: Fit
    covariance: Covariance
    sandwich: Sandwich
    failures: Failures
    moments: Moments
    diagnosed: dict[str, Floats]
    influential: Points | None
    ranges: Ranges | None
    plotted: PlotPoints | None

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

    diagnose = analyses.diagnose or analyses.explain
    wants_leverage = (
        diagnose or analyses.residuals or analyses.plots or options.se in ("hc2", "hc3")
    )
    fitted = _fitted(solved, draft, bool(wants_leverage))
    sandwich = Sandwich(study, solved, not solved.absorber or bool(fitted.effect_leverage))
    moments = Moments(groups, design.width, diagnose)
    auxiliary = _Auxiliary(solved, draft) if diagnose else None
    influential = None
    if diagnose or analyses.notable or "leverage" in analyses.plots:
        influential = Influential(_NOTABLE if analyses.notable else _INFLUENTIAL)
    ranges = None
    if analyses.ranges or analyses.explain or analyses.plots:
        ranges = Ranges(numeric_columns(study, design), groups)
    plotted = _plot_points(study, design, draft) if set(analyses.plots) - {"coef"} else None
    accumulators: list[Accumulator] = [moments, *sandwich.accumulators]
    accumulators += [extra for extra in (influential, ranges, plotted) if extra]
    accumulators += auxiliary.accumulators if auxiliary else []
    most_rows = solved.problem.most_rows(fitted.delicate or sandwich.expands_dummies)
    run_pass(study.table, study.sample, accumulators, "Checking residuals", most_rows, fitted.on)

    rss = moments.powers[:, 1] * fitted.scale**2
    fit = Fit(solved.totals, solved.solution, rss, options.collinear == "pinv")
    covariance = sandwich.covariance(fit, failures)
    diagnosed = auxiliary.figures(fit, moments) if auxiliary else {}
    points = influential.points() if influential else None
    return Estimate(
        study,
        solved,
        fitted,
        fit,
        covariance,
        sandwich,
        failures,
        moments,
        diagnosed,
        points,
        ranges,
        plotted,
    )


def numeric_columns(study: Study, design: Design) -> list[str]:
    """The input's columns that the predictors use as numbers."""
    numeric = (v for v in design.formula.variables if v.key not in design.factors)
    names = dict.fromkeys(name.value for variable in numeric for name in variable.inner.names())
    columns = study.table.columns
    return [name for name in names if name in columns and columns[name].kind != "text"]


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


def _fitted_spread(fit: Fit) -> tuple[Floats, Floats]:
    """The centre and spread of the fitted values. With no constant, their origin matters."""
    spread = np.sqrt(fit.ess / fit.totals.weight)
    return np.where(fit.centred, fit.totals.means[:, -1], 0), np.where(spread > 0, spread, 1)


def _plot_points(study: Study, design: Design, draft: Fit) -> PlotPoints:
    centre, spread = _fitted_spread(draft)
    outline = Outline(
        float(centre[0]),
        float(spread[0]),
        float(draft.parameters[0] / draft.nobs[0]),
        next(iter(numeric_columns(study, design)), None),
        next((factor.key for factor in design.factors.values()), None),
    )
    return PlotPoints(study.table.rows, int(draft.nobs[0]), outline)


class _Auxiliary:
    """The sums behind --diagnose."""

    def __init__(self, solved: Solved, draft: Fit) -> None:
        self._absorber = solved.absorber
        scaling = _fitted_spread(draft)
        self._sums = GroupSums(len(draft.nobs), partial(auxiliary_sums, *scaling))
        self._by_level = {
            key: LevelSums(2, len(counts), partial(power_sums, *scaling, key, len(counts)))
            for key, _, counts, _ in (solved.absorber.effects if solved.absorber else ())
        }
        self.accumulators: list[Accumulator] = [self._sums, *self._by_level.values()]

    def figures(self, fit: Fit, moments: Moments) -> dict[str, Floats]:
        absorbed: Floats | float = 0.0
        if self._absorber:
            totals = {key: np.nan_to_num(sums.totals) for key, sums in self._by_level.items()}
            absorbed = self._absorber.explained(totals, self._absorber.solve(totals))
        return (
            diagnostics.breusch_pagan(fit, moments, self._sums.totals)
            | diagnostics.reset(fit, self._sums.totals, absorbed)
            | diagnostics.breusch_godfrey(fit, moments)
        )
