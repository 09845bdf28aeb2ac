"""Expanding a parsed formula into its variables and an ordered list of terms, by the rules of R.

A variable is one expression, such as `x`, `log(x)` or `C(g)`. A term is a tuple of variables: one
for a main effect, and several for an interaction. `expand` is the main entry point.
"""

import math
from collections.abc import Container, Iterable, Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

from regcli import limits
from regcli.errors import Span, UsageError
from regcli.formula.expressions import (
    is_condition,
    is_step_function,
    require_arguments,
    require_arithmetic,
)
from regcli.formula.factors import FACTOR_FUNCTIONS, level_label, read_factor
from regcli.formula.parser import INSTRUMENTS_HINT, ParsedFormula, number_as_column
from regcli.formula.syntax import (
    QUOTE_HINT,
    Node,
    clean_name,
    equality,
    quote_name,
)
from regcli.formula.transforms import NESTABLE_TRANSFORMS, STATISTICS, Transform, transform_of

_ARITHMETIC_HINT = "To do arithmetic in a formula, put it inside I(), as in I(x / 2) or I(x > 5)."
_MAX_CROSSED_PAIRS = 2_000_000  # bounds the time that crossing two lists of terms can take


# Variables


class Variable(NamedTuple):
    """One variable of a formula, such as `x`, `log(x)`, `C(g)` or `poly(x, 3)`."""

    node: Node  # as it was written
    expression: Node  # what is evaluated: the argument of C() or of the transform, or else the node
    label: str  # the text that results show
    key: str  # identifies the variable, however it was spelled
    is_factor: bool = False  # set by C(), or later when its column is known to hold text
    reference: Node | None = None  # the argument `ref` of C()
    transform: Transform | None = None  # one that cannot be nested in an expression, such as poly()
    level_order: tuple[str, ...] = ()  # the argument `levels` of factor()

    @property
    def column(self) -> str | None:
        """Return the column's name, if the variable is that column and nothing more."""
        expression = self.expression.unwrapped
        if expression.kind == "name" and not self.transform:
            return expression.value
        return None

    @property
    def column_names(self) -> list[str]:
        """Return the distinct names of the columns that the variable is computed from."""
        return list(dict.fromkeys(name.value for name in self.expression.names()))

    @property
    def is_smooth(self) -> bool:
        """Return whether the variable has a slope, which a factor or a step function does not."""
        return not (self.is_factor or is_step_function(self.expression))

    @property
    def width(self) -> int:
        """Return the number of design columns that a numeric variable makes."""
        return self.transform.width if self.transform else 1

    @property
    def named_reference(self) -> str | None:
        """Return the reference level that `ref=` names, if the formula gives one."""
        return None if self.reference is None else level_label(self.reference)

    @property
    def codes_key(self) -> str:
        """Return the key under which a table stores the levels and codes of a factor."""
        return self.column or self.key


def make_variable(node: Node) -> Variable:
    """Check an expression that stands as a response or a predictor, and return its variable."""
    if node.is_call(*FACTOR_FUNCTIONS):
        return _factor_variable(node)
    transform = None if node.is_call(*NESTABLE_TRANSFORMS) else transform_of(node)
    inner = transform.argument if transform else node
    require_arithmetic(inner, NESTABLE_TRANSFORMS)
    return Variable(node, inner, node.label, node.key, transform=transform)


def _factor_variable(call: Node) -> Variable:
    """Return the variable for a call such as `C(x)` or `relevel(x, ref='b')`."""
    inner, reference, levels = read_factor(call)
    require_arithmetic(inner, NESTABLE_TRANSFORMS)
    key = f"C({inner.key})"
    return Variable(call, inner, inner.label, key, True, reference, level_order=levels)


def _offset_variable(call: Node) -> Variable:
    """Return the variable for `offset(x)`."""
    require_arguments(call)
    require_arithmetic(call.args[0], NESTABLE_TRANSFORMS)
    if not call.names():
        raise UsageError("An offset must use at least one column.", span=call.span, hint=QUOTE_HINT)
    # The plus sign makes even a plain column an expression, so that it never becomes a factor.
    inner = Node("unary", call.span, "+", call.args)
    return Variable(call, inner, call.label, call.key)


