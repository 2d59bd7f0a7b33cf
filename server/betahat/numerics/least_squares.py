"""A dense model matrix, in coordinates where least squares is safe."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON, Indices, Matrix, Vector
from betahat.numerics.blocks import gather_rows, long_run, map_blocks, some_rows, sum_blocks

ALIAS_TOLERANCE = 1e-9
# Cross-products square the condition number. Up to here they keep ten digits.
_SAFE_CONDITION = 1e3
_ROUNDING = 64 * EPSILON
# A change in the residuals of this relative size is not worth a pass over the rows.
_UNSEEN = 1e-13


@dataclass(frozen=True)
class DenseDesign:
    """The matrix X = [1, matrix - centre], or `matrix` alone without an intercept. It is never formed whole."""

    matrix: Matrix
    centre: Vector
    intercept: bool
    # Whether some column is so far from zero that centring after a product would lose digits.
    far: bool = False

    @property
    def rows(self) -> int:
        return len(self.matrix)

    @property
    def size(self) -> int:
        return len(self.centre) + self.intercept

    @property
    def run(self) -> int:
        """The least rows in a block that is copied."""
        return long_run(self.rows, self.size)

    def block(self, rows: slice | Indices, scale: Vector | None = None) -> Matrix:
        """A copy of some rows of X, each multiplied by its `scale`."""
        source = self.matrix[rows]
        block = np.empty((len(source), self.size), order="F")
        block[:, : self.intercept] = 1.0
        np.subtract(source, self.centre, out=block[:, self.intercept :])
        if scale is not None:
            block *= scale[rows, None]
        return block

    def subsample(self, rows: slice | Indices) -> "DenseDesign":
        """A copy of some rows, in Fortran order."""
        return DenseDesign(gather_rows(self.matrix, rows), self.centre, self.intercept, self.far)

    def part(self, rows: slice) -> "DenseDesign":
        """A view of a run of rows. Several products with it read them from memory only once."""
        return DenseDesign(self.matrix[rows], self.centre, self.intercept, self.far)

    def times(self, coefficients: Vector) -> Vector:
        """Xb."""
        if self.far:
            parts = map_blocks(lambda rows: self.block(rows) @ coefficients, self.rows, self.size, self.run)
            return np.concatenate(parts)
        slopes = coefficients[self.intercept :]
        constant = coefficients[: self.intercept].sum() - self.centre @ slopes
        products = np.empty(self.rows)
        map_blocks(lambda rows: np.add(self.matrix[rows] @ slopes, constant, out=products[rows]), self.rows, 4)
        return products

    def project(self, values: Vector) -> Vector:
        """X'v."""
        if self.far:
            return sum_blocks(lambda rows: values[rows] @ self.block(rows), self.rows, self.size, self.run)
        total = values.sum()
        products = sum_blocks(lambda rows: values[rows] @ self.matrix[rows], self.rows, 4) - total * self.centre
        return np.concatenate([[total], products]) if self.intercept else products

    def leftover(self, coefficients: Vector, response: Vector, weights: Vector) -> tuple[Vector, Vector]:
        """The residuals r and X'Wr, in one pass."""
        residuals = np.empty(self.rows)

        def of(rows: slice) -> Vector:
            part = self.part(rows)
            residuals[rows] = response[rows] - part.times(coefficients)
            return part.project(weights[rows] * residuals[rows])

        return residuals, sum_blocks(of, self.rows, 4)

    def gram(self, weights: Vector | None) -> Matrix:
        """X'WX."""
        scale = None if weights is None else np.sqrt(weights)

        def product(rows: slice) -> Matrix:
            block = self.block(rows, scale)
            return block.T @ block

        return sum_blocks(product, self.rows, self.size, self.run)

    def normal_equations(self, weights: Vector | None, response: Vector) -> tuple[Matrix, Vector]:
        """X'WX and X'Wy."""
        return self.gram(weights), self.project(response if weights is None else weights * response)

    def factor(self, weights: Vector | None) -> Matrix:
        """An upper triangle R with R'R = X'WX."""
        triangle = safe_cholesky(self.gram(weights))
        return self.householder(weights) if triangle is None else triangle

    def householder(self, weights: Vector | None) -> Matrix:
        """As `factor`, by QR: slower, and accurate at any condition."""
        scale = None if weights is None else np.sqrt(weights)
        triangles = map_blocks(
            lambda rows: np.linalg.qr(self.block(rows, scale), mode="r"), self.rows, self.size, 16 * self.size
        )
        return np.asarray(np.linalg.qr(np.vstack(triangles), mode="r"))

    def squared_norms(self, root: Matrix) -> Vector:
        """The diagonal of XTT'X'."""

        def norms(rows: slice) -> Vector:
            turned = root.T @ self.block(rows).T
            return np.asarray(np.einsum("ij,ij->j", turned, turned))

        return np.concatenate(map_blocks(norms, self.rows, self.size, self.run))

    def leftover_and_norms(
        self, coefficients: Vector, response: Vector, weights: Vector, root: Matrix
    ) -> tuple[Vector, Vector, Vector]:
        """`root` is an upper triangle."""
        return *self.leftover(coefficients, response, weights), self.squared_norms(root)


