"""The classes' means, and how the rows scatter about them, from one pass over the data."""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import some_rows
from betahat.plugin import Codes, Indices, Mask, Matrix, Refusal, Vector
from betahat_plugins.discriminant.residuals import Products, Residuals, sort_by_class


@dataclass(frozen=True)
class Scatter:
    """Weights count as in R's `cov.wt`, so their scale does not matter."""

    counts: Indices  # by class, as are the next four
    totals: Vector  # of the weights
    freedom: Vector  # the divisor for an unbiased variance: n - 1 where the weights are 1
    anchors: Matrix  # the mean, rounded
    shifts: Matrix  # what the rounding left out, which matters far from zero
    squares: Matrix  # weighted sums of squares about the means: by class, or one row if the products were pooled

    def of_class(self, code: int) -> "Scatter":
        return Scatter(*(getattr(self, field.name)[code : code + 1] for field in dataclasses.fields(self)))

    def merged(self, classes: Indices) -> "Scatter":
        """With each row of those classes as one. For weights of 1."""
        totals, each = self.totals[classes][:, :, None], np.arange(len(classes))
        anchors = self.anchors[classes[each, self.totals[classes].argmax(axis=1)]]
        offsets = (self.anchors[classes] - anchors[:, None]) + self.shifts[classes]
        shifts = (totals * offsets).sum(axis=1) / totals.sum(axis=1)
        squares = (self.squares[classes] + totals * (offsets - shifts[:, None]) ** 2).sum(axis=1)
        counts = self.counts[classes].sum(axis=1)
        return Scatter(counts, 1.0 * counts, counts - 1.0, *_rounded(anchors, shifts), squares)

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
        spread = np.sqrt(np.maximum(self.squares.sum(axis=0), 0) / (self.freedom.sum() or 1))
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

    def __init__(self, matrix: Matrix, codes: Codes, weights: Vector, products: Products, classes: int = 0) -> None:
        """`classes` is needed only if the last may have no rows."""
        if not matrix.shape[1]:
            raise Refusal("NO_PREDICTORS", "telling classes apart needs at least one column; name some after `~`")
        self.matrix, self.codes, self.weights, self.products = matrix, codes, weights, products
        counted, totals = np.flatnonzero(weights), np.asarray(np.bincount(codes, weights, classes), float)
        counts = np.bincount(codes[counted], minlength=len(totals))
        # Sums are taken about an anchor near each class, so that no offset or gap between classes costs digits.
        some_row = np.zeros(len(counts), np.intp)
        some_row[codes[counted]] = counted
        residuals = Residuals(matrix, np.zeros(matrix.shape[1]), False, codes=codes, anchors=matrix[some_row])
        if not isinstance(few := some_rows(len(matrix), 2000), slice):
            sampled = dataclasses.replace(residuals, matrix=matrix[few], codes=codes[few])
            residuals.anchors[:] += sampled.moments(weights[few], "squares")[0]
        for is_last in (False, True):
            shifts, sums = residuals.moments(weights, products)
            excess = _excess(totals, shifts, products)
            # Some anchor may have been so far from its mean that the sums would cancel.
            if is_last or not np.any(_squares(excess, products) > 0.999 * _squares(sums, products)):
                break
            residuals.anchors[:] += shifts
        sums -= excess
        self._residuals, self._sums = dataclasses.replace(residuals, shifts=shifts), sums
        # An anchor may still be a patient's own row, which no version may keep.
        means = _rounded(residuals.anchors, shifts)
        self.scatter = Scatter(counts, totals, _freedom(codes, weights, counts), *means, _squares(sums, products))

    def factor(self) -> Matrix:
        """F with F'F the pooled covariance: a triangle if the products were pooled, or else a row for each row."""
        if self.products == "pooled":
            return _scaled(dataclasses.replace(self._residuals, products=self._sums).factor(self.weights), self.scatter)
        return _scaled(self._residuals.block(slice(None), np.sqrt(self.weights)), self.scatter)

    def class_factors(self) -> Iterator[Matrix]:
        """The same for each class: a triangle if it has more rows than columns."""
        for code, members in enumerate(_members(self.codes)):
            products, weights = self._sums[code] if self.products == "each" else None, self.weights[members]
            own = dataclasses.replace(self._residuals, members=members, products=products)
            factor = own.factor(weights) if own.rows > own.size else own.block(slice(None), np.sqrt(weights))
            yield _scaled(factor, self.scatter.of_class(code))


def _members(codes: Codes) -> list[Indices]:
    order, sizes = sort_by_class(codes, int(codes.max()) + 1)
    return np.split(order, sizes.cumsum()[:-1])


def _scaled(factor: Matrix, scatter: Scatter) -> Matrix:
    factor *= np.where(scatter.spread > 0, 1 / np.sqrt(scatter.freedom.sum() or 1), 0.0)
    return factor


def _excess(totals: Vector, shifts: Matrix, products: Products) -> Matrix:
    """How far products about the anchors exceed those about the means."""
    weighted = totals[:, None] * shifts
    if products == "each":
        return weighted[:, :, None] * shifts[:, None]
    return weighted.T @ shifts if products == "pooled" else weighted * shifts


def _squares(sums: Matrix, products: Products) -> Matrix:
    return sums if products == "squares" else np.atleast_2d(sums.diagonal(axis1=-2, axis2=-1))


def _rounded(anchors: Matrix, shifts: Matrix) -> tuple[Matrix, Matrix]:
    """Their sum, and what its rounding left out."""
    means = anchors + shifts
    return means, (anchors - means) + shifts


def _freedom(codes: Codes, weights: Vector, counts: Indices) -> Vector:
    if np.all((weights == 0) | (weights == 1)):
        return np.asarray(counts - 1, float)
    by_class = (weights[members] for members in _members(codes))
    # This is Σw - Σw²/Σw, without its cancellation where one row has nearly all the weight.
    return np.array([2 * (one[1:] / one.sum()) @ np.cumsum(one[:-1]) for one in by_class])
