"""REML, GCV and UBRE, each on the scale of a negative log-likelihood, as functions of the log smoothing parameters.

A criterion knows its exact value at one fit. It also stands in for itself nearby, without another pass over the rows:
the deviance is taken as quadratic in the coefficients, and the effect of the changing weights as linear in them. That
has the exact gradient at the fit, and for a Gaussian model it is exact everywhere.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.arrays import EPSILON
from betahat.numerics.families import Curvature, Gamma, NegativeBinomial, Working
from betahat.numerics.irls import GlmPoint
from betahat.numerics.least_squares import invert, penalized_factor, solve_normal
from betahat.plugin import Matrix, Vector
from betahat_plugins.additive.design import AdditiveDesign


class Jet(NamedTuple):
    """A value, with its first two derivatives in the log smoothing parameters."""

    value: float
    gradient: Vector
    hessian: Matrix

    def plus(self, other: "Jet", times: float = 1.0) -> "Jet":
        value, gradient, hessian = other.times(times)
        return Jet(self.value + value, self.gradient + gradient, self.hessian + hessian)

    def times(self, factor: float) -> "Jet":
        return Jet(factor * self.value, factor * self.gradient, factor * self.hessian)

    def log(self, unit: float) -> "Jet":
        gradient = self.gradient / self.value
        return Jet(np.log(self.value / unit), gradient, self.hessian / self.value - np.outer(gradient, gradient))


def _jet(value: float, gradient: Vector, beyond: Matrix) -> Jet:
    """A penalty is its own derivative in its log, so every Hessian here starts with the gradient on its diagonal."""
    return Jet(float(value), gradient, np.diag(gradient) + beyond)


class _Penalized:
    """G + S for a Gram matrix G and a diagonal penalty S. `held` is √S (G + S)⁻¹ √S, which has no units."""

    def __init__(self, gram: Matrix, parts: Matrix) -> None:
        self.penalty = parts.sum(axis=0)
        self.sqrt = np.sqrt(self.penalty)
        self.shares = parts / np.where(self.penalty > 0, self.penalty, 1.0)
        self.triangle = penalized_factor(gram, self.penalty)
        self.root = invert(self.triangle)
        scaled = self.sqrt[:, None] * self.root
        self.held = scaled @ scaled.T

    @property
    def log_determinant(self) -> float:
        """log |G + S| - log |S|, the latter over the coefficients that have a penalty."""
        return float(2 * np.log(np.diag(self.triangle) / np.where(self.penalty > 0, self.sqrt, 1.0)).sum())

    @property
    def edf(self) -> float:
        return float(len(self.held) - np.trace(self.held))


class Criterion(ABC):
    """`point` is the fit at the log smoothing parameters `logs`."""

    def __init__(self, design: AdditiveDesign, logs: Vector, point: GlmPoint) -> None:
        self.design, self.logs, self.point, self.problem = design, logs, point, point.problem
        self.family, self.estimates, self._gradient = point.problem.family, point.coefficients, point.gradient
        self._deviance, self._objective = point.working.deviance, point.objective
        self._gram = design.gram(point.working.information if self.family.canonical else self._curvature().observed)
        self._here = _Penalized(self._gram, self._parts(logs))
        self._rounding = max((16 * EPSILON) ** 2 * point.magnitude, 1e-300)
        # Added to the deviance, so that an exact fit does not chase its own rounding errors.
        self._floor = self._rounding + 1e-12 * abs(point.objective)

    @cached_property
    def point(self) -> GlmPoint:
        return self.problem.at(self.estimates)

    def free_rows(self) -> None:
        """Makes room for the next fit. They are seldom needed again."""
        vars(self).pop("point", None)

    def _curvature(self, rows: slice = slice(None)) -> Curvature:
        deviance, score, information = self.point.working
        return self.family.curvature(self.point.eta[rows], Working(deviance, score[rows], information[rows]))

    @property
    @abstractmethod
    def value(self) -> float: ...

    @property
    @abstractmethod
    def dispersion(self) -> float:
        """The deviance that is worth half a unit of the criterion."""

    @property
    def edf(self) -> float:
        return self._here.edf

    @property
    def noise(self) -> float:
        """How far rounding may move `value`."""
        typical = np.sqrt(abs(self._objective) / self.design.rows)
        return float(self._floor + typical * np.sqrt(self._rounding)) / self.dispersion

    @property
    def blur(self) -> float:
        """How much of a gain the stand-in may promise from rounding alone."""
        return self._floor / self.dispersion

    @property
    def is_collapsing(self) -> bool:
        """Whether the summit is flattening into a saddle, towards which Laplace's approximation falls without end.

        While the observed information is positive, no penalty holds more than all of a coefficient.
        """
        return bool(np.diag(self._here.held).max() > 3)

    @abstractmethod
    def nearby(self, logs: Vector) -> Jet:
        """The stand-in, up to a constant."""

    def coefficients(self, logs: Vector) -> Vector:
        """As the stand-in expects them."""
        return self.estimates + self._step(_Penalized(self._gram, self._parts(logs)))[0]

    def _parts(self, logs: Vector) -> Matrix:
        return np.asarray(np.exp(logs)[:, None] * self.design.penalties)

    def _step(self, there: _Penalized) -> tuple[Vector, float]:
        """How the coefficients move under another penalty, and the deviance that they then have."""
        start = self.estimates
        score = self._gradient + self._here.penalty * start
        step = solve_normal(there.triangle, score - there.penalty * start)
        return step, max(self._deviance + step @ (self._gram @ step - 2 * score), 0.0) + self._floor

    def _along(self, direction: Vector, there: _Penalized, step: Vector) -> Jet:
        """The change of direction × coefficients."""
        pulls = there.shares * (there.sqrt * (self.estimates + step))
        solved = there.sqrt * solve_normal(there.triangle, direction)
        half = (there.shares * solved) @ there.held @ pulls.T
        return _jet(float(direction @ step), -pulls @ solved, half + half.T)

    def _drift(self, slopes: Callable[[Curvature], Vector], root: Matrix) -> Vector:
        """The gradient in the coefficients of tr(T'X'WXT), given the weights' slopes in η."""
        if self.family.canonical and self.family.link.name == "identity":
            return np.zeros(self.design.size)
        return self.design.project_norms(root, lambda rows: slopes(self._curvature(rows)))


