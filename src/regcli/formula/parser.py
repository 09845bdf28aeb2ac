"""Parsing formulas and expressions into syntax trees.

The operators have the precedence that they have in R. No text is ever run as Python.

A formula has the form `response ~ predictors | fixed effects | instrumented ~ instruments`, in
which the parts after the predictors are optional.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from regcli import limits
from regcli.errors import Span, UsageError
from regcli.formula.bins import Bins
from regcli.formula.constants import read_numbers
from regcli.formula.expressions import is_condition, require_arithmetic
from regcli.formula.synonyms import operation, standard_call
from regcli.formula.syntax import (
    DERIVED_FUNCTIONS,
    QUOTE_HINT,
    Node,
    Token,
    derived_name_node,
    formula_text,
    named_arguments,
    tokenize,
)
from regcli.formula.transforms import NESTABLE_TRANSFORMS

INSTRUMENTS_HINT = "To use z as an instrument for d, write y ~ x | d ~ z."

# The binary operators of each kind of chain, from the lowest precedence to the highest.
_CHAIN_OPERATORS = {
    "or": ("|",),
    "and": ("&",),
    "compare": ("==", "!=", "<", "<=", ">", ">="),
    "in": ("%in%",),
    "sum": ("+", "-"),
    "product": ("*", "/", "%%"),
    "cross": (":",),
}
_CHAIN_KINDS = tuple(_CHAIN_OPERATORS)
_PRECEDENCE = {
    operator: precedence
    for precedence, operators in enumerate(_CHAIN_OPERATORS.values())
    for operator in operators
}
_UNARY_PRECEDENCE = len(_CHAIN_KINDS)  # higher than that of any chain
_WORD_OPERATORS = {"and": "&", "or": "|"}
_BOOLEANS = {"TRUE": "1", "FALSE": "0"}
_PACKAGES = ("base", "splines")  # whose name may come before a function, as in splines::ns(x, 3)

# Operators deepen the tree as parentheses do. This limit keeps every recursive walk of a tree
# within Python's stack.
_MAX_TREE_DEPTH = 220
_TOO_DEEP = f"The expression is nested too deeply. The limit is {limits.FORMULA_NESTING} levels."


class ParsedFormula(NamedTuple):
    """A formula that has been split into its parts, but not yet expanded into terms."""

    text: str
    response: Node
    predictors: Node
    fixed_effects: tuple[tuple[Node, ...], ...] = ()  # the column names of each fixed effect
    first_stage: tuple[Node, ...] = ()  # the instrumented terms and the instruments, or empty
    written_fixed_effects: tuple[Node, ...] = ()  # the fixed effects as they were typed
    spellings: Mapping[str, str] = {}  # from other spellings of a column's name to the first one
    trials: Node | None = None  # the total of a response written as cbind(successes, failures)

    @property
    def has_dot(self) -> bool:
        """Return whether the predictors include `.`, which stands for all other columns."""
        return any(node.kind == "dot" for node in self.predictors.walk())

    def standalone_names(self) -> list[Node]:
        """Return the columns that are written as terms by themselves, not made by `*` or `.`."""
        return _added_names(self.predictors)

    def names_excluded_from_dot(self) -> list[Node]:
        """Return the names that `.` leaves out, because they have another role in the formula."""
        names = [name for effect in self.fixed_effects for name in effect]
        for part in (self.response, *self.first_stage):
            names.extend(part.names())
        return names

    def instruments_hint(self) -> str:
        """Say how to write the formula, if what follows its | was meant as instruments."""
        from regcli.formula.notations import ivreg_hint  # only an error needs it

        return ivreg_hint(self.text) or INSTRUMENTS_HINT


def parse_formula(
    text: str, constant_pi: bool = False, spellings: Mapping[str, str] = {}
) -> ParsedFormula:
    """Parse a formula and split it into its parts.

    With `constant_pi`, `pi` is the number and not a column. A name that is a key of `spellings`
    is replaced by its value.
    """
    parser = _Parser(text, constant_pi, spellings)
    if parser.accept("~"):
        span = parser.tokens[0].span
        hint = "Write the response first, as in y ~ x.\n" + QUOTE_HINT
        raise UsageError("The formula has no response before the ~.", span=span, hint=hint)
    left_side = parser.expression()
    parser.expect("~")
    right_side = parser.expression()
    instruments = parser.expression() if parser.accept("~") else None
    parser.expect_end()

    trials = None
    if left_side.is_call("cbind") and len(left_side.args) == 2:
        left_side, trials = _share_of_trials(left_side)
    response = _response(left_side)
    # Each | has been parsed as a logical "or", so the operands of that chain are the parts.
    predictors, *after_bar = right_side.args if right_side.kind == "or" else (right_side,)
    first_stage: tuple[Node, ...] = ()
    if instruments is not None:
        instrumented = after_bar.pop() if after_bar else None
        first_stage = _first_stage(instrumented, instruments)

    formula = ParsedFormula(
        text=text,
        response=response,
        predictors=predictors,
        first_stage=first_stage,
        written_fixed_effects=_split_fixed_effects(after_bar),
        spellings=spellings,
        trials=trials,
    )
    distinct_effects = {
        effect.key: _fixed_effect_columns(effect, formula)
        for effect in formula.written_fixed_effects
    }
    return formula._replace(fixed_effects=tuple(distinct_effects.values()))


def parse_expression(text: str, constant_pi: bool = False) -> Node:
    """Parse one expression. With `constant_pi`, `pi` is the number and not a column."""
    parser = _Parser(text, constant_pi)
    node = parser.expression()
    parser.expect_end()
    return node


def parse_list(text: str) -> list[Node]:
    """Parse expressions that are separated by commas."""
    return _parse_separated(_Parser(text), ",")


def parse_sides(text: str) -> list[Node]:
    """Parse the expressions on each side of any ~, with every call as it was typed.

    The spans of a node's children are then in order, so that parts of the text can be replaced.
    """
    return _parse_separated(_VerbatimParser(text), "~")


def _parse_separated(parser: "_Parser", separator: str) -> list[Node]:
    nodes = [parser.expression()]
    while parser.accept(separator):
        nodes.append(parser.expression())
    parser.expect_end()
    return nodes


def parse_derived(name: str, constant_pi: bool) -> Node:
    """Parse the name of a derived column, such as `lag(x)`, into the call that defines it."""
    parser = _Parser(name, constant_pi)
    function = parser.advance()
    parser.expect("(")
    call = parser.call(function.value, function.span)
    parser.expect_end()
    call = standard_call(call)
    _derived_name(call)  # raises an error if the arguments are wrong
    return call


def _derived_name(call: Node) -> Node:
    if call.value == "cut":
        Bins.of(call)  # raises an error if the arguments are wrong
    return derived_name_node(call)


def number_as_column(number: Node) -> Node:
    """Read a number, such as a year, as a column's name where a number would have no meaning."""
    return number._replace(kind="name")


