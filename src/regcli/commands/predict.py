"""`predict`: a saved model over new rows."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from regcli.commands.rows import row_stream
from regcli.design.problem import Problem
from regcli.design.rows import UsedRows
from regcli.design.sample import Sample
from regcli.errors import DataError, Place, Remedy, UsageError, counted, listed, quoted, suggestion
from regcli.estimate.model import Model
from regcli.estimate.required_columns import (
    RequiredColumns,
    parse_option,
    required_as_keys,
    required_by,
    required_by_expression,
    required_by_variables,
)
from regcli.estimate.restoring import Restored
from regcli.execute.executor import Executor
from regcli.formula.functions import INVERSES
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import varies
from regcli.options import PredictOptions, ReadOptions
from regcli.results import glossary
from regcli.results.records import Record, RowStream
from regcli.sources.cells import dates
from regcli.sources.opening import Inputs, Typed
from regcli.sources.reading import Wanted, read_table
from regcli.sources.table import Block, Table

_NOTES_ON_READING = ("units-row", "header-again", "sheet", "repeated-file")


class PredictRequest(NamedTuple):
    restored: Restored
    data: Collection[Any]
    reading: ReadOptions = ReadOptions()
    options: PredictOptions = PredictOptions()
    cells: bool = False  # the input's own columns will be written out


class Prediction(NamedTuple):
    heading: Record
    rows: RowStream
    notes: list[str]
    score: Record | None  # out of sample, if the input has the response


@np.errstate(all="ignore")
def predict(request: PredictRequest, executor: Executor) -> Prediction:
    """One pass finds any fault before a row is written, and the stream of rows is another."""
    restored, formula = request.restored, request.restored.formula
    level = request.options.level or restored.saved.options.level
    table, predictor = _read(request, level, executor)
    heading = {"formula": formula.text, "response": formula.response.label, "level": level}
    notes = [message for code, message in table.notes if code in _NOTES_ON_READING]
    if request.options.solve:
        return _solved(request, table, predictor, heading, notes)
    most_rows = Problem(predictor.sample, predictor.model.design).most_rows(
        predictor.model.extended
    )
    tallies = []
    for found in table.map(predictor.inspect, "Checking rows", most_rows):
        if isinstance(found, _Unseen):
            raise _unseen_error(found, table, restored)
        tallies.append(found)
    fields = (*glossary.PREDICTIONS, *(glossary.ORIGINAL if _inverse(formula.response) else ()))
    return Prediction(
        heading=heading,
        rows=row_stream(table, fields, predictor.predict, most_rows),
        notes=notes + _notes(restored, predictor.weighed, sum(own.unweighed for own in tallies)),
        score=_score([own for own in tallies if own.scored]),
    )


def _solved(
    request: PredictRequest,
    table: Table,
    predictor: "_Predictor",
    heading: Record,
    notes: list[str],
) -> Prediction:
    from regcli.commands import solve
    from regcli.estimate.calibration import Calibration

    restored, model = request.restored, predictor.model
    for unseen in table.map(predictor.first_unseen, "Checking rows") if predictor.strict else ():
        if unseen:
            raise _unseen_error(unseen, table, restored)
    column, replicates = _unknown(restored, request.options)[0], request.options.replicates or 1
    weights, weighed = predictor.weighted.weights, predictor.weighed
    calibration = Calibration(model, column, predictor.critical, replicates, weights, weighed)
    solver = solve.Solver(predictor.sample, calibration)
    notes += solver.notes(table, weighed and not model.effects)
    if model.effects or not weighed:
        needs = "the fixed effects' errors are not kept"
        needs = needs if model.effects else f"they need the weight {restored.saved.options.weights}"
        notes.append(f"There are no intervals: {needs}.")
    heading = heading | {"solve": column, "replicates": replicates}
    if unit := dates.UNITS.get(restored.columns[column].kind):
        heading["unit"] = unit
        notes.append(f"As a number, {column} is in {unit}.")
    rows = row_stream(table, glossary.SOLVED, solver.solve, solve.MOST_ROWS)
    return Prediction(heading, rows, notes, None)


def _unknown(restored: Restored, options: PredictOptions) -> list[str]:
    """The column that is solved for, if any."""
    if options.solve is None:
        return []
    from regcli.commands.solve import solved_column

    return [solved_column(restored, options.solve)]


def _inverse(response: Variable) -> Callable[[Floats], Floats] | None:
    node = response.node.bare
    return INVERSES.get(node.value) if node.kind == "call" else None


def one_case(restored: Restored, values: Mapping[str, str], options: PredictOptions) -> Typed:
    """The values of --at, as an input of one row."""
    needed, weighing = _required(restored, options)
    known = {name.casefold() for name in (needed | weighing).names}
    for name in values:
        if name.casefold() in map(str.casefold, _unknown(restored, options)):
            raise UsageError(f"--solve finds {name}, so --at cannot set it")
        if name.casefold() not in known:
            hint = suggestion(name, needed.names, "predictors")
            raise UsageError(f"the model has no predictor {quoted(name)}", hint=hint)
    given = {name.casefold() for name in values}
    if lacking := [name for name in needed.names if name.casefold() not in given]:
        hint = f"Each name has its own: --at {lacking[0]}=VALUE."
        raise UsageError(f"--at needs a value for {listed(lacking)}", hint=hint)
    return Typed("--at", values)


class _Unseen(NamedTuple):
    place: Place
    codes: dict[str, int]


class _Tally(NamedTuple):
    unweighed: int = 0  # rows without a usable weight
    scored: int = 0  # rows with a response and a prediction. The rest is of these.
    mean: float = 0
    centred_squares: float = 0
    squared_errors: float = 0


class _Predictor(NamedTuple):
    """What a worker needs."""

    model: Model
    critical: Floats
    sample: Sample
    weighted: Sample  # the same, with the weights
    weighed: bool  # false if the model has weights and the input lacks their columns
    scored: bool  # the input has the response
    strict: bool  # an unseen level is an error

    def predict(self, block: Block) -> list[Floats]:
        """In the order of the glossary's PREDICTIONS, and then of its ORIGINAL."""
        rows = self.sample.rows(block)
        if rows is None:
            more = glossary.ORIGINAL if _inverse(self.model.design.formula.response) else ()
            return [np.full(block.size, np.nan)] * (len(glossary.PREDICTIONS) + len(more))
        model, spread = self.model, rows.segments.spread
        matrix = model.evaluate(rows).matrix
        fitted, variance = model.mean_and_variance(rows, matrix)
        noise = spread(model.sigma) ** 2 / self._weights(rows)
        of_mean, of_row = spread(self.critical) * np.sqrt([variance, variance + noise])
        outside = np.where(np.isnan(fitted), np.nan, model.extrapolates(rows, matrix))
        bounds = [fitted - of_mean, fitted + of_mean, fitted - of_row, fitted + of_row]
        columns = [fitted, *bounds, outside]
        if inverse := _inverse(model.design.formula.response):
            columns += map(inverse, [fitted, *bounds[2:]])
        return list(map(rows.scattered, columns))

    def inspect(self, block: Block) -> _Unseen | _Tally:
        rows = self.sample.rows(block)
        if self.strict and (unseen := self._first_unseen(block, rows)):
            return unseen
        if rows is None:
            return _Tally()
        tally = _Tally(int(np.isnan(self._weights(rows)).sum()))
        matrix, _, faults = self.model.evaluate(rows)
        if faults:
            raise min(faults.values(), key=lambda fault: (fault.place and fault.place.line) or 0)
        if not self.scored:
            return tally
        observed = self.model.design.response(rows)
        errors = observed - self.model.mean(rows, matrix)
        observed, errors = observed[np.isfinite(errors)], errors[np.isfinite(errors)]
        if not (count := len(errors)):
            return tally
        squares = observed.var() * count, float(errors @ errors)
        return _Tally(tally.unweighed, count, observed.mean(), *squares)

    def _weights(self, rows: UsedRows) -> Floats | float:
        if self.weighted.weights is None:
            return 1.0 if self.weighed else np.nan
        weights = self.weighted.weigh(rows.block, None, gaps=True)[rows.positions]
        return np.where((weights > 0) & (weights < np.inf), weights, np.nan)

    def first_unseen(self, block: Block) -> _Unseen | None:
        return self._first_unseen(block, self.sample.rows(block))

    def _first_unseen(self, block: Block, rows: UsedRows | None) -> _Unseen | None:
        found: list[tuple[int, Sequence[str]]] = []
        if (group := self.sample.groups.of_rows(block)) is not None:
            used = self.sample.screen(block)[0]
            lost = group < 0 if used is None else used & (group < 0)
            if lost.any():
                found.append((int(lost.argmax()), self.sample.groups.columns))
        if rows is not None:
            unseen = self.model.unseen(rows)
            found += [(int(rows.positions[own].min()), names) for names, own in unseen if own.any()]
        if not found:
            return None
        row, columns = min(found, key=lambda item: item[0])
        codes = {name: int(block.codes(name)[row]) for name in columns}
        return _Unseen(block.place(row, ", ".join(columns)), codes)


