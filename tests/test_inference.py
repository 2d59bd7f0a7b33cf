"""The Open Inference Protocol, byte by byte. tests_interop has the stock clients."""

import json
import struct

import grpc
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from betahat.api.inference.tensors import to_raw
from betahat_wire.inference import inference_pb2 as pb
from support import LINE, Server
from web import Web

SERVICE = "/inference.GRPCInferenceService"
INFER = "/v2/models/tensors/infer"
ROW = {"age": [50.0], "dose": [2.5], "site": ["east"]}
DATATYPES = {"f": "FP", "i": "INT", "u": "UINT"}


@pytest.fixture(scope="module")
def infer(channel, client, trial):
    client.fit("tensors", "glm", trial, "ill ~ age + dose + site", params={"family": "binomial"}, promote=True)
    return channel.unary_unary(
        f"{SERVICE}/ModelInfer",
        lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
        pb.ModelInferResponse.FromString,
    )


@pytest.fixture(scope="module")
def web(server, infer):
    return Web(server)


def tensor(name, values):
    """Its description, and its raw bytes."""
    array = np.asarray(values)
    if array.dtype.kind == "U":
        datatype, raw = "BYTES", b"".join(struct.pack("<I", len(one.encode())) + one.encode() for one in array)
    else:
        datatype = "BOOL" if array.dtype == bool else f"{DATATYPES[array.dtype.kind]}{8 * array.itemsize}"
        raw = array.tobytes()
    return {"name": name, "datatype": datatype, "shape": list(array.shape)}, raw


def request(columns=ROW, raw=True, model_name="tensors", parameters=(), **fields):
    message = pb.ModelInferRequest(model_name=model_name, **fields)
    for key, value in dict(parameters).items():
        setattr(message.parameters[key], "string_param" if isinstance(value, str) else "double_param", value)
    for name, values in columns.items():
        described, content = tensor(name, values)
        contents = message.inputs.add(**described).contents
        if raw:
            message.raw_input_contents.append(content)
        elif described["datatype"] == "BYTES":
            contents.bytes_contents.extend(value.encode() for value in values)
        else:
            getattr(contents, f"{described['datatype'].lower()}_contents").extend(np.ravel(values).tolist())
    return message


def from_raw(datatype, content):
    if datatype == "FP64":
        return np.frombuffer(content).tolist()
    texts = []
    while content:
        end = 4 + int.from_bytes(content[:4], "little")
        texts.append(content[4:end].decode())
        content = content[end:]
    return texts


def outputs(response):
    if response.raw_output_contents:
        pairs = zip(response.outputs, response.raw_output_contents, strict=True)
        return {output.name: from_raw(output.datatype, content) for output, content in pairs}
    return {
        output.name: output.contents.fp64_contents[:] or [one.decode() for one in output.contents.bytes_contents]
        for output in response.outputs
    }


def rest_body(columns=ROW):
    return {
        "inputs": [tensor(name, values)[0] | {"data": np.asarray(values).tolist()} for name, values in columns.items()]
    }


def assert_same(found, expected, rows=slice(None)):
    assert list(found) == list(expected)
    for name, values in found.items():
        wanted = [value or "" for value in expected[name]] if expected[name].dtype == object else expected[name]
        assert_array_equal([np.nan if value is None else value for value in values], wanted[rows], name)


def failure(call, message):
    error = call.future(message).exception()
    return dict(error.trailing_metadata())["betahat-reason"], error.details()


def some_rows(count):
    random = np.random.default_rng(0)
    return {
        "age": np.where(random.random(count) < 0.1, np.nan, random.normal(55, 20, count)),
        "dose": random.choice([0.0, 1.0, 2.5], count),
        "site": random.choice(["east", "west", "roof"], count, p=[0.5, 0.4, 0.1]),
    }


