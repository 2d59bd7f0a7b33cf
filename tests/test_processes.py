"""`--processes`, and overload."""

import contextlib
import socket
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import grpc
import numpy as np
import psutil
import pytest
from grpc_health.v1 import health_pb2, health_pb2_grpc

from betahat_client import BetahatError, Client
from betahat_wire.table import write_packed
from betahat_wire.v1 import prediction_pb2
from support import LINE, Server, refused, run, wait_until
from web import Web


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("team"), "--processes", "2", "--fit-workers", "1")
    yield server
    processes = psutil.Process(server.process.pid).children(recursive=True)
    assert (server.stop(), server.events("internal_error")) == (0, [])
    assert not any(process.is_running() for process in processes)


def process_of(server, client):
    """The kernel gives each connection to one process, which a failed call's log line names."""
    with refused("INVALID_NAME") as caught:
        client.predict("?", LINE)
    return next(call["process"] for call in server.events("call") if call["request_id"] == caught.value.request_id)


@pytest.fixture
def clients(team):
    """One on the keeper, and one on the other process."""
    found = {}
    with contextlib.ExitStack() as stack:
        for _ in range(100):
            client = stack.enter_context(Client(team.address, retries=0))
            found[process_of(team, client)] = client
            if len(found) == 2:
                break
        yield found[0], found[1]


def keeper_and_other(server):
    return sorted(server.workers(), key=lambda process: -len(process.children()))


def test_a_change_is_seen_in_every_process_once_it_returns(clients, name):
    for number in range(1, 21):
        clients[number % 2].fit(name, "ols", LINE, "y ~ x", promote=number % 3 > 0)
        if not number % 3:
            clients[number % 2].promote(f"{name}@{number}")
        assert [client.predict(name, LINE).ref for client in clients] == [f"{name}@{number}"] * 2
    clients[1].rollback(name)
    clients[1].delete_version(f"{name}@20")
    for client in clients:
        assert client.predict(name, LINE).ref == f"{name}@19"
        with refused("UNKNOWN_VERSION", code="NOT_FOUND"):
            client.predict(f"{name}@20", LINE)
    assert all("127.0.0.1" in entry.actor and entry.request_id for entry in clients[1].audit(name))


def test_jobs_are_found_joined_and_cancelled_from_any_process(team, clients, name):
    assert [len(process.children()) for process in keeper_and_other(team)] == [1, 0]
    with ThreadPoolExecutor(2) as pool:
        options, seen = {"params": {"seconds": 600}, "request_id": name}, [[], []]
        twins = [
            pool.submit(client.fit, name, "puppet", LINE, "y ~ x", on_progress=states.append, **options)
            for client, states in zip(clients, seen, strict=True)
        ]
        wait_until(lambda: all(seen))
        assert [[job.id for job in client.jobs()] for client in clients] == [[name]] * 2
        assert clients[1].cancel(name).state == "cancelled"
        assert [twin.exception().reason for twin in twins] == ["JOB_CANCELLED"] * 2


def test_a_relayed_call_streams_both_ways_and_stops_with_its_caller(clients, name):
    x = np.random.default_rng(0).normal(size=(40_000, 30))
    rows = {"x": x, "y": x[:, 0] + x[:, 1] ** 2}
    assert len({client.fit(name, "ols", rows, "y ~ x").digest for client in clients}) == 1
    with refused("UNKNOWN_COLUMN", "`z`"):
        clients[1].fit(name, "ols", LINE, "y ~ z")

    def leave(job):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        clients[1].validate("puppet", LINE, "y ~ x", params={"seconds": 600}, folds=2, on_progress=leave)
    wait_until(lambda: not clients[0].jobs())


def test_metrics_drift_and_the_console_cover_every_process(team, clients, name):
    x = np.random.default_rng(0).normal(size=400)
    clients[0].fit(name, "ols", {"x": x, "y": x + np.sin(9 * x)}, "y ~ x", promote=True)
    # Neither process alone sees enough rows for drift.
    for client in clients:
        client.predict(name, {"x": np.linspace(1, 2, 30)})
    wait_until(lambda: team.metric("betahat_drift", model=name, input="x") > 1)
    for _ in range(6):
        assert team.metric("betahat_predicted_rows_total", model=name) == 60
        assert Web(team).send("GET", f"/?find={name}").content.count(b">60<") == 1
    series = [line.rpartition(" ")[0] for line in team.get("/metrics").splitlines() if not line.startswith("#")]
    assert len(series) == len(set(series))
    assert team.metric("betahat_plugins", state="loaded") == len(team.events("ready")[0]["plugins"])
    clients[1].delete_model(name, force=True)
    assert name not in team.get("/metrics")


def test_another_server_cannot_join_the_port(team, tmp_path):
    port = team.address.rpartition(":")[2]
    result = run("serve", "--store", tmp_path, "--port", port, "--http-port", 0, "--processes", 2)
    assert "cannot listen" in result.stderr