class ResponseLevels(NamedTuple):
    """The labels of a two-level response. Each outcome may be spelled in several letter cases."""

    ones: tuple[str, ...]
    zeros: tuple[str, ...]


def _indicator_variable(response: Variable, levels: ResponseLevels) -> Variable:
    """Return a variable that is 1 or 0 by a column's label, and undefined for any other label.

    It is (the label is among the ones) / (the label is among all), so any other label gives 0 / 0.
    """
    column = response.expression.unwrapped
    numerator = _count_matches(column, levels.ones)
    denominator = _count_matches(column, [*levels.ones, *levels.zeros])
    ratio = Node("product", column.span, args=(numerator, denominator), operators=("/",))
    return response._replace(expression=ratio, key=ratio.key)


def _count_matches(column: Node, labels: Sequence[str]) -> Node:
    """Return the node for `((column == 'a') + (column == 'b') + ...)`."""
    span = column.span
    matches = []
    for label in labels:
        comparison = equality(column, Node("text", span, label), span)
        matches.append(Node("group", span, args=(comparison,)))
    total = Node("sum", span, args=tuple(matches), operators=("+",) * (len(matches) - 1))
    return Node("group", span, args=(total,))


def _transforms_in(predictor: Variable) -> list[Transform]:
    """Return all transforms in a variable, with inner ones before those that contain them."""
    transforms = [transform_of(node) for node in predictor.expression.walk()]
    transforms.append(predictor.transform)
    return [transform for transform in transforms if transform is not None]


def _count_constants(transform: Transform) -> int:
    return sum(math.prod(shape) for shape in transform.shapes.values())


# Terms and formulas

Term = tuple[Variable, ...]


def term_label(term: Term) -> str:
    """Return the text by which results show a term, such as `a:log(b)`."""
    return ":".join(part.label for part in term)


def term_columns(term: Term) -> list[str]:
    """Return the distinct names of the data columns that a term is computed from."""
    return list(dict.fromkeys(name.value for part in term for name in part.expression.names()))


class Formula(NamedTuple):
    """A formula that has been expanded into terms."""

    text: str
    response: Variable
    terms: tuple[Term, ...]  # the instrumented terms, and then the others in order of degree
    intercept: bool
    fixed_effects: tuple[tuple[str, ...], ...]  # the column names of each fixed effect
    dot_columns: tuple[str, ...]  # the columns that `.` stands for
    # Every name among the terms and offsets, even in terms that the formula removes.
    mentioned_names: tuple[Node, ...]
    offsets: tuple[Variable, ...] = ()  # variables whose coefficient is fixed at 1
    instrumented: tuple[Term, ...] = ()  # the endogenous terms, which are also in `terms`
    instruments: tuple[Term, ...] = ()  # these are in `terms` only for the first stage
    spellings: tuple[tuple[str, str], ...] = ()  # another spelling of a name, and the first one
    response_levels: ResponseLevels | None = None  # set if the response is read from two labels

    @property
    def exogenous(self) -> tuple[Term, ...]:
        """Return the terms that are neither instrumented nor instruments."""
        excluded = (*self.instrumented, *self.instruments)
        return tuple(term for term in self.terms if term not in excluded)

    @property
    def spans_constant(self) -> bool:
        """Return whether an intercept, fixed effects or a full set of dummies span a constant."""
        if self.intercept or self.fixed_effects:
            return True
        return any(_has_only_factors(term) for term in self.terms)

    @property
    def first_stage(self) -> "Formula":
        """Return the formula with the instruments among its terms, and instrumented terms last.

        Its terms make every column that two-stage least squares needs.
        """
        if not self.instruments:
            return self
        return self._replace(terms=(*self.exogenous, *self.instruments, *self.instrumented))

    @property
    def variables(self) -> list[Variable]:
        """Return the distinct variables that a prediction needs, including the offsets."""
        by_key = {part.key: part for term in self.terms for part in term}
        return [*by_key.values(), *self.offsets]

    @property
    def learning_transforms(self) -> list[Transform]:
        """Return the transform that learns each set of constants, with inner transforms first."""
        learners: dict[str, Transform] = {}
        for part in (self.response, *self.variables):
            for transform in _transforms_in(part):
                if not transform.shapes:
                    continue
                learner = learners.setdefault(transform.constants_key, transform)
                if _count_constants(transform) > _count_constants(learner):
                    learners[transform.constants_key] = transform
        return list(learners.values())

    def with_response_levels(self, levels: ResponseLevels) -> "Formula":
        """Return a copy that reads the response as 1 for some labels and 0 for others."""
        response = _indicator_variable(self.response, levels)
        return self._replace(response=response, response_levels=levels)

    def with_factors(self, factor_columns: Container[str | None]) -> "Formula":
        """Return a copy in which these columns are factors, even where they have no C()."""
        by_key = {}
        for part in self.first_stage.variables:
            by_key[part.key] = (
                part._replace(is_factor=True) if part.column in factor_columns else part
            )

        def update_term(term: Term) -> Term:
            return tuple(by_key[part.key] for part in term)

        return self._replace(
            terms=tuple(map(update_term, self.terms)),
            instrumented=tuple(map(update_term, self.instrumented)),
            instruments=tuple(map(update_term, self.instruments)),
        )


