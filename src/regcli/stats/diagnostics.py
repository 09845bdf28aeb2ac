"""Breusch-Pagan, RESET, Breusch-Godfrey and VIF, each with the size of its effect."""

from collections.abc import Mapping, Sequence

import numpy as np

from regcli.accumulate.moments import Moments
from regcli.design.slots import CONSTANT
from regcli.numeric.arrays import Floats, Ints, diagonal, identity_outside, outer, squares, times
from regcli.numeric.tolerances import REDUNDANT_REGRESSOR
from regcli.stats.covariance import orthonormal
from regcli.stats.distributions import chi2_tail, f_tail
from regcli.stats.estimates import Estimates


def breusch_pagan(
    estimates: Estimates, moments: Moments, sums: Mapping[str, Floats]
) -> dict[str, Floats]:
    """Koenker's form: n R² of the squared Pearson residuals on a constant and the predictors."""
    n, total, fourth = estimates.nobs, moments.power(2), moments.power(4)
    ones = _in_orthonormal_basis(estimates, sums["x'1"])
    gram = (
        orthonormal(estimates, sums["x'x"])
        if "x'x" in sums
        else np.eye(ones.shape[1]) * estimates.kept[:, None]
    )
    target = _in_orthonormal_basis(estimates, sums["x'squares"]) - ones * (total / n)[:, None]
    explained, df = _projection(gram - outer(ones, ones) / n[:, None, None], target, diagonal(gram))
    spread = fourth - total**2 / n
    defined = ~estimates.exact & (df > 0) & (spread > REDUNDANT_REGRESSOR * fourth)
    share = np.where(defined, explained / spread, np.nan)
    return {
        "breusch_pagan": n * share,
        "breusch_pagan_p_value": chi2_tail(n * share, df),
        "breusch_pagan_effect": np.where(defined, np.sqrt(explained * n) / total, np.nan),
    }


def reset(
    estimates: Estimates, rss: Floats, sums: Mapping[str, Floats], absorbed: Floats | float
) -> dict[str, Floats]:
    """The F test of the fit's square and cube. `absorbed`: the effects' share of their products."""
    shared = np.stack(
        [_in_orthonormal_basis(estimates, sums["x'powers"][..., j]) for j in range(2)], axis=1
    )
    gram = sums["powers'powers"] - absorbed - shared @ shared.swapaxes(1, 2)
    explained, df = _projection(gram, sums["powers'residual"], diagonal(sums["powers'powers"]))
    defined = ~estimates.exact & (df > 0) & (estimates.df_resid > df) & (estimates.df_model > 0)
    explained = np.where(defined, np.minimum(explained, rss), np.nan)
    statistic = explained / df / ((rss - explained) / (estimates.df_resid - df))
    return {
        "reset": statistic,
        "reset_p_value": f_tail(statistic, df, estimates.df_resid - df),
        "reset_effect": explained / rss,
    }


def breusch_godfrey(estimates: Estimates, moments: Moments, lagged: Floats) -> dict[str, Floats]:
    """n R² of the residuals on the predictors and the residual before, which is zero at first.

    `lagged` is X' times that. Fixed effects would bias it: they centre each unit's residuals.
    """
    total, product = moments.power(2), moments.products
    lag = moments.earlier - squares(_in_orthonormal_basis(estimates, lagged))
    defined = ~estimates.exact & (estimates.df_resid > 1) & (not estimates.has_effects)
    pairs_lacking = (estimates.nobs - 1) / moments.pairs
    statistic = np.where(defined, estimates.nobs * product**2 / (lag * total), np.nan)
    return {
        "breusch_godfrey": statistic,
        "breusch_godfrey_p_value": chi2_tail(statistic, 1),
        "breusch_godfrey_effect": np.where(defined, product / total * pairs_lacking, np.nan),
    }


def variance_inflation(estimates: Estimates, terms: Sequence[Ints]) -> dict[str, Floats]:
    """Fox and Monette's generalised VIF: det(C) det(inverse C), each cut to the term's columns."""
    columns = estimates.decomposition.coordinates.copy()
    columns[:, CONSTANT] = 0  # centres them, if there is an intercept
    df, gvif = np.zeros((2, len(columns), len(terms)))
    for number, slots in enumerate(terms):
        kept, log = estimates.kept[:, slots], 0.0
        for rows in (
            columns[:, :, slots].swapaxes(1, 2),
            estimates.decomposition.inverse[:, slots],
        ):
            log = log + np.linalg.slogdet(identity_outside(rows @ rows.swapaxes(1, 2), kept))[1]
        df[:, number] = kept.sum(axis=1)
        gvif[:, number] = np.where(kept.any(axis=1), np.exp(log), np.nan)
    return {"df": df, "gvif": gvif}


def _in_orthonormal_basis(estimates: Estimates, products: Floats) -> Floats:
    if estimates.solution.ill_conditioned.any():
        return products
    return times(estimates.decomposition.inverse.swapaxes(1, 2), products)


def _projection(gram: Floats, target: Floats, lengths: Floats) -> tuple[Floats, Floats]:
    """t' pinv(G) t and the rank of G, judged against the columns' original squared lengths."""
    scale = np.where(lengths > 0, 1 / np.sqrt(lengths), 0)
    values, vectors = np.linalg.eigh(np.nan_to_num(gram * outer(scale, scale), posinf=0, neginf=0))
    parts = times(vectors.swapaxes(1, 2), target * scale) ** 2 / values
    real = values > REDUNDANT_REGRESSOR
    return np.where(real, parts, 0).sum(axis=1), real.sum(axis=1).astype(np.float64)
