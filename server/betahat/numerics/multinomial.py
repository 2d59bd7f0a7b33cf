"""The likelihood of the baseline-category logit model, for `scoring.maximize` to climb."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import linalg, special

from betahat.numerics.arrays import Codes, Matrix, Vector
from betahat.numerics.blocks import map_blocks
from betahat.numerics.irls import predictors_agree
from betahat.numerics.least_squares import DenseDesign, invert
from betahat.numerics.scoring import Point


def log_probabilities(eta: Matrix) -> Matrix:
    """Every class's log probability, from the log odds of each but the first against the first."""
    return np.asarray(special.log_softmax(np.column_stack([np.zeros(len(eta)), eta]), axis=1))


@dataclass(frozen=True)
class MultinomialProblem:
    """The coefficients are those of the second class, then the third's, and so on."""

    design: DenseDesign
    classes: int
    response: Codes
    weights: Vector
    firth: bool = False

    def at(self, coefficients: Vector) -> "MultinomialPoint":
        eta = np.column_stack([self.design.times(one) for one in coefficients.reshape(self.classes - 1, -1)])
        logs = log_probabilities(eta)
        deviance = -2 * self.weights @ logs[np.arange(len(logs)), self.response]
        return MultinomialPoint(self, coefficients, eta, np.exp(logs), float(deviance))

    def start(self) -> "MultinomialPoint":
        return self.at(np.zeros((self.classes - 1) * self.design.size))


@dataclass(frozen=True)
class MultinomialPoint:
    problem: MultinomialProblem
    coefficients: Vector
    eta: Matrix
    probabilities: Matrix
    deviance: float

    @property
    def objective(self) -> float:
        return self.deviance - (2 * float(np.log(np.diag(self.triangle)).sum()) if self.problem.firth else 0.0)

    @cached_property
    def gradient(self) -> Vector:
        problem = self.problem
        residuals = (problem.response[:, None] == np.arange(1, problem.classes)) - self.probabilities[:, 1:]
        if problem.firth:
            residuals += self._bias_adjustment()
        return np.concatenate([problem.design.project(problem.weights * column) for column in residuals.T])

    @cached_property
    def triangle(self) -> Matrix:
        design, classes = self.problem.design, self.problem.classes
        information = np.zeros((classes, design.size, classes, design.size))
        # p(1 - p) is built up from the other classes' shares, since 1 - p would cancel.
        for one, other in zip(*np.triu_indices(classes, 1), strict=True):
            shared = design.gram(self.problem.weights * self.probabilities[:, one] * self.probabilities[:, other])
            information[one, :, other] = -shared
            information[one, :, one] += shared
            information[other, :, other] += shared
        size = len(self.coefficients)
        triangle, failed = linalg.lapack.dpotrf(information[1:, :, 1:].reshape(size, size))
        return np.full((size, size), np.nan) if failed else np.asarray(triangle)

    @property
    def magnitude(self) -> float:
        return float(self.problem.weights.sum())

    def is_near(self, other: Point) -> bool:
        assert isinstance(other, MultinomialPoint)
        return predictors_agree(self.eta, other.eta)

    def _bias_adjustment(self) -> Matrix:
        """Half the derivative of the information's log determinant in each row's log odds, per unit of weight."""
        design = self.problem.design
        root = invert(self.triangle).reshape(self.problem.classes - 1, design.size, -1)

        def adjust(rows: slice) -> Matrix:
            p = self.probabilities[rows, 1:]
            turned = design.block(rows) @ root
            # Each class's log odds less their mean over the classes, and the variance of that difference.
            centre = np.einsum("ic,cik->ik", p, turned)
            spread = ((turned - centre) ** 2).sum(axis=2).T
            overall = (p * spread).sum(axis=1) + self.probabilities[rows, 0] * (centre**2).sum(axis=1)
            return np.asarray(p * (spread - overall[:, None]) / 2)

        return np.concatenate(map_blocks(adjust, design.rows, root.shape[0] * root.shape[2], at_least=64))
