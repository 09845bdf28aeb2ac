"""`ns(x, df)`: cubic pieces between knots at quantiles of x, and straight beyond the outer two.

The columns are R's. Take the B-splines without the first, and turn them by two reflections so that
only two bend at the outer knots. The others are the columns.
"""

from collections.abc import Mapping

import numpy as np

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.syntax import Node
from regcli.formula.transforms.base import Constants, Survey, Transform
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import Number, to_double

_CUBIC = 3


class NaturalSpline(Transform):
    arguments = ("df",)

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        super().__init__(call, given)
        df = given.get("df")
        if df is None or df.label not in map(str, range(1, limits.SPLINE_DF + 1)):
            message = f"ns() takes whole degrees of freedom from 1 to {limits.SPLINE_DF}: ns(x, 4)"
            raise UsageError(message, span=(df or call).span)
        self.width = int(df.label)
        self.origin = "{} is at its lowest"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"knots": (self.width + 1,)}

    def learn(self, survey: Survey) -> Constants:
        knots = survey.quantiles(np.linspace(0, 1, self.width + 1))
        return {"knots": -_off_the_first(-_off_the_first(knots)[:, ::-1])[:, ::-1]}

    def unfit(self, constants: Constants) -> tuple[Bools, str] | None:
        gaps = np.diff(constants["knots"])
        apart = (gaps[:, 0] > 0) & (gaps[:, -1] > 0)
        return ~apart, f"fewer degrees of freedom, or more distinct values of {self.inner.label},"

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        values, knots = np.atleast_1d(to_double(x)), constants["knots"]
        inside = np.clip(values, knots[0], knots[-1])
        found = _natural(inside, knots, derivatives=0)
        if (inside != values).any():
            found += (values - inside) * _natural(inside, knots, derivatives=1)
        return list(found)

    def spans(self, beside_constant: bool) -> list[str]:
        return [self.call.key, self.inner.key] if beside_constant else [self.call.key]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        knots = constants["knots"]
        return list(_natural(np.clip(x, knots[0], knots[-1]), knots, derivatives=1))


def _off_the_first(knots: Floats) -> Floats:
    """As in R, an inner knot on the outer one moves an eighth of the way to the next inner one."""
    first, inner = knots[:, :1], knots[:, 1:-1]
    above = np.where(inner > first, inner, np.inf).min(axis=1, keepdims=True, initial=np.inf)
    moved = np.where((inner == first) & (above < np.inf), first + (above - first) / 8, inner)
    return np.hstack([first, moved, knots[:, -1:]])


def _natural(x: Floats, knots: Floats, derivatives: int) -> Floats:
    """(column, row)."""
    left, right = (_b_splines(end, knots, derivatives=2)[1:] for end in (knots[0], knots[-1]))
    splines = _b_splines(x, knots, derivatives)[1:]
    return _reflected(_reflected(splines, left), _reflected(right, left))


def _reflected(vectors: Floats, direction: Floats) -> Floats:
    """Householder's reflection that lays `direction` on the first axis, without that axis."""
    normal = direction / np.linalg.norm(direction, axis=0)
    normal[0] += np.copysign(1, normal[0])
    along = np.einsum("i...,i...->...", normal, vectors) / np.abs(normal[0])
    rest: Floats = vectors[1:] - normal[1:] * along
    return rest


def _b_splines(x: Floats, knots: Floats, derivatives: int) -> Floats:
    """(spline, row), by Cox and de Boor. With r[i] = B[i] / (t[i+k] - t[i]), degree k has

    B[i] = (x - t[i]) r[i] + (t[i+k+1] - x) r[i+1],   and   B'[i] = k (r[i] - r[i+1])
    """
    reached = x >= knots[:-1]
    splines: Floats = (reached & np.r_[~reached[1:], np.ones_like(reached[:1])]).astype(np.float64)
    for degree in range(1, _CUBIC + 1):
        t = np.pad(knots, ((degree - 1, degree - 1), (0, 0)), "edge")
        starts, ends = t[:-degree], t[degree:]
        ratios = splines * np.where(ends > starts, 1 / (ends - starts), 0)
        splines = np.zeros((len(ratios) + 1, ratios.shape[1]))
        differentiated = degree > _CUBIC - derivatives
        splines[1:] = ratios * (degree if differentiated else x - starts)
        splines[:-1] += ratios * (-degree if differentiated else ends - x)
    return splines
