"""Transforms, which learn constants from the data: center(), scale(), poly(), ns() and so on.

A transform learns its constants, such as a mean or the knots of a spline, from the rows used in the
fit. Each group has its own constants. They are saved with the model, so that a prediction
transforms new rows in the same way.

To add a transform, subclass `Transform` and list it in `TRANSFORMS`.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from functools import partial
from typing import ClassVar, Protocol

import numpy as np

from regcli import limits
from regcli.errors import UsageError
from regcli.formula.constants import read_flag, read_numbers
from regcli.formula.syntax import Node, named_arguments
from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.double_double import Number, integer_power, to_double
from regcli.numeric.tolerances import DEGENERATE_POWER, varies

Constants = Mapping[str, Floats]
"""The learned constants of a transform, by the names under which a model file stores them.

As they are learned, the first axis of each array is the group. When they are applied to rows, that
axis is gone, and the last axis is the row.
"""

Summands = Callable[[Floats, Constants], Mapping[str, Floats]]
"""A function from x and the constants by row to the named quantities that a pass sums."""

_CUBIC = 3


class Survey(Protocol):
    """Makes passes over the values of a transform's argument, in the rows used."""

    def total(self, summands: Summands, constants: Constants, /) -> Mapping[str, Floats]:
        """Return each group's sums of `summands`, which must be picklable."""

    def quantiles(self, probabilities: Floats, /) -> Floats:
        """Return each group's quantiles, with shape (group, probability)."""


