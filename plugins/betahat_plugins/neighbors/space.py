"""The training rows as points, and the distances to them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.blocks import long_run, map_blocks, some_rows
from betahat.plugin import Mask, Matrix, State, Vector

Points = NDArray[np.signedinteger[Any]]

_LARGE_POINTS, _LARGE_CELLS = 4096, 1_000_000
_CENTRING_POINTS = 101
_HARMLESS_REPEATS = 16
# A query's coordinates are held within this, so that their squares cannot overflow. That only shortens distances.
_FARTHEST = 1e15
_PAIR_CELLS = 1 << 15


class Space:
    """Distances here are in multiples of `unit`, which brings the points into the cube from -1 to 1."""

    def __init__(self, state: State) -> None:
        self.points: Matrix = state["points"]
        self.is_euclidean: bool = state["metric"] == "euclidean"
        self.unit: float = state["unit"]
        self.factors: Vector = state["factors"] / self.unit
        # The median. An outlier would drag a mean away from the rest, whose coordinates would then lose digits.
        sample = np.sort(self.points[some_rows(len(self.points), _CENTRING_POINTS)], axis=0)
        self._centre: Vector = sample[len(sample) // 2].copy()

    def coordinates(self, rows: Matrix) -> Matrix:
        """Centred and scaled, and so rounded: good only for screening."""
        placed = rows - self._centre
        placed *= self.factors
        return placed

    def query_coordinates(self, queries: Matrix) -> Matrix:
        return np.maximum(np.minimum(self.coordinates(queries), _FARTHEST), -_FARTHEST)

    def lengths(self, vectors: Matrix) -> Matrix:
        """Along the last axis."""
        if self.is_euclidean:
            return np.asarray(np.sqrt(np.einsum("...j,...j->...", vectors, vectors)))
        return np.asarray(np.einsum("...j->...", np.abs(vectors)))

    def distances(self, queries: Matrix, points: Matrix, candidates: Points) -> Matrix:
        """From each query to the `points` in its row of `candidates`. Subtracting comes first, so no digit is lost."""
        found = np.empty(candidates.shape)
        across = max(_PAIR_CELLS // queries.shape[1], 1)
        down = max(across // candidates.shape[1], 1)
        for row in range(0, len(queries), down):
            for column in range(0, candidates.shape[1], across):
                pairs = slice(row, row + down), slice(column, column + across)
                differences = points.take(candidates[pairs], axis=0)
                differences -= queries[pairs[0], None]
                differences *= self.factors
                found[pairs] = self.lengths(differences)
        return found


def is_large(points: Matrix) -> bool:
    """Whether searching them repays loading numba."""
    return len(points) >= _LARGE_POINTS or points.size >= _LARGE_CELLS


def points_state(matrix: Matrix, factors: Vector, response: NDArray[Any], is_class: bool) -> State:
    """Equal rows (of one class) become one point with a count, so that repeats cost a search nothing.

    That takes a copy of the rows, which a large version with few repeats does without.
    """
    direction = factors * np.random.default_rng(0).uniform(1, 2, len(factors))

    def survey(rows: slice) -> tuple[Vector, Vector]:
        shifted = matrix[rows] - matrix[0]
        return np.einsum("ij,j->i", shifted, direction), np.abs(shifted, out=shifted).max(axis=0)

    size, width = matrix.shape
    projections, extents = zip(*map_blocks(survey, size, width, long_run(size, width)), strict=True)
    keys = np.concatenate(projections)
    # The unit is a power of two, so that dividing by it rounds nothing.
    state = {"factors": factors, "unit": 2.0 ** (1 + math.frexp(np.max(extents * factors))[1])}
    if is_large(matrix) and _has_few_repeats(keys):
        return state | {
            "points": matrix if matrix.flags.forc else matrix.copy(),
            "counts": np.ones(size),
            "response": response,
        }
    return state | _distinct(matrix, keys, response, is_class)


def _has_few_repeats(keys: Vector) -> bool:
    counts = np.unique_counts(keys).counts
    return bool(2 * len(counts) > len(keys) and counts.max() <= _HARMLESS_REPEATS)


def _distinct(matrix: Matrix, keys: Vector, response: NDArray[Any], is_class: bool) -> State:
    # Equal rows have equal keys, and so end up side by side. A pair that does not would only cost time.
    order = np.lexsort([response, keys])
    suspects = 1 + np.flatnonzero(np.diff(keys[order]) == 0)

    def differ(part: slice) -> Mask:
        these, before = order[suspects[part]], order[suspects[part] - 1]
        moved = (matrix[these] != matrix[before]).any(axis=1)
        return np.asarray(moved | (response[these] != response[before]) if is_class else moved)

    is_new = np.ones(len(order), bool)
    is_new[suspects] = np.concatenate(map_blocks(differ, len(suspects), matrix.shape[1]))
    starts = np.flatnonzero(is_new)
    counts = np.diff(starts, append=len(order)).astype(float)
    values = response[order[starts]] if is_class else np.add.reduceat(response[order], starts) / counts
    # Any run of shuffled points is a fair sample, which is the screens' best case.
    shuffle = np.random.default_rng(0).permutation(len(starts))
    points = np.ascontiguousarray(matrix[order[starts[shuffle]]])
    return {"points": points, "counts": counts[shuffle], "response": values[shuffle]}