# The parts of a formula


def _response(left_side: Node) -> Node:
    """Check the left side of a formula, and return the response."""
    if left_side.is_call("factor") and len(left_side.args) == 1 and is_condition(left_side.args[0]):
        left_side = left_side._replace(value="I")  # A condition is already 1 or 0.
    response = number_as_column(left_side) if left_side.kind == "number" else left_side
    require_arithmetic(response, NESTABLE_TRANSFORMS)
    if not response.names():
        raise UsageError(
            "The response must use at least one column.", span=response.span, hint=QUOTE_HINT
        )
    return response


def _share_of_trials(cbind: Node) -> tuple[Node, Node]:
    """Return the proportion of successes in `cbind(successes, failures)`, and the trials."""
    successes, failures = (arg.args[0] if arg.kind == "keyword" else arg for arg in cbind.args)
    if successes.span.excerpt.count("=") == 1 and successes.operators == ("==",):
        successes = successes.args[1]  # A first argument is never parsed as a keyword.
    difference = failures.unwrapped
    if difference.operators == ("-",) and difference.args[1].key == successes.key:
        trials = difference.args[0]
    else:
        trials = operation("sum", successes, "+", failures)
    share = operation("product", successes, "/", trials)
    return cbind._replace(value="I", args=(share,)), trials


