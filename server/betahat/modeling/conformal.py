"""Prediction intervals from held-out residuals, for a regression that has none of its own."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from betahat import limits
from betahat.errors import Refusal
from betahat.modeling.folds import make_folds
from betahat.modeling.manifest import Margins
from betahat.modeling.problem import Problem
from betahat.modeling.sweeping import EachFit, Grid
from betahat.numerics.arrays import Indices, Vector
from betahat.numerics.families import make_family
from betahat.plugin import Params, Rows, Sweep

_FOLDS = 5
# This many held-out units pin a 95% interval's coverage to within about a point. More would only cost time.
_ENOUGH_UNITS = 1000
_LEAST_RESIDUALS = 19


def learn_margins(problem: Problem, params: Params) -> Margins:
    """Refuses where there are too few rows, or where the rows outside a fold cannot be fitted."""
    units, name = int(problem.units.max()) + 1, problem.estimator.family(problem.params) or "gaussian"
    if len(problem.units) < _LEAST_RESIDUALS:
        raise Refusal("TOO_FEW_ROWS", f"it takes at least {_LEAST_RESIDUALS} rows")
    count = min(max(_FOLDS, units // _ENOUGH_UNITS), units, limits.FOLDS)
    folds, family, found = make_folds(problem, count)[: math.ceil(_ENOUGH_UNITS * count / units)], make_family(name), []
    shortcut = _shortcut(problem, params, folds)
    for number, fold in enumerate(folds):
        problem.workspace.progress("held-out residuals", number / len(folds))
        if shortcut:
            mean = _means(next(shortcut)[0], problem.rows.take(fold).encoded(problem.encoder))
        else:
            mean = _refitted_means(problem, params, fold)
        found.append(np.abs(problem.rows.response[fold] - mean) / np.sqrt(family.variance(mean)))
    sizes = np.sort(np.concatenate(found))
    # A row that the model would refuse needs no interval.
    if len(sizes := sizes[~np.isnan(sizes)]) < _LEAST_RESIDUALS:
        raise Refusal("TOO_FEW_ROWS", f"fewer than {_LEAST_RESIDUALS} held-out rows could be predicted")
    return Margins(sizes, name)


def _shortcut(problem: Problem, params: Params, folds: Sequence[Indices]) -> Iterator[Sequence[Sweep]] | None:
    """The fit is a path of one point, whose folds the estimator may be able to share work among."""
    over = next(iter(problem.estimator.tunable), "")
    value = getattr(params, over, None)
    shortcut = Grid(problem, {over: [value]}).shortcut(folds) if isinstance(value, int | float) else None
    if not shortcut:
        problem.training.scratch.clear()
    return shortcut


def _refitted_means(problem: Problem, params: Params, fold: Indices) -> Vector:
    part = problem.without(fold)
    return _means(EachFit(problem.estimator, part.training, [params]), problem.rows.take(fold).encoded(part.encoder))


def _means(sweep: Sweep, rows: Rows) -> Vector:
    arrays = sweep.predict(rows)
    return arrays["mean"][0] if "mean" in arrays else np.full(len(rows.matrix), np.nan)


def conformal_interval(margins: Margins, mean: Vector, level: float) -> dict[str, Vector]:
    count, family = len(margins.sizes), make_family(margins.family)
    rank = math.ceil(round((count + 1) * level, 9))
    if rank > count:
        raise Refusal(
            "NO_INTERVAL",
            f"`level` is {level:g}, but this version's {count:,} held-out residuals support at most "
            f"{math.floor(1e4 * count / (count + 1)) / 1e4:g}",
            "FAILED_PRECONDITION",
        )
    reach = margins.sizes[max(rank, 1) - 1] * np.sqrt(family.variance(mean))
    lower, upper = np.clip([mean - reach, mean + reach], family.lowest, family.highest)
    return {"std_error": np.full(len(mean), np.nan), "lower": lower, "upper": upper}
