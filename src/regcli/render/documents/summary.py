"""One model's summary: what matters first, and a simple fit within one screen."""

from collections.abc import Sequence
from functools import partial

from regcli.errors import counted, listed
from regcli.render.documents.document import Document, Grid, Heading, Panels, Paragraph
from regcli.render.documents.sections import analysis_sections, note_paragraphs
from regcli.results.records import Record
from regcli.words.collinearity import equation
from regcli.words.numbers import number, p_value, percent, share

_LONGEST_EQUATION = 8


def summary(record: Record, digits: int, title: bool = True) -> Document:
    document: Document = [Heading(record["formula"], main=True)] if title else []
    document.append(Paragraph(overview(record), "aside", joined=title))
    if fitted := _equation(record, digits):
        document.append(Paragraph(fitted, "equation"))
    if record["coefficients"]:
        rows = [[row["term"], *coefficient_cells(row, digits)] for row in record["coefficients"]]
        document.append(Grid(["Term", *coefficient_header(record)], rows))
    if record["baselines"]:
        document.append(Paragraph(baselines(record["baselines"]), "aside", joined=True))
    document.append(_figures(record, digits))
    if record["covariance_xy"] is not None:
        document += _pair(record, digits)
    return document + note_paragraphs(record["notes"]) + analysis_sections(record, digits)


def overview(record: Record) -> str:
    rows = counted(record["nobs"], "row")
    if record["rows_dropped"]:
        rows = f"{record['nobs']:,} of {record['rows_read']:,} rows"
    parts = [rows + sample_text(record)]
    if "effects" in record:
        effects = [f"{row['name']} ({row['levels']:,})" for row in record["effects"]]
        parts.append(f"fixed effects of {listed(effects)}")
    return "; ".join([*parts, standard_errors(record)])


def sample_text(record: Record) -> str:
    parts = (("; where {}", "where"), ("; weighted by {}", "weights"))
    return "".join(text.format(record[name]) for text, name in parts if name in record)


def standard_errors(record: Record, counts: bool = True) -> str:
    kind = record["covariance"]
    if kind == "cluster":
        ways = [row["name"] + f" ({row['count']:,})" * counts for row in record["clusters"]]
        return f"standard errors clustered by {listed(ways)}"
    if kind == "hac":
        return "Newey–West standard errors" + f" with {counted(record['lags'], 'lag')}" * counts
    return (
        "classical standard errors"
        if kind == "classical"
        else f"robust standard errors ({kind.upper()})"
    )


def baselines(rows: Sequence[Record]) -> str:
    named = ", ".join(f"{row['factor']} = {row['level']}" for row in rows)
    return f"Baseline{'s' * (len(rows) > 1)}: {named}"


def coefficient_header(record: Record) -> list[str]:
    level = percent(record["level"], 6)
    standardized = ["Standardised"] * any(
        "standardized" in row for row in record["coefficients"][:1]
    )
    return ["Estimate", "Std. error", "t", "p", f"{level} low", f"{level} high", *standardized]


def coefficient_cells(row: Record, digits: int) -> list[str]:
    extra = [""] * ("standardized" in row)
    if row["estimate"] is None:
        return ["dropped", *[""] * 5, *extra]
    if row.get("standardized") is not None:
        extra = [number(row["standardized"], digits)]
    return [
        *(number(row[name], digits) for name in ("estimate", "std_error", "statistic")),
        p_value(row["p_value"], digits),
        *(number(row[name], digits) for name in ("conf_low", "conf_high")),
        *extra,
    ]


def _equation(record: Record, digits: int) -> str | None:
    rows = [row for row in record["coefficients"] if row["estimate"] is not None]
    if not rows:
        return None
    terms = [(row["estimate"], "" if row["term"] == "Intercept" else row["term"]) for row in rows]
    long = len(terms) > _LONGEST_EQUATION
    shown = terms[: _LONGEST_EQUATION // 2] if long else terms
    text = equation(shown, partial(number, digits=digits), "\u00a0×\u00a0")
    text += f" + … ({len(terms) - _LONGEST_EQUATION // 2:,} more)" * long
    text += " + fixed\u00a0effects" * ("effects" in record)
    return f"{record['response']} = " + text.replace(" + ", " +\u00a0").replace(" - ", " -\u00a0")


def _figures(record: Record, digits: int) -> Panels:
    def figure(name: str) -> str:
        return number(record[name], digits)

    uncentred = "Uncentred " * any(note["code"] == "uncentred" for note in record["notes"])
    df = (
        min(row["count"] for row in record["clusters"]) - 1
        if "clusters" in record
        else record["df_resid"]
    )
    fit = [
        (f"{uncentred}R²", share(record["r_squared"], digits)),
        ("Adjusted R²", share(record["adj_r_squared"], digits)),
    ]
    if "within_r_squared" in record:
        fit.append(("Within R²", share(record["within_r_squared"], digits)))
    fit += [
        ("Residual SD σ", figure("sigma")),
        (f"F({record['df_model']}, {df})", figure("f_statistic")),
        ("p of F", p_value(record["f_p_value"], digits)),
        ("Condition no.", figure("condition_number")),
    ]
    sums = [("Residual SS", "rss"), ("Regression SS", "ess"), ("Total SS", "tss")]
    sums += [("Log-likelihood", "log_likelihood"), ("AIC", "aic"), ("BIC", "bic")]
    shape = [("Skew", figure("skew")), ("Kurtosis", figure("kurtosis"))]
    for label, name in (("Omnibus", "omnibus"), ("Jarque–Bera", "jarque_bera")):
        shape += [
            (label, figure(name)),
            (f"p of {label}", p_value(record[f"{name}_p_value"], digits)),
        ]
    return Panels(
        [
            ("Fit", fit),
            ("Squares, likelihood", [(label, figure(name)) for label, name in sums]),
            ("Residuals", [*shape, ("Durbin–Watson", figure("durbin_watson"))]),
        ]
    )


def _pair(record: Record, digits: int) -> Document:
    def described(row: Record) -> str:
        return f"{row['name']}: mean {number(row['mean'], digits)}, SD {number(row['sd'], digits)}"

    parts = [*map(described, record["variables"]), f"ρ = {share(record['correlation'], digits)}"]
    return [Paragraph("   ".join(part.replace(" ", "\u00a0") for part in parts))]
