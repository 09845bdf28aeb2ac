"""Predictions for people."""

from collections.abc import Mapping, Sequence

import numpy as np

from regcli.numeric.arrays import Floats
from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.render.documents.sections import note_paragraphs
from regcli.results.records import Record
from regcli.results.rows import RowStream
from regcli.sources.cells import dates
from regcli.words.numbers import percent, rounded


def preamble(heading: Record, notes: Sequence[str]) -> Document:
    intervals = f"{percent(heading['level'], 6)} intervals for the mean"
    intervals += "" if "family" in heading else " and for one new row"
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
        if f"{name}_low" in value and (name != "pred" or "family" not in heading)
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
