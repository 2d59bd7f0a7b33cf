"""Compiled loops over the lower triangle of a symmetric matrix whose first columns are sparse and whose rest is dense.

Its entries lie in one vector, column by column. `starts` has the position of each column's diagonal. `rows` has the row
of each entry in the `head` sparse columns, in order, with room for all that a Cholesky factor fills in.
An unsigned index spares an inner loop the test for a negative one.
"""

import math

import numpy as np
from numba import njit

from betahat.plugin import Indices, Matrix, Vector


@njit(cache=True, nogil=True, error_model="numpy")
def trace_fill(pointers: Indices, columns: Indices, head: int, ends: Indices, rows: Indices, most: int) -> None:
    """Advances `ends` by each column's entries in the factor, and writes the rows of the first `head` columns.

    The matrix is given by its rows. Past `most` entries, the remaining rows are taken to be full.
    """
    size = len(ends)
    parents, reached = np.empty(size, np.intp), np.empty(size, np.intp)
    total = 0
    for row in range(size):
        parents[row], reached[row] = -1, row
        if row < head:
            rows[ends[row]] = row
        ends[row] += 1
        for place in range(pointers[row], pointers[row + 1]):
            column = columns[place]
            while column < row and reached[column] != row:
                reached[column] = row
                if column < head:
                    rows[ends[column]] = row
                ends[column] += 1
                total += 1
                if parents[column] < 0:
                    parents[column] = row
                column = parents[column]
        if total > most:
            for column in range(size):
                ends[column] += size - max(column, row + 1)
            return


@njit(cache=True, nogil=True, error_model="numpy")
def _seek(rows: Indices, low: int, high: int, row: int) -> int:
    count = high - low
    # With no branch on the rows, which could not be predicted.
    while count > 1:
        half = count >> 1
        low += half * (rows[low + half] <= row)
        count -= half
    return low


@njit(cache=True, nogil=True, error_model="numpy")
def add_products(
    starts: Indices, rows: Indices, head: int, entries: Vector, places: Indices, values: Matrix, weights: Vector
) -> None:
    """Adds U'WU. Each row of U has its `values` at its `places`, which rise."""
    for row in range(len(values)):
        for a in range(values.shape[1]):
            column, scaled = places[row, a], weights[row] * values[row, a]
            at = starts[column]
            entries[at] += scaled * values[row, a]
            for b in range(a + 1, values.shape[1]):
                if column < head:
                    at = _seek(rows, at + 1, starts[column + 1], places[row, b])
                else:
                    at = starts[column] + places[row, b] - column
                entries[at] += scaled * values[row, b]


@njit(cache=True, nogil=True, error_model="numpy")
def multiply_rows(
    starts: Indices, rows: Indices, head: int, entries: Vector, places: Indices, values: Matrix, products: Matrix
) -> None:
    """Adds to `products` those entries of U times the matrix that lie at U's own places."""
    for row in range(len(values)):
        for a in range(values.shape[1]):
            column = places[row, a]
            at = starts[column]
            products[row, a] += entries[at] * values[row, a]
            for b in range(a + 1, values.shape[1]):
                if column < head:
                    at = _seek(rows, at + 1, starts[column + 1], places[row, b])
                else:
                    at = starts[column] + places[row, b] - column
                products[row, a] += entries[at] * values[row, b]
                products[row, b] += entries[at] * values[row, a]


@njit(cache=True, nogil=True, error_model="numpy")
def eliminate(starts: Indices, rows: Indices, head: int, entries: Vector) -> None:
    """Turns the sparse columns into those of the Cholesky factor, and takes their share out of the dense ones."""
    for pivot in range(head):
        first, end = starts[pivot], starts[pivot + 1]
        entries[first] = math.sqrt(entries[first])
        for a in range(first + 1, end):
            entries[a] *= 1 / entries[first]
        for a in range(first + 1, end):
            column, value = rows[a], entries[a]
            at = starts[column]
            entries[at] -= value * value
            if column < head:
                for b in range(a + 1, end):
                    at = _seek(rows, at + 1, starts[column + 1], rows[b])
                    entries[at] -= value * entries[b]
            else:
                for b in range(np.uintp(a + 1), np.uintp(end)):
                    entries[np.uintp(at - column + rows[b])] -= value * entries[b]


@njit(cache=True, nogil=True, error_model="numpy")
def invert_head(starts: Indices, rows: Indices, head: int, factor: Vector, inverse: Vector) -> None:
    """Takahashi's recurrence: the inverse in the sparse columns, which start as zeros, from that in the dense ones."""
    for pivot in range(head - 1, -1, -1):
        first, end = starts[pivot], starts[pivot + 1]
        diagonal = 1 / factor[first]
        for a in range(first + 1, end):
            column, value = rows[a], factor[a]
            at = starts[column]
            total = inverse[a] + inverse[at] * value
            for b in range(np.uintp(a + 1), np.uintp(end)):
                if column < head:
                    at = _seek(rows, at + 1, starts[column + 1], rows[b])
                entry = inverse[np.uintp(at if column < head else at - column + rows[b])]
                total += entry * factor[b]
                inverse[b] += entry * value
            inverse[a] = -total / factor[first]
            diagonal -= inverse[a] * value
        inverse[first] = diagonal / factor[first]


@njit(cache=True, nogil=True, error_model="numpy")
def substitute_forward(starts: Indices, rows: Indices, head: int, factor: Vector, sides: Matrix) -> None:
    for pivot in range(head):
        for side in range(sides.shape[1]):
            sides[pivot, side] /= factor[starts[pivot]]
        for at in range(starts[pivot] + 1, starts[pivot + 1]):
            for side in range(sides.shape[1]):
                sides[rows[at], side] -= factor[at] * sides[pivot, side]


@njit(cache=True, nogil=True, error_model="numpy")
def substitute_back(starts: Indices, rows: Indices, head: int, factor: Vector, sides: Matrix) -> None:
    for pivot in range(head - 1, -1, -1):
        for at in range(starts[pivot] + 1, starts[pivot + 1]):
            for side in range(sides.shape[1]):
                sides[pivot, side] -= factor[at] * sides[rows[at], side]
        for side in range(sides.shape[1]):
            sides[pivot, side] /= factor[starts[pivot]]


@njit(cache=True, nogil=True, error_model="numpy")
def subtract_rows(places: Indices, values: Matrix, factors: Matrix, sides: Matrix, out: Matrix) -> None:
    """`sides` less U times `factors`."""
    for row in range(len(values)):
        for side in range(sides.shape[1]):
            total = 0.0
            for a in range(values.shape[1]):
                total += values[row, a] * factors[places[row, a], side]
            out[row, side] = sides[row, side] - total


@njit(cache=True, nogil=True, error_model="numpy")
def rotate_into_cells(cells: Indices, matrix: Matrix, triangles: Matrix) -> None:
    """Clears each row's first columns, by Givens rotations with the rows of its cell's triangle."""
    for row in range(len(matrix)):
        cell = cells[row]
        for pivot in range(triangles.shape[1]):
            keep, clear = triangles[cell, pivot, pivot], matrix[row, pivot]
            # The square of a smaller number is lost, and beside columns of unit size so is the number.
            if abs(clear) > 1e-150:
                length = math.sqrt(keep * keep + clear * clear)
                cosine, sine = keep / length, clear / length
                for column in range(pivot, matrix.shape[1]):
                    upper, lower = triangles[cell, pivot, column], matrix[row, column]
                    triangles[cell, pivot, column] = cosine * upper + sine * lower
                    matrix[row, column] = cosine * lower - sine * upper
