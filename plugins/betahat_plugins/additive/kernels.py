"""The compiled loops. Only fits import this module.

A row of B-splines is zero but for a few runs of four columns. `starts` has each run's first column, by row and run, and
`values` has its four numbers. The starts are unsigned, which spares each access a test for a negative index.
"""

from typing import Any

from numba import njit
from numpy.typing import NDArray

from betahat.numerics.quads import load, scale_add, store
from betahat.plugin import Matrix, Vector

Unsigned = NDArray[Any]
_ZEROS = (0.0, 0.0, 0.0, 0.0)


@njit(cache=True, nogil=True)
def first_run(
    x: Vector, piece: Unsigned, knots: Vector, cubics: Matrix, column: int, run: int, starts: Unsigned, values: Matrix
) -> None:
    """Writes one variable's B-splines, numbered from `column`."""
    scale = 1 / (knots[-1] - knots[0])
    for row in range(len(x)):
        place = piece[row]
        t = (x[row] - knots[place]) * scale
        starts[row, run] = column + place
        quad = load(cubics, 16 * place + 12)
        for power in range(2, -1, -1):
            quad = scale_add(t, quad, load(cubics, 16 * place + 4 * power))
        store(values, 4 * (row * starts.shape[1] + run), quad)


@njit(cache=True, nogil=True)
def multiply_runs(first: int, count: int, stride: int, starts: Unsigned, values: Matrix) -> None:
    """Makes four times `count` runs from `first`, as their products with the run that follows them.

    That run's columns are to be `stride` apart.
    """
    last = first + count
    for row in range(len(starts)):
        place = starts[row, last]
        factors = values[row, last, 0], values[row, last, 1], values[row, last, 2], values[row, last, 3]
        for m in range(3, -1, -1):
            for run in range(first, last):
                starts[row, run + m * count] = starts[row, run] + (place + m) * stride
                for c in range(4):
                    values[row, run + m * count, c] = values[row, run, c] * factors[m]


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def times(starts: Unsigned, values: Matrix, coefficients: Vector, out: Vector) -> None:
    for row in range(len(starts)):
        total = 0.0
        for run in range(starts.shape[1]):
            for c in range(4):
                total += values[row, run, c] * coefficients[starts[row, run] + c]
        out[row] += total


@njit(cache=True, nogil=True)
def project(starts: Unsigned, values: Matrix, vectors: Matrix, out: Matrix) -> None:
    """Adds the product of `vectors`, which has a column for each row, with the B-splines."""
    runs, width = starts.shape[1], out.shape[1]
    for row in range(len(starts)):
        for one in range(len(vectors)):
            factor = vectors[one, row]
            for run in range(runs):
                at = one * width + starts[row, run]
                store(out, at, scale_add(factor, load(values, 4 * (row * runs + run)), load(out, at)))


@njit(cache=True, nogil=True)
def half_gram(starts: Unsigned, values: Matrix, weights: Vector, out: Matrix) -> None:
    """Adds a matrix that, with its transpose, makes B'WB."""
    runs, width = starts.shape[1], out.shape[1]
    for row in range(len(starts)):
        for run in range(runs):
            quad = scale_add(weights[row], load(values, 4 * (row * runs + run)), _ZEROS)
            for other in range(run + 1):
                if other == run:
                    quad = scale_add(0.5, quad, _ZEROS)
                at = starts[row, other] * width + starts[row, run]
                for m in range(4):
                    store(out, at + m * width, scale_add(values[row, other, m], quad, load(out, at + m * width)))


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def quadratic(starts: Unsigned, values: Matrix, square: Matrix, dense: Matrix, cross: Matrix, out: Vector) -> None:
    """Adds b' square b + 2 d' cross b, for each row b of the B-splines and column d of `dense`."""
    width = square.shape[1]
    for row in range(len(starts)):
        total = 0.0
        for run in range(starts.shape[1]):
            start, sums = starts[row, run], _ZEROS
            for one in range(len(dense)):
                sums = scale_add(dense[one, row], load(cross, one * width + start), sums)
            for other in range(run + 1):
                if other == run:
                    sums = scale_add(1.0, sums, sums)
                at, part = starts[row, other] * width + start, _ZEROS
                for m in range(4):
                    part = scale_add(values[row, other, m], load(square, at + m * width), part)
                sums = scale_add(1.0, part, sums)
            total += values[row, run, 0] * sums[0] + values[row, run, 1] * sums[1]
            total += values[row, run, 2] * sums[2] + values[row, run, 3] * sums[3]
        out[row] += total
