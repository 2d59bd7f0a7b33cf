"""Kernel sums over one sorted column, in time that does not grow with the width of the windows.

Targets that lie close together form a run, and share the moments of the training points about its centre. A sum is
then a polynomial in the target's offset from that centre: exactly so for a polynomial kernel, and to 1e-20 of the
window's weight for the Gaussian. No moment is taken about a distant origin, where it would cancel.
"""

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.smoothers.shapes import Kernel

TAYLOR_TERMS = 36
# A smaller run is quicker pair by pair.
_LEAST_TARGETS, _LEAST_PAIRS = 8, 5000
_CHUNK = 4096


class Windows(NamedTuple):
    """Sorted targets, each with its bandwidth and its range of training points."""

    targets: Vector
    widths: Vector
    low: Indices
    high: Indices


class Run(NamedTuple):
    targets: slice
    sources: slice
    centre: float
    unit: float


def find_runs(windows: Windows, kernel: Kernel) -> list[Run]:
    targets, widths, low, high = windows
    length = 1.5 if kernel.gaussian else kernel.reach / 2
    steps = np.fmin(np.diff(targets) / np.minimum(widths[1:], widths[:-1]) / length, 2.0)
    edges = np.flatnonzero(np.diff(np.floor(np.cumsum(np.append(0.0, steps))), prepend=-1, append=-1))
    large, runs = np.diff(edges) >= _LEAST_TARGETS, []
    pending = list(zip(edges[:-1][large].tolist(), edges[1:][large].tolist(), strict=True))
    while pending:
        start, stop = pending.pop()
        count, first, last = stop - start, targets[start], targets[stop - 1]
        if count < _LEAST_TARGETS or count * (high[stop - 1] - low[start]) < _LEAST_PAIRS:
            continue
        middle, centre = targets[start + count // 4 : stop - count // 4], first + (last - first) / 2
        if 16 * (middle[-1] - middle[0]) < last - first and first < centre < last:
            # A few stragglers would draw the centre far from the crowd, whose moments would then cancel.
            split = start + int(targets[start:stop].searchsorted(centre))
            pending += [(start, split), (split, stop)]
        else:
            sources = slice(low[start:stop].min(), high[start:stop].max())
            runs.append(Run(slice(start, stop), sources, centre, widths[start]))
    return runs


def gaussian_moments(x: Vector, values: Vector, run: Run, rate: int, count: int) -> Vector:
    """Σ value × exp(-rate × s² / 2) × sᵏ, where s is a point's offset from the run's centre."""
    # Each power is a high one times a low one, so a product of two short tables gives them all.
    side = math.isqrt(count - 1) + 1
    moments = np.zeros((side, side))
    for chunk in chunks(run.sources):
        s = (x[chunk] - run.centre) / run.unit
        low = powers(s, side)
        moments += powers(low[-1] * s, side, values[chunk] * np.exp(-rate / 2 * s * s)) @ low.T
    return moments.ravel()[:count]


def gaussian_sums(x: Vector, values: Vector, windows: Windows, runs: list[Run], rate: int, count: int) -> Matrix:
    """Σ value × exp(-rate × u² / 2) × uᵏ by k and target, where u = (x - target) / bandwidth. NaN outside the runs."""
    # With u = s - t, the exponential is exp(-rate × s² / 2) × exp(rate × s t) × exp(-rate × t² / 2).
    size, shifted = TAYLOR_TERMS + count - 1, _shifted(np.eye(count))
    expansion = np.zeros((count, size, size))
    for term in range(TAYLOR_TERMS):
        expansion[:, term : term + count, term : term + count] += shifted * (rate**term / math.factorial(term))
    sums = np.full((count, len(windows.targets)), np.nan)
    for run in runs:
        coefficients = expansion @ gaussian_moments(x, values, run, rate, size)
        for chunk in chunks(run.targets):
            t = (windows.targets[chunk] - run.centre) / run.unit
            sums[:, chunk] = coefficients @ powers(t, size) * np.exp(-rate / 2 * t * t)
    return sums


def polynomial_sums(
    x: Vector, values: Vector, windows: Windows, runs: list[Run], left: Matrix, right: Matrix
) -> Matrix:
    """Σ value × p(u) over each window, by polynomial and target. NaN outside the runs.

    A row of `left` has a polynomial's coefficients for u below 0, and the same row of `right` has those for the rest.
    """
    count, size = right.shape
    below, above = (_shifted(side).reshape(-1, size) for side in (left, right))
    expansion = np.hstack([-below, below - above, above])
    edges = np.array([windows.low, x.searchsorted(windows.targets), windows.high])
    sums = np.full((count, len(windows.targets)), np.nan)
    for run in runs:
        running = _running_moments(x, values, run, edges[:, run.targets].ravel(), size).reshape(3, -1, size)
        for chunk in chunks(run.targets):
            widths = windows.widths[chunk]
            moments = running[:, chunk.start - run.targets.start : chunk.stop - run.targets.start].mT
            coefficients = expansion @ (moments * powers(run.unit / widths, size)).reshape(3 * size, -1)
            t = (windows.targets[chunk] - run.centre) / widths
            sums[:, chunk] = np.einsum("kit,it->kt", coefficients.reshape(count, size, -1), powers(t, size))
    return sums


def _running_moments(x: Vector, values: Vector, run: Run, places: Indices, count: int) -> Matrix:
    """A row for each place. They run outwards from the centre, so a window's sum holds no rounding from outside it."""
    found, centre = np.zeros((len(places), count)), x.searchsorted(run.centre)
    for way, side in ((1, slice(centre, run.sources.stop)), (-1, slice(run.sources.start, centre))):
        outwards, weights, lasts = x[side][::way], values[side][::way], way * (places - centre) - 1
        before = np.zeros(count)
        for chunk in chunks(slice(0, len(outwards)), 4 * _CHUNK):
            terms = powers((outwards[chunk] - run.centre) / run.unit, count, way * weights[chunk])
            terms[:, 0] += before
            before = terms.sum(axis=1)
            if len(here := np.flatnonzero((chunk.start <= lasts) & (lasts < chunk.stop))):
                found[here] = np.cumsum(terms, axis=1, out=terms).T[lasts[here] - chunk.start]
    return found


def _shifted(polynomials: Matrix) -> Matrix:
    """The coefficients of p(s - t), by polynomial, power of t and power of s."""
    of_t, of_s = np.indices([polynomials.shape[1]] * 2)
    padded = np.hstack([polynomials, np.zeros_like(polynomials)])
    return np.asarray(padded[:, of_t + of_s] * special.binom(of_t + of_s, of_t) * (-1.0) ** of_t)


def powers(values: Vector, count: int, times: float | Vector = 1.0) -> Matrix:
    """A row for each power from 0. It is many times quicker than `np.vander`."""
    table = np.empty((count, len(values)))
    table[0] = times
    for before, row in itertools.pairwise(table):
        np.multiply(before, values, out=row)
    return table


def chunks(whole: slice, size: int = _CHUNK) -> Iterator[slice]:
    """Parts whose tables of powers stay in the cache."""
    return itertools.starmap(slice, itertools.pairwise([*range(whole.start, whole.stop, size), whole.stop]))
