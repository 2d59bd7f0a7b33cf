"""The search through all subsets, within a budget of work."""

import math
from collections.abc import Collection

import numpy as np

from betahat.numerics.least_squares import invert
from betahat.plugin import Matrix, Refusal, Training, Vector
from betahat_plugins.selection.criteria import Criterion
from betahat_plugins.selection.problem import Problem
from betahat_plugins.selection.stepwise import Model, forward
from betahat_plugins.selection.tree import TRUSTED_INFLATION, Records, Stack, explore

# In cells of a matrix touched, so that a request has the same outcome on any machine.
_BUDGET, _SLICE = 2 * 10**10, 10**8


def exhaustive(
    training: Training, problem: Problem, sizes: Collection[int], criterion: Criterion | None = None
) -> list[Model]:
    """A model of each size from 0. It is sure to be the best at `sizes`, or only at the size a criterion chooses."""
    models = forward(training, problem, max(sizes))
    largest, count = len(models) - 1, len(problem.columns)
    if largest < 2:
        return models
    # No bound helps while the columns can still fit exactly, so that much of the tree must all be visited.
    surplus = max(count - problem.most + 1, 0) if problem.wide else 0
    if math.comb(surplus + largest - 2, largest - 1) * count * (problem.most - largest + 1) > _BUDGET:
        raise _too_large(count, largest)

    rss = np.maximum([model.rss for model in models], problem.noise**2)
    wanted = np.isin(np.arange(largest + 1), np.minimum(list(sizes), largest))
    subsets = np.zeros((largest + 1, largest), np.intp)
    for size, model in enumerate(models):
        subsets[size, :size] = model.columns
    factor, charge = (criterion.factor, criterion.charge) if criterion else (0.0, 0.0)
    bars, ceilings = np.where(wanted, rss, -1.0), _ceilings(problem)
    records = Records(subsets, rss, bars, problem.floors, ceilings, problem.noise**2, factor, charge)
    if criterion:
        best = criterion.choose(rss)
        steps = np.arange(largest + 1) - best
        np.minimum(records.bars, rss[best] / factor**steps - charge * steps, out=records.bars)

    stack, depth, done = _root(training, problem, models[-1]), 0, 0
    while depth >= 0:
        if done > _BUDGET:
            raise _too_large(count, largest)
        training.progress("searching subsets", None)
        depth, more = explore(stack, records, depth, _SLICE)
        done += more
    return [Model(subsets[size, :size], rss[size]) for size in range(largest + 1)]


def _root(training: Training, problem: Problem, greedy: Model) -> Stack:
    count, depths = len(problem.columns), len(greedy.columns) + 1
    order = np.concatenate([greedy.columns, np.setdiff1d(np.arange(count), greedy.columns)])
    factor = _triangle(np.vstack([problem.columns[order], problem.target]))
    training.reserve(depths * factor.nbytes)
    stack = Stack(
        np.zeros((depths, *factor.shape)),
        np.zeros((depths, count), np.intp),
        np.zeros((depths, count)),
        np.zeros((depths, 2)),
        np.zeros((depths, 5), np.intp),
    )
    stack.factors[0], stack.columns[0], stack.shapes[0] = factor, order, (0, count, len(factor), len(greedy.columns), 0)
    return stack


def _ceilings(problem: Problem) -> Vector:
    """A diagonal that (X'X)⁻¹ lies below. It is infinite if the columns are collinear, or nearly."""
    if len(problem.columns) == problem.most:
        inverse = invert(_triangle(problem.columns))
        if np.abs(inverse).max() < TRUSTED_INFLATION**0.5:
            lengths = np.linalg.norm(inverse, axis=1)
            return np.asarray((lengths * np.linalg.norm(inverse / lengths[:, None], 2)) ** 2)
    return np.full(len(problem.columns), np.inf)


def _triangle(columns: Matrix) -> Matrix:
    return np.asarray(np.linalg.qr(columns.T, mode="r"))


def _too_large(count: int, largest: int) -> Refusal:
    return Refusal(
        "SEARCH_TOO_LARGE",
        f"an exhaustive search for up to {largest:,} of {count:,} columns would take too long; ask for a smaller "
        "`size`, set `method` to `forward`, `hybrid` or `backward`, or use `lasso`",
    )
