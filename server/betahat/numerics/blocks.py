"""Works through large arrays in cache-sized blocks, on all cores.

Fit workers hold BLAS to one thread and get their parallelism here. The blocks depend only on the array's shape,
so a sum is rounded the same way on any number of cores.
"""

import contextvars
import functools
import operator
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np

from betahat.numerics.arrays import Indices, Matrix

T = TypeVar("T")
U = TypeVar("U")

# Up to this many rows, `row_products` gives a row the same bits as it gets alone.
EXACT_BATCH_ROWS = 32
_BLOCK_CELLS = 1 << 16
_STRIPES = 8


def row_products(matrix: Matrix, weights: Matrix) -> Matrix:
    """`matrix @ weights`, for predictions. BLAS would round each row according to the size of its batch."""
    if not 1 < len(matrix) <= EXACT_BATCH_ROWS:
        product: Matrix = matrix.dot(weights)
    else:
        product = (np.vecdot if weights.ndim == 1 else np.vecmat)(np.ascontiguousarray(matrix), weights)
    return product


def keep_freed_memory() -> None:
    """Call it once in a process. Otherwise each large temporary array costs more in page faults than in arithmetic.

    glibc hands large blocks straight back to the kernel, until it has seen a larger one freed.
    """
    np.empty(30 << 20, np.uint8)


def some_rows(rows: int, wanted: int) -> slice | Indices:
    """A repeatable sample, in order. Every k-th row would be blind to data that alternates, as visits do."""
    if rows <= wanted:
        return slice(None)
    return ((np.arange(wanted) + np.random.default_rng(0).random(wanted)) * (rows / wanted)).astype(np.intp)


def gather_rows(matrix: Matrix, rows: slice | Indices, columns: slice | Indices = slice(None)) -> Matrix:
    """A copy in Fortran order, on all cores: the first look at a mapped table, however brief, pays for its pages."""
    if isinstance(rows, slice) or matrix.strides[0] != matrix.itemsize:
        return np.array(matrix[rows][:, columns], order="F")
    taken = np.empty((len(np.arange(matrix.shape[1])[columns]), len(rows)))

    def gather(run: slice) -> None:
        source = matrix.T[columns][run] if isinstance(columns, slice) else matrix.T[columns[run]]
        source.take(rows, axis=1, out=taken[run], mode="clip")  # the default mode fills a buffer first

    map_blocks(gather, len(taken), max(len(matrix) // 16, len(rows)))
    return taken.T


def long_run(rows: int, width: int) -> int:
    """An `at_least` for blocks that are centred or scaled: NumPy does that at half speed on under 4,096 rows."""
    return max(512, min(4096, rows // _STRIPES, 16 * _BLOCK_CELLS // max(width, 1)))


def even_run(rows: int) -> int:
    """An `at_least` for a compiled loop that copies nothing. A longer one would keep a prediction from its core."""
    return min(-(-rows // _STRIPES), 4096)


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@functools.cache
def _pool() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(min(cores(), _STRIPES), "blocks")


def _over_stripes(
    function: Callable[[slice], T], gather: Callable[[Iterator[T]], U], rows: int, width: int, at_least: int
) -> list[U]:
    def results(blocks: list[slice]) -> Iterator[T]:
        for block in blocks:
            yield function(block)
            os.sched_yield()  # to any prediction that is waiting for this core

    step = max(_BLOCK_CELLS // max(width, 1), at_least)
    blocks = [slice(start, min(start + step, rows)) for start in range(0, max(rows, 1), step)]
    # A block that waited for other blocks could wait for ever, since they share the threads.
    if len(blocks) < 4 or threading.current_thread().name.startswith("blocks"):
        return [gather(map(function, blocks))]
    size = -(-len(blocks) // _STRIPES)
    # The context carries NumPy's error state.
    futures = [
        _pool().submit(contextvars.copy_context().run, gather, results(blocks[start : start + size]))
        for start in range(0, len(blocks), size)
    ]
    return [future.result() for future in futures]


def map_blocks(function: Callable[[slice], T], rows: int, width: int, at_least: int = 1) -> list[T]:
    """The function's result for each run of rows, in order. `width` is the numbers that it touches in a row."""
    stripes: list[list[T]] = _over_stripes(function, list, rows, width, at_least)
    return [result for stripe in stripes for result in stripe]


def sum_blocks(function: Callable[[slice], Matrix], rows: int, width: int, at_least: int = 1) -> Matrix:
    """The sum of those results, which must be new arrays, holding only a few of them at a time."""

    def total(results: Iterable[Matrix]) -> Matrix:
        return functools.reduce(operator.iadd, results)

    return total(_over_stripes(function, total, rows, width, at_least))
