"""A formula that is being translated from another package's notation, and tools that edit it.

Like the modules that use it, this one is imported only to report an error.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from regcli.errors import UsageError
from regcli.formula.parser import parse_sides
from regcli.formula.syntax import Node
from regcli.hints import Alternatives, Flag, Message, join_messages, shell_word

_QUOTED_OR_SINGLE_CHARACTER = r"""(?s)"[^"]*"|'[^']*'|`[^`]*`|."""

# What regress does not fit, and the nearest thing that it does fit.
UNSUPPORTED = {
    "mixed": (
        "Random effects, as in mixed models, are not supported.",
        Message(
            "The nearest model has a fixed effect for each group, as in y ~ x | group. To keep "
            "predictors that are constant within a group, use {} instead.",
            Flag("--cluster", "GROUP"),
        ),
    ),
    "nonlinear": (
        "Nonlinear least squares, as in R's nls(), is not supported.",
        "The nearest models are linear in their coefficients: log(y) ~ x for exponential growth, "
        "log(y) ~ log(x) for a power law, and y ~ ns(x, 4) for any smooth curve.",
    ),
    "smooth": (
        "Penalised smooths, as in generalised additive models (GAMs), are not supported.",
        "The nearest term is ns(x, 4), a natural cubic spline with 4 degrees of freedom. For a "
        "surface, write ns(x, 4) * ns(z, 4).",
    ),
    "survival": (
        "Survival models, such as Cox regression, are not supported.",
        Message(
            "The nearest model has a constant hazard. Write it as event ~ x + offset(log(time)) "
            "with {}, where event is 1 for an event and 0 for a censored time.",
            Flag("--family", "poisson"),
        ),
    ),
    "categories": (
        "Ordinal and multinomial models are not supported.",
        Message(
            "The nearest model is logistic regression with two outcomes. Use {} with a response "
            "such as I(y == 'A') or I(y >= 3), or with a column that has two labels.",
            Flag("--family", "logit"),
        ),
    ),
}


def unsupported_error(kind: str, node: Node | None = None) -> UsageError:
    """Return the error for one of the `UNSUPPORTED` kinds of model."""
    message, nearest = UNSUPPORTED[kind]
    return UsageError(message, span=node.span if node else None, hint=nearest)


@dataclass
class Rewriting:
    """A formula as far as it has been rewritten, with the options that must go with it."""

    text: str
    fixed_effects: str = ""  # those that a pasted call asks for outside its formula
    flags: list[Flag] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # why it was rewritten; the first is shown
    remarks: list[str] = field(default_factory=list)

    def change(self, text: str, problem: str, remark: str | None = None) -> None:
        """Replace the text, and record why, unless the new text is the same."""
        if text == self.text:
            return
        self.text = text
        self.problems.append(problem)
        if remark:
            self.remarks.append(remark)


def pasteable(formulas: Sequence[str], flags: Sequence[Flag] = ()) -> Message:
    """Spell some formulas and options so that they can be pasted into a command or a call."""
    in_python = repr(formulas[0] if len(formulas) == 1 else list(formulas))
    words: list[object] = [Alternatives(" ".join(map(shell_word, formulas)), in_python)]
    for flag in flags:
        words += [Alternatives(" ", ", "), flag]
    return join_messages("", words)


def split_outside_brackets(text: str, separator: str) -> list[str]:
    """Split a text at a character, except inside brackets or quotes. The parts are trimmed."""
    parts = []
    start = 0
    depth = 0
    for match in re.finditer(_QUOTED_OR_SINGLE_CHARACTER, text):
        if match[0] in ("(", "["):
            depth += 1
        elif match[0] in (")", "]"):
            depth -= 1
        elif match[0] == separator and depth == 0:
            parts.append(text[start : match.start()].strip())
            start = match.end()
    return [*parts, text[start:].strip()]


def formula_nodes(text: str) -> list[Node]:
    """Return all nodes of a formula, with each call as it was typed. Bad syntax gives none."""
    try:
        return [node for side in parse_sides(text) for node in side.walk()]
    except UsageError:
        return []


def replace_nodes(text: str, replacement: Callable[[Node], str | None]) -> str:
    """Replace the innermost nodes of a formula for which the function gives a text."""
    pieces = []
    position = 0
    for node in formula_nodes(text):
        new_text = replacement(node) if node.span.start >= position else None
        if new_text is not None:
            pieces += [text[position : node.span.start], new_text]
            position = node.span.end
    return "".join(pieces) + text[position:]
