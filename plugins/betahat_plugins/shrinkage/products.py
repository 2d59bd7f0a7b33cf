"""A Gaussian response with more rows than columns: every model follows from one pass for the cross-products."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.columns import Moments
from betahat.plugin import Matrix, Vector
from betahat_plugins.shrinkage.problem import Problem, Solution, Task
from betahat_plugins.shrinkage.quadratic import Penalty, Quadratic

# A difference under this share of its terms has lost too many digits.
_CANCELLED = 1e-5


@dataclass(frozen=True)
class CrossProducts:
    problem: Problem
    gram: Matrix  # of the standardised positions, and last the centred response

    @classmethod
    def of(cls, task: Task, origin: Vector, sums: Matrix) -> "CrossProducts | None":
        """From a `Joined.gram`. None if the origin is too far from these rows' centre for that to be accurate."""
        means, squares = sums[0, 1:] / sums[0, 0], sums[1:, 1:] / sums[0, 0]
        covariance, centre = squares - np.outer(means, means), origin + means
        varies = np.sqrt(np.diag(squares)) > 16 * EPSILON * np.abs(centre)
        if not np.isfinite(sums).all() or np.any(varies & (np.diag(covariance) < _CANCELLED * np.diag(squares))):
            return None
        _, spread = Moments.of(centre, np.sqrt(np.diag(covariance) * varies))
        problem = Problem(task, Moments(centre[:-1], spread[:-1]), centre[-1], spread[-1] or 1.0)
        kept = np.append(problem.columns, -1)
        inverse = np.append(1 / spread[problem.columns], spread[-1] > 0)
        gram = np.eye(len(kept) + 1)
        gram[1:, 1:] = covariance[np.ix_(kept, kept)] * np.outer(inverse, inverse)
        return cls(problem, gram)

    def null_slope(self) -> Vector:
        """Each position's slope when only the unpenalised ones are fitted."""
        gram, free = self.gram, self.problem.free
        return np.asarray(gram[:-1, -1] - gram[:-1, :free] @ np.linalg.solve(gram[:free, :free], gram[:free, -1]))

    def path(self, penalties: Sequence[float], l1_ratio: float, allowed: float) -> list[Solution]:
        problem, hessian = self.problem, np.ascontiguousarray(self.gram[:-1, :-1])
        pull, total = self.gram[-1, :-1], self.gram[-1, -1]
        positions, b, slope, solutions = np.arange(problem.size), np.zeros(problem.size), pull.copy(), []
        quadratic = Quadratic(hessian)
        for step, value in enumerate(penalties):
            if problem.size > 500:
                problem.task.progress("path", step / len(penalties))
            penalty = Penalty.of(value, l1_ratio, problem.factors)
            b = quadratic.minimize(slope, b, penalty, problem.aim(1e-3 * allowed, value))
            slope = pull - hessian @ b
            gap = problem.checked_gap(penalty.violation(slope, b), allowed, value)
            left = total - b @ (pull + slope)
            accurate = left >= _CANCELLED * (total + b @ b)
            solutions.append(Solution(positions, b[None], gap, mean_square=left if accurate else np.nan))
        return solutions
