"""Chooses the method for a task, and keeps the work that its grid, path and folds share."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence

import numpy as np

from betahat.numerics.columns import moments
from betahat.numerics.least_squares import safe_cholesky, unless_ones
from betahat.numerics.summaries import Fold, Joined
from betahat.plugin import Indices
from betahat.plugin.linear import LinearSweep
from betahat_plugins.shrinkage.existence import require_estimate
from betahat_plugins.shrinkage.problem import PATH_GAP, Problem, Solution, Task
from betahat_plugins.shrinkage.products import CrossProducts
from betahat_plugins.shrinkage.ridge import Rotation, closed_form, safe_triangle, triangle_of_rows
from betahat_plugins.shrinkage.screening import Start, emptying_penalty, follow, null_fit

_GRID_SIZE = 100
# A model's penalty and l1_ratio.
Setting = tuple[float, float]


class Solver:
    def __init__(self, task: Task, products: CrossProducts | None = None) -> None:
        rows, columns = task.matrix.shape
        if products is None and task.family == "gaussian" and columns < rows:
            task.reserve(96 * columns**2)
            joined = Joined.of(task.matrix, task.response, task.weights)
            products = CrossProducts.of(task, joined.origin, joined.gram(unless_ones(task.weights)))
        self._products = products
        self._problem = products.problem if products else _problem_of_rows(task)
        self._gram = products.gram if products else None
        require_estimate(self._problem, 1.0, self._gram)

    @property
    def constant_columns(self) -> Indices:
        return np.flatnonzero(self._problem.moments.spread == 0)

    @functools.cached_property
    def _start(self) -> Start:
        return null_fit(self._problem)

    def grid(self, l1_ratio: float) -> list[float]:
        """From the empty model down, as glmnet's, and on until the ridge part too is slight."""
        problem = self._problem
        if problem.free == problem.size:
            return [1.0]
        curvature = 1.0 if problem.task.family == "gaussian" else self._start.curvature
        # Ridge halves a lone column's coefficient at this penalty.
        halving = curvature / problem.factors[problem.free :] ** 2
        top, bottom = 100 * halving.sum(), 1e-4 * halving.min()
        if l1_ratio:
            slope = self._products.null_slope() if self._products else self._start.slope
            top = emptying_penalty(problem, slope) / l1_ratio or 1.0
            slight = halving.min() / (1 - l1_ratio) if l1_ratio < 1 else np.inf
            bottom = (1e-2 if problem.wide else 1e-4) * min(top, slight)
        return [float(value) for value in np.geomspace(top, bottom, _GRID_SIZE)]

    def sweep(self, settings: Sequence[Setting], allowed: float) -> LinearSweep:
        """The models, each with a gap no larger than that allowed."""
        problem, found = self._problem, dict[Setting, Solution]()
        if min(penalty for penalty, _ in settings) == 0:
            require_estimate(problem, 0.0, self._gram)
        for l1_ratio in {l1_ratio for _, l1_ratio in settings}:
            penalties = sorted({penalty for penalty, own in settings if own == l1_ratio}, reverse=True)
            solutions = self._path(penalties, l1_ratio, allowed)
            found |= {(penalty, l1_ratio): one for penalty, one in zip(penalties, solutions, strict=True)}
        ordered = [found[setting] for setting in settings]
        sweep = problem.sweep(ordered)
        if problem.task.family == "gaussian" and not any(l1_ratio for _, l1_ratio in settings):
            rows = np.count_nonzero(problem.task.weights)
            spare = rows - 1 - sweep.columns["df"]
            mean_squares = np.array([one.mean_square for one in ordered])
            sweep.columns["gcv"] = mean_squares * (rows / np.where(spare > 1e-9 * rows, spare, np.nan)) ** 2
        return sweep

    def shares_folds(self, folds: Sequence[Indices]) -> bool:
        """Whether to use `sweep_folds`, which holds the cross-products of every fold."""
        rows, columns = self._problem.task.matrix.shape
        return self._products is not None and columns < rows - max(map(len, folds)) and len(folds) * columns < 2 * rows

    def sweep_folds(self, settings: Sequence[Setting], folds: Sequence[Indices]) -> Iterator[LinearSweep]:
        """The models of the rows outside each fold, from the sum of the other folds' cross-products."""
        task, origin = self._problem.task, np.append(self._problem.moments.centre, self._problem.level)
        task.reserve(8 * (len(folds) + 1) * 12 * len(origin) ** 2)
        parts = Joined.of(task.matrix, task.response, task.weights, origin).grams(task.weights, folds)
        total = np.sum(parts, axis=0)
        for rows, part in zip(folds, parts, strict=False):
            rest = total - part
            # A column may vary only, or mostly, within the fold. Then subtraction leaves too few digits.
            accurate = np.all(np.diag(rest) >= 1e-3 * np.diag(total))
            weights = task.weights.copy()
            weights[rows] = 0.0
            products = CrossProducts.of(dataclasses.replace(task, weights=weights), origin, rest) if accurate else None
            solver = Solver(products.problem.task, products) if products else Solver(_without(task, rows))
            sweep = solver.sweep(settings, PATH_GAP)
            if (triangle := safe_cholesky(part)) is not None:
                sweep.held_out_rss = Fold(origin, triangle).rss(sweep)
            yield sweep

    def _path(self, penalties: Sequence[float], l1_ratio: float, allowed: float) -> list[Solution]:
        problem = self._problem
        if l1_ratio and self._products:
            return self._products.path(penalties, l1_ratio, allowed)
        if l1_ratio:
            return follow(problem, self._start, penalties, l1_ratio, allowed)
        if self._gram is not None and (triangle := safe_triangle(self._gram)) is not None:
            return closed_form(problem, triangle, penalties, allowed)
        return self._ridge_of_rows(penalties, allowed)

    def _ridge_of_rows(self, penalties: Sequence[float], allowed: float) -> list[Solution]:
        rotation = Rotation(self._problem) if self._problem.wide else None
        problem = rotation.problem if rotation else self._problem
        if problem.task.family == "gaussian":
            solutions = closed_form(problem, triangle_of_rows(problem), penalties, allowed)
        else:
            solutions = follow(problem, null_fit(problem) if rotation else self._start, penalties, 0.0, allowed)
        return rotation.undo(solutions) if rotation else solutions


def _without(task: Task, rows: Indices) -> Task:
    task.reserve(task.matrix.nbytes)
    response, weights, offset = (np.delete(values, rows) for values in (task.response, task.weights, task.offset))
    matrix = np.delete(task.matrix, rows, axis=0)
    return dataclasses.replace(task, matrix=matrix, response=response, weights=weights, offset=offset)


def _problem_of_rows(task: Task) -> Problem:
    (centre,), (spread,) = moments(task.response[:, None], task.weights)
    scale = {"multinomial": 0.5, "poisson": np.hypot(centre, spread)}.get(task.family, spread) or 1.0
    return Problem(task, moments(task.matrix, task.weights), centre if task.family == "gaussian" else 0.0, scale)
