"""A report as a document: one summary, formulas side by side, or a table of groups."""

from collections.abc import Sequence

from regcli.render.documents.document import Document, Grid, Heading, Paragraph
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


def report_document(report: Report, digits: int, notes: bool = True) -> Document:
    """Without `notes`, the caller shows them elsewhere."""
    if report.is_single:
        return summary(report.models[0].record() | ({} if notes else {"notes": []}), digits)
    from regcli.render.documents.groups import groups_table
    from regcli.render.documents.side_by_side import side_by_side

    if report.models[0].groups:
        document = [block for model in report.models for block in groups_table(model, digits)]
        brief = [note for model in report.models for note in model.brief_notes()]
    else:
        records = list(report.records())
        document, brief = side_by_side(records, report.models, digits), _numbered_notes(records)
    document += _comparisons(report, digits)
    document += note_paragraphs(brief) if notes else []
    has_more = any(SECTION_KEYS.intersection(model.tables) for model in report.models)
    for position, record in enumerate(report.records() if has_more else ()):
        name = _number_of(position % len(report.models), report)
        document += analysis_sections(
            record, digits, f"{name} {group_label(record.get('group', {}))}".strip()
        )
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
