"""R's term algebra: from a parsed formula to its variables and an ordered list of terms."""

import math
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.expressions import moves_in_steps, require_arguments, require_arithmetic
from regcli.formula.parser import INSTRUMENTS_HINT, ParsedFormula, as_column
from regcli.formula.syntax import QUOTE_HINT, Node, clean_name, named_arguments, quote_name
from regcli.formula.transforms import NESTING, Transform, transform_of

_ARITHMETIC_HINT = "Arithmetic goes inside I(), as in I(x / 2) or I(x > 5)."
_MOST_PAIRS = 2_000_000


class Variable(NamedTuple):
    node: Node
    inner: Node  # what is evaluated: the argument of C() or of the transform, or else the node
    label: str
    key: str
    factor: bool = False  # by C(), or once it is known that its column holds text
    reference: Node | None = None
    transform: Transform | None = None  # one that stands by itself, such as poly()

    @property
    def column(self) -> str | None:
        """The column's name, if the variable is that column and nothing more."""
        bare = self.inner.bare
        return bare.value if bare.kind == "name" and not self.transform else None

    @property
    def names(self) -> list[str]:
        """The columns that it is made of."""
        return list(dict.fromkeys(name.value for name in self.inner.names()))

    @property
    def is_smooth(self) -> bool:
        return not (self.factor or moves_in_steps(self.inner))

    @property
    def width(self) -> int:
        """The columns that it makes, if it is numeric."""
        return self.transform.width if self.transform else 1

    @property
    def named_reference(self) -> str | None:
        """The level that `ref=` names."""
        if self.reference is None:
            return None
        return self.reference.value if self.reference.kind == "text" else self.reference.label

    @property
    def codes_key(self) -> str:
        """Where a table keeps the levels and codes of a factor."""
        return self.column or self.key


def variable(node: Node) -> Variable:
    if node.is_call("C", "factor"):
        reference, inner = named_arguments(node, ["ref"]).get("ref"), node.args[0]
        require_arithmetic(inner, NESTING)
        if reference is not None and reference.kind not in ("text", "number", "name", "unary"):
            raise UsageError("ref takes one level, as in ref='b'", span=reference.span)
        return Variable(node, inner, inner.label, f"C({inner.key})", True, reference)
    transform = None if node.is_call(*NESTING) else transform_of(node)
    inner = transform.inner if transform else node
    require_arithmetic(inner, NESTING)
    return Variable(node, inner, node.label, node.key, transform=transform)


def offset(call: Node) -> Variable:
    require_arguments(call)
    require_arithmetic(call.args[0], NESTING)
    if not call.names():
        raise UsageError("this offset names no column", span=call.span, hint=QUOTE_HINT)
    # Under a sign, a bare column is arithmetic: it never becomes a factor.
    return Variable(call, Node("unary", call.span, "+", call.args), call.label, call.key)


def indicator(column: Variable, ones: Sequence[str], zeros: Sequence[str]) -> Variable:
    """Make a variable that is 1 or 0 by a column's label, and undefined for any other label.

    It is (the label is among the ones) / (the label is among all), so that another gives 0 / 0.
    """
    name = column.inner.bare

    def is_among(labels: Sequence[str]) -> Node:
        texts = [Node("text", name.span, label) for label in labels]
        tests = [Node("compare", name.span, "", (name, text), ("==",)) for text in texts]
        terms = tuple(Node("group", name.span, "", (test,)) for test in tests)
        total = Node("sum", name.span, "", terms, ("+",) * (len(terms) - 1))
        return Node("group", name.span, "", (total,))

    ratio = Node("product", name.span, "", (is_among(ones), is_among([*ones, *zeros])), ("/",))
    return column._replace(inner=ratio, key=ratio.key)


