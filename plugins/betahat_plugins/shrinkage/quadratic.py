"""Minimises a quadratic plus Σ l1 |b| + l2 b²/2, given the quadratic's slope at a start."""

from typing import NamedTuple

import numpy as np
from scipy import linalg

from betahat.plugin import Indices, Mask, Matrix, Vector

_DUAL_STEPS, _HALVINGS = 100, 40


class Penalty(NamedTuple):
    """Each coefficient's own weights."""

    l1: Vector
    l2: Vector

    @classmethod
    def of(cls, penalty: float, l1_ratio: float, factors: Vector) -> "Penalty":
        return cls(penalty * l1_ratio * factors, penalty * (1 - l1_ratio) * factors**2)

    @property
    def free(self) -> Mask:
        return np.asarray(self.l1 + self.l2 == 0)

    def take(self, chosen: Indices | Mask) -> "Penalty":
        return Penalty(self.l1[chosen], self.l2[chosen])

    def at(self, b: Vector) -> float:
        return float(self.l1 @ np.abs(b) + self.l2 @ b**2 / 2)

    def violation(self, slope: Vector, b: Vector) -> float:
        from betahat_plugins.shrinkage import kernels

        return kernels.worst_violation(slope, b, *self)


class Quadratic:
    """Along a lasso path neither the Hessian nor l2 changes, so one factorisation can be kept up to date."""

    def __init__(self, hessian: Matrix) -> None:
        self.hessian = hessian
        self._factor, self._active = np.empty_like(hessian), np.empty(len(hessian), np.intp)
        self._factored = 0

    def minimize(self, slope: Vector, start: Vector, penalty: Penalty, tolerance: float) -> Vector:
        from betahat_plugins.shrinkage import kernels

        hessian, (l1, l2), b = self.hessian, penalty, start.copy()
        if not l1.any():
            triangle, failed = linalg.lapack.dpotrf(hessian + np.diag(l2))
            if not failed:
                return np.asarray(start + linalg.lapack.dpotrs(triangle, slope - l2 * start)[0])
        if self._factored or not kernels.descend(hessian, slope.copy(), b, l1, l2, tolerance):
            # Unfinished descent leaves many small coefficients, which would have to be dropped one by one.
            b, known = start.copy(), 0 if l2.any() else self._factored
            count = kernels.pivot(hessian, slope.copy(), b, l1, l2, tolerance, self._factor, self._active, known)
            self._factored = 0 if l2.any() else count
        return b

    def change(self, hessian: Matrix) -> None:
        self.hessian, self._factored = hessian, 0


def minimize_wide(root: Matrix, slope: Vector, start: Vector, penalty: Penalty) -> Vector:
    """For the Hessian root'root with far more columns than rows. Every penalised coefficient needs l2 > 0."""
    free = penalty.free
    basis, triangle = np.linalg.qr(root[:, free])
    shared, pull = basis.T @ root[:, ~free], linalg.solve_triangular(triangle, slope[free], trans="T")
    rest = root[:, ~free]
    rest -= basis @ shared
    step = np.empty_like(start)
    step[~free] = _dual_step(rest, slope[~free] - pull @ shared, start[~free], penalty.take(~free))
    step[free] = linalg.solve_triangular(triangle, pull - shared @ step[~free])
    return start + step


def _dual_step(root: Matrix, slope: Vector, start: Vector, penalty: Penalty) -> Vector:
    """Newton's method on the change in the fitted values, from which the step follows by soft thresholding."""
    l1, l2 = penalty
    # Subtracted first, so that a small step keeps its digits.
    if_positive, if_negative = slope - l2 * start - l1, slope - l2 * start + l1

    def step_at(change: Vector) -> Vector:
        lost = change @ root
        return np.asarray(np.clip(-start, (if_positive - lost) / l2, (if_negative - lost) / l2))

    change = np.zeros(len(root))
    step, signs = step_at(change), np.sign(start)
    for attempt in range(_DUAL_STEPS):
        # Solves for these signs. The start's own are a far better first guess than those that its slope implies.
        active = signs != 0
        scaled = root[:, active] / np.sqrt(l2[active])
        unopposed = np.where(active, np.where(signs > 0, if_positive, if_negative) / l2, -start)
        direction = np.linalg.solve(scaled @ scaled.T + np.eye(len(root)), root @ unopposed) - change
        for halving in range(_HALVINGS):
            step = step_at(change + direction)
            if not halving and np.array_equal(np.sign(start + step), signs):
                return step
            if not attempt or direction @ (root @ step - change - direction) >= 0:
                break
            direction /= 2
        change, signs = change + direction, np.sign(start + step)
    return step
