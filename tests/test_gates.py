"""Criteria that a promotion must meet."""

import contextlib
import json
import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from betahat.modeling import gate
from support import refused, run, wait_until
from web import Web

RISK = {"params": {"family": "binomial"}}


def draw(rows, seed):
    random = np.random.default_rng(seed)
    x, z, noise = random.normal(size=(3, rows))
    return {"x": x, "z": z, "y": 2 * x + z + noise / 2, "ill": 2 * x + z + noise > 0, "w": (noise**2 < 0.01) * 1.0}


TRAIN, TEST = draw(200, 0), draw(400, 1)
# Their RMSEs are near 0.5, 1.1 and 2.1.
GOOD, FAIR, POOR = "y ~ x + z", "y ~ x", "y ~ z"


def failed(*words):
    return refused("GATE_FAILED", *words, code="FAILED_PRECONDITION")


@pytest.fixture
def held_out(client):
    return client.upload("gate-test", TEST)


def test_only_a_version_that_meets_the_criteria_is_promoted_and_both_leave_evidence(client, name, held_out):
    criteria = ["auc.lower >= 0.9", "brier<.12", "n >= 4e2"]
    assert client.set_gate(name, held_out, criteria, event=True, reason="protocol 7") == client.gate(name)
    poor, good = (client.fit(name, "glm", TRAIN, formula, **RISK) for formula in ("ill ~ z", "ill ~ x + z"))
    with failed(poor.ref, "auc.lower >= 0.9", "brier<.12"):
        client.promote(poor.ref, force=True)
    assert client.model(name).aliases == {}
    client.promote(poor.ref, alias="staging")
    for _ in range(2):
        client.promote(good.ref, request_id=name)
    client.promote(good.ref)

    passed, failure = client.evidence(name)
    assert [(one.ref, one.digest, one.passed) for one in (passed, failure)] == [
        (good.ref, good.digest, True),
        (poor.ref, poor.digest, False),
    ]
    assert [check.passed for check in failure.checks] == [False, False, True]
    judged = client.evaluate(good.ref, held_out)
    assert (passed.stats, passed.gate.dataset_digest) == (judged.stats, held_out.digest)
    assert (passed.checks[0].value, passed.checks[0].bound) == (judged.stats["auc_lower"], 0.9)
    assert passed.tables.keys() == judged.tables.keys()
    assert_array_equal(passed.tables["calibration"]["observed"], judged.tables["calibration"]["observed"])
    roc = passed.tables["roc"]
    assert (len(roc["threshold"]), *roc["sensitivity"][[0, -1]]) == (101, 0, 1)
    assert [one.sequence for one in client.version(name).evidence] == [passed.sequence]
    assert [one.sequence for one in client.evidence(f"{name}@staging")] == [failure.sequence]
    actions = ["set_gate", "fit", "fit", "gate_failed", "promote", "gate_passed", "promote"]
    assert [entry.action for entry in client.audit(name)] == actions


def test_a_fit_that_promotes_is_held_to_the_gate(client, name, held_out):
    client.set_gate(name, held_out, ["rmse <= 1.5"])
    with failed("not stored", "rmse <= 1.5"):
        client.fit(name, "ols", TRAIN, POOR, promote=True, force=True)
    for rows in (held_out, TEST):
        with failed("own test set"):
            client.fit(name, "ols", rows, GOOD, promote=True)
    version = client.fit(name, "ols", TRAIN, FAIR, promote=True)
    assert (version.ref, version.aliases, version.evidence[0].passed) == (f"{name}@1", ["live"], True)
    assert [(one.ref, one.passed) for one in client.evidence(name)] == [(version.ref, True), *3 * [(None, False)]]


def test_a_margin_is_measured_from_the_live_version_and_no_gate_stops_a_rollback(client, name, held_out):
    client.set_gate(name, held_out, ["rmse <= live + 0.1"], aliases=["live", "canary"])
    fair, good = (client.fit(name, "ols", TRAIN, formula, promote=True, force=True) for formula in (FAIR, GOOD))
    (first,), (second,) = fair.evidence, good.evidence
    assert (first.live_ref, math.isnan(first.checks[0].bound), "no live version" in first.notes[0]) == (
        None,
        True,
        True,
    )
    assert (second.live_ref, second.checks[0].bound) == (fair.ref, first.stats["rmse"] + 0.1)
    for alias in ("live", "canary"):
        with failed(f"{name}@{alias}"):
            client.promote(fair.ref, alias=alias)
    assert client.rollback(name).ref == fair.ref


