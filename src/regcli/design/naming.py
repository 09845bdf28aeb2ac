"""A design's coefficients and terms, for expressions that name them."""

from regcli.design.design import Design
from regcli.design.slots import CONSTANT
from regcli.errors import UsageError
from regcli.formula.restrictions import Restrictions, restrictions
from regcli.formula.term_index import Entry, TermIndex
from regcli.formula.terms import term_label


def coefficient_index(design: Design) -> TermIndex:
    """By slot. The constant has no name unless the model has an intercept."""
    entries = [
        Entry(name, [(part.variable, part.subscript) for part in parts])
        for name, parts in zip(design.coding.names, design.coding.columns, strict=True)
    ]
    if not design.coding.has_intercept:
        entries[CONSTANT] = Entry("", [])
    return TermIndex(entries, "coefficient")


def term_index(design: Design) -> TermIndex:
    terms = design.formula.terms
    return TermIndex([Entry(term_label(t), [(part, None) for part in t]) for t in terms], "term")


def restrictions_on(design: Design, hypothesis: str) -> Restrictions:
    indexes = coefficient_index(design), term_index(design)
    return restrictions(hypothesis, *indexes, design.coding.term_slots)


def has_terms_of(design: Design, hypothesis: str) -> bool:
    try:
        restrictions_on(design, hypothesis)
    except UsageError:
        return False
    return True
