"""What `Tally` does, a query at a time."""

import numpy as np

from betahat.numerics.quads import prefetch
from betahat.plugin import Matrix, State, Vector
from betahat_plugins.neighbors.compiled.common import Fixed1, Floats1, Floats2, Floats3, Ints1, Ints2, kernel
from betahat_plugins.neighbors.compiled.distances import measure
from betahat_plugins.neighbors.space import Points, Space
from betahat_plugins.neighbors.tally import TIED, Tally


class CompiledTally(Tally):
    def __init__(self, space: Space, state: State) -> None:
        super().__init__(space, state)
        self._values = np.asarray(self.response, float)
        # An imported version may hold anything, and the loops check no index.
        rows, columns = space.points.shape
        shapes = self.counts.shape, self._values.shape, space.factors.shape, state["columns"].shape
        known = not self.classes or 0 <= self._values.min() <= self._values.max() < self.classes
        if shapes != ((rows,), (rows,), (columns,), (columns,)) or not known:
            raise ValueError("the arrays of the state do not agree")

    def of(self, queries: Matrix, points: Points, ks: Vector) -> tuple[Matrix, Matrix]:
        points, (rows, width), classes = np.ascontiguousarray(points, np.int32), points.shape, max(self.classes, 1)
        distances, sizes = measure(self.space, queries, points)
        votes, radii = np.empty((len(ks), rows, classes)), np.empty((len(ks), rows))
        voters = self.counts, self._values, self.classes > 0, self.by_distance
        work = np.empty(width), np.empty((3, width), np.int32), np.empty(classes)
        _tally(points, distances, sizes, len(self.space.factors), *voters, ks, votes, radii, *work)
        return votes, radii


@kernel
def _sort(distances: Floats1, points: Ints1, columns: int, ranked: Floats1, work: Ints2) -> None:
    """By distance and then by point, into `ranked` and the first row of `work`.

    Buckets of equal volume hold about one point each. Shell's sort finishes, with gaps as wide as the fullest needs.
    """
    size, farthest, order, buckets, ends = len(points), 0.0, work[0], work[1], work[2]
    for i in range(size):
        farthest, ends[i] = distances[i] if distances[i] > farthest else farthest, 0
    for i in range(size):
        share = distances[i] / farthest
        share *= share if columns >= 2 else 1.0
        share *= share if columns >= 4 else 1.0
        share *= (share * share) * share if columns >= 16 else 1.0
        buckets[i] = share * (size - 1) if 0 <= share < 1 else size - 1
    for i in range(size):
        ends[np.uint32(buckets[i])] += 1
    total = fullest = 0
    for i in range(size):
        fullest, ends[i], total = max(fullest, ends[i]), total, total + ends[i]
    for i in range(size):
        bucket = np.uint32(buckets[i])
        place = np.uint32(ends[bucket])
        ranked[place], order[place], ends[bucket] = distances[i], points[i], place + 1
    gap = 1
    while 9 * gap < fullest:
        gap = 3 * gap + 1
    while gap:
        for i in range(gap, size):
            distance, point, j = ranked[i], order[i], i - gap
            while j >= 0 and ranked[j] >= distance and (ranked[j] > distance or order[j] > point):
                ranked[j + gap], order[j + gap] = ranked[j], order[j]
                j -= gap
            ranked[j + gap], order[j + gap] = distance, point
        gap //= 3


@kernel
def _tally(
    candidates: Ints2,
    distances: Floats2,
    sizes: Ints1,
    columns: int,
    counts: Fixed1,
    response: Fixed1,
    is_class: bool,
    by_distance: bool,
    ks: Fixed1,
    votes: Floats3,
    radii: Floats2,
    ranked: Floats1,
    work: Ints2,
    sums: Floats1,
) -> None:
    """If the candidates hold fewer than k rows, the radius is infinite."""
    order = work[0]
    for row in range(len(candidates)):
        size = sizes[row]
        for i in range(size):
            prefetch(counts, candidates[row, i])
            prefetch(response, candidates[row, i])
        _sort(distances[row], candidates[row, :size], columns, ranked, work)
        for code in range(len(sums)):
            sums[code] = 0.0
        reached, taken, held, total, radius = 0, 0, 0.0, 0.0, 0.0
        for model in range(len(ks)):
            # A row that an earlier k took in by a tie may be this one's k-th, so the two go at their own pace.
            while reached < size and held < ks[model]:
                held, radius, reached = held + counts[np.uint32(order[reached])], ranked[reached], reached + 1
            radii[model, row] = radius if held >= ks[model] else np.inf
            while taken < size and ranked[taken] <= radius * TIED:
                point = np.uint32(order[taken])
                weight = counts[point] * (ranked[0] / ranked[taken] if by_distance and ranked[taken] > 0 else 1.0)
                if is_class:
                    sums[np.uint32(response[point])] += weight
                else:
                    sums[0] += weight * response[point]
                total, taken = total + weight, taken + 1
            for code in range(len(sums)):
                votes[model, row, code] = sums[code] / total
