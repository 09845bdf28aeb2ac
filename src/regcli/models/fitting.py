"""Fitting formulas: a design, a solution, and the residual pass that everything else shares.

The residual pass has two kinds of sums. The standard errors need some, and the summary and the
notes need others. A caller who may never read the summary can leave those for `summarised`.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from regcli.design.model_frame import Failures, ModelFrame
from regcli.design.passes import Accumulator, run_pass
from regcli.design.request import Request
from regcli.errors import DataError
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.linalg.collinearity import describe_dependency
from regcli.linalg.estimates import Estimates, Totals
from regcli.linalg.least_squares import Solution
from regcli.linalg.problem import ResidualMaker
from regcli.models.estimator import Estimator, Fit, FitContext, ResidualPassNeeds
from regcli.models.fixed_effects import effect_structure
from regcli.models.frame_builder import FrameBuilder, SeparatedRowsError
from regcli.models.ols import Ordinary
from regcli.models.residual_moments import Moments, SquaredResiduals
from regcli.numeric.arrays import Floats, any_along, union
from regcli.sources.table import Table
from regcli.vcov.choices import COVARIANCE_ESTIMATORS
from regcli.vcov.covariance import classical

if TYPE_CHECKING:
    from regcli.linalg.effect_structure import EffectStructure


def fit_formulas(
    request: Request, table: Table, formulas: Sequence[Formula], needs: Sequence[ResidualPassNeeds]
) -> list[Fit]:
    """Fit each formula to the rows that it uses, and gather its `needs` in the residual pass."""
    builder = FrameBuilder(request, table, formulas)
    fits: dict[int, Fit] = {}
    for indices in builder.sharing_rows():
        shared = _fit_formula_set(builder, indices, needs)
        fits.update(zip(indices, shared, strict=True))
    return [fits[index] for index in range(len(formulas))]


def gather_again(fit: Fit, needs: ResidualPassNeeds) -> None:
    """Make another residual pass over a finished fit, if further analyses need one."""
    accumulators = needs.accumulators(fit)
    if not accumulators:
        return
    maker = fit.estimates.solution.residual_maker(needs.leverage)
    maker = maker._replace(scale=fit.residual_maker.scale)
    _residual_pass(fit.frame, maker, accumulators, maker.ill_conditioned)


def summarised(fit: Fit) -> Fit:
    """Return a fit that has the sums for its summary, after a pass if they were left out.

    The given fit is not changed, so a pass that is interrupted can be made again.
    """
    if fit.draft_estimates is None:
        return fit
    result = fit._replace(
        estimator=copy.copy(fit.estimator),
        covariance_estimator=copy.copy(fit.covariance_estimator),
        moments=Moments(fit.frame.n_groups),
        draft_estimates=None,
    )
    draft = result._replace(
        estimates=fit.draft_estimates, covariance=classical(fit.draft_estimates)
    )
    _pass_over_draft(draft, _summary_accumulators(draft))
    return result


def _fit_formula_set(
    builder: FrameBuilder, indices: Sequence[int], needs: Sequence[ResidualPassNeeds]
) -> list[Fit]:
    """Fit formulas that share their rows. A GLM that must drop separated rows restarts them."""
    separated = None
    while True:
        frames = builder.frames(indices, separated)
        try:
            return _fit_on_shared_rows(frames, [needs[index] for index in indices])
        except SeparatedRowsError as error:
            separated = union([error.rows] if separated is None else [separated, error.rows])


def _fit_on_shared_rows(
    frames: Sequence[ModelFrame], needs: Sequence[ResidualPassNeeds]
) -> list[Fit]:
    """Fit one formula to each frame. Those with the same fixed effects share their structure."""
    structures: dict[tuple[tuple[str, ...], ...], EffectStructure] = {}
    fits = []
    for frame, formula, formula_needs in zip(frames, frames[0].formulas, needs, strict=True):
        if formula.fixed_effects and formula.fixed_effects not in structures:
            structures[formula.fixed_effects] = effect_structure(frame, formula.fixed_effects)
        fits.append(
            fit_formula(frame, formula, structures.get(formula.fixed_effects), formula_needs)
        )
    return fits


def fit_formula(
    frame: ModelFrame, formula: Formula, effects: "EffectStructure | None", needs: ResidualPassNeeds
) -> Fit:
    """Fit one formula to the rows of a frame."""
    COVARIANCE_ESTIMATORS[frame.options.covariance].require_suitable(frame, formula)
    failures = Failures(frame.group_labels, frame.n_groups)
    failures.add_error(frame.n_rows == 0, DataError("None of the rows in this group can be used."))
    context = FitContext.start(frame, formula, effects, failures)

    estimator = _choose_estimator(frame, formula)
    request = frame.request._replace(options=estimator.prepare(context))
    context = context._replace(frame=frame._replace(request=request))
    solution = estimator.solve(context)

    draft = _draft(context, estimator, solution, needs.leverage)
    if not needs.summary:
        return _finish(draft, needs.accumulators(draft))._replace(draft_estimates=draft.estimates)
    summary_sums = _summary_accumulators(draft, needs.residual_shape)
    return _finish(draft, [*summary_sums, *needs.accumulators(draft)])


def _choose_estimator(frame: ModelFrame, formula: Formula) -> Estimator:
    if frame.options.family == "negbin":
        from regcli.models.glm.negative_binomial import NegativeBinomialLikelihood

        return NegativeBinomialLikelihood(frame.options.family)
    if frame.options.family:
        from regcli.models.glm.likelihood import MaximumLikelihood

        return MaximumLikelihood(frame.options.family)
    if frame.options.quantile:
        from regcli.models.quantile.regression import Quantile

        return Quantile(frame.options.quantile)
    if frame.options.huber:
        from regcli.models.huber.m_estimation import Huber

        return Huber()
    if formula.instruments:
        from regcli.models.iv import TwoStage

        return TwoStage()
    return Ordinary()


def _draft(context: FitContext, estimator: Estimator, solution: Solution, leverage: bool) -> Fit:
    """Return the fit as it stands before the residual pass."""
    frame = context.frame
    estimates = _estimates(frame, estimator, solution, solution.rss)
    if frame.options.collinear == "error":
        context.failures.add(any_along(estimates.dropped), partial(_collinear_error, estimates))

    covariance_class = COVARIANCE_ESTIMATORS[frame.options.covariance]
    maker = solution.residual_maker(leverage or covariance_class.needs_leverage)
    return Fit(
        frame=frame,
        estimator=estimator,
        totals=Totals.of(context.products),
        effects=context.effects,
        estimates=estimates,
        covariance=classical(estimates),
        covariance_estimator=covariance_class(
            frame, context.effects, maker, is_default=estimator.chose_errors
        ),
        residual_maker=maker,
        moments=Moments(frame.n_groups),
        failures=context.failures,
    )


def _summary_accumulators(draft: Fit, residual_shape: bool = True) -> list[Accumulator]:
    """Return the sums of the residual pass that only the summary and the notes need."""
    moments = [draft.moments] if residual_shape or draft.estimator.uses_moments else []
    return [
        *moments,
        *draft.estimator.accumulators(draft),
        *draft.covariance_estimator.note_accumulators(draft.estimates),
    ]


def _finish(draft: Fit, other_sums: Sequence[Accumulator]) -> Fit:
    """Settle the dispersion and the covariance, with a residual pass if anything needs one."""
    estimates = draft.estimates
    accumulators = [*other_sums, *draft.covariance_estimator.accumulators]
    if draft.estimator.dispersion_needs_residuals(estimates.solution):
        squares = SquaredResiduals(draft.residual_maker.scale)
        _pass_over_draft(draft, [squares, *accumulators])
        estimates = _estimates(draft.frame, draft.estimator, estimates.solution, squares.total)
    elif accumulators:
        _pass_over_draft(draft, accumulators)

    estimates, covariance = draft.covariance_estimator.covariance(estimates, draft.failures)
    return draft._replace(estimates=estimates, covariance=covariance)


def _pass_over_draft(draft: Fit, accumulators: Sequence[Accumulator]) -> None:
    """Make a residual pass whose blocks are the same whichever sums it gathers."""
    maker = draft.residual_maker
    expanded = maker.ill_conditioned or draft.covariance_estimator.expands_scores
    _residual_pass(draft.frame, maker, accumulators, expanded)


def _residual_pass(
    frame: ModelFrame, maker: ResidualMaker, accumulators: Sequence[Accumulator], expanded: bool
) -> None:
    most_rows = maker.problem.max_block_rows(expanded)
    run_pass(
        frame.table,
        frame.row_filter,
        accumulators,
        "Computing residuals",
        most_rows,
        maker.residuals_of,
    )


def _estimates(
    frame: ModelFrame, estimator: Estimator, solution: Solution, pearson_squares: Floats
) -> Estimates:
    dispersion = estimator.dispersion(solution, pearson_squares)
    minimum_norm = frame.options.collinear == "pinv"
    return Estimates(solution, dispersion, minimum_norm)


def _collinear_error(estimates: Estimates, group: int) -> DataError:
    first_dropped = int(estimates.dropped[group].argmax())
    hint = Message(
        "This is perfect multicollinearity, so the coefficients have no unique estimates. Remove "
        "the redundant term, or use {} to drop it automatically, or {} for the minimum-norm "
        "solution.",
        Flag("--collinear", "drop"),
        Flag("--collinear", "pinv"),
    )
    return DataError(f"{describe_dependency(estimates, group, first_dropped)}.", hint=hint)
