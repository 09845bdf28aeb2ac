"""Reading the input once for all of a request's formulas, and checking it against them.

A formula gets its final form in three steps. Before the input is opened, it only names some
columns, which helps to find the header. The header then settles the spelling of each name, what
`.` stands for, and whether `pi` is a column. The data itself shows which predictors are factors.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial, reduce
from operator import or_
from typing import NamedTuple

import numpy as np

from regcli.design.clusters import combined_columns
from regcli.design.column_plan import ColumnPlan
from regcli.design.comparisons import label_comparisons
from regcli.design.derived_columns import DerivedColumnPlan, expected_header_names
from regcli.design.request import Request
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_by,
    required_by_expression,
)
from regcli.design.row_filter import RowFilter
from regcli.design.survey import find_groups
from regcli.errors import DataError, UsageError, join_words, pluralize, quoted
from regcli.execute.executor import Executor
from regcli.formula.expressions import is_condition
from regcli.formula.parser import ParsedFormula, parse_formula
from regcli.formula.syntax import Node, formula_text, quote_text
from regcli.formula.terms import Formula, ResponseLevels, Variable, expand_formula
from regcli.formula.transforms import transform_of
from regcli.hints import Alternatives, Flag, Message
from regcli.options import BINOMIAL_FAMILIES, ModelOptions
from regcli.sources.cells.missing_codes import RowMaskFunction
from regcli.sources.header import Header, fold_name
from regcli.sources.levels import success_label
from regcli.sources.opening import Inputs
from regcli.sources.reading import PSEUDO_COLUMNS
from regcli.sources.table import Table

# What `.` stands for until the header is known. No column can have this name.
_DOT_PLACEHOLDER = "\0"


class LoadedRequest(NamedTuple):
    """A request together with its data."""

    request: Request  # with `constant_pi` settled
    table: Table
    formulas: list[Formula]  # with `.` expanded and the factors marked


class _Draft(NamedTuple):
    """A formula that is expanded far enough to tell which columns it names."""

    sides: ParsedFormula
    formula: Formula  # with a placeholder for `.`
    required: RequiredColumns

    @classmethod
    def of(cls, sides: ParsedFormula) -> "_Draft":
        """Expand a formula without the header, or raise an error if a term is wrong."""
        formula = expand_formula(sides, [_DOT_PLACEHOLDER] if sides.has_dot else [])
        return cls(sides, formula, required_by([formula]))


def load(request: Request, executor: Executor) -> LoadedRequest:
    """Read the columns that a request needs, and complete its formulas from them.

    A refit takes its formula from the baseline, as it was completed for the saved model.
    """
    baseline = request.baseline
    drafts = []
    for number, text in enumerate(request.formulas):
        options = request.for_formula(number).options
        with _translating_notation(text, options):
            drafts.append(_Draft.of(parse_formula(text)))
            _require_supported(drafts[-1].sides, options)
    request = _with_trials(request, [draft.sides for draft in drafts])

    expected_names = _expected_names(request, drafts)
    has_batches = bool(request.options.batch)
    with Inputs(
        request.data,
        expected_names,
        request.reading,
        executor.remote,
        columns_may_differ=has_batches,
    ) as inputs:
        header = inputs.first.header
        request = _with_cluster_parts(request, header)
        if baseline:
            request = request._replace(constant_pi=baseline.constant_pi)
            formulas = [baseline.formula]
            has_dot = False
        else:
            request = request._replace(constant_pi="pi" not in header)
            drafts = [_with_header(draft, request.constant_pi, header) for draft in drafts]
            formulas = []
            for number, draft in enumerate(drafts):
                options = request.for_formula(number).options
                with _translating_notation(draft.sides.text, options, header):
                    formulas.append(_expand(request, draft, header))
            has_dot = any(draft.formula.dot_columns for draft in drafts)
        request = _with_other_columns(request, formulas, header)
        in_formulas = required_by(formulas)
        plan = _plan_columns(request, in_formulas, header)
        table = _read(request, formulas, in_formulas, plan, inputs, executor, has_dot=has_dot)

    _require_condition(table, request.where)
    _add_timeline(request, table, plan.derived)
    formulas = [
        _with_numeric_response(request.for_formula(number), table, formula)
        for number, formula in enumerate(formulas)
    ]
    factors = table.text_columns
    if not baseline:
        factors |= table.labelled_columns
        for number, draft in enumerate(drafts):
            _reject_instruments_as_effects(table, draft.sides)
            if not request.for_formula(number).options.estimator_choice:
                _note_possible_instrument(table, draft.sides, formulas[number])
    _note_pi_column(table, plan.required)
    return LoadedRequest(request, table, [formula.with_factors(factors) for formula in formulas])


# Before the input is opened


@contextmanager
def _translating_notation(
    text: str, options: ModelOptions, header: Header | None = None
) -> Iterator[None]:
    """If a formula is refused, look for the notation of another package to explain why."""
    try:
        yield
    except UsageError as error:
        from regcli.formula.notations import notation_error  # only an error needs it

        raise notation_error(error, text, options, header) from None


def _with_trials(request: Request, parsed: Sequence[ParsedFormula]) -> Request:
    """Make the weights the number of trials, if the response is cbind(successes, failures)."""
    totals = {formula_text(sides.trials) if sides.trials else None for sides in parsed}
    if totals <= {None}:
        return request
    if len(totals) > 1:
        raise UsageError(
            "Formulas that are fitted together share their weights, so all of them must have "
            "the same trials in cbind().",
            hint="Fit these formulas in separate commands.",
        )
    (trials,) = totals
    if request.options.weights not in (None, trials):  # A saved model has them as its weights.
        weights = Flag("--weights")
        raise UsageError(
            Message("{} cannot be used with cbind(), whose trials are the weights.", weights),
            hint=Message("Remove {}. To repeat rows, multiply both counts in cbind().", weights),
        )
    return request._replace(options=request.options._replace(weights=trials))


def _require_supported(sides: ParsedFormula, options: ModelOptions) -> None:
    """Refuse a formula that does not go with the options, whatever the data holds."""
    if sides.trials and options.family not in BINOMIAL_FAMILIES:
        message = Message("cbind(successes, failures) needs {}.", Flag("--family", "logit"))
        raise UsageError(message, span=sides.response.span)
    if options.family and sides.first_stage:
        family = Flag("--family")
        raise UsageError(
            Message("Instrumental variables cannot be used with {}.", family),
            hint=Message("Remove {} to fit a linear model by two-stage least squares.", family),
        )
    if options.family:
        for node in sides.response.walk():
            if transform_of(node):
                family = Flag("--family", options.family)
                message = Message("With {}, the response cannot be centred or scaled.", family)
                raise UsageError(message, span=node.span, hint="Use the original response.")


def _expected_names(request: Request, drafts: Sequence[_Draft]) -> list[str]:
    """Return the names by which the header can be told from other lines."""
    in_formulas = reduce(or_, [draft.required for draft in drafts], RequiredColumns())
    in_options = _required_by_options(request)
    # A name that is only subtracted, as in `y ~ . - site`, must be a column too.
    mentioned = [name.value for draft in drafts for name in draft.formula.mentioned_names]
    required = in_formulas | in_options | required_as_categorical(mentioned)
    not_in_header = {_DOT_PLACEHOLDER, *_possible_pseudo_columns(request, in_formulas, in_options)}
    # Only the header can tell whether the cluster a:b is one column or two.
    not_in_header.update(name for name in _cluster_names(request) if ":" in name)
    return [name for name in expected_header_names(required) if name not in not_in_header]


def _required_by_options(request: Request) -> RequiredColumns:
    return _required_by_model_options(request) | request.required_without_dropping()


def _required_by_model_options(request: Request) -> RequiredColumns:
    """Return the columns that options name, and in which a missing value drops a row of a fit."""
    return reduce(or_, [each.required_by_options() for each in request.for_each_clustering()])


def _cluster_names(request: Request) -> list[str]:
    return [name for each in request.for_each_clustering() for name in each.options.cluster]


def _possible_pseudo_columns(
    request: Request, in_formulas: RequiredColumns, in_options: RequiredColumns
) -> set[str]:
    """Return `line` and `file` if options name them. The model itself needs real columns."""
    in_model = in_formulas | required_by_expression(request.weights)
    return set(PSEUDO_COLUMNS).intersection(in_options.names).difference(in_model.names)


# Once the header is known


def _with_cluster_parts(request: Request, header: Header) -> Request:
    """Split each cluster such as a:b into its columns. A refit splits it as the saved model did."""
    real_columns = request.baseline.categorical_columns if request.baseline else header
    parts = {name: combined_columns(name, real_columns) for name in _cluster_names(request)}
    return request._replace(cluster_parts=parts)


def _with_header(draft: _Draft, constant_pi: bool, header: Header) -> _Draft:
    """Settle what `pi` means, and give each column one name: the spelling that comes first.

    A header matches `x` and `X` to one column. As two names they would be two variables, so that
    `x + z - X` would keep x, and the slope of x would leave out `X^2`.
    """
    text = draft.sides.text
    if constant_pi and "pi" in text:
        draft = _Draft.of(parse_formula(text, constant_pi))
    formula = draft.formula
    names = [
        *formula.response.column_names,
        *(name.value for name in formula.mentioned_names),
        *(name for effect in formula.fixed_effects for name in effect),
    ]
    derived = DerivedColumnPlan.among(required_as_categorical(names), header, constant_pi)
    columns = [column for name in names for column in derived.sources(name) if column in header]

    first_spellings: dict[int, str] = {}
    respellings = {}
    for column in columns:
        first = first_spellings.setdefault(header.position(column), column)
        if column != first:
            respellings[column] = first
    return _Draft.of(parse_formula(text, constant_pi, respellings)) if respellings else draft


def _expand(request: Request, draft: _Draft, header: Header) -> Formula:
    """Expand a formula, with `.` standing for every column that has no other role.

    A column that the request names anywhere keeps that spelling, so that it stays one variable.
    """
    sides, formula, in_formula = draft
    mentioned = required_as_categorical(name.value for name in formula.mentioned_names)
    in_request = in_formula | _required_by_options(request) | mentioned
    derived = DerivedColumnPlan.among(in_request, header, request.constant_pi)

    # This also refuses an unknown name that the formula only subtracts, as in `y ~ x - z`.
    spellings = {}
    for node in formula.mentioned_names:
        if node.value != _DOT_PLACEHOLDER and node.value not in derived.calls:
            spellings[header.position(node.value, node.span)] = node.value
    if not formula.dot_columns:
        return formula

    # The formula's spelling of a name comes before that of an option.
    for name in [
        *derived.columns_to_read(in_formula).names,
        *derived.columns_to_read(in_request).names,
    ]:
        if name in header:
            spellings.setdefault(header.position(name), name)
    excluded = _excluded_from_dot(request, sides, derived, header)
    dot_columns = [
        spellings.get(position, name)
        for position, name in enumerate(header.names)
        if name and position not in excluded
    ]
    return expand_formula(sides, dot_columns)


def _excluded_from_dot(
    request: Request, sides: ParsedFormula, derived: DerivedColumnPlan, header: Header
) -> set[int]:
    """Return the positions of the columns that have another role, such as the response."""
    excluded = set()
    for node in sides.names_excluded_from_dot():
        for name in derived.sources(node.value):
            excluded.add(header.position(name, node.span))

    options = request.options
    for column in (
        *options.by,
        *request.passed_as_arrays,
        options.batch,
        options.time,
        options.panel,
    ):
        if not column:
            continue
        is_computed = column not in header and (column in PSEUDO_COLUMNS or column in derived.calls)
        if not is_computed:
            excluded.add(header.position(column))
    return excluded


def _with_other_columns(request: Request, formulas: Sequence[Formula], header: Header) -> Request:
    """Add the columns that no formula names, if the request has a history of batches to check.

    Without a formula they are read in full. Beside one, only their missing values matter.
    """
    if request.baseline:
        names = [name for name in request.baseline.other_columns if name in header]
    elif request.options.batch:
        batch = fold_name(request.options.batch)
        names = [name for name in header.names if len(header.matches(name)) == 1]
        names = [name for name in names if fold_name(name) != batch]
    else:
        return request

    # A column that the request names anywhere keeps that spelling.
    required = required_by(formulas) | _required_by_options(request)
    spellings = {fold_name(name): name for name in required.names}
    names = [spellings.get(fold_name(name), name) for name in names]
    if formulas:
        return request._replace(other_columns=names)
    return request._replace(extra_columns=list(dict.fromkeys([*names, *request.extra_columns])))


def _plan_columns(request: Request, in_formulas: RequiredColumns, header: Header) -> ColumnPlan:
    """Plan the columns to read, and check them against the header."""
    in_options = _required_by_options(request)
    plan = ColumnPlan.resolve(
        in_formulas | in_options,
        header,
        request.options,
        constant_pi=request.constant_pi,
        may_be_pseudo=_possible_pseudo_columns(request, in_formulas, in_options),
        saved=request.baseline,
    )
    plan.derived.require_time(request.options)
    plan.require_available(first=[*request.extra_columns, *request.extra_labels])
    _require_distinct(Flag("--by"), request.options.by, header)
    for each in request.for_each_clustering():
        _require_distinct_clusters(each.cluster_ways, header)
    return plan


def _require_distinct(option: Flag, names: Sequence[str], header: Header) -> None:
    """Refuse an option that names one column twice, even in different spellings."""
    if len(_identities(names, header)) < len(names):
        raise UsageError(Message("{} names the same column twice.", option))


def _require_distinct_clusters(ways: Sequence[Sequence[str]], header: Header) -> None:
    """Refuse a:a, and two-way clustering whose two ways are the same, such as a:b and b:a."""
    option = Flag("--cluster")
    for columns in ways:
        _require_distinct(option, columns, header)
    if len({_identities(columns, header) for columns in ways}) < len(ways):
        noun = "column" if len(ways[0]) == 1 else "combination of columns"
        raise UsageError(Message("{} names the same {} twice.", option, noun))


def _identities(names: Sequence[str], header: Header) -> frozenset[int | str]:
    """Identify some columns by their positions, which do not depend on their spelling."""
    return frozenset(header.position(name) if name in header else name for name in names)


def _read(
    request: Request,
    formulas: Sequence[Formula],
    in_formulas: RequiredColumns,
    plan: ColumnPlan,
    inputs: Inputs,
    executor: Executor,
    *,
    has_dot: bool,
) -> Table:
    """Read the planned columns, and tell the reader's checks of the data how they will be used."""
    in_model = plan.derived.columns_to_read(in_formulas | _required_by_model_options(request))
    # The checks run before the derived columns exist, so they cannot apply a condition on one.
    where = request.where
    chosen = None
    if where and not any(name.value in plan.derived.calls for name in where.names()):
        chosen = partial(_chosen_rows, where)
    return plan.read(
        inputs,
        executor,
        may_be_text=_bare_predictors(formulas, plan.derived) if formulas else request.extra_columns,
        filters=set(plan.to_read.values) - set(in_model.values),
        chosen=chosen,
        cells=request.cells,
        every=has_dot,
        all_rows=_uses_all_rows(request, formulas),
        digests=request.other_columns,
        optional=() if formulas else request.extra_columns,
        known_ranges=request.baseline.ranges if request.baseline else {},
    )


