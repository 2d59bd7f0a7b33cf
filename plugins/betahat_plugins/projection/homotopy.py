"""An exact elastic net whose response keeps changing a little, as it does in sparse PCA."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Indices, Matrix, Refusal, Vector
from betahat_plugins.projection.cloud import Cloud

RIDGE = 1e-6


class _Piece(NamedTuple):
    """The columns in use and their signs. While they hold, the solution is linear in the response and the penalty."""

    active: Indices
    signs: Vector
    left: Matrix
    singular: Vector
    right: Matrix

    @classmethod
    def of(cls, factor: Matrix, active: Indices, signs: Vector) -> "_Piece":
        return cls(active, signs, *np.linalg.svd(factor[:, active], full_matrices=False))

    def solve(self, responses: Matrix, penalties: Vector) -> tuple[Matrix, Matrix]:
        """The coefficients and residuals, with a row for each response."""
        along, pull = responses @ self.left, self.right @ self.signs
        turned = (along * self.singular - penalties[:, None] / 2 * pull) / (self.singular**2 + RIDGE)
        coefficients = turned @ self.right
        if len(self.active) > len(self.singular):
            coefficients -= penalties[:, None] / (2 * RIDGE) * (self.signs - pull @ self.right)
        return coefficients, responses - (turned * self.singular) @ self.left.T


class Homotopy:
    """Minimises ‖y - Fb‖² + RIDGE ‖b‖² + penalty ‖b‖₁, by following the solution from the last problem to the next."""

    def __init__(self, cloud: Cloud, tick: Callable[[], None]) -> None:
        self._factor, self._tick = cloud.factor, tick
        self._rounding = 64 * EPSILON * cloud.lengths
        self._piece_of = functools.partial(_Piece.of, cloud.factor)
        self._piece = self._piece_of(np.empty(0, np.intp), np.empty(0))
        self._response, self._values = np.zeros(len(cloud.factor)), np.empty(0)
        self.penalty = 0.0

    def with_penalty(self, response: Vector, penalty: float) -> Vector:
        self._start(response)
        self._walk(response, penalty)
        return self._coefficients()

    def with_nonzero(self, response: Vector, count: int) -> Vector:
        """At the penalty below which one more column would enter. Columns that tie enter together."""
        self._start(response)
        self._walk(response, self.penalty)
        if len(self._piece.active) > count:
            self._walk(response, 2 * self._emptying(response), until=count)
        self._walk(response, 0.0, most=count)
        return self._coefficients()

    def hold(self) -> None:
        """Bars the columns that are not in use."""
        barred = np.ones(len(self._rounding), bool)
        barred[self._piece.active] = False
        self._rounding[barred] = np.inf

    def _emptying(self, response: Vector) -> float:
        """The least penalty that leaves no column."""
        return 2 * float(np.abs(response @ self._factor).max())

    def _start(self, response: Vector) -> None:
        if not len(self._piece.active):
            self._response, self.penalty = response, self._emptying(response)

    def _coefficients(self) -> Vector:
        coefficients = np.zeros(self._factor.shape[1])
        coefficients[self._piece.active] = self._values
        return coefficients

    def _walk(self, response: Vector, penalty: float, most: float = np.inf, until: int = -1) -> None:
        """Goes straight to that problem, but stops short of more than `most` columns, or once only `until` are left."""
        rounding = self._rounding * np.linalg.norm(response)
        for _ in range(100 + 20 * len(rounding)):
            active, signs = self._piece[:2]
            values, residuals = self._piece.solve(
                np.array([self._response, response]), np.array([self.penalty, penalty])
            )
            gradient = residuals[1] @ self._factor
            gradient[active] = 0.0
            entering = np.flatnonzero(np.abs(gradient) > penalty / 2 + rounding)
            leaving = np.flatnonzero(signs * values[1] < 0)
            if not len(entering) + len(leaving):
                self._response, self.penalty, self._values = response, penalty, values[1]
                return

            # The conditions that fail at the far end: the room that each has here, and lacks there.
            sides = np.sign(gradient[entering])
            pulls = self._gradient(residuals[0], entering)
            room = np.concatenate([self.penalty / 2 - sides * pulls, (signs * values[0])[leaving]]).clip(0)
            lack = np.concatenate([sides * gradient[entering] - penalty / 2, -(signs * values[1])[leaving]])
            shares = room / (room + lack)
            first = int(shares.argmin())
            share = shares[first]
            self._response = self._response + share * (response - self._response)
            self.penalty += share * (penalty - self.penalty)
            self._values = values[0] + share * (values[1] - values[0])

            if first >= len(entering):
                kept = np.arange(len(active)) != leaving[first - len(entering)]
                self._piece = self._piece_of(active[kept], signs[kept])
                if kept.sum() == until:
                    return
            elif len(active) >= most and np.all(signs * self._values > 1e-9 * np.abs(values[1])):
                return
            else:
                self._piece = self._piece_of(np.append(active, entering[first]), np.append(signs, sides[first]))
            self._tick()
        raise Refusal(
            "NOT_CONVERGED",
            "the choice of columns went in circles, as it can where columns repeat one another or differ vastly in "
            "size; leave out the repeats, or set `scale`",
        )

    def _gradient(self, residual: Vector, columns: Indices) -> Vector:
        if 10 * len(columns) < self._factor.shape[1]:
            return residual @ self._factor[:, columns]
        return (residual @ self._factor)[columns]
