"""A scan of every point in 16-bit whole numbers, which is twice as quick as in single precision, and half the size.

Half a distance's sum is the two points' levels less a sum over their columns: |x|²/2 + |q|²/2 - Σxq, or with
`manhattan`, Σx/2 + Σq/2 - Σmin(x, q).
"""

import math

import numpy as np

from betahat.numerics.blocks import map_blocks, some_rows
from betahat.plugin import Matrix
from betahat_plugins.neighbors.compiled.common import Ints1, Ints2, Ints3, cut, kernel, shortlists
from betahat_plugins.neighbors.compiled.tiles import PANEL_POINTS, PANEL_QUERIES, lowest_bit, score_panel
from betahat_plugins.neighbors.screens import Covers, Screen
from betahat_plugins.neighbors.space import Space

# Twice its square fits in 32 bits.
_LONGEST = 30_000
_NO_CUTOFF = np.iinfo(np.int32).max
_SAMPLED_POINTS = 500


class Scan(Screen):
    spare = 1

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        points, columns = space.points.shape
        self._pairs = -(-columns // 2)
        self._bound = _LONGEST if space.is_euclidean else min(_LONGEST, _NO_CUTOFF // (2 * columns))
        sample = space.coordinates(space.points[some_rows(points, min(_SAMPLED_POINTS, points // 8 + 1))])
        extents = space.lengths(sample) if space.is_euclidean else np.abs(sample).max(axis=1)
        # The whole numbers reach well beyond nearly all points, and the farther the more those vary.
        middle, high = np.quantile(extents, [0.5, 0.99]).tolist()
        self._scale: float = self._bound / max(2 * high + 8 * (high - middle), 1e-150)
        # Rounding moves each of two points by up to a half in each column. The last 1 is for far smaller errors.
        self._error = (math.sqrt(columns) if space.is_euclidean else columns) + 1.0

        # The panels are shuffled, so the best of those seen so far turn away nearly all the rest.
        places = np.random.default_rng(0).permutation(-(-points // PANEL_POINTS))
        self._firsts = PANEL_POINTS * places.argsort().astype(np.int32)
        self._panels = np.empty((len(places), self._pairs, PANEL_POINTS), np.int32)
        self._levels = np.empty((len(places), PANEL_POINTS), np.int32)

        def fill(run: slice) -> None:
            coordinates = space.coordinates(space.points[run.start * PANEL_POINTS : run.stop * PANEL_POINTS])
            self._panels[places[run]], self._levels[places[run]] = self._packed(coordinates, PANEL_POINTS)

        map_blocks(fill, len(places), PANEL_POINTS * columns)

    def _packed(self, coordinates: Matrix, width: int) -> tuple[Ints3, Ints2]:
        """Panels of that many points, and their levels. Pulling points into a ball or a box only shortens distances."""
        rows, columns = coordinates.shape
        if self._space.is_euclidean:
            reach = np.maximum(self._space.lengths(coordinates), self._bound / self._scale)
            whole = coordinates * (self._bound / reach)[:, None]
        else:
            whole = np.clip(coordinates * self._scale, -self._bound, self._bound)
        np.rint(whole, out=whole)
        shorts, levels = np.zeros((rows + -rows % width, 2 * self._pairs), np.int16), np.zeros(rows + -rows % width)
        shorts[:rows, :columns] = whole
        levels[:rows] = np.einsum("ij,ij->i", whole, whole) if self._space.is_euclidean else whole.sum(axis=1)
        panels = shorts.view(np.int32).reshape(-1, width, self._pairs).mT
        return np.ascontiguousarray(panels), np.ceil(levels / 2).astype(np.int32).reshape(-1, width)

    def nearest(self, queries: Matrix, count: int) -> tuple[Ints2, Covers]:
        rows, squared, error = len(queries), self._space.is_euclidean, self._error
        packed, levels = self._packed(queries, PANEL_QUERIES)
        cutoffs, sizes, rooms = np.zeros((3, *levels.shape), np.int32)
        cutoffs.ravel()[:rows], rooms[:] = _NO_CUTOFF, 2 * min(count, PANEL_POINTS)
        # A neighbour may seem farther than the k-th point by twice the error.
        slacks = (2 * error**2 + 2, math.sqrt(8) * error) if squared else (error + 2, 0.0)
        points, tile = shortlists(rows, count), np.empty(PANEL_QUERIES * PANEL_POINTS, np.int32)
        lists = np.empty_like(points), points, cutoffs, sizes, rooms
        total = len(self._space.points)
        _scan(self._panels, self._levels, self._firsts, total, packed, levels, squared, count, *slacks, *lists, tile)
        # The levels are rounded up, which can add 1 to a score.
        sums = 2.0 * np.maximum(cutoffs.ravel()[:rows] - 1, 0)
        horizon = ((np.sqrt(sums) if squared else sums) - error) / self._scale
        return points, lambda radius: radius < horizon


@kernel
def _scan(
    panels: Ints3,
    levels: Ints2,
    firsts: Ints1,
    total: int,
    queries: Ints3,
    own_levels: Ints2,
    squared: bool,
    count: int,
    slack: float,
    root_slack: float,
    scores: Ints2,
    points: Ints2,
    cutoffs: Ints2,
    sizes: Ints2,
    rooms: Ints2,
    tile: Ints1,
) -> None:
    """A shortlist is cut when its size reaches its room."""
    for panel in range(len(panels)):
        # It is very unlikely that more of the nearest are among the panels so far. If they are, it only costs a retry.
        expected = count * (panel + 1) / len(panels)
        wanted = min(count, PANEL_POINTS + int(expected + 2 * math.sqrt(expected)))
        for group in range(len(queries)):
            bits = score_panel(
                panels[panel], levels[panel], queries[group], own_levels[group], squared, cutoffs[group], tile
            )
            while bits:
                cell, bits = lowest_bit(bits), bits & (bits - np.uint64(1))
                at, point = (group, cell // PANEL_POINTS), firsts[panel] + cell % PANEL_POINTS
                row, size = group * PANEL_QUERIES + at[1], sizes[at]
                scores[row, size], points[row, size] = tile[cell], point
                sizes[at] += point < total
                if sizes[at] >= rooms[at]:
                    sizes[at], cutoffs[at] = cut(
                        scores[row], points[row], sizes[at], wanted, cutoffs[at], slack, root_slack
                    )
                    rooms[at] = min(sizes[at] + max(sizes[at], wanted), points.shape[1])
    for row in range(len(points)):
        at = row // PANEL_QUERIES, row % PANEL_QUERIES
        size, cutoffs[at] = cut(scores[row], points[row], sizes[at], count, cutoffs[at], slack, root_slack)
        points[row, size] = -1
