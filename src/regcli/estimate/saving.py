"""An estimate as a saved model."""

import numpy as np

from regcli.estimate.fitting import Estimate
from regcli.numeric.arrays import Bools, Floats, triangle_of
from regcli.results.model_file import (
    SavedColumn,
    SavedConstants,
    SavedEffect,
    SavedFit,
    SavedLevels,
    SavedModel,
)
from regcli.sources.keys import key_codes

_CANCELLATION = 1e4  # terms this much larger than their sum cost a prediction its last digits


@np.errstate(all="ignore")
def saved_model(estimate: Estimate) -> SavedModel:
    """The estimate must have its ranges."""
    frame, design, fit = estimate.frame, estimate.design, estimate.fit
    spread, root = estimate.covariance.roots()
    arrays = {
        "estimates": np.where(fit.reported, fit.estimates, np.nan),
        "std_errors": np.where(fit.reported, estimate.covariance.standard_errors, np.nan),
        "corrections": fit.extended_estimates.low,
        "shift": fit.solution.shift,
    }
    # A triangular root has as many columns as the model, whatever the slots around them.
    matrices = {
        "covariance": spread @ spread.swapaxes(1, 2),
        "root": _triangular(root, design.active),
    }
    fitted = np.flatnonzero(~estimate.failures.failed)
    sizes = np.sqrt(fit.totals.centred / fit.totals.weight[:, None]) + np.abs(fit.totals.means)
    cancels = np.abs(fit.estimates * sizes).sum(axis=1) > _CANCELLATION * sizes[:, -1]
    return SavedModel(
        design.formula.text,
        list(design.formula.dot),
        frame.options,
        frame.request.reading,
        {n: SavedColumn(c.kind, c.decimal, c.date_format) for n, c in frame.table.columns.items()},
        {key: factor.labels for key, factor in design.factors.items()},
        bool(cancels[fitted].any()) or estimate.covariance.orthonormal is not None,
        [_saved_fit(estimate, group, arrays, matrices) for group in fitted.tolist()],
        _saved_effects(estimate),
    )


def _triangular(root: Floats, active: Bools) -> Floats:
    """The same covariance from the active slots' columns alone."""
    order = np.argsort(~active, axis=1, kind="stable")
    ordered = np.take_along_axis(np.nan_to_num(root), order[..., None], axis=1)
    lower = triangle_of(ordered.swapaxes(1, 2)).swapaxes(1, 2)
    back = np.argsort(order, axis=1)
    lower = np.take_along_axis(np.take_along_axis(lower, back[..., None], 1), back[:, None], 2)
    return np.where(np.isnan(root).any(axis=(1, 2), keepdims=True), np.nan, lower + 0.0)


def _saved_fit(
    estimate: Estimate, group: int, arrays: dict[str, Floats], matrices: dict[str, Floats]
) -> SavedFit:
    design, fit, ranges = estimate.design, estimate.fit, estimate.ranges
    assert ranges is not None
    slots, names = np.flatnonzero(design.active[group]), design.coding.names
    aliases = fit.null_vectors[group][slots].T
    return SavedFit(
        group={name: labels[group] for name, labels in estimate.frame.groups.items()},
        nobs=float(fit.nobs[group]),
        df=float(estimate.covariance.df[group]),
        sigma=float(fit.sigma[group]),
        terms=[names[slot] for slot in slots],
        factors={
            key: SavedLevels(
                f.labels[f.baseline[group]], [f.labels[n] for n in np.flatnonzero(f.present[group])]
            )
            for key, f in design.factors.items()
        },
        constants={
            key: SavedConstants(float(c.mean[group]), c.centres[group], c.norms[group])
            for key, c in design.constants.items()
        },
        ranges=dict(zip(ranges.names, np.c_[ranges.low[group], ranges.high[group]], strict=True)),
        aliases=aliases[aliases.any(axis=1) & (not fit.has_effects)],
        **{name: values[group, slots] for name, values in arrays.items()},
        **{name: values[group][np.ix_(slots, slots)] for name, values in matrices.items()},
    )


def _saved_effects(estimate: Estimate) -> list[SavedEffect]:
    """Each level's share of the fitted value. The first effect also carries the constant."""
    frame, fit, absorber = estimate.frame, estimate.fit, estimate.solved.absorber
    if absorber is None:
        return []
    residual_coefficients, saved = -fit.estimates[:, 1:], []
    residual_coefficients[:, -1] = 1
    constant = np.einsum("gi,gi->g", residual_coefficients, fit.solution.shift[:, 1:])
    sets = absorber.connected_sets()
    for number, (effect, columns) in enumerate(
        zip(absorber.effects, estimate.design.formula.effects, strict=True)
    ):
        used = np.flatnonzero((effect.counts > 0) & ~estimate.failures.failed[effect.group])
        problem, group = estimate.solved.problem, effect.group[used]
        solved = (problem.effects[effect.key] + problem.corrections.get(effect.key, 0))[:, used]
        values = np.einsum("li,il->l", residual_coefficients[group], solved) + (
            0 if number else constant[group]
        )
        own = {str(j): ours[used] for i, j, ours, _ in sets if i == number}
        own |= {str(i): ours[used] for i, j, _, ours in sets if j == number}
        split = {
            other: ids for other, ids in own.items() if len(np.unique(ids)) > len(np.unique(group))
        }
        levels = key_codes.labels_of(frame.table, [*frame.options.by, *columns], used)
        saved.append(SavedEffect(levels, values, split))
    return saved