def _first_stage(instrumented: Node | None, instruments: Node) -> tuple[Node, Node]:
    """Check the two sides of `instrumented ~ instruments`, and return them."""
    if instrumented is None:
        message = (
            "A second ~ introduces instruments, so it must follow a | and the endogenous variables."
        )
        raise UsageError(message, span=instruments.span, hint=INSTRUMENTS_HINT)
    if instruments.kind == "or":
        message = "The instruments must come last, after the fixed effects."
        raise UsageError(
            message,
            span=instruments.span,
            hint="Write the parts in this order: y ~ x | firm | d ~ z",
        )
    for node in (*instrumented.walk(), *instruments.walk()):
        if node.kind == "dot" or node.is_call("offset"):
            raise UsageError(
                f"{node.span.excerpt!r} can be used only among the predictors, before the first |.",
                span=node.span,
            )
    return instrumented, instruments


def _split_fixed_effects(after_bar: Sequence[Node]) -> tuple[Node, ...]:
    """Split the part of a formula that lists fixed effects, if it has one, at each +."""
    if not after_bar:
        return ()
    if len(after_bar) > 1:
        hint = f"Join fixed effects with +, as in y ~ x | firm + year.\n{INSTRUMENTS_HINT}"
        raise UsageError(
            "The formula has too many parts separated by |.", span=after_bar[1].span, hint=hint
        )
    effects = after_bar[0]
    if set(effects.operators) == {"+"}:
        return effects.args
    return (effects,)


def _fixed_effect_columns(effect: Node, formula: ParsedFormula) -> tuple[Node, ...]:
    """Return the column names of one fixed effect.

    With several columns, written `a:b` or as fixest's `a^b`, each combination is a level.
    """
    effect = effect.unwrapped
    if effect.kind == "name":
        return (effect,)
    is_factor_call = effect.is_call("C", "factor") and len(effect.args) == 1
    if effect.kind not in ("cross", "power") and not is_factor_call:
        hint = (
            "After the |, write column names, as in y ~ x | firm + year. Write firm:year for a "
            "fixed effect for each combination."
        )
        hint += f"\n{formula.instruments_hint()}"
        raise UsageError(
            "A fixed effect must be a column or a combination of columns.",
            span=effect.span,
            hint=hint,
        )

    columns: list[Node] = []
    for arg in effect.args:
        columns.extend(_fixed_effect_columns(arg, formula))
    return tuple(columns)


def _added_names(node: Node) -> list[Node]:
    """Return the plain names that a sum adds, including those in parentheses."""
    if node.kind == "name":
        return [node]
    names = []
    if node.kind in ("sum", "group"):
        for sign, part in zip(("+", *node.operators), node.args, strict=True):
            if sign == "+":
                names.extend(_added_names(part))
    return names


# The grammar of expressions


