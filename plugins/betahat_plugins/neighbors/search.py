"""Exact neighbourhoods and their votes, for many values of k from one search.

A screen proposes a little over k candidates, and their exact distances decide. Where the screen cannot vouch that it
left out no neighbour, because of ties or its own rounding, the query is asked again with more candidates.
"""

import functools
import itertools
from typing import NamedTuple

import numpy as np

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, State, Vector
from betahat_plugins.neighbors.screens import Differences, Products, Screen, SmallTree
from betahat_plugins.neighbors.space import Space, is_large
from betahat_plugins.neighbors.tally import TIED, Tally

_GROWTH = 4
# Ties are the likelier reason for a second attempt, and rounding for a third.
_ROUGH_ATTEMPTS = 2
# Up to this much work, ranking every point is quicker than screening. Ranking one costs as much as 40 differences.
_DIRECT_WORK, _RANKING_WORK = 1 << 14, 40
_BLOCK_CANDIDATES = 1 << 16
_BLOCK_COMPARISONS = 1 << 22
_BLOCK_COORDINATES = 1 << 18


class Answers(NamedTuple):
    votes: Matrix  # by k, query and class; a numeric response has its mean as the one class
    radii: Matrix  # by k and query, in the space's unit
    settled: Mask


class Neighbours:
    def __init__(self, state: State) -> None:
        self.space = Space(state)
        self.counts: Vector = state["counts"]
        self._columns: Indices = state["columns"]
        self._classes: int = state["classes"]
        self._screen, self._precise, self._tally = _searchers(self.space, state)
        self.output = "probability" if self._classes else "mean"

    def predict(self, matrix: Matrix, ks: Vector) -> tuple[Matrix, Matrix]:
        """The `output` and the radius, each with a first axis for `ks`, which ascend."""
        uses_all = len(self._columns) == matrix.shape[1]
        votes, radii, _ = self.search(matrix if uses_all else matrix.take(self._columns, axis=1), ks)
        return votes if self._classes else votes[:, :, 0], radii * self.space.unit

    def search(self, queries: Matrix, ks: Vector) -> Answers:
        """The queries have only the points' columns."""
        if len(queries) * len(self.counts) * (len(self._columns) + _RANKING_WORK) <= _DIRECT_WORK:
            return self._attempt(queries, ks, len(self.counts), self._screen, slice(None))
        count = int(ks[-1]) + self._screen.spare
        answers = self._attempt_in_blocks(queries, ks, count, self._screen)
        for attempt in itertools.count(1):
            if answers.settled.all():
                break
            rows = np.flatnonzero(~answers.settled)
            screen = self._screen if attempt < _ROUGH_ATTEMPTS else self._precise
            again = self._attempt_in_blocks(queries[rows], ks, count * _GROWTH**attempt, screen)
            answers.votes[:, rows], answers.radii[:, rows], answers.settled[rows] = again
        return answers

    def _attempt_in_blocks(self, queries: Matrix, ks: Vector, count: int, screen: Screen) -> Answers:
        count = count if 2 * count < len(self.counts) else len(self.counts)
        attempt = functools.partial(self._attempt, queries, ks, count, screen)
        # Enough blocks to share among the cores, none of them large. The answers do not depend on the blocks.
        most = min(screen.batch, _BLOCK_CANDIDATES // count, _BLOCK_COMPARISONS // (count * len(ks)))
        most = min(most, _BLOCK_COORDINATES // len(self._columns))
        step = max(min(max(-(-len(queries) // 8), screen.batch // 8), most), 1)
        if len(queries) <= step:
            return attempt(slice(None))
        votes, radii, settled = zip(*map_blocks(attempt, len(queries), _BLOCK_CANDIDATES, step), strict=True)
        return Answers(np.concatenate(votes, axis=1), np.concatenate(radii, axis=1), np.concatenate(settled))

    def _attempt(self, queries: Matrix, ks: Vector, count: int, screen: Screen, rows: slice) -> Answers:
        queries, covers = np.ascontiguousarray(queries[rows]), None
        if count < len(self.counts):
            points, covers = screen.nearest(self.space.query_coordinates(queries), count)
        else:
            points = np.arange(count)[None].repeat(len(queries), axis=0)
        votes, radii = self._tally.of(queries, points, ks)
        return Answers(votes, radii, covers(TIED * radii[-1]) if covers else np.ones(len(queries), bool))


def _searchers(space: Space, state: State) -> tuple[Screen, Screen, Tally]:
    """A screen, the one with the least rounding, and a tally."""
    points, columns = space.points.shape
    # A tree's work doubles with each column, and a scan's with the points.
    suits_tree = columns <= max(6, np.log2(points) / 2) - (0 if space.is_euclidean else 1)
    plain = Products(space) if space.is_euclidean else Differences(space)
    if not is_large(space.points):
        screen: Screen = SmallTree(space) if suits_tree else plain
        return screen, screen, Tally(space, state)
    from betahat_plugins.neighbors.compiled.tally import CompiledTally

    tally = CompiledTally(space, state)
    if suits_tree:
        from betahat_plugins.neighbors.compiled.tree import Tree

        screen = Tree(space)
        return screen, screen, tally
    from betahat_plugins.neighbors.compiled.scan import Scan

    return Scan(space), plain, tally
