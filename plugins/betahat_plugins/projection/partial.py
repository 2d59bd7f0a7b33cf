"""Partial least squares, for several subsets of the rows at once, so that they share each pass over the matrix."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from betahat.numerics.arrays import EPSILON
from betahat.numerics.blocks import map_blocks
from betahat.plugin import Indices, Mask, Matrix, Vector
from betahat_plugins.projection.cloud import Cloud


class Components(NamedTuple):
    """The cloud's factor × a direction is a score of unit length, and the response's part along it is its effect."""

    directions: Matrix  # a row for each component
    effects: Vector


class Subsets(NamedTuple):
    """Each has a row in every array, in the units of the cloud's factor."""

    kept: Matrix  # 1 for its rows, and 0 for the rest
    shifts: Matrix  # its centre, from the cloud's
    lengths: Matrix  # of its centred columns
    level_shifts: Vector

    @classmethod
    def whole(cls, cloud: Cloud) -> "Subsets":
        return cls(np.ones((1, len(cloud.factor))), np.zeros((1, len(cloud.scale))), cloud.lengths[None], np.zeros(1))

    @classmethod
    def without(cls, cloud: Cloud, folds: Sequence[Indices]) -> "Subsets | None":
        """None if the factor has no row for each row, or if the whole's centre is too far from a subset's to serve."""
        if (roots := cloud.roots) is None:
            return None
        kept = np.ones((len(folds), cloud.rows))
        for row, fold in zip(kept, folds, strict=True):
            row[fold] = 0.0
        totals = kept @ roots**2

        def centred(values: Matrix) -> tuple[Matrix, Matrix, bool]:
            shifts = (kept * roots) @ values / totals[:, None]
            squares = np.hstack(map_blocks(lambda run: kept @ values[:, run] ** 2, values.shape[1], cloud.rows))
            about_centre = squares - totals[:, None] * shifts**2
            lost = (about_centre <= 1e-4 * squares) & values.any(axis=0)
            return shifts, about_centre, not lost.any()

        shifts, squares, columns_safe = centred(cloud.factor)
        level_shifts, _, response_safe = centred(cloud.response[:, None])
        return cls(kept, shifts, np.sqrt(squares), level_shifts[:, 0]) if columns_safe and response_safe else None

    def some(self, run: slice) -> "Subsets":
        return Subsets(*(values[run] for values in self))


def partial_least_squares(
    cloud: Cloud, subsets: Subsets, scale: bool, count: int, progress: Callable[[float], None]
) -> list[Components]:
    """Up to `count` components for each subset: fewer once it reaches least squares, or runs out of directions.

    Only the response is deflated. Weights and scores are orthogonalised afresh, which keeps late components accurate.
    """
    factor, kept = cloud.factor, subsets.kept
    models = len(kept)
    multipliers = 1 / np.where(subsets.lengths > 0, subsets.lengths, np.inf) if scale else np.ones((models, 1))
    weights = np.zeros((models, count, factor.shape[1]))
    # The first score is the intercept's. Orthogonalising against it centres each subset on its own mean.
    scores = np.zeros((models, 1 + count, len(factor)))
    if cloud.roots is not None:
        scores[:, 0] = kept * cloud.roots / np.sqrt(kept @ cloud.roots**2)[:, None]
    triangle, effects = np.tile(np.eye(count), (models, 1, 1)), np.zeros((models, count))
    residuals = kept * cloud.response
    _remove(residuals, scores[:, :1])
    going, found = np.ones(models, bool), np.zeros(models, int)
    # At unit length, the response cannot make a square overflow.
    sizes = np.linalg.norm(residuals, axis=1)
    residuals *= _reciprocal(sizes, going)
    settled = 16 * EPSILON * subsets.lengths

    for step in range(count):
        progress(step / count)
        weight = residuals @ factor
        going &= (np.abs(weight) > settled).any(axis=1)
        weight *= multipliers
        _remove(weight, weights[:, :step])
        weight *= _reciprocal(np.linalg.norm(weight, axis=1), going)
        direction = weight * multipliers
        score = kept * (direction @ factor.T)
        along = _remove(score, scores[:, : 1 + step]) + _remove(score, scores[:, : 1 + step])
        length = np.linalg.norm(score, axis=1)
        going &= length > np.linalg.norm(direction * cloud.rounding, axis=1)
        if not going.any():
            break
        found += going
        weights[:, step], scores[:, 1 + step] = weight, score * _reciprocal(length, going)
        triangle[:, :step, step], triangle[:, step, step] = along[:, 1:], np.where(going, length, 1.0)
        effects[:, step] = sizes * _remove(residuals, scores[:, : 2 + step])[:, -1]

    for model, size in enumerate(found):
        weights[model, :size] = np.linalg.inv(triangle[model, :size, :size]).T @ weights[model, :size]
    weights *= multipliers[:, None]
    return [Components(weights[model, :size], effects[model, :size]) for model, size in enumerate(found)]


def _remove(vectors: Matrix, bases: NDArray[Any]) -> Matrix:
    """Takes from each vector, in place, its parts along its own orthonormal rows, and returns their sizes."""
    along: Matrix = np.matvec(bases, vectors)
    vectors -= np.vecmat(along, bases)
    return along


def _reciprocal(lengths: Vector, wanted: Mask) -> Matrix:
    return np.asarray(np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=wanted & (lengths > 0)))[:, None]
