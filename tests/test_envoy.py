"""What is particular to `--http-server envoy`. With `pytest --envoy`, the other tests also run on its port."""

import contextlib
import queue
import socket
import struct

import grpc
import numpy as np
import psutil
import pytest

from betahat.api.wire import field
from betahat_wire.table import write_packed
from betahat_wire.v1 import prediction_pb2
from support import LINE, Server, wait_until
from web import Web

pytestmark = pytest.mark.usefixtures("envoy")
PREDICT = "/betahat.v1.PredictionService/Predict"
GRPC = {"content-type": "application/grpc", "te": "trailers"}


def request(model, rows):
    message = prediction_pb2.PredictRequest(model=model, interval="INTERVAL_PREDICTION")
    write_packed(message.rows, {"x": rows})
    return message.SerializeToString()


def test_it_listens_on_the_two_ports_and_nowhere_else(server):
    (envoy,) = psutil.Process(server.process.pid).children()
    listening = {one.laddr for one in envoy.net_connections("inet") if one.status in ("LISTEN", "NONE")}
    assert {port for _, port in listening} == {
        int(a.rpartition(":")[2]) for a in (server.address, server.grpc_port_address)
    }
    assert {host.removeprefix("::ffff:") for host, _ in listening} == {"127.0.0.1"}
    assert [
        one.laddr for one in envoy.net_connections("unix") if one.laddr and not one.laddr.endswith("/0.socket")
    ] == []
    for path in ("/quitquitquit", "/config_dump"):
        assert Web(server).send("POST", path).refusal() == (404, "UNKNOWN_ROUTE")


@pytest.mark.parametrize("compression", [None, grpc.Compression.Gzip, grpc.Compression.Deflate])
def test_both_ports_give_the_same_bytes_and_the_same_errors(server, channel, name, compression):
    server.client.fit(name, "ols", LINE, "y ~ x", promote=True)
    random = np.random.default_rng(0)
    requests = [request(name, random.normal(3, 2, rows)) for rows in [1] * 100 + [2, 100, 50_000]]
    requests += [
        request(name, np.array([np.nan])),
        request("naïve %41", np.ones(1)),
        request("absent", np.ones(1)),
        b"\xff",
    ]

    def outcomes(channel):
        send, metadata = channel.unary_unary(PREDICT).future, [("x-request-id", "same")]
        calls = [send(one, metadata=metadata, compression=compression) for one in requests]
        return [
            (c.code(), c.details(), dict(c.trailing_metadata()) | {"date": ""}) if c.exception() else c.result()
            for c in calls
        ]

    with grpc.insecure_channel(server.grpc_port_address) as other:
        assert outcomes(channel) == (expected := outcomes(other))
    assert [type(one) for one in expected] == [bytes] * 103 + [tuple] * 4


@pytest.mark.parametrize(
    ("body", "status", "reason"),
    [
        (b"", "3", "INVALID_MESSAGE"),
        (b"\0\0", "3", "INVALID_MESSAGE"),
        (struct.pack(">?I", False, 10) + b"short", "3", "INVALID_MESSAGE"),
        (struct.pack(">?I", True, 1) + b"x", "3", "INVALID_MESSAGE"),
        (struct.pack(">?I", False, 17 << 20), "8", "BODY_TOO_LARGE"),
    ],
)
def test_a_broken_frame_is_refused(server, body, status, reason):
    headers = Web(server).send("POST", PREDICT, body, GRPC).headers
    assert (headers["grpc-status"], headers["betahat-reason"]) == (status, reason)


def test_half_sent_messages_are_shed_while_small_ones_get_through(start):
    server = start("--max-calls", "100")
    server.client.fit("line", "ols", LINE, "y ~ x", promote=True)
    head = f"POST {PREDICT} HTTP/1.1\r\nhost: localhost\r\nte: trailers\r\ncontent-length: 1005\r\n\r\n".encode()
    with contextlib.ExitStack() as stack:
        for _ in range(40):
            held = stack.enter_context(socket.create_connection(server.address.split(":")))
            held.sendall(head + struct.pack(">?I", False, 1000))
        wait_until(lambda: server.metric("betahat_calls_total", method="Predict", code="RESOURCE_EXHAUSTED") == 15, 10)
        assert server.client.predict("line", LINE).ref == "line@1"


def test_a_client_that_cancels_many_streams_keeps_its_connection(server, name):
    server.client.fit(name, "ols", LINE, "y ~ x", promote=True)
    message, states = field(1, request(name, np.ones(1))), []
    with grpc.insecure_channel(server.address) as channel:
        grpc.channel_ready_future(channel).result()
        channel.subscribe(states.append)
        for _ in range(1500):
            (messages := queue.SimpleQueue()).put(message)
            call = channel.stream_stream(f"{PREDICT}Stream")(iter(messages.get, None))
            next(call)
            call.cancel()
            messages.put(None)
        assert states == [grpc.ChannelConnectivity.READY]


def test_a_status_message_escapes_only_what_it_must(server):
    content = request("é%, a/b", np.ones(1))
    headers = Web(server).send("POST", PREDICT, struct.pack(">?I", False, len(content)) + content, GRPC).headers
    assert headers["grpc-message"].startswith("`%C3%A9%25, a/b` is not a ref: write")


def test_only_grpc_clients_reach_grpc(server, channel):
    assert channel.unary_unary("/no.Such/Method").future(b"").code() == grpc.StatusCode.UNIMPLEMENTED
    as_a_page = {"content-type": "application/grpc", "host": "elsewhere.example"}
    assert Web(server).send("POST", PREDICT, bytes(5), as_a_page).refusal() == (403, "FOREIGN_SITE")


def test_a_caller_cannot_choose_its_address(server, name):
    body = {"estimator": "ols", "formula": "y ~ x", "rows": LINE}
    Web(server)("POST", f"/v1/models/{name}/fit", body, {"x-forwarded-for": "192.0.2.1"})
    assert [entry.actor.rpartition(":")[0] for entry in server.client.audit(name)] == ["ipv4:127.0.0.1"]


def test_the_working_directory_holds_the_store_but_no_code(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for module in ("betahat", "numpy", "uvloop", "matplotlib"):
        (tmp_path / f"{module}.py").write_text("raise SystemExit")
    server = Server(tmp_path, store="here")
    try:
        server.client.fit("line", "ols", LINE, "y ~ x")
        assert "line" in server.get("/")
        assert not any(worker.environ().get("LD_PRELOAD") for worker in server.workers())
    finally:
        assert server.stop() == 0
    assert (tmp_path / "here").is_dir()


def test_a_drain_asks_callers_to_reconnect(start):
    server = start()
    with socket.create_connection(server.address.split(":")) as held, Web(server).connect() as probe:
        held.sendall(b"POST /v1/path HTTP/1.1\r\nhost: localhost\r\ncontent-length: 1\r\n\r\n")

        def is_asked():
            probe.request("GET", "/healthz")
            with probe.getresponse() as response:
                response.read()
                return response.will_close

        assert not is_asked()
        server.process.terminate()
        wait_until(is_asked, 10)
    assert server.process.wait(30) == 0
