"""Pools neighbouring rows into cells. A window that holds many cells can hardly tell them from their rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.plugin import Indices, Mask, Matrix, Vector
from betahat_plugins.smoothers.pooling import Pooled

_LEAST_HALVINGS = 7
# However the rows cluster, a cell then has an eighth of its surroundings at most, and can be left out like a row.
_FURTHER_HALVINGS = 3

# From some boxes' longest sides, in the columns' scales, and their shares of the rows.
TooLarge = Callable[[Vector, Vector], Mask]


class Cells(NamedTuple):
    """Each is a row of `pooled`, with its rows' mean position, mean response and total weight."""

    pooled: Pooled
    gaps: Vector  # to a neighbour, so they are large for lonely cells


class CellTree:
    """The rows in the order of a balanced k-d tree, so that each of its boxes is a run of them."""

    def __init__(self, pooled: Pooled, scales: Vector) -> None:
        self._pooled, self._scales = pooled, scales
        # Tied rows come sorted by their response, which must have no say in their cells.
        self._order = np.argsort(pooled.place + np.random.default_rng(0).random(pooled.n))
        self._columns = pooled.points.T.take(pooled.place, axis=1)
        edges = np.array([0, pooled.n])
        while len(scales) > 1 and len(edges) < pooled.n / 2:
            self._sort_along_longest_sides(edges)
            edges = _halved(edges)
        self._last: tuple[int, Cells] | None = None

    def _sides(self, edges: Indices) -> tuple[Matrix, Matrix]:
        """By column and box: where it begins, and its length."""
        low, high = (end.reduceat(self._columns, edges[:-1], axis=1) for end in (np.minimum, np.maximum))
        return low, high - low

    def _sort_along_longest_sides(self, edges: Indices) -> None:
        boxes, counts = np.arange(len(edges) - 1), np.diff(edges)
        low, sides = self._sides(edges)
        longest = np.argmax(sides / self._scales[:, None], axis=0)
        along = self._columns[longest.repeat(counts), np.arange(edges[-1])] - low[longest, boxes].repeat(counts)
        order = np.argsort(2 * boxes.repeat(counts) + along / np.maximum(sides[longest, boxes], 1e-300).repeat(counts))
        self._order, self._columns = self._order[order], self._columns.take(order, axis=1)

    def cells(self, too_large: TooLarge) -> Cells:
        """They are the rows themselves, where pooling would not halve their number."""
        rows = self._pooled.n
        edges, most = _halved(np.array([0, rows]), _LEAST_HALVINGS), rows >> (_FURTHER_HALVINGS + 1)
        while len(edges) <= most:
            counts, sides = np.diff(edges), (self._sides(edges)[1] / self._scales[:, None]).max(axis=0)
            if not (wanted := too_large(sides, counts / rows) & (counts > 1)).any():
                break
            edges = np.union1d(edges, (edges[:-1] + counts // 2)[wanted])
        size = len(edges) if len(edges) <= most else rows
        if not self._last or self._last[0] != size:
            self._last = size, self._rows() if size == rows else self._pool(_halved(edges, _FURTHER_HALVINGS))
        return self._last[1]

    def _rows(self) -> Cells:
        gaps = np.empty(self._pooled.n)
        gaps[self._order] = self._gaps(self._columns)
        return Cells(self._pooled, gaps)

    def _pool(self, edges: Indices) -> Cells:
        starts, weights = edges[:-1], self._pooled.row_weights[self._order]
        totals, centres = np.add.reduceat(weights, starts), self._columns[:, starts]
        for centre, column in zip(centres, self._columns, strict=True):
            # Measured from one of their own, tied rows stay exactly where they are.
            centre += np.add.reduceat(weights * (column - centre.repeat(np.diff(edges))), starts) / totals
        means = np.add.reduceat(weights * self._pooled.response[self._order], starts) / totals
        pooled = Pooled.of(centres.T, means, totals)
        return Cells(pooled, self._gaps(centres)[pooled.order])

    def _gaps(self, columns: Matrix) -> Vector:
        steps = np.abs(np.diff(columns) / self._scales[:, None]).max(axis=0)
        return np.asarray(np.minimum(np.append(steps, np.inf), np.append(np.inf, steps)))


def _halved(edges: Indices, times: int = 1) -> Indices:
    for _ in range(times):
        both = np.append(np.column_stack([edges[:-1], (edges[:-1] + edges[1:]) // 2]), edges[-1])
        edges = both[np.append(True, both[1:] > both[:-1])]
    return edges
