"""Generalized additive models."""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import Field, model_validator

from betahat.numerics.families import FAMILIES, FamilyName, NegativeBinomial, make_family
from betahat.numerics.irls import GlmProblem
from betahat.numerics.links import LinkName
from betahat.plugin import (
    ClassParams,
    Contributions,
    Estimator,
    Fit,
    Prediction,
    Refusal,
    Report,
    Response,
    Rows,
    State,
    Training,
    Traits,
)
from betahat.plugin.linear import checked_response, family_response
from betahat_plugins.additive.criteria import Gcv, Reml
from betahat_plugins.additive.design import AdditiveDesign
from betahat_plugins.additive.posterior import Posterior
from betahat_plugins.additive.predictor import AdditivePredictor
from betahat_plugins.additive.smoothness import choose_smoothness
from betahat_plugins.additive.summary import describe_smooths
from betahat_plugins.linear.estimation import null_deviance
from betahat_plugins.linear.generalized import LinkedModel, check_link, count_notes, ratio_name
from betahat_plugins.linear.inference import Inference, add_ratios, exactness_notes


class GamParams(ClassParams):
    family: FamilyName = Field(default="gaussian", description="The response's distribution.")
    link: LinkName | None = Field(default=None, description="The link function. Each family has R's default.")
    method: Literal["reml", "gcv"] = Field(
        default="reml", description="How smoothness is chosen. gcv is UBRE where the dispersion is known."
    )

    @model_validator(mode="after")
    def _consistent(self) -> "GamParams":
        check_link(self.family, self.link, FAMILIES[self.family].links)
        return self


class Gam(Estimator[GamParams]):
    """Generalized additive models of penalised cubic splines, as mgcv's gam."""

    name = "gam"
    Params = GamParams
    traits = Traits(weights=True, offset=True, smooths=True, no_intercept=True)

    def response(self, params: GamParams) -> Response:
        return family_response(params.family)

    def family(self, params: GamParams) -> str:
        return params.family

    def fit(self, training: Training, params: GamParams) -> Fit:
        family, y = make_family(params.family, params.link), checked_response(training, params.family)
        family, design = replace(family, compiled=True), AdditiveDesign(training)
        if design.free_size == design.rows and (family.estimates_dispersion or family.nuisance):
            raise Refusal(
                "TOO_FEW_ROWS",
                f"the plain terms and the smooths' straight parts fit all {design.rows:,} rows exactly, which leaves "
                "nothing to judge the noise by; use fewer terms",
            )
        by_gcv = params.method == "gcv" and not isinstance(family, NegativeBinomial)
        best, rounds = choose_smoothness(training, design, family, y, Gcv if by_gcv else Reml)
        posterior = Posterior(design, best.point, best.logs)
        state = posterior.state(training) | {"family": params.family, "link": family.link.name}
        report = _report(training, posterior, by_gcv)
        report.stats["iterations"] = rounds
        if params.method == "gcv" and not by_gcv:
            report.notes.append("GCV cannot choose theta, so this fit is by REML.")
        if design.smooths:
            describe_smooths(report, posterior, state)
        return Fit(state, report, () if state["root"] is None else ("confidence",))

    def prepare(self, state: State) -> LinkedModel:
        return LinkedModel(AdditivePredictor(state), state)

    def predict(self, model: LinkedModel, rows: Rows) -> Prediction:
        return model.predict(rows)

    def contributions(self, model: LinkedModel, rows: Rows) -> Contributions | None:
        return model.predictor.contributions(rows)


def _report(training: Training, posterior: Posterior, by_gcv: bool) -> Report:
    design, point, df = posterior.design, posterior.point, posterior.df_residual
    problem, free, rows = point.problem, design.free_size, design.rows
    family, y, deviance = problem.family, problem.response, max(point.working.deviance, 0.0)
    test_df = df if family.estimates_dispersion else np.inf
    report = Inference(training, design.basis, point.coefficients[:free], posterior.root[:free], test_df).report(np.inf)
    if ratio := ratio_name(family):
        add_ratios(report.tables["coefficients"], ratio)

    null = null_deviance(GlmProblem(design, family, y, problem.weights, problem.offset), intercept=True)
    edf, log_likelihood = posterior.edf.sum(), family.log_likelihood(y, problem.weights, np.float64(deviance))
    report.stats = {
        "edf": edf,
        "df_residual": df,
        "deviance": deviance,
        "null_deviance": null,
        "deviance_explained": 1 - deviance / null if null > 0 else np.nan,
        "dispersion": posterior.dispersion,
        "log_likelihood": log_likelihood,
        "aic": -2 * log_likelihood + 2 * (edf + family.nuisance),
    }
    if isinstance(family, NegativeBinomial):
        report.stats["theta"] = family.theta
    if by_gcv and family.estimates_dispersion:
        report.stats["gcv"] = rows * deviance / np.square(df)
    elif by_gcv:
        report.stats["ubre"] = (deviance + 2 * edf) / rows - 1
    if family.estimates_dispersion:
        report.notes += exactness_notes(
            training, df * np.isfinite(posterior.dispersion), point.working.pearson, point.magnitude
        )
    else:
        report.notes += count_notes(training, family, y, posterior.dispersion, df)
    return report
