"""What an estimator supplies. Reading, covariances, tests, saving and rendering are shared."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from regcli.accumulate.passes import Accumulator
from regcli.estimate.starting import Start
from regcli.numeric.arrays import Floats
from regcli.options import ModelOptions
from regcli.results.records import Note, ResultTable
from regcli.stats.estimates import Dispersion
from regcli.stats.solution import Solution
from regcli.stats.sums_of_squares import SumsOfSquares

if TYPE_CHECKING:
    from regcli.estimate.fitting import Fit
    from regcli.stats.families import Family


class Estimator(ABC):
    """One is made for each formula, and keeps what it finds until it reports.

    The calls come in this order: `prepare`, `solve`, `accumulators`, and after the residual pass
    all the rest.
    """

    name: str  # in a saved model
    family: "Family | None" = None  # with one, the mean has a link, and tests are z and χ²
    is_ordinary = False  # its sums of squares add up, and its leverages give exact refits
    chose_errors = False  # `prepare` chose the kind of standard error, since the user named none

    def prepare(self, start: Start) -> ModelOptions:
        """Check that the data suits the estimator, and return the options with its defaults."""
        return start.frame.options

    @abstractmethod
    def solve(self, start: Start) -> Solution:
        """By one or more least-squares steps."""

    def dispersion(self, solution: Solution, squares: Floats) -> Dispersion:
        """σ² = Σ (Pearson residual)² / (n - k)."""
        exact, df = solution.fits_exactly(squares), solution.df_resid
        return Dispersion(np.where(df > 0, np.where(exact, 0, squares) / df, np.nan), exact)

    def accumulators(self, draft: "Fit") -> Sequence[Accumulator]:
        """What it needs of the residual pass."""
        return []

    @abstractmethod
    def figures(self, fit: "Fit") -> dict[str, Floats]:
        """Its own for the summary, by their names in the glossary."""

    def deviance(self, fit: "Fit") -> Floats:
        """For least squares, that is the residual sum of squares."""
        return SumsOfSquares(fit.estimates, fit.totals).rss

    def tables(self, fit: "Fit") -> dict[str, ResultTable]:
        return {}

    def notes(self, fit: "Fit") -> list[Note]:
        return []

    def spread_of_fit(self, fit: "Fit") -> tuple[Floats, Floats]:
        """Roughly, the centre and spread of the linear predictor."""
        return SumsOfSquares(fit.estimates, fit.totals).of_fitted

    def residual_sd(self, fit: "Fit") -> Floats:
        """On the scale of the response, for a row of weight 1."""
        return fit.estimates.sigma
