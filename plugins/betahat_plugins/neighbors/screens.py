"""Quick, rounded searches, which propose candidates and can vouch that they left out no near point."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import spatial

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, Vector
from betahat_plugins.neighbors.space import Space

Scores = NDArray[np.floating[Any]]
# Given a radius for each query, whether every point within it is certainly among the candidates.
Covers = Callable[[Vector], Mask]

_TILE_CELLS = 1 << 18
_STAGE_GROWTH = 4
# In more columns, 32-bit products are too blurred to be worth trying.
_SINGLE_COLUMNS = 1000
# Generous allowances: for a tree's running distance, which is rounded at each level, and for squares that underflow.
_TREE_DEPTH, _UNDERFLOW = 10_000, 1e-150


class Screen(ABC):
    # How many candidates to ask for beyond k, and how many queries to bring at a time.
    spare, batch = 8, 256

    def __init__(self, space: Space) -> None:
        self._space = space

    @abstractmethod
    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        """That many points for each query's coordinates. `precise` asks for the least rounding."""

    def _covers_by_distance(self, queries: Matrix, cutoff: Scores) -> Covers:
        """For distances taken between coordinates."""
        lengths, additions = self._space.lengths(queries), queries.shape[1] + _TREE_DEPTH
        # Coordinates are rounded by their size, and a point within r of q is no longer than |q| + r. Sums are rounded
        # by theirs.
        return lambda radius: cutoff > radius + 2 * EPSILON * (2 * lengths + additions * radius) + _UNDERFLOW


def make_screen(space: Space) -> Screen:
    """A tree's work doubles with each column, and a scan's with the points."""
    points, columns = space.points.shape
    if columns <= max(5, np.log2(points) - 9) + (1 if space.is_euclidean else 0):
        return _Tree(space)
    return _Products(space) if space.is_euclidean else _Differences(space)


class _Tree(Screen):
    spare, batch = 1, 2048

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._tree = spatial.cKDTree(space.coordinates(space.points), balanced_tree=False)

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        distances, points = map(np.asarray, self._tree.query(queries, count, p=2 if self._space.is_euclidean else 1))
        return points, self._covers_by_distance(queries, distances[:, -1])


class _Differences(Screen):
    """Manhattan distances to every point."""

    batch = 64

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._coordinates = space.coordinates(space.points)

    def nearest(self, queries: Matrix, count: int, precise: bool) -> tuple[Indices, Covers]:
        def scores(tile: slice) -> Scores:
            return spatial.distance.cdist(queries, self._coordinates[tile], "cityblock")

        points, cutoff = _least(scores, len(queries), len(self._coordinates), count, _TILE_CELLS // len(queries))
        return points, self._covers_by_distance(queries, cutoff)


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
        points, cutoff = _least(scores, rows, len(self._kept), count, step)
        squares, limits = np.vecdot(queries, queries), np.finfo(left.dtype)

        def covers(radius: Vector) -> Mask:
            # However it is summed, a score is off by under (columns + 8) ε (|q| + |x|)², and by what underflows. The
            # steps in 64 bits add their own ε. A point x within r of q is no longer than |q| + r.
            spans = 2 * np.sqrt(squares) + radius
            error = (columns + 8) * ((float(limits.eps) + EPSILON) * spans**2 + 8 * float(limits.tiny))
            return np.asarray(cutoff + squares > radius**2 + error)

        return points, covers


def _least(scores: Callable[[slice], Scores], rows: int, total: int, count: int, step: int) -> tuple[Indices, Scores]:
    """Each row's `count` points of least score, and a cutoff that no other point's score is below.

    The points are in random order, so the best of those seen so far turn away nearly all of the next stage's.
    """
    done = min(max(step, _STAGE_GROWTH * count), total)
    first = scores(slice(done))
    points = first.argpartition(count - 1, axis=1)[:, :count]
    each = np.arange(rows)[:, None]
    best = first[each, points]
    while done < total:
        end, cutoff = min(_STAGE_GROWTH * done, total), best[:, -1:].copy()
        found = []
        for start in range(done, end, step):
            tile = scores(slice(start, min(start + step, end)))
            places = (tile < cutoff).ravel().nonzero()[0]
            owners, within = np.divmod(places, tile.shape[1])
            found.append((owners, start + within, tile.take(places)))
        best, points = _merged(best, points, *map(np.concatenate, zip(*found, strict=True)))
        done = end
    return points, best[:, -1]


def _merged(
    best: Scores, points: Indices, owners: Indices, new_points: Indices, new_scores: Scores
) -> tuple[Scores, Indices]:
    """The best again, with the worst of them last, after each new point has joined the row of its owner."""
    rows, count = best.shape
    order, sizes = owners.astype(np.int16).argsort(kind="stable"), np.bincount(owners, minlength=rows)
    shape = rows, count + sizes.max()
    all_scores, all_points = np.full(shape, np.inf, best.dtype), np.empty(shape, np.intp)
    all_scores[:, :count], all_points[:, :count] = best, points
    filled = np.arange(sizes.max()) < sizes[:, None]
    all_scores[:, count:][filled], all_points[:, count:][filled] = new_scores[order], new_points[order]
    chosen = np.arange(rows)[:, None], all_scores.argpartition(count - 1, axis=1)[:, :count]
    return all_scores[chosen], all_points[chosen]
