"""Changes to the data that should not change the answers. A method may lack one of these by its definition."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from betahat.conformance.subject import NEW_ROWS, ROWS, Columns, Results, Subject, assert_same, take
from betahat.errors import Refusal
from betahat.numerics.arrays import Vector

# Powers of two change no digit.
_FAR, _TINY, _HUGE = 2.0**30, 2.0**-60, 2.0**60
_ESTIMATES = ("mean", "probability")
_IN_RESPONSE_UNITS = ("mean", "lower", "upper", "std_error")


def columns_far_from_zero(subject: Subject) -> None:
    """As timestamps are."""
    if found := _with_age_and_dose(subject := subject.settled, lambda values: values + _FAR):
        assert_same(found.answers, subject.expected.answers, subject.tolerance)
        assert_same(_figures(found), _figures(subject.expected), subject.tolerance)


def column_units(subject: Subject) -> None:
    expected = (subject := subject.settled).expected.only(*_IN_RESPONSE_UNITS, "probability", "t_squared")
    for unit in (_TINY, _HUGE):
        if found := _with_age_and_dose(subject, partial(np.multiply, unit)):
            assert_same({name: found.answers[name] for name in expected}, expected, subject.tolerance)


def response_origin_and_units(subject: Subject) -> None:
    if not isinstance(response := subject.training.get("y"), np.ndarray) or subject.family not in (None, "gaussian"):
        return
    for origin, unit in ((2.0**26, 1.0), (0.0, _TINY), (0.0, _HUGE)):
        # A penalty is in the response's units, so it is chosen anew.
        moved = replace(subject, training=subject.training | {"y": origin + unit * response}).settled
        found = moved.expected.only(*_IN_RESPONSE_UNITS)
        back = {name: (values - origin * ("std_error" not in name)) / unit for name, values in found.items()}
        assert_same(back, subject.settled.expected.only(*_IN_RESPONSE_UNITS), subject.tolerance)


def constant_column(subject: Subject) -> None:
    """0.1 is no binary fraction, so its weighted mean may differ from it by rounding."""
    weights = np.linspace(0.3, 1.7, ROWS) if subject.method.traits.weights else np.ones(ROWS)
    training, subject = subject.training | {"weight": weights}, subject.settled
    wider = replace(subject, formula=f"{subject.formula} + flat")
    flat = training | {"flat": np.full(ROWS, 0.1)}, subject.new | {"flat": np.full(NEW_ROWS, 0.1)}
    if found := _unless_refused(wider, *flat, "flat", weights="weight"):
        expected = subject.own_results(training, weights="weight")
        assert_same(found.only(*_ESTIMATES), expected.only(*_ESTIMATES), subject.tolerance)


def dependent_columns(subject: Subject) -> None:
    """A further column that is the sum of two, and a column that is all but a copy of another, span nothing new."""
    plain = (subject := subject.settled).problem(subject.training).training.column_names
    if not {"age", "dose"} <= set(plain) or subject.formula.count("dose") > 1:
        return
    for name, share in (("total", 1.0), ("dose", 2.0**-20)):
        training, new = (
            rows | {name: np.asarray(rows["age"]) + share * np.asarray(rows["dose"])} for rows in _both(subject)
        )
        if found := _unless_refused(replace(subject, formula=f"{subject.formula} + {name}"), training, new):
            assert_same(found.only(*_ESTIMATES), subject.expected.only(*_ESTIMATES), subject.tolerance)


def row_order_with_ties(subject: Subject) -> None:
    """Whole numbers put many rows at one place, and at one distance from a new row."""
    steps = {"age": 10, "dose": 2, "marker": 0.5}
    training, new = (
        rows | {name: step * np.ceil(np.asarray(rows[name]) / step) for name, step in steps.items()}
        for rows in _both(subject)
    )
    if expected := _unless_refused(subject := subject.settled, training, new):
        found = subject.own_results(take(training, np.random.default_rng(1).permutation(ROWS)), new)
        assert_same(found.answers, expected.answers, subject.tolerance)


def renamed_classes(subject: Subject) -> None:
    if not isinstance(response := subject.training.get("y"), tuple):
        return
    # Both sort in another order, and `Yes` is still the event.
    names = dict(zip(response[0], ["no", "Yes"] if len(response[0]) == 2 else ["c", "a", "b"], strict=True))
    found = (subject := subject.settled).own_results(subject.training | {"y": ([*names.values()], response[1])})
    expected = subject.expected.only(*_ESTIMATES, "decision")
    for old, new in names.items():
        expected = {name.replace(f"[{old}]", f"[{new}]"): values for name, values in expected.items()}
    assert_same(found.only(*_ESTIMATES, "decision"), expected, subject.tolerance)


def reference_level(subject: Subject) -> None:
    training, new = (rows | {"site": (["z", "m", "a"], np.asarray(rows["site"][1]))} for rows in _both(subject))
    found, names = subject.settled.own_results(training, new), (*_IN_RESPONSE_UNITS, "probability")
    assert_same(found.only(*names), subject.settled.expected.only(*names), subject.tolerance)


def weights_against_repeated_rows(subject: Subject) -> None:
    if not subject.method.traits.weights:
        return
    times, subject = 1 + np.arange(ROWS) % 3, subject.settled
    weighted = subject.own_results(subject.training | {"weight": times.astype(float)}, weights="weight")
    repeated = subject.own_results(take(subject.training, np.arange(ROWS).repeat(times)))
    assert_same(weighted.only(*_ESTIMATES), repeated.only(*_ESTIMATES), subject.tolerance)


def _both(subject: Subject) -> tuple[Columns, Columns]:
    return subject.training, subject.new


def _with_age_and_dose(subject: Subject, change: Callable[[Vector], Vector]) -> Results | None:
    training, new = (rows | {one: change(np.asarray(rows[one])) for one in ("age", "dose")} for rows in _both(subject))
    return _unless_refused(subject, training, new, "age", "dose")


def _unless_refused(
    subject: Subject, training: Columns, new: Columns, *at_fault: str, weights: str | None = None
) -> Results | None:
    """A refusal will do, if it names a column at fault."""
    try:
        return subject.own_results(training, new, weights)
    except Refusal as refusal:
        if at_fault and not any(f"`{name}`" in refusal.message for name in at_fault):
            raise AssertionError(f"the refusal does not name `{at_fault[0]}`: {refusal}") from None
    return None


def _figures(results: Results) -> dict[str, Any]:
    """The report's sums of squares, likelihoods and tests, which do not depend on where a column's zero lies."""
    wanted = ("df", "edf", "rss", "sigma", "deviance", "log_likelihood", "r_squared", "gcv", "loocv")
    figures: dict[str, Any] = {name: value for name, value in results.report.stats.items() if name in wanted}
    for name, table in results.report.tables.items():
        if "p_value" in table and "term" in table:
            # Beside an interaction, a main effect is the one at the other column's zero.
            orders = np.array([-1 if term == "(Intercept)" else str(term).count(":") for term in table["term"]])
            figures[name] = np.asarray(table["p_value"])[orders == orders.max(initial=0)]
    return figures


CHECKS = (
    columns_far_from_zero,
    column_units,
    response_origin_and_units,
    constant_column,
    dependent_columns,
    row_order_with_ties,
    renamed_classes,
    reference_level,
    weights_against_repeated_rows,
)
