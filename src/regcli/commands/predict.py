"""The `predict` command: applying a saved model to new rows, and showing the result."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from regcli import glossary
from regcli.commands.new_rows import (
    PredictionErrors,
    Predictor,
    PredictRequest,
    RowsPlan,
    UnseenLevel,
    inverse_of,
    read_rows,
    shown_time,
    unknown_columns,
)
from regcli.commands.row_results import row_stream
from regcli.design.comparisons import label_comparisons
from regcli.design.row_filter import RowFilter
from regcli.errors import DataError, RegressError, Remedy, UsageError, pluralize, quoted, suggestion
from regcli.execute.executor import Executor
from regcli.formula.expressions import is_condition
from regcli.formula.syntax import Node
from regcli.hints import Flag, Message
from regcli.linalg.problem import Problem
from regcli.models.support import require_supported_options
from regcli.models.traits import traits_for, traits_of
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.segments import ColumnMoments
from regcli.numeric.tolerances import SAME_SQUARES, VISIBLE_RESIDUAL, varies
from regcli.persist.restoring import RestoredModel
from regcli.persist.schema import SavedModel
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.report.sections import note_paragraphs
from regcli.results import Record, RowBatch, RowStream
from regcli.rounding import percent, rounded
from regcli.sources.cells import dates
from regcli.sources.header import Header
from regcli.sources.table import Block, Table

_NOTES_ON_READING = ("units-row", "header-again", "sheet", "repeated-file")


class Scale(NamedTuple):
    """What the predictions stand for, if that is not simply the response."""

    probability: str | None = None  # such as P(low = 1)
    original: str | None = None  # such as price, for the response log(price)
    column_notes: Sequence[str] = ()  # these explain the columns of CSV, JSON and DataFrames


class Prediction(NamedTuple):
    """The predictions for an input, and what is known about them before they are written."""

    heading: Record
    rows: RowStream
    notes: list[str]
    score: Record | None = None  # of the errors, if the input has the response
    is_in_sample: bool = False  # the scored rows are those that the model was fitted to
    scale: Scale = Scale()
    time: str | None = None  # the input's column that a table for people shows for each row

    @property
    def all_notes(self) -> list[str]:
        """The notes for output whose columns have their documented names."""
        return [*self.notes, *self.scale.column_notes]

    @property
    def scores(self) -> Record:
        """The score under its JSON key."""
        if self.is_in_sample:
            return {"in_sample": self.score, "out_of_sample": None}
        return {"in_sample": None, "out_of_sample": self.score}


@np.errstate(all="ignore")
def predict(request: PredictRequest, executor: Executor) -> Prediction:
    """Predict every row. A first pass finds any fault before a row is written."""
    require_supported_options(traits_for(request.restored.saved.options), request.options)
    if request.options.solve and request.restored.formula.response_levels:
        # What is solved for is a probability, and not one of the labels.
        request = request._replace(restored=request.restored.with_response_as_column())
    restored = request.restored
    level = request.options.level or restored.saved.options.level
    table, plan = read_rows(request, executor)
    predictor = plan.predictor(table, level)

    heading = prediction_heading(restored, level)
    notes = notes_on_input(table) + warnings_of_fit(restored)
    if request.options.solve:
        return _solve(request, table, predictor, heading, notes)

    model = predictor.model
    most_rows = Problem(predictor.row_filter, model.design).max_block_rows(model.extended)
    tallies = []
    for outcome in table.map(predictor.inspect, "Checking rows", most_rows):
        if isinstance(outcome, UnseenLevel):
            raise unseen_error(outcome, table, restored)
        tallies.append(outcome)

    fields: tuple[str, ...] = glossary.PREDICTIONS
    if inverse_of(restored.formula.response):
        fields += glossary.BACK_TRANSFORMED
    n_without_weight = sum(tally.n_without_weight for tally in tallies)
    if not predictor.refuses_unseen:
        n_predicted = sum(tally.n_predicted for tally in tallies)
        notes += notes_on_missing_predictions(table.n_rows - n_predicted, table.n_rows)
    notes += notes_on_intervals(restored.saved, predictor.has_weights, n_without_weight)
    notes += _notes_on_condition(table, plan) + _notes_on_breaks(table)
    response = _response_moments(tallies)
    return Prediction(
        heading=heading,
        rows=row_stream(table, fields, predictor.predict, most_rows, request.typed_cells),
        notes=notes,
        score=_score(tallies, response) if model.traits.predicts_mean else None,
        is_in_sample=_are_the_fitted_rows(tallies, response, restored.saved),
        scale=_scale_of(restored),
        time=shown_time(restored, Header("", table.names)) if request.shows_time else None,
    )


def notes_on_input(table: Table) -> list[str]:
    """Return the notes on how the input was read."""
    return [message for code, message in table.notes if code in _NOTES_ON_READING]


def warnings_of_fit(restored: RestoredModel) -> list[str]:
    """Repeat the warnings that the model's fit gave."""
    return ["Warning from the original fit: " + warning["message"] for warning in restored.warnings]


