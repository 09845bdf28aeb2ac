"""Rounding for display. A number that is not zero never looks like zero."""

import math
from typing import NamedTuple

DIGITS = 4
UNDEFINED = "n/a"


class Figure(NamedTuple):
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


Cell = Figure | str


def rounded(value: float | None, digits: int = DIGITS) -> Cell:
    """To some significant digits, but with all those before the point."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if value == 0:
        return Figure("0")
    scientific = _scientific(value, digits)
    exponent = int(scientific.exponent)
    if not -4 <= exponent < 12:
        return scientific
    whole, point, fraction = f"{value:.{max(digits - 1 - exponent, 0)}f}".partition(".")
    return Figure(whole, point + fraction)


def rounded_share(value: float | None, digits: int = DIGITS) -> Cell:
    """For R² and ρ, which must not look like 1 unless they are."""
    if value is not None and abs(value) != 1:
        while digits < 16 and abs(float(f"{value:.{digits}g}")) == 1:
            digits += 1
    return rounded(value, digits)


def rounded_p(value: float | None, digits: int = DIGITS) -> Cell:
    if value is not None and value < 1e-300:
        return Figure("1", exponent="-300", below=True)
    if value is not None and value < 1e-3:
        return _scientific(value, max(digits - 2, 1))
    return rounded(value, max(digits - 1, 1))


def count(value: int, marks: bool = True) -> Figure:
    return Figure(f"{value:,}" if marks else str(value))


def trimmed(value: float | None, digits: int = DIGITS) -> Cell:
    """Without trailing zeros."""
    cell = rounded(value, digits)
    if isinstance(cell, str) or cell.exponent:
        return cell
    return cell._replace(fraction=cell.fraction.rstrip("0").rstrip("."))


def _scientific(value: float, digits: int) -> Figure:
    mantissa, _, exponent = f"{value:.{digits - 1}e}".partition("e")
    whole, point, fraction = mantissa.partition(".")
    return Figure(whole, point + fraction, exponent)


# For sentences.


def number(value: float | None, digits: int = DIGITS) -> str:
    return str(rounded(value, digits))


def short(value: float | None, digits: int = DIGITS) -> str:
    return str(trimmed(value, digits))


def grouped(value: float, digits: int = DIGITS) -> str:
    """With thousands marks."""
    cell = trimmed(value, digits)
    if isinstance(cell, Figure) and len(cell.whole) > 3:
        cell = cell._replace(whole=f"{int(cell.whole):,}")
    return str(cell)


def p_equals(value: float | None, digits: int = DIGITS) -> str:
    """`p = 0.03`, or `p < 1e-300`."""
    cell = rounded_p(value, digits)
    if isinstance(cell, Figure) and cell.below:
        return f"p < {cell._replace(below=False)}"
    return f"p = {cell}"


def exact_enough(value: float | str) -> str:
    """For a log, where a near miss must not read as a hit."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def percent(value: float, digits: int = 3) -> str:
    return f"{short(100 * value, digits)}%"
