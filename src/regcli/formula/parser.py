"""Parsing formulas and expressions, with the precedence of R. Nothing is run as Python."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from regcli import limits
from regcli.errors import Span, UsageError
from regcli.formula.expressions import require_arithmetic
from regcli.formula.syntax import (
    DATE_PARTS,
    LAG_FUNCTIONS,
    QUOTE_HINT,
    Node,
    Token,
    as_name,
    tokenize,
)
from regcli.formula.transforms import NESTING
from regcli.hints import shell_word

_CHAINS = (
    ("or", ("|",)),
    ("and", ("&",)),
    ("compare", ("==", "!=", "<", "<=", ">", ">=")),
    ("in", ("%in%",)),
    ("sum", ("+", "-")),
    ("product", ("*", "/", "%%")),
    ("cross", (":",)),
)
_PRECEDENCE = {mark: rank for rank, (_, marks) in enumerate(_CHAINS) for mark in marks}
_TIGHTEST = len(_CHAINS)
_WORD_OPERATORS = {"and": "&", "or": "|"}
_TRUTHS = {"TRUE": "1", "FALSE": "0"}
# Operators deepen the tree as parentheses do; this keeps every walk within Python's stack.
_DEEPEST_TREE = 220
_TOO_DEEP = f"this is nested too deeply: the limit is {limits.FORMULA_NESTING} levels"

INSTRUMENTS_HINT = "To instrument d by z, write y ~ x | d ~ z."
_SINGLE_TERMS = ("name", "call", "cross", "number")


def parse_expression(text: str, constant_pi: bool = False) -> Node:
    """`pi` is a name, unless the input is known to have no such column."""
    parser = _Parser(text, constant_pi)
    node = parser.expression()
    parser.finish()
    return node


def parse_derived(name: str, constant_pi: bool) -> Node:
    """The call that a derived column is named after."""
    parser = _Parser(name, constant_pi)
    function = parser.take()
    parser.expect("(")
    call = parser.call(function.value, function.span)
    parser.finish()
    as_name(call)
    return call


def parse_list(text: str) -> list[Node]:
    """Expressions with commas between them."""
    parser = _Parser(text)
    nodes = [parser.expression()]
    while parser.accept(","):
        nodes.append(parser.expression())
    parser.finish()
    return nodes


def parse_sides(
    text: str, constant_pi: bool, spellings: Mapping[str, str]
) -> tuple[Node, Node, Node | None]:
    """Parse the two sides of `response ~ predictors`, and the instruments after a second ~.

    A name that is a key of `spellings` is replaced by its value.
    """
    parser = _Parser(text, constant_pi, spellings)
    if parser.accept("~"):
        span = parser.tokens[0].span
        raise UsageError("the formula has no response before its ~", span=span, hint=QUOTE_HINT)
    left = parser.expression()
    parser.expect("~")
    right = parser.expression()
    instruments = parser.expression() if parser.accept("~") else None
    parser.finish()
    return left, right, instruments


class _Parser:
    def __init__(
        self, text: str, constant_pi: bool = False, spellings: Mapping[str, str] = {}
    ) -> None:
        self.text = text
        self.constant_pi = constant_pi
        self.spellings = spellings
        self.tokens = tokenize(text)
        self.position = self.nesting = self.depth = 0

    @property
    def next(self) -> Token:
        return self.tokens[self.position]

    @property
    def operator(self) -> str:
        if self.next.kind == "word":
            return _WORD_OPERATORS.get(self.next.value, "")
        return self.next.value if self.next.kind == "operator" else ""

    def take(self) -> Token:
        self.position += 1
        return self.tokens[self.position - 1]

    def accept(self, operator: str) -> bool:
        found = self.operator == operator
        self.position += found
        return found

    def expect(self, operator: str) -> None:
        if not self.accept(operator):
            raise self.unexpected(operator)

    def finish(self) -> None:
        if self.next.kind != "end":
            raise self.unexpected("an operator")

    def unexpected(self, wanted: str) -> UsageError:
        kind, _, span = self.next
        found = "the end" if kind == "end" else repr(span.excerpt[:40])
        spaced = kind in ("word", "number", "level") and self.position > 0
        hint = QUOTE_HINT if spaced else None
        return UsageError(f"expected {wanted}, found {found}", span=span, hint=hint)

    def since(self, start: Span) -> Span:
        return Span(self.text, start.start, self.tokens[self.position - 1].span.end)

    def nested(self, rank: int = 0) -> Node:
        self.nesting += 1
        node = self.expression(rank)
        self.nesting -= 1
        return node

    def expression(self, lowest: int = 0) -> Node:
        self.depth += 1
        if self.nesting > limits.FORMULA_NESTING or self.depth > _DEEPEST_TREE:
            raise UsageError(_TOO_DEEP, span=self.next.span)
        node = self.operand()
        while (rank := _PRECEDENCE.get(self.operator, -1)) >= lowest:
            args, operators = [node], []
            while _PRECEDENCE.get(self.operator) == rank:
                operators.append(self.operator)
                self.take()
                args.append(self.expression(rank + 1))
            node = Node(_CHAINS[rank][0], self.since(node.span), "", tuple(args), tuple(operators))
            node = _membership(node) if node.kind == "in" else node
        self.depth -= 1
        if self.depth == 0:
            _require_shallow(node)
        return node

    def operand(self) -> Node:
        start = self.next.span
        negation = self.operator == "!" or self.next[:2] == ("word", "not")
        if negation or self.operator in ("-", "+"):
            sign = "!" if negation else self.operator
            self.take()
            inner = self.nested(_PRECEDENCE["=="] if negation else _TIGHTEST)
            return Node("unary", self.since(start), sign, (inner,))
        node = self.atom()
        if self.next.kind == "level":
            level = self.take().value
            node = Node("level", self.since(start), level, (node,))
        if self.accept("^"):
            exponent = self.nested(_TIGHTEST)
            node = Node("power", self.since(start), "", (node, exponent), ("^",))
        return node

    def atom(self) -> Node:
        kind, value, span = self.next
        if self.accept("("):
            inner = self.nested()
            self.expect(")")
            return Node("group", self.since(span), "", (inner,))
        if kind not in ("number", "name", "text", "word"):
            raise self.unexpected("a name or a number")
        self.take()
        if kind == "name":
            return self.name(span, value)
        if kind != "word":
            return Node(kind, span, value)
        if self.accept("("):
            call = self.call(value.removeprefix("np."), span)
            return as_name(call) if call.is_call(*LAG_FUNCTIONS, *DATE_PARTS) else call
        if value == "np.pi" or (value == "pi" and self.constant_pi):
            return Node("number", span, "pi")
        if value in _TRUTHS:
            return Node("number", span, _TRUTHS[value])
        if value == ".":
            return Node("dot", span, value)
        return self.name(span, value)

    def name(self, span: Span, name: str) -> Node:
        return Node("name", span, self.spellings.get(name, name))

    def call(self, function: str, start: Span) -> Node:
        args: list[Node] = []
        while not self.accept(")"):
            if args and not self.accept(","):
                raise self.unexpected(")")
            first = self.next
            named = first.kind == "word" and self.tokens[self.position + 1].span.excerpt == "="
            if named and (args or function == "at"):
                self.position += 2
                inner = self.nested()
                args.append(Node("keyword", self.since(first.span), first.value, (inner,)))
            else:
                args.append(self.nested())
        if function == "Q" and [arg.kind for arg in args] == ["text"]:
            return self.name(self.since(start), args[0].value)
        return Node("call", self.since(start), function, tuple(args))


def _membership(chain: Node) -> Node:
    """`x %in% c(1, 2)`, with x and then each member as its arguments."""
    sought, members, *more = chain.args
    if more or not (members.is_call("c") and members.args):
        hint = "Write x %in% c(1, 2), in parentheses if arithmetic follows."
        raise UsageError("%in% takes a list", span=chain.args[-1].span, hint=hint)
    if sought.kind in ("sum", "product"):  # R binds it tighter than + and *, but not than %%
        hint = "Put parentheses around what is sought, or write I(x %in% c(1, 2))."
        raise UsageError("this can be read in two ways", span=chain.span, hint=hint)
    kinds = {arg.bare.kind if arg.bare.kind in ("text", "keyword") else "" for arg in members.args}
    if len(kinds) > 1 or "keyword" in kinds:
        raise UsageError("c() takes only numbers, or only quoted text", span=members.span)
    return Node("in", chain.span, "", (sought, *members.args))


def _require_shallow(node: Node) -> None:
    layer = [node]
    for _ in range(_DEEPEST_TREE):
        layer = [arg for parent in layer for arg in parent.args]
        if not layer:
            return
    raise UsageError(_TOO_DEEP, span=layer[0].span)


class ParsedFormula(NamedTuple):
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


def parse_formula(
    text: str, constant_pi: bool = False, spellings: Mapping[str, str] = {}
) -> ParsedFormula:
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
    sides = ParsedFormula(text, response, predictors, (), first_stage, tuple(listed), spellings)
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


def _effect(node: Node, sides: ParsedFormula) -> tuple[Node, ...]:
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
