"""Compiled loops for a growing and shrinking QR factorisation, and for the events of least angle regression."""

import math

from numba import njit

from betahat.plugin import Mask, Matrix, Vector
from betahat_plugins.selection.problem import TIE


@njit(cache=True, nogil=True)
def givens(keep: float, clear: float) -> tuple[float, float]:
    length = math.sqrt(keep * keep + clear * clear)
    return (keep / length, clear / length) if length > 0 else (1.0, 0.0)


@njit(cache=True, nogil=True)
def rotate(upper: Vector, lower: Vector, cosine: float, sine: float) -> None:
    for i in range(len(upper)):
        upper[i], lower[i] = cosine * upper[i] + sine * lower[i], cosine * lower[i] - sine * upper[i]


@njit(cache=True, nogil=True)
def remove_column(triangle: Matrix, axes: Matrix, sides: Matrix, size: int, position: int) -> None:
    """Restores the triangle without one column. The axis that is no longer needed ends up last."""
    for row in range(size):
        tail = triangle[row, max(position, row - 1) : size]
        for i in range(len(tail) - 1):
            tail[i] = tail[i + 1]
    for row in range(position, size - 1):
        cosine, sine = givens(triangle[row, row], triangle[row + 1, row])
        rotate(triangle[row, row : size - 1], triangle[row + 1, row : size - 1], cosine, sine)
        triangle[row + 1, row] = 0.0
        rotate(axes[row], axes[row + 1], cosine, sine)
        rotate(sides[row], sides[row + 1], cosine, sine)


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def back_substitute(triangle: Matrix, values: Vector) -> None:
    """In place, on the triangle's leading block, which LAPACK's wrappers would copy."""
    for row in range(len(values) - 1, -1, -1):
        entries, known = triangle[row, row + 1 :], values[row + 1 :]
        total = 0.0
        for i in range(len(known)):
            total += entries[i] * known[i]
        values[row] = (values[row] - total) / triangle[row, row]


@njit(cache=True, nogil=True)
def next_entry(start: Vector, rate: Vector, free: Mask, level: float, noise: float) -> tuple[int, float]:
    """The free column whose correlation, start + λ rate, is first to reach ±λ as λ falls from `level`, and that λ."""
    found, highest = -1, 0.0
    for column in range(len(start)):
        size = abs(start[column])
        closing = 1 - math.copysign(1.0, start[column]) * rate[column]
        if size > highest * closing and size > noise and free[column]:
            when = size / closing if size < level * closing else level
            if when > highest * (1 + TIE):
                found, highest = column, when
    return found, highest


@njit(cache=True, nogil=True)
def next_exit(start: Vector, rate: Vector, signs: Vector, level: float, noise: float) -> tuple[int, float]:
    """The position whose slope, start - λ rate, is first to reach zero as λ falls from `level`, and that λ."""
    found, highest = -1, 0.0
    for position in range(len(start)):
        overshoot, closing = -signs[position] * start[position], -signs[position] * rate[position]
        if overshoot > noise:
            when = overshoot / closing if overshoot < level * closing else level
            if when > highest:
                found, highest = position, when
    return found, highest