def _required(
    restored: Restored, options: PredictOptions
) -> tuple[RequiredColumns, RequiredColumns]:
    """The columns that must be there, and those of the weights. To solve takes the response."""
    unknown, saved = _unknown(restored, options), restored.saved.options
    needed = required_as_keys(saved.by) | required_by([restored.formula], response=bool(unknown))
    weighing = required_by_expression(parse_option(saved.weights))
    return needed.without(unknown), weighing.without(unknown)


def _read(request: PredictRequest, level: float, executor: Executor) -> tuple[Table, _Predictor]:
    """The response and the weights are read if the input has them."""
    restored, options = request.restored, request.restored.saved.options
    needed, weighing = _required(restored, request.options)
    response = required_by_variables([restored.formula.response])
    reading = restored.reading(request.reading)
    if any(isinstance(item, Typed) for item in request.data):  # there, 5 means 5%
        shares = [name for name, column in restored.columns.items() if column.unit == "%"]
        reading = reading._replace(as_=(*reading.as_, *(f"{name}=number" for name in shares)))
    with Inputs(request.data, needed.names, reading, False) as inputs:
        header = inputs.first.header
        needed.require_in(header, saved=True)
        scored, weighed = (
            all(name in header for name in own.names) for own in (response, weighing)
        )
        every = needed | response if scored else needed
        every = every | weighing if weighed else every
        wanted = Wanted(
            values=list(every.values),
            keys=list(every.keys),
            saved=restored.columns,
            saved_keys=restored.keys,
            cells=request.cells,
            fitting=False,
        )
        table = read_table(inputs, wanted, executor)

    sample = Sample(every.attach_to(table), needed.gaps(table), groups=restored.groups(table))
    model = restored.model(table, sample.comparisons)
    return table, _Predictor(
        model=model,
        critical=model.critical(level),
        sample=sample,
        weighted=sample._replace(weights=parse_option(options.weights) if weighed else None),
        weighed=weighed,
        scored=scored,
        strict=request.options.unseen == "error",
    )


