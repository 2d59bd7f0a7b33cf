"""The JSON API, as curl or R meets it."""

import gzip
import json
import re
import socket
import zlib

import jsonschema
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from betahat.api.http.routes import ROUTES
from betahat_wire.v1 import prediction_pb2, registry_pb2, training_pb2
from support import LINE, ROOT, Server, wait_until
from web import Web

PREDICT = "/v1/models/json/predict"
ROW = {"age": 50, "dose": 2.5, "site": "east"}
FIT = {"estimator": "ols", "formula": "y ~ x", "rows": LINE}


@pytest.fixture(scope="module")
def web(server, client, trial):
    client.fit("json", "glm", trial, "ill ~ age + dose + site", params={"family": "binomial"}, promote=True)
    return Web(server)


@pytest.fixture(scope="module")
def call(web):
    """Holds each body, sent and received, against the OpenAPI document."""
    document = web("GET", "/openapi.json")

    def check(value, described):
        jsonschema.Draft202012Validator(document | described["content"]["application/json"]["schema"]).validate(value)

    def call(verb, path, body=None):
        bare = path.partition("?")[0]
        (route,) = [one for one in document["paths"] if re.fullmatch(re.sub(r"{\w+}", "[^/]+", one), bare)]
        operation = document["paths"][route][verb.lower()]
        if body:
            check(body, operation["requestBody"])
        answer = web(verb, path, body)
        check(answer, operation["responses"]["200"])
        return answer

    return call


def test_every_form_of_table_gets_the_bits_that_grpc_gives(call, client):
    expected = client.predict("json", ROW, interval="confidence", level=0.9)
    wire = [{"name": name, "texts" if name == "site" else "numbers": [value]} for name, value in ROW.items()]
    for rows in ([ROW], ROW, {name: [value] for name, value in ROW.items()}, {"columns": wire}):
        answer = call("POST", PREDICT, {"rows": rows, "interval": "confidence", "level": 0.9})
        assert answer["predictions"] == [{name: values[0] for name, values in expected.items()}]
        assert (answer["ref"], answer["digest"]) == ("json@1", client.version("json").digest)
    answer = call("POST", f"{PREDICT}?interval=confidence&level=0.9&tables=columns", {"rows": [ROW]})
    assert answer["predictions"] == {name: list(values) for name, values in expected.items()}


def test_a_refused_row_is_null(call, web):
    rows = [ROW, ROW | {"age": None}, {"age": 50, "site": "east"}, ROW | {"age": "<5"}, ROW | {"dose": True}]
    good, *bad = call("POST", PREDICT, {"rows": rows, "on_invalid": "skip"})["predictions"]
    assert good == web("POST", PREDICT, {"rows": ROW})["predictions"][0]
    assert [(row["status"], row["mean"], row["label"]) for row in bad] == [("refused", None, None)] * 4
    assert web.send("POST", PREDICT, {"rows": rows}).refusal("row 2", "`age`") == (400, "MISSING_VALUE")