def _has_only_factors(term: Term) -> bool:
    return all(part.is_factor for part in term)


def formula_from_flags(response: str, predictors: Sequence[str], intercept: bool) -> str:
    """Write the formula for a response and its predictors, or for all other columns if none."""
    left_side = quote_name(clean_name(response))
    right_side = " + ".join(quote_name(clean_name(name)) for name in predictors) or "."
    if not intercept:
        right_side = f"0 + {right_side}"
    return f"{left_side} ~ {right_side}"


# Expansion


def expand_formula(parsed: ParsedFormula, dot_columns: Sequence[str] = ()) -> Formula:
    """Expand a parsed formula into terms. `dot_columns` are the columns that `.` stands for."""
    algebra = _TermAlgebra(dot_columns)
    exogenous_masks = algebra.expand(parsed.predictors)
    predictors_have_intercept = algebra.intercept
    instrumented_masks: list[int] = []
    instrument_masks: list[int] = []
    if parsed.first_stage:
        instrumented_node, instruments_node = parsed.first_stage
        instrumented_masks = algebra.expand(instrumented_node)
        instrument_masks = algebra.expand(instruments_node)

    exogenous = algebra.to_terms(exogenous_masks)
    instrumented = algebra.to_terms(instrumented_masks)
    instruments = algebra.to_terms(instrument_masks)
    response = make_variable(parsed.response)

    _reject_response_as_predictor(response, [*exogenous, *instrumented, *instruments])
    if not (exogenous or instrumented or predictors_have_intercept or parsed.fixed_effects):
        raise UsageError(
            "The formula has no terms to fit, not even an intercept.", span=parsed.predictors.span
        )
    if parsed.first_stage:
        _require_first_stage_terms(instrumented, instrumented_node)
        _require_first_stage_terms(instruments, instruments_node)
        _require_one_role_per_term(exogenous, instrumented, instruments)

    offsets = tuple(algebra.offsets.values())
    mentioned = []
    for part in (*algebra.variables.values(), *offsets):
        mentioned.extend(part.expression.names())
    return Formula(
        text=parsed.text,
        response=response,
        terms=(*instrumented, *exogenous),
        # The first stage can remove the intercept, but it cannot put a removed one back.
        intercept=predictors_have_intercept and algebra.intercept,
        fixed_effects=tuple(_name_values(effect) for effect in parsed.fixed_effects),
        dot_columns=tuple(dot_columns),
        mentioned_names=tuple(mentioned),
        offsets=offsets,
        instrumented=instrumented,
        instruments=instruments,
        spellings=tuple(parsed.spellings.items()),
    )