def test_every_form_gets_the_bits_of_our_own_api(infer, web, client):
    rows, options = some_rows(2000), {"interval": "confidence", "level": 0.8, "on_invalid": "skip"}
    expected = client.predict("tensors", rows, **options)
    assert {"ok", "extrapolated", "refused"} == set(expected["status"])
    for raw in (True, False):
        response = infer(request(rows, raw, parameters=options, model_version="live", id="ü" * 200))
        assert_same(outputs(response), expected)
        assert (response.model_version, response.id, bool(response.raw_output_contents)) == ("1", "ü" * 200, raw)
        assert response.parameters["digest"].string_param == expected.digest

    body = json.dumps(rest_body(rows) | {"parameters": options, "id": "7"}).replace("NaN", "null")
    answer = web("POST", "/v2/models/tensors/versions/1/infer", body)
    assert_same({output["name"]: output["data"] for output in answer["outputs"]}, expected)
    assert (answer["model_version"], answer["id"]) == ("1", "7")

    tensors = [tensor(name, values) for name, values in rows.items()]
    inputs = [described | {"parameters": {"binary_data_size": len(raw)}} for described, raw in tensors]
    head = json.dumps({"inputs": inputs, "parameters": options | {"binary_data_output": True}}).encode()
    content = b"".join([head, *(raw for _, raw in tensors)])
    answer = web.send("POST", INFER, content, {"Inference-Header-Content-Length": len(head)})
    start, found = int(answer.headers["Inference-Header-Content-Length"]), {}
    for output in json.loads(answer.content[:start])["outputs"]:
        end = start + output["parameters"]["binary_data_size"]
        found[output["name"]], start = from_raw(output["datatype"], answer.content[start:end]), end
    assert_same(found, expected)


@pytest.mark.parametrize(("raw", "dtype"), [(True, "f8"), (False, "f8"), (True, "f4"), (False, "f4")])
def test_repeated_and_crowded_one_row_calls_get_their_own_answers(infer, client, raw, dtype):
    rows = {name: values if name == "site" else values.astype(dtype) for name, values in some_rows(32).items()}
    options, names = {"interval": "confidence", "on_invalid": "skip"}, ["upper", "status", "mean"]
    expected = client.predict("tensors", rows, **options)
    calls = []
    for number in range(128):
        row, chosen = slice(number % 32, number % 32 + 1), names if number % 3 else []
        one = {name: values[row] for name, values in rows.items()}
        message = request(one, raw, parameters=options, id=f"call {number}", outputs=[{"name": n} for n in chosen])
        calls.append((row, chosen or expected, infer.future(message)))
    for number, (row, chosen, call) in enumerate(calls):
        assert_same(outputs(call.result()), {name: expected[name] for name in chosen}, row)
        assert call.result().id == f"call {number}"


def test_blocks_integers_and_booleans(infer, web, client, name):
    random = np.random.default_rng(0)
    ids = np.array([2**63 + 1, 2**63 + 2] * 10, np.uint64)
    rows = {"x": random.integers(9, size=(20, 3)), "smoker": np.arange(20) % 3 == 0, "id": ids}
    client.fit(name, "ols", rows | {"y": random.normal(size=20)}, "y ~ x + smoker + factor(id)", promote=True)
    expected = client.predict(name, rows)
    for dtype in ("i1", "u2", "i4", "i8", "f2", "f4"):
        assert_same(outputs(infer(request(rows | {"x": rows["x"].astype(dtype)}, model_name=name))), expected)
    assert_same(outputs(infer(request(rows, raw=False, model_name=name))), expected)
    answer = web("POST", f"/v2/models/{name}/infer", rest_body(rows))
    assert_same({output["name"]: output["data"] for output in answer["outputs"]}, expected)
    described = web("GET", f"/v2/models/{name}")
    assert [list(one.values()) for one in described["inputs"]] == [
        ["x", "FP64", [-1, 3]],
        ["smoker", "BYTES", [-1]],
        ["id", "BYTES", [-1]],
    ]
    assert [one["name"] for one in described["outputs"]] == list(expected)
    assert "2^53" in failure(infer, request(rows | {"x": rows["x"] - 2**60}, model_name=name))[1]


