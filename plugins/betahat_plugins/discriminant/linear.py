"""Discriminants whose classes share one covariance.

Optimal scoring with a ridge penalty finds the same coordinates as Fisher's method with that ridge added to the
within-class cross-products (Hastie, Buja and Tibshirani, 1995). So `lda` and `fda` differ only in their covariance.
"""

import functools
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Annotated, ClassVar, Literal, NamedTuple

import numpy as np
from pydantic import Field

from betahat.numerics.columns import Affine, Moments
from betahat.plugin import Fit, Indices, Matrix, Prediction, Refusal, Rows, State, Table, Training, Traits, Vector
from betahat.plugin.priors import PriorParams, Share, priors_of
from betahat_plugins.discriminant.basis import Basis, learn_basis
from betahat_plugins.discriminant.classes import (
    Discriminant,
    P,
    Spheres,
    check_varying,
    describe,
    notes_on_faults,
    posterior,
    separation,
    shared,
    without_each,
)
from betahat_plugins.discriminant.fisher import Coordinates, FisherSweep, fisher_coordinates
from betahat_plugins.discriminant.pooled import Pooled
from betahat_plugins.discriminant.scatter import Sample, Scatter


class LdaParams(PriorParams):
    shrinkage: Share | Literal["auto"] = Field(
        default=0.0, description="How far the covariance moves toward its diagonal; `auto` cross-validates it."
    )


class FdaParams(PriorParams):
    penalty: Annotated[float, Field(ge=0)] | Literal["auto"] = Field(
        default=0.0, description="The ridge penalty on the centred, unscaled columns; `auto` cross-validates it."
    )


class _Problem:
    """The rows, with the decompositions that every value of the parameter shares."""

    def __init__(self, training: Training, weights: Vector) -> None:
        self.basis, self._reserve = learn_basis(training), training.reserve
        matrix, self.names = self.basis.columns(training), self.basis.names(training)
        rows, columns = matrix.shape
        training.reserve(8 * (12 * min(rows, columns) ** 2 + 8 * len(training.classes) * columns + 6 * rows))
        self.is_wide = bool(columns >= np.count_nonzero(weights))
        self._sample = Sample(
            matrix, training.response, weights / weights.max(), "squares" if self.is_wide else "pooled"
        )
        self.scatter = self._sample.scatter
        check_varying(self.scatter)

    @functools.cached_property
    def standardised(self) -> Pooled:
        return Pooled(self._sample, self.names, True, self._reserve)

    @functools.cached_property
    def unscaled(self) -> Pooled:
        return Pooled(self._sample, self.names, False, self._reserve)


class _Covariance(NamedTuple):
    """kept × S + added × D, with S pooled and D the identity along the decomposition's axes."""

    standardised: bool
    kept: float
    added: float


class _Model(NamedTuple):
    pooled: Pooled
    whitening: Vector
    coordinates: Coordinates
    stats: dict[str, float]


