"""`--explain`: a fit in plain words.

It claims no cause, and does not read a large p-value as no effect.
"""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np

from regcli.design.design import Design
from regcli.errors import join_words
from regcli.explain.average_changes import AverageChange, average_changes
from regcli.explain.phrases import ConditionalEffects, FittedTerms
from regcli.explain.term_readings import intercept_paragraphs, term_paragraphs
from regcli.formula.expressions import is_condition
from regcli.formula.terms import Variable
from regcli.hints import join_messages
from regcli.margins.averaging import Averager, Linearised
from regcli.margins.scenarios import Scenario
from regcli.margins.settings import Setting, each_level
from regcli.models.estimator import Analysis, Fit
from regcli.models.traits import traits_of, weights_in_averages
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.options import AnalysisOptions
from regcli.results import Labels, Record, Results
from regcli.rounding import format_short, p_equals, percent, rounded_near_one

_NO_CAUSE = "These are associations in this data. By themselves they do not show what causes what."

_FEW_ROWS = 30
_MOST_VARIABLES = 6
_MOST_LEVELS = 7


class Explanation(Analysis):
    """Does the passes that the explanation needs. Its words are made later, for each group."""

    def report(self, fit: Fit, asked: AnalysisOptions, results: Results) -> Results:
        if fit.traits.has_link:
            return results._replace(explain=partial(_explain_with_link, average_changes(fit)))

        conditional_effects = {}
        partners = _numeric_partners(fit, results.ranges)
        for variable, partner in list(partners.items())[:_MOST_VARIABLES]:
            partner_range = results.ranges[partner]
            conditional_effects[variable] = _conditional_effects(
                fit, variable, partner, partner_range
            )
        kinds = {name: column.kind for name, column in fit.frame.table.columns.items()}
        explain = partial(_explain_linear, fit.design, results.ranges, kinds, conditional_effects)
        return results._replace(explain=explain)


def _explain_linear(
    design: Design,
    ranges: Mapping[str, Floats],
    kinds: Mapping[str, str],
    conditional_effects: Mapping[Variable, ConditionalEffects],
    record: Record,
    group: int,
    labels: Labels,
) -> list[str]:
    fitted = FittedTerms(design, record, group, ranges, kinds, conditional_effects, labels)
    terms = list(term_paragraphs(fitted))
    record = record | {"response": labels(record["response"])}
    paragraphs = [*terms, *intercept_paragraphs(fitted), _quality(record), _assumptions(record)]
    if traits_of(record).is_instrumented:
        paragraphs.append(_instruments(record, labels))
    elif terms:
        paragraphs.append(_NO_CAUSE)
    return paragraphs


def _explain_with_link(
    changes: Sequence[AverageChange], record: Record, group: int, labels: Labels
) -> list[str]:
    paragraphs = [change.paragraph(record, group, labels) for change in changes]
    paragraphs = [paragraph for paragraph in paragraphs if paragraph]
    has_effects = bool(paragraphs)
    if has_effects and "weights" in record:
        paragraphs.append(weights_in_averages(record))

    subject = "The model, with its fixed effects," if "effects" in record else "The model"
    removed = percent(record["pseudo_r_squared"] or 0)
    quality = f"{subject} removes {removed} of the deviance (pseudo-R²)."
    paragraphs += [quality + _against_chance(record), _assumptions(record)]
    if has_effects:
        paragraphs.append(_NO_CAUSE)
    return paragraphs


def _quality(record: Record) -> str:
    """Say how well a linear model fits."""
    if traits_of(record).is_instrumented:  # R² has no such reading there, and may be negative
        return _typical_miss(record)

    is_uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    about = " about zero" if is_uncentred else ""
    share = float(str(rounded_near_one(record["r_squared"], 3)))
    text = (
        f"The model accounts for {share * 100:.12g}% of the variation in "
        f"{record['response']}{about} (R²)."
    )
    if record.get("within_r_squared") is not None:
        within = percent(record["within_r_squared"])
        text += f" Of what the fixed effects leave, the predictors account for {within}."
    if record["sigma"] and "weights" not in record:
        text += " " + _typical_miss(record)
    return text + _against_chance(record)


def _typical_miss(record: Record) -> str:
    return f"A typical row misses the fit by about {format_short(record['sigma'], 3)}."


def _against_chance(record: Record) -> str:
    """Return a further sentence on the test that all slopes are zero, if there is such a test."""
    test, p_value = _overall_test(record)
    if p_value is None:
        return ""
    what = "what the predictors add to the effects" if "effects" in record else "a fit this good"
    finding = f"{what} ({test} test, {p_equals(p_value)})"
    if p_value < 1 - record["level"]:
        return f" Chance alone would rarely give {finding}."
    return f" Chance alone could give {finding}, which does not show that there is no link."


def _overall_test(record: Record) -> tuple[str, float | None]:
    """Return the name and the p-value of the test that all slopes are zero."""
    if not traits_of(record).has_known_dispersion:
        return "F", record["f_p_value"]
    if "wald" in record:
        return "Wald", record["wald_p_value"]
    return "likelihood-ratio", record["likelihood_ratio_p_value"]


