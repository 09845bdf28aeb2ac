"""The notes on a fit: when each one applies, and its words."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from regcli.errors import counted, listed
from regcli.estimate.fitting import Estimate
from regcli.estimate.model_frame import required_by
from regcli.formula.terms import Term
from regcli.numeric.arrays import Ints, any_each
from regcli.numeric.tolerances import NEARLY_COLLINEAR_INFLATION
from regcli.options import Analyses
from regcli.results.records import Note
from regcli.words.collinearity import describe_dependency, describe_dependent_term

_FEW_CLUSTERS = 30
_NAMED_DROPS, _NAMED_DROPS_OF_A_TERM = 12, 3


def remarks_on(estimate: Estimate, analyses: Analyses) -> list[Note]:
    everywhere = np.ones(estimate.frame.sample.groups, dtype=bool)
    notes = [
        Note(code, everywhere, partial(_always, message))
        for code, message in dict.fromkeys(estimate.frame.table.notes)
    ]
    notes += [
        *_on_rows(estimate),
        *_on_terms(estimate),
        *_on_fit(estimate),
        *_on_errors(estimate),
    ]
    absorbed = estimate.solved.absorber and not estimate.fitted.effect_leverage
    if absorbed and (analyses.residuals or estimate.influential is not None):
        message = (
            "Leverage, and what needs it, is left empty: the fixed effects have too many levels."
        )
        notes.append(Note("no-leverage", everywhere, partial(_always, message)))
    failed = estimate.failures.failed
    notes = [note._replace(groups=note.groups & ~failed) for note in notes]
    return [note for note in notes if note.groups.any()]


def _always(message: str, group: int) -> str:
    return message


def _on_rows(estimate: Estimate) -> Iterator[Note]:
    frame, counts = estimate.frame, estimate.frame.counts
    gaps = {cause.column: rows for cause, rows in counts.lost.items() if cause.kind == "missing"}
    others = {cause.kind: rows for cause, rows in counts.lost.items() if cause.kind != "missing"}
    with_gaps = counts.read - counts.used - sum(others.values())

    def missing(group: int) -> str:
        each = listed([f"{name} ({rows[group]:,})" for name, rows in gaps.items() if rows[group]])
        return f"Dropped {counted(with_gaps[group], 'row')} with a gap in {each}."

    yield Note("missing-values", with_gaps[:-1] > 0, missing)
    if with_gaps[-1]:
        message = (
            f"{counted(with_gaps[-1], 'row')} with a gap in {listed(frame.options.by, last='or')}"
        )
        yield Note(
            "missing-values", counts.used[:-1] > 0, partial(_always, f"In no group: {message}.")
        )
    for code, kind, reason in (
        ("zero-weights", "zero-weight", "with a weight of zero"),
        ("singletons", "singleton", "alone in a level of a fixed effect"),
    ):
        if kind in others:
            yield Note(code, others[kind][:-1] > 0, partial(_rows_dropped, others[kind], reason))

    formula = estimate.design.formula
    foreign = set(required_by(frame.formulas).names) - set(required_by([formula]).names)
    costly = {name: rows for name, rows in gaps.items() if name in foreign}
    if "singleton" in others and any(f.effects != formula.effects for f in frame.formulas):
        costly["singletons"] = others["singleton"]
    if costly:
        causes = listed(list(map(str, costly)))
        message = f"Formulas with one response share rows, so this one also loses some to {causes}."
        yield Note("common-rows", sum(costly.values())[:-1] > 0, partial(_always, message))  # type: ignore[index]


def _rows_dropped(rows: Ints, reason: str, group: int) -> str:
    return f"Dropped {counted(rows[group], 'row')} {reason}."


def _on_terms(estimate: Estimate) -> Iterator[Note]:
    fit, names = estimate.fit, estimate.design.coding.names
    pinv = estimate.frame.options.collinear == "pinv"
    outcome = "Showing the minimum-norm solution, one of many." if pinv else "It was dropped."

    def dependency(slot: int, group: int) -> str:
        return f"{describe_dependency(fit, names, group, slot)}. {outcome}"

    def of_term(term: Term, slots: Ints, group: int) -> str:
        text = describe_dependent_term(fit, estimate.design, group, term, slots)
        return f"{text}. {outcome if pinv else 'They were dropped.'}"

    coding = estimate.design.coding
    singly = fit.dropped.copy()
    for term, own in zip(estimate.design.formula.terms, coding.term_slots, strict=True):
        many = fit.dropped[:, own].sum(axis=1) > _NAMED_DROPS_OF_A_TERM
        singly[:, own] &= ~many[:, None]
        yield Note("collinear", many, partial(of_term, term, own))
    slots = np.flatnonzero(singly.any(axis=0))
    for slot in slots[:_NAMED_DROPS]:
        yield Note("collinear", singly[:, slot], partial(dependency, int(slot)))
    rest = slots[_NAMED_DROPS:]

    def the_rest(group: int) -> str:
        return f"Also collinear: {listed([names[slot] for slot in rest if singly[group, slot]])}."

    yield Note("collinear", any_each(singly[:, rest]), the_rest)
    message = "Columns are nearly collinear, so extra precision was used. center() may help."
    nearly_collinear = fit.solution.inflation > NEARLY_COLLINEAR_INFLATION
    yield Note("ill-conditioned", nearly_collinear, partial(_always, message))


def _on_fit(estimate: Estimate) -> Iterator[Note]:
    fit = estimate.fit
    for code, groups, message in (
        (
            "no-residual-df",
            fit.df_resid <= 0,
            "There are as many parameters as rows: the fit is exact, and has no standard errors.",
        ),
        (
            "exact-fit",
            fit.exact & (fit.df_resid > 0),
            "The fit is exact: every residual is zero, so there is nothing to test.",
        ),
        (
            "uncentred",
            ~fit.centred,
            "With no intercept, R² and F are uncentred, and not comparable with the usual ones.",
        ),
    ):
        yield Note(code, groups, partial(_always, message))


def _on_errors(estimate: Estimate) -> Iterator[Note]:
    if counts := estimate.sandwich.cluster_counts:
        fewest = np.min(counts, axis=0)

        def few(group: int) -> str:
            return f"With only {fewest[group]:.0f} clusters, clustered errors tend to be too small."

        yield Note("few-clusters", fewest < _FEW_CLUSTERS, few)
    if estimate.covariance.adjusted is not None:
        message = "The two-way covariance had negative eigenvalues, which were set to zero."
        yield Note("covariance-adjusted", estimate.covariance.adjusted, partial(_always, message))
