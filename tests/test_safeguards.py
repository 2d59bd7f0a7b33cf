"""The input contract, contributions and drift."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

from support import TRIAL, refused, run, wait_until

CONTRACT = {"glucose": {"unit": "mg/dL", "minimum": 20, "maximum": 800}, "sbp": {"unit": "mmHg", "minimum": 40}}


def cohort(rows, seed=0, others=1):
    random = np.random.default_rng(seed)
    glucose, rest = random.normal(110, 15, rows), random.normal(size=(rows, others))
    return {"glucose": glucose, "rest": rest, "sex": random.choice(["f", "m"], rows), "sbp": glucose + rest[:, 0]}


@pytest.mark.parametrize("others", [1, 30])
def test_glucose_in_another_unit_does_not_pass(client, name, others):
    version = client.fit(name, "ols", cohort(200, others=others), "sbp ~ .", contract=CONTRACT, promote=True)
    glucose = version.inputs[0]
    assert (glucose.unit, glucose.plausible_minimum, version.response_unit) == ("mg/dL", 20, "mmHg")
    rows = cohort(4, others=others) | {"glucose": [110, 6.1, 800, 801]}
    answers = client.predict(name, rows, on_invalid="skip", units={"glucose": "mg/dL"})
    assert answers["status"].tolist() == ["ok", "refused", "extrapolated", "refused"]
    one = {column: values[:1] for column, values in rows.items()}
    for _ in range(3):
        client.predict(name, one)
    with refused("IMPLAUSIBLE_VALUE", "`glucose`", "20 to 800"):
        client.predict(name, one | {"glucose": [6.1]})
    with refused("IMPLAUSIBLE_VALUE", "row 2"):
        client.evaluate(name, rows)
    for units, word in (({"glucose": "mmol/L"}, "mg/dL"), ({"rest": "g"}, "no unit"), ({"glucos": "mg/dL"}, "glucose")):
        with refused("WRONG_UNIT", word):
            client.predict(name, one, units=units)
    client.predict(name, one | {"spare": [1]}, units={"spare": "kg"})


def test_a_contract_binds_the_fit_and_later_versions(client, name):
    rows = cohort(50)
    for contract, reason, word in (
        ({"glucose": {"maximum": 100}}, "IMPLAUSIBLE_VALUE", "row 1"),
        ({"sbp": {"maximum": 100}}, "IMPLAUSIBLE_VALUE", "`sbp`"),
        ({"sex": {"unit": "m"}}, "INVALID_OPTION", "numeric"),
        ({"glucose": {"minimum": 5, "maximum": 1}}, "INVALID_OPTION", "empty"),
        ({"glucose": {"minimum": np.nan}}, "INVALID_OPTION", "empty"),
        ({"glucose": {"range": (1, 2)}}, "INVALID_OPTION", "minimum"),
    ):
        with refused(reason, word):
            client.fit(name, "ols", rows, "sbp ~ .", contract=contract)
    client.fit(name, "ols", rows, "sbp ~ .", contract=CONTRACT, promote=True)
    with refused("BREAKING_CHANGE", "mmol/L", code="FAILED_PRECONDITION"):
        client.fit(name, "ols", rows, "sbp ~ .", contract=CONTRACT | {"glucose": {"unit": "mmol/L"}}, promote=True)


def test_the_command_line_declares_and_states_units(server, name):
    address = {"BETAHAT_ADDRESS": server.address}
    words = ["fit", name, "ols", TRIAL, "sbp ~ age", "--unit", "age=years", "--plausible", "age=0:", "--json"]
    (age,) = json.loads(run(*words, **address).stdout)["inputs"]
    assert (age["unit"], age["plausible_minimum"], age["plausible_maximum"]) == ("years", 0, None)
    assert "WRONG_UNIT" in run("predict", f"{name}@1", TRIAL, "--unit", "age=days", **address).stderr


@pytest.mark.parametrize(
    ("estimator", "formula", "params", "terms"),
    [
        ("ols", "sbp ~ age * dose + ill", {}, ["age", "dose", "ill", "age:dose"]),
        ("glm", "ill ~ ns(age, 3) + offset(dose)", {"family": "binomial"}, ["ns(age, 3)", "offset()"]),
        ("lasso", "ill ~ age + dose + sbp", {"family": "binomial", "penalty": 0.05}, ["age", "dose", "sbp"]),
        ("pls", "sbp ~ age + dose", {"components": 1}, ["age", "dose"]),
        ("gam", "sbp ~ s(age) + dose", {}, ["dose", "s(age)"]),
        ("ols", "sbp ~ 1", {}, []),
    ],
)
def test_contributions_add_up(client, trial, name, estimator, formula, params, terms):
    answers = client.predict(client.fit(name, estimator, trial, formula, params=params).ref, trial, contributions=True)
    headings = [f"contribution[{term}]" for term in terms]
    assert [heading for heading in answers if heading.startswith("contribution")] == headings
    total = answers["baseline"] + sum(answers[heading] for heading in headings)
    assert_allclose(special.expit(total) if params.get("family") else total, answers["mean"], 1e-10)
    for heading in set(headings) - {"contribution[offset()]"}:
        assert abs(answers[heading].mean()) < 1e-9


def test_a_model_that_is_no_sum_has_no_contributions(client, trial, name):
    ref = client.fit(name, "knn", trial, "ill ~ age", params={"k": 3}).ref
    with refused("UNSUPPORTED", "sum of terms", code="FAILED_PRECONDITION"):
        client.predict(ref, trial, contributions=True)


def test_drift_shows_the_input_that_moved(client, server, name):
    steady, moved = (client.fit(name, "ols", cohort(1000), "sbp ~ .").ref for _ in range(2))
    new = cohort(100, seed=1)
    client.predict(steady, new)
    for row in range(100):
        one = {column: values[row : row + 1] for column, values in new.items()}
        client.predict(moved, one | {"glucose": one["glucose"] + 15, "sex": ["f"]})

    def drift(version, column):
        return server.metric("betahat_drift", model=name, version=version, input=column)

    wait_until(lambda: drift("2", "glucose") > 0.25)
    assert min(drift("2", "sex"), drift("2", "(output)")) > 0.25
    assert f'betahat_drift{{input="glucose",model="{name}",version="1"}}' in server.get("/metrics")
    assert max(drift("1", column) for column in ("glucose", "rest", "sex", "(output)")) < 0.1
    assert drift("2", "rest") < 0.25

    with refused("MISSING_VALUE"):
        client.predict(steady, new | {"glucose": [None] * 100})
    assert server.metric("betahat_predicted_rows_total", model=name, version="1", status="refused") == 100
    client.delete_model(name)
    assert name not in server.get("/metrics")
