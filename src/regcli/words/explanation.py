"""A fit in plain words. It never claims a cause, and never reads a large p-value as no effect."""

from collections.abc import Mapping, Sequence

from regcli.design.design import Design
from regcli.errors import listed
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Floats
from regcli.results.labels import Labels
from regcli.results.records import Record
from regcli.words.average_changes import AverageChange
from regcli.words.families import weights_in_averages
from regcli.words.fitted_terms import FittedTerms, Inside
from regcli.words.numbers import p_equals, percent, rounded_share, short
from regcli.words.terms import intercept_paragraphs, term_paragraphs

_NO_CAUSE = "These are associations in this data. By themselves they do not show what causes what."

_FEW_ROWS = 30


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
        _on_instruments(record, labels) if "instruments" in record else [_NO_CAUSE] if terms else []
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
    name, test = ("wald", "Wald") if "wald" in record else ("likelihood_ratio", "likelihood-ratio")
    overall = _against_chance(text, record, test, record[f"{name}_p_value"])
    return [*terms, overall, _assumptions(record), *([_NO_CAUSE] if terms else [])]


def _on_instruments(record: Record, labels: Labels) -> list[str]:
    terms = listed([labels(row["term"]) for row in record["first_stage"]])
    instruments = listed(list(map(labels, record["instruments"])))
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
    if "instruments" in record:  # R² has no such reading there, and may be negative
        return f"A typical row misses the fit by about {short(record['sigma'], 3)}."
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
        text += f" A typical row misses the fit by about {short(record['sigma'], 3)}."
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
            f"The residuals are not normal (skew {short(skew, 2)}, kurtosis {short(kurtosis, 2)}), "
            "which matters for prediction intervals and in small samples."
        )
    untested = [row["check"] for row in record["diagnostics"] if not row["tested"]]
    untested = [] if "family" in record else untested  # some never suit it
    lacking = f" Not run in this model: {listed(untested)}." if untested else ""
    if doubts:
        return "Some assumptions look doubtful. " + " ".join(doubts) + lacking
    few = " With so few rows, these checks see little." if record["df_resid"] < _FEW_ROWS else ""
    return f"The checks of the assumptions raise no doubt.{few}{lacking}"
