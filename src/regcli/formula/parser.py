"""A precedence-climbing parser with R's precedence. Nothing is ever evaluated as Python."""

from collections.abc import Mapping

from regcli import limits
from regcli.errors import Span, UsageError
from regcli.formula.derived import DATE_PARTS, LAG_FUNCTIONS, as_name
from regcli.formula.syntax import Node
from regcli.formula.tokens import QUOTE_HINT, Token, tokenize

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