class Transform(ABC):
    """One call to a transform in a formula, such as `poly(x, 3)`."""

    parameters: ClassVar[tuple[str, ...]] = ()  # the names of the arguments after x
    is_nestable: ClassVar[bool] = False  # it makes one column, and may be used inside an expression

    width = 1  # the number of columns that it makes
    # Says where the columns are zero, with {} in place of x, unless that is at x = 0.
    origin_phrase: str | None = None

    def __init__(self, call: Node, arguments: Mapping[str, Node]) -> None:
        self.call = call
        self.argument = call.args[0]  # the expression x that is transformed

    @abstractmethod
    def columns(self, x: Number, constants: Constants) -> list[Number]:
        """Return the design columns for the values x, given the constants by row."""

    @abstractmethod
    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        """Return the derivative of each design column with respect to x."""

    def spanned_keys(self, with_constant: bool) -> list[str]:
        """Return the keys of the variables that the columns span, to recognise nested models.

        `with_constant` says whether the model also spans a constant.
        """
        return [self.call.key]

    # The remaining methods concern learning the constants.

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Return the shape of each constant of one group. With none, `learn` is not called."""
        return {}

    @property
    def constants_key(self) -> str:
        """Return the key under which the constants are stored.

        Calls with the same key share their constants, and the call that needs the most learns them.
        """
        return self.call.key

    def learn(self, survey: Survey) -> Constants:
        """Compute the constants of every group."""
        return {}

    def check_requirements(self, constants: Constants) -> tuple[Bools, str] | None:
        """Return a mask of the groups whose data does not allow the transform, and what it needs.

        The result is None for a transform that any data allows.
        """
        return None


def transform_of(node: Node) -> Transform | None:
    """Return the transform that a node calls, or None if the node is anything else."""
    if node.kind != "call" or node.value not in TRANSFORMS:
        return None
    transform_class = TRANSFORMS[node.value]
    return transform_class(node, named_arguments(node, transform_class.parameters))


# Centring, scaling and polynomials


class _OrthogonalPolynomials(Transform):
    """The base of center(), scale() and poly(), which follow one recurrence to different degrees.

    Stieltjes' procedure gives the polynomials of t = x - mean that are orthonormal over the rows:

        q[0] = 1 / norms[0]
        q[j+1] = ((t - centres[j]) q[j] - norms[j] q[j-1]) / norms[j+1]

    Thus norms[0] is the square root of the number of rows, and norms[1] is the population standard
    deviation of x.
    """

    degree = 0

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"mean": (), "centres": (self.degree + 1,), "norms": (self.degree + 1,)}

    @property
    def constants_key(self) -> str:
        return self.argument.key

    def learn(self, survey: Survey) -> Constants:
        """Compute the constants, in one pass for the mean and one more for each degree."""
        sums = survey.total(_mean_summands, {})
        mean = sums["sum"] / sums["count"]
        norms = np.sqrt(sums["count"])[:, None]
        centres = np.zeros_like(norms)
        constants = {"mean": mean, "centres": centres, "norms": norms}
        for degree in range(1, self.degree + 1):
            sums = survey.total(partial(_recurrence_summands, degree), constants)
            centres = np.c_[centres, sums["moment"] / sums["square"]]
            norms = np.c_[norms, np.sqrt(sums["square"])]
            constants = {"mean": mean, "centres": centres, "norms": norms}
        return constants

    def check_requirements(self, constants: Constants) -> tuple[Bools, str] | None:
        if self.degree == 0:
            return None
        sd = constants["norms"][:, 1]
        higher_norms = constants["norms"][:, 2:]
        has_enough_values = varies(sd, constants["mean"])
        has_enough_values &= (higher_norms > DEGENERATE_POWER * sd[:, None]).all(axis=1)
        return (
            ~has_enough_values,
            f"at least {self.degree + 1} distinct values of {self.argument.label}",
        )


def _mean_summands(x: Floats, constants: Constants) -> dict[str, Floats]:
    return {"count": np.ones(len(x)), "sum": x}


def _recurrence_summands(degree: int, x: Floats, constants: Constants) -> dict[str, Floats]:
    """Return p^2 and t p^2, where p is the polynomial of this degree before it is normalised."""
    centred = x - constants["mean"]
    square = _polynomials(centred, constants, degree)[-1] ** 2
    return {"square": square, "moment": square * centred}


def _polynomials(centred: Floats, constants: Constants, degree: int) -> list[Floats]:
    """Return q[1] to q[degree]. The last is not normalised if its norm is not yet known."""
    centres = constants["centres"]
    norms = constants["norms"]
    polynomials = [np.zeros(1), 1 / norms[0]]  # q[-1] and q[0]
    for j in range(degree):
        polynomial = (centred - centres[j]) * polynomials[-1] - norms[j] * polynomials[-2]
        if j + 1 < len(norms):
            polynomial = polynomial / norms[j + 1]
        polynomials.append(polynomial)
    return polynomials[2:]


def _polynomial_derivatives(centred: Floats, constants: Constants, degree: int) -> list[Floats]:
    """Return q'[1] to q'[degree], from the derivative of the recurrence.

    q'[j+1] = (q[j] + (t - centres[j]) q'[j] - norms[j] q'[j-1]) / norms[j+1]
    """
    centres = constants["centres"]
    norms = constants["norms"]
    polynomials = [1 / norms[0], *_polynomials(centred, constants, degree)]
    slopes = [np.zeros(1), np.zeros(1)]  # q'[-1] and q'[0]
    for j in range(degree):
        unscaled = polynomials[j] + (centred - centres[j]) * slopes[-1] - norms[j] * slopes[-2]
        slopes.append(unscaled / norms[j + 1])
    return slopes[2:]


class _Center(_OrthogonalPolynomials):
    """`center(x)` subtracts the mean."""

    is_nestable = True
    origin_phrase = "{} is at its mean"

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [x - constants["mean"]]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [np.ones(1)]


class _Scale(_Center):
    """`scale(x)` subtracts the mean and divides by the sample standard deviation."""

    degree = 1

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [(x - constants["mean"]) / _sample_sd(constants)]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [1 / _sample_sd(constants)]


class _Standardize(_Scale):
    """`standardize(x)` is patsy's, and divides by the population standard deviation."""

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [(x - constants["mean"]) / _population_sd(constants)]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [1 / _population_sd(constants)]


class _Mean(_OrthogonalPolynomials):
    """`mean(x)` is a constant for use in an expression, as in `I(x - mean(x))`."""

    is_nestable = True

    def statistic(self, constants: Constants) -> Floats:
        return constants["mean"]

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        return [self.statistic(constants) + np.zeros_like(to_double(x))]

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return [np.zeros(1)]


class _SampleSd(_Mean):
    """`sd(x)` is the sample standard deviation."""

    degree = 1

    def statistic(self, constants: Constants) -> Floats:
        return _sample_sd(constants)