class Reml(Criterion):
    """Laplace's approximation to the restricted likelihood (Wood, 2011), with any dispersion profiled out."""

    @cached_property
    def value(self) -> float:
        problem, deviance, dispersion = self.problem, self._objective + self._floor, self.dispersion
        fit = deviance / dispersion - self.design.free_size * np.log(dispersion)
        if isinstance(self.family, Gamma):
            fit -= 2 * _gamma_saturated(problem.weights / dispersion).sum()
        elif isinstance(self.family, NegativeBinomial):
            fit -= 2 * self.family.log_likelihood(problem.response, problem.weights, 0.0)
        else:
            fit += self.design.rows * np.log(dispersion)
        return float(fit + self._here.log_determinant) / 2

    @cached_property
    def dispersion(self) -> float:
        if not self.family.estimates_dispersion:
            return 1.0
        deviance, rows, free = self._objective + self._floor, self.design.rows, self.design.free_size
        if not isinstance(self.family, Gamma):
            return deviance / (rows - free)
        from scipy import optimize  # slow to import, and only fits need it

        weights, counts = np.unique(self.problem.weights, return_counts=True)

        def excess(df: float) -> float:
            return float(2 * counts @ _gamma_saturated_slope(weights * df / deviance) - free - df)

        return deviance / float(optimize.brentq(excess, (rows - free) / 2, 2 * rows))

    @cached_property
    def _weight_drift(self) -> Vector:
        return self._drift(lambda curvature: curvature.observed_slope, self._here.root)

    def nearby(self, logs: Vector) -> Jet:
        there = _Penalized(self._gram, self._parts(logs))
        step, deviance = self._step(there)
        shares, held, sizes = there.shares, there.held, there.sqrt * (self.estimates + step)
        pulls = shares * sizes
        fit = _jet(deviance + sizes @ sizes, pulls @ sizes, -2 * pulls @ held @ pulls.T)
        if self.family.estimates_dispersion:
            now = self._objective + self._floor
            fit = fit.log(now).times(now / self.dispersion)
        volume = _jet(there.log_determinant, shares @ (np.diag(held) - 1), (shares - shares @ held**2) @ shares.T)
        return fit.plus(volume).plus(self._along(self._weight_drift, there, step)).times(0.5)

    def theta_credit(self) -> float:
        """For the negative binomial: how fast the determinant's part falls with log(1 + mean/theta)."""
        family, eta, score = self.family, self.point.eta, self.point.working.score
        assert isinstance(family, NegativeBinomial)
        mu = family.link.mean(eta)
        mean = np.average(mu, weights=self.problem.weights)
        # The rate at which each row's log variance grows with that, and the rate's slope in η.
        common = (1 + mean / family.theta) / (mean * (1 + mu / family.theta))
        rate, rate_slope = common * mu, common * family.link.slope(eta) / (1 + mu / family.theta)
        direct = self.design.squared_norms(self._here.root) @ (self._curvature().observed * rate - score * rate_slope)
        moved = solve_normal(self._here.triangle, self.design.project(score * rate))
        return float(direct + self._weight_drift @ moved) / 2


