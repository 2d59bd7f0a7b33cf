"""Ordinary and weighted least squares."""

from typing import NamedTuple

import numpy as np
from scipy import special

from betahat.numerics.arrays import EPSILON
from betahat.numerics.families import make_family
from betahat.numerics.least_squares import Basis, invert, least_squares, refined, solve_normal
from betahat.plugin import (
    Contributions,
    Estimator,
    Fit,
    Matrix,
    Params,
    Prediction,
    Refusal,
    Report,
    Response,
    Rows,
    State,
    Training,
    Traits,
    Vector,
    quoted,
)
from betahat_plugins.linear.inference import (
    Covariance,
    Inference,
    alias_notes,
    column_names,
    estimable_basis,
    exactness_notes,
    hc3_root,
    leverages,
    quantile,
)
from betahat_plugins.linear.predictor import LinearPredictor, predictor_state


class OlsParams(Params):
    covariance: Covariance = "classical"


class _Model(NamedTuple):
    predictor: LinearPredictor
    output: str
    sigma: float
    df: int


class Ols(Estimator[OlsParams]):
    """Least squares with R's inference, as lm."""

    name = "ols"
    Params = OlsParams
    traits = Traits(weights=True, offset=True, no_intercept=True)

    def response(self, params: OlsParams) -> Response:
        return Response.NUMBER | Response.CLASSES

    def fit(self, training: Training, params: OlsParams) -> Fit:
        if training.classes:
            return _fit_indicators(training, params)
        weights = training.weights
        target = training.response if training.offset is None else training.response - training.offset
        level = weights @ target / weights.sum() * training.intercept
        centred = target - level
        basis = estimable_basis(training, response=centred)
        inverse, rough = invert(basis.triangle), solve_normal(basis.triangle, basis.pull)
        residuals, pull, norms = basis.design.leftover_and_norms(rough, centred, weights, inverse)
        coefficients, residuals = refined(basis.design, basis.triangle, weights, rough, residuals, pull)
        if training.intercept:
            coefficients[0] += level / basis.to_columns[0, 0]
        rows, rank = len(target), len(basis.kept)
        df, rss = rows - rank, float(weights @ residuals**2)
        sigma = np.sqrt(rss / df) if df else np.nan

        leverage = leverages(norms, weights)
        root = sigma * inverse
        if params.covariance == "hc3":
            root = hc3_root(training, basis.design, inverse, leverage, weights * residuals)
        inference = Inference(training, basis, coefficients, root, test_df=df)
        report = inference.report(interval_df=df)
        report.tables["coefficients"]["vif"] = _variance_inflation(basis, inverse)

        total = weights @ centred**2
        size = total + weights.sum() * level**2
        slopes = basis.kept[training.intercept :].tolist()
        r_squared = np.nan if total <= (4 * EPSILON) ** 2 * size else max(1 - rss / total, 0.0) if slopes else 0.0
        f_statistic = inference.wald(slopes) / len(slopes) if slopes else np.nan
        log_likelihood = make_family("gaussian").log_likelihood(target, weights, np.float64(rss))
        report.stats = {
            "df_model": len(slopes),
            "df_residual": df,
            "rss": rss,
            "sigma": sigma,
            "r_squared": r_squared,
            "adj_r_squared": 1 - (1 - r_squared) * (rows - training.intercept) / df if df else np.nan,
            "f_statistic": f_statistic,
            "f_p_value": float(special.fdtrc(len(slopes), df, f_statistic)),
            "log_likelihood": log_likelihood,
            "aic": -2 * log_likelihood + 2 * (rank + 1),
            "bic": -2 * log_likelihood + np.log(rows) * (rank + 1),
            "press": float(weights @ (residuals / (1 - leverage)) ** 2) if leverage.max() < 1 else np.nan,
        }
        report.notes += exactness_notes(training, df, rss, size)
        if np.any(weights != 1):
            report.notes.append("A prediction interval is for a new row of weight 1.")
        state = predictor_state(basis, column_names(training), coefficients, root if df else None)
        state |= {"output": "mean", "sigma": sigma, "df": df}
        return Fit(state, report, ("confidence", "prediction") if df else ())

    def prepare(self, state: State) -> _Model:
        return _Model(LinearPredictor(state), state["output"], state["sigma"], state["df"])

    def predict(self, model: _Model, rows: Rows) -> Prediction:
        mean = model.predictor.eta(rows)
        columns = {model.output: mean}
        if rows.interval:
            error = model.predictor.std_error(rows)
            spread = np.hypot(error, model.sigma) if rows.interval == "prediction" else error
            reach = quantile(rows.level, model.df) * spread
            columns |= {"std_error": error, "lower": mean - reach, "upper": mean + reach}
        return Prediction(columns, model.predictor.flags(rows))

    def contributions(self, model: _Model, rows: Rows) -> Contributions | None:
        return model.predictor.contributions(rows)


def _variance_inflation(basis: Basis, inverse: Matrix) -> Vector:
    inflation = (np.linalg.norm(basis.to_columns @ inverse, axis=1) * basis.lengths) ** 2
    inflation[basis.aliased] = np.nan
    # It compares a column's spread about its mean, which only a model with an intercept allows for.
    inflation[0 if basis.columns.intercept else slice(None)] = np.nan
    return np.asarray(inflation)


def _fit_indicators(training: Training, params: OlsParams) -> Fit:
    """Regresses each class's indicator. The residuals are far from normal, so it reports no tests."""
    if training.offset is not None or params.covariance != "classical":
        raise Refusal(
            "UNSUPPORTED",
            f"the response {quoted(training.response_name)} is classes, for which `ols` takes neither offset() nor "
            "`covariance`; code it as 0 and 1, or use `glm`",
        )
    basis = estimable_basis(training)
    coefficients = np.column_stack(
        [
            least_squares(basis.design, basis.triangle, (training.response == code) * 1.0, training.weights)[0]
            for code in range(len(training.classes))
        ]
    )
    estimates = basis.in_data_units(coefficients)
    estimates[basis.aliased] = np.nan
    names = column_names(training)
    report = Report({"df_residual": len(training.matrix) - len(basis.kept)}, notes=alias_notes(training, basis))
    report.tables["coefficients"] = {
        "class": [name for name in training.classes for _ in names],
        "term": names * len(training.classes),
        "estimate": estimates.T.ravel(),
    }
    report.notes.append("The classes are regressed as indicators. Their scores are not probabilities.")
    state = predictor_state(basis, names, coefficients, None)
    return Fit(state | {"output": "class_score", "sigma": np.nan, "df": 0}, report)
