"""A regression table as papers print it, with a column for each fit.

The fits may differ in their formula, their kind of standard error or their group. From the top, the
table has the estimates, the hidden controls, the fixed effects, the methods that differ between the
columns, the statistics of each fit, and a footnote with what the columns have in common. The
estimates are coefficients, ratios or marginal effects, as --show chooses.

The record of a group that could not be fitted has an `error` and no results.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import cycle
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError, join_words
from regcli.hints import Flag, Message, join_messages
from regcli.models.traits import outcome_name, traits_of, weights_in_averages
from regcli.options import TableStyle
from regcli.report.captions import caption
from regcli.report.document import NO_BREAK_SPACE, Grid, Interval, PaperTable
from regcli.report.single_fit import (
    DROPPED,
    hidden_terms_text,
    labelled_record,
    reference_levels_text,
    row_options_text,
    standard_errors_text,
    units_text,
)
from regcli.results import Labels, Record, Report, Results, group_label
from regcli.rounding import Cell, RoundedNumber, format_number, percent, rounded
from regcli.vcov.choices import covariance_of

# These levels say nothing without the name of their column.
_INDICATOR_LEVELS = ("0", "1", "FALSE", "TRUE")

_DEFAULT_STATISTICS = (
    "nobs",
    "r_squared",
    "adj_r_squared",
    "within_r_squared",
    "sigma",
    "scale",
    "rows_downweighted",
    "pseudo_r_squared",
    "deviance",
    "theta",
    "cv_rmse",
    "cv_r_squared",
    "aic",
    "bic",
    "first_stage",
)
_FIRST_STAGE_TITLES = {"f_statistic": "First-stage F", "conditional_f": "Conditional F"}


class _Column(NamedTuple):
    """One fit in the table: its labelled record, and the results that the record comes from."""

    record: Record
    results: Results


class _RowKey(NamedTuple):
    """The identity of a coefficient's row, which lines up the coefficients of different fits.

    Terms that have the same label share a row, unless one fit has both of them.
    """

    label: str
    occurrence: int  # 1 for the first term of a fit that has this label, 2 for the second


class _CoefficientCells(NamedTuple):
    """The cells of one coefficient in one fit, which stand below one another."""

    estimate: Cell = ""
    uncertainty: Cell = ""  # a standard error or a confidence interval
    standardized: Cell = ""


def side_by_side(
    report: Report, digits: int, style: TableStyle, warnings: Sequence[str]
) -> PaperTable:
    """Make a table with a column for each fit. The `warnings` end its footnote."""
    columns = _columns(report)
    records = [column.record for column in columns]
    labels = report.models[0].labels

    coefficient_rows = _coefficient_rows(columns, digits, style)
    lower_rows = [
        *_control_rows(columns),
        *_fixed_effect_rows(columns),
        *_method_rows(records, style),
        *_statistic_rows(records, style.statistics, labels, digits),
    ]
    rules = [len(coefficient_rows)] if lower_rows else []
    grid = Grid(["", *_column_titles(columns)], coefficient_rows + lower_rows, rules=rules)

    numbers = [""]
    if len(columns) > 1:
        numbers = [f"({number})" for number in range(1, len(columns) + 1)]
    footnote = [*_footnote(records, style), *warnings]
    return PaperTable(style.title or "", ["", *numbers], grid, footnote, style.latex_label or "")


def _columns(report: Report) -> list[_Column]:
    """Return a column for each fit, ordered by group and then by formula."""
    first_model = report.models[0]
    n_columns = len(report.models) * len(first_model.failed)
    if first_model.groups and n_columns > limits.TABLE_COLUMNS:
        raise UsageError(
            f"The side-by-side table would have {n_columns:,} columns, "
            f"and the limit is {limits.TABLE_COLUMNS}.",
            hint=Message(
                "Select fewer groups with {}, or use {}.", Flag("--where"), Flag("--format", "csv")
            ),
        )
    return [
        _Column(_column_record(record, results), results)
        for record, results in zip(report.records(), cycle(report.models))
    ]


def _column_record(record: Record, results: Results) -> Record:
    """Label a record, and give each of its coefficients its `position` in the table.

    In a table of marginal effects, those take the place of the coefficients.
    """
    labelled = labelled_record(record, results)
    if "error" in record:
        return labelled
    if results.shown_slopes is not None:
        return labelled | _slopes_as_coefficients(record.get("slopes", []), results)
    positions = results.shown or {}
    coefficients = [
        row | {"position": positions.get(row["name"], 0)} for row in labelled["coefficients"]
    ]
    return labelled | {"coefficients": coefficients}


def _slopes_as_coefficients(slopes: Sequence[Record], results: Results) -> Record:
    """Return the entries of a record that describe its marginal effects as rows of the table."""
    assert results.shown_slopes is not None
    labels = results.labels
    rows = []
    references = []
    for slope in slopes:
        name = slope["column"]
        key = (name, slope.get("level"))
        if key not in results.shown_slopes:
            continue
        position, label = results.shown_slopes[key]
        if slope["at"]:
            label += f" at {group_label(_rounded_values(labels.group(slope['at'])))}"
        rows.append(slope | {"term": label, "position": position})
        if slope.get("versus") is not None:
            references.append(
                {"factor": labels(name), "level": labels.level(name, slope["versus"])}
            )
    not_shown = [labels(name) for name in results.not_shown]
    return {"coefficients": rows, "baselines": references, "not_shown": not_shown}


def _rounded_values(scenario: Record) -> dict[str, str]:
    return {
        name: value if isinstance(value, str) else f"{value:.15g}"
        for name, value in scenario.items()
    }


def _column_titles(columns: Sequence[_Column]) -> list[str]:
    """Return the title of each column, unless the user has given its number a label.

    A column is named after its response. The column of a group is named after its levels, and
    after its response too if the responses differ.
    """
    labels = columns[0].results.labels
    responses = [results.labels(results.heading["response"]) for _, results in columns]
    responses_differ = len(set(responses)) > 1
    groups = [column.record.get("group", {}) for column in columns]
    indicators = set()
    for name in groups[0]:
        if all(group[name] in _INDICATOR_LEVELS for group in groups):
            indicators.add(name)

    titles = []
    for number, (group, response) in enumerate(zip(groups, responses, strict=True), 1):
        parts = [
            f"{name} = {level}" if name in indicators else level for name, level in group.items()
        ]
        if responses_differ or not group:
            parts.append(response)
        titles.append(labels.names.get(f"({number})", ", ".join(parts)))
    return titles


def _fitted(records: Sequence[Record]) -> list[Record]:
    """Leave out the groups that could not be fitted."""
    return [record for record in records if "error" not in record]


def _differs(records: Sequence[Record], property_of: Callable[[Record], object]) -> bool:
    """Return whether a property differs between the columns that could be fitted."""
    return len({property_of(record) for record in _fitted(records)}) > 1


# The coefficients


def _coefficient_rows(
    columns: Sequence[_Column], digits: int, style: TableStyle
) -> list[list[Cell]]:
    """Make up to three rows for each coefficient, in the user's order or else the fits' order."""
    coefficients_by_column = [_coefficients_by_key(column.record) for column in columns]
    positions: dict[_RowKey, int] = {}
    for coefficients in coefficients_by_column:
        for key, coefficient in coefficients.items():
            positions.setdefault(key, coefficient["position"])

    rows: list[list[Cell]] = []
    for key in sorted(positions, key=lambda key: positions[key]):
        cells_by_column = [
            _coefficient_cells(coefficients.get(key), digits, style)
            for coefficients in coefficients_by_column
        ]
        estimates, uncertainties, standardized = zip(*cells_by_column, strict=True)
        rows.append([key.label, *estimates])
        if any(uncertainties):
            rows.append(["", *uncertainties])
        if any(standardized):
            rows.append(["", *standardized])
    return rows


def _coefficients_by_key(record: Record) -> dict[_RowKey, Record]:
    coefficients = {}
    occurrences = Counter[str]()
    for coefficient in record.get("coefficients", []):
        label = coefficient["term"]
        occurrences[label] += 1
        coefficients[_RowKey(label, occurrences[label])] = coefficient
    return coefficients


def _coefficient_cells(
    coefficient: Record | None, digits: int, style: TableStyle
) -> _CoefficientCells:
    """Round and mark one coefficient, which is None if the fit does not have the term."""
    if coefficient is None:
        return _CoefficientCells()
    if coefficient["estimate"] is None:
        return _CoefficientCells(estimate=DROPPED)

    shows_ratio = style.show == "ratios" and "ratio" in coefficient
    value = coefficient["ratio" if shows_ratio else "estimate"]
    stars = _stars(coefficient["p_value"], style.star_levels)
    estimate = _marked(rounded(value, digits), stars=stars)

    uncertainty: Cell
    if style.show == "ratios":  # A ratio's distribution is skewed, so a standard error misleads.
        low = coefficient["ratio_low" if shows_ratio else "conf_low"]
        high = coefficient["ratio_high" if shows_ratio else "conf_high"]
        uncertainty = Interval.between(rounded(low, digits), rounded(high, digits))
    else:
        uncertainty = _marked(rounded(coefficient["std_error"], digits), brackets=("(", ")"))
    if coefficient.get("standardized") is None:
        return _CoefficientCells(estimate, uncertainty)
    standardized = _marked(rounded(coefficient["standardized"], digits), brackets=("[", "]"))
    return _CoefficientCells(estimate, uncertainty, standardized)


def _stars(p_value: float | None, star_levels: Sequence[float]) -> str:
    """Return one star for each significance level that a p-value is below."""
    if p_value is None:
        return ""
    return "*" * sum(p_value < level for level in star_levels)


def _marked(cell: Cell, stars: str = "", brackets: tuple[str, str] = ("", "")) -> Cell:
    """Add stars or brackets to a number. A text, such as n/a, gets only the brackets."""
    if isinstance(cell, RoundedNumber):
        return cell._replace(stars=stars, brackets=brackets)
    opening, closing = brackets
    return opening + cell + closing


# The rows below the coefficients


def _control_rows(columns: Sequence[_Column]) -> list[list[Cell]]:
    """Make a row of Yes and No for each set of terms that the table does not show."""
    return [
        [title, *(_yes_or_no(column.results.controls[title]) for column in columns)]
        for title in columns[0].results.controls
    ]


def _yes_or_no(is_included: bool) -> str:
    return "Yes" if is_included else "No"


def _fixed_effect_rows(columns: Sequence[_Column]) -> list[list[Cell]]:
    """Make a row of Yes and No for each fixed effect that some fit absorbs."""
    titles: dict[frozenset[str], str] = {}  # by the data columns that define the fixed effect
    for record, results in columns:
        # `factors` begins with the fixed effects, and goes on with the categorical terms.
        for effect, names in zip(record.get("effects", []), results.factors, strict=False):
            titles.setdefault(names, effect["name"])

    rows: list[list[Cell]] = []
    for names, title in titles.items():
        answers = [_yes_or_no(_controls_for(column.results, names)) for column in columns]
        rows.append([f"{title} fixed effects", *answers])
    return rows


def _controls_for(results: Results, names: frozenset[str]) -> bool:
    """Return whether a model includes the fixed effects of some data columns.

    Dummy variables count as fixed effects, and the effects of firm:year include those of year.
    """
    return any(names <= factor for factor in results.factors)


def _method_rows(records: Sequence[Record], style: TableStyle) -> list[list[Cell]]:
    """Make rows for the methods that differ, which the footnote cannot state for all columns."""
    rows: list[list[Cell]] = []
    if _differs(records, _estimator_name):
        rows.append(["Estimator", *map(_estimator_name, records)])
    if style.show == "ratios" and _differs(records, _ratio_title):
        rows.append(["Estimate", *map(_ratio_title, records)])
    if _differs(records, _covariance_kind):
        rows.append(["Standard errors", *map(_standard_errors_name, records)])
    if _differs(records, standard_errors_text):
        cluster_counts = [_cluster_counts(record) for record in records]
        if any(cluster_counts):
            rows.append(["Clusters", *cluster_counts])
        lags = [str(record.get("lags", "")) for record in records]
        if any(lags):
            rows.append(["Lags", *lags])
    return rows


def _estimator_name(record: Record) -> str:
    if "error" in record:
        return ""
    traits = traits_of(record)
    if traits.is_ordinary and "weights" in record:
        return "WLS"
    return traits.abbreviation


def _ratio_title(record: Record) -> str:
    """Name a column's estimates in a table of ratios. A model without any shows coefficients."""
    if "error" in record:
        return ""
    ratio = traits_of(record).ratio
    return ratio.title if ratio else "Coefficient"


