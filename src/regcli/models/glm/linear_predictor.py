"""The linear predictor η = Xb, with its offsets and fixed effects."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.design.design import Design
from regcli.design.matrix import Matrix
from regcli.design.rows import Rows
from regcli.linalg.cross_products import CrossProducts
from regcli.linalg.least_squares import Solution
from regcli.numeric.arrays import Bools, Floats, matvec
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import has_binary_variance

if TYPE_CHECKING:
    from regcli.linalg.cross_tables import Effect


class LinearPredictor(NamedTuple):
    """A point of Newton's iteration, or the step between two points."""

    coefficients: DoubleDouble  # (group, column), of the unshifted columns; 1 for an offset
    effects: Mapping[str, Floats] = {}  # by level. The constant holds their mean over the rows.

    @classmethod
    def constant(cls, design: Design, values: Floats) -> "LinearPredictor":
        """Return the predictor that has only a constant for each group, and the offsets."""
        coefficients = np.zeros(design.active.shape)
        coefficients[:, CONSTANT] = values
        coefficients[:, design.offset_indices] = 1
        return cls(DoubleDouble(coefficients))

    @classmethod
    def from_solution(cls, solution: Solution, failed: Bools) -> "LinearPredictor":
        """Return the fitted values of a least-squares step, or zero in a group that has failed."""
        coefficients = solution.coefficients.rearranged(np.copy)
        constant = solution.intercept
        effects = solution.effect_values(coefficients.high)
        if solution.absorber:
            for effect in solution.absorber.effects:
                is_unused = failed[effect.group] | (effect.counts == 0)
                values = np.where(is_unused, 0, effects[effect.key])
                means = _mean_over_rows(effect, values, len(failed))
                effects[effect.key] = values - means[effect.group]
                constant = constant + means

        coefficients[:, CONSTANT] = constant
        coefficients.high[:, solution.problem.design.offset_indices] = 1
        coefficients = coefficients.rearranged(lambda part: np.where(failed[:, None], 0, part))
        return cls(coefficients, effects)

    def evaluate(self, rows: Rows, matrix: Matrix) -> Floats:
        """Return η in each row."""
        linear = matrix.times(self.coefficients)
        for key, values in self.effects.items():
            linear += values.take(rows.codes(key), mode="clip")
        return linear

    def minus(self, other: "LinearPredictor") -> "LinearPredictor":
        """Return the step from another predictor to this one."""
        effects = {key: values - other.effects.get(key, 0) for key, values in self.effects.items()}
        return LinearPredictor(self.coefficients - other.coefficients, effects)

    def scaled(self, factors: Floats, effects: Sequence["Effect"]) -> "LinearPredictor":
        """Multiply the predictor by a factor for each group."""
        values = {
            effect.key: self.effects[effect.key] * factors[effect.group] for effect in effects
        }
        return LinearPredictor(self.coefficients * factors[:, None], values)

    def replaced(
        self, groups: Bools, other: "LinearPredictor", effects: Sequence["Effect"]
    ) -> "LinearPredictor":
        """Return this predictor, with the values of another one in some groups."""
        if not groups.any():
            return self
        coefficients = self.coefficients.rearranged(np.copy)
        coefficients[groups] = other.coefficients[groups]
        values = {}
        for key, _, group in effects:
            values[key] = np.where(groups[group], other.effects[key], self.effects[key])
        return LinearPredictor(coefficients, values)

    def size(self, products: CrossProducts, effects: Sequence["Effect"]) -> Floats:
        """Return the root mean square of η, or the largest dummy's coefficient if that is more.

        A rare dummy hardly changes the root mean square, but its coefficient must converge too.
        """
        slopes = self.coefficients.high.copy()
        slopes[:, CONSTANT] += np.einsum("gi,gi->g", slopes, products.shift)
        mean_square = np.einsum("gi,gi->g", matvec(products.gram, slopes), slopes) / products.weight
        for effect in effects:
            mean_square += _mean_over_rows(effect, self.effects[effect.key] ** 2, len(slopes))

        column_sds = np.sqrt(products.centred_squares / products.weight[:, None])
        dummy_slopes = np.abs(slopes) * has_binary_variance(products.means, column_sds)
        return np.asarray(np.maximum(np.sqrt(np.abs(mean_square)), dummy_slopes.max(axis=1)))


def _mean_over_rows(effect: "Effect", values: Floats, n_groups: int) -> Floats:
    """Average a value for each level over the rows of each group."""
    if n_groups == 1:
        return np.array([effect.counts @ values / max(effect.counts.sum(), 1)])
    group = np.maximum(effect.group, 0)  # a level in no group has no rows
    totals = np.bincount(group, effect.counts * values, n_groups)
    n_rows = np.bincount(group, effect.counts, n_groups)
    means: Floats = totals / np.maximum(n_rows, 1)
    return means
