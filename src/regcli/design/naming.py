"""A design's coefficients and terms, for expressions that name them."""

from itertools import product

import numpy as np

from regcli.design.coding import CONSTANT, Part
from regcli.design.design import Design
from regcli.formula.restrictions import Entry, Restrictions, TermIndex, restrictions
from regcli.formula.terms import Variable, term_label
from regcli.numeric.arrays import Bools


def coefficient_index(design: Design) -> TermIndex:
    return TermIndex(_entries(design), "coefficient")


def _entries(design: Design) -> list[Entry]:
    """By slot. The constant has no name unless the model has an intercept."""
    entries = [
        Entry(name, [(part.variable, part.subscript) for part in parts])
        for name, parts in zip(design.coding.names, design.coding.columns, strict=True)
    ]
    if not design.coding.has_intercept:
        entries[CONSTANT] = Entry("", [])
    return entries


def index_with_references(design: Design) -> tuple[TermIndex, Bools]:
    """After the slots come the columns that a baseline level leaves out.

    Also gives the (group, entry) coefficients that are zero for that reason.
    """
    entries, columns = _entries(design), list(design.coding.columns)
    have = set(design.coding.names)
    for term in (term for term in design.formula.terms if any(part.factor for part in term)):
        for parts in product(*(_parts(design, variable) for variable in term)):
            if (name := ":".join(part.label for part in parts)) not in have:
                entries.append(Entry(name, [(part.variable, part.subscript) for part in parts]))
                columns.append(parts)
    zero = ~np.pad(design.coding.active, ((0, 0), (0, len(columns) - design.size)))
    levels = {
        key: {label: n for n, label in enumerate(f.labels)} for key, f in design.factors.items()
    }
    for entry, parts in enumerate(columns):
        for variable, level, _ in parts:
            if level is not None:
                present = design.factors[variable.key].present
                zero[:, entry] &= present[:, levels[variable.key][level]]
    zero[:, CONSTANT] = False
    return TermIndex(entries, "coefficient"), zero


def _parts(design: Design, variable: Variable) -> list[Part]:
    if variable.factor:
        return [Part(variable, label) for label in design.factors[variable.key].labels]
    return [Part(variable, None, number + 1) for number in range(variable.width)]


def term_index(design: Design) -> TermIndex:
    terms = design.formula.terms
    return TermIndex([Entry(term_label(t), [(part, None) for part in t]) for t in terms], "term")


def restrictions_on(design: Design, hypothesis: str) -> Restrictions:
    indexes = index_with_references(design)[0], term_index(design)
    return restrictions(hypothesis, *indexes, design.coding.term_indices, design.size)
