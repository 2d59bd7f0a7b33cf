"""A likelihood under its canonical link, and its slope, in one compiled pass. Only fits import this module."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import njit

from betahat.numerics.arrays import Indices, Matrix, Vector, read_only
from betahat.numerics.blocks import even_run, sum_blocks
from betahat.numerics.elementary import logistic
from betahat.numerics.quads import ZEROS, load, multiply_add, scale_add, totals

_FAMILIES = ("gaussian", "binomial", "poisson", "multinomial")
_GAUSSIAN, _BINOMIAL, _POISSON, _MULTINOMIAL = range(4)
# So few rows stay in the cache between their two products.
_ROWS = 2048
_compiled = njit(cache=True, nogil=True, fastmath={"contract"})


class Evaluation(NamedTuple):
    """Each matrix has a row for each output, of which only the multinomial has several."""

    loss: float  # the weighted negative log-likelihood, less a constant
    slope: Matrix  # of the log-likelihood, in the intercept and each column
    eta: Matrix
    scores: Matrix  # the weighted residuals
    curvatures: Matrix  # the variances, or the classes' probabilities


class Likelihood:
    """Of a model with an intercept and the chosen columns less their `centre`. It copies no matrix in Fortran order."""

    def __init__(
        self, family: str, matrix: Matrix, chosen: Indices, centre: Vector, y: Vector, weights: Vector, offset: Vector
    ) -> None:
        self._rows, self._family = len(matrix), _FAMILIES.index(family)
        self._arrays = tuple(map(read_only, (matrix.T, chosen, centre, y, weights, offset)))

    def at(self, coefficients: Matrix) -> Evaluation:
        by_row, coefficients = np.empty((3, len(coefficients), self._rows)), read_only(coefficients)
        sums = sum_blocks(
            lambda run: _evaluate(self._family, self._arrays, coefficients, run.start, run.stop, by_row),
            self._rows,
            coefficients.size // 4 + 4,
            even_run(self._rows),
        )
        return Evaluation(sums[0], sums[1:].reshape(coefficients.shape), *by_row)


@_compiled
def _evaluate(
    family: int, arrays: tuple[Any, ...], coefficients: Matrix, start: int, stop: int, by_row: Matrix
) -> Vector:
    """The loss of those rows, and then their slopes. It fills in their part of `by_row`."""
    columns, chosen, centre, y, weights, offset = arrays
    (outputs, width), etas, scores, curvatures = coefficients.shape, by_row[0], by_row[1], by_row[2]
    sums, losses = np.zeros(1 + outputs * width), np.empty(min(_ROWS, stop - start))
    for first in range(start, stop, _ROWS):
        last = min(first + _ROWS, stop)
        run = slice(first, last)
        for k in range(outputs):
            _predict(etas[k][run], columns, chosen, centre, first, coefficients[k], offset[run])
        if family == _MULTINOMIAL:
            _compare_classes(y, first, last, etas, losses, scores, curvatures)
        else:
            _compare(family, y[run], etas[0][run], losses, scores[0][run], curvatures[0][run])
        sums[0] += _weigh(losses[: last - first], weights[run])
        for k in range(outputs):
            sums[1 + k * width] += _weigh(scores[k][run], weights[run])
            _project(sums[2 + k * width :], columns, chosen, centre, first, scores[k][run])
    return sums


@njit(cache=True, inline="always")
def _four(columns: Matrix, chosen: Indices, centre: Vector, first: int, j: int) -> tuple[Any, ...]:
    """The columns from the j-th, and their centres. Past the end, the last is repeated."""
    a, b, c, d = j, min(j + 1, len(chosen) - 1), min(j + 2, len(chosen) - 1), min(j + 3, len(chosen) - 1)
    w, x = columns[chosen[a], first:], columns[chosen[b], first:]
    y, z = columns[chosen[c], first:], columns[chosen[d], first:]
    return (w, x, y, z), (centre[a], centre[b], centre[c], centre[d])


@_compiled
def _predict(
    eta: Vector, columns: Matrix, chosen: Indices, centre: Vector, first: int, b: Vector, offset: Vector
) -> None:
    padded = np.zeros(len(b) + 3)
    for j in range(len(b)):
        padded[j] = b[j]
    for i in range(len(eta)):
        eta[i] = offset[i] + b[0]
    for j in range(0, len(chosen), 4):
        (w, x, y, z), (cw, cx, cy, cz) = _four(columns, chosen, centre, first, j)
        bw, bx, by, bz = padded[j + 1], padded[j + 2], padded[j + 3], padded[j + 4]
        for i in range(len(eta)):
            eta[i] += (w[i] - cw) * bw + (x[i] - cx) * bx + (y[i] - cy) * by + (z[i] - cz) * bz


@_compiled
def _project(sums: Vector, columns: Matrix, chosen: Indices, centre: Vector, first: int, values: Vector) -> None:
    """With quads, because letting the compiler reorder the sums would let it undo the centring too."""
    whole = len(values) - len(values) % 4
    for j in range(0, len(chosen), 4):
        (w, x, y, z), (cw, cx, cy, cz) = four = _four(columns, chosen, centre, first, j)
        ones, sw = (1.0, 1.0, 1.0, 1.0), ZEROS
        sx = sy = sz = sw
        for i in range(0, whole, 4):
            v = load(values, i)
            sw = multiply_add(scale_add(-cw, ones, load(w, i)), v, sw)
            sx = multiply_add(scale_add(-cx, ones, load(x, i)), v, sx)
            sy = multiply_add(scale_add(-cy, ones, load(y, i)), v, sy)
            sz = multiply_add(scale_add(-cz, ones, load(z, i)), v, sz)
        found = totals(sw, sx, sy, sz)
        for m in range(min(4, len(chosen) - j)):
            sums[j + m] += found[m]
            for i in range(whole, len(values)):
                sums[j + m] += (four[0][m][i] - four[1][m]) * values[i]


@njit(cache=True, nogil=True, fastmath={"reassoc"})
def _weigh(values: Vector, weights: Vector) -> float:
    """In place. It returns their sum."""
    total = 0.0
    for i in range(len(values)):
        values[i] *= weights[i]
        total += values[i]
    return total


@_compiled
def _compare(family: int, y: Vector, eta: Vector, losses: Vector, residuals: Vector, variances: Vector) -> None:
    if family == _BINOMIAL:
        for i in range(len(y)):
            losses[i], residuals[i], variances[i] = logistic(y[i], eta[i])
    elif family == _GAUSSIAN:
        for i in range(len(y)):
            losses[i], residuals[i], variances[i] = (y[i] - eta[i]) ** 2 / 2, y[i] - eta[i], 1.0
    else:
        for i in range(len(y)):
            mean = math.exp(eta[i])
            losses[i], residuals[i], variances[i] = mean - y[i] * eta[i], y[i] - mean, mean


@_compiled
def _compare_classes(
    y: Vector, first: int, last: int, etas: Matrix, losses: Vector, residuals: Matrix, probabilities: Matrix
) -> None:
    for i in range(first, last):
        largest, total = etas[0, i], 0.0
        for k in range(len(etas)):
            largest = max(largest, etas[k, i])
        for k in range(len(etas)):
            probabilities[k, i] = math.exp(etas[k, i] - largest)
            total += probabilities[k, i]
        losses[i - first] = math.log(total) + largest - etas[int(y[i]), i]
        for k in range(len(etas)):
            probabilities[k, i] /= total
            residuals[k, i] = (k == y[i]) - probabilities[k, i]
