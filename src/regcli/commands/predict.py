"""`predict`: a saved model over new rows."""

import csv
import io
from collections.abc import Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli.commands.fit import row_stream
from regcli.design.problem import Problem
from regcli.design.sample import Rows, Sample
from regcli.errors import DataError, Place, UsageError, counted, listed, quoted, suggestion
from regcli.estimate.model import Predictor
from regcli.estimate.model_frame import required_by, saved_columns
from regcli.estimate.required_columns import RequiredColumns, parse_option
from regcli.estimate.restoring import inherited, saved_formula
from regcli.execute.executor import Executor
from regcli.formula.terms import Formula
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.tolerances import varies
from regcli.options import ReadOptions, require_level
from regcli.results import glossary, model_file
from regcli.results.model_file import SavedModel
from regcli.results.records import Record, RowStream
from regcli.sources.keys import key_codes
from regcli.sources.opening import Inputs
from regcli.sources.reading import Wanted, read_table
from regcli.sources.table import Block, Table


class PredictRequest(NamedTuple):
    saved: SavedModel
    path: str  # of the saved model, for errors
    data: Collection[Any]
    reading: ReadOptions = ReadOptions()
    level: float | None = None
    unseen: str = "error"
    cells: bool = False


class Prediction(NamedTuple):
    heading: Record
    rows: RowStream
    notes: list[str]
    score: Record | None  # out of sample, if the input has the response


@np.errstate(all="ignore")
def predict(request: PredictRequest, executor: Executor) -> Prediction:
    saved = request.saved
    level = saved.options.level if request.level is None else request.level
    require_level(level)
    if request.unseen not in ("error", "missing"):
        raise UsageError("--unseen takes 'error' or 'missing'")
    formula = saved_formula(saved, request.path)
    needed, response, weighing = _demands(saved, formula)
    inputs = Inputs(request.data, needed.names, inherited(request.reading, saved), False)
    try:
        needed.require_in(inputs.first.header, saved=True)
        scored, weighed = (
            all(n in inputs.first.header for n in d.names) for d in (response, weighing)
        )
        every = (
            needed
            | (response if scored else RequiredColumns())
            | (weighing if weighed else RequiredColumns())
        )
        wanted = Wanted(
            list(every.values), list(every.keys), saved_columns(saved), request.cells, False
        )
        table = read_table(inputs, wanted, executor)
    finally:
        inputs.close()

    sample = _sample(saved, table, Sample(every.bind(table), *needed.gaps(table)))
    try:
        predictor = Predictor(saved, formula, table, sample.comparisons, level)
    except (KeyError, ValueError, IndexError) as error:
        raise model_file.damaged(request.path, str(error)) from error
    weights = parse_option(saved.options.weights) if weighed else None
    work = _Work(predictor, sample, sample._replace(weights=weights), weighed)
    most_rows = Problem(sample, predictor.design).most_rows(predictor.extended)
    inspect = partial(_inspect, work, saved.options.by, request.unseen == "error", scored)
    sums = _checked(table, inspect, most_rows, saved)

    heading = {"formula": formula.text, "response": formula.response.label, "level": level}
    rows = row_stream(table, glossary.PREDICTIONS, work.predict, most_rows)
    return Prediction(
        heading, rows, _notes(saved, formula, weighed, sums[:, 0].sum()), _score(sums[:, 1:])
    )


def one_case(saved: SavedModel, path: str, values: Mapping[str, str]) -> io.BytesIO:
    """The values of --at, as a file of one row."""
    needed, _, weighing = _demands(saved, saved_formula(saved, path))
    known = {name.casefold() for name in (needed | weighing).names}
    for name in values:
        if name.casefold() not in known:
            hint = suggestion(name, needed.names, "predictors")
            raise UsageError(f"the model has no predictor {quoted(name)}", hint=hint)
    given = {name.casefold() for name in values}
    if lacking := [name for name in needed.names if name.casefold() not in given]:
        raise UsageError(
            f"--at needs a value for {listed(lacking)}",
            hint=f"Each name has its own: --at {lacking[0]}=VALUE.",
        )
    text = io.StringIO()
    csv.writer(text).writerows([values, values.values()])
    return io.BytesIO(text.getvalue().encode(errors="replace"))


def _demands(
    saved: SavedModel, formula: Formula
) -> tuple[RequiredColumns, RequiredColumns, RequiredColumns]:
    """Of the predictors, of the response, and of the weights."""
    needed, response, weighing = (
        required_by([formula], saved, response=False),
        RequiredColumns(),
        RequiredColumns(),
    )
    needed.add_keys(saved.options.by)
    response.add_variables([formula.response])
    weighing.add_expression(parse_option(saved.options.weights))
    return needed, response, weighing