def notes_on_missing_predictions(n_missing: int, n_rows: int) -> list[str]:
    """Say how many rows have no prediction, if any."""
    if not n_missing:
        return []
    return [
        f"There is no prediction for {n_missing:,} of {pluralize(n_rows, 'row')}, because of a "
        "level that the model was not fitted to or a missing value."
    ]


def _notes_on_condition(table: Table, plan: RowsPlan) -> list[str]:
    """Say how many rows are of a kind that the fit's --where left out, if any."""
    if plan.condition is None or not table.n_rows:
        return []
    try:
        meets = plan.condition_test(table)
    except RegressError:  # A column that only the condition uses now has another type.
        return []
    n_others = table.n_rows - sum(table.map(partial(_count, meets), "Checking rows"))
    if not n_others:
        return []
    return [
        f"The model was fitted only to rows where {plan.condition.span.excerpt}. That condition "
        f"is not met in {n_others:,} of {pluralize(table.n_rows, 'row')}, so the predictions "
        "there may be wrong."
    ]


def _count(flag_rows: Callable[[Block], Bools], block: Block) -> int:
    return int(flag_rows(block).sum())


def _notes_on_breaks(table: Table) -> list[str]:
    """Say how many rows have a value that is in none of the intervals of a cut()."""
    notes = []
    for name, call in table.derived.items():
        if not call.is_call("cut"):
            continue
        x = call.args[0]
        is_outside = partial(_is_outside_breaks, RowFilter(label_comparisons(table, [x])), name, x)
        if n_outside := sum(table.map(partial(_count, is_outside), "Checking rows")):
            notes.append(
                f"There is no prediction for {pluralize(n_outside, 'row')} in which {x.label} is "
                f"outside the breaks of {name}. To cover every value, fit the model with -Inf "
                "and Inf as the outer breaks."
            )
    return notes


def _is_outside_breaks(row_filter: RowFilter, name: str, x: Node, block: Block) -> Bools:
    is_outside: Bools = (block.codes(name) < 0) & ~np.isnan(row_filter.evaluate(x, block))
    return is_outside


def prediction_heading(restored: RestoredModel, level: float) -> Record:
    """Return the keys that open the JSON output."""
    formula = restored.formula
    heading = {"formula": formula.text, "response": formula.response.label, "level": level}
    heading |= restored.saved.options.estimator_choice
    if formula.response_levels:
        heading["modelled_level"] = formula.response_levels.ones[0]
    return heading


