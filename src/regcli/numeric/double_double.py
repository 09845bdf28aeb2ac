"""Double-double arithmetic, which gets about 32 digits from pairs of doubles on any platform.

The operations rest on error-free transformations: the rounding error of a sum or a product of two
doubles is itself a double, and can be computed exactly. The order of the operations and the
parentheses in this module are therefore essential.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from regcli.numeric.arrays import Floats

_VELTKAMP_FACTOR = 2.0**27 + 1


class DoubleDouble:
    """An array whose value is `high + low`.

    `high` is the value rounded to a double, and `low` is the rounding error. They have one shape.
    """

    __array_ufunc__ = None  # This makes numpy hand `array + DoubleDouble` to the methods below.
    __slots__ = ("high", "low")

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high: Floats = np.asarray(high, dtype=np.float64)
        self.low: Floats = np.zeros(self.high.shape) if low is None else low

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: DoubleDouble) -> None:
        self.high[index] = value.high
        self.low[index] = value.low

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: Number) -> DoubleDouble:
        other = _to_double_double(other)
        high, error = _two_sum(self.high, other.high)
        return DoubleDouble(*_two_sum(high, error + (self.low + other.low)))

    def __sub__(self, other: Number) -> DoubleDouble:
        return self + -_to_double_double(other)

    def __rsub__(self, other: Number) -> DoubleDouble:
        return -self + other

    def __mul__(self, other: Number) -> DoubleDouble:
        other = _to_double_double(other)
        high, error = _two_product(self.high, other.high)
        error = error + (self.high * other.low + self.low * other.high)
        total = high + error
        return DoubleDouble(total, error - (total - high))

    def __truediv__(self, other: Number) -> DoubleDouble:
        # This is long division: the quotient in doubles, plus the quotient of its remainder.
        other = _to_double_double(other)
        quotient = self.high / other.high
        correction = (self - other * quotient).high / other.high
        return DoubleDouble(quotient) + correction

    def __rtruediv__(self, other: Number) -> DoubleDouble:
        return _to_double_double(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def rearranged(self, move: Callable[[Floats], Floats]) -> DoubleDouble:
        """Apply a function that does not round, such as a copy or a repeat, to both parts."""
        return DoubleDouble(move(self.high), move(self.low))

    def summed(self, add_up: Callable[[Floats], Floats], bound: Floats | float) -> DoubleDouble:
        """Sum in double-double, using any routine `add_up` that sums doubles.

        `bound` is an upper bound on the sum of the absolute values, and broadcasts against this
        array. The leading bits of each value are rounded to a grid so coarse that their sums are
        exact (Rump's method). The trailing bits are summed separately.
        """
        _, exponent = np.frexp(bound)
        power_of_two = np.ldexp(4.0, exponent)
        leading = (self.high + power_of_two) - power_of_two
        leading_sum = add_up(leading)
        trailing_sum = add_up((self.high - leading) + self.low)
        return DoubleDouble(*_two_sum(leading_sum, trailing_sum))


Number = DoubleDouble | Floats | float


def to_double(value: Number) -> Floats:
    """Round a value of either precision to an array of doubles."""
    if isinstance(value, DoubleDouble):
        return value.high
    return np.asarray(value, dtype=np.float64)


def integer_power(base: Number, exponent: int) -> Number:
    """Raise to a positive integer power by repeated squaring.

    That is faster than `pow`, and a double-double keeps its digits.
    """
    if exponent == 1:
        return base
    half_power = integer_power(base, exponent // 2)
    if exponent % 2:
        return half_power * half_power * base
    return half_power * half_power


def _to_double_double(value: Number) -> DoubleDouble:
    return value if isinstance(value, DoubleDouble) else DoubleDouble(value)


def _two_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the rounded sum a + b and its exact rounding error (Knuth)."""
    total = a + b
    b_rounded = total - a
    error = (a - (total - b_rounded)) + (b - b_rounded)
    return total, error


def _two_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Return the rounded product a b and its exact rounding error (Dekker)."""
    product = a * b
    a_high, a_low = _split(a)
    b_high, b_low = _split(b)
    error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    return product, error


def _split(value: Floats) -> tuple[Floats, Floats]:
    """Split a double into two parts of 26 bits, whose products are exact (Veltkamp)."""
    scaled = _VELTKAMP_FACTOR * value
    high = scaled - (scaled - value)
    return high, value - high
