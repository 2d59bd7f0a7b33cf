"""The compiled loop. Importing this module compiles it, so that happens as a version loads and never as it predicts."""

import numpy as np
from numba import njit
from numpy.typing import NDArray

Singles = NDArray[np.float32]


@njit("float32[:, ::1](float32[:, ::1], float32[:, :, ::1])", cache=True, nogil=True)
def manhattan(queries: Singles, panels: Singles) -> Singles:
    """From each query to every point. `panels` goes by panel, column and point, and its columns come in fours."""
    count, columns, width = panels.shape
    distances = np.zeros((len(queries), count * width), np.float32)
    for panel in range(count):
        x = panels[panel]
        for row in range(len(queries)):
            sums = distances[row, panel * width : (panel + 1) * width]
            for j in range(0, columns, 4):
                a, b, c, d = queries[row, j], queries[row, j + 1], queries[row, j + 2], queries[row, j + 3]
                for i in range(width):
                    sums[i] += (abs(x[j, i] - a) + abs(x[j + 1, i] - b)) + (abs(x[j + 2, i] - c) + abs(x[j + 3, i] - d))
    return distances