def _name_values(names: Sequence[Node]) -> tuple[str, ...]:
    return tuple(name.value for name in names)


def _reject_response_as_predictor(response: Variable, terms: Sequence[Term]) -> None:
    for term in terms:
        if len(term) == 1 and term[0].key == response.key:
            message = f"{response.label} is the response, so it cannot also be a predictor."
            raise UsageError(message, span=term[0].node.span)


def _require_first_stage_terms(terms: Sequence[Term], node: Node) -> None:
    if not terms:
        raise UsageError(
            "Each side of the second ~ needs at least one variable.",
            span=node.span,
            hint=INSTRUMENTS_HINT,
        )


def _require_one_role_per_term(
    exogenous: Sequence[Term], instrumented: Sequence[Term], instruments: Sequence[Term]
) -> None:
    roles = {
        "an exogenous predictor": exogenous,
        "an endogenous predictor": instrumented,
        "an instrument": instruments,
    }
    for role, other_role in combinations(roles, 2):
        for term in roles[role]:
            if term in roles[other_role]:
                hint = (
                    "Write each term once. In y ~ x | d ~ z, x is exogenous, d is endogenous and "
                    "z is the instrument. Exogenous predictors are added to the instruments "
                    "automatically."
                )
                raise UsageError(f"{term_label(term)} is both {role} and {other_role}.", hint=hint)


