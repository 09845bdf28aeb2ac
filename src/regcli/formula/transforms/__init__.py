"""The transforms, by their names in a formula. A new one is a subclass, and a line here."""

from regcli.formula.syntax import Node, named_arguments
from regcli.formula.transforms.base import Constants, Summands, Transform
from regcli.formula.transforms.polynomials import Center, Poly, Scale
from regcli.formula.transforms.splines import NaturalSpline

__all__ = ["NESTING", "TRANSFORMS", "Constants", "Summands", "Transform", "transform_of"]

TRANSFORMS: dict[str, type[Transform]] = {
    "center": Center,
    "scale": Scale,
    "poly": Poly,
    "ns": NaturalSpline,
}
NESTING = tuple(name for name, kind in TRANSFORMS.items() if kind.nests)


def transform_of(node: Node) -> Transform | None:
    kind = TRANSFORMS.get(node.value) if node.kind == "call" else None
    return kind(node, named_arguments(node, kind.arguments)) if kind else None
