"""Reading the input once for all of a request's formulas, and checking it against them."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from regcli.design.column_plan import ColumnPlan
from regcli.design.comparisons import label_comparisons
from regcli.design.derived_columns import DerivedColumnPlan, sought_for
from regcli.design.request import Request
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_by,
    required_by_expression,
)
from regcli.design.sample import RowFilter
from regcli.design.survey import find_groups
from regcli.errors import DataError, UsageError, join_words, pluralize, quoted
from regcli.execute.executor import Executor
from regcli.formula.expressions import is_condition
from regcli.formula.parser import ParsedFormula, parse_formula
from regcli.formula.syntax import Node, quote_text
from regcli.formula.terms import Formula, ResponseLevels, Variable, expand
from regcli.formula.transforms import transform_of
from regcli.options import BINOMIAL_FAMILIES, ModelOptions
from regcli.sources.cells.missing_codes import ChosenRows
from regcli.sources.header import Header
from regcli.sources.levels import success_label
from regcli.sources.opening import Inputs
from regcli.sources.reading import PLACES
from regcli.sources.table import Table

_NO_COLUMN = "\0"


class LoadedRequest(NamedTuple):
    request: Request  # now that the input's columns are known
    table: Table
    formulas: list[Formula]  # with their `.` filled in and their factors marked


def load(request: Request, executor: Executor) -> LoadedRequest:
    parsed, baseline = list(map(parse_formula, request.formulas)), request.baseline
    for number, sides in enumerate(parsed):
        _require_estimable(sides, request.for_formula(number).options, executor)
    with Inputs(request.data, _sought(request, parsed), request.reading, executor.remote) as inputs:
        header = inputs.first.header
        request = request._replace(
            constant_pi=baseline.constant_pi if baseline else "pi" not in header
        )
        if baseline:
            formulas = [baseline.formula]
        else:
            parsed = [_parse(text, request.constant_pi, header) for text in request.formulas]
            formulas = [_expanded(request, sides, header) for sides in parsed]
        every = (
            required_by(formulas)
            | request.required_beside_formulas()
            | request.required_otherwise()
        )
        plan = ColumnPlan.resolve(
            every,
            header,
            request.options,
            constant_pi=request.constant_pi,
            may_be_pseudo=_places(request, formulas),
            saved=baseline,
        )
        has_dot = not baseline and any(sides.has_dot for sides in parsed)
        table = _read(request, formulas, plan, inputs, executor, has_dot)
    _add_time(request, table, plan.derived)
    formulas = [
        _with_numeric_response(request.for_formula(number), table, formula)
        for number, formula in enumerate(formulas)
    ]
    for sides in () if baseline else parsed:
        _require_no_instruments(table, sides)
    _note_pi(table, every)
    factors = table.text_columns | (frozenset() if baseline else table.labelled_columns)
    return LoadedRequest(request, table, [formula.with_factors(factors) for formula in formulas])


def _parse(text: str, constant_pi: bool, header: Header) -> ParsedFormula:
    """Parse a formula so that each column has one name: the spelling that comes first.

    A header matches `x` and `X` to one column. As two names they would be two variables, so that
    `x + z - X` would keep x, and the slope of x would leave out `X^2`.
    """
    sides = parse_formula(text, constant_pi)
    formula = _without_dot(sides)
    names = [
        *formula.response.names,
        *(name.value for name in formula.mentioned),
        *(name for effect in formula.effects for name in effect),
    ]
    derived = DerivedColumnPlan.among(required_as_categorical(names), header, constant_pi)
    columns = [column for name in names for column in derived.sources(name) if column in header]

    first_spellings: dict[int, str] = {}
    spellings = {}
    for column in columns:
        first = first_spellings.setdefault(header.position(column), column)
        if column != first:
            spellings[column] = first
    return parse_formula(text, constant_pi, spellings) if spellings else sides


def _sought(request: Request, parsed: Sequence[ParsedFormula]) -> list[str]:
    """The names that tell the header from other lines."""
    named = required_by(list(map(_without_dot, parsed)))
    named |= request.required_beside_formulas() | request.required_otherwise()
    places = _places(request, list(map(_without_dot, parsed)))
    return [name for name in sought_for(named) if name not in (_NO_COLUMN, *places)]


def _places(request: Request, formulas: Sequence[Formula]) -> set[str]:
    """`line` and `file`, where options name them and the model does not."""
    named = request.required_beside_formulas() | request.required_otherwise()
    modelled = required_by(formulas) | required_by_expression(request.weights)
    return set(PLACES).intersection(named.names).difference(modelled.names)


def _read(
    request: Request,
    formulas: Sequence[Formula],
    plan: ColumnPlan,
    inputs: Inputs,
    executor: Executor,
    has_dot: bool,
) -> Table:
    """Check the planned columns against the header, and read them."""
    plan.derived.require_time(request.options)
    plan.require_available(first=request.described)
    _require_distinct(request.options, plan.header)

    modelled = plan.derived.stored(required_by(formulas) | request.required_beside_formulas())
    where = request.where
    chosen = None
    if where and not any(name.value in plan.derived.calls for name in where.names()):
        chosen = partial(_chosen_rows, where)
    return plan.read(
        inputs,
        executor,
        may_be_text=_bare_predictors(formulas, plan.derived),
        filters=set(plan.to_read.values) - set(modelled.values),
        chosen=chosen,
        cells=request.cells,
        every=has_dot,
        all_rows=_uses_all_rows(request, formulas) and not request.options.time,
    )


def _require_distinct(options: ModelOptions, header: Header) -> None:
    """Two spellings may be of one column."""
    for flag, names in (("--by", options.by), ("--cluster", options.cluster)):
        if len({header.position(name) if name in header else name for name in names}) < len(names):
            raise UsageError(f"{flag} names the same column twice")


def _add_time(request: Request, table: Table, derived: DerivedColumnPlan) -> None:
    """Without lags, only the rows that --where chooses need times of their own."""
    options, where = request.options, request.where
    _require_condition(table, where)
    if options.time and table.timeline is None:
        table.timeline = derived.timeline(
            table, options, None, where and _chosen_rows(where, table)
        )


def _note_pi(table: Table, required: RequiredColumns) -> None:
    calls = (
        inner
        for node in required.expressions
        for inner in node.walk()
        if inner.is_call("sin", "cos")
    )
    if any(name.value == "pi" for call in calls for name in call.names()):
        table.notes.append(
            ("pi-column", "pi is the column of that name. For the number, write np.pi.")
        )


def _require_estimable(sides: ParsedFormula, options: ModelOptions, executor: Executor) -> None:
    if executor.remote and sides.effects:
        hint = "Run this one locally."
        raise UsageError("--scheduler does not serve fixed effects (|)", hint=hint)
    if options.family and sides.first_stage:
        hint = "Leave --family out to fit a linear model by two-stage least squares."
        raise UsageError("instruments go with least squares, not with --family", hint=hint)
    for node in filter(transform_of, sides.response.walk()) if options.family else ():
        raise UsageError(f"--family {options.family} takes the response as it is", span=node.span)


def _without_dot(sides: ParsedFormula) -> Formula:
    """Before the header is known: enough to tell which columns the formula names."""
    return expand(sides, [_NO_COLUMN])


def _expanded(request: Request, sides: ParsedFormula, header: Header) -> Formula:
    """`.` stands for the other columns, spelled as the request spells those that it names."""
    formula = _without_dot(sides)
    named = required_by([formula]) | request.required_beside_formulas()
    named |= request.required_otherwise() | required_as_categorical(
        n.value for n in formula.mentioned
    )
    derived = DerivedColumnPlan.among(named, header, request.constant_pi)
    mentioned = [n for n in formula.mentioned if n.value not in (_NO_COLUMN, *derived.calls)]
    spelling = {header.position(name.value, name.span): name.value for name in mentioned}
    if not sides.has_dot:
        return expand(sides)
    # The formula's spelling of a name comes before that of an option.
    for name in [*derived.stored(required_by([formula])).names, *derived.stored(named).names]:
        if name in header:
            spelling.setdefault(header.position(name), name)
    taken = _not_in_dot(request, sides, derived, header)
    positions = (at for at, name in enumerate(header.names) if name and at not in taken)
    return expand(sides, [spelling.get(at, header.names[at]) for at in positions])


def _not_in_dot(
    request: Request, sides: ParsedFormula, derived: DerivedColumnPlan, header: Header
) -> set[int]:
    """The positions of the columns that have another part to play."""
    options, taken = request.options, set[int]()
    for node in sides.spoken_for():
        taken |= {header.position(name, node.span) for name in derived.sources(node.value)}
    for name in (*options.by, *request.apart, options.batch, options.time, options.panel):
        if name and (name in header or name not in (*PLACES, *derived.calls)):
            taken.add(header.position(name))
    return taken


def _bare_predictors(formulas: Sequence[Formula], derived: DerivedColumnPlan) -> set[str]:
    """The columns that may hold labels, since nothing computes with them."""
    variables = [variable for formula in formulas for variable in formula.first_stage.variables]
    computed = [variable.inner for variable in variables if variable.column is None]
    computed += [formula.response.inner for formula in formulas]
    computed += [column.call for column in derived.columns if not column.lagged_column]
    bare = {
        n for variable in variables if variable.column for n in derived.sources(variable.column)
    }
    names = (name.value for node in computed for name in node.names())
    return bare - {source for name in names for source in derived.sources(name)}


def _uses_all_rows(request: Request, formulas: Sequence[Formula]) -> bool:
    """Whether nothing but a gap can leave a row out."""
    options, has_effects = request.options, any(formula.effects for formula in formulas)
    return not (options.where or options.weights or request.reading.date_format or has_effects)


def _chosen_rows(where: Node, table: Table) -> ChosenRows:
    return RowFilter(label_comparisons(table, [where]), where=where).chosen


def _with_numeric_response(request: Request, table: Table, formula: Formula) -> Formula:
    """Read a response of two labels as 1 and 0 for logit and probit, and refuse other text."""
    name = formula.response.column
    family = request.options.family
    # A refit reads its response as the saved model did.
    takes_labels = family in BINOMIAL_FAMILIES and request.baseline is None
    has_labels = name in table.text_columns or (takes_labels and name in table.labelled_columns)
    if name is None or not has_labels:
        return formula

    where = request.where
    chosen = RowFilter(label_comparisons(table, [where] if where else []), where=where)
    labels = table.levels[name].labels(find_groups(table, chosen, name))
    if not labels:
        raise DataError(f"the response {name} has no value in the rows used")
    if family is None or not takes_labels:
        raise text_response_error(formula.response, labels)
    return formula.with_response_levels(response_levels(formula.response, labels, family))


def _require_condition(table: Table, where: Node | None) -> None:
    """`--where x` on a numeric column is more likely a slip than a test for zero."""
    if where is not None and not is_condition(where):
        column = table.columns.get(where.bare.value) if where.bare.kind == "name" else None
        if column is None or column.kind != "boolean":
            hint = "Compare something, as in --where \"x > 0 & group != 'a'\"."
            raise UsageError("--where takes a condition", span=where.span, hint=hint)


def _require_no_instruments(table: Table, sides: ParsedFormula) -> None:
    """Refuse fixed effects that look like the instruments which R's ivreg lists after |."""
    absorbed = {effect[0].value for effect in sides.effects if len(effect) == 1}
    explanation = "The columns after | are fixed effects, not instruments."
    for name in sides.lone_names():
        column = table.columns.get(name.value)
        if name.value in absorbed and column and column.kind != "text":
            raise UsageError(
                f"{name.value} is both a predictor and a fixed effect, which would absorb it",
                span=name.span,
                hint=f"{explanation}\n{sides.instruments_hint()}",
            )

    for effect in sides.written_effects:
        for name in _names_outside_factors(effect):
            if (example := _fractional_level(table, name.value)) is not None:
                raise UsageError(
                    f"the fixed effect {name.value} has fractional values, such as {example:g}",
                    span=name.span,
                    hint=(
                        f"{explanation}\n{sides.instruments_hint()}\n"
                        f"If each value is a level of its own, write C({name.span.excerpt})."
                    ),
                )


