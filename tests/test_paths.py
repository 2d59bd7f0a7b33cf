"""The host's paths, folds, tuning and bootstrap."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from betahat_client import Block
from support import LINE, TRIAL, refused, run

RIDGE = {"params": {"penalty": 0.1}}


def rows(table, chosen):
    return {name: values[chosen] for name, values in table.items()}


@pytest.mark.parametrize("right", ["age + dose + site", "ns(dose, 3) + poly(age, 2)"])
def test_the_losses_are_those_of_fitting_each_fold_by_hand(client, trial, right):
    data, formula, grid = trial | {"fold": np.arange(90) % 4}, f"sbp ~ {right}", [0.01, 1.0]
    report = client.path("ridge", data, formula, grid=grid, folds="fold", weights="w", test=rows(trial, slice(20)))

    def loss(penalty, learning, judged):
        version = client.fit("p", "ridge", rows(data, learning), formula, params={"penalty": penalty}, weights="w")
        errors = client.predict(version.ref, rows(data, judged))["mean"] - data["sbp"][judged]
        return np.average(errors**2, weights=data["w"][judged])

    folds, everything, path = [data["fold"] == k for k in range(4)], slice(None), report.tables["path"]
    by_fold = np.array([[loss(penalty, ~fold, fold) for penalty in grid] for fold in folds])
    sizes = [data["w"][fold].sum() for fold in folds]
    means = np.average(by_fold, axis=0, weights=sizes)
    assert_allclose(path["cv_loss"], means, 1e-6)
    assert_allclose(path["cv_std_error"], np.sqrt(np.average((by_fold - means) ** 2, axis=0, weights=sizes) / 3), 1e-5)
    assert_allclose(path["train_loss"], [loss(penalty, everything, everything) for penalty in grid], 1e-6)
    assert_allclose(path["test_loss"], [loss(penalty, everything, slice(20)) for penalty in grid], 1e-6)
    assert report.stats["best"] == grid[means.argmin()]


def test_leaving_one_out_of_a_model_with_no_parameter_gives_press(client, trial):
    version = client.fit("p", "ols", trial, "sbp ~ age + dose", folds=90)
    assert_allclose(version.stats["cv_loss"] * 90, version.stats["press"], 1e-10)
    assert_allclose(client.path("ols", trial, "sbp ~ age + dose", folds=90).stats["cv_loss"], version.stats["cv_loss"])


def test_noise_repeated_for_each_patient_is_at_chance_with_groups(client):
    random, patient = np.random.default_rng(0), np.repeat(np.arange(120), 4)
    x = random.normal(size=(120, 300))[patient] + 0.01 * random.normal(size=(480, 300))
    data = {"x": x, "y": patient % 2 == 0, "patient": patient}
    options = {"params": {"family": "binomial"}, "grid": [0.1], "folds": 5, "loss": "misclassification"}
    assert client.path("ridge", data, "y ~ x", **options).stats["cv_loss"] < 0.05
    assert 0.38 < client.path("ridge", data, "y ~ .", groups="patient", **options).stats["cv_loss"] < 0.62


def test_class_losses_agree_with_evaluate(client, trial):
    params = {"family": "binomial", "event": "no"}
    stats = client.evaluate(client.fit("p", "glm", trial, "ill ~ age + dose", params=params).ref, trial).stats
    expected = {"deviance": 2 * stats["log_loss"], "brier": stats["brier"], "auc": 1 - stats["auc"]}
    for loss, value in (expected | {"misclassification": 1 - stats["accuracy"]}).items():
        path = client.path("glm", trial, "ill ~ age + dose", params=params, loss=loss, test=trial).tables["path"]
        assert_allclose([path["train_loss"], path["test_loss"]], value, 1e-10, err_msg=loss)


def test_two_grids_give_every_pair_and_fit_takes_the_best(client, trial):
    formula = "sbp ~ age + dose + days"
    both = client.path("elastic_net", trial, formula, grid={"penalty": [1, 0.1], "l1_ratio": [1, 0.5]}, folds=5)
    one = client.path("elastic_net", trial, formula, grid=[1, 0.1], folds=5)
    assert list(both.tables["path"]["l1_ratio"]) == [1, 1, 0.5, 0.5]
    assert_allclose(both.tables["path"]["cv_loss"][2:], one.tables["path"]["cv_loss"], 1e-9)
    chosen = client.fit("p", "lasso", trial, formula).stats["penalty"]
    assert chosen == client.path("lasso", trial, formula, folds=10).stats["best"]


@pytest.mark.parametrize(
    ("options", "reason", "words"),
    [
        ({"folds": 1}, "INVALID_OPTION", "folds"),
        ({"folds": "nowhere"}, "UNKNOWN_COLUMN", "nowhere"),
        ({"folds": "sex", "groups": "site"}, "INVALID_OPTION", "more than one fold"),
        ({"loss": "auc"}, "INVALID_OPTION", "mse"),
        ({"over": "penalt"}, "INVALID_OPTION", "did you mean"),
        ({"grid": [-1]}, "INVALID_PARAMETER", "penalty"),
        ({"test": {"age": [1]}}, "UNKNOWN_COLUMN", "test set"),
    ],
)
def test_bad_options(client, trial, options, reason, words):
    with refused(reason, words):
        client.path("lasso", trial, "sbp ~ age", **options)


def test_the_bootstrap_draws_rows_or_groups_and_counts_selections(client):
    random = np.random.default_rng(0)
    x = random.normal(size=(200, 2))
    data = {"a": x[:, 0], "noise": x[:, 1], "y": x[:, 0] + random.normal(size=200), "patient": np.arange(200)}
    robust = client.fit("p", "ols", data, "y ~ a", params={"covariance": "hc3"}).tables["coefficients"]["std_error"]
    repeated = rows(data, np.repeat(np.arange(200), 4))
    for groups, share in (("patient", 1), (None, 0.5)):
        tables = client.fit("p", "ols", repeated, "y ~ a", groups=groups, bootstrap=400).tables
        assert_allclose(tables["bootstrap"]["std_error"], share * robust, 0.12)
        assert_allclose(np.diag(tables["bootstrap_covariance"]["covariance"]), tables["bootstrap"]["std_error"] ** 2)
    selected = client.fit("p", "subset", data, "y ~ a + noise", bootstrap=50).tables["bootstrap"]["selected"]
    assert list(selected[:2]) == [1, 1]
    assert selected[2] < 0.5
    with refused("UNSUPPORTED", "coefficients"):
        client.fit("p", "puppet", LINE, "y ~ x", bootstrap=10)


def test_a_spectrum_on_another_axis_is_refused(client):
    x, axis = np.random.default_rng(0).normal(size=(12, 4)), np.array([900.1, 902.1, 904.1, 906.1])
    version = client.fit("p", "ridge", {"nir": Block(x, axis), "y": x[:, 0]}, "y ~ nir", **RIDGE)
    assert version.inputs[0].axis == list(axis)
    for count in (1, 12):
        assert len(client.predict(version.ref, {"nir": Block(x[:count], axis.astype("f4"))})["mean"]) == count
        with refused("WRONG_AXIS", "`nir`", "902.1"):
            client.predict(version.ref, {"nir": Block(x[:count], axis + 2)})


def test_the_command_prints_and_draws_a_path(server, tmp_path):
    plot = tmp_path / "path.svg"
    words = ["path", "lasso", TRIAL, "sbp ~ age + dose + site", "--folds", 5, "--plot", plot]
    result = run(*words, BETAHAT_ADDRESS=server.address)
    assert "one_se" in result.stdout, result.stderr
    assert "site[west]" in plot.read_text()


def test_the_order_of_tied_rows_does_not_decide_the_folds(client):
    random = np.random.default_rng(0)
    rows = {name: random.integers(3, size=200) for name in ("a", "b", "y")} | {"g": random.choice(["u", "v"], 200)}
    order = random.permutation(200)
    shuffled = {name: values[order] for name, values in reversed(rows.items())}
    first, second = (client.path("ols", one, "y ~ .").stats["cv_loss"] for one in (rows, shuffled))
    assert_allclose(first, second, 1e-12)


def test_a_tuned_version_keeps_its_coefficient_path(client, trial, name):
    kept = client.fit(name, "lasso", trial, "sbp ~ age + dose").tables["coefficient_path"]
    whole = client.path("lasso", trial, "sbp ~ age + dose").tables["coefficients"]
    assert_allclose(kept["estimate"], whole["estimate"][whole["term"] != "(Intercept)"], 1e-12)
