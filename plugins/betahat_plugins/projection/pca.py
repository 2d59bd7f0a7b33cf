"""Principal components, as an estimator and as a step in a formula."""

from typing import TypeVar

import numpy as np
from pydantic import Field

from betahat.numerics.blocks import row_products
from betahat.plugin import (
    Estimator,
    Fit,
    Matrix,
    Params,
    Prediction,
    Report,
    Response,
    Rows,
    State,
    Table,
    Training,
    Traits,
    Transform,
    Vector,
)
from betahat_plugins.projection.cloud import Cloud, ScaleParams, cloud_of, make_cloud, most_components
from betahat_plugins.projection.principal import required_axes
from betahat_plugins.projection.projector import prepared, project, projector_state

P = TypeVar("P", bound=ScaleParams)


class Projection(Estimator[P]):
    """An estimator with no response, whose state is a projector's."""

    traits = Traits(weights=True)

    def response(self, params: P) -> Response:
        return Response.NONE

    def predict(self, model: State, rows: Rows) -> Prediction:
        scores, distances = project(model, rows.matrix)
        return Prediction({"score": scores, **distances})


def describe(training: Training, cloud: Cloud, loadings: Matrix, variances: Vector) -> Report:
    proportions = variances * (cloud.rows - 1) / (cloud.lengths @ cloud.lengths)
    components: Table = {
        "component": np.arange(1.0, len(variances) + 1),
        "variance": variances,
        "proportion": proportions,
        "cumulative": np.cumsum(proportions),
    }
    by_term: Table = {"term": training.column_names}
    by_term |= {f"loading[{number}]": column for number, column in enumerate(loadings.T, 1)}
    stats = {"components": len(variances), "proportion": proportions.sum()}
    return Report(stats, {"components": components, "loadings": by_term}, cloud.notes(training))


class PcaParams(ScaleParams):
    components: int | None = Field(default=None, ge=1, description="How many to keep; by default, all.")


class Pca(Projection[PcaParams]):
    """Principal components, as R's prcomp."""

    name = "pca"
    Params = PcaParams

    def fit(self, training: Training, params: PcaParams) -> Fit:
        cloud = cloud_of(training, params.scale)
        _, lengths, loadings = required_axes(cloud, params.components)
        variances = lengths**2 / (cloud.rows - 1)
        report = describe(training, cloud, loadings, variances)
        if params.components is None and len(lengths) < most_components(*training.matrix.shape):
            report.notes.append(f"The columns vary in only {len(lengths)} directions, so there are no more components.")
        return Fit(projector_state(cloud, loadings, variances**-0.5), report)


class PcaStepParams(Params):
    components: int = Field(ge=1, description="How many to keep.")
    scale: bool = Field(default=False, description="Divide each column by its standard deviation.")


class PcaStep(Transform[PcaStepParams]):
    """The scores on the leading principal components."""

    name = "pca"
    Params = PcaStepParams

    def learn(self, values: Matrix, weights: Vector, params: PcaStepParams) -> State:
        cloud = make_cloud(values, weights, params.scale)
        _, lengths, loadings = required_axes(cloud, params.components)
        return projector_state(cloud, loadings, np.sqrt(cloud.rows - 1) / lengths)

    def apply(self, state: State, values: Matrix) -> Matrix:
        return row_products(prepared(state, values), state["rotation"])