class _PopulationSd(_SampleSd):
    """`np.std(x)` is the population standard deviation."""

    def statistic(self, constants: Constants) -> Floats:
        return _population_sd(constants)


def _population_sd(constants: Constants) -> Floats:
    population_sd: Floats = constants["norms"][1]
    return population_sd


def _sample_sd(constants: Constants) -> Floats:
    count = constants["norms"][0] ** 2
    sample_sd: Floats = _population_sd(constants) * np.sqrt(count / (count - 1))
    return sample_sd


class _Poly(_OrthogonalPolynomials):
    """`poly(x, degree)` makes orthonormal polynomials, or plain powers with `raw=True`."""

    parameters = ("degree", "raw")

    def __init__(self, call: Node, arguments: Mapping[str, Node]) -> None:
        super().__init__(call, arguments)
        degree = arguments.get("degree")
        if degree is None or degree.kind != "number" or not _is_count(degree, limits.POLY_DEGREE):
            message = (
                f"poly() needs a degree, which is a whole number from 1 to {limits.POLY_DEGREE}, "
                "as in poly(x, 3)."
            )
            raise UsageError(message, span=(degree or call).span)
        self.degree = int(degree.value)
        self.width = self.degree
        self.raw = "raw" in arguments and read_flag(arguments["raw"], "raw", "poly")
        if not self.raw:
            self.origin_phrase = "the curve in {} is at its average"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {} if self.raw else super().shapes

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        if self.raw:
            return [integer_power(x, power) for power in range(1, self.degree + 1)]
        centred = to_double(x - constants["mean"])
        return list(_polynomials(centred, constants, self.degree))

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        if self.raw:
            return [power * x ** (power - 1) for power in range(1, self.degree + 1)]
        return _polynomial_derivatives(x - constants["mean"], constants, self.degree)

    def spanned_keys(self, with_constant: bool) -> list[str]:
        if not (self.raw or with_constant):
            return super().spanned_keys(with_constant)
        base = self.argument.key
        higher_powers = [f"{base}^{power}" for power in range(2, self.degree + 1)]
        return [base, *higher_powers]


def _is_count(argument: Node, maximum: int) -> bool:
    """Return whether an argument is written as a whole number from 1 to the maximum."""
    return argument.label in map(str, range(1, maximum + 1))


# Splines


