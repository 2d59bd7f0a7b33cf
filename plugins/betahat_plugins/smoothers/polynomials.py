"""Fits a polynomial by weighted least squares, for many targets at once."""

import itertools
import math

import numpy as np

from betahat.plugin import Matrix, Vector

# As in R's `lm`, a term with less of its length left after the earlier ones is aliased.
_ALIASED = 1e-7
# How far a local solve may magnify the rounding in its sums. Beyond it, the target goes pair by pair.
MAGNIFICATION = 1e6


def monomials(columns: list[Matrix], degree: int) -> list[Matrix]:
    """Every product of 1 to `degree` of the columns, as new arrays."""
    choices = (itertools.combinations_with_replacement(columns, size) for size in range(1, degree + 1))
    return [np.asarray(math.prod(factors)) for factors in itertools.chain(*choices)]


def least_squares_rows(terms: list[Matrix], weights: Matrix, signed: bool) -> tuple[Matrix, Vector]:
    """Each target's row of S and its leverage, by modified Gram-Schmidt. The terms are 0 at the target.

    Each row of weights sums to 1. A target that depends on an aliased term gets NaN.
    """
    sizes = np.abs(weights) if signed else weights
    basis: list[tuple[Matrix, Matrix, Vector]] = []
    leverage = np.ones(len(weights))
    for term in terms:
        length = np.vecdot(sizes * term, term)
        at_target = -np.vecdot(weights, term)
        term += at_target[:, None]
        for earlier, dual, earlier_at_target in basis:
            share = np.vecdot(dual, term)
            term -= share[:, None] * earlier
            at_target -= share * earlier_at_target
        dual = weights * term
        square = np.vecdot(dual, term)
        aliased = np.abs(square) <= _ALIASED**2 * length
        inverse = np.where(aliased, 0.0, 1 / square)
        leverage += np.where(aliased & (at_target**2 > 1e-8 * length), np.nan, at_target**2 * inverse)
        dual *= inverse[:, None]
        basis.append((term, dual, at_target))
    # Going backwards makes up for the orthogonality that rounding has cost (Björck's recurrence).
    rows = np.zeros_like(weights)
    for term, dual, at_target in reversed(basis):
        dual *= (at_target - np.vecdot(term, rows))[:, None]
        rows += dual
    rows += weights * np.where(np.isnan(leverage), np.nan, 1 - rows.sum(axis=1))[:, None]
    return rows, leverage


def inverses(matrices: Matrix, sizes: Matrix) -> tuple[Matrix, Vector]:
    """Inverts, in place, the symmetric matrices that lie along the last axis.

    Also gives how far that magnifies errors which are in proportion to the diagonal `sizes`.
    """
    growth = np.zeros(matrices.shape[-1])
    for k in range(len(matrices)):
        pivot, column = matrices[k, k].copy(), matrices[k].copy()
        matrices -= column[:, None] * (column / pivot)
        matrices[k] = matrices[:, k] = column / pivot
        matrices[k, k] = -1 / pivot
        # A negative kernel can make a leading block singular though the whole is not.
        growth = np.maximum(growth, sum(np.abs(matrices[j, j]) * sizes[j] for j in range(k + 1)))
    return -matrices, growth
