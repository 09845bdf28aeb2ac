"""Every threshold at which a figure is taken for rounding, or more precision is called for.

Each is relative, so none depends on the data's units.
"""

import numpy as np

from regcli.numeric.arrays import Bools, Floats

EPSILON = 2.0**-52

# How large rounding can be, as a share of a column's length.

INPUT_ROUNDING = 3e-15
"""Of numbers written with 15 digits: 5e-15 at worst, and 2.9e-15 as a root mean square."""

SUM_ROUNDING = 1e-13
"""Of sums and QR in doubles. It grows as EPSILON √n, and a block has some 200,000 rows."""

DEMEANING_ROUNDING = 1e-10
"""Of solving for several fixed effects: SUM_ROUNDING, times a condition number of 1,000."""

REFINED_ROUNDING = 1e-28
"""Of double-double sums: EPSILON², times a margin of 2,000 for their length."""

VISIBLE_RESIDUAL = 1e-8
"""Of a typical response. More is never rounding, whatever one huge value does to the length."""

SQUARABLE = 1e280
"""Sums of squares lie between this and its inverse, which leaves room for their products."""

# When to take more care.

CHOLESKY_INFLATION = 1e5
"""Cross-products lose EPSILON times the largest variance inflation. This leaves ten digits."""

SLIGHT_INFLATION = 10
"""Up to it, cross-products lose one digit at most, and QR has nothing to add."""

NEARLY_COLLINEAR_INFLATION = 1e7
"""Beyond it, the usual methods keep under nine digits, and the user is told."""

CANCELLED_SQUARES = 1e-6
"""A smaller share of a sum of squares keeps under ten digits when it is found by subtraction."""

LITTLE_EXPLAINED = 1e-3
"""Below this R², TSS - RSS keeps under 13 digits."""

CANCELLED_LENGTH = 1e-6
"""A smaller share of a column's length keeps under ten digits in QR."""

WORN_LENGTH = 1e-4
"""A smaller share of a predictor's length leaves the standard errors under twelve digits."""

FAINT_COEFFICIENT = 1e-10
"""A term this much shorter than the response keeps under six digits without refinement."""

CONVERGED = 1e-20
"""Refinement ends when the next step would move the longest term by a smaller share."""

SANDWICH_ERROR = 1e-7
"""The most that rounding may move a robust variance before it is worked out from influences."""

ZERO_SANDWICH = 1e-4
"""With SANDWICH_ERROR: scores that cancel to 1e-11 of their length need no more precision."""

CANCELLING_TERMS = 1e4
"""Terms this much larger than their sum leave a prediction under twelve digits."""

# When an iteration has converged.

CONJUGATE_GRADIENTS = 1e-14
"""Of the demeaned column's length: near the rounding of its sums by level."""

CONJUGATE_GRADIENTS_GAIN = 1e-12
"""Of the first residual. The system is singular, and going on would only feed its null space."""

CONTINUED_FRACTION = 1e-15
"""A factor this near 1 moves a tail probability by a few units in its last place."""

LANCZOS = 1e-9
"""Of a condition number, which is read for its order of magnitude."""

LIKELIHOOD_STEP = 1e-10
"""Of the linear predictor. The weights, and so the standard errors, are then off by less."""

SAMPLE_STEP = 1e-2
"""The same, for a start from a sample, whose own error is larger than this step's square."""

STALLED_STEP = 1e-7
"""Newton's next step would be its square. One that does not even halve is rounding."""

SAFE_STEP = 1e-3
"""The likelihood is quadratic so near, and a smaller step's gain may be below its rounding."""

NEWTON_STEP = 1e-8
"""The next step of Newton's method would be its square, which a double cannot show."""

# When a matrix is singular.

CHOLESKY_RIDGE = 1e-11
"""Above the rounding of scaled cross-products, and far below 1 / CHOLESKY_INFLATION."""

NULL_EIGENVALUE = 1e-11
"""Of the fixed effects' scaled system: EPSILON times its 1,500 levels, with a margin of 30."""

DEPENDENT_RESTRICTION = 1e-12
"""A restriction with less of its length outside the others repeats them: 10 SUM_ROUNDING."""

CONTRADICTION = 1e-9
"""Of the largest constant: repeated equations that differ by more were not meant to be the same."""

UNIDENTIFIED = 1e-9
"""A restriction that leans more on a combination that is zero has no test: 1e4 SUM_ROUNDING."""

SAME_SQUARES = 1e-6
"""Two ways to a term's sum of squares agree: one is a difference of two that are larger."""

SPANNED = 1e-9
"""Of unit columns' squares: what may lie outside another model that spans them."""

BROKEN_ALIAS = 1e-7
"""Of its terms: new data written with eight digits still keeps a collinearity of the old."""

ISOLATED_LEVEL = 1e-12
"""A level with a smaller share of its weight linked to others has no links: 10 SUM_ROUNDING."""

SINGULAR_COVARIANCE = 1e-11
"""An eigenvalue that is a smaller share of the meat has under four digits, or is zero."""

NEGATIVE_EIGENVALUE = 1e-12
"""Of a two-way meat, as a share of its parts: 10 SUM_ROUNDING."""

RESOLVED_EIGENVALUE = 1e-3
"""Eigenvalues above this share of the largest have 13 digits."""

REDUNDANT_REGRESSOR = 1e-9
"""Of an auxiliary regression from cross-products: 100 EPSILON times CHOLESKY_INFLATION."""

DEGENERATE_POWER = 1e-10
"""An orthogonal polynomial with a smaller norm, in SDs of x, keeps under six digits."""

FULL_LEVERAGE = 1 - 1e-10
"""Beyond it, 1 - leverage has under five digits, and the row is taken to be fitted exactly."""

TINIEST_WEIGHT = 1e-250
"""Of a row that is fitted perfectly, so that its working response is not 0 / 0."""

SEPARATED = 1e-10
"""A direction that moves no row the wrong way by this share of its largest move separates them."""

SEPARATED_AMONG_EFFECTS = 1e-7
"""The same with several fixed effects, which lose digits as the separated rows' weights vanish."""

MOVED = 1e4
"""A row or term takes part in a separation if it moves this many times more than that share."""

LEAST_CURVATURE = 1e-12
"""Of a row's score. It bounds the working response, and moves no solution."""

BINARY_VARIANCE = 1e-9
"""A column from 0 to 1 whose variance is this near m (1 - m) has no other values to speak of."""

SAME_COEFFICIENT = 1e-10
"""A refit of the same data agrees with its saved model to the ten digits that both are sure of."""

DELETED_SQUARES = 1e-12
"""If less of the residual sum of squares is left without a row, it has under four digits."""


def as_correlation(ratio: Floats) -> Floats:
    """Within the rounding of a product, two roots and two quotients of 1 or -1, it is that."""
    return np.where(np.abs(ratio) > 1 - 4 * EPSILON, np.sign(ratio), ratio)


def varies(spread: Floats, size: Floats) -> Bools:
    """Whether a spread is more than the rounding of values of this size."""
    return np.greater(spread, INPUT_ROUNDING * np.abs(size))


def has_binary_variance(mean: Floats, spread: Floats) -> Bools:
    """A column of zeros and ones has the variance m(1 - m)."""
    return np.abs(spread**2 - mean * (1 - mean)) < BINARY_VARIANCE
