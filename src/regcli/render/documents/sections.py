"""The parts of a report that options ask for: tests, ANOVA, diagnostics and the explanation."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from regcli.render.documents.document import Document, Grid, Heading, Paragraph
from regcli.results.glossary import BOOLEANS
from regcli.results.records import Record
from regcli.words.numbers import Cell, Decimals, count, p_equals, rounded, rounded_p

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
    "original": "Original",
    "original_low": "Original low",
    "original_high": "Original high",
    "solved": "Solved",
    "solved_low": "Low",
    "solved_high": "High",
    "solutions": "Solutions",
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
    return [
        block
        for key, (title, blocks) in _SECTIONS.items()
        if key in record
        for block in (Heading(title, of), *blocks(record, digits))
    ]


def f_test_cells(row: Record, digits: int) -> list[Cell]:
    df = count(row["df"], marks=False)
    statistic = row.get("chi_squared", row["f_statistic"])
    return [df, rounded(statistic, digits), rounded_p(row["p_value"], digits)]


def f_test_header(rows: Sequence[Record]) -> list[str]:
    return ["df", "χ²" if any("chi_squared" in row for row in rows) else "F", "p"]


def instrument_tests(record: Record, digits: int) -> Document:
    rows = [
        [f"First stage of {r['term']}, F", *f_test_cells(r, digits)[1:]]
        for r in record["first_stage"]
    ]
    for row in record["first_stage"]:
        if "conditional_f" in row:
            statistic = rounded(row["conditional_f"], digits)
            p_value = rounded_p(row["conditional_p_value"], digits)
            rows.append([f"Conditional F of {row['term']}", statistic, p_value])
    for label, name in (("Wu–Hausman, F", "wu_hausman"), ("Sargan, χ²", "sargan")):
        if record[name] is not None:
            p_value = rounded_p(record[f"{name}_p_value"], digits)
            rows.append([label, rounded(record[name], digits), p_value])
    return [Grid(["Test of the instruments", "Statistic", "p"], rows)]


def row_title(name: str) -> str:
    base, _, model = name.rpartition("_")
    return f"{_ROW_TITLES[base]} ({model})" if model.isdigit() else _ROW_TITLES[name]


def row_digits(name: str, digits: int) -> int:
    """On the response's scale it takes more digits to see rows differ."""
    on_its_scale = name.startswith(("observed", "fitted", "conf_", "pred_", "original", "solved"))
    return digits + 1 if on_its_scale and not isinstance(digits, Decimals) else digits


def rows_grid(rows: Sequence[Record], digits: int) -> Grid:
    def cell(name: str, value: Any) -> Cell:
        if value is None or name in ("file", "line"):
            return str(value or "")
        if name == "solutions":
            return str(int(value))
        if name in BOOLEANS:
            return "yes" if value else "no"
        return rounded(value, row_digits(name, digits))

    names = list(rows[0])
    cells = [[cell(name, value) for name, value in row.items()] for row in rows]
    return Grid(list(map(row_title, names)), cells, names.index("line") + 1)


def _tests(record: Record, digits: int) -> Document:
    rows = [[row["hypothesis"], *f_test_cells(row, digits)] for row in record["tests"]]
    conditions = [
        f"The test of {row['hypothesis']} holds only when {row['when']}, because of the "
        "interaction. --anova tests each term at all values of the others."
        for row in record["tests"]
        if row["when"]
    ]
    below = [Paragraph(text, "aside", joined=True) for text in conditions]
    return [Grid(["Hypothesis", *f_test_header(record["tests"])], rows), *below]


def _anova(record: Record, digits: int) -> Document:
    rows: list[list[Cell]] = []
    if record["ess"] is None:  # only least squares has sums of squares that add up
        rows = [[row["term"], *f_test_cells(row, digits)] for row in record["anova"]]
        remark = Paragraph("Each is Wald's test.", "aside", joined=True)
        return [Grid(["Term", *f_test_header(record["anova"])], rows), remark]
    for row in record["anova"]:
        df, *test = f_test_cells(row, digits)
        rows.append([row["term"], df, rounded(row["sum_sq"], digits), *test])
    df = count(record["df_resid"], marks=False)
    rows.append(["Residuals", df, rounded(record["rss"], digits), "", ""])
    return [Grid(["Term", "df", "Sum of squares", "F", "p"], rows, rules=[len(rows) - 1])]


def _diagnostics(record: Record, digits: int) -> Document:
    document: Document = []
    for position, row in enumerate(record["diagnostics"]):
        name, figures = _DIAGNOSTIC_FIGURES.get(row["code"]), ""
        if name and record[name] is not None:
            p = p_equals(record[f"{name}_p_value"], digits)
            figures = f" {rounded(record[name], digits)}, {p}"
        text = " ".join(filter(None, [f"{row['check']}{figures}.", row["verdict"], row["advice"]]))
        role, label = ("bad", "LOOK") if row["flagged"] else ("good", "ok  ")
        if not row["tested"]:
            role, label = "note", "n/a "
        document.append(Paragraph(text, role, label, joined=position > 0))
    if len(record["vif"]) > 1:
        rows = [
            [row["term"], count(row["df"], marks=False), rounded(row["gvif"], digits)]
            for row in record["vif"]
        ]
        document.append(Grid(["Term", "df", "Generalised VIF"], rows))
    influential = rows_grid(record["influential"][:_SHOWN_INFLUENTIAL], digits)
    return [*document, Heading("Most influential rows"), influential]


def _explanation(record: Record, digits: int) -> Document:
    return list(map(Paragraph, record["explanation"]))


def _answers(table: str, record: Record, digits: int) -> Document:
    from regcli.render.documents.answers import TABLES

    return TABLES[table](record, digits)


# By the key of the results that each one shows.
_SECTIONS: dict[str, tuple[str, Callable[[Record, int], Document]]] = {
    "tests": ("Tests", _tests),
    "estimates": ("Estimates", partial(_answers, "estimates")),
    "means": ("Means", partial(_answers, "means")),
    "pairs": ("Pairwise differences", partial(_answers, "pairs")),
    "slopes": ("Slopes", partial(_answers, "slopes")),
    "anova": ("Analysis of variance, type II", _anova),
    "diagnostics": ("Diagnostics", _diagnostics),
    "explanation": ("In plain words", _explanation),
}
SECTION_KEYS = frozenset(_SECTIONS)
