"""What ridge alone allows: a closed form for a Gaussian response, and a rotation to as few columns as rows."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.numerics.columns import Moments
from betahat.numerics.least_squares import DenseDesign
from betahat.plugin import Indices, Matrix
from betahat_plugins.shrinkage.problem import Problem, Solution

# Cross-products with no eigenvalue below this keep nine digits.
_SAFE_EIGENVALUE = 1e-6


def _longest_first(problem: Problem) -> Indices:
    """The penalised positions, in the order in which factorisations leave columns in small units their digits."""
    return problem.free + np.argsort(problem.factors[problem.free :], kind="stable")


class Rotation:
    """The penalised coefficients lie in the span of the rows, and turning them leaves their penalty as it is."""

    def __init__(self, problem: Problem) -> None:
        task, free = problem.task, problem.free
        order = _longest_first(problem)
        unpenalized = problem.design(np.arange(free))[:, 1:]
        design = problem.design(np.append(0, order))
        design *= np.append(0.0, 1 / problem.factors[order])
        basis, triangle = linalg.qr(design.T, overwrite_a=True, mode="economic", check_finite=False)
        matrix = np.hstack([unpenalized, triangle.T])
        # The columns are centred already. The directions that the rows do not span hold only rounding.
        spread = np.sqrt(task.shares @ matrix**2)
        spread[free - 1 :][spread[free - 1 :] < EPSILON * spread[free - 1 :].max(initial=0.0)] = 0.0
        turned = dataclasses.replace(
            task, matrix=matrix, unpenalized=np.arange(len(spread)) < free - 1, standardize=False
        )
        self.problem = Problem(turned, Moments(np.zeros(len(spread)), spread), problem.level, problem.scale)
        self._original, self._order, self._basis = problem, order, basis[1:]

    def undo(self, solutions: Sequence[Solution]) -> list[Solution]:
        original, free = self._original, self._original.free
        turned = np.concatenate([solution.coefficients for solution in solutions])
        original.task.reserve(16 * len(turned) * original.size)
        along = np.zeros((len(turned), self._basis.shape[1]))
        along[:, self.problem.columns[free - 1 :] - (free - 1)] = turned[:, free:] * self.problem.factors[free:]
        coefficients = np.empty((len(turned), original.size))
        coefficients[:, :free] = turned[:, :free]

        def fill(run: slice) -> None:
            coefficients[:, self._order[run]] = along @ self._basis[run].T / original.factors[self._order[run]]

        map_blocks(fill, len(self._order), len(turned))
        positions = np.arange(original.size)
        return [
            solution._replace(positions=positions, coefficients=own)
            for solution, own in zip(solutions, np.split(coefficients, len(solutions)), strict=True)
        ]


def safe_triangle(gram: Matrix) -> Matrix | None:
    """The Cholesky factor, unless the columns, the response among them, are too near to dependence."""
    if linalg.lapack.dpotrf(gram - _SAFE_EIGENVALUE * np.diag(np.diag(gram)))[1]:
        return None
    return np.asarray(linalg.lapack.dpotrf(gram)[0])


def triangle_of_rows(problem: Problem) -> Matrix:
    """The same factor by QR, which is accurate at any condition."""
    task = problem.task
    columns = np.column_stack([problem.design(np.arange(problem.size)), task.response - problem.level])
    triangle = DenseDesign(columns, np.zeros(problem.size + 1), intercept=False).householder(task.shares)
    return np.pad(triangle, ((0, problem.size + 1 - len(triangle)), (0, 0)))


def closed_form(problem: Problem, triangle: Matrix, penalties: Sequence[float], allowed: float) -> list[Solution]:
    """Below the unpenalised positions, the triangle holds what they leave of the other columns and the response."""
    free, factors, values = problem.free, problem.factors, np.array(penalties)[:, None]
    upper, target = triangle[:-1, :-1], triangle[:-1, -1]
    order = _longest_first(problem)
    left, singular, right = np.linalg.svd(upper[free:, order] / factors[order])
    along, shrunk = target[free:] @ left, 1 / (singular**2 + values)
    b = np.zeros((len(values), problem.size))

    def slope() -> Matrix:
        return np.asarray((target - b @ upper.T) @ upper - values * factors**2 * b)

    def shift(turned: Matrix) -> None:
        b[:, order] += (turned * shrunk) @ right / factors[order]
        rest = target[:free] - b[:, free:] @ upper[:free, free:].T
        b[:, :free] = linalg.solve_triangular(upper[:free, :free], rest.T).T

    shift(along * singular)
    # Where the columns' units differ widely, a second round wins back the small ones' digits.
    if np.abs(slope()).max() > 1e-3 * allowed * problem.scale:
        shift((slope()[:, order] / factors[order]) @ right.T)

    violations = np.abs(slope()).max(axis=1)
    traces = free - 1 + shrunk @ singular**2
    mean_squares = triangle[-1, -1] ** 2 + np.sum((along * values * shrunk) ** 2, axis=1)
    positions = np.arange(problem.size)
    return [
        Solution(positions, own[None], problem.checked_gap(violation, allowed, value), trace, mean_square)
        for value, own, violation, trace, mean_square in zip(
            penalties, b, violations, traces, mean_squares, strict=True
        )
    ]