def _bare_predictors(formulas: Sequence[Formula], derived: DerivedColumnPlan) -> set[str]:
    """Return the columns that may hold labels, because nothing computes with them."""
    bare: set[str] = set()
    expressions = [column.call for column in derived.columns if not column.lagged_column]
    for formula in formulas:
        expressions.append(formula.response.expression)
        for variable in formula.first_stage.variables:
            if variable.column is None:
                expressions.append(variable.expression)
            else:
                bare.update(derived.sources(variable.column))

    for expression in expressions:
        for name in expression.names():
            bare.difference_update(derived.sources(name.value))
    return bare


def _uses_all_rows(request: Request, formulas: Sequence[Formula]) -> bool:
    """Return whether nothing but a missing value can leave a row out."""
    options = request.options
    if options.where or options.weights or options.time or request.reading.date_format:
        return False
    if options.batch or not formulas:
        return False
    return not any(formula.fixed_effects for formula in formulas)


def _where_filter(table: Table, where: Node | None) -> RowFilter:
    """Return a row filter that applies only --where."""
    conditions = [where] if where else []
    return RowFilter(label_comparisons(table, conditions), where=where)


def _chosen_rows(where: Node, table: Table) -> RowMaskFunction:
    return _where_filter(table, where).chosen


# Once the data is read


