"""A model matrix of very many rows, whose products are worth compiling."""

import numpy as np

from betahat.numerics.arrays import Indices, Matrix, Vector, read_only
from betahat.numerics.blocks import even_run, sum_blocks
from betahat.numerics.least_squares import DenseDesign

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


def whole_gram(design: DenseDesign, more: Matrix, centre: Vector, weights: Vector | None) -> Matrix:
    """The same on all the rows, with both triangles."""

    def product(run: slice) -> Matrix:
        return compiled_gram(design, more, centre, np.arange(run.start, run.stop), weights)

    return mirrored(sum_blocks(product, design.rows, design.size, even_run(design.rows)))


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
        return whole_gram(self, self.matrix[:, :0], self.centre[:0], weights)

    def normal_equations(self, weights: Vector | None, response: Vector) -> tuple[Matrix, Vector]:
        gram = whole_gram(self, response[:, None], np.zeros(1), weights)
        return gram[:-1, :-1], gram[-1, :-1]

    def squared_norms(self, root: Matrix) -> Vector:
        if root.shape != (self.size, self.size) or np.tril(root, -1).any():
            return super().squared_norms(root)
        return self.leftover_and_norms(np.zeros(self.size), np.empty(0), np.empty(0), root)[2]

    def leftover_and_norms(
        self, coefficients: Vector, response: Vector, weights: Vector, root: Matrix
    ) -> tuple[Vector, Vector, Vector]:
        from betahat.numerics import panels

        padded = np.ascontiguousarray(np.pad(root, (0, -self.size % 4)))
        design = int(self.intercept), read_only(self.matrix.T), self.centre
        fit = read_only(coefficients), read_only(response), read_only(weights)
        residuals, norms = np.empty(len(response)), np.empty(self.rows)

        def of(rows: slice) -> Vector:
            return panels.look_at_rows(*design, rows.start, padded, norms[rows], *fit, residuals[rows])

        return residuals, sum_blocks(of, self.rows, self.size, even_run(self.rows)), norms