def learners(variables: Iterable[Variable]) -> list[Transform]:
    """For each set of constants, the transform that learns it. Inner ones come first."""
    found: dict[str, Transform] = {}
    for each in variables:
        for transform in filter(None, [*map(transform_of, each.inner.walk()), each.transform]):
            if transform.shapes:
                known = found.get(transform.constants_key, transform)
                found[transform.constants_key] = max(known, transform, key=_size_of_constants)
    return list(found.values())


def _size_of_constants(transform: Transform) -> int:
    return sum(map(math.prod, transform.shapes.values()))


Term = tuple[Variable, ...]


class ResponseLevels(NamedTuple):
    """The labels of a two-level response. Each outcome may be spelled in several letter cases."""

    ones: tuple[str, ...]
    zeros: tuple[str, ...]


class Formula(NamedTuple):
    text: str
    response: Variable
    terms: tuple[Term, ...]
    intercept: bool
    effects: tuple[tuple[str, ...], ...]
    dot: tuple[str, ...]
    mentioned: tuple[Node, ...]  # every name on the right, also in terms that are taken away
    offsets: tuple[Variable, ...] = ()  # whose coefficient is 1
    instrumented: tuple[Term, ...] = ()  # some of the terms
    instruments: tuple[Term, ...] = ()  # among the terms only in the first stage
    spellings: tuple[tuple[str, str], ...] = ()  # a second spelling of a name, and the first one
    response_levels: ResponseLevels | None = None  # if the response is read from two labels

    @property
    def exogenous(self) -> tuple[Term, ...]:
        return tuple(t for t in self.terms if t not in (*self.instrumented, *self.instruments))

    @property
    def spans_constant(self) -> bool:
        """By an intercept, fixed effects, or all the levels of a factor."""
        has_dummies = any(all(part.factor for part in term) for term in self.terms)
        return self.intercept or bool(self.effects) or has_dummies

    @property
    def first_stage(self) -> "Formula":
        """With every column that the fit uses as a term, and the instrumented ones last."""
        if not self.instruments:
            return self
        return self._replace(terms=(*self.exogenous, *self.instruments, *self.instrumented))

    @property
    def variables(self) -> list[Variable]:
        """All that a prediction is made of."""
        in_terms = {part.key: part for term in self.terms for part in term}
        return [*in_terms.values(), *self.offsets]

    @property
    def learners(self) -> list[Transform]:
        return learners([self.response, *self.variables])

    def with_response_levels(self, levels: ResponseLevels) -> "Formula":
        """Read the response column as 1 for some labels and 0 for others."""
        response = indicator(self.response, levels.ones, levels.zeros)
        return self._replace(response=response, response_levels=levels)

    def with_factors(self, factor_columns: Container[str | None]) -> "Formula":
        """A column that holds labels is a factor, with or without C()."""
        marked = {
            each.key: each._replace(factor=True) if each.column in factor_columns else each
            for each in self.first_stage.variables
        }
        terms, instrumented, instruments = (
            tuple(tuple(marked[part.key] for part in term) for term in each)
            for each in (self.terms, self.instrumented, self.instruments)
        )
        return self._replace(terms=terms, instrumented=instrumented, instruments=instruments)


def term_label(term: Term) -> str:
    return ":".join(part.label for part in term)


def term_columns(term: Term) -> list[str]:
    return list(dict.fromkeys(name.value for part in term for name in part.inner.names()))


def related_terms(formula: Formula) -> list[Term]:
    """Those that share a column with another."""
    uses = Counter(name for term in formula.terms for name in term_columns(term))
    return [term for term in formula.terms if any(uses[name] > 1 for name in term_columns(term))]


def formula_from_flags(response: str, predictors: Sequence[str], intercept: bool) -> str:
    right = " + ".join(quote_name(clean_name(name)) for name in predictors) or "."
    return f"{quote_name(clean_name(response))} ~ {'' if intercept else '0 + '}{right}"