def unless_ones(weights: Vector) -> Vector | None:
    """The weights, or None if they would change nothing."""
    return None if np.all(weights == 1) else weights


def safe_cholesky(gram: Matrix) -> Matrix | None:
    """None where it would keep too few digits."""
    if not len(gram):
        return gram
    lengths = np.sqrt(np.diag(gram))
    if not lengths.all():
        return None
    triangle, failed = linalg.lapack.dpotrf(gram / np.outer(lengths, lengths))
    if failed:
        return None
    # The columns have unit length, so the inverse's longest row tells the condition.
    if not np.linalg.norm(invert(triangle), axis=1).max() < _SAFE_CONDITION:
        return None
    return np.asarray(triangle * lengths)


def penalized_factor(gram: Matrix, penalty: Vector) -> Matrix:
    """An upper triangle R with R'R = gram + diag(penalty). It is NaN unless that is positive definite."""
    triangle, failed = linalg.lapack.dpotrf(gram + np.diag(penalty))
    return np.full_like(gram, np.nan) if failed else np.asarray(triangle)


def invert(triangle: Matrix) -> Matrix:
    """The inverse of an upper triangle. For R from `factor`, it is a root T of (X'WX)⁻¹ = TT'."""
    inverse, singular = linalg.lapack.dtrtri(triangle)
    return np.full_like(triangle, np.nan) if singular else np.asarray(inverse)


def solve_normal(triangle: Matrix, right: Vector) -> Vector:
    """Solves R'Rb = right."""
    return np.asarray(linalg.cho_solve((triangle, False), right, check_finite=False))


@dataclass(frozen=True)
class Basis:
    """The estimable columns of a model matrix, and a well-conditioned design that spans them.

    Positions count the intercept, if there is one, as column 0.
    """

    columns: DenseDesign  # all of them, aliased ones too
    kept: Indices
    design: DenseDesign
    triangle: Matrix  # the design's factor under the prior weights
    to_columns: Matrix  # turns the design's coefficients into those of `columns`, with 0 for an aliased one
    lengths: Vector  # each column's weighted length, centred if there is an intercept
    # For each aliased column, a combination of `columns` that is zero on every training row.
    null_space: Matrix
    pull: Vector  # the design's X'Wy, or empty if no response was given

    @functools.cached_property
    def aliased(self) -> Indices:
        return np.setdiff1d(np.arange(self.columns.size), self.kept)

    def in_data_units(self, values: Matrix) -> Matrix:
        """Turns the design's coefficients, or a root of their covariance, into those of the uncentred columns."""
        result = self.to_columns @ values
        if self.columns.intercept:
            result[0] -= self.columns.centre @ result[1:]
        return result