def _unseen_error(unseen: _Unseen, table: Table, restored: Restored) -> DataError:
    labels = [table.levels[name].labels([code])[0] for name, code in unseen.codes.items()]
    known = restored.saved.levels.get(unseen.place.column or "")
    hint = suggestion(labels[0], known, "levels") if known else None
    remedy = Remedy("To leave such rows empty", ["--unseen", "missing"])
    message = f"the model has no fit for {', '.join(map(quoted, labels))}"
    return DataError(message, place=unseen.place, hint=hint, remedies=[remedy])


def _score(tallies: Sequence[_Tally]) -> Record | None:
    """R² is about the new rows' own mean."""
    if not tallies:
        return None
    _, counts, means, squares, errors = np.array(tallies).T
    total = squares.sum() + counts @ (means - counts @ means / counts.sum()) ** 2
    explicable = varies(np.sqrt(total), np.sqrt(counts @ means**2))
    return {
        "rows": int(counts.sum()),
        "rmse": float(np.sqrt(errors.sum() / counts.sum())),
        "r_squared": float(1 - errors.sum() / total) if explicable else None,
    }


def _notes(restored: Restored, weighed: bool, unweighed: int) -> list[str]:
    saved, response, notes = restored.saved, restored.formula.response, []
    if response.column is None:
        notes.append(f"Predictions are on the scale of {response.label}.")
    if _inverse(response):
        inner = response.node.bare.args[0].label
        notes[-1] += f" The original ones are for {inner}: its median, and one new row's interval."
    if saved.effects:
        notes.append("With fixed effects there are fitted values but no intervals.")
    if any(effect.sets for effect in saved.effects):
        notes.append("A row stays empty if no fitted rows connect its levels of the effects.")
    weight = saved.options.weights
    if not weighed:
        notes.append(f"Prediction intervals are empty: they need the weight {weight}.")
    elif unweighed:
        notes.append(
            f"The prediction interval is empty in {counted(unweighed, 'row')} whose weight "
            f"{weight} is missing, zero or infinite."
        )
    return notes
