"""Solves the dual for any kernel, by solving it on ever smaller sets of rows with the others held."""

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.svm import loops
from betahat_plugins.svm.dual import Bounds, not_converged
from betahat_plugins.svm.gram import Gram
from betahat_plugins.svm.newton import Newton

# Up to this many rows, the kernel matrix is formed whole.
WHOLE_ROWS = 2_000
_WORKING_ROWS = 1_024
# Once no more than this share of the rows is unsettled, they are solved on their own.
_SHRINKING = 0.6
# The share of the gap that may be left on a working set, and on all the rows that are not yet settled.
_WORKING_SHARE, _UNSETTLED_SHARE = 0.2, 0.01
# LIBSVM's default tolerance. A fit that rounding keeps from even this is refused.
_WORST_GAP = 1e-3
_NEWTON_ATTEMPTS = 5


def solve(gram: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    """Moves the coefficients and the residual in place, as do the functions below."""
    if not np.isfinite(gram.diagonal).all():
        raise not_converged()
    _descend(gram, bounds, coefficients, residual, tolerance)
    if not _rounding(gram, coefficients) <= max(_WORST_GAP, tolerance):
        raise not_converged()


def _rounding(gram: Gram, coefficients: Vector) -> float:
    """About the error in Kb, under which a gap means nothing."""
    return float(4 * EPSILON * np.sqrt(gram.diagonal.max()) * np.sqrt(gram.diagonal @ coefficients**2))


def _descend(gram: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    count = len(residual)
    if count <= WHOLE_ROWS:
        _descend_whole(gram, bounds, coefficients, residual, tolerance)
        return
    random = np.random.default_rng(0)
    for _ in range(count):
        least, greatest = bounds.limits(coefficients, residual)
        gap = least.max() - greatest.min()
        if gap <= max(tolerance, _rounding(gram, coefficients)):
            return
        # No other row can now be one of a pair that gains.
        unsettled = np.flatnonzero((least >= greatest.min()) | (greatest <= least.max()))
        if len(unsettled) <= _SHRINKING * count:
            rows, share = unsettled, _UNSETTLED_SHARE
            gram.release()
        else:
            rows, share = _working_set(least, greatest, random), _WORKING_SHARE
        moved, left = coefficients[rows], residual[rows]
        _descend(gram.subset(rows), bounds.take(rows), moved, left, max(0.9 * tolerance, share * gap))
        change, others = np.zeros(count), np.delete(np.arange(count), rows)
        change[rows] = moved - coefficients[rows]
        coefficients[rows], residual[rows] = moved, left
        residual[others] -= gram.times(change, others)
    raise not_converged()


def _working_set(least: Vector, greatest: Vector, random: np.random.Generator) -> Indices:
    """The worst pair, and rows drawn by how much they want to rise or fall. The worst alone lie close together."""
    free = least == greatest
    middle = np.median(least[free]) if free.any() else (least.max() + greatest.min()) / 2
    luck, side = random.exponential(size=len(least)), _WORKING_ROWS // 2
    keys = (np.where(urge > 0, -urge / luck, -urge) for urge in (least - middle, middle - greatest))
    drawn = [np.argpartition(one, side)[:side] for one in keys]
    return np.unique(np.concatenate([[least.argmax(), greatest.argmin()], *drawn]))


def _descend_whole(gram: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    """Pairwise steps are fastest until a large cost meets a nearly singular matrix. Newton's method then takes over."""
    matrix, count = gram.whole, len(residual)

    def pairs_converge(steps: int) -> bool:
        limits = bounds.limits(coefficients, np.zeros(count))
        reachable = max(tolerance, _rounding(gram, coefficients))
        return loops.move_pairs(matrix, *bounds, coefficients, *limits, residual, reachable, steps)

    if pairs_converge(30 * count):
        return
    features = _root(matrix)
    rank = features.shape[1]
    if pairs_converge(rank**2):
        return
    newton = Newton(features)
    for _ in range(_NEWTON_ATTEMPTS):
        if found := newton.solve(residual, bounds, tolerance / 2, coefficients, np.zeros(rank), base=coefficients):
            residual -= matrix @ (found.coefficients - coefficients)
            coefficients[:] = found.coefficients
        if pairs_converge(30 * count):
            return
    raise not_converged()


def _root(matrix: Matrix) -> Matrix:
    """X with XX' the matrix, and no more columns than its numerical rank."""
    lengths = np.sqrt(np.maximum(np.diag(matrix), 1e-300))
    triangle, pivots, rank, _ = linalg.lapack.dpstrf(matrix / lengths / lengths[:, None], tol=16 * EPSILON)
    return np.asarray(np.triu(triangle[:rank]).T[np.argsort(pivots)] * lengths[:, None])