def find_basis(
    matrix: Matrix,
    intercept: bool,
    weights: Vector,
    hold: Callable[[DenseDesign], DenseDesign] = lambda design: design,
    response: Vector | None = None,
) -> Basis:
    """Drops each column with under ALIAS_TOLERANCE of its centred length left after the earlier ones.

    `hold` may give the matrix a faster form.
    """
    sample = gather_rows(matrix, some_rows(len(matrix), 1000))
    centre = sample.mean(axis=0) if intercept else np.zeros(matrix.shape[1])
    far = bool(np.any(np.abs(centre) > 100 * sample.std(axis=0)))
    columns = hold(DenseDesign(matrix, centre, intercept, far))
    unequal = unless_ones(weights)
    size, total = columns.size, weights.sum()
    # Whatever is smaller than this is the rounding of the column's own values.
    noise = _ROUNDING * np.sqrt(total) * np.abs(np.concatenate([np.zeros(int(intercept)), centre]))

    gram, pull = (
        (columns.gram(unequal), np.empty(0)) if response is None else columns.normal_equations(unequal, response)
    )
    triangle = safe_cholesky(gram)
    if triangle is not None and np.all(np.diag(triangle) > noise):
        lengths = np.linalg.norm(triangle[int(intercept) :], axis=0)
        return Basis(columns, np.arange(size), columns, triangle, np.eye(size), lengths, np.empty((size, 0)), pull)

    triangle = columns.householder(unequal)
    lengths = np.linalg.norm(triangle[int(intercept) :], axis=0)
    centred = lengths if intercept else np.sqrt(weights @ (matrix - weights @ matrix / total) ** 2)
    thresholds = np.maximum(ALIAS_TOLERANCE * centred, noise + _ROUNDING * np.linalg.norm(triangle, axis=0))
    kept, triangle = _drop_aliased(triangle, thresholds)
    rank = len(kept)
    to_columns = np.zeros((size, rank))
    to_columns[kept] = invert(triangle[:rank, kept]) if rank else 0.0
    aliased = np.setdiff1d(np.arange(size), kept)
    null_space = -to_columns @ triangle[:rank, aliased]
    null_space[aliased, np.arange(len(aliased))] = 1.0

    # Orthonormal columns make every later solve safe, for the price of one copy.
    orthonormal = np.empty((len(matrix), rank), order="F")
    reduced = np.asfortranarray(triangle[:rank, kept])

    def fill(rows: slice) -> None:
        orthonormal[rows] = linalg.blas.dtrsm(1.0, reduced, columns.block(rows)[:, kept], side=1)

    if rank:
        map_blocks(fill, len(matrix), size, at_least=512)
    design = DenseDesign(orthonormal, np.zeros(rank), intercept=False)
    triangle = design.factor(unequal) if rank else reduced
    pull = pull if response is None else design.project(weights * response)
    return Basis(columns, kept, design, triangle, to_columns, lengths, null_space, pull)


def _drop_aliased(triangle: Matrix, thresholds: Vector) -> tuple[Indices, Matrix]:
    """Goes through the columns in order, and rotates the rows so that those kept form a triangle."""
    triangle = triangle.copy()
    kept: list[int] = []
    for column, threshold in enumerate(thresholds):
        rest = triangle[len(kept) : column + 1, column:]
        left = np.linalg.norm(rest[:, 0])
        if not left > threshold:
            continue
        kept.append(column)
        if len(rest) > 1:
            mirror = rest[:, 0].copy()
            mirror[0] += np.copysign(left, mirror[0])
            mirror /= np.linalg.norm(mirror)
            rest -= np.outer(2 * mirror, mirror @ rest)
            rest[1:, 0] = 0.0
    return np.array(kept, np.intp), triangle


def least_squares(design: DenseDesign, triangle: Matrix, response: Vector, weights: Vector) -> tuple[Vector, Vector]:
    """The coefficients and residuals, given the design's factor under the same weights."""
    rough = solve_normal(triangle, design.project(weights * response))
    return refined(design, triangle, weights, rough, *design.leftover(rough, response, weights))


def refined(
    design: DenseDesign, triangle: Matrix, weights: Vector, coefficients: Vector, residuals: Vector, pull: Vector
) -> tuple[Vector, Vector]:
    """A second round, from the `leftover` of the first, wins back the digits that the normal equations lose."""
    step = solve_normal(triangle, pull)
    if np.sum((triangle @ step) ** 2) > _UNSEEN**2 * np.einsum("i,i,i", weights, residuals, residuals):
        residuals -= design.times(step)
    return coefficients + step, residuals