def _solve(
    request: PredictRequest, table: Table, predictor: Predictor, heading: Record, notes: list[str]
) -> Prediction:
    """Find the value of the predictor of --solve that gives each row's response."""
    from regcli.margins import calibration

    restored = request.restored
    model = predictor.model
    if request.options.replicates and not model.traits.has_additive_errors:
        template = "{} is available only for least squares. With {}, {} solves for a given mean."
        raise UsageError(Message(template, Flag("--replicates"), Flag("--family"), Flag("--solve")))
    if predictor.refuses_unseen:
        for unseen in table.map(predictor.first_unseen, "Checking rows"):
            if unseen:
                raise unseen_error(unseen, table, restored)

    (column,) = unknown_columns(restored, request.options)
    derived = calibration.moving_columns(restored, column, Header("", table.names)).for_table(table)
    ranged = calibration.ranged_columns(restored)[column]
    if ranged != column and ranged not in derived.calls:
        raise UsageError(
            f"The input already gives {ranged}, so the prediction does not depend on {column}.",
            hint=f"Remove {ranged} from the input.",
        )
    problem = calibration.Calibration(
        model=model,
        column=column,
        critical=predictor.critical,
        replicates=request.options.replicates or 1,
        weights=predictor.weighted_filter.weights,
        has_weights=predictor.has_weights,
        derived=derived,
        ranged=ranged,
    )
    solver = calibration.Solver(predictor.row_filter, problem)

    obstacle = None  # to intervals
    if model.effects:
        obstacle = "the model has no standard errors for its fixed effects"
    elif model.traits.has_additive_errors and not predictor.has_weights:
        obstacle = f"the input lacks the weight {restored.saved.options.weights}"
    if not request.is_stream:  # These notes take a pass, and a stream has none about single rows.
        notes += solver.notes(table, has_intervals=obstacle is None)
    if obstacle:
        notes.append(f"There are no confidence intervals, because {obstacle}.")

    heading = heading | {"solve": column, "replicates": problem.replicates}
    if unit := dates.UNITS.get(restored.columns[column].kind):
        heading["unit"] = unit
        notes.append(f"Numeric values of {column} are in {unit}.")
    rows = row_stream(
        table, glossary.SOLVED, solver.solve, calibration.MOST_ROWS, request.typed_cells
    )
    return Prediction(heading, rows, notes)


def unseen_error(unseen: UnseenLevel, table: Table, restored: RestoredModel) -> DataError:
    """Return the error for a row with a level that the model lacks."""
    saved = restored.saved
    labels = [table.levels[name].labels([code])[0] for name, code in unseen.codes.items()]
    hint = None
    if known := saved.levels.get(unseen.place.column or ""):
        hint = suggestion(labels[0], known, "levels")
    elif saved.options.family and saved.effects:
        hint = "The fit dropped the levels of a fixed effect in which the response never varied."
    remedy = Remedy("To leave the predictions for such rows empty", ["--unseen", "missing"])
    message = f"The model was not fitted to any rows with {', '.join(map(quoted, labels))}."
    return DataError(message, place=unseen.place, hint=hint, remedies=[remedy])


def _response_moments(tallies: Sequence[PredictionErrors]) -> ColumnMoments:
    """Merge the blocks' moments of the response, over the rows that were scored."""
    moments = ColumnMoments.empty(1, 1)
    for tally in tallies:
        if tally.response is not None:
            moments.add(np.array([0]), tally.response)
    return moments


def _score(tallies: Sequence[PredictionErrors], response: ColumnMoments) -> Record | None:
    """Return the RMSE of the predictions, and their R² about the new rows' own mean."""
    n_rows = response.weight.item()
    if not n_rows:
        return None
    rss = np.sum([tally.squared_errors for tally in tallies])
    tss = response.squares.item()
    squares_about_zero = tss + n_rows * np.square(response.mean.item())
    response_varies = varies(np.sqrt(tss), np.sqrt(squares_about_zero))
    return {
        "rows": int(n_rows),
        "rmse": float(np.sqrt(rss / n_rows)),
        "r_squared": float(1 - rss / tss) if response_varies else None,
    }


def _are_the_fitted_rows(
    tallies: Sequence[PredictionErrors], response: ColumnMoments, saved: SavedModel
) -> bool:
    """Recognise the fit's own data by its number of rows and its residual sum of squares."""
    n_rows = sum(tally.weighted_rows for tally in tallies)
    if not n_rows or n_rows != sum(fit.nobs for fit in saved.fits):
        return False
    df_resid = saved.figures.get("df_resid", np.array([fit.df for fit in saved.fits]))
    fitted_rss = np.nansum(df_resid * np.array([fit.sigma for fit in saved.fits]) ** 2)
    rss = sum(tally.weighted_errors for tally in tallies)
    rounding = VISIBLE_RESIDUAL**2 * response.squares.item()
    return math.isclose(rss, fitted_rss, rel_tol=SAME_SQUARES, abs_tol=rounding)


