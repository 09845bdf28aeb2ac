"""Reading the rows to predict, from files or from --at, and checking and predicting each block."""

from collections.abc import Callable, Collection, Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from regcli import glossary
from regcli.design.column_plan import ColumnPlan
from regcli.design.derived_columns import DerivedColumnPlan, lag_behind, sought_for
from regcli.design.required_columns import (
    RequiredColumns,
    required_as_categorical,
    required_by,
    required_by_expression,
    required_by_time,
    required_by_variables,
)
from regcli.design.rows import UsedRows
from regcli.design.sample import RowFilter
from regcli.errors import Place, UsageError, join_words, quoted, suggestion
from regcli.execute.executor import Executor
from regcli.formula.expressions import INVERSES
from regcli.formula.terms import Variable
from regcli.hints import shell_word
from regcli.models.fitted_model import Model
from regcli.numeric.arrays import Floats
from regcli.options import PredictOptions, ReadOptions
from regcli.persist.restoring import Restored
from regcli.sources.header import Header
from regcli.sources.opening import Inputs, Typed
from regcli.sources.table import Block, Table
from regcli.vcov.wald import new_row_noise


class Unseen(NamedTuple):
    place: Place
    codes: dict[str, int]


class Tally(NamedTuple):
    unweighed: int = 0  # rows without a usable weight
    scored: int = 0  # rows with a response and a prediction. The rest is of these.
    mean: float = 0
    centred_squares: float = 0
    squared_errors: float = 0
    weighted_rows: int = 0  # those of them with a positive weight
    weighted_errors: float = 0  # the sum of their squared errors, each times its weight


class Predictor(NamedTuple):
    """What a worker needs."""

    model: Model
    critical: Floats
    row_filter: RowFilter
    weighted: RowFilter  # the same, with the weights
    weighed: bool  # false if the model has weights and the input lacks their columns
    scored: bool  # the input has the response
    strict: bool  # an unseen level is an error

    def predict(self, block: Block) -> list[Floats]:
        """In the order of the glossary's PREDICTIONS, and then of its ORIGINAL."""
        rows = self.row_filter.rows(block)
        if rows is None:
            more = glossary.ORIGINAL if inverse_of(self.model.design.formula.response) else ()
            return [np.full(block.size, np.nan)] * (len(glossary.PREDICTIONS) + len(more))
        model, spread = self.model, rows.segments.broadcast
        matrix = model.evaluate(rows).matrix
        linear, variance = model.linear_and_variance(rows, matrix)
        noise = new_row_noise(spread(model.row_sd), self._weights(rows))
        of_mean, of_row = spread(self.critical) * np.sqrt([variance, variance + noise])
        outside = np.where(np.isnan(linear), np.nan, model.extrapolates(rows, matrix))
        ends = [linear - of_mean, linear + of_mean, linear - of_row, linear + of_row]
        fitted, *bounds = map(model.to_mean, [linear, *ends])
        columns = [fitted, *bounds, outside]
        if inverse := inverse_of(model.design.formula.response):
            columns += map(inverse, [fitted, *bounds[2:]])
        return list(map(rows.scattered, columns))

    def inspect(self, block: Block) -> Unseen | Tally:
        rows = self.row_filter.rows(block)
        if self.strict and (unseen := self._first_unseen(block, rows)):
            return unseen
        if rows is None:
            return Tally()
        tally = Tally(int(np.isnan(new_row_noise(np.ones(1), self._weights(rows))).sum()))
        matrix, _, faults = self.model.evaluate(rows)
        if faults:
            raise min(faults.values(), key=lambda fault: (fault.place and fault.place.line) or 0)
        if not self.scored:
            return tally
        observed = self.model.design.response(rows)
        errors = observed - self.model.to_mean(self.model.linear(rows, matrix))
        is_scored = np.isfinite(errors)
        if not is_scored.any():
            return tally

        observed = observed[is_scored]
        squared_errors = errors[is_scored] ** 2
        weights = np.broadcast_to(self._weights(rows), rows.size)[is_scored]
        has_weight = weights > 0
        return tally._replace(
            scored=len(observed),
            mean=observed.mean(),
            centred_squares=observed.var() * len(observed),
            squared_errors=squared_errors.sum(),
            weighted_rows=int(has_weight.sum()),
            weighted_errors=float(weights[has_weight] @ squared_errors[has_weight]),
        )

    def _weights(self, rows: UsedRows) -> Floats | float:
        if self.weighted.weights is None:
            return 1.0 if self.weighed else np.nan
        return self.weighted.weigh(rows.block, None, gaps=True)[rows.positions]

    def first_unseen(self, block: Block) -> Unseen | None:
        return self._first_unseen(block, self.row_filter.rows(block))

    def _first_unseen(self, block: Block, rows: UsedRows | None) -> Unseen | None:
        found: list[tuple[int, Sequence[str]]] = []
        if (group := self.row_filter.groups.of_rows(block)) is not None:
            used = self.row_filter.screen(block)[0]
            lost = group < 0 if used is None else used & (group < 0)
            if lost.any():
                found.append((int(lost.argmax()), self.row_filter.groups.columns))
        if rows is not None:
            unseen = self.model.unseen(rows)
            found += [(int(rows.positions[own].min()), names) for names, own in unseen if own.any()]
        if not found:
            return None
        row, columns = min(found, key=lambda item: item[0])
        codes = {name: int(block.codes(name)[row]) for name in columns}
        return Unseen(block.place(row, ", ".join(columns)), codes)


