"""Whether a smooth differs from zero, and whether its basis is large enough."""

import functools
import math
from typing import Any

import numpy as np
from scipy import special

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import sum_blocks
from betahat.numerics.families import Working
from betahat.plugin import Matrix, Vector
from betahat_plugins.additive.smooths import SmoothBasis, wanted_k

_NODES = 16


def smooth_test(values: Vector, root: Matrix, rank: float, df: float) -> tuple[float, float]:
    """Wood's (2013) Wald test of fractional rank. Returns the chi-square and its p-value.

    `values` is the smooth in coordinates that are orthonormal on the data, and `root` × `root`' is its covariance.
    `df` is that of the dispersion, or infinite.
    """
    axes, errors, _ = np.linalg.svd(root, full_matrices=False)
    usable = errors > errors[0] * EPSILON**0.45
    z = values @ axes[:, usable] / errors[usable]
    if not len(z):
        return np.nan, np.nan
    rank = min(max(rank, 1.0), len(z))
    whole, fraction = int(rank), rank % 1
    if not fraction:
        statistic = float(z[:whole] @ z[:whole])
        return statistic, float(_tail(np.array(statistic), whole, df))
    # The last direction counts in part, and is blended with the one before. Their relative sign is arbitrary.
    plain = z[:whole] @ z[:whole] + fraction * z[whole] ** 2
    blend = np.sqrt(2 * fraction * (1 - fraction)) * z[whole - 1] * z[whole]
    both = [_mixture_tail(plain + sign * blend, whole, fraction, np.maximum(np.round(df), 1)) for sign in (1, -1)]
    return float(plain), float(np.mean(both))


def _tail(statistic: Matrix, count: float, df: float) -> Matrix:
    return np.asarray(special.chdtrc(count, statistic) if df == np.inf else special.fdtrc(count, df, statistic / count))


@functools.cache
def _quadrature(whole: int) -> tuple[Vector, Vector]:
    nodes, chances = special.roots_jacobi(_NODES, 0, (whole - 3) / 2)
    return nodes, chances


def _mixture_tail(statistic: float, whole: int, fraction: float, df: float) -> float:
    """Under the null, the statistic weighs whole + 1 squared normals: two by the blend's eigenvalues, the rest by 1.

    That is a chi-square times a weight that depends only on their direction, over which this integrates.
    """
    share, chances = np.zeros(1), np.ones(1)
    if whole > 1:
        nodes, chances = _quadrature(min(whole, 500))
        share = 1 - (1 - nodes) / 2 * (min(whole, 500) + 1) / (whole + 1)
    count = _NODES**2 // len(share)
    pair = (1 + fraction + np.sqrt(1 - fraction**2) * np.cos(np.pi * (np.arange(count) + 0.5) / count)) / 2
    weights = share[:, None] + (1 - share[:, None]) * pair
    return float(np.average(_tail(max(statistic, 0.0) / weights, whole + 1, df).mean(axis=1), weights=chances))


def leftover_p_values(basis: SmoothBasis, working: Working, dispersion: float, edf: Vector) -> Vector:
    """For each level, tests whether the residuals' mean differs among cells that are finer than the knots."""
    smooth, cuts = basis.smooth, 4 if len(basis.margins) == 1 else 2
    if all(len(margin.knots) < wanted_k(smooth) for margin in basis.margins):
        return np.full(len(edf), np.nan)  # every distinct value is a knot already
    cells = [cuts * (len(margin.knots) - 1) for margin in basis.margins]
    shape = (3, len(basis.names), math.prod(cells))

    def totals(rows: slice) -> Matrix:
        score, information = working.score[rows], working.information[rows]
        cell: Any = 0
        if smooth.by is not None and smooth.by_levels:
            cell = smooth.by[rows].astype(np.intp)
        elif smooth.by is not None:
            score, information = score * smooth.by[rows], information * smooth.by[rows] ** 2
        for margin, piece, x, count in zip(basis.margins, basis.pieces, basis.variables, cells, strict=True):
            place = piece[rows].astype(np.intp)
            within = (x[rows] - margin.knots[place]) * (cuts / np.diff(margin.knots))[place]
            cell = cell * count + cuts * place + np.minimum(within.astype(np.intp), cuts - 1)
        return np.reshape(
            [np.bincount(cell, one, shape[1] * shape[2]) for one in (score, information, score**2)], shape
        )

    sums, expected, squares = sum_blocks(totals, len(working.score), 4)
    # The larger of two variances, so that neither one rare event nor uneven noise passes for a pattern.
    variances = np.maximum(dispersion * expected, squares)
    statistics = np.sum(sums**2 / variances, axis=1, where=variances > 0)
    df = np.count_nonzero(variances, axis=1) - edf - 1
    return np.where(df >= 1, special.chdtrc(df, statistics), np.nan)
