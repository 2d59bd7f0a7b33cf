"""The splines of one variable of a smooth."""

import math
from functools import cached_property

import numpy as np
from scipy import linalg

from betahat.numerics.arrays import EPSILON
from betahat.numerics.splines import cubic_regression_spline, evaluate_pieces, quantile_knots
from betahat.plugin import Matrix, Vector


def choose_knots(x: Vector, count: int) -> Vector:
    knots = quantile_knots(x, count)
    if len(knots) == 1:
        # A straight line through one point, whose slope is then found to be aliased.
        return np.append(knots, knots + max(abs(knots[0]), 1.0))
    # Values such as 0.3 and 0.1 + 0.2 are one value.
    return knots.compress(np.diff(knots, append=np.inf) > 1e-12 * (knots[-1] - knots[0]))


class Margin:
    """Natural cubic splines, each known by its values at the knots. Positions are free of the variable's units."""

    def __init__(self, knots: Vector) -> None:
        self.knots, self.scale = knots, 1 / (knots[-1] - knots[0])
        self._middle = knots[len(knots) // 2]
        self.positions = self.position(knots)
        self.pieces, self._roughness = cubic_regression_spline(self.positions)

    def position(self, x: Vector) -> Vector:
        return np.asarray((x - self._middle) * self.scale)

    def cardinal(self, x: Vector) -> Matrix:
        """For each x, the weights that turn the values at the knots into the value there."""
        return evaluate_pieces(self.positions, self.pieces, self.position(x))

    def straight(self, x: Vector) -> Matrix:
        """A flat and a sloping function, whose values at the knots are orthonormal."""
        mean = self.positions.mean()
        line = (self.position(x) - mean) / np.linalg.norm(self.positions - mean)
        return np.array([np.full_like(line, len(self.knots) ** -0.5), line]).T

    @cached_property
    def to_b_splines(self) -> Matrix:
        """Turns the values at the knots into the coefficients of B-splines, by the de Boor-Fix formula."""
        padded = np.pad(self.positions, 2, "edge")
        before, after = (padded[:-2] - padded[1:-1])[:, None], (padded[2:] - padded[1:-1])[:, None]
        value, slope, half_bend, _ = self.pieces[:, [1, *range(1, len(self.knots) + 1), -1]]
        return np.asarray(value + (slope * (before + after) + half_bend * before * after) / 3)

    @cached_property
    def cubics(self) -> Matrix:
        """By piece and power of the distance from its first knot, the four B-splines that are not zero there."""
        from scipy.interpolate import BSpline  # slow to import, and only fits need it

        # No two B-splines that are four apart overlap, so each of these is one B-spline on any piece.
        count = len(self.knots)
        combs = BSpline(np.pad(self.positions, 3, "edge"), np.eye(4)[np.arange(count + 2) % 4], 3)
        powers = np.stack([combs(self.positions[:-1], nu=power) / math.factorial(power) for power in range(4)], axis=2)
        piece = np.arange(count - 1)[:, None]
        return np.ascontiguousarray(powers[piece, (piece + np.arange(4)) % 4].mT)

    def modes(self, alone: bool) -> tuple[Matrix, Vector]:
        """Splines whose combination b has ∫f''² = Σ roughness × b², with their roughness. Two are flat and straight.

        In a tensor product, their values must be orthonormal for its penalties to be mgcv's. Alone, their B-spline
        coefficients are, which keeps them apart in the data however uneven the knots.
        """
        metric = np.linalg.qr(self.to_b_splines, mode="r") if alone else np.eye(len(self.knots))
        straight = self.straight(self.knots)
        curved = linalg.solve_triangular(metric, np.linalg.qr(metric @ straight, mode="complete").Q[:, 2:])
        _, sizes, turn = np.linalg.svd(self._roughness @ curved)
        sizes = np.maximum(sizes, EPSILON * sizes.max(initial=0))
        return np.hstack([straight, curved @ turn.T]), np.concatenate([[0.0, 0.0], sizes**2])
