"""The values that --at gives to columns, checked against the model and its data."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from regcli.errors import UsageError, quoted, suggestion
from regcli.estimate.fitting import Fit
from regcli.formula.tokens import clean_name, quote_name
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import plain_number
from regcli.sources.header import fold
from regcli.sources.keys.levels import number_label
from regcli.sources.table import Column


class Setting(NamedTuple):
    """One column at one value."""

    name: str
    shown: float | str
    number: Floats | None = None  # for each group, or one for all
    code: int | None = None  # among the table's levels; -1 if it has none


def predictor_columns(fit: Fit) -> list[str]:
    return list(
        dict.fromkeys(n for variable in fit.design.formula.variables for n in variable.names)
    )


def weight_columns(fit: Fit) -> list[str]:
    weights = fit.frame.request.weights
    return [name.value for name in weights.names()] if weights else []


def find_column(name: str, known: Sequence[str]) -> str | None:
    """As the formula spells it."""
    name = clean_name(name).strip("`")
    return name if name in known else next((own for own in known if fold(own) == fold(name)), None)


def require_column(fit: Fit, name: str, weights: bool = False) -> str:
    predictors = predictor_columns(fit)
    found = find_column(name, predictors + (weight_columns(fit) if weights else []))
    if found is not None:
        return found
    hint = suggestion(name, predictors, "predictors")
    if find_column(name, [own for effect in fit.design.formula.effects for own in effect]):
        hint = f"A fixed effect is absorbed. To compare its levels, write C({quote_name(name)})."
    raise UsageError(f"the model has no predictor {quoted(name)}", hint=hint)


def setting(fit: Fit, name: str, text: str) -> Setting:
    table, name = fit.frame.table, require_column(fit, name, weights=True)
    column, levels, text = table.columns.get(name), table.levels.get(name), clean_name(text)
    code = None if levels is None else int(levels.find([text])[0])
    factors = [factor for factor in fit.design.factors.values() if factor.key == name]
    if levels is not None and (factors or column is None or column.kind == "text"):
        if code is None or code < 0 or any(factor.position[code] < 0 for factor in factors):
            known = (
                factors[0].labels if factors else levels.labels(np.arange(min(len(levels), 999)))
            )
            message = f"{name} has no level {quoted(text)} in the rows used"
            raise UsageError(message, hint=suggestion(text, known, "levels"))
        (label,) = levels.labels([code])
        if column is None or column.kind == "text":
            return Setting(name, label, code=code)
        value = levels.aliases[code] if levels.aliases else label
        return Setting(name, label, np.array([_number(name, value, column)]), code)
    assert column is not None
    number = _number(name, text, column)
    return at_number(fit, name, number)._replace(
        shown=text if column.kind in dates.UNITS else number
    )


def at_number(fit: Fit, name: str, number: float) -> Setting:
    levels = fit.frame.table.levels.get(name)
    code = None if levels is None else int(levels.find([number_label(number)])[0])
    return Setting(name, number, np.array([number]), code)


def each_level(fit: Fit, name: str) -> list[Setting]:
    name = require_column(fit, name)
    column, factors = fit.frame.table.columns.get(name), fit.design.factors.values()
    labels = next((factor.labels for factor in factors if factor.key == name), None)
    if labels is None and column is not None and column.kind == "boolean":
        return [setting(fit, name, own)._replace(shown=own) for own in ("FALSE", "TRUE")]
    if labels is None:
        hint = f"Write C({quote_name(name)}) in the formula, or choose its values with --at."
        raise UsageError(f"{name} is no factor, so it has no levels to compare", hint=hint)
    return [setting(fit, name, label) for label in labels]


def at_values(pairs: Sequence[str]) -> dict[str, list[str]]:
    """Each name's values, from NAME=VALUE."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and name.strip() and value.strip()):
            raise UsageError(f"--at takes NAME=VALUE; got {quoted(pair)}")
        name = find_column(name, list(values)) or clean_name(name).strip("`")
        values.setdefault(name, []).append(value)
    return values


def _number(name: str, text: str, column: Column) -> float:
    """A plain number or an ISO date, or else spelled as the column's cells are."""
    from regcli.sources.cells.conversion import label_values
    from regcli.sources.cells.spelling import read_cell

    if column.kind not in dates.UNITS and re.fullmatch(plain_number("."), text):
        return float(text)
    if column.kind == "boolean" and text.upper() in ("TRUE", "FALSE"):
        return float(text.upper() == "TRUE")
    if column.kind in dates.UNITS and dates.formats_for(text) == [dates.ISO]:
        column = column._replace(date_format=dates.ISO, first_year=None)
    unit = read_cell(text, frozenset(), column.any_unit).spelling.unit
    value = float(label_values(arrow.strings([text]), column, ReadOptions())[0][0])
    if not np.isfinite(value) or column.kind == "boolean" or unit not in ("", column.unit):
        wanted = {"boolean": "TRUE or FALSE", "number": "a number"}.get(column.kind, "a date")
        hint = "For several values, repeat --at." if "," in text else None
        raise UsageError(f"{name} takes {wanted}, and {quoted(text)} is none", hint=hint)
    return value
