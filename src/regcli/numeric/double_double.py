"""Double-double arithmetic: about 32 digits from pairs of doubles, on any platform."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from regcli.numeric.arrays import Floats

_SPLITTER = 2.0**27 + 1


class DoubleDouble:
    """An array whose value is `high + low`."""

    __array_ufunc__ = None  # makes numpy hand `array + DoubleDouble` to the methods below
    __slots__ = ("high", "low")

    def __init__(self, high: Any, low: Any = None) -> None:
        self.high: Floats = np.asarray(high, dtype=np.float64)
        self.low: Floats = np.zeros(self.high.shape) if low is None else low

    def __getitem__(self, index: Any) -> DoubleDouble:
        return DoubleDouble(self.high[index], self.low[index])

    def __setitem__(self, index: Any, value: DoubleDouble) -> None:
        self.high[index], self.low[index] = value.high, value.low

    def rearranged(self, move: Callable[[Floats], Floats]) -> DoubleDouble:
        return DoubleDouble(move(self.high), move(self.low))

    def __neg__(self) -> DoubleDouble:
        return DoubleDouble(-self.high, -self.low)

    def __add__(self, other: Number) -> DoubleDouble:
        other = to_double_double(other)
        high, error = _exact_sum(self.high, other.high)
        return DoubleDouble(*_exact_sum(high, error + (self.low + other.low)))

    def __sub__(self, other: Number) -> DoubleDouble:
        return self + -to_double_double(other)

    def __rsub__(self, other: Number) -> DoubleDouble:
        return -self + other

    def __mul__(self, other: Number) -> DoubleDouble:
        other = to_double_double(other)
        high, error = _exact_product(self.high, other.high)
        error = error + (self.high * other.low + self.low * other.high)
        total = high + error
        return DoubleDouble(total, error - (total - high))

    def __truediv__(self, other: Number) -> DoubleDouble:
        other = to_double_double(other)
        first = self.high / other.high
        return DoubleDouble(first) + (self - other * first).high / other.high

    def __rtruediv__(self, other: Number) -> DoubleDouble:
        return to_double_double(other) / self

    __radd__ = __add__
    __rmul__ = __mul__

    def summed(self, add_up: Callable[[Floats], Floats], bound: Floats | float) -> DoubleDouble:
        """Sums by any plain routine, given a bound on the sum of the magnitudes.

        The leading bits are moved to a grid on which doubles add without rounding (Rump's method).
        """
        grid = np.ldexp(4.0, np.frexp(bound)[1])
        leading = (self.high + grid) - grid
        return DoubleDouble(*_exact_sum(add_up(leading), add_up((self.high - leading) + self.low)))


Number = DoubleDouble | Floats | float


def to_double_double(value: Number) -> DoubleDouble:
    return value if isinstance(value, DoubleDouble) else DoubleDouble(value)


def to_double(value: Number) -> Floats:
    return value.high if isinstance(value, DoubleDouble) else np.asarray(value, dtype=np.float64)


def whole_power(base: Number, exponent: int) -> Number:
    """By squaring: faster than `pow`, and a double-double keeps its digits."""
    if exponent == 1:
        return base
    half = whole_power(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def _exact_sum(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Knuth's two-sum: a + b, and what rounding took from it."""
    total = a + b
    from_b = total - a
    return total, (a - (total - from_b)) + (b - from_b)


def _exact_product(a: Floats, b: Floats) -> tuple[Floats, Floats]:
    """Dekker's two-product: a b, and what rounding took from it."""
    product = a * b
    (a1, a2), (b1, b2) = _halves(a), _halves(b)
    return product, ((a1 * b1 - product) + a1 * b2 + a2 * b1) + a2 * b2


def _halves(value: Floats) -> tuple[Floats, Floats]:
    """Veltkamp's split into two parts of 26 bits, whose products are exact."""
    spread = _SPLITTER * value
    top = spread - (spread - value)
    return top, value - top
