"""The thresholds at which a number is treated as rounding error, or more precision is used.

Each threshold is relative, so none depends on the units of the data. The norm of a column is its
Euclidean length, and VIF stands for variance inflation factor.
"""

import numpy as np

from regcli.numeric.arrays import Bools, Floats

EPSILON = 2.0**-52
"""The distance from 1 to the next double."""

# How large rounding errors can be, relative to the norm of a column.

INPUT_ROUNDING = 3e-15
"""The error of numbers written with 15 digits: 5e-15 at worst, and 2.9e-15 in root mean square."""

SUM_ROUNDING = 1e-13
"""The error of sums and QR in doubles. It grows as EPSILON √n, and a block has n ≈ 200,000 rows."""

DEMEANING_ROUNDING = 1e-10
"""The error of solving for several fixed effects: SUM_ROUNDING times a condition number of 1000."""

REFINED_ROUNDING = 1e-28
"""The error of double-double sums: EPSILON², times a margin of 2,000 for the number of terms."""

VISIBLE_RESIDUAL = 1e-8
"""A residual above this fraction of a typical response is never treated as rounding error.

Without this cap, one huge value would inflate the norm of the response and hide real residuals.
"""

MAX_SUM_OF_SQUARES = 1e280
"""Sums of squares must lie between this and its reciprocal, to leave room for their products."""

# When to switch to a more accurate method.

CHOLESKY_INFLATION = 1e5
"""The largest VIF that Cholesky is trusted with. Its error, EPSILON × VIF, leaves ten digits."""

SLIGHT_INFLATION = 100
"""Up to this VIF, cross-products keep 13 digits of the standard errors without QR."""

SLIGHT_ERROR = 2e-13
"""A result with a smaller bound on its relative error has 13 digits, and usually 15."""

NEARLY_COLLINEAR_INFLATION = 1e7
"""Beyond this VIF, the usual methods keep fewer than nine digits, and the user is told."""

CANCELLED_SQUARES = 1e-6
"""If subtraction leaves a smaller fraction of a sum of squares, fewer than ten digits remain."""

LITTLE_EXPLAINED = 1e-3
"""Below this R², the difference TSS - RSS keeps fewer than 13 digits."""

CANCELLED_LENGTH = 1e-6
"""If QR leaves a smaller fraction of a column's norm, fewer than ten digits remain."""

CANCELLED_PREDICTOR_LENGTH = 1e-4
"""If QR leaves a smaller fraction of a predictor's norm, standard errors keep under 12 digits."""

TINY_COEFFICIENT = 1e-10
"""A term with a smaller fraction of the response's norm keeps under six digits unless refined."""

CONVERGED = 1e-20
"""Refinement ends when the next step would change the largest term by a smaller fraction."""

SANDWICH_ERROR = 1e-7
"""If rounding may change a robust variance by more, it is recomputed from each row's influence."""

ZERO_SANDWICH = 1e-4
"""Scores that cancel to this times SANDWICH_ERROR (1e-11) of their norm need no more precision."""

CANCELLING_TERMS = 1e4
"""Terms that are this many times larger than their sum leave a prediction under 12 digits."""

# When an iteration has converged.

CONJUGATE_GRADIENTS = 1e-14
"""Conjugate gradients stop at this fraction of the norm of the column that is being demeaned.

That is near the rounding error of the column's sums by level.
"""

CONJUGATE_GRADIENTS_GAIN = 1e-12
"""Conjugate gradients also stop at this fraction of the first residual.

The system is singular, so further steps would only add components in its null space.
"""

CONTINUED_FRACTION = 1e-15
"""A factor this close to 1 changes a tail probability by a few units in its last place."""

LANCZOS = 1e-9
"""The relative accuracy of a condition number, which is only read for its order of magnitude."""

LIKELIHOOD_STEP = 1e-10
"""A likelihood fit has converged when a step changes the linear predictor by less than this.

The weights, and therefore the standard errors, are then off by less than this too.
"""

SAMPLE_STEP = 1e-2
"""This replaces LIKELIHOOD_STEP when starting values are fitted to a subsample.

The sampling error of those values is larger than the square of this step.
"""

PROFILE_STEP = 1e-5
"""This replaces LIKELIHOOD_STEP if only the coefficients are needed. Their error is its square."""

THETA_STEP = 1e-6
"""The search for a negative binomial's log θ stops at this step. The next would be far smaller."""

HUBER_STEP = 1e-10
"""A Huber fit has converged when its equations hold to this fraction of its scale."""

STALLED_STEP = 1e-7
"""Below this size Newton's steps should square, so one that does not even halve is rounding."""

SAFE_STEP = 1e-3
"""A smaller Newton step needs no check that it raises the likelihood.

The likelihood is quadratic over so short a distance, and the gain may be below its rounding error.
"""

NEWTON_STEP = 1e-8
"""Newton's method stops at this step. The next would be its square, which a double cannot show."""

# When a matrix is singular.

