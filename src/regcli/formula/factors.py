"""The calls that make a predictor categorical, in the spellings of R and of patsy.

They are `C(g)`, `factor(g)` and `relevel(g, 'b')`, and one may stand inside another. Their other
arguments choose the reference level and the order of the levels.
"""

from typing import NamedTuple

from regcli.errors import UsageError
from regcli.formula.constants import read_numbers
from regcli.formula.syntax import Node, named_arguments
from regcli.hints import Flag, Message

_PARAMETERS = {
    "C": ("contrast", "ref", "levels"),
    "factor": ("levels", "ref", "labels", "ordered"),
    "relevel": ("ref",),
}
FACTOR_FUNCTIONS = tuple(_PARAMETERS)

_TREATMENT_CODINGS = ("Treatment", "contr.treatment", "treatment")
_OTHER_CODINGS = ("Sum", "Helmert", "Poly", "Diff", "sum", "helmert", "poly")
_LABEL_KINDS = ("text", "number", "name", "unary")


class FactorCall(NamedTuple):
    """What a call such as `relevel(factor(g), ref='b')` asks for."""

    argument: Node  # the expression whose values are the levels
    reference: Node | None = None
    levels: tuple[str, ...] = ()  # all levels in order, if the call lists them


def read_factor(call: Node) -> FactorCall:
    """Read and check a call to one of the `FACTOR_FUNCTIONS`."""
    arguments = named_arguments(call, _PARAMETERS[call.value])
    if call.value == "factor" and len(call.args) == 2 and call.args[1].kind in ("text", "number"):
        arguments = named_arguments(call, ["ref"])
    inner = call.args[0]
    factor = read_factor(inner) if inner.is_call(*FACTOR_FUNCTIONS) else FactorCall(inner)
    _reject_unsupported(arguments)

    reference = arguments.get("ref")
    if call.value == "relevel":
        _require_quoted_reference(call, reference)
    if "contrast" in arguments:
        reference = _reference_of_coding(arguments["contrast"]) or reference
    if "levels" in arguments:
        factor = FactorCall(factor.argument, levels=_read_levels(arguments["levels"]))
    if reference is None:
        return factor
    if reference.kind not in _LABEL_KINDS:
        raise UsageError(
            "ref= takes one reference level, as in C(g, ref='b').", span=reference.span
        )
    return factor._replace(reference=reference)


def level_label(node: Node) -> str:
    """Return the label of the level that a node names, with or without quotes."""
    return node.value if node.kind == "text" else node.label


def _reject_unsupported(arguments: dict[str, Node]) -> None:
    if "labels" in arguments:
        hint = Message(
            "Remove labels=, which does not change the estimates. To rename a level in the "
            "output, add {}.",
            Flag("--label", "COLUMN[LEVEL]=TEXT"),
        )
        raise UsageError(
            "factor() cannot rename the levels.", span=arguments["labels"].span, hint=hint
        )
    if "ordered" in arguments and arguments["ordered"].label not in ("0", "F"):
        raise _other_coding_error(arguments["ordered"])


def _require_quoted_reference(call: Node, reference: Node | None) -> None:
    if reference is None:
        message = "relevel() needs the reference level, as in relevel(g, ref='b')."
        raise UsageError(message, span=call.span)
    if reference.kind == "number":
        raise UsageError(
            "The reference level of relevel() needs quotes. R reads a number without quotes as "
            "a position among the levels.",
            span=reference.span,
            hint=f"For the level whose value is {reference.label}, write ref='{reference.label}'.",
        )


def _reference_of_coding(coding: Node) -> Node | None:
    """Read the second argument of C(), which is a coding such as `Treatment('b')` or a level."""
    name = coding.value if coding.kind in ("name", "call") else ""
    if name in _TREATMENT_CODINGS:
        if not coding.args:
            return None
        if name == "Treatment" and len(coding.args) == 1:
            return _without_keyword(coding.args[0])
    if name in _OTHER_CODINGS or name.startswith("contr."):
        raise _other_coding_error(coding)
    return coding


def _without_keyword(argument: Node) -> Node:
    """Return the level in `reference='b'`, which as a first argument is parsed as a comparison."""
    if argument.operators == ("==",) and argument.args[0].value == "reference":
        return argument.args[1]
    return argument


def _other_coding_error(node: Node) -> UsageError:
    return UsageError(
        "Categorical predictors are always coded as dummy variables (treatment contrasts).",
        span=node.span,
        hint=Message(
            "Write C(g), or C(g, ref='b') to choose the reference level. The fitted values are "
            "the same with any contrasts, but the coefficients differ. To compare the levels, "
            "use {}.",
            Flag("--means"),
        ),
    )


def _read_levels(argument: Node) -> tuple[str, ...]:
    if argument.is_call("c") and all(member.kind in _LABEL_KINDS for member in argument.args):
        labels = [level_label(member) for member in argument.args]
    elif argument.kind == "cross" or argument.is_call("c", "seq"):
        labels = [f"{number:.15g}" for number in read_numbers(argument)]
    else:
        labels = []
    if len(labels) < 2 or len(set(labels)) < len(labels):
        raise UsageError(
            "levels= needs a list of different levels, as in factor(g, levels=c('low', 'high')).",
            span=argument.span,
            hint="To choose only the reference level, write C(g, ref='low').",
        )
    return tuple(labels)
