"""Internal validation, and conformal intervals."""

import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from support import TRIAL, refused, run


def row(report, stat):
    table = report.tables["validation"]
    return {heading: values[list(table["stat"]).index(stat)] for heading, values in table.items()}


def test_leaving_each_row_out_gives_press(client, trial, name):
    version = client.fit(name, "ols", trial, "sbp ~ age + dose")
    report = client.validate("ols", trial, "sbp ~ age + dose", resamples=90)
    rmse = row(report, "rmse")
    expected = np.sqrt([version.stats["rss"] / 90, version.stats["press"] / 90, trial["sbp"].var()])
    assert_allclose([rmse["apparent"], rmse["validated"], rmse["baseline"]], expected, 1e-10)
    assert report.stats["rmse"] == rmse["validated"]


def test_the_optimism_of_least_squares_is_as_theory_says(client):
    random = np.random.default_rng(0)
    x = random.normal(size=(300, 12))
    rows = {"x": x, "y": x[:, 0] + random.normal(size=300)}
    rmse = row(client.validate("ols", rows, "y ~ x", method="bootstrap", resamples=300), "rmse")
    # Mallows: the mean square rises by 2p/n of itself.
    assert_allclose(rmse["validated"] ** 2 / rmse["apparent"] ** 2 - 1, 2 * 13 / 300, atol=0.015)


@pytest.mark.parametrize("method", ["cv", "bootstrap"])
def test_selection_is_repeated_so_noise_does_not_validate(client, method):
    random = np.random.default_rng(1)
    rows = {"x": random.normal(size=(100, 60)), "y": random.normal(size=100)}
    report = client.validate(
        "subset", rows, "y ~ x", params={"method": "forward", "size": 10}, method=method, resamples=20
    )
    explained = row(report, "r_squared")
    assert explained["apparent"] > 0.2
    # The bootstrap is known to correct too little here, and says so.
    assert explained["validated"] < (0 if method == "cv" else explained["apparent"] / 3)
    assert any("prefer `cv`" in note for note in report.notes) == (method == "bootstrap")
    assert_allclose(explained["baseline"], 0, atol=1e-12)


def test_tuning_happens_inside_folds_of_whole_patients(client):
    random, patient = np.random.default_rng(2), np.repeat(np.arange(30), 4)
    rows = {"x": random.normal(size=(30, 60))[patient], "y": random.normal(size=30)[patient], "patient": patient}
    options = {"folds": 3, "resamples": 5}
    assert client.validate("ridge", rows, "y ~ x", **options).stats["r_squared"] > 0.9
    assert client.validate("ridge", rows, "y ~ x", groups="patient", **options).stats["r_squared"] < 0.1


def test_failed_resamples_are_counted(client):
    rows = {"x": np.arange(30.0), "y": [0] * 13 + [1, 0, 1, 0] + [1] * 13}
    options = {"params": {"family": "binomial"}, "method": "bootstrap", "resamples": 40}
    report = client.validate("glm", rows, "y ~ x", **options)
    assert 0 < report.stats["validation_fits_failed"] < report.stats["validation_fits"] == 40
    assert any("failed" in note for note in report.notes)
    with refused("INVALID_OPTION", "jackknife"):
        client.validate("ols", rows, "y ~ x", method="jackknife")
    with refused("UNSUPPORTED", "`knn`", "`cv`"):
        client.validate("knn", rows, "y ~ x", method="bootstrap")
    with refused("UNSUPPORTED", "response"):
        client.validate("pca", rows, "~ .")


def test_a_version_keeps_its_validation(client, server, trial, name):
    options = {"params": {"family": "binomial"}}
    version = client.fit(name, "glm", trial, "ill ~ age + dose", validate="cv", **options)
    words = ["validate", "glm", TRIAL, "ill ~ age + dose", "-p", "family=binomial", "--json"]
    shown = json.loads(run(*words, BETAHAT_ADDRESS=server.address).stdout)
    assert row(version, "auc")["validated"] == shown["stats"]["auc"] < row(version, "auc")["apparent"]
    assert row(version, "auc")["baseline"] == 0.5
    assert len(version.tables["roc"]["threshold"]) <= 1 + 90 // 5
    assert version.tables["calibration"]["count"].min() >= 5


def simulate(random, rows, family):
    x = random.normal(size=(rows, 5))
    skewed = x[:, 0] + random.exponential(size=rows)
    return {"x": x, "y": random.poisson(np.exp(1.5 + 0.6 * x[:, 0])) if family == "poisson" else skewed}


@pytest.mark.parametrize(
    ("estimator", "params"),
    [("lasso", {"penalty": 0.05}), ("lasso", {"penalty": 0.05, "family": "poisson"}), ("pls", {})],
)
def test_conformal_intervals_cover(client, name, estimator, params):
    random, covered = np.random.default_rng(3), []
    new = simulate(random, 1000, params.get("family"))
    for _ in range(25):
        version = client.fit(name, estimator, simulate(random, 150, params.get("family")), "y ~ x", params=params)
        answers = client.predict(version.ref, new, interval="prediction", level=0.9)
        covered.append(np.mean((answers["lower"] <= new["y"]) & (new["y"] <= answers["upper"])))
    assert 0.89 < np.mean(covered) < 0.925
    assert np.isnan(answers["std_error"]).all()
    assert answers["lower"].min() >= 0 or "family" not in params


def test_an_interval_beyond_the_residuals_is_refused(client, trial, name):
    version = client.fit(name, "ridge", trial, "sbp ~ age + dose", params={"penalty": 0.1})
    assert version.intervals == ["prediction"]
    answers = client.predict(version.ref, {"age": [50, None], "dose": [1, 1]}, interval="prediction", on_invalid="skip")
    assert_array_equal(np.isnan(answers["upper"]), [False, True])
    with refused("NO_INTERVAL", "90 held-out", "0.989", code="FAILED_PRECONDITION"):
        client.predict(version.ref, trial, interval="prediction", level=0.99)
    with refused("NO_INTERVAL", "confidence", code="FAILED_PRECONDITION"):
        client.predict(version.ref, trial, interval="confidence")
    few = client.fit(name, "ridge", {"x": range(9), "y": range(9)}, "y ~ x", params={"penalty": 0.1})
    assert few.intervals == []
    assert "19 rows" in few.notes[-1]
