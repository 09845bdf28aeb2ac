"""From the sums of a sandwich to a covariance that has kept its digits."""

import numpy as np

from regcli.estimate.failures import Failures
from regcli.estimate.sandwich import Sandwich
from regcli.numeric.arrays import Bools, Floats, squares
from regcli.numeric.tolerances import EPSILON, SANDWICH_ERROR
from regcli.stats.covariance import (
    Covariance,
    from_meat,
    largest_summed,
    without_negative_eigenvalues,
)
from regcli.stats.estimates import Estimates


def robust_covariance(
    sandwich: Sandwich, estimates: Estimates, failures: Failures
) -> tuple[Estimates, Covariance]:
    """Where the meat has lost a variance, the estimates come back refined as well."""
    sandwich.require_defined(estimates, failures)
    meat = sandwich.meat(estimates)
    covariance = from_meat(estimates, meat, sandwich.maker.scale)
    largest = largest_summed(estimates, meat)
    lost = _lost_variances(estimates, covariance, largest) & ~failures.failed[:, None]
    if lost.any():
        from regcli.estimate.influences import from_influences

        estimates, covariance = from_influences(
            sandwich, estimates, covariance, largest=largest, lost=lost, failures=failures
        )
    if len(sandwich.cluster_counts) == 2:
        covariance = without_negative_eigenvalues(estimates, covariance, largest)
    return estimates, covariance


def _lost_variances(estimates: Estimates, covariance: Covariance, largest: Floats) -> Bools:
    """(group, slot): the coefficients whose variance may be off by more than SANDWICH_ERROR."""
    reach = squares(estimates.root)
    in_the_meat = EPSILON * largest[:, None] * reach > SANDWICH_ERROR * np.abs(covariance.unscaled)
    in_the_rows = EPSILON * np.sqrt(estimates.solution.inflation) > SANDWICH_ERROR
    lost: Bools = (in_the_meat | in_the_rows[:, None]) & (reach > 0) & ~estimates.exact[:, None]
    return lost
