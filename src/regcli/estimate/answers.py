"""Figures that follow from the coefficients, with their errors by the delta method."""

from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from regcli import limits
from regcli.design.slots import CONSTANT
from regcli.errors import UsageError
from regcli.estimate.averaging import linear_averages
from regcli.estimate.cases import Case, Linearised
from regcli.estimate.fitted_model import model_of
from regcli.estimate.fitting import Fit
from regcli.numeric.arrays import Floats, squares
from regcli.stats.inference import is_unidentified, t_tests


class Answers:
    def __init__(self, fit: Fit) -> None:
        self.fit, self.model = fit, model_of(fit, {})

    def averages(self, cases: Sequence[Case], roughly: bool = False) -> Linearised:
        """One pass at most. `roughly` is good enough for a plot."""
        design, groups = self.fit.design, self.fit.frame.groups
        if groups * len(cases) * design.width > limits.GROUP_CELLS:
            message = f"{len(cases):,} cases of {design.size:,} coefficients in {groups:,} groups"
            raise UsageError(f"{message} are too many", hint="Ask for fewer at a time.")
        if self.model.family is None:
            return linear_averages(self.fit, self.model, cases)
        from regcli.estimate.glm.averaging import linked_averages

        return linked_averages(self.fit, self.model, cases, roughly)

    def averages_of_each(self, sets: Sequence[Sequence[Case]]) -> list[Linearised]:
        """Return the averages of each set of cases. All of them take one pass together."""
        if not sets:
            return []
        averages = self.averages([case for cases in sets for case in cases])
        ends = accumulate(map(len, sets), initial=0)
        return [averages.pick(slice(start, end)) for start, end in pairwise(ends)]

    def means(self, figures: Linearised, are_predictions: bool = False) -> dict[str, Floats]:
        """With a link, a prediction's interval is made on its scale. An average's is cut short."""
        found, family = self.inference(figures), self.model.family
        if family is None:
            return found
        for end in ("conf_low", "conf_high"):
            if are_predictions:
                linear = family.link(found["estimate"])
                step = (found[end] - found["estimate"]) / family.mean_derivatives(linear)[1]
                found[end] = np.where(np.isfinite(linear), family.mean(linear + step), found[end])
            found[end] = np.clip(found[end], 0, family.highest)
        return found

    def inference(self, figures: Linearised) -> dict[str, Floats]:
        """All is NaN for a figure that the data cannot identify."""
        known = np.isfinite(figures.value) & ~is_unidentified(
            self.fit.estimates, figures.gradient, figures.size
        )
        value, error = (
            np.where(known, own, np.nan) for own in (figures.value, self._errors(figures))
        )
        return t_tests(value, error, self.model.df, self.fit.frame.options.level)

    def _errors(self, figures: Linearised) -> Floats:
        """√(a'Va). Fixed effects add the error of their common level."""
        gradient, constant = figures.gradient, figures.gradient[..., CONSTANT]
        if not self.model.effects:
            working = gradient - constant[..., None] * self.model.shift[:, None]
            return np.sqrt(squares(working @ self.model.root))
        of_level = np.where(constant == 0, 0, constant**2 * self._variance_of_level()[:, None])
        return np.sqrt(squares(gradient @ self.model.root) + of_level)

    def _variance_of_level(self) -> Floats:
        """With a link every answer needs it, so it is the model's own under any errors."""
        fit = self.fit
        is_plain = fit.covariance.meat is None and fit.frame.options.weights is None
        variance = fit.estimates.dispersion / fit.estimates.solution.weight
        if self.model.family and fit.covariance.meat is not None:
            return variance * fit.squared_residuals / fit.estimates.df_resid
        return variance if is_plain or self.model.family else np.full(1, np.nan)