@pytest.mark.parametrize(
    ("datatype", "shape", "data", "words"),
    [
        ("FP64", [1], bytes(7), "7 bytes"),
        ("FP32", [1], bytes(8), "need 4"),
        ("FP64", [1, 199_000], bytes(8), "1,592,000"),
        ("FP64", [1, 2**62], bytes(8), "over the limit"),
        ("FP64", [2**62], bytes(8), "over the limit"),
        ("FP64", [2], bytes(16), "has 2 rows"),
        ("FP64", [-1], bytes(8), "shape"),
        ("FP64", [], bytes(8), "shape"),
        ("FP64", [1, 0], b"", "shape"),
        ("FP64", [1, 1, 1], bytes(8), "shape"),
        ("BF16", [1], bytes(2), "none of"),
        ("BOOL", [1], b"\2", "not BOOL"),
        ("BYTES", [1], b"\xff\xff\xff\xffab", "4-byte length"),
        ("BYTES", [1], bytes(8), "4-byte length"),
        ("BYTES", [1], b"\1\0\0\0\xff", "UTF-8"),
        ("BYTES", [1, 2], bytes(8), "one element a row"),
        ("FP64", [1], {"fp32_contents": [1]}, "`fp64_contents`"),
        ("FP64", [1], {"fp64_contents": [1, 2]}, "2 elements"),
        ("FP64", [1], {}, "0 elements"),
        ("INT8", [1], {"int_contents": [300]}, "not INT8"),
        ("FP64", [1], ["1"], "not FP64"),
        ("FP64", [1], [True], "not FP64"),
        ("INT64", [1], [1.5], "not INT64"),
        ("UINT64", [1], [2**64], "not UINT64"),
        ("BYTES", [1], [1], "not BYTES"),
        ("FP64", [1, 2], [[1], [2]], "a row that is not 2"),
        ("FP64", [1], [[[1]]], "not FP64"),
    ],
)
def test_malformed_tensors(infer, web, datatype, shape, data, words):
    described = {"name": "x", "datatype": datatype, "shape": shape}
    if isinstance(data, list):
        answer = web.send("POST", INFER, {"inputs": [*rest_body()["inputs"], described | {"data": data}]})
        assert answer.refusal(words) == (400, "INVALID_TENSOR")
        return
    message = request(raw=isinstance(data, bytes))
    message.inputs.add(**described, contents=None if isinstance(data, bytes) else data)
    message.raw_input_contents.extend([data] if isinstance(data, bytes) else [])
    reason, details = failure(infer, message)
    assert reason in ("INVALID_TENSOR", "LIMIT_EXCEEDED")
    assert words in details


def test_malformed_requests(infer, web):
    short, twice, encoded = request(), request(), request()
    del short.raw_input_contents[-1]
    twice.MergeFrom(request({"age": [60.0]}))
    encoded.inputs[2].parameters["content_type"].string_param = "base64"
    for message, reason in [
        (short, "INVALID_TENSOR"),
        (encoded, "INVALID_TENSOR"),
        (request({}), "INVALID_TENSOR"),
        (twice, "DUPLICATE_COLUMN"),
        (request(ROW | {"site": [""]}), "MISSING_VALUE"),
        (request(outputs=[{"name": "upper"}]), "UNKNOWN_OUTPUT"),
        (request(parameters={"intervall": "confidence"}), "UNKNOWN_FIELD"),
        (request(parameters={"expected_digest": "1234"}), "DIGEST_MISMATCH"),
        (request(model_version="9"), "UNKNOWN_VERSION"),
        (b"\x0a\x01m\x1a\x09cut", "INVALID_MESSAGE"),
    ]:
        assert failure(infer, message)[0] == reason
    head = json.dumps({"inputs": [tensor("age", [1.0])[0] | {"parameters": {"binary_data_size": 8}}]}).encode()
    for content, length, words in [
        (head + bytes(7), len(head), "7 bytes left"),
        (head + bytes(9), len(head), "belong to no input"),
        (head, len(head) + 1, "Inference-Header-Content-Length"),
        (head, -1, "Inference-Header-Content-Length"),
    ]:
        assert web.send("POST", INFER, content, {"Inference-Header-Content-Length": length}).refusal(words)[0] == 400


def test_units_are_checked_on_every_call_and_contributions_given(infer, web, client, name):
    fit = {"estimator": "ridge", "formula": "y ~ x", "rows": LINE, "contract": {"x": {"unit": "mg"}}}
    web("POST", f"/v1/models/{name}/fit", fit | {"params": {"penalty": 0.1}, "promote": True})
    units, calls = ["mg", "mg", "µg", "kg"] * 16, []
    for unit in units:
        message = request({"x": [2.0]}, model_name=name)
        message.inputs[0].parameters["unit"].string_param = unit
        calls.append(infer.future(message))
    assert [call.code().name == "OK" for call in calls] == [unit == "mg" for unit in units]
    body = rest_body({"x": [2.0]}) | {"parameters": {"units": {"x": "kg"}}}
    assert web.send("POST", f"/v2/models/{name}/infer", body).refusal("kg", "mg")[0] == 400
    assert web.send("POST", f"/v1/models/{name}/predict", {"rows": {"x": 2}, "units": {"x": "kg"}}).status == 400
    found = outputs(infer(request({"x": [2.0]}, model_name=name, parameters={"contributions": "true"})))
    assert found["baseline"][0] + found["contribution[x]"][0] == pytest.approx(found["mean"][0])


