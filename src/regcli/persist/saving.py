"""A fit as a saved model."""

from collections.abc import Mapping

import numpy as np

from regcli.design.model_frame import ModelFrame
from regcli.errors import UsageError
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula
from regcli.models.estimator import Fit
from regcli.models.fitted_model import FittedEffect, Model, model_of
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions
from regcli.persist.schema import (
    SavedClock,
    SavedColumn,
    SavedEffect,
    SavedFit,
    SavedLevels,
    SavedModel,
)
from regcli.results import Record, Results
from regcli.sources.level_codes import labels_of
from regcli.sources.table import Column


@np.errstate(all="ignore")
def saved_model(fit: Fit, results: Results) -> SavedModel:
    """It takes a pass, for the profile of the data."""
    from regcli.persist.profiling import profile_of

    frame, design, model = fit.frame, fit.design, model_of(fit, results.ranges)
    fitted = np.flatnonzero(~fit.failures.failed).tolist()
    options = _lasting_options(frame)
    profile, columns = profile_of(fit, model)
    half = fit.covariance.roots()[0]
    covariance, errors = half @ half.swapaxes(1, 2), fit.covariance.standard_errors
    return SavedModel(
        estimator=fit.estimator.name,
        formula=design.formula.text,
        dot=list(design.formula.dot),
        spellings=dict(design.formula.spellings),
        response_levels=_saved_response_levels(design.formula),
        constant_pi=frame.request.constant_pi,
        clock=_saved_clock(frame),
        options=options,
        reading=frame.request.reading,
        columns=_saved_columns(
            {n: c for n, c in frame.table.columns.items() if n not in frame.table.places}
        ),
        keys=_saved_columns(frame.table.keys),
        levels={key: factor.labels for key, factor in design.factors.items()},
        extra_precision=model.extended,
        fits=[
            _saved_fit(fit, model, group, errors[group], covariance[group], results.warnings(group))
            for group in fitted
        ],
        figures=_of_groups(results.statistics, fitted),
        column_figures={name: _of_groups(own, fitted) for name, own in columns.items()},
        effects=[_saved_effect(fit, effect) for effect in model.effects],
        profile=profile,
    )


def _lasting_options(frame: ModelFrame) -> ModelOptions:
    """Lines and files are those of this input alone, so conditions on them are not kept."""
    options, where, places = frame.options, frame.request.where, set(frame.table.places)
    if options.where in frame.request.apart:  # it was given as values
        return options._replace(where=None)
    if named := places.intersection([*options.by, *options.cluster]):
        hint = "To record how files differ from each other, use --batch file."
        raise UsageError(f"a model by {min(named)} cannot be saved: new data has others", hint=hint)
    if where is None or not places.intersection(name.value for name in where.names()):
        return options
    kept = [part for part in _conjuncts(where) if places.isdisjoint(n.value for n in part.names())]
    return options._replace(where=" & ".join(part.span.excerpt for part in kept) or None)


def _conjuncts(condition: Node) -> list[Node]:
    """The conditions that must all hold, however they are bracketed."""
    if condition.bare.kind != "and":
        return [condition]
    return [part for side in condition.bare.args for part in _conjuncts(side)]


def _saved_response_levels(formula: Formula) -> dict[str, list[str]] | None:
    levels = formula.response_levels
    return {"ones": list(levels.ones), "zeros": list(levels.zeros)} if levels else None


def _saved_clock(frame: ModelFrame) -> SavedClock | None:
    clock = frame.table.timeline and frame.table.timeline.clock
    return SavedClock(list(clock.units), *clock.period) if clock and clock.period else None


def _of_groups(figures: Mapping[str, Floats], groups: list[int]) -> dict[str, Floats]:
    return {name: own[groups] for name, own in figures.items() if np.isfinite(own).any()}


def _saved_columns(columns: Mapping[str, Column]) -> dict[str, SavedColumn]:
    return {
        name: SavedColumn(*(getattr(column, field) for field in SavedColumn._fields))
        for name, column in columns.items()
    }


def _saved_fit(
    fit: Fit, model: Model, group: int, errors: Floats, covariance: Floats, warnings: list[Record]
) -> SavedFit:
    design, column_indices = model.design, np.flatnonzero(model.design.active[group])
    square, reported = (
        np.ix_(column_indices, column_indices),
        fit.estimates.reported[group, column_indices],
    )
    aliases = model.aliases[group, column_indices].T
    return SavedFit(
        group={name: labels[group] for name, labels in fit.frame.group_labels.items()},
        nobs=float(fit.estimates.nobs[group]),
        df=float(model.df[group]),
        sigma=float(model.sigma[group]),
        terms=[design.coding.names[column_index] for column_index in column_indices],
        estimates=np.where(reported, model.coefficients.high[group, column_indices], np.nan),
        std_errors=np.where(reported, errors[column_indices], np.nan),
        covariance=covariance[square],
        factors={
            key: SavedLevels(factor.labels[factor.reference[group]], factor.labels_in(group))
            for key, factor in design.factors.items()
        },
        constants={
            key: {name: np.asarray(values[group]) for name, values in constants.items()}
            for key, constants in design.learned.items()
        },
        ranges={name: ends[group] for name, ends in model.ranges.items()},
        corrections=model.coefficients.low[group, column_indices],
        shift=model.shift[group, column_indices],
        root=model.root[group][square],
        aliases=aliases[aliases.any(axis=1)],
        warnings=warnings,
    )


def _saved_effect(fit: Fit, effect: FittedEffect) -> SavedEffect:
    codes, columns = np.flatnonzero(~np.isnan(effect.values)), fit.frame.options.by
    levels = labels_of(fit.frame.table, [*columns, *effect.columns], codes)
    sets = {str(other): own[codes].astype(np.int64) for other, own in effect.sets.items()}
    return SavedEffect(levels, effect.values[codes], sets)
