"""Brings a fit to many rows close to its estimate without their deviance or information, which cost the most."""

import numpy as np

from betahat.numerics.blocks import some_rows, sum_blocks
from betahat.numerics.irls import GlmPoint, GlmProblem
from betahat.numerics.least_squares import Basis, DenseDesign, invert, solve_normal
from betahat.numerics.scoring import TOLERANCE, Solution, maximize
from betahat.plugin import Vector
from betahat_plugins.linear.logistic import LogisticProblem, quickest

_SUBSAMPLE_SHARE, _SUBSAMPLE_ITERATIONS = 16, 12
# A step that leaves more than this share of its gain shows that the subsample is a poor guide.
_SLOW = 1 / 30
# After a step that gains less than this share of the deviance, the information hardly changes.
_SETTLED = 1e-7


def head_start(basis: Basis, problem: GlmProblem) -> GlmPoint | None:
    """A valid point. None if the rows are few, or a subsample of them has no estimate."""
    design, y, weights, offset = basis.design, problem.response, problem.weights, problem.offset
    if design.rows < _SUBSAMPLE_SHARE * max(2000, 100 * design.size):
        return None
    rows = some_rows(design.rows, design.rows // _SUBSAMPLE_SHARE)
    small = quickest(GlmProblem(design.subsample(rows), problem.family, y[rows], weights[rows], offset[rows]))
    start = small.start()
    if not start or not (rough := maximize(small.at, start, _SUBSAMPLE_ITERATIONS)).converged:
        return None
    point = problem.at(_refine(basis, problem, rough))
    return point if np.isfinite(point.objective) else None


def _refine(basis: Basis, problem: GlmProblem, rough: Solution[GlmPoint]) -> Vector:
    """Steps by all rows' gradient and the subsample's information, until the next step would be the last."""
    small, triangle = rough.point.problem, rough.triangle
    deviance = _SUBSAMPLE_SHARE * rough.point.objective
    # How the subsample's columns differ from the whole's is known, and correcting for it saves a step or two.
    correction = invert(small.factor(small.weights)) @ basis.triangle
    coefficients = previous = rough.point.coefficients
    last_gain = np.inf
    while True:
        gradient = _gradient(basis.design, problem, coefficients)
        step = solve_normal(triangle @ correction, gradient)
        gain = float(gradient @ step)
        if not 0 < gain < _SLOW * last_gain:
            return coefficients if gain < last_gain else previous
        previous, coefficients = coefficients, coefficients + step
        if np.isfinite(last_gain) and gain * gain / last_gain < TOLERANCE * deviance / 2:
            return coefficients
        if gain > _SETTLED * deviance:
            nearer = small.at(coefficients)
            if not np.isfinite(nearer.objective):
                return previous
            triangle = nearer.triangle
        last_gain = gain


def _gradient(design: DenseDesign, problem: GlmProblem, coefficients: Vector) -> Vector:
    """In one pass over the rows. NaN where the coefficients are invalid."""
    if isinstance(problem, LogisticProblem):
        return problem.at(coefficients).gradient
    family = problem.family

    def of(rows: slice) -> Vector:
        part, y, weights = design.part(rows), problem.response[rows], problem.weights[rows]
        eta = part.times(coefficients) + problem.offset[rows]
        if family.canonical and family.link.logarithmic:
            return part.project(weights * (y - family.link.mean(eta)))
        working = family.working(y, eta, weights)
        return part.project(working.score) if np.isfinite(working.deviance) else np.full(design.size, np.nan)

    return sum_blocks(of, design.rows, 4)
