"""`--explain`: a fit in plain words.

It claims no cause, and does not read a large p-value as no effect.
"""

from collections.abc import Container, Mapping, Sequence
from functools import partial
from itertools import permutations

import numpy as np

from regcli.design.design import Design
from regcli.errors import join_words
from regcli.explain.average_changes import AverageChange
from regcli.explain.phrases import FittedTerms, Inside
from regcli.explain.term_readings import intercept_paragraphs, term_paragraphs
from regcli.formula.expressions import is_condition
from regcli.formula.terms import Variable
from regcli.models.estimator import Analysis, Fit
from regcli.models.traits import traits_of, weights_in_averages
from regcli.numeric.arrays import Floats
from regcli.numeric.tolerances import has_binary_variance
from regcli.options import Analyses
from regcli.results import Labels, Record, Results
from regcli.rounding import format_short, p_equals, percent, rounded_share

_NO_CAUSE = "These are associations in this data. By themselves they do not show what causes what."

_FEW_ROWS = 30

_MOST_VARIABLES, _MOST_LEVELS = 6, 7


def explain(
    design: Design,
    ranges: Mapping[str, Floats],
    kinds: Mapping[str, str],
    inside: Mapping[Variable, Inside],
    record: Record,
    group: int,
    labels: Labels,
) -> list[str]:
    own = {name: (float(ends[group, 0]), float(ends[group, 1])) for name, ends in ranges.items()}
    fitted = FittedTerms(design, record, group, own, kinds, inside, labels)
    terms = list(term_paragraphs(fitted))
    record = record | {"response": labels(record["response"])}
    closing = (
        _on_instruments(record, labels)
        if traits_of(record).is_instrumented
        else [_NO_CAUSE]
        if terms
        else []
    )
    return [*terms, *intercept_paragraphs(fitted), _overall(record), _assumptions(record), *closing]


def explain_family(
    changes: Sequence[AverageChange], record: Record, group: int, labels: Labels
) -> list[str]:
    terms = list(filter(None, (change.sentence(record, group, labels) for change in changes)))
    if terms and "weights" in record:
        terms.append(weights_in_averages(record))
    subject = "The model, with its fixed effects," if "effects" in record else "The model"
    text = (
        f"{subject} removes {percent(record['pseudo_r_squared'] or 0)} of the deviance (pseudo-R²)."
    )
    test, p_value = _overall_test(record)
    overall = _against_chance(text, record, test, p_value)
    return [*terms, overall, _assumptions(record), *([_NO_CAUSE] if terms else [])]


def _overall_test(record: Record) -> tuple[str, float | None]:
    """Return the name and the p-value of the test that all slopes are zero."""
    if not traits_of(record).has_known_dispersion:
        return "F", record["f_p_value"]
    if "wald" in record:
        return "Wald", record["wald_p_value"]
    return "likelihood-ratio", record["likelihood_ratio_p_value"]


def _on_instruments(record: Record, labels: Labels) -> list[str]:
    terms = join_words([labels(row["term"]) for row in record["first_stage"]])
    instruments = join_words(list(map(labels, record["instruments"])))
    text = (
        f"What is said of {terms} rests only on the part that goes with "
        f"{instruments}. It shows a cause if the instruments have no other link "
        f"with {record['response']}, which the data cannot prove."
    )
    if (p := record["sargan_p_value"]) is not None and p < 1 - record["level"]:
        text += f" They disagree with each other (Sargan, {p_equals(p)}), so not all can be valid."
    if (p := record["wu_hausman_p_value"]) is not None:
        differs = "a clearly" if p < 1 - record["level"] else "no clearly"
        text += f" Least squares gives {differs} different answer (Wu–Hausman, {p_equals(p)})."
    return [text]


def _overall(record: Record) -> str:
    if traits_of(record).is_instrumented:  # R² has no such reading there, and may be negative
        return f"A typical row misses the fit by about {format_short(record['sigma'], 3)}."
    uncentred = any(note["code"] == "uncentred" for note in record["notes"])
    about = " about zero" if uncentred else ""
    explained = f"{float(str(rounded_share(record['r_squared'], 3))) * 100:.12g}%"
    text = (
        f"The model accounts for {explained} of the variation in {record['response']}{about} (R²)."
    )
    if record.get("within_r_squared") is not None:
        within = percent(record["within_r_squared"])
        text += f" Of what the fixed effects leave, the predictors account for {within}."
    if record["sigma"] and "weights" not in record:
        text += f" A typical row misses the fit by about {format_short(record['sigma'], 3)}."
    return _against_chance(text, record, "F", record["f_p_value"])


def _against_chance(text: str, record: Record, test: str, p_value: float | None) -> str:
    if p_value is None:
        return text
    what = "what the predictors add to the effects" if "effects" in record else "a fit this good"
    fit = f"{what} ({test} test, {p_equals(p_value)})"
    if p_value < 1 - record["level"]:
        return f"{text} Chance alone would rarely give {fit}."
    return f"{text} Chance alone could give {fit}, which does not show that there is no link."