def test_a_margin_needs_the_same_response_and_rows(client, name):
    gaps = client.upload(name, TEST | {"z": np.where(TEST["x"] > 2, np.nan, TEST["z"]), "small": TEST["y"] / 9})
    client.set_gate(name, gaps, ["rmse <= live"])
    client.fit(name, "ols", TRAIN, FAIR, promote=True)
    with failed("no live figure", "different rows"):
        client.fit(name, "ols", TRAIN, GOOD, promote=True, force=True)
    with failed("another response"):
        client.fit(name, "ols", TRAIN | {"small": TRAIN["y"] / 9}, "small ~ x", promote=True, force=True)


@pytest.mark.parametrize(
    ("criterion", "options", "fit", "words"),
    [
        ("auc >= 0", {}, {}, "no finite value"),
        ("auc.lower >= live - 1", {}, {}, "no finite value"),
        ("calibration_slope < 9", {}, {"formula": "y ~ 1"}, "no finite value"),
        ("n > 0", {}, {"formula": "y ~ absent"}, "UNKNOWN_COLUMN"),
        ("n > 0", {}, {"estimator": "pca", "formula": "~ x + z"}, "UNSUPPORTED"),
        ("n > 0", {"response": "z"}, {}, "response is not `z`"),
        ("n > 0", {"weights": "absent"}, {}, "`absent`"),
        # These weights would leave only the easiest rows.
        ("rmse < 0.3", {}, {"weights": "w"}, "against 0.3"),
    ],
)
def test_what_cannot_be_shown_fails(client, name, held_out, criterion, options, fit, words):
    client.set_gate(name, held_out, [criterion], **options)
    fit = {"estimator": "ols", "formula": GOOD} | fit
    version = client.fit(name, data=TRAIN | {"absent": TRAIN["x"]}, **fit)
    with failed(words):
        client.promote(version.ref)
    assert [one.passed for one in client.evidence(version.ref)] == [False]


def test_a_gate_may_name_every_stat_and_has_its_own_weights_and_costs(client, name, held_out):
    costs = {"true": {"false": 5.0}}
    client.set_gate(name, held_out, ["cost.upper < 9"], weights="w", costs=costs)
    (found,) = client.fit(name, "glm", TRAIN, "ill ~ x", promote=True, **RISK).evidence
    assert (found.gate.costs, found.stats["n"]) == (costs, TEST["w"].sum())
    numeric = client.evaluate(client.fit(name, "ols", TRAIN, GOOD).ref, held_out)
    assert {*found.stats, *numeric.stats} == {*gate.WITH_INTERVALS, *gate.WITHOUT_INTERVALS}
    assert {*found.tables["intervals"]["stat"], *numeric.tables["intervals"]["stat"]} == {*gate.WITH_INTERVALS}


def test_a_gate_that_makes_no_sense_is_refused(client, name, held_out):
    for text in (
        "",
        "auc = 1",
        "auc >= nan",
        "auc >= 1e999",
        "auc >= live 2",
        "0.8 <= auc",
        "n.lower > 1",
        "auc > 1\n",
    ):
        with refused("INVALID_GATE"):
            client.set_gate(name, held_out, [text])
    with refused("INVALID_GATE", "did you mean `sensitivity`"):
        client.set_gate(name, held_out, ["sensitivty > 0.9"])
    with refused("INVALID_GATE", "at least one"):
        client.set_gate(name, held_out, [])
    with refused("LIMIT_EXCEEDED"):
        client.set_gate(name, held_out, ["n > 1"] * 500)
    with refused("UNKNOWN_DATASET", code="NOT_FOUND"):
        client.set_gate(name, "no-such-rows", ["n > 1"])
    with refused("NO_GATE", code="NOT_FOUND"):
        client.gate(name)


