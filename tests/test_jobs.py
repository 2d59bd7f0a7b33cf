import contextlib
import queue
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from betahat_client import BetahatError, Client
from betahat_wire.table import write_plain
from betahat_wire.v1 import training_pb2
from support import LINE, refused, wait_until


def puppet(client, name, timeout=120, request_id=None, on_progress=None, **params):
    options = {"timeout": timeout, "request_id": request_id, "on_progress": on_progress}
    return client.fit(name, "puppet", LINE, "y ~ x", params=params, **options)


def wait_for_state(client, job_id, state):
    def has_it():
        with contextlib.suppress(BetahatError):
            return client.job(job_id).state == state

    wait_until(has_it)


@pytest.fixture
def pool():
    with ThreadPoolExecutor(4) as pool:
        yield pool


def test_progress_is_streamed(client, name):
    seen = []
    puppet(client, name, seconds=0.5, on_progress=seen.append)
    fractions = [job.fraction for job in seen if job.stage == "dawdling"]
    assert len(fractions) > 1
    assert fractions == sorted(fractions)
    assert (client.job(seen[0].id).state, client.job(seen[0].id).ref) == ("succeeded", f"{name}@1")


def test_a_request_id_makes_one_version(client, name, pool):
    twins = [pool.submit(puppet, client, name, request_id=name, seconds=0.3) for _ in range(3)]
    wait_for_state(client, name, "running")
    with refused("REQUEST_ID_REUSED"):
        puppet(client, name, request_id=name)
    assert {twin.result().ref for twin in twins} == {puppet(client, name, request_id=name, seconds=0.3).ref}
    with refused("REQUEST_ID_REUSED"):
        client.fit(name, "puppet", LINE | {"y": [0] * 5}, "y ~ x", params={"seconds": 0.3}, request_id=name)
    assert client.model(name).version_count == 1


