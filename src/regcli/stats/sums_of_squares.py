"""How much of the response a least-squares fit explains, and its Gaussian likelihood."""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from regcli.accumulate.cross_products import CrossProducts
from regcli.design.slots import CONSTANT, RESPONSE
from regcli.numeric.arrays import Floats, squares, times
from regcli.numeric.tolerances import LITTLE_EXPLAINED
from regcli.stats.estimates import Estimates


class Totals(NamedTuple):
    """What describes the columns under the user's own weights, whatever is fitted to them."""

    weight: Floats
    log_weights: Floats
    means: Floats
    centred: Floats  # sums of squares about the means
    with_response: Floats  # centred products with the response

    @classmethod
    def of(cls, products: CrossProducts) -> "Totals":
        return cls(
            products.weight.copy(),
            products.log_weights,
            products.means,
            products.centred,
            products.centred_with(RESPONSE),
        )

    @property
    def spreads(self) -> Floats:
        """Standard deviations that divide by n."""
        return np.sqrt(self.centred / self.weight[:, None])


class SumsOfSquares:
    def __init__(self, estimates: Estimates, totals: Totals) -> None:
        self._estimates, self._totals = estimates, totals
        self.centred = estimates.spans_constant | estimates.has_effects
        self.rss = np.where(estimates.exact, 0, estimates.dispersion * estimates.df_resid)

    @property
    def tss(self) -> Floats:
        about_zero = self._totals.weight * self._totals.means[:, RESPONSE] ** 2
        return self._totals.centred[:, RESPONSE] + np.where(self.centred, 0, about_zero)

    @cached_property
    def model_ss(self) -> Floats:
        """What the predictors add to the constant or the effects."""
        estimates = self._estimates
        response = estimates.decomposition.coordinates[:, :, RESPONSE]
        constant = estimates.decomposition.coordinates[:, :, CONSTANT]
        constant = constant / np.sqrt(squares(constant))[:, None]
        constant = np.where(estimates.spans_constant[:, None], constant, 0)
        projected = squares(response - constant * times(constant[:, None], response))
        base = estimates.solution.rss + projected if estimates.has_effects else self.tss
        # A difference is exact after refinement, but cancels when little is explained.
        found = np.where(self.rss < (1 - LITTLE_EXPLAINED) * base, base - self.rss, projected)
        return np.where(estimates.df_model > 0, found, 0)

    @property
    def ess(self) -> Floats:
        return self.tss - self.rss if self._estimates.has_effects else self.model_ss

    @property
    def of_fitted(self) -> tuple[Floats, Floats]:
        """The centre and spread of the fitted values. With no constant, their origin matters."""
        centre = np.where(self.centred, self._totals.means[:, RESPONSE], 0)
        spread = np.sqrt(self.ess / self._totals.weight)
        return centre, np.where(spread > 0, spread, 1)

    @property
    def adj_r_squared(self) -> Floats:
        estimates = self._estimates
        return 1 - estimates.dispersion / (self.tss / (estimates.nobs - self.centred))

    @property
    def within_r_squared(self) -> Floats:
        within, noise = self.model_ss + self.rss, self._estimates.solution.noise[:, RESPONSE]
        return np.where(np.sqrt(within) > noise, self.model_ss / within, np.nan)

    @property
    def log_likelihood(self) -> Floats:
        """(Σ log w - n (log(2π RSS / n) + 1)) / 2."""
        rows = self._estimates.nobs
        value = (self._totals.log_weights - rows * (np.log(2 * np.pi * self.rss / rows) + 1)) / 2
        return np.where(self._estimates.exact, np.nan, value)
