"""What the residual pass gathers for diagnostics and plots. It loads only when they are wanted."""

from functools import partial

import numpy as np

from regcli.accumulate.auxiliary import auxiliary_sums, power_sums
from regcli.accumulate.extremes import ExtremeRows, influence_order, outlier_order
from regcli.accumulate.moments import Moments
from regcli.accumulate.passes import Accumulator
from regcli.accumulate.plot_points import Outline, PlotPoints
from regcli.accumulate.ranges import Ranges
from regcli.accumulate.sums import GroupSums, LevelSums
from regcli.design.design import Design
from regcli.estimate.least_squares import Solved
from regcli.estimate.model_frame import ModelFrame
from regcli.numeric.arrays import Bools, Floats
from regcli.options import Analyses
from regcli.results.glossary import MOST_OUTLIERS
from regcli.stats import diagnostics
from regcli.stats.estimates import Fit

_INFLUENTIAL, _NOTABLE = 5, 10


class Extras:
    def __init__(self, frame: ModelFrame, solved: Solved, draft: Fit, analyses: Analyses) -> None:
        design = solved.problem.design
        self.auxiliary = _Auxiliary(solved, draft) if analyses.needs_diagnostics else None
        self.influential: ExtremeRows | None = None
        self.outlying = ExtremeRows(MOST_OUTLIERS, outlier_order) if self.auxiliary else None
        self.ranges: Ranges | None = None
        self.plotted: PlotPoints | None = None
        if analyses.needs_influence:
            self.influential = ExtremeRows(
                _NOTABLE if analyses.notable else _INFLUENTIAL, influence_order
            )
        if analyses.needs_ranges:
            self.ranges = Ranges(_numeric_columns(frame, design), frame.sample.groups)
        if set(analyses.plots) - {"coef"}:
            self.plotted = _plot_points(frame, design, draft)

    @property
    def accumulators(self) -> list[Accumulator]:
        own = [
            extra for extra in (self.influential, self.outlying, self.ranges, self.plotted) if extra
        ]
        return [*own, *(self.auxiliary.accumulators if self.auxiliary else ())]


def _numeric_columns(frame: ModelFrame, design: Design) -> list[str]:
    """The input's columns that the predictors use as numbers."""
    numeric = (v for v in design.formula.variables if v.key not in design.factors)
    names = dict.fromkeys(name.value for variable in numeric for name in variable.inner.names())
    columns = frame.table.columns
    return [name for name in names if name in columns and columns[name].kind != "text"]


def _fitted_spread(fit: Fit) -> tuple[Floats, Floats]:
    """The centre and spread of the fitted values. With no constant, their origin matters."""
    spread = np.sqrt(fit.ess / fit.totals.weight)
    return np.where(fit.centred, fit.totals.means[:, -1], 0), np.where(spread > 0, spread, 1)


def _plot_points(frame: ModelFrame, design: Design, draft: Fit) -> PlotPoints:
    centre, spread = _fitted_spread(draft)
    outline = Outline(
        float(centre[0]),
        float(spread[0]),
        float(draft.parameters[0] / draft.nobs[0]),
        next(iter(_numeric_columns(frame, design)), None),
        next((factor.key for factor in design.factors.values()), None),
    )
    return PlotPoints(frame.table.rows, int(draft.nobs[0]), outline)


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

    def response_kind(self) -> dict[str, Bools]:
        return {name: self._sums[f"not {name}"] == 0 for name in ("positive", "binary")}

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
