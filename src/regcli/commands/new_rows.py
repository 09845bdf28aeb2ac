"""The rows that `predict` works on: reading them, from files or from --at, and predicting them."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.column_plan import ColumnPlan, parse_option
from regcli.design.derived_columns import DerivedColumnPlan, expected_header_names, lag_behind
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_by,
    required_by_expression,
    required_by_time,
    required_by_variables,
)
from regcli.design.row_filter import RowFilter
from regcli.design.rows import UsedRows
from regcli.errors import DataError, Place, UsageError, join_words, quoted, suggestion
from regcli.execute.executor import Executor
from regcli.formula.expressions import INVERSES
from regcli.formula.syntax import Node
from regcli.formula.terms import Variable
from regcli.hints import Flag, Message
from regcli.models.fitted_model import Model
from regcli.models.traits import traits_for
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.segments import ColumnMoments, Segments
from regcli.options import PredictOptions, ReadOptions
from regcli.persist.period_conditions import period_columns, split_condition
from regcli.persist.restoring import RestoredModel
from regcli.sources.cells.dates import UNIT_SECONDS
from regcli.sources.header import Header
from regcli.sources.opening import Inputs, TypedRow
from regcli.sources.table import Block, Table
from regcli.vcov.wald import new_row_noise

_AT = Flag("--at")
_PROBABILITY_NAMES = ("probability", "prob", "p")


class PredictRequest(NamedTuple):
    """A saved model, and the input to predict."""

    restored: RestoredModel
    data: Collection[Any]  # paths, or one table in memory
    reading: ReadOptions = ReadOptions()
    options: PredictOptions = PredictOptions()
    cells: bool = False  # keep the input's columns as text, because they will be written out
    typed_cells: bool = False  # write those of them that contain numbers or dates with that type
    is_stream: bool = False  # the data is only the latest rows of a stream
    shows_time: bool = False  # the rows are for a table for people, which has their dates


class UnseenLevel(NamedTuple):
    """A row with a group or a level that the model was not fitted to."""

    place: Place
    codes: dict[str, int]  # the row's code in each of the columns concerned


class PredictionErrors(NamedTuple):
    """One block's sums for scoring the predictions against the observed response."""

    n_without_weight: int = 0  # the rows without a usable weight
    n_predicted: int = 0  # the rows that have a prediction, if they were counted
    # The other fields are about the scored rows: those with a response and a prediction.
    response: ColumnMoments | None = None
    squared_errors: float = 0
    weighted_rows: int = 0  # the scored rows that have a positive weight
    weighted_errors: float = 0  # the sum of their squared errors, each times its weight


