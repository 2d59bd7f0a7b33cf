import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from betahat.design.recipe import Outcome
from betahat.modeling.scorecards import Scorecard
from support import TRIAL, refused, run


def test_numbers(client, server, trial, name):
    version = client.fit(name, "ols", trial, "sbp ~ age + dose", promote=True)
    report = client.evaluate(name, trial)
    errors = client.predict(name, trial)["mean"] - trial["sbp"]
    expected = [np.sqrt(np.mean(errors**2)), version.stats["r_squared"], 1.96 * errors.std(ddof=1)]
    assert_allclose([report.stats[stat] for stat in ("rmse", "r_squared", "agreement_upper")], expected, 1e-10)
    shown = json.loads(run("evaluate", name, TRIAL, "--json", BETAHAT_ADDRESS=server.address).stdout)
    assert (shown["ref"], shown["stats"]) == (version.ref, report.stats)


def test_risks(client, trial):
    version = client.fit("e", "glm", trial, "ill ~ age + dose", params={"family": "binomial"})
    report, risks, ill = (
        client.evaluate(version.ref, trial),
        client.predict(version.ref, trial)["mean"],
        trial["ill"] == "yes",
    )
    assert_allclose(report.stats["auc"], np.mean(np.sign(risks[ill, None] - risks[~ill]) + 1) / 2)
    assert_allclose(report.stats["sensitivity"], np.mean(risks[ill] > 0.5))
    # A maximum-likelihood fit is perfectly calibrated on its own rows.
    assert_allclose([report.stats["calibration_slope"], report.stats["calibration_intercept"]], [1, 0], atol=1e-8)
    roc = report.tables["roc"]
    assert_allclose(np.trapezoid(roc["sensitivity"], 1 - roc["specificity"]), report.stats["auc"])
    with refused("UNSEEN_LEVEL", "row 1", "maybe"):
        client.evaluate(version.ref, trial | {"ill": ["maybe"] * 90})


def test_each_subgroup_is_judged_as_if_alone(client, server, trial, name):
    client.fit(name, "glm", trial, "ill ~ age + dose", params={"family": "binomial"}, promote=True)
    site = np.array([None, *["north", "south", "east"] * 29, "north", None], object)
    report = client.evaluate(name, trial | {"site": site}, by="site")
    assert report.stats == client.evaluate(name, trial).stats
    table = report.tables["subgroups"]
    assert list(dict.fromkeys(table["subgroup"])) == ["east", "north", "south", "(missing)"]
    alone = client.evaluate(name, {column: values[site == "south"] for column, values in trial.items()})
    for heading, values in alone.tables["intervals"].items():
        assert_array_equal(table[heading][table["subgroup"] == "south"], values)
    with refused("UNKNOWN_COLUMN", "ward"):
        client.evaluate(name, trial, by="ward")
    assert "Subgroups:" in run("evaluate", name, TRIAL, "--by", "ill", BETAHAT_ADDRESS=server.address).stdout


@pytest.mark.parametrize(("formula", "family"), [("sbp ~ age", "gaussian"), ("ill ~ age", "binomial")])
def test_whole_weights_count_as_copies(client, trial, name, formula, family):
    times = 1 + np.arange(90) % 3
    ref = client.fit(name, "glm", trial | {"times": times}, formula, params={"family": family}, weights="times").ref
    weighted = client.evaluate(ref, trial | {"times": times}).stats
    copied = client.evaluate(ref, {column: np.repeat(values, times) for column, values in trial.items()}).stats
    # A standard deviation, and every interval, knows that the copies are no new rows.
    same = [stat for stat in weighted if not stat.startswith(("n", "agreement", "auc_"))]
    assert len(same) > 5
    assert_allclose([weighted[stat] for stat in same], [copied[stat] for stat in same], 1e-7, 1e-9)


def test_costs_decide_alike_in_predict_path_and_evaluate(client, server, trial, name):
    costs, options = {"yes": {"no": 4}}, {"params": {"family": "binomial", "penalty": 0.01}}
    client.fit(name, "lasso", trial, "ill ~ age + dose", promote=True, **options)
    answers, ill = client.predict(name, trial, costs=costs), trial["ill"] == "yes"
    assert_array_equal(answers["label"] == "yes", answers["mean"] > 1 / 5)
    cost = np.mean(np.where(ill, 4 * (answers["label"] == "no"), answers["label"] == "yes"))
    stats = client.evaluate(name, trial, costs=costs).stats
    assert_allclose([stats["cost"], stats["sensitivity"]], [cost, np.mean(answers["label"][ill] == "yes")])
    path = client.path("lasso", trial, "ill ~ age + dose", grid=[0.01], costs=costs, **options)
    assert_allclose(path.tables["path"]["train_loss"], [cost])
    shown = run("evaluate", name, TRIAL, "--cost", "yes:no=4", "--json", BETAHAT_ADDRESS=server.address).stdout
    assert json.loads(shown)["stats"]["cost"] == stats["cost"]

    with refused("INVALID_OPTION", "`costs`", "deviance"):
        client.path("lasso", trial, "ill ~ age", costs=costs, loss="deviance", **options)
    with refused("UNSUPPORTED", "probabilities"):
        client.path("ols", trial, "ill ~ age", costs=costs)
    with refused("UNSUPPORTED", "probabilities"):
        client.evaluate(client.fit(name, "ols", trial, "sbp ~ age").ref, trial, costs=costs)


def test_the_intervals_for_numbers_cover():
    random, covered = np.random.default_rng(0), []
    for _ in range(400):
        predicted = random.normal(size=200)
        observed = 0.8 * predicted + 0.6 * random.normal(size=200)
        measures = Scorecard(Outcome("y", [], None), predicted, np.empty((200, 0)), observed, np.ones(200)).measures()
        truth = {"r_squared": 0.6, "calibration_slope": 0.8, "rmse": 0.4**0.5, "agreement_upper": 1.96 * 0.4**0.5}
        covered.append([measures[stat].lower < value < measures[stat].upper for stat, value in truth.items()])
    assert_allclose(np.mean(covered, axis=0), 0.95, atol=0.03)