def probability_label(restored: RestoredModel) -> str | None:
    """Name the probability that a logit or probit model predicts, as in `P(low = 1)`."""
    options = restored.saved.options
    response = restored.formula.response
    if levels := restored.formula.response_levels:
        return f"P({response.label} = {levels.ones[0]})"
    if not traits_for(options).has_trials:
        return None
    if is_condition(response.expression):
        return f"P({response.expression.unwrapped.label})"
    may_be_proportion = response.column is None or options.weights
    return "P(success)" if may_be_proportion else f"P({response.label} = 1)"


def _scale_of(restored: RestoredModel) -> Scale:
    response = restored.formula.response
    probability = probability_label(restored)
    if levels := restored.formula.response_levels:
        note = f"Predictions are the probability that {response.label} is {levels.ones[0]}."
        return Scale(probability, column_notes=[note])
    if probability or response.column is not None:
        return Scale(probability)
    if not inverse_of(response) or not traits_for(restored.saved.options).predicts_mean:
        return Scale(column_notes=[f"Predictions are on the scale of {response.label}."])
    original = response.node.unwrapped.args[0].label
    return Scale(None, original, [note_on_original(response.label, original, is_median=True)])


def note_on_original(response: str, original: str, is_median: bool) -> str:
    """Say which columns are on the scale of the response, and which in its original units."""
    kind = ", which is a median and not a mean" if is_median else ""
    return (
        f"The column `fitted` is on the scale of {response}. The column `original` is the "
        f"predicted {original}{kind}. Its prediction interval is `original_low` to "
        "`original_high`."
    )


def notes_on_intervals(saved: SavedModel, has_weights: bool, n_without_weight: int) -> list[str]:
    """Say why some predictions or intervals are empty."""
    notes = []
    if saved.effects:
        notes.append("A model with fixed effects gives no confidence or prediction intervals.")
    if any(effect.sets for effect in saved.effects):
        notes.append(
            "A row has no prediction if the fitted data does not connect its levels of the "
            "fixed effects."
        )
    if not traits_for(saved.options).has_additive_errors:
        return notes

    weight = saved.options.weights
    if not has_weights:
        notes.append(
            f"There are no prediction intervals, because the input lacks the weight {weight}."
        )
    elif n_without_weight:
        notes.append(
            f"The prediction interval is empty in {pluralize(n_without_weight, 'row')} whose "
            f"weight {weight} is missing, zero or infinite."
        )
    return notes


def predictions_heading(prediction: Prediction, with_notes: bool) -> Document:
    """Return what is shown above a table of predictions."""
    heading = prediction.heading
    scale = prediction.scale
    level = percent(heading["level"], 6)
    if "solve" in heading:
        text = (
            f"Value of {heading['solve']} that gives each response, with its {level} "
            "confidence interval"
        )
        if heading["replicates"] > 1:
            text += f", for a mean of {heading['replicates']} readings"
    elif scale.original:
        text = (
            f"Predicted median of {scale.original} with its {level} prediction interval, and "
            f"predicted {heading['response']} with its confidence interval"
        )
    else:
        predicted = f"probability {scale.probability}" if scale.probability else heading["response"]
        if not traits_of(heading).predicts_mean:
            predicted = f"{traits_of(heading).estimand} of {predicted}"
        text = f"Predicted {predicted}, with {level} confidence intervals"
        if traits_of(heading).has_additive_errors:
            text += " and prediction intervals"
    notes = prediction.notes if with_notes else []
    return [
        Heading(heading["formula"], main=True),
        Paragraph(text, "aside", joined=True),
        *note_paragraphs([{"message": note} for note in notes]),
    ]


