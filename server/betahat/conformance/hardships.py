"""Awkward data, on which any estimator must give a sound answer or a refusal, and its shortcuts the plain answer."""

import contextlib
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from betahat.conformance.soundness import assert_sound
from betahat.conformance.subject import ROWS, Columns, Subject, assert_same, take
from betahat.errors import Refusal
from betahat.modeling.problem import Problem
from betahat.modeling.sweeping import EachFit, Grid

_FEW = 30
_ORDER = np.arange(_FEW)


def awkward_rows(subject: Subject) -> None:
    for case, rows in _awkward(take(subject.training, _ORDER)):
        with _may_refuse(case):
            found = subject.settled.own_results(rows, rows)
            if case == "a constant response" and subject.problem(rows).training.offset is None:
                served = found.answers["status (None)"] != "refused"
                assert_allclose(found.answers["mean (None)"][served], 3.0, subject.tolerance, err_msg=case)
            assert_sound(found.answers)
        with _may_refuse(f"the grid for {case}"):
            problem = subject.problem(rows)
            for name in problem.estimator.tunable:
                if np.isnan(np.asarray(problem.estimator.grid(problem.training, problem.params, name) or [])).any():
                    raise AssertionError(f"NaN among the values of `{name}`")
    for terms in ("dose", "1"):
        with _may_refuse(f"the terms {terms}"):
            formula = f"{subject.formula.partition('~')[0]}~ {terms}"
            assert_sound(replace(subject.settled, formula=formula).own_results().answers)


def _awkward(rows: Columns) -> Iterator[tuple[str, Columns]]:
    age, dose, response = np.asarray(rows["age"]), np.asarray(rows["dose"]), rows.get("y")
    for count in (1, 3, 7):
        yield f"{count} rows", take(rows, _ORDER[:count])
    yield "five rows over and over", take(rows, _ORDER % 5)
    yield "a repeated column", rows | {"dose": age}
    yield "a column that is the sum of two others", rows | {"marker": age + dose}
    yield "only constant numbers", rows | dict.fromkeys(("age", "dose", "marker"), np.full(_FEW, 0.1))
    yield "columns of two values", rows | {"age": (age > 55).astype(float), "dose": (_ORDER == 3).astype(float)}
    yield "one wild value", rows | {"dose": np.where(_ORDER == 3, 1e30, dose)}
    if isinstance(response, tuple):
        codes = np.where(_ORDER, 1 + _ORDER % (len(response[0]) - 1), 0).astype(np.int32)
        yield "a class of one row", rows | {"y": (response[0], codes)}
        yield "a column that gives the class away", rows | {"dose": response[1].astype(float)}
    elif response is not None:
        yield "a constant response", rows | {"y": np.full(_FEW, 3.0)}
        yield "a perfect fit", rows | {"y": np.round(dose), "dose": np.round(dose)}


@contextlib.contextmanager
def _may_refuse(case: str) -> Iterator[None]:
    try:
        with np.errstate(all="ignore"):
            yield
    except Exception as error:
        if not isinstance(error, Refusal) or error.code == "INTERNAL":
            raise AssertionError(f"with {case}: {error!r}") from error


@np.errstate(all="ignore")
def shortcuts_against_plain_fits(subject: Subject) -> None:
    """With ties, weights where it takes them, a column far from zero, and a level that only one fold has."""
    method, order = subject.method, np.arange(ROWS)
    over = next(iter(method.tunable), None)
    if over is None or "y" not in subject.training:
        return
    sites = np.where((order % 3 == 0) & (order < 60), 2, order % 2).astype(np.int32)
    rows: Columns = subject.training | {
        "age": np.round(np.asarray(subject.training["age"])) + 2.0**20,
        "site": (["east", "north", "west"], sites),
        "weight": (1 + order % 4 * method.traits.weights).astype(float),
    }
    with contextlib.suppress(Refusal):
        problem = subject.problem(rows, "weight")
        values = Grid(problem, {over: None}).values[over]
        # In no order, and clear of the ends, where rounding may decide what enters the model.
        grid = Grid(problem, {over: [values[len(values) * 2 // 3], values[len(values) // 3]]})
        folds = [order[start::3] for start in range(2)]  # they need not cover the rows
        shortcut = grid.shortcut(folds)
        sweeps, encoder = (next(shortcut), problem.encoder) if shortcut else grid.without(folds[0])
        held_out = problem.rows.take(folds[0]).encoded(encoder)
        for part, sweep in ((problem.without(folds[0]), sweeps[0]), (problem, grid.sweeps(problem.training)[0])):
            found, plain = sweep.predict(held_out), _plain_fits(part, grid).predict(held_out)
            shared = found.keys() & plain.keys()
            assert_same({one: found[one] for one in shared}, {one: plain[one] for one in shared}, subject.tolerance)
            if (scores := sweep.class_scores(held_out)) is not None:
                ranked = found.get("probability", found.get("class_score"))
                assert_array_equal(scores.argmax(axis=-1), np.argmax(np.asarray(ranked), axis=-1), "class_scores")


def _plain_fits(problem: Problem, grid: Grid) -> EachFit:
    problem.training.scratch.clear()
    return EachFit(problem.estimator, problem.training, list(map(problem.with_values, grid.points)))
