"""Rounding for display. A number that is not zero never looks like zero."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from regcli.errors import UsageError
from regcli.hints import Flag, Message
from regcli.options import TableStyle

if TYPE_CHECKING:
    from regcli.numeric.arrays import Floats

DIGITS, MOST_DIGITS = 4, 17
_MOST_DECIMALS = 8  # that are written out to show a first digit
_FEWEST_OF_P = 3  # decimals, to tell 0.046 from 0.054
UNDEFINED = "n/a"


class RoundedNumber(NamedTuple):
    """A rounded number in its parts, so that each format can set it without reading it back."""

    whole: str  # with any sign and thousands marks
    fraction: str = ""  # with its point
    exponent: str = ""  # of ten
    below: bool = False  # the value is less than this
    stars: str = ""
    brackets: tuple[str, str] = ("", "")

    @property
    def head(self) -> str:
        """What stands before the point."""
        return self.brackets[0] + ("<" if self.below else "") + self.whole

    @property
    def tail(self) -> str:
        power = f"e{self.exponent}" if self.exponent else ""
        return self.fraction + power + self.stars + self.brackets[1]

    def __str__(self) -> str:
        return self.head + self.tail


Cell = RoundedNumber | str
Rounding = Callable[[float | None, int], Cell]  # of a value, to some digits


class Decimals(int):
    """As the `digits` of a rounding: so many after the point, and not so many significant."""


def digits_of(style: TableStyle, digits: int | None) -> int:
    if style.decimals is not None and digits:
        raise UsageError(
            Message(
                "{} and {} each say how to round; give one", Flag("--digits"), Flag("--decimals")
            )
        )
    return digits or DIGITS if style.decimals is None else Decimals(style.decimals)


def rounded(value: float | None, digits: int = DIGITS) -> Cell:
    """To some significant digits, but with all those before the point."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if isinstance(digits, Decimals):
        whole, point, fraction = f"{value + 0.0:.{digits}f}".partition(".")
        if value and not float(whole + point + fraction):
            needed = -math.floor(math.log10(abs(float(f"{value:.0e}"))))
            return rounded(value, Decimals(needed) if needed <= _MOST_DECIMALS else 1)
        return RoundedNumber(whole, point + fraction) if abs(value) < 1e12 else rounded(value)
    if value == 0:
        return RoundedNumber("0")
    scientific = _scientific(value, digits)
    exponent = int(scientific.exponent)
    if not -4 <= exponent < 12:
        return scientific
    whole, point, fraction = f"{value:.{max(digits - 1 - exponent, 0)}f}".partition(".")
    return RoundedNumber(whole, point + fraction)


def rounded_array(values: "Floats", digits: int) -> "Floats":
    """Round a whole array by the rules of `rounded`, and return numbers instead of text.

    This serves tables that are too long for a Python call on every cell. Numbers cannot keep their
    trailing zeros, and very large ones keep all the digits before the point.
    """
    import numpy as np  # --help loads this module, and must not load numpy

    from regcli.numeric.arrays import round_significant

    if not isinstance(digits, Decimals):
        return round_significant(values, digits)
    fixed = np.round(values, digits)
    looks_like_zero = fixed == 0
    fixed[looks_like_zero] = round_significant(values[looks_like_zero], 1)
    return fixed


def rounded_share(value: float | None, digits: int = DIGITS) -> Cell:
    """For R² and ρ, which must not look like 1 unless they are."""
    if value is not None and math.isfinite(value) and abs(value) != 1 and abs(value) >= 0.5:
        while digits < 16 and abs(float(str(rounded(value, digits)))) == 1:
            digits = type(digits)(digits + 1)
    return rounded(value, digits)


def rounded_p(value: float | None, digits: int = DIGITS) -> Cell:
    if isinstance(digits, Decimals):
        decimals = max(digits, _FEWEST_OF_P)
        if value is not None and value < 10.0**-decimals:
            return RoundedNumber("0", f".{1:0{decimals}}", below=True)
        return rounded(value, Decimals(decimals))
    if value is not None and value < 1e-300:
        return RoundedNumber("1", exponent="-300", below=True)
    if value is not None and value < 1e-3:
        return _scientific(value, max(digits - 2, 1))
    return rounded(value, max(digits - 1, 1))


def format_count(value: int, marks: bool = True) -> RoundedNumber:
    return RoundedNumber(f"{value:,}" if marks else str(value))


def trimmed(value: float | None, digits: int = DIGITS) -> Cell:
    """Without trailing zeros."""
    cell = rounded(value, digits)
    if isinstance(cell, str) or cell.exponent:
        return cell
    return cell._replace(fraction=cell.fraction.rstrip("0").rstrip("."))


def _scientific(value: float, digits: int) -> RoundedNumber:
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    whole, point, fraction = mantissa.partition(".")
    return RoundedNumber(whole, point + fraction, exponent)


# For sentences.


def format_number(value: float | None, digits: int = DIGITS) -> str:
    return str(rounded(value, digits))


def format_short(value: float | None, digits: int = DIGITS) -> str:
    return str(trimmed(value, digits))


def grouped(value: float, digits: int = DIGITS) -> str:
    """With thousands marks."""
    cell = trimmed(value, digits)
    if isinstance(cell, RoundedNumber) and len(cell.whole) > 3:
        cell = cell._replace(whole=f"{int(cell.whole):,}")
    return str(cell)


def p_equals(value: float | None, digits: int = DIGITS) -> str:
    """`p = 0.03`, or `p < 1e-300`."""
    cell = rounded_p(value, digits)
    if isinstance(cell, RoundedNumber) and cell.below:
        return f"p < {cell._replace(below=False)}"
    return f"p = {cell}"


def exact_enough(value: float | str) -> str:
    """For a log, where a near miss must not read as a hit."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def percent(value: float, digits: int = 3) -> str:
    return f"{format_short(100 * value, digits)}%"
