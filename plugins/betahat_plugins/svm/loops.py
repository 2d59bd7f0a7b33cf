"""The compiled loops. Only fits import this module. Each is written so that the compiler can vectorise it."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

from betahat.plugin import Indices, Matrix, Vector

# A row's position fits in the last bits of a number, so that finding the largest also tells where it is.
_POSITION = (1 << 12) - 1
_SIGNLESS = (1 << 63) - 1
_LEAST_CURVATURE = 1e-100


@njit(cache=True, nogil=True, fastmath={"contract"})
def combine(matrix: Matrix, rows: Indices, weights: Vector, start: int, stop: int) -> Vector:
    """`weights @ matrix[rows, start:stop]`, without the copy."""
    total = np.zeros(stop - start)
    for i in range(len(rows)):
        row, weight = matrix[rows[i], start:stop], weights[i]
        for k in range(len(total)):
            total[k] += weight * row[k]
    return total


@njit(cache=True, inline="always")
def _ranked(value: float, position: int) -> int:
    """An integer that sorts as the value does, and ends in the position."""
    bits = int(np.float64(value).view(np.int64))
    return ((bits ^ ((bits >> 63) & _SIGNLESS)) & ~_POSITION) | position


@njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})
def move_pairs(
    matrix: Matrix,
    low: Vector,
    high: Vector,
    epsilon: float,
    coefficients: Vector,
    least: Vector,
    greatest: Vector,
    residual: Vector,
    tolerance: float,
    steps: int,
) -> bool:
    """Sequential minimal optimisation, choosing pairs by their gain (Fan, Chen and Lin, 2005). True if it converged.

    `least` and `greatest` are the limits of `Bounds`, less the residual.
    """
    rows = len(residual)
    diagonal = np.empty(rows)
    for k in range(rows):
        diagonal[k] = matrix[k, k]
    rising, falling, step = 0, 0, 0.0
    for _ in range(steps):
        best, up, down = -_SIGNLESS, matrix[rising], matrix[falling]
        for k in range(rows):
            residual[k] -= step * (up[k] - down[k])
            best = max(best, _ranked(residual[k] + least[k], k))
        rising = best & _POSITION
        top, up, own = residual[rising] + least[rising], matrix[rising], diagonal[rising]

        best, unsettled = -_SIGNLESS, False
        for k in range(rows):
            slope = top - (residual[k] + greatest[k])
            unsettled |= slope > tolerance
            slope = slope if slope > tolerance / 8 else 0.0  # rounding must not pair a row with its duplicate
            gain = slope * slope / max(own + diagonal[k] - 2 * up[k], _LEAST_CURVATURE)
            best = max(best, (int(np.float64(gain).view(np.int64)) & ~_POSITION) | k)
        if not unsettled:
            return True
        falling = best & _POSITION

        # A step stops at zero, where the slope of |b| changes.
        ceiling = 0.0 if epsilon and coefficients[rising] < 0 else high[rising]
        floor = 0.0 if epsilon and coefficients[falling] > 0 else low[falling]
        above, below = ceiling - coefficients[rising], coefficients[falling] - floor
        curvature = max(own + diagonal[falling] - 2 * up[falling], _LEAST_CURVATURE)
        step = min((top - residual[falling] - greatest[falling]) / curvature, min(above, below))
        coefficients[rising] = ceiling if step == above else coefficients[rising] + step
        coefficients[falling] = floor if step == below else coefficients[falling] - step
        for k in (rising, falling):
            least[k] = -np.inf if coefficients[k] >= high[k] else epsilon if coefficients[k] < 0 else -epsilon
            greatest[k] = np.inf if coefficients[k] <= low[k] else -epsilon if coefficients[k] > 0 else epsilon
    for k in range(rows):
        residual[k] -= step * (matrix[rising, k] - matrix[falling, k])
    return False


@njit(cache=True, inline="always")
def _nearest(pull: float, low: float, high: float, threshold: float) -> float:
    return min(max(pull - min(max(pull, -threshold), threshold), low), high)


@njit(cache=True, nogil=True)
def settle(
    pulls: Vector, low: Vector, high: Vector, threshold: float, coefficients: Vector, pieces: NDArray[np.int8]
) -> int:
    """Shrinks and clips the pulls into coefficients, and counts the rows that came to another linear piece.

    The pieces are -2 and 2 at a bound, 0 at zero, and -1 and 1 between them.
    """
    moved = 0
    for k in range(len(pulls)):
        value = _nearest(pulls[k], low[k], high[k], threshold)
        piece = ((value > 0) - (value < 0)) * (1 + ((value == low[k]) | (value == high[k])))
        moved += piece != pieces[k]
        coefficients[k], pieces[k] = value, piece
    return moved


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def along_line(
    pulls: Vector, low: Vector, high: Vector, threshold: float, coefficients: Vector, change: Vector, step: float
) -> tuple[float, float]:
    """With the pulls less step × change: the coefficients' fall times `change`, and its derivative in the step."""
    rise = curvature = 0.0
    for k in range(len(pulls)):
        value = _nearest(pulls[k] - step * change[k], low[k], high[k], threshold)
        rise += (coefficients[k] - value) * change[k]
        curvature += change[k] * change[k] * ((value != 0) & (value != low[k]) & (value != high[k]))
    return rise, curvature