def rows_for_people(prediction: Prediction) -> RowStream:
    """Arrange the rows for a table: the date first, and then the response's original units."""
    rows = prediction.rows
    scale = prediction.scale
    fields = list(rows.fields)
    titles = {}
    if scale.original:
        fields = [*glossary.BACK_TRANSFORMED, "fitted", "conf_low", "conf_high", "extrapolated"]
        titles = {
            "original": scale.original,
            "original_low": "Pred. lower",
            "original_high": "Pred. upper",
            "fitted": prediction.heading["response"],
        }
    elif not traits_of(prediction.heading).has_additive_errors:
        fields = [name for name in fields if not name.startswith(("pred_", "original_"))]
    if scale.probability:
        titles["fitted"] = scale.probability

    time_position = None
    if prediction.time:
        time_position = Header("", rows.input_names).position(prediction.time)
        fields.insert(0, "time")
        titles["time"] = prediction.time

    def run(encode: Callable[[RowBatch], Any]) -> Iterator[Any]:
        return rows.map(partial(_encode_arranged, fields, time_position, encode))

    return rows._replace(fields=fields, map=run, titles=titles)


def _encode_arranged(
    fields: Sequence[str],
    time_position: int | None,
    encode: Callable[[RowBatch], Any],
    batch: RowBatch,
) -> Any:
    columns = dict(batch.columns)
    if time_position is not None:
        times = batch.cells()[time_position].to_pylist()
        columns["time"] = np.array([time or "" for time in times], object)
    return encode(batch._replace(columns={name: columns[name] for name in ("line", *fields)}))


def one_row_document(
    prediction: Prediction, settings: Sequence[str], with_notes: bool, digits: int
) -> Document:
    """Show the prediction for the one row that --at describes."""
    heading = prediction.heading
    scale = prediction.scale
    (columns,) = prediction.rows.map(lambda batch: batch.columns)
    cells = {name: rounded(float(values[0]), digits + 1) for name, values in columns.items()}
    if "unit" in heading:
        cells |= _solved_dates(columns, heading["unit"])

    response = heading["response"]
    notes = prediction.notes if with_notes else []
    if "solve" in heading:
        equation = f"{heading['solve']} = {cells['solved']}"
        titles = {"solved": f"Confidence interval for {heading['solve']}"}
    elif scale.probability:
        equation = f"{scale.probability} = {cells['fitted']}"
        titles = {"conf": "Confidence interval for the probability"}
    elif scale.original:
        equation = (
            f"{scale.original} = {cells['original']} (median), {response} = {cells['fitted']}"
        )
        titles = {
            "original": f"Prediction interval for {scale.original}",
            "conf": f"Confidence interval for the mean of {response}",
            "pred": f"Prediction interval for {response}",
        }
    else:
        equation = f"{response} = {cells['fitted']}"
        if "original" in cells:
            equation += f", or {cells['original']} in the original units"
        titles = {"conf": f"Confidence interval for the {traits_of(heading).estimand}"}
        if traits_of(heading).has_additive_errors:
            titles["pred"] = "Prediction interval for a new row"
    intervals = [
        [title, cells[f"{name}_low"], cells[f"{name}_high"]] for name, title in titles.items()
    ]

    if columns["extrapolated"][0] == 1:
        warning = "This is an extrapolation beyond the data that the model was fitted to."
        notes = [warning, *notes]
    level = percent(heading["level"], 6)
    return [
        Heading(heading["formula"], main=True),
        Paragraph("at " + ", ".join(settings), "aside", joined=True),
        Paragraph(equation, "equation"),
        Grid(["Interval", f"Lower {level}", f"Upper {level}"], intervals),
        *note_paragraphs([{"message": note} for note in notes]),
    ]


def _solved_dates(columns: Mapping[str, Floats], unit: str) -> dict[str, str]:
    """Spell a solution and its bounds as dates."""
    kind = next(kind for kind, kind_unit in dates.UNITS.items() if kind_unit == unit)
    spelled = {}
    for name, values in columns.items():
        if name.startswith("solved") and np.isfinite(values[0]):
            spelled[name] = dates.format_iso(np.round(values) * dates.UNIT_SECONDS[kind])[0]
    return spelled
