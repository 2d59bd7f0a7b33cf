"""Follows the piecewise linear path of least angle regression, or of the lasso, from knot to knot.

Between knots the slopes are (X'X)⁻¹(X'y - λ signs), where λ is the correlation that the active columns share. Each
knot is solved afresh from that, so errors do not build up along the path.
"""

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.numerics.least_squares import ALIAS_TOLERANCE
from betahat.plugin import Indices, Matrix, Refusal, Training
from betahat_plugins.selection.active import ActiveSet, Slopes, slopes_of
from betahat_plugins.selection.kernels import next_entry, next_exit
from betahat_plugins.selection.problem import TIE, Problem

_EVENTS_PER_COLUMN = 100
# Slopes that add up to more than this many times the target's length cancel, and leave a fit of under eight digits.
_LARGEST_NORM = 1e8
_NEAR_THE_END = 1e-6


class _Walk:
    """The active columns, and every column's correlation with the residual, as λ falls."""

    def __init__(self, problem: Problem, lasso: bool, noise: float) -> None:
        self.active, self.level = ActiveSet(problem), np.inf
        self._columns, self._lasso, self._noise = problem.columns, lasso, noise
        # A column's correlation is start + λ rate.
        self._start = problem.columns @ problem.target
        self._rate, self._signs = np.zeros((2, len(problem.columns)))
        self._free = np.ones(len(problem.columns), bool)

    def advance(self) -> Slopes:
        """To the next event. It is solved without the column that enters or leaves, whose slope is then exactly 0."""
        active, size = self.active, self.active.size
        leaving, exit_level = -1, 0.0
        if self._lasso:
            signs = self._signs[active.chosen]
            leaving, exit_level = next_exit(active.slopes(), active.equiangular(), signs, self.level, self._noise)
        entry_level = self._enter_above(exit_level)
        if exit_level > entry_level:
            self._leave(leaving)
            size -= 1
        self.level = max(entry_level, exit_level)
        return active.chosen[:size].copy(), active.slopes_at(self.level, size)

    def _enter_above(self, lowest: float) -> float:
        """The λ at which a column has entered, or 0 if none does above `lowest`."""
        while self.active.rss > self.active.problem.noise**2:
            column, level = next_entry(self._start, self._rate, self._free, self.level, self._noise)
            if level <= lowest:
                break
            self._signs[column], self._free[column] = np.sign(self._start[column]), False
            if self.active.add(column, self._signs[column]):
                self._shift(self.active.size - 1, 1)
                return level
        return 0.0

    def _leave(self, position: int) -> None:
        self.active.drop(position)
        self._shift(self.active.size, -1)
        # A column that was a combination of the active ones may no longer be.
        self._free[:] = True
        self._free[self.active.chosen] = False

    def _shift(self, position: int, direction: int) -> None:
        axis, (along_target, along_signs) = self.active.axis(position)
        products = self._columns @ axis
        self._start -= direction * along_target * products
        self._rate += direction * along_signs * products


def follow(training: Training, problem: Problem, lasso: bool) -> tuple[Indices, Matrix, bool]:
    """The columns that ever enter, their slopes at each knot, and whether the path reached λ = 0."""
    length = float(np.linalg.norm(problem.target))
    noise = 16 * EPSILON * length
    walk = _Walk(problem, lasso, noise)
    knots: list[Slopes] = []
    for event in range(_EVENTS_PER_COLUMN * (problem.most + 1)):
        if event % 256 == 255:
            training.progress(f"knot {len(knots)}", walk.active.size / problem.most)
            training.reserve(40 * len(knots) * min(len(knots), len(problem.columns)))
        previous = walk.level
        _, slopes = knot = walk.advance()
        sizes = np.abs(slopes)
        norm, stalled = sizes.sum(), walk.level >= previous * (1 - 16 * TIE)
        slopes[sizes <= max(noise, EPSILON * norm)] = 0.0
        moved = not stalled or _apart(knot, knots[-1])
        # So near the end, a jump comes from rounding among nearly collinear columns.
        if (stalled and moved and walk.level < _NEAR_THE_END * length) or norm > _LARGEST_NORM * length:
            return *slopes_of(knots), False
        if moved:
            knots.append(knot)
        elif np.count_nonzero(slopes) < np.count_nonzero(knots[-1][1]):
            knots[-1] = knot
        # Any lower, and a column that is all but a combination of the others could steer the path.
        if walk.level <= ALIAS_TOLERANCE * np.sqrt(walk.active.rss):
            return *slopes_of(knots), walk.level == 0
    raise Refusal("NOT_CONVERGED", "the path of `lars` does not end; set `ridge` above 0, or use `lasso`")


def _apart(knot: Slopes, other: Slopes) -> bool:
    """Tied events share a knot. But between nearly equal columns, weight can move while λ hardly does."""
    _, (first, second) = slopes_of([knot, other])
    return bool(np.abs(first - second).sum() > ALIAS_TOLERANCE * np.abs(first).sum())
