"""Where a criterion's stand-in can be trusted, and what it is known to miss."""

import numpy as np

from betahat.plugin import Matrix, Vector
from betahat_plugins.additive.criteria import Criterion, Jet

# How far a log smoothing parameter may go beyond the one at which it begins, or ceases, to matter.
_MARGIN = 25.0
_SCAN_POINTS = 12


class Region:
    """Steps are measured in freedom, which falls as a log smoothing parameter rises, and levels off at 0.

    So all the penalties that leave only a straight line are close together, as their fits are.
    """

    def __init__(self, begins: Vector, ceases: Vector) -> None:
        self._ceases, self.lowest, self.highest = ceases, begins - _MARGIN, ceases + _MARGIN
        # Rows of log smoothing parameters, from where none matters yet to where all curves are straight.
        self.scan: Matrix = np.linspace(begins - 2, ceases + 4, _SCAN_POINTS)
        self.reset()

    def reset(self) -> None:
        self.radius = np.inf
        self._missed: Matrix = np.zeros((len(self.lowest), len(self.lowest)))

    @property
    def is_fresh(self) -> bool:
        return self.radius == np.inf and not self._missed.any()

    def _freedom(self, logs: Vector) -> Vector:
        return np.asarray(np.logaddexp(0, self._ceases - logs))

    def _slopes(self, logs: Vector) -> Vector:
        return np.expm1(-self._freedom(logs))

    def step(self, start: Vector, end: Vector) -> Vector:
        return self._freedom(end) - self._freedom(start)

    def distance(self, start: Vector, end: Vector) -> float:
        return float(np.abs(self.step(start, end)).max(initial=0))

    def box(self, logs: Vector) -> tuple[Vector, Vector]:
        ends = np.maximum(self._freedom(logs) + np.array([[self.radius], [-self.radius]]), 0)
        low, high = np.clip(self._ceases - np.log(np.expm1(ends)), self.lowest, self.highest)
        return low, high

    def stand_in(self, now: Criterion, logs: Vector) -> Jet:
        step, slopes = self.step(now.logs, logs), self._slopes(logs)
        pull = self._missed @ step
        hessian = self._missed * np.outer(slopes, slopes) - np.diag(pull * slopes * (1 + slopes))
        return now.nearby(logs).plus(Jet(float(pull @ step) / 2, pull * slopes, hessian))

    def learn(self, now: Criterion, trial: Criterion) -> None:
        """A symmetric rank-one update of the missed curvature, which can be large in a small sample."""
        step = self.step(now.logs, trial.logs)
        error = (trial.nearby(trial.logs).gradient - self.stand_in(now, trial.logs).gradient) / self._slopes(trial.logs)
        if abs(error @ step) > 1e-3 * np.linalg.norm(error) * np.linalg.norm(step):
            self._missed += np.outer(error, error) / (error @ step)
