"""Predictions for people."""

from collections.abc import Sequence

from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.render.documents.sections import note_paragraphs
from regcli.results.records import Record, RowStream
from regcli.words.numbers import percent, rounded


def preamble(heading: Record, notes: Sequence[str]) -> Document:
    intervals = f"{percent(heading['level'], 6)} intervals for the mean and for one new row"
    text = f"Fitted {heading['response']}, with {intervals}"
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
    intervals = [
        ["For the mean", value["conf_low"], value["conf_high"]],
        ["For one new row", value["pred_low"], value["pred_high"]],
    ]
    if columns["extrapolated"][0] == 1:
        notes = ["This case lies outside the data that the model was fitted to.", *notes]
    return [
        Heading(heading["formula"], main=True),
        Paragraph("at " + ", ".join(case), "aside", joined=True),
        Paragraph(f"{heading['response']} = {value['fitted']}", "equation"),
        Grid([f"{percent(heading['level'], 6)} interval", "Low", "High"], intervals),
        *note_paragraphs([{"message": note} for note in notes]),
    ]
