"""Where a variable's columns are zero, which is where the terms crossed with it are read."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from regcli.design.design import Design
from regcli.errors import listed
from regcli.formula.syntax import Node
from regcli.formula.transforms import transform_of
from regcli.formula.variables import Variable
from regcli.numeric.arrays import Bools

LOGS = ("log", "log2", "log10")


def numeric_origin(variable: Variable, say: Callable[[str], str] = str) -> str:
    transform = transform_of(variable.node.bare)
    if transform and transform.origin:
        return transform.origin.format(say(transform.inner.label))
    column, value = zero_at(variable)
    return f"{say(variable.label)} is 0" if column is None else f"{say(column.label)} is {value}"


def zero_at(variable: Variable) -> tuple[Node | None, int]:
    """The column, and the value of it, that make the variable zero, if that is plain."""
    node = variable.node.bare
    logged = node.is_call(*LOGS)
    transform = transform_of(node)
    if transform and transform.origin:
        return None, 0
    rooted = logged or transform or node.kind == "power" or node.is_call("sqrt", "abs", "log1p")
    inner = node.args[0].bare if rooted else node
    return inner if inner.kind == "name" else None, int(logged)


def where_it_holds(design: Design, tested: Bools) -> NDArray[Any]:
    """For each group, what a test of these slots takes for granted; None if nothing.

    A term is read where its partners are zero, unless their interaction is tested with it.
    """
    pairs = list(zip(design.formula.terms, design.coding.term_slots, strict=True))
    inside = [set(term) for term, slots in pairs if tested[slots].any()]
    partners = dict.fromkeys(
        part
        for term, slots in pairs
        for variable in inside
        if variable < set(term) and not tested[slots].any()
        for part in term
        if part not in variable
    )
    groups = len(design.active)
    clauses = [
        [f"{part.label} is {factor.labels[level]}" for level in factor.baseline]
        if (factor := design.factors.get(part.key))
        else [numeric_origin(part)] * groups
        for part in partners
    ]
    texts = [listed(list(dict.fromkeys(own))) for own in zip(*clauses, strict=True)]
    return np.array(texts, dtype=object) if texts else np.full(groups, None)
