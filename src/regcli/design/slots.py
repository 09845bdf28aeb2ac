"""The columns of a design, by role.

Each column has a slot, which is its place along an axis of every array. The constant comes first
and the response last, whether or not the model has an intercept.
"""

from enum import IntEnum

CONSTANT, RESPONSE = 0, -1
BESIDE_CONSTANT = slice(1, None)


class Role(IntEnum):
    CONSTANT = 0
    EXOGENOUS = 1
    INSTRUMENTED = 2
    INSTRUMENT = 3  # only in the design of a first stage
    DESCRIBED = 4  # has no coefficient to fit: an offset, or x beside poly(x, 2), for its mean
    RESPONSE = 5