def _instruments(record: Record, labels: Labels) -> str:
    """Say what a two-stage estimate rests on, and what the tests of its instruments show."""
    terms = join_words([labels(row["term"]) for row in record["first_stage"]])
    instruments = join_words([labels(name) for name in record["instruments"]])
    text = (
        f"What is said of {terms} rests only on the part that goes with "
        f"{instruments}. It shows a cause if the instruments have no other link "
        f"with {record['response']}, which the data cannot prove."
    )
    alpha = 1 - record["level"]
    sargan = record["sargan_p_value"]
    if sargan is not None and sargan < alpha:
        test = f"Sargan, {p_equals(sargan)}"
        text += f" They disagree with each other ({test}), so not all can be valid."
    wu_hausman = record["wu_hausman_p_value"]
    if wu_hausman is not None:
        clearly = "a clearly" if wu_hausman < alpha else "no clearly"
        test = f"Wu–Hausman, {p_equals(wu_hausman)}"
        text += f" Least squares gives {clearly} different answer ({test})."
    return text


def _assumptions(record: Record) -> str:
    """Sum up the diagnostics."""
    if record["rss"] == 0:
        return "The fit is exact, so there are no residuals by which to judge its assumptions."
    diagnostics = record["diagnostics"]
    doubts = [row["verdict"] + " " + row["advice"] for row in diagnostics if row["flagged"]]
    if _is_far_from_normal(record):
        skew = format_short(record["skew"], 2)
        kurtosis = format_short(record["kurtosis"], 2)
        doubts.append(
            f"The residuals are not normal (skew {skew}, kurtosis {kurtosis}), "
            "which matters for prediction intervals and in small samples."
        )

    if doubts:
        sentences = ["Some assumptions look doubtful.", *doubts]
    else:
        sentences = ["The checks of the assumptions raise no doubt."]
        if record["df_resid"] < _FEW_ROWS:
            sentences.append("With so few rows, these checks see little.")

    untested = [row["check"] for row in diagnostics if not row["tested"]]
    if untested and traits_of(record).has_additive_errors:  # otherwise some never apply
        sentences.append(f"Not run in this model: {join_words(untested)}.")
    return join_messages(" ", sentences)


def _is_far_from_normal(record: Record) -> bool:
    """Return whether the residuals differ from normal significantly, and by enough to matter."""
    p_value = record["jarque_bera_p_value"]
    if p_value is None or p_value >= 0.05:
        return False
    return bool(abs(record["skew"]) > 0.5 or abs(record["kurtosis"] - 3) > 1)


def _numeric_partners(fit: Fit, numeric_columns: Container[str]) -> dict[Variable, str]:
    """Map each main effect that interacts with a numeric column to that column.

    Its coefficient is its effect where that column is zero, which may be far outside the data.
    """
    terms = fit.design.formula.terms
    partners: dict[Variable, str] = {}
    for term in terms:
        for variable, other in permutations(term, 2):
            if (variable,) not in terms or other.column_names == variable.column_names:
                continue
            has_effect = _has_marginal_effect(variable, numeric_columns)
            if has_effect and _is_continuous(fit, other, numeric_columns):
                partners.setdefault(variable, other.column_names[0])
    return partners


def _has_marginal_effect(variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable is a factor, or has a slope by one numeric column."""
    if variable.is_factor:
        return variable.column is not None
    return (
        len(variable.column_names) == 1
        and variable.is_smooth
        and variable.column_names[0] in numeric_columns
    )


def _is_continuous(fit: Fit, variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable measures one numeric column, and is not just 0 or 1."""
    if variable.is_factor or len(variable.column_names) != 1 or is_condition(variable.expression):
        return False
    if variable.column_names[0] not in numeric_columns:  # as in ifelse(g == 'a', 2, 5)
        return False
    column = next(
        index
        for predictor, index in fit.design.described[1:]
        if predictor.expression.key == variable.expression.key
    )
    totals = fit.totals
    return not has_binary_variance(totals.means[:, column], totals.sds[:, column]).all()


def _conditional_effects(
    fit: Fit, variable: Variable, partner: str, partner_range: Floats
) -> ConditionalEffects:
    """Find a slope at the partner's mean and an SD to each side, or a factor's effects there."""
    sds_from_mean = np.zeros(1) if variable.is_factor else np.array([-1.0, 0, 1])
    values = _typical_values(fit, partner, partner_range, sds_from_mean)
    settings = [Setting(partner, "", by_group) for by_group in values.T]
    answers = Averager(fit)
    if not variable.is_factor:
        slopes = answers.averages(
            [Scenario([setting], variable.column_names[0]) for setting in settings]
        )
        return ConditionalEffects(partner, values, [], answers.inference(slopes))

    levels = each_level(fit, variable.column_names[0])
    references = fit.design.factors[variable.key].reference  # of each group
    shown = sorted({*range(min(len(levels), _MOST_LEVELS)), *references.tolist()})
    means = answers.averages([Scenario([*settings, levels[number]]) for number in shown])

    of_reference = (np.arange(len(references)), np.searchsorted(shown, references))
    reference_means = Linearised._make(array[of_reference][:, None] for array in means)
    labels = [str(levels[number].shown) for number in shown]
    inference = answers.inference(means.minus(reference_means))
    return ConditionalEffects(partner, values, labels, inference)


def _typical_values(fit: Fit, name: str, fitted_range: Floats, sds_from_mean: Floats) -> Floats:
    """Return round (group, value) values of a column, some SDs from its mean but in its range."""
    from regcli.persist.profiling import measure_column_statistics

    row_filter = fit.frame.row_filter
    statistics = measure_column_statistics(fit.frame.table, row_filter, row_filter.groups, [name])[
        name
    ]
    sd = statistics["sd"][:, None]
    values = statistics["mean"][:, None] + sd * sds_from_mean
    last_digit = 10 ** (np.floor(np.log10(sd)) - 1)
    values = np.nan_to_num(np.round(values / last_digit) * last_digit)  # NaN if it never varies
    in_range: Floats = np.clip(values, fitted_range[:, :1], fitted_range[:, 1:])
    return in_range
