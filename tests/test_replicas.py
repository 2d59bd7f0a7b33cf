"""Several servers on one PostgreSQL database. They run with `pytest --postgres`."""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest

from betahat_client import BetahatError, Client
from support import LINE, Server, refused, run, wait_until

UNAVAILABLE = {"code": "UNAVAILABLE"}


def replica(folder, store, *flags, **options):
    folder.mkdir(exist_ok=True)
    return Server(folder, "--fit-workers", "1", *flags, store=store, **options)


@pytest.fixture(scope="module")
def pair(postgres, tmp_path_factory):
    """They start at once, on an empty database."""
    store, folders = postgres.new_database(), [tmp_path_factory.mktemp("replica") for _ in range(2)]
    with ThreadPoolExecutor(2) as pool:
        servers = list(pool.map(replica, folders, [store] * 2))
    yield servers
    assert [(server.stop(), server.events("internal_error")) for server in servers] == [(0, [])] * 2


def answer(client, ref):
    """The version that answers, or the reason that none does."""
    try:
        return client.predict(ref, {"x": [2]}).ref
    except BetahatError as error:
        return error.reason


def test_many_openings_at_once_migrate_once(postgres):
    store = postgres.new_database()
    with ThreadPoolExecutor(4) as pool:
        made = list(pool.map(lambda n: run("token", "create", f"t{n}", "--role", "fit", "--store", store), range(4)))
    assert [one.stderr for one in made if one.returncode] == []
    assert run("audit", "--verify", "--store", store).stdout.startswith("4 entries sound")


def test_writers_on_both_get_distinct_numbers_and_one_chain(pair, name):
    def fit(seed):
        return pair[seed % 2].client.fit(name, "ols", LINE, "y ~ x", seed=seed, promote=True).ref

    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(fit, range(24))) == sorted(f"{name}@{number}" for number in range(1, 25))
        racing = [pool.submit(pair[n % 2].client.promote, f"{name}@{n}", expected=f"{name}@24") for n in range(1, 9)]
    assert sum(not one.exception() for one in racing) == 1
    assert pair[0].client.verify_audit().sound


def test_a_request_id_has_one_effect_across_replicas(pair, name):
    def fit(server):
        return server.client.fit(name, "puppet", LINE, "y ~ x", params={"seconds": 0.5}, request_id=name).ref

    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(fit, pair)) == [f"{name}@1"] * 2
    for _ in range(3):
        pair[0].client.fit(name, "ols", LINE, "y ~ x", promote=True)
    for server in pair:
        assert server.client.rollback(name, request_id=f"{name}-undo").ref == answer(server.client, name) == f"{name}@3"


def test_changes_reach_the_other_replica(pair, name):
    here, there = (server.client for server in pair)

    def reaches(ref, outcome):
        assert answer(here, ref) == outcome
        wait_until(lambda: answer(there, ref) == outcome, 5)

    for number in (1, 2):
        here.fit(name, "ols", LINE, "y ~ x", promote=True)
        reaches(name, f"{name}@{number}")
    here.rollback(name)
    reaches(name, f"{name}@1")
    here.delete_version(f"{name}@2")
    reaches(f"{name}@2", "UNKNOWN_VERSION")
    here.delete_alias(name, "live")
    reaches(name, "NOT_PROMOTED")
    here.delete_model(name)
    reaches(f"{name}@1", "UNKNOWN_MODEL")
    wait_until(lambda: name not in pair[1].get("/metrics"), 5)


def test_a_data_sets_name_never_gives_its_earlier_rows(pair, name):
    here, there = (server.client for server in pair)
    for shift in range(3):
        kept = here.upload(name, LINE | {"y": np.add(LINE["y"], shift)})
        assert there.fit(name, "ols", kept, "y ~ x").data_digest == kept.digest
        here.delete_dataset(name)
    wait_until(lambda: pair[1].metric("betahat_cache_entries", cache="dataset") == 0, 5)


