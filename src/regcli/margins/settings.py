"""The values that --at gives to columns, checked against the model and its data."""

import re
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.coding import Factor
from regcli.design.derived_columns import MovingColumns
from regcli.design.row_filter import RowFilter
from regcli.errors import UsageError, join_words, names_listed, quoted, suggestion
from regcli.formula.bins import Bins
from regcli.formula.parser import parse_expression
from regcli.formula.syntax import clean_name, is_derived_name, quote_name
from regcli.formula.terms import Formula
from regcli.hints import Flag, Message
from regcli.models.estimator import Fit
from regcli.numeric import arrow
from regcli.numeric.arrays import Floats
from regcli.options import ReadOptions
from regcli.sources.cells import dates
from regcli.sources.cells.spelling import plain_number_pattern, read_cell
from regcli.sources.header import fold_name
from regcli.sources.levels import Levels, number_label
from regcli.sources.table import Block, Column, Table

_MOST_SUGGESTED_LEVELS = 999


class Setting(NamedTuple):
    """One column at one value."""

    name: str
    shown: float | str  # the value, as the results give it
    number: Floats | None = None  # for each group, or one for all
    code: int | None = None  # among the table's levels; -1 if it has none

    def is_same_as(self, other: "Setting") -> bool:
        """Return whether two settings of one column give it the same value."""
        if self.number is None or other.number is None:
            return self.code == other.code
        return self.code == other.code and bool((self.number == other.number).all())


Point = Sequence[Setting]  # some columns, each at one value


def shown(point: Point) -> dict[str, float | str]:
    """Return the value of each column of a point, as the results give it."""
    return {setting.name: setting.shown for setting in point}


def predictor_columns(fit: Fit) -> list[str]:
    """Return the columns that a fit's predictors name, in the formula's order."""
    names = [name for variable in fit.design.formula.variables for name in variable.column_names]
    return list(dict.fromkeys(names))


def settable_columns(formula: Formula, table: Table) -> list[str]:
    """Return the predictors' columns, and those that move them, as day moves month(day)."""
    names = [name for variable in formula.variables for name in variable.column_names]
    return MovingColumns.among(table.derived).with_sources(names)


def absorbed_with(fit: Fit, names: Collection[str]) -> list[str]:
    """Return the columns of the fixed effects that would change if these columns were set."""
    moved = MovingColumns.among(fit.frame.table.derived).moved_by(names)
    return [name for effect in fit.design.formula.fixed_effects for name in effect if name in moved]


def refuse_setting_fixed_effects(fit: Fit, settings: Iterable[Setting]) -> None:
    """Refuse to set a column that a fixed effect is made of: its uncertainty is not estimated."""
    for setting in settings:
        if absorbed := absorbed_with(fit, [setting.name]):
            raise UsageError(
                f"Setting {setting.name} would change the fixed effect of {absorbed[0]}. "
                "Fixed effects are absorbed, so they have no standard errors.",
                hint=_unabsorb_hint(absorbed[0]),
            )


def require_within_breaks(fit: Fit, setting: Setting) -> None:
    """Refuse a value that is in none of the intervals into which cut() divides its column."""
    for name, call in fit.frame.table.derived.items():
        cuts_column = call.is_call("cut") and call.args[0].unwrapped.value == setting.name
        if not cuts_column or name not in predictor_columns(fit) or setting.number is None:
            continue
        bins = Bins.of(call)
        if (bins.codes(setting.number) < 0).any():
            raise UsageError(
                f"{setting.name} = {setting.number[0]:g} is outside the breaks of {name}, so the "
                "model has no estimate there.",
                hint=f"Choose a value in one of the intervals: {names_listed(bins.labels)}.",
            )


def _unabsorb_hint(name: str) -> str:
    spelled = name if is_derived_name(name) else quote_name(name)
    return f"To estimate its levels, move it from after the | to the predictors, as C({spelled})."


def weight_columns(fit: Fit) -> list[str]:
    """Return the columns that the expression of a fit's weights names."""
    weights = fit.frame.request.weights
    return [name.value for name in weights.names()] if weights else []


