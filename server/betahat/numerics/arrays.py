"""Names for the kinds of array."""

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.int32]
Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float64).eps)
