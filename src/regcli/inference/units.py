"""Naming a column's unit, and showing a value in that unit.

Dates are held as numbers, with a unit such as `days since 1970`.
"""

import re

import numpy as np

from regcli.rounding import rounded
from regcli.sources.cells import dates

_DATE_KIND_BY_UNIT = {unit: kind for kind, unit in dates.UNITS.items()}


def with_unit(name: str, unit: str | None) -> str:
    """Return a name followed by its unit in brackets, if it has a unit."""
    return f"{name} ({unit})" if unit else name


def format_in_unit(value: float | None, unit: str | None, digits: int) -> str:
    """Format a value of a column: as a rounded number, or as a date to the day or the second."""
    if value is None or unit not in _DATE_KIND_BY_UNIT:
        return str(rounded(value, digits))
    seconds = round(value) * dates.UNIT_SECONDS[_DATE_KIND_BY_UNIT[unit]]
    return dates.format_iso(np.array([seconds], np.float64))[0]


def difference_unit(unit: str | None) -> str | None:
    """Return the unit of a difference between two values, such as `days` for `days since 1970`."""
    if unit is None:
        return None
    return unit.partition(" since ")[0]


def unit_step_name(unit: str | None) -> str | None:
    """Name an increase of one unit, or return None if it has no plain name.

    The name is `day` for `days since 1970`, and `percentage point` for `%`.
    """
    if unit is None or " or " in unit:
        return None
    if unit == "%":
        return "percentage point"
    # Three letters must precede the plural s, so that a symbol such as ms is left alone.
    return re.sub(r"(?<=[a-z]{3})s( since .*)?$", "", unit)
