"""The tables of --estimate, --at, --means and --slopes."""

from collections.abc import Sequence

from regcli.render.documents.document import Document, Grid, Paragraph
from regcli.render.documents.inference import (
    NOT_IDENTIFIED,
    inference_cells,
    inference_header,
    interval_header,
)
from regcli.results.records import Record
from regcli.words.families import outcome_name, weights_in_averages
from regcli.words.numbers import Cell, rounded, short


def estimates(record: Record, digits: int) -> Document:
    rows = record["estimates"]
    cells = [[row["expression"], *inference_cells(row, digits)] for row in rows]
    return [Grid(["Expression", *inference_header(record)], cells), *_asides(rows)]


def means(record: Record, digits: int) -> Document:
    rows, level = record["means"], record["level"]
    names = [
        name
        for name in ("std_error", "conf_low", "conf_high", "pred_low", "pred_high")
        if name in rows[0]
    ]
    header = [
        f"P({outcome_name(record)})"
        if "modelled_level" in record
        else f"Mean {record['response']}",
        "Std. error",
        *interval_header(level),
        "Row low",
        "Row high",
    ]
    cells: list[list[Cell]] = []
    for row in rows:
        figures = [rounded(row[name], digits) for name in ("estimate", *names)]
        figures = figures if row["estimate"] is not None else [NOT_IDENTIFIED, *[""] * len(names)]
        cells.append([*_at(row), *figures])
    outside = [", ".join(map(str, _at(row))) for row in rows if row["extrapolated"]]
    remarks = [
        "Row low and high bound one new row." if "pred_low" in names else "",
        "" if "pred_low" in names else "Averaged over any other predictors, in the rows used.",
        f"Outside the data: {'; '.join(outside)}." if outside else "",
    ]
    if "weights" in record and all(row.get("pred_low", 0) is None for row in rows):
        remarks.append(f"One new row needs a positive weight, {record['weights']}, from --at.")
    remarks.append(weights_in_averages(record))
    if "effects" in record and any(row["std_error"] is None for row in rows):
        remarks.append("With fixed effects and these errors, only differences have an interval.")
    grid = Grid([*rows[0]["at"], *header[: len(names) + 1]], cells, len(rows[0]["at"]))
    return [grid, *_asides(rows, *remarks)]


def pairs(record: Record, digits: int) -> Document:
    rows = record["pairs"]
    header = [*rows[0]["at"], "Difference", *inference_header(record)]
    cells = [[*_at(r), f"{r['level']} - {r['versus']}", *inference_cells(r, digits)] for r in rows]
    remark = "The p-values and intervals allow for all pairs at once, by Tukey's method."
    return [Grid(header, cells, len(rows[0]["at"]) + 1), *_asides(rows, remark)]


def slopes(record: Record, digits: int) -> Document:
    rows = record["slopes"]
    header = ["Column", *rows[0]["at"], *inference_header(record)]
    cells = [[_slope_name(row), *_at(row), *inference_cells(row, digits)] for row in rows]
    is_contrast = [row.get("level") is not None for row in rows]
    steps = []
    if not all(is_contrast):
        steps.append("per unit")
    if any(is_contrast):
        steps.append("from one level to another")
    remark = f"The change in {_mean_of(record)} {' or '.join(steps)}, averaged over the rows used."
    grid = Grid(header, cells, len(rows[0]["at"]) + 1)
    return [grid, *_asides(rows, remark, weights_in_averages(record))]


def _slope_name(row: Record) -> str:
    if row.get("level") is None:
        return str(row["column"])
    return f"{row['column']}: {row['level']} - {row['versus']}"


def _mean_of(record: Record) -> str:
    if "modelled_level" in record:
        return f"the probability of {outcome_name(record)}"
    return f"the mean of {record['response']}" if "family" in record else str(record["response"])


def _at(row: Record) -> list[Cell]:
    return [own if isinstance(own, str) else short(own, 12) for own in row["at"].values()]


def _asides(rows: Sequence[Record], *remarks: str) -> Document:
    if any(row["estimate"] is None for row in rows):
        why = "it needs a collinear term, a level without rows, or a term that is undefined there"
        remarks = (*remarks, f"Not identified: {why}.")
    text = " ".join(filter(None, remarks))
    return [Paragraph(text, "aside", joined=True)] if text else []


TABLES = {"estimates": estimates, "means": means, "pairs": pairs, "slopes": slopes}
