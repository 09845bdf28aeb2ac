"""Looking up a design's coefficients and terms by the names that expressions use for them."""

from collections.abc import Iterator, Sequence
from itertools import product

import numpy as np

from regcli.design.coding import CONSTANT, Part
from regcli.design.design import Design
from regcli.formula.restrictions import IndexEntry, Restrictions, TermIndex, build_restrictions
from regcli.formula.terms import Variable, term_label
from regcli.numeric.arrays import Bools


def coefficient_index(design: Design) -> TermIndex:
    """Return an index that finds a coefficient's column by its name."""
    return TermIndex(_coefficient_entries(design), "coefficient")


def term_index(design: Design) -> TermIndex:
    """Return an index that finds a term's position in the formula by its name."""
    entries = []
    for term in design.formula.terms:
        entries.append(IndexEntry(term_label(term), [(variable, None) for variable in term]))
    return TermIndex(entries, "term")


def index_with_references(design: Design) -> tuple[TermIndex, Bools]:
    """Return an index of the coefficients, followed by those that reference levels leave out.

    The second result flags the (group, entry) coefficients that are zero for that reason: the
    group has all of the entry's levels, but no column for it.
    """
    entries = _coefficient_entries(design)
    columns = list(design.coding.columns)
    for name, parts in _omitted_columns(design):
        entries.append(_entry(name, parts))
        columns.append(parts)

    level_of = {}
    for key, factor in design.factors.items():
        level_of[key] = {label: level for level, label in enumerate(factor.labels)}

    n_omitted = len(columns) - design.n_coded_columns
    is_zero = ~np.pad(design.coding.active, ((0, 0), (0, n_omitted)))
    for index, parts in enumerate(columns):
        for part in parts:
            if part.level is not None:
                key = part.variable.key
                is_zero[:, index] &= design.factors[key].present[:, level_of[key][part.level]]
    is_zero[:, CONSTANT] = False
    return TermIndex(entries, "coefficient"), is_zero


def restrictions_on(design: Design, hypothesis: str) -> Restrictions:
    """Return the linear restrictions that a hypothesis puts on a design's coefficients."""
    coefficients, _ = index_with_references(design)
    terms = term_index(design)
    return build_restrictions(
        hypothesis, coefficients, terms, design.coding.term_indices, design.n_coded_columns
    )


def _coefficient_entries(design: Design) -> list[IndexEntry]:
    """Return an entry for each column. The constant has no name unless there is an intercept."""
    coding = design.coding
    entries = [
        _entry(name, parts) for name, parts in zip(coding.names, coding.columns, strict=True)
    ]
    if not coding.has_intercept:
        entries[CONSTANT] = IndexEntry("", [])
    return entries


def _entry(name: str, parts: Sequence[Part]) -> IndexEntry:
    return IndexEntry(name, [(part.variable, part.subscript) for part in parts])


def _omitted_columns(design: Design) -> Iterator[tuple[str, tuple[Part, ...]]]:
    """Yield the name and the parts of each further column that a dummy for every level makes."""
    existing = set(design.coding.names)
    for term in design.formula.terms:
        if not any(variable.is_factor for variable in term):
            continue
        for parts in product(*(_all_parts(design, variable) for variable in term)):
            name = ":".join(part.label for part in parts)
            if name not in existing:
                yield name, parts


def _all_parts(design: Design, variable: Variable) -> list[Part]:
    if variable.is_factor:
        return [Part(variable, label) for label in design.factors[variable.key].labels]
    return [Part(variable, number=number) for number in range(1, variable.width + 1)]
