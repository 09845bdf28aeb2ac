"""Notes on designs whose estimates are known to be biased, however many units they have."""

from collections.abc import Iterator

import numpy as np

from regcli import limits
from regcli.errors import listed
from regcli.estimate.derived_columns import sought_for
from regcli.estimate.fitting import Fit
from regcli.estimate.required_columns import RequiredColumns
from regcli.formula.derived import LAG_FUNCTIONS, looks_derived
from regcli.formula.terms import Formula, term_columns, term_label
from regcli.results.records import Note
from regcli.words.numbers import short


def notes_on_bias(fit: Fit) -> Iterator[Note]:
    """Yield the warnings on predictors that are not exogenous."""
    yield from _on_endogenous_terms(fit)
    if fit.effects is None or not has_lagged_response(fit.design.formula):
        return
    rows_per_level = fit.estimates.nobs / fit.effects.most_levels

    def message(group: int) -> str:
        return (
            f"With {short(rows_per_level[group], 2)} rows for each level of a fixed effect, "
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
            message = (
                f"{term_label(own)} is instrumented, but not {listed(made)}, which is made of it."
            )
            advice = "Move that term after the |, and give it an instrument of its own."
            yield Note.warning("not-instrumented", everywhere, message, advice)