class LinearDiscriminant(Discriminant[P]):
    separation_remedy: ClassVar[str]

    @abstractmethod
    def covariance(self, scatter: Scatter, value: float) -> _Covariance: ...

    @abstractmethod
    def candidates(self, problem: _Problem) -> list[float]:
        """The default grid, short of 0."""

    def shares(self, scatter: Scatter, priors: Vector) -> Vector:
        """How the classes weigh in the scores."""
        return priors

    def stats(self, pooled: Pooled, covariance: _Covariance, coordinates: Coordinates) -> dict[str, float]:
        return {}

    def fit(self, training: Training, params: P) -> Fit:
        problem = _shared_problem(training)
        scatter, names = problem.scatter, problem.names
        priors = priors_of(training, params, scatter.totals)
        model = self._model(problem, priors, getattr(params, next(iter(self.tunable))))
        if isinstance(model, Refusal):
            raise model
        coordinates = model.coordinates
        scalings, ratios = model.pooled.span.slopes(coordinates.directions), coordinates.ratios

        report = describe(training, names, priors, scatter.centre + scatter.means, scatter.constant)
        report.stats |= {"discriminants": len(ratios), **model.stats}
        report.tables["classes"] |= _numbered("score", coordinates.means)
        report.tables["scalings"] = {"term": names, **_numbered("scaling", scalings)}
        report.tables["discriminants"] = {
            "discriminant": np.arange(1.0, len(ratios) + 1),
            "ratio": ratios,
            "proportion": ratios / (ratios.sum() or np.nan),
        }
        report.notes += problem.basis.notes(training)
        if not problem.is_wide and not model.whitening.all():
            collinear = model.pooled.columns_in(model.whitening == 0)
            report.notes.append(f"Collinear, and so sharing their part in the scores: {collinear}.")
        if not len(ratios):
            report.notes.append("The classes have the same means, so every row gets the priors.")
        state = {
            "smooths": problem.basis.smooths,
            "centre": scatter.centre,
            "far": Moments(scatter.centre, scatter.spread).far,
            "scalings": scalings,
            "level": coordinates.level,
            "means": coordinates.means,
            "priors": priors,
        }
        return Fit(state, report)

    def grid(self, training: Training, params: P, over: str) -> Sequence[float]:
        problem = _shared_problem(training)
        plain = self._model(problem, priors_of(training, params, problem.scatter.totals), 0.0)
        return self.candidates(problem) + ([] if isinstance(plain, Refusal) else [0.0])

    def fit_path(self, training: Training, params: P, over: str, grid: Sequence[float]) -> FisherSweep:
        return self._sweep(training, _shared_problem(training), params, over, grid)

    def fit_folds(
        self, training: Training, params: P, over: str, grid: Sequence[float], folds: Sequence[Indices]
    ) -> Iterable[FisherSweep] | None:
        if training.smooths:
            return None  # each fold places its own knots
        problems = (_Problem(training, weights) for weights in without_each(training, folds))
        return (self._sweep(training, problem, params, over, grid) for problem in problems)

    def prepare(self, state: State) -> tuple[Basis, Affine, Spheres]:
        scores = Affine(state["level"], state["centre"], state["scalings"], state["far"])
        return Basis(state["smooths"]), scores, Spheres(state["means"], state["priors"])

    def predict(self, model: tuple[Basis, Affine, Spheres], rows: Rows) -> Prediction:
        basis, affine, spheres = model
        scores = affine.of(basis.columns(rows))
        return Prediction({"probability": posterior(spheres.logits(scores)), "score": scores})

    def _model(self, problem: _Problem, priors: Vector, value: float) -> _Model | Refusal:
        scatter = problem.scatter
        covariance = self.covariance(scatter, value)
        if covariance.standardised and scatter.separating.any():
            return separation(problem.names, scatter.separating, self.separation_remedy)
        pooled = problem.standardised if covariance.standardised else problem.unscaled
        whitening = pooled.whitening(covariance.kept, covariance.added)
        if fault := pooled.fault(whitening, f"`{next(iter(self.tunable))}`"):
            return fault
        coordinates = fisher_coordinates(pooled.means, whitening, self.shares(scatter, priors))
        return _Model(pooled, whitening, coordinates, self.stats(pooled, covariance, coordinates))

    def _sweep(self, training: Training, problem: _Problem, params: P, over: str, grid: Sequence[float]) -> FisherSweep:
        priors = priors_of(training, params, problem.scatter.totals)
        found = [self._model(problem, priors, value) for value in grid]
        notes = notes_on_faults(over, grid, [one if isinstance(one, Refusal) else None for one in found])
        models = {step: one for step, one in enumerate(found) if isinstance(one, _Model)}
        columns: dict[str, Vector] = {}
        for step, model in models.items():
            for name, value in model.stats.items():
                columns.setdefault(name, np.full(len(grid), np.nan))[step] = value
        placed = {step: (model.pooled.span, model.coordinates) for step, model in models.items()}
        return FisherSweep(problem.basis, priors, len(grid), placed, columns, notes)


class Lda(LinearDiscriminant[LdaParams]):
    """Linear discriminant analysis, as R's MASS::lda, with shrinkage for many columns."""

    name = "lda"
    Params = LdaParams
    traits = Traits(weights=True)
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"shrinkage": "largest"}
    separation_remedy = "use `fda` with a `penalty`"

    def covariance(self, scatter: Scatter, value: float) -> _Covariance:
        return _Covariance(True, 1 - value, value)

    def candidates(self, problem: _Problem) -> list[float]:
        return [1.0, 0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3, 0.2, 0.1, 0.05, 0.02, 0.01, 0.001]


class Fda(LinearDiscriminant[FdaParams]):
    """Flexible discriminant analysis by optimal scoring, as R's mda::fda."""

    name = "fda"
    Params = FdaParams
    traits = Traits(weights=True, smooths=True)
    tunable: ClassVar[Mapping[str, Literal["largest", "smallest"]]] = {"penalty": "largest"}
    separation_remedy = "raise `penalty`"

    def covariance(self, scatter: Scatter, value: float) -> _Covariance:
        # The divisor is n, not n - K. Without a penalty the scale is free, and standard columns are the safest.
        return _Covariance(not value, scatter.freedom.sum() / scatter.totals.sum(), value / scatter.counts.sum())

    def candidates(self, problem: _Problem) -> list[float]:
        """From a penalty that drowns the largest variance to one that hardly touches the smallest."""
        pooled, rows = problem.unscaled, problem.scatter.counts.sum()
        variances = pooled.variances[pooled.whitening(1, 0) > 0]
        variances = variances if len(variances) else np.array([np.ptp(pooled.means, axis=0).max() ** 2])
        return list(map(float, rows * np.geomspace(10 * variances.max(), variances.min() / 100, 30)))

    def shares(self, scatter: Scatter, priors: Vector) -> Vector:
        return np.asarray(scatter.totals / scatter.totals.sum())

    def stats(self, pooled: Pooled, covariance: _Covariance, coordinates: Coordinates) -> dict[str, float]:
        """The trace of the ridge regression's hat matrix: the part within classes, then that between them."""
        _, kept, added = covariance
        within = kept * pooled.variances @ pooled.whitening(kept, added) ** 2
        between = np.square(coordinates.directions).sum(axis=0) @ (coordinates.ratios / (1 + coordinates.ratios))
        return {"df": float(within + added * between)}


def _shared_problem(training: Training) -> _Problem:
    return shared(training, "discriminant", lambda: _Problem(training, training.weights))


def _numbered(heading: str, values: Matrix) -> Table:
    return {f"{heading}[{number}]": column for number, column in enumerate(values.T, 1)}
