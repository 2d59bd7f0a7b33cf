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
    distance = (x - breaks.take(piece - 1, mode="clip"))[:, None]
    values = pieces[-1].take(piece, axis=0)
    for coefficients in pieces[-2::-1]:
        values *= distance
        values += coefficients.take(piece, axis=0)
    return np.asarray(values)


def quantile_knots(x: Vector, count: int) -> Vector:
    """Evenly spaced quantiles of the distinct values, or those values themselves if there are no more than `count`."""
    distinct = np.unique(x)
    if len(distinct) <= count:
        return distinct
    below, share = np.divmod(np.linspace(0, len(distinct) - 1, count), 1)
    low, high = distinct[below.astype(np.intp)], distinct[np.ceil(below + share).astype(np.intp)]
    # Values that differ only in their last digits can round two knots into one.
    return np.unique(low + share * (high - low))


def cubic_regression_spline(knots: Vector) -> tuple[Matrix, Matrix]:
    """The basis of mgcv's `bs="cr"`: natural cubic splines, each 1 at its own knot and 0 at the others.

    Returns their pieces, for `evaluate_pieces` with the knots as breaks, and the matrix E for which ‖Eb‖² is ∫f''².
    They sum to 1, so they span the constant. It takes at least two knots, and with two E has no rows.
    """
    gaps, values = np.diff(knots)[:, None], np.eye(len(knots))
    chords = np.diff(values, axis=0) / gaps
    beside = np.diag(gaps[1:-1, 0] / 6, 1)[: len(knots) - 2, : len(knots) - 2]
    # The second derivative is straight between knots, and this is the Gram matrix of its values at the inner ones.
    lower = np.linalg.cholesky(np.diag((gaps[:-1, 0] + gaps[1:, 0]) / 3) + beside + beside.T)
    roughness = np.linalg.solve(lower, np.diff(chords, axis=0))
    bends = np.pad(np.linalg.solve(lower.T, roughness), ((1, 1), (0, 0)))
    slopes = chords - gaps * (2 * bends[:-1] + bends[1:]) / 6
    pieces = np.zeros((4, len(knots) + 1, len(knots)))
    pieces[:, 1:-1] = values[:-1], slopes, bends[:-1] / 2, np.diff(bends, axis=0) / (6 * gaps)
    pieces[:2, 0] = values[0], slopes[0]
    pieces[:2, -1] = values[-1], chords[-1] + gaps[-1] * bends[-2] / 6
    return pieces, roughness
