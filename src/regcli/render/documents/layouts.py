"""A report as a document: one summary, formulas side by side, or a table of groups."""

from collections.abc import Sequence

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
from regcli.results.records import Record, Report, group_label

_NOTABLE = 10
_FOR_PAPERS = ("latex", "html", "docx")


def report_document(report: Report, digits: int, style: TableStyle, form: str) -> Document:
    """Notes are in it only for a terminal. For a paper, a side-by-side table stands alone."""
    first, has_notes = report.models[0], form == "table"
    if report.is_single and not style.asks_for_columns:
        record = presented(first.record(), first)
        return summary(record if has_notes else record | {"notes": []}, digits, style.title)
    if first.groups and not style.asks_for_columns:
        document = _of_groups(report, digits, style.title)
    else:
        document = _in_columns(report, digits, style, alone=form in _FOR_PAPERS)
    if has_notes and first.groups:
        document += note_paragraphs(
            [note for model in report.models for note in model.brief_notes()]
        )
    elif has_notes:
        document += note_paragraphs(_numbered_notes(list(report.records())))
    return document + _sections(report, digits)


def _of_groups(report: Report, digits: int, title: str | None) -> Document:
    from regcli.render.documents.groups import groups_table

    tables = (groups_table(model, digits, title) for model in report.models)
    return [block for table in tables for block in table] + _comparisons(report, digits)


def _in_columns(report: Report, digits: int, style: TableStyle, alone: bool) -> Document:
    from regcli.render.documents.side_by_side import side_by_side

    table = side_by_side(report, digits, style)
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


def _numbered_notes(records: Sequence[Record]) -> list[Record]:
    """A note that all models share is shown once."""
    models: dict[str, list[str]] = {}
    for position, record in enumerate(records, 1):
        for note in record["notes"]:
            models.setdefault(note["message"], []).append(f"({position}) ")
    return [
        {"message": text if len(own) == len(records) else "".join(own) + text}
        for text, own in models.items()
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
