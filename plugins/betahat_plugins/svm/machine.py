"""One dual problem, for a pair of classes or a regression, with the solver that suits its shape."""

from collections.abc import Iterator, Sequence

import numpy as np

from betahat.plugin import Matrix, Vector
from betahat_plugins.svm import working_sets
from betahat_plugins.svm.dual import Bounds, Solution, balanced, not_converged
from betahat_plugins.svm.gram import Gram, cache_capacity
from betahat_plugins.svm.kernel import Kernel
from betahat_plugins.svm.newton import Newton

_TIGHT, _LOOSE = 1e-8, 1e-4


def memory_needed(kernel: Kernel, rows: int, columns: int) -> int:
    """The rows are copied for each subset, and a whole matrix for its factor."""
    whole = 0 if _is_tall_and_linear(kernel, rows, columns) else 40 * min(rows, working_sets.WHOLE_ROWS) ** 2
    caches = 8 * rows * cache_capacity(rows, columns + 2) if whole and rows > working_sets.WHOLE_ROWS else 0
    return 8 * rows * (5 * columns + 30) + whole + caches


def _is_tall_and_linear(kernel: Kernel, rows: int, columns: int) -> bool:
    return kernel.is_linear and columns < rows and columns**2 <= 200 * rows


class Machine:
    def __init__(self, kernel: Kernel, scaled: Matrix, target: Vector, tolerance: float | None) -> None:
        is_tall = _is_tall_and_linear(kernel, *scaled.shape)
        self._solver = Newton(scaled) if is_tall else Gram(kernel, kernel.points(scaled))
        self._tolerance = tolerance or (_TIGHT if is_tall or len(target) <= working_sets.WHOLE_ROWS else _LOOSE)
        self.target = target
        self.empty = Solution(np.zeros(len(target)), target, 0.0, np.zeros(scaled.shape[1]))

    def solve(self, bounds: Bounds, start: Solution) -> Solution:
        """Starts from a solution under other bounds, or from `empty`."""
        target, solver = self.target, self._solver
        coefficients = np.clip(start.coefficients, bounds.low, bounds.high)
        if isinstance(solver, Newton):
            assert start.slopes is not None
            if found := solver.solve(target, bounds, self._tolerance, coefficients, start.slopes):
                return found
            raise not_converged()
        coefficients = balanced(coefficients)

        def residual_by(gram: Gram) -> Vector:
            return start.residual - gram.times(coefficients - start.coefficients, np.arange(len(target)))

        if len(target) > working_sets.WHOLE_ROWS and (rough := solver.rough((bounds.high - bounds.low).max())):
            working_sets.approach(rough, bounds, coefficients, residual_by(rough), self._tolerance)
        residual = residual_by(solver)
        working_sets.solve(solver, bounds, coefficients, residual, self._tolerance)
        return Solution(coefficients, residual, float(coefficients @ (target - residual)))

    def along(self, unit: Bounds, costs: Sequence[float]) -> Iterator[tuple[Bounds, Solution]]:
        """For rising costs. Each starts from the last, with the rows that were at a bound kept at it."""
        last, solution = unit, self.empty
        for cost in costs:
            bounds, old = unit.times(cost), solution.coefficients
            shares = old / np.where(old < 0, -last.low, np.where(old > 0, last.high, 1))
            if np.abs(shares).max() == 1:
                grown = shares * np.where(old < 0, -bounds.low, bounds.high)
                residual = self.target - (self.target - solution.residual) * (bounds.high.max() / last.high.max())
                solution = solution._replace(coefficients=grown, residual=residual)
            last, solution = bounds, self.solve(bounds, solution)
            yield bounds, solution
