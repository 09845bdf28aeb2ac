"""What an analysis is: something that it needs of the residual pass, and something it reports."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from regcli.accumulate.passes import Accumulator
from regcli.estimate.fitting import Fit
from regcli.options import Analyses
from regcli.results.records import Results


class Analysis(ABC):
    """One is made for each formula, so it may keep its accumulators until it reports."""

    needs_leverage = False

    def accumulators(self, draft: Fit, asked: Analyses) -> Sequence[Accumulator]:
        """They get `Residuals`. The draft has its coefficients, but no covariance of its own."""
        return []

    @abstractmethod
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        """The results of the analyses before it, with its own added."""
