"""Some points, laid out to give their kernel values with any others."""

import numpy as np

from betahat.numerics.blocks import row_products
from betahat.plugin import Vector
from betahat_plugins.svm.kernel import Kernel, Numbers

# Fewer partners than this do not repay loading numba. With more columns than that, BLAS is as fast.
_LEAST_PARTNERS, _MOST_COLUMNS = 256, 1000


class _ByNumpy:
    def __init__(self, kernel: Kernel, points: Numbers) -> None:
        self._kernel, self._columns = kernel, points.T.copy()
        self._columns[-2:] = points.T[:-3:-1]

    def values(self, points: Numbers) -> Numbers:
        """A row for each point, and a column for each partner."""
        if not self._kernel.by_differences:
            return self._kernel.of_products(row_products(points, self._columns))
        from scipy.spatial.distance import cdist

        return self._kernel.of_products(cdist(points[:, :-2], self._columns[:-2].T, "sqeuclidean") / -2)

    def fill(self, points: Numbers, values: Numbers) -> None:
        values[:] = self.values(points)

    def sums(self, points: Numbers, weights: Numbers) -> Vector:
        """`values(points) @ weights`."""
        return row_products(self.values(points), weights)


class _InTiles:
    """It works in the precision of its points. A version's probes compile it, so no prediction waits for that."""

    def __init__(self, kernel: Kernel, points: Numbers) -> None:
        from betahat_plugins.svm.tiles import PANEL_BYTES, evaluate

        self._count, width = len(points), PANEL_BYTES // points.itemsize
        places = np.arange(self._count + -self._count % width).reshape(-1, width)
        self._panels = _aligned(points.take(places, 0, mode="clip").mT, PANEL_BYTES)
        self._panels[:, -2:] = self._panels[:, :-3:-1]
        self._evaluate, self._form = evaluate, (kernel.radial, kernel.by_differences, kernel.degree)
        self._no_weights, self._no_values = np.empty(0, points.dtype), np.empty((0, 0), points.dtype)

    def values(self, points: Numbers) -> Numbers:
        values = np.empty((len(points), self._count), points.dtype)
        self.fill(points, values)
        return values

    def fill(self, points: Numbers, values: Numbers) -> None:
        self._evaluate(points, self._panels, *self._form, self._no_weights, np.empty(0), values)

    def sums(self, points: Numbers, weights: Numbers) -> Vector:
        totals = np.zeros(len(points))
        self._evaluate(points, self._panels, *self._form, weights, totals, self._no_values)
        return totals


def _aligned(array: Numbers, boundary: int) -> Numbers:
    """A copy. NumPy's own would leave some loads straddling two lines of the cache."""
    room = np.empty(array.nbytes + boundary, np.uint8)
    copy = np.ndarray(array.shape, array.dtype, room, -room.ctypes.data % boundary)
    copy[:] = array
    return copy


def partners_of(kernel: Kernel, points: Numbers, among: int = 0) -> _ByNumpy | _InTiles:
    """`among` is the size of the job that they are part of, if that is larger."""
    compiled = max(len(points), among) >= _LEAST_PARTNERS and points.shape[1] <= _MOST_COLUMNS
    return (_InTiles if compiled else _ByNumpy)(kernel, points)
