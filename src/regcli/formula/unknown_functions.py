"""Errors for unknown functions, which lead the user to the nearest function that exists.

People bring function names from R, Python, Stata, SQL and Excel. `_EQUIVALENTS` translates those
names, and a misspelled name is matched by its letters. Where possible, the error shows the user's
own formula with every such call rewritten. This module is imported only to report an error.
"""

import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import NamedTuple

from regcli import limits
from regcli.errors import UsageError, join_words
from regcli.formula.expressions import FUNCTIONS
from regcli.formula.factors import FACTOR_FUNCTIONS
from regcli.formula.parser import parse_sides
from regcli.formula.rewriting import pasteable
from regcli.formula.synonyms import SYNONYMS
from regcli.formula.syntax import DERIVED_FUNCTIONS, QUOTE_HINT, Node
from regcli.formula.transforms import NESTABLE_TRANSFORMS, TRANSFORMS
from regcli.hints import Flag, Message, join_messages


class _Equivalent(NamedTuple):
    """How to write the functions that have these names elsewhere.

    There is a template for each number of arguments. Its fields are:

    - `a`, `b` and `c`, the arguments as they were typed
    - `A`, `B` and `C`, the same in parentheses if they contain an operator
    - `term`, the first argument in `I()` if it contains an operator
    - `n`, the second argument if it is a whole number, and `n_minus_1`, which is one less
    """

    names: str  # in lower case, separated by spaces
    templates: Sequence[str]
    remark: str = ""


_SPLINE = "ns(x, df) is a natural cubic spline with df degrees of freedom, so its fit may differ."
_NEEDS_TIME = Message(
    "lag() and diff() need {} to name the time column, and {} for panel data.",
    Flag("--time"),
    Flag("--panel"),
)
_UNORDERED = (
    "R gives an ordered factor polynomial contrasts. Dummy variables have the same fitted values, "
    "but other coefficients."
)
_LOGIT = Message(
    "For logistic regression, leave the response untransformed and use {}.",
    Flag("--family", "logit"),
)
_AS_NUMBER = Message(
    "Numbers and conditions need no conversion. To read a text column as numbers, add {}.",
    Flag("--as", "COLUMN=number"),
)

_EQUIVALENTS = [
    # Logarithms and powers
    _Equivalent("ln log loge", ["log({a})"], "log() is the natural logarithm. log10() is base 10."),
    _Equivalent("square squared sq", ["I({A}^2)"]),
    _Equivalent("cube", ["I({A}^3)"]),
    _Equivalent("pow power", ["I({A}^{B})"]),
    _Equivalent("inv inverse reciprocal", ["I(1/{A})"]),
    _Equivalent("expm1", ["I(exp({a}) - 1)"]),
    _Equivalent("logit qlogis", ["log({A}/(1 - {A}))"], _LOGIT),
    _Equivalent("expit invlogit plogis sigmoid", ["I(1/(1 + exp(-{A})))"]),
    _Equivalent("arcsinh ihs", ["asinh({a})"]),
    _Equivalent("arcsin", ["asin({a})"]),
    # Rounding and limits
    _Equivalent("ceil", ["ceiling({a})"]),
    _Equivalent("int", ["floor({a})"], "floor() rounds down, even for a negative number."),
    _Equivalent("rint around", ["round({a})", "round({a}, {b})"]),
    _Equivalent("fabs absolute", ["abs({a})"]),
    _Equivalent("mod", ["I({A} %% {B})"]),
    _Equivalent("min minimum least", ["pmin({a}, {b})", "pmin({a}, {b}, {c})"]),
    _Equivalent("max maximum greatest", ["pmax({a}, {b})", "pmax({a}, {b}, {c})"]),
    _Equivalent("clip clamp", ["pmin(pmax({a}, {b}), {c})"]),
    # Conditions and missing values
    _Equivalent("if if_else fifelse iif iff where cond", ["ifelse({a}, {b}, {c})"]),
    _Equivalent("between inrange", ["I({A} >= {B} & {A} <= {C})"]),
    _Equivalent("isna is_na isnan is.nan isnull is_null is.null isblank", ["is.na({a})"]),
    _Equivalent("missing mi", ["is.na({a})"]),
    _Equivalent("notna notnull", ["I(!is.na({a}))"]),
    _Equivalent("coalesce ifnull isnull nvl fillna replace_na", ["ifelse(is.na({a}), {b}, {a})"]),
    # Types of column
    _Equivalent("c", ["C({a})"], "C() makes a column categorical. c() can only follow %in%."),
    _Equivalent("factor categorical category as_factor str strata", ["C({a})"]),
    _Equivalent("ordered as.ordered", ["C({a})"], _UNORDERED),
    _Equivalent("to_numeric float", ["{term}"], _AS_NUMBER),
    # Transforms
    _Equivalent("centre demean", ["center({a})"]),
    _Equivalent("standardise zscore z_score", ["scale({a})"]),
    _Equivalent("avg average", ["mean({a})"]),
    _Equivalent("std stdev stddev", ["sd({a})"]),
    _Equivalent("var", ["I(sd({a})^2)"]),
    _Equivalent("polynomial", ["poly({a}, {n})"]),
    _Equivalent("cr spline splines pspline", ["ns({a}, 4)", "ns({a}, {n})"], _SPLINE),
    _Equivalent("rcs", ["ns({a}, 4)", "ns({a}, {n_minus_1})"], _SPLINE),  # n counts the knots
    # Time
    _Equivalent("shift l", ["lag({a})", "lag({a}, {b})"], _NEEDS_TIME),
    _Equivalent("d", ["diff({a})", "diff({a}, {b})"], _NEEDS_TIME),
    _Equivalent("lead f", ["lag({a}, -1)", "lag({a}, -{B})"], _NEEDS_TIME),
    _Equivalent("dayofweek dow wday", ["weekday({a})"], "weekday() is 1 on Monday, 7 on Sunday."),
    _Equivalent("quarter", ["floor((month({a}) + 2)/3)"]),
]

