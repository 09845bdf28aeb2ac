"""The sandwich form that all robust standard errors share: V = bread · meat · bread'.

The bread is inverse(X'WX). The meat sums products of the scores, where a row's score is its
predictors times its weighted residual. The kinds differ in which pairs of rows they multiply.
"""

from abc import abstractmethod

import numpy as np

from regcli.design.model_frame import Failures
from regcli.linalg.estimates import Estimates
from regcli.numeric.arrays import Bools, Floats, sum_squares
from regcli.numeric.tolerances import EPSILON, SANDWICH_ERROR
from regcli.vcov.base import CovarianceEstimator
from regcli.vcov.covariance import Covariance, Meat, from_meat, largest_summed


class Sandwich(CovarianceEstimator):
    """A robust covariance. A subclass supplies the sums, and the meat that it makes of them."""

    @abstractmethod
    def meat(self, estimates: Estimates) -> Meat: ...

    def require_defined(self, estimates: Estimates, failures: Failures) -> None:
        """Fail the groups for which the sums show that the covariance is undefined."""

    def adjusted(self, estimates: Estimates, covariance: Covariance, largest: Floats) -> Covariance:
        """Make a final correction. `largest` is each group's largest variance of a score."""
        return covariance

    def covariance(self, estimates: Estimates, failures: Failures) -> tuple[Estimates, Covariance]:
        self.require_defined(estimates, failures)
        meat = self.meat(estimates)
        covariance = from_meat(estimates, meat, self.maker.scale)

        largest = largest_summed(estimates, meat)
        lost = _lost_variances(estimates, covariance, largest) & ~failures.failed[:, None]
        if lost.any():
            from regcli.vcov.precision import from_influences

            estimates, covariance = from_influences(
                self, estimates, covariance, largest=largest, lost=lost, failures=failures
            )
        return estimates, self.adjusted(estimates, covariance, largest)


def _lost_variances(estimates: Estimates, covariance: Covariance, largest: Floats) -> Bools:
    """Find the variances that rounding may have changed by more than SANDWICH_ERROR.

    The result has the shape (group, column).
    """
    classical_variances = sum_squares(estimates.root)
    meat_rounding = EPSILON * largest[:, None] * classical_variances
    lost_in_meat = meat_rounding > SANDWICH_ERROR * np.abs(covariance.unscaled)
    lost_in_scores = EPSILON * np.sqrt(estimates.solution.inflation) > SANDWICH_ERROR
    has_variance = (classical_variances > 0) & ~estimates.exact[:, None]
    lost: Bools = (lost_in_meat | lost_in_scores[:, None]) & has_variance
    return lost
