"""The compiled loops for tall designs. Only large fits import this module.

BLAS is made for wide matrices, and needs a centred copy to read. These centre a few rows at a time into a panel that
stays in cache, and work on as many of its columns at once as there are registers for.
`columns` is the matrix transposed. A panel has the intercept first, and is padded with columns of zeros.
"""

import numpy as np
from numba import njit

from betahat.plugin import Matrix, Vector

_PANEL_ROWS = 512
_compiled = njit(cache=True, nogil=True, fastmath={"reassoc", "contract"})


@_compiled
def _empty_panel(size: int) -> Matrix:
    # Columns a power of two apart would compete for the same lines of the cache.
    return np.zeros((size, _PANEL_ROWS + 8))


@njit(cache=True, nogil=True, fastmath=False)
def _fill(panel: Matrix, columns: Matrix, centre: Vector, intercept: int, start: int, scale: Vector) -> None:
    for i in range(len(scale) * intercept):
        panel[0, i] = scale[i]
    for j in range(len(centre)):
        source, target, middle = columns[j, start:], panel[intercept + j], centre[j]
        for i in range(len(scale)):
            target[i] = (source[i] - middle) * scale[i]


@_compiled
def gram(columns: Matrix, centre: Vector, intercept: int, start: int, scale: Vector) -> Matrix:
    """The cross-products of the rows from `start`, each times its `scale`. Only the upper triangle is filled."""
    size = len(centre) + intercept
    panel = _empty_panel(size + -size % 3)
    sums = np.zeros((len(panel), len(panel)))
    for first in range(0, len(scale), _PANEL_ROWS):
        scales = scale[first : first + _PANEL_ROWS]
        _fill(panel, columns, centre, intercept, start + first, scales)
        for j in range(0, len(panel), 3):
            a, b, c = panel[j], panel[j + 1], panel[j + 2]
            for k in range(j, len(panel), 3):
                x, y, z = panel[k], panel[k + 1], panel[k + 2]
                ax = ay = az = bx = by = bz = cx = cy = cz = 0.0
                for i in range(len(scales)):
                    ax, ay, az = ax + a[i] * x[i], ay + a[i] * y[i], az + a[i] * z[i]
                    bx, by, bz = bx + b[i] * x[i], by + b[i] * y[i], bz + b[i] * z[i]
                    cx, cy, cz = cx + c[i] * x[i], cy + c[i] * y[i], cz + c[i] * z[i]
                for place, value in enumerate((ax, ay, az, bx, by, bz, cx, cy, cz)):
                    sums[j + place // 3, k + place % 3] += value
    return sums[:size, :size]


@_compiled
def squared_norms(columns: Matrix, centre: Vector, intercept: int, start: int, stop: int, root: Matrix) -> Vector:
    """Of those rows times `root`, an upper triangle that is padded to a multiple of four."""
    panel, turned = _empty_panel(len(root)), _empty_panel(4)
    norms, ones = np.zeros(stop - start), np.ones(_PANEL_ROWS)
    for first in range(0, len(norms), _PANEL_ROWS):
        sums = norms[first : first + _PANEL_ROWS]
        _fill(panel, columns, centre, intercept, start + first, ones[: len(sums)])
        for k in range(0, len(root), 4):
            for j in range(0, k + 1, 4):
                a, b, c, d = _four(root, j, k), _four(root, j + 1, k), _four(root, j + 2, k), _four(root, j + 3, k)
                for i in range(len(sums)):
                    w, x, y, z = panel[j, i], panel[j + 1, i], panel[j + 2, i], panel[j + 3, i]
                    for m in range(4):
                        turned[m, i] = turned[m, i] + w * a[m] + x * b[m] + y * c[m] + z * d[m]
            for i in range(len(sums)):
                sums[i] += turned[0, i] ** 2 + turned[1, i] ** 2 + turned[2, i] ** 2 + turned[3, i] ** 2
                turned[0, i] = turned[1, i] = turned[2, i] = turned[3, i] = 0.0
    return norms


@_compiled
def _four(matrix: Matrix, row: int, first: int) -> tuple[float, float, float, float]:
    """As values, which no later store can change, so that they stay in registers."""
    return matrix[row, first], matrix[row, first + 1], matrix[row, first + 2], matrix[row, first + 3]