# These look like misspellings of functions that exist, but they mean something else.
_NOT_MISSPELLINGS = (
    "acosh",
    "atanh",
    "atan2",
    "cosh",
    "sinh",
    "tanh",
    "exp2",
    "i",
    "median",
    "qcut",
)
_MIN_SIMILARITY = 0.8  # of a misspelling, which accepts sqr for sqrt but not foo for floor

_FORMULA_FUNCTIONS = (*FACTOR_FUNCTIONS, "offset", *TRANSFORMS)
_MODULE_PREFIX = r"^(np|numpy|math|pandas|pd|(scipy\.)?(stats|special))\."
_COUNT_KEYWORDS = ("df", "n", "periods", "k", "lag", "lead")  # names of a second argument
_METHODS = {"mean": "mean", "std": "sd", "shift": "lag", "diff": "diff"}  # as in x.mean()
_SIMPLE_KINDS = ("name", "number", "call", "group")
_EXAMPLE_FIELDS = dict(zip("abcABC", "xyzxyz", strict=True), term="x", n="3")


def unknown_function_error(call: Node, row_functions: Sequence[str]) -> UsageError:
    """Return the error for a call to a function that is not among the `row_functions`."""
    text = call.span.text
    sides = parse_sides(text)
    is_formula = len(sides) > 1
    if call.value in _FORMULA_FUNCTIONS:
        return _misplaced_function_error(call, is_formula)

    known = [*row_functions, *DERIVED_FUNCTIONS]
    if is_formula:
        known += _FORMULA_FUNCTIONS
    translator = _Translator(known)

    lines = []
    typed_calls = (node for side in sides for node in side.walk() if node.span == call.span)
    replacement = translator.translate(next(typed_calls, call))
    if replacement is None:
        lines.append(translator.describe_alternatives(call.value))
        if len(call.value) > 3:  # the call may be a column name, such as Weight(kg)
            lines.append(QUOTE_HINT)
    else:
        rewritten = translator.rewrite_parts(text, 0, sides)
        pasted = pasteable([rewritten]) if is_formula else rewritten
        lines.append(Message("Did you mean {}? If so, write:\n  {}", replacement, pasted))
    lines.extend(translator.remarks)

    message = f"There is no function named {call.value}()."
    return UsageError(message, span=call.span, hint=join_messages("\n", lines))


def _misplaced_function_error(call: Node, is_formula: bool) -> UsageError:
    """Return the error for a function of formulas that stands where it cannot be computed."""
    if not is_formula:
        message = f"{call.value}() can be used only in a formula, and not in lag() or cut()."
    elif call.value in NESTABLE_TRANSFORMS:
        message = (
            f"{call.value}() cannot be used in a categorical predictor. For a condition, write "
            "I(x > mean(x))."
        )
    else:
        message = f"{call.value}() can be used only as a predictor by itself."
    return UsageError(message, span=call.span)


def translate_functions(formula: str) -> tuple[str, list[str]]:
    """Return a formula with its unknown functions translated, and the remarks on doing so."""
    translator = _Translator([*FUNCTIONS, "I", *DERIVED_FUNCTIONS, *_FORMULA_FUNCTIONS])
    try:
        sides = parse_sides(formula)
    except UsageError:
        return formula, []
    return translator.rewrite_parts(formula, 0, sides), list(translator.remarks)


