"""Quick, rounded searches, which propose candidates and can vouch that they left out no near point."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable

import numpy as np
from scipy import spatial

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Mask, Matrix, Vector
from betahat_plugins.neighbors.least import least
from betahat_plugins.neighbors.space import Points, Space, is_large

# Given a radius for each query, whether every point within it is certainly among the candidates.
Covers = Callable[[Vector], Mask]

_TILE_CELLS = 1 << 18
_TINY = float(np.finfo(float).tiny)
# A tree's running distance is rounded at each level. This is far more levels than any tree has.
_TREE_DEPTH = 10_000


class Screen(ABC):
    # How many candidates to ask for beyond k, and how many queries to bring at a time.
    spare, batch = 8, 256

    def __init__(self, space: Space) -> None:
        self._space = space

    @abstractmethod
    def nearest(self, queries: Matrix, count: int) -> tuple[Points, Covers]:
        """About that many points for each query's coordinates. A compiled screen ends each row with -1."""

    def _covers_by_distance(self, queries: Matrix, cutoff: Vector, additions: int) -> Covers:
        """For distances taken between coordinates, by that many additions."""
        lengths, underflow = self._space.lengths(queries), additions * math.sqrt(_TINY)
        # Coordinates are rounded by their size, and a point within r of q is no longer than |q| + r. Sums are rounded
        # by theirs.
        return lambda radius: cutoff > radius + 2 * EPSILON * (2 * lengths + (additions + 8) * radius) + underflow


class SmallTree(Screen):
    spare, batch = 1, 2048

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._tree = spatial.cKDTree(space.coordinates(space.points), balanced_tree=False)

    def nearest(self, queries: Matrix, count: int) -> tuple[Points, Covers]:
        distances, points = map(np.asarray, self._tree.query(queries, count, p=2 if self._space.is_euclidean else 1))
        return points, self._covers_by_distance(queries, distances[:, -1], _TREE_DEPTH)


class Differences(Screen):
    """Manhattan distances to every point."""

    batch = 128

    def nearest(self, queries: Matrix, count: int) -> tuple[Points, Covers]:
        space, (rows, columns) = self._space, queries.shape

        def scores(tile: slice) -> Matrix:
            return spatial.distance.cdist(queries, space.coordinates(space.points[tile]), "cityblock")

        points, cutoff = least(scores, rows, len(space.points), count, _TILE_CELLS // max(rows, columns))
        return points, self._covers_by_distance(queries, cutoff, columns)


class Products(Screen):
    """Scores every point x by |x|² - 2 q·x, which is one matrix product."""

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        # A large version comes here too seldom to repay the memory.
        self._kept = None if is_large(space.points) else self._extended(slice(None))

    def _extended(self, rows: slice) -> Matrix:
        coordinates = self._space.coordinates(self._space.points[rows])
        return np.column_stack([coordinates, np.vecdot(coordinates, coordinates)])

    def nearest(self, queries: Matrix, count: int) -> tuple[Points, Covers]:
        (rows, columns), kept = queries.shape, self._kept
        left = np.ones((rows, columns + 1))
        left[:, :-1] = -2 * queries

        def scores(tile: slice) -> Matrix:
            return left @ (self._extended(tile) if kept is None else kept[tile]).T

        step = _TILE_CELLS // (max(rows, columns) if kept is None else rows)
        points, cutoff = least(scores, rows, len(self._space.points), count, step)
        squares = np.vecdot(queries, queries)

        def covers(radius: Vector) -> Mask:
            # However it is summed, a score is off by under (columns + 8) ε (|q| + |x|)², and by what underflows. The
            # other steps add their own ε. A point x within r of q is no longer than |q| + r.
            spans = 2 * np.sqrt(squares) + radius
            return np.asarray(cutoff + squares > radius**2 + (columns + 8) * (2 * EPSILON * spans**2 + 8 * _TINY))

        return points, covers