def test_a_killed_process_is_replaced_and_its_counts_stay(team, clients, name):
    clients[0].fit(name, "ols", LINE, "y ~ x", promote=True)
    for client in clients:
        client.predict(name, LINE)
    assert team.metric("betahat_predicted_rows_total", model=name) == 10
    supervisor = psutil.Process(team.process.pid)
    # Suspending the supervisor holds the gap open.
    supervisor.suspend()
    try:
        (keeper := keeper_and_other(team)[0]).kill()
        wait_until(lambda: keeper.num_threads() == 1)  # by then its sockets are closed
        wait_until(lambda: team.metric("betahat_processes") == 1)
        with grpc.insecure_channel(team.address) as channel:

            def health(service):
                return health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status

            wait_until(lambda: health("betahat.v1.RegistryService") == health_pb2.HealthCheckResponse.NOT_SERVING)
            assert health("") == health("betahat.v1.PredictionService") == health_pb2.HealthCheckResponse.SERVING
            assert clients[1].predict(name, LINE).ref == f"{name}@1"
            with refused("PROCESS_UNAVAILABLE", code="UNAVAILABLE"):
                clients[1].models()
            assert team.metric("betahat_predicted_rows_total", model=name) == 15
            supervisor.resume()
            wait_until(lambda: health("betahat.v1.RegistryService") == health_pb2.HealthCheckResponse.SERVING)
    finally:
        supervisor.resume()
    assert clients[1].fit(name, "ols", LINE, "y ~ x", promote=True).ref == clients[1].predict(name, LINE).ref
    assert team.metric("betahat_predicted_rows_total", model=name) == 20
    assert (team.metric("betahat_processes"), team.metric("betahat_process_restarts_total")) == (2, 1)
    assert [event["process"] for event in team.events("process_died")] == [0]


def test_a_store_in_use_stops_every_process(team):
    if isinstance(team.store, str):
        pytest.skip("PostgreSQL is shared")
    result = run("serve", "--store", team.store, "--port", 0, "--http-port", 0, "--processes", 2)
    assert (result.returncode, result.stderr.count("\n"), "STORE_IN_USE" in result.stderr) == (1, 1, True)


def test_overload_is_shed_while_health_and_rollbacks_get_through(server, name):
    host, port = server.http.removeprefix("http://").split(":")
    for _ in range(2):
        server.client.fit(name, "ols", LINE, "y ~ x", promote=True)

    def is_shed():
        try:
            server.client.predict(name, LINE)
        except BetahatError as error:
            return (error.code, error.reason) == ("RESOURCE_EXHAUSTED", "OVERLOADED")

    def hold(size):
        """A call whose body never comes. It counts once, and once more for each 256 KiB."""
        held = stack.enter_context(socket.create_connection((host, port)))
        held.sendall(b"POST /v1/path HTTP/1.1\r\nhost: localhost\r\ncontent-length: %d\r\n\r\n" % size)

    with contextlib.ExitStack() as stack:
        for _ in range(16):
            hold(63 << 18)
        wait_until(is_shed)
        assert Web(server).send("GET", "/v1/models").refusal("--max-calls") == (429, "OVERLOADED")
        assert (server.get("/readyz"), server.client.rollback(name).ref) == ("ready\n", f"{name}@1")
    wait_until(lambda: not is_shed())


def test_a_burst_of_large_predictions_within_the_limit_is_answered(client, channel, name):
    x = np.random.default_rng(0).normal(size=(3000, 20))
    client.fit(name, "ols", {"x": x[:200], "y": x[:200, 0] ** 2}, "y ~ x", promote=True)
    request = prediction_pb2.PredictRequest(model=name, interval="INTERVAL_CONFIDENCE")
    write_packed(request.rows, {"x": x})
    predict, content = channel.unary_unary("/betahat.v1.PredictionService/Predict"), request.SerializeToString()
    calls = [predict.future(content) for _ in range(200)]
    assert {call.result() for call in calls} == {predict(content)}


def test_calls_whose_messages_are_slow_to_come_are_shed_while_small_ones_get_through(start):
    server = start("--max-calls", "100")
    server.client.fit("line", "ols", LINE, "y ~ x", promote=True)
    request, arrived = prediction_pb2.PredictRequest(model="line"), threading.Event()
    write_packed(request.rows, {"x": np.ones(1)})

    def late():
        arrived.wait()
        yield request.SerializeToString()

    with grpc.insecure_channel(server.grpc_port_address) as channel:
        calls = [channel.stream_unary("/betahat.v1.PredictionService/Predict").future(late()) for _ in range(40)]
        try:
            wait_until(lambda: sum(call.done() for call in calls) >= 15)
            assert server.client.predict("line", LINE).ref == "line@1"
        finally:
            arrived.set()
        assert Counter(call.code().name for call in calls) == {"OK": 25, "RESOURCE_EXHAUSTED": 15}
    assert server.metric("betahat_calls_total", method="Predict", code="RESOURCE_EXHAUSTED") == 15
