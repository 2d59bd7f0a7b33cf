import contextlib
import os
import re
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import distributed
import numpy as np
import pytest
from numpy.testing import assert_equal

from betahat_client import BetahatError, Client
from dask_cluster import Cluster, holds_rows
from support import LINE, PLUGINS, ROOT, TRIAL, Server, refused, wait_until

_RANDOM = np.random.default_rng(0)
_X = _RANDOM.normal(size=(3000, 120))  # large enough for BLAS's threads to change its rounding
WIDE = {"x": _X, "y": _X[:, 0] + _RANDOM.normal(size=3000)}
BARELY_OVERLAPPING = {"x": np.arange(30.0), "y": [0] * 13 + [1, 0, 1, 0] + [1] * 13}
BINOMIAL = {"family": "binomial"}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    # These workers try to spill whatever they hold.
    eager = {"TARGET": "0.0001", "SPILL": "0.0001", "MONITOR_INTERVAL": "20ms"}
    variables = {f"DASK_DISTRIBUTED__WORKER__MEMORY__{name}": value for name, value in eager.items()}
    # Otherwise Dask may drop a worker's copy of the rows while it is idle, and fetch it again.
    variables["DASK_DISTRIBUTED__SCHEDULER__ACTIVE_MEMORY_MANAGER__START"] = "False"
    with Cluster(tmp_path_factory.mktemp("cluster"), **variables) as cluster:
        yield cluster


@pytest.fixture(scope="module")
def remote(tmp_path_factory, cluster):
    server = Server(tmp_path_factory.mktemp("remote"), "--dask", cluster.address, "--fit-workers", "3")
    yield server
    assert server.stop() == 0
    assert server.events("internal_error") == []
    assert all(line.startswith("{") for line in server.log.splitlines())


@pytest.fixture(scope="module")
def local(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("local"))
    yield server.client
    server.stop()


@pytest.fixture
def threads():
    with ThreadPoolExecutor() as threads:
        yield threads


def slowly(client, seconds, rows=LINE, **options):
    return client.fit("m", "puppet", rows, "y ~ x", params={"seconds": seconds}, **options)


def wait_until_empty(cluster):
    with distributed.Client(cluster.address) as dask:
        wait_until(lambda: not dask.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)), 20)
    wait_until(lambda: not (cluster.holders() or holds_rows(cluster.scheduler.pid)), 20)


@pytest.mark.parametrize(
    ("estimator", "rows", "formula", "options"),
    [
        ("ols", WIDE, "y ~ x", {"bootstrap": 9, "folds": 3, "seed": 7}),
        ("ridge", WIDE, "y ~ x", {}),
        ("knn", TRIAL, "stage ~ age + dose", {"folds": 5}),
        ("lasso", TRIAL, "sbp ~ age + ns(dose, 3) + sex", {"validate": "cv", "resamples": 3, "folds": 4}),
        ("glm", TRIAL, "ill ~ age + dose", {"params": BINOMIAL, "bootstrap": 30, "groups": "days", "weights": "w"}),
        ("glm", BARELY_OVERLAPPING, "y ~ x", {"params": BINOMIAL, "validate": "bootstrap", "resamples": 40}),
    ],
)
def test_a_fit_has_the_same_digest(remote, local, estimator, rows, formula, options):
    there, here = (client.fit("m", estimator, rows, formula, **options) for client in (remote.client, local))
    assert there.digest == here.digest


def test_reports_are_the_same(remote, local):
    def reports(client):
        client.fit("judged", "ols", TRIAL, "sbp ~ age", promote=True)
        yield client.path("knn", TRIAL, "sbp ~ age + dose", grid=[1, 3, 9], folds=7, test=TRIAL)
        yield client.validate("lda", TRIAL, "stage ~ age + dose", resamples=4)
        yield client.evaluate("judged", TRIAL)

    for there, here in zip(reports(remote.client), reports(local), strict=True):
        assert_equal(vars(there), vars(here))


def test_a_table_larger_than_dasks_frames_reaches_each_worker_once(remote, local, cluster):
    rows = {"x": (x := np.random.default_rng(1).normal(size=(900_000, 10))), "y": x.sum(axis=1) ** 2}
    with distributed.Client(cluster.address) as dask:
        there, here = (client.fit("m", "ols", rows, "y ~ x", bootstrap=4) for client in (remote.client, local))
        logs = dask.run(lambda dask_worker: [key for one in dask_worker.transfer_incoming_log for key in one["keys"]])
    assert there.digest == here.digest
    rows_received = [[key for key in keys if "parcel" in key] for keys in logs.values()]
    assert any(rows_received)
    assert all(len(keys) == len(set(keys)) for keys in rows_received), logs


