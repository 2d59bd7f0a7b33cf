"""Builds a k-d tree: each box is halved across its longest side, until it has only a tile of points."""

import numpy as np

from betahat.plugin import Indices, Matrix
from betahat_plugins.neighbors.compiled.common import Fixed1, Fixed2, Floats2, Floats3, Ints1, Ints2, kernel
from betahat_plugins.neighbors.compiled.tiles import TILE_POINTS

# A node's fields: its run of points, and unless it is a leaf, the first of its two children and the column split.
_START, _STOP, _CHILD, _COLUMN = range(4)


class Halving:
    def __init__(self, coordinates: Matrix) -> None:
        count, width = coordinates.shape
        # The points in the tree's order, and their coordinates as `tiles` reads them.
        self.points, self.columns = np.arange(count, dtype=np.int32), by_column(coordinates)
        nodes, boxes = np.array([[0, count, 0, 0]], np.int32), np.empty((1, 2, width))
        done, made, moves = 0, 1, np.empty((2, count), np.int32)
        while done < made:
            if (most := made + 2 * (made - done)) > len(nodes):
                nodes, boxes = np.resize(nodes, (2 * most, 4)), np.resize(boxes, (2 * most, 2, width))
            done, made = made, _split_level(self.columns, self.points, nodes, boxes, done, made, moves)
        self._nodes, self.boxes = nodes[:made].copy(), boxes[:made].copy()
        self.runs = self._nodes[:, [_START, _STOP]]

    def largest_within(self, size: int) -> Indices:
        """The largest nodes that have at most so many points, in the points' order."""
        large = self.runs[:, 1] - self.runs[:, 0] > size
        children = np.add.outer(self._nodes[large, _CHILD], [0, 1]).ravel()
        found = children[~large[children]]
        return np.asarray(found[self.runs[found, 0].argsort()])

    def order(self, queries: Matrix) -> Ints1:
        """One that puts near queries side by side."""
        places = np.zeros(len(queries), np.int32)
        _descend(self._nodes, self.boxes, queries, len(self._nodes).bit_length() + 2, places)
        return np.asarray(self._nodes[places, _START].argsort(), np.int32)


def by_column(rows: Matrix) -> Matrix:
    """Padded, since a tile is always read at its full width."""
    columns = np.zeros((rows.shape[1], len(rows) + TILE_POINTS))
    columns[:, : len(rows)] = rows.T
    return columns


@kernel
def _extremes(values: Fixed1) -> tuple[float, float]:
    low = high = values[0]
    for i in range(len(values)):
        low, high = values[i] if values[i] < low else low, values[i] if values[i] > high else high
    return low, high


@kernel
def _split_level(
    columns: Floats2, points: Ints1, nodes: Ints2, boxes: Floats3, done: int, made: int, moves: Ints2
) -> int:
    """Gives those nodes their boxes, and halves each box that is too full across its longest side. Returns `made`."""
    for node in range(done, made):
        start, stop, widest, width = nodes[node, _START], nodes[node, _STOP], 0, 0.0
        for column in range(len(columns)):
            low, high = _extremes(columns[column, start:stop])
            boxes[node, 0, column], boxes[node, 1, column] = low, high
            if high - low > width:
                widest, width = column, high - low
        nodes[node, _CHILD] = nodes[node, _COLUMN] = 0
        if stop - start <= TILE_POINTS:
            continue
        values, middle, left = columns[widest, start:stop], boxes[node, 0, widest] + width / 2, 0
        for i in range(len(values)):
            left += values[i] <= middle
        # Noting the misplaced points first, and then swapping them, takes no branch that is hard to foresee.
        wrong = 0
        for i in range(left):
            moves[0, wrong] = start + i
            wrong += not values[i] <= middle
        wrong = 0
        for i in range(left, len(values)):
            moves[1, wrong] = start + i
            wrong += values[i] <= middle
        for i in range(wrong):
            one, other = np.uint32(moves[0, i]), np.uint32(moves[1, i])
            points[one], points[other] = points[other], points[one]
            for column in range(len(columns)):
                columns[column, one], columns[column, other] = columns[column, other], columns[column, one]
        border = start + (left if 0 < left < len(values) else len(values) // 2)
        nodes[node, _CHILD], nodes[node, _COLUMN] = made, widest
        nodes[made, _START], nodes[made, _STOP] = start, border
        nodes[made + 1, _START], nodes[made + 1, _STOP] = border, stop
        made += 2
    return made


@kernel
def _descend(nodes: Ints2, boxes: Floats3, queries: Fixed2, levels: int, places: Ints1) -> None:
    """All the queries go down together, since each step of one must wait for its last."""
    for _ in range(levels):
        for row in range(len(queries)):
            node = np.uint32(places[row])
            child, column = np.uint32(nodes[node, _CHILD]), np.uint32(nodes[node, _COLUMN])
            places[row] = child + (queries[row, column] > boxes[child, 1, column]) if child else node
