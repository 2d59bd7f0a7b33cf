"""What the compiled loops share: how they are declared, and the shortlists that the screens keep.

A shortlist holds every point seen so far whose score, a whole number, is under its cutoff. Lowering that now and then
is far cheaper than keeping a heap.
"""

import math
from collections.abc import Callable
from typing import Annotated, Any, TypeVar, cast

import numba
import numpy as np
from numba import types
from numpy.typing import NDArray

from betahat.plugin import Matrix, Vector

F = TypeVar("F", bound=Callable[..., Any])
_numba: Any = numba
_SCALARS = {int: types.intp, float: types.float64, bool: types.boolean}

Ints1 = Annotated[NDArray[np.int32], types.int32[::1]]
Ints2 = Annotated[NDArray[np.int32], types.int32[:, ::1]]
Ints3 = Annotated[NDArray[np.int32], types.int32[:, :, ::1]]
Floats1 = Annotated[Vector, types.float64[::1]]
Floats2 = Annotated[Matrix, types.float64[:, ::1]]
Floats3 = Annotated[Matrix, types.float64[:, :, ::1]]
# These may be stored arrays, which are read-only.
Fixed1 = Annotated[Vector, types.float64[::1].copy(readonly=True)]
Fixed2 = Annotated[Matrix, types.float64[:, ::1].copy(readonly=True)]


def kernel(function: F) -> F:
    """Compiles it at once, for the types that it declares. It may not allocate, and so counts no references."""
    kinds = [kind for name, kind in function.__annotations__.items() if name != "return"]
    signature = tuple(_SCALARS.get(kind) or kind.__metadata__[0] for kind in kinds)
    options = {"cache": True, "nogil": True, "error_model": "numpy", "forceinline": True, "_nrt": False}
    return cast("F", _numba.njit([signature], **options)(function))


def shortlists(rows: int, count: int) -> Ints2:
    """With room for ties."""
    return np.empty((rows, 4 * count + 128), np.int32)


@kernel
def _under(scores: Ints1, size: int, cutoff: int) -> int:
    total = np.int32(0)
    for i in range(size):
        total = np.int32(total + (scores[i] < np.int32(cutoff)))
    return int(total)


@kernel
def cut(
    scores: Ints1, points: Ints1, size: int, count: int, cutoff: int, slack: float, root_slack: float
) -> tuple[int, int]:
    """Keeps about `count` points, and those within slack + root_slack × √score of them. Returns the size and cutoff.

    If those leave no room, it keeps fewer than `count`.
    """
    least = most = scores[0]
    for i in range(size):
        least, most = min(least, scores[i]), max(most, scores[i])
    low, high, held = int(least), most + 1, size
    while held > count + count // 16 + 2 and high - low > 1:
        middle = (low + high) // 2
        under = _under(scores, size, middle)
        low, high, held = (middle, high, held) if under < count else (low, middle, under)
    cutoff = min(cutoff, high + int(slack + root_slack * math.sqrt(max(high, 0))))
    if 4 * size > 3 * len(scores) and 4 * _under(scores, size, cutoff) > 3 * len(scores):
        cutoff = min(cutoff, low)
    kept = np.uintp(0)
    for i in range(size):
        score = scores[i]
        scores[kept], points[kept] = score, points[i]
        kept += np.uintp(score < cutoff)
    return int(np.intp(kept)), cutoff
