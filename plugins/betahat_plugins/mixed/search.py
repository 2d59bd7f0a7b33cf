"""Finds a likelihood's maximum by quasi-Newton steps, and checks it against the true curvature."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from betahat.numerics.scoring import Point, maximize
from betahat.plugin import Matrix, Training, Vector
from betahat_plugins.mixed.covariance import Covariance, count, independent
from betahat_plugins.mixed.curvature import Curvature, measure
from betahat_plugins.mixed.likelihood import Evaluation, Likelihood

_ROUNDS, _STEPS = 12, 100
# A point from which Newton's step would gain less deviance than this is the maximum.
_GAIN = 1e-8
# Of T's eigenvalues. The first is a variance of 1e-8 times that of a group's own mean; the last leaves u no digits.
_ZERO, _LARGEST = 1e-4, 27.0
_ENDLESS = _LARGEST - 3
# With fewer groups than this for each of a term's columns, the likelihood may have several peaks.
# With fewer than the second number, each column may have one of its own.
_FEW_GROUPS, _VERY_FEW_GROUPS = 30, 3
_SMALL_DESIGN, _LEADING_COLUMNS = 50_000, 4
# The rows cannot tell apart two points whose deviances are this close: chi-square's 95% point.
_AS_LIKELY = 3.84


class Summit(NamedTuple):
    best: Evaluation
    curvature: Curvature | None  # None if the search did not converge


@dataclass
class _Point:
    """For `scoring.maximize`, which asks for the `triangle` only of the points that it moves to."""

    search: "Search"
    coefficients: Vector
    found: Evaluation | None

    @property
    def objective(self) -> float:
        return self.found.deviance if self.found else np.nan

    @property
    def gradient(self) -> Vector:
        return self.evaluation.slope / -2

    @property
    def magnitude(self) -> float:
        return self.evaluation.magnitude

    @property
    def evaluation(self) -> Evaluation:
        assert self.found
        return self.found

    @cached_property
    def triangle(self) -> Matrix:
        return self.search.learn(self)

    def is_near(self, other: Point) -> bool:
        return True


class Search:
    def __init__(self, training: Training, likelihood: Likelihood) -> None:
        self._training, self._likelihood, self._terms = training, likelihood, likelihood.effects.terms
        self._count = count(self._terms)
        self._information = np.eye(self._count + likelihood.extra)
        self._last: tuple[Vector, Vector] | None = None
        self._evaluations = 0

    def summits(self) -> Iterator[Summit]:
        """The highest, and then the one above the usual start, if that is another and about as likely.

        There is none if the likelihood cannot be computed at all.
        """
        usual = highest = None
        ceiling = np.inf
        for start in self._starts():
            if start.objective < ceiling:
                # A start far below an earlier one is near no higher peak, and slow to climb from.
                ceiling = min(ceiling, start.objective + 100 + 5 * self._likelihood.effects.size)
                peak = self._climb(start, np.eye(len(self._information)))
                usual = usual or peak
                # Of peaks that are one but for rounding, the first, so that the rows' order does not choose.
                if highest is None or peak.objective < highest.objective - 100 * _GAIN:
                    highest = peak
        if usual and highest:
            yield (summit := self._settle(highest))
            if usual is not highest and usual.objective < summit.best.deviance + _AS_LIKELY:
                yield self._settle(usual)

    def learn(self, point: _Point) -> Matrix:
        """Powell's damped BFGS update, which stays positive where the likelihood is not concave."""
        if self._is_endless(point):
            return np.full_like(self._information, np.nan)  # which ends the climb
        if self._last:
            step, change = point.coefficients - self._last[0], self._last[1] - point.gradient
            expected = self._information @ step
            if (assumed := step @ expected) > 0:
                if step @ change < 0.2 * assumed:
                    change = expected + 0.8 * assumed / (assumed - step @ change) * (change - expected)
                self._information += np.outer(change, change / (step @ change)) - np.outer(expected, expected / assumed)
        self._last = point.coefficients, point.gradient
        try:
            return np.asarray(np.linalg.cholesky(self._information, upper=True))
        except np.linalg.LinAlgError:
            self._information = np.eye(len(self._information))
            return self._information.copy()

    def _is_endless(self, point: _Point) -> bool:
        outward = point.gradient[: self._count] @ point.coefficients[: self._count] > 0
        return bool(outward and np.abs(point.evaluation.covariance.eigenvalues).max() > _ENDLESS)

    def _at(self, coordinates: Vector) -> _Point:
        self._evaluations += 1
        self._training.progress(f"evaluation {self._evaluations}", None)
        covariance = Covariance(self._terms, coordinates)
        within_reach = np.abs(covariance.eigenvalues).max(initial=0) < _LARGEST
        found = self._likelihood.at(covariance, coordinates[self._count :]) if within_reach else None
        return _Point(self, coordinates, found if found and np.isfinite(found.slope).all() else None)

    def _starts(self) -> Iterator[_Point]:
        likelihood, spreads, terms = self._likelihood, self._likelihood.spreads, self._terms
        choices = [spreads]
        few = any(term.groups < _FEW_GROUPS * term.width for term in terms)
        if few and likelihood.effects.values.size + likelihood.effects.pattern.entries < _SMALL_DESIGN:
            small, columns = np.full(len(spreads), 0.1), np.eye(len(spreads))
            choices += [small, 10 * spreads]
            if len(terms) > 1:
                choices += [np.where(columns[term.columns].any(axis=0), spreads, small) for term in terms]
            for term in terms:
                if term.width > 1 and term.groups < _VERY_FEW_GROUPS * term.width:
                    choices += list(np.where(columns[term.columns][:_LEADING_COLUMNS], 10 * spreads, small))
        for choice in choices:
            yield self._at(np.append(independent(terms, choice), np.zeros(likelihood.extra)))

    def _climb(self, point: _Point, information: Matrix) -> _Point:
        if not len(information):
            return point
        self._information, self._last = information, None
        return maximize(self._at, _Point(self, point.coefficients, point.found), _STEPS).point

    def _tidied(self, point: _Point) -> _Point:
        """With variances that are all but zero exactly so. Eigenvalues of opposite signs would hide a direction."""
        covariance = point.evaluation.covariance
        if np.all(covariance.eigenvalues > _ZERO):
            return point
        coordinates = covariance.changed(lambda values: np.where(np.abs(values) > _ZERO, np.abs(values), 0.0))
        tidy = self._at(np.append(coordinates, point.coefficients[self._count :]))
        return tidy if tidy.found else point

    def _settle(self, point: _Point) -> Summit:
        """A point with no gradient may be a saddle, as a variance of zero always is unless it is the best."""
        before = np.inf
        for _ in range(_ROUNDS):
            point = self._tidied(point)
            curvature = measure(lambda coordinates: self._at(coordinates).found, point.coefficients, point.evaluation)
            if curvature is None:
                break
            root, saddle = curvature.root, curvature.downhill
            lower = None if saddle is None else self._off_the_saddle(point, saddle)
            if lower is None and np.sum(np.square(point.gradient @ root)) < _GAIN:
                polished = self._at(point.coefficients + root @ (point.gradient @ root))
                if polished.objective < point.objective + _GAIN:
                    point = self._tidied(polished)
                return Summit(point.evaluation, curvature)
            if self._is_endless(point) or not point.objective < before:
                break
            before, point = point.objective, self._climb(lower or point, curvature.information)
        return Summit(point.evaluation, None)

    def _off_the_saddle(self, point: _Point, direction: Vector) -> _Point | None:
        lengths = (sign * 4.0**-power for power in range(5) for sign in (1, -1))
        trials = (self._at(point.coefficients + length * direction) for length in lengths)
        return next((trial for trial in trials if trial.objective < point.objective - _GAIN), None)
