"""The notes on a fit: when each one applies, and its words."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from regcli import limits
from regcli.design.derived_columns import DerivedColumnPlan, sought_for
from regcli.design.required_columns import RequiredColumns, required_by
from regcli.errors import join_words, pluralize, quoted
from regcli.formula.syntax import LAG_FUNCTIONS, looks_derived
from regcli.formula.terms import Formula, Term, term_columns, term_label
from regcli.linalg.collinearity import describe_dependency, describe_dependent_term
from regcli.models.estimator import Analysis, Fit
from regcli.numeric.arrays import Ints, any_each
from regcli.numeric.tolerances import NEARLY_COLLINEAR_INFLATION
from regcli.options import Analyses
from regcli.results import Note, Results
from regcli.rounding import format_short
from regcli.sources.levels import success_label

_NAMED_DROPS, _NAMED_DROPS_OF_A_TERM = 12, 3
_DROPPED_ROWS = {
    "zero-weight": ("zero-weights", "with a weight of zero"),
    "singleton": ("singletons", "alone in a level of a fixed effect"),
    "no-variation": ("no-variation", "in levels of a fixed effect whose response never varies"),
    "separation": ("separation", "that the fixed effects alone predict perfectly (separation)"),
}


class Notes(Analysis):
    def report(self, fit: Fit, asked: Analyses, results: Results) -> Results:
        everywhere = np.ones(fit.frame.groups, dtype=bool)
        read = dict.fromkeys(fit.frame.table.notes)
        notes = [Note.always(code, everywhere, message) for code, message in read]
        notes += _on_missing_periods(fit)
        notes += _on_response_codes(fit)
        for kind in (_on_gaps, _on_other_rows, _on_collinearity, _on_the_fit):
            notes += kind(fit)
        notes += fit.covariance_estimator.notes(fit.covariance)
        notes += fit.estimator.notes(fit)
        if not fit.traits.is_ordinary or fit.frame.options.time:
            notes += notes_on_bias(fit)
        if (asked.residuals or "influential" in results.tables) and _lacks_leverage(fit):
            reason = "the fixed effects have too many levels"
            message = f"Leverage, and what needs it, is left empty: {reason}."
            notes.append(Note.always("no-leverage", everywhere, message))
        if "cv_rmse" in results.statistics:
            reason = "one row alone decides a coefficient"
            reason = "the fixed effects have too many levels" if _lacks_leverage(fit) else reason
            message = f"There is no leave-one-out error: {reason}."
            notes.append(Note.always("no-cv", np.isnan(results.statistics["cv_rmse"]), message))
        notes = [note._replace(groups=note.groups & ~fit.failures.failed) for note in notes]
        return results._replace(notes=[note for note in notes if note.groups.any()])


def _lacks_leverage(fit: Fit) -> bool:
    absorber = fit.estimates.solution.absorber
    return absorber is not None and not absorber.has_leverage


def _gaps(fit: Fit) -> dict[str | None, Ints]:
    lost = fit.frame.counts.lost.items()
    return {cause.column: rows for cause, rows in lost if cause.kind == "missing"}


def _on_gaps(fit: Fit) -> Iterator[Note]:
    counts, gaps = fit.frame.counts, _gaps(fit)
    otherwise = sum(rows for cause, rows in counts.lost.items() if cause.kind != "missing")
    with_gaps = counts.read - counts.used - otherwise

    def missing(group: int) -> str:
        each = join_words(
            [f"{name} ({rows[group]:,})" for name, rows in gaps.items() if rows[group]]
        )
        return f"Dropped {pluralize(with_gaps[group], 'row')} with a gap in {each}."

    yield Note("missing-values", with_gaps[:-1] > 0, missing)
    if with_gaps[-1]:
        rows, columns = pluralize(with_gaps[-1], "row"), join_words(fit.frame.options.by, last="or")
        message = f"In no group: {rows} with a gap in {columns}."
        yield Note.always("missing-values", counts.used[:-1] > 0, message)


def _on_other_rows(fit: Fit) -> Iterator[Note]:
    frame = fit.frame
    lost = {cause.kind: rows for cause, rows in frame.counts.lost.items()}
    for kind, (code, reason) in _DROPPED_ROWS.items():
        if kind in lost:
            yield Note(code, lost[kind][:-1] > 0, partial(_rows_dropped, lost[kind], reason))

    if frame.request.rows == "common":
        yield from _on_common_rows(fit)


def _on_common_rows(fit: Fit) -> Iterator[Note]:
    """Name what the other columns of the table need, and this fit loses rows to."""
    frame = fit.frame
    formula = fit.design.formula
    needed = required_by([formula]) | frame.request.required_beside_formulas()
    needed_keys = {*needed.names, *(factor.key for factor in needed.computed_factors)}
    losses = {str(name): rows for name, rows in _gaps(fit).items() if name not in needed_keys}

    lost = {cause.kind: rows for cause, rows in frame.counts.lost.items()}
    has_other_effects = any(other.effects != formula.effects for other in frame.formulas)
    if has_other_effects and "singleton" in lost:
        losses["singletons"] = lost["singleton"]
    if has_other_effects or not fit.traits.has_link:
        causes = {"no-variation": "levels without variation", "separation": "separation"}
        losses |= {words: lost[kind] for kind, words in causes.items() if kind in lost}
    if losses:
        message = (
            f"All fits share their rows, so this one also loses some to {join_words([*losses])}."
        )
        yield Note.always("common-rows", np.sum(list(losses.values()), axis=0)[:-1] > 0, message)


def _on_missing_periods(fit: Fit) -> Iterator[Note]:
    frame = fit.frame
    timeline = frame.table.timeline
    if timeline is None or not timeline.skips:
        return
    required = required_by([fit.design.formula]) | frame.request.required_beside_formulas()
    if not DerivedColumnPlan(frame.table.derived).uses_lags(
        required | frame.request.required_otherwise()
    ):
        return

    period = timeline.clock.period
    message = (
        f"A period of {period} is missing before {pluralize(timeline.skips, 'row')}, "
        "so the lags of those rows are missing values."
    )
    if "day" in str(period):
        message += " To take the previous row instead, as for trading days, add --period row."
    yield Note.always("missing-periods", np.ones(frame.groups, dtype=bool), message)


def _on_response_codes(fit: Fit) -> Iterator[Note]:
    """Warn if the codes of a response run from Yes to No, which reverses the signs of a logit."""
    formula = fit.design.formula
    table = fit.frame.table
    name = formula.response.column
    if name is None or name not in table.labelled_columns or formula.response_levels:
        return
    levels = table.levels.get(name)
    if levels is None or len(levels) != 2:
        return
    lower, higher = levels.labels([0, 1])
    if success_label([lower, higher]) == lower:
        message = (
            f"{name} is fitted as its codes, and {quoted(higher)} has the higher code. "
            f"So a positive coefficient means less of {quoted(lower)}."
        )
        yield Note.warning("value-labels", np.ones(fit.frame.groups, dtype=bool), message)


def _rows_dropped(rows: Ints, reason: str, group: int) -> str:
    return f"Dropped {pluralize(rows[group], 'row')} {reason}."


def _on_collinearity(fit: Fit) -> Iterator[Note]:
    """A note for each term that loses many columns, and one for each other column, up to a few."""
    estimates, coding = fit.estimates, fit.design.coding
    if not estimates.dropped.any():
        return

    def outcome(subject: str) -> str:
        shared = "Showing the minimum-norm solution, one of many."
        return shared if estimates.minimum_norm else f"{subject} dropped."

    def of_term(term: Term, column_indices: Ints, group: int) -> str:
        return f"{describe_dependent_term(estimates, group, term, column_indices)}. {outcome('They were')}"

    def of_column(column_index: int, group: int) -> str:
        return f"{describe_dependency(estimates, group, column_index)}. {outcome('It was')}"

    singly = estimates.dropped.copy()
    for term, own in zip(fit.design.formula.terms, coding.term_indices, strict=True):
        many = estimates.dropped[:, own].sum(axis=1) > _NAMED_DROPS_OF_A_TERM
        singly[:, own] &= ~many[:, None]
        yield Note("collinear", many, partial(of_term, term, own), is_warning=True)
    named, rest = np.split(np.flatnonzero(singly.any(axis=0)), [_NAMED_DROPS])
    for column_index in named.tolist():
        yield Note(
            "collinear", singly[:, column_index], partial(of_column, column_index), is_warning=True
        )

    def of_the_rest(group: int) -> str:
        return f"Also collinear: {join_words([coding.names[n] for n in rest if singly[group, n]])}."

    yield Note("collinear", any_each(singly[:, rest]), of_the_rest, is_warning=True)


def _on_the_fit(fit: Fit) -> Iterator[Note]:
    estimates = fit.estimates
    measures = "the null deviance and pseudo-R²" if fit.traits.has_link else "R² and F"
    yield Note.always(
        "ill-conditioned",
        estimates.solution.inflation > NEARLY_COLLINEAR_INFLATION,
        "Columns are nearly collinear, so extra precision was used. center() may help.",
    )
    yield Note.warning(
        "no-residual-df",
        (estimates.df_resid <= 0) & estimates.exact,
        "There are as many parameters as rows: the fit is exact, and has no standard errors.",
    )
    yield Note.warning(
        "exact-fit",
        estimates.exact & (estimates.df_resid > 0),
        "The fit is exact: every residual is zero, so there is nothing to test.",
    )
    yield Note.warning(
        "uncentred",
        ~(estimates.spans_constant | estimates.has_effects),
        f"With no intercept, {measures} are uncentred, and not comparable with the usual ones.",
    )


def notes_on_bias(fit: Fit) -> Iterator[Note]:
    """Yield the warnings on predictors that are not exogenous."""
    yield from _on_endogenous_terms(fit)
    if fit.effects is None or not has_lagged_response(fit.design.formula):
        return
    rows_per_level = fit.estimates.nobs / fit.effects.most_levels

    def message(group: int) -> str:
        return (
            f"With {format_short(rows_per_level[group], 2)} rows for each level of a fixed effect, "
            "the lagged response's estimate tends to be too low (Nickell's bias)."
        )

    yield Note("short-panel", rows_per_level < limits.SHORT_PANEL, message, is_warning=True)


def has_lagged_response(formula: Formula) -> bool:
    """Among the predictors that no instrument stands in for."""
    response = {source for name in formula.response.names for source in _sources(name)}
    names = (name for term in formula.exogenous for name in term_columns(term))
    return any(
        name.startswith(LAG_FUNCTIONS) and response & (_sources(name) - {name}) for name in names
    )


def _sources(name: str) -> set[str]:
    return set(sought_for(RequiredColumns({name: None}))) if looks_derived(name) else {name}


def _on_endogenous_terms(fit: Fit) -> Iterator[Note]:
    formula, everywhere = fit.design.formula, np.ones(fit.frame.groups, dtype=bool)
    for own in formula.instrumented:
        columns = set(term_columns(own))
        if made := [term_label(t) for t in formula.exogenous if columns <= set(term_columns(t))]:
            message = f"{term_label(own)} is instrumented, but not {join_words(made)}, which is made of it."
            advice = "Move that term after the |, and give it an instrument of its own."
            yield Note.warning("not-instrumented", everywhere, message, advice)
