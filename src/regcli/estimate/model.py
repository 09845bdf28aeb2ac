"""Fitted values and intervals for new rows, from a saved model laid over their table."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Factor
from regcli.design.comparisons import LabelComparisons
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.sample import Rows
from regcli.design.transforms import Recurrence, needed_constants
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats, Ints
from regcli.numeric.double_double import DoubleDouble
from regcli.results.model_file import SavedModel
from regcli.sources.keys import key_codes
from regcli.sources.table import Table
from regcli.stats.distributions import t_critical

_ALIAS_ROUNDING = 1e-7


class _Effect(NamedTuple):
    key: str
    columns: Sequence[str]
    values: Floats  # by code; NaN for a level that was not fitted
    sets: dict[str, Floats]


class Predictor:
    """Raises KeyError or ValueError if the saved parts do not fit together."""

    def __init__(
        self,
        saved: SavedModel,
        formula: Formula,
        table: Table,
        comparisons: LabelComparisons,
        level: float,
    ) -> None:
        fits = saved.fits
        factors = {
            v.key: _factor(saved, table, v.key, v.column or v.key)
            for v in formula.variables
            if v.key in saved.levels
        }
        constants = {}
        for need in needed_constants([formula.response, *formula.variables]):
            parts = zip(*(fit.constants[need.inner.key] for fit in fits), strict=True)
            constants[need.inner.key] = Recurrence(*map(np.array, parts))
        complete = frozenset(name for name, column in table.columns.items() if column.complete)
        self.design = Design(formula, factors, constants, comparisons, len(fits), complete)
        self.extended = saved.extra_precision
        self._lay_out(saved)
        self.sigma = np.array([fit.sigma for fit in fits])
        self.critical = t_critical(level, np.array([fit.df for fit in fits]))
        self.ranges = {
            name: np.array([fit.ranges[name] for fit in fits]) for name in fits[0].ranges
        }
        if not set(self.ranges) <= set(table.columns):
            raise ValueError("its ranges are not those of its formula")
        self.effects = []
        for effect, columns in zip(saved.effects, formula.effects, strict=True):
            key, codes = (
                key_codes.combine(table, effect.levels),
                key_codes.codes_of(table, effect.levels),
            )
            size = len(table.levels[key])
            sets = {other: _by_code(ids, codes, size) for other, ids in effect.sets.items()}
            self.effects.append(_Effect(key, columns, _by_code(effect.values, codes, size), sets))

    def _lay_out(self, saved: SavedModel) -> None:
        active, names = self.design.active, self.design.coding.names
        high, low, self.shift = np.zeros((3, *active.shape))
        self.root = np.zeros((*active.shape, active.shape[1]))
        self.aliases = np.zeros((max(len(fit.aliases) for fit in saved.fits), *active.shape))
        optional = np.zeros_like(self.design.coding.active)
        for baseline in self.design.named_baselines():
            optional |= baseline.columns
        for group, fit in enumerate(saved.fits):
            slots = np.array(list(self.design.coding.slots_of(fit.terms).values()), np.intp)
            lacking = active[group, : len(names)] & ~optional[group]
            lacking[slots] = False
            if len(slots) < len(fit.terms) or lacking.any() or not active[group, slots].all():
                raise ValueError("its coefficients are not those of its formula")
            high[group, slots], low[group, slots] = np.nan_to_num(fit.estimates), fit.corrections
            self.shift[group, slots], self.root[group][np.ix_(slots, slots)] = fit.shift, fit.root
            self.aliases[: len(fit.aliases), group, slots] = fit.aliases
        self.coefficients = DoubleDouble(high, low)
        self.square = None if self.extended else self.root @ self.root.swapaxes(1, 2)

    def unseen(self, rows: Rows) -> list[tuple[Sequence[str], Bools]]:
        """For each factor and effect: its columns, and the rows whose level was not fitted."""
        group, found = rows.segments.repeat(rows.segments.ids), []
        for factor in self.design.factors.values():
            position = factor.position[rows.codes(factor.key)]
            found.append(([factor.key], (position < 0) | ~factor.present[group, position]))
        return [*found, *((e.columns, np.isnan(e.values[rows.codes(e.key)])) for e in self.effects)]

    def fitted(self, rows: Rows, matrix: Matrix) -> Floats:
        """NaN for an unseen level, and for levels of effects that no fitted row connects."""
        if self.extended:
            fitted = matrix.extended_combine(self.coefficients).high
        else:
            fitted = matrix.combine(self.coefficients.high)
        for number, effect in enumerate(self.effects):
            fitted += effect.values[rows.codes(effect.key)]
            for name, ours in effect.sets.items():
                other = self.effects[int(name)]
                theirs = other.sets[str(number)][rows.codes(other.key)]
                fitted[ours[rows.codes(effect.key)] != theirs] = np.nan
        for _, unseen in self.unseen(rows):
            fitted[unseen] = np.nan
        return fitted

    def predict(self, rows: Rows, weights: Floats | float = 1.0) -> list[Floats]:
        """In the order of the glossary's PREDICTIONS."""
        segments, matrix = (
            rows.segments,
            self.design.evaluate(rows, self.extended, response=False).matrix,
        )
        fitted = self.fitted(rows, matrix)
        matrix.subtract(segments.repeat(self.shift[segments.ids][:, matrix.slots]))
        # The effects' own uncertainty is not saved, so a model with them has no intervals.
        variance = (
            np.nan if self.effects else np.maximum(matrix.quadratic(self.root, self.square), 0)
        )
        critical, noise = segments.spread(self.critical), segments.spread(self.sigma) ** 2 / weights
        to_double = critical * np.sqrt(variance)
        broad = critical * np.sqrt(variance + noise)
        outside = np.where(np.isnan(fitted), np.nan, self._outside(rows, matrix))
        return [
            fitted,
            fitted - to_double,
            fitted + to_double,
            fitted - broad,
            fitted + broad,
            outside,
        ]

    def _outside(self, rows: Rows, matrix: Matrix) -> Bools:
        """Beyond a predictor's range, or off a dependency that held in every fitted row."""
        outside = np.zeros(rows.size, dtype=bool)
        for name, ends in self.ranges.items():
            low, high = rows.segments.spread(ends)
            outside |= (rows.values(name) < low) | (rows.values(name) > high)
        if len(self.aliases):
            sizes = Matrix(
                matrix.width, matrix.slots, np.abs(matrix.dense), matrix.dummies, rows.segments
            )
            for alias in self.aliases:
                floor = (
                    np.abs(sizes.combine(np.abs(alias)))
                    + rows.segments.spread(np.abs(alias * self.shift).sum(1)) * 1e-6
                )
                outside |= np.abs(matrix.combine(alias)) > _ALIAS_ROUNDING * floor + 1e-12
        return outside


def _factor(saved: SavedModel, table: Table, variable: str, key: str) -> Factor:
    labels, levels = saved.levels[variable], table.levels[key]
    position = np.full(len(levels) + 1, -1)
    position[levels.find(labels)] = np.arange(len(labels))
    position[-1] = -1
    number = {label: n for n, label in enumerate(labels)}
    present = np.zeros((len(saved.fits), len(labels)), dtype=bool)
    for own, fit in zip(present, saved.fits, strict=True):
        own[[number[label] for label in fit.factors[variable].levels]] = True
    baseline = np.array([number[fit.factors[variable].baseline] for fit in saved.fits])
    return Factor(key, labels, position, present, baseline)


def _by_code(values: Floats, codes: Ints, size: int) -> Floats:
    table = np.full(size + 1, np.nan)
    table[codes] = values
    table[-1] = np.nan
    return table