class _Spline(Transform):
    """The base of ns() and bs(), whose interior knots are either listed or at quantiles of x.

    The boundary knots are the least and the greatest x, unless they are listed too.
    """

    origin_phrase = "{} is at its lowest"

    def __init__(self, call: Node, arguments: Mapping[str, Node], min_df: int) -> None:
        """`min_df` is the number of columns when there are no interior knots."""
        super().__init__(call, arguments)
        self._interior: list[float] | None = None
        self._boundary: list[float] | None = None
        if "knots" in arguments:
            self._read_knots(arguments)
            assert self._interior is not None
            self.width = len(self._interior) + min_df
        elif "Boundary.knots" in arguments:
            message = "Boundary.knots= can be used only together with knots=."
            raise UsageError(message, span=arguments["Boundary.knots"].span)
        else:
            self.width = self._read_df(arguments.get("df"), min_df)
        self._n_knots = self.width - min_df + 2

    def _read_df(self, df: Node | None, min_df: int) -> int:
        if df is None and self.call.value == "bs":
            return min_df
        if df is None or not _is_count(df, limits.SPLINE_DF) or int(df.label) < min_df:
            function = self.call.value
            message = (
                f"{function}() needs the degrees of freedom, a whole number from {min_df} to "
                f"{limits.SPLINE_DF}, as in {function}(x, 4)."
            )
            raise UsageError(message, span=(df or self.call).span)
        return int(df.label)

    def _read_knots(self, arguments: Mapping[str, Node]) -> None:
        if "df" in arguments:
            message = f"{self.call.value}() takes either df= or knots=, but not both."
            raise UsageError(message, span=self.call.span)
        self._interior = sorted(read_numbers(arguments["knots"]))
        if len(self._interior) > limits.SPLINE_DF:
            message = f"The spline has too many knots. The limit is {limits.SPLINE_DF}."
            raise UsageError(message, span=arguments["knots"].span)
        if "Boundary.knots" in arguments:
            self._boundary = sorted(read_numbers(arguments["Boundary.knots"]))
            if len(self._boundary) != 2 or not np.isfinite(self._boundary).all():
                message = "Boundary.knots= takes two numbers, as in c(0, 100)."
                raise UsageError(message, span=arguments["Boundary.knots"].span)
            self.origin_phrase = f"{{}} is {self._boundary[0]:g}"

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {"knots": (self._n_knots,)}

    def learn(self, survey: Survey) -> Constants:
        if self._interior is not None:
            boundary = survey.quantiles(np.array([0.0, 1.0]))
            if self._boundary is not None:
                boundary[:] = self._boundary
            interior = np.tile(self._interior, (len(boundary), 1))
            return {"knots": np.hstack([boundary[:, :1], interior, boundary[:, 1:]])}
        knots = survey.quantiles(np.linspace(0, 1, self._n_knots))
        knots = _move_off_lower_boundary(knots)
        # In the mirror image, the upper boundary is the lower one.
        knots = _mirror(_move_off_lower_boundary(_mirror(knots)))
        return {"knots": knots}

    def check_requirements(self, constants: Constants) -> tuple[Bools, str] | None:
        spacings = np.diff(constants["knots"])
        boundaries_are_distinct = (spacings[:, 0] > 0) & (spacings[:, -1] > 0)
        x = self.argument.label
        if self._boundary is not None:
            requirement = "knots that lie between the two boundary knots"
        elif self._interior is not None:
            requirement = f"knots that lie between the least and the greatest value of {x}"
        else:
            requirement = f"fewer degrees of freedom, or more distinct values of {x}"
        return ~boundaries_are_distinct, requirement

    def spanned_keys(self, with_constant: bool) -> list[str]:
        if with_constant:
            return [self.call.key, self.argument.key]
        return [self.call.key]


class _BSpline(_Spline):
    """`bs(x, df)` makes a B-spline basis, with the same columns as in R and patsy.

    Beyond a boundary knot, the polynomial of the outermost interval continues.
    """

    parameters = ("df", "knots", "degree", "Boundary.knots")

    def __init__(self, call: Node, arguments: Mapping[str, Node]) -> None:
        degree = arguments.get("degree")
        if degree is not None and not _is_count(degree, limits.POLY_DEGREE):
            message = f"The degree of bs() must be a whole number from 1 to {limits.POLY_DEGREE}."
            raise UsageError(message, span=degree.span)
        self.degree = _CUBIC if degree is None else int(degree.label)
        super().__init__(call, arguments, min_df=self.degree)

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        values = np.atleast_1d(to_double(x))
        return list(_b_splines(values, constants["knots"], 0, self.degree)[1:])

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        return list(_b_splines(x, constants["knots"], 1, self.degree)[1:])


class _NaturalSpline(_Spline):
    """`ns(x, df)` makes the basis of a natural cubic spline, with the same columns as in R.

    The spline is cubic between the knots, and linear beyond the two boundary knots.
    """

    parameters = ("df", "knots", "Boundary.knots")

    def __init__(self, call: Node, arguments: Mapping[str, Node]) -> None:
        super().__init__(call, arguments, min_df=1)

    def columns(self, x: Number, constants: Constants) -> list[Number]:
        values = np.atleast_1d(to_double(x))
        knots = constants["knots"]
        clipped = np.clip(values, knots[0], knots[-1])
        basis = _natural_basis(clipped, knots, derivative_order=0)
        if (clipped != values).any():
            # Beyond a boundary knot, the spline follows its tangent.
            basis += (values - clipped) * _natural_basis(clipped, knots, derivative_order=1)
        return list(basis)

    def slopes(self, x: Floats, constants: Constants) -> list[Floats]:
        knots = constants["knots"]
        clipped = np.clip(x, knots[0], knots[-1])
        return list(_natural_basis(clipped, knots, derivative_order=1))


def _mirror(knots: Floats) -> Floats:
    """Return the knots of -x, in increasing order. The shape is (group, knot)."""
    return -knots[:, ::-1]