class _TermAlgebra:
    """Evaluates the operators of a formula on lists of terms.

    The variables are numbered in order of their first appearance, and a term is a bit mask over
    them. The interaction of two terms is then the bitwise "or" of their masks. The variables, the
    offsets and the intercept are recorded as they are met.
    """

    def __init__(self, dot_columns: Sequence[str]) -> None:
        self.variables: dict[str, Variable] = {}  # by key, in the order of their bits
        self.offsets: dict[str, Variable] = {}
        self.intercept = True
        self._dot_columns = dot_columns
        self._variable_masks: dict[str, int] = {}

    def expand(self, node: Node, adding: bool = True) -> list[int]:
        """Return the masks of the distinct terms that a node stands for.

        `adding` is false if those terms are being removed, which reverses the meaning of 0 and 1.
        """
        match node.kind:
            case "group":
                return self._expand_group(node, adding)
            case "lags":
                return _distinct_terms(map(self._variable_mask, node.args), node.span)
            case "sum":
                return self._expand_sum(node, ("+", *node.operators), adding)
            case "unary" if node.value != "!":
                return self._expand_sum(node, (node.value,), adding)
            case "product" | "cross" if "%%" not in node.operators:
                return self._expand_product(node)
            case "power":
                return self._expand_power(node)
            case "dot":
                names = (Node("name", node.span, name) for name in self._dot_columns)
                return _distinct_terms(map(self._variable_mask, names), node.span)
            case "number" if node.value in ("0", "1"):
                self.intercept = adding if node.value == "1" else not adding
                return []
            case "number" if node.value == "pi" or _looks_like_year(node.value):
                return [self._variable_mask(number_as_column(node))]
            case "call" if node.value == "offset":
                self._add_offset(node, adding)
                return []
            case "name" | "call":
                return [self._variable_mask(node)]
        message = f"{node.span.excerpt[:40]!r} is not a valid term in a formula."
        raise UsageError(message, span=node.span, hint=_ARITHMETIC_HINT)

    def to_terms(self, masks: Sequence[int]) -> tuple[Term, ...]:
        """Convert masks to terms in R's order: main effects, two-way interactions, and so on."""
        variables = list(self.variables.values())
        terms = []
        for mask in sorted(masks, key=int.bit_count):
            terms.append(tuple(variables[bit] for bit in _set_bits(mask)))
        return tuple(terms)

    def _variable_mask(self, node: Node) -> int:
        """Record the variable that a node stands for, and return the mask of its main effect."""
        current = make_variable(node)
        if not current.expression.names():
            raise UsageError(
                "A term must use at least one column.", span=node.span, hint=QUOTE_HINT
            )
        if node.unwrapped.is_call(*STATISTICS):
            raise UsageError(
                f"{node.unwrapped.label} is the same in every row, so it cannot be a term.",
                span=node.span,
                hint="Use it in an expression, as in I(x - mean(x)) or I(x / sd(x)).",
            )
        recorded = self.variables.setdefault(current.key, current)
        if current.level_order and current.level_order != recorded.level_order:
            if recorded.level_order:
                message = f"{current.label} is given two different lists of levels."
                raise UsageError(message, span=node.span)
            recorded = recorded._replace(level_order=current.level_order)
            self.variables[current.key] = recorded
        # A reference level that is given in one term applies to the factor in all terms.
        if current.reference is not None:
            if recorded.reference is None:
                self.variables[current.key] = current._replace(level_order=recorded.level_order)
            elif recorded.reference.key != current.reference.key:
                message = f"{current.label} is given two different reference levels."
                hint = "Give ref= only once. It applies to every term that uses the column."
                raise UsageError(message, span=node.span, hint=hint)
        next_mask = 1 << len(self._variable_masks)
        return self._variable_masks.setdefault(current.key, next_mask)

    def _expand_group(self, group: Node, adding: bool) -> list[int]:
        """Expand parentheses. As in R, a condition in them is a factor, unlike one in I()."""
        if _is_plain_condition(group.args[0]):
            return [self._variable_mask(Node("call", group.span, "C", group.args))]
        return self.expand(group.args[0], adding)

    def _add_offset(self, call: Node, adding: bool) -> None:
        if not adding:
            hint = "Put the minus sign inside the offset, as in y ~ x + offset(-z)."
            raise UsageError("An offset cannot be subtracted.", span=call.span, hint=hint)
        self.offsets[call.key] = _offset_variable(call)

    def _expand_sum(self, node: Node, signs: Sequence[str], adding: bool) -> list[int]:
        """Add or remove the terms of each operand, from left to right, according to its sign."""
        masks: dict[int, None] = {}  # an ordered set
        for sign, operand in zip(signs, node.args, strict=True):
            if operand.kind == "unary" and operand.value == "+" and operand is not node.args[0]:
                # `a + + b` is what remains when a shell has run a name in backticks as a command.
                raise UsageError(
                    "A term is missing between two signs.", span=operand.span, hint=QUOTE_HINT
                )
            if sign == "+":
                masks.update(dict.fromkeys(self.expand(operand, adding)))
            else:
                for mask in self.expand(operand, not adding):
                    masks.pop(mask, None)
            if len(masks) > limits.DESIGN_COLUMNS:
                raise _too_many_terms(node.span)
        return list(masks)

    def _expand_product(self, node: Node) -> list[int]:
        """Expand a chain of `:`, `*` and `/`, from left to right."""
        left = self._expand_operand(node.args[0])
        for operator, arg in zip(node.operators, node.args[1:], strict=True):
            right = self._expand_operand(arg)
            if len(left) == 1 and left == right and not _has_dot(node):
                hint = "For a squared term, write x^2. R would read x*x or x:x as plain x."
                raise UsageError("A term cannot interact with itself.", span=node.span, hint=hint)
            if operator == ":":
                masks = _interactions(left, right, node.span)
            elif operator == "*":
                masks = [*left, *right, *_interactions(left, right, node.span)]
            else:
                # Nesting: (a + b)/c means a + b + a:b:c.
                masks = [*left, *_interactions([_full_interaction(left)], right, node.span)]
            left = _distinct_terms(masks, node.span)
        return left

    def _expand_power(self, node: Node) -> list[int]:
        """Expand `(a + b + c)^2` to interactions up to that order. Unlike in R, x^2 is a square."""
        base, exponent = node.args
        unwrapped = _unwrap_group(base)
        if unwrapped.kind in ("name", "call"):
            return [self._variable_mask(node)]
        if exponent.kind != "number" or not exponent.value.isdigit() or float(exponent.value) == 0:
            message = (
                "In (a + b)^n, which adds interactions, n must be a whole number of 1 or more."
            )
            raise UsageError(message, span=exponent.span, hint=_ARITHMETIC_HINT)

        base_masks = self._expand_operand(base)
        if len(base_masks) == 1 and not _has_dot(base):
            raise UsageError(
                "In a formula, (...)^n adds interactions, so it needs at least two terms.",
                span=node.span,
                hint=_ARITHMETIC_HINT,
            )
        # The exponent is read as a float, because int() refuses thousands of digits.
        order = int(min(float(exponent.value), len(base_masks)))
        masks = base_masks
        for _ in range(order - 1):
            crossed = _interactions(base_masks, masks, node.span)
            if crossed == masks:
                break
            masks = crossed
        return masks

    def _expand_operand(self, node: Node) -> list[int]:
        """Expand one operand of an interaction or a power."""
        for part in node.walk():
            if part.is_call("offset"):
                raise UsageError("An offset cannot be part of an interaction.", span=part.span)

        # R silently ignores the number in `x*1` or `(x - 1)^2`, but its author means arithmetic.
        unwrapped = _unwrap_group(node)
        if unwrapped.kind == "number" and unwrapped.value in ("0", "1"):
            raise UsageError(
                "A number cannot be part of an interaction.", span=node.span, hint=_ARITHMETIC_HINT
            )
        if unwrapped.kind == "sum":
            for arg in unwrapped.args:
                if arg.kind == "number":
                    self._expand_operand(arg)  # raises an error unless the number names a column
        return self.expand(node)


