"""The kernel matrix of some training rows. It is formed whole only where they are few."""

from collections.abc import Callable
from functools import cached_property
from typing import TypeVar

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.svm import loops
from betahat_plugins.svm.kernel import Kernel, Numbers
from betahat_plugins.svm.partners import partners_of

T = TypeVar("T")
CACHE_BYTES = 256 << 20
# With fewer columns than this, making a kernel value again in single precision is about as quick as a cache.
_CACHED_COLUMNS = 300
# Storing a kernel value costs about as much as making one from this many columns.
_STORING = 24
# Single precision holds the product of two numbers of this size, and a sum of many such.
_SINGLE_RANGE = 1e12


def cache_capacity(rows: int, columns: int) -> int:
    """The rows of the matrix that a cache would hold: none, unless enough to repay it."""
    capacity = min(CACHE_BYTES // (8 * rows), rows)
    return capacity if columns >= _CACHED_COLUMNS and capacity * columns >= _STORING * rows else 0


class Gram:
    """Its values have the precision of its points."""

    def __init__(self, kernel: Kernel, points: Numbers) -> None:
        self.kernel, self.points, self.is_rough = kernel, points, points.dtype == np.float32
        self._capacity = 0 if self.is_rough else cache_capacity(*points.shape)
        self.keeps_every_row = self._capacity == len(points)

    def rough(self, largest_coefficient: float) -> "Gram | None":
        """The same in single precision, unless that would be no quicker, or out of its range."""
        sizes = np.array([largest_coefficient, self.diagonal.max()])
        if self._capacity or self.kernel.by_differences or not np.all(np.abs(np.log(sizes)) < np.log(_SINGLE_RANGE)):
            return None
        return Gram(self.kernel, self.points.astype(np.float32))

    def subset(self, rows: Indices) -> "Gram":
        """Of rows that are few enough for `whole`."""
        part = Gram(self.kernel, self.points[rows])
        if len(rows) > self._capacity:
            return part
        if self.keeps_every_row or self._cache.lacks(rows) * len(self.points) < len(rows) ** 2:
            part.whole = self._cache.square(rows)
        return part

    def hand_over(self, rows: Indices) -> "Gram":
        """A larger subset. This one frees its cache, so that the subset can have one."""
        vars(self).pop("_cache", None)
        return Gram(self.kernel, self.points[rows])

    @cached_property
    def _cache(self) -> "_Cache":
        return _Cache(self.kernel, self.points, self._capacity)

    @cached_property
    def diagonal(self) -> Vector:
        return self.kernel.diagonal(self.points).astype(float, copy=False)

    @cached_property
    def whole(self) -> Numbers:
        count, partners = len(self.points), partners_of(self.kernel, self.points)
        matrix = np.empty((count, count), self.points.dtype)
        _in_blocks(lambda run: partners.fill(self.points[run], matrix[run]), count, count)
        np.fill_diagonal(matrix, self.diagonal)
        return matrix

    def times(self, coefficients: Vector, wanted: Indices) -> Vector:
        """Some entries of Kb, from the rows of K where b is not zero."""
        used = np.flatnonzero(coefficients)
        if not len(used):
            return np.zeros(len(wanted))
        if "whole" in vars(self):
            return np.asarray(self.whole @ coefficients)[wanted]
        weights, rows = coefficients[used].astype(self.points.dtype), len(self.points)
        if len(used) <= self._capacity:
            return self._cache.combination(used, weights)[wanted]
        partners, points = partners_of(self.kernel, self.points[used], rows), self.points
        return np.concatenate(
            _in_blocks(lambda run: partners.sums(points.take(wanted[run], 0), weights), len(wanted), len(used))
        )


def _in_blocks(function: Callable[[slice], T], rows: int, partners: int) -> list[T]:
    """Few and long, since each costs a thread a turn at the interpreter's lock."""
    return map_blocks(function, rows, partners, min(-(-rows // 4), 1024))


class _Cache:
    """Rows of a kernel matrix."""

    def __init__(self, kernel: Kernel, points: Matrix, capacity: int) -> None:
        rows = len(points)
        self._values, self._points, self._partners = np.empty((capacity, rows)), points, partners_of(kernel, points)
        self._slot_of, self._last_used = np.full(rows, -1), np.zeros(capacity, int)

    def lacks(self, rows: Indices) -> int:
        return int(np.count_nonzero(self._slot_of[rows] < 0))

    def combination(self, rows: Indices, weights: Vector) -> Vector:
        values, slots = self._values, self._slots(rows)
        blocks = map_blocks(lambda run: loops.combine(values, slots, weights, run.start, run.stop), values.shape[1], 64)
        return np.concatenate(blocks)

    def square(self, rows: Indices) -> Matrix:
        """Those rows and the same columns."""
        slots = self._slots(rows)
        return np.vstack(map_blocks(lambda run: self._values[slots[run]].take(rows, 1), len(rows), len(self._points)))

    def _slots(self, rows: Indices) -> Indices:
        """Where these rows are held, once those that it lacks have replaced the least recently used."""
        now, missing = self._last_used.max() + 1, self._slot_of[rows] < 0
        self._last_used[self._slot_of[rows[~missing]]] = now
        freed = np.argsort(self._last_used, kind="stable")[: np.count_nonzero(missing)]
        self._slot_of[np.isin(self._slot_of, freed)] = -1
        self._slot_of[rows[missing]], self._last_used[freed] = freed, now
        points = self._points[rows[missing]]

        def fill(run: slice) -> None:
            self._values[freed[run]] = self._partners.values(points[run])

        map_blocks(fill, len(points), len(self._points), 64)
        return self._slot_of[rows]
