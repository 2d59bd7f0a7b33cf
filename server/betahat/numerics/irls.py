"""The likelihood of a generalized linear model, for `scoring.maximize` to climb."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

import numpy as np

from betahat.numerics.arrays import Matrix, Vector
from betahat.numerics.blocks import map_blocks
from betahat.numerics.families import Family, Working
from betahat.numerics.least_squares import invert, penalized_factor, solve_normal
from betahat.numerics.scoring import Point


class Design(Protocol):
    """A model matrix X, however it is held. `least_squares.DenseDesign` is one."""

    def times(self, coefficients: Vector) -> Vector: ...

    def project(self, values: Vector) -> Vector: ...

    def factor(self, weights: Vector) -> Matrix: ...

    def squared_norms(self, root: Matrix) -> Vector: ...


class GramDesign(Design, Protocol):
    def gram(self, weights: Vector) -> Matrix: ...


@dataclass(frozen=True)
class GlmProblem:
    design: Design
    family: Family
    response: Vector
    weights: Vector
    offset: Vector
    firth: bool = False

    def at(self, coefficients: Vector) -> "GlmPoint":
        eta = self.design.times(coefficients)
        eta += self.offset
        return self._point(coefficients, eta, self.family.working(self.response, eta, self.weights))

    def _point(self, coefficients: Vector, eta: Vector, working: Working) -> "GlmPoint":
        return (FirthPoint if self.firth else GlmPoint)(self, coefficients, eta, working)

    def factor(self, weights: Vector) -> Matrix:
        return self.design.factor(weights)

    def start(self) -> "GlmPoint | None":
        """A valid point, if one can be found."""
        return next((point for point in map(self.at, self._guesses()) if np.isfinite(point.objective)), None)

    def _guesses(self) -> Iterator[Vector]:
        family, y = self.family, self.response
        means = family.first_guess(y, self.weights)
        eta = family.link.predictor(means)
        working = family.working(y, eta, self.weights)
        if np.isfinite(working.deviance):
            yield self._regress(working.information * (eta - self.offset) + working.score, working.information)
        # That step can leave the valid range. A constant near the overall mean cannot, if the offsets let it.
        level = family.link.predictor(np.average(means, weights=self.weights, keepdims=True))
        for shift in (self.offset, self.offset.min(), self.offset.max()):
            yield self._regress(self.weights * (level - shift), self.weights)

    def _regress(self, weighted_target: Vector, weights: Vector) -> Vector:
        return solve_normal(self.factor(weights), self.design.project(weighted_target))


@dataclass(frozen=True)
class GlmPoint:
    problem: GlmProblem
    coefficients: Vector
    eta: Vector
    working: Working

    @property
    def objective(self) -> float:
        return self.working.deviance

    @cached_property
    def gradient(self) -> Vector:
        return self.problem.design.project(self.working.score)

    @cached_property
    def triangle(self) -> Matrix:
        return self.problem.factor(self.working.information)

    @cached_property
    def magnitude(self) -> float:
        def of(rows: slice) -> float:
            size = np.abs(self.eta[rows]) + np.abs(self.problem.offset[rows]) + self.problem.family.link.logarithmic
            return float(self.working.information[rows] @ (size * size))

        return sum(map_blocks(of, len(self.eta), 1))

    def is_near(self, other: Point) -> bool:
        assert isinstance(other, GlmPoint)
        return not self.problem.family.link.logarithmic or predictors_agree(self.eta, other.eta)


def predictors_agree(one: Matrix, other: Matrix) -> bool:
    def agree(rows: slice) -> bool:
        return bool(np.all(np.abs(one[rows] - other[rows]) <= 1e-4 * (1 + np.abs(one[rows]))))

    return all(map_blocks(agree, len(one), 1))


class FirthPoint(GlmPoint):
    """Adjusts the score to remove the estimate's first-order bias (Firth, 1993), for a dispersion of 1."""

    @property
    def objective(self) -> float:
        # For most links the adjusted score is the gradient of nothing, so only its slope can judge a step.
        return 1.0 if np.isfinite(self.working.deviance) else np.nan

    @cached_property
    def gradient(self) -> Vector:
        design = self.problem.design
        leverage = self.working.information * design.squared_norms(invert(self.triangle))
        return design.project(self.working.score + leverage * self.problem.family.link.bend(self.eta) / 2)


@dataclass(frozen=True)
class PenalizedProblem(GlmProblem):
    """Adds Σ penalty × coefficient² to the deviance. Any quadratic penalty is that, in the right coordinates."""

    design: GramDesign
    penalty: Vector = field(kw_only=True)

    def _point(self, coefficients: Vector, eta: Vector, working: Working) -> "PenalizedPoint":
        return PenalizedPoint(self, coefficients, eta, working)

    def factor(self, weights: Vector) -> Matrix:
        return penalized_factor(self.design.gram(weights), self.penalty)


class PenalizedPoint(GlmPoint):
    problem: PenalizedProblem

    @property
    def objective(self) -> float:
        return self.working.deviance + float(self.coefficients @ (self.problem.penalty * self.coefficients))

    @cached_property
    def gradient(self) -> Vector:
        return self.problem.design.project(self.working.score) - self.problem.penalty * self.coefficients
