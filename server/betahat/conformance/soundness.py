"""Numbers that look like answers, but are not. No estimator has a reason to give them."""

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.testing import assert_allclose

from betahat.conformance.subject import NEW_ROWS, ROWS, Columns, Subject, assert_same
from betahat.errors import Refusal
from betahat.numerics.arrays import Mask
from betahat.numerics.families import FAMILIES

# Finite estimates from these rows have errors of about 1. One on its way to infinity has thousands.
_RUNAWAY_ERROR = 100


def assert_sound(answers: Mapping[str, Any]) -> None:
    """Of the rows that were served."""
    for interval in (None, "confidence", "prediction"):
        served = answers.get(f"status ({interval})", "refused") != "refused"
        found = {
            name.removesuffix(f" ({interval})"): values[served]
            for name, values in answers.items()
            if name.endswith(f" ({interval})")
        }
        if np.any(found.get("std_error", 0) < 0) or np.any(found.get("lower", 0) > found.get("upper", 0)):
            raise AssertionError(f"the {interval} interval has a negative width")
        if shares := [values for name, values in found.items() if name.startswith("probability[")]:
            assert_allclose(np.abs(shares).sum(axis=0), 1, 1e-9, err_msg="the probabilities are no shares of 1")


def wild_rows_in_a_batch(subject: Subject) -> None:
    """Rows far beyond the data get a sound answer or none, and spoil no other row's answer."""
    factors = np.ones(NEW_ROWS)
    factors[:3] = 1e3, -1e12, np.nan
    wild = subject.new | {name: factors * np.asarray(subject.new[name]) for name in ("age", "dose", "marker")}
    found, expected = subject.answers(subject.manifest, wild), subject.answers(subject.manifest)
    assert_sound(found)
    found, expected = ({name: values[3:] for name, values in one.items()} for one in (found, expected))
    assert_same(found, expected, subject.tolerance)


def coefficients_in_raw_units(subject: Subject) -> None:
    """A linear regression's coefficients, times the caller's own columns, give its predictions."""
    training, table = subject.problem(subject.training).training, subject.manifest.report.tables.get("coefficients")
    is_linear = not (training.classes or training.smooths or training.groupings or subject.params.get("link"))
    if not (table and "estimate" in table and is_linear and subject.family in (None, "gaussian")):
        return
    estimates = dict(zip(table["term"], np.nan_to_num(table["estimate"]), strict=True))
    fitted = estimates.get("(Intercept)", 0) + training.matrix @ [
        estimates.get(one, 0) for one in training.column_names
    ]
    found = subject.answers(subject.manifest, subject.training)["mean (None)"]
    assert_same({"mean": found}, {"mean": fitted + (0 if training.offset is None else training.offset)}, 1e-9)


def offset_in_predictions(subject: Subject) -> None:
    """The intercept takes up a constant offset, which must then count in the predictions too."""
    with contextlib.suppress(Refusal):
        exposed = replace(subject := subject.settled, formula=f"{subject.formula} + offset(exposure)")
        rows = subject.training | {"exposure": np.full(ROWS, 0.5)}, subject.new | {"exposure": np.full(NEW_ROWS, 0.5)}
        assert_same(exposed.own_results(*rows).only("mean"), subject.expected.only("mean"), subject.tolerance)


def impossible_response(subject: Subject) -> None:
    """A negative count, say."""
    family, response = FAMILIES.get(subject.family or ""), subject.training.get("y")
    if family and family.lowest == 0 and isinstance(response, np.ndarray):
        try:
            subject.settled.own_results(subject.training | {"y": np.append(-1.0, response[1:])})
        except Refusal:
            return
        raise AssertionError(f"the {subject.family} family took a negative response")


def infinite_estimates(subject: Subject) -> None:
    """Where a level has no events, or a threshold splits the classes, a standard error must not pass for a result."""
    if not _is_counted(subject) or "std_error" not in subject.manifest.report.tables.get("coefficients", {}):
        return
    for empty in (subject.training["site"][1] == 2, np.asarray(subject.training["dose"]) < 5):
        with contextlib.suppress(Refusal):
            report = subject.settled.own_results(_without_events(subject, empty)).report
            if (error := np.nanmax(report.tables["coefficients"]["std_error"])) > _RUNAWAY_ERROR:
                raise AssertionError(f"an estimate ran off to infinity, with a standard error of {error:g}")


def strong_effect(subject: Subject) -> None:
    """Some probabilities round to 0 and 1, but the classes overlap, so there is a fit to find."""
    response, dose = subject.training.get("y"), np.asarray(subject.training["dose"])
    if _is_counted(subject) and isinstance(response, tuple):
        # Three rows in ten keep their classes, whatever their dose.
        is_far = np.arange(ROWS) % 10 > 2
        classes: Columns = {"y": (response[0], np.where(is_far, dose > 5, response[1]).astype(np.int32))}
        rows = subject.training | classes | {"dose": np.where(is_far & (dose > 5), 100 * dose, dose)}
        assert_sound(subject.settled.own_results(rows).answers)


def _is_counted(subject: Subject) -> bool:
    family = FAMILIES.get(subject.family or "")
    return family.discrete if family else subject.family == "multinomial"


def _without_events(subject: Subject, rows: Mask) -> Columns:
    """Those rows get the first class or a count of 0, and no other row does."""
    response = subject.training["y"]
    if isinstance(response, tuple):
        return subject.training | {"y": (response[0], np.where(rows, 0, np.maximum(response[1], 1)).astype(np.int32))}
    return subject.training | {"y": np.where(rows, 0.0, response)}


CHECKS = (
    wild_rows_in_a_batch,
    coefficients_in_raw_units,
    offset_in_predictions,
    impossible_response,
    infinite_estimates,
    strong_effect,
)