def test_folds_use_every_worker_and_the_rows_are_never_spilled(remote, cluster, threads):
    seen, spilled, patient = [], set(), np.float64(1234.56789)
    wait_until_empty(cluster)
    fit = threads.submit(slowly, remote.client, 0.4, LINE | {"y": [patient] * 5}, folds=5, on_progress=seen.append)
    wait_until(lambda: len(cluster.holders()) == 2)
    while not fit.done():
        with contextlib.suppress(FileNotFoundError):
            spilled |= {file.read_bytes() for file in (cluster.folder / "spill").rglob("storage/*")}
        time.sleep(0.01)
    assert fit.result().stats["folds"] == 5
    assert any(b"betahat-parcel" in content for content in spilled), "Dask should have spilled what it could"
    assert not any(patient.tobytes() in content for content in spilled)
    assert {"fold", "dawdling"} <= {job.stage.partition(" ")[0] for job in seen}
    wait_until(lambda: not holds_rows(remote.process.pid))
    wait_until_empty(cluster)


def test_more_jobs_than_threads_do_not_wait_for_each_other(remote, threads):
    fits = [threads.submit(slowly, remote.client, 0.05, folds=5, timeout=120) for _ in range(3)]
    assert len({fit.result().digest for fit in fits}) == 1


@pytest.mark.parametrize("folds", [None, 5])
def test_cancelling_stops_the_work_on_the_cluster(remote, cluster, threads, folds):
    wait_until_empty(cluster)
    seen, options = [], {"folds": folds, "request_id": f"endless-{folds}", "timeout": 120}
    fit = threads.submit(slowly, remote.client, 600, on_progress=seen.append, **options)
    # Without folds, the rows may land on one worker and the fit on the other.
    wait_until(lambda: len(cluster.holders()) == 2 if folds else any(job.stage == "dawdling" for job in seen))
    assert remote.client.cancel(f"endless-{folds}").state == "cancelled"
    assert fit.exception().reason == "JOB_CANCELLED"
    wait_until_empty(cluster)
    assert slowly(remote.client, 0, folds=5).stats["folds"] == 5


def test_a_killed_server_leaves_nothing_on_the_cluster(start, cluster, threads):
    server = start("--dask", cluster.address)
    with Client(server.address, retries=0) as client:
        threads.submit(slowly, client, 600, folds=5)
        wait_until(lambda: len(cluster.holders()) == 2)
        server.process.kill()
        wait_until_empty(cluster)


@pytest.mark.parametrize("folds", [None, 5])
@pytest.mark.parametrize(
    ("fault", "reason", "words", "code"),
    [
        ("raise", "PLUGIN_FAILED", "ValueError", "INTERNAL"),
        ("crash", "WORKER_DIED", "signal 11", "ABORTED"),
        ("hog", "MEMORY_LIMIT", "--fit-memory", "RESOURCE_EXHAUSTED"),
    ],
)
def test_faults_are_reported_as_they_are_locally(remote, cluster, folds, fault, reason, words, code):
    before = len(remote.events(reason.lower()))
    with refused(reason, words, code=code):
        remote.client.fit("m", "puppet", LINE, "y ~ x", params={"fault": fault}, folds=folds)
    assert len(remote.events(reason.lower())) - before == (fault != "hog")
    assert "cannot cope" not in remote.log + cluster.log
    wait_until_empty(cluster)


def test_a_refusal_names_the_first_fold_that_met_it(remote, local):
    def message(client):
        with pytest.raises(BetahatError, match="in fold") as caught:
            client.fit(
                "m", "glm", BARELY_OVERLAPPING | {"y": [0] * 14 + [1, 0] + [1] * 14}, "y ~ x", params=BINOMIAL, folds=10
            )
        return caught.value.message

    assert message(remote.client) == message(local)