def _gamma_saturated(shape: Vector) -> Vector:
    """The part of the saturated log-likelihood that depends on the shape. The exact form cancels for a large one."""
    series = np.log(shape / (2 * np.pi)) / 2 - 1 / (12 * shape)
    return np.where(shape > 1e3, series, shape * (np.log(shape) - 1) - special.gammaln(shape))


def _gamma_saturated_slope(shape: Vector) -> Vector:
    """Its slope in the log shape, which lies between ½ and 1."""
    return np.where(shape > 1e3, 0.5 + 1 / (12 * shape), shape * (np.log(shape) - special.digamma(shape)))


class Gcv(Criterion):
    """n/2 times the log of GCV, or where the dispersion is known, n/2 times UBRE."""

    @cached_property
    def _expected_gram(self) -> Matrix:
        return self._gram if self.family.canonical else self.design.gram(self.point.working.information)

    @cached_property
    def _expected(self) -> _Penalized:
        return _Penalized(self._expected_gram, self._parts(self.logs))

    @cached_property
    def value(self) -> float:
        rows, deviance, edf = self.design.rows, self._deviance + self._floor, self._expected.edf
        if not self.family.estimates_dispersion:
            return deviance / 2 + edf
        return float(rows * (np.log(deviance) / 2 - np.log(rows - edf)))

    @property
    def dispersion(self) -> float:
        return (self._deviance + self._floor) / self.design.rows if self.family.estimates_dispersion else 1

    @cached_property
    def _weight_drift(self) -> Vector:
        root = self._expected.root
        return self._drift(lambda curvature: curvature.expected_slope, root @ (root.T * self._expected.sqrt))

    def nearby(self, logs: Vector) -> Jet:
        there = _Penalized(self._gram, self._parts(logs))
        step, deviance = self._step(there)
        coefficients, shares = self.estimates + step, there.shares
        pulls, loose = shares * (there.sqrt * coefficients), there.held - there.held @ there.held
        _, gradient, hessian = self._along(-2 * there.penalty * coefficients, there, step)
        fit = Jet(deviance, gradient, hessian + 2 * pulls @ loose @ pulls.T)

        expected = there if self.family.canonical else _Penalized(self._expected_gram, self._parts(logs))
        if expected is not there:
            loose = expected.held - expected.held @ expected.held
        edf = _jet(expected.edf, -shares @ np.diag(loose), 2 * shares @ (expected.held * loose) @ shares.T)
        edf = edf.plus(self._along(self._weight_drift, there, step))
        if not self.family.estimates_dispersion:
            return edf.plus(fit, 0.5)
        rows = self.design.rows
        left = Jet(rows - edf.value, -edf.gradient, -edf.hessian)
        return fit.log(rows * self.dispersion).plus(left.log(rows), -2).times(rows / 2)
