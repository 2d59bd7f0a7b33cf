"""Follows the piecewise linear path of least angle regression, or of the lasso, from knot to knot.

Between knots the slopes are (X'X)⁻¹(X'y - λ signs), where λ is the correlation that the active columns share. Each
knot is solved afresh from that, so errors do not build up along the path.
"""

import numpy as np

from betahat.numerics.arrays import EPSILON
from betahat.plugin import Indices, Matrix, Refusal, Training, Vector
from betahat_plugins.selection.active import ActiveSet, slopes_of
from betahat_plugins.selection.kernels import next_entry, next_exit
from betahat_plugins.selection.problem import TIE, Problem

_EVENTS_PER_COLUMN = 100


def follow(training: Training, problem: Problem, lasso: bool) -> tuple[Indices, Matrix]:
    """The columns that ever enter, and their slopes at each knot."""
    columns, active = problem.columns, ActiveSet(problem)
    noise = 16 * EPSILON * float(np.linalg.norm(problem.target))
    # Each column's correlation with the residual is lines[0] + λ lines[1].
    lines = np.array([columns @ problem.target, np.zeros(len(columns))])
    signs, free = np.zeros(len(columns)), np.ones(len(columns), bool)
    knots: list[tuple[Indices, Vector]] = []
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
        chosen, ends, rates = active.chosen.copy(), active.slopes(), active.equiangular()
        ends[np.abs(ends) <= noise] = 0.0
        leaving, exit_level = next_exit(ends, rates, signs[chosen], level, noise) if lasso else (-1, 0.0)
        exact = active.rss <= problem.noise**2
        while True:
            entering, entry_level = (-1, 0.0) if exact else next_entry(lines[0], lines[1], free, level, noise)
            if entry_level <= exit_level:
                break
            signs[entering], free[entering] = np.sign(lines[0, entering]), False
            if active.add(entering, signs[entering]):
                break

        reached = max(entry_level, exit_level)
        if reached < level * (1 - 16 * TIE):  # tied events share a knot
            knots.append((chosen, ends - reached * rates))
        level = reached
        if level == 0:
            return slopes_of(knots)
        if entry_level > exit_level:
            shift_lines(active.size - 1, 1)
        else:
            last_columns, last_slopes = knots[-1]
            last_slopes[last_columns == chosen[leaving]] = 0.0
            active.drop(leaving)
            shift_lines(active.size, -1)
            # A column that was a combination of the active ones may no longer be.
            free[:] = True
            free[active.chosen] = False
    raise Refusal("NOT_CONVERGED", "the path of `lars` does not end; set `ridge` above 0, or use `lasso`")
