"""Bayes' rule for normal classes that each have a covariance, or several that share their axes."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.blocks import EXACT_BATCH_ROWS
from betahat.plugin import Matrix, Vector
from betahat.plugin.priors import log_priors
from betahat_plugins.discriminant.classes import posterior
from betahat_plugins.discriminant.pooled import inverse
from betahat_plugins.discriminant.scatter import Scatter

# This many times further out than the classes, the winner is settled, and squares still have digits to name it.
_HORIZON = 1e9
_BLOCK_CELLS = 1 << 16


class Ellipsoid(NamedTuple):
    """One class's covariance in each model."""

    scale: Vector
    axes: Matrix  # of the scaled columns
    precisions: Matrix  # by axis and model
    # Where the axes are too few to span the columns, they are orthonormal, and this is the precision across them.
    across: Vector
    levels: Vector  # the log density at the mean


class Densities(NamedTuple):
    """The classes' ellipsoids, stacked so that one row costs few calls. Next after the class is an axis for rows."""

    anchors: NDArray[Any]
    shifts: NDArray[Any]
    scales: NDArray[Any]
    axes: NDArray[Any]
    precisions: NDArray[Any]
    across: NDArray[Any] | None
    levels: NDArray[Any]
    log_priors: Vector
    centre: Vector
    inverse_horizon: Vector

    @classmethod
    def of(cls, ellipsoids: Sequence[Ellipsoid], scatter: Scatter, priors: Vector) -> "Densities":
        scales, own_axes, own_precisions, across, levels = zip(*ellipsoids, strict=True)
        most = max(map(len, own_precisions))
        axes = np.zeros((len(priors), 1, len(scatter.centre), most))
        precisions = np.zeros((len(priors), 1, most, len(levels[0])))
        for code, (some, sizes) in enumerate(zip(own_axes, own_precisions, strict=True)):
            axes[code, 0, :, : len(sizes)], precisions[code, 0, : len(sizes)] = some, sizes
        reach = (scatter.spread + np.abs(scatter.means).max(axis=0)) * ~scatter.constant
        return cls(
            scatter.anchors[:, None],
            scatter.shifts[:, None],
            np.array(scales)[:, None],
            axes,
            precisions,
            np.array(across)[:, None] if np.any(across) else None,
            np.array(levels)[:, None],
            log_priors(priors),
            scatter.centre,
            inverse(_HORIZON * reach),
        )

    def probabilities(self, matrix: Matrix) -> NDArray[Any]:
        """By model, row and class."""
        step = max(_BLOCK_CELLS // self.scales.size, 2 * EXACT_BATCH_ROWS)
        if len(matrix) > step:
            parts = [self.probabilities(matrix[start : start + step]) for start in range(0, len(matrix), step)]
            return np.concatenate(parts, axis=1)
        points = np.subtract(self._within_horizon(matrix), self.anchors, order="C")
        points -= self.shifts
        points *= self.scales
        along = _products(points, self.axes)
        distances = _products(along * along, self.precisions)
        if self.across is not None:
            points -= _products(along, self.axes.mT)
            distances += np.vecdot(points, points)[..., None] * self.across
        densities = self.levels - distances / 2
        # The priors would be lost in the rounding of large distances that happen to tie.
        densities -= np.maximum.reduce(densities)
        order: Literal["C", "K"] = "K" if len(matrix) > EXACT_BATCH_ROWS else "C"
        return posterior(np.add(densities.T, self.log_priors, order=order))

    def _within_horizon(self, matrix: Matrix) -> Matrix:
        offsets = matrix - self.centre
        beyond = np.abs(offsets * self.inverse_horizon)
        if not np.count_nonzero(beyond > 1):
            return matrix
        excess = beyond.max(axis=1, keepdims=True)
        return np.where(excess > 1, self.centre + offsets / np.maximum(excess, 1), matrix)


def _products(points: NDArray[Any], weights: NDArray[Any]) -> NDArray[Any]:
    """As `row_products`, for each class."""
    return np.asarray(np.vecmat(points, weights) if points.shape[1] <= EXACT_BATCH_ROWS else points @ weights[:, 0])
