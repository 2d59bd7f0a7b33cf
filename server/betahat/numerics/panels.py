"""The compiled products of a centred matrix. Only large fits import this module.

BLAS needs a centred copy to read. These centre a few rows at a time into a panel that stays in cache, work on it with
twelve sums in registers, and meanwhile fetch the rows that come next. `columns` is the matrix transposed.
"""

from typing import Any

import numpy as np
from numba import njit

from betahat.numerics.arrays import Indices, Matrix, Vector
from betahat.numerics.quads import ZEROS, load, multiply_add, prefetch, scale_add, store, totals

_ROWS = 240
# Columns a power of two apart would compete for the same lines of the cache.
_STRIDE = _ROWS + 8
_compiled = njit(cache=True, nogil=True)


@_compiled
def _fill(panel: Matrix, first: int, columns: Matrix, centre: Vector, rows: Indices, scale: Vector) -> None:
    """Writes some rows, in rising order, to the panel's columns from `first`."""
    adjacent = rows[-1] - rows[0] < len(rows)
    for j in range(len(centre)):
        source, target, middle = columns[j, rows[0] :], panel[first + j], centre[j]
        if adjacent:
            for i in range(len(rows)):
                target[i] = (source[i] - middle) * scale[i]
        else:
            for i in range(len(rows)):
                target[i] = (source[np.uint64(rows[i] - rows[0])] - middle) * scale[i]
        for i in range(len(rows), len(rows) + -len(rows) % 4):
            target[i] = 0.0


@njit(cache=True, inline="always")
def _add_tile(sums: Matrix, j: int, k: int, panel: Matrix, right: int, count: int, columns: Matrix, ahead: int) -> None:
    """Adds, at (j, k), the products of the panel's three columns from `j` with its four from `right`.

    Meanwhile it fetches `count` cells from `ahead`.
    """
    x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = z0 = z1 = z2 = z3 = ZEROS
    for i in range(0, count, 4):
        prefetch(columns, ahead + i)
        at = j * _STRIDE + i
        x, y, z = load(panel, at), load(panel, at + _STRIDE), load(panel, at + 2 * _STRIDE)
        at = right * _STRIDE + i
        a = load(panel, at)
        x0, y0, z0 = multiply_add(x, a, x0), multiply_add(y, a, y0), multiply_add(z, a, z0)
        a = load(panel, at + _STRIDE)
        x1, y1, z1 = multiply_add(x, a, x1), multiply_add(y, a, y1), multiply_add(z, a, z1)
        a = load(panel, at + 2 * _STRIDE)
        x2, y2, z2 = multiply_add(x, a, x2), multiply_add(y, a, y2), multiply_add(z, a, z2)
        a = load(panel, at + 3 * _STRIDE)
        x3, y3, z3 = multiply_add(x, a, x3), multiply_add(y, a, y3), multiply_add(z, a, z3)
    at = j * sums.shape[1] + k
    for quad in (totals(x0, x1, x2, x3), totals(y0, y1, y2, y3), totals(z0, z1, z2, z3)):
        store(sums, at, scale_add(1.0, quad, load(sums, at)))
        at += sums.shape[1]


@_compiled
def gram(
    intercept: int, columns: Matrix, centre: Vector, more: Matrix, more_centre: Vector, rows: Indices, scale: Vector
) -> Matrix:
    """The upper triangle of the cross-products of 1, `columns` and `more`, on these rows, each times its `scale`."""
    size = intercept + len(centre) + len(more_centre)
    panel = np.zeros((size + 3, _STRIDE))
    sums = np.zeros((size + 2, size + -size % 4))
    tiles = size * (size + 7) // 24 + 1
    for first in range(0, len(rows), _ROWS):
        some, scales, tile = rows[first : first + _ROWS], scale[first : first + _ROWS], 0
        for i in range(_ROWS * intercept):
            panel[0, i] = scales[i] if i < len(scales) else 0.0
        _fill(panel, intercept, columns, centre, some, scales)
        _fill(panel, intercept + len(centre), more, more_centre, some, scales)
        for k in range(0, size, 4):
            for j in range(0, min(k + 4, size), 3):
                ahead = tile * len(centre) // tiles * columns.shape[1] + some[-1] + 1
                _add_tile(sums, j, k, panel, k, len(some), columns, ahead)
                tile += 1
    return sums[:size, :size]


