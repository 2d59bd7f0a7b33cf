"""Coordinates in the space that the scaled rows span, which is small where the columns outnumber the rows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from betahat.numerics.blocks import map_blocks, sum_blocks
from betahat.plugin import Indices, Matrix, Vector

# Cross-products keep ten digits of a variance that is at least this share of the largest.
_SAFE_SHARE = 1e-6


@dataclass(frozen=True, eq=False)
class Span:
    """An orthonormal basis, G' × turn, for the columns less `centre` and times `scale`.

    G is made a few columns at a time from the training rows, so that no copy of them is held.
    """

    centre: Vector
    scale: Vector  # 0 for a column that is left out
    generators: Callable[[slice], Matrix] | None  # those columns of G. None for the identity
    turn: Matrix

    def turned(self, rotation: Matrix) -> "Span":
        return Span(self.centre, self.scale, self.generators, self.turn @ rotation)

    def coordinates(self, matrix: Matrix) -> Matrix:
        if (generators := self.generators) is None:
            return np.asarray((matrix - self.centre) @ (self.scale[:, None] * self.turn))

        def product(columns: slice) -> Matrix:
            return np.asarray((matrix[:, columns] - self.centre[columns]) * self.scale[columns] @ generators(columns).T)

        return sum_blocks(product, len(self.scale), len(matrix) + len(self.turn), at_least=256) @ self.turn

    def slopes(self, directions: Matrix) -> Matrix:
        """For each direction in these coordinates, the slopes on the centred columns that measure along it."""
        mixed, generators = self.turn @ directions, self.generators
        if generators is not None:
            parts = map_blocks(lambda columns: generators(columns).T @ mixed, len(self.scale), len(mixed))
            mixed = np.concatenate(parts)
        return mixed * self.scale[:, None]


def row_span(
    matrix: Matrix, rows: Indices, centre: Vector, scale: Vector, noise: Vector, reserve: Callable[[int], None]
) -> tuple[Span, Matrix, Vector]:
    """The span of those rows, their coordinates in it, and each coordinate's share of the scaled columns' `noise`."""

    def scaled(columns: slice) -> Matrix:
        block: Matrix = matrix.T[columns].take(rows, axis=1).T
        block -= centre[columns]
        block *= scale[columns]
        return block

    def product(columns: slice) -> Matrix:
        block = scaled(columns)
        return block @ block.T

    gram = sum_blocks(product, len(scale), len(rows), at_least=256)
    # Differences between rows span all that matters. Centring leaves one eigenvalue of 0, which comes first.
    means = gram.mean(axis=0)
    squares, vectors = np.linalg.eigh(gram - means - means[:, None] + means.mean())
    if squares[1] > _SAFE_SHARE * squares[-1]:
        turn = vectors[:, 1:] / np.sqrt(squares[1:])
        return Span(centre, scale, scaled, turn), gram @ turn, np.full(len(rows) - 1, noise.max())

    reserve(8 * 3 * len(rows) * len(scale))
    # With the largest first, and with pivoting, QR is accurate for columns of any sizes.
    tall = scaled(slice(None)).T
    order = np.argsort(-np.einsum("ij,ij->i", tall, tall), kind="stable")
    tall = tall.T.take(order, axis=1).T
    factors = linalg.qr(tall, mode="economic", pivoting=True, overwrite_a=True, check_finite=False)
    basis, triangle = np.asarray(factors[0], float), np.asarray(factors[1], float)
    places = np.argsort(order)
    span = Span(centre, scale, lambda columns: basis[places[columns]].T, np.eye(len(triangle)))
    return span, triangle.T[np.argsort(factors[2])], np.sqrt(np.einsum("i,ij,ij->j", noise[order] ** 2, basis, basis))