class _Parser:
    """A recursive-descent parser, which handles binary operators by precedence climbing.

    expression = operand {binary operator, operand}
    operand    = unary operator, expression  |  atom ["[" level "]"] ["^" operand]
    atom       = "(" expression ")"  |  call  |  name  |  number  |  text  |  "."
    """

    def __init__(
        self, text: str, constant_pi: bool = False, spellings: Mapping[str, str] = {}
    ) -> None:
        self.text = text
        self.constant_pi = constant_pi
        self.spellings = spellings
        self.tokens = tokenize(text)
        self.position = 0
        self.nesting = 0  # of parentheses, calls, unary operators and exponents
        self.depth = 0  # of calls to `expression`, which binary operators also make
        self.lag_characters = 0  # the length of the names that calls such as lag(x, 1:4) have made

    @property
    def next_token(self) -> Token:
        return self.tokens[self.position]

    @property
    def next_operator(self) -> str:
        """Return the next token as an operator, or an empty string if it is not one."""
        token = self.next_token
        if token.kind == "operator":
            return token.value
        if token.kind == "word":
            return _WORD_OPERATORS.get(token.value, "")
        return ""

    def advance(self) -> Token:
        """Consume the next token and return it."""
        token = self.next_token
        self.position += 1
        return token

    def accept(self, operator: str) -> bool:
        """Consume the next token if it is this operator, and return whether it was."""
        if self.next_operator != operator:
            return False
        self.position += 1
        return True

    def expect(self, operator: str) -> None:
        if not self.accept(operator):
            raise self.unexpected_token(repr(operator))

    def expect_end(self) -> None:
        if self.next_token.kind != "end":
            raise self.unexpected_token("an operator such as +")

    def unexpected_token(self, expected: str) -> UsageError:
        """Return the error for a next token that is not what the grammar expects."""
        token = self.next_token
        actual = "the end of the text" if token.kind == "end" else repr(token.span.excerpt[:40])
        # In `Body Mass` or `Mass [kg]` without backticks, the second token is unexpected.
        may_continue_name = token.kind in ("word", "number", "level") and self.position > 0
        hint = QUOTE_HINT if may_continue_name else None
        message = f"There is a syntax error: expected {expected}, but found {actual}."
        return UsageError(message, span=token.span, hint=hint)

    def span_from(self, start: Span) -> Span:
        """Return the span from `start` to the end of the last token consumed."""
        return Span(self.text, start.start, self.tokens[self.position - 1].span.end)

    def expression(self, min_precedence: int = 0) -> Node:
        """Parse an expression, up to the first operator that has a lower precedence."""
        self.depth += 1
        if self.nesting > limits.FORMULA_NESTING or self.depth > _MAX_TREE_DEPTH:
            raise UsageError(_TOO_DEEP, span=self.next_token.span)
        node = self.operand()
        while _PRECEDENCE.get(self.next_operator, -1) >= min_precedence:
            node = self.chain(node)
        self.depth -= 1
        if self.depth == 0:
            _require_shallow(node)
        return node

    def nested_expression(self, min_precedence: int = 0) -> Node:
        """Parse an expression that counts as one more level of nesting."""
        self.nesting += 1
        node = self.expression(min_precedence)
        self.nesting -= 1
        return node

    def chain(self, first: Node) -> Node:
        """Parse the consecutive operators of one precedence that follow a first operand."""
        precedence = _PRECEDENCE[self.next_operator]
        operands = [first]
        operators = []
        while _PRECEDENCE.get(self.next_operator) == precedence:
            operators.append(self.next_operator)
            self.advance()
            operands.append(self.expression(precedence + 1))

        kind = _CHAIN_KINDS[precedence]
        span = self.span_from(first.span)
        chain = Node(kind, span, args=tuple(operands), operators=tuple(operators))
        return _membership_test(chain) if kind == "in" else chain

    def operand(self) -> Node:
        token = self.next_token
        if self.next_operator == "!" or (token.kind == "word" and token.value == "not"):
            # As in R, `!a == b` negates the whole comparison.
            return self.unary("!", _PRECEDENCE["=="])
        if self.next_operator in ("-", "+"):
            return self.unary(self.next_operator, _UNARY_PRECEDENCE)

        node = self.atom()
        if self.next_token.kind == "level":
            level = self.advance().value
            node = Node("level", self.span_from(token.span), level, (node,))
        if self.accept("^"):
            exponent = self.nested_expression(_UNARY_PRECEDENCE)
            span = self.span_from(token.span)
            node = Node("power", span, args=(node, exponent), operators=("^",))
        return node

    def unary(self, operator: str, min_precedence: int) -> Node:
        start = self.advance().span
        operand = self.nested_expression(min_precedence)
        return Node("unary", self.span_from(start), operator, (operand,))

    def atom(self) -> Node:
        token = self.next_token
        if self.accept("("):
            inner = self.nested_expression()
            self.expect(")")
            return Node("group", self.span_from(token.span), args=(inner,))
        if token.kind not in ("number", "name", "text", "word"):
            raise self.unexpected_token("a column name or a number")

        self.advance()
        if token.kind == "name":
            return self.name_node(token.span, token.value)
        if token.kind in ("number", "text"):
            return Node(token.kind, token.span, token.value)
        function = token.value
        if function in _PACKAGES and self.text.startswith("::", token.span.end):
            self.position += 2
            if self.next_token.kind != "word":
                raise self.unexpected_token("the name of a function")
            function = self.advance().value
        elif self.next_operator != "(":
            return self.word_node(token)
        self.expect("(")
        return self.interpret(self.call(function, token.span))

    def interpret(self, call: Node) -> Node:
        """Return what a call stands for: its standard spelling, or one or more derived columns."""
        if call.kind != "call":
            return call
        call = standard_call(call)
        if call.is_call("lag") and len(call.args) == 2:
            periods = named_arguments(call, ["k"])["k"]
            if any(node.kind == "cross" or node.is_call("c", "seq") for node in periods.walk()):
                return self.several_lags(call, periods)
        if call.is_call(*DERIVED_FUNCTIONS):
            return _derived_name(call)
        return call

    def several_lags(self, call: Node, periods: Node) -> Node:
        """Return the node for a call such as `lag(x, 1:4)`, which makes a term for each lag."""
        lags = []
        for number in read_numbers(periods):
            period = Node("number", periods.span, f"{number + 0.0:g}")
            lags.append(derived_name_node(call._replace(args=(call.args[0], period))))
            self.lag_characters += len(lags[-1].value)
            if self.lag_characters > limits.FORMULA_CHARACTERS:
                message = (
                    "With each lag written out, the formula is longer than the limit of "
                    f"{limits.FORMULA_CHARACTERS:,} characters."
                )
                raise UsageError(message, span=call.span)
        if not lags:
            raise UsageError("The list of lags is empty.", span=periods.span)
        return Node("lags", call.span, formula_text(call), tuple(lags))

    def word_node(self, word: Token) -> Node:
        """Return the node for a word that is not a function: a constant, the dot or a name."""
        if word.value == "np.pi" or (word.value == "pi" and self.constant_pi):
            return Node("number", word.span, "pi")
        if word.value in _BOOLEANS:
            return Node("number", word.span, _BOOLEANS[word.value])
        if word.value == ".":
            return Node("dot", word.span, word.value)
        return self.name_node(word.span, word.value)

    def name_node(self, span: Span, name: str) -> Node:
        return Node("name", span, self.spellings.get(name, name))

    def call(self, function: str, start: Span) -> Node:
        """Parse the arguments of a call whose opening parenthesis has been consumed."""
        args: list[Node] = []
        while not self.accept(")"):
            if args and not self.accept(","):
                raise self.unexpected_token("',' or ')'")
            # A first argument such as `I(x = 1)` is a comparison, except in at(x=1).
            may_be_keyword = bool(args) or function == "at"
            if may_be_keyword and self.next_is_keyword():
                keyword = self.advance()
                self.advance()  # the equals sign
                value = self.nested_expression()
                args.append(Node("keyword", self.span_from(keyword.span), keyword.value, (value,)))
            else:
                args.append(self.nested_expression())

        span = self.span_from(start)
        if function == "Q" and len(args) == 1 and args[0].kind == "text":
            return self.name_node(span, args[0].value)  # Q('name') quotes a column's name
        return Node("call", span, function, tuple(args))

    def next_is_keyword(self) -> bool:
        """Return whether the next two tokens are a word and a single equals sign."""
        if self.next_token.kind != "word":
            return False
        return self.tokens[self.position + 1].span.excerpt == "="


