"""Searches a k-d tree by every fourth level or so, which scores a tile of boxes as quickly as one of points.

The queries go in the order of their leaves, so that each one's radius is a good guess at the next.
"""

import math

import numpy as np

from betahat.plugin import Matrix
from betahat_plugins.neighbors.compiled.common import Fixed2, Ints1, Ints2, cut, kernel, shortlists
from betahat_plugins.neighbors.compiled.halving import Halving, by_column
from betahat_plugins.neighbors.compiled.tiles import TILE_POINTS, lowest_bit, score_boxes, score_points
from betahat_plugins.neighbors.screens import Covers, Screen
from betahat_plugins.neighbors.space import Space

# A score is the first 32 bits of a sum: infinity's, what doubling adds, and well over what a tie can.
_NO_CUTOFF, _DOUBLING, _SLACK = 0x7FF00000, 1 << 20, 4.0
_BRANCHING = 20


class Tree(Screen):
    spare, batch = 1, 4096

    def __init__(self, space: Space) -> None:
        super().__init__(space)
        self._halving = halving = Halving(space.coordinates(space.points))
        # Each box holds a run of the boxes on the level below, or if it is a leaf, of the points. The root is last.
        levels, size = [halving.largest_within(TILE_POINTS)], TILE_POINTS
        runs, first, self._leaves = [halving.runs[levels[0]]], 0, len(levels[0])
        while size < len(space.points):
            size, below = size * _BRANCHING, levels[-1]
            levels.append(halving.largest_within(size) if size < len(space.points) else np.zeros(1, np.intp))
            runs.append(first + halving.runs[below, 0].searchsorted(halving.runs[levels[-1]]))
            first += len(below)
        self._runs = np.ascontiguousarray(np.concatenate(runs), np.int32)
        self._lows, self._highs = (by_column(halving.boxes[np.concatenate(levels), end]) for end in (0, 1))

    def nearest(self, queries: Matrix, count: int) -> tuple[Ints2, Covers]:
        (rows, columns), squared = queries.shape, self._space.is_euclidean
        # The points within a radius vary by about the root of their number.
        widening = int(_DOUBLING * math.log2(1 + 2.5 / math.sqrt(count)) * (1 + squared) / columns)
        halving, found, cutoffs = self._halving, shortlists(rows, count), np.empty(rows, np.int32)
        tree = halving.columns, halving.points, self._lows, self._highs, self._runs, self._leaves
        work = (np.empty(shape, np.int32) for shape in (found.shape[1], self._runs.shape, TILE_POINTS))
        _search(*tree, queries, halving.order(queries), squared, count, widening, found, cutoffs, *work)
        sums = (cutoffs.astype(np.int64) << 32).view(float)
        return found, self._covers_by_distance(queries, np.sqrt(sums) if squared else sums, columns)


@kernel
def _search(
    columns: Fixed2,
    points: Ints1,
    lows: Fixed2,
    highs: Fixed2,
    runs: Ints2,
    leaves: int,
    queries: Fixed2,
    order: Ints1,
    squared: bool,
    count: int,
    widening: int,
    found: Ints2,
    cutoffs: Ints1,
    scores: Ints1,
    stack: Ints2,
    tile: Ints1,
) -> None:
    """`stack` has the boxes that wait, each with its score. Unsigned indices spare numba's test for negative ones."""
    cutoff = _NO_CUTOFF
    for row in order:
        query, shortlist, size = queries[row], found[row], 0
        for guess in (min(cutoff + widening, _NO_CUTOFF), min(cutoff + 4 * widening, _NO_CUTOFF), _NO_CUTOFF):
            cutoff, size, room, waiting = guess, 0, 2 * count + TILE_POINTS, 1
            stack[0, 0], stack[0, 1] = len(runs) - 1, 0
            while waiting:
                waiting -= 1
                box, bottom = np.uint32(stack[np.uint32(waiting), 0]), waiting
                if stack[np.uint32(waiting), 1] >= cutoff:
                    continue
                start, stop = runs[box, 0], runs[box, 1]
                if box < leaves:
                    bits = score_points(columns, columns, start, stop, query, squared, cutoff, tile)
                    while bits:
                        cell, bits = lowest_bit(bits), bits & (bits - np.uint64(1))
                        scores[np.uint32(size)], shortlist[np.uint32(size)] = (
                            tile[cell],
                            points[np.uint32(start + cell)],
                        )
                        size += 1
                    if size + TILE_POINTS > len(scores) or size >= room:
                        size, cutoff = cut(scores, shortlist, size, count, cutoff, _SLACK, 0.0)
                        room = size + max(size, count)
                    continue
                nearest, least = waiting, cutoff
                while start < stop:
                    bits = score_boxes(lows, highs, start, stop, query, squared, cutoff, tile)
                    while bits:
                        cell, bits = lowest_bit(bits), bits & (bits - np.uint64(1))
                        stack[np.uint32(waiting), 0], stack[np.uint32(waiting), 1] = start + cell, tile[cell]
                        nearest, least = waiting if tile[cell] < least else nearest, min(least, tile[cell])
                        waiting += 1
                    start += TILE_POINTS
                if waiting > bottom:
                    for field in range(2):
                        one, top = (np.uint32(nearest), field), (np.uint32(waiting - 1), field)
                        stack[one], stack[top] = stack[top], stack[one]
            if size >= count:
                break
        size, cutoff = cut(scores, shortlist, size, count, cutoff, _SLACK, 0.0)
        shortlist[size], cutoffs[row] = -1, cutoff
