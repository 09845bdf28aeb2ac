"""One model's summary for people: what matters first, and a simple fit within one screen."""

from collections.abc import Container, Mapping, Sequence
from functools import partial

from regcli.errors import join_words, pluralize
from regcli.glossary import INTERCEPT
from regcli.inference.units import place_in
from regcli.linalg.collinearity import equation
from regcli.models.traits import outcome_name, traits_of
from regcli.report.captions import INFERENCE, figure_panels, inference_cells, inference_header
from regcli.report.document import Document, Grid, Heading, Paragraph
from regcli.report.sections import analysis_sections, instrument_tests, note_paragraphs
from regcli.results import Labels, Record, Results
from regcli.rounding import Cell, format_number, rounded, rounded_share
from regcli.vcov.choices import covariance_of

# The tables that name something, and the field that does.
_NAMING = {
    **dict.fromkeys(("variables", "effects", "clusters"), "name"),
    **dict.fromkeys(("anova", "vif", "first_stage"), "term"),
    "slopes": "column",
}

_LONGEST_EQUATION = 8
DROPPED = "dropped"


def presented(record: Record, results: Results) -> Record:
    """Notes and verdicts keep the input's own names, since they point to it."""
    say, record = results.labels, dict(record)
    if "group" in record:
        record["group"] = say.group(record["group"])
    if "error" in record:
        return record
    record["coefficients"] = results.for_people(record["coefficients"])
    if results.shown is not None:
        record["not_shown"] = list(map(say, results.not_shown))
        factors = results.shown_factors
        record["baselines"] = [row for row in record["baselines"] if row["factor"] in factors]
    return _labelled(record, say) if say.names else record


def _labelled(record: Record, say: Labels) -> Record:
    record["response"] = say(record["response"])
    record["baselines"] = [
        {"factor": say(row["factor"]), "level": say.level(row["factor"], row["level"])}
        for row in record["baselines"]
    ]
    if "pairs" in record:
        factor = [*record["means"][0]["at"]][-1]
        record["pairs"] = [
            row | {side: say.level(factor, row[side]) for side in ("level", "versus")}
            for row in record["pairs"]
        ]
    if "slopes" in record:
        record["slopes"] = [_with_labelled_levels(row, say) for row in record["slopes"]]
    for table, field in _NAMING.items():
        if table in record:
            record[table] = [row | {field: say(row[field])} for row in record[table]]
    for table in record.keys() & {"means", "pairs", "slopes"}:
        record[table] = [row | {"at": say.group(row["at"])} for row in record[table]]
    for key in record.keys() & {"instruments", "offsets"}:
        record[key] = list(map(say, record[key]))
    if "units" in record:
        record["units"] = {say(name): unit for name, unit in record["units"].items()}
    return record | {key: say(record[key]) for key in record.keys() & {"time", "panel"}}


def _with_labelled_levels(slope: Record, say: Labels) -> Record:
    if slope.get("level") is None:
        return slope
    return slope | {side: say.level(slope["column"], slope[side]) for side in ("level", "versus")}


def summary(record: Record, digits: int, title: str | None = None) -> Document:
    """Of a record that is `presented`."""
    document: Document = [
        *heading(record, title),
        Paragraph(_overview(record), "aside", joined=True),
    ]
    if "not_shown" not in record and (fitted := _equation(record, digits)):
        document.append(Paragraph(fitted, "equation"))
    if record["coefficients"]:
        rows = [_coefficient_cells(row, digits) for row in record["coefficients"]]
        document.append(Grid(["Term", *coefficient_header(record)], rows))
    document += below_coefficients(record)
    if traits_of(record).is_instrumented:
        document += instrument_tests(record, digits)
    document.append(figure_panels(record, digits))
    if record["covariance_xy"] is not None:
        document += _pair(record, digits)
    return document + note_paragraphs(record["notes"]) + analysis_sections(record, digits)


def heading(record: Record, title: str | None) -> Document:
    formula = [Paragraph(record["formula"], joined=True)] if title else []
    return [Heading(title or record["formula"], main=True), *formula]


def below_coefficients(record: Record) -> Document:
    lines = [
        record.get("not_shown") and f"Not shown: {join_words(record['not_shown'], 12)}",
        record["baselines"] and baselines(record["baselines"]),
        record.get("units") and units_text(record["units"]),
    ]
    return [Paragraph(line, "aside", joined=True) for line in lines if line]


