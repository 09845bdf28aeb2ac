"""Several formulas in one table, as papers print them."""

from collections.abc import Sequence

from regcli.records import Record
from regcli.render.document import Document, Grid, Paragraph
from regcli.render.summary import baselines, sample_text, standard_errors
from regcli.words.numbers import number, share

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))


def side_by_side(records: Sequence[Record], digits: int) -> Document:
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
    legend = f"In parentheses: {standard_errors(first)}{sample_text(first)}."
    legend += " In brackets: standardised." * any(
        "standardized" in r for r in first["coefficients"]
    )
    legend += "".join(f" {stars}\u00a0p\u00a0<\u00a0{limit}" for limit, stars in _STARS[::-1])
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
