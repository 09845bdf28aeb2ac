"""R's term algebra: from a formula to an ordered list of terms."""

from collections import Counter
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.expressions import require_arithmetic
from regcli.formula.parser import parse_sides
from regcli.formula.syntax import Node
from regcli.formula.tokens import QUOTE_HINT, clean_name, quote_name
from regcli.formula.transforms import NESTING, Transform
from regcli.formula.variables import Variable, learners, variable

Term = tuple[Variable, ...]
_ARITHMETIC_HINT = "Arithmetic goes inside I(), as in I(x / 2) or I(x > 5)."
_MOST_PAIRS = 2_000_000


class Sides(NamedTuple):
    """A parsed formula whose `.` is not yet filled in."""

    text: str
    response: Node
    predictors: Node
    effects: tuple[tuple[Node, ...], ...]

    @property
    def has_dot(self) -> bool:
        return any(node.kind == "dot" for node in self.predictors.walk())

    def lone_names(self) -> list[Node]:
        """The columns that are written as terms by themselves, not made by `*` or `.`."""
        return list(_added_names(self.predictors))

    def spoken_for(self) -> list[Node]:
        """The names that `.` leaves out."""
        return [*self.response.names(), *(name for effect in self.effects for name in effect)]


class Formula(NamedTuple):
    text: str
    response: Variable
    terms: tuple[Term, ...]
    intercept: bool
    effects: tuple[tuple[str, ...], ...]
    dot: tuple[str, ...]
    mentioned: tuple[Node, ...]  # every name on the right, also in terms that are taken away

    @property
    def variables(self) -> list[Variable]:
        return list({part.key: part for term in self.terms for part in term}.values())

    @property
    def learners(self) -> list[Transform]:
        return learners([self.response, *self.variables])

    def with_factors(self, factor_columns: Container[str | None]) -> "Formula":
        """A column that holds labels is a factor, with or without C()."""
        marked = {
            own.key: own._replace(factor=True) if own.column in factor_columns else own
            for own in self.variables
        }
        terms = tuple(tuple(marked[part.key] for part in term) for term in self.terms)
        return self._replace(terms=terms)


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


def parse_formula(text: str) -> Sides:
    response, right = parse_sides(text)
    response = _as_column(response) if response.kind == "number" else response
    require_arithmetic(response, NESTING)
    if not response.names():
        raise UsageError("the response names no column", span=response.span, hint=QUOTE_HINT)
    if right.kind != "or":
        return Sides(text, response, right, ())
    if len(right.args) > 2:
        hint = "Join fixed effects with +: y ~ x | firm + year."
        raise UsageError("a formula has one | at most", span=right.args[2].span, hint=hint)
    predictors, absorbed = right.args
    listed = absorbed.args if set(absorbed.operators) == {"+"} else (absorbed,)
    effects = {node.key: _effect(node) for node in listed}
    return Sides(text, response, predictors, tuple(effects.values()))


def expand(sides: Sides, dot: Sequence[str] = ()) -> Formula:
    """`dot` holds the columns that `.` stands for."""
    algebra = _Algebra(dot)
    masks = sorted(algebra.terms(sides.predictors), key=int.bit_count)
    variables = list(algebra.variables.values())
    terms = tuple(tuple(variables[bit] for bit in _bits(mask)) for mask in masks)
    response = variable(sides.response)
    for term in terms:
        if [part.key for part in term] == [response.key]:
            message = f"{response.label} is the response, and cannot also be a predictor"
            raise UsageError(message, span=term[0].node.span)
    if not terms and not algebra.intercept and not sides.effects:
        raise UsageError("the formula has no terms to fit", span=sides.predictors.span)
    effects = tuple(tuple(name.value for name in effect) for effect in sides.effects)
    mentioned = tuple(name for part in variables for name in part.inner.names())
    return Formula(sides.text, response, terms, algebra.intercept, effects, tuple(dot), mentioned)


def _added_names(node: Node) -> Iterator[Node]:
    if node.kind == "name":
        yield node
    elif node.kind in ("sum", "group"):
        for sign, part in zip(("+", *node.operators), node.args, strict=True):
            yield from _added_names(part) if sign == "+" else ()


def _effect(node: Node) -> tuple[Node, ...]:
    """A column, or several whose combinations are the levels: `a:b`, or fixest's `a^b`."""
    node = node.bare
    if node.kind in ("cross", "power") or (node.is_call("C", "factor") and len(node.args) == 1):
        return tuple(name for arg in node.args for name in _effect(arg))
    if node.kind != "name":
        hint = "Write columns, as in y ~ x | firm + year, or firm:year for their combinations."
        raise UsageError("this cannot be a fixed effect", span=node.span, hint=hint)
    return (node,)


def _as_column(number: Node) -> Node:
    """Where no number has a meaning, digits name a column, such as a year."""
    return number._replace(kind="name")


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
            case "number" if node.value.isdigit() and len(node.value) == 4:
                return [self.single(_as_column(node))]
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
