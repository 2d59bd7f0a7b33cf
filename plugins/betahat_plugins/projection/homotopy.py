"""An exact elastic net whose response keeps changing a little, as it does in sparse PCA."""

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Indices, Matrix, Refusal, Vector
from betahat_plugins.projection.cloud import Cloud

RIDGE = 1e-6
# The candidates beyond those that the columns in use call for.
_SPARE = 200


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


class _Candidates(NamedTuple):
    """The columns that may enter."""

    places: Indices  # in order
    factor: Matrix
    # No other column's product with this residual is above the ceiling.
    residual: Vector | None = None
    ceiling: float = 0.0


class Homotopy:
    """Minimises ‖y - Fb‖² + RIDGE ‖b‖² + penalty ‖b‖₁, by following the solution from the last problem to the next."""

    def __init__(self, cloud: Cloud, tick: Callable[[], None]) -> None:
        self._factor, self._lengths, self._tick = cloud.factor, cloud.lengths, tick
        self._longest = cloud.lengths.max()
        self._piece_of = functools.partial(_Piece.of, cloud.factor)
        self._piece = self._piece_of(np.empty(0, np.intp), np.empty(0))
        self._response, self._values = np.zeros(len(cloud.factor)), np.empty(0)
        self._candidates = self._everything = _Candidates(np.arange(len(cloud.lengths)), cloud.factor)
        self.penalty = 0.0

    def with_penalty(self, response: Vector, penalty: float) -> tuple[Indices, Vector]:
        return self._solve(response, lambda: self._walk(response, penalty))

    def with_nonzero(self, response: Vector, count: int) -> tuple[Indices, Vector]:
        """At the penalty below which one more column would enter. Columns that tie enter together."""

        def walks() -> None:
            self._walk(response, self.penalty)
            if len(self._piece.active) > count:
                self._walk(response, 2 * self._emptying(response), until=count)
            self._walk(response, 0.0, most=count)

        return self._solve(response, walks)

    def hold(self) -> None:
        """Bars the columns that are not in use."""
        places = np.sort(self._piece.active)
        self._candidates = self._everything = _Candidates(places, self._factor[:, places])

    def _solve(self, response: Vector, walks: Callable[[], None]) -> tuple[Indices, Vector]:
        """Among the likeliest columns, and again among all if that turns out to have missed one."""
        if not len(self._piece.active):
            self._candidates = self._everything
            self._response, self.penalty = response, self._emptying(response)
        before = self._piece, self._response, self.penalty
        walks()
        if not self._screen():
            (self._piece, self._response, self.penalty), self._candidates = before, self._everything
            walks()
            self._screen()
        return self._piece.active, self._values

    def _screen(self) -> bool:
        """Whether the solution holds for the columns that were not candidates. If so, it may choose them afresh."""
        old, wanted = self._candidates, _SPARE + 2 * len(self._piece.active)
        if old is self._everything and len(old.places) < 3 * wanted:
            return True
        (residual,) = self._piece.solve(self._response[None], np.array([self.penalty]))[1]
        bar = self.penalty / 2
        if old.residual is not None and old.ceiling + self._longest * np.linalg.norm(residual - old.residual) <= bar:
            return True
        pulls = np.abs(residual @ self._factor)
        if np.delete(pulls, old.places).max(initial=0.0) > bar:
            return False
        pulls[self._piece.active] = np.inf
        order = np.argpartition(-pulls, min(wanted, len(pulls) - 1))
        places = np.sort(order[:wanted])
        self._candidates = _Candidates(places, self._factor[:, places], residual, pulls[order[wanted:]].max(initial=0))
        return True

    def _emptying(self, response: Vector) -> float:
        """The least penalty that leaves no column."""
        return 2 * float(np.abs(response @ self._candidates.factor).max())

    def _walk(self, response: Vector, penalty: float, most: float = np.inf, until: int = -1) -> None:
        """Goes straight to that problem, but stops short of more than `most` columns, or once only `until` are left."""
        places, factor = self._candidates[:2]
        rounding = 64 * EPSILON * np.linalg.norm(response) * self._lengths[places]
        for _ in range(100 + 20 * len(self._lengths)):
            active, signs = self._piece[:2]
            values, residuals = self._piece.solve(
                np.array([self._response, response]), np.array([self.penalty, penalty])
            )
            gradient = residuals[1] @ factor
            gradient[places.searchsorted(active)] = 0.0
            entering = np.flatnonzero(np.abs(gradient) > penalty / 2 + rounding)
            leaving = np.flatnonzero(signs * values[1] < 0)
            if not len(entering) + len(leaving):
                self._response, self.penalty, self._values = response, penalty, values[1]
                return

            # The conditions that fail at the far end: the room that each has here, and lacks there.
            sides = np.sign(gradient[entering])
            pulls = _products(residuals[0], factor, entering)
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
                self._piece = self._piece_of(np.append(active, places[entering[first]]), np.append(signs, sides[first]))
            self._tick()
        raise Refusal(
            "NOT_CONVERGED",
            "the choice of columns went in circles, as it can where columns repeat one another or differ vastly in "
            "size; leave out the repeats, or set `scale`",
        )


def _products(residual: Vector, factor: Matrix, columns: Indices) -> Vector:
    return residual @ factor[:, columns] if 10 * len(columns) < factor.shape[1] else (residual @ factor)[columns]
