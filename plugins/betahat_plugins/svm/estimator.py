"""The estimator: what it takes, and its sweep along `cost`."""

from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal

import numpy as np

from betahat.plugin import (
    Contributions,
    Estimator,
    Fit,
    Matrix,
    Prediction,
    Refusal,
    Response,
    Rows,
    State,
    Sweep,
    Table,
    Training,
    Traits,
    listed,
    quoted,
)
from betahat_plugins.svm.model import Model
from betahat_plugins.svm.params import SvmParams

MOST_CLASSES = 200


class Svm(Estimator[SvmParams]):
    """Support vector classification and regression, as LIBSVM."""

    name = "svm"
    Params = SvmParams
    traits = Traits(weights=True, keeps_rows=True, coding="one_hot")
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {
        "cost": "smallest",
        "gamma": "smallest",
        "epsilon": "largest",
        "degree": "smallest",
    }

    def response(self, params: SvmParams) -> Response:
        if params.probability or params.class_weights:
            return Response.CLASSES | Response.ZERO_ONE
        return Response.NUMBER | Response.CLASSES | Response.ZERO_ONE

    def fit(self, training: Training, params: SvmParams) -> Fit:
        assert params.cost != "auto"  # the host has chosen it
        return _fits(training, params, [params.cost])[0]

    def grid(self, training: Training, params: SvmParams, over: str) -> Sequence[float]:
        if over == "gamma":
            variance = len(training.column_names) if params.scale else float(training.matrix.var(axis=0).sum())
            return [4.0**power / (variance or 1) for power in range(-3, 3)]
        if over == "epsilon":
            unit = 1.0 if params.scale else float(training.response.std()) or 1.0
            return [unit * share for share in (1, 0.5, 0.2, 0.1, 0.05, 0.02, 0.01)]
        return [1, 2, 3, 4, 5] if over == "degree" else [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30, 100]

    def fit_path(self, training: Training, params: SvmParams, over: str, grid: Sequence[float]) -> Sweep | None:
        return _CostSweep(_fits(training, params, grid)) if over == "cost" else None

    def prepare(self, state: State) -> Model:
        return Model(state)

    def predict(self, model: Model, rows: Rows) -> Prediction:
        return Prediction(model.predict(rows.matrix))

    def contributions(self, model: Model, rows: Rows) -> Contributions | None:
        return model.contributions(rows.matrix)


class _CostSweep(Sweep):
    def __init__(self, fits: Sequence[Fit]) -> None:
        self._fits = fits
        self.columns = {
            name: np.array([fit.report.stats[name] for fit in fits], float) for name in ("n_support", "gap")
        }

    def predict(self, rows: Rows) -> dict[str, Matrix]:
        answers = [Model(fit.state).predict(rows.matrix) for fit in self._fits]
        return {name: np.array([answer[name] for answer in answers]) for name in answers[0] if name != "decision"}

    def coefficients(self, training: Training) -> Table | None:
        if "coefficients" not in self._fits[0].report.tables:
            return None
        tables = [fit.report.tables["coefficients"] for fit in self._fits]
        estimates = np.array([table["estimate"] for table in tables])
        step, place = np.nonzero(estimates)
        terms = [str(tables[0]["term"][one]) for one in place.tolist()]
        return {"step": step + 1.0, "term": terms, "estimate": estimates[step, place]}


def _fits(training: Training, params: SvmParams, costs: Sequence[float]) -> list[Fit]:
    _check(training, params)
    from betahat_plugins.svm.fitting import Fitter  # it imports numba

    return Fitter(training, params).fits(costs)


def _check(training: Training, params: SvmParams) -> None:
    classes, response = training.classes, quoted(training.response_name)
    if not training.column_names:
        raise Refusal("NO_PREDICTORS", "`svm` needs at least one column; name some after `~`")
    if len(classes) > MOST_CLASSES:
        raise Refusal(
            "LIMIT_EXCEEDED",
            f"{response} has {len(classes):,} classes, and `svm`, which fits every pair, takes {MOST_CLASSES}",
        )
    if unknown := [name for name in params.class_weights if name not in classes]:
        raise Refusal(
            "INVALID_PARAMETER", f"`class_weights` names {listed(unknown)}; the classes are {listed(classes)}"
        )
    if classes and not (counts := np.bincount(training.response, minlength=len(classes))).all():
        rarest = f"the class {quoted(classes[int(counts.argmin())])} of {response}"
        raise Refusal("RARE_CLASS", f"{rarest} is absent from the rows being fitted; merge it into another class")
