"""Solves the dual for any kernel, by solving it on ever smaller sets of rows with the others held."""

import contextlib

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Mask, Matrix, Refusal, Vector
from betahat_plugins.svm import loops
from betahat_plugins.svm.dual import Bounds, not_converged
from betahat_plugins.svm.gram import Gram
from betahat_plugins.svm.newton import Newton

# Up to this many rows, the kernel matrix is formed whole: in double precision, and in single.
WHOLE_ROWS, _ROUGH_WHOLE_ROWS = 2_000, 3_000
_WORKING_ROWS = 1_024
# The share of the gap that may be left on a working set, and on all the rows that are not yet settled.
_WORKING_SHARE, _UNSETTLED_SHARE = 0.1, 0.01
# A working set moves this many times as far as it would alone, since the other rows will then follow it.
_OVERSHOOT = 1.25
# The share of the tolerance that single precision aims at, which leaves the rest for its errors.
_ROUGH_SHARE = 0.8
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


def approach(rough: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    """Goes as far as single precision can. The residual that it leaves is not to be trusted."""
    with contextlib.suppress(Refusal):
        _descend(rough, bounds, coefficients, residual, _ROUGH_SHARE * tolerance)


def _rounding(gram: Gram, coefficients: Vector) -> float:
    """About the error in Kb, under which a gap means nothing."""
    unit = float(np.finfo(gram.points.dtype).eps)
    return float(4 * unit * np.sqrt(gram.diagonal.max()) * np.sqrt(gram.diagonal @ coefficients**2))


def _descend(gram: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    count = len(residual)
    if count <= _whole_rows(gram):
        _descend_whole(gram, bounds, coefficients, residual, tolerance)
        return
    random, offsets = np.random.default_rng(0), np.array(bounds.limits(coefficients, 0.0))
    for _ in range(count):
        least, greatest = offsets + residual
        lower, upper = least.max(), greatest.min()
        if lower - upper <= max(tolerance, _rounding(gram, coefficients)):
            return
        # No other row can now be one of a pair that gains.
        chosen = (least >= upper) | (greatest <= lower)
        if np.count_nonzero(chosen) <= _shrunk_rows(gram):
            aim, overshoot = max(0.9 * tolerance, _UNSETTLED_SHARE * (lower - upper)), 1.0
        else:
            chosen = _working_set(least, greatest, random)
            aim, overshoot = _WORKING_SHARE * (lower - upper), _OVERSHOOT
        rows, others, change = np.flatnonzero(chosen), np.flatnonzero(~chosen), np.zeros(count)
        box, moved, left = bounds.take(rows), coefficients[rows], overshoot * residual[rows]
        part = gram.subset if len(rows) <= _whole_rows(gram) else gram.hand_over
        _descend(part(rows), box._replace(epsilon=overshoot * box.epsilon), moved, left, overshoot * aim)
        residual[rows] = left - (overshoot - 1) * residual[rows]
        change[rows] = moved - coefficients[rows]
        coefficients[rows], offsets[:, rows] = moved, box.limits(moved, 0.0)
        residual[others] -= gram.times(change, others)
    raise not_converged()


def _whole_rows(gram: Gram) -> int:
    return _ROUGH_WHOLE_ROWS if gram.is_rough else WHOLE_ROWS


def _shrunk_rows(gram: Gram) -> float:
    """Once no more rows than this are unsettled, they are solved alone. That copies them, and may end a cache."""
    return WHOLE_ROWS if gram.keeps_every_row else (0.8 if gram.is_rough else 0.6) * len(gram.points)


def _working_set(least: Vector, greatest: Vector, random: np.random.Generator) -> Mask:
    """The worst pair, and rows drawn by how much they want to rise or fall. The worst alone lie close together."""
    free, rising, falling = least.compress(least == greatest), least.argmax(), greatest.argmin()
    middle = free.mean() if len(free) else (least[rising] + greatest[falling]) / 2
    luck, side, chosen = random.standard_exponential(len(least)), _WORKING_ROWS // 2, np.zeros(len(least), bool)
    for content in (middle - least, greatest - middle):
        chosen[np.argpartition(content / luck, side)[:side]] = True
    chosen[rising] = chosen[falling] = True
    return chosen


def _descend_whole(gram: Gram, bounds: Bounds, coefficients: Vector, residual: Vector, tolerance: float) -> None:
    """Pairwise steps are fastest until a large cost meets a nearly singular matrix. Newton's method then takes over."""
    matrix, count = gram.whole, len(residual)

    def pairs_converge(steps: int) -> bool:
        limits = bounds.limits(coefficients, 0.0)
        reachable = max(tolerance, _rounding(gram, coefficients))
        return loops.move_pairs(matrix, *bounds, coefficients, *limits, residual, reachable, steps)

    if pairs_converge(30 * count):
        return
    if gram.is_rough:
        raise not_converged()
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
