"""The coordinates in which the effects' covariances are searched.

Each term's covariance is sinh(T)², for any symmetric T. So there is no boundary: a variance of zero, or a correlation
of one, is a smooth minimum. Large variances are on a logarithmic scale, and no column comes first, as one does in a
Cholesky factor, where a zero can trap the search. T is scaled so that a standard error is about 1.
"""

import functools
from collections.abc import Callable, Sequence

import numpy as np

from betahat.plugin import Indices, Matrix, Vector
from betahat_plugins.mixed.effects import RandomTerm


@functools.cache
def _triangle(width: int) -> tuple[tuple[Indices, ...], Vector]:
    rows, columns = np.tril_indices(width)
    return (rows, columns), np.where(rows == columns, 1.0, np.sqrt(2))


def count(terms: Sequence[RandomTerm]) -> int:
    return sum(term.width * (term.width + 1) // 2 for term in terms)


def independent(terms: Sequence[RandomTerm], spreads: Vector) -> Vector:
    """The coordinates at which the effects are independent, and those of each column of Z have its spread."""
    return _coordinates(terms, [np.diag(np.arcsinh(spreads[term.columns])) for term in terms])


def _coordinates(terms: Sequence[RandomTerm], blocks: Sequence[Matrix], power: float = 0.5) -> Vector:
    parts = [np.empty(0)]
    for term, block in zip(terms, blocks, strict=True):
        entries, lengths = _triangle(term.width)
        parts.append(block[entries] * lengths * (2 * term.groups) ** power)
    return np.concatenate(parts)


class Covariance:
    """Λ at some coordinates. It is sinh(T) turned to T's own axes, which keeps a small variance beside a huge one."""

    def __init__(self, terms: Sequence[RandomTerm], coordinates: Vector) -> None:
        self._terms = terms
        width, start = sum(term.width for term in terms), 0
        self.axes, self.eigenvalues = np.zeros((width, width)), np.empty(width)
        for term in terms:
            entries, lengths = _triangle(term.width)
            block = np.zeros((term.width, term.width))
            block[entries] = coordinates[start : start + len(lengths)] / (lengths * np.sqrt(2 * term.groups))
            self.eigenvalues[term.columns], self.axes[term.columns, term.columns] = np.linalg.eigh(block)
            start += len(lengths)
        self.root = self.axes * np.sinh(self.eigenvalues)

    def gradient(self, slope: Matrix) -> Vector:
        """Turns a derivative in `root` into one in the coordinates, by the divided differences of sinh."""
        halves = self.eigenvalues / 2
        gaps = np.maximum(np.abs(halves[:, None] - halves), 1e-100)
        turned = self.axes.T @ slope * np.cosh(halves[:, None] + halves) * np.sinh(gaps) / gaps
        return self._coordinates_of((turned + turned.T) / 2, power=-0.5)

    def changed(self, change: Callable[[Vector], Vector]) -> Vector:
        """The coordinates with the same axes and other eigenvalues."""
        return self._coordinates_of(np.diag(change(self.eigenvalues)), power=0.5)

    def directions(self) -> Matrix:
        """Orthonormal columns in the coordinates, each of which moves one entry of T on its own axes."""
        columns = []
        for term in self._terms:
            for a, b in zip(*_triangle(term.width)[0], strict=True):
                entry = np.zeros_like(self.axes)
                entry[term.columns.start + a, term.columns.start + b] = 1.0
                columns.append(self._coordinates_of(entry + entry.T, power=0))
        return np.asarray(np.transpose(columns) / np.linalg.norm(columns, axis=1))

    def _coordinates_of(self, turned: Matrix, power: float) -> Vector:
        whole = self.axes @ turned @ self.axes.T
        return _coordinates(self._terms, [whole[term.columns, term.columns] for term in self._terms], power)