def expand(sides: ParsedFormula, dot: Sequence[str] = ()) -> Formula:
    """`dot` holds the columns that `.` stands for."""
    algebra = _Algebra(dot)
    parts, intercept = [algebra.terms(sides.predictors)], algebra.intercept
    parts += [algebra.terms(node) for node in sides.first_stage] or [[], []]
    variables, response = list(algebra.variables.values()), variable(sides.response)
    exogenous, instrumented, instruments = (
        tuple(
            tuple(variables[bit] for bit in _bits(mask))
            for mask in sorted(masks, key=int.bit_count)
        )
        for masks in parts
    )
    for term in (*exogenous, *instrumented, *instruments):
        if [part.key for part in term] == [response.key]:
            message = f"{response.label} is the response, and cannot also be a predictor"
            raise UsageError(message, span=term[0].node.span)
    if not (exogenous or instrumented or intercept or sides.effects):
        raise UsageError("the formula has no terms to fit", span=sides.predictors.span)
    if sides.first_stage:
        _require_one_role_each(sides, exogenous, instrumented, instruments)
    offsets = tuple(algebra.offsets.values())
    return Formula(
        text=sides.text,
        response=response,
        terms=(*instrumented, *exogenous),
        intercept=intercept and algebra.intercept,
        effects=tuple(tuple(name.value for name in effect) for effect in sides.effects),
        dot=tuple(dot),
        mentioned=tuple(name for part in (*variables, *offsets) for name in part.inner.names()),
        offsets=offsets,
        instrumented=instrumented,
        instruments=instruments,
        spellings=tuple(sides.spellings.items()),
    )


def _require_one_role_each(sides: ParsedFormula, *roles: tuple[Term, ...]) -> None:
    for node, terms in zip(sides.first_stage, roles[1:], strict=True):
        if not terms:
            raise UsageError("this has no term", span=node.span, hint=INSTRUMENTS_HINT)
    named = zip(("a predictor", "instrumented", "an instrument"), roles, strict=True)
    for (first, ours), (second, theirs) in combinations(named, 2):
        for term in (term for term in ours if term in theirs):
            hint = "Write each term once. The other predictors are instruments already."
            raise UsageError(f"{term_label(term)} is both {first} and {second}", hint=hint)


def _bits(mask: int) -> Iterator[int]:
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest


