"""The `mixed` estimator."""

from typing import Literal

from pydantic import Field, model_validator

from betahat.plugin import (
    ClassParams,
    Contributions,
    Estimator,
    Fit,
    Prediction,
    Response,
    Rows,
    State,
    Training,
    Traits,
)
from betahat.plugin.linear import family_response
from betahat_plugins.mixed.predictor import MixedPredictor


class MixedParams(ClassParams):
    family: Literal["gaussian", "binomial", "poisson"] = Field(
        default="gaussian", description="The response's distribution. The links are identity, logit and log."
    )
    method: Literal["reml", "ml"] | None = Field(
        default=None,
        description="Restricted or plain maximum likelihood. The default is reml for the gaussian family; "
        "the others have only ml, by Laplace's approximation.",
    )

    @model_validator(mode="after")
    def _consistent(self) -> "MixedParams":
        if self.method == "reml" and self.family != "gaussian":
            raise ValueError(f"the `method` reml is for the gaussian family; the {self.family} family has only ml")
        return self


class Mixed(Estimator[MixedParams]):
    """Mixed models with random intercepts and slopes, nested or crossed, as lme4's lmer and glmer."""

    name = "mixed"
    Params = MixedParams
    traits = Traits(weights=True, offset=True, groupings=True, no_intercept=True, keeps_rows=True)

    def response(self, params: MixedParams) -> Response:
        return family_response(params.family)

    def family(self, params: MixedParams) -> str:
        return params.family

    def fit(self, training: Training, params: MixedParams) -> Fit:
        from betahat_plugins.mixed.fitting import fit_mixed  # it imports numba, which only fits need

        return fit_mixed(training, params.family, restricted=params.method != "ml")

    def prepare(self, state: State) -> MixedPredictor:
        return MixedPredictor(state)

    def predict(self, model: MixedPredictor, rows: Rows) -> Prediction:
        return model.predict(rows)

    def contributions(self, model: MixedPredictor, rows: Rows) -> Contributions | None:
        return model.contributions(rows)
