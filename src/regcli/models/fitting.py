"""One formula's fit: its design, a solution, and the residual pass that all else shares."""

from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from regcli.design.model_frame import ModelFrame
from regcli.design.passes import Accumulator, run_pass
from regcli.design.request import Request
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.linalg.collinearity import describe_dependency
from regcli.linalg.estimates import Estimates, Totals
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import ResidualMaker
from regcli.models.estimator import Estimator, Fit, ResidualPassNeeds, start_fit
from regcli.models.frame_builder import FrameBuilder, SeparatedRowsError, effect_structure
from regcli.models.ols import Ordinary
from regcli.models.residual_moments import Moments
from regcli.numeric.arrays import Floats, any_each
from regcli.sources.table import Table
from regcli.vcov.choices import COVARIANCE_ESTIMATORS
from regcli.vcov.covariance import classical

if TYPE_CHECKING:
    from regcli.linalg.absorption import EffectStructure


def fit_formulas(
    request: Request, table: Table, formulas: Sequence[Formula], needs: Sequence[ResidualPassNeeds]
) -> list[Fit]:
    """Fit each formula to the rows that it uses, and gather its `needs` in the residual pass."""
    builder = FrameBuilder(request, table, formulas)
    fits: dict[int, Fit] = {}
    for numbers in builder.sharing_rows():
        separated = None
        while numbers[-1] not in fits:
            frames = builder.frames(numbers, separated)
            try:
                fitted = _fit_on_shared_rows(frames, [needs[number] for number in numbers])
            except SeparatedRowsError as error:
                if separated is None:
                    separated = np.zeros(table.rows, dtype=bool)
                separated[error.rows] = True
            else:
                fits.update(zip(numbers, fitted, strict=True))
    return [fits[number] for number in range(len(formulas))]


def _fit_on_shared_rows(
    frames: Sequence[ModelFrame], needs: Sequence[ResidualPassNeeds]
) -> list[Fit]:
    """Formulas with the same fixed effects share their structure, and all that is solved of it."""
    structures: dict[tuple[tuple[str, ...], ...], EffectStructure] = {}
    fits = []
    for frame, formula, its_needs in zip(frames, frames[0].formulas, needs, strict=True):
        if frame.effect_codes and formula.effects and formula.effects not in structures:
            structures[formula.effects] = effect_structure(
                frame.effect_codes, frame.table, frame.row_filter, formula.effects
            )
        fits.append(_fit_formula(frame, formula, structures.get(formula.effects), its_needs))
    return fits


def _fit_formula(
    frame: ModelFrame, formula: Formula, effects: "EffectStructure | None", needs: ResidualPassNeeds
) -> Fit:
    COVARIANCE_ESTIMATORS[frame.options.covariance].require_suitable(frame, formula)
    start, estimator = start_fit(frame, formula, effects), _estimator(frame, formula)
    frame = frame._replace(request=frame.request._replace(options=estimator.prepare(start)))
    start = start._replace(frame=frame)
    solution = estimator.solve(start)
    estimates = _estimates(frame, estimator, solution, solution.rss)
    if frame.options.collinear == "error":
        start.failures.add(any_each(estimates.dropped), partial(_collinear_error, estimates))
    kind = COVARIANCE_ESTIMATORS[frame.options.covariance]  # `prepare` may have chosen it
    maker = solution.residual_maker(needs.leverage or kind.needs_leverage)
    draft = Fit(
        frame=frame,
        estimator=estimator,
        totals=Totals.of(start.products),
        effects=start.effects,
        estimates=estimates,
        covariance=classical(estimates),
        residual_maker=maker,
        covariance_estimator=kind(frame, start.effects, maker, is_default=estimator.chose_errors),
        moments=Moments(frame.groups),
        failures=start.failures,
    )
    return _finished(draft, [*estimator.accumulators(draft), *needs.accumulators(draft)])


def gather_again(fit: Fit, needs: ResidualPassNeeds) -> None:
    if accumulators := needs.accumulators(fit):
        solution = fit.estimates.solution
        maker = solution.residual_maker(needs.leverage)._replace(scale=fit.residual_maker.scale)
        _residual_pass(fit.frame, maker, accumulators, maker.ill_conditioned)


def _residual_pass(
    frame: ModelFrame, maker: ResidualMaker, accumulators: Sequence[Accumulator], expanded: bool
) -> None:
    most_rows = maker.problem.most_rows(expanded)
    run_pass(frame.table, frame.row_filter, accumulators, "Checking residuals", most_rows, maker.on)


def _estimator(frame: ModelFrame, formula: Formula) -> Estimator:
    if frame.options.family:
        from regcli.models.glm.likelihood import MaximumLikelihood

        return MaximumLikelihood(frame.options.family)
    if formula.instruments:
        from regcli.models.iv import TwoStage

        return TwoStage()
    return Ordinary()


def _finished(draft: Fit, others: Sequence[Accumulator]) -> Fit:
    """The residual pass, which settles the dispersion and the covariance."""
    frame = draft.frame
    maker = draft.residual_maker
    covariance_estimator = draft.covariance_estimator
    accumulators = [draft.moments, *others, *covariance_estimator.accumulators]
    expanded = maker.ill_conditioned or covariance_estimator.expands_scores
    _residual_pass(frame, maker, accumulators, expanded)

    solution = draft.estimates.solution
    estimates = _estimates(frame, draft.estimator, solution, draft.squared_residuals)
    estimates, covariance = covariance_estimator.covariance(estimates, draft.failures)
    return draft._replace(estimates=estimates, covariance=covariance)


def _estimates(
    frame: ModelFrame, estimator: Estimator, solution: Solution, squares: Floats
) -> Estimates:
    dispersion = estimator.dispersion(solution, squares)
    return Estimates(solution, dispersion, frame.options.collinear == "pinv")


def _collinear_error(estimates: Estimates, group: int) -> DataError:
    column_index = int(estimates.dropped[group].argmax())
    hint = "Leave it out, or use --collinear drop or --collinear pinv."
    return DataError(describe_dependency(estimates, group, column_index), hint=hint)