@_compiled
def products(vectors: Matrix, columns: Matrix, centre: Vector, start: int, stop: int) -> Matrix:
    """Of each of a few vectors with each column, over that run of rows."""
    right = len(vectors) + 2
    panel, ones = np.zeros((right + 4, _STRIDE)), np.ones(_ROWS)
    sums, origin = np.zeros((right, len(centre) + -len(centre) % 4)), np.zeros(len(vectors))
    for first in range(start, stop, _ROWS):
        some = np.arange(first, min(first + _ROWS, stop))
        _fill(panel, 0, vectors, origin, some, ones)
        for k in range(0, len(centre), 4):
            _fill(panel, right, columns[k : k + 4], centre[k : k + 4], some, ones)
            for j in range(0, len(vectors), 3):
                ahead = (k + 8 + j // 3) * columns.shape[1] + first
                _add_tile(sums, j, k, panel, right, len(some), columns, ahead)
    return sums[: len(vectors), : len(centre)]


@_compiled
def look_at_rows(
    intercept: int,
    columns: Matrix,
    centre: Vector,
    start: int,
    root: Matrix,
    norms: Vector,
    coefficients: Vector,
    response: Vector,
    weights: Vector,
    residuals: Vector,
) -> Vector:
    """Fills in the squared `norms` of the rows from `start` times `root`, an upper triangle padded to a multiple of 4.

    Given a `response`, it also fills in their `residuals` r, and returns their X'Wr.
    """
    panel, ones, pull = np.zeros((len(root), _STRIDE)), np.ones(_ROWS), np.zeros(len(coefficients))
    for i in range(_ROWS * intercept):
        panel[0, i] = 1.0
    squares, fitted, scores = np.empty(_ROWS), np.empty(_ROWS), np.empty(_ROWS)
    for done in range(0, len(norms), _ROWS):
        first, count = start + done, min(_ROWS, len(norms) - done)
        _fill(panel, intercept, columns, centre, np.arange(first, first + count), ones)
        for i in range(0, count, 12):
            _turn(squares, i, panel, root, columns, first + _ROWS)
            if len(response):
                _times(fitted, i, panel, coefficients)
        for i in range(count):
            norms[done + i] = squares[i]
        if len(response):
            for i in range(count):
                residuals[done + i] = response[first + i] - fitted[i]
                scores[i] = weights[first + i] * residuals[done + i]
            for i in range(count, _ROWS):
                scores[i] = 0.0
            _project(pull, panel, scores)
    return pull


@njit(cache=True, inline="always")
def _twelve(values: Matrix, at: int) -> tuple[Any, Any, Any]:
    return load(values, at), load(values, at + 4), load(values, at + 8)


@_compiled
def _turn(squares: Vector, i: int, panel: Matrix, root: Matrix, columns: Matrix, ahead: int) -> None:
    """For the panel's twelve rows from `i`. Meanwhile it fetches those that lie as far past the row `ahead`."""
    for at in range(i, i + 12, 4):
        store(squares, at, ZEROS)
    for k in range(0, len(root), 4):
        for j in range(k, min(k + 4, len(columns))):
            prefetch(columns, j * columns.shape[1] + ahead + i)
            prefetch(columns, j * columns.shape[1] + ahead + i + 6)
        x0 = x1 = x2 = x3 = y0 = y1 = y2 = y3 = z0 = z1 = z2 = z3 = ZEROS
        for j in range(k + 4):
            row, (x, y, z) = root[j, k:], _twelve(panel, j * _STRIDE + i)
            x0, y0, z0 = scale_add(row[0], x, x0), scale_add(row[0], y, y0), scale_add(row[0], z, z0)
            x1, y1, z1 = scale_add(row[1], x, x1), scale_add(row[1], y, y1), scale_add(row[1], z, z1)
            x2, y2, z2 = scale_add(row[2], x, x2), scale_add(row[2], y, y2), scale_add(row[2], z, z2)
            x3, y3, z3 = scale_add(row[3], x, x3), scale_add(row[3], y, y3), scale_add(row[3], z, z3)
        _add_squares(squares, i, x0, x1, x2, x3)
        _add_squares(squares, i + 4, y0, y1, y2, y3)
        _add_squares(squares, i + 8, z0, z1, z2, z3)


@_compiled
def _times(fitted: Vector, i: int, panel: Matrix, coefficients: Vector) -> None:
    a = b = c = ZEROS
    for j, factor in enumerate(coefficients):
        x, y, z = _twelve(panel, j * _STRIDE + i)
        a, b, c = scale_add(factor, x, a), scale_add(factor, y, b), scale_add(factor, z, c)
    store(fitted, i, a)
    store(fitted, i + 4, b)
    store(fitted, i + 8, c)


@_compiled
def _project(sums: Vector, panel: Matrix, scores: Vector) -> None:
    for j in range(len(sums)):
        a = b = c = ZEROS
        for i in range(0, _ROWS, 12):
            (x, y, z), (u, v, w) = _twelve(panel, j * _STRIDE + i), _twelve(scores, i)
            a, b, c = multiply_add(x, u, a), multiply_add(y, v, b), multiply_add(z, w, c)
        parts = totals(a, b, c, ZEROS)
        sums[j] += parts[0] + parts[1] + parts[2]


@njit(cache=True, inline="always")
def _add_squares(sums: Vector, at: int, a: Any, b: Any, c: Any, d: Any) -> None:
    store(sums, at, multiply_add(a, a, multiply_add(b, b, multiply_add(c, c, multiply_add(d, d, load(sums, at))))))
