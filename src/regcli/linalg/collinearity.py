"""Why a column adds nothing, by name."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from regcli.design.coding import CONSTANT
from regcli.errors import join_words
from regcli.formula.terms import Term, term_label
from regcli.linalg.estimates import Estimates
from regcli.numeric.arrays import Ints
from regcli.rounding import format_short

_LONGEST_EQUATION = 6


def describe_dependency(estimates: Estimates, group: int, column_index: int) -> str:
    names = estimates.solution.problem.design.coding.names
    column = np.count_nonzero(estimates.dropped[:, :column_index].any(axis=0))
    weights, name = -estimates.dependencies[group, :, column], names[column_index]
    sources = [int(source) for source in np.flatnonzero(weights) if source != column_index]
    others = join_words([names[source] for source in sources])
    if estimates.has_effects:
        beside = f"{others} and " if sources else ""
        return f"{name} is collinear with {beside}the fixed effects, which absorb it"
    if not sources:
        return f"{name} is 0 in every row used"
    if sources == [CONSTANT]:
        value = format_short(weights[CONSTANT], 6)
        return f"{name} is constant at {value}, so it is collinear with the Intercept"
    trap = len(sources) > 1 and np.allclose(weights[sources], [1] + [-1] * (len(sources) - 1))
    text = f"{name} is collinear with {others}" + (
        " (the dummy trap)" if trap and CONSTANT in sources else ""
    )
    if len(sources) > _LONGEST_EQUATION:
        return text
    terms = [
        (float(weights[source]), names[source] if source != CONSTANT else "") for source in sources
    ]
    return f"{text}: {name} = {equation(terms, partial(format_short, digits=6), '*')}"


def describe_dependent_term(
    estimates: Estimates, group: int, term: Term, column_indices: Ints
) -> str:
    """For a term that loses many columns: the other terms that they are made of."""
    design = estimates.solution.problem.design
    dropped = np.zeros(design.width, dtype=bool)
    dropped[column_indices] = estimates.dropped[group, column_indices]
    sources = (
        estimates.dependencies[group][:, dropped[estimates.dropped.any(axis=0)]].any(axis=1)
        & ~dropped
    )
    pairs = zip(design.formula.terms, design.coding.term_indices, strict=True)
    others = [term_label(other) for other, own in pairs if other != term and sources[own].any()]
    if estimates.has_effects:
        others.append("the fixed effects")
    some = f"{dropped.sum():,} of the {design.active[group, column_indices].sum():,} columns"
    state = f"collinear with {join_words(others)}" if others else "constant or collinear"
    return f"{some} of {term_label(term)} are {state}"


def equation(terms: Sequence[tuple[float, str]], spell: Callable[[float], str], times: str) -> str:
    """`1 - 2*x`, from weights and names. A constant has no name."""
    text = ""
    for weight, name in terms:
        size = spell(abs(weight))
        part = name if name and size == "1" else f"{size}{times}{name}" if name else size
        if text:
            text += f" - {part}" if weight < 0 else f" + {part}"
        else:
            text = f"-{part}" if weight < 0 else part
    return text