def sample_text(record: Record) -> str:
    parts = (
        ("; where {}", "where"),
        ("; weighted by {}", "weights"),
        ("; in the order of {}", "time"),
        (" (steps of {})", "period"),
        (" within {}", "panel"),
    )
    return "".join(text.format(record[name]) for text, name in parts if name in record)


def method(record: Record) -> str:
    """Return the words that open the overview with the estimator. Least squares needs none."""
    title = traits_of(record).title
    if "modelled_level" in record:
        return f"{title} of {outcome_name(record)}; "
    return f"{title}; " if title else ""


def standard_errors(record: Record, counts: bool = True) -> str:
    """Describe a fit's standard errors. Without `counts`, the words hold for every group."""
    return covariance_of(record).label(record, counts)


def baselines(rows: Sequence[Record]) -> str:
    named = ", ".join(f"{row['factor']} = {row['level']}" for row in rows)
    return f"Baselines: {named}" if len(rows) > 1 else f"Baseline: {named}"


def units_text(units: Mapping[str, str]) -> str:
    return "Units: " + "; ".join(f"{name} in {unit}" for name, unit in units.items())


def coefficient_header(record: Record) -> list[str]:
    header = inference_header(record)
    if ratio := traits_of(record).ratio:
        header.insert(-2, ratio.title)
    standardized = any("standardized" in row for row in record["coefficients"][:1])
    return [*header, "Standardised"] if standardized else header


def coefficient_fields(known: Container[str]) -> list[str]:
    """With a ratio, the interval is the ratio's."""
    fields = list(INFERENCE)
    if "ratio" in known:
        fields[-2:] = ["ratio", "ratio_low", "ratio_high"]
    return [*fields, "standardized"] if "standardized" in known else fields


def _coefficient_cells(row: Record, digits: int) -> list[Cell]:
    return [row["term"], *inference_cells(row, digits, coefficient_fields(row), DROPPED)]


def _overview(record: Record) -> str:
    rows = pluralize(record["nobs"], "row")
    if record["rows_dropped"]:
        rows = f"{record['nobs']:,} of {record['rows_read']:,} rows"
    parts = [method(record) + rows + sample_text(record)]
    if "effects" in record:
        effects = [f"{row['name']} ({row['levels']:,})" for row in record["effects"]]
        parts.append(f"fixed effects of {join_words(effects)}")
    return "; ".join([*parts, standard_errors(record)])


def _equation(record: Record, digits: int) -> str | None:
    """No-break spaces keep each term on one line."""
    rows = [row for row in record["coefficients"] if row["estimate"] is not None]
    if not rows:
        return None
    terms = [(row["estimate"], "" if row["name"] == INTERCEPT else row["term"]) for row in rows]
    shown = terms[: _LONGEST_EQUATION // 2] if len(terms) > _LONGEST_EQUATION else terms
    text = equation(shown, partial(format_number, digits=digits), "\u00a0×\u00a0")
    if len(shown) < len(terms):
        text += f" + … ({len(terms) - len(shown):,} more)"
    text += "".join(f" + {offset}" for offset in record.get("offsets", []))
    if "effects" in record:
        text += " + fixed\u00a0effects"
    left = traits_of(record).equation_side.format(outcome_name(record))
    return f"{left} = " + text.replace(" + ", " +\u00a0").replace(" - ", " -\u00a0")


def _pair(record: Record, digits: int) -> Document:
    """Textbooks divide by n - 1 or by n, so both are given where they can be told apart."""
    rows, n = record["variables"], record["nobs"]
    parts = [
        f"{row['name']}: mean {place_in(row['mean'], row['unit'], digits)}, "
        f"SD {rounded(row['sd'], digits)}"
        for row in rows
    ]
    parts.append(f"ρ = {rounded_share(record['correlation'], digits)}")
    by_n = [*(row["sd_population"] for row in rows), record["covariance_xy"]]
    usual = [*(row["sd"] for row in rows), record["covariance_xy"] * n / (n - 1)]
    by_n, usual = ([format_number(value, digits) for value in own] for own in (by_n, usual))
    divisor = f"SDs and covariance ({usual[-1]}) divide by n - 1"
    divisor += f"; by n: {', '.join(by_n)}" if by_n != usual else ""
    figures = "   ".join(part.replace(" ", "\u00a0") for part in parts)
    return [Paragraph(figures), Paragraph(divisor, "aside", joined=True)]