def _covariance_kind(record: Record) -> tuple[str, ...]:
    """Return the kind of standard error, with the names of any clusters."""
    return (record["covariance"], *(cluster["name"] for cluster in record.get("clusters", [])))


def _standard_errors_name(record: Record) -> str:
    if "error" in record:
        return ""
    return covariance_of(record).short_label(record)


def _cluster_counts(record: Record) -> str:
    return " and ".join(f"{cluster['count']:,}" for cluster in record.get("clusters", []))


def _statistic_rows(
    records: Sequence[Record], chosen: Sequence[str] | None, labels: Labels, digits: int
) -> list[list[Cell]]:
    """Make a row for each statistic that the user chose, or else for the useful default ones."""
    names = _default_statistics(records) if chosen is None else chosen
    rows: list[list[Cell]] = []
    for name in names:
        if name == "first_stage":
            rows += _first_stage_rows(records, digits)
            continue
        cells = [_statistic_cell(record, name, digits) for record in records]
        if chosen or any(cells):
            title = labels.names.get(name) or caption(name).title
            rows.append([title, *cells])
    return rows


def _default_statistics(records: Sequence[Record]) -> Sequence[str]:
    """Return the default statistics, without those that would mislead."""
    left_out = []
    if not _are_likelihoods_comparable(records):
        left_out += ["aic", "bic"]
    if any("weights" in record for record in records):
        left_out += ["sigma", "scale"]  # They change with the arbitrary scale of the weights.
    return [name for name in _DEFAULT_STATISTICS if name not in left_out]


