"""Exact neighbourhoods and their votes, for many values of k from one search.

A screen proposes a few more than k candidates, and their exact distances decide. Where the screen cannot vouch that it
left out no neighbour, because of ties or its own rounding, the query is asked again with more candidates.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, State, Vector
from betahat_plugins.neighbors.screens import make_screen
from betahat_plugins.neighbors.space import Space

# A row within this factor of the k-th distance is a neighbour too.
_TIED = 1 + 1e-9
_GROWTH = 4
# Ties are the likelier reason for a second attempt, and rounding for a third.
_ROUGH_ATTEMPTS = 2
# Up to this much work, ranking every point is quicker than screening. Ranking one costs as much as 40 differences.
_DIRECT_WORK, _RANKING_WORK = 1 << 14, 40
_BLOCK_CANDIDATES = 1 << 16
_BLOCK_COMPARISONS = 1 << 22


class Answers(NamedTuple):
    votes: Matrix  # by k, query and class; a numeric response has its mean as the one class
    radii: Matrix  # by k and query, in the space's unit
    settled: Mask


class Neighbours:
    def __init__(self, state: State) -> None:
        self.space = Space(state)
        self.counts: Vector = state["counts"]
        self._columns: Indices = state["columns"]
        self._response, self._classes = state["response"], state["classes"]
        self._by_distance = state["weighting"] == "distance"
        self._screen = make_screen(self.space)
        self.output = "probability" if self._classes else "mean"

    def predict(self, matrix: Matrix, ks: Vector) -> tuple[Matrix, Matrix]:
        """The `output` and the radius, each with a first axis for `ks`, which ascend."""
        votes, radii, _ = self.search(matrix.take(self._columns, axis=1), ks)
        return votes if self._classes else votes[:, :, 0], radii * self.space.unit

    def search(self, queries: Matrix, ks: Vector) -> Answers:
        """The queries have only the points' columns."""
        if len(queries) * len(self.counts) * (len(self._columns) + _RANKING_WORK) <= _DIRECT_WORK:
            return self._attempt(queries, ks, len(self.counts), False, slice(None))
        count = int(ks[-1]) + self._screen.spare
        answers = self._attempt_in_blocks(queries, ks, count, False)
        for attempt in itertools.count(1):
            if answers.settled.all():
                break
            rows = np.flatnonzero(~answers.settled)
            again = self._attempt_in_blocks(queries[rows], ks, count * _GROWTH**attempt, attempt >= _ROUGH_ATTEMPTS)
            answers.votes[:, rows], answers.radii[:, rows], answers.settled[rows] = again
        return answers

    def _attempt_in_blocks(self, queries: Matrix, ks: Vector, count: int, precise: bool) -> Answers:
        count = count if 2 * count < len(self.counts) else len(self.counts)
        attempt = functools.partial(self._attempt, queries, ks, count, precise)
        # Enough blocks to share among the cores, none of them large. The answers do not depend on the blocks.
        most = min(self._screen.batch, _BLOCK_CANDIDATES // count, _BLOCK_COMPARISONS // (count * len(ks)))
        step = max(min(max(-(-len(queries) // 8), self._screen.batch // 8), most), 1)
        if len(queries) <= step:
            return attempt(slice(None))
        votes, radii, settled = zip(*map_blocks(attempt, len(queries), _BLOCK_CANDIDATES, step), strict=True)
        return Answers(np.concatenate(votes, axis=1), np.concatenate(radii, axis=1), np.concatenate(settled))

    def _attempt(self, queries: Matrix, ks: Vector, count: int, precise: bool, rows: slice) -> Answers:
        queries, covers = queries[rows], None
        if count < len(self.counts):
            points, covers = self._screen.nearest(self.space.query_coordinates(queries), count, precise)
        else:
            points = np.arange(count)[None].repeat(len(queries), axis=0)
        # Complex numbers sort by distance, then by point. So sums have one order, whatever found the candidates.
        pairs = np.empty(points.shape, complex)
        pairs.real, pairs.imag = self.space.distances(queries, points), points
        pairs.sort(axis=1, kind="stable")
        distances, points = pairs.real.copy(), pairs.imag.astype(np.intp)

        counts, each = self.counts[points], np.arange(len(queries))
        radii = distances[each, (counts.cumsum(axis=1) >= ks[:, None, None]).argmax(axis=2)]
        limits = radii * _TIED
        # The first of the neighbourhoods that each candidate is in.
        rings = (distances > limits[:, :, None]).sum(axis=0, dtype=np.int16)
        if self._by_distance:
            counts *= np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
        votes = self._votes(points, counts, rings.astype(np.intp) * len(queries) + each[:, None], len(ks))
        return Answers(votes, radii, covers(limits[-1]) if covers else np.ones(len(queries), bool))

    def _votes(self, points: Indices, weights: Matrix, cells: Indices, models: int) -> Matrix:
        """`cells` numbers each candidate's ring and query. A last ring holds those outside every neighbourhood."""
        shape = models + 1, len(points), max(self._classes, 1)

        def totals(bins: Indices, values: Matrix) -> Matrix:
            by_ring = np.bincount(bins.ravel(), values.ravel(), shape[0] * shape[1] * shape[2])
            return by_ring.reshape(shape)[:-1].cumsum(axis=0, dtype=float)

        response = self._response[points]
        if self._classes:
            votes = totals(cells * self._classes + response, weights)
            return np.asarray(votes / votes.sum(axis=2, keepdims=True))
        return totals(cells, weights * response) / totals(cells, weights)
