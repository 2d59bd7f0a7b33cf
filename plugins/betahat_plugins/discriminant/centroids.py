"""Nearest shrunken centroids (Tibshirani, Hastie, Narasimhan and Chu, 2002)."""

from collections.abc import Iterable, Mapping, Sequence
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
    by_class,
    check_varying,
    describe,
    separation,
    without_each,
)
from betahat_plugins.discriminant.pooled import inverse
from betahat_plugins.discriminant.scatter import Sample


class CentroidParams(PriorParams):
    threshold: Annotated[float, Field(ge=0)] | Literal["auto"] = Field(
        default="auto",
        description="How many standard errors each class's mean moves toward the overall mean; "
        "`auto` cross-validates it.",
    )


class _Contrasts:
    """Each class's mean less the overall one, with the columns in the order that a falling threshold admits them."""

    def __init__(self, training: Training, params: CentroidParams, weights: Vector) -> None:
        training.reserve(8 * 10 * len(training.classes) * training.matrix.shape[1])
        self.scatter = scatter = Sample(training.matrix, training.response, weights, products=False).scatter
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
        self._centre, self._rest, self._scale = scatter.centre[order], rest[order], scale[order]

    def kept(self, threshold: float) -> int:
        return int(np.count_nonzero(self.largest > threshold))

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


def _standardised(state: State, matrix: Matrix) -> Matrix:
    points: Matrix = matrix[:, state["used"]]
    points -= state["centre"]
    points -= state["rest"]
    points *= state["scale"]
    return points


class _Thresholds(Sweep):
    def __init__(self, contrasts: _Contrasts, grid: Sequence[float]) -> None:
        self._contrasts, self._grid = contrasts, grid
        kept = np.array([contrasts.kept(threshold) for threshold in grid], float)
        self.columns = {"df": kept, "n_features": kept}

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        contrasts = self._contrasts
        standardiser = contrasts.standardiser(min(self._grid))

        def of(run: slice) -> Matrix:
            points = _standardised(standardiser, rows.matrix[run])
            return np.array(
                [
                    Spheres(centroids, contrasts.priors).probabilities(points[:, : centroids.shape[1]])
                    for centroids in map(contrasts.centroids, self._grid)
                ]
            )

        blocks = map_blocks(of, len(rows.matrix), len(contrasts.order), at_least=1024)
        return {"probability": np.concatenate(blocks, axis=1)}


class ShrunkenCentroids(Discriminant[CentroidParams]):
    """Nearest shrunken centroids, as R's pamr."""

    name = "shrunken_centroids"
    Params = CentroidParams
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"threshold": "largest"}

    def fit(self, training: Training, params: CentroidParams) -> Fit:
        assert params.threshold != "auto", "the host chooses it"
        contrasts, names = _Contrasts(training, params, training.weights), training.column_names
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
        largest = _Contrasts(training, params, training.weights).largest[0]
        return list(map(float, np.unique(np.linspace(0, largest, 30))[::-1]))

    def fit_path(self, training: Training, params: CentroidParams, over: str, grid: Sequence[float]) -> Sweep:
        return _Thresholds(_Contrasts(training, params, training.weights), grid)

    def fit_folds(
        self, training: Training, params: CentroidParams, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[Sweep]:
        return (_Thresholds(_Contrasts(training, params, weights), grid) for weights in without_each(training, folds))

    def prepare(self, state: State) -> tuple[State, Spheres]:
        return state, Spheres(state["centroids"], state["priors"])

    def predict(self, model: tuple[State, Spheres], rows: Rows) -> Prediction:
        state, spheres = model
        return Prediction({"probability": spheres.probabilities(_standardised(state, rows.matrix))})
