"""Calls that make a column of their own, such as `lag(x)` or `month(day)`.

To everything else they are names. So they are factors, groups, effects and cases as any column is.
"""

import re

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.syntax import Node, named_arguments, spell
from regcli.formula.tokens import QUOTE_HINT, quote_name

LAG_FUNCTIONS = ("lag", "diff")
DATE_PARTS = ("year", "month", "weekday", "hour")
_CALL = rf"(?s)({'|'.join((*LAG_FUNCTIONS, *DATE_PARTS))})\(.*\)"


def looks_derived(name: str) -> bool:
    return name.endswith(")") and re.fullmatch(_CALL, name) is not None


def as_name(call: Node) -> Node:
    """Spelled so that the name can be parsed back."""
    if call.value in LAG_FUNCTIONS:
        periods_of(call)
    elif len(call.args) != 1 or call.args[0].bare.kind != "name":
        raise UsageError(f"{call.value}() takes one column of dates", span=call.span)
    if not call.names():
        raise UsageError(f"{call.value}() names no column", span=call.span, hint=QUOTE_HINT)
    return Node("name", call.span, spell(call, _spelled))


def periods_of(call: Node) -> int:
    """How far a lag or a difference looks back. A negative number looks ahead."""
    given = named_arguments(call, ["k"]).get("k")
    if given is None:
        return 1
    if not re.fullmatch(r"-?[0-9]{1,9}", given.label) or abs(int(given.label)) > limits.LAGS:
        message = f"{call.value}() takes a whole number of periods, up to {limits.LAGS:,}"
        raise UsageError(message, span=given.span, hint="For several, write lag(x) + lag(x, 2).")
    return int(given.label)


def _spelled(name: str) -> str:
    return name if looks_derived(name) else quote_name(name)
