"""The classes' means, and how the rows scatter about them, from one pass over the data."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import long_run, map_blocks, some_rows, sum_blocks
from betahat.numerics.least_squares import DenseDesign
from betahat.plugin import Codes, Indices, Mask, Matrix, Refusal, Vector

# Up to here, a product with the classes' indicators is the quickest way to their sums.
_FEW_CLASSES = 32


@dataclass(frozen=True)
class Scatter:
    """Weights count as in R's `cov.wt`, so their scale does not matter."""

    counts: Indices  # by class, as are the next four
    totals: Vector  # of the weights
    freedom: Vector  # the divisor for an unbiased variance: n - 1 where the weights are 1
    anchors: Matrix  # the mean, rounded
    shifts: Matrix  # what the rounding left out, which matters far from zero
    squares: Vector  # each column's weighted sum of squares within the classes

    @classmethod
    def joined(cls, parts: Sequence["Scatter"]) -> "Scatter":
        """Of all the parts' classes."""
        fields = ("counts", "totals", "freedom", "anchors", "shifts")
        by_class = {name: np.concatenate([getattr(part, name) for part in parts]) for name in fields}
        return cls(**by_class, squares=np.sum([part.squares for part in parts], axis=0))

    @cached_property
    def centre(self) -> Vector:
        return np.asarray(self.totals / self.totals.sum() @ self.anchors)

    @cached_property
    def means(self) -> Matrix:
        """About the centre."""
        return (self.anchors - self.centre) + self.shifts

    @cached_property
    def rounding(self) -> Vector:
        """What rounding alone could make of each column."""
        return np.asarray(4 * EPSILON * np.abs(self.anchors).max(axis=0))

    @cached_property
    def spread(self) -> Vector:
        """The pooled standard deviation. Exactly 0 for a column that is constant within every class."""
        spread = np.sqrt(np.maximum(self.squares, 0) / (self.freedom.sum() or 1))
        return np.where(spread > 4 * self.rounding, spread, 0.0)

    @cached_property
    def constant(self) -> Mask:
        return np.asarray((self.spread == 0) & (np.ptp(self.means, axis=0) <= 8 * self.rounding))

    @cached_property
    def separating(self) -> Mask:
        """The columns that differ between classes and within none."""
        return np.asarray((self.spread == 0) & ~self.constant)


class Sample:
    """Rows with their classes and their scatter. Those of weight 0 play no part, and no weight may be above 1."""

    def __init__(self, matrix: Matrix, codes: Codes, weights: Vector, products: bool) -> None:
        """`products` gathers the cross-products too, for `factor`."""
        if not matrix.shape[1]:
            raise Refusal("NO_PREDICTORS", "telling classes apart needs at least one column; name some after `~`")
        self.matrix, self.codes, self.weights, self.has_products = matrix, codes, weights, products
        counted = np.flatnonzero(weights)
        counts, totals = np.bincount(codes[counted]), np.asarray(np.bincount(codes, weights), float)
        # Sums are taken about an anchor near each class, so that no offset or gap between classes costs digits.
        some_row = np.empty(len(counts), np.intp)
        some_row[codes[counted]] = counted
        residuals = _Residuals(matrix, np.zeros(matrix.shape[1]), False, codes=codes, anchors=matrix[some_row])
        if not isinstance(few := some_rows(len(matrix), 2000), slice):
            sampled = dataclasses.replace(residuals, matrix=matrix[few], codes=codes[few])
            residuals.anchors[:] += sampled.moments(weights[few], False)[0]
        shifts, sums = residuals.moments(weights, products)
        if np.any(totals @ shifts**2 > 0.999 * (sums.diagonal() if products else sums[0])):
            # Some anchor was so far from its mean that the sums would cancel.
            residuals.anchors[:] += shifts
            shifts, sums = residuals.moments(weights, products)
        sums -= (shifts.T * totals) @ shifts if products else totals @ shifts**2
        self._residuals = dataclasses.replace(residuals, shifts=shifts, products=sums if products else None)
        squares = sums.diagonal() if products else sums[0]
        # An anchor may still be a patient's own row, which no version may keep.
        means = residuals.anchors + shifts
        rest = (residuals.anchors - means) + shifts
        self.scatter = Scatter(counts, totals, _freedom(codes, weights, counts), means, rest, squares)

    def factor(self) -> Matrix:
        """F with F'F the pooled covariance: a triangle if `products` were gathered, or else a row for each row."""
        if self.has_products:
            factor = self._residuals.factor(self.weights)
        else:
            factor = self._residuals.block(slice(None), np.sqrt(self.weights))
        factor *= np.where(self.scatter.spread > 0, 1 / np.sqrt(self.scatter.freedom.sum() or 1), 0.0)
        return factor


def _freedom(codes: Codes, weights: Vector, counts: Indices) -> Vector:
    if np.all((weights == 0) | (weights == 1)):
        return np.asarray(counts - 1, float)
    by_class = np.split(weights[codes.argsort(kind="stable")], np.cumsum(np.bincount(codes))[:-1])
    # This is Σw - Σw²/Σw, without its cancellation where one row has nearly all the weight.
    return np.array([2 * (one[1:] / one.sum()) @ np.cumsum(one[:-1]) for one in by_class])


@dataclass(frozen=True, kw_only=True)
class _Residuals(DenseDesign):
    """Each row less its class's anchor, and then, once they are known, less the shift from there to its mean."""

    codes: Codes
    anchors: Matrix
    shifts: Matrix | None = None
    products: Matrix | None = None

    def block(self, rows: slice | Indices, scale: Vector | None = None, columns: slice = slice(None)) -> Matrix:
        block: Matrix = self.anchors.T[columns].take(self.codes[rows], axis=1).T
        np.subtract(self.matrix[rows, columns], block, out=block)
        if self.shifts is not None:
            block -= self.shifts.T[columns].take(self.codes[rows], axis=1).T
        if scale is not None:
            block *= scale[rows, None]
        return block

    def gram(self, weights: Vector | None) -> Matrix:
        assert self.products is not None
        return self.products

    def moments(self, weights: Vector, products: bool) -> tuple[Matrix, Matrix]:
        """Each class's mean residual, and the residuals' cross-products or one row of their sums of squares."""
        roots, classes = np.sqrt(weights), len(self.anchors)
        scale = None if weights.min() == 1 else roots

        def of_block(rows: slice, columns: slice) -> Matrix:
            block = self.block(rows, scale, columns)
            squares = block.T @ block if products else np.einsum("ij,ij->j", block, block)
            return np.vstack([_class_sums(block, self.codes[rows], roots[rows], classes), squares])

        def of_columns(columns: slice) -> Matrix:
            width = self.anchors[:, columns].shape[1]
            run = max(long_run(self.rows, width), 4 * classes)
            return sum_blocks(lambda rows: of_block(rows, columns), self.rows, width, run)

        if products or self.rows > self.size:
            sums = of_columns(slice(None))
        else:
            sums = np.concatenate(map_blocks(of_columns, self.size, self.rows), axis=1)
        totals = np.bincount(self.codes, weights, classes)
        return sums[:classes] / np.where(totals > 0, totals, 1)[:, None], sums[classes:]


def _class_sums(block: Matrix, codes: Codes, weights: Vector, classes: int) -> Matrix:
    if classes <= _FEW_CLASSES:
        return np.asarray(((codes == np.arange(classes)[:, None]) * weights) @ block)
    cells = codes + classes * np.arange(block.shape[1])[:, None]
    sums = np.bincount(cells.ravel(), (block.T * weights).ravel(), classes * block.shape[1])
    return np.asarray(sums, float).reshape(-1, classes).T
