"""A fitted model, whether it comes from a fit or from a file: what it says of any rows."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.design import Design, Evaluated
from regcli.design.matrix import Matrix
from regcli.design.rows import Rows
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import BROKEN_ALIAS, SUM_ROUNDING
from regcli.stats.distributions import t_critical
from regcli.stats.families import FAMILIES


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
        self.family = FAMILIES[family] if family else None
        self.coefficients = coefficients.rearranged(np.copy)  # of the columns as given
        self.coefficients.high[:, design.offset_slots] = 1
        self.shift = shift  # `root` and `aliases` are in the working basis that this makes
        self.root = root  # root root' is the covariance
        self.aliases = aliases  # (group, slot, alias): combinations that were zero in every row
        self.ranges = ranges  # of each numeric column: (group, 2)
        self.extended = extended  # terms cancel so much that doubles will not do
        self._covariance = None if extended else root @ root.swapaxes(1, 2)

    def evaluate(self, rows: Rows) -> Evaluated:
        return self.design.evaluate(rows, self.extended, response=False)

    def to_mean(self, linear: Floats) -> Floats:
        return self.family.mean(linear) if self.family else linear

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
            if new.any() and self.family is None:
                values = np.where(new, rows.segments.spread(effect.mean), values)
                guessed += new * rows.segments.spread(effect.variance)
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
        return self.sigma * np.nan if self.family else self.sigma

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
            low, high = rows.segments.spread(ends)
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
        rounding = BROKEN_ALIAS * terms + SUM_ROUNDING * matrix.segments.spread(fitted_terms)
        breaks: Bools = np.abs(working.combine(alias)) > rounding
        return breaks
