"""The distributions of --family, each with its link. η is the linear predictor and μ the mean.

All is for one trial, or a weight of 1. The loss is minus the log-likelihood, without the part that
no coefficient moves. Tails are worked out directly, since 1 - μ would round them to zero.
"""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from regcli.numeric.arrays import Bools, Floats
from regcli.numeric.distributions import chi2_tail, factorial_remainder
from regcli.results import Record

_LARGEST_EXPONENT = 300.0  # the square of its exponential is still a double
_SIGNIFICANT = 0.05
_NOTABLE_DISPERSION = 1.2  # classical standard errors are then a tenth too small


class Derivatives(NamedTuple):
    mean: Floats
    score: Floats  # of the log-likelihood, by η
    curvature: Floats  # minus its second derivative


class Family(ABC):
    name: str
    takes: str  # as its response
    highest: float  # response; the lowest is 0
    has_trials = False  # a response is the share of its weight's trials
    has_ratios = True  # exp(coefficient) is a ratio of odds or of rates
    is_canonical = True  # the observed information is the expected one

    @abstractmethod
    def link(self, mean: Floats) -> Floats: ...

    @abstractmethod
    def mean(self, linear: Floats) -> Floats: ...

    @abstractmethod
    def mean_derivatives(self, linear: Floats) -> tuple[Floats, Floats, Floats]:
        """μ, and its first and second derivatives by η."""

    @abstractmethod
    def score_and_curvature(self, y: Floats, linear: Floats, expected: bool) -> Derivatives:
        """With the `expected` curvature, or else the observed one."""

    @abstractmethod
    def loss(self, y: Floats, linear: Floats) -> Floats: ...

    @abstractmethod
    def least_loss(self, y: Floats) -> Floats:
        """Where μ = y."""

    @abstractmethod
    def saturated(self, y: Floats, weights: Floats) -> Floats:
        """The whole log-likelihood of each row where μ = y."""

    @abstractmethod
    def guess(self, y: Floats, average: Floats) -> Floats:
        """A first μ: near y, but inside its range."""


class _Binomial(Family):
    takes, highest = "0 and 1, or a share with its trials as --weights", 1.0
    has_trials = True

    def least_loss(self, y: Floats) -> Floats:
        return -_times_log(y) - _times_log(1 - y)

    def saturated(self, y: Floats, weights: Floats) -> Floats:
        shares, found = (y > 0) & (y < 1), np.zeros(len(y))
        y, trials = y[shares], np.broadcast_to(weights, shares.shape)[shares]
        outcomes = factorial_remainder(trials * y) + factorial_remainder(trials * (1 - y))
        found[shares] = factorial_remainder(trials) - outcomes
        return found

    def guess(self, y: Floats, average: Floats) -> Floats:
        return (y + 0.5) / 2


class _Logit(_Binomial):
    name = "logit"

    def link(self, mean: Floats) -> Floats:
        return np.log(mean / (1 - mean))

    def mean(self, linear: Floats) -> Floats:
        return 1 / (1 + _exp(-linear))

    def mean_derivatives(self, linear: Floats) -> tuple[Floats, Floats, Floats]:
        mean, rest = self._both_tails(linear)
        return mean, mean * rest, mean * rest * (rest - mean)

    def score_and_curvature(self, y: Floats, linear: Floats, expected: bool) -> Derivatives:
        mean, rest = self._both_tails(linear)
        return Derivatives(mean, y * rest - (1 - y) * mean, mean * rest)

    def loss(self, y: Floats, linear: Floats) -> Floats:
        loss: Floats = np.log1p(np.exp(-np.abs(linear))) + (np.maximum(linear, 0) - y * linear)
        return loss

    def _both_tails(self, linear: Floats) -> tuple[Floats, Floats]:
        odds_against = _exp(-linear)
        mean = 1 / (1 + odds_against)
        return mean, odds_against * mean