def _names_outside_factors(node: Node) -> list[Node]:
    if node.is_call("C", "factor"):
        return []
    if node.kind == "name":
        return [node]
    return [name for part in node.args for name in _names_outside_factors(part)]


def _fractional_level(table: Table, name: str) -> float | None:
    """Return the first level of a categorical column that is a number with a fraction."""
    values = table.levels[name].values
    if isinstance(values, list):
        return None
    fractional = values[values != np.trunc(values)]
    return float(fractional[0]) if len(fractional) else None


def response_levels(response: Variable, labels: Sequence[str], family: str) -> ResponseLevels:
    """Decide which of a response's labels, given in level order, are 1 and which are 0."""
    success = success_label(labels)
    if success is None:
        raise _not_two_levels(response, labels, family)
    ones = tuple(label for label in labels if label.casefold() == success.casefold())
    zeros = tuple(label for label in labels if label not in ones)
    return ResponseLevels(ones, zeros)


def text_response_error(response: Variable, labels: Sequence[str]) -> DataError:
    """Return the error for a response of labels in a model that needs numbers."""
    message = f"the response {response.label} holds text, such as {quoted(labels[0])}"
    success = success_label(labels)
    if success is None:
        return DataError(message, hint=f"It must be numeric. {_one_against_the_rest(response)}")

    ones, _ = response_levels(response, labels, "logit")
    condition = " | ".join(f"{response.key} == {quote_text(label)}" for label in ones)
    hint = (
        f"To model the probability of {quoted(success)}, use --family logit.\n"
        f"To fit it as 1 and 0 instead, write the response as I({condition})."
    )
    return DataError(message, hint=hint)


def _not_two_levels(response: Variable, labels: Sequence[str], family: str) -> DataError:
    shown = join_words(list(map(quoted, labels)))
    message = (
        f"--family {family} needs a response with two outcomes, but {response.label} has "
        f"{pluralize(len(labels), 'label')} in the rows used: {shown}"
    )
    if len(labels) < 3:
        return DataError(message)
    hint = (
        f"{_one_against_the_rest(response)}\n"
        f"To compare two levels A and B, choose their rows with --where "
        f"\"{response.key} %in% c('A', 'B')\"."
    )
    return DataError(message, hint=hint)


def _one_against_the_rest(response: Variable) -> str:
    return f"To model one level A against all the others, write I({response.key} == 'A')."
