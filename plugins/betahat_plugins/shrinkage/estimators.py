"""The three estimators, which differ only in their default `l1_ratio`."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, TypeVar

import numpy as np
from pydantic import BeforeValidator, Field

from betahat.plugin import ClassParams, Fit, Indices, Mask, Refusal, Response, Sweep, Training, Traits, listed, quoted
from betahat.plugin.linear import LinearEstimator, checked_response, family_response
from betahat_plugins.shrinkage.problem import FIT_GAP, PATH_GAP, Task
from betahat_plugins.shrinkage.solver import Setting, Solver

L1Ratio = Annotated[float, Field(ge=0, le=1, description="The lasso's share of the penalty. The rest is ridge's.")]


class ElasticNetParams(ClassParams):
    penalty: Annotated[float | None, BeforeValidator(lambda value: None if value == "auto" else value)] = Field(
        default=None, ge=0, description="glmnet's lambda. Left out, it is chosen by cross-validation."
    )
    l1_ratio: L1Ratio = 0.5
    family: Literal["gaussian", "binomial", "poisson", "multinomial"] = Field(
        default="gaussian", description="The response's distribution."
    )
    standardize: bool = Field(default=True, description="Penalise the coefficients of columns scaled to variance 1.")
    unpenalized: Annotated[list[str], BeforeValidator(lambda value: [value] if isinstance(value, str) else value)] = (
        Field(default=[], description="Terms, or single columns of them, that have no penalty.")
    )


class LassoParams(ElasticNetParams):
    l1_ratio: L1Ratio = 1.0


class RidgeParams(ElasticNetParams):
    l1_ratio: L1Ratio = 0.0


P = TypeVar("P", bound=ElasticNetParams)


class _Penalized(LinearEstimator[P]):
    traits = Traits(weights=True, offset=True)
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"penalty": "largest", "l1_ratio": "largest"}

    def response(self, params: P) -> Response:
        return family_response(params.family)

    def family(self, params: P) -> str:
        return params.family

    def fit(self, training: Training, params: P) -> Fit:
        ((penalty, l1_ratio),) = _settings(params, "l1_ratio", [params.l1_ratio])
        solver = _solver(training, params)
        fit = solver.sweep([(penalty, l1_ratio)], FIT_GAP).fit(training)
        fit.report.stats |= {"penalty": penalty, "l1_ratio": l1_ratio}
        if constant := [training.column_names[column] for column in solver.constant_columns]:
            fit.report.notes.append(f"A constant column gets the coefficient 0: {listed(constant)}.")
        return fit

    def grid(self, training: Training, params: P, over: str) -> Sequence[float]:
        if over == "l1_ratio":
            return [1.0, 0.99, 0.95, 0.9, 0.7, 0.5, 0.3, 0.1]
        return _solver(training, params).grid(params.l1_ratio)

    def fit_path(self, training: Training, params: P, over: str, grid: Sequence[float]) -> Sweep:
        return _solver(training, params).sweep(_settings(params, over, grid), PATH_GAP)

    def fit_folds(
        self, training: Training, params: P, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[Sweep] | None:
        solver, settings = _solver(training, params), _settings(params, over, grid)
        if not solver.shares_folds(folds):
            return None
        return solver.sweep_folds(settings, folds)


class ElasticNet(_Penalized[ElasticNetParams]):
    """A blend of the lasso and ridge, as glmnet: sparse, yet it keeps correlated columns together."""

    name = "elastic_net"
    Params = ElasticNetParams


class Lasso(_Penalized[LassoParams]):
    """Regression that selects columns by penalising the coefficients' absolute values, as glmnet."""

    name = "lasso"
    Params = LassoParams


class Ridge(_Penalized[RidgeParams]):
    """Regression that shrinks every coefficient by penalising its square."""

    name = "ridge"
    Params = RidgeParams


def _settings(params: ElasticNetParams, over: str, grid: Sequence[float]) -> list[Setting]:
    if over == "penalty":
        return [(float(value), params.l1_ratio) for value in grid]
    if params.penalty is None:
        raise Refusal("INVALID_PARAMETER", "to sweep `l1_ratio`, give `penalty` a value, or a grid of its own")
    return [(params.penalty, float(value)) for value in grid]


def _solver(training: Training, params: ElasticNetParams) -> Solver:
    key = f"shrinkage {params.family} {params.standardize} {params.unpenalized}"
    if key not in training.scratch:
        training.scratch[key] = Solver(_task(training, params))
    solver: Solver = training.scratch[key]
    return solver


def _task(training: Training, params: ElasticNetParams) -> Task:
    offset = np.zeros(len(training.matrix)) if training.offset is None else training.offset
    if params.family == "multinomial":
        _require_every_class(training)
        response, outputs = training.response.astype(float), len(training.classes)
    else:
        response, outputs = checked_response(training, params.family), 1
    if params.family == "gaussian":
        response, offset = response - offset, np.zeros(len(offset))
    return Task(
        matrix=training.matrix,
        names=training.column_names,
        response=response,
        weights=training.weights,
        offset=offset,
        family=params.family,
        outputs=outputs,
        unpenalized=_unpenalized(training, params.unpenalized),
        standardize=params.standardize,
        progress=training.progress,
        reserve=training.reserve,
    )


def _require_every_class(training: Training) -> None:
    if training.offset is not None:
        raise Refusal("UNSUPPORTED", "the `multinomial` family does not take offset()")
    counts = np.bincount(training.response, minlength=len(training.classes))
    if not counts.all():
        raise Refusal(
            "ONE_CLASS",
            f"the class {quoted(training.classes[int(counts.argmin())])} of {quoted(training.response_name)} is absent "
            "from the rows being fitted; merge it with another, or choose folds that share it out",
        )


def _unpenalized(training: Training, names: Sequence[str]) -> Mask:
    chosen = np.zeros(len(training.column_names), bool)
    for name in names:
        chosen[training.columns_named(name, "unpenalized")] = True
    return chosen
