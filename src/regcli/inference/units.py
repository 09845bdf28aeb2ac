"""Naming a column's unit, and showing a value in it."""

import re

import numpy as np

from regcli.rounding import rounded
from regcli.sources.cells import dates

_KINDS = {unit: kind for kind, unit in dates.UNITS.items()}


def with_unit(name: str, unit: str | None) -> str:
    return f"{name} ({unit})" if unit else name


def place_in(value: float | None, unit: str | None, digits: int) -> str:
    """A date for a date's value, to the day or the second."""
    if value is None or unit not in _KINDS:
        return str(rounded(value, digits))
    return dates.spell(np.array([round(value) * dates.UNIT_SECONDS[_KINDS[unit]]], np.float64))[0]


def of_differences(unit: str | None) -> str | None:
    return unit and unit.partition(" since ")[0]


def step_of(unit: str | None) -> str | None:
    """`day` for days since 1970, `percentage point` for %; None if one of it has no plain name."""
    if unit is None or " or " in unit:
        return None
    return "percentage point" if unit == "%" else re.sub(r"(?<=[a-z]{3})s( since .*)?$", "", unit)
