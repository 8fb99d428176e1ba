"""Link functions, which map the mean μ of the response to the linear predictor η."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
lazy from scipy import special

from gramfit.arrays import FloatArray

_MAX_EXPONENT = 200.0  # keeps the weights of a diverging step finite, so that it can be halved


@dataclass(frozen=True)
class Link(ABC):
    """A monotonically increasing map g, with η = g(μ)."""

    name: ClassVar[str]
    ratio_name: ClassVar[str | None] = None  # what exp(β) is, if it has a meaning

    @abstractmethod
    def apply(self, mean: FloatArray) -> FloatArray:
        """Return η = g(μ)."""

    @abstractmethod
    def invert(self, eta: FloatArray) -> FloatArray:
        """Return μ = g⁻¹(η)."""

    @abstractmethod
    def differentiate(self, eta: FloatArray) -> FloatArray:
        """Return dμ/dη."""

    @abstractmethod
    def differentiate_twice(self, eta: FloatArray) -> FloatArray:
        """Return d²μ/dη²."""


class Identity(Link):
    name = "identity"

    def apply(self, mean: FloatArray) -> FloatArray:
        return mean

    def invert(self, eta: FloatArray) -> FloatArray:
        return eta

    def differentiate(self, eta: FloatArray) -> FloatArray:
        return np.ones_like(eta)

    def differentiate_twice(self, eta: FloatArray) -> FloatArray:
        return np.zeros_like(eta)


class Log(Link):
    name, ratio_name = "log", "rate ratio"

    def apply(self, mean: FloatArray) -> FloatArray:
        return np.asarray(np.log(mean))

    def invert(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.exp(np.clip(eta, -_MAX_EXPONENT, _MAX_EXPONENT)))

    differentiate = differentiate_twice = invert


@dataclass(frozen=True)
class Tail:
    """The log-probability of one outcome, with its derivative and minus its second derivative."""

    log_probability: FloatArray
    score: FloatArray
    curvature: FloatArray


class ProbabilityLink(Link):
    """A link for a probability p. Its tails stay accurate where p rounds to 0 or 1."""

    @abstractmethod
    def evaluate_tails(self, eta: FloatArray) -> tuple[Tail, Tail]:
        """Return the tails of log p and of log(1 − p)."""


class Logit(ProbabilityLink):
    name, ratio_name = "logit", "odds ratio"

    def apply(self, mean: FloatArray) -> FloatArray:
        return np.asarray(special.logit(mean))

    def invert(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.expit(eta))

    def differentiate(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.expit(eta) * special.expit(-eta))

    def differentiate_twice(self, eta: FloatArray) -> FloatArray:
        return np.asarray(-self.differentiate(eta) * np.tanh(eta / 2))

    def evaluate_tails(self, eta: FloatArray) -> tuple[Tail, Tail]:
        odds = np.exp(np.clip(eta, -_MAX_EXPONENT, _MAX_EXPONENT))
        failure = 1 / (1 + odds)
        success = odds * failure
        log_larger, variance = -np.log1p(np.minimum(odds, 1 / odds)), success * failure
        return (
            Tail(log_larger + np.minimum(eta, 0), failure, variance),
            Tail(log_larger - np.maximum(eta, 0), -success, variance),
        )


class Probit(ProbabilityLink):
    name = "probit"

    def apply(self, mean: FloatArray) -> FloatArray:
        return np.asarray(special.ndtri(mean))

    def invert(self, eta: FloatArray) -> FloatArray:
        return np.asarray(special.ndtr(eta))

    def differentiate(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.exp(-(eta**2) / 2) / np.sqrt(2 * np.pi))

    def differentiate_twice(self, eta: FloatArray) -> FloatArray:
        return np.asarray(-eta * self.differentiate(eta))

    def evaluate_tails(self, eta: FloatArray) -> tuple[Tail, Tail]:
        def evaluate_tail(sign: int) -> Tail:
            mills_ratio = np.sqrt(2 / np.pi) / special.erfcx(-sign * eta / np.sqrt(2))
            curvature = mills_ratio * (mills_ratio + sign * eta)
            return Tail(special.log_ndtr(sign * eta), sign * mills_ratio, curvature)

        return evaluate_tail(1), evaluate_tail(-1)


class ComplementaryLogLog(ProbabilityLink):
    name = "cloglog"

    def apply(self, mean: FloatArray) -> FloatArray:
        return np.asarray(np.log(-np.log1p(-mean)))

    def invert(self, eta: FloatArray) -> FloatArray:
        return np.asarray(-np.expm1(-LOG.invert(eta)))

    def differentiate(self, eta: FloatArray) -> FloatArray:
        return np.asarray(np.exp(eta - LOG.invert(eta)))

    def differentiate_twice(self, eta: FloatArray) -> FloatArray:
        return np.asarray(self.differentiate(eta) * (1 - LOG.invert(eta)))

    def evaluate_tails(self, eta: FloatArray) -> tuple[Tail, Tail]:
        hazard = LOG.invert(eta)
        success = -np.expm1(-hazard)
        score = hazard * np.exp(-hazard) / success
        curvature = score * (score + hazard - 1)
        return Tail(np.log(success), score, curvature), Tail(-hazard, -hazard, hazard)


IDENTITY, LOG, LOGIT = Identity(), Log(), Logit()
LINKS = {link.name: link for link in (IDENTITY, LOG, LOGIT, Probit(), ComplementaryLogLog())}
