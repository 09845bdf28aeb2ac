"""One model's summary: what matters first, and a simple fit within one screen."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from regcli.errors import counted, listed
from regcli.render.documents.answers import inference_cells, inference_header
from regcli.render.documents.document import Document, Grid, Heading, Panels, Paragraph
from regcli.render.documents.sections import analysis_sections, note_paragraphs
from regcli.results.glossary import INTERCEPT
from regcli.results.records import Record
from regcli.words.collinearity import equation
from regcli.words.numbers import Cell, number, rounded, rounded_p, rounded_share
from regcli.words.units import place_in

_LONGEST_EQUATION = 8
# Each panel's title, and its figures: their keys, labels and rounding. An estimator's own go here.
_PANELS: dict[str, list[tuple[str, str, Callable[[float | None, int], Cell]]]] = {
    "Fit": [
        ("r_squared", "{uncentred}R²", rounded_share),
        ("adj_r_squared", "Adjusted R²", rounded_share),
        ("within_r_squared", "Within R²", rounded_share),
        ("sigma", "Residual SD σ", rounded),
        ("cv_rmse", "Left-out RMSE", rounded),
        ("cv_r_squared", "Left-out R²", rounded_share),
        ("f_statistic", "F({df_model}, {df})", rounded),
        ("f_p_value", "p of F", rounded_p),
        ("condition_number", "Condition no.", rounded),
    ],
    "Squares, likelihood": [
        ("rss", "Residual SS", rounded),
        ("ess", "Regression SS", rounded),
        ("tss", "Total SS", rounded),
        ("log_likelihood", "Log-likelihood", rounded),
        ("aic", "AIC", rounded),
        ("bic", "BIC", rounded),
    ],
    "Residuals": [
        ("skew", "Skew", rounded),
        ("kurtosis", "Kurtosis", rounded),
        ("omnibus", "Omnibus", rounded),
        ("omnibus_p_value", "p of Omnibus", rounded_p),
        ("jarque_bera", "Jarque–Bera", rounded),
        ("jarque_bera_p_value", "p of Jarque–Bera", rounded_p),
        ("durbin_watson", "Durbin–Watson", rounded),
    ],
}


def summary(record: Record, digits: int) -> Document:
    document: Document = [
        Heading(record["formula"], main=True),
        Paragraph(_overview(record), "aside", joined=True),
    ]
    if fitted := _equation(record, digits):
        document.append(Paragraph(fitted, "equation"))
    if record["coefficients"]:
        rows = [[row["term"], *coefficient_cells(row, digits)] for row in record["coefficients"]]
        document.append(Grid(["Term", *coefficient_header(record)], rows))
    if record["baselines"]:
        document.append(Paragraph(baselines(record["baselines"]), "aside", joined=True))
    if "units" in record:
        document.append(Paragraph(units_text(record["units"]), "aside", joined=True))
    document.append(_figures(record, digits))
    if record["covariance_xy"] is not None:
        document.append(_pair(record, digits))
    return document + note_paragraphs(record["notes"]) + analysis_sections(record, digits)


def sample_text(record: Record) -> str:
    parts = (("; where {}", "where"), ("; weighted by {}", "weights"))
    return "".join(text.format(record[name]) for text, name in parts if name in record)


def standard_errors(record: Record, counts: bool = True) -> str:
    """Without `counts`, it holds for every group."""
    kind = record["covariance"]
    if kind == "cluster":
        way = "{name} ({count:,})" if counts else "{name}"
        return (
            f"standard errors clustered by {listed(list(map(way.format_map, record['clusters'])))}"
        )
    if kind == "hac":
        lags = f" with {counted(record['lags'], 'lag')}" if counts else ""
        return f"Newey–West standard errors{lags}"
    if kind == "classical":
        return "classical standard errors"
    return f"robust standard errors ({kind.upper()})"


def baselines(rows: Sequence[Record]) -> str:
    named = ", ".join(f"{row['factor']} = {row['level']}" for row in rows)
    return f"Baselines: {named}" if len(rows) > 1 else f"Baseline: {named}"


def units_text(units: Mapping[str, str]) -> str:
    return "Units: " + "; ".join(f"{name} in {unit}" for name, unit in units.items())


def coefficient_header(record: Record) -> list[str]:
    header = inference_header(record["level"])
    standardized = any("standardized" in row for row in record["coefficients"][:1])
    return [*header, "Standardised"] if standardized else header


def coefficient_cells(row: Record, digits: int) -> list[Cell]:
    cells = inference_cells(row, digits, "dropped")
    if "standardized" in row:
        cells.append("" if row["standardized"] is None else rounded(row["standardized"], digits))
    return cells


def _overview(record: Record) -> str:
    rows = counted(record["nobs"], "row")
    if record["rows_dropped"]:
        rows = f"{record['nobs']:,} of {record['rows_read']:,} rows"
    parts = [rows + sample_text(record)]
    if "effects" in record:
        effects = [f"{row['name']} ({row['levels']:,})" for row in record["effects"]]
        parts.append(f"fixed effects of {listed(effects)}")
    return "; ".join([*parts, standard_errors(record)])


def _equation(record: Record, digits: int) -> str | None:
    """No-break spaces keep each term on one line."""
    rows = [row for row in record["coefficients"] if row["estimate"] is not None]
    if not rows:
        return None
    terms = [(row["estimate"], "" if row["term"] == INTERCEPT else row["term"]) for row in rows]
    shown = terms[: _LONGEST_EQUATION // 2] if len(terms) > _LONGEST_EQUATION else terms
    text = equation(shown, partial(number, digits=digits), "\u00a0×\u00a0")
    if len(shown) < len(terms):
        text += f" + … ({len(terms) - len(shown):,} more)"
    if "effects" in record:
        text += " + fixed\u00a0effects"
    return f"{record['response']} = " + text.replace(" + ", " +\u00a0").replace(" - ", " -\u00a0")


def _figures(record: Record, digits: int) -> Panels:
    is_uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    clusters = [row["count"] for row in record.get("clusters", [])]
    in_labels = {
        "uncentred": "Uncentred " if is_uncentred else "",
        "df_model": record["df_model"],
        "df": min(clusters) - 1 if clusters else record["df_resid"],
    }
    panels = []
    for title, figures in _PANELS.items():
        facts = [
            (label.format_map(in_labels), spell(record[key], digits))
            for key, label, spell in figures
            if key in record
        ]
        panels.append((title, facts))
    return Panels(panels)


def _pair(record: Record, digits: int) -> Paragraph:
    parts = [
        f"{row['name']}: mean {place_in(row['mean'], row['unit'], digits)}, "
        f"SD {rounded(row['sd'], digits)}"
        for row in record["variables"]
    ]
    parts.append(f"ρ = {rounded_share(record['correlation'], digits)}")
    return Paragraph("   ".join(part.replace(" ", "\u00a0") for part in parts))
