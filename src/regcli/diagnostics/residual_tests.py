"""Breusch-Pagan, RESET, Breusch-Godfrey and VIF, each with its sums and its effect size."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.matrix import Matrix
from regcli.design.passes import Accumulator, GroupSums, LevelPart, LevelSums, sums_by_level
from regcli.formula.terms import term_label
from regcli.linalg.estimates import Estimates
from regcli.linalg.problem import Residuals
from regcli.models.estimator import Analysis, Fit
from regcli.models.residual_moments import LaggedProducts, Moments
from regcli.numeric.arrays import Floats, Ints, diagonal, identity_outside, outer, squares, times
from regcli.numeric.distributions import chi2_tail, f_tail
from regcli.numeric.tolerances import REDUNDANT_REGRESSOR
from regcli.options import Analyses
from regcli.results import Results, ResultTable
from regcli.vcov.covariance import in_orthonormal_basis


def auxiliary_sums(
    centre: Floats, spread: Floats, residuals: Residuals
) -> tuple[Ints, dict[str, Floats]]:
    """`centre` and `spread` standardise each group's fitted values before they are raised."""
    segments, basis = residuals.segments, residuals.score_regressors
    powers = _powers(centre, spread, residuals)
    weighted = np.stack([residuals.working.weighted(power) for power in powers])
    sums = {
        "x'squares": basis.products(residuals.unit**2),
        "x'1": basis.products(np.ones(segments.rows)),
        "x'powers": np.stack([basis.products(power) for power in weighted], axis=-1),
        "powers'powers": segments.cross(weighted, powers),
        "powers'residual": segments.cross(weighted, residuals.unweighted[None])[..., 0],
    }
    if residuals.working.weights is not None:
        sums["x'x"] = basis.gram()
    return segments.ids, sums


def power_sums(centre: Floats, spread: Floats, key: str, residuals: Residuals) -> LevelPart:
    """The same powers by the levels of a fixed effect, which must be projected out of them too."""
    powers = Matrix(2, np.arange(2), _powers(centre, spread, residuals), [], residuals.segments)
    return sums_by_level(powers, residuals.rows.codes(key), residuals.working.weights)


def _powers(centre: Floats, spread: Floats, residuals: Residuals) -> Floats:
    segments = residuals.segments
    fitted = (residuals.linear - segments.broadcast(centre)) / segments.broadcast(spread)
    square = fitted * fitted
    return np.stack([square, square * fitted])


def breusch_pagan(
    estimates: Estimates, moments: Moments, sums: Mapping[str, Floats]
) -> dict[str, Floats]:
    """Koenker's form: n R² of the squared Pearson residuals on a constant and the predictors."""
    n, total, fourth = estimates.nobs, moments.power(2), moments.power(4)
    ones = _in_orthonormal_basis(estimates, sums["x'1"])
    gram = (
        in_orthonormal_basis(estimates, sums["x'x"])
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
    for number, column_indices in enumerate(terms):
        kept, log = estimates.kept[:, column_indices], 0.0
        for rows in (
            columns[:, :, column_indices].swapaxes(1, 2),
            estimates.decomposition.inverse[:, column_indices],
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


class Diagnostics(Analysis):
    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        groups, scaling = draft.frame.groups, draft.estimator.linear_predictor_moments(draft)
        self._sums = GroupSums(groups, partial(auxiliary_sums, *scaling))
        self._lagged = LaggedProducts(groups, draft.design.width)
        self._by_level = {
            key: LevelSums(2, len(counts), partial(power_sums, *scaling, key))
            for key, _, counts, _ in (draft.effects.effects if draft.effects else ())
        }
        return [self._sums, self._lagged, *self._by_level.values()]

    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        estimates, sums = fit.estimates, self._sums.totals
        figures = (
            breusch_pagan(estimates, fit.moments, sums)
            | reset(estimates, fit.squared_residuals, sums, self._absorbed_powers(fit))
            | breusch_godfrey(estimates, fit.moments, self._lagged.total)
        )
        for unsuited in fit.traits.unsuited_tests:
            figures |= {n: own * np.nan for n, own in figures.items() if n.startswith(unsuited)}
        terms = list(map(term_label, fit.design.formula.terms))
        inflation = {"term": terms, **variance_inflation(estimates, fit.design.coding.term_indices)}
        return results.with_added(figures, {"vif": ResultTable.whole(inflation, fit.frame.groups)})

    def _absorbed_powers(self, fit: Fit) -> Floats | float:
        absorber = fit.estimates.solution.absorber
        if absorber is None:
            return 0.0
        totals = {key: np.nan_to_num(sums.totals) for key, sums in self._by_level.items()}
        return absorber.explained(totals, absorber.solve(totals))
