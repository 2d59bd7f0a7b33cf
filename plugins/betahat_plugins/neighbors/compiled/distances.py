"""What `Space.distances` does, for rows of candidates that may end at a -1."""

import numpy as np

from betahat.plugin import Matrix
from betahat_plugins.neighbors.compiled.common import Fixed1, Fixed2, Floats2, Ints1, Ints2, kernel
from betahat_plugins.neighbors.compiled.tiles import add_in_any_order
from betahat_plugins.neighbors.space import Space


def measure(space: Space, queries: Matrix, candidates: Ints2) -> tuple[Matrix, Ints1]:
    """The distances, and how many each row has."""
    distances, sizes = np.empty(candidates.shape), np.empty(len(candidates), np.int32)
    _count(candidates, sizes)
    # Until it is stored, a version's points may be the training rows themselves, which go by column.
    loop, points = (_by_row, space.points) if space.points.flags.c_contiguous else (_by_column, space.points.T)
    loop(points, space.factors, space.is_euclidean, queries, candidates, sizes, distances)
    return distances, sizes


@kernel
def _count(candidates: Ints2, sizes: Ints1) -> None:
    for row in range(len(candidates)):
        size = 0
        while size < candidates.shape[1] and candidates[row, size] >= 0:
            size += 1
        sizes[row] = size


@kernel
def _by_row(
    points: Fixed2, factors: Fixed1, squared: bool, queries: Fixed2, candidates: Ints2, sizes: Ints1, found: Floats2
) -> None:
    for row in range(len(queries)):
        for i in range(sizes[row]):
            point, total = np.uint32(candidates[row, i]), 0.0
            for column in range(len(factors)):
                gap = (points[point, column] - queries[row, column]) * factors[column]
                total = add_in_any_order(total, gap * gap if squared else abs(gap))
            found[row, i] = np.sqrt(total) if squared else total


@kernel
def _by_column(
    columns: Fixed2, factors: Fixed1, squared: bool, queries: Fixed2, candidates: Ints2, sizes: Ints1, found: Floats2
) -> None:
    for column in range(len(factors)):
        rooted = squared and column == len(factors) - 1
        for row in range(len(queries)):
            value, factor = queries[row, column], factors[column]
            for i in range(sizes[row]):
                gap = (columns[column, np.uint32(candidates[row, i])] - value) * factor
                total = (found[row, i] if column else 0.0) + (gap * gap if squared else abs(gap))
                found[row, i] = np.sqrt(total) if rooted else total
