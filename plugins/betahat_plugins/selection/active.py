"""Least squares on a set of columns that changes by one at a time."""

import numpy as np

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.selection.kernels import back_substitute, remove_column
from betahat_plugins.selection.problem import Problem

Slopes = tuple[Indices, Vector]  # some columns, and the slope of each


class ActiveSet:
    """The chosen columns as QR, so that the condition number is never squared."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem
        self.size = 0
        self.residual = problem.target.copy()
        self._chosen = np.empty(problem.most, np.intp)
        self._triangle = np.zeros((problem.most, problem.most))
        self._axes = np.empty((problem.most, len(problem.target)))
        # Coordinates on the axes: of the target, and of the vector whose product with each column is that one's sign.
        self._sides = np.empty((problem.most, 2))

    @property
    def chosen(self) -> Indices:
        return self._chosen[: self.size]

    @property
    def axes(self) -> Matrix:
        return self._axes[: self.size]

    @property
    def triangle(self) -> Matrix:
        return self._triangle[: self.size, : self.size]

    @property
    def rss(self) -> float:
        return float(self.residual @ self.residual)

    def axis(self, position: int) -> tuple[Vector, Vector]:
        """An axis and its two coordinates. After `drop`, the one that was given up is at `size`."""
        return self._axes[position], self._sides[position]

    def add(self, column: int, sign: float = 0.0, floor: float | None = None) -> bool:
        """Declines a column that is a combination of those chosen."""
        size, axes, rest = self.size, self.axes, self.problem.columns[column]
        if size == self.problem.most:
            return False
        shares = axes @ rest
        rest = rest - shares @ axes
        again = axes @ rest  # one round of Gram-Schmidt loses orthogonality; two do not
        rest -= again @ axes
        shares += again
        left = np.sqrt(rest @ rest)
        if left <= (self.problem.floors[column] if floor is None else floor):
            return False
        axis = np.divide(rest, left, out=self._axes[size])
        along = axis @ self.residual
        self.residual -= along * axis
        self._triangle[:size, size], self._triangle[size, size] = shares, left
        self._sides[size] = along, (sign - shares @ self._sides[:size, 1]) / left
        self._chosen[size] = column
        self.size += 1
        return True

    def drop(self, position: int) -> None:
        remove_column(self._triangle, self._axes, self._sides, self.size, position)
        self.size -= 1
        self._chosen[position : self.size] = self._chosen[position + 1 : self.size + 1]
        self.residual += self._sides[self.size, 0] * self._axes[self.size]

    def move_to(self, subset: Indices) -> None:
        """The subset's columns must be independent."""
        wanted, present = set(subset.tolist()), self.chosen.tolist()
        for position in reversed(range(self.size)):
            if present[position] not in wanted:
                self.drop(position)
        for column in sorted(wanted.difference(present)):
            self.add(column, floor=0.0)

    def slopes(self) -> Vector:
        """(X'X)⁻¹X'y."""
        return self._inverse_times(self._sides[: self.size, 0])

    def equiangular(self) -> Vector:
        """(X'X)⁻¹ signs."""
        return self._inverse_times(self._sides[: self.size, 1])

    def slopes_at(self, level: float, size: int) -> Vector:
        """(X'X)⁻¹(X'y - level × signs), for the first `size` columns."""
        return self._inverse_times(self._sides[:size, 0] - level * self._sides[:size, 1])

    def _inverse_times(self, values: Vector) -> Vector:
        values = values.copy()
        back_substitute(self._triangle, values)
        return values


def slopes_of(models: list[Slopes]) -> tuple[Indices, Matrix]:
    """The columns that any model uses, and each model's slopes on those."""
    chosen = np.concatenate([columns for columns, _ in models])
    present = np.bincount(chosen) > 0
    slopes = np.zeros((len(models), present.sum()))
    steps = np.repeat(np.arange(len(models)), [len(columns) for columns, _ in models])
    slopes[steps, (np.cumsum(present) - 1)[chosen]] = np.concatenate([values for _, values in models])
    return np.flatnonzero(present), slopes
