"""`ols` and `glm` against R's own results. reference/generate.R made them."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

from support import TRIAL

R = json.loads(TRIAL.with_name("r.json").read_text())


def label(case):
    return f"{case['formula']} {' '.join((case['params'] or {}).values())}"


@pytest.mark.parametrize("case", R["cases"], ids=label)
def test_matches_r(client, trial, case):
    options = {"params": case["params"], "weights": case["weights"]}
    version = client.fit("r", case["estimator"], trial, case["formula"], **options)
    rtol = 1e-9 if case["estimator"] == "ols" else 2e-6
    table = version.tables["coefficients"]
    assert_allclose(table["std_error"], case["std_error"], rtol)
    assert np.all(
        np.abs(table["estimate"] - case["estimate"]) < rtol * table["std_error"] + 1e-11 * np.abs(case["estimate"])
    )
    for stat, value in case["stats"].items():
        assert_allclose(version.stats[stat], np.nan if value is None else value, rtol, err_msg=stat)

    new = {name: values[:4] for name, values in trial.items()}
    prediction = client.predict(version.ref, new, interval="confidence")
    assert_allclose(prediction["mean"], case["mean"], rtol)
    if "p_value" in case:
        assert_allclose(table["p_value"], case["p_value"], 1000 * rtol)
        assert_allclose(prediction["std_error"], case["mean_error"], rtol)
    if "upper" in case:
        assert_allclose(
            client.predict(version.ref, new, interval="prediction", level=0.9)["upper"], case["upper"], rtol
        )
    if "term_f" in case:
        assert_allclose(version.tables["terms"]["statistic"], case["term_f"], 100 * rtol)


def test_multinomial_matches_nnet(client, trial):
    version = client.fit("r", "glm", trial, "stage ~ dose + sex", params={"family": "multinomial"}, weights="w")
    table, expected = version.tables["coefficients"], R["multinomial"]
    assert list(table["class"]) == ["II"] * 3 + ["III"] * 3
    assert_allclose(table["estimate"], expected["estimate"], 1e-5)
    assert_allclose(table["std_error"], expected["std_error"], 1e-5)
    assert_allclose(version.stats["aic"], expected["aic"], 1e-10)
    prediction = client.predict(version.ref, {name: values[:4] for name, values in trial.items()})
    probabilities = np.column_stack([prediction[f"probability[{stage}]"] for stage in version.classes])
    assert_allclose(probabilities, expected["probability"], 1e-5)
    assert list(prediction["label"]) == [version.classes[best] for best in probabilities.argmax(axis=1)]
