"""Nearest shrunken centroids (Tibshirani, Hastie, Narasimhan and Chu, 2002)."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Fit, Indices, Matrix, Prediction, Rows, State, Sweep, Training, Vector
from betahat.plugin.priors import PriorParams, priors_of
from betahat_plugins.discriminant.classes import (
    Discriminant,
    Spheres,
    SphereSweep,
    blank_scores,
    by_class,
    check_varying,
    describe,
    posterior,
    separation,
    shared,
    without_each,
)
from betahat_plugins.discriminant.pooled import inverse
from betahat_plugins.discriminant.scatter import Sample, Scatter

_ROWS_PER_CELL = 20


class CentroidParams(PriorParams):
    threshold: Annotated[float, Field(ge=0)] | Literal["auto"] = Field(
        default="auto",
        description="How many standard errors each class's mean moves toward the overall mean; "
        "`auto` cross-validates it.",
    )


class _Contrasts:
    """Each class's mean less the overall one, with the columns in the order that a falling threshold admits them."""

    def __init__(self, training: Training, params: CentroidParams, scatter: Scatter) -> None:
        self.scatter = scatter
        check_varying(scatter)
        self.priors = priors_of(training, params, scatter.totals)
        # The median keeps a column that happens to vary little from standing out.
        self.offset = float(np.median(scatter.spread))
        if not self.offset and scatter.separating.any():
            raise separation(training.column_names, scatter.separating, "take out the constant columns")
        scale = inverse(scatter.spread + self.offset) * ~scatter.constant
        rest = scatter.counts @ scatter.means / scatter.counts.sum()  # what rounding kept out of the centre
        self._errors = np.sqrt(1 / scatter.counts - 1 / scatter.counts.sum())[:, None]
        statistics = (scatter.means - rest) * scale / self._errors
        largest = np.abs(statistics).max(axis=0)
        self.order = order = np.argsort(-largest)
        self.largest, self._statistics = largest[order], statistics.take(order, axis=1)
        self._negated = -self.largest  # which ascends
        self._centre, self._rest, self._scale = scatter.centre[order], rest[order], scale[order]

    def kept(self, threshold: float) -> int:
        return int(self._negated.searchsorted(-threshold))

    def centroids(self, threshold: float) -> Matrix:
        """In the kept columns, standardised."""
        statistics = self._statistics[:, : self.kept(threshold)]
        return np.asarray((statistics - np.clip(statistics, -threshold, threshold)) * self._errors)

    def standardiser(self, threshold: float) -> State:
        kept = slice(self.kept(threshold))
        return {
            "used": self.order[kept],
            "centre": self._centre[kept],
            "rest": self._rest[kept],
            "scale": self._scale[kept],
        }


def _scatter(training: Training, weights: Vector) -> Scatter:
    training.reserve(8 * 12 * len(training.classes) * training.matrix.shape[1])
    return Sample(training.matrix, training.response, weights, "squares").scatter


def _whole(training: Training) -> Scatter:
    return shared(training, "scatter", lambda: _scatter(training, training.weights))


def _without_each(training: Training, folds: Sequence[Indices]) -> Iterator[Scatter]:
    """With rows enough, one pass finds each class's scatter within each fold, and the other folds' are merged."""
    classes = len(training.classes)
    if len(training.matrix) < _ROWS_PER_CELL * classes * len(folds):
        return (_scatter(training, weights) for weights in without_each(training, folds))
    # Rows that are in no fold make a last one.
    places = np.arange(classes * (len(folds) + 1)).reshape(-1, classes).T
    cells = training.response + classes * len(folds)
    for number, fold in enumerate(folds):
        cells[fold] = training.response[fold] + classes * number
    scatter = Sample(training.matrix, cells, training.weights, "squares", places.size).scatter
    return (scatter.merged(np.delete(places, number, axis=1)) for number in range(len(folds)))


def _standardised(state: State, matrix: Matrix) -> Matrix:
    points: Matrix = matrix[:, state["used"]]
    points -= state["centre"]
    points -= state["rest"]
    points *= state["scale"]
    return points


class _Thresholds(SphereSweep):
    def __init__(self, contrasts: _Contrasts, grid: Sequence[float]) -> None:
        self._contrasts, self._grid = contrasts, grid
        kept = np.array([contrasts.kept(threshold) for threshold in grid], float)
        self.columns = {"df": kept, "n_features": kept}

    def class_scores(self, rows: Rows) -> NDArray[Any]:
        contrasts = self._contrasts
        points = _standardised(contrasts.standardiser(min(self._grid)), rows.matrix)
        logits = blank_scores(len(self._grid), len(points), len(contrasts.priors))

        def fill(steps: slice) -> None:
            for step in range(steps.start, steps.stop):
                centroids = contrasts.centroids(self._grid[step])
                spheres = Spheres(centroids, contrasts.priors)
                logits[step] = spheres.logits(points[:, : centroids.shape[1]])

        map_blocks(fill, len(self._grid), points.size)
        return logits


class ShrunkenCentroids(Discriminant[CentroidParams]):
    """Nearest shrunken centroids, as R's pamr."""

    name = "shrunken_centroids"
    Params = CentroidParams
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"threshold": "largest"}

    def fit(self, training: Training, params: CentroidParams) -> Fit:
        assert params.threshold != "auto", "the host chooses it"
        contrasts, names = _Contrasts(training, params, _whole(training)), training.column_names
        state, centroids = contrasts.standardiser(params.threshold), contrasts.centroids(params.threshold)
        scatter, used = contrasts.scatter, state["used"]

        report = describe(training, names, contrasts.priors, scatter.centre + scatter.means, scatter.constant)
        report.stats |= {"n_features": len(used), "df": len(used), "offset": contrasts.offset}
        report.tables["features"] = {
            "term": [names[column] for column in used.tolist()],
            "statistic": contrasts.largest[: len(used)],
            **by_class(training, "centroid", centroids),
        }
        if not len(used):
            report.notes.append("No column passes the `threshold`, so every row gets the priors.")
        return Fit(state | {"centroids": centroids, "priors": contrasts.priors}, report)

    def grid(self, training: Training, params: CentroidParams, over: str) -> Sequence[float]:
        largest = _Contrasts(training, params, _whole(training)).largest[0]
        return list(map(float, np.unique(np.linspace(0, largest, 30))[::-1]))

    def fit_path(self, training: Training, params: CentroidParams, over: str, grid: Sequence[float]) -> Sweep:
        return _Thresholds(_Contrasts(training, params, _whole(training)), grid)

    def fit_folds(
        self, training: Training, params: CentroidParams, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[Sweep]:
        return (_Thresholds(_Contrasts(training, params, one), grid) for one in _without_each(training, folds))

    def prepare(self, state: State) -> tuple[State, Spheres]:
        return state, Spheres(state["centroids"], state["priors"])

    def predict(self, model: tuple[State, Spheres], rows: Rows) -> Prediction:
        state, spheres = model
        return Prediction({"probability": posterior(spheres.logits(_standardised(state, rows.matrix)))})
