"""The parts of a report that options ask for: tests, ANOVA, diagnostics and the explanation."""

from collections.abc import Sequence
from typing import Any

from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.results.glossary import BOOLEANS
from regcli.results.records import Record
from regcli.words.numbers import number, p_value

_ROW_TITLES = {
    "file": "File",
    "line": "Line",
    "observed": "Observed",
    "fitted": "Fitted",
    "residual": "Residual",
    "std_residual": "Std.",
    "student_residual": "Student.",
    "leverage": "Leverage",
    "cooks_distance": "Cook's D",
    "conf_low": "Mean low",
    "conf_high": "Mean high",
    "pred_low": "Row low",
    "pred_high": "Row high",
    "extrapolated": "Extrapolated",
}
_DIAGNOSTIC_FIGURES = {
    "heteroscedastic": "breusch_pagan",
    "nonlinear": "reset",
    "autocorrelated": "breusch_godfrey",
}
_SHOWN_INFLUENTIAL = 5


def note_paragraphs(notes: Sequence[Record]) -> Document:
    return [
        Paragraph(note["message"], "note", "Note:", joined=n > 0) for n, note in enumerate(notes)
    ]


def analysis_sections(record: Record, digits: int, of: str = "") -> Document:
    """`of` names the model, where a report has several."""
    document: Document = []
    if record.get("tests"):
        rows = [[row["hypothesis"], *f_test_cells(row, digits)] for row in record["tests"]]
        document += [Heading("Tests", of), Grid(["Hypothesis", "df", "F", "p"], rows)]
        document += [
            Paragraph(_conditional(row), "aside", joined=True)
            for row in record["tests"]
            if row["when"]
        ]
    if "anova" in record:
        document += [Heading("Analysis of variance, type II", of), _anova(record, digits)]
    if "diagnostics" in record:
        document += [Heading("Diagnostics", of), *_diagnostics(record, digits)]
    if "explanation" in record:
        document += [Heading("In plain words", of), *map(Paragraph, record["explanation"])]
    return document


def f_test_cells(row: Record, digits: int) -> list[str]:
    return [str(row["df"]), number(row["f_statistic"], digits), p_value(row["p_value"], digits)]


def row_title(name: str) -> str:
    base, _, model = name.rpartition("_")
    return f"{_ROW_TITLES[base]} ({model})" if model.isdigit() else _ROW_TITLES[name]


def row_digits(name: str, digits: int) -> int:
    """On the response's scale it takes more digits to see rows differ."""
    return digits + name.startswith(("observed", "fitted", "conf_", "pred_"))


def rows_grid(rows: Sequence[Record], digits: int) -> Grid:
    def cell(name: str, value: Any) -> str:
        if value is None or name in ("file", "line"):
            return str(value or "")
        if name in BOOLEANS:
            return "yes" if value else "no"
        return number(value, row_digits(name, digits))

    names = list(rows[0])
    cells = [[cell(name, value) for name, value in row.items()] for row in rows]
    return Grid(list(map(row_title, names)), cells, names.index("line") + 1)


def _conditional(test: Record) -> str:
    return (
        f"The test of {test['hypothesis']} holds only when {test['when']}, because of the "
        "interaction. --anova tests each term at all values of the others."
    )


def _anova(record: Record, digits: int) -> Grid:
    rows = []
    for row in record["anova"]:
        df, *test = f_test_cells(row, digits)
        rows.append([row["term"], df, number(row["sum_sq"], digits), *test])
    rows.append(["Residuals", str(record["df_resid"]), number(record["rss"], digits), "", ""])
    return Grid(["Term", "df", "Sum of squares", "F", "p"], rows, rules=[len(rows) - 1])


def _diagnostics(record: Record, digits: int) -> Document:
    document: Document = []
    for position, row in enumerate(record["diagnostics"]):
        name, figures = _DIAGNOSTIC_FIGURES.get(row["code"]), ""
        if name and record[name] is not None:
            p = p_value(record[f"{name}_p_value"], digits, equals=True)
            figures = f" {number(record[name], digits)}, p {p}"
        text = " ".join(filter(None, [f"{row['check']}{figures}.", row["verdict"], row["advice"]]))
        role, label = ("bad", "LOOK") if row["flagged"] else ("good", "ok  ")
        if not row["tested"]:
            role, label = "note", "n/a "
        document.append(Paragraph(text, role, label, joined=position > 0))
    if len(record["vif"]) > 1:
        rows = [[row["term"], str(row["df"]), number(row["gvif"], digits)] for row in record["vif"]]
        document.append(Grid(["Term", "df", "Generalised VIF"], rows))
    influential = rows_grid(record["influential"][:_SHOWN_INFLUENTIAL], digits)
    return [*document, Heading("Most influential rows"), influential]