def inverse_of(response: Variable) -> Callable[[Floats], Floats] | None:
    node = response.node.bare
    return INVERSES.get(node.value) if node.kind == "call" else None


class PredictRequest(NamedTuple):
    restored: Restored
    data: Collection[Any]
    reading: ReadOptions = ReadOptions()
    options: PredictOptions = PredictOptions()
    cells: bool = False  # the input's own columns will be written out


def one_case(
    restored: Restored, values: Mapping[str, str], options: PredictOptions
) -> tuple[Restored, Typed]:
    """The values of --at, as an input of one row. A response may be given as it is written."""
    response = restored.formula.response
    names = [*_required(restored, options)[0].names, response.label]
    names += required_by([restored.formula], fitting=False).names
    spelled = {"".join(name.split()): name for name in names}
    values = {spelled.get("".join(name.split()), name): value for name, value in values.items()}
    is_label = restored.formula.response_levels and not options.solve
    if response.label in values and response.column is None and not is_label:
        restored = restored.with_response_as_column()
    given = Header("--at", list(values))
    needed, weighing = _required(restored, options, given)
    derived = DerivedColumnPlan.among(needed | weighing, given, restored.saved.constant_pi)
    derived = derived.without_lags()
    known = Header("", (needed | weighing | derived.stored(needed)).names)
    for name in values:
        if name in Header("", unknown_columns(restored, options)):
            raise UsageError(f"--solve finds {name}, so --at cannot set it")
        if name not in known:
            hint = suggestion(name, needed.names, "predictors")
            raise UsageError(f"the model has no predictor {quoted(name)}", hint=hint)
    if len(set(map(known.position, values))) < len(values):
        raise UsageError("--at names the same column twice")
    if lacking := [name for name in derived.stored(needed).names if name not in given]:
        hint = f"Each name has its own: --at {shell_word(lacking[0] + '=VALUE')}."
        raise UsageError(f"--at needs a value for {join_words(lacking)}", hint=hint)
    return restored, Typed("--at", values)


def _required(
    restored: Restored, options: PredictOptions, given: Container[str] = ()
) -> tuple[RequiredColumns, RequiredColumns]:
    """Return the columns that must be there, and those of the weights.

    To solve takes the response. In place of diff(x) it takes lag(x), unless diff(x) is `given`.
    """
    needed = required_as_categorical(restored.saved.options.by)
    needed |= required_by([restored.formula], fitting=False)
    weighing = required_by_expression(restored.weights)
    unknown = unknown_columns(restored, options)
    if not unknown:
        return needed, weighing

    from regcli.margins.calibration import moving_columns

    needed |= required_by_variables([restored.formula.response])
    moving = moving_columns(restored, unknown[0], given).calls
    for call in moving.values():
        needed |= required_by_expression(call.args[0])
        if call.value == "diff":
            needed |= required_by_expression(lag_behind(call))
    return needed.without([*unknown, *moving]), weighing.without(unknown)


def read_cases(
    request: PredictRequest, level: float, executor: Executor
) -> tuple[Table, Predictor]:
    """The response and the weights are read if the input has them."""
    restored, options = request.restored, request.restored.saved.options
    sought = sought_for(_required(restored, request.options)[0])
    response = required_by_variables([restored.formula.response])
    reading = restored.reading(request.reading)
    if any(isinstance(item, Typed) for item in request.data):  # there, 5 means 5%
        shares = [name for name, column in restored.columns.items() if column.unit == "%"]
        reading = reading._replace(as_=(*reading.as_, *(f"{name}=number" for name in shares)))
    with Inputs(request.data, sought, reading, False) as inputs:
        header = inputs.first.header
        needed, weighing = _required(restored, request.options, header)

        def plan_for(required: RequiredColumns) -> ColumnPlan:
            return ColumnPlan.resolve(
                required,
                header,
                options,
                constant_pi=restored.saved.constant_pi,
                may_be_pseudo=required_by_time(options).names,
                saved=restored,
            )

        scored = plan_for(response).is_available
        weighed = plan_for(weighing).is_available
        every = needed | response if scored else needed
        every = every | weighing if weighed else every
        plan = plan_for(every)
        plan.require_available()
        table = plan.read(inputs, executor, cells=request.cells, fitting=False)

    sample = RowFilter(
        every.attach_to(table), needed.missing_value_rules(table), groups=restored.groups(table)
    )
    model = restored.model(table, sample.comparisons)
    return table, Predictor(
        model=model,
        critical=model.critical(level),
        row_filter=sample,
        weighted=sample._replace(weights=restored.weights if weighed else None),
        weighed=weighed,
        scored=scored,
        strict=request.options.unseen == "error",
    )


def unknown_columns(restored: Restored, options: PredictOptions) -> list[str]:
    """The column that is solved for, if any."""
    if options.solve is None:
        return []
    from regcli.margins.calibration import solved_column

    return [solved_column(restored, options.solve)]