def test_cancelling_and_deadlines_stop_the_work_and_store_nothing(client, name, pool):
    fit = pool.submit(puppet, client, name, request_id=name, seconds=600)
    wait_for_state(client, name, "running")
    assert client.cancel(name).state == "cancelled"
    with refused("JOB_CANCELLED", code="CANCELLED"):
        fit.result()
    with pytest.raises(BetahatError) as caught:
        puppet(client, name, request_id=f"{name}-late", timeout=0.5, seconds=600)
    assert caught.value.code == "DEADLINE_EXCEEDED"
    wait_for_state(client, f"{name}-late", "failed")
    assert client.job(f"{name}-late").error.reason == "TIME_LIMIT"

    def interrupt(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        puppet(client, name, request_id=f"{name}-ctrl-c", on_progress=interrupt, seconds=600)
    assert client.job(f"{name}-ctrl-c").state == "cancelled"
    assert puppet(client, name).ref == f"{name}@1"
    with refused("UNKNOWN_JOB", code="NOT_FOUND"):
        client.cancel("never-was")


@pytest.mark.parametrize(("has_id", "seconds", "state"), [(True, 0.3, "succeeded"), (False, 600, "cancelled")])
def test_only_a_job_with_a_request_id_outlives_its_call(channel, client, name, has_id, seconds, state):
    spec = {"model": name, "estimator": "puppet", "formula": "y ~ x", "params": {"seconds": seconds}}
    request = training_pb2.FitRequest(spec=spec | {"request_id": name if has_id else ""})
    write_plain(request.rows, {column: np.array(values) for column, values in LINE.items()})
    method = "/betahat.v1.TrainingService/Fit"
    call = channel.stream_stream(method, type(request).SerializeToString, training_pb2.FitResponse.FromString)(
        iter([request])
    )
    job_id = next(call).job.id
    call.cancel()
    wait_for_state(client, job_id, state)
    assert bool(client.job(job_id).ref) == has_id


def test_a_fit_cancelled_between_chunks_counts_as_cancelled(server, channel, name):
    request = training_pb2.FitRequest(spec={"model": name, "estimator": "ols", "formula": "y ~ x"}, total_rows=99)
    write_plain(request.rows, {column: np.array(values) for column, values in LINE.items()})
    before = server.metric("betahat_calls_total", method="Fit", code="CANCELLED")
    for _ in range(10):
        (messages := queue.SimpleQueue()).put(request.SerializeToString())
        call = channel.stream_stream("/betahat.v1.TrainingService/Fit")(iter(messages.get, None))
        server.client.models()  # by when the first chunk has been taken
        call.cancel()
        messages.put(None)
    wait_until(lambda: server.metric("betahat_calls_total", method="Fit", code="CANCELLED") > before + 5, 10)


def test_a_worker_that_dies_fails_only_its_own_job_and_is_replaced(server, name, pool):
    client, before = server.client, server.metric("betahat_worker_restarts_total", cause="died")
    bystander = pool.submit(puppet, client, name, request_id=name, seconds=1.5)
    wait_for_state(client, name, "running")
    with refused("WORKER_DIED", "signal 11", code="ABORTED"):
        puppet(client, name, fault="crash")
    assert bystander.result().ref == f"{name}@1"
    for worker in (workers := server.workers()):
        worker.kill()
    wait_until(lambda: server.metric("betahat_worker_restarts_total", cause="died") == before + 3)
    assert puppet(client, name).ref == f"{name}@2"
    wait_until(lambda: len(set(server.workers()) - set(workers)) == len(workers))


def test_a_plugins_exception_is_reported_without_its_text(server, name):
    with refused("PLUGIN_FAILED", "ValueError", code="INTERNAL") as caught:
        puppet(server.client, name, fault="raise")
    assert "awkward.py" in server.events("plugin_failed")[-1]["traceback"][-1]
    assert server.events("plugin_failed")[-1]["request_id"] == caught.value.request_id
    assert "cannot cope" not in server.log + caught.value.message
    with refused("PLUGIN_FAILED", "cannot be stored", code="INTERNAL"):
        puppet(server.client, name, fault="object")


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
def test_rows_sent_with_a_fit_are_let_go_when_it_ends(start):
    server = start()
    server.client.fit("m", "ols", {"x": np.arange(1e5), "y": np.arange(1e5) % 7}, "y ~ x")
    for fault in ("raise", "crash"):
        with pytest.raises(BetahatError):
            puppet(server.client, "m", fault=fault)
    with refused("UNKNOWN_COLUMN"):
        server.client.fit("m", "ols", LINE, "y ~ z")

    def holders():
        for pid in (server.process.pid, *(worker.pid for worker in server.workers())):
            yield Path(f"/proc/{pid}/maps").read_text()
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                with contextlib.suppress(FileNotFoundError):  # closed since it was listed
                    yield str(descriptor.readlink())

    wait_until(lambda: not any("betahat-rows" in text for text in holders()), 5)


def test_the_queue_memory_and_time_are_bounded(start, pool):
    server = start("--fit-workers", "1", "--fit-queue", "1", "--fit-memory", "8", BETAHAT_FIT_TIMEOUT="6")
    client, exhausted = server.client, {"code": "RESOURCE_EXHAUSTED"}
    client.fit("line", "ols", LINE, "y ~ x", promote=True)
    with refused("MEMORY_LIMIT", "--fit-memory", **exhausted):
        client.fit("m", "ols", {"x": np.zeros((20_000, 100)), "y": np.zeros(20_000)}, "y ~ x")
    with refused("MEMORY_LIMIT", "--fit-memory", **exhausted):
        client.fit("m", "ols", {"g": np.arange(20_000) % 500, "y": np.zeros(20_000)}, "y ~ factor(g)")
    if sys.platform == "linux":
        with refused("MEMORY_LIMIT", "8 MiB", **exhausted):
            puppet(client, "m", fault="hog")

    running = pool.submit(puppet, client, "m", request_id="running", seconds=600)
    wait_for_state(client, "running", "running")
    queued = pool.submit(puppet, client, "m", request_id="queued")
    wait_for_state(client, "queued", "queued")
    assert (server.metric("betahat_fits_running"), server.metric("betahat_fits_queued")) == (1, 1)
    with refused("QUEUE_FULL", **exhausted):
        puppet(client, "m")
    assert client.predict("line", {"x": [2]})["status"] == "ok"
    assert client.cancel("queued").state == "cancelled"
    assert queued.exception().code == "CANCELLED"
    with refused("TIME_LIMIT", "--fit-timeout", code="DEADLINE_EXCEEDED"):
        running.result()
    assert [model.name for model in client.models()] == ["line"]


def test_sigterm_lets_work_finish_and_takes_no_more(start, pool):
    server = start()
    server.client.fit("line", "ols", LINE, "y ~ x", promote=True)
    idle_stream = server.client.predict_stream("line", [LINE, LINE])
    next(idle_stream)
    fit = pool.submit(puppet, server.client, "m", request_id="slow", seconds=1.5)
    wait_for_state(server.client, "slow", "running")
    workers = server.workers()
    server.process.terminate()
    wait_until(lambda: server.events("draining"))
    with pytest.raises(OSError, match="503"):
        server.get("/readyz")
    # Envoy's port stays open, for health and metrics.
    reason = "SHUTTING_DOWN" if server.envoy else "UNAVAILABLE"
    with Client(server.address, retries=0) as late, refused(reason, code="UNAVAILABLE"):
        late.models()
    assert fit.result().ref == "m@1"
    assert server.process.wait(10) == 0
    assert not any(worker.is_running() for worker in workers)
    assert all(line.startswith("{") for line in server.log.splitlines())


def test_a_fit_that_outlasts_the_drain_is_told_so(start, pool):
    server = start("--drain-timeout", "0.2")
    with Client(server.address, retries=0) as client:
        fit = pool.submit(puppet, client, "m", request_id="slow", seconds=600)
        wait_for_state(client, "slow", "running")
        assert server.stop() == 0
        with refused("SHUTTING_DOWN", code="UNAVAILABLE"):
            fit.result()
