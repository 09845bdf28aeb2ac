"""`predict`: a saved model over new rows."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from regcli import glossary
from regcli.commands.new_rows import (
    Predictor,
    PredictRequest,
    Tally,
    Unseen,
    inverse_of,
    read_cases,
    unknown_columns,
)
from regcli.commands.row_results import row_stream
from regcli.errors import DataError, Remedy, UsageError, pluralize, quoted, suggestion
from regcli.execute.executor import Executor
from regcli.linalg.problem import Problem
from regcli.models.traits import traits_for, traits_of
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import SAME_SQUARES, VISIBLE_RESIDUAL, varies
from regcli.persist.restoring import Restored
from regcli.persist.schema import SavedModel
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.report.sections import note_paragraphs
from regcli.results import Record, RowStream
from regcli.rounding import percent, rounded
from regcli.sources.cells import dates
from regcli.sources.header import Header
from regcli.sources.table import Table

_NOTES_ON_READING = ("units-row", "header-again", "sheet", "repeated-file")


class Prediction(NamedTuple):
    heading: Record
    rows: RowStream
    notes: list[str]
    score: Record | None = None  # of the errors, if the input has the response
    is_in_sample: bool = False  # the scored rows are those that the model was fitted to

    @property
    def scores(self) -> Record:
        """The score under its JSON key."""
        if self.is_in_sample:
            return {"in_sample": self.score, "out_of_sample": None}
        return {"in_sample": None, "out_of_sample": self.score}


@np.errstate(all="ignore")
def predict(request: PredictRequest, executor: Executor) -> Prediction:
    """One pass finds any fault before a row is written, and the stream of rows is another."""
    if request.options.solve and request.restored.formula.response_levels:
        # What is solved for is a probability, and not one of the labels.
        request = request._replace(restored=request.restored.with_response_as_column())
    restored, formula = request.restored, request.restored.formula
    level = request.options.level or restored.saved.options.level
    table, predictor = read_cases(request, level, executor)
    heading = {"formula": formula.text, "response": formula.response.label, "level": level}
    heading |= {"family": family} if (family := restored.saved.options.family) else {}
    if formula.response_levels:
        heading["modelled_level"] = formula.response_levels.ones[0]
    notes = [message for code, message in table.notes if code in _NOTES_ON_READING]
    notes += [f"From the fit: {note['message']}" for note in restored.saved.brief_warnings()]
    if request.options.solve:
        return _solved(request, table, predictor, heading, notes)
    most_rows = Problem(predictor.row_filter, predictor.model.design).most_rows(
        predictor.model.extended
    )
    tallies = []
    for found in table.map(predictor.inspect, "Checking rows", most_rows):
        if isinstance(found, Unseen):
            raise _unseen_error(found, table, restored)
        tallies.append(found)
    fields = (*glossary.PREDICTIONS, *(glossary.ORIGINAL if inverse_of(formula.response) else ()))
    return Prediction(
        heading=heading,
        rows=row_stream(table, fields, predictor.predict, most_rows),
        notes=notes + _notes(restored, predictor.weighed, sum(own.unweighed for own in tallies)),
        score=_score([tally for tally in tallies if tally.scored]),
        is_in_sample=_are_the_fitted_rows(tallies, restored.saved),
    )


def _solved(
    request: PredictRequest,
    table: Table,
    predictor: Predictor,
    heading: Record,
    notes: list[str],
) -> Prediction:
    from regcli.margins.calibration import (
        MOST_ROWS,
        Calibration,
        Solver,
        moving_columns,
        ranged_columns,
    )

    restored, model = request.restored, predictor.model
    if not model.traits.has_additive_errors and request.options.replicates:
        raise UsageError("with --family, --solve finds where the mean is, which has no replicates")
    for unseen in table.map(predictor.first_unseen, "Checking rows") if predictor.strict else ():
        if unseen:
            raise _unseen_error(unseen, table, restored)
    column, replicates = (
        unknown_columns(restored, request.options)[0],
        request.options.replicates or 1,
    )
    weights, weighed = (
        predictor.weighted.weights,
        predictor.weighed or not model.traits.has_additive_errors,
    )
    derived = moving_columns(restored, column, Header("", table.names)).for_table(table)
    ranged = ranged_columns(restored)[column]
    if ranged != column and ranged not in derived.calls:
        raise UsageError(f"{ranged} is given, so {column} does not move the fit")
    calibration = Calibration(
        model, column, predictor.critical, replicates, weights, predictor.weighed, derived, ranged
    )
    solver = Solver(predictor.row_filter, calibration)
    notes += solver.notes(table, weighed and not model.effects)
    if model.effects or not weighed:
        needs = "the fixed effects' errors are not kept"
        needs = needs if model.effects else f"they need the weight {restored.saved.options.weights}"
        notes.append(f"There are no intervals: {needs}.")
    heading = heading | {"solve": column, "replicates": replicates}
    if unit := dates.UNITS.get(restored.columns[column].kind):
        heading["unit"] = unit
        notes.append(f"As a number, {column} is in {unit}.")
    rows = row_stream(table, glossary.SOLVED, solver.solve, MOST_ROWS)
    return Prediction(heading, rows, notes)


def _unseen_error(unseen: Unseen, table: Table, restored: Restored) -> DataError:
    labels = [table.levels[name].labels([code])[0] for name, code in unseen.codes.items()]
    known = restored.saved.levels.get(unseen.place.column or "")
    hint = suggestion(labels[0], known, "levels") if known else None
    if restored.saved.options.family and restored.saved.effects and not known:
        hint = "Levels whose response never varied were left out of the fit."
    remedy = Remedy("To leave such rows empty", ["--unseen", "missing"])
    message = f"the model has no fit for {', '.join(map(quoted, labels))}"
    return DataError(message, place=unseen.place, hint=hint, remedies=[remedy])


def _score(tallies: Sequence[Tally]) -> Record | None:
    """R² is about the new rows' own mean."""
    if not tallies:
        return None
    _, counts, means, squares, errors, *_ = np.array(tallies).T
    total = squares.sum() + counts @ (means - counts @ means / counts.sum()) ** 2
    explicable = varies(np.sqrt(total), np.sqrt(counts @ means**2))
    return {
        "rows": int(counts.sum()),
        "rmse": float(np.sqrt(errors.sum() / counts.sum())),
        "r_squared": float(1 - errors.sum() / total) if explicable else None,
    }


