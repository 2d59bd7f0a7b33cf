"""What the checks work on: an estimator, its rows, and the ways to fit and ask it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from betahat.design.frame import Frame, Texts
from betahat.modeling.domain import learn_domain
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec, Fitted, Manifest
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Problem, Workspace
from betahat.numerics.arrays import Indices, Vector
from betahat.plugin import Estimator, Report, Response
from betahat.plugin.catalogue import Catalogue

Columns = dict[str, Vector | Texts]
ROWS, NEW_ROWS = 150, 12


class Results(NamedTuple):
    answers: dict[str, Any]
    report: Report

    def only(self, *names: str) -> dict[str, Any]:
        """The answers whose names start with one of these."""
        return {name: values for name, values in self.answers.items() if name.startswith(names)}


@dataclass(frozen=True)
class Subject:
    """An estimator with its parameters, and the rows to try it on."""

    estimator: str
    params: dict[str, Any]
    formula: str
    tolerance: float
    catalogue: Catalogue
    training: Columns = field(repr=False)
    new: Columns = field(repr=False)

    @property
    def method(self) -> Estimator[Any]:
        return self.catalogue.estimator(self.estimator)

    @property
    def family(self) -> str | None:
        return self.method.family(self.method.validate(self.params))

    @cached_property
    def manifest(self) -> Manifest:
        return self.fit()

    @cached_property
    def settled(self) -> "Subject":
        """With what the host would tune held at its choice, since other rows are dealt into other folds."""
        params = self.method.validate(self.params)
        if (name := self.method.open_parameter(params)) and self.method.wants_tuning(params):
            return replace(self, params=self.params | {name: self.manifest.report.stats[name]})
        return self

    def problem(self, training: Columns, weights: str | None = None) -> Problem:
        spec = FitSpec(self.estimator, self.formula, self.params, weights)
        return Problem(spec, Frame.of(training), Workspace(self.catalogue))

    @np.errstate(all="ignore")
    def own_results(
        self, training: Columns | None = None, new: Columns | None = None, weights: str | None = None
    ) -> Results:
        """From one fit, without the tuning and the held-out residuals that the host adds."""
        problem = self.problem(training or self.training, weights)
        method, learned = problem.estimator, problem.learned
        found = method.fit(problem.training, problem.params)
        domain = learn_domain(learned.inputs, learned.recipe.inputs.predictors, None, None)
        fitted = Fitted(method.name, learned.recipe, domain, found.state, method.state_version, list(found.intervals))
        return Results(self._answers(fitted, new), found.report)

    @cached_property
    def expected(self) -> Results:
        return self.own_results()

    def fit(self, training: Columns | Frame | None = None, weights: str | None = None) -> Manifest:
        rows = training if isinstance(training, Frame) else Frame.of(training or self.training)
        return fit(FitSpec(self.estimator, self.formula, self.params, weights), rows, Workspace(self.catalogue))

    def answers(self, manifest: Manifest, new: Columns | Frame | None = None) -> dict[str, Any]:
        """Every column that the model can give."""
        return self._answers(manifest.fitted, new)

    @np.errstate(all="ignore")
    def _answers(self, fitted: Fitted, new: Columns | Frame | None) -> dict[str, Any]:
        predictor = Predictor(fitted, self.catalogue)
        rows = new if isinstance(new, Frame) else Frame.of(new or self.new)
        found = {}
        for interval in (None, *predictor.intervals):
            for name, values in predictor.predict(rows, Options(interval, skip_invalid=True)).columns().items():
                is_text = isinstance(values, tuple)
                found[f"{name} ({interval})"] = np.array([*values[0], ""])[values[1]] if is_text else values
        return found


def predictors(random: np.random.Generator, rows: int) -> Columns:
    def exact(values: Vector) -> Vector:
        """Short binary fractions, which a check can move far from zero without rounding them."""
        return np.round(values * 2**16) / 2**16

    return {
        "age": exact(random.normal(55, 10, rows)),
        "site": (["east", "north", "west"], random.integers(3, size=rows, dtype=np.int32)),
        "dose": exact(random.uniform(1, 9, rows)),
        "marker": exact(random.lognormal(0, 0.4, rows)),
    }


def responses(random: np.random.Generator, rows: Columns, accepts: Response) -> dict[str, Vector | Texts | None]:
    signal = 0.02 * (np.asarray(rows["age"]) - 55) + 0.08 * (np.asarray(rows["dose"]) - 5) + 0.2 * rows["site"][1]
    score = signal + random.logistic(size=ROWS)
    found: dict[str, Vector | Texts | None] = {}
    if Response.NONE in accepts:
        found["no_response"] = None
    if Response.NUMBER in accepts and Response.EVENT not in accepts:
        # Whole and above zero, so that it suits any family.
        found["number"] = 1.0 + random.poisson(random.gamma(8, 2 + signal))
    if Response.CLASSES in accepts:
        found["two_classes"] = (["no", "yes"], (score > 0.6).astype(np.int32))
        if Response.EVENT not in accepts:
            found["three_classes"] = (["high", "low", "middle"], np.digitize(score, [-0.5, 0.9]).astype(np.int32))
    return found


def assert_same(got: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> None:
    assert_array_equal(sorted(got), sorted(expected), "the names differ")
    for name, values in expected.items():
        values = np.asarray(values)
        if values.dtype.kind == "f":
            size = np.abs(values[np.isfinite(values)]).max(initial=0)
            assert_allclose(got[name], values, rtol=0, atol=tolerance * size, err_msg=name)
        elif not name.startswith("reason"):  # it names the first of several columns at fault
            assert_array_equal(got[name], values, name)


def take(columns: Columns, rows: Indices) -> Columns:
    return {name: (one[0], one[1][rows]) if isinstance(one, tuple) else one[rows] for name, one in columns.items()}