class Predictor(NamedTuple):
    """Checks and predicts one block at a time. It holds all that a worker needs."""

    model: Model
    critical: Floats  # each group's critical value for the intervals
    row_filter: RowFilter  # has no weights, because a row without a weight is still predicted
    weighted_filter: RowFilter  # the same, with the weights
    has_weights: bool  # false if the model has weights and the input lacks their columns
    has_response: bool  # whether the input has the response
    refuses_unseen: bool  # whether an unseen level is an error

    def predict(self, block: Block) -> list[Floats]:
        """Return a block's columns of `glossary.PREDICTIONS`, with NaN for the rows left out.

        If the response is a function with an inverse, those of `glossary.BACK_TRANSFORMED` follow.
        """
        model = self.model
        inverse = inverse_of(model.design.formula.response)
        rows = self.row_filter.rows(block)
        if rows is None:
            n_columns = len(glossary.PREDICTIONS) + (
                len(glossary.BACK_TRANSFORMED) if inverse else 0
            )
            return [np.full(block.size, np.nan)] * n_columns

        matrix = model.evaluate(rows).matrix
        linear, variance = model.linear_and_variance(rows, matrix)
        noise = new_row_noise(rows.segments.broadcast(model.row_sd), self._weights(rows))
        critical = rows.segments.broadcast(self.critical)
        confidence_margin = critical * np.sqrt(variance)
        prediction_margin = critical * np.sqrt(variance + noise)

        fitted = model.to_mean(linear)
        confidence_low = model.to_mean(linear - confidence_margin)
        confidence_high = model.to_mean(linear + confidence_margin)
        prediction_low = model.to_mean(linear - prediction_margin)
        prediction_high = model.to_mean(linear + prediction_margin)
        extrapolated = np.where(np.isnan(linear), np.nan, model.extrapolates(rows, matrix))
        columns = [
            fitted,
            confidence_low,
            confidence_high,
            prediction_low,
            prediction_high,
            extrapolated,
        ]
        if inverse:
            columns += [inverse(fitted), inverse(prediction_low), inverse(prediction_high)]
        return [rows.scattered(column) for column in columns]

    def inspect(self, block: Block) -> UnseenLevel | PredictionErrors:
        """Return a block's first unseen level if that is an error, and otherwise its sums.

        Raise an error for the first row in which a term is undefined.
        """
        rows = self.row_filter.rows(block)
        if self.refuses_unseen:
            unseen = self._first_unseen(block, rows)
            if unseen:
                return unseen
        if rows is None:
            return PredictionErrors()

        weights = self._weights(rows)
        lacks_weight = np.isnan(new_row_noise(np.ones(1), weights))
        tally = PredictionErrors(n_without_weight=int(lacks_weight.sum()))
        evaluated = self.model.evaluate(rows)
        if evaluated.faults:
            raise min(evaluated.faults.values(), key=_line_of)
        if self.refuses_unseen and not self.has_response:
            return tally

        fitted = self.model.to_mean(self.model.linear(rows, evaluated.matrix))
        tally = tally._replace(n_predicted=int(np.isfinite(fitted).sum()))
        if not self.has_response:
            return tally
        observed = self.model.design.response(rows)
        errors = observed - fitted
        return _with_scores(tally, observed, errors, np.broadcast_to(weights, rows.size))

    def first_unseen(self, block: Block) -> UnseenLevel | None:
        """Return a block's first row with a group or a level that the model lacks."""
        return self._first_unseen(block, self.row_filter.rows(block))

    def _first_unseen(self, block: Block, rows: UsedRows | None) -> UnseenLevel | None:
        candidates: list[_UnseenRow] = []
        grouping = self.row_filter.groups
        groups = grouping.of_rows(block)
        if groups is not None:
            in_unseen_group = groups < 0
            used = self.row_filter.screen(block).used
            if used is not None:
                in_unseen_group &= used
            if in_unseen_group.any():
                candidates.append(_UnseenRow(int(in_unseen_group.argmax()), grouping.columns))
        if rows is not None:
            for columns, is_unseen in self.model.unseen(rows):
                if is_unseen.any():
                    candidates.append(_UnseenRow(int(rows.positions[is_unseen].min()), columns))
        if not candidates:
            return None

        first = min(candidates, key=lambda candidate: candidate.row)
        codes = {name: int(block.codes(name)[first.row]) for name in first.columns}
        return UnseenLevel(block.place(first.row, ", ".join(first.columns)), codes)

    def weights(self, block: Block) -> Floats | float:
        """Return each row's weight: 1 if the model has none, and NaN where it is unknown."""
        if self.weighted_filter.weights is None:
            return 1.0 if self.has_weights else np.nan
        return self.weighted_filter.checked_weights(block, None, strict=False)

    def _weights(self, rows: UsedRows) -> Floats | float:
        weights = self.weights(rows.block)
        return weights if isinstance(weights, float) else weights[rows.positions]


class _UnseenRow(NamedTuple):
    """A row that has a level unknown to the model, and the columns that give that level."""

    row: int  # in the block
    columns: Sequence[str]


def _line_of(error: DataError) -> int:
    if error.place is None or error.place.line is None:
        return 0
    return error.place.line


def _with_scores(
    tally: PredictionErrors, observed: Floats, errors: Floats, weights: Floats
) -> PredictionErrors:
    """Fill in the sums over the rows that have both a response and a prediction."""
    is_scored = np.isfinite(errors)
    if not is_scored.any():
        return tally
    observed = observed[is_scored]
    squared_errors = errors[is_scored] ** 2
    weights = weights[is_scored]
    has_weight = weights > 0
    return tally._replace(
        response=ColumnMoments.of(observed[None], Segments.whole(len(observed))),
        squared_errors=squared_errors.sum(),
        weighted_rows=int(has_weight.sum()),
        weighted_errors=float(weights[has_weight] @ squared_errors[has_weight]),
    )


def inverse_of(response: Variable) -> Callable[[Floats], Floats] | None:
    """Return the function that undoes a response such as log(y), if there is one."""
    node = response.node.unwrapped
    return INVERSES.get(node.value) if node.kind == "call" else None


