"""Weighted least squares around each target. At degree 0 that is the Nadaraya-Watson mean."""

import math
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.smoothers.polynomials import MAGNIFICATION, inverses, least_squares_rows, monomials
from betahat_plugins.smoothers.series import Run, Windows, chunks, gaussian_sums, polynomial_sums, powers
from betahat_plugins.smoothers.shapes import LEAST_EXPONENT
from betahat_plugins.smoothers.smoother import Fitted
from betahat_plugins.smoothers.tiles import TILE_TARGETS, tile_answers
from betahat_plugins.smoothers.windowed import Answers, Stretch, Windowed, within

_TINY = 1e-300
# How many pairs a tile visits in the time that one takes by itself.
_TILE_ADVANTAGE = 4
_BEFORE_AND_AFTER = np.array([[1], [0]])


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
        if len(self.columns) > 1 and self.span:
            return Windows(first, widths, np.zeros(len(first), np.intp), np.full(len(first), len(x)))
        if self.span:
            rows, middles = self._every_row
            start = middles.searchsorted(first)
            widths = self._widened(np.maximum(first - rows[start], rows[start + self._neighbours - 1] - first))
        if not kernel.gaussian:
            return within(x, first, widths, kernel.reach)
        # The Gaussian's reach is counted from the weight of the nearest point, so its window is never empty.
        # With several columns, the points beside the target in the first one are at least as far.
        beside = self.columns.take(x.searchsorted(first) - _BEFORE_AND_AFTER, axis=1, mode="clip")
        nearest = np.square((beside - targets.T[:, None]) / self.bandwidth[:, None, None]).sum(axis=0).min(axis=0)
        return within(x, first, widths, np.sqrt(nearest + kernel.reach**2))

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
            return np.exp(np.maximum(squares, LEAST_EXPONENT, out=squares), out=squares), least / 2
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
        rows, pull = least_squares_rows(monomials(offsets, self.degree), weights, self.kernel.order > 2)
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
            inverse, growth = inverses(moments[pairs, chunk], sizes[:, chunk])
            first = inverse[0]
            mean = np.where(growth < MAGNIFICATION, (first * products[:, chunk]).sum(axis=0), np.nan)
            spread = np.einsum("it,ijt,jt->t", first, squares[pairs, chunk], first) if variance else mean * np.nan
            found[:4, chunk] = mean, spread, first[0], moments[0, chunk]
        return found

    def _tile(self, targets: Matrix, windows: Windows, variance: bool) -> Matrix:
        found = super()._tile(targets, windows, variance)

        def fill(tile: slice) -> None:
            near = slice(windows.low[tile].min(), windows.high[tile].max())
            if near.stop - near.start > _TILE_ADVANTAGE * np.mean(windows.high[tile] - windows.low[tile]):
                return
            points = self.columns[:, near], self.weights[near], self.values[near]
            found[:, tile] = tile_answers(*points, self.bandwidth, self.degree, targets[tile], variance)

        if self.kernel.gaussian:
            map_blocks(fill, len(targets), len(self.values), TILE_TARGETS)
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
