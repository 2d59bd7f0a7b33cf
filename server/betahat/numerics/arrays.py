"""Names for the kinds of array, and the form in which compiled loops take one."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]
Matrix = NDArray[np.float64]
Mask = NDArray[np.bool_]
Codes = NDArray[np.int32]
Indices = NDArray[np.intp]

EPSILON = float(np.finfo(np.float64).eps)


def read_only(values: NDArray[Any]) -> NDArray[Any]:
    """In C order. A loop is compiled again for each other order, and for an array that can be written."""
    view = np.ascontiguousarray(values).view()
    view.flags.writeable = False
    return view
