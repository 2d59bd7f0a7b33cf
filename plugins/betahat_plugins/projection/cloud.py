"""The training rows, centred, scaled and weighted, in as few rows as hold their cross-products."""

import functools
from dataclasses import dataclass

import numpy as np
from pydantic import Field

from betahat.numerics.arrays import EPSILON
from betahat.numerics.columns import Moments, moments
from betahat.numerics.summaries import Summary, summarize
from betahat.plugin import Matrix, Params, Refusal, Training, Vector, listed


class ScaleParams(Params):
    scale: bool = Field(default=False, description="Divide each column by its standard deviation.")


@dataclass(frozen=True)
class Cloud:
    """With Z the prepared columns and z the centred response, F'F = Z'Z and F'f = Z'z.

    Z'Z / (rows - 1) is the covariance, or with weights R's `cov.wt`. A constant column is all zeros.
    """

    rows: int
    moments: Moments
    scale: Vector  # 1 for a constant column
    factor: Matrix  # F: a triangle if the rows outnumber the columns, or else Z itself
    roots: Vector | None  # where F is Z, what each row was multiplied by for its weight
    level: float  # the response's mean
    response: Vector  # f

    @functools.cached_property
    def lengths(self) -> Vector:
        return np.asarray(np.sqrt(np.einsum("ij,ij->j", self.factor, self.factor)))

    @functools.cached_property
    def rounding(self) -> Vector:
        """For each column, a length that the rounding of its values, before centring, could account for."""
        offsets = np.abs(self.moments.centre) * (self.moments.spread > 0) / self.scale
        # Among many columns, a direction can line up with the errors.
        return np.asarray(32 * EPSILON * np.sqrt(self.rows + len(offsets)) * (offsets + self.lengths / self.rows**0.5))

    def notes(self, training: Training) -> list[str]:
        constant = [training.column_names[column] for column in np.flatnonzero(self.moments.spread == 0).tolist()]
        return [f"Constant, and so in no component: {listed(constant)}."] if constant else []


def most_components(rows: int, columns: int) -> int:
    return min(rows - 1, columns)


def check_components(components: int, rows: int, columns: int) -> None:
    if components > (most := most_components(rows, columns)):
        raise Refusal(
            "TOO_MANY_COMPONENTS",
            f"`components` is {components}, but {rows:,} rows of {columns:,} columns have at most {most}",
        )


def cloud_of(training: Training, scale: bool) -> Cloud:
    rows, columns = training.matrix.shape
    training.reserve(8 * columns * (4 * min(rows, columns) + rows // 8))
    return make_cloud(training.matrix, training.weights, scale, training.response if len(training.response) else None)


def make_cloud(matrix: Matrix, weights: Vector, scale: bool, response: Vector | None = None) -> Cloud:
    rows, columns = matrix.shape
    if rows < 2:
        raise Refusal("TOO_FEW_ROWS", "components need at least two rows")
    if not columns:
        raise Refusal("NO_PREDICTORS", "components need at least one column; name some after `~`")
    weights = _normalised(weights)
    if rows > columns + 1 + (response is not None):
        return cloud_from(summarize(matrix, response, weights), columns, scale)
    if response is not None:
        matrix = np.concatenate([matrix.T, response[None]]).T
    roots, found = np.sqrt(weights), moments(matrix, weights)
    factor = np.subtract(matrix, found.centre, out=None if response is None else matrix)
    factor *= roots[:, None]
    factor[:, found.spread == 0] = 0.0
    return cloud_from(Summary(rows, weights.sum(), found, factor), columns, scale, roots)


def cloud_from(summary: Summary, columns: int, scale: bool, roots: Vector | None = None) -> Cloud:
    """It takes over the summary's factor. Any column after the first `columns` is the response."""
    rows, total_weight, found, factor = summary
    centre, spread = found.centre[:columns], found.spread[:columns]
    if not spread.any():
        raise Refusal("CONSTANT_COLUMNS", "every column is constant, so there are no components")
    divisors = np.ones(columns)
    if scale:
        divisors = np.where(spread > 0, spread * np.sqrt(total_weight / (rows - 1)), 1.0)
        factor[:, :columns] /= divisors
    level, reduced = (found.centre[-1], factor[:, -1]) if factor.shape[1] > columns else (0.0, np.zeros(len(factor)))
    return Cloud(rows, Moments(centre, spread), divisors, factor[:, :columns], roots, level, reduced)


def _normalised(weights: Vector) -> Vector:
    """Scaled so that a weighted sum of squares over n - 1 is unbiased. Equal weights become 1."""
    if weights.min() == weights.max():
        return np.ones(len(weights))
    shares = weights / weights.sum()
    # This is 1 - Σ shares², without its cancellation where one row has nearly all the weight.
    unbiased = 2 * shares[1:] @ np.cumsum(shares[:-1])
    return np.asarray(shares * (len(shares) - 1) / unbiased)