def find_column(name: str, known: Sequence[str]) -> str | None:
    """Return the known column that a user's name stands for, whatever its letter case."""
    name = clean_name(name).strip("`")
    if name in known:
        return name
    if is_derived_name(name):  # whose spaces may differ, as in lag(x,2)
        with suppress(UsageError):
            name = parse_expression(name).value
    return next((column for column in known if fold_name(column) == fold_name(name)), None)


def split_columns(text: str, separator: str, known: Sequence[str]) -> list[str]:
    """Split a list of columns, such as `a,b` or `a:b`, whose names may contain the separator.

    The longest known name is taken at each step. An unknown name is kept for the caller to refuse.
    """
    pieces = text.split(separator)
    most_pieces = 1 + max((name.count(separator) for name in known), default=0)
    names = []
    start = 0
    while start < len(pieces):
        end = min(start + most_pieces, len(pieces))
        while end > start + 1 and not find_column(separator.join(pieces[start:end]), known):
            end -= 1
        names.append(separator.join(pieces[start:end]).strip())
        start = end
    return names


def require_column(fit: Fit, name: str, weights: bool = False) -> str:
    """Return a predictor's name as the formula spells it. `weights` also allows their columns."""
    predictors = settable_columns(fit.design.formula, fit.frame.table)
    known = predictors + weight_columns(fit) if weights else predictors
    column = find_column(name, known)
    if column is not None:
        return column

    hint = suggestion(name, predictors, "predictors")
    parts = re.split("[*+:|]", name)
    if len(parts) > 1 and all(find_column(part.strip(), known) for part in parts):
        hint = Message(
            "Name one predictor. To hold another one at a value, add {}.",
            Flag("--at", f"{parts[-1].strip()}=VALUE"),
        )
    absorbed = [column for effect in fit.design.formula.fixed_effects for column in effect]
    if effect := find_column(name, absorbed):
        hint = f"It is absorbed as a fixed effect. {_unabsorb_hint(effect)}"
    raise UsageError(f"The model has no predictor {quoted(name)}.", hint=hint)


def parse_setting(fit: Fit, name: str, text: str) -> Setting:
    """Return the setting of a column to a value that the user typed."""
    name = require_column(fit, name, weights=True)
    text = clean_name(text)
    column = fit.frame.table.columns.get(name)
    levels = fit.frame.table.levels.get(name)
    if column is None or column.kind == "text":
        assert levels is not None
        code = _level_code(fit, name, text, levels)
        return Setting(name, levels.labels([code])[0], code=code)

    if levels is not None and factor_of(fit, name):
        # The model may also compute with the factor's numbers.
        code = _level_code(fit, name, text, levels)
        (label,) = levels.labels([code])
        number = _parse_number(name, levels.aliases[code] if levels.aliases else label, column)
        return Setting(name, label, np.array([number]), code)

    number = _parse_number(name, text, column)
    shown = text if column.kind in dates.UNITS else number
    return at_number(fit, name, number)._replace(shown=shown)


def _level_code(fit: Fit, name: str, label: str, levels: Levels) -> int:
    """Return the code of a level, which must be one that the fit has seen."""
    code = int(levels.find([label])[0])
    factors = [factor for factor in fit.design.factors.values() if factor.key == name]
    if code >= 0 and all(factor.level_of_code[code] >= 0 for factor in factors):
        return code
    n_suggested = min(len(levels), _MOST_SUGGESTED_LEVELS)
    known = factors[0].labels if factors else levels.labels(np.arange(n_suggested))
    message = f"{name} has no level {quoted(label)} in the rows used."
    raise UsageError(message, hint=suggestion(label, known, "levels"))


def at_number(fit: Fit, name: str, number: float) -> Setting:
    """Return the setting of a numeric column to a number."""
    levels = fit.frame.table.levels.get(name)
    code = None if levels is None else int(levels.find([number_label(number)])[0])
    return Setting(name, number, np.array([number]), code)


def factor_of(fit: Fit, name: str) -> Factor | None:
    """Return the factor that a column is in the model, if it is one."""
    return next((factor for factor in fit.design.factors.values() if factor.key == name), None)


