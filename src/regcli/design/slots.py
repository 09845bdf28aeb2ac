"""The columns of a design, by role.

Each column has a slot, which is its place along an axis of every array. The constant comes first
and the response last, whether or not the model has an intercept.
"""

from enum import IntEnum

CONSTANT, RESPONSE = 0, -1
BESIDE_CONSTANT = slice(1, None)


class Role(IntEnum):
    """In the order of their slots."""

    CONSTANT = 0
    EXOGENOUS = 1  # has a coefficient
    DESCRIBED = 2  # has only its mean and SD reported, as x does in poly(x, 2)
    RESPONSE = 3
