"""The parts of a report that options ask for: tests, marginal effects, diagnostics and so on."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from regcli.glossary import BOOLEANS
from regcli.models.traits import outcome_name, traits_of, weights_in_averages
from regcli.report.captions import (
    NOT_IDENTIFIED,
    inference_cells,
    inference_header,
    interval_header,
)
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.results import Record
from regcli.rounding import Cell, Decimals, format_count, format_short, p_equals, rounded, rounded_p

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
    return (
        f"the mean of {record['response']}"
        if traits_of(record).has_link
        else str(record["response"])
    )


def _at(row: Record) -> list[Cell]:
    return [own if isinstance(own, str) else format_short(own, 12) for own in row["at"].values()]


def _asides(rows: Sequence[Record], *remarks: str) -> Document:
    if any(row["estimate"] is None for row in rows):
        why = "it needs a collinear term, a level without rows, or a term that is undefined there"
        remarks = (*remarks, f"Not identified: {why}.")
    text = " ".join(filter(None, remarks))
    return [Paragraph(text, "aside", joined=True)] if text else []


TABLES = {"estimates": estimates, "means": means, "pairs": pairs, "slopes": slopes}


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
    df = format_count(row["df"], marks=False)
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
    df = format_count(record["df_resid"], marks=False)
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
            [row["term"], format_count(row["df"], marks=False), rounded(row["gvif"], digits)]
            for row in record["vif"]
        ]
        document.append(Grid(["Term", "df", "Generalised VIF"], rows))
    influential = rows_grid(record["influential"][:_SHOWN_INFLUENTIAL], digits)
    return [*document, Heading("Most influential rows"), influential]


def _explanation(record: Record, digits: int) -> Document:
    return list(map(Paragraph, record["explanation"]))


def _answers(table: str, record: Record, digits: int) -> Document:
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