def test_a_gate_set_on_one_replica_guards_the_other_at_once(pair, name):
    here, there = (server.client for server in pair)
    ref = there.fit(name, "ols", LINE, "y ~ x").ref
    here.set_gate(name, here.upload(name, LINE | {"y": [9] * 5}), ["rmse < 0.1"])
    with refused("GATE_FAILED", code="FAILED_PRECONDITION"):
        there.promote(ref)


def test_what_postgresql_cannot_hold_is_refused(pair, name):
    with refused("INVALID_OPTION", "NUL"):
        pair[0].client.fit(name, "ols", LINE, "y ~ x", reason="a\0b")
    with pytest.raises(OSError, match="400"):
        pair[0].get("/v1/audit?page_token=99999999999999")


@pytest.mark.parametrize("how", ["refusing", "hanging"])
def test_loaded_versions_outlast_the_database(postgres, pair, name, how):
    server, many = pair[1], {"x": np.linspace(1, 5, 300_000)}
    loaded = server.metric("betahat_cache_misses_total", cache="model")
    pair[0].client.fit(name, "ols", LINE, "y ~ x", promote=True)
    wait_until(lambda: server.metric("betahat_cache_misses_total", cache="model") > loaded)
    with Client(server.address, retries=0) as client, ThreadPoolExecutor(20) as pool, getattr(postgres, how)():
        stuck = [pool.submit(client.models) for _ in range(18)] + [pool.submit(client.promote, f"{name}@1", alias="b")]
        assert answer(client, name) == client.predict(name, many).ref == f"{name}@1"
        assert {one.exception(20).reason for one in stuck} == {"STORE_UNAVAILABLE"}
        wait_until(lambda: server.metric("betahat_store_staleness_seconds") > 1)
        with refused("STORE_UNAVAILABLE", **UNAVAILABLE):
            client.fit(name, "ols", LINE, "y ~ x")
        assert (answer(client, f"{name}@1"), server.get("/readyz")) == (f"{name}@1", "ready\n")
    for one in pair:
        wait_until(lambda one=one: one.metric("betahat_store_staleness_seconds") < 0.5)
    assert server.client.fit(name, "ols", LINE, "y ~ x", promote=True).ref == answer(server.client, name) == f"{name}@2"
    assert len(server.events("store_unavailable")) == len(server.events("store_recovered")) > 0


