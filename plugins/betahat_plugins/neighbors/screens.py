"""Quick, rounded searches, which propose candidates and can vouch that they left out no near point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import spatial

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, Vector
from betahat_plugins.neighbors.least import Scores, least
from betahat_plugins.neighbors.space import Space

# Given a radius for each query, whether every point within it is certainly among the candidates.
Covers = Callable[[Vector], Mask]

_TILE_CELLS = 1 << 18
# In more columns, 32-bit products are too blurred to be worth trying.
_SINGLE_COLUMNS = 1000
# A tree's running distance is rounded at each level. This is far more levels than any tree has.
_TREE_DEPTH = 10_000
# Fewer numbers than this do not repay loading numba.
_COMPILED_CELLS = 1 << 16
_PANEL_POINTS = 256


class Screen(ABC):
    # How many candidates to ask for beyond k, and how many queries to bring at a time.
    spare, batch = 8, 256

    def __init__(self, space: Space) -> None:
        self._space = space

    @abstractmethod
    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        """That many points for each query's coordinates. `precise` asks for the least rounding."""

    def _covers_by_distance(self, queries: Matrix, cutoff: Scores, additions: int) -> Covers:
        """For distances taken between coordinates, in the cutoff's precision, by that many additions."""
        lengths, limits = self._space.lengths(queries), np.finfo(cutoff.dtype)
        rounding, underflow = 2 * float(limits.eps), additions * math.sqrt(limits.tiny)
        # Coordinates are rounded by their size, and a point within r of q is no longer than |q| + r. Sums are rounded
        # by theirs.
        return lambda radius: cutoff > radius + rounding * (2 * lengths + (additions + 8) * radius) + underflow


def make_screen(space: Space) -> Screen:
    """A tree's work doubles with each column, and a scan's with the points."""
    points, columns = space.points.shape
    if columns <= max(5, np.log2(points) - 9) + (1 if space.is_euclidean else 0):
        return _Tree(space)
    if space.is_euclidean:
        return _Products(space)
    return _Differences(space) if space.points.size < _COMPILED_CELLS else _CompiledDifferences(space)


class _Tree(Screen):
    spare, batch = 1, 2048

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._tree = spatial.cKDTree(space.coordinates(space.points), balanced_tree=False)

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        distances, points = map(np.asarray, self._tree.query(queries, count, p=2 if self._space.is_euclidean else 1))
        return points, self._covers_by_distance(queries, distances[:, -1], _TREE_DEPTH)


class _Differences(Screen):
    """Manhattan distances to every point."""

    batch = 128

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        space, (rows, columns) = self._space, queries.shape

        def scores(tile: slice) -> Scores:
            return spatial.distance.cdist(queries, space.coordinates(space.points[tile]), "cityblock")

        points, cutoff = least(scores, rows, len(space.points), count, _TILE_CELLS // max(rows, columns))
        return points, self._covers_by_distance(queries, cutoff, columns)


class _CompiledDifferences(_Differences):
    """The same in 32 bits, unless asked for more, from panels of points that stay in the cache for every query."""

    def __init__(self, space: Space) -> None:
        from betahat_plugins.neighbors.kernels import manhattan

        super().__init__(space)
        self._manhattan, (points, columns) = manhattan, space.points.shape
        self._width = min(points, _PANEL_POINTS)
        self._panels = np.zeros((-(-points // self._width), columns + -columns % 4, self._width), np.float32)
        for panel, start in zip(self._panels, range(0, points, self._width), strict=True):
            coordinates = space.coordinates(space.points[start : start + self._width])
            panel[:columns, : len(coordinates)] = coordinates.T

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        if precise:
            return super().nearest(queries, count, precise)
        (rows, columns), width = queries.shape, self._width
        singles = np.zeros((rows, self._panels.shape[1]), np.float32)
        singles[:, :columns] = queries

        def scores(tile: slice) -> Scores:
            first, skipped = divmod(tile.start, width)
            distances: Scores = self._manhattan(singles, self._panels[first : -(-tile.stop // width)])
            return distances[:, skipped : tile.stop - first * width]

        step = max(_TILE_CELLS // (rows * width), 1) * width
        points, cutoff = least(scores, rows, len(self._space.points), count, step)
        return points, self._covers_by_distance(queries, cutoff, columns)


class _Products(Screen):
    """Scores every point x by |x|² - 2 q·x, which is one matrix product, in 32 bits unless asked for more."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        points, columns = space.points.shape
        self._kept: Scores = np.empty((points, columns + 1), np.float32 if columns <= _SINGLE_COLUMNS else float)
        map_blocks(lambda rows: np.copyto(self._kept[rows], self._extended(rows)), points, columns)

    def _extended(self, rows: slice) -> Matrix:
        coordinates = self._space.coordinates(self._space.points[rows])
        return np.column_stack([coordinates, np.vecdot(coordinates, coordinates)])

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        rows, columns = queries.shape
        afresh = precise and self._kept.dtype != float
        left = np.ones((rows, columns + 1), float if afresh else self._kept.dtype)
        left[:, :-1] = -2 * queries

        def scores(tile: slice) -> Scores:
            return left @ (self._extended(tile) if afresh else self._kept[tile]).T

        step = _TILE_CELLS // (max(rows, columns) if afresh else rows)
        points, cutoff = least(scores, rows, len(self._kept), count, step)
        squares, limits = np.vecdot(queries, queries), np.finfo(left.dtype)

        def covers(radius: Vector) -> Mask:
            # However it is summed, a score is off by under (columns + 8) ε (|q| + |x|)², and by what underflows. The
            # steps in 64 bits add their own ε. A point x within r of q is no longer than |q| + r.
            spans = 2 * np.sqrt(squares) + radius
            error = (columns + 8) * ((float(limits.eps) + EPSILON) * spans**2 + 8 * float(limits.tiny))
            return np.asarray(cutoff + squares > radius**2 + error)

        return points, covers
