"""A report as a document: one summary, formulas side by side, or a table of groups."""

from collections.abc import Mapping, Sequence

from regcli.errors import counted
from regcli.records import Record, Report, Sheet, group_label
from regcli.render.document import Document, Grid, Heading, Paragraph
from regcli.render.sections import analysis_sections, f_test_cells, note_paragraphs, rows_grid
from regcli.render.summary import (
    baselines,
    coefficient_cells,
    coefficient_header,
    standard_errors,
    summary,
)
from regcli.words.numbers import number, share

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))
_NOTABLE = 10


def report_document(report: Report, digits: int, notes: bool = True) -> Document:
    """Without `notes`, the caller shows them elsewhere."""
    if report.models[0].groups:  # many groups: leave out the parts that no table of them shows
        slim = [
            model._replace(sheets=_without(model.sheets, "variables", "dropped"))
            for model in report.models
        ]
        report = report._replace(models=slim)
    records = [r if notes else r | {"notes": []} for r in report.records()]
    if report.is_single:
        return summary(records[0], digits)
    if report.models[0].groups:
        document = _groups(report, records, digits)
        brief = [note for model in report.models for note in model.brief_notes()]
    else:
        document = _side_by_side(records, digits)
        brief = _numbered_notes(records)
    document += _comparisons(report.comparison_records(), digits)
    document += note_paragraphs(brief) if notes else []
    for position, record in enumerate(records):
        name = f"({position % len(report.models) + 1})" * (len(report.models) > 1)
        document += analysis_sections(
            record, digits, f"{name} {group_label(record.get('group', {}))}".strip()
        )
    return document


def notable_rows(report: Report, count: int, digits: int) -> Document:
    document: Document = []
    for position, model in enumerate(report.models, 1):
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
            Heading(title, f"({position})" * (len(report.models) > 1)),
            rows_grid(rows[:_NOTABLE], digits),
        ]
    return [
        *document,
        Paragraph("For every row, add --format csv or --json, or pipe this output.", "aside"),
    ]


def _without(sheets: Mapping[str, Sheet], *names: str) -> dict[str, Sheet]:
    return {name: sheet for name, sheet in sheets.items() if name not in names}


def _side_by_side(records: Sequence[Record], digits: int) -> Document:
    document: Document = [
        Paragraph(record["formula"], "title", f"({n})", joined=n > 1)
        for n, record in enumerate(records, 1)
    ]
    by_term = [{row["term"]: row for row in record["coefficients"]} for record in records]
    rows: list[list[str]] = []
    for term in dict.fromkeys(term for own in by_term for term in own):
        cells = [_starred(own.get(term), digits) for own in by_term]
        rows += [
            [term if not n else "", *line]
            for n, line in enumerate(zip(*cells, strict=True))
            if any(line)
        ]
    rule = len(rows)
    effects = [{row["name"] for row in record.get("effects", [])} for record in records]
    for name in dict.fromkeys(
        row["name"] for record in records for row in record.get("effects", [])
    ):
        rows.append([f"{name} effects", *("yes" if name in own else "no" for own in effects)])
    rows.append(["n", *(f"{record['nobs']:,}" for record in records)])
    for label, name, spell in (
        ("R²", "r_squared", share),
        ("Adjusted R²", "adj_r_squared", share),
        ("Within R²", "within_r_squared", share),
        ("Residual SD σ", "sigma", number),
        ("AIC", "aic", number),
        ("BIC", "bic", number),
    ):
        if any(name in record for record in records):
            rows.append([label, *(spell(r[name], digits) if name in r else "" for r in records)])
    header = ["", *(f"({n}) {record['response']}" for n, record in enumerate(records, 1))]
    first = records[0]
    legend = f"In parentheses: {standard_errors(first)}."
    legend += " In brackets: standardised." * any(
        "standardized" in r for r in first["coefficients"]
    )
    legend += "".join(f" {stars}\u00a0p\u00a0<\u00a0{limit}" for limit, stars in _STARS[::-1])
    legend += _sample_text(first)
    document += [Grid(header, rows, rules=[rule]), Paragraph(legend, "aside", joined=True)]
    known = list(
        {tuple(row.values()): row for record in records for row in record["baselines"]}.values()
    )
    return document + ([Paragraph(baselines(known), "aside", joined=True)] if known else [])


def _starred(row: Record | None, digits: int) -> tuple[str, str, str]:
    if row is None or row["estimate"] is None:
        return "dropped" * (row is not None), "", ""
    stars = next(
        (stars for limit, stars in _STARS if row["p_value"] is not None and row["p_value"] < limit),
        "",
    )
    standardized = (
        f"[{number(row['standardized'], digits)}]" if row.get("standardized") is not None else ""
    )
    return (
        number(row["estimate"], digits) + stars,
        f"({number(row['std_error'], digits)})",
        standardized,
    )


def _sample_text(record: Record) -> str:
    parts = (("; rows where {}", "where"), ("; weighted by {}", "weights"))
    return "".join(text.format(record[name]) for text, name in parts if name in record)


def _numbered_notes(records: Sequence[Record]) -> list[Record]:
    """A note that all models share is shown once."""
    models: dict[str, list[str]] = {}
    for position, record in enumerate(records, 1):
        for note in record["notes"]:
            models.setdefault(note["message"], []).append(f"({position}) ")
    return [
        {"message": "".join(own) * (len(own) < len(records)) + text} for text, own in models.items()
    ]


def _groups(report: Report, records: Sequence[Record], digits: int) -> Document:
    names, document = list(report.models[0].groups), Document()
    for position, model in enumerate(report.models):
        own = records[position :: len(report.models)]
        fitted = [record for record in own if "error" not in record]
        rows = []
        for record in fitted:
            front, back = (
                list(record["group"].values()),
                [f"{record['nobs']:,}", share(record["r_squared"], digits)],
            )
            for row in record["coefficients"]:
                rows.append([*front, row["term"], *coefficient_cells(row, digits), *back])
                front, back = [""] * len(front), ["", ""]
        header = [*names, "Term", *coefficient_header(fitted[0]), "n", "R²"]
        overview = f"{counted(len(own), 'group')} by {', '.join(names)}; {standard_errors(fitted[0], False)}"
        document += [Heading(model.heading["formula"], main=True)]
        document += [
            Paragraph(overview + _sample_text(fitted[0]), "aside", joined=True),
            Grid(header, rows, len(names) + 1),
        ]
        usual = fitted[0]["baselines"]
        odd = [
            f"; for {group_label(r['group'])}: {baselines(r['baselines'])}"
            for r in fitted
            if r["baselines"] != usual
        ]
        document += [Paragraph(baselines(usual) + "".join(odd), "aside", joined=True)] * bool(usual)
        failed = [record for record in own if "error" in record]
        document += [
            Paragraph(
                f"{group_label(record['group'])}: {record['error']}",
                "bad",
                "Not fitted:",
                joined=n > 0,
            )
            for n, record in enumerate(failed)
        ]
    return document


def _comparisons(comparisons: Sequence[Record], digits: int) -> Document:
    rows = [
        [
            f"({row['larger']}) against ({row['smaller']}) {group_label(row.get('group', {}))}".strip(),
            *f_test_cells(row, digits),
        ]
        for row in comparisons
    ]
    return [Grid(["Nested models", "df", "F", "p"], rows)] if rows else []