def test_a_database_that_goes_back_in_time_is_followed(postgres, start):
    """As after a failover that loses commits: the number 2 now means another version."""
    server = start()
    server.client.fit("m", "ols", LINE, "y ~ x", promote=True)
    name, admin = server.store.rpartition("/")[2], postgres.url("postgres")

    def alone(*statements):
        postgres.execute(admin, f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        postgres.execute(admin, f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = '{name}'")
        for statement in (*statements, f"ALTER DATABASE {name} ALLOW_CONNECTIONS true"):
            postgres.execute(admin, statement)
        wait_until(lambda: len(server.events("store_unavailable")) == len(server.events("store_recovered")))

    alone(f"CREATE DATABASE {name}_then TEMPLATE {name}")
    server.client.fit("m", "ols", LINE, "y ~ x", promote=True)
    assert answer(server.client, "m") == "m@2"
    alone(f"DROP DATABASE {name}", f"ALTER DATABASE {name}_then RENAME TO {name}")
    wait_until(lambda: answer(server.client, "m") == "m@1")
    other = server.client.fit("m", "ols", LINE | {"y": [5, 3, 4, 1, 2]}, "y ~ x", promote=True)
    assert server.client.predict("m@2", LINE).digest == other.digest


def test_a_rolling_restart_under_load_fails_no_call(postgres, tmp_path):
    store, done = postgres.new_database(), threading.Event()
    servers = [replica(tmp_path / folder, store) for folder in "ab"]
    servers[0].client.fit("m", "ols", LINE, "y ~ x", promote=True)
    both = "ipv4:" + ",".join(server.address for server in servers)

    def keep(call):
        results = []
        with Client(both) as client:
            while not done.wait(0.005):
                results.append(call(client).ref)
        return results

    with ThreadPoolExecutor(3) as pool:
        predicting = [pool.submit(keep, lambda client: client.predict("m", {"x": [2]})) for _ in range(2)]
        fitting = pool.submit(keep, lambda client: client.fit("m", "ols", LINE, "y ~ x", promote=True))
        try:
            for place, folder in enumerate("ab"):
                time.sleep(0.5)
                assert servers[place].stop() == 0
                servers[place] = replica(tmp_path / folder, store, port=servers[place].address.rpartition(":")[2])
        finally:
            done.set()
            pool.shutdown()
            stored = [version.ref for version in servers[0].client.versions("m")]
            for server in servers:
                server.stop()
    assert all(len(set(one.result())) > 1 for one in predicting)
    assert ["m@1", *fitting.result()] == stored


def test_the_password_shows_nowhere(postgres, tmp_path):
    from postgres import PASSWORD

    store = postgres.new_database()
    server = Server(tmp_path, store="", BETAHAT_STORE=store, PGPASSWORD=PASSWORD)
    children = psutil.Process(server.process.pid).children(recursive=True)
    told = [str((child.cmdline(), child.environ())) for child in children] + [server.log, server.get("/metrics")]
    server.stop()
    assert run("verify", "--store", store.replace(f":{PASSWORD}", ""), PGPASSWORD=PASSWORD).returncode == 0
    for wrong in (f"{PASSWORD}x", f"x@{PASSWORD}", f"x/{PASSWORD}", f"%{PASSWORD}", f"x?{PASSWORD}"):
        result = run("verify", "--store", store.replace(PASSWORD, wrong))
        assert result.stderr.startswith("error: ")
        told.append(result.stderr)
    made = run("token", "create", "t", "--role", "fit", "--store", store)
    told += made.stderr, run("backup", tmp_path / "backup", "--store", store).stdout
    assert [text for text in told if PASSWORD in text] == []


def test_a_store_moves_whole_and_its_backup_comes_back(postgres, tmp_path):
    old, target = Server(tmp_path, store=tmp_path / "store"), postgres.new_database()
    old.client.set_gate("m", old.client.upload("test", LINE | {"y": [2, 4, 6, 8, 10]}), ["rmse < 1"])
    old.client.upload("large", {"x": np.arange(1.2e6)})
    for seed in range(3):
        old.client.fit("m", "ols", LINE, "y ~ x", seed=seed, promote=True, request_id=f"fit-{seed}", reason="«so»")
    run("token", "create", "ana", "--role", "fit", "--store", old.store)
    trail, answers = old.client.audit(), old.client.predict("m", LINE)
    assert "STORE_IN_USE" in run("move-store", target, "--store", old.store).stderr
    old.stop()
    assert json.loads(run("move-store", target, "--store", old.store, "--json").stdout)["versions"] == 3
    assert "STORE_NOT_EMPTY" in run("move-store", target, "--store", old.store).stderr
    assert run("backup", tmp_path / "back", "--store", target).returncode == 0
    for store in (target, tmp_path / "back"):
        assert run("verify", "--store", store).stdout.startswith("7 sound, 0 failed")
        assert "ana" in run("token", "list", "--store", store).stdout
    new = replica(tmp_path, target)
    try:
        assert (new.client.audit(), list(new.client.predict("m", LINE)["mean"])) == (trail, list(answers["mean"]))
        assert (new.client.job("fit-1").ref, new.client.rollback("m").ref) == ("m@2", "m@2")
        assert (new.client.fit("m", "ols", LINE, "y ~ x").ref, new.client.verify_audit().sound) == ("m@4", True)
    finally:
        new.stop()