class _Translator:
    """Rewrites calls in terms of the known functions, and collects the remarks on doing so."""

    def __init__(self, known: Sequence[str]) -> None:
        self._known = list(dict.fromkeys(known))
        self.remarks: dict[str, None] = {}  # an ordered set

    def rewrite(self, node: Node) -> str:
        """Return a node as it was typed, but with the unknown functions translated."""
        is_unknown = node.kind == "call" and not self._accepts(node)
        translation = self.translate(node) if is_unknown else None
        if is_unknown and self._equivalents(node.value):
            return translation or node.span.excerpt
        return translation or self.rewrite_parts(node.span.excerpt, node.span.start, node.args)

    def _accepts(self, call: Node) -> bool:
        """Return whether a call needs no translation. c(1, 2) is a list, and c(g) means C(g)."""
        is_list = call.value == "c" and (len(call.args) != 1 or not call.names())
        is_known = call.value.removeprefix("np.") in self._known
        return is_list or is_known or call.value in (*SYNONYMS, "cbind", "seq", "Treatment")

    def rewrite_parts(self, text: str, offset: int, parts: Sequence[Node]) -> str:
        """Rewrite some parts of a text that begins at position `offset` of the user's input."""
        pieces = []
        position = 0
        for part in parts:
            pieces.append(text[position : part.span.start - offset])
            pieces.append(self.rewrite(part))
            position = part.span.end - offset
        return "".join(pieces) + text[position:]

    def translate(self, call: Node) -> str | None:
        """Return the equivalent of a call to an unknown function, or None if there is none."""
        column, _, method = call.value.rpartition(".")
        if column and method in _METHODS and not call.args:
            return f"{_METHODS[method]}({column})"
        equivalents = self._equivalents(call.value)
        if equivalents:
            return self._fill_template(call, equivalents)
        function = self._correct_spelling(call.value)
        if function is None:
            return None
        return f"{function}({', '.join([self.rewrite(arg) for arg in call.args])})"

    def describe_alternatives(self, name: str) -> str:
        """Give an example of a function's equivalent, or else list the known functions."""
        equivalents = self._equivalents(name)
        if not equivalents:
            functions = sorted(self._known, key=str.lower)
            return f"The available functions are {join_words(functions, limit=len(functions))}."
        self._add_remark(equivalents[0])
        example = equivalents[0].templates[0].format_map(_EXAMPLE_FIELDS)
        return f"The nearest equivalent has the form {example}."

    def _equivalents(self, name: str) -> list[_Equivalent]:
        """Return the table's entries for a name, without those that need an unknown function."""
        return [
            equivalent
            for equivalent in _EQUIVALENTS
            if _plain_name(name) in equivalent.names.split()
            and set(re.findall(r"([\w.]+)\(", equivalent.templates[0])) <= set(self._known)
        ]

    def _correct_spelling(self, name: str) -> str | None:
        """Return the known function whose name has the same letters, or nearly so."""
        name = _plain_name(name)
        if name in _NOT_MISSPELLINGS:
            return None
        for function in self._known:
            if sorted(function) == sorted(name):
                return function
        matches = get_close_matches(name, self._known, n=1, cutoff=_MIN_SIMILARITY)
        return matches[0] if matches else None

    def _fill_template(self, call: Node, equivalents: Sequence[_Equivalent]) -> str | None:
        """Fill in the template that uses exactly the call's arguments, if there is one."""
        fields = self._template_fields(call)
        for equivalent in equivalents:
            for template in equivalent.templates:
                names = set(re.findall(r"\{(\w+)\}", template))
                if names <= fields.keys() and _count_arguments(names) == len(call.args):
                    self._add_remark(equivalent)
                    filled = template.format_map(fields)
                    # Nested templates that repeat an argument would grow exponentially.
                    return filled if len(filled) <= limits.FORMULA_CHARACTERS else None
        return None

    def _template_fields(self, call: Node) -> dict[str, str]:
        """Return the fields that a call's arguments give. An unfamiliar keyword gives none."""
        fields = {}
        for letter, arg in zip("abc", call.args, strict=False):
            if arg.kind == "keyword" and arg.value not in _COUNT_KEYWORDS:
                continue
            value = arg.args[0] if arg.kind == "keyword" else arg
            text = self.rewrite(value)
            is_simple = value.kind in _SIMPLE_KINDS
            fields[letter] = text
            fields[letter.upper()] = text if is_simple else f"({text})"
            if letter == "a":
                fields["term"] = text if is_simple else f"I({text})"
            if letter == "b" and re.fullmatch(r"[0-9]{1,9}", text):
                fields["n"] = text
                fields["n_minus_1"] = str(int(text) - 1)
        return fields

    def _add_remark(self, equivalent: _Equivalent) -> None:
        if equivalent.remark:
            self.remarks[equivalent.remark] = None


def _plain_name(name: str) -> str:
    """Return a function's name in lower case, without the name of a Python module."""
    return re.sub(_MODULE_PREFIX, "", name.lower())


def _count_arguments(field_names: set[str]) -> int:
    """Return the number of arguments that a template with these fields takes."""
    if field_names & {"c", "C"}:
        return 3
    if field_names & {"b", "B", "n", "n_minus_1"}:
        return 2
    return 1
