"""A fitted model, from a fit or from a saved file, which predicts the response in any rows."""

import copy
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.rows import Rows
from regcli.models.estimator import Fit
from regcli.models.traits import Traits
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, r_factor
from regcli.numeric.distributions import t_critical
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import BROKEN_COLLINEARITY, CANCELLING_TERMS, SUM_ROUNDING


class FittedEffect(NamedTuple):
    """The estimates of one fixed effect.

    Arrays by level are indexed by the level's code. They end in NaN, which is what a missing
    value's code of -1 selects.
    """

    key: str
    columns: Sequence[str]
    values: Floats  # by level; NaN for a level that was not fitted
    sets: Mapping[int, Floats]  # for another effect's number: each level's connected set
    mean: Floats  # by group, over the levels that were fitted
    variance: Floats

    def recoded(self, old_codes: Ints) -> "FittedEffect":
        """Renumber the levels. `old_codes` has an entry for each new code, and a final -1."""
        sets = {other: level_sets[old_codes] for other, level_sets in self.sets.items()}
        return self._replace(values=self.values[old_codes], sets=sets)


def level_moments(values: Floats, group: Ints, n_groups: int) -> tuple[Floats, Floats]:
    """Return the mean and the variance of the levels' values in each group."""
    n_levels = np.maximum(np.bincount(group, minlength=n_groups), 1)
    mean = np.bincount(group, values, n_groups) / n_levels
    variance = np.bincount(group, (values - mean[group]) ** 2, n_groups) / n_levels
    return mean, variance


