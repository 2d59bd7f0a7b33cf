"""Weighted least squares around each target. At degree 0 that is the Nadaraya-Watson mean."""

import itertools
import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.smoothers.series import Run, Windows, chunks, gaussian_sums, polynomial_sums, powers
from betahat_plugins.smoothers.smoother import Fitted
from betahat_plugins.smoothers.windowed import Answers, Stretch, Windowed, within

# As in R's `lm`, a term with less of its length left after the earlier ones is aliased.
_ALIASED = 1e-7
# How far a local solve may magnify the rounding in its series. Beyond it, the target goes pair by pair.
_MAGNIFICATION = 1e6
_TINY = 1e-300


@dataclass(frozen=True)
class LocalFit(Windowed):
    degree: int = 0
    # With a span, the window is a ball that holds this share of the rows, and `bandwidth` only scales the columns.
    span: float | None = None
    counts: Indices | None = None  # the rows at each point, for a span

    def fitted(self, which: slice | Indices, variance: bool, budget: float = math.inf) -> Fitted:
        found = self.answers(self.columns.T[which], variance, budget)
        return Fitted(found.mean, found.variance, found.pull * self.weights[which])

    def _windows(self, targets: Matrix) -> Windows:
        x, first, kernel = self.columns[0], targets[:, 0], self.kernel
        widths = np.full(len(first), self.bandwidth[0])
        if len(self.columns) > 1 and (self.span or kernel.gaussian):
            return Windows(first, widths, np.zeros(len(first), np.intp), np.full(len(first), len(x)))
        if self.span:
            rows, middles = self._every_row
            start = middles.searchsorted(first)
            widths = self._widened(np.maximum(first - rows[start], rows[start + self._neighbours - 1] - first))
        if not kernel.gaussian:
            return within(x, first, widths, kernel.reach)
        # The Gaussian's reach is counted from the weight of the nearest point, so its window is never empty.
        after = x.searchsorted(first)
        nearest = np.minimum(*(np.abs(x.take(place, mode="clip") - first) for place in (after - 1, after)))
        return within(x, first, widths, np.hypot(nearest / widths, kernel.reach))

    @cached_property
    def _neighbours(self) -> int:
        assert self.counts is not None
        return max(int(self.counts.sum() * min(self.span or 1, 1) + 1e-5), 1)

    @cached_property
    def _every_row(self) -> tuple[Vector, Vector]:
        """The one column with its ties, and the places at which the set of nearest rows moves on by one."""
        assert self.counts is not None
        rows = np.repeat(self.columns[0], self.counts)
        return rows, (rows[: -self._neighbours] + rows[self._neighbours :]) / 2

    def _widened(self, distances: Vector) -> Vector:
        """Where ties at the target fill the span, they are the window."""
        return np.maximum(distances * math.sqrt(max(self.span or 1, 1)), _TINY)

    def _closeness(self, offsets: list[Matrix], widths: Vector) -> tuple[Matrix, Vector]:
        """The kernel's shape at each point, times exp(fading), and that fading."""
        unfaded = np.zeros(len(widths))
        if len(offsets) == 1 and not self.kernel.gaussian:
            return self.kernel.shape(offsets[0] / widths[:, None]), unfaded
        scaled = (offset / width for offset, width in zip(offsets, self.bandwidth, strict=True))
        if not (self.span or self.kernel.gaussian):
            return np.asarray(math.prod(map(self.kernel.shape, scaled))), unfaded
        squares = np.asarray(sum(np.square(u, out=u) for u in scaled))
        if self.kernel.gaussian:
            least = squares.min(axis=1)
            squares -= least[:, None]
            squares *= -0.5
            # Arithmetic on subnormal numbers is slow.
            return np.exp(np.maximum(squares, -300.0, out=squares), out=squares), least / 2
        assert self.counts is not None
        distances, last = np.sqrt(squares), self._neighbours - 1
        radii = np.partition(np.repeat(distances, self.counts, axis=1), last, axis=1)[:, last]
        return self.kernel.shape(distances / self._widened(radii)[:, None]), unfaded

    @cached_property
    def _extents(self) -> Vector:
        extents = np.ptp(self.columns, axis=1)
        return np.where(extents > 0, extents, 1.0)

    def _weigh(self, targets: Matrix, widths: Vector, stretch: Stretch) -> tuple[Matrix, Vector, Vector, Vector]:
        offsets = [stretch.of(column) - at[:, None] for column, at in zip(self.columns, targets.T, strict=True)]
        weights, fading = self._closeness(offsets, widths)
        weights *= stretch.of(self.weights)
        mass = weights.sum(axis=1)
        weights /= mass[:, None]
        if not self.degree:
            return weights, 1 / mass, mass, fading
        for offset, extent in zip(offsets, self._extents, strict=True):
            offset *= 1 / extent
        rows, pull = _least_squares_rows(monomials(offsets, self.degree), weights, self.kernel.order > 2)
        return rows, pull / mass, mass, fading

    def _expand(self, windows: Windows, runs: list[Run], variance: bool) -> Matrix:
        size, shape = self.degree + 1, self.kernel.coefficients
        terms = [(shape, power) for power in range(2 * size - 1)]
        # The rounding in a moment is in proportion to what it would be without the kernel's polynomial.
        plain = [(np.ones(1), 2 * power) for power in range(size)]
        moments, sizes = np.split(self._sums(self.weights, windows, runs, terms + plain), [len(terms)])
        products = self._sums(self.weights * self.values, windows, runs, terms[:size])
        if variance:
            squares = self._sums(self.weights, windows, runs, [(np.convolve(p, p), k) for p, k in terms], rate=2)
        offsets = np.zeros(len(windows.targets))
        for run in runs:
            offsets[run.targets] = (windows.targets[run.targets] - run.centre) / windows.widths[run.targets]
        sizes[1:] += sizes[0] * powers(4 * offsets**2, size)[1:]
        if self.kernel.gaussian:
            sizes[0] += 1e-5 * self.weights.sum()  # for the series' remainder, and the points out of reach
        found, pairs = np.zeros((len(Answers._fields), len(offsets))), np.add.outer(range(size), range(size))
        for chunk in chunks(slice(0, len(offsets))):
            inverse, growth = _inverses(moments[pairs, chunk], sizes[:, chunk])
            first = inverse[0]
            mean = np.where(growth < _MAGNIFICATION, (first * products[:, chunk]).sum(axis=0), np.nan)
            spread = np.einsum("it,ijt,jt->t", first, squares[pairs, chunk], first) if variance else mean * np.nan
            found[:4, chunk] = mean, spread, first[0], moments[0, chunk]
        return found

    def _sums(
        self, values: Vector, windows: Windows, runs: list[Run], terms: list[tuple[Vector, int]], rate: int = 1
    ) -> Matrix:
        """Σ value × p(|u|) × uᵏ for each p and k. The Gaussian adds the factor exp(-rate × u² / 2)."""
        size = max(len(shape) + power for shape, power in terms)
        left, right = np.zeros((2, len(terms), size))
        for row, (shape, power) in enumerate(terms):
            right[row, power : power + len(shape)] = shape
            left[row, power : power + len(shape)] = shape * (-1.0) ** np.arange(len(shape))
        if self.kernel.gaussian:
            return right @ gaussian_sums(self.columns[0], values, windows, runs, rate, size)
        return polynomial_sums(self.columns[0], values, windows, runs, left, right)


def monomials(columns: list[Matrix], degree: int) -> list[Matrix]:
    """Every product of 1 to `degree` of the columns, as new arrays."""
    choices = (itertools.combinations_with_replacement(columns, size) for size in range(1, degree + 1))
    return [np.asarray(math.prod(factors)) for factors in itertools.chain(*choices)]


def _least_squares_rows(terms: list[Matrix], weights: Matrix, signed: bool) -> tuple[Matrix, Vector]:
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


def _inverses(matrices: Matrix, sizes: Matrix) -> tuple[Matrix, Vector]:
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
