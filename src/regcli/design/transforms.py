"""`center`, `scale` and `poly`: three depths of one recurrence, whose constants are learned."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np

from regcli.design.comparisons import ColumnScope, LabelComparisons
from regcli.design.sample import Rows
from regcli.formula.expressions import evaluate
from regcli.formula.syntax import Node
from regcli.formula.variables import STANDARDISERS, Variable
from regcli.numeric.arrays import Floats
from regcli.numeric.double_double import Number
from regcli.numeric.segments import Segments


class Recurrence(NamedTuple):
    """Orthonormal polynomials of t = x - mean, a row for each group.

    q[0] = 1 / norm[0], and q[j+1] = ((t - centre[j]) q[j] - norm[j] q[j-1]) / norm[j+1].
    """

    mean: Floats
    centres: Floats
    norms: Floats

    @property
    def sd(self) -> Floats:
        count = self.norms[:, 0] ** 2
        sd: Floats = self.norms[:, 1] * np.sqrt(count / (count - 1))
        return sd

    def polynomials(self, centred: Floats, segments: Segments, degree: int) -> list[Floats]:
        """Degrees 1 and up. One whose norm is not yet known is left unscaled."""
        centres, norms = segments.spread(self.centres), segments.spread(self.norms)
        found = [np.zeros(1), 1 / norms[0]]
        for j in range(degree):
            step = (centred - centres[j]) * found[-1] - norms[j] * found[-2]
            found.append(step / norms[j + 1] if j + 1 < len(norms) else step)
        return found[2:]


Constants = Mapping[str, Recurrence]


class RowScope(ColumnScope):
    def __init__(
        self,
        rows: Rows,
        comparisons: LabelComparisons,
        constants: Constants,
        extended: bool = False,
    ) -> None:
        super().__init__(rows, comparisons, extended)
        self.segments, self.constants = rows.segments, constants

    def lookup(self, node: Node) -> Number | None:
        if not node.is_call(*STANDARDISERS):
            return super().lookup(node)
        centred = self.centred(node.args[0])
        if node.value == "center":
            return centred
        return centred / self.segments.spread(self.constants[node.args[0].key].sd)

    def centred(self, inner: Node) -> Number:
        return evaluate(inner, self) - self.segments.spread(self.constants[inner.key].mean)


class Need(NamedTuple):
    inner: Node
    degree: int  # 0 for the mean alone
    label: str


def needed_constants(variables: Iterable[Variable]) -> list[Need]:
    """Inner expressions come before those that use them."""
    needs: dict[str, Need] = {}
    for variable in variables:
        found = [
            Need(node.args[0], int(node.value == "scale"), node.label)
            for node in variable.inner.walk()
            if node.is_call(*STANDARDISERS)
        ]
        if variable.orthogonal:
            found.append(Need(variable.inner, variable.degree, variable.label))
        for need in found:
            known = needs.get(need.inner.key, need)
            needs[need.inner.key] = max(known, need, key=lambda need: need.degree)
    return list(needs.values())