def levels_of(fit: Fit, name: str) -> list[Setting]:
    """Return a setting for each level of a factor or of a 0/1 column, and none for another."""
    if factor := factor_of(fit, name):
        return [parse_setting(fit, name, label) for label in factor.labels]
    column = fit.frame.table.columns.get(name)
    if column is not None and column.kind == "boolean":
        return [
            parse_setting(fit, name, label)._replace(shown=label) for label in ("FALSE", "TRUE")
        ]
    if column is not None and column.kind in ("number", "labelled") and _is_0_or_1(fit, name):
        return [at_number(fit, name, float(label))._replace(shown=label) for label in "01"]
    return []


def each_level(fit: Fit, name: str) -> list[Setting]:
    """Return a setting for each level of a column, which must have levels."""
    name = require_column(fit, name)
    levels = levels_of(fit, name)
    if levels:
        return levels

    column = fit.frame.table.columns.get(name)
    if column is not None and column.kind != "text":
        raise UsageError(
            f"{name} is not a categorical or 0/1 predictor, so it has no levels to compare.",
            hint=Message(
                "To treat it as categorical, write C({}) in the formula. To compare some of its "
                "values, use {}.",
                quote_name(name),
                Flag("--at"),
            ),
        )
    variables = fit.design.formula.variables
    uses = [variable.label for variable in variables if name in variable.column_names]
    raise UsageError(
        f"The formula uses {name} only inside {join_words(uses)}, so the model does not estimate "
        f"a separate mean for each level of {name}.",
        hint=Message(
            "To compare its levels, make {} itself a predictor. For the mean at one level, use {}.",
            quote_name(name),
            Flag("--at", f"{name}=LEVEL"),
        ),
    )


def _is_0_or_1(fit: Fit, name: str) -> bool:
    table = fit.frame.table
    has_other_values = partial(_has_other_values, fit.frame.row_filter, name)
    # The first block rules out nearly every column that has other values, which saves a pass.
    if table.call_on_first_block(has_other_values):
        return False
    return not sum(table.map(has_other_values, "Finding levels"))


def _has_other_values(row_filter: RowFilter, name: str, block: Block) -> bool:
    rows = row_filter.rows(block)
    if rows is None:
        return False
    values = rows.values(name)
    return bool(((values != 0) & (values != 1) & ~np.isnan(values)).any())


def at_values(pairs: Sequence[str]) -> dict[str, list[str]]:
    """Collect the values that --at gives to each column, from its NAME=VALUE pairs."""
    values: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and name.strip() and value.strip()):
            raise UsageError(
                Message(
                    "{} needs the form NAME=VALUE, but it was given {}.", Flag("--at"), quoted(pair)
                )
            )
        name = find_column(name, list(values)) or clean_name(name).strip("`")
        values.setdefault(name, []).append(value)
    return values


def _parse_number(name: str, text: str, column: Column) -> float:
    """Read a plain number or an ISO date, or else a value spelled as the column's cells are."""
    is_date = column.kind in dates.UNITS
    if not is_date and re.fullmatch(plain_number_pattern("."), text):
        return float(text)
    if column.kind == "boolean" and text.upper() in ("TRUE", "FALSE"):
        return float(text.upper() == "TRUE")
    if is_date and dates.formats_for(text) == [dates.ISO]:
        column = column._replace(date_format=dates.ISO, first_year=None)

    from regcli.sources.cells.conversion import parse_labels  # which loads pyarrow.compute

    unit = read_cell(text, frozenset(), column.any_unit).spelling.unit
    values = parse_labels(arrow.strings([text]), column, ReadOptions())[0]
    if np.isfinite(values[0]) and column.kind != "boolean" and unit in ("", column.unit):
        return float(values[0])

    wanted = {"boolean": "TRUE or FALSE", "number": "a number"}.get(column.kind, "a date")
    hint = Message("For several values, repeat {}.", Flag("--at")) if "," in text else None
    raise UsageError(f"The value of {name} must be {wanted}, and not {quoted(text)}.", hint=hint)