class _Algebra:
    """A term is a bit mask over the variables, numbered as they first appear."""

    def __init__(self, dot: Sequence[str]) -> None:
        self.dot = dot
        self.variables: dict[str, Variable] = {}
        self.bits: dict[str, int] = {}
        self.offsets: dict[str, Variable] = {}
        self.intercept = True

    def terms(self, node: Node, adding: bool = True) -> list[int]:
        match node.kind:
            case "group":
                return self.terms(node.args[0], adding)
            case "sum":
                return self.sum(node, zip(("+", *node.operators), node.args, strict=True), adding)
            case "unary" if node.value != "!":
                return self.sum(node, [(node.value, node.args[0])], adding)
            case "product" | "cross" if "%%" not in node.operators:
                return self.product(node)
            case "power":
                return self.power(node)
            case "dot":
                names = (node._replace(kind="name", value=name) for name in self.dot)
                return _bounded((self.single(name) for name in names), node)
            case "number" if node.value in ("0", "1"):
                self.intercept = (node.value == "1") == adding
                return []
            case "number" if node.value == "pi" or (node.value.isdigit() and len(node.value) == 4):
                return [self.single(as_column(node))]
            case "call" if node.value == "offset":
                if not adding:
                    hint = "Put the sign inside: + offset(-x)."
                    raise UsageError("an offset cannot be taken away", span=node.span, hint=hint)
                self.offsets[node.key] = offset(node)
                return []
            case "name" | "call":
                return [self.single(node)]
        message = f"{node.span.excerpt[:40]!r} is not a term"
        raise UsageError(message, span=node.span, hint=_ARITHMETIC_HINT)

    def single(self, node: Node) -> int:
        made = variable(node)
        if not made.inner.names():
            raise UsageError("this term names no column", span=node.span, hint=QUOTE_HINT)
        known = self.variables.setdefault(made.key, made)
        if made.reference and not known.reference:
            self.variables[made.key] = made
        elif made.reference and known.reference and made.reference.key != known.reference.key:
            raise UsageError(f"{made.label} is given two baselines", span=node.span)
        return self.bits.setdefault(made.key, 1 << len(self.bits))

    def sum(self, node: Node, parts: Iterable[tuple[str, Node]], adding: bool) -> list[int]:
        found: dict[int, None] = {}
        for sign, part in parts:
            if part.kind == "unary" and part.value == "+" and part is not node.args[0]:
                # What is left when a shell has run a name in backticks as a command.
                raise UsageError("a term is missing here", span=part.span, hint=QUOTE_HINT)
            for mask in self.terms(part, adding == (sign == "+")):
                if sign == "+":
                    found[mask] = None
                else:
                    found.pop(mask, None)
            _require_few(len(found), node)
        return list(found)

    def operand(self, node: Node) -> list[int]:
        """R quietly makes nothing of `x*1` and `(x - 1)^2`; whoever writes them means numbers."""
        inner = node.bare if node.kind == "group" else node
        for own in (own for own in node.walk() if own.is_call("offset")):
            raise UsageError("an offset cannot be crossed", span=own.span)
        if inner.kind == "number" and inner.value in ("0", "1"):
            raise UsageError("a number cannot be crossed", span=node.span, hint=_ARITHMETIC_HINT)
        for arg in inner.args if inner.kind == "sum" else ():
            if arg.kind == "number":
                self.operand(arg)
        return self.terms(node)

    def product(self, node: Node) -> list[int]:
        left = self.operand(node.args[0])
        for mark, arg in zip(node.operators, node.args[1:], strict=True):
            right = self.operand(arg)
            if len(left) == 1 and left == right:
                hint = "R would read plain x here. Write a square as x^2."
                raise UsageError("a term cannot be crossed with itself", span=node.span, hint=hint)
            if mark == "/":
                whole = sum({1 << bit for mask in left for bit in _bits(mask)})
                left = _bounded([*left, *_crossed([whole], right, node)], node)
            else:
                alone = [*left, *right] if mark == "*" else []
                left = _bounded([*alone, *_crossed(left, right, node)], node)
        return left

    def power(self, node: Node) -> list[int]:
        base, exponent = node.args
        inner = base.bare if base.kind == "group" else base
        if inner.kind in ("name", "call") or base.kind == "call":
            return [self.single(node)]
        if exponent.kind != "number" or not exponent.value.isdigit() or not float(exponent.value):
            message = "terms are crossed to a whole power of 1 or more"
            raise UsageError(message, span=exponent.span, hint=_ARITHMETIC_HINT)
        found = terms = self.operand(base)
        if len(terms) == 1 and inner.kind != "dot":
            raise UsageError("one term cannot be crossed", span=node.span, hint=_ARITHMETIC_HINT)
        for _ in range(int(min(float(exponent.value), len(terms))) - 1):
            before, found = found, _crossed(terms, found, node)
            if found == before:
                break
        return found


def _crossed(left: list[int], right: list[int], node: Node) -> list[int]:
    if len(left) * len(right) > _MOST_PAIRS:
        _require_few(len(left) * len(right), node)
    return _bounded((a | b for a in left for b in right), node)


def _bounded(masks: Iterable[int], node: Node) -> list[int]:
    found: dict[int, None] = {}
    for mask in masks:
        found[mask] = None
        if len(found) > limits.DESIGN_COLUMNS:
            break
    _require_few(len(found), node)
    return list(found)


def _require_few(terms: int, node: Node) -> None:
    if terms > limits.DESIGN_COLUMNS:
        raise UsageError(
            f"this makes more than {limits.DESIGN_COLUMNS:,} terms, the limit on design columns",
            span=node.span,
            hint=f"Use fewer terms. {limits.ABSORB_HINT}",
        )
