"""Calls that R, patsy and numpy spell in several ways, and the one spelling that is used here.

The parser applies `standard_call` to every call. So `log(x, 2)` is `log2(x)` to the rest of the
program, which can transform it back, explain it and plot it without knowing the other spelling.
"""

from regcli.errors import UsageError
from regcli.formula.constants import INFINITIES, read_flag
from regcli.formula.expressions import is_condition
from regcli.formula.syntax import Node, named_arguments

_RENAMED = {
    "as.factor": "factor",
    "as.character": "factor",
    "as.double": "as.numeric",
    "np.absolute": "abs",
    "np.arccos": "acos",
    "np.arcsin": "asin",
    "np.arcsinh": "asinh",
    "np.arctan": "atan",
    "np.ceil": "ceiling",
    "np.maximum": "pmax",
    "np.minimum": "pmin",
    "np.where": "ifelse",
}
_NUMPY_POWERS = ("np.power", "np.square")
_CONVERSIONS = ("as.numeric", "as.integer")
_LOGARITHM_OF_BASE = {"2": "log2", "10": "log10", "exp(1)": "log"}
_CONSTANT_WORDS = ("TRUE", "FALSE", "True", "False", "T", "F", *INFINITIES)

SYNONYMS = (*_RENAMED, *_NUMPY_POWERS, *_CONVERSIONS, "np.std")


def standard_call(call: Node) -> Node:
    """Return a call in its standard spelling. A call with wrong arguments is left to be refused."""
    function = _RENAMED.get(call.value, call.value)
    if function in _NUMPY_POWERS:
        return _numpy_power(call)
    if function != "np.std":  # which divides by n, unlike the std() of pandas
        function = function.removeprefix("np.")
    call = call._replace(value=function)

    if function in _CONVERSIONS:
        return _conversion(call)
    if len(call.args) < 2:
        return call
    match function:
        case "log":
            return _logarithm(call)
        case "mean" | "sd":
            # These use the rows of the fit, in which no value is missing.
            named_arguments(call, ["na.rm"])
            return call._replace(args=call.args[:1]) if call.args[1].value == "na.rm" else call
        case "scale":
            return _scale(call)
        case "cut":
            x, *settings = call.args
            return call._replace(args=(x, *map(_as_setting, settings)))
    return call


def _logarithm(call: Node) -> Node:
    """Rewrite `log(x, base)`."""
    base = named_arguments(call, ["base"])["base"]
    x = call.args[0]
    if base.label in _LOGARITHM_OF_BASE:
        return call._replace(value=_LOGARITHM_OF_BASE[base.label], args=(x,))
    ratio = operation("product", call._replace(args=(x,)), "/", call._replace(args=(base,)))
    return call._replace(value="I", args=(ratio,))


def _numpy_power(call: Node) -> Node:
    """Rewrite `np.power(x, n)` and `np.square(x)`."""
    operands = call.args
    if call.value == "np.square":
        operands += (Node("number", call.span, "2"),)
    if len(operands) != 2 or operands[1].kind == "keyword":
        wanted = "one argument" if call.value == "np.square" else "a base and an exponent"
        raise UsageError(f"{call.value}() takes {wanted}.", span=call.span)
    base, exponent = operands
    return call._replace(value="I", args=(operation("power", base, "^", exponent),))


def _conversion(call: Node) -> Node:
    """Rewrite as.numeric() or as.integer(). A condition is already 1 or 0."""
    if len(call.args) == 1 and is_condition(call.args[0]):
        return call._replace(value="I")
    return call


def _scale(call: Node) -> Node:
    """Rewrite `scale(x, center=TRUE, scale=FALSE)` and its like."""
    arguments = named_arguments(call, ["center", "scale"])
    flags = {name: read_flag(value, name, "scale") for name, value in arguments.items()}
    if not flags.get("center", True):
        raise UsageError(
            "scale() always subtracts the mean.",
            span=call.span,
            hint="To divide by the standard deviation only, write I(x / sd(x)).",
        )
    function = "scale" if flags.get("scale", True) else "center"
    return call._replace(value=function, args=call.args[:1])


def _as_setting(node: Node) -> Node:
    """Keep words such as TRUE and Inf as they are, so that they are neither numbers nor columns."""
    if node.span.excerpt in _CONSTANT_WORDS:
        return Node("word", node.span, node.span.excerpt)
    return node._replace(args=tuple(map(_as_setting, node.args)))


def operation(kind: str, left: Node, operator: str, right: Node) -> Node:
    """Return the node for `left operator right`, with parentheses around a compound operand."""
    operands = [
        Node("group", node.span, args=(node,)) if node.operators or node.kind == "unary" else node
        for node in (left, right)
    ]
    span = left.span._replace(end=max(left.span.end, right.span.end))
    return Node(kind, span, args=tuple(operands), operators=(operator,))
