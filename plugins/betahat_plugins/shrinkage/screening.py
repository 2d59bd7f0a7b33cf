"""Follows a path on the few columns likely to matter, and checks several penalties in one pass over the rest."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from betahat.plugin import Matrix, Vector
from betahat_plugins.shrinkage.newton import Newton
from betahat_plugins.shrinkage.problem import FIT_GAP, PATH_GAP, Problem, Solution

# Beside the active columns, a working set has a 32nd of the others, within these bounds.
_LEAST_SPARE, _MOST_SPARE = 16, 160
# A batch has at most this many penalties, and ends at this share of its first.
_BATCH, _BATCH_FALL = 12, 0.6
# A longer leap between two penalties is taken in stages.
_LEAP, _MOST_STAGES = 0.6, 30


class Start(NamedTuple):
    """The fit of the unpenalised positions alone."""

    solution: Solution
    slope: Matrix  # by output and position
    curvature: float  # the rows' mean


def null_fit(problem: Problem) -> Start:
    task = problem.task
    start = np.zeros((task.outputs, problem.free))
    mean = task.shares @ task.response
    if task.family == "multinomial":
        start[:, 0] = np.log(np.bincount(task.response.astype(int), task.shares))
    elif task.family == "binomial":
        start[:, 0] = np.log(mean / (task.shares @ (1 - task.response))) - task.shares @ task.offset
    elif task.family == "poisson":
        start[:, 0] = np.log(mean / (task.shares @ np.exp(task.offset - task.offset.max()))) - task.offset.max()
    newton = Newton(problem, np.arange(problem.free), start)
    solution, point = newton.solve(0.0, 1.0, FIT_GAP), newton.point
    return Start(solution, problem.slopes(point.scores.T), float(np.mean(task.shares @ point.curvatures)))


def emptying_penalty(problem: Problem, slope: Matrix) -> float:
    """The lasso's least penalty that leaves every penalised coefficient at zero."""
    return float(np.max(np.abs(slope[..., problem.free :]) / problem.factors[problem.free :], initial=0.0))


def follow(
    problem: Problem, start: Start, penalties: Sequence[float], l1_ratio: float, allowed: float
) -> list[Solution]:
    """The penalties must fall."""
    top = emptying_penalty(problem, start.slope) / max(l1_ratio, 1e-3)
    stages = _staged(top, penalties) if l1_ratio else list(penalties)
    wanted = set(penalties)
    gaps = [allowed if value in wanted else PATH_GAP for value in stages]
    solutions = _screened(problem, start, top, stages, l1_ratio, gaps) if l1_ratio else []
    if (done := len(solutions)) < len(stages):
        newton = Newton(problem, np.arange(problem.size), _spread(problem, solutions[-1] if done else start.solution))
        for value, gap in zip(stages[done:], gaps[done:], strict=True):
            problem.task.progress("path", len(solutions) / len(stages))
            solutions.append(newton.solve(value, l1_ratio, gap))
    return [solution for value, solution in zip(stages, solutions, strict=True) if value in wanted]


def _staged(top: float, penalties: Sequence[float]) -> list[float]:
    stages: list[float] = []
    for value in penalties:
        above = min([top, *stages[-1:]])
        if 0 < value < _LEAP * above:
            count = min(math.ceil((math.log(value) - math.log(above)) / math.log(_LEAP)), _MOST_STAGES)
            stages += np.geomspace(above, value, count + 1)[1:-1].tolist()
        stages.append(value)
    return stages


def _spread(problem: Problem, solution: Solution) -> Matrix:
    coefficients = np.zeros((problem.task.outputs, problem.size))
    coefficients[:, solution.positions] = solution.coefficients
    return coefficients


def _screened(
    problem: Problem, start: Start, top: float, stages: list[float], l1_ratio: float, gaps: list[float]
) -> list[Solution]:
    """The first stages: those that need under half of the columns."""
    factors, solutions = problem.factors, list[Solution]()
    latest, kept = start.solution, np.arange(problem.free)
    # The last batch's penalties and slopes, which foretell the next one's.
    values, slopes = np.array([top]), start.slope[None]
    while (done := len(solutions)) < len(stages) and stages[done]:
        problem.task.progress("path", done / len(stages))
        batch = [value for value in stages[done : done + _BATCH] if value >= _BATCH_FALL * stages[done]]
        coefficients = _spread(problem, latest)
        working = np.asarray(coefficients.any(axis=0))
        working[kept] = True
        count = int(working.sum())
        spare = max(min(problem.size // 32, _MOST_SPARE), _LEAST_SPARE, count // 2)
        if 2 * (count + spare) > problem.size:
            break
        urgency = _foretold(values, slopes, batch[-1]) / np.where(working, np.inf, factors)
        working[np.argpartition(urgency, -spare)[-spare:]] = True
        positions = np.flatnonzero(working)

        newton, tried, scores = Newton(problem, positions, coefficients[:, positions]), [], []
        for value, gap in zip(batch, gaps[done:], strict=False):
            tried.append(newton.solve(value, l1_ratio, gap))
            scores.append(newton.point.scores.T)
        values, slopes = np.array(batch), problem.slopes(np.concatenate(scores)).reshape(len(batch), -1, problem.size)
        kept = np.arange(problem.free)
        for latest, value, slope, gap in zip(tried, batch, slopes, gaps[done:], strict=False):
            excess = np.abs(slope).max(axis=0) - value * l1_ratio * factors
            excess[positions] = 0.0
            if excess.max() > problem.aim(gap, value):
                # After a batch with no progress the set only grows, so the loop must end.
                worst = np.argpartition(excess, -spare)[-spare:]
                kept = np.append(positions if len(solutions) == done else kept, worst[excess[worst] > 0])
                break
            solutions.append(latest._replace(gap=max(latest.gap, excess.max() / problem.scale)))
    return solutions


def _foretold(values: Vector, slopes: Matrix, penalty: float) -> Vector:
    """The size of each position's slope at this penalty, were it to go on changing as it has."""
    middle = (len(values) - 1) // 2
    ahead = (values[-1] - penalty) / (values[middle] - values[-1]) if values[middle] > values[-1] else 0.0
    return np.asarray(np.abs(slopes[-1] + min(ahead, 3.0) * (slopes[-1] - slopes[middle])).max(axis=0))
