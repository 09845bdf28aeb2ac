"""A solution applied to rows: the work that all of the residual pass shares."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.matrix import Matrix
from regcli.design.problem import Problem, WorkingRows
from regcli.design.rows import Rows, UsedRows
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import FULL_LEVERAGE


class ResidualMaker(NamedTuple):
    """What a worker needs of a solution."""

    problem: Problem
    residual_coefficients: DoubleDouble
    extended: bool  # residuals need double-double
    inverse: Floats  # of R: it takes the columns to orthonormal ones
    ill_conditioned: bool
    used: Bools  # the slots that have a coefficient in some group
    scale: Floats  # near each group's residual SD; keeps fourth powers in range
    bread: Floats | None = None  # inverse(X'WX): a quicker way to leverages, where it is safe
    effect_leverage: Callable[[Rows], Floats] | None = None

    @property
    def lacks_leverage(self) -> bool:
        return bool(self.problem.effects) and self.effect_leverage is None

    def on(self, rows: UsedRows) -> "Residuals":
        return Residuals(self, self.problem.evaluate(rows, self.extended))


class Residuals:
    def __init__(self, maker: ResidualMaker, working: WorkingRows) -> None:
        self.maker, self.working = maker, working
        self.rows, self.segments = working.rows, working.segments
        self.observed, root_weights = self.working.observed, self.working.root_weights
        self.unweighted = self.working.matrix.times(maker.residual_coefficients)
        self.pearson = self.unweighted if root_weights is None else self.unweighted * root_weights

    @cached_property
    def fitted(self) -> Floats:
        return self.observed - self.unweighted if self.working.mean is None else self.working.mean

    @property
    def linear(self) -> Floats:
        """The fitted values on the scale of the link."""
        return self.fitted if self.working.linear is None else self.working.linear

    @property
    def raw(self) -> Floats:
        """Observed less fitted. With a link, `unweighted` is on its scale, and this is not."""
        return self.unweighted if self.working.mean is None else self.observed - self.fitted

    @cached_property
    def unit(self) -> Floats:
        """Pearson residuals with a variance near 1."""
        unit: Floats = self.pearson * self.segments.spread(1 / self.maker.scale)
        return unit

    @cached_property
    def score_residuals(self) -> Floats:
        """w e / scale. A row's score is this times its score regressors."""
        return self.working.weighted(self.unweighted * self.segments.spread(1 / self.maker.scale))

    def with_average_variance(self, rows: Bools) -> Floats:
        """Return the score residuals, with a Pearson residual of average size in the given rows."""
        root_weights = self.working.root_weights
        return np.where(rows, 1.0 if root_weights is None else root_weights, self.score_residuals)

    @cached_property
    def score_regressors(self) -> Matrix:
        """The predictors: orthonormal in an ill-conditioned fit, and otherwise as they are."""
        if self.maker.ill_conditioned:
            return self.working.matrix.transformed(self.maker.inverse)
        return self.working.matrix.only(self.maker.used)

    @cached_property
    def design_leverage(self) -> Floats:
        """w x' inverse(X'WX) x: the leverage without the part that fixed effects add."""
        maker = self.maker
        return self.working.weighted(self.working.matrix.quadratic(maker.inverse, maker.bread))

    @cached_property
    def leverage(self) -> Floats:
        """Each row's leverage, or NaN where fixed effects put it out of reach."""
        maker = self.maker
        leverage = self.design_leverage
        if maker.problem.effects:
            of_effects = maker.effect_leverage(self.rows) if maker.effect_leverage else np.nan
            leverage = leverage + self.working.weighted(np.broadcast_to(of_effects, leverage.shape))
        return np.where(leverage > FULL_LEVERAGE, 1.0, leverage)
