"""The compiled loops of the penalised quadratics. Only fits import this module.

`slope` is always the gradient of the log-likelihood: the direction in which the unpenalised loss falls.
"""

import math

import numpy as np
from numba import njit

from betahat.plugin import Indices, Matrix, Vector

# Added to the factor's diagonal. Among dependent columns, a step then runs on until one of them reaches zero.
_DAMPING = 1e-12
_REFINEMENTS = 4


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def _dot(left: Vector, right: Vector, count: int) -> float:
    total = 0.0
    for i in range(count):
        total += left[i] * right[i]
    return total


@njit(cache=True, nogil=True, fastmath={"contract"})
def _add(target: Vector, multiple: float, source: Vector, count: int) -> None:
    for i in range(count):
        target[i] += multiple * source[i]


@njit(cache=True, nogil=True)
def _violation(slope: float, b: float, l1: float, l2: float) -> float:
    return abs(slope) - l1 if b == 0 else abs(slope - l2 * b - math.copysign(l1, b))


@njit(cache=True, nogil=True)
def worst_violation(slope: Vector, b: Vector, l1: Vector, l2: Vector) -> float:
    """How far the optimality conditions are from holding."""
    worst = 0.0
    for j in range(len(b)):
        violation = _violation(slope[j], b[j], l1[j], l2[j])
        if math.isnan(violation):
            return math.inf
        worst = max(worst, violation)
    return worst


@njit(cache=True, nogil=True)
def descend(hessian: Matrix, slope: Vector, b: Vector, l1: Vector, l2: Vector, tolerance: float) -> bool:
    """Coordinate descent on a penalised quadratic, in place. It gives up once a factorisation would be cheaper."""
    size, before = len(b), math.inf
    for sweep in range(30 + size // 8):
        worst = 0.0
        for j in range(size):
            violation = _violation(slope[j], b[j], l1[j], l2[j])
            if violation > tolerance and hessian[j, j] + l2[j] > 0:
                worst = max(worst, violation)
                pull = slope[j] + hessian[j, j] * b[j]
                moved = math.copysign(max(abs(pull) - l1[j], 0.0), pull) / (hessian[j, j] + l2[j])
                _add(slope, b[j] - moved, hessian[j], size)
                b[j] = moved
        if worst == 0:
            return True
        if sweep > 2 + size // 100 and worst > 0.7 * before:
            break
        before = worst
    return False


@njit(cache=True, nogil=True)
def _append(factor: Matrix, active: Indices, count: int, hessian: Matrix, l2: Vector) -> None:
    """Extends the Cholesky factor of the first `count` active variables by the next one."""
    j, row = active[count], factor[count]
    for i in range(count):
        row[i] = (hessian[j, active[i]] - _dot(factor[i], row, i)) / factor[i, i]
    left = hessian[j, j] + l2[j] - _dot(row, row, count)
    row[count] = math.sqrt(max(left, 0.0) + _DAMPING * hessian[j, j] + 1e-100)


@njit(cache=True, nogil=True)
def _remove(factor: Matrix, active: Indices, count: int, place: int) -> None:
    """Takes out a row, and restores the triangle by Givens rotations."""
    for i in range(place, count - 1):
        active[i] = active[i + 1]
        for k in range(i + 2):
            factor[i, k] = factor[i + 1, k]
    for k in range(place, count - 1):
        length = math.hypot(factor[k, k], factor[k, k + 1])
        cosine, sine = factor[k, k] / length, factor[k, k + 1] / length
        for i in range(k, count - 1):
            left, right = factor[i, k], factor[i, k + 1]
            factor[i, k], factor[i, k + 1] = cosine * left + sine * right, cosine * right - sine * left


@njit(cache=True, nogil=True)
def pivot(
    hessian: Matrix,
    slope: Vector,
    b: Vector,
    l1: Vector,
    l2: Vector,
    tolerance: float,
    factor: Matrix,
    active: Indices,
    count: int,
) -> int:
    """As `descend`, by an active-set method: exact, and no slower for correlated columns.

    It goes on from the Cholesky `factor` of the first `count` `active` variables, and returns their new count.
    """
    size, full_steps = len(b), 0
    signs, step = np.zeros(size), np.empty(size)
    for i in range(count):
        signs[active[i]] = math.copysign(1.0, b[active[i]])
    for j in range(size):
        if signs[j] == 0 and (b[j] != 0 or l1[j] == 0):
            active[count], signs[j] = j, math.copysign(1.0, b[j])
            _append(factor, active, count, hessian, l2)
            count += 1

    for _ in range(100 + 30 * size):
        # Newton's step with the signs held, as far as the first coefficient that reaches zero.
        for i in range(count):
            j = active[i]
            step[i] = (slope[j] - l2[j] * b[j] - l1[j] * signs[j] - _dot(factor[i], step, i)) / factor[i, i]
        length, blocking = 1.0, -1
        for i in range(count - 1, -1, -1):
            j = active[i]
            step[i] /= factor[i, i]
            _add(step, -step[i], factor[i], i)
            if l1[j] > 0 and signs[j] * (b[j] + length * step[i]) < 0:
                length, blocking = max(-b[j] / step[i], 0.0), i
        for i in range(count):
            b[active[i]] += length * step[i]
            _add(slope, -length * step[i], hessian[active[i]], size)
        if blocking >= 0:
            b[active[blocking]] = signs[active[blocking]] = 0.0
            _remove(factor, active, count, blocking)
            count -= 1
            continue

        entering, worst, unsettled = -1, tolerance, False
        for j in range(size):
            violation = _violation(slope[j], b[j], l1[j], l2[j])
            if signs[j] != 0:
                unsettled |= violation > tolerance
            elif violation > worst:
                entering, worst = j, violation
        full_steps += 1
        if entering >= 0:
            active[count], signs[entering] = entering, math.copysign(1.0, slope[entering])
            _append(factor, active, count, hessian, l2)
            count, full_steps = count + 1, 0
        elif not unsettled or full_steps > _REFINEMENTS:
            break
    return count