def test_a_models_life(call, client, name):
    rows = [{"x": x, "y": y} for x, y in zip(LINE["x"], LINE["y"], strict=True)]
    first = call("POST", f"/v1/models/{name}/fit", FIT | {"rows": rows, "promote": True, "seed": 2**64 - 1})
    same = client.fit(name, "ols", LINE, "y ~ x", seed=2**64 - 1)
    assert (first["version"]["digest"], first["version"]["details"]["seed"]) == (same.digest, str(2**64 - 1))
    assert (first["job"]["state"], first["job"]["stage"], first["job"]["error"]) == ("succeeded", "", None)
    assert first["report"]["stats"] == same.stats
    estimates = [row["estimate"] for row in first["report"]["tables"]["coefficients"]]
    assert estimates == list(same.tables["coefficients"]["estimate"])
    assert call("GET", f"/v1/versions/{name}")["report"] == first["report"]
    assert call("GET", f"/v1/jobs/{first['job']['id']}")["job"]["ref"] == f"{name}@1"

    assert call("POST", f"/v1/models/{name}@2/promote", {"reason": "naïve"})["change"]["previous_ref"] == f"{name}@1"
    assert call("POST", f"/v1/models/{name}/rollback")["change"]["ref"] == f"{name}@1"
    assert call("GET", f"/v1/models/{name}")["model"]["aliases"] == {"live": 1}
    page = call("GET", f"/v1/models/{name}/versions?page_size=1")
    rest = call("GET", f"/v1/models/{name}/versions?page_token={page['next_page_token']}")
    assert [version["ref"] for version in page["versions"] + rest["versions"]] == [f"{name}@1", f"{name}@2"]
    call("DELETE", f"/v1/versions/{name}@2")
    call("DELETE", f"/v1/models/{name}?force=true&reason=42")
    trail = call("GET", f"/v1/audit?model={name}")["entries"]
    assert [entry["reason"] for entry in trail if entry["reason"]] == ["naïve", "42", "42"]
    assert {entry["actor"].rpartition(":")[0] for entry in trail} == {"ipv4:127.0.0.1"}
    assert "ols" in [method["name"] for method in call("GET", "/v1/estimators")["estimators"]]


def test_path_and_evaluate_agree_with_grpc(call, client, name):
    random = np.random.default_rng(0)
    train, test = ({"x": random.normal(size=(n, 3)).tolist(), "y": random.normal(size=n).tolist()} for n in (30, 9))
    assert call("PUT", f"/v1/datasets/{name}", {"rows": train})["dataset"]["row_count"] == 30
    asked = {"estimator": "pcr", "formula": "y ~ x", "dataset": name, "test_rows": test}
    path = call("POST", "/v1/path?tables=columns", asked | {"validation": {"fold_count": 3}})["report"]["tables"]
    expected = client.path("pcr", train, "y ~ x", folds=3, test=test).tables["path"]
    assert [path["path"][loss] for loss in ("cv_loss", "test_loss")] == [
        list(expected[loss]) for loss in ("cv_loss", "test_loss")
    ]
    ref = call("POST", f"/v1/models/{name}/fit", FIT | {"rows": train})["version"]["ref"]
    judged = call("POST", f"/v1/models/{ref}/evaluate", {"rows": test})
    assert judged["report"]["stats"] == client.evaluate(ref, test).stats
    validated = call("POST", "/v1/validate", FIT | {"rows": train, "validate": {"resamples": 3}})
    assert validated["report"]["tables"]["validation"]
    call("DELETE", f"/v1/datasets/{name}")


def test_a_report_in_many_parts_is_joined(web, client, name):
    random = np.random.default_rng(0)
    version = client.fit(name, "ols", {"x": random.normal(size=(600, 530)), "y": random.normal(size=600)}, "y ~ x")
    rows = web("GET", f"/v1/versions/{version.ref}")["report"]["tables"]["covariance"]
    assert_array_equal([row["covariance"] for row in rows], version.tables["covariance"]["covariance"])


def test_long_record_numbers_stay_apart(web, name):
    ids = [2**53, 2**53 + 1] * 3
    asked = {"estimator": "ols", "formula": "y ~ factor(id)", "rows": {"id": ids, "y": [1, 11, 2, 12, 3, 13]}}
    web("POST", f"/v1/models/{name}/fit", asked | {"promote": True})
    means = [web("POST", f"/v1/models/{name}/predict", {"rows": {"id": one}})["predictions"][0]["mean"] for one in ids]
    assert means == pytest.approx([2, 12] * 3)