CHOLESKY_RIDGE = 1e-11
"""The ridge that lets a singular matrix be factored.

It is above the rounding error of scaled cross-products, and far below 1 / CHOLESKY_INFLATION.
"""

NULL_EIGENVALUE = 1e-11
"""A smaller eigenvalue of the fixed effects' scaled system is zero.

This is EPSILON times the system's 1,500 levels, with a margin of 30.
"""

DEPENDENT_RESTRICTION = 1e-12
"""A restriction with less of its norm outside the others' span is redundant (10 SUM_ROUNDING)."""

CONTRADICTION = 1e-9
"""Redundant restrictions conflict if they differ by this fraction of the largest constant."""

UNIDENTIFIED = 1e-9
"""A restriction with more weight on the design's null space has no test (1e4 SUM_ROUNDING)."""

SAME_SQUARES = 1e-6
"""Two computations of a sum of squares agree if their relative difference is smaller.

The tolerance is loose because one of them is the difference of two larger sums.
"""

NESTED_MODEL = 1e-9
"""A model is nested in another if its orthonormal columns have less sum of squares outside it."""

BROKEN_COLLINEARITY = 1e-7
"""A new row breaks a collinearity of the fitted data if it is off by this fraction of the terms.

Data that is written with eight digits stays within this tolerance.
"""

ISOLATED_LEVEL = 1e-12
"""A level that shares less of its weight with other levels is isolated (10 SUM_ROUNDING)."""

SINGULAR_COVARIANCE = 1e-11
"""An eigenvalue below this fraction of the sandwich's meat has under four digits, or is zero."""

NEGATIVE_EIGENVALUE = 1e-12
"""An eigenvalue of a two-way meat is negative beyond this fraction of the meat's parts.

This is 10 SUM_ROUNDING.
"""

RESOLVED_EIGENVALUE = 1e-3
"""Eigenvalues above this fraction of the largest one have 13 correct digits."""

REDUNDANT_REGRESSOR = 1e-9
"""The threshold of collinearity in an auxiliary regression that is solved from cross-products.

This is about 100 EPSILON times CHOLESKY_INFLATION.
"""

FLAT_CURVATURE = 1e-9
"""Huber's loss is flat in a direction with less of its information within the cutoff.

This is about 100 EPSILON times CHOLESKY_INFLATION.
"""

DEGENERATE_POWER = 1e-10
"""An orthogonal polynomial with a smaller norm, in SDs of x, keeps fewer than six digits."""

# When a row, a column or a fit is a special case.

FULL_LEVERAGE = 1 - 1e-10
"""Above this, 1 - leverage has fewer than five digits, and the row counts as fitted exactly."""

MIN_WEIGHT = 1e-250
"""The weight of a row that is fitted perfectly, so that its working response is not 0 / 0."""

NEGLIGIBLE_WEIGHT = 1e-12
"""The weight of a row that must enter the scores of a sandwich, but not its bread."""

AT_CUTOFF = 1e-8
"""A residual within this fraction of Huber's cutoff is taken to be at it (100 HUBER_STEP)."""

ZERO_SCALE = 1e-14
"""A median residual below this fraction of a typical response is rounding (3 INPUT_ROUNDING)."""

SEPARATED = 1e-10
"""A direction separates the data if no row moves wrongly by this fraction of the largest move."""

SEPARATED_AMONG_EFFECTS = 1e-7
"""This replaces SEPARATED when there are several fixed effects.

Their solution loses digits as the weights of the separated rows vanish.
"""

SEPARATION_MOVE_FACTOR = 1e4
"""A row or term takes part in a separation if it moves by this multiple of that tolerance."""

MIN_CURVATURE = 1e-12
"""The lower limit on a row's curvature, relative to its score.

The limit keeps the working response bounded, and does not change the solution.
"""

BINARY_VARIANCE = 1e-9
"""A column from 0 to 1 with mean m counts as binary if its variance is this close to m (1 - m)."""

SAME_COEFFICIENT = 1e-10
"""A refit of the same data agrees with its saved model to the ten digits that both are sure of."""

DELETED_SQUARES = 1e-12
"""If deleting a row leaves a smaller fraction of the RSS, fewer than four digits remain."""


def as_correlation(ratio: Floats) -> Floats:
    """Round computed correlations to exactly 1 or -1 where they are within rounding error of it.

    The margin allows for one product, two square roots and two divisions.
    """
    return np.where(np.abs(ratio) > 1 - 4 * EPSILON, np.sign(ratio), ratio)


def varies(sd: Floats, size: Floats) -> Bools:
    """Tell whether a standard deviation exceeds the rounding error of values of this size."""
    return np.greater(sd, INPUT_ROUNDING * np.abs(size))


def has_binary_variance(mean: Floats, sd: Floats) -> Bools:
    """Tell whether the variance is m (1 - m), like that of zeros and ones with the mean m."""
    return np.abs(sd**2 - mean * (1 - mean)) < BINARY_VARIANCE