def test_costs_come_as_text(infer):
    labels = [
        outputs(infer(request(parameters={"costs": json.dumps([{"truth": a, "predicted": b, "cost": 1e6}])})))["label"]
        for a, b in (("yes", "no"), ("no", "yes"))
    ]
    assert labels == [["yes"], ["no"]]


@given(st.booleans(), st.data())
def test_a_corrupted_request_is_answered_or_refused_plainly(infer, raw, data):
    content = bytearray(request(raw=raw, id="7").SerializeToString())
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    assert infer.future(bytes(content)).code().name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION")


@given(
    st.sampled_from(["id", "inputs", "outputs", "parameters", "name", "datatype", "shape", "data"]),
    st.sampled_from([None, True, -1, 10**400, 0.5, "", "x", [], [None], [[]], [{}], [10**400], {}, {"x": []}]),
    st.booleans(),
)
def test_any_json_is_answered_or_refused_plainly(web, key, value, in_an_input):
    body = rest_body()
    (body["inputs"][0] if in_an_input else body)[key] = value
    assert web.send("POST", INFER, body).status in (200, 400)


def test_a_stream_outlives_an_error(infer, channel, server):
    stream = channel.stream_stream(
        f"{SERVICE}/ModelStreamInfer", pb.ModelInferRequest.SerializeToString, pb.ModelStreamInferResponse.FromString
    )
    before = server.metric("betahat_calls_total", method="ModelStreamInfer")
    first, bad, last = stream(iter([request(id="a"), request(ROW | {"site": ["roof"]}, id="b"), request()]))
    assert (first.infer_response, last.infer_response) == (infer(request(id="a")), infer(request()))
    assert (bad.error_message[:20], bad.infer_response) == ("UNSEEN_LEVEL: row 1:", pb.ModelInferResponse(id="b"))
    assert server.metric("betahat_calls_total", method="ModelStreamInfer") == before + 3


def test_health(web):
    assert web("GET", "/v2/health/live") == web("GET", "/v2/health/ready") == {"live": True, "ready": True}
    assert web("GET", "/v2/models/tensors/versions/live/ready") == {"name": "tensors", "ready": True}
    assert web.send("GET", "/v2/models/absent/ready")[::2] == (400, b'{"ready":false,"name":"absent"}')
    assert web.send("GET", "/v2/models/absent").refusal() == (404, "UNKNOWN_MODEL")
    assert web("GET", "/v2")["extensions"] == ["binary_tensor_data"]


def test_decompression_stops_at_the_limit(infer):
    """Inflating it all first would let a small message take gigabytes."""
    error = infer.future(bytes(20 << 20), compression=grpc.Compression.Gzip).exception()
    assert error.code().name == "RESOURCE_EXHAUSTED"
    assert ("decompressed, is over" if Server.envoy else "Decompressed message larger than max") in error.details()


@given(st.lists(st.text(max_size=200), min_size=1, max_size=4), st.data())
def test_any_text_survives_being_written_raw(levels, data):
    codes = np.repeat(data.draw(st.lists(st.integers(-1, len(levels) - 1))), data.draw(st.sampled_from([1, 8, 40])))
    written = to_raw((levels, codes.astype(np.int32)))
    assert from_raw("BYTES", written) == [[*levels, ""][code] for code in codes]


@given(st.data())
def test_a_large_request_cut_anywhere_is_refused(infer, data):
    content = request({"age": np.full(1500, 50.0), "dose": np.ones(1500), "site": ["east"] * 1500}).SerializeToString()
    cut = content[: data.draw(st.integers(17_000, len(content) - 1))]
    assert failure(infer, cut)[0] in ("INVALID_MESSAGE", "INVALID_TENSOR")


def test_no_rows_get_no_answers(infer):
    for raw in (True, False):
        response = infer(request({"age": np.empty(0), "dose": np.empty(0), "site": np.empty(0, "U1")}, raw))
        assert [output.shape for output in response.outputs] == [[0]] * 6
