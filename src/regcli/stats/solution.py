"""The solution of one weighted least-squares problem, for every group.

Coefficients are held in three bases.

    given        The design's own columns X, with coefficients b. Results are reported in it.
    working      Z = X - 1 shift', and less the fixed effects: what the passes see. A shift changes
                 only the constant's coefficient: c[0] = b[0] + shift' b - shift[response].
    orthonormal  Q = Z inverse(R), where R'R = Z'WZ. Its coefficients are R c, and in it the
                 classical covariance is σ² times the identity.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from regcli.accumulate.residuals import ResidualMaker
from regcli.design.problem import Problem
from regcli.design.slots import BESIDE_CONSTANT, CONSTANT, RESPONSE
from regcli.numeric.arrays import Bools, Floats, any_each
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import CHOLESKY_INFLATION, VISIBLE_RESIDUAL
from regcli.stats.decomposition import Decomposition

if TYPE_CHECKING:
    from regcli.stats.absorption import Absorber


class Solution(NamedTuple):
    """In the working basis. Arrays are by group, and then by slot."""

    problem: Problem
    absorber: "Absorber | None"
    rows: Floats
    weight: Floats  # the sum of the weights
    absorbed: Floats  # the degrees of freedom that the fixed effects take
    decomposition: Decomposition
    inflation: Floats  # the largest variance inflation
    noise: Floats  # how much of each column's length may be rounding
    refined_noise: Floats  # the same, where only the input and demeaning have rounded it
    coefficients: DoubleDouble
    rss: Floats  # a first estimate; the residual pass gives the last word
    typical: Floats  # the geometric mean size of the response, once it is refined
    refined: bool = False

    @property
    def active(self) -> Bools:
        return self.problem.design.active

    @property
    def shift(self) -> Floats:
        return np.zeros(self.active.shape) if self.problem.shift is None else self.problem.shift

    @property
    def df_resid(self) -> Floats:
        df: Floats = self.rows - self.absorbed - self.decomposition.kept.sum(axis=1)
        return df

    @property
    def ill_conditioned(self) -> Bools:
        """Sums of raw columns would lose digits, so later passes make rows orthonormal first."""
        return self.inflation > CHOLESKY_INFLATION

    @property
    def residual_coefficients(self) -> DoubleDouble:
        """1 for the response, and minus each coefficient: the columns times these are residuals."""
        coefficients = -self.coefficients
        coefficients.high[:, RESPONSE] = 1
        return coefficients

    @property
    def constant(self) -> DoubleDouble:
        """b[0] = c[0] + shift[response] - shift' c, in double-double since it may all cancel."""
        parts = self.coefficients * self.shift
        bound = np.abs(parts.high).sum(axis=1, keepdims=True)
        total = parts.summed(lambda values: values.sum(axis=1), bound)
        return self.coefficients[:, CONSTANT] + self.shift[:, RESPONSE] - total

    def effect_values(self, slopes: Floats) -> dict[str, Floats]:
        """Each level's effect on y - Xb in the working basis, for these slopes b."""
        weights, found = -slopes[:, BESIDE_CONSTANT], {}
        weights[:, RESPONSE] = 1
        for key, _, _, group in self.absorber.effects if self.absorber else ():
            on_columns = self.problem.effects[key] + self.problem.corrections.get(key, 0)
            found[key] = np.einsum("li,il->l", weights[group], on_columns)
        return found

    def residual_maker(self, leverage: bool) -> ResidualMaker:
        """`leverage` prepares for it too, which can take some time."""
        inverse, ill_conditioned = self.decomposition.inverse, bool(self.ill_conditioned.any())
        spread = np.sqrt(self.rss / self.rows)
        return ResidualMaker(
            problem=self.problem,
            residual_coefficients=self.residual_coefficients,
            extended=self.refined,
            inverse=inverse,
            ill_conditioned=ill_conditioned,
            used=any_each(self.decomposition.kept, 0),
            scale=np.where(spread > 0, spread, 1),
            bread=inverse @ inverse.swapaxes(1, 2) if leverage and not ill_conditioned else None,
            effect_leverage=self.absorber.leverage() if self.absorber and leverage else None,
        )

    def fits_exactly(self, rss: Floats) -> Bools:
        return (self.df_resid <= 0) | (np.sqrt(rss) <= self.residual_rounding(self.refined_noise))

    def residual_rounding(self, noise: Floats) -> Floats:
        """How long the residuals may be from this much rounding alone."""
        bound = self.decomposition.rounding_left(np.array([RESPONSE]), noise)[:, 0]
        return np.fmin(bound, VISIBLE_RESIDUAL * self.typical * np.sqrt(self.weight))
