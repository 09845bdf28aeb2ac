"""Writing the parts of a model so that advice can be pasted into a formula or an option."""

from regcli.formula.syntax import Node, format_node, is_derived_name, quote_name
from regcli.formula.terms import Term


def spelled(node: Node) -> str:
    """Write an expression so that it can be pasted into a formula."""
    return format_node(node, spelled_name)


def spelled_name(name: str) -> str:
    """Write the name of a column, which may be a derived one such as `lag(x)`."""
    return name if is_derived_name(name) else quote_name(name)


def tested_name(term: Term) -> str:
    """Write a term as --test accepts it."""
    return ":".join(spelled(part.expression if part.is_factor else part.node) for part in term)
