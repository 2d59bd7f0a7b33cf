"""Solves the dual where K = XX', by proximal points, each found by Newton's method on the slopes.

A round minimises the dual plus |b - anchor|²/(2 stiffness). In the slopes, that problem is piecewise quadratic, and
only the rows whose coefficients are between their bounds give it curvature. So a step takes time linear in the rows,
and a large cost, which leaves few of those, does not slow it as it does pairwise steps.
"""

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.numerics.least_squares import DenseDesign, solve_normal
from betahat.plugin import Matrix, Vector
from betahat_plugins.svm import loops
from betahat_plugins.svm.dual import Bounds, Solution

_ROUNDS, _STEPS, _LINE_STEPS = 250, 500, 100
_GROWTH = 10.0
# Woodbury's identity loses as many digits as the Hessian's condition has.
_WOODBURY_CONDITION = 1e8


class Newton:
    def __init__(self, features: Matrix) -> None:
        self._features, self._design = features, _plain(features)
        self._lengths = np.sqrt(np.einsum("ij,ij->j", features, features))

    def solve(
        self,
        target: Vector,
        bounds: Bounds,
        tolerance: float,
        start: Vector,
        slopes: Vector,
        base: Vector | float = 0.0,
    ) -> Solution | None:
        """The slopes are X'(b - base), and b sums as `base` does. None if rounding keeps it from the tolerance."""
        coefficients, slopes = start.copy(), slopes.copy()
        errors = target - self._design.times(slopes)
        between = (start != 0) & (bounds.low < start) & (start < bounds.high)
        errors -= np.median(errors[between]) if between.any() else 0.0
        typical = float((bounds.high - bounds.low).mean())
        stiffness = min(typical, 100 * len(target) / max(self._lengths @ self._lengths, 1e-300))
        for _ in range(_ROUNDS):
            if not self._round(bounds, stiffness, base, coefficients, slopes, errors):
                break
            if bounds.gap_and_intercept(coefficients, errors)[0] <= tolerance:
                return Solution(coefficients, target - self._design.times(slopes), float(slopes @ slopes), slopes)
            stiffness *= _GROWTH
        return None

    def _round(
        self,
        bounds: Bounds,
        stiffness: float,
        base: Vector | float,
        coefficients: Vector,
        slopes: Vector,
        errors: Vector,
    ) -> bool:
        """Moves the last three arguments in place. Errors are updated, never recomputed, so small ones keep digits."""
        anchor, pieces = coefficients.copy(), np.zeros(len(errors), np.int8)
        threshold = stiffness * bounds.epsilon
        box = (bounds.low, bounds.high, threshold)
        pulls, full_step = anchor + stiffness * errors, False
        for _ in range(_STEPS):
            moved = loops.settle(pulls, *box, coefficients, pieces)
            if full_step and not moved:
                return True
            free = np.flatnonzero(np.abs(pieces) == 1)
            shifted = coefficients - base
            descent, excess = self._design.project(shifted) - slopes, float(shifted.sum())
            rounding = 8 * EPSILON * (float(np.linalg.norm(coefficients)) + threshold * len(free) ** 0.5)
            if abs(excess) <= rounding * len(errors) ** 0.5 and np.all(np.abs(descent) <= rounding * self._lengths):
                return True
            rows = self._features[free]
            centre = rows.mean(axis=0) if len(free) else np.zeros(len(slopes))
            direction = _solve_ridge((rows - centre) * stiffness**0.5, descent - excess * centre)
            lift = excess / (stiffness * max(len(free), 1)) - centre @ direction
            change = stiffness * (self._design.times(direction) + lift)
            gain = float(descent @ direction + excess * lift)
            if not gain > 0:
                return gain <= 0
            bend = stiffness * float(direction @ direction)
            step = _line_search(pulls, box, coefficients, change, stiffness * gain, bend)
            slopes += step * direction
            change *= step
            pulls -= change
            errors -= change / stiffness
            full_step = len(free) > 0 and abs(step - 1) < 1e-6
        return False


def _plain(matrix: Matrix) -> DenseDesign:
    return DenseDesign(matrix, np.zeros(matrix.shape[1]), intercept=False)


def _solve_ridge(rows: Matrix, right: Vector) -> Vector:
    """(I + R'R)⁻¹ right."""
    count, width = rows.shape
    if not count or not width:
        return right
    if np.vdot(rows, rows) > _WOODBURY_CONDITION:
        return solve_normal(_plain(np.vstack([rows, np.eye(width)])).factor(None), right)
    if count >= width:
        return solve_normal(linalg.cholesky(_plain(rows).gram(None) + np.eye(width)), right)
    return np.asarray(right - solve_normal(linalg.cholesky(rows @ rows.T + np.eye(count)), rows @ right) @ rows)


def _line_search(
    pulls: Vector, box: tuple[Vector, Vector, float], coefficients: Vector, change: Vector, gain: float, bend: float
) -> float:
    """The root of the slope along the line, which starts at -gain and rises piecewise linearly, by `bend` at least."""
    short, long, step = 0.0, np.inf, 1.0
    for _ in range(_LINE_STEPS):
        rise, curvature = loops.along_line(pulls, *box, coefficients, change, step)
        slope = rise + step * bend - gain
        if abs(slope) <= 1e-6 * gain or long - short <= 1e-12 * short:
            break
        short, long = (step, long) if slope < 0 else (short, step)
        guess = step - slope / (curvature + bend) if curvature + bend else np.nan
        if long == np.inf:
            step = guess if guess < 100 * step else 100 * step
        else:
            step = guess if short < guess < long else (short + long) / 2 if short else long / 10
    return step