class _Probit(_Binomial):
    name, has_ratios, is_canonical = "probit", False, False

    def link(self, mean: Floats) -> Floats:
        from scipy.special import ndtri

        return np.asarray(ndtri(mean))

    def mean(self, linear: Floats) -> Floats:
        from scipy.special import ndtr

        return np.asarray(ndtr(linear))

    def mean_derivatives(self, linear: Floats) -> tuple[Floats, Floats, Floats]:
        density = _normal_density(linear)
        return self.mean(linear), density, -linear * density

    def score_and_curvature(self, y: Floats, linear: Floats, expected: bool) -> Derivatives:
        """From the ratios φ / Φ and φ / (1 - Φ)."""
        from scipy.special import erfcx

        density, is_high = _normal_density(linear), linear > 0
        far = math.sqrt(2 / math.pi) / erfcx(np.abs(linear) / math.sqrt(2))
        tail = density / far
        near = density / (1 - tail)
        up, down = np.where(is_high, near, far), np.where(is_high, far, near)
        curvature = up * down
        if not expected:
            curvature = y * up * (up + linear) + (1 - y) * down * (down - linear)
        return Derivatives(np.where(is_high, 1 - tail, tail), y * up - (1 - y) * down, curvature)

    def loss(self, y: Floats, linear: Floats) -> Floats:
        from scipy.special import log_ndtr

        likelier, share = np.where(y > 0.5, linear, -linear), np.maximum(y, 1 - y)
        loss: Floats = -share * log_ndtr(likelier)
        return loss if (share == 1).all() else loss - (1 - share) * log_ndtr(-likelier)


class _Poisson(Family):
    name, takes, highest = "poisson", "numbers from zero up", math.inf

    def link(self, mean: Floats) -> Floats:
        return np.log(mean)

    def mean(self, linear: Floats) -> Floats:
        return np.exp(linear)

    def mean_derivatives(self, linear: Floats) -> tuple[Floats, Floats, Floats]:
        mean = self.mean(linear)
        return mean, mean, mean

    def score_and_curvature(self, y: Floats, linear: Floats, expected: bool) -> Derivatives:
        mean = _exp(linear)
        return Derivatives(mean, y - mean, mean)

    def loss(self, y: Floats, linear: Floats) -> Floats:
        return self.mean(linear) - y * linear

    def least_loss(self, y: Floats) -> Floats:
        return y - _times_log(y)

    def saturated(self, y: Floats, weights: Floats) -> Floats:
        return -weights * factorial_remainder(y)

    def guess(self, y: Floats, average: Floats) -> Floats:
        return (y + average) / 2


FAMILIES = {family.name: family for family in (_Logit(), _Probit(), _Poisson())}


def is_overdispersed(dispersion: ArrayLike, df: ArrayLike) -> Bools:
    """Return whether Pearson's dispersion exceeds 1 significantly, and by enough to matter."""
    significant = chi2_tail(np.multiply(dispersion, df), df) < _SIGNIFICANT
    return significant & np.greater(dispersion, _NOTABLE_DISPERSION)


def _exp(values: Floats) -> Floats:
    return np.exp(np.minimum(values, _LARGEST_EXPONENT))


def _times_log(values: Floats) -> Floats:
    """x log x, which is 0 at 0."""
    return np.asarray(values * np.log(values + (values == 0)))


def _normal_density(values: Floats) -> Floats:
    density: Floats = np.exp(-values * values / 2) / math.sqrt(math.tau)
    return density


class Wording(NamedTuple):
    linked: str  # the left side of the equation, around the response
    is_count: bool = False  # and otherwise the mean is a probability
    ratio: str | None = None  # the title of exp(coefficient)
    ratio_of: str | None = None


WORDINGS = {
    "logit": Wording("logit P({})", ratio="Odds ratio", ratio_of="the odds"),
    "probit": Wording("probit P({})"),
    "poisson": Wording("log mean({})", True, ratio="Rate ratio", ratio_of="the expected count"),
}


def outcome_name(record: Record) -> str:
    """Name what a fit models: its response, with the level that counts as 1 if it has labels."""
    if "modelled_level" in record:
        return f"{record['response']} = {record['modelled_level']}"
    return str(record["response"])


def weights_in_averages(record: Record) -> str:
    """Say how the weights of a fit with a family enter its averages, if it has any."""
    if "family" not in record or "weights" not in record:
        return ""
    if WORDINGS[record["family"]].is_count:
        return "In averages each row counts once, whatever its weight."
    return f"In averages each row counts in proportion to its weight, {record['weights']}."