def _require_condition(table: Table, where: Node | None) -> None:
    """Refuse `--where x` for a numeric x, which is more likely a mistake than a test for zero."""
    if where is None or is_condition(where):
        return
    column = table.columns.get(where.unwrapped.value) if where.unwrapped.kind == "name" else None
    if column is not None and column.kind == "boolean":
        return
    raise UsageError(
        Message("{} takes a condition that is true or false for each row.", Flag("--where")),
        span=where.span,
        hint=Message("Write a comparison, as in: {}", _where_example("x > 0 & group != 'a'")),
    )


def _where_example(condition: str) -> Alternatives:
    """Spell --where with a condition that contains single quotes."""
    return Alternatives(f'--where "{condition}"', f"where={condition!r}")


def _add_timeline(request: Request, table: Table, derived: DerivedColumnPlan) -> None:
    """Give the table its order in time, unless a lag has already done so.

    Without lags, only the rows that pass --where need distinct times.
    """
    if not request.options.time or table.timeline is not None:
        return
    where = request.where
    chosen = _chosen_rows(where, table) if where else None
    # Driscoll-Kraay standard errors need only each row's period, and not its unit.
    kinds = {options.se for options in request.per_formula or [request.options]}
    may_repeat = "dk" in kinds and "hac" not in kinds and not request.options.panel
    table.timeline = derived.timeline(table, request.options, None, chosen, may_repeat=may_repeat)