@pytest.mark.parametrize(
    ("body", "reason", "words"),
    [
        ('{"rows": {"age": 1, "\\u0061ge": 2}}', "INVALID_JSON", "duplicate"),
        ('{"rows": {"age": NaN}}', "INVALID_JSON", "column 18"),
        ('{"rows": "\\ud800"}', "INVALID_JSON", "line 1"),
        (b'{"rows": "\xff"}', "INVALID_JSON", "line 1"),
        pytest.param("[" * 1_000_000, "INVALID_JSON", "nested too deeply", id="deep"),
        pytest.param("[" + "[]," * 1_000_000, "LIMIT_EXCEEDED", "arrays and objects", id="hollow"),
        ([ROW], "INVALID_JSON", "`rows`"),
        ({"rows": ROW, "intervall": "confidence"}, "UNKNOWN_FIELD", "did you mean `interval`"),
        ({"rows": ROW, "interval": "credible"}, "INVALID_FIELD", "`confidence`, `prediction`"),
        ({"rows": ROW, "level": "high"}, "INVALID_FIELD", "must be a number"),
        ({"rows": ROW, "model": "other"}, "INVALID_FIELD", "twice"),
        ({"rows": ROW, "costs": [{"truth": "yes", "price": 1}]}, "UNKNOWN_FIELD", "`costs[0].price`"),
        ({"rows": [[50, 2]]}, "INVALID_TABLE", "array of objects"),
        ({"rows": [{}]}, "INVALID_TABLE", "no columns"),
        ({"rows": {"age": [1, 2], "dose": [1]}}, "INVALID_TABLE", "`dose` has 1 rows"),
        ({"rows": [{"age": {"years": 50}}]}, "INVALID_TABLE", "an object"),
        ({"rows": [{"nir": [1, 2]}, {"nir": [1]}]}, "INVALID_TABLE", "as long as"),
        ({"rows": [{"nir": [1, "2"]}]}, "INVALID_TABLE", "only numbers"),
        ({"rows": [{"nir": [1, 2**53 + 1]}]}, "INVALID_TABLE", "2^53"),
        pytest.param({"rows": [{"nir": [0] * 200_001}]}, "INVALID_TABLE", "200,001", id="wide"),
        ({"rows": [{f"x{row}": 1} for row in range(4000)]}, "LIMIT_EXCEEDED", "16,000,000"),
        ({"rows": {"nir": [[0] * 4000] + [None] * 3999}}, "LIMIT_EXCEEDED", "16,000,000"),
        ('{"rows": {"age": 1e999, "dose": 1, "site": "east"}}', "INFINITE_VALUE", "`age`"),
    ],
)
def test_bad_bodies(web, body, reason, words):
    assert web.send("POST", PREDICT, body).refusal(words) == (400, reason)


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"seed": 2**64}, "whole number"),
        ({"seed": float(2**53)}, "all its digits"),
        ({"seed": 1.5}, "whole number"),
        ({"seed": True}, "whole number"),
        ({"promote": "no"}, "a boolean"),
        ({"params": {"seed": [2**53 + 1]}}, "last digits"),
        ({"params": json.loads('{"a":' * 100 + "1" + "}" * 100)}, "too deeply"),
        ({"validation": {"fold_count": 3, "fold_column": "x"}}, "together"),
    ],
)
def test_a_field_never_becomes_another_value(web, fields, words):
    assert web.send("POST", "/v1/models/never/fit", FIT | fields).refusal(words) == (400, "INVALID_FIELD")


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from([*ROW, "", "columns", "name", "numbers", "packed_numbers", "cost"]), inner)
    ),
    max_leaves=8,
)


@given(st.sampled_from(list(prediction_pb2.PredictRequest.DESCRIPTOR.fields_by_name)), VALUES)
def test_any_json_is_answered_or_refused_plainly(web, field, value):
    assert web.send("POST", PREDICT, {"rows": ROW, field: value}).status in (200, 400)


def test_many_rows_get_the_bits_that_grpc_gives(web, client):
    random, count = np.random.default_rng(0), 6000
    columns = {"age": random.integers(30, 70, count), "dose": random.uniform(0, 4, count), "site": ["east"] * count}
    expected = {name: values.tolist() for name, values in client.predict("json", columns).items()}
    columns = {name: np.asarray(values).tolist() for name, values in columns.items()}
    for rows in (columns, [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]):
        answer = web("POST", PREDICT, {"rows": rows})
        assert list(answer) == list(prediction_pb2.PredictResponse.DESCRIPTOR.fields_by_name)
        assert {name: [row[name] for row in answer["predictions"]] for name in expected} == expected
        assert web("POST", PREDICT, {"rows": rows, "tables": "columns"})["predictions"] == expected
    datatypes = {"age": "INT64", "dose": "FP64", "site": "BYTES"}
    inputs = [{"name": name, "datatype": datatypes[name], "shape": [count], "data": columns[name]} for name in columns]
    outputs = web("POST", "/v2/models/json/infer", {"inputs": inputs})["outputs"]
    assert {output["name"]: output["data"] for output in outputs} == expected