def _assumptions(record: Record) -> str:
    if record["rss"] == 0:
        return "The fit is exact, so there are no residuals by which to judge its assumptions."
    doubts = [
        f"{row['verdict']} {row['advice']}" for row in record["diagnostics"] if row["flagged"]
    ]
    p, skew, kurtosis = record["jarque_bera_p_value"], record["skew"], record["kurtosis"]
    if p is not None and p < 0.05 and (abs(skew) > 0.5 or abs(kurtosis - 3) > 1):
        doubts.append(
            f"The residuals are not normal (skew {format_short(skew, 2)}, kurtosis {format_short(kurtosis, 2)}), "
            "which matters for prediction intervals and in small samples."
        )
    untested = [row["check"] for row in record["diagnostics"] if not row["tested"]]
    untested = untested if traits_of(record).has_additive_errors else []  # some never suit it
    lacking = f" Not run in this model: {join_words(untested)}." if untested else ""
    if doubts:
        return "Some assumptions look doubtful. " + " ".join(doubts) + lacking
    few = " With so few rows, these checks see little." if record["df_resid"] < _FEW_ROWS else ""
    return f"The checks of the assumptions raise no doubt.{few}{lacking}"


class Explanation(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        if fit.traits.has_link:
            from regcli.explain.average_changes import average_changes

            changes = average_changes(fit)
            return results._replace(explain=partial(explain_family, changes))
        kinds = {name: column.kind for name, column in fit.frame.table.columns.items()}
        inside = {
            variable: _inside(fit, variable, partner, results.ranges[partner])
            for variable, partner in list(_numeric_partners(fit, results.ranges).items())[
                :_MOST_VARIABLES
            ]
        }
        return results._replace(explain=partial(explain, fit.design, results.ranges, kinds, inside))


def _numeric_partners(fit: Fit, numeric_columns: Container[str]) -> dict[Variable, str]:
    """The main effects that their coefficients read at the zero of a column, and that column."""
    terms, found = fit.design.formula.terms, dict[Variable, str]()
    for term in terms:
        for variable, other in permutations(term, 2):
            if (variable,) not in terms or other.names == variable.names:
                continue
            if _is_readable(variable, numeric_columns) and _is_measured(
                fit, other, numeric_columns
            ):
                found.setdefault(variable, other.names[0])
    return found


def _is_readable(variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable is a factor, or has a slope by one numeric column."""
    if variable.factor:
        return variable.column is not None
    return len(variable.names) == 1 and variable.is_smooth and variable.names[0] in numeric_columns


def _is_measured(fit: Fit, variable: Variable, numeric_columns: Container[str]) -> bool:
    """Return whether a variable measures one numeric column, and is not just 0 or 1."""
    if variable.factor or len(variable.names) != 1 or is_condition(variable.inner):
        return False
    if variable.names[0] not in numeric_columns:  # as in ifelse(g == 'a', 2, 5)
        return False
    return not has_binary_variance(*_mean_and_spread(fit, variable)).all()


def _mean_and_spread(fit: Fit, variable: Variable) -> tuple[Floats, Floats]:
    described = fit.design.described[1:]
    column_index = next(
        column_index for own, column_index in described if own.inner.key == variable.inner.key
    )
    return fit.totals.means[:, column_index], fit.totals.spreads[:, column_index]


def _inside(fit: Fit, variable: Variable, partner: str, ends: Floats) -> Inside:
    """A slope at the partner's mean and an SD to each side, or a factor's shifts at that mean."""
    from regcli.margins.averaging import Answers, Linearised, Scenario
    from regcli.margins.settings import Setting, each_level
    from regcli.persist.profiling import column_figures

    sample, answers = fit.frame.row_filter, Answers(fit)
    own = column_figures(fit.frame.table, sample, sample.groups, [partner])[partner]
    steps = np.zeros(1) if variable.factor else np.array([-1.0, 0, 1])
    values = own["mean"][:, None] + own["sd"][:, None] * steps
    last_digit = 10 ** (np.floor(np.log10(own["sd"][:, None])) - 1)
    values = np.nan_to_num(np.round(values / last_digit) * last_digit)  # NaN if it never varies
    values = np.clip(values, ends[:, :1], ends[:, 1:])
    at = [Setting(partner, "", column) for column in values.T]
    if not variable.factor:
        slopes = answers.averages([Scenario([each], variable.names[0]) for each in at])
        return Inside(partner, values, [], answers.inference(slopes))
    levels, baseline = (
        each_level(fit, variable.names[0]),
        fit.design.factors[variable.key].reference,
    )
    shown = sorted({*range(min(len(levels), _MOST_LEVELS)), *baseline.tolist()})
    means = answers.averages([Scenario([*at, levels[number]]) for number in shown])
    place, groups = np.searchsorted(shown, baseline), np.arange(len(baseline))
    base = Linearised(*(each[groups, place][:, None] for each in means))
    labels = [str(levels[number].shown) for number in shown]
    return Inside(partner, values, labels, answers.inference(means.minus(base)))