def _move_off_lower_boundary(knots: Floats) -> Floats:
    """Move any interior knots that coincide with the lower boundary knot.

    As in R, they move an eighth of the way to the next interior knot. The shape is (group, knot).
    """
    lower = knots[:, :1]
    interior = knots[:, 1:-1]
    upper = knots[:, -1:]
    knots_above = np.where(interior > lower, interior, np.inf)
    next_knot = knots_above.min(axis=1, keepdims=True, initial=np.inf)
    must_move = (interior == lower) & (next_knot < np.inf)
    interior = np.where(must_move, lower + (next_knot - lower) / 8, interior)
    return np.hstack([lower, interior, upper])


def _natural_basis(x: Floats, knots: Floats, derivative_order: int) -> Floats:
    """Return the natural spline basis or a derivative of it, with shape (column, row).

    A natural spline has no curvature at the boundary knots. Start from the B-splines without the
    first, whose place the intercept takes. Two Householder reflections then put all curvature at
    the two boundary knots into two of the splines. Those are dropped, and the rest are the basis.
    """
    lower_curvature = _b_splines(knots[0], knots, derivative_order=2)[1:]
    upper_curvature = _b_splines(knots[-1], knots, derivative_order=2)[1:]
    splines = _b_splines(x, knots, derivative_order)[1:]

    splines = _project_out(splines, lower_curvature)
    upper_curvature = _project_out(upper_curvature, lower_curvature)
    return _project_out(splines, upper_curvature)


def _project_out(vectors: Floats, direction: Floats) -> Floats:
    """Apply the Householder reflection that takes `direction` to the first axis; drop that axis.

    Both arguments have shape (spline, row), and the result has one spline fewer.
    """
    normal = direction / np.linalg.norm(direction, axis=0)
    normal[0] += np.copysign(1, normal[0])
    along_normal = np.einsum("i...,i...->...", normal, vectors) / np.abs(normal[0])
    reflected: Floats = vectors[1:] - normal[1:] * along_normal
    return reflected


def _b_splines(x: Floats, knots: Floats, derivative_order: int, max_degree: int = _CUBIC) -> Floats:
    """Return the B-splines or a derivative of them, with shape (spline, row).

    `knots` has shape (knot, row). The Cox-de Boor recurrence raises the degree one step at a time.
    With the knot sequence t, the splines B of degree k - 1 give r[i] = B[i] / (t[i+k] - t[i]), and
    then degree k has

        B[i] = (x - t[i]) r[i] + (t[i+k+1] - x) r[i+1]
        B'[i] = k (r[i] - r[i+1])
    """
    # The splines of degree 0 indicate the interval that holds x. The first and the last interval
    # have no outer end.
    is_past_start = x >= knots[:-1]
    is_past_start[0] = True
    is_before_end = np.r_[~is_past_start[1:], np.ones_like(is_past_start[:1])]
    splines: Floats = (is_past_start & is_before_end).astype(np.float64)

    for degree in range(1, max_degree + 1):
        padded_knots = np.pad(knots, ((degree - 1, degree - 1), (0, 0)), "edge")
        starts = padded_knots[:-degree]
        ends = padded_knots[degree:]
        ratios = splines * np.where(ends > starts, 1 / (ends - starts), 0)
        splines = np.zeros((len(ratios) + 1, ratios.shape[1]))
        # For the nth derivative, the last n steps use the formula for B'.
        if degree > max_degree - derivative_order:
            splines[1:] = ratios * degree
            splines[:-1] += ratios * -degree
        else:
            splines[1:] = ratios * (x - starts)
            splines[:-1] += ratios * (ends - x)
    return splines


TRANSFORMS: dict[str, type[Transform]] = {
    "center": _Center,
    "scale": _Scale,
    "standardize": _Standardize,
    "mean": _Mean,
    "sd": _SampleSd,
    "np.std": _PopulationSd,
    "poly": _Poly,
    "ns": _NaturalSpline,
    "bs": _BSpline,
}
STATISTICS = tuple(name for name, transform in TRANSFORMS.items() if issubclass(transform, _Mean))
NESTABLE_TRANSFORMS = tuple(name for name, transform in TRANSFORMS.items() if transform.is_nestable)
