"""The kernel matrix of some training rows. It is formed whole only where they are few."""

from functools import cached_property

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, Vector
from betahat_plugins.svm import loops
from betahat_plugins.svm.kernel import Kernel, partners_of

CACHE_BYTES = 256 << 20
# Storing a kernel value, or fetching a scattered one, costs about as much as making one from this many columns.
_STORING, _GATHERING = 6, 100
_TILE = 192


class Gram:
    def __init__(self, kernel: Kernel, points: Matrix) -> None:
        self.kernel, self.points = kernel, points
        self._capacity = min(CACHE_BYTES // (8 * len(points)), len(points))
        self._cache: _Cache | None = None
        self._rows_made = 0

    def subset(self, rows: Indices) -> "Gram":
        part, (count, width) = Gram(self.kernel, self.points[rows]), self.points.shape
        cache = self._cache
        if cache and width >= _GATHERING and cache.lacks(rows) * count < len(rows) ** 2 <= self._capacity**2:
            part.whole = cache.values[np.ix_(self._cached(cache, rows), rows)]
        return part

    def release(self) -> None:
        """Frees the cache, so that a subset can have one."""
        self._cache, self._rows_made = None, 0

    @cached_property
    def diagonal(self) -> Vector:
        return self.kernel.diagonal(self.points)

    @cached_property
    def whole(self) -> Matrix:
        everything = np.arange(len(self.points))
        matrix = np.empty((len(everything), len(everything)))
        self._fill(matrix, everything, everything)
        matrix[everything, everything] = self.diagonal
        return matrix

    def times(self, coefficients: Vector, wanted: Indices) -> Vector:
        """Some entries of Kb, from the rows of K where b is not zero."""
        if "whole" in vars(self):
            return (self.whole @ coefficients)[wanted]
        used = np.flatnonzero(coefficients)
        weights, (rows, width) = coefficients[used], self.points.shape
        self._rows_made += len(used)
        # A cache repays its cost only where rows come up again, and enough of them fit in it.
        if min(self._capacity, self._rows_made / 4) * width >= _STORING * rows and len(used) <= self._capacity:
            cache = self._cache = self._cache or _Cache(self._capacity, rows)
            slots = self._cached(cache, used)
            blocks = map_blocks(lambda run: loops.combine(cache.values, slots, weights, run.start, run.stop), rows, 64)
            return np.concatenate(blocks)[wanted]
        partners = partners_of(self.points[used])

        def product(run: slice) -> Vector:
            points, total = self.points[wanted[run]], np.zeros(run.stop - run.start)
            for tile in _tiles(len(used)):
                total += weights[tile] @ self._values(partners[tile], points)
            return total

        return np.concatenate(map_blocks(product, len(wanted), len(used), _TILE))

    def _cached(self, cache: "_Cache", rows: Indices) -> Indices:
        slots, missing = cache.admit(rows)
        self._fill(cache.values, slots[missing], rows[missing])
        return slots

    def _fill(self, target: Matrix, places: Indices, rows: Indices) -> None:
        partners = partners_of(self.points[rows])

        def fill(run: slice) -> None:
            for tile in _tiles(len(rows)):
                target[places[tile], run] = self._values(partners[tile], self.points[run])

        map_blocks(fill, len(self.points), len(rows), min(4 * _TILE, len(self.points) // 8 + 1))

    def _values(self, points: Matrix, partners: Matrix) -> Matrix:
        if not self.kernel.radial:
            return self.kernel.values(points, partners)
        values = self.kernel.products(points, partners)
        loops.exponentiate(values.reshape(-1))
        return values


def _tiles(count: int) -> list[slice]:
    """Runs of about equal length, short enough that their kernel values stay in the processor's cache."""
    step = -(-count // max(count // _TILE, 1))
    return [slice(start, start + step) for start in range(0, count, max(step, 1))]


class _Cache:
    """Rows of a kernel matrix."""

    def __init__(self, capacity: int, rows: int) -> None:
        self.values = np.empty((capacity, rows))
        self._slot_of, self._last_used = np.full(rows, -1), np.zeros(capacity, int)

    def lacks(self, rows: Indices) -> int:
        return int(np.count_nonzero(self._slot_of[rows] < 0))

    def admit(self, rows: Indices) -> tuple[Indices, Mask]:
        """Each row's slot, and whether it has yet to be filled. Those least recently used make room."""
        now, missing = self._last_used.max() + 1, self._slot_of[rows] < 0
        self._last_used[self._slot_of[rows[~missing]]] = now
        freed = np.argsort(self._last_used, kind="stable")[: np.count_nonzero(missing)]
        self._slot_of[np.isin(self._slot_of, freed)] = -1
        self._slot_of[rows[missing]], self._last_used[freed] = freed, now
        return self._slot_of[rows], missing
