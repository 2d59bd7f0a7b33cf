"""Generalized linear models."""

from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from betahat.numerics.families import FAMILIES, FamilyName, NegativeBinomial, make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import invert
from betahat.numerics.links import LinkName
from betahat.numerics.multinomial import log_probabilities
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
from betahat.plugin.linear import checked_response, family_response
from betahat_plugins.linear.estimation import estimate, null_deviance
from betahat_plugins.linear.generalized import LinkedModel, check_link, count_notes, ratio_name
from betahat_plugins.linear.inference import (
    Covariance,
    Inference,
    add_ratios,
    column_names,
    estimable_basis,
    exactness_notes,
    hc3_root,
    leverages,
)
from betahat_plugins.linear.logistic import quickest
from betahat_plugins.linear.multinomial import fit_multinomial
from betahat_plugins.linear.predictor import LinearPredictor, predictor_state


class GlmParams(ClassParams):
    family: Literal[FamilyName, "multinomial"] = Field(default="gaussian", description="The response's distribution.")
    link: LinkName | None = Field(default=None, description="The link function. Each family has R's default.")
    firth: bool = Field(
        default=False,
        description="Firth's bias reduction, which gives finite estimates under separation. "
        "For the binomial, poisson and multinomial families.",
    )
    covariance: Covariance = "classical"

    @model_validator(mode="after")
    def _consistent(self) -> "GlmParams":
        check_link(self.family, self.link, FAMILIES[self.family].links if self.family in FAMILIES else ("logit",))
        if self.firth and self.family not in ("binomial", "poisson", "multinomial"):
            raise ValueError(f"`firth` is for the binomial, poisson and multinomial families, not {self.family}")
        if self.covariance == "hc3" and self.family == "multinomial":
            raise ValueError("the multinomial family has only the classical `covariance`")
        return self


class Glm(Estimator[GlmParams]):
    """Generalized linear models with R's inference, as glm, glm.nb, multinom and brglm2."""

    name = "glm"
    Params = GlmParams
    traits = Traits(weights=True, offset=True, no_intercept=True)

    def response(self, params: GlmParams) -> Response:
        return family_response(params.family)

    def family(self, params: GlmParams) -> str:
        return params.family

    def fit(self, training: Training, params: GlmParams) -> Fit:
        if params.family == "multinomial":
            return fit_multinomial(training, params.firth)
        family = make_family(params.family, params.link)
        y, weights = checked_response(training, params.family), training.weights
        basis = estimable_basis(training)
        rows, rank = len(y), len(basis.kept)
        offset = np.zeros(rows) if training.offset is None else training.offset
        problem = quickest(GlmProblem(basis.design, family, y, weights, offset, params.firth))
        solution = estimate(training, basis, problem)
        point, working, family = solution.point, solution.point.working, solution.point.problem.family

        df = rows - rank
        dispersion = working.pearson / df if df else np.nan
        inverse = invert(solution.triangle)
        if params.covariance == "hc3":
            inverse = invert(point.triangle)  # a leverage near 1 would magnify the last step's small change
            leverage = leverages(basis.design.squared_norms(inverse), working.information)
            root = hc3_root(training, basis.design, inverse, leverage, working.score)
        else:
            root = inverse * np.sqrt(dispersion) if family.estimates_dispersion else inverse
        test_df = df if family.estimates_dispersion else np.inf
        report = Inference(training, basis, point.coefficients, root, test_df).report(interval_df=np.inf)
        if ratio := ratio_name(family):
            add_ratios(report.tables["coefficients"], ratio)

        log_likelihood = family.log_likelihood(y, weights, np.float64(working.deviance))
        report.stats = {
            "deviance": max(working.deviance, 0.0),
            "null_deviance": null_deviance(point.problem, training.intercept),
            "df_residual": df,
            "df_null": rows - training.intercept,
            "dispersion": dispersion,
            "log_likelihood": log_likelihood,
            "aic": -2 * log_likelihood + 2 * (rank + family.nuisance),
            "bic": -2 * log_likelihood + np.log(rows) * (rank + family.nuisance),
            "iterations": solution.iterations,
        }
        if isinstance(family, NegativeBinomial):
            report.stats["theta"] = family.theta
        if family.estimates_dispersion:
            report.notes += exactness_notes(training, df, working.pearson, point.magnitude)
        else:
            report.notes += count_notes(training, family, y, dispersion, df, robust=params.covariance == "hc3")
        has_errors = bool(np.isfinite(root).all())
        state = predictor_state(basis, column_names(training), point.coefficients, root if has_errors else None)
        state |= {"family": params.family, "link": family.link.name}
        return Fit(state, report, ("confidence",) if has_errors else ())

    def prepare(self, state: State) -> LinkedModel | LinearPredictor:
        predictor = LinearPredictor(state)
        return predictor if state["family"] == "multinomial" else LinkedModel(predictor, state)

    def predict(self, model: LinkedModel | LinearPredictor, rows: Rows) -> Prediction:
        if isinstance(model, LinkedModel):
            return model.predict(rows)
        return Prediction({"probability": np.exp(log_probabilities(model.eta(rows)))}, model.flags(rows))

    def contributions(self, model: LinkedModel | LinearPredictor, rows: Rows) -> Contributions | None:
        return model.predictor.contributions(rows) if isinstance(model, LinkedModel) else None
