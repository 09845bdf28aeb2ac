"""A fitted model applied to rows: the work that all of the residual pass shares."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.design.matrix import Matrix
from regcli.design.problem import Problem
from regcli.design.sample import Rows
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import DoubleDouble
from regcli.numeric.tolerances import FULL_LEVERAGE


class Fitted(NamedTuple):
    """What a worker needs of a solution."""

    problem: Problem
    residual_coefficients: (
        DoubleDouble  # (group, slot): 1 for the response, and minus each coefficient
    )
    extended: bool
    inverse: Floats  # of R: it takes the columns to orthonormal ones
    square: Floats | None  # inverse times its transpose, unless that would cost digits
    ill_conditioned: bool  # sums of raw columns lose too much, so rows are made orthonormal first
    used: Bools  # the slots that have a coefficient in some group
    scale: Floats  # near each group's residual SD; keeps fourth powers in range
    effect_leverage: Callable[[Rows], Floats] | None = None

    def on(self, rows: Rows) -> "Residuals":
        return Residuals(self, rows)


class Residuals:
    def __init__(self, fitted: Fitted, rows: Rows) -> None:
        self.fit, self.rows, self.segments = fitted, rows, rows.segments
        self.matrix, self.observed, _ = fitted.problem.evaluate(rows, fitted.extended)
        if fitted.extended:
            self.raw = self.matrix.extended_combine(fitted.residual_coefficients).high
        else:
            self.raw = self.matrix.combine(fitted.residual_coefficients.high)
        self.pearson = self.raw if rows.root_weights is None else self.raw * rows.root_weights

    @cached_property
    def fitted(self) -> Floats:
        return self.observed - self.raw

    @cached_property
    def unit(self) -> Floats:
        """Pearson residuals with a variance near 1."""
        unit: Floats = self.pearson * self.segments.spread(1 / self.fit.scale)
        return unit

    @cached_property
    def scores(self) -> Floats:
        """What multiplies a row's columns in a sandwich: weight times residual, over the scale."""
        scores: Floats = self.weighted(self.raw * self.segments.spread(1 / self.fit.scale))
        return scores

    @cached_property
    def basis(self) -> Matrix:
        """The predictors: orthonormal if the fit is ill_conditioned, and otherwise as they are."""
        if self.fit.ill_conditioned:
            return self.matrix.transformed(self.fit.inverse)
        return self.matrix.only(self.fit.used)

    @cached_property
    def leverage(self) -> Floats:
        """NaN where fixed effects put it out of reach."""
        leverage = self.matrix.quadratic(self.fit.inverse, self.fit.square)
        if self.fit.problem.effects:
            leverage += self.fit.effect_leverage(self.rows) if self.fit.effect_leverage else np.nan
        if self.rows.weights is not None:
            leverage *= self.rows.weights
        leverage[leverage > FULL_LEVERAGE] = 1
        return leverage

    def weighted(self, values: Floats) -> Floats:
        return values if self.rows.weights is None else values * self.rows.weights
