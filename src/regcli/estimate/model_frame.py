"""One read of the input for all formulas: the table, the groups and the rows in common.

Formulas with one response share their rows, so that their fits can be compared.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from regcli.accumulate.survey import RowCounts, find_groups
from regcli.design.coding import require_room
from regcli.design.sample import Sample
from regcli.errors import DataError, UsageError, counted, listed
from regcli.estimate.effect_codes import EffectCodes, gather_panel
from regcli.estimate.required_columns import (
    RequiredColumns,
    column_names,
    parse_option,
    require_condition,
    require_numeric_response,
)
from regcli.execute.executor import Executor
from regcli.formula.terms import Formula, Sides, expand, parse_formula
from regcli.options import ModelOptions, ReadOptions
from regcli.sources.cells.census import DESCRIBE_HINT
from regcli.sources.header import Header
from regcli.sources.keys import key_codes
from regcli.sources.opening import Inputs
from regcli.sources.reading import Wanted, read_table
from regcli.sources.table import Column, Table

if TYPE_CHECKING:
    from regcli.results.model_file import SavedModel

_NO_COLUMN = "\0"


class Request(NamedTuple):
    data: Collection[Any]  # paths, or one table in memory
    formulas: Sequence[str]
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    cells: bool = False  # the input's own columns will be written out
    baseline: "SavedModel | None" = None  # its columns, levels and constants are kept


class ModelFrame(NamedTuple):
    request: Request
    table: Table
    formulas: Sequence[Formula]
    sample: Sample
    groups: Mapping[str, Sequence[str]]
    counts: RowCounts
    panel: EffectCodes | None

    @property
    def options(self) -> ModelOptions:
        return self.request.options


def prepare(request: Request, executor: Executor) -> list[tuple[Formula, ModelFrame]]:
    options = request.options
    options = options._replace(by=column_names(options.by), cluster=column_names(options.cluster))
    options.validate()
    request = request._replace(options=options)
    parsed = [parse_formula(text) for text in request.formulas]
    if executor.remote and any(sides.effects for sides in parsed):
        raise UsageError(
            "--scheduler does not serve fixed effects (|)", hint="Run this one locally."
        )
    where, weights = parse_option(options.where), parse_option(options.weights)
    shared, choosing = RequiredColumns(), RequiredColumns()
    shared.add_expression(weights)
    shared.add_keys([*options.by, *options.cluster])
    choosing.add_expression(where)
    named = required_by(list(map(_without_dot, parsed))) | shared | choosing
    hints = [name for name in named.names if name != _NO_COLUMN]

    inputs = Inputs(request.data, hints, request.reading, executor.remote)
    try:
        header, saved = inputs.first.header, request.baseline
        dots = [saved.dot if saved else _dot(sides, header, hints, options.by) for sides in parsed]
        formulas = [expand(sides, dot) for sides, dot in zip(parsed, dots, strict=True)]
        needed = required_by(formulas, saved) | shared
        every = needed | choosing
        every.require_in(header, saved is not None)
        wanted = Wanted(list(every.values), list(every.keys), saved_columns(saved), request.cells)
        filters = set(choosing.values) - set(needed.values)
        all_rows = not (
            where or weights or request.reading.date_format or any(f.effects for f in formulas)
        )
        factors = [v.column for f in formulas for v in f.variables if v.column and all_rows]
        table = read_table(inputs, wanted._replace(filters=filters, factors=factors), executor)
    finally:
        inputs.close()

    for formula in formulas:
        require_numeric_response(table, formula.response)
    require_condition(table, where)
    if saved is None:
        for sides in parsed:
            _require_no_instruments(table, sides)
    sample = Sample(every.bind(table), where=where, weights=weights)
    sample, groups = _grouped(table, sample, options.by)

    def study_of(own: Sequence[Formula]) -> ModelFrame:
        numbers, labels = (required_by(own, saved) | shared).gaps(table)
        used = sample._replace(numbers=numbers, keys=labels)
        panel = gather_panel(table, used, own, options)
        used = used._replace(alive=panel.alive) if panel else used
        counts = RowCounts(table, used)
        if not counts.used.any():
            raise _no_rows(table, counts)
        return ModelFrame(request, table, own, used, groups, counts, panel)

    by_response: dict[str, list[Formula]] = {}
    for formula in formulas:
        by_response.setdefault(formula.response.key, []).append(formula)
    studies = {response: study_of(own) for response, own in by_response.items()}
    return [(formula, studies[formula.response.key]) for formula in formulas]


def required_by(
    formulas: Sequence[Formula], saved: "SavedModel | None" = None, response: bool = True
) -> RequiredColumns:
    """What a saved model took for a factor stays one, whatever the new labels look like."""
    demands = RequiredColumns()
    for formula in formulas:
        demands.add_variables([formula.response] if response else [])
        demands.add_variables(
            variable._replace(factor=True) if saved and variable.key in saved.levels else variable
            for variable in formula.variables
        )
        demands.add_keys(name for effect in formula.effects for name in effect)
    return demands


def saved_columns(saved: "SavedModel | None") -> dict[str, Column]:
    columns = saved.columns.items() if saved else ()
    return {name: Column(**column._asdict()) for name, column in columns if column.kind != "text"}


def _require_no_instruments(table: Table, sides: Sides) -> None:
    """R's ivreg lists the instruments after |, and with them every predictor that needs none."""
    absorbed = {effect[0].value.casefold() for effect in sides.effects if len(effect) == 1}
    for name in sides.lone_names():
        column = table.columns.get(name.value)
        if name.value.casefold() in absorbed and column and column.kind != "text":
            raise UsageError(
                f"{name.value} is both a predictor and a fixed effect, which would absorb it",
                span=name.span,
                hint="What follows | are fixed effects, not instruments. Write it on one side.",
            )


