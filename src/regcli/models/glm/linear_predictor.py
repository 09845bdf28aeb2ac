"""η = Xb, with the offsets and fixed effects: where the iteration stands, or a step of it."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.rows import Rows
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.least_squares import Solution
from regcli.numeric.arrays import Bools, Floats, times
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import has_binary_variance

if TYPE_CHECKING:
    from regcli.linalg.cross_tables import Effect


class LinearPredictor(NamedTuple):
    coefficients: DoubleDouble  # (group, slot), of the columns as given; 1 for an offset
    effects: Mapping[str, Floats] = {}  # by level. The constant holds their mean over the rows.

    @classmethod
    def constant(cls, design: Design, values: Floats) -> "LinearPredictor":
        coefficients = np.zeros(design.active.shape)
        coefficients[:, CONSTANT], coefficients[:, design.offset_indices] = values, 1
        return cls(DoubleDouble(coefficients))

    @classmethod
    def of(cls, solution: Solution, failed: Bools) -> "LinearPredictor":
        """It is zero for the groups that have failed."""
        coefficients, constant = solution.coefficients.rearranged(np.copy), solution.constant
        effects = solution.effect_values(coefficients.high)
        for effect in solution.absorber.effects if solution.absorber else ():
            values = np.where(failed[effect.group] | (effect.counts == 0), 0, effects[effect.key])
            means = _mean_over_rows(effect, values, len(failed))
            effects[effect.key], constant = values - means[effect.group], constant + means
        coefficients[:, CONSTANT] = constant
        coefficients.high[:, solution.problem.design.offset_indices] = 1
        return cls(coefficients.rearranged(lambda own: np.where(failed[:, None], 0, own)), effects)

    def on(self, rows: Rows, matrix: Matrix) -> Floats:
        linear = matrix.times(self.coefficients)
        for key, values in self.effects.items():
            linear += values.take(rows.codes(key), mode="clip")
        return linear

    def minus(self, other: "LinearPredictor") -> "LinearPredictor":
        effects = {key: own - other.effects.get(key, 0) for key, own in self.effects.items()}
        return LinearPredictor(self.coefficients - other.coefficients, effects)

    def scaled(self, factors: Floats, effects: Sequence["Effect"]) -> "LinearPredictor":
        """By a factor for each group."""
        values = {
            effect.key: self.effects[effect.key] * factors[effect.group] for effect in effects
        }
        return LinearPredictor(self.coefficients * factors[:, None], values)

    def size(self, products: CrossProducts, effects: Sequence["Effect"]) -> Floats:
        """Its root mean square over the rows, or else a dummy's coefficient, if that is larger."""
        slopes = self.coefficients.high.copy()
        slopes[:, CONSTANT] += np.einsum("gi,gi->g", slopes, products.shift)
        mean_square = np.einsum("gi,gi->g", times(products.gram, slopes), slopes) / products.weight
        for effect in effects:
            mean_square += _mean_over_rows(effect, self.effects[effect.key] ** 2, len(slopes))
        spreads = np.sqrt(products.centred / products.weight[:, None])
        dummies = np.abs(slopes) * has_binary_variance(products.means, spreads)
        return np.asarray(np.maximum(np.sqrt(np.abs(mean_square)), dummies.max(axis=1)))


def _mean_over_rows(effect: "Effect", values: Floats, groups: int) -> Floats:
    group = np.maximum(effect.group, 0)  # a level in no group has no rows
    totals, rows = (np.bincount(group, effect.counts * own, groups) for own in (values, 1))
    means: Floats = totals / np.maximum(rows, 1)
    return means
