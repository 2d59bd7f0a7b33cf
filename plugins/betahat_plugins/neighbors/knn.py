"""The estimator: its parameters, its state and its report."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field

from betahat.numerics.columns import moments
from betahat.plugin import (
    ClassParams,
    Estimator,
    Fit,
    Prediction,
    Refusal,
    Report,
    Response,
    Rows,
    State,
    Sweep,
    Training,
    Traits,
    Vector,
    listed,
)
from betahat_plugins.neighbors.search import Neighbours
from betahat_plugins.neighbors.space import points_state

_GRID_POINTS = 25
_SAMPLED_ROWS = 64
# A sweep reads many neighbours' rows, which is quicker from a copy that goes by row. A larger is not worth its memory.
_COPIED_BYTES = 32 << 20
# From this many columns, a radius over this share of the usual distance between rows gets a note.
_MANY_COLUMNS, _LOCAL_SHARE = 5, 0.5


class KnnParams(ClassParams):
    k: Annotated[int | None, BeforeValidator(lambda value: None if value == "auto" else value)] = Field(
        default=None, ge=1, description="How many neighbours. Left out, it is chosen by cross-validation."
    )
    scale: bool = Field(default=True, description="Divide each column by its standard deviation.")
    weighting: Literal["uniform", "distance"] = Field(
        default="uniform", description="Whether neighbours count alike, or by the inverse of their distance."
    )
    metric: Literal["euclidean", "manhattan"] = Field(
        default="euclidean", description="The root of the summed squared differences, or the summed absolute ones."
    )
    feature_weights: dict[str, Annotated[float, Field(ge=0, le=1e100)]] = Field(
        default={}, description="By term or column, the weight of its part of that sum, after scaling. Others have 1."
    )


class Knn(Estimator[KnnParams]):
    """Classification or regression by the k nearest training rows, found exactly, with all that tie for last."""

    name = "knn"
    Params = KnnParams
    traits = Traits(keeps_rows=True, coding="one_hot")
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"k": "largest"}

    def response(self, params: KnnParams) -> Response:
        return Response.NUMBER | Response.CLASSES | Response.ZERO_ONE

    def fit(self, training: Training, params: KnnParams) -> Fit:
        assert params.k is not None
        state, notes = _learn(training, params, params.k)
        report = Report({"k": params.k, "df": len(training.matrix) / params.k}, notes=notes)
        _add_locality(report, Neighbours(state), params.k)
        return Fit(state | {"k": params.k}, report)

    def grid(self, training: Training, params: KnnParams, over: str) -> Sequence[float]:
        rows = len(training.matrix)
        # A third of the rows leaves room for uneven folds. A search's cost grows with k, hence the other bound.
        most = max(min(rows // 3, max(100, math.isqrt(rows))), 1)
        return sorted({round(k) for k in np.geomspace(1, most, _GRID_POINTS).tolist()}, reverse=True)

    def fit_path(self, training: Training, params: KnnParams, over: str, grid: Sequence[float]) -> Sweep:
        return _KnnSweep(training, params, np.array(grid, float))

    def prepare(self, state: State) -> tuple[Neighbours, Vector]:
        return Neighbours(state), np.array([state["k"]], float)

    def predict(self, model: tuple[Neighbours, Vector], rows: Rows) -> Prediction:
        neighbours, ks = model
        values, radii = neighbours.predict(rows.matrix, ks)
        return Prediction({neighbours.output: values[0], "radius": radii[0]})


class _KnnSweep(Sweep):
    def __init__(self, training: Training, params: KnnParams, grid: Vector) -> None:
        state, self.notes = _learn(training, params, int(grid.max()))
        if state["points"].nbytes <= _COPIED_BYTES:
            state["points"] = np.ascontiguousarray(state["points"])
        self._neighbours = Neighbours(state)
        self._ks, self._places = np.unique(grid, return_inverse=True)
        self.columns = {"df": len(training.matrix) / grid}

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        return {self._neighbours.output: self._neighbours.predict(rows.matrix, self._ks)[0][self._places]}


def _learn(training: Training, params: KnnParams, largest_k: int) -> tuple[State, list[str]]:
    """All of the state but k, and the notes on it."""
    matrix, rows, notes = training.matrix, len(training.matrix), []
    if largest_k > rows:
        raise Refusal("INVALID_PARAMETER", f"`k` is {largest_k:,}, but there are only {rows:,} rows; use a smaller `k`")
    weights = _feature_weights(training, params.feature_weights)
    training.reserve(3 * matrix.nbytes + 100 * rows)  # the points, their screen, and their stored form
    factors = np.sqrt(weights) if params.metric == "euclidean" else weights
    if params.scale:
        deviations = moments(matrix, training.weights).spread * math.sqrt(rows / max(rows - 1, 1))
        factors = factors / np.where(deviations > 0, deviations, np.inf)
        if constant := [training.column_names[column] for column in np.flatnonzero(deviations == 0).tolist()]:
            notes.append(f"A constant column cannot be scaled, so it is no part of the distance: {listed(constant)}.")
    # If no column counts, one with the factor 0 makes every row a neighbour.
    columns = np.flatnonzero(factors) if factors.any() else np.flatnonzero(weights)[:1]
    if len(columns) < len(factors):
        matrix = matrix[:, columns]
    state = points_state(matrix, factors[columns], training.response, bool(training.classes))
    settings = {"metric": params.metric, "weighting": params.weighting, "classes": len(training.classes)}
    return state | settings | {"columns": columns}, notes


def _feature_weights(training: Training, given: Mapping[str, float]) -> Vector:
    """By column. A column's own weight goes before its term's."""
    terms, weights = {term.name for term in training.terms}, np.ones(len(training.column_names))
    for name in sorted(given, key=lambda name: name not in terms):
        weights[training.columns_named(name, "feature_weights")] = given[name]
    if not weights.any():
        message = "a distance needs a predictor in the formula whose weight in `feature_weights` is not 0"
        raise Refusal("INVALID_PARAMETER", message)
    return weights


def _add_locality(report: Report, neighbours: Neighbours, k: int) -> None:
    """How far some training rows are from their k-th nearest other row, beside how far they are from each other."""
    space, ends = neighbours.space, neighbours.counts.cumsum()
    rows, columns = int(ends[-1]), space.points.shape[1]
    sample = ends.searchsorted(np.linspace(1, rows, min(rows, _SAMPLED_ROWS)).round())
    queries = space.points[sample]
    radius = float(np.median(neighbours.search(queries, np.array([min(k + 1.0, rows)])).radii))
    others = (np.arange(len(sample))[:, None] + np.arange(1, 17)) % len(sample)
    usual = float(np.median(space.distances(queries, queries, others)))
    share = radius / usual if usual else math.nan
    report.stats |= {"radius": radius * space.unit, "relative_radius": share}
    if columns >= _MANY_COLUMNS and share > _LOCAL_SHARE:
        report.notes.append(
            f"In {columns:,} dimensions the neighbourhood is no longer local: its `radius` is {share:.0%} of the usual "
            "distance between two rows. Fewer columns, `feature_weights` or `pca()` may predict better."
        )