def _are_likelihoods_comparable(records: Sequence[Record]) -> bool:
    """Return whether every fit has a likelihood, and all the likelihoods measure the same thing.

    They must be likelihoods of the same response values, which is judged by their number and their
    mean. They must also be either all densities or all probabilities. Least squares does not count
    σ in its AIC, so it cannot be compared with a family, which counts every parameter.
    """
    kinds = set()
    for record in _fitted(records):
        if record.get("aic") is None:
            return False
        response_mean = format_number(_response_mean(record), 10)
        traits = traits_of(record)
        is_probability = traits.has_known_dispersion
        kinds.add((record["nobs"], response_mean, is_probability, traits.estimator))
    return len(kinds) == 1


def _response_mean(record: Record) -> float | None:
    mean: float | None = record["variables"][0]["mean"]
    return mean


def _statistic_cell(record: Record, name: str, digits: int) -> Cell:
    value = record.get(name)
    if name == "response_mean" and "variables" in record:
        value = _response_mean(record)
    if value is None:
        return ""
    return caption(name).rounding(value, digits)


def _first_stage_rows(records: Sequence[Record], digits: int) -> list[list[Cell]]:
    """Make a row for each F test of the instruments that some fit has."""
    cells_by_title: dict[str, list[Cell]] = {}
    for key, test_title in _FIRST_STAGE_TITLES.items():
        for index, record in enumerate(records):
            for stage in record.get("first_stage", []):
                if key in stage:
                    title = f"{test_title} for {stage['term']}"
                    cells = cells_by_title.setdefault(title, [""] * len(records))
                    cells[index] = rounded(stage[key], digits)
    return [[title, *cells] for title, cells in cells_by_title.items()]