def _are_the_fitted_rows(tallies: Sequence[Tally], saved: SavedModel) -> bool:
    """Recognise the fit's own data by its number of rows and its residual sum of squares."""
    if sum(tally.weighted_rows for tally in tallies) != sum(fit.nobs for fit in saved.fits):
        return False
    df_resid = saved.figures.get("df_resid", np.array([fit.df for fit in saved.fits]))
    fitted_rss = np.nansum(df_resid * np.array([fit.sigma for fit in saved.fits]) ** 2)
    rss = sum(tally.weighted_errors for tally in tallies)
    rounding = VISIBLE_RESIDUAL**2 * sum(tally.centred_squares for tally in tallies)
    return math.isclose(rss, fitted_rss, rel_tol=SAME_SQUARES, abs_tol=rounding)


def _notes(restored: Restored, weighed: bool, unweighed: int) -> list[str]:
    saved, response, notes = restored.saved, restored.formula.response, []
    if levels := restored.formula.response_levels:
        notes.append(f"Predictions are the probability that {response.label} is {levels.ones[0]}.")
    elif response.column is None:
        notes.append(f"Predictions are on the scale of {response.label}.")
    if inverse_of(response):
        inner = response.node.bare.args[0].label
        notes[-1] += f" The original ones are for {inner}: its median, and one new row's interval."
    if saved.effects:
        notes.append("With fixed effects there are fitted values but no intervals.")
    if any(effect.sets for effect in saved.effects):
        notes.append("A row stays empty if no fitted rows connect its levels of the effects.")
    weight = saved.options.weights
    if not traits_for(saved.options.family).has_additive_errors:
        return notes
    if not weighed:
        notes.append(f"Prediction intervals are empty: they need the weight {weight}.")
    elif unweighed:
        notes.append(
            f"The prediction interval is empty in {pluralize(unweighed, 'row')} whose weight "
            f"{weight} is missing, zero or infinite."
        )
    return notes


def preamble(heading: Record, notes: Sequence[str]) -> Document:
    intervals = f"{percent(heading['level'], 6)} intervals for the mean"
    intervals += " and for one new row" if traits_of(heading).has_additive_errors else ""
    text = f"Fitted {heading['response']}, with {intervals}"
    if "solve" in heading:
        text = (
            f"The {heading['solve']} that gives each response, with its {_solved_interval(heading)}"
        )
    document: Document = [
        Heading(heading["formula"], main=True),
        Paragraph(text, "aside", joined=True),
    ]
    return document + note_paragraphs([{"message": note} for note in notes])


def one_case(
    heading: Record, rows: RowStream, case: Sequence[str], notes: Sequence[str], digits: int
) -> Document:
    (columns,) = rows.map(lambda batch: batch.columns)
    value = {name: rounded(float(own[0]), digits + 1) for name, own in columns.items()}
    level, equation = percent(heading["level"], 6), f"{heading['response']} = {value.get('fitted')}"
    labels = {
        "conf": "For the mean",
        "pred": "For one new row",
        "original": "The same, on its own scale",
    }
    if "solve" in heading:
        value |= _as_dates(columns, heading["unit"]) if "unit" in heading else {}
        labels = {"solved": f"For {heading['solve']}"}
        equation = f"{heading['solve']} = {value['solved']}"
    elif "original" in value:
        equation += f", or {value['original']} on its own scale"
    intervals = [
        [label, value[f"{name}_low"], value[f"{name}_high"]]
        for name, label in labels.items()
        if f"{name}_low" in value and (name != "pred" or traits_of(heading).has_additive_errors)
    ]
    if columns["extrapolated"][0] == 1:
        notes = ["This case lies outside the data that the model was fitted to.", *notes]
    return [
        Heading(heading["formula"], main=True),
        Paragraph("at " + ", ".join(case), "aside", joined=True),
        Paragraph(equation, "equation"),
        Grid([f"{level} interval", "Low", "High"], intervals),
        *note_paragraphs([{"message": note} for note in notes]),
    ]


def _as_dates(columns: Mapping[str, Floats], unit: str) -> dict[str, str]:
    kind = next(kind for kind, own in dates.UNITS.items() if own == unit)
    return {
        name: dates.spell(np.round(own) * dates.UNIT_SECONDS[kind])[0]
        for name, own in columns.items()
        if name.startswith("solved") and np.isfinite(own[0])
    }


def _solved_interval(heading: Record) -> str:
    readings = (
        f", for a mean of {heading['replicates']} readings" if heading["replicates"] > 1 else ""
    )
    return f"{percent(heading['level'], 6)} interval{readings}"
