"""Finds, by linear programming, the columns along which a likelihood rises for ever."""

from collections.abc import Callable

import numpy as np

from betahat.numerics.arrays import Codes, Indices, Mask, Matrix, Vector
from betahat.numerics.least_squares import DenseDesign

_BATCH = 500
_SLACK = 1e-8
_MOST_DIRECTIONS = 5


def separating_columns(design: DenseDesign, usable: Indices, signs: Vector) -> Indices | None:
    """Looks for b with Xb ≥ 0 where the sign is 1, ≤ 0 where it is -1 and 0 where it is 0, but not 0 everywhere."""
    flat = np.flatnonzero(signs == 0)
    rows = np.concatenate([np.arange(len(signs)), flat])
    sides = np.concatenate([np.where(signs == 0, 1.0, signs), -np.ones(len(flat))])
    return _search(
        design,
        usable,
        total=design.project(signs),
        margins=lambda direction: sides * design.times(direction)[rows],
        constraints=lambda chosen: sides[chosen, None] * design.block(rows[chosen]),
    )


def separating_columns_of_classes(
    design: DenseDesign, usable: Indices, response: Codes, classes: int
) -> Indices | None:
    """Looks for coefficients under which no row's own class scores below another, and some score above."""
    indicators = np.eye(classes)[:, 1:]

    def margins(direction: Vector) -> Vector:
        scores = np.column_stack([np.zeros(design.rows), *map(design.times, direction.reshape(classes - 1, -1))])
        return np.ravel(scores[np.arange(design.rows), response, None] - scores)

    def constraints(chosen: Indices) -> Matrix:
        rows, rivals = np.divmod(chosen, classes)
        contrasts = indicators[response[rows]] - indicators[rivals]
        return np.reshape(contrasts[:, :, None] * design.block(rows)[:, None, :], (len(chosen), -1))

    total = np.concatenate([design.project(classes * (response == one) - 1.0) for one in range(1, classes)])
    return _search(design, usable, total, margins, constraints)


def _search(
    design: DenseDesign,
    usable: Indices,
    total: Vector,
    margins: Callable[[Vector], Vector],
    constraints: Callable[[Indices], Matrix],
) -> Indices | None:
    """The positions of the columns in each sparse separating direction in turn, or None if there is none."""
    copies = len(total) // design.size
    scale = np.tile(np.sqrt(np.diag(design.gram(None)) / design.rows), copies)
    scale[scale == 0] = 1.0
    position = np.arange(len(total)) % design.size
    costs = np.where((position == 0) & design.intercept, 1e-3, 1.0)
    free = np.isin(position, usable)
    culprits: Indices | None = None
    for _ in range(_MOST_DIRECTIONS):
        direction = _sparsest_direction(
            total / scale, costs, free, lambda b: margins(b / scale), lambda chosen: constraints(chosen) / scale
        )
        if direction is None:
            break
        found = np.unique(position[(np.abs(direction) > 1e-6 * np.abs(direction).max()) & (costs == 1)])
        culprits = found if culprits is None else np.union1d(culprits, found)
        free &= ~np.isin(position, found)
    return culprits


def _sparsest_direction(
    total: Vector,
    costs: Vector,
    free: Mask,
    margins: Callable[[Vector], Vector],
    constraints: Callable[[Indices], Matrix],
) -> Vector | None:
    """Minimises ‖b‖₁ with no margin negative and their sum positive, adding rows only as they are violated."""
    from scipy import optimize  # slow to import, and only fits need it

    if not np.any(total[free]):
        return None
    aim = total[free] / np.abs(total[free]).max()
    active = np.empty((0, len(aim)))
    seen = np.empty(0, np.intp)
    while True:
        result = optimize.linprog(
            np.tile(costs[free], 2),
            A_ub=np.hstack([-active, active]),
            b_ub=np.zeros(len(active)),
            A_eq=np.hstack([aim, -aim])[None],
            b_eq=[1.0],
            options={"primal_feasibility_tolerance": _SLACK / 10},
        )
        if not result.success or result.x is None:
            return None
        direction = np.zeros(len(total))
        direction[free] = result.x[: len(aim)] - result.x[len(aim) :]
        slack = margins(direction)
        slack[seen] = 0.0
        worst = np.argsort(slack)[:_BATCH]
        worst = worst[slack[worst] < -_SLACK]
        if not len(worst):
            return direction
        seen = np.concatenate([seen, worst])
        active = np.vstack([active, constraints(worst)[:, free]])
