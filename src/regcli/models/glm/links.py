"""Link functions, which connect the mean μ of the response with the linear predictor η = g(μ)."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np

from regcli.numeric.arrays import Floats

_LARGEST_EXPONENT = 300.0  # the square of its exponential is still a double


class MeanDerivatives(NamedTuple):
    """The mean, and its first two derivatives with respect to the linear predictor."""

    mean: Floats
    first: Floats
    second: Floats


class Link(ABC):
    """A link function g, with its inverse. Every method works element by element."""

    @abstractmethod
    def linear_predictor(self, mean: Floats) -> Floats:
        """Return η = g(μ)."""

    @abstractmethod
    def mean(self, linear: Floats) -> Floats:
        """Return μ = g⁻¹(η)."""

    @abstractmethod
    def mean_derivatives(self, linear: Floats) -> MeanDerivatives:
        """Return μ, dμ/dη and d²μ/dη²."""


class IdentityLink(Link):
    """η = μ, the link of least squares."""

    def linear_predictor(self, mean: Floats) -> Floats:
        return mean

    def mean(self, linear: Floats) -> Floats:
        return linear

    def mean_derivatives(self, linear: Floats) -> MeanDerivatives:
        return MeanDerivatives(linear, np.ones_like(linear), np.zeros_like(linear))


class LogLink(Link):
    """η = log μ."""

    def linear_predictor(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, linear: Floats) -> Floats:
        return np.exp(linear)

    def mean_derivatives(self, linear: Floats) -> MeanDerivatives:
        mean = self.mean(linear)
        return MeanDerivatives(mean, mean, mean)


class LogitLink(Link):
    """η = log(μ / (1 - μ))."""

    def linear_predictor(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    def mean(self, linear: Floats) -> Floats:
        return 1 / (1 + bounded_exp(-linear))

    def mean_derivatives(self, linear: Floats) -> MeanDerivatives:
        mean, complement = logistic_tails(linear)
        slope = mean * complement
        return MeanDerivatives(mean, slope, slope * (complement - mean))


class ProbitLink(Link):
    """η = Φ⁻¹(μ), where Φ is the standard normal distribution function."""

    def linear_predictor(self, mean: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(ndtri(mean))

    def mean(self, linear: Floats) -> Floats:
        from scipy.special import ndtr

        return np.asarray(ndtr(linear))

    def mean_derivatives(self, linear: Floats) -> MeanDerivatives:
        density = normal_density(linear)
        return MeanDerivatives(self.mean(linear), density, -linear * density)


def logistic_tails(linear: Floats) -> tuple[Floats, Floats]:
    """Return μ and 1 - μ under the logit link. A subtraction would round a small 1 - μ to zero."""
    odds_against = bounded_exp(-linear)
    mean = 1 / (1 + odds_against)
    return mean, odds_against * mean


def bounded_exp(values: Floats) -> Floats:
    """Return the exponential, capped so that its square does not overflow."""
    return np.exp(np.minimum(values, _LARGEST_EXPONENT))


def normal_density(values: Floats) -> Floats:
    """Return the standard normal density φ."""
    density: Floats = np.exp(-values * values / 2) / math.sqrt(math.tau)
    return density
