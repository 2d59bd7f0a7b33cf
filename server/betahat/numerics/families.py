"""Response distributions of generalized linear models, each bound to a link."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.arrays import Mask, Vector
from betahat.numerics.blocks import map_blocks
from betahat.numerics.links import LINKS, Link, LinkName

FamilyName = Literal[
    "gaussian", "binomial", "poisson", "gamma", "inverse_gaussian", "quasibinomial", "quasipoisson", "negative_binomial"
]
_POWER_LINKS: tuple[LinkName, ...] = ("identity", "log", "inverse", "inverse_squared", "sqrt")


class Working(NamedTuple):
    """The deviance at some η, with each row's first and expected second derivative of -deviance/2 in η."""

    deviance: float
    score: Vector
    information: Vector

    @property
    def pearson(self) -> float:
        squares = self.score**2
        return float(np.divide(squares, self.information, out=np.zeros_like(squares), where=self.information > 0).sum())


class Curvature(NamedTuple):
    """Each row's observed second derivative of deviance/2 in η, and how it and the expected one change with η."""

    observed: Vector
    observed_slope: Vector
    expected_slope: Vector


@dataclass(frozen=True)
class Family(ABC):
    link: Link
    # Whether the rows are so many that a compiled loop, where there is one, repays loading the compiler.
    compiled: bool = field(default=False, kw_only=True)

    links: ClassVar[tuple[LinkName, ...]] = _POWER_LINKS
    default_link: ClassVar[LinkName]
    # The mean lies strictly between these.
    lowest: ClassVar[float] = 0.0
    highest: ClassVar[float] = np.inf
    # Whether a response may equal a bound, which is what lets an estimate be infinite.
    discrete: ClassVar[bool] = False
    estimates_dispersion: ClassVar[bool] = True
    # The parameters besides the coefficients that AIC counts.
    nuisance: ClassVar[int] = 1
    domain: ClassVar[str] = "above 0"
    # How many times μ is a factor of the variance.
    power: ClassVar[int] = 1

    @abstractmethod
    def variance(self, mu: Vector) -> Vector: ...

    @abstractmethod
    def unit_deviance(self, y: Vector, mu: Vector) -> Vector: ...

    @abstractmethod
    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        """As R's `logLik`, which puts the deviance over the sample size in place of a dispersion."""

    def allows_response(self, y: Vector) -> Mask:
        return (y >= self.lowest) & (y <= self.highest) if self.discrete else y > self.lowest

    def predictor_range(self) -> tuple[float, float]:
        """The open interval of η that gives a valid mean."""
        if self.link.needs_positive_predictor or (self.link.name == "inverse" and self.lowest == 0):
            return 0.0, np.inf
        if self.link.name == "identity":
            return self.lowest, self.highest
        return -np.inf, (0.0 if self.link.name == "log" and self.highest == 1 else np.inf)

    def first_guess(self, y: Vector, weights: Vector) -> Vector:
        """Means near the responses, and strictly inside the valid range."""
        return y

    def working(self, y: Vector, eta: Vector, weights: Vector) -> Working:
        """The deviance is not finite if any η is invalid."""
        lowest, highest = self.predictor_range()
        score, information = np.empty_like(eta), np.empty_like(eta)

        def fill(rows: slice) -> float:
            if not lowest < eta[rows].min() <= eta[rows].max() < highest:
                return np.nan
            deviances, unit_score, unit_information = self._unit_working(y[rows], eta[rows])
            np.multiply(weights[rows], unit_score, out=score[rows])
            np.multiply(weights[rows], unit_information, out=information[rows])
            return float(weights[rows] @ deviances)

        with np.errstate(all="ignore"):
            return Working(sum(map_blocks(fill, len(y), 2)), score, information)

    def _unit_working(self, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
        mu, slope = self.link.mean(eta), self.link.slope(eta)
        # A log mean far below zero underflows, and such a row holds no information.
        ratio = np.divide(slope, self.variance(mu), out=np.zeros_like(mu), where=slope != 0)
        return self.unit_deviance(y, mu), ratio * (y - mu), ratio * slope

    @property
    def canonical(self) -> bool:
        """Whether the observed information is the expected."""
        return self.link.name == self.default_link

    def variance_rates(self, eta: Vector) -> list[Vector]:
        """The variance is a product of factors that are straight in μ. This is the slope in η of each one's log."""
        rate = np.ones_like(eta) if self.link.name == "log" else self.link.slope(eta) / self.link.mean(eta)
        return [rate] * self.power

    @np.errstate(all="ignore")
    def curvature(self, eta: Vector, working: Working) -> Curvature:
        _, score, expected = working
        bend = self.link.bend(eta)
        if self.canonical:
            slope = expected * bend
            return Curvature(expected, slope, slope)
        rates = self.variance_rates(eta)
        # The score is (y - μ) times a ratio. These are the first two derivatives of that ratio's log.
        first = bend - sum(rates)
        second = self.link.bend_slope(eta) - sum(rate * (bend - rate) for rate in rates)
        observed, expected_slope = expected - score * first, expected * (first + bend)
        parts = observed, expected_slope + observed * first - score * second, expected_slope
        return Curvature(*(np.where(expected > 0, part, 0.0) for part in parts))


class Gaussian(Family):
    default_link = "identity"
    lowest = -np.inf
    domain = "finite"
    power = 0

    def variance(self, mu: Vector) -> Vector:
        return np.ones_like(mu)

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return (y - mu) ** 2

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        return float(np.log(weights[weights != 1]).sum() - len(y) * (np.log(2 * np.pi * deviance / len(y)) + 1)) / 2

    def first_guess(self, y: Vector, weights: Vector) -> Vector:
        if self.link.name == "identity":
            return y
        return np.where(y != 0 if self.link.name == "inverse" else y > 0, y, np.abs(y).mean() / 10)


class Binomial(Family):
    """The response is a proportion, and its weight the number of trials."""

    links = ("logit", "probit", "cloglog", "log", "identity")
    default_link = "logit"
    highest = 1.0
    discrete = True
    estimates_dispersion = False
    nuisance = 0
    domain = "between 0 and 1 (give a proportion, with the trials as weights)"

    def variance(self, mu: Vector) -> Vector:
        return mu * (1 - mu)

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(2 * (special.rel_entr(y, mu) + special.rel_entr(1 - y, 1 - mu)))

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        mixed = (y > 0) & (y < 1)
        y, trials = y[mixed], weights[mixed]
        ways = -np.log1p(trials) - special.betaln(trials * y + 1, trials * (1 - y) + 1)
        return float(ways.sum() - trials @ _entropy(y) - deviance / 2)

    def first_guess(self, y: Vector, weights: Vector) -> Vector:
        return (weights * y + 0.5) / (weights + 1)

    def _unit_working(self, y: Vector, eta: Vector) -> tuple[Vector, Vector, Vector]:
        rest = 1 - y
        if self.compiled and self.link.name == "logit":
            from betahat.numerics.elementary import logistic_rows

            losses, score, information = logistic_rows(np.array(y), eta)
        else:
            log_p, log_q, over_p, over_q = self.link.tails(eta)
            losses, score, information = -y * log_p - rest * log_q, y * over_p - rest * over_q, over_p * over_q
        if y @ rest:
            losses -= _entropy(y)
        return 2 * losses, score, information

    def variance_rates(self, eta: Vector) -> list[Vector]:
        tails = self.link.tails(eta)
        return [tails.slope_over_p, -tails.slope_over_q]


def _entropy(p: Vector) -> Vector:
    return np.asarray(special.entr(p) + special.entr(1 - p))


class Poisson(Family):
    default_link = "log"
    discrete = True
    estimates_dispersion = False
    nuisance = 0
    domain = "0 or more"

    def variance(self, mu: Vector) -> Vector:
        return mu

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(2 * (special.rel_entr(y, mu) - (y - mu)))

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        if not whole(y):
            return np.nan
        return float(weights @ (special.xlogy(y, y) - y - special.gammaln(y + 1)) - deviance / 2)

    def first_guess(self, y: Vector, weights: Vector) -> Vector:
        return y + 0.1 * min(1.0, float(y.mean()))


def whole(values: Vector) -> bool:
    return bool(np.all(np.abs(values - np.rint(values)) <= 1e-7 * np.maximum(1, values)))


class _Quasi(Family):
    estimates_dispersion = True

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        return np.nan


class QuasiBinomial(_Quasi, Binomial):
    pass


class QuasiPoisson(_Quasi, Poisson):
    pass


@dataclass(frozen=True)
class NegativeBinomial(Poisson):
    """The variance is μ + μ²/theta. An infinite theta is the Poisson limit."""

    theta: float = np.inf
    nuisance = 1

    def variance(self, mu: Vector) -> Vector:
        return mu + mu * mu / self.theta

    @property
    def canonical(self) -> bool:
        return False

    def variance_rates(self, eta: Vector) -> list[Vector]:
        return [*super().variance_rates(eta), self.link.slope(eta) / (self.theta + self.link.mean(eta))]

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        if np.isinf(self.theta):
            return super().unit_deviance(y, mu)
        # Two terms that are each small near the fit, however large y or theta is. The usual form cancels.
        theta, gap = self.theta, y - mu
        counts = np.where(y > 0, y * _log_ratio(y * (mu + theta), mu * (y + theta), theta * gap), 0.0)
        return 2 * (counts - theta * _log_ratio(y + theta, mu + theta, gap))

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        theta = self.theta
        if np.isinf(theta):
            return super().log_likelihood(y, weights, deviance)
        ways = -special.betaln(theta, y + 1) - np.log(theta + y)
        saturated = ways - theta * np.log1p(y / theta) + special.xlogy(y, y / (theta + y))
        return float(weights @ saturated - deviance / 2)

    def best_theta(self, y: Vector, mu: Vector, weights: Vector, credit: float = 0.0) -> float:
        """The theta that, at these means, maximises the log-likelihood plus credit × log(1 + their mean/theta)."""
        from scipy import optimize  # slow to import, and only fits need it

        counts, positions = np.unique(y, return_inverse=True)
        totals, mean = np.bincount(positions, weights), float(np.average(mu, weights=weights))

        def slope(log_theta: float) -> float:
            theta = np.exp(log_theta)
            gains = totals @ (special.digamma(counts + theta) - special.digamma(theta))
            gains -= credit * mean / (theta * (theta + mean))
            return float(gains + weights @ ((mu - y) / (theta + mu) - np.log1p(mu / theta)))

        # Past this, the extra variance is lost in the rounding of the slope.
        ceiling = np.log(1e5 * max(1.0, mean))
        high = min(np.log(self.theta), ceiling) if np.isfinite(self.theta) else 0.0
        while slope(high) > 0:
            high += 1
            if high > ceiling:
                return np.inf
        low = high - 1
        while slope(low) < 0:
            high, low = low, low - 1
        return float(np.exp(optimize.brentq(slope, low, high, xtol=1e-11)))


def _log_ratio(top: Vector, bottom: Vector, difference: Vector) -> Vector:
    excess = difference / bottom
    logs: Vector = np.log1p(excess)
    # Near -1, the excess has lost the digits of the ratio.
    return np.log(top / bottom, out=logs, where=excess < -0.5)


class Gamma(Family):
    default_link = "inverse"
    power = 2

    def variance(self, mu: Vector) -> Vector:
        return mu * mu

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return np.asarray(2 * ((y - mu) / mu - _log_ratio(y, mu, y - mu)))

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        total = weights.sum()
        shape = total / deviance
        return float(total * (shape * np.log(shape) - shape - special.gammaln(shape) - 0.5) - weights @ np.log(y))


class InverseGaussian(Family):
    default_link = "inverse_squared"
    power = 3

    def variance(self, mu: Vector) -> Vector:
        return mu**3

    def unit_deviance(self, y: Vector, mu: Vector) -> Vector:
        return ((y - mu) / mu) ** 2 / y

    def log_likelihood(self, y: Vector, weights: Vector, deviance: float) -> float:
        total = weights.sum()
        return float(-total * (np.log(2 * np.pi * deviance / total) + 1) - 3 * weights @ np.log(y)) / 2


FAMILIES: dict[str, type[Family]] = {
    "gaussian": Gaussian,
    "binomial": Binomial,
    "poisson": Poisson,
    "gamma": Gamma,
    "inverse_gaussian": InverseGaussian,
    "quasibinomial": QuasiBinomial,
    "quasipoisson": QuasiPoisson,
    "negative_binomial": NegativeBinomial,
}


def make_family(name: str, link: str | None = None) -> Family:
    kind = FAMILIES[name]
    return kind(LINKS[link or kind.default_link])