def _note_pi_column(table: Table, required: RequiredColumns) -> None:
    """Add a note if a sine or cosine uses a column named pi, where the number is likely meant."""
    for expression in required.expressions:
        for node in expression.walk():
            if node.is_call("sin", "cos") and any(name.value == "pi" for name in node.names()):
                message = (
                    "In this model, pi means the column named pi. For the number 3.14159..., "
                    "write np.pi."
                )
                table.notes.append(("pi-column", message))
                return


def _reject_instruments_as_effects(table: Table, sides: ParsedFormula) -> None:
    """Refuse fixed effects that look like the instruments which R's ivreg lists after |."""
    if not sides.fixed_effects:
        return
    absorbed = {effect[0].value for effect in sides.fixed_effects if len(effect) == 1}
    explanation = "The columns after | are fixed effects, not instruments.\n"
    for name in sides.standalone_names():
        column = table.columns.get(name.value)
        if name.value in absorbed and column and column.kind != "text":
            raise UsageError(
                f"{name.value} is both a predictor and a fixed effect, so its coefficient cannot "
                "be estimated.",
                span=name.span,
                hint=explanation + sides.instruments_hint(),
            )

    for effect in sides.written_fixed_effects:
        for name in _names_outside_factors(effect):
            example = _fractional_level(table, name.value)
            if example is not None:
                as_factor = (
                    "\n"
                    "To use each distinct value as a level of the fixed effect, write "
                    f"C({name.span.excerpt})."
                )
                raise UsageError(
                    f"The fixed effect {name.value} has fractional values, such as {example:g}, "
                    "so it does not look like a categorical column.",
                    span=name.span,
                    hint=explanation + sides.instruments_hint() + as_factor,
                )


