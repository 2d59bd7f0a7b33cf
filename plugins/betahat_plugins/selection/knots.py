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


def follow(training: Training, problem: Problem, lasso: bool) -> tuple[Indices, Matrix, bool]:
    """The columns that ever enter, their slopes at each knot, and whether the path reached λ = 0."""
    columns, active = problem.columns, ActiveSet(problem)
    length = float(np.linalg.norm(problem.target))
    noise = 16 * EPSILON * length
    # Each column's correlation with the residual is lines[0] + λ lines[1].
    lines = np.array([columns @ problem.target, np.zeros(len(columns))])
    signs, free = np.zeros(len(columns)), np.ones(len(columns), bool)
    knots: list[Slopes] = []
    level = np.inf

    def shift_lines(position: int, direction: int) -> None:
        axis, (along_target, along_signs) = active.axis(position)
        products = columns @ axis
        lines[0] -= direction * along_target * products
        lines[1] += direction * along_signs * products

    for event in range(_EVENTS_PER_COLUMN * (problem.most + 1)):
        if event % 256 == 255:
            training.progress(f"knot {len(knots)}", active.size / problem.most)
            training.reserve(40 * len(knots) * min(len(knots), len(columns)))
        leaving, exit_level = -1, 0.0
        if lasso:
            leaving, exit_level = next_exit(active.slopes(), active.equiangular(), signs[active.chosen], level, noise)
        exact = active.rss <= problem.noise**2
        while True:
            entering, entry_level = (-1, 0.0) if exact else next_entry(lines[0], lines[1], free, level, noise)
            if entry_level <= exit_level:
                break
            signs[entering], free[entering] = np.sign(lines[0, entering]), False
            if active.add(entering, signs[entering]):
                shift_lines(active.size - 1, 1)
                break
        if exit_level > 0 and exit_level >= entry_level:
            active.drop(leaving)
            shift_lines(active.size, -1)
            # A column that was a combination of the active ones may no longer be.
            free[:] = True
            free[active.chosen] = False

        # A knot is solved without the column that enters or leaves there, whose slope is then exactly 0.
        size = active.size - (entry_level > exit_level)
        previous, level = level, max(entry_level, exit_level)
        knot = active.chosen[:size].copy(), active.slopes_at(level, size)
        norm = float(np.abs(knot[1]).sum())
        stalled = level >= previous * (1 - 16 * TIE)
        # So near the end, a stall comes from rounding among nearly collinear columns, and not from a tie.
        lost = stalled and level < _NEAR_THE_END * length and _apart(knot, knots[-1])
        if lost or norm > _LARGEST_NORM * length:
            return *slopes_of(knots), False
        knot[1][np.abs(knot[1]) <= max(noise, EPSILON * norm)] = 0.0
        if not stalled or _apart(knot, knots[-1]):
            knots.append(knot)
        elif np.count_nonzero(knot[1]) < np.count_nonzero(knots[-1][1]):
            knots[-1] = knot
        # Any lower, and a column that is all but a combination of the others could steer the path.
        if level <= ALIAS_TOLERANCE * np.sqrt(active.rss):
            return *slopes_of(knots), level == 0
    raise Refusal("NOT_CONVERGED", "the path of `lars` does not end; set `ridge` above 0, or use `lasso`")


def _apart(knot: Slopes, other: Slopes) -> bool:
    """Tied events share a knot. But between nearly equal columns, weight can move while λ hardly does."""
    _, (first, second) = slopes_of([knot, other])
    return bool(np.abs(first - second).sum() > ALIAS_TOLERANCE * np.abs(first).sum())
