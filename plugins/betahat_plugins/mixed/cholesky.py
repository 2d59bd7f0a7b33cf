"""The Cholesky factor of I + U'WU, for a sparse U.

The columns that stay sparse come first. Nested groups fill nothing in, so all of theirs do. Crossed groups leave a
corner that is nearly full, and LAPACK takes that.
"""

from collections.abc import Callable, Iterable

import numpy as np
from scipy import linalg, sparse

from betahat.plugin import Indices, Matrix, State, Vector
from betahat_plugins.mixed import kernels

# How many of LAPACK's operations take the time of one in a sparse column, and of calling it at all.
_DENSE_ADVANTAGE = 20
_DENSE_OVERHEAD = 100_000
# A factor with more entries than this is taken to be dense, since counting them would itself take seconds.
_COUNTED_ENTRIES = 200_000_000


class Pattern:
    """Where the factor's entries lie, which depends only on where U's do."""

    def __init__(self, design: sparse.csr_array, reserve: Callable[[int], None]) -> None:
        marks = sparse.csr_array((np.ones(design.nnz, bool), design.indices, design.indptr), design.shape)
        links = (marks.T @ marks).tocsr()
        graph = links.indptr.astype(np.intp), links.indices.astype(np.intp)
        size = design.shape[1]
        counts = np.zeros(size, np.intp)
        kernels.trace_fill(*graph, 0, counts, np.empty(0, np.intp), _COUNTED_ENTRIES)
        sparse_work = np.append(0, np.cumsum(np.square(counts, dtype=float)))
        dense_work = np.where(tails := np.arange(size, -1.0, -1), tails**3 / 3 + _DENSE_OVERHEAD, 0)
        self.head = int(np.argmin(_DENSE_ADVANTAGE * sparse_work + dense_work))
        self.tail = size - self.head

        ends = np.append(0, np.cumsum(counts[: self.head]))
        self.entries = int(ends[-1]) + self.tail**2
        reserve(8 * 6 * self.entries)
        self.starts = np.append(ends[:-1], ends[-1] + (self.tail + 1) * np.arange(self.tail + 1))
        self.rows = np.empty(ends[-1], np.intp)
        kernels.trace_fill(*graph, self.head, self.starts[:-1].copy(), self.rows, size * size)
        self.layout = self.starts, self.rows, self.head

    def corner(self, entries: Vector) -> Matrix:
        """A view of the dense columns."""
        return entries[len(self.rows) :].reshape(self.tail, self.tail).T


class Factor:
    """`log_determinant` is NaN if rounding leaves no factor."""

    def __init__(self, pattern: Pattern, blocks: Iterable[tuple[Indices, Matrix, Vector]]) -> None:
        """Each block has the places of some rows of U, their values there, and their weights."""
        self._pattern = pattern
        self._entries = entries = np.zeros(pattern.entries)
        diagonal = pattern.starts[:-1]
        entries[diagonal] = 1.0
        for block in blocks:
            kernels.add_products(*pattern.layout, entries, *block)
        before = entries[diagonal]
        kernels.eliminate(*pattern.layout, entries)
        failed = pattern.tail and linalg.lapack.dpotrf(pattern.corner(entries), lower=True, overwrite_a=True)[1]
        self.log_determinant = np.nan if failed else 2 * float(np.log(entries[diagonal]).sum())
        # How many rounding errors the determinant's logarithm may be off by.
        self.cancellation = float(np.sum(before / entries[diagonal] ** 2))

    def solve(self, sides: Matrix) -> Matrix:
        pattern, solved = self._pattern, np.array(sides[:, None] if sides.ndim == 1 else sides, order="C")
        kernels.substitute_forward(*pattern.layout, self._entries, solved)
        if pattern.tail:
            corner = pattern.corner(self._entries)
            solved[pattern.head :] = linalg.lapack.dpotrs(corner, solved[pattern.head :], lower=True)[0]
        kernels.substitute_back(*pattern.layout, self._entries, solved)
        return solved.reshape(sides.shape)

    def row_solver(self) -> Callable[[Indices, Matrix], Matrix]:
        """U(I + U'WU)⁻¹ for some rows, at their own places. That needs the inverse only where the factor is filled."""
        pattern, inverse = self._pattern, np.zeros_like(self._entries)
        if pattern.tail:
            pattern.corner(inverse)[:] = pattern.corner(self._entries)
            linalg.lapack.dpotri(pattern.corner(inverse), lower=True, overwrite_c=True)
        kernels.invert_head(*pattern.layout, self._entries, inverse)

        def solved(places: Indices, values: Matrix) -> Matrix:
            products = np.zeros_like(values)
            kernels.multiply_rows(*pattern.layout, inverse, places, values, products)
            return products

        return solved

    def state(self) -> State:
        """What `uncertainty.StoredFactor` reads."""
        pattern = self._pattern
        corner = pattern.corner(self._entries)
        return {
            "starts": pattern.starts[: pattern.head + 1],
            "rows": pattern.rows,
            "entries": self._entries[: len(pattern.rows)],
            "corner_root": linalg.lapack.dtrtri(corner, lower=True)[0].T if pattern.tail else corner,
        }