def test_many_rows_fit_the_version_that_grpc_does(web, client, name):
    random = np.random.default_rng(0)
    x, y = random.normal(size=(5000, 3)), random.normal(size=5000)
    rows = [{"x": block, "y": value} for block, value in zip(x.tolist(), y.tolist(), strict=True)]
    fitted = web("POST", f"/v1/models/{name}/fit", FIT | {"rows": rows, "seed": 1})
    assert fitted["version"]["digest"] == client.fit(name, "ols", {"x": x, "y": y}, "y ~ x", seed=1).digest


def test_bodies_are_bounded_before_and_after_decompression(web):
    body, packer = json.dumps({"rows": ROW}).encode(), zlib.compressobj(1, wbits=31)
    for encoding, compress in (("gzip", gzip.compress), ("deflate", zlib.compress)):
        assert web("POST", PREDICT, compress(body), {"Content-Encoding": encoding}) == web("POST", PREDICT, body)
    bomb = packer.compress(bytes(20 << 20)) + packer.flush()
    for content, headers, expected in [
        (bomb, {"Content-Encoding": "gzip"}, (413, "BODY_TOO_LARGE")),
        (None, {"Content-Length": str(1 << 40)}, (413, "BODY_TOO_LARGE")),
        (iter([bytes(1 << 20)] * 17), {}, (413, "BODY_TOO_LARGE")),
        (gzip.compress(body)[:-4], {"Content-Encoding": "gzip"}, (400, "INVALID_MESSAGE")),
        (body, {"Content-Encoding": "gzip"}, (400, "INVALID_MESSAGE")),
        (body, {"Content-Encoding": "br"}, (415, "UNKNOWN_ENCODING")),
    ]:
        assert web.send("POST", PREDICT, content, headers).refusal() == expected


def test_headers_without_end_are_cut_off(web):
    host, port = web.address.split(":")
    with socket.create_connection((host, port), 60) as connection:
        connection.sendall(b"GET /healthz HTTP/1.1\r\nx: " + b"y" * 65_536)
        assert (b"431 Request Header Fields Too Large" if Server.envoy else b"over the limit") in connection.recv(1000)


def test_an_offer_to_upgrade_does_not_lose_the_body(web):
    offer = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
    body = json.dumps({"rows": ROW}).encode()
    with web.connect() as connection:
        for content in (body, iter([body[:9], body[9:]]), body):
            connection.request("POST", PREDICT, content, offer)
            assert json.load(connection.getresponse()) == web("POST", PREDICT, body)


def test_another_sites_page_is_kept_out(web, client, name):
    port = web.address.split(":")[1]
    for headers in (
        {"Origin": "https://elsewhere.example"},
        {"Origin": "null"},
        {"Origin": "http://127.0.0.1:1"},
        {"Host": f"rebound.example:{port}", "Origin": f"http://rebound.example:{port}"},
        {"Host": "127.0.0.1.rebound.example"},
    ):
        assert web.send("POST", f"/v1/models/{name}/fit", FIT, headers).refusal() == (403, "FOREIGN_SITE")
        assert web.send("GET", "/metrics", None, headers).status == 403
    assert name not in [model.name for model in client.models()]
    for host in (f"localhost:{port}", f"[::1]:{port}", web.address):
        web("GET", "/v1/models", None, {"Host": host, "Origin": f"http://{host}"})


