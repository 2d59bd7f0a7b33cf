"""What must hold for every estimator, as named cases that its author runs.

    @pytest.mark.parametrize("check", checks("naive_bayes"), ids=str)
    def test_conformance(check):
        check()

They go through the same formulas, storage and prediction code as the server's own fits.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from betahat.design.frame import Frame, Texts
from betahat.errors import Refusal
from betahat.modeling.fitting import fit
from betahat.modeling.manifest import FitSpec, Manifest, pack, unpack
from betahat.modeling.prediction import Options, Predictor
from betahat.modeling.problem import Workspace
from betahat.numerics.arrays import Vector
from betahat.plugin import Response
from betahat.plugin.catalogue import Catalogue, load_catalogue

Columns = dict[str, Vector | Texts]
_ROWS, _NEW_ROWS = 150, 12
# A batch and a single row may go through different BLAS routines, and so differ in their last digits.
_ROUNDING = 1e-11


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

    def fit(self, training: Columns | Frame | None = None, weights: str | None = None) -> Manifest:
        rows = training if isinstance(training, Frame) else Frame.of(training or self.training)
        return fit(FitSpec(self.estimator, self.formula, self.params, weights), rows, Workspace(self.catalogue))

    @np.errstate(all="ignore")
    def answers(self, manifest: Manifest, new: Columns | Frame | None = None) -> dict[str, Any]:
        """Every column that the model can give."""
        predictor = Predictor(manifest.fitted, self.catalogue)
        rows = new if isinstance(new, Frame) else Frame.of(new or self.new)
        found = {}
        for interval in (None, *predictor.intervals):
            for name, values in predictor.predict(rows, Options(interval, skip_invalid=True)).columns().items():
                is_text = isinstance(values, tuple)
                found[f"{name} ({interval})"] = np.array([*values[0], ""])[values[1]] if is_text else values
        return found


def row_order(subject: Subject) -> None:
    order = np.random.default_rng(1).permutation(_ROWS)
    shuffled = subject.fit(Frame.of(subject.training).take(order))
    _assert_same(subject.answers(shuffled), subject.answers(subject.fit()), subject.tolerance)


def column_order(subject: Subject) -> None:
    expected = subject.answers(manifest := subject.fit())
    _assert_same(subject.answers(manifest, dict(reversed(subject.new.items()))), expected, _ROUNDING)
    _assert_same(subject.answers(subject.fit(dict(reversed(subject.training.items())))), expected, subject.tolerance)


def one_row_against_a_batch(subject: Subject) -> None:
    batch = subject.answers(manifest := subject.fit())
    alone = [subject.answers(manifest, Frame.of(subject.new).take(slice(row, row + 1))) for row in range(_NEW_ROWS)]
    _assert_same({name: np.concatenate([row[name] for row in alone]) for name in batch}, batch, _ROUNDING)


def no_rows(subject: Subject) -> None:
    manifest = subject.fit()
    nothing = {name: values[:0] for name, values in subject.answers(manifest).items()}
    _assert_same(subject.answers(manifest, Frame.of(subject.new).take(slice(0))), nothing, 0)


def weight_zero_against_deletion(subject: Subject) -> None:
    kept = np.arange(_ROWS) % 5 != 0
    wild = {"dose": np.where(kept, np.asarray(subject.training["dose"]), 1e6), "weight": kept * 1.0}
    weighted = subject.fit(subject.training | wild, weights="weight")
    deleted = subject.fit(Frame.of(subject.training).take(np.flatnonzero(kept)))
    _assert_same(subject.answers(weighted), subject.answers(deleted), subject.tolerance)
    _assert_same(weighted.report.stats, deleted.report.stats, subject.tolerance)


def save_and_reload(subject: Subject) -> None:
    manifest = subject.fit()
    _assert_same(subject.answers(unpack(pack(manifest))), subject.answers(manifest), _ROUNDING)


def repeatable_fits(subject: Subject) -> None:
    if pack(subject.fit()).digest != pack(subject.fit()).digest:
        raise AssertionError("two fits of the same rows with the same seed differ; use `training.seed`")


def inputs_left_untouched(subject: Subject) -> None:
    training, new = Frame.of(subject.training), Frame.of(subject.new)
    # In the server these are read-only too, so a write fails here as it would there.
    training.numbers.flags.writeable = new.numbers.flags.writeable = False
    manifest = subject.fit(training)
    before = pack(manifest).digest
    subject.answers(manifest, new)
    assert_array_equal(training.numbers, Frame.of(subject.training).numbers, "the fit changed its rows")
    assert_array_equal(new.numbers, Frame.of(subject.new).numbers, "the prediction changed its rows")
    if pack(manifest).digest != before:
        raise AssertionError("predicting changed the model's state")


_CHECKS = (
    row_order,
    column_order,
    one_row_against_a_batch,
    no_rows,
    weight_zero_against_deletion,
    save_and_reload,
    repeatable_fits,
    inputs_left_untouched,
)


@dataclass(frozen=True)
class Check:
    """Call it. It raises AssertionError if the estimator fails."""

    name: str
    run: Callable[[Subject], None]
    subject: Subject

    def __call__(self) -> None:
        self.run(self.subject)

    def __str__(self) -> str:
        return self.name


def checks(
    estimator: str,
    params: Mapping[str, Any] | None = None,
    *,
    terms: str = ".",
    tolerance: float = 1e-6,
    catalogue: Catalogue | None = None,
) -> list[Check]:
    """Every check, for each kind of response that the estimator takes with these parameters.

    `terms` is the formula's right side, over the numbers `age`, `dose` and `marker` and the category `site`.
    `tolerance` is relative, between fits that are the same but for rounding.
    """
    catalogue, params = catalogue or load_catalogue(), dict(params or {})
    if estimator not in catalogue.estimators and catalogue.skipped:
        raise Refusal("UNKNOWN_ESTIMATOR", f"{estimator} is not installed; skipped plugins: {catalogue.skipped}")
    method = catalogue.estimator(estimator)
    random = np.random.default_rng(0)
    training, new = _predictors(random, _ROWS), _predictors(random, _NEW_ROWS)
    found = []
    for kind, response in _responses(random, training, method.response(method.validate(params))).items():
        formula, rows = (f"~ {terms}", training) if response is None else (f"y ~ {terms}", training | {"y": response})
        subject = Subject(estimator, params, formula, tolerance, catalogue, rows, new)
        label = "-".join([estimator, *map(str, params.values()), kind])
        found += [Check(f"{label}-{check.__name__}", check, subject) for check in _CHECKS]
    return found


def _predictors(random: np.random.Generator, rows: int) -> Columns:
    return {
        "age": random.normal(55, 10, rows),
        "site": (["east", "north", "west"], random.integers(3, size=rows, dtype=np.int32)),
        "dose": random.uniform(1, 9, rows),
        "marker": random.lognormal(0, 0.4, rows),
    }


def _responses(random: np.random.Generator, rows: Columns, accepts: Response) -> dict[str, Vector | Texts | None]:
    signal = 0.02 * (np.asarray(rows["age"]) - 55) + 0.08 * (np.asarray(rows["dose"]) - 5) + 0.2 * rows["site"][1]
    score = signal + random.logistic(size=_ROWS)
    responses: dict[str, Vector | Texts | None] = {}
    if Response.NONE in accepts:
        responses["no_response"] = None
    if Response.NUMBER in accepts and Response.EVENT not in accepts:
        # Whole and above zero, so that it suits any family.
        responses["number"] = 1.0 + random.poisson(random.gamma(8, 2 + signal))
    if Response.CLASSES in accepts:
        responses["two_classes"] = (["no", "yes"], (score > 0.6).astype(np.int32))
        if Response.EVENT not in accepts:
            responses["three_classes"] = (["high", "low", "middle"], np.digitize(score, [-0.5, 0.9]).astype(np.int32))
    return responses


def _assert_same(got: Mapping[str, Any], expected: Mapping[str, Any], tolerance: float) -> None:
    assert_array_equal(sorted(got), sorted(expected), "the names differ")
    for name, values in expected.items():
        values = np.asarray(values)
        if values.dtype.kind == "f":
            size = np.abs(values[np.isfinite(values)]).max(initial=0)
            assert_allclose(got[name], values, rtol=0, atol=tolerance * size, err_msg=name)
        elif not name.startswith("reason"):  # it names the first of several columns at fault
            assert_array_equal(got[name], values, name)