class Model:
    """Everything that predictions need, without the data.

    Arrays are indexed by group, and then by design column. A column that has no coefficient has
    zeros. `root` and `aliases` refer to the columns less their `shift`, which keeps more digits.
    """

    def __init__(
        self,
        design: Design,
        *,
        coefficients: DoubleDouble,
        shift: Floats,
        root: Floats,
        aliases: Floats,
        sigma: Floats,
        df: Floats,
        ranges: Mapping[str, Floats],
        effects: Sequence[FittedEffect],
        extended: bool,
        traits: Traits,
    ) -> None:
        self.design = design
        self.traits = traits
        self.coefficients = coefficients.rearranged(np.copy)  # of the unshifted columns
        self.coefficients.high[:, design.offset_indices] = 1
        self.effects = effects
        self.sigma = sigma
        self.df = df
        self.shift = shift
        self.root = root  # root root' is the covariance
        self.aliases = aliases  # (group, column, alias): combinations that were zero in every row
        self.ranges = ranges  # for each numeric column of the input: (group, 2)
        self.extended = extended  # the terms cancel so much that double-double is needed
        self._covariance = None if extended else root @ root.swapaxes(1, 2)

    def for_table(self, design: Design, effects: Sequence[FittedEffect]) -> "Model":
        """Return a copy whose design and fixed effects use the codes of another table."""
        model = copy.copy(self)
        model.design = design
        model.effects = effects
        return model

    def evaluate(self, rows: Rows) -> Evaluated:
        """Build the design matrix of some rows."""
        return self.design.evaluate(rows, self.extended, response=False)

    def to_mean(self, linear: Floats) -> Floats:
        """Apply the inverse link to a linear predictor."""
        return self.traits.link.mean(linear)

    def linear(self, rows: Rows, matrix: Matrix) -> Floats:
        """Return the linear predictor, or NaN in a row whose levels the fit does not identify."""
        return matrix.times(self.coefficients) + self.sum_of_effects(rows)

    def linear_and_variance(self, rows: Rows, matrix: Matrix) -> tuple[Floats, Floats]:
        """Return the linear predictor and its variance.

        The variance is NaN with fixed effects, since their uncertainty is not kept.
        """
        if self.effects:
            return self.linear(rows, matrix), np.full(rows.size, np.nan)
        variance = matrix.shifted(self.shift).quadratic(self.root, self._covariance)
        return self.linear(rows, matrix), np.maximum(variance, 0)

    def mean_of_any_level(
        self, rows: Rows, matrix: Matrix, period_columns: Collection[str]
    ) -> tuple[Floats, Floats]:
        """Predict the mean, giving a new level of a fixed effect the average level's value.

        The second result is the variance that this guess adds. With a link, a level may also be
        unknown because it has no finite estimate. So the guess is then made only for the effects of
        `period_columns`, such as the day, and any other new level gives NaN.
        """
        linear = matrix.times(self.coefficients)
        added_variance = np.zeros(rows.size)
        for effect in self.effects:
            values = effect.values[rows.codes(effect.key)]
            is_new = np.isnan(values)
            is_of_period = any(name in period_columns for name in effect.columns)
            if is_new.any() and (is_of_period or not self.traits.has_link):
                values = np.where(is_new, rows.segments.broadcast(effect.mean), values)
                added_variance += is_new * rows.segments.broadcast(effect.variance)
            linear += values
        if self.effects and self.traits.has_link:
            added_variance *= self.traits.link.mean_derivatives(linear).first ** 2
        for factor in self.design.factors.values():
            may_be_unseen = (factor.level_of_code[:-1] < 0).any() or not factor.present.all()
            if may_be_unseen:
                linear[factor.unseen(rows)] = np.nan
        return self.to_mean(linear), added_variance

    @property
    def row_sd(self) -> Floats:
        """The SD of one new row about its mean, or NaN if the model has no prediction interval."""
        if self.traits.has_additive_errors:
            return self.sigma
        return np.full_like(self.sigma, np.nan)

    def critical_value(self, level: float) -> Floats:
        """Return the critical value: the number of standard errors in half of an interval."""
        return t_critical(level, self.df)

    def unseen(self, rows: Rows) -> list[tuple[Sequence[str], Bools]]:
        """List each factor's and fixed effect's columns, with the rows whose level is new."""
        unseen: list[tuple[Sequence[str], Bools]] = []
        for factor in self.design.factors.values():
            unseen.append(([factor.key], factor.unseen(rows)))
        for effect in self.effects:
            unseen.append((effect.columns, np.isnan(effect.values[rows.codes(effect.key)])))
        return unseen

    def extrapolates(self, rows: Rows, matrix: Matrix) -> Bools:
        """Flag rows that are outside a fitted range, or that break a collinearity of the fit."""
        outside = np.zeros(rows.size, dtype=bool)
        for name, ends in self.ranges.items():
            low, high = rows.segments.broadcast(ends)
            outside |= (rows.values(name) < low) | (rows.values(name) > high)
        for alias in np.moveaxis(self.aliases, -1, 0):
            outside |= self._breaks_alias(alias, matrix)
        return outside

    def sum_of_effects(self, rows: Rows) -> Floats:
        """Sum each row's fixed effects.

        The sum is NaN for a new level, and for two levels that no chain of fitted rows connects.
        """
        total = np.zeros(rows.size)
        for number, effect in enumerate(self.effects):
            codes = rows.codes(effect.key)
            total += effect.values[codes]
            for other_number, sets in effect.sets.items():
                other = self.effects[other_number]
                is_disconnected = sets[codes] != other.sets[number][rows.codes(other.key)]
                total[is_disconnected] = np.nan
        for _, is_unseen in self.unseen(rows):
            total[is_unseen] = np.nan
        return total

    def _breaks_alias(self, alias: Floats, matrix: Matrix) -> Bools:
        """Flag the rows in which a combination that was zero in the fit exceeds its rounding."""
        shifted = matrix.shifted(self.shift)
        row_terms = shifted.mapped(np.abs).times_in_doubles(np.abs(alias))
        # An entry of the alias that should be zero is not quite, and a row's terms may all be zero.
        fitted_terms = np.abs(alias * self.shift).sum(axis=1) + np.abs(alias).max(axis=1)
        rounding = BROKEN_COLLINEARITY * row_terms + SUM_ROUNDING * matrix.segments.broadcast(
            fitted_terms
        )
        breaks: Bools = np.abs(shifted.times_in_doubles(alias)) > rounding
        return breaks


