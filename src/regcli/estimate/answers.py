"""Figures that follow from the coefficients, with their errors by the delta method."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.design.slots import CONSTANT
from regcli.estimate.averaging import Case, average
from regcli.estimate.fitting import Fit
from regcli.estimate.saving import model_of
from regcli.numeric.arrays import Bools, Floats, squares
from regcli.numeric.tolerances import UNIDENTIFIED
from regcli.stats.inference import t_tests


class Linearised(NamedTuple):
    """Some figures, and how each moves with the coefficients."""

    value: Floats  # (group, figure)
    gradient: Floats  # (group, figure, slot)
    size: Floats  # of what was added up to make the gradient, which bounds its rounding

    def pick(self, figures: Sequence[int] | slice) -> "Linearised":
        return Linearised(*(own[:, figures] for own in self))

    def minus(self, other: "Linearised") -> "Linearised":
        return Linearised(
            self.value - other.value, self.gradient - other.gradient, self.size + other.size
        )


class Answers:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.model = fit, model_of(fit, {})
        self._observed = np.zeros((fit.frame.groups, fit.design.width))

    def averages(self, cases: Sequence[Case]) -> Linearised:
        """One pass at most."""
        rows, self._observed, offset = average(self.fit, self.model, cases)
        value = np.einsum("gci,gi->gc", rows, self.model.coefficients.high)
        return Linearised(value + offset[:, None] * rows[..., CONSTANT], rows, np.abs(rows))

    def inference(self, figures: Linearised) -> dict[str, Floats]:
        """All is NaN for a figure that the data cannot identify."""
        known = np.isfinite(figures.value) & ~self._leans_on_a_dependency(figures)
        value, error = (
            np.where(known, own, np.nan) for own in (figures.value, self._errors(figures))
        )
        return t_tests(value, error, self.model.df, self.fit.frame.options.level)

    def _errors(self, figures: Linearised) -> Floats:
        """√(a'Va). With fixed effects, a mean also has the error of the response's own mean."""
        variance = squares(self._working(figures.gradient) @ self.model.root)
        if self.model.effects:
            is_plain = self.fit.covariance.meat is None and self.fit.frame.options.weights is None
            of_mean = self.model.sigma**2 / self.fit.frame.rows if is_plain else np.full(1, np.nan)
            constant = figures.gradient[..., CONSTANT]
            variance += np.where(constant == 0, 0, constant**2 * of_mean[:, None])
        return np.sqrt(variance)

    def _working(self, gradient: Floats) -> Floats:
        """Fixed effects make the data's means the origin, as a shift does otherwise."""
        origin = self._observed if self.model.effects else self.model.shift
        working: Floats = gradient - gradient[..., CONSTANT, None] * origin[:, None]
        return working

    def _leans_on_a_dependency(self, figures: Linearised) -> Bools:
        null, gradient = self.fit.estimates.dependencies, figures.gradient
        if self.model.effects:
            gradient = self._working(gradient)
        leans = np.abs(gradient @ null) > UNIDENTIFIED * (figures.size @ np.abs(null))
        return np.asarray(leans.any(axis=2))
