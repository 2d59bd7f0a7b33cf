"""A model matrix of very many rows, whose products are worth compiling."""

from typing import TYPE_CHECKING

import numpy as np

from betahat.numerics.arrays import Indices, Matrix, Vector, read_only
from betahat.numerics.blocks import even_run, map_blocks, sum_blocks
from betahat.numerics.least_squares import DenseDesign

if TYPE_CHECKING:
    from betahat.numerics.likelihood import Evaluation

# Fewer cells would not repay loading the compiler, and on more columns BLAS is as fast.
_LEAST_CELLS, _MOST_COLUMNS = 1 << 23, 256


def is_tall(matrix: Matrix) -> bool:
    return matrix.size >= _LEAST_CELLS and matrix.shape[1] <= _MOST_COLUMNS and matrix.flags.f_contiguous


def compiled_gram(design: DenseDesign, more: Matrix, centre: Vector, rows: Indices, weights: Vector | None) -> Matrix:
    """The upper triangle of X'WX on some rows, in rising order, where X ends with `more` columns less `centre`."""
    from betahat.numerics import panels

    scale = np.ones(len(rows)) if weights is None else np.sqrt(weights[rows])
    columns = read_only(design.matrix.T)
    return panels.gram(int(design.intercept), columns, design.centre, read_only(more.T), centre, rows, scale)


def mirrored(upper: Matrix) -> Matrix:
    return np.triu(upper) + np.triu(upper, 1).mT


class TallDesign(DenseDesign):
    """The matrix must be in Fortran order."""

    @classmethod
    def of(cls, design: DenseDesign) -> "TallDesign":
        return cls(design.matrix, design.centre, design.intercept, design.far)

    def subsample(self, rows: slice | Indices) -> "TallDesign":
        return self.of(super().subsample(rows))

    def gram(self, weights: Vector | None) -> Matrix:
        def product(rows: slice) -> Matrix:
            return compiled_gram(self, self.matrix[:, :0], self.centre[:0], np.arange(rows.start, rows.stop), weights)

        return mirrored(sum_blocks(product, self.rows, self.size, even_run(self.rows)))

    def squared_norms(self, root: Matrix) -> Vector:
        from betahat.numerics import panels

        if root.shape != (self.size, self.size) or np.tril(root, -1).any():
            return super().squared_norms(root)
        padded = np.ascontiguousarray(np.pad(root, (0, -self.size % 4)))
        arguments = int(self.intercept), read_only(self.matrix.T), self.centre
        return np.concatenate(
            map_blocks(lambda rows: panels.squared_norms(*arguments, rows.start, rows.stop, padded), self.rows, 4)
        )

    def evaluate(self, family: str, coefficients: Vector, y: Vector, weights: Vector, offset: Vector) -> "Evaluation":
        from betahat.numerics.likelihood import Likelihood

        likelihood = Likelihood(family, self.matrix, np.arange(len(self.centre)), self.centre, y, weights, offset)
        absent = int(not self.intercept)
        found = likelihood.at(np.pad(coefficients, (absent, 0))[None])
        return found._replace(slope=found.slope[:, absent:])

    def leftover(self, coefficients: Vector, response: Vector, weights: Vector) -> tuple[Vector, Vector]:
        found = self.evaluate("gaussian", coefficients, response, weights, np.zeros(self.rows))
        return response - found.eta[0], found.slope[0]
