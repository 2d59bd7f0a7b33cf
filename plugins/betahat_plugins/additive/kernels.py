"""The compiled loops. Only fits import this module.

A row of B-splines is zero but for a few runs of four columns. `starts` has each run's first column, by row and run, and
`values` has its four numbers. The starts are unsigned, which spares each access a test for a negative index.
"""

from typing import Any

from numba import njit
from numpy.typing import NDArray

from betahat.plugin import Matrix, Vector

Unsigned = NDArray[Any]


@njit(cache=True, nogil=True, fastmath={"contract"})
def expand(
    x: Vector,
    piece: Unsigned,
    knots: Vector,
    cubics: Matrix,
    stride: int,
    first: int,
    count: int,
    starts: Unsigned,
    values: Matrix,
) -> None:
    """Multiplies the `count` runs from `first` by each B-spline of one more variable, whose columns are `stride` apart.

    With a count of 0 it makes the first run, from the column and the factor that are waiting in its first place.
    """
    for row in range(len(x)):
        place = piece[row]
        t, factor = x[row] - knots[place], values[row, first, 0]
        for down in range(4):
            m = 3 - down
            spline = cubics[place, m, 0] + t * (
                cubics[place, m, 1] + t * (cubics[place, m, 2] + t * cubics[place, m, 3])
            )
            if not count:
                values[row, first, m] = factor * spline
            for run in range(first, first + count):
                starts[row, run + m * count] = starts[row, run] + (place + m) * stride
                for c in range(4):
                    values[row, run + m * count, c] = values[row, run, c] * spline
        if not count:
            starts[row, first] += place


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def times(starts: Unsigned, values: Matrix, coefficients: Vector, out: Vector) -> None:
    for row in range(len(starts)):
        total = 0.0
        for run in range(starts.shape[1]):
            for c in range(4):
                total += values[row, run, c] * coefficients[starts[row, run] + c]
        out[row] += total


@njit(cache=True, nogil=True, fastmath={"contract"})
def project(starts: Unsigned, values: Matrix, vectors: Matrix, out: Matrix) -> None:
    """Adds the product of `vectors`, which has a column for each row, with the B-splines."""
    for row in range(len(starts)):
        for run in range(starts.shape[1]):
            start = starts[row, run]
            a, b, c, d = values[row, run, 0], values[row, run, 1], values[row, run, 2], values[row, run, 3]
            for one in range(len(vectors)):
                factor = vectors[one, row]
                out[one, start] += factor * a
                out[one, start + 1] += factor * b
                out[one, start + 2] += factor * c
                out[one, start + 3] += factor * d


@njit(cache=True, nogil=True, fastmath={"contract"})
def half_gram(starts: Unsigned, values: Matrix, weights: Vector, out: Matrix) -> None:
    """Adds a matrix that, with its transpose, makes B'WB."""
    for row in range(len(starts)):
        for run in range(starts.shape[1]):
            start = starts[row, run]
            a, b, c, d = values[row, run, 0], values[row, run, 1], values[row, run, 2], values[row, run, 3]
            for other in range(run + 1):
                weight, line = weights[row] * (0.5 if other == run else 1.0), starts[row, other]
                for m in range(4):
                    factor = weight * values[row, other, m]
                    out[line + m, start] += factor * a
                    out[line + m, start + 1] += factor * b
                    out[line + m, start + 2] += factor * c
                    out[line + m, start + 3] += factor * d


@njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})
def quadratic(starts: Unsigned, values: Matrix, square: Matrix, dense: Matrix, cross: Matrix, out: Vector) -> None:
    """Adds b' square b + 2 d' cross b, for each row b of the B-splines and column d of `dense`."""
    for row in range(len(starts)):
        total = 0.0
        for run in range(starts.shape[1]):
            start = starts[row, run]
            a, b, c, d = values[row, run, 0], values[row, run, 1], values[row, run, 2], values[row, run, 3]
            for one in range(len(dense)):
                inner = a * cross[one, start] + b * cross[one, start + 1]
                total += 2 * dense[one, row] * (inner + c * cross[one, start + 2] + d * cross[one, start + 3])
            for other in range(run + 1):
                copies = 1.0 if other == run else 2.0
                for m in range(4):
                    line = starts[row, other] + m
                    inner = a * square[line, start] + b * square[line, start + 1]
                    inner += c * square[line, start + 2] + d * square[line, start + 3]
                    total += copies * values[row, other, m] * inner
        out[row] += total
