"""Quadratic discriminant analysis, regularised toward the pooled covariance and toward the diagonal."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from betahat.numerics.blocks import map_blocks
from betahat.plugin import Fit, Prediction, Refusal, Rows, State, Sweep, Training, Traits, Vector
from betahat.plugin.priors import PriorParams, Share, priors_of
from betahat_plugins.discriminant.classes import (
    Discriminant,
    describe,
    notes_on_faults,
    shared,
)
from betahat_plugins.discriminant.covariances import Covariances, Shapes
from betahat_plugins.discriminant.densities import Densities


class QdaParams(PriorParams):
    pooling: Share | Literal["auto"] = Field(
        default=0.0,
        description="How far each class's covariance moves toward the pooled one; `auto` cross-validates it.",
    )
    shrinkage: Share = Field(default=0.0, description="How far each covariance then moves toward its diagonal.")


@dataclass
class _SharedAxes(Sweep):
    rule: Densities
    notes: Sequence[str]
    columns: dict[str, Vector] = field(default_factory=dict)

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        count, width = rows.matrix.shape
        blocks = map_blocks(lambda run: self.rule.probabilities(rows.matrix[run]), count, width, at_least=256)
        return {"probability": np.concatenate(blocks, axis=1)}


class Qda(Discriminant[QdaParams]):
    """Quadratic discriminant analysis, as R's MASS::qda, with pooling and shrinkage for small classes."""

    name = "qda"
    Params = QdaParams
    traits = Traits(weights=True)
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"pooling": "largest", "shrinkage": "largest"}

    def fit(self, training: Training, params: QdaParams) -> Fit:
        rule, _ = _rule(training, params, "shrinkage", [params.shrinkage])
        scatter = _shared_covariances(training).scatter
        priors = priors_of(training, params, scatter.totals)
        report = describe(training, training.column_names, priors, scatter.centre + scatter.means, scatter.constant)
        report.tables["classes"]["log_determinant"] = -2 * rule.levels.ravel()
        return Fit(rule._asdict(), report)

    def grid(self, training: Training, params: QdaParams, over: str) -> Sequence[float]:
        return [tenths / 10 for tenths in range(10, -1, -1)]

    def fit_path(self, training: Training, params: QdaParams, over: str, grid: Sequence[float]) -> Sweep:
        if over == "pooling" and _shared_covariances(training).is_wide:
            return _EachPooling(training, params, grid)
        return _SharedAxes(*_rule(training, params, over, grid))

    def prepare(self, state: State) -> Densities:
        return Densities(**state)

    def predict(self, model: Densities, rows: Rows) -> Prediction:
        return Prediction({"probability": model.probabilities(rows.matrix)[0]})


class _EachPooling(Sweep):
    """For more columns than rows, where axes that every pooling shared would be p × p.

    A model is as large as the data for every class, so each is made only while it predicts.
    """

    def __init__(self, training: Training, params: QdaParams, grid: Sequence[float]) -> None:
        self._training, self._params, self._grid, self.columns = training, params, grid, {}
        # Whether a covariance is singular depends only on whether the pooling is none, some or all.
        kinds = [value if value in (0, 1) else 0.5 for value in grid]
        faults = {kind: self._fault(kind) for kind in set(kinds)}
        self._faults = [faults[kind] for kind in kinds]
        self.notes = notes_on_faults("pooling", grid, self._faults)

    def _rule(self, pooling: float) -> Densities:
        params = self._params.model_copy(update={"pooling": pooling})
        return _rule(self._training, params, "shrinkage", [params.shrinkage])[0]

    def _fault(self, pooling: float) -> Refusal | None:
        covariances = _shared_covariances(self._training)
        return covariances.faults(_along_shrinkage(self._training, pooling, [self._params.shrinkage]))[0]

    def predict(self, rows: Rows) -> dict[str, NDArray[Any]]:
        probabilities = np.full((len(self._grid), len(rows.matrix), len(self._training.classes)), np.nan)
        for step, (pooling, fault) in enumerate(zip(self._grid, self._faults, strict=True)):
            if not fault:
                probabilities[step] = self._rule(pooling).probabilities(rows.matrix)[0]
        return {"probability": probabilities}


def _shared_covariances(training: Training) -> Covariances:
    return shared(training, "covariances", lambda: Covariances(training))


def _along_shrinkage(training: Training, pooling: float, grid: Sequence[float]) -> list[Shapes]:
    covariances = _shared_covariances(training)
    return [covariances.along_shrinkage(code, pooling, np.array(grid)) for code in range(len(training.classes))]


def _rule(training: Training, params: QdaParams, over: str, grid: Sequence[float]) -> tuple[Densities, list[str]]:
    """The rule along the grid, and notes on the values that have no model."""
    covariances = _shared_covariances(training)
    scatter = covariances.scatter
    priors = priors_of(training, params, scatter.totals)
    if over == "pooling":
        shapes = covariances.along_pooling(params.shrinkage, np.array(grid))
    else:
        assert params.pooling != "auto", "the host chooses it"
        shapes = _along_shrinkage(training, params.pooling, grid)
    notes = notes_on_faults(over, grid, covariances.faults(shapes))
    return Densities.of([one.ellipsoid for one in shapes if one.ellipsoid], scatter, priors), notes