def _note_possible_instrument(table: Table, sides: ParsedFormula, formula: Formula) -> None:
    """Add a note to `y ~ x | z` with a 0/1 column z, which in R's ivreg is an instrument."""
    if len(formula.terms) != 1 or len(sides.written_fixed_effects) != 1 or sides.first_stage:
        return
    (effect,) = sides.written_fixed_effects
    if effect.kind != "name":
        return
    values = table.levels[effect.value].values
    if not isinstance(values, list) and values.tolist() == [0, 1]:
        message = Message(
            "{} is fitted as a fixed effect, and not as an instrument. To keep the fixed effect "
            "and remove this note, write C({}) after the |. {}",
            effect.value,
            effect.span.excerpt,
            sides.instruments_hint(),
        )
        table.notes.append(("possible-instrument", message))


def _names_outside_factors(node: Node) -> list[Node]:
    """Return the names in an expression that are not wrapped in C() or factor()."""
    if node.is_call("C", "factor"):
        return []
    if node.kind == "name":
        return [node]
    return [name for argument in node.args for name in _names_outside_factors(argument)]


def _fractional_level(table: Table, name: str) -> float | None:
    """Return the first level of a categorical column that is a number with a fraction."""
    values = table.levels[name].values
    if isinstance(values, list):
        return None
    fractional = values[values != np.trunc(values)]
    return float(fractional[0]) if len(fractional) else None


