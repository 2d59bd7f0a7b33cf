"""Crashes, damage and upgrades."""

import contextlib
import json
import sqlite3
import struct
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil

from betahat_client import BetahatError, Client
from support import LINE, refused, run, wait_until


def edit(server, statement, *values):
    with contextlib.closing(sqlite3.connect(server.store / "registry.sqlite")) as database, database:
        return database.execute(statement, values).fetchall()


def has_ended(process):
    with contextlib.suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


def test_kill_9_during_fits_loses_no_acknowledged_version(start, tmp_path):
    acknowledged, secret = {}, 2.718281234567

    def keep_fitting(address, seed):
        random = np.random.default_rng(seed)
        with Client(address, retries=0) as client, contextlib.suppress(BetahatError):
            while True:
                data = {"x": [1, secret, 3, 4], "y": random.normal(size=4)}
                version = client.fit("m", "ols", data, "y ~ x", promote=True)
                acknowledged[version.ref] = version.digest

    for round_ in range(1, 4):
        server = start(TMPDIR=str(tmp_path))
        with ThreadPoolExecutor(5) as pool:
            pool.submit(Client(server.address, retries=0).fit, "slow", "puppet", LINE, "y ~ x", params={"seconds": 600})
            for seed in range(4):
                pool.submit(keep_fitting, server.address, [round_, seed])
            wait_until(lambda wanted=25 * round_: len(acknowledged) >= wanted)
            workers = server.workers()
            server.process.kill()
        wait_until(lambda workers=workers: all(map(has_ended, workers)))

    assert not any(struct.pack("<d", secret) in file.read_bytes() for file in tmp_path.rglob("*") if file.is_file())
    client = start().client
    stored = {version.ref: version.digest for version in client.versions("m")}
    assert acknowledged.items() <= stored.items()
    assert [entry.subject for entry in client.audit("m") if entry.action == "fit"] == list(stored)
    assert client.predict("m", {"x": [2]}).ref == list(stored)[-1]
    assert run("verify", "--store", server.store).returncode == 0


def test_one_flipped_bit_gets_that_version_refused_while_the_others_serve(start):
    server = start()
    for name in ("arrays", "manifest", "digest", "alias", "sound"):
        for slope in (1, 2):
            server.client.fit(name, "ols", {"x": LINE["x"], "y": np.multiply(LINE["y"], slope)}, "y ~ x", promote=True)
    dataset = server.client.upload("rows", LINE)
    expected = server.client.predict("sound", {"x": [2]})["mean"]
    assert run("verify", "--store", server.store).stdout.startswith("17 sound, 0 failed")
    server.stop()
    for column in ("arrays", "manifest", "digest"):
        ((content,),) = edit(server, f"SELECT {column} FROM versions WHERE model = ? AND number = 2", column)
        flipped = content[:-20] + bytes([content[-20] ^ 1]) + content[-19:]
        edit(server, f"UPDATE versions SET {column} = ? WHERE model = ? AND number = 2", flipped, column)
    edit(server, "UPDATE aliases SET number = 1 WHERE model = 'alias'")
    ((content,),) = edit(server, "SELECT content FROM dataset_chunks")
    edit(server, "UPDATE dataset_chunks SET content = ?", bytes([content[0] ^ 1]) + content[1:])

    checked = run("verify", "--store", server.store, "--json")
    assert checked.returncode == 1
    failed = {finding["name"] for finding in json.loads(checked.stdout) if finding["problem"]}
    assert failed == {"arrays@2", "manifest@2", "digest@2", "digest@live", "alias@live", "rows"}
    server = start()
    client = server.client
    wait_until(lambda: len(server.events("version_refused")) == 3)  # as they are loaded ahead
    for name in ("arrays", "manifest", "digest"):
        with refused("VERSION_DAMAGED", f"{name}@2", code="DATA_LOSS"):
            client.predict(name, {"x": [2]})
    for _ in range(2):
        with refused("ALIAS_DAMAGED", code="DATA_LOSS"):
            client.predict("alias", {"x": [2]})
    with refused("DATASET_DAMAGED", code="DATA_LOSS"):
        client.fit("new", "ols", dataset, "y ~ x")
    assert client.predict("sound", {"x": [2]})["mean"] == expected
    assert server.metric("betahat_version_load_failures_total", reason="VERSION_DAMAGED") == 6

    client.rollback("arrays")
    client.promote("manifest@1")
    assert [client.predict(name, {"x": [2]}).ref for name in ("arrays", "manifest")] == ["arrays@1", "manifest@1"]
    with refused("VERSION_DAMAGED", code="DATA_LOSS"):
        client.rollback("manifest")
    assert client.model("manifest").aliases == {"live": 1}


def test_an_upgrade_that_changes_answers_or_loses_a_plugin_is_refused(start):
    server = start()
    server.client.fit("m", "puppet", LINE, "y ~ x", promote=True)
    server.stop()

    def verify(**variables):
        return run("verify", "--store", server.store, **variables).stdout

    assert "0 failed" in verify(PUPPET_DRIFT="1e-12", PUPPET_STATE_VERSION="2")
    assert "layout 1" in verify(PUPPET_STATE_VERSION="3")
    assert "no estimator `puppet`" in verify(PYTHONPATH="")
    client = start(PUPPET_DRIFT="1e-5").client
    with refused("ANSWERS_CHANGED", "m@1", "awkward 1.0", code="FAILED_PRECONDITION"):
        client.predict("m", {"x": [2]})
    assert client.version("m").stats["n"] == 5


def test_a_restart_keeps_answers_data_sets_and_request_ids(start):
    server = start()
    dataset = server.client.upload("rows", LINE)
    server.client.fit("m", "ols", dataset, "y ~ x", promote=True, request_id="once")
    before = server.client.predict("m", LINE, interval="prediction")
    server.stop()
    with ThreadPoolExecutor(1) as pool, Client(server.address, retries=100) as patient:
        waiting = pool.submit(patient.predict, "m", LINE, interval="prediction")
        client = start(port=server.address.rpartition(":")[2]).client
        assert list(waiting.result()["upper"]) == list(before["upper"])
    assert (
        client.job("once").ref == client.fit("m", "ols", dataset, "y ~ x", promote=True, request_id="once").ref == "m@1"
    )


def test_a_store_from_a_newer_release_is_left_alone(start):
    server = start()
    server.stop()
    edit(server, "UPDATE alembic_version SET version_num = '9999'")
    result = run("serve", "--store", server.store, "--port", 0, "--http-port", 0)
    assert result.returncode == 1
    assert "newer release" in result.stderr
