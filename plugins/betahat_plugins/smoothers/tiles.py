"""Gaussian local fits for many targets at once, by matrix products.

The targets of a tile share one origin. That costs digits in a window that is narrow and far from it, so such a target
gets no answer here.
"""

import numpy as np

from betahat.plugin import Matrix, Vector
from betahat_plugins.smoothers.polynomials import MAGNIFICATION, inverses, monomials
from betahat_plugins.smoothers.series import chunks
from betahat_plugins.smoothers.shapes import LEAST_EXPONENT

TILE_TARGETS, _TILE_CELLS = 64, 1 << 18
# A target's squared distance from the origin, in bandwidths, magnifies the rounding in its weights.
_FARTHEST = 1e4


def tile_answers(
    columns: Matrix, weights: Vector, values: Vector, bandwidth: Vector, degree: int, targets: Matrix, variance: bool
) -> Matrix:
    """The `Answers`, with a mean of NaN where they would not be accurate."""
    origin, unit = np.median(targets, axis=0)[:, None], weights.max()
    at = (targets.T - origin) / bandwidth[:, None]
    distances, own = np.sum(at * at, axis=0), _terms(at, degree)
    # The log of a point's weight is t·s - t²/2 - s²/2 + log w.
    left, pairs = np.vstack([at, -distances / 2, own[0]]).T, np.triu_indices(len(own))
    sums, squares = np.zeros((len(pairs[0]) + len(own), len(targets))), np.zeros((len(pairs[0]), len(targets)))
    heaviest = np.zeros(len(targets))
    for chunk in chunks(slice(0, len(values)), _TILE_CELLS // (TILE_TARGETS + len(sums))):
        s, shares = (columns[:, chunk] - origin) / bandwidth[:, None], weights[chunk] / unit
        terms = _terms(s, degree)
        kernel = left @ np.vstack([s, terms[0], np.log(shares) - np.sum(s * s, axis=0) / 2])
        np.exp(np.maximum(kernel, LEAST_EXPONENT, out=kernel), out=kernel)
        heaviest, products = np.maximum(heaviest, kernel.max(axis=1)), terms[pairs[0]] * terms[pairs[1]]
        sums += np.vstack([products, terms * values[chunk]]) @ kernel.T
        if variance:
            squares += products / shares @ np.square(kernel, out=kernel).T

    place = np.empty((len(own), len(own)), np.intp)
    place[pairs] = place.T[pairs] = np.arange(len(pairs[0]))
    inverse, growth = inverses(sums[place], sums[np.diag(place)])
    solved = np.einsum("ijt,jt->it", inverse, own)
    mean, pull = np.sum(solved * sums[-len(own) :], axis=0), np.sum(solved * own, axis=0)
    spread = np.einsum("it,ijt,jt->t", solved, squares[place], solved) if variance else mean * np.nan
    # Beyond the points, a polynomial magnifies rounding again. Leaving out a point that all but decides a fit does too.
    is_accurate = (growth * np.sqrt(pull * sums[0]) < MAGNIFICATION) & (pull * heaviest < 0.9)
    is_accurate &= (distances < _FARTHEST) & (heaviest > 1e-30)
    return np.array([np.where(is_accurate, mean, np.nan), spread / unit, pull / unit, sums[0] * unit, 0 * mean])


def _terms(columns: Matrix, degree: int) -> Matrix:
    return np.array([np.ones(columns.shape[1]), *monomials(list(columns), degree)])