# A response that holds labels


def _with_numeric_response(request: Request, table: Table, formula: Formula) -> Formula:
    """Read a response of two labels as 1 and 0 for logit and probit, and refuse other text."""
    name = formula.response.column
    family = request.options.family
    # A refit reads its response as the saved model did.
    takes_labels = family in BINOMIAL_FAMILIES and request.baseline is None
    has_labels = name in table.text_columns or (takes_labels and name in table.labelled_columns)
    if name is None or not has_labels:
        return formula

    codes = find_groups(table, _where_filter(table, request.where), name)
    labels = table.levels[name].labels(codes)
    if not labels:
        raise DataError(f"The response {name} is missing in all of the rows used.")
    if family is None or not takes_labels:
        raise _text_response_error(formula.response, labels)

    success = success_label(labels)
    if success is None:
        raise _not_two_levels_error(formula.response, labels, family)
    return formula.with_response_levels(_response_levels(labels, success))


def _response_levels(labels: Sequence[str], success: str) -> ResponseLevels:
    """Split the labels into those that count as 1, in any letter case, and those that are 0."""
    ones = tuple(label for label in labels if label.casefold() == success.casefold())
    zeros = tuple(label for label in labels if label not in ones)
    return ResponseLevels(ones, zeros)


def _text_response_error(response: Variable, labels: Sequence[str]) -> DataError:
    """Return the error for a response of labels in a model that needs numbers."""
    message = f"The response {response.label} contains text, such as {quoted(labels[0])}."
    success = success_label(labels)
    if success is None:
        return DataError(
            message, hint=f"The response must be numeric. {_one_against_the_rest(response)}"
        )

    ones = _response_levels(labels, success).ones
    condition = " | ".join(f"{response.key} == {quote_text(label)}" for label in ones)
    hint = Message(
        "To model the probability of {} by logistic regression, use {}.\n"
        "For a linear probability model, write the response as I({}).",
        quoted(success),
        Flag("--family", "logit"),
        condition,
    )
    return DataError(message, hint=hint)


def _not_two_levels_error(response: Variable, labels: Sequence[str], family: str) -> DataError:
    message = Message(
        "{} needs a response with two outcomes, but {} has {} in the rows used: {}.",
        Flag("--family", family),
        response.label,
        pluralize(len(labels), "level"),
        join_words([quoted(label) for label in labels]),
    )
    if len(labels) < 3:
        return DataError(message)
    hint = Message(
        "Ordinal and multinomial models are not supported.\n"
        "{}\nTo compare two levels A and B, select their rows with {}.",
        _one_against_the_rest(response),
        _where_example(f"{response.key} %in% c('A', 'B')"),
    )
    return DataError(message, hint=hint)


def _one_against_the_rest(response: Variable) -> str:
    return f"To model one level A against all the others, write I({response.key} == 'A')."
