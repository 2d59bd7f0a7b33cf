"""Searches that add or drop one column at a time."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from betahat.numerics.least_squares import invert
from betahat.plugin import Indices, Training, Vector
from betahat_plugins.selection.active import ActiveSet
from betahat_plugins.selection.criteria import Criterion
from betahat_plugins.selection.problem import TIE, Problem

# Below this share of what it was, a square found by subtraction has lost too many digits.
_CANCELLED = 1e-4
# A step must win by more than rounding, or a search could go round in circles.
_CLEARLY = 1 - 1e-10


class Model(NamedTuple):
    columns: Indices
    rss: float


class Stepper(ActiveSet):
    """An active set that knows its best next moves."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem)
        self._left = np.ones(len(problem.columns))  # each column's squared length off the axes
        # For each chosen column, its entry on the diagonal of (X'X)⁻¹, and the most that has been since it was exact.
        self._inflation, self._peak = np.zeros((2, len(problem.columns)))

    def model(self) -> Model:
        return Model(self.chosen.copy(), self.rss)

    def add(self, column: int, sign: float = 0.0, floor: float | None = None) -> bool:
        if added := super().add(column, sign, floor):
            self._left -= (self.problem.columns @ self.axes[-1]) ** 2
            self._inflation[column] = self._peak[column] = 0.0
            self._inflation[self.chosen] += self._inverse_times(np.eye(1, self.size, self.size - 1)[0]) ** 2
        return added

    def drop(self, position: int) -> None:
        row = linalg.solve_triangular(self.triangle, np.eye(1, self.size, position)[0], "T", check_finite=False)
        np.maximum(self._peak, self._inflation, out=self._peak)
        self._inflation[self.chosen] -= self._inverse_times(row) ** 2 / (row @ row)
        super().drop(position)
        self._left += (self.problem.columns @ self.axis(self.size)[0]) ** 2

    def strongest(self) -> tuple[int, float] | None:
        """The column that would lower the RSS most, and that RSS. None if no other column is independent."""
        problem, left = self.problem, self._left.copy()
        if self.size == problem.most:
            return None
        products = problem.columns @ self.residual
        doubtful = np.setdiff1d(np.flatnonzero(left < _CANCELLED), self.chosen, assume_unique=True)
        rests = problem.columns[doubtful] - problem.columns[doubtful] @ self.axes.T @ self.axes
        left[doubtful], products[doubtful] = np.vecdot(rests, rests), rests @ self.residual
        left[self.chosen] = 0.0
        free = np.flatnonzero(left > problem.floors**2)
        if not len(free):
            return None
        gains = products[free] ** 2 / left[free]
        best = int(np.argmax(gains >= gains.max() * (1 - TIE)))
        return int(free[best]), max(self.rss - gains[best], 0.0)

    def weakest(self) -> tuple[int, float]:
        """The position whose loss would raise the RSS least, and that RSS."""
        chosen = self.chosen
        if np.any(self._inflation[chosen] < _CANCELLED * self._peak[chosen]):
            inverse = invert(self.triangle)
            self._inflation[chosen] = self._peak[chosen] = np.vecdot(inverse, inverse)
        losses: Vector = self.slopes() ** 2 / self._inflation[chosen]
        position = int(np.argmax(np.where(losses <= losses.min() * (1 + TIE), chosen, -1)))
        return position, self.rss + losses[position]


def forward(training: Training, problem: Problem, largest: int, floating: bool = False) -> list[Model]:
    """A model of each size. If `floating`, a column leaves whenever that beats the best model of the smaller size."""
    stepper = Stepper(problem)
    models = [stepper.model()]
    while stepper.size < largest and (move := stepper.strongest()):
        stepper.add(move[0], floor=0.0)
        if stepper.size == len(models):
            training.progress("adding columns", stepper.size / largest)
            models.append(stepper.model())
        elif stepper.rss < models[stepper.size].rss:
            models[stepper.size] = stepper.model()
        while floating and stepper.size > 2:
            position, rss = stepper.weakest()
            if not rss + problem.noise**2 < models[stepper.size - 1].rss * _CLEARLY:
                break
            stepper.drop(position)
            models[stepper.size] = Model(stepper.chosen.copy(), rss)
    return models


def independent(problem: Problem) -> Model:
    """The model with every column that is not a combination of earlier ones."""
    active = ActiveSet(problem)
    for column in range(len(problem.columns)):
        active.add(column)
    return Model(active.chosen, active.rss)


def backward(training: Training, problem: Problem, full: Model) -> list[Model]:
    """A model of each size."""
    stepper = Stepper(problem)
    stepper.move_to(full.columns)
    models = [stepper.model()]
    while stepper.size:
        training.progress("dropping columns", len(models) / problem.most)
        stepper.drop(stepper.weakest()[0])
        models.append(stepper.model())
    return models[::-1]


def both_ways(training: Training, criterion: Criterion, largest: int) -> Model:
    """From the empty model, takes the step that the criterion likes best until it likes none, as R's `step`."""
    stepper, seen = Stepper(criterion.problem), set()
    while (key := frozenset(stepper.chosen.tolist())) not in seen:
        seen.add(key)
        training.progress(f"step {len(seen)}", None)
        size, rss = stepper.size, stepper.rss
        entry = stepper.strongest() if size < largest else None
        gain = criterion.worth(size + 1, rss, entry[1]) if entry else 0.0
        position, without = stepper.weakest() if size else (-1, np.inf)
        if size and -criterion.worth(size, without, rss) > max(gain, 0.0):
            stepper.drop(position)
        elif entry and gain > 0:
            stepper.add(entry[0], floor=0.0)
    return stepper.model()