@pytest.mark.parametrize("victim", ["leader", "helper"])
def test_a_worker_killed_in_mid_run_changes_nothing(start, stack, tmp_path, local, threads, victim):
    cluster, seen = stack.enter_context(Cluster(tmp_path)), []
    client = start("--dask", cluster.address).client
    fit = threads.submit(slowly, client, 0.3, WIDE, folds=16, on_progress=seen.append)
    wait_until(lambda: any(job.stage.startswith("fold") and job.fraction for job in seen))
    with distributed.Client(cluster.address) as dask:
        leads = dask.run(lambda dask_worker: (os.getpid(), bool(dask_worker.state.long_running))).values()
    (pid,) = (pid for pid, is_leader in leads if is_leader == (victim == "leader"))
    assert not fit.done()
    next(worker for worker in cluster.workers if worker.pid == pid).kill()
    assert fit.result().digest == slowly(local, 0.3, WIDE, folds=16).digest
    wait_until_empty(cluster)


def test_a_worker_with_another_plugin_is_refused_even_if_it_joins_late(start, stack, tmp_path, threads):
    metadata = shutil.copytree(PLUGINS, tmp_path / "plugins") / "awkward-1.0.dist-info/METADATA"
    metadata.write_text(metadata.read_text().replace("Version: 1.0", "Version: 1.1"))
    cluster, seen = stack.enter_context(Cluster(tmp_path, workers=0)), []
    client = start("--dask", cluster.address).client
    waiting = threads.submit(slowly, client, 0, on_progress=seen.append)
    wait_until(lambda: any(job.stage == "waiting for a Dask worker" for job in seen))
    cluster.add_worker(PYTHONPATH=str(tmp_path / "plugins"))
    for fit in (waiting.result, lambda: slowly(client, 0)):
        with refused("DASK_MISMATCH", "tcp://", "its awkward is 1.1, and the server's 1.0", code="FAILED_PRECONDITION"):
            fit()


def test_a_worker_without_betahat_is_named(start, stack, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['betahat'] = None")
    cluster = stack.enter_context(Cluster(tmp_path, workers=0))
    cluster.add_worker(PYTHONPATH=str(tmp_path))
    with refused("DASK_MISMATCH", "worker tcp://", "cannot load betahat", code="FAILED_PRECONDITION"):
        slowly(start("--dask", cluster.address).client, 0)


def test_predictions_go_on_when_the_scheduler_is_lost(start, stack, tmp_path, threads):
    cluster = stack.enter_context(Cluster(tmp_path, workers=1))
    server = start("--dask", cluster.address)
    client = stack.enter_context(Client(server.address, retries=0))
    client.fit("line", "ols", LINE, "y ~ x", promote=True)
    wait_until_empty(cluster)
    running = threads.submit(slowly, client, 600)
    wait_until(cluster.holders)
    cluster.scheduler.kill()
    for fit in (running.result, lambda: slowly(client, 0)):
        with refused("DASK_UNAVAILABLE", cluster.address, code="UNAVAILABLE"):
            fit()
    assert client.predict("line", {"x": [2]})["status"] == "ok"
    assert len(server.events("dask_unavailable")) == 2
    wait_until(lambda: not cluster.holders())


def test_a_missing_extra_is_named(start, tmp_path):
    (tmp_path / "sitecustomize.py").write_text("import sys; sys.modules['distributed'] = None")
    server = start("--dask", "tcp://127.0.0.1:0", PYTHONPATH=str(tmp_path))
    assert server.events("dask_missing")
    with refused("DASK_MISSING", "betahat[dask]", code="FAILED_PRECONDITION"):
        server.client.fit("m", "ols", LINE, "y ~ x")


def test_tls_as_the_docs_set_it_up(start, stack, tmp_path, local):
    pem = tmp_path / "dask.pem"
    key = ["-newkey", "rsa:2048", "-nodes", "-keyout", pem]
    subprocess.run(["openssl", "req", "-x509", "-subj", "/CN=dask", *key, "-out", pem], check=True, capture_output=True)
    (settings,) = re.findall(r"```yaml\n(distributed:.*?)```", (ROOT / "docs/deploy.md").read_text(), re.DOTALL)
    (tmp_path / "dask.yaml").write_text(re.sub(r"/etc/dask/[\w.]+", str(pem), settings))
    secure = {"DASK_CONFIG": str(tmp_path / "dask.yaml")}
    cluster = stack.enter_context(Cluster(tmp_path, protocol="tls", **secure))
    server = start("--dask", cluster.address, **secure)
    assert slowly(server.client, 0, folds=5).digest == slowly(local, 0, folds=5).digest
    assert not server.events("dask_unencrypted")
    without_a_certificate = stack.enter_context(Client(start("--dask", cluster.address).address, retries=0))
    with refused("DASK_UNAVAILABLE", "tls://", code="UNAVAILABLE"):
        slowly(without_a_certificate, 0)
