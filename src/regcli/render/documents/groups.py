"""One formula's fits to many groups, as one long table. It is made a column at a time."""

from collections.abc import Iterator, Sequence
from itertools import pairwise

import numpy as np

from regcli.errors import counted
from regcli.numeric.arrays import Bools, Floats, Ints, listed_numbers, round_significant, run_starts
from regcli.render.documents.document import ByColumn, Document, Grid, GridColumn, Paragraph
from regcli.render.documents.figures import caption
from regcli.render.documents.inference import rounding_of
from regcli.render.documents.presenting import presented
from regcli.render.documents.summary import (
    DROPPED,
    baselines,
    below_coefficients,
    coefficient_fields,
    coefficient_header,
    heading,
    method,
    sample_text,
    standard_errors,
)
from regcli.results.records import Record, Results, group_label
from regcli.words.numbers import Cell, Decimals, Rounding


def groups_table(model: Results, digits: int, title: str | None) -> Document:
    first = presented(model.record(int(model.failed.argmin())), model)
    names = ", ".join(first["group"])
    overview = f"{counted(len(model.failed), 'group')} by {names}{sample_text(first)}"
    return [
        *heading(first, title),
        Paragraph(
            f"{method(first)}{overview}; {standard_errors(first, counts=False)}",
            "aside",
            joined=True,
        ),
        _grid(model, first, digits),
        *below_coefficients(first),
        *_other_baselines(model, first),
        *_failures(model),
    ]


def _grid(model: Results, first: Record, digits: int) -> Grid:
    """A group's labels and its own figures stand in its first row alone."""
    table = model.tables["coefficients"]
    terms = model.for_people([{"term": t, "slot": n} for n, t in enumerate(table.columns["term"])])
    slots = np.array([term["slot"] for term in terms], np.intp)
    group, term = np.nonzero(table.present[:, slots] & ~model.failed[:, None])
    is_later = np.diff(group, prepend=-1) == 0

    def of_rows(field: str) -> Floats:
        return np.asarray(table.columns[field])[group, slots[term]]

    header = [*first["group"], "Term", *coefficient_header(first)]
    columns = [
        _column([model.labels.level(name, label) for label in labels], group, is_later)
        for name, labels in model.groups.items()
    ]
    columns.append(_column([own["term"] for own in terms], term))
    dropped = ~np.isfinite(of_rows("estimate"))
    for field in coefficient_fields(table.columns):
        cells, places = _rounded(of_rows(field), rounding_of(field), digits)
        columns.append(_column(cells, places, dropped, DROPPED if field == "estimate" else ""))
    share = "pseudo_r_squared" if "family" in first else "r_squared"
    for name in filter(first.__contains__, ("nobs", share, "cv_rmse")):
        title, rounding = caption(name)
        cells, places = _rounded(model.figures[name], rounding, digits)
        header.append(title)
        columns.append(_column(cells, places[group], is_later))
    return Grid(header, ByColumn(columns), len(model.groups) + 1)


def _column(
    cells: Sequence[Cell], places: Ints, hidden: Bools | None = None, instead: str = ""
) -> GridColumn:
    """With only the cells that some row shows."""
    shown = places if hidden is None else np.where(hidden, len(cells), places)
    used = np.bincount(shown, minlength=len(cells) + 1) > 0
    kept = [cell for cell, is_used in zip([*cells, instead], used.tolist(), strict=True) if is_used]
    return GridColumn(kept, (np.cumsum(used, dtype=np.int32) - np.int32(1))[shown].data)


def _rounded(values: Floats, rounding: Rounding, digits: int) -> tuple[list[Cell], Ints]:
    """Some cells, and each value's place among them.

    Rounding keeps the order, so if the ends of a sorted run look alike, all between them do.
    numpy only guesses at such runs.
    """
    distinct, position = np.unique(values, return_inverse=True)
    is_fixed = isinstance(digits, Decimals)
    guess = np.round(distinct, digits) if is_fixed else round_significant(distinct, digits)
    numbers = listed_numbers(distinct)
    cells, sizes = list[Cell](), list[int]()
    for start, end in pairwise([*run_starts(guess).tolist(), len(numbers)]):
        cell = rounding(numbers[start], digits)
        if end - start == 1 or cell == rounding(numbers[end - 1], digits):
            cells.append(cell)
            sizes.append(end - start)
        else:
            cells += (rounding(own, digits) for own in numbers[start:end])
            sizes += [1] * (end - start)
    return cells, np.repeat(np.arange(len(cells)), sizes)[position]


def _other_baselines(model: Results, first: Record) -> Iterator[Paragraph]:
    table, example = model.tables["baselines"], int(model.failed.argmin())
    levels = np.where(table.present, np.asarray(table.columns["level"]), "")
    lean = model._replace(
        figures={}, tables={"baselines": table}, notes=(), explain=None, hidden=()
    )
    for group in np.flatnonzero((levels != levels[example]).any(axis=1) & ~model.failed).tolist():
        record = presented(lean.record(group) | {"coefficients": []}, model)
        if record["baselines"] != first["baselines"]:
            text = f"For {group_label(record['group'])}: {baselines(record['baselines'])}"
            yield Paragraph(text, "aside", joined=True)


def _failures(model: Results) -> Iterator[Paragraph]:
    for number, group in enumerate(np.flatnonzero(model.failed).tolist()):
        text = f"{group_label(model.labels.group(model.group(group)))}: {model.error(group)}"
        yield Paragraph(text, "bad", "Not fitted:", joined=number > 0)
