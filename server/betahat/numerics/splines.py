"""Spline bases, held as polynomial pieces so that evaluating one needs nothing but NumPy."""

import math

import numpy as np

from betahat.numerics.arrays import Matrix, Vector


def natural_spline_pieces(inner_knots: Vector, low: float, high: float) -> tuple[Vector, Matrix]:
    """The basis of R's `ns`, without its intercept, for `evaluate_pieces`.

    Returns the breaks, and coefficients indexed by power, piece and function. The outer pieces are straight.
    """
    from scipy.interpolate import BSpline  # slow to import, and only fits need it

    knots = np.concatenate([[low] * 4, np.sort(inner_knots), [high] * 4])
    functions = BSpline(knots, np.eye(len(knots) - 4)[:, 1:], 3)
    unbent = np.linalg.qr(functions([low, high], nu=2).T, mode="complete").Q[:, 2:]
    breaks = np.unique(knots)
    origins = np.concatenate([[low], breaks])
    pieces = np.stack([functions(origins, nu=power) @ unbent / math.factorial(power) for power in range(4)])
    pieces[2:, [0, -1]] = 0.0
    return breaks, pieces


def evaluate_pieces(breaks: Vector, pieces: Matrix, x: Vector) -> Matrix:
    piece = breaks.searchsorted(x, side="right")
    distance = (x - breaks[np.maximum(piece - 1, 0)])[:, None]
    values = pieces[-1][piece]
    for coefficients in pieces[-2::-1]:
        values *= distance
        values += coefficients[piece]
    return np.asarray(values)