def _is_plain_condition(node: Node) -> bool:
    """Return whether a node is a condition such as `x > 5`, and not a random effect `1 | g`."""
    operands = node.args if node.kind == "or" else (node,)
    return node.kind not in ("call", "group") and all(map(is_condition, operands))


def _has_dot(node: Node) -> bool:
    """Return whether a node uses `.`, which counts as one term until the header has been read."""
    return any(part.kind == "dot" for part in node.walk())


def _unwrap_group(node: Node) -> Node:
    """Remove any parentheses around a node. An outermost I() stays, since it makes one variable."""
    return node.unwrapped if node.kind == "group" else node


def _looks_like_year(number: str) -> bool:
    return number.isdigit() and len(number) == 4


def _set_bits(mask: int) -> Iterator[int]:
    """Yield the positions of the bits that are set, starting with the lowest."""
    while mask:
        lowest_bit = mask & -mask
        yield lowest_bit.bit_length() - 1
        mask ^= lowest_bit


def _full_interaction(masks: Iterable[int]) -> int:
    """Return the interaction of all variables in some terms."""
    interaction = 0
    for mask in masks:
        interaction |= mask
    return interaction


def _interactions(left: Sequence[int], right: Sequence[int], span: Span) -> list[int]:
    """Return the distinct interactions of each term on the left with each term on the right."""
    if len(left) * len(right) > _MAX_CROSSED_PAIRS:
        raise _too_many_terms(span)
    return _distinct_terms((first | second for first in left for second in right), span)


def _distinct_terms(masks: Iterable[int], span: Span) -> list[int]:
    """Remove repeated terms, and raise a UsageError as soon as there are too many."""
    distinct: dict[int, None] = {}  # an ordered set
    for mask in masks:
        distinct[mask] = None
        if len(distinct) > limits.DESIGN_COLUMNS:
            raise _too_many_terms(span)
    return list(distinct)


def _too_many_terms(span: Span) -> UsageError:
    return UsageError(
        f"The formula expands to more than {limits.DESIGN_COLUMNS:,} terms, which is the limit on "
        "columns in the design matrix.",
        span=span,
        hint=f"Use fewer terms. {limits.ABSORB_HINT}",
    )