class _VerbatimParser(_Parser):
    """A parser that leaves every call as it was typed."""

    def interpret(self, call: Node) -> Node:
        return call


def _membership_test(chain: Node) -> Node:
    """Check the chain `x %in% c(1, 2)`, and return a node whose arguments are x, 1 and 2."""
    subject = chain.args[0]
    members = chain.args[1]
    if len(chain.args) > 2 or not members.is_call("c") or not members.args:
        hint = (
            "Write x %in% c(1, 2). If arithmetic follows, put the whole condition in parentheses."
        )
        if members.kind == "name" or members.is_call("C", "factor"):
            nested = f"{members.span.excerpt}:{subject.span.excerpt}"
            hint += f"\nFor R's nested term {chain.span.excerpt}, write {nested}."
        raise UsageError(
            "%in% must be followed by a list of values in c().", span=chain.args[-1].span, hint=hint
        )
    # R binds %in% more tightly than + and *, but not more tightly than %%.
    if subject.kind in ("sum", "product"):
        hint = "Add parentheses, as in (a + b) %in% c(1, 2) or a + I(b %in% c(1, 2))."
        raise UsageError("The left side of %in% is ambiguous.", span=chain.span, hint=hint)
    kinds = {member.unwrapped.kind for member in members.args}
    if "keyword" in kinds or ("text" in kinds and len(kinds) > 1):
        raise UsageError(
            "The values in c() must be all numbers or all quoted text.", span=members.span
        )
    return Node("in", chain.span, args=(subject, *members.args))


def _require_shallow(root: Node) -> None:
    """Raise a UsageError if a tree is too deep. The check itself does not recurse."""
    layer = [root]
    for _ in range(_MAX_TREE_DEPTH):
        layer = [child for parent in layer for child in parent.args]
        if not layer:
            return
    raise UsageError(_TOO_DEEP, span=layer[0].span)
