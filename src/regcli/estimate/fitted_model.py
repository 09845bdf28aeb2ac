"""A fit as a `Model`, which predicts, answers questions and can be saved."""

from collections.abc import Mapping

import numpy as np

from regcli.design.slots import RESPONSE
from regcli.estimate.fitting import Fit
from regcli.estimate.model import FittedEffect, Model, effect_spread
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, triangle_of
from regcli.numeric.tolerances import CANCELLING_TERMS


def model_of(fit: Fit, ranges: Mapping[str, Floats]) -> Model:
    estimates = fit.estimates
    return Model(
        fit.design,
        coefficients=estimates.extended_values,
        shift=estimates.solution.shift,
        root=_triangular(fit.covariance.roots()[1], fit.design.active),
        aliases=estimates.null_vectors[..., : 0 if fit.effects else None],
        sigma=fit.estimator.residual_sd(fit),
        df=fit.covariance.df,
        ranges=ranges,
        effects=_fitted_effects(fit),
        extended=_cancels(fit) or fit.covariance.orthonormal is not None,
        family=fit.frame.options.family,
    )


def _cancels(fit: Fit) -> bool:
    sizes = fit.totals.spreads + np.abs(fit.totals.means)
    terms = np.abs(fit.estimates.values * sizes).sum(axis=1)
    total = 1 if fit.estimator.family else sizes[:, RESPONSE]
    return bool((terms > CANCELLING_TERMS * total)[~fit.failures.failed].any())


def _triangular(root: Floats, active: Bools) -> Floats:
    """The same covariance from the active slots' columns alone, by QR of the root's transpose."""
    order = np.argsort(~active, axis=1, kind="stable")
    ordered = np.take_along_axis(np.nan_to_num(root), order[..., None], axis=1)
    lower = triangle_of(ordered.swapaxes(1, 2)).swapaxes(1, 2)
    back = np.argsort(order, axis=1)
    lower = np.take_along_axis(np.take_along_axis(lower, back[..., None], 1), back[:, None], 2)
    return np.where(np.isnan(root).any(axis=(1, 2), keepdims=True), np.nan, lower + 0.0)


def _fitted_effects(fit: Fit) -> list[FittedEffect]:
    """Each level's share of the fitted value: its effect on y - Xb. The first has the constant."""
    if fit.effects is None:
        return []
    solution, sets = fit.estimates.solution, fit.effects.connected_sets()
    slopes, shift = fit.estimates.values, solution.shift
    constant = shift[:, RESPONSE] - np.einsum("gi,gi->g", slopes, shift)
    by_key = solution.effect_values(slopes)
    found = []
    for number, effect in enumerate(fit.effects.effects):
        fitted = (effect.counts > 0) & ~fit.failures.failed[effect.group]
        values = by_key[effect.key]
        if number == 0:
            values += constant[effect.group]
        split = {
            other: _where_fitted(own, fitted)
            for (first, other), own in sets.items()
            if first == number and _splits_a_group(own[fitted], effect.group[fitted])
        }
        columns = fit.design.formula.effects[number]
        spread = effect_spread(values[fitted], effect.group[fitted], fit.frame.groups)
        values = _where_fitted(values, fitted)
        found.append(FittedEffect(effect.key, columns, values, split, *spread))
    return found


def _splits_a_group(sets: Ints, groups: Ints) -> bool:
    """Levels of different groups are never connected, so only further sets need keeping."""
    return len(distinct(sets)) > len(distinct(groups))


def _where_fitted(values: Floats | Ints, fitted: Bools) -> Floats:
    return np.append(np.where(fitted, values, np.nan), np.nan)
