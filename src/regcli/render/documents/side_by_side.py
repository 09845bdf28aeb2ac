"""Several formulas in one table, as papers print them."""

from collections.abc import Sequence

from regcli.errors import listed
from regcli.render.documents.document import Document, Grid, Paragraph
from regcli.render.documents.summary import baselines, sample_text, standard_errors, units_text
from regcli.results.records import Record, Results
from regcli.words.numbers import Cell, Figure, count, rounded, rounded_share

_STARS = ((0.001, "***"), (0.01, "**"), (0.05, "*"))


def side_by_side(records: Sequence[Record], models: Sequence[Results], digits: int) -> Document:
    document: Document = [
        Paragraph(record["formula"], "title", f"({n})", joined=n > 1)
        for n, record in enumerate(records, 1)
    ]
    by_term = [{row["term"]: row for row in record["coefficients"]} for record in records]
    rows: list[list[Cell]] = []
    for term in dict.fromkeys(term for own in by_term for term in own):
        starred = [_starred(own.get(term), digits) for own in by_term]
        rows += [
            [term if not n else "", *line]
            for n, line in enumerate(zip(*starred, strict=True))
            if any(line)
        ]
    rule, one_response = len(rows), len({record["response"] for record in records}) == 1
    rows += _effect_rows(records, models)
    rows.append(["n", *(count(record["nobs"]) for record in records)])
    for label, name, spell in (
        ("R²", "r_squared", rounded_share),
        ("Adjusted R²", "adj_r_squared", rounded_share),
        ("Within R²", "within_r_squared", rounded_share),
        ("Residual SD σ", "sigma", rounded),
        ("Pseudo-R²", "pseudo_r_squared", rounded_share),
        ("Deviance", "deviance", rounded),
        ("Left-out RMSE", "cv_rmse", rounded),
        ("Left-out R²", "cv_r_squared", rounded_share),
        ("AIC", "aic", rounded),
        ("BIC", "bic", rounded),
    ):
        comparable = one_response or name not in ("aic", "bic")
        if comparable and any(record.get(name) is not None for record in records):
            cells = ("" if r.get(name) is None else spell(r[name], digits) for r in records)
            rows.append([label, *cells])
    rows += _first_stage_rows(records, digits)
    header = ["", *(f"({n}) {record['response']}" for n, record in enumerate(records, 1))]
    first = records[0]
    legend = f"{first['family'].capitalize()} coefficients. " if "family" in first else ""
    legend += f"In parentheses: {standard_errors(first)}{sample_text(first)}."
    if any("standardized" in row for row in first["coefficients"]):
        legend += " In brackets: standardised."
    legend += "".join(f" {stars}\u00a0p\u00a0<\u00a0{limit}" for limit, stars in _STARS[::-1])
    document += [Grid(header, rows, rules=[rule]), Paragraph(legend, "aside", joined=True)]
    if footnote := _on_rows(records):
        document.append(Paragraph(footnote, "aside", joined=True))
    known = list(
        {tuple(row.values()): row for record in records for row in record["baselines"]}.values()
    )
    units = {name: unit for record in records for name, unit in record.get("units", {}).items()}
    below = [baselines(known) if known else "", units_text(units) if units else ""]
    return document + [Paragraph(text, "aside", joined=True) for text in below if text]


def _first_stage_rows(records: Sequence[Record], digits: int) -> list[list[Cell]]:
    each = [{row["term"]: row["f_statistic"] for row in r.get("first_stage", [])} for r in records]
    return [
        [
            f"First-stage F of {term}",
            *(rounded(own[term], digits) if term in own else "" for own in each),
        ]
        for term in dict.fromkeys(term for own in each for term in own)
    ]


def _effect_rows(records: Sequence[Record], models: Sequence[Results]) -> list[list[Cell]]:
    """Dummies are effects too, and the effects of firm:year hold those of year."""
    absorbed: dict[frozenset[str], str] = {}
    for record, model in zip(records, models, strict=True):
        for effect, columns in zip(record.get("effects", []), model.factors, strict=False):
            absorbed.setdefault(columns, effect["name"])

    def has(model: Results, columns: frozenset[str]) -> str:
        return "yes" if any(columns <= own for own in model.factors) else "no"

    return [
        [f"{name} effects", *(has(model, columns) for model in models)]
        for columns, name in absorbed.items()
    ]


def _on_rows(records: Sequence[Record]) -> str:
    """Which columns share their rows, where that is not plain to see."""
    numbers: dict[str, list[str]] = {}
    for position, record in enumerate(records, 1):
        numbers.setdefault(record["response"], []).append(f"({position})")
    sentences = [
        f"{listed(own, len(own))} use only the rows that {'both' if len(own) == 2 else 'all'} can."
        for response, own in numbers.items()
        if any(r["response"] == response and _has_common_rows(r) for r in records)
    ]
    if len(numbers) > 1:
        sentences.append("Each response has its own rows. AIC and BIC do not compare across them.")
    return " ".join(sentences)


def _has_common_rows(record: Record) -> bool:
    return any(note["code"] == "common-rows" for note in record["notes"])


def _starred(row: Record | None, digits: int) -> tuple[Cell, Cell, Cell]:
    """The estimate, its standard error, and any standardised estimate."""
    if row is None or row["estimate"] is None:
        return "" if row is None else "dropped", "", ""
    p, standardized = row["p_value"], row.get("standardized")
    stars = next((stars for limit, stars in _STARS if p is not None and p < limit), "")
    return (
        _marked(rounded(row["estimate"], digits), stars=stars),
        _marked(rounded(row["std_error"], digits), brackets=("(", ")")),
        "" if standardized is None else _marked(rounded(standardized, digits), brackets=("[", "]")),
    )


def _marked(cell: Cell, stars: str = "", brackets: tuple[str, str] = ("", "")) -> Cell:
    if isinstance(cell, Figure):
        return cell._replace(stars=stars, brackets=brackets)
    return cell.join(brackets)