class RowsPlan(NamedTuple):
    """What was read from the input, and how to predict a table that has those columns."""

    restored: RestoredModel
    columns: ColumnPlan
    essential: RequiredColumns  # the columns without which a row has no prediction
    response: RequiredColumns
    weights: RequiredColumns
    has_response: bool
    has_weights: bool
    refuses_unseen: bool
    condition: Node | None = None  # the part of the fit's --where that applies to new rows

    def condition_test(self, table: Table) -> Callable[[Block], Bools]:
        """Return a function that flags the rows of a block that meet the condition."""
        assert self.condition is not None
        comparisons = required_by_expression(self.condition).attach_to(table)
        return partial(_meets, RowFilter(comparisons), self.condition)

    def predictor(self, table: Table, level: float) -> Predictor:
        """Return the predictor of a table's rows, for intervals at a level."""
        restored = self.restored
        row_filter = RowFilter(
            comparisons=self.columns.required.attach_to(table),
            missing_value_rules=self.essential.missing_value_rules(table),
            groups=restored.groups(table),
        )
        model = restored.model(table, row_filter.comparisons)
        weights = restored.weights if self.has_weights else None
        return Predictor(
            model=model,
            critical=restored.critical_value(level),
            row_filter=row_filter,
            weighted_filter=row_filter._replace(weights=weights),
            has_weights=self.has_weights,
            has_response=self.has_response,
            refuses_unseen=self.refuses_unseen,
        )


def _meets(row_filter: RowFilter, condition: Node, block: Block) -> Bools:
    meets: Bools = np.nan_to_num(row_filter.evaluate(condition, block)) != 0
    return meets


def read_rows(request: PredictRequest, executor: Executor) -> tuple[Table, RowsPlan]:
    """Read the rows to predict.

    The response and the weights are read too, if the input has their columns, and so are the
    columns of the fit's --where. A forecast must have the response and the time.
    """
    restored = request.restored
    spelled_columns = restored.columns_matched_by_spelling
    with _open_inputs(request, spelled_columns, executor.remote) as inputs:
        header = inputs.first.header
        restored = _with_probability_column(restored, request.options, header)
        needs = _needs(restored, request.options, header)
        response = required_by_variables([restored.formula.response])
        has_response = _plan_columns(restored, response, header).is_available
        if request.is_stream:
            has_response = False  # A stream is not scored, since it need not end.
        has_weights = _plan_columns(restored, needs.weights, header).is_available

        required = needs.essential
        if has_response:
            required |= response
        if has_weights:
            required |= needs.weights
        if request.options.ahead:
            required |= response | required_by_time(restored.saved.options)
        plan = _plan_columns(restored, required, header)
        plan.require_available()
        condition = None
        if not (request.is_stream or request.options.solve):
            condition = saved_condition(restored, Header("", [*header.names, *required.names]))
        if request.is_stream:
            _require_no_lags(plan)
            # A missing-value code is recognised by its distance from the other values. In a
            # stream, that would depend on which rows happen to arrive together.
            known_ranges = dict.fromkeys(plan.to_read.names, (-np.inf, np.inf))
        else:
            known_ranges = _fitted_ranges(restored)
        keeps_cells = request.cells or (request.shows_time and bool(shown_time(restored, header)))
        needed = plan.to_read.names
        used = plan.required
        plan = _plan_columns(restored, required | required_by_expression(condition), header)
        # Without --ahead the condition gives only a note, which is not worth an error.
        dispensable = set() if request.options.ahead else set(plan.to_read.names) - set(needed)
        table = plan.read(
            inputs,
            executor,
            cells=keeps_cells,
            fitting=False,
            known_ranges=known_ranges,
            dispensable=dispensable,
        )

    if any(table.columns[name].problem for name in dispensable & table.columns.keys()):
        condition = None
    plan = plan._replace(required=used)

    for name in table.levels.keys() & spelled_columns:
        table.levels[name].verbatim = True
    return table, RowsPlan(
        restored=restored,
        columns=plan,
        essential=needs.essential,
        response=response,
        weights=needs.weights,
        has_response=has_response,
        has_weights=has_weights,
        refuses_unseen=request.options.unseen == "error",
        condition=condition,
    )


def saved_condition(
    restored: RestoredModel, available: Container[str] | None = None
) -> Node | None:
    """Return the conditions of the fit's --where that use only the available columns.

    Those that chose a period are left out, because later rows are not meant to meet them.
    """
    saved = restored.saved
    where = parse_option(saved.options.where, saved.constant_pi)
    if where is None:
        return None
    unusable = period_columns(saved.options, saved.columns, saved.keys)
    if available is not None:
        unusable.update(name.value for name in where.names() if name.value not in available)
    _, usable = split_condition(where, unusable)
    return parse_option(usable, saved.constant_pi)