def _without_dot(sides: Sides) -> Formula:
    """Before the header is known: enough to tell which columns the formula names."""
    return expand(sides, [_NO_COLUMN])


def _dot(sides: Sides, header: Header, spelled: Sequence[str], by: Sequence[str]) -> list[str]:
    """The columns that `.` stands for, spelled as the formula spells those that it names."""
    mentioned = [name for name in _without_dot(sides).mentioned if name.value != _NO_COLUMN]
    spelling = {header.position(name.value, name.span): name.value for name in mentioned}
    if not sides.has_dot:
        return []
    spelling |= {header.position(name): name for name in spelled if name in header}
    taken = {header.position(node.value, node.span) for node in sides.spoken_for()}
    taken |= set(map(header.position, by))
    positions = (at for at, name in enumerate(header.names) if name and at not in taken)
    return [spelling.get(at, header.names[at]) for at in positions]


def _grouped(
    table: Table, sample: Sample, by: Sequence[str]
) -> tuple[Sample, Mapping[str, Sequence[str]]]:
    if not by:
        return sample, {}
    key = key_codes.combine(table, by)
    codes = find_groups(table, sample, key)
    require_room(1, len(codes), "the formula")
    group_of = np.full(len(table.levels[key]) + 1, -1)
    group_of[codes] = np.arange(len(codes))
    sample = sample._replace(group_key=key, group_of=group_of, groups=len(codes))
    return sample, key_codes.labels_of(table, by, codes)


def _no_rows(table: Table, counts: RowCounts) -> DataError:
    reasons = {
        "where": "fail --where",
        "missing": "lack {}",
        "zero-weight": "have a weight of zero",
        "singleton": "are alone in a level of a fixed effect",
    }
    causes = [
        f"{rows.sum():,} {reasons[cause.kind].format(cause.column)}"
        for cause, rows in counts.lost.items()
    ]
    hints = [message for code, message in table.notes if code == "unknown-label"]
    return DataError(
        f"none of the {counted(table.rows, 'row')} can be used: {listed(causes)}",
        hint=(" ".join(hints) + DESCRIBE_HINT).strip(),
    )
