"""Sorts the training rows and pools their ties. A smoother then sees distinct points, whatever the rows' order."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from betahat.plugin import Indices, Matrix, Refusal, Training, Vector


@dataclass(frozen=True)
class Pooled:
    # By distinct point.
    points: Matrix
    weights: Vector
    counts: Indices
    means: Vector
    # By row, in the points' order.
    order: Indices
    place: Indices  # its point
    row_weights: Vector
    response: Vector
    # The response's mean, which `means` and `response` are measured from.
    level: float

    @classmethod
    def of(cls, matrix: Matrix, response: Vector, weights: Vector) -> "Pooled":
        order = np.argsort(matrix[:, 0])
        if may_tie := not np.diff(matrix[order, 0]).all():
            order = np.lexsort([weights, response, *matrix.T[::-1]])
        matrix, response, weights = matrix[order], response[order], weights[order]
        # Measured from one of its own values, a constant response is exactly 0.
        level = float(response[0] + np.average(response - response[0], weights=weights))
        response -= level
        if not may_tie:
            ones, place = np.broadcast_to(np.intp(1), len(order)), np.arange(len(order))
            return cls(matrix, weights, ones, response, order, place, weights, response, level)
        is_new = np.append(True, (matrix[1:] != matrix[:-1]).any(axis=1))
        place = np.cumsum(is_new) - 1
        totals = np.asarray(np.bincount(place, weights), float)
        means = np.bincount(place, weights * response) / totals
        return cls(matrix[is_new], totals, np.bincount(place), means, order, place, weights, response, level)

    @property
    def n(self) -> int:
        return len(self.place)

    @cached_property
    def columns(self) -> Matrix:
        return np.ascontiguousarray(self.points.T)

    def in_training_order(self, by_row: Matrix) -> Matrix:
        return by_row[np.argsort(self.order)]


def require_columns(training: Training) -> None:
    """Also reserves the working memory of any smoother."""
    rows, columns = training.matrix.shape
    if not columns:
        raise Refusal("NO_PREDICTORS", "a smoother needs a predictor; name one on the formula's right side")
    training.reserve(8 * rows * (80 + 6 * columns))


def pooled_rows(training: Training) -> Pooled:
    if "pooled" not in training.scratch:
        require_columns(training)
        training.scratch["pooled"] = Pooled.of(training.matrix, training.response, training.weights)
    pooled: Pooled = training.scratch["pooled"]
    return pooled