def _sample(saved: SavedModel, table: Table, sample: Sample) -> Sample:
    if not saved.options.by:
        return sample
    key = key_codes.combine(table, saved.options.by)
    labels = {name: [fit.group[name] for fit in saved.fits] for name in saved.options.by}
    group_of = np.full(len(table.levels[key]) + 1, -1)
    group_of[key_codes.codes_of(table, labels)] = np.arange(len(saved.fits))
    group_of[-1] = -1
    return sample._replace(group_key=key, group_of=group_of, groups=len(saved.fits))


class _Work(NamedTuple):
    predictor: Predictor
    sample: Sample
    weighted: Sample
    weighed: bool  # false if the model has weights and the input lacks their columns

    def weights(self, rows: Rows) -> Floats | float:
        if self.weighted.weights is None:
            return 1.0 if self.weighed else np.nan
        weights = self.weighted.weigh(rows.block, None, gaps=True)[rows.positions]
        return np.where((weights > 0) & (weights < np.inf), weights, np.nan)

    def predict(self, block: Block) -> list[Floats]:
        rows = self.sample.rows(block)
        if rows is None:
            return [np.full(block.size, np.nan)] * len(glossary.PREDICTIONS)
        return list(map(rows.scattered, self.predictor.predict(rows, self.weights(rows))))


class _Unseen(NamedTuple):
    place: Place
    codes: dict[str, int]


def _inspect(
    work: _Work, by: Sequence[str], strict: bool, scored: bool, block: Block
) -> _Unseen | Floats:
    """Find any fault before a row is written.

    Gives the rows without a usable weight, and the count, mean, spread and squared error of those
    with a response.
    """
    sample, predictor, rows = work.sample, work.predictor, work.sample.rows(block)
    found: list[tuple[int, Sequence[str]]] = []
    if strict and (group := sample.group(block)) is not None:
        used = sample.screen(block)[0]
        lost: Bools = group < 0 if used is None else used & (group < 0)
        found += [(int(lost.argmax()), by)] if lost.any() else []
    if strict and rows is not None:
        found += [(int(rows.positions[u].min()), c) for c, u in predictor.unseen(rows) if u.any()]
    if found:
        row, columns = min(found, key=lambda item: item[0])
        return _Unseen(
            block.place(row, ", ".join(columns)), {c: int(block.codes(c)[row]) for c in columns}
        )
    if rows is None:
        return np.zeros(5)
    unweighed = np.array([np.isnan(work.weights(rows)).sum(), 0, 0, 0, 0], np.float64)
    matrix, _, faults = predictor.design.evaluate(rows, predictor.extended, response=False)
    if faults:
        raise min(faults.values(), key=lambda fault: (fault.place and fault.place.line) or 0)
    if not scored:
        return unweighed
    observed = predictor.design.response(rows)
    errors = observed - predictor.fitted(rows, matrix)
    observed, errors = observed[np.isfinite(errors)], errors[np.isfinite(errors)]
    if not len(errors):
        return unweighed
    return np.array(
        [unweighed[0], len(errors), observed.mean(), observed.var() * len(errors), errors @ errors]
    )


def _checked(table: Table, inspect: Any, most_rows: int, saved: SavedModel) -> Floats:
    sums = [np.zeros(5)]
    for part in table.map(inspect, "Checking rows", most_rows):
        if isinstance(part, _Unseen):
            labels = [
                quoted(table.levels[name].labels([code])[0]) for name, code in part.codes.items()
            ]
            known = saved.levels.get(part.place.column or "")
            near = f"{suggestion(labels[0][1:-1], known, 'levels')} " if known else ""
            hint = f"{near}Use --unseen missing to leave such rows empty."
            raise DataError(
                f"the model has no fit for {', '.join(labels)}", place=part.place, hint=hint
            )
        sums.append(part)
    return np.array(sums)


def _score(sums: Floats) -> Record | None:
    counts, means, spreads, errors = sums.T
    if not counts.sum():
        return None
    total = spreads.sum() + counts @ (means - counts @ means / counts.sum()) ** 2
    explicable = varies(np.sqrt(total), np.sqrt(counts @ means**2))
    return {
        "rows": int(counts.sum()),
        "rmse": float(np.sqrt(errors.sum() / counts.sum())),
        "r_squared": float(1 - errors.sum() / total) if explicable else None,
    }


def _notes(saved: SavedModel, formula: Formula, weighed: bool, unweighed: float) -> list[str]:
    notes = []
    if formula.response.column is None:
        notes.append(f"Predictions are on the scale of {formula.response.label}.")
    if saved.effects:
        notes.append("With fixed effects there are fitted values but no intervals.")
    if any(effect.sets for effect in saved.effects):
        notes.append("A row stays empty if no fitted rows connect its levels of the effects.")
    if not weighed:
        notes.append(
            f"Prediction intervals are empty: they need the weight {saved.options.weights}."
        )
    elif unweighed:
        notes.append(
            f"The prediction interval is empty in {counted(unweighed, 'row')} whose weight "
            f"{saved.options.weights} is missing, zero or infinite."
        )
    return notes
