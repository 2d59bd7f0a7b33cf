import socket

import numpy as np
import pytest

from support import LINE, refused, run, wait_until
from web import Web


def test_metrics_count_calls_rows_and_fits(server, name):
    client = server.client
    watched = [
        ("betahat_calls_total", {"method": "Predict", "code": "OK"}),
        ("betahat_call_seconds_count", {"method": "Predict", "code": "NOT_FOUND"}),
        ("betahat_calls_total", {"method": "Fit", "code": "OK"}),
        ("betahat_fits_total", {"estimator": "ols", "code": "OK"}),
        ("betahat_fits_total", {"estimator": "ols", "code": "INVALID_ARGUMENT"}),
    ]
    before = [server.metric(metric, **labels) for metric, labels in watched]
    client.fit(name, "ols", LINE, "y ~ x", promote=True)
    client.predict(name, {"x": [1, 2, 3, 9, 9, None]}, on_invalid="skip")
    with refused("UNKNOWN_MODEL", code="NOT_FOUND"):
        client.predict("made-up-name", LINE)
    with refused("UNKNOWN_COLUMN"):
        client.fit(name, "ols", LINE, "y ~ z")
    assert [server.metric(metric, **labels) - 1 for metric, labels in watched] == before
    rows = {"ok": 3, "extrapolated": 2, "refused": 1}
    assert {
        one: server.metric("betahat_predicted_rows_total", model=name, version="1", status=one) for one in rows
    } == rows
    assert "made-up-name" not in server.get("/metrics")
    client.delete_model(name, force=True)
    assert name not in server.get("/metrics")


def test_the_log_has_request_ids_and_no_values(server, name):
    version = server.client.fit(name, "ols", LINE | {"g": list("ababa")}, "y ~ x + g")
    with refused("UNSEEN_LEVEL", "Ms Private") as caught:
        server.client.predict(version.ref, {"x": [31415.9], "g": ["Ms Private"]})
    with refused("NUMBERS_AS_TEXT", "<27182"):
        server.client.fit(name, "ols", LINE | {"x": [1, 2, 3, 4, "<27182"]}, "y ~ x")
    assert not any(value in server.log for value in ("Ms Private", "31415.9", "<27182"))
    (call,) = [call for call in server.events("call") if call["request_id"] == caught.value.request_id]
    assert (call["method"], call["code"], call["reason"]) == ("Predict", "INVALID_ARGUMENT", "UNSEEN_LEVEL")
    (ended,) = [event for event in server.events("fit_ended") if event["ref"] == version.ref]
    assert ended["request_id"] == server.client.audit(name)[0].request_id


@pytest.mark.parametrize(
    ("form", "is_valid"),
    [
        ("00-{}-{}-01", True),
        ("07-{}-{}-00-more", True),
        ("00-{}-{}-01-more", False),
        ("ff-{}-{}-01", False),
        ("00-{}-0000000000000000-01", False),
        ("00-{}-{}-private", False),
    ],
)
def test_a_valid_trace_context_reaches_the_log(server, channel, name, form, is_valid):
    ids = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
    headers = {"traceparent": form.format(*ids), "x-request-id": name}
    channel.unary_unary("/betahat.v1.PredictionService/Predict").future(b"", metadata=[*headers.items()]).exception()
    fit = {"estimator": "ols", "formula": "y ~ x", "rows": LINE}
    Web(server).send("POST", f"/v1/models/{name}/fit", fit, headers)
    events = [one for one in server.events("call") + server.events("fit_ended") if one["request_id"] == name]
    assert [(one.get("trace_id"), one.get("span_id")) for one in events] == [ids if is_valid else (None, None)] * 3


def test_live_versions_are_loaded_before_anyone_asks(start):
    server = start()
    for number in range(3):
        server.client.fit("m", "ols", LINE, "y ~ x", promote=number == 1)
    server.stop()
    server = start()
    wait_until(lambda: server.metric("betahat_cache_entries", cache="model") == 1)
    assert (server.client.predict("m", LINE).ref, server.metric("betahat_cache_misses_total")) == ("m@2", 1)


def test_the_model_cache_is_bounded_in_bytes(start):
    server, random = start("--model-cache", "1"), np.random.default_rng(0)
    x = random.normal(size=(200, 100))
    refs = [server.client.fit("m", "ols", {"x": x, "y": random.normal(size=200)}, "y ~ x").ref for _ in range(6)]
    first, second = ([server.client.predict(ref, {"x": x[:1]})["mean"][0] for ref in refs] for _ in range(2))
    assert first == second
    assert 0 < server.metric("betahat_cache_bytes", cache="model") <= 1 << 20
    assert server.metric("betahat_cache_evictions_total", cache="model") > 0


@pytest.mark.parametrize("flag", ["--port", "--http-port"])
def test_a_second_server_on_a_taken_port_fails_and_says_so(server, tmp_path, flag):
    taken = (server.address if flag == "--port" else server.http).rpartition(":")[2]
    ports = {"--port": 0, "--http-port": 0, flag: taken}
    result = run("serve", "--store", tmp_path / "store", *(word for pair in ports.items() for word in pair))
    assert result.returncode == 1
    assert f"cannot listen on 127.0.0.1:{taken}" in result.stderr
    assert flag in result.stderr
    assert not (tmp_path / "store").exists()


def test_the_grpc_port_cannot_be_shared(server):
    with socket.socket() as rival:
        rival.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEPORT, 1)
        with pytest.raises(OSError, match="in use"):
            rival.bind(("127.0.0.1", int(server.address.rpartition(":")[2])))


def test_a_second_server_on_a_store_fails_and_says_so(server):
    result = run("serve", "--store", server.store, "--port", 0, "--http-port", 0)
    assert result.returncode == 1
    assert "another server is using the store" in result.stderr


def test_an_open_address_needs_insecure(tmp_path):
    result = run("serve", "--store", tmp_path, BETAHAT_HOST="0.0.0.0")
    assert result.returncode == 1
    assert "--insecure" in result.stderr


def test_a_store_that_cannot_be_used_is_named(tmp_path):
    (tmp_path / "file").write_text("not a directory")
    (tmp_path / "registry.sqlite").write_text("not a database" * 100)
    for store, words in ((tmp_path / "file", "file"), (tmp_path, "damaged")):
        result = run("serve", "--store", store, "--port", 0, "--http-port", 0)
        assert result.stderr.startswith("error: ")
        assert words in result.stderr
    assert "no store" in run("verify", "--store", tmp_path / "nowhere").stderr
