"""How uncertain the effects of known groups are. It runs in the server, so nothing here is compiled."""

import numpy as np
from scipy import sparse

from betahat.plugin import Indices, Matrix, State, Vector

_BLOCK_CELLS = 1 << 20


class StoredFactor:
    """The Cholesky factor L of the precision of u: its sparse columns, and the inverse of its dense corner."""

    def __init__(self, state: State) -> None:
        self._starts, self._rows, self._entries = state["starts"], state["rows"], state["entries"]
        self._corner_root = np.ascontiguousarray(state["corner_root"])
        self._head = len(self._starts) - 1
        self._size = self._head + len(self._corner_root)
        longest = int(np.diff(self._starts).max(initial=1))
        self._step = max(_BLOCK_CELLS // (longest + len(self._corner_root)), 1)

    def variances(self, places: Indices, values: Matrix) -> Vector:
        """‖L⁻¹v‖² for each row, where v has its `values` at its `places`."""
        blocks = (slice(start, start + self._step) for start in range(0, len(places), self._step))
        return np.concatenate([np.empty(0), *(self._substitute(places[rows], values[rows]) for rows in blocks)])

    def _substitute(self, places: Indices, values: Matrix) -> Vector:
        """Forward substitution that touches only the entries it reaches. Each pass settles every row's first one."""
        count, totals = len(places), np.zeros(len(places))
        keys, pending = (places + self._size * np.arange(count)[:, None]).ravel(), values.ravel()
        while len(keys):
            keys, merged = np.unique(keys, return_inverse=True)
            pending = np.asarray(np.bincount(merged, pending), float)
            owners, columns = np.divmod(keys, self._size)
            ready = columns < self._head
            ready[1:] &= owners[1:] != owners[:-1]
            if not ready.any():
                shape = count, len(self._corner_root)
                turned = sparse.csr_array((pending, (owners, columns - self._head)), shape) @ self._corner_root
                return np.asarray(totals + np.vecdot(turned, turned))
            owners, columns = owners[ready], columns[ready]
            starts = self._starts[columns]
            solved = pending[ready] / self._entries[starts]
            totals[owners] += solved * solved
            lengths = self._starts[columns + 1] - starts - 1
            below = np.arange(lengths.sum()) + (starts + 1 + lengths - lengths.cumsum()).repeat(lengths)
            keys = np.concatenate([keys[~ready], (owners * self._size).repeat(lengths) + self._rows[below]])
            pending = np.concatenate([pending[~ready], -solved.repeat(lengths) * self._entries[below]])
        return totals
