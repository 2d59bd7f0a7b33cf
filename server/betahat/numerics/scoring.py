"""Fisher scoring with step halving: the one loop behind every likelihood that we maximise."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, Protocol, TypeVar

import numpy as np

from betahat.numerics.arrays import EPSILON, Matrix, Vector
from betahat.numerics.least_squares import solve_normal

# A step that would gain less than this share of the objective is the last.
TOLERANCE = 1e-14
_HALVINGS = 60


class Point(Protocol):
    """A model at one value of its coefficients."""

    @property
    def coefficients(self) -> Vector: ...

    @property
    def objective(self) -> float:
        """What is minimised, on the scale of a deviance. Not finite where the coefficients are invalid."""

    @property
    def gradient(self) -> Vector:
        """The gradient of -objective/2."""

    @property
    def triangle(self) -> Matrix:
        """R, with R'R the expected information."""

    @property
    def magnitude(self) -> float:
        """The squared size of the linear predictor, weighed by the information. It scales the rounding errors."""

    def is_near(self, other: "Point") -> bool:
        """Whether the linear predictors agree. They never do on the way to an infinite estimate."""


P = TypeVar("P", bound=Point)


@dataclass(frozen=True)
class Solution(Generic[P]):
    point: P
    triangle: Matrix  # from just before the last step, which is too small to matter
    iterations: int
    converged: bool


def maximize(
    evaluate: Callable[[Vector], P], point: P, iterations: int, on_iteration: Callable[[int], None] | None = None
) -> Solution[P]:
    """Climbs from a valid point."""
    for iteration in range(1, iterations + 1):
        if on_iteration:
            on_iteration(iteration)
        step = solve_normal(point.triangle, point.gradient)
        gain = float(point.gradient @ step)
        if not np.isfinite(gain):
            break
        negligible = gain <= TOLERANCE * abs(point.objective) + (1e3 * EPSILON) ** 2 * point.magnitude
        for _ in range(_HALVINGS):
            trial = evaluate(point.coefficients + step)
            if np.isfinite(trial.objective) and (negligible or _improves(point, trial, step)):
                break
            step = step / 2
        else:
            break
        if negligible and trial.is_near(point):
            return Solution(trial, point.triangle, iteration, converged=True)
        point = trial
    return Solution(point, point.triangle, iteration, converged=False)


def _improves(point: Point, trial: Point, step: Vector) -> bool:
    if trial.objective > point.objective + 1e3 * EPSILON * (abs(point.objective) + point.magnitude):
        return False
    # A step far past the summit may still gain a little, and the iterations would then swing from side to side.
    return bool(trial.gradient @ step >= -0.5 * (point.gradient @ step))