def _solves_for_probability(restored: RestoredModel, options: PredictOptions) -> bool:
    return bool(options.solve) and traits_for(restored.saved.options).has_trials


def _with_probability_column(
    restored: RestoredModel, options: PredictOptions, header: Header
) -> RestoredModel:
    """Let a column such as `probability` stand for the response that --solve is to reach."""
    if not _solves_for_probability(restored, options):
        return restored
    response = restored.formula.response
    if _plan_columns(restored, required_by_variables([response]), header).is_available:
        return restored
    names = list(_PROBABILITY_NAMES)
    if response.node.is_call("I"):  # which cbind() becomes
        proportion = response.node.args[0].label
        names += [proportion, _without_spaces(proportion)]
    in_model = Header("", [*restored.saved.columns, *restored.saved.keys])
    for name in names:
        if name in header and name not in in_model:
            return restored.with_response_as_column(name)
    return restored


def date_columns(restored: RestoredModel) -> list[str]:
    """Name the columns of dates that the model's predictors are made from."""
    predictors = expected_header_names(required_by([restored.formula], fitting=False))
    columns = restored.categorical_columns | restored.columns
    return [name for name in predictors if name in columns and columns[name].kind in UNIT_SECONDS]


def shown_time(restored: RestoredModel, header: Header) -> str | None:
    """Return the column of the input that says when each row is, if there is one."""
    time = restored.saved.options.time
    candidates = [time] if time else date_columns(restored)
    return next((name for name in candidates if name in header), None)


def expected_names(request: PredictRequest) -> list[str]:
    """Return the names that the input's header is likely to have."""
    return expected_header_names(_needs(request.restored, request.options).essential)


def _open_inputs(request: PredictRequest, text_columns: Collection[str], remote: bool) -> Inputs:
    reading = _read_options(request)
    as_text = [f"{name}=text" for name in text_columns]
    reading = reading._replace(as_=(*as_text, *reading.as_))

    inputs_class = Inputs
    if request.is_stream:
        from regcli.sources.live_input import InputsOrArrival

        inputs_class = InputsOrArrival
    return inputs_class(request.data, expected_names(request), reading, remote)


def _fitted_ranges(restored: RestoredModel) -> dict[str, tuple[float, float]]:
    """Return the lowest and highest value that each numeric column had, over all the groups."""
    return {
        name: (float(np.fmin.reduce(statistics["min"])), float(np.fmax.reduce(statistics["max"])))
        for name, statistics in restored.saved.column_figures.items()
        if "min" in statistics and "max" in statistics
    }


def _require_no_lags(plan: ColumnPlan) -> None:
    if plan.derived.lags:
        lags = join_words(list(plan.derived.lags))
        raise UsageError(
            Message(
                "{} predicts each row by itself, so it cannot compute {}.", Flag("--stream"), lags
            ),
            hint=Message(
                "Give each lag or difference as a column of that name, or remove {}.",
                Flag("--stream"),
            ),
        )


def unknown_columns(restored: RestoredModel, options: PredictOptions) -> list[str]:
    """Return the column that --solve finds, in a list that is empty without that option."""
    if options.solve is None:
        return []
    from regcli.margins.calibration import solved_column

    return [solved_column(restored, options.solve)]


class _Needs(NamedTuple):
    """The columns that a prediction uses."""

    essential: RequiredColumns  # the input must have these
    weights: RequiredColumns  # without these, there are no prediction intervals


def _needs(
    restored: RestoredModel, options: PredictOptions, available: Container[str] = ()
) -> _Needs:
    """Return the columns that it takes to predict, or to solve for one predictor.

    To solve for x takes the response instead of x. In place of diff(x) it takes lag(x), unless
    diff(x) is among the `available` columns.
    """
    essential = required_as_categorical(restored.saved.options.by)
    essential |= required_by([restored.formula], fitting=False)
    weights = required_by_expression(restored.weights)
    unknown = unknown_columns(restored, options)
    if not unknown:
        return _Needs(essential, weights)

    from regcli.margins.calibration import moving_columns

    essential |= required_by_variables([restored.formula.response])
    moving = moving_columns(restored, unknown[0], available).calls
    for call in moving.values():
        essential |= required_by_expression(call.args[0])
        if call.value == "diff":
            essential |= required_by_expression(lag_behind(call))
    return _Needs(essential.without([*unknown, *moving]), weights.without(unknown))


