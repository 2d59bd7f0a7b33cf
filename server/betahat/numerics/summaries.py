"""All that least squares needs of many rows, from one pass: with every row, or without each fold in turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np

from betahat.numerics.arrays import Indices, Matrix, Vector
from betahat.numerics.blocks import gather_rows, map_blocks, some_rows, sum_blocks
from betahat.numerics.columns import Moments, moments
from betahat.numerics.least_squares import DenseDesign, safe_cholesky, unless_ones
from betahat.numerics.tall import compiled_gram, is_tall, mirrored, whole_gram


@dataclass(frozen=True, kw_only=True)
class Joined(DenseDesign):
    """1, the columns and any responses, the last two less an origin near their means. Only for cross-products."""

    responses: Matrix
    levels: Vector

    @classmethod
    def of(cls, matrix: Matrix, response: Vector | None, weights: Vector, origin: Vector | None = None) -> "Joined":
        responses, width = matrix[:, :0] if response is None else response[:, None], matrix.shape[1]
        if origin is None:
            rows = some_rows(len(matrix), 256)
            origin = moments(np.hstack([gather_rows(matrix, rows), responses[rows]]), weights[rows]).centre
        return cls(matrix, origin[:width], True, responses=responses, levels=origin[width:])

    @property
    def size(self) -> int:
        return 1 + len(self.centre) + len(self.levels)

    @property
    def origin(self) -> Vector:
        return np.append(self.centre, self.levels)

    def block(self, rows: slice | Indices, scale: Vector | None = None) -> Matrix:
        source = self.matrix[rows] if isinstance(rows, slice) else gather_rows(self.matrix, rows)
        width = len(self.centre)
        block = np.empty((len(source), self.size), order="F")
        block[:, 0] = 1.0
        np.subtract(source, self.centre, out=block[:, 1 : 1 + width])
        np.subtract(self.responses[rows], self.levels, out=block[:, 1 + width :])
        if scale is not None:
            block *= scale[rows, None]
        return block

    def gram(self, weights: Vector | None) -> Matrix:
        return whole_gram(self, self.responses, self.levels, weights) if is_tall(self.matrix) else super().gram(weights)

    def grams(self, weights: Vector, folds: Sequence[Indices]) -> Matrix:
        """`gram` of each fold's rows, and last of those that are in no fold."""
        labels, count = np.full(self.rows, len(folds), np.min_scalar_type(len(folds))), len(folds) + 1
        for label, rows in enumerate(folds):
            labels[rows] = label

        def of_parts(run: slice) -> Matrix:
            return np.array([self._gram_of(np.flatnonzero(labels == label), weights) for label in range(count)[run]])

        def of_rows(run: slice) -> Matrix:
            # All the folds of one run at a time, so that the matrix leaves memory only once.
            order, counts = labels[run].argsort(kind="stable"), np.bincount(labels[run], minlength=count)
            parts = np.split(run.start + order, counts.cumsum()[:-1])
            return np.array([compiled_gram(self, self.responses, self.levels, rows, weights) for rows in parts])

        if is_tall(self.matrix):
            return mirrored(sum_blocks(of_rows, self.rows, self.size // 8, 480 * len(folds)))
        return np.concatenate(map_blocks(of_parts, count, self.matrix.size // count))

    def _gram_of(self, rows: Indices, weights: Vector) -> Matrix:
        def product(run: slice) -> Matrix:
            block = self.block(rows[run])
            block *= np.sqrt(weights[rows[run], None])
            return block.T @ block

        return sum_blocks(product, len(rows), self.size, self.run)


class Summary(NamedTuple):
    """Of the columns, and last any response."""

    rows: int
    total_weight: float
    moments: Moments
    factor: Matrix  # a triangle R, with R'R the weighted cross-products about the centre

    def with_mean_weight_one(self) -> "Summary":
        return self._replace(total_weight=self.rows, factor=self.factor * np.sqrt(self.rows / self.total_weight))


def summarize(matrix: Matrix, response: Vector | None, weights: Vector) -> Summary:
    """There must be more rows than columns."""
    unequal, joined = unless_ones(weights), Joined.of(matrix, response, weights)
    summary = _centred(len(matrix), joined.origin, _factor(joined, unequal))
    if _is_near(joined.origin, summary.moments):
        return summary
    # The sample was a poor guide, as it is where a few rows have most of the weight.
    joined = Joined.of(matrix, response, weights, summary.moments.centre)
    return _centred(len(matrix), joined.origin, _factor(joined, unequal))


class Models(Protocol):
    """Each predicts its level + (x - centre) × its slopes, on the used columns."""

    moments: Moments
    used: Indices
    levels: Vector
    slopes: Matrix


class Fold(NamedTuple):
    """Rows that a model has not seen."""

    origin: Vector
    triangle: Matrix  # of 1, the columns and the response, the last two less the origin

    def rss(self, models: Models) -> Vector:
        shifts = (self.origin[:-1] - models.moments.centre)[models.used]
        constants = models.levels - self.origin[-1] + models.slopes @ shifts
        fitted = np.column_stack([constants, models.slopes]) @ self.triangle.T[np.append(0, 1 + models.used)]
        return np.asarray(np.sum((fitted - self.triangle[:, -1]) ** 2, axis=1))


def folds_are_tall(matrix: Matrix, folds: Sequence[Indices]) -> bool:
    """Whether `summarize_folds` serves: its square matrices together are well under the size of the data."""
    size: int = matrix.shape[1] + 2
    return 2 * len(folds) * size <= len(matrix) and size < len(matrix) - max(map(len, folds))


def summarize_folds(
    matrix: Matrix, response: Vector, weights: Vector, folds: Sequence[Indices]
) -> Iterator[tuple[Summary, Fold]]:
    """For each fold, the summary of the rows outside it, and the fold itself."""
    joined = Joined.of(matrix, response, weights)
    origin = joined.origin

    def part(rows: Indices) -> tuple[Matrix, Vector, Vector]:
        return gather_rows(matrix, rows), response[rows], weights[rows]

    def triangle_of(rows: Indices, gram: Matrix) -> Matrix:
        triangle = _cholesky(gram)
        return Joined.of(*part(rows), origin).householder(weights[rows]) if triangle is None else triangle

    everyone = np.arange(len(matrix))
    parts = [*folds, np.delete(everyone, np.concatenate(folds))]
    triangles = list(map(triangle_of, parts, joined.grams(weights, folds)))
    for place, rows in enumerate(folds):
        others = DenseDesign(np.vstack(triangles[:place] + triangles[place + 1 :]), np.zeros(joined.size), False)
        rest = _centred(len(matrix) - len(rows), origin, _factor(others, None))
        # A column may vary only, or mostly, within the fold. Then the origin is far from the other rows.
        rest = rest if _is_near(origin, rest.moments) else summarize(*part(np.delete(everyone, rows)))
        yield rest, Fold(origin, triangles[place])


def _factor(design: DenseDesign, weights: Vector | None) -> Matrix:
    triangle = _cholesky(design.gram(weights))
    return design.householder(weights) if triangle is None else triangle


def _cholesky(gram: Matrix) -> Matrix | None:
    """Constant columns, which are all zeros here, are no reason for the slow way."""
    live, triangle = np.ix_(*[np.diag(gram) != 0] * 2), np.zeros_like(gram)
    if gram[0, 0]:
        if (factor := safe_cholesky(gram[live])) is None:
            return None
        triangle[live] = factor
    return triangle


def _centred(rows: int, origin: Vector, triangle: Matrix) -> Summary:
    """The intercept's row of the factor corrects the origin, and the rest is centred exactly."""
    root, factor = abs(triangle[0, 0]), triangle[1:, 1:]
    found = Moments.of(origin + triangle[0, 1:] / triangle[0, 0], np.linalg.norm(factor, axis=0) / root)
    factor[:, found.spread == 0] = 0.0
    return Summary(rows, root**2, found, factor)


def _is_near(origin: Vector, found: Moments) -> bool:
    return bool(np.all(np.abs(found.centre - origin) <= 10 * found.spread))