# The footnote


def _footnote(records: Sequence[Record], style: TableStyle) -> list[str]:
    """Return the lines below the table."""
    lines = [
        _legend(records, style),
        _line_by_column(records, "Modelled outcome", _modelled_level_text),
        _line_by_column(records, "Not shown", hidden_terms_text),
        _line_by_column(records, "Instruments", _instruments_text),
        _line_by_column(records, "Offset", lambda record: " + ".join(record.get("offsets", []))),
        *_failure_lines(records),
        _shared_rows_line(records),
        _reference_levels_line(records),
        _units_line(records),
    ]
    return [line for line in lines if line]


def _legend(records: Sequence[Record], style: TableStyle) -> str:
    """Say what the numbers, the parentheses, the brackets and the stars in the table mean."""
    fitted = _fitted(records)
    first_fit = fitted[0]
    sentences = _meaning_of_estimates(records, style.show)
    if "group" in first_fit:
        responses = list(dict.fromkeys(record["response"] for record in fitted))
        grouping_columns = list(first_fit["group"])
        sentences.append(
            f"Separate fits of {join_words(responses)} by {join_words(grouping_columns)}."
        )

    uncertainty = _meaning_of_parentheses(records, style.show)
    sentences.append(f"In parentheses: {uncertainty}{row_options_text(first_fit)}.")

    if any("standardized" in row for row in first_fit["coefficients"]):
        sentences.append("In brackets: standardised coefficients.")
    if style.star_levels:
        meanings = [
            NO_BREAK_SPACE.join(["*" * n_stars, "p", "<", f"{level:g}"])
            for n_stars, level in enumerate(style.star_levels, 1)
        ]
        sentences.append(", ".join(meanings) + ".")
    return " ".join(sentences)


