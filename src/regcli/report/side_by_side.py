"""Fits in the columns of one table, as papers print them: formulas, kinds of error, or groups."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError, join_words
from regcli.models.traits import outcome_name, traits_of
from regcli.options import TableStyle
from regcli.report.captions import caption
from regcli.report.document import Grid, PaperTable
from regcli.report.single_fit import baselines, presented, sample_text, standard_errors, units_text
from regcli.results import Labels, Record, Report, Results
from regcli.rounding import Cell, RoundedNumber, format_number, rounded
from regcli.vcov.choices import covariance_of

_FLAGS = ("0", "1", "FALSE", "TRUE")  # levels that say nothing without their column's name

_USUAL = (
    *("nobs", "r_squared", "adj_r_squared", "within_r_squared", "sigma", "pseudo_r_squared"),
    *("deviance", "cv_rmse", "cv_r_squared", "aic", "bic", "first_stage"),
)


def side_by_side(
    report: Report, digits: int, style: TableStyle, warnings: Sequence[str]
) -> PaperTable:
    """Make a table with a column for each fit. The `warnings` end its footnote."""
    columns = _columns(report)
    records = [column.record for column in columns]
    rows = _coefficient_rows(columns, digits, style.star_levels)
    below = _effect_rows(columns) + method_rows(records)
    labels = report.models[0].labels
    below += figure_rows(records, style.statistics, labels, digits)
    numbers, names = _titles(columns)
    grid = Grid(["", *names], rows + below, rules=[len(rows)] if below else [])
    lines = [*footnote(records, style.star_levels), *warnings]
    return PaperTable(style.title or "", ["", *numbers], grid, lines)


class _Column(NamedTuple):
    record: Record
    results: Results


def _columns(report: Report) -> list[_Column]:
    """Group by group, and within a group formula by formula."""
    count = len(report.models) * len(report.models[0].failed)
    if count > limits.TABLE_COLUMNS and report.models[0].groups:
        raise UsageError(
            f"{count:,} columns are too many side by side; the limit is {limits.TABLE_COLUMNS}",
            hint="Choose groups with --where, or use --format csv.",
        )
    pairs = zip(report.records(), cycle(report.models))
    return [_Column(presented(record, results), results) for record, results in pairs]


def _titles(columns: Sequence[_Column]) -> tuple[list[str], list[str]]:
    """A group is named by its levels, and by its response too if those differ."""
    say = columns[0].results.labels
    responses = [column.results.labels(column.results.heading["response"]) for column in columns]
    groups = [column.record.get("group", {}) for column in columns]
    flags = {name for name in groups[0] if all(group[name] in _FLAGS for group in groups)}
    numbers, names = [f"({n + 1})" for n in range(len(columns))], []
    for numeral, (record, _), response in zip(numbers, columns, responses, strict=True):
        levels = [
            f"{name} = {level}" if name in flags else level
            for name, level in record.get("group", {}).items()
        ]
        parts = [*levels, response] if len(set(responses)) > 1 or not levels else levels
        names.append(say.names.get(numeral, ", ".join(parts)))
    return numbers if len(columns) > 1 else [""], names


def _coefficient_rows(
    columns: Sequence[_Column], digits: int, levels: Sequence[float]
) -> list[list[Cell]]:
    """Terms of one label share a row, unless one fit has both."""
    by_label: list[dict[tuple[str, int], Record]] = []
    places: dict[tuple[str, int], int] = {}
    for record, results in columns:
        by_label.append({})
        seen = Counter[str]()
        for row in record.get("coefficients", []):
            seen[row["term"]] += 1
            key = row["term"], seen[row["term"]]
            by_label[-1][key] = row
            places.setdefault(key, results.shown[row["name"]] if results.shown else 0)
    rows: list[list[Cell]] = []
    for key in sorted(places, key=places.__getitem__):
        lines = zip(*(_starred(own.get(key), digits, levels) for own in by_label), strict=True)
        rows += [["" if n else key[0], *line] for n, line in enumerate(lines) if any(line)]
    return rows


def _effect_rows(columns: Sequence[_Column]) -> list[list[Cell]]:
    """Dummies are effects too, and the effects of firm:year hold those of year."""
    absorbed: dict[frozenset[str], str] = {}
    for record, results in columns:
        for effect, names in zip(record.get("effects", []), results.factors, strict=False):
            absorbed.setdefault(names, effect["name"])

    def has(results: Results, names: frozenset[str]) -> str:
        return "yes" if any(names <= factor for factor in results.factors) else "no"

    return [
        [f"{title} effects", *(has(column.results, names) for column in columns)]
        for names, title in absorbed.items()
    ]


def _starred(row: Record | None, digits: int, levels: Sequence[float]) -> tuple[Cell, Cell, Cell]:
    """The estimate, its standard error, and any standardised estimate."""
    if row is None or row["estimate"] is None:
        return "" if row is None else "dropped", "", ""
    p, standardized = row["p_value"], row.get("standardized")
    stars = "*" * sum(p is not None and p < level for level in levels)
    return (
        _marked(rounded(row["estimate"], digits), stars=stars),
        _marked(rounded(row["std_error"], digits), brackets=("(", ")")),
        "" if standardized is None else _marked(rounded(standardized, digits), brackets=("[", "]")),
    )


def _marked(cell: Cell, stars: str = "", brackets: tuple[str, str] = ("", "")) -> Cell:
    if isinstance(cell, RoundedNumber):
        return cell._replace(stars=stars, brackets=brackets)
    return cell.join(brackets)


def figure_rows(
    records: Sequence[Record], chosen: Sequence[str] | None, say: Labels, digits: int
) -> list[list[Cell]]:
    """Unless they are chosen, those that some fit has, and that compare."""
    rows: list[list[Cell]] = []
    for name in _USUAL if chosen is None else chosen:
        title = say.names.get(name) or caption(name).title
        if name == "first_stage":
            rows += _first_stage_rows(records, digits)
            continue
        cells = [_figure(record, name, digits) for record in records]
        if chosen or (any(cells) and (name not in ("aic", "bic") or _likelihoods_compare(records))):
            rows.append([title, *cells])
    return rows


def method_rows(records: Sequence[Record]) -> list[list[Cell]]:
    """What the footnote cannot say of all columns at once."""
    fitted, rows = _fitted(records), list[list[Cell]]()
    if len(set(map(_estimator, fitted))) > 1:
        rows.append(["Estimator", *map(_estimator, records)])
    if len({record["covariance"] for record in fitted}) > 1:
        rows.append(["Standard errors", *map(_kind_of_errors, records)])
    if len(set(map(standard_errors, fitted))) > 1:
        clusters = [" × ".join(f"{c['count']:,}" for c in r.get("clusters", [])) for r in records]
        lags = [str(record.get("lags", "")) for record in records]
        rows += [
            [title, *own] for title, own in (("Clusters", clusters), ("Lags", lags)) if any(own)
        ]
    return rows


def footnote(records: Sequence[Record], levels: Sequence[float]) -> list[str]:
    """Return the lines below a table. `levels` are the p-values that earn a star."""
    fitted = _fitted(records)
    first, kinds = fitted[0], set(map(standard_errors, fitted))
    errors = standard_errors(first, counts=len(kinds) == 1)
    if len({record["covariance"] for record in fitted}) > 1:
        errors = "standard errors"
    is_alike = len(set(map(_estimator, fitted))) == 1
    legend = f"{_estimator(first)} coefficients. " if is_alike and traits_of(first).has_link else ""
    if "group" in first:
        responses = join_words(list(dict.fromkeys(record["response"] for record in fitted)))
        legend += f"Fits of {responses} by {join_words(list(first['group']))}. "
    legend += f"In parentheses: {errors}{sample_text(first)}."
    if any("standardized" in row for row in first["coefficients"]):
        legend += " In brackets: standardised."
    stars = (f"{'*' * n}\u00a0p\u00a0<\u00a0{level:g}" for n, level in enumerate(levels, 1))
    legend += f" {', '.join(stars)}." if levels else ""
    known = {tuple(row.values()): row for record in fitted for row in record["baselines"]}
    units = {name: unit for record in fitted for name, unit in record.get("units", {}).items()}
    lines = [
        legend,
        _by_column(records, "Modelled", _modelled_level),
        _by_column(records, "Not shown", lambda r: join_words(r.get("not_shown", []), 12)),
        _by_column(records, "Instruments", _instruments),
        _by_column(records, "Offset", lambda r: " + ".join(r.get("offsets", []))),
        _by_column(records, "Not fitted", lambda record: record.get("error", "")),
        _on_rows(records),
        f"{baselines(list(known.values()))}." if known else "",
        f"{units_text(units)}." if units else "",
    ]
    return list(filter(None, lines))


def _fitted(records: Sequence[Record]) -> list[Record]:
    return [record for record in records if "error" not in record]


def _figure(record: Record, name: str, digits: int) -> Cell:
    value = record.get(name)
    if name == "response_mean" and "variables" in record:
        value = record["variables"][0]["mean"]
    return "" if value is None else caption(name).rounding(value, digits)


def _likelihoods_compare(records: Sequence[Record]) -> bool:
    """Only if all have one, of the same values, and all are densities or all probabilities."""
    fitted = _fitted(records)
    kinds = {
        (r["nobs"], format_number(r["variables"][0]["mean"], 10), traits_of(r).has_known_dispersion)
        for r in fitted
    }
    return len(kinds) == 1 and all(record["aic"] is not None for record in fitted)


def _first_stage_rows(records: Sequence[Record], digits: int) -> list[list[Cell]]:
    """Make a row for each F test of the instruments that some fit has."""
    titles = {"f_statistic": "First-stage F", "conditional_f": "Conditional F"}
    rows: dict[str, list[Cell]] = {}
    for key, title in titles.items():
        for position, record in enumerate(records):
            for stage in record.get("first_stage", []):
                if key in stage:
                    cells = rows.setdefault(f"{title} of {stage['term']}", [""] * len(records))
                    cells[position] = rounded(stage[key], digits)
    return [[title, *cells] for title, cells in rows.items()]


def _estimator(record: Record) -> str:
    if "error" in record:
        return ""
    traits = traits_of(record)
    if traits.is_ordinary and "weights" in record:
        return "WLS"
    return traits.abbreviation


def _kind_of_errors(record: Record) -> str:
    if "error" in record:
        return ""
    return covariance_of(record).short_label(record)


def _modelled_level(record: Record) -> str:
    return outcome_name(record) if "modelled_level" in record else ""


def _instruments(record: Record) -> str:
    terms = join_words([row["term"] for row in record.get("first_stage", [])])
    return terms and f"{join_words(record['instruments'])} for {terms}"


def _by_column(records: Sequence[Record], title: str, text_of: Callable[[Record], str]) -> str:
    """Columns that have the same to say are named together, and not at all if all do."""
    numbers: dict[str, list[str]] = {}
    for position, record in enumerate(records, 1):
        numbers.setdefault(text_of(record), []).append(f"({position})")
    parts = [
        text if len(numbers) == 1 else f"{text} in {join_words(own, len(own))}"
        for text, own in numbers.items()
        if text
    ]
    return f"{title}: {'; '.join(parts)}." if parts else ""


def _on_rows(records: Sequence[Record]) -> str:
    """Say whether the columns share their rows, if that is not obvious."""
    if any("group" in record for record in records):
        return ""
    if any(note["code"] == "common-rows" for record in records for note in record["notes"]):
        return "All columns use only the rows that every one of them can use."
    if len({record["nobs"] for record in records}) > 1:
        return "Each column uses all the rows that it can."
    return ""
