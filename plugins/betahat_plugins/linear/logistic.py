"""Logistic regression on a tall design, where each point costs one compiled pass over the rows."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.numerics.families import Binomial, Working
from betahat.numerics.irls import GlmPoint, GlmProblem
from betahat.numerics.tall import TallDesign
from betahat.plugin import Vector


def quickest(problem: GlmProblem) -> GlmProblem:
    """The same problem, compiled where it can be."""
    design, family, y = problem.design, problem.family, problem.response
    is_logistic = isinstance(family, Binomial) and family.canonical and not problem.firth
    if isinstance(design, TallDesign) and is_logistic and not y @ (1 - y):
        return LogisticProblem(design, family, y, problem.weights, problem.offset)
    return problem


class LogisticProblem(GlmProblem):
    """Every response is 0 or 1, so the deviance is twice the loss."""

    design: TallDesign

    def at(self, coefficients: Vector) -> "LogisticPoint":
        from betahat.numerics.likelihood import Likelihood

        design, absent = self.design, int(not self.design.intercept)
        columns = design.matrix, np.arange(len(design.centre)), design.centre
        likelihood = Likelihood("binomial", *columns, self.response, self.weights, self.offset)
        loss, (slope,), (eta,), (scores,), (variances,) = likelihood.at(np.pad(coefficients, (absent, 0))[None])
        variances *= self.weights
        return LogisticPoint(self, coefficients, eta, Working(2 * loss, scores, variances), slope[absent:])


@dataclass(frozen=True)
class LogisticPoint(GlmPoint):
    slope: Vector

    @cached_property
    def gradient(self) -> Vector:
        return self.slope
