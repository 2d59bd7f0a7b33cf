"""Refuses a fit whose unpenalised coefficients are infinite or not unique."""

import numpy as np

from betahat.numerics.least_squares import DenseDesign
from betahat.numerics.separation import separating_columns, separating_columns_of_classes
from betahat.plugin import Matrix, Refusal, listed
from betahat_plugins.shrinkage.problem import Problem

# The least eigenvalue of the columns' correlations at which cross-products still leave six digits.
_COLLINEAR = 1e-10


def require_estimate(problem: Problem, least_penalty: float, gram: Matrix | None = None) -> None:
    """`gram`, of every position, saves a pass over the rows."""
    task, count = problem.task, problem.free if least_penalty else problem.size
    if count == 1:
        return
    way_out = "take it out of `unpenalized`" if least_penalty else "use a `penalty` above 0"
    if count > len(task.matrix):
        raise Refusal(
            "TOO_MANY_COLUMNS",
            f"{count} coefficients have no penalty, but there are only {len(task.matrix)} rows; "
            + ("name fewer terms in `unpenalized`" if least_penalty else way_out),
        )
    if gram is None:
        design = DenseDesign(problem.design(np.arange(count))[:, 1:], np.zeros(count - 1), intercept=True)
        _require_independence(problem, design.gram(task.shares), way_out)
        _require_overlap(problem, design, way_out)
    else:
        _require_independence(problem, gram[:count, :count], way_out)


def _require_independence(problem: Problem, gram: Matrix, way_out: str) -> None:
    values, vectors = np.linalg.eigh(gram)
    if values[0] < _COLLINEAR:
        names = problem.names(np.flatnonzero(np.abs(vectors[:, 0]) > 1e-3))
        raise Refusal(
            "COLLINEAR",
            f"{listed(names)} are collinear and have no penalty, so their estimates are not unique; "
            f"drop one, or {way_out}",
        )


def _require_overlap(problem: Problem, design: DenseDesign, way_out: str) -> None:
    task, usable = problem.task, np.arange(design.size)
    if task.family == "gaussian":
        return
    if task.family == "multinomial":
        culprits = separating_columns_of_classes(design, usable, task.response.astype(np.int32), task.outputs)
    else:
        signs = (task.response == 1) * float(task.family == "binomial") - (task.response == 0)
        culprits = separating_columns(design, usable, signs)
    if culprits is not None:
        raise Refusal(
            "SEPARATION",
            f"separation: {listed(problem.names(culprits))} predicts the response perfectly for some rows, so with no "
            f"penalty its estimate is infinite; drop or merge it, or {way_out}",
        )
