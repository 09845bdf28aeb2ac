"""The parts of a formula: response ~ predictors | fixed effects | instrumented ~ instruments."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from regcli.errors import UsageError, shell_word
from regcli.formula.expressions import require_arithmetic
from regcli.formula.parser import parse_sides
from regcli.formula.syntax import Node
from regcli.formula.tokens import QUOTE_HINT
from regcli.formula.transforms import NESTING

INSTRUMENTS_HINT = "To instrument d by z, write y ~ x | d ~ z."
_SINGLE_TERMS = ("name", "call", "cross", "number")


class Sides(NamedTuple):
    """A parsed formula whose `.` is not yet filled in."""

    text: str
    response: Node
    predictors: Node
    effects: tuple[tuple[Node, ...], ...] = ()
    first_stage: tuple[Node, ...] = ()  # the instrumented and the instruments, if there are any
    written_effects: tuple[Node, ...] = ()  # the fixed effects as they were typed
    spellings: Mapping[str, str] = {}  # second spellings of a column's name, and the first one

    @property
    def has_dot(self) -> bool:
        return any(node.kind == "dot" for node in self.predictors.walk())

    def lone_names(self) -> list[Node]:
        """The columns that are written as terms by themselves, not made by `*` or `.`."""
        return list(_added_names(self.predictors))

    def instruments_hint(self) -> str:
        """Say how to write the formula, if what follows its | was meant as instruments."""
        if self.first_stage:
            return INSTRUMENTS_HINT
        return _ivreg_hint(self.response, self.predictors, self.written_effects)

    def spoken_for(self) -> list[Node]:
        """The names that `.` leaves out."""
        effects = (name for effect in self.effects for name in effect)
        return [*effects, *(n for part in (self.response, *self.first_stage) for n in part.names())]


def parse_formula(text: str, constant_pi: bool = False, spellings: Mapping[str, str] = {}) -> Sides:
    """Split a formula into its parts. `spellings` maps some names to the ones to use instead."""
    response, right, instruments = parse_sides(text, constant_pi, spellings)
    response = as_column(response) if response.kind == "number" else response
    require_arithmetic(response, NESTING)
    if not response.names():
        raise UsageError("the response names no column", span=response.span, hint=QUOTE_HINT)
    predictors, *parts = right.args if right.kind == "or" else (right,)
    first_stage: tuple[Node, ...] = ()
    if instruments is not None:
        first_stage = _first_stage(parts.pop() if parts else None, instruments)
    if len(parts) > 1:
        hint = f"Join fixed effects with +: y ~ x | firm + year. {INSTRUMENTS_HINT}"
        raise UsageError("this is one | too many", span=parts[1].span, hint=hint)
    listed = parts[0].args if parts and set(parts[0].operators) == {"+"} else parts
    sides = Sides(text, response, predictors, (), first_stage, tuple(listed), spellings)
    effects = {node.key: _effect(node, sides) for node in listed}
    return sides._replace(effects=tuple(effects.values()))


def _ivreg_hint(response: Node, predictors: Node, after_bar: Sequence[Node]) -> str:
    """Translate the formula of R's ivreg, which lists all exogenous variables after the |."""
    terms = predictors.args if predictors.kind == "sum" else (predictors,)
    is_plain_sum = predictors.kind != "sum" or "-" not in predictors.operators
    if not is_plain_sum or any(term.kind not in _SINGLE_TERMS for term in (*terms, *after_bar)):
        return INSTRUMENTS_HINT

    left = {term.key for term in terms}
    right = {term.key for term in after_bar}
    exogenous = [term for term in terms if term.key in right or _needs_no_instrument(term)]
    instrumented = [term for term in terms if term not in exogenous]
    instruments = [term for term in after_bar if term.key not in left and term.kind != "number"]
    if not (instrumented and instruments):
        return INSTRUMENTS_HINT

    formula = (
        f"{response.span.excerpt} ~ {_sum_of(exogenous) or 1} | "
        f"{_sum_of(instrumented)} ~ {_sum_of(instruments)}"
    )
    return f"If these are instruments, as in R's ivreg, write: {shell_word(formula)}"


def _needs_no_instrument(term: Node) -> bool:
    return term.kind == "number" or term.is_call("offset")


def _sum_of(terms: Sequence[Node]) -> str:
    return " + ".join(term.span.excerpt for term in terms)


def _first_stage(instrumented: Node | None, instruments: Node) -> tuple[Node, Node]:
    if instrumented is None:
        message = "a second ~ goes after a |, with what is instrumented"
        raise UsageError(message, span=instruments.span, hint=INSTRUMENTS_HINT)
    if instruments.kind == "or":
        message = "the instruments come last, after the fixed effects"
        raise UsageError(message, span=instruments.span, hint="Write y ~ x | firm | d ~ z.")
    for node in (*instrumented.walk(), *instruments.walk()):
        if node.kind == "dot" or node.is_call("offset"):
            raise UsageError("this can only stand among the predictors", span=node.span)
    return instrumented, instruments


def _added_names(node: Node) -> Iterator[Node]:
    if node.kind == "name":
        yield node
    elif node.kind in ("sum", "group"):
        for sign, part in zip(("+", *node.operators), node.args, strict=True):
            yield from _added_names(part) if sign == "+" else ()


def _effect(node: Node, sides: Sides) -> tuple[Node, ...]:
    """A column, or several whose combinations are the levels: `a:b`, or fixest's `a^b`."""
    node = node.bare
    if node.kind in ("cross", "power") or (node.is_call("C", "factor") and len(node.args) == 1):
        return tuple(name for arg in node.args for name in _effect(arg, sides))
    if node.kind != "name":
        hint = "Write columns, as in y ~ x | firm + year, or firm:year for their combinations."
        hint += f"\n{sides.instruments_hint()}"
        raise UsageError("this cannot be a fixed effect", span=node.span, hint=hint)
    return (node,)


def as_column(number: Node) -> Node:
    """Where no number has a meaning, digits name a column, such as a year."""
    return number._replace(kind="name")
