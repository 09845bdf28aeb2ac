"""`center`, `scale` and `poly`: three depths of one recurrence.

Stieltjes' procedure gives the polynomials of t = x - mean that are orthonormal on the rows used:

    q[0] = 1 / norms[0]
    q[j+1] = ((t - centres[j]) q[j] - norms[j] q[j-1]) / norms[j+1]
"""

from collections.abc import Mapping
from functools import partial

import numpy as np

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.syntax import Node
from regcli.formula.transforms.base import Constants, Survey, Transform
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import Number, to_double, whole_power
from regcli.numeric.tolerances import DEGENERATE_POWER, varies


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
