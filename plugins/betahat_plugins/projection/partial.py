"""Partial least squares, for several subsets of the rows at once, so that they share each pass over the matrix."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Mask, Matrix, Vector
from betahat_plugins.projection.cloud import Cloud
from betahat_plugins.projection.subsets import Components, Subsets


def partial_least_squares(
    cloud: Cloud, subsets: Subsets, scale: bool, count: int, progress: Callable[[float], None]
) -> list[Components]:
    """Up to `count` components for each subset: fewer once it reaches least squares, or runs out of directions.

    Only the response is deflated. Weights and scores are orthogonalised afresh, which keeps late components accurate.
    """
    factor, kept = cloud.factor, subsets.kept
    models = len(kept)
    multipliers = subsets.multipliers(scale)
    weights = np.zeros((models, count, factor.shape[1]))
    # The first score is the intercept's. Orthogonalising against it centres each subset on its own mean.
    scores = np.zeros((models, 1 + count, len(factor)))
    scores[:, 0] = subsets.intercepts(cloud)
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
        if size:
            linalg.blas.dtrsm(1.0, triangle[model, :size, :size], weights[model, :size].T, side=1, overwrite_b=True)
    weights *= multipliers[:, None]
    return [Components(weights[model, :size], effects[model, :size]) for model, size in enumerate(found)]


def _remove(vectors: Matrix, bases: NDArray[Any]) -> Matrix:
    """Takes from each vector, in place, its parts along its own orthonormal rows, and returns their sizes."""
    along: Matrix = np.matvec(bases, vectors)
    vectors -= np.vecmat(along, bases)
    return along


def _reciprocal(lengths: Vector, wanted: Mask) -> Matrix:
    return np.asarray(np.divide(1.0, lengths, out=np.zeros(len(lengths)), where=wanted & (lengths > 0)))[:, None]