def test_calls_are_logged_and_counted_as_over_grpc(web, server):
    watched = [{"method": "Predict", "code": "OK"}, {"method": "Predict", "code": "INVALID_ARGUMENT"}]
    before = [server.metric("betahat_calls_total", **labels) for labels in watched]
    web("POST", PREDICT, {"rows": ROW}, {"X-Request-Id": "bed-1"})
    answer = web.send("POST", PREDICT, {"rows": ROW | {"site": "Mr Hidden"}}, {"X-Request-Id": "bed-1"})
    assert answer.json["request_id"] == answer.headers["x-request-id"] == "bed-1"
    assert [server.metric("betahat_calls_total", **labels) - 1 for labels in watched] == before
    assert [call["reason"] for call in server.events("call") if call["request_id"] == "bed-1"] == ["UNSEEN_LEVEL"]
    assert web.send("GET", "/v1/models/made-up").refusal() == (404, "UNKNOWN_MODEL")
    assert web.send("GET", "/made-up").refusal("/openapi.json") == (404, "UNKNOWN_ROUTE")
    assert web.send("GET", PREDICT).headers["allow"] == "POST"
    assert "Mr Hidden" not in server.log
    assert "made-up" not in server.get("/metrics")


@pytest.mark.parametrize("request_id", ["", "kept-over-http"])
def test_hanging_up_stops_a_fit_unless_it_has_an_id(web, server, name, request_id):
    slow = FIT | {"estimator": "puppet", "params": {"seconds": 100}, "request_id": request_id}
    with web.connect() as connection:
        connection.request("POST", f"/v1/models/{name}/fit", json.dumps(slow), {"X-Request-Id": name})
        wait_until(lambda: server.metric("betahat_fits_running") + server.metric("betahat_fits_queued"))
    wait_until(lambda: [call for call in server.events("call") if call["request_id"] == name])
    if request_id:
        assert web("GET", f"/v1/jobs/{request_id}")["job"]["state"] in ("queued", "running")
        assert web("POST", f"/v1/jobs/{request_id}/cancel")["job"]["state"] == "cancelled"
    wait_until(lambda: [end for end in server.events("fit_ended") if end["request_id"] == name])
    assert [end["code"] for end in server.events("fit_ended") if end["request_id"] == name] == ["CANCELLED"]


def test_a_draining_server_finishes_its_calls_and_takes_no_more(start):
    server = start("--insecure")
    web = Web(server)
    web("GET", "/v1/models", None, {"Host": "behind-a-proxy.example"})
    assert web.send("GET", "/v1/models", None, {"Origin": "https://elsewhere.example"}).status == 403
    slow, begun = FIT | {"estimator": "puppet", "params": {"seconds": 0.5}}, ("running", "queued", "total")
    with web.connect() as fitting, web.connect() as holding_it_open:
        holding_it_open.request("POST", PREDICT, headers={"Content-Length": 1})
        fitting.request("POST", "/v1/models/m/fit", json.dumps(slow))
        wait_until(lambda: any(server.metric(f"betahat_fits_{state}") for state in begun))
        server.process.terminate()
        wait_until(lambda: server.events("draining"))
        for verb, path, *_ in [*ROUTES, ("POST", "/v2/models/m/infer"), ("GET", "/v2/models/m")]:
            assert web.send(verb, path).refusal() == (503, "SHUTTING_DOWN")
        probes = {"/healthz": 200, "/readyz": 503, "/v2/health/live": 200, "/v2/health/ready": 400}
        assert {path: web.send("GET", path).status for path in probes} == probes
        assert json.load(fitting.getresponse())["version"]["ref"] == "m@1"
    assert server.process.wait(30) == 0


def test_every_call_has_a_route_in_the_manual():
    files = (prediction_pb2, registry_pb2, training_pb2)
    services = [service for file in files for service in file.DESCRIPTOR.services_by_name.values()]
    calls = {method.name for service in services for method in service.methods} - {"PredictStream"}
    assert calls - {route.operation for route in ROUTES} == set()
    page = (ROOT / "docs/http.md").read_text()
    assert [route for route in ROUTES if f"`{route.verb} {route.path}`" not in page] == []
