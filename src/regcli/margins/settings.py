"""The values that --at gives to columns, checked against the model and its data."""

import re
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Factor
from regcli.design.derived_columns import DerivedColumns
from regcli.design.sample import RowFilter
from regcli.errors import UsageError, quoted, suggestion
from regcli.formula.syntax import clean_name, looks_derived, quote_name
from regcli.formula.terms import Formula
from regcli.models.estimator import Fit
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import plain_number
from regcli.sources.header import fold
from regcli.sources.levels import number_label
from regcli.sources.table import Block, Column, Table


class Setting(NamedTuple):
    """One column at one value."""

    name: str
    shown: float | str
    number: Floats | None = None  # for each group, or one for all
    code: int | None = None  # among the table's levels; -1 if it has none

    def is_same_as(self, other: "Setting") -> bool:
        """Return whether two settings of one column give it the same value."""
        if self.number is None or other.number is None:
            return self.code == other.code
        return self.code == other.code and bool((self.number == other.number).all())


def predictor_columns(fit: Fit) -> list[str]:
    return list(
        dict.fromkeys(n for variable in fit.design.formula.variables for n in variable.names)
    )


def settable_columns(formula: Formula, table: Table) -> list[str]:
    """Return the predictors' columns, and those that move them, as day moves month(day)."""
    names = [name for variable in formula.variables for name in variable.names]
    return DerivedColumns.among(table.derived).with_sources(names)


def absorbed_with(fit: Fit, names: Collection[str]) -> list[str]:
    """Return the columns of the fixed effects that would change if these columns were set."""
    moved = DerivedColumns.among(fit.frame.table.derived).moved_by(names)
    return [name for effect in fit.design.formula.effects for name in effect if name in moved]


def require_effects_unmoved(fit: Fit, settings: Iterable[Setting]) -> None:
    """Refuse to set a column that a fixed effect is made of: its uncertainty is not estimated."""
    for name in (setting.name for setting in settings):
        if absorbed := absorbed_with(fit, [name]):
            raise UsageError(
                f"setting {name} would change the fixed effect of {absorbed[0]}, "
                "which is absorbed and has no standard errors",
                hint=_unabsorb_hint(absorbed[0]),
            )


def _unabsorb_hint(name: str) -> str:
    spelled = name if looks_derived(name) else quote_name(name)
    return f"To estimate its levels, move it from after the | to the predictors, as C({spelled})."


def weight_columns(fit: Fit) -> list[str]:
    weights = fit.frame.request.weights
    return [name.value for name in weights.names()] if weights else []


def find_column(name: str, known: Sequence[str]) -> str | None:
    """As the formula spells it."""
    name = clean_name(name).strip("`")
    return name if name in known else next((own for own in known if fold(own) == fold(name)), None)


def require_column(fit: Fit, name: str, weights: bool = False) -> str:
    predictors = settable_columns(fit.design.formula, fit.frame.table)
    found = find_column(name, predictors + (weight_columns(fit) if weights else []))
    if found is not None:
        return found
    hint = suggestion(name, predictors, "predictors")
    absorbed = [column for effect in fit.design.formula.effects for column in effect]
    if effect := find_column(name, absorbed):
        hint = f"It is absorbed as a fixed effect. {_unabsorb_hint(effect)}"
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


def factor_of(fit: Fit, name: str) -> Factor | None:
    """Return the factor that a column is in the model, if it is one."""
    return next((factor for factor in fit.design.factors.values() if factor.key == name), None)


def levels_of(fit: Fit, name: str) -> list[Setting]:
    """Return a setting for each level of a factor or of a 0/1 column, and none for another."""
    if factor := factor_of(fit, name):
        return [setting(fit, name, label) for label in factor.labels]
    column = fit.frame.table.columns.get(name)
    if column is not None and column.kind == "boolean":
        return [setting(fit, name, label)._replace(shown=label) for label in ("FALSE", "TRUE")]
    if column is not None and column.kind in ("number", "labelled") and _is_0_or_1(fit, name):
        return [at_number(fit, name, float(label))._replace(shown=label) for label in "01"]
    return []


def each_level(fit: Fit, name: str) -> list[Setting]:
    """Return a setting for each level of a column, which must have levels."""
    name = require_column(fit, name)
    levels = levels_of(fit, name)
    if not levels:
        raise UsageError(
            f"{name} is neither a factor nor a 0/1 column, so it has no levels to compare",
            hint="Choose its values with --at.",
        )
    return levels


def _is_0_or_1(fit: Fit, name: str) -> bool:
    table = fit.frame.table
    has_other_values = partial(_has_other_values, fit.frame.row_filter, name)
    if table.on_first(has_other_values):  # which settles it for nearly every other column
        return False
    return not sum(table.map(has_other_values, "Finding levels"))


def _has_other_values(sample: RowFilter, name: str, block: Block) -> bool:
    rows = sample.rows(block)
    if rows is None:
        return False
    values = rows.values(name)
    return bool(((values != 0) & (values != 1) & ~np.isnan(values)).any())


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
