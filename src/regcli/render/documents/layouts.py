"""A report as a document: one summary, formulas side by side, or a table of groups."""

from collections.abc import Sequence
from itertools import product

from regcli.options import TableStyle
from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.render.documents.presenting import presented
from regcli.render.documents.sections import (
    SECTION_KEYS,
    analysis_sections,
    f_test_cells,
    f_test_header,
    note_paragraphs,
    rows_grid,
)
from regcli.render.documents.summary import summary
from regcli.results.records import Record, Report, Results, group_label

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
    from regcli.render.documents.groups import groups_table

    tables = (groups_table(model, digits, title) for model in report.models)
    return [block for table in tables for block in table] + _comparisons(report, digits)


def _in_columns(
    report: Report, digits: int, style: TableStyle, alone: bool, warnings: Sequence[str]
) -> Document:
    from regcli.render.documents.side_by_side import side_by_side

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
    if "family" in heading:
        title += ", likelihood ratio" if heading["covariance"] == "classical" else ", Wald"
    for row in comparisons:
        pair, group = f"({row['larger']}) against ({row['smaller']})", row.get("group", {})
        rows.append([f"{pair} {group_label(group)}".strip(), *f_test_cells(row, digits)])
    return [Grid([title, *f_test_header(comparisons)], rows)] if rows else []
