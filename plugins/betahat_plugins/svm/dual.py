"""The one problem that classification and regression both come to.

    minimise  b'Kb/2 - target'b + epsilon |b|₁   with  low ≤ b ≤ high  and  Σb = 0

Two classes have the targets ±1, an epsilon of 0, and one bound of each row at 0. The decision is Kb + intercept.
"""

from typing import NamedTuple

import numpy as np

from betahat.plugin import Indices, Mask, Refusal, Vector

_ROUNDING = 1e-13  # of the largest coefficient


class Bounds(NamedTuple):
    low: Vector
    high: Vector
    epsilon: float

    def take(self, rows: Indices) -> "Bounds":
        return Bounds(self.low[rows], self.high[rows], self.epsilon)

    def times(self, factor: float | Mask) -> "Bounds":
        return Bounds(self.low * factor, self.high * factor, self.epsilon)

    def limits(self, coefficients: Vector, residual: Vector | float) -> tuple[Vector, Vector]:
        """For each row, the least and the greatest intercept that would make its coefficient optimal.

        `residual` is target - Kb. The optimality gap is how far these limits are from agreeing.
        """
        least = np.where(coefficients < 0, self.epsilon, -self.epsilon) + residual
        greatest = np.where(coefficients > 0, -self.epsilon, self.epsilon) + residual
        return np.where(coefficients < self.high, least, -np.inf), np.where(coefficients > self.low, greatest, np.inf)

    def rounded(self, coefficients: Vector) -> Vector:
        """Those that miss a bound or zero only by rounding are put there. Otherwise they would pin the intercept."""
        noise, sizes = _ROUNDING * np.abs(coefficients).max(), np.abs(coefficients)
        bound = np.where(coefficients < 0, self.low, self.high)
        room = np.abs(bound - coefficients)
        return np.where(np.minimum(sizes, room) > noise, coefficients, np.where(room < sizes, bound, 0.0))

    def gap_and_intercept(self, coefficients: Vector, residual: Vector) -> tuple[float, float]:
        """Where a range of intercepts is optimal, this is its middle, as in LIBSVM."""
        least, greatest = self.limits(self.rounded(coefficients), residual)
        lower, upper = float(least.max()), float(greatest.min())
        return max(lower - upper, 0.0), (lower + upper) / 2

    def loss(self, errors: Vector) -> float:
        return float(self.high @ np.maximum(errors - self.epsilon, 0) + self.low @ np.minimum(errors + self.epsilon, 0))


class Solution(NamedTuple):
    coefficients: Vector
    residual: Vector
    squared_norm: float  # b'Kb
    slopes: Vector | None = None  # X'b for a linear kernel, without the rounding of that sum


def balanced(coefficients: Vector) -> Vector:
    """Shrinks the heavier sign until the sum is zero."""
    positive = coefficients > 0
    up, down = coefficients[positive].sum(), -coefficients[~positive].sum()
    if abs(up - down) <= 1e-14 * up:
        return coefficients
    return np.where(positive == (up > down), coefficients * (min(up, down) / max(up, down)), coefficients)


def not_converged() -> Refusal:
    return Refusal(
        "NOT_CONVERGED",
        "the fit did not converge, because `cost` times the kernel's values is too large; "
        "set `scale`, or lower `cost`, `gamma` or `degree`",
    )
