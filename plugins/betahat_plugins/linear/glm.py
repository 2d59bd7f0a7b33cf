"""Generalized linear models."""

from typing import Literal, NamedTuple

import numpy as np
from pydantic import Field, model_validator
from scipy import special

from betahat.numerics.families import (
    FAMILIES,
    Binomial,
    Family,
    FamilyName,
    NegativeBinomial,
    Poisson,
    make_family,
    whole,
)
from betahat.numerics.irls import GlmProblem
from betahat.numerics.least_squares import invert
from betahat.numerics.links import LinkName
from betahat.numerics.multinomial import log_probabilities
from betahat.plugin import (
    ClassParams,
    Estimator,
    Fit,
    Flag,
    Prediction,
    Response,
    Rows,
    State,
    Training,
    Traits,
    Vector,
    listed,
    quoted,
)
from betahat.plugin.linear import checked_response, family_response
from betahat_plugins.linear.estimation import estimate, null_deviance
from betahat_plugins.linear.inference import (
    Covariance,
    Inference,
    add_ratios,
    column_names,
    estimable_basis,
    exactness_notes,
    hc3_root,
    leverages,
    quantile,
)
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
        links = FAMILIES[self.family].links if self.family in FAMILIES else ("logit",)
        if self.link is not None and self.link not in links:
            raise ValueError(f"the {self.family} family has no `link` {quoted(self.link)}; it has {listed(links)}")
        if self.firth and self.family not in ("binomial", "poisson", "multinomial"):
            raise ValueError(f"`firth` is for the binomial, poisson and multinomial families, not {self.family}")
        if self.covariance == "hc3" and self.family == "multinomial":
            raise ValueError("the multinomial family has only the classical `covariance`")
        return self


class _Model(NamedTuple):
    predictor: LinearPredictor
    family: Family | None  # None for the multinomial
    valid: tuple[float, float] | None  # the range of η, if it has an end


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
        solution = estimate(training, basis, GlmProblem(basis.design, family, y, weights, offset, params.firth))
        point, working, family = solution.point, solution.point.working, solution.point.problem.family

        df = rows - rank
        dispersion = working.pearson / df if df else np.nan
        inverse = invert(solution.triangle)
        if params.covariance == "hc3":
            inverse = invert(point.triangle)  # a leverage near 1 would magnify the last step's small change
            leverage = leverages(basis.design, inverse, working.information)
            root = hc3_root(training, basis.design, inverse, leverage, working.score)
        else:
            root = inverse * np.sqrt(dispersion) if family.estimates_dispersion else inverse
        test_df = df if family.estimates_dispersion else np.inf
        report = Inference(training, basis, point.coefficients, root, test_df).report(interval_df=np.inf)
        if ratio := _ratio_name(family):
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
            report.notes += _count_notes(training, params, family, y, dispersion, df)
        has_errors = bool(np.isfinite(root).all())
        state = predictor_state(basis, column_names(training), point.coefficients, root if has_errors else None)
        state |= {"family": params.family, "link": family.link.name}
        return Fit(state, report, ("confidence",) if has_errors else ())

    def prepare(self, state: State) -> _Model:
        if state["family"] == "multinomial":
            return _Model(LinearPredictor(state), None, None)
        family = make_family(state["family"], state["link"])
        valid = family.predictor_range()
        return _Model(LinearPredictor(state), family, valid if np.isfinite(valid).any() else None)

    def predict(self, model: _Model, rows: Rows) -> Prediction:
        eta, flags = model.predictor.eta(rows), model.predictor.flags(rows)
        if model.family is None:
            return Prediction({"probability": np.exp(log_probabilities(eta))}, flags)
        link = model.family.link
        columns = {"mean": link.mean(eta)}
        if model.valid:
            outside = (eta <= model.valid[0]) | (eta >= model.valid[1])
            flags.append(Flag("refused", f"the {quoted(link.name)} link gives this row an impossible mean", outside))
        if rows.interval:
            error = model.predictor.std_error(rows)
            reach = quantile(rows.level, np.inf) * error
            low, high = eta - reach, eta + reach
            if model.valid:
                low, high = np.maximum(low, model.valid[0]), np.minimum(high, model.valid[1])
            elif link.name == "inverse":
                # The mean jumps from one infinity to the other at 0, so the interval stops there.
                low, high = np.where((eta > 0) & (low < 0), 0.0, low), np.where((eta < 0) & (high > 0), -0.0, high)
            low, high = link.mean(low), link.mean(high)
            columns["std_error"] = error * np.abs(link.slope(eta))
            columns["lower"], columns["upper"] = np.minimum(low, high), np.maximum(low, high)
        return Prediction(columns, flags)


def _ratio_name(family: Family) -> str | None:
    if family.link.name == "log":
        return "risk_ratio" if isinstance(family, Binomial) else "rate_ratio" if family.discrete else "mean_ratio"
    return "odds_ratio" if family.link.name == "logit" else None


def _count_notes(
    training: Training, params: GlmParams, family: Family, y: Vector, dispersion: float, df: int
) -> list[str]:
    name, notes = quoted(training.response_name), []
    if isinstance(family, NegativeBinomial):
        if np.isinf(family.theta):
            notes.append(f"{name} varies no more than a Poisson count, so theta is infinite: this is the Poisson fit.")
    elif not training.classes and params.covariance == "classical" and special.chdtrc(df, dispersion * df) < 0.01:
        other = "quasipoisson or negative_binomial" if isinstance(family, Poisson) else "quasibinomial"
        notes.append(
            f"Overdispersion: the Pearson dispersion of {name} is {dispersion:.3g}, but the standard errors assume 1 "
            f"and are too small. Consider the {other} family."
        )
    if isinstance(family, Poisson) and not whole(y):
        notes.append(f"{name} holds fractions, though this family is for counts.")
    if (
        isinstance(family, Binomial)
        and not training.classes
        and np.abs(np.sin(np.pi * y * training.weights)).max() > 0.1
    ):
        notes.append(f"{name} times the weights is not a whole number of successes. The weights must be the trials.")
    return notes