def test_a_gate_holds_its_test_set_outlives_its_model_and_is_audited(client, name):
    rows = client.upload(name, TEST)
    for bound in (1, 1, 1.5):
        client.set_gate(name, rows, [f"rmse < {bound}"], reason="looser")
    client.fit(name, "ols", TRAIN, FAIR, promote=True)
    client.delete_model(name, force=True)
    with refused("DATASET_IN_USE", name, code="FAILED_PRECONDITION"):
        client.delete_dataset(name)
    with failed():
        client.fit(name, "ols", TRAIN, POOR, promote=True)
    client.delete_gate(name)
    client.delete_dataset(name)
    client.fit(name, "ols", TRAIN, POOR, promote=True)
    assert [one.passed for one in client.evidence(f"{name}@1")] == [True]
    changes = [entry for entry in client.audit(name) if entry.action.endswith("_gate")]
    criteria = [[state and json.loads(state)["criteria"][0] for state in (one.before, one.after)] for one in changes]
    assert criteria == [["", "rmse < 1"], ["rmse < 1", "rmse < 1.5"], ["rmse < 1.5", ""]]
    client.upload(name, TRAIN)
    with refused("DIGEST_MISMATCH", code="FAILED_PRECONDITION"):
        client.set_gate(name, rows, ["n > 1"])


@pytest.mark.parametrize("change", ["gate", "alias", "cancel"])
def test_what_changes_while_a_gate_runs_is_heeded(server, client, name, held_out, change):
    good, poor = (client.fit(name, "ols", TRAIN, one, promote=True, force=True) for one in (GOOD, POOR))
    fair = client.fit(name, "ols", TRAIN, FAIR)
    client.set_gate(name, held_out, ["rmse <= live"])
    workers = [worker for worker in server.workers() if worker.status() != psutil.STATUS_ZOMBIE]
    with ThreadPoolExecutor(1) as pool:
        try:
            for worker in workers:
                worker.suspend()
            promotion = pool.submit(client.promote, fair.ref, force=True)
            wait_until(lambda: client.jobs(name))
            (job,) = client.jobs(name)
            assert (job.kind, job.model, job.estimator) == ("gate", name, "ols")
            if change == "gate":
                client.set_gate(name, held_out, ["rmse <= 0.7"])
            elif change == "alias":
                client.rollback(name)
            else:
                client.cancel(job.id)
        finally:
            for worker in workers:
                with contextlib.suppress(psutil.NoSuchProcess):
                    worker.resume()
        with refused("JOB_CANCELLED", code="CANCELLED") if change == "cancel" else failed():
            promotion.result()
    assert client.version(name).ref == (good.ref if change == "alias" else poor.ref)
    assert client.jobs(name) == []


def test_gates_over_http_and_the_command_line(server, client, name, held_out):
    web, address = Web(server), {"BETAHAT_ADDRESS": server.address}
    done = run("gate", "set", name, "@gate-test", "rmse < 0.1", "--alias", "live", **address)
    assert f"{name}@live must show, on @gate-test" in done.stdout, done.stderr
    client.fit(name, "ols", TRAIN, GOOD)
    assert web.send("POST", f"/v1/models/{name}@1/promote").refusal("rmse < 0.1") == (400, "GATE_FAILED")
    changed = web("GET", f"/v1/models/{name}/gate")["gate"] | {"criteria": ["rmse < 1"]}
    assert web("PUT", f"/v1/models/{name}/gate", {"gate": changed})["gate"] == changed
    web("POST", f"/v1/models/{name}@1/promote")
    first = web("GET", f"/v1/models/{name}/evidence?page_size=1")
    second = web("GET", f"/v1/models/{name}/evidence?page_token={first['next_page_token']}")
    assert [one["passed"] for one in first["evidence"] + second["evidence"]] == [True, False]
    assert second["evidence"][0]["report"]["stats"]["n"] == 400
    assert f"{name}@1 FAILED for live" in run("evidence", name, **address).stdout
    web("DELETE", f"/v1/models/{name}/gate")
    assert "rmse < 1 on @gate-test" in run("audit", name, **address).stdout
