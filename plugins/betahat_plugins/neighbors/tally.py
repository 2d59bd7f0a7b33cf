"""From candidates to neighbourhoods, by their exact distances, and from those to votes."""

import numpy as np

from betahat.plugin import Indices, Matrix, State, Vector
from betahat_plugins.neighbors.space import Points, Space

# A row within this factor of the k-th distance is a neighbour too.
TIED = 1 + 1e-9


class Tally:
    def __init__(self, space: Space, state: State) -> None:
        self.space, self.response, self.by_distance = space, state["response"], state["weighting"] == "distance"
        self.counts: Vector = state["counts"]
        self.classes: int = state["classes"]

    def of(self, queries: Matrix, points: Points, ks: Vector) -> tuple[Matrix, Matrix]:
        """The votes and the radii, from a row of candidates for each query."""
        # Complex numbers sort by distance, then by point. So sums have one order, whatever found the candidates.
        pairs = np.empty(points.shape, complex)
        pairs.real, pairs.imag = self.space.distances(queries, self.space.points, points), points
        pairs.sort(axis=1, kind="stable")
        distances, points = pairs.real.copy(), pairs.imag.astype(np.intp)

        counts, each = self.counts[points], np.arange(len(queries))
        radii = distances[each, (counts.cumsum(axis=1) >= ks[:, None, None]).argmax(axis=2)]
        # The first of the neighbourhoods that each candidate is in.
        rings = (distances > TIED * radii[:, :, None]).sum(axis=0, dtype=np.int16)
        if self.by_distance:
            counts *= np.divide(distances[:, :1], distances, out=np.ones(distances.shape), where=distances > 0)
        return self._votes(points, counts, rings.astype(np.intp) * len(queries) + each[:, None], len(ks)), radii

    def _votes(self, points: Points, weights: Matrix, cells: Indices, models: int) -> Matrix:
        """`cells` numbers each candidate's ring and query. A last ring holds those outside every neighbourhood."""
        shape = models + 1, len(points), max(self.classes, 1)

        def totals(bins: Indices, values: Matrix) -> Matrix:
            by_ring = np.bincount(bins.ravel(), values.ravel(), shape[0] * shape[1] * shape[2])
            return by_ring.reshape(shape)[:-1].cumsum(axis=0, dtype=float)

        response = self.response[points]
        if self.classes:
            votes = totals(cells * self.classes + response, weights)
            return np.asarray(votes / votes.sum(axis=2, keepdims=True))
        return totals(cells, weights * response) / totals(cells, weights)
