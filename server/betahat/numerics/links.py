"""Link functions: η = g(μ)."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.arrays import Vector

LinkName = Literal["identity", "log", "logit", "probit", "cloglog", "inverse", "inverse_squared", "sqrt"]
Function = Callable[[Vector], Vector]


class Tails(NamedTuple):
    """A probability p and its complement q, in forms that stay exact where either rounds to 0 or 1."""

    log_p: Vector
    log_q: Vector
    slope_over_p: Vector
    slope_over_q: Vector


@dataclass(frozen=True)
class Link:
    name: LinkName
    predictor: Function  # η from μ
    mean: Function  # μ from η
    slope: Function  # dμ/dη
    bend: Function  # the second derivative over the first
    bend_slope: Function  # its derivative
    # Whether η is free of the response's units, and runs to infinity as the mean nears a bound.
    logarithmic: bool = False
    needs_positive_predictor: bool = False
    exact_tails: Callable[[Vector], Tails] | None = None

    def tails(self, eta: Vector) -> Tails:
        if self.exact_tails:
            return self.exact_tails(eta)
        p, slope = self.mean(eta), self.slope(eta)
        return Tails(np.log(p), np.log1p(-p), slope / p, slope / (1 - p))


def _logit_tails(eta: Vector) -> Tails:
    small = np.exp(-np.abs(eta))
    log_larger = -np.log1p(small)
    larger = 1 / (1 + small)
    rising = eta > 0
    # The maxima choose between `small` and 1, several times faster than `where`.
    return Tails(
        log_larger + np.minimum(eta, 0),
        log_larger - np.maximum(eta, 0),
        np.maximum(small, ~rising) * larger,
        np.maximum(small, rising) * larger,
    )


def _log_normal_density(eta: Vector) -> Vector:
    return np.asarray(-0.5 * (eta * eta + np.log(2 * np.pi)))


def _probit_tails(eta: Vector) -> Tails:
    log_p, log_q, log_slope = special.log_ndtr(eta), special.log_ndtr(-eta), _log_normal_density(eta)
    return Tails(log_p, log_q, np.exp(log_slope - log_p), np.exp(log_slope - log_q))


def _cloglog_tails(eta: Vector) -> Tails:
    hazard = np.exp(np.minimum(eta, 700))
    log_p = np.where(eta < -40, eta, np.log(-np.expm1(-hazard)))
    return Tails(log_p, -hazard, np.exp(eta - hazard - log_p), hazard)


def _log_tails(eta: Vector) -> Tails:
    q = -np.expm1(eta)
    return Tails(eta, np.log(q), np.ones_like(eta), np.exp(eta) / q)


LINKS: dict[str, Link] = {
    link.name: link
    for link in [
        Link("identity", np.positive, np.positive, np.ones_like, np.zeros_like, np.zeros_like),
        Link("log", np.log, np.exp, np.exp, np.ones_like, np.zeros_like, logarithmic=True, exact_tails=_log_tails),
        Link(
            "logit",
            special.logit,
            special.expit,
            lambda eta: special.expit(eta) * special.expit(-eta),
            lambda eta: -np.tanh(eta / 2),
            lambda eta: -2 * special.expit(eta) * special.expit(-eta),
            logarithmic=True,
            exact_tails=_logit_tails,
        ),
        Link(
            "probit",
            special.ndtri,
            special.ndtr,
            lambda eta: np.exp(_log_normal_density(eta)),
            np.negative,
            lambda eta: -np.ones_like(eta),
            logarithmic=True,
            exact_tails=_probit_tails,
        ),
        Link(
            "cloglog",
            lambda mu: np.log(-np.log1p(-mu)),
            lambda eta: -np.expm1(-np.exp(eta)),
            lambda eta: np.exp(eta - np.exp(eta)),
            lambda eta: -np.expm1(np.minimum(eta, 700)),
            lambda eta: -np.exp(np.minimum(eta, 700)),
            logarithmic=True,
            exact_tails=_cloglog_tails,
        ),
        Link(
            "inverse",
            np.reciprocal,
            np.reciprocal,
            lambda eta: -(eta**-2.0),
            lambda eta: -2 / eta,
            lambda eta: 2 / eta**2,
        ),
        Link(
            "inverse_squared",
            lambda mu: mu**-2.0,
            lambda eta: eta**-0.5,
            lambda eta: -0.5 * eta**-1.5,
            lambda eta: -1.5 / eta,
            lambda eta: 1.5 / eta**2,
            needs_positive_predictor=True,
        ),
        Link(
            "sqrt",
            np.sqrt,
            np.square,
            lambda eta: 2 * eta,
            np.reciprocal,
            lambda eta: -(eta**-2.0),
            needs_positive_predictor=True,
        ),
    ]
}
