"""What the host adds to any fit, for its plots and for measuring drift."""

import contextlib
import dataclasses

import numpy as np

from betahat.design.verdicts import Verdicts
from betahat.errors import Refusal
from betahat.modeling.curves import residuals
from betahat.modeling.drift import Watched, learn_profile
from betahat.modeling.manifest import Profile
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Problem
from betahat.numerics.blocks import some_rows
from betahat.plugin import Table
from betahat.plugin.linear import LinearSweep

_ROWS, _CURVE_POINTS, _MOST_PATHS = 500, 101, 30


def look_back(problem: Problem, predictor: Predictor) -> tuple[Profile | None, dict[str, Table]]:
    """Predicts some training rows, for their histograms and the table `residuals`."""
    rows = problem.rows.take(some_rows(len(problem.rows.weights), _ROWS))
    answers = predictor.answer(rows.numbers, rows.codes, Verdicts(len(rows.weights)), Options())
    outcome, mean, tables = predictor.recipe.outcome, answers.numbers.get("mean"), _curve(problem, predictor)
    if mean is not None and outcome.label and (known := ~np.isnan(mean)).any():
        observed = rows.response if outcome.event is None else (rows.response == outcome.event) * 1.0
        tables["residuals"] = residuals(mean[known], observed[known], rows.weights[known])
    values = Watched(predictor.recipe.inputs).values(rows.numbers, rows.codes, answers, slice(None))
    return learn_profile(values), tables


def _curve(problem: Problem, predictor: Predictor) -> dict[str, Table]:
    """A model of one number can be drawn whole."""
    inputs, gathered = predictor.recipe.inputs, problem.learned.inputs
    if inputs.widths != [1] or inputs.categories:
        return {}
    x = np.linspace(gathered.minimum, gathered.maximum, _CURVE_POINTS)
    options = Options("confidence" if "confidence" in predictor.intervals else None)
    columns = predictor.answer(x, [], Verdicts(len(x)), options).numbers
    shown: Table = {name: columns[name] for name in ("mean", "density", "lower", "upper") if name in columns}
    return {"curve": {"x": x[:, 0], **shown}} if shown else {}


def coefficient_path(problem: Problem, path: Table) -> dict[str, Table]:
    """For a tuned linear model: the slopes of its weightiest columns, along the grid that it was chosen from."""
    sweep, over = None, problem.estimator.open_parameter(problem.params) or ""
    with contextlib.suppress(Refusal):
        sweep = problem.estimator.fit_path(problem.training, problem.params, over, list(map(float, path["value"])))
    if not isinstance(sweep, LinearSweep):
        return {}
    largest = np.maximum(sweep.slopes.max(axis=0), -sweep.slopes.min(axis=0))
    sizes = (largest if largest.ndim == 1 else largest.max(axis=1)) * sweep.moments.spread[sweep.used]
    kept = np.sort(np.argsort(-sizes, kind="stable")[:_MOST_PATHS])
    table = dataclasses.replace(sweep, used=sweep.used[kept], slopes=sweep.slopes[:, kept]).coefficients(
        problem.training
    )
    # Without the other columns, the intercepts are not the models'.
    slopes = np.not_equal(table["term"], "(Intercept)")
    return {"coefficient_path": {name: np.asarray(values)[slopes] for name, values in table.items()}}