def model_of(fit: Fit, ranges: Mapping[str, Floats]) -> Model:
    """Return the model of a fit. `ranges` are those of its numeric columns, if they are known."""
    estimates = fit.estimates
    _, working_root = fit.covariance.roots()
    aliases = estimates.null_vectors
    if fit.effects:  # they then hold only for the demeaned columns
        aliases = aliases[..., :0]
    return Model(
        fit.design,
        coefficients=estimates.extended_values,
        shift=estimates.solution.shift,
        root=_triangular_root(working_root, fit.design.active),
        aliases=aliases,
        sigma=fit.estimator.residual_sd(fit),
        df=fit.covariance.df,
        ranges=ranges,
        effects=_fitted_effects(fit),
        extended=_terms_cancel(fit) or fit.covariance.orthonormal is not None,
        traits=fit.traits,
    )


def _terms_cancel(fit: Fit) -> bool:
    """Return whether the terms of the linear predictor are far larger than their sum."""
    column_sizes = fit.totals.sds + np.abs(fit.totals.means)
    size_of_terms = np.abs(fit.estimates.values * column_sizes).sum(axis=1)
    size_of_sum = 1 if fit.traits.has_link else column_sizes[:, RESPONSE]
    cancels = size_of_terms > CANCELLING_TERMS * size_of_sum
    return bool(cancels[~fit.failures.failed].any())


def _triangular_root(root: Floats, active: Bools) -> Floats:
    """Return a triangular root of the same covariance, which is zero outside the active columns.

    If root' = QR, then root root' = R'R. A saved model then needs only the active columns of R.
    """
    order = np.argsort(~active, axis=1, kind="stable")
    active_first = np.take_along_axis(np.nan_to_num(root), order[..., None], axis=1)
    lower = r_factor(active_first.swapaxes(1, 2)).swapaxes(1, 2)

    original_order = np.argsort(order, axis=1)
    lower = np.take_along_axis(lower, original_order[..., None], axis=1)
    lower = np.take_along_axis(lower, original_order[:, None], axis=2)
    is_undefined = np.isnan(root).any(axis=(1, 2), keepdims=True)
    return np.where(is_undefined, np.nan, lower + 0.0)  # adding zero turns -0.0 into 0.0


def _fitted_effects(fit: Fit) -> list[FittedEffect]:
    """Recover each level's effect on y - Xb. The first fixed effect includes the constant."""
    if fit.effects is None:
        return []
    solution = fit.estimates.solution
    slopes = fit.estimates.values
    constant = solution.shift[:, RESPONSE] - np.einsum("gi,gi->g", slopes, solution.shift)
    values_by_key = solution.effect_values(slopes)
    connected_sets = fit.effects.connected_sets()

    fitted_effects = []
    for number, effect in enumerate(fit.effects.effects):
        is_fitted = (effect.counts > 0) & ~fit.failures.failed[effect.group]
        groups = effect.group[is_fitted]
        values = values_by_key[effect.key]
        if number == 0:
            values += constant[effect.group]

        # Levels of different groups are never connected, so only further splits need keeping.
        sets = {}
        for (first, other), level_sets in connected_sets.items():
            if first == number and len(distinct(level_sets[is_fitted])) > len(distinct(groups)):
                sets[other] = _by_level(level_sets, is_fitted)

        mean, variance = level_moments(values[is_fitted], groups, fit.frame.n_groups)
        columns = fit.design.formula.fixed_effects[number]
        fitted_effects.append(
            FittedEffect(effect.key, columns, _by_level(values, is_fitted), sets, mean, variance)
        )
    return fitted_effects


def _by_level(values: Floats | Ints, is_fitted: Bools) -> Floats:
    """Return an array by level in the form that `FittedEffect` holds."""
    return np.append(np.where(is_fitted, values, np.nan), np.nan)