def _meaning_of_estimates(records: Sequence[Record], show: str | None) -> list[str]:
    """Say what the estimates are, unless they are plain coefficients."""
    fitted = _fitted(records)
    first_fit = fitted[0]
    has_one_estimator = not _differs(records, _estimator_name)
    model = _estimator_name(first_fit)
    if show == "slopes":
        sentences = ["Average marginal effects."]
        if traits_of(first_fit).has_link and has_one_estimator:
            sentences = [f"{model} average marginal effects."]
        if any(record["baselines"] for record in fitted):
            sentences.append(
                "For a categorical or 0/1 predictor, they are changes from the reference level."
            )
        remarks = dict.fromkeys(map(weights_in_averages, fitted))
        return [*sentences, *filter(None, remarks)]
    if show == "ratios" and _differs(records, _ratio_title):
        return [_line_by_column(records, "Estimates", _ratios_text)]
    if show == "ratios":
        return [f"{_ratio_title(first_fit)}s."]
    if traits_of(first_fit).has_link and has_one_estimator:
        return [f"{model} coefficients."]
    return []


def _ratios_text(record: Record) -> str:
    return "" if "error" in record else f"{_ratio_title(record).lower()}s"


def _meaning_of_parentheses(records: Sequence[Record], show: str | None) -> str:
    """Describe the standard errors or the confidence intervals, as far as the columns agree."""
    first_fit = _fitted(records)[0]
    intervals = f"{percent(first_fit['level'], 6)} confidence intervals"
    if _differs(records, _covariance_kind):
        return intervals if show == "ratios" else "standard errors"
    counts_agree = not _differs(records, standard_errors_text)
    standard_errors = standard_errors_text(first_fit, counts=counts_agree)
    return f"{intervals}, from {standard_errors}" if show == "ratios" else standard_errors


def _line_by_column(records: Sequence[Record], title: str, text_of: Callable[[Record], str]) -> str:
    """Make a line that gives a text for each column, as in `Offset: x in (1) and (3); z in (2)`.

    Columns that have the same text are named together, and no column is named if all have it.
    """
    numbers_by_text: dict[str, list[str]] = {}
    for number, record in enumerate(records, 1):
        numbers_by_text.setdefault(text_of(record), []).append(f"({number})")

    parts = []
    for text, numbers in numbers_by_text.items():
        if not text:
            continue
        if len(numbers) == len(records):
            parts.append(text)
        else:
            parts.append(text + " in " + join_words(numbers, limit=len(numbers)))
    if not parts:
        return ""
    return Message("{}: {}.", title, join_messages("; ", parts))


def _failure_lines(records: Sequence[Record]) -> list[str]:
    """Say why each column that could not be fitted failed."""
    return [
        Message("Column ({}) was not fitted. {}", number, record["error"])
        for number, record in enumerate(records, 1)
        if "error" in record
    ]


def _modelled_level_text(record: Record) -> str:
    return outcome_name(record) if "modelled_level" in record else ""


def _instruments_text(record: Record) -> str:
    endogenous_terms = join_words([stage["term"] for stage in record.get("first_stage", [])])
    if not endogenous_terms:
        return ""
    return f"{join_words(record['instruments'])} for {endogenous_terms}"


def _shared_rows_line(records: Sequence[Record]) -> str:
    """Say whether the columns use the same rows of the data, if that is not obvious."""
    if any("group" in record for record in records):
        return ""
    note_codes = {note["code"] for record in records for note in record["notes"]}
    if "common-rows" in note_codes:
        return "All models are fitted to the same rows: those that every model can use."
    if len({record["nobs"] for record in records}) > 1:
        return "The models use different rows, because each uses all the rows that it can."
    return ""


def _reference_levels_line(records: Sequence[Record]) -> str:
    """List each reference level that some fit has, once."""
    distinct_rows = {}
    for record in _fitted(records):
        for row in record["baselines"]:
            distinct_rows[row["factor"], row["level"]] = row
    if not distinct_rows:
        return ""
    return reference_levels_text(list(distinct_rows.values())) + "."


def _units_line(records: Sequence[Record]) -> str:
    units: dict[str, str] = {}
    for record in _fitted(records):
        units.update(record.get("units", {}))
    if not units:
        return ""
    return units_text(units) + "."
