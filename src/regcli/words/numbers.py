"""Rounding for display. A number that is not zero never looks like zero."""

import math

DIGITS = 4
UNDEFINED = "n/a"


def number(value: float | None, digits: int = DIGITS) -> str:
    """To some significant digits, but with all those before the point."""
    if value is None or not math.isfinite(value):
        return UNDEFINED
    if value == 0:
        return "0"
    scientific = f"{value:.{digits - 1}e}"
    exponent = int(scientific.rpartition("e")[2])
    return f"{value:.{max(digits - 1 - exponent, 0)}f}" if -4 <= exponent < 12 else scientific


def short(value: float | None, digits: int = DIGITS) -> str:
    """Without trailing zeros, for sentences."""
    text = number(value, digits)
    return text.rstrip("0").rstrip(".") if "." in text and "e" not in text else text


def share(value: float | None, digits: int = DIGITS) -> str:
    """For R² and ρ, which must not look like 1 unless they are."""
    while (
        value is not None and digits < 16 and abs(value) != 1 == abs(float(number(value, digits)))
    ):
        digits += 1
    return number(value, digits)


def p_value(value: float | None, digits: int = DIGITS, equals: bool = False) -> str:
    """`equals` puts the sign that follows a "p" in front."""
    if value is not None and value < 1e-300:
        return "< 1e-300" if equals else "<1e-300"
    if value is not None and value < 1e-3:
        text = f"{value:.{max(digits - 3, 0)}e}"
    else:
        text = number(value, max(digits - 1, 1))
    return f"= {text}" if equals else text


def exact_enough(value: float | str) -> str:
    """For a log, where a near miss must not read as a hit."""
    return f"{value:.10g}" if isinstance(value, float) else str(value)


def percent(value: float, digits: int = 3) -> str:
    return f"{short(100 * value, digits)}%"
