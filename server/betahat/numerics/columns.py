"""Centres and scales of columns, and the affine maps built on them."""

from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON, Matrix, Vector
from betahat.numerics.blocks import map_blocks, row_products


class Moments(NamedTuple):
    centre: Vector
    # The root of the weighted mean square about the centre (divisor n). Exactly 0 for a constant column.
    spread: Vector

    @classmethod
    def of(cls, centre: Vector, spread: Vector) -> "Moments":
        """A column is constant if its spread is no more than the rounding of its own values."""
        return cls(centre, np.where(spread > 16 * EPSILON * np.abs(centre), spread, 0.0))

    @property
    def far(self) -> bool:
        """Whether some column is so far from zero that centring after a product would lose digits."""
        return bool(np.any(np.abs(self.centre) > 100 * self.spread, where=self.spread > 0))


def moments(matrix: Matrix, weights: Vector) -> Moments:
    shares = weights / weights.sum()

    def of(columns: slice) -> Matrix:
        # About the first row, so that a column far from zero keeps its digits.
        shifted = matrix[:, columns] - matrix[0, columns]
        mean = shares @ shifted
        shifted -= mean
        shifted *= shifted
        return np.array([matrix[0, columns] + mean, np.sqrt(shares @ shifted)])

    return Moments.of(*np.concatenate(map_blocks(of, matrix.shape[1], len(matrix)), axis=1))


class Affine:
    """level + (x - centre) × slopes, for predictions. `slopes` is a vector, or has a column for each output."""

    def __init__(self, level: Vector | float, centre: Vector, slopes: Matrix, far: bool) -> None:
        self.level, self.centre, self.slopes = level, centre, slopes
        # Folding the centre into the constant saves a pass, but would cancel for columns far from zero.
        self._centre = centre if far else None
        self._constant = np.asarray(level if far else level - centre @ slopes)

    def of(self, matrix: Matrix) -> Matrix:
        centred = matrix if self._centre is None else matrix - self._centre
        values: Matrix = row_products(centred, self.slopes) + self._constant
        return values

    def parts(self, matrix: Matrix) -> Matrix:
        """What each column adds to the level, where there is one output."""
        return np.asarray((matrix - self.centre) * self.slopes)
