"""Transforms that learn constants from the data: center, scale, poly and ns.

`center`, `scale` and `poly`: three depths of one recurrence.

Stieltjes' procedure gives the polynomials of t = x - mean that are orthonormal on the rows used:

    q[0] = 1 / norms[0]
    q[j+1] = ((t - centres[j]) q[j] - norms[j] q[j-1]) / norms[j+1]

`ns(x, df)`: cubic pieces between knots at quantiles of x, and straight beyond the outer two.

The columns are R's. Take the B-splines without the first, and turn them by two reflections so that
only two bend at the outer knots. The others are the columns.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.syntax import Node, named_arguments
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import Number, to_double, whole_power
from regcli.numeric.tolerances import DEGENERATE_POWER, varies

Constants = Mapping[str, Floats]
"""Named arrays, saved as they are. Their first axis is the group; given by row, their last."""

Summands = Callable[[Floats, Constants], Mapping[str, Floats]]

_CUBIC = 3

__all__ = ["NESTING", "TRANSFORMS", "Constants", "Summands", "Transform", "transform_of"]


class Survey(Protocol):
    """Passes over the values of a transform's argument in the rows used."""

    def total(self, summands: Summands, known: Constants) -> Mapping[str, Floats]:
        """Each group's sums of `summands(x, known by row)`, which must be picklable."""

    def quantiles(self, shares: Floats) -> Floats:
        """(group, share)."""


class Transform(ABC):
    """One call in a formula, such as `poly(x, 3)`."""

    arguments: ClassVar[tuple[str, ...]] = ()  # those after the column
    nests: ClassVar[bool] = False  # it makes one column, and may stand inside an expression

    width = 1  # the columns that it makes
    origin: str | None = None  # where they are zero, in words with {} for x, unless that is x = 0
    step: str | None = None  # what one unit of it is, likewise, unless that is one of x

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        self.call, self.inner = call, call.args[0]

    @abstractmethod
    def columns(self, x: Number, constants: Constants) -> list[Number]:
        """From the values of its argument, and its constants by row."""

    @abstractmethod
    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        """The derivative of each column."""

    def spans(self, beside_constant: bool) -> list[str]:
        """The keys of variables that its columns span, for telling nested formulas."""
        return [self.call.key]

    # What follows is for a transform that learns constants from the rows used.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of one group's constants. With none, `learn` is not called."""
        return {}

    @property
    def constants_key(self) -> str:
        """Calls with one key share their constants. The one that needs the most learns them."""
        return self.call.key

    def learn(self, survey: Survey) -> Constants:
        return {}

    def unfit(self, constants: Constants) -> tuple[Bools, str] | None:
        """The groups whose rows do not allow it, and what it needs of them."""
        return None


class _Recurrence(Transform):
    degree = 0

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"mean": (), "centres": (self.degree + 1,), "norms": (self.degree + 1,)}

    @property
    def constants_key(self) -> str:
        return self.inner.key

    def learn(self, survey: Survey) -> Constants:
        """A pass for the mean, and one for each degree."""
        sums = survey.total(_count_and_sum, {})
        mean, norms = sums["moment"] / sums["mass"], np.sqrt(sums["mass"])[:, None]
        known = {"mean": mean, "centres": np.zeros_like(norms), "norms": norms}
        for degree in range(1, self.degree + 1):
            sums = survey.total(partial(_mass_and_moment, degree), known)
            centres = np.c_[known["centres"], sums["moment"] / sums["mass"]]
            norms = np.c_[known["norms"], np.sqrt(sums["mass"])]
            known = {"mean": mean, "centres": centres, "norms": norms}
        return known

    def unfit(self, constants: Constants) -> tuple[Bools, str] | None:
        if not self.degree:
            return None
        spread, higher = constants["norms"][:, 1], constants["norms"][:, 2:]
        distinct_enough = varies(spread, constants["mean"])
        distinct_enough &= (higher > DEGENERATE_POWER * spread[:, None]).all(axis=1)
        return ~distinct_enough, f"{self.degree + 1} distinct values of {self.inner.label}"


class Center(_Recurrence):
    nests = True

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        super().__init__(call, given)
        self.origin = "{} is at its mean"

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [x - constants["mean"]]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [np.ones(1)]


class Scale(Center):
    degree = 1

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        super().__init__(call, given)
        self.step = "one standard deviation more of {}"

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [(x - constants["mean"]) / _sd(constants)]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [1 / _sd(constants)]


class Poly(_Recurrence):
    arguments = ("degree", "raw")

    def __init__(self, call: Node, given: Mapping[str, Node]) -> None:
        super().__init__(call, given)
        self.width = self.degree = _degree(call, given.get("degree"))
        self.raw = "raw" in given and _truth(given["raw"])
        if not self.raw:
            self.origin = "the curve in {} is at its average"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {} if self.raw else super().shapes

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        if self.raw:
            return [whole_power(x, power) for power in range(1, self.degree + 1)]
        return list(_polynomials(to_double(x - constants["mean"]), constants, self.degree))

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        """q'[j+1] = (q[j] + (t - centres[j]) q'[j] - norms[j] q'[j-1]) / norms[j+1]."""
        if self.raw:
            return [power * x ** (power - 1) for power in range(1, self.degree + 1)]
        centred, centres, norms = x - constants["mean"], constants["centres"], constants["norms"]
        values, found = (
            [1 / norms[0], *_polynomials(centred, constants, self.degree)],
            [np.zeros(1)] * 2,
        )
        for j in range(self.degree):
            step = values[j] + (centred - centres[j]) * found[-1] - norms[j] * found[-2]
            found.append(step / norms[j + 1])
        return found[2:]

    def spans(self, beside_constant: bool) -> list[str]:
        if not (self.raw or beside_constant):
            return super().spans(beside_constant)
        base = self.inner.key
        return [base, *(f"{base}^{power}" for power in range(2, self.degree + 1))]


def _sd(constants: Constants) -> Floats:
    count, population_sd = constants["norms"][0] ** 2, constants["norms"][1]
    sd: Floats = population_sd * np.sqrt(count / (count - 1))
    return sd


def _polynomials(centred: Floats, constants: Constants, degree: int) -> list[Floats]:
    """Degrees 1 and up. One whose norm is not yet known is left unscaled."""
    centres, norms = constants["centres"], constants["norms"]
    found = [np.zeros(1), 1 / norms[0]]
    for j in range(degree):
        step = (centred - centres[j]) * found[-1] - norms[j] * found[-2]
        found.append(step / norms[j + 1] if j + 1 < len(norms) else step)
    return found[2:]


def _count_and_sum(x: Floats, constants: Constants) -> dict[str, Floats]:
    return {"mass": np.ones(len(x)), "moment": x}


def _mass_and_moment(degree: int, x: Floats, constants: Constants) -> dict[str, Floats]:
    centred = x - constants["mean"]
    mass = _polynomials(centred, constants, degree)[-1] ** 2
    return {"mass": mass, "moment": mass * centred}


def _degree(call: Node, degree: Node | None) -> int:
    allowed = [str(power) for power in range(1, limits.POLY_DEGREE + 1)]
    if degree is None or degree.kind != "number" or degree.value not in allowed:
        message = f"poly() takes a whole degree from 1 to {limits.POLY_DEGREE}: poly(x, 3)"
        raise UsageError(message, span=(degree or call).span)
    return int(degree.value)


def _truth(node: Node) -> bool:
    word = node.value.lower()
    if word not in ("1", "0", "true", "false", "t", "f"):
        raise UsageError("raw takes True or False", span=node.span)
    return word in ("1", "true", "t")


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
