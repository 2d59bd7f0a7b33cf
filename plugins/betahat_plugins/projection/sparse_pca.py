"""The sparse principal components of Zou, Hastie and Tibshirani (2006)."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveInt, model_validator

from betahat.numerics.least_squares import invert
from betahat.plugin import Fit, Matrix, Refusal, Training, Vector
from betahat_plugins.projection.cloud import Cloud, ScaleParams, cloud_of
from betahat_plugins.projection.homotopy import Homotopy
from betahat_plugins.projection.pca import Projection, describe
from betahat_plugins.projection.principal import required_axes, signs
from betahat_plugins.projection.projector import projector_state

T = TypeVar("T", int, float)
# Components can drift for thousands of rounds. They follow spca's own steps for as long as it runs, and then speed up.
_PLAIN_ROUNDS = 200
_CHOOSING_ROUNDS = 1000
_MOST_ROUNDS = 10_000


class SparsePcaParams(ScaleParams):
    components: int = Field(default=1, ge=1, description="How many to find.")
    nonzero: PositiveInt | list[PositiveInt] | None = Field(
        default=None, description="The columns in every component, or in each; by default, the root of their number."
    )
    penalty: NonNegativeFloat | list[NonNegativeFloat] | None = Field(
        default=None, description="In place of nonzero: the L1 penalty on every component, or on each."
    )
    tolerance: float = Field(default=1e-7, gt=0, lt=1, description="It stops once no loading moves more in a round.")

    @model_validator(mode="after")
    def _consistent(self) -> "SparsePcaParams":
        if self.nonzero is not None and self.penalty is not None:
            raise ValueError("give either nonzero or penalty, not both")
        for name, given in (("nonzero", self.nonzero), ("penalty", self.penalty)):
            if isinstance(given, list) and len(given) != self.components:
                raise ValueError(f"{name} has {len(given)} values, but components is {self.components}")
        return self


class _Solution(NamedTuple):
    loadings: Matrix
    penalties: Vector
    rounds: int
    change: float
    held: bool  # whether the columns had to be fixed


class SparsePca(Projection[SparsePcaParams]):
    """Principal components that each use a few columns, as R's elasticnet::spca."""

    name = "sparse_pca"
    Params = SparsePcaParams

    def fit(self, training: Training, params: SparsePcaParams) -> Fit:
        cloud = cloud_of(training, params.scale)
        solution = _alternate(cloud, params, lambda: training.progress("choosing columns", None))
        loadings = solution.loadings * signs(solution.loadings) + 0.0  # adding zero turns -0 into 0
        # The scores are correlated, so each is credited only with the variance that the earlier ones leave.
        triangle = np.asarray(np.linalg.qr(cloud.factor @ loadings, mode="r")) / math.sqrt(cloud.rows - 1)
        repeated = np.abs(np.diag(triangle)) <= 1e-9 * np.linalg.norm(triangle, axis=0)
        if repeated.any():
            raise Refusal(
                "TOO_MANY_COMPONENTS",
                f"component {repeated.argmax() + 1} only repeats the earlier ones; "
                "lower `components`, or allow more columns by `nonzero` or `penalty`",
            )
        report = describe(training, cloud, loadings, np.diag(triangle) ** 2)
        report.tables["components"] |= {"nonzero": np.count_nonzero(loadings, axis=0), "penalty": solution.penalties}
        report.stats |= {"iterations": solution.rounds, "change": solution.change}
        if solution.held:
            report.notes.append(
                f"The columns had not settled after {_CHOOSING_ROUNDS:,} rounds, so those of that round were kept, "
                "and fitted with no penalty. Other columns may serve as well; `penalty` gives a firmer choice."
            )
        return Fit(projector_state(cloud, loadings, invert(triangle), np.asarray(np.linalg.pinv(loadings))), report)


def _alternate(cloud: Cloud, params: SparsePcaParams, tick: Callable[[], None]) -> _Solution:
    """Regresses the scores of orthonormal targets on the columns, then turns the targets toward those fits."""
    factor, targets = cloud.factor, required_axes(cloud, params.components).loadings
    counts = _counts(params, factor.shape[1])
    penalties = None if params.penalty is None else _each(params.penalty, params.components)
    solvers = [Homotopy(cloud, tick) for _ in counts]
    # The regressions see a target only through its scores, a row for each component.
    scores = turned = targets.T @ factor.T
    # Its columns have the products of the factor's rows, which is all that turning the targets needs.
    compact = factor.T if factor.shape[1] <= len(factor) else np.linalg.qr(factor.T, mode="r")
    loadings, run, held = np.zeros(targets.T.shape), 0, False
    for rounds in range(1, _MOST_ROUNDS + 1):
        tick()
        if penalties is None and rounds > _CHOOSING_ROUNDS:
            # A count resets the penalty in every round, so the columns can cycle. Once they are fixed, none is needed.
            penalties, held = [0.0] * len(solvers), True
            for solver in solvers:
                solver.hold()
        before, loadings, fitted = loadings, np.zeros_like(loadings), np.empty_like(scores)
        for one, (solver, count) in enumerate(zip(solvers, counts, strict=True)):
            used, values = (
                solver.with_penalty(scores[one], penalties[one])
                if penalties
                else solver.with_nonzero(scores[one], count)
            )
            loadings[one, used], fitted[one] = _unit(values, one), factor[:, used] @ values
        change = float(np.abs(loadings - before).max())
        if change <= params.tolerance and run <= 1:
            return _Solution(loadings.T, np.array([solver.penalty for solver in solvers]), rounds, change, held)
        left, _, right = np.linalg.svd(compact @ fitted.T, full_matrices=False)
        earlier, turned = turned, (left @ right).T @ compact

        # Nesterov's momentum, dropped when it overshoots, and so that a plain round has the last word.
        helps = rounds >= _PLAIN_ROUNDS and change > params.tolerance and np.vdot(turned - scores, turned - earlier) > 0
        run = run + 1 if helps else 0
        scores = turned + max(run - 1, 0) / (run + 2) * (turned - earlier)
    raise Refusal(
        "NOT_CONVERGED",
        f"after {_MOST_ROUNDS:,} rounds a loading still moves by {change:.2g}; "
        "raise `tolerance`, lower `components`, or try another `nonzero` or `penalty`",
    )


def _counts(params: SparsePcaParams, columns: int) -> Sequence[int]:
    counts = _each(params.nonzero or math.ceil(math.sqrt(columns)), params.components)
    if max(counts) > columns:
        raise Refusal("INVALID_PARAMETER", f"`nonzero` is {max(counts):,}, but there are only {columns:,} columns")
    return counts


def _each(given: T | list[T], components: int) -> Sequence[T]:
    return given if isinstance(given, list) else [given] * components


def _unit(values: Vector, component: int) -> Vector:
    if not (length := np.linalg.norm(values)):
        raise Refusal(
            "EMPTY_COMPONENT",
            f"`penalty` leaves no column in component {component + 1}; lower it, or give `nonzero` in its place",
        )
    return np.asarray(values / length)
