"""One read of the input for all of a request's formulas."""

from collections.abc import Collection, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from regcli.design.comparisons import label_comparisons
from regcli.design.sample import Sample
from regcli.errors import DataError, UsageError, quoted
from regcli.estimate.required_columns import (
    RequiredColumns,
    column_names,
    parse_option,
    required_as_keys,
    required_by,
    required_by_expression,
)
from regcli.execute.executor import Executor
from regcli.formula.expressions import is_condition
from regcli.formula.syntax import Node
from regcli.formula.terms import Formula, Sides, expand, parse_formula
from regcli.formula.tokens import quote_text
from regcli.formula.variables import Variable
from regcli.options import ModelOptions, ReadOptions
from regcli.sources.cells.gap_codes import ChosenRows
from regcli.sources.header import Header
from regcli.sources.opening import Inputs
from regcli.sources.reading import Wanted, read_table
from regcli.sources.table import Table

if TYPE_CHECKING:
    from regcli.estimate.restoring import Restored

_NO_COLUMN = "\0"
_PLACES = ("line", "file")


class Request(NamedTuple):
    data: Collection[Any]  # paths, or one table in memory
    formulas: Sequence[str]
    reading: ReadOptions = ReadOptions()
    options: ModelOptions = ModelOptions()
    cells: bool = False  # the input's own columns will be written out
    baseline: "Restored | None" = None  # its columns, levels and constants are kept
    described: Sequence[str] = ()  # further columns, whose gaps cost no row

    @property
    def where(self) -> Node | None:
        return parse_option(self.options.where)

    @property
    def weights(self) -> Node | None:
        return parse_option(self.options.weights)

    def required_beside_formulas(self) -> RequiredColumns:
        """Those in which a gap costs a row its place. --where has rules of its own."""
        keys = required_as_keys([*self.options.by, *self.options.cluster])
        return keys | required_by_expression(self.weights)

    def required_otherwise(self) -> RequiredColumns:
        """Those in which a gap costs no row its place."""
        batch = required_as_keys(filter(None, [self.options.batch]))
        return (
            batch
            | RequiredColumns(dict.fromkeys(self.described))
            | required_by_expression(self.where)
        )

    def validated(self) -> "Request":
        options = self.options
        by, cluster = column_names(options.by), column_names(options.cluster)
        batch = options.batch and column_names([options.batch])[0]
        options = options._replace(by=by, cluster=cluster, batch=batch)
        options.validate()
        return self._replace(options=options)


def load(request: Request, executor: Executor) -> tuple[Table, list[Formula]]:
    """The table, and the formulas with their `.` filled in and their factors marked."""
    parsed, baseline = list(map(parse_formula, request.formulas)), request.baseline
    if executor.remote and any(sides.effects for sides in parsed):
        hint = "Run this one locally."
        raise UsageError("--scheduler does not serve fixed effects (|)", hint=hint)
    beside, others = request.required_beside_formulas(), request.required_otherwise()
    modelled = required_by(list(map(_without_dot, parsed))) | required_by_expression(
        request.weights
    )
    names = [name for name in (modelled | beside | others).names if name != _NO_COLUMN]
    places = {name for name in _PLACES if name in names and name not in modelled.names}
    sought = [name for name in names if name not in places]

    with Inputs(request.data, sought, request.reading, executor.remote) as inputs:
        header = inputs.first.header
        places = {name for name in places if name not in header}
        apart = [n for n in (*request.options.by, request.options.batch) if n and n not in places]
        if baseline:
            formulas = [baseline.formula]
        else:
            formulas = [expand(own, _dot(own, header, names, apart)) for own in parsed]
        needed = required_by(formulas) | beside
        every = needed | others
        RequiredColumns(dict.fromkeys(request.described)).require_in(header, but=places)
        every.require_in(header, saved=baseline is not None, but=places)
        wanted = Wanted(
            values=list(every.values),
            keys=list(every.keys),
            places=places,
            predictors=_bare_predictors(formulas),
            saved=baseline.columns if baseline else {},
            saved_keys=baseline.keys if baseline else {},
            cells=request.cells,
            every=not baseline and any(sides.has_dot for sides in parsed),
            filters=set(others.values) - set(needed.values),
            chosen=partial(_chosen_rows, request.where) if request.where else None,
            all_rows=_uses_all_rows(request, formulas),
        )
        table = read_table(inputs, wanted, executor)

    for formula in formulas:
        _require_numeric_response(table, formula.response)
    _require_condition(table, request.where)
    for sides in () if baseline else parsed:
        _require_no_instruments(table, sides)
    factors = table.text_columns | (frozenset() if baseline else table.labelled_columns)
    return table, [formula.with_factors(factors) for formula in formulas]


def _without_dot(sides: Sides) -> Formula:
    """Before the header is known: enough to tell which columns the formula names."""
    return expand(sides, [_NO_COLUMN])


def _dot(sides: Sides, header: Header, spelled: Sequence[str], apart: Sequence[str]) -> list[str]:
    """The columns that `.` stands for, spelled as the formula spells those that it names."""
    mentioned = [name for name in _without_dot(sides).mentioned if name.value != _NO_COLUMN]
    spelling = {header.position(name.value, name.span): name.value for name in mentioned}
    if not sides.has_dot:
        return []
    spelling |= {header.position(name): name for name in spelled if name in header}
    taken = {header.position(node.value, node.span) for node in sides.spoken_for()}
    taken |= set(map(header.position, apart))
    positions = (at for at, name in enumerate(header.names) if name and at not in taken)
    return [spelling.get(at, header.names[at]) for at in positions]


def _bare_predictors(formulas: Sequence[Formula]) -> set[str]:
    """The columns that may hold labels, since nothing computes with them."""
    variables = [own for formula in formulas for own in formula.variables]
    computed = [own for own in variables if own.column is None]
    computed += [formula.response for formula in formulas]
    bare = {own.column for own in variables if own.column}
    return bare - {name.value for own in computed for name in own.inner.names()}


def _uses_all_rows(request: Request, formulas: Sequence[Formula]) -> bool:
    """Whether nothing but a gap can leave a row out."""
    options, has_effects = request.options, any(formula.effects for formula in formulas)
    return not (options.where or options.weights or request.reading.date_format or has_effects)


def _chosen_rows(where: Node, table: Table) -> ChosenRows:
    return Sample(label_comparisons(table, [where]), where=where).chosen


def _require_numeric_response(table: Table, response: Variable) -> None:
    if response.column and response.column in table.text_columns:
        (first,) = table.levels[response.column].labels([0])
        example, label = quoted(first), quote_text(first)
        raise DataError(
            f"the response {response.label} holds text, such as {example}",
            hint=f"It must be numeric. For a 0/1 outcome write I({response.key} == {label}).",
        )


def _require_condition(table: Table, where: Node | None) -> None:
    """`--where x` on a numeric column is more likely a slip than a test for zero."""
    if where is not None and not is_condition(where):
        column = table.columns.get(where.bare.value) if where.bare.kind == "name" else None
        if column is None or column.kind != "boolean":
            hint = "Compare something, as in --where \"x > 0 & group != 'a'\"."
            raise UsageError("--where takes a condition", span=where.span, hint=hint)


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
