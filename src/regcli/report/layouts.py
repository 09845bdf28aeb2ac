"""A report as a document: one summary, formulas side by side, or a table of groups."""

from collections.abc import Iterator, Sequence
from itertools import pairwise, product

import numpy as np

from regcli.errors import pluralize
from regcli.models.traits import traits_of
from regcli.numeric.arrays import Bools, Floats, Ints, listed_numbers, round_significant, run_starts
from regcli.options import TableStyle
from regcli.report.captions import caption, rounding_of
from regcli.report.document import ByColumn, Document, Grid, GridColumn, Heading, Paragraph
from regcli.report.sections import (
    SECTION_KEYS,
    analysis_sections,
    f_test_cells,
    f_test_header,
    note_paragraphs,
    rows_grid,
)
from regcli.report.single_fit import (
    DROPPED,
    baselines,
    below_coefficients,
    coefficient_fields,
    coefficient_header,
    heading,
    method,
    presented,
    sample_text,
    standard_errors,
    summary,
)
from regcli.results import Record, Report, Results, group_label
from regcli.rounding import Cell, Decimals, Rounding
from regcli.vcov.choices import covariance_of

_NOTABLE = 10
_FOR_PAPERS = ("latex", "html", "docx")


def report_document(report: Report, digits: int, style: TableStyle, form: str) -> Document:
    """Lay out a report for people.

    In a terminal it has every note. In any other format it has only the warnings, since the
    command prints the notes on standard error. For a paper, a side-by-side table stands alone.
    """
    in_terminal = form == "table"
    noted = report.models
    if not in_terminal:
        noted = [model.with_warnings_only() for model in report.models]

    first = report.models[0]
    if report.is_single and not style.asks_for_columns:
        record = presented(first.record(), first)
        return summary(record | {"notes": noted[0].brief_notes()}, digits, style.title)

    if first.groups and not style.asks_for_columns:
        document = _of_groups(report, digits, style.title)
        document += note_paragraphs(_notes_on_groups(noted))
    elif in_terminal:
        document = _in_columns(report, digits, style, alone=False, warnings=[])
        notes = _notes_on_groups(noted) if first.groups else _numbered_notes(noted)
        document += note_paragraphs(notes)
    else:
        warnings = [f"Note: {note['message']}" for note in _numbered_notes(noted)]
        document = _in_columns(report, digits, style, form in _FOR_PAPERS, warnings)
    return document + _sections(report, digits)


def _notes_on_groups(models: Sequence[Results]) -> list[Record]:
    return [note for model in models for note in model.brief_notes()]


def _of_groups(report: Report, digits: int, title: str | None) -> Document:
    tables = (groups_table(model, digits, title) for model in report.models)
    return [block for table in tables for block in table] + _comparisons(report, digits)


def _in_columns(
    report: Report, digits: int, style: TableStyle, alone: bool, warnings: Sequence[str]
) -> Document:
    from regcli.report.side_by_side import side_by_side

    table = side_by_side(report, digits, style, warnings)
    if alone:
        return [table]
    formulas = [
        Paragraph(model.heading["formula"], "title", _number_of(n, report), joined=n > 0)
        for n, model in enumerate(report.models)
    ]
    title, table = (
        [Heading(table.title, main=True)] if table.title else [],
        table._replace(title=""),
    )
    if report.models[0].groups:  # the numbers of the columns are not those of the formulas
        return [*title, *(formula._replace(label="") for formula in formulas), table]
    return [*title, *formulas, table, *_comparisons(report, digits)]


def _sections(report: Report, digits: int) -> Document:
    document: Document = []
    has_more = any(SECTION_KEYS.intersection(model.tables) for model in report.models)
    for position, record in enumerate(report.records() if has_more else ()):
        number = position % len(report.models)
        record = presented(record, report.models[number])
        name = f"{_number_of(number, report)} {group_label(record.get('group', {}))}"
        document += analysis_sections(record, digits, name.strip())
    return document


def notable_rows(report: Report, count: int, digits: int) -> Document:
    document: Document = []
    for position, model in enumerate(report.models):
        rows = [row for record in model.records() for row in record.get("influential", [])]
        rows.sort(
            key=lambda row: (
                row["leverage"] != 1,
                -(row["cooks_distance"] or 0),
                -abs(row["residual"]),
            )
        )
        title = f"The {min(len(rows), _NOTABLE)} most influential of {count:,} rows"
        document += [
            Heading(title, _number_of(position, report)),
            rows_grid(rows[:_NOTABLE], digits),
        ]
    return [
        *document,
        Paragraph("For every row, add --format csv or --json, or pipe this output.", "aside"),
    ]


def _numbered_notes(models: Sequence[Results]) -> list[Record]:
    """Return each note once, after the numbers of its table columns unless it holds for all."""
    columns = list(product(range(len(models[0].failed)), models))
    numbers: dict[str, list[str]] = {}
    for number, (group, model) in enumerate(columns, 1):
        for note in model.notes:
            if note.groups[group]:
                numbers.setdefault(note.message(group), []).append(f"({number}) ")
    return [
        {"message": message if len(labels) == len(columns) else "".join(labels) + message}
        for message, labels in numbers.items()
    ]


def _number_of(position: int, report: Report) -> str:
    return f"({position + 1})" if len(report.models) > 1 else ""


def _comparisons(report: Report, digits: int) -> Document:
    rows, comparisons, heading = [], report.comparison_records(), report.models[0].heading
    title = "Nested models"
    if traits_of(heading).has_known_dispersion:
        title += ", Wald" if covariance_of(heading).is_robust else ", likelihood ratio"
    for row in comparisons:
        pair, group = f"({row['larger']}) against ({row['smaller']})", row.get("group", {})
        rows.append([f"{pair} {group_label(group)}".strip(), *f_test_cells(row, digits)])
    return [Grid([title, *f_test_header(comparisons)], rows)] if rows else []


def groups_table(model: Results, digits: int, title: str | None) -> Document:
    first = presented(model.record(int(model.failed.argmin())), model)
    names = ", ".join(first["group"])
    overview = f"{pluralize(len(model.failed), 'group')} by {names}{sample_text(first)}"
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
    column_indices = np.array([term["slot"] for term in terms], np.intp)
    group, term = np.nonzero(table.present[:, column_indices] & ~model.failed[:, None])
    is_later = np.diff(group, prepend=-1) == 0

    def of_rows(field: str) -> Floats:
        return np.asarray(table.columns[field])[group, column_indices[term]]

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
    share = traits_of(first).goodness_of_fit
    for name in filter(first.__contains__, ("nobs", share, "cv_rmse")):
        title, rounding = caption(name)
        cells, places = _rounded(model.statistics[name], rounding, digits)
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
        statistics={}, tables={"baselines": table}, notes=(), explain=None, hidden=()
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