def _plan_columns(restored: RestoredModel, required: RequiredColumns, header: Header) -> ColumnPlan:
    options = restored.saved.options
    return ColumnPlan.resolve(
        required,
        header,
        options,
        constant_pi=restored.saved.constant_pi,
        may_be_pseudo=required_by_time(options).names,
        saved=restored,
    )


def _read_options(request: PredictRequest) -> ReadOptions:
    """Return the options for reading. In --at, a percentage needs no sign, so 5 means 5%."""
    restored = request.restored
    reading = restored.read_options(request.reading)
    if not any(isinstance(item, TypedRow) for item in request.data):
        return reading
    percentages = [name for name, column in restored.columns.items() if column.unit == "%"]
    as_numbers = [f"{name}=number" for name in percentages]
    return reading._replace(as_=(*reading.as_, *as_numbers))


def input_from_at(
    restored: RestoredModel, values: Mapping[str, str], options: PredictOptions
) -> tuple[RestoredModel, TypedRow]:
    """Check the values of --at, and return the model to use and an input of one row.

    A response such as log(y) may be given under that name. The model then reads it as a column.
    """
    values = _spelled_as_in_model(restored, values, options)
    response = restored.formula.response
    is_label = restored.formula.response_levels and not options.solve
    if response.label in values and response.column is None and not is_label:
        restored = restored.with_response_as_column()
    names = list(values)
    with_probability = _with_probability_column(restored, options, Header(_AT.name, names))
    _require_complete_case(with_probability, names, options)
    return restored, TypedRow(_AT.name, values)


def _spelled_as_in_model(
    restored: RestoredModel, values: Mapping[str, str], options: PredictOptions
) -> dict[str, str]:
    """Respell the names that differ from the model's only in spaces, such as `lag(x,2)`."""
    model_names = [
        *_needs(restored, options).essential.names,
        restored.formula.response.label,
        *required_by([restored.formula], fitting=False).names,
    ]
    spellings = {_without_spaces(name): name for name in model_names}
    return {spellings.get(_without_spaces(name), name): value for name, value in values.items()}


def _without_spaces(name: str) -> str:
    return "".join(name.split())


def _require_complete_case(
    restored: RestoredModel, names: list[str], options: PredictOptions
) -> None:
    """Raise an error unless --at names each needed column once, and no column the model lacks."""
    header = Header(_AT.name, names)
    needs = _needs(restored, options, header)
    usable = needs.essential | needs.weights
    # One row has no earlier rows, so a lag must be given itself. A date part may come from a date.
    derived = DerivedColumnPlan.among(usable, header, restored.saved.constant_pi).without_lags()
    to_read = derived.columns_to_read(needs.essential)

    solved_for = Header("", unknown_columns(restored, options))
    accepted = Header("", (usable | to_read).names)
    of_response = restored.formula.response.column_names if options.solve else []
    probability_hint = None
    if _solves_for_probability(restored, options) and not all(map(header.matches, of_response)):
        probability_hint = Message(
            "Give the probability to solve for, as in: {}", Flag("--at", "probability=0.5")
        )

    for name in names:
        if name in solved_for:
            template = "{} finds the value of {}, so do not give that value with {}."
            raise UsageError(Message(template, Flag("--solve"), name, _AT))
        if name not in accepted:
            predictors = [other for other in needs.essential.names if other not in of_response]
            hint = suggestion(name, [*predictors, *solved_for.names], "predictors")
            if probability_hint:
                hint = Message("{}\n{}", hint, probability_hint)
            raise UsageError(f"The model has no predictor {quoted(name)}.", hint=hint)
    if len({accepted.position(name) for name in names}) < len(names):
        raise UsageError(
            Message("{} names the same column twice. Give one value for each column.", _AT)
        )

    lacking = [name for name in to_read.names if name not in header]
    if probability_hint:
        raise UsageError(Message("{} needs a probability.", Flag("--solve")), hint=probability_hint)
    if lacking:
        raise UsageError(
            Message("{} needs a value for {}.", _AT, join_words(lacking)),
            hint=Message(
                "Repeat the option for each column, as in: {}", Flag("--at", f"{lacking[0]}=VALUE")
            ),
        )
