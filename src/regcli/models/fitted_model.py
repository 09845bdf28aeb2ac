"""A fitted model, whether it comes from a fit or from a file: what it says of any rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.coding import RESPONSE
from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.rows import Rows
from regcli.models.estimator import Fit
from regcli.models.traits import traits_for
from regcli.numeric.arrays import Bools, Floats, Ints, distinct, triangle_of
from regcli.numeric.distributions import t_critical
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import BROKEN_ALIAS, CANCELLING_TERMS, SUM_ROUNDING


class FittedEffect(NamedTuple):
    """Arrays are by the key's codes, and end in NaN for a gap."""

    key: str
    columns: Sequence[str]
    values: Floats  # NaN for a level that was not fitted
    sets: Mapping[int, Floats]  # by the number of another effect: each level's connected set
    mean: Floats  # by group, over the levels that were fitted
    variance: Floats


def effect_spread(values: Floats, group: Ints, groups: int) -> tuple[Floats, Floats]:
    """The mean and variance of each group's fitted levels."""
    count = np.maximum(np.bincount(group, minlength=groups), 1)
    mean = np.bincount(group, values, groups) / count
    return mean, np.bincount(group, (values - mean[group]) ** 2, groups) / count


class Model:
    """Arrays are by group, and then by slot. A slot without a coefficient has zeros."""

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
        family: str | None,
    ) -> None:
        self.design, self.effects, self.sigma, self.df = design, effects, sigma, df
        self.traits = traits_for(family)
        self.coefficients = coefficients.rearranged(np.copy)  # of the columns as given
        self.coefficients.high[:, design.offset_indices] = 1
        self.shift = shift  # `root` and `aliases` are in the working basis that this makes
        self.root = root  # root root' is the covariance
        self.aliases = aliases  # (group, slot, alias): combinations that were zero in every row
        self.ranges = ranges  # of each numeric column: (group, 2)
        self.extended = extended  # terms cancel so much that doubles will not do
        self._covariance = None if extended else root @ root.swapaxes(1, 2)

    def evaluate(self, rows: Rows) -> Evaluated:
        return self.design.evaluate(rows, self.extended, response=False)

    def to_mean(self, linear: Floats) -> Floats:
        return self.traits.link.mean(linear)

    def linear(self, rows: Rows, matrix: Matrix) -> Floats:
        """NaN for an unseen level, and for levels of effects that no fitted row connects."""
        return matrix.times(self.coefficients) + self.sum_of_effects(rows)

    def mean_of_any_level(self, rows: Rows, matrix: Matrix) -> tuple[Floats, Floats]:
        """A new level of an effect gets the average one. Also gives the variance so left out.

        With a link it gets none: it may be one that was dropped for having no finite effect.
        """
        mean, guessed = matrix.times(self.coefficients), np.zeros(rows.size)
        for effect in self.effects:
            values = effect.values[rows.codes(effect.key)]
            new = np.isnan(values)
            if new.any() and not self.traits.has_link:
                values = np.where(new, rows.segments.broadcast(effect.mean), values)
                guessed += new * rows.segments.broadcast(effect.variance)
            mean += values
        for factor in self.design.factors.values():
            if (factor.position[:-1] < 0).any() or not factor.present.all():
                mean[factor.unseen(rows)] = np.nan
        return self.to_mean(mean), guessed

    def linear_and_variance(self, rows: Rows, matrix: Matrix) -> tuple[Floats, Floats]:
        """The effects' own uncertainty is not kept, so a model with them has no variance."""
        if self.effects:
            return self.linear(rows, matrix), np.full(rows.size, np.nan)
        variance = matrix.shifted(self.shift).quadratic(self.root, self._covariance)
        return self.linear(rows, matrix), np.maximum(variance, 0)

    @property
    def row_sd(self) -> Floats:
        """Of one new row about the mean. With a link, that is not normal, and has no interval."""
        return self.sigma if self.traits.has_additive_errors else self.sigma * np.nan

    def critical(self, level: float) -> Floats:
        """The standard errors in half of an interval."""
        return t_critical(level, self.df)

    def unseen(self, rows: Rows) -> list[tuple[Sequence[str], Bools]]:
        """For each factor and effect: its columns, and the rows whose level was not fitted."""
        found: list[tuple[Sequence[str], Bools]] = [
            ([factor.key], factor.unseen(rows)) for factor in self.design.factors.values()
        ]
        return found + [(e.columns, np.isnan(e.values[rows.codes(e.key)])) for e in self.effects]

    def extrapolates(self, rows: Rows, matrix: Matrix) -> Bools:
        """Beyond a column's range, or off a dependency that held in every fitted row."""
        outside = np.zeros(rows.size, dtype=bool)
        for name, ends in self.ranges.items():
            low, high = rows.segments.broadcast(ends)
            outside |= (rows.values(name) < low) | (rows.values(name) > high)
        for alias in np.moveaxis(self.aliases, -1, 0):
            outside |= self._breaks(alias, matrix)
        return outside

    def sum_of_effects(self, rows: Rows) -> Floats:
        """The sum of each row's effects, or NaN where the model does not identify its mean."""
        total = np.zeros(rows.size)
        for number, effect in enumerate(self.effects):
            codes = rows.codes(effect.key)
            total += effect.values[codes]
            for other_number, sets in effect.sets.items():
                other = self.effects[other_number]
                total[sets[codes] != other.sets[number][rows.codes(other.key)]] = np.nan
        for _, unseen in self.unseen(rows):
            total[unseen] = np.nan
        return total

    def _breaks(self, alias: Floats, matrix: Matrix) -> Bools:
        """Whether a combination that was zero is more, in each row, than its terms' rounding."""
        working = matrix.shifted(self.shift)
        terms = working.mapped(np.abs).combine(np.abs(alias))
        # A weight that should be zero is not quite, and a row's own terms may all be zero.
        fitted_terms = np.abs(alias * self.shift).sum(axis=1) + np.abs(alias).max(axis=1)
        rounding = BROKEN_ALIAS * terms + SUM_ROUNDING * matrix.segments.broadcast(fitted_terms)
        breaks: Bools = np.abs(working.combine(alias)) > rounding
        return breaks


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
    total = 1 if fit.traits.has_link else sizes[:, RESPONSE]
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
