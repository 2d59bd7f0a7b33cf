"""The API as a stock gRPC client in any language meets it."""

import grpc
import numpy as np
import pytest
from google.protobuf import descriptor_pb2, json_format
from google.rpc import error_details_pb2, status_pb2
from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from betahat_wire import table as codec
from betahat_wire.v1 import prediction_pb2 as pb
from betahat_wire.v1 import registry_pb2, training_pb2
from betahat_wire.v1.table_pb2 import Table
from support import LINE, wait_until


@pytest.fixture(scope="module")
def predict(channel, client, trial):
    client.fit("wire", "glm", trial, "ill ~ age + dose + site", params={"family": "binomial"}, promote=True)
    return channel.unary_unary(
        "/betahat.v1.PredictionService/Predict",
        lambda request: request if isinstance(request, bytes) else request.SerializeToString(),
        pb.PredictResponse.FromString,
    )


@pytest.fixture(scope="module")
def fit(channel):
    call = channel.stream_stream(
        "/betahat.v1.TrainingService/Fit",
        training_pb2.FitRequest.SerializeToString,
        training_pb2.FitResponse.FromString,
    )
    return lambda *requests: list(call(iter(json_format.ParseDict(one, training_pb2.FitRequest()) for one in requests)))


def request(write=codec.write_plain, model="wire", site="east", age=50.0, dose=2.0, **options):
    message = pb.PredictRequest(model=model, **options)
    write(message.rows, {"age": np.array([age]), "site": codec.encode_texts([site]), "dose": np.array([dose])})
    return message


def failure(call, *arguments, **options):
    with pytest.raises(grpc.RpcError) as caught:
        call(*arguments, **options)
    return caught.value.code().name, dict(caught.value.trailing_metadata()).get("betahat-reason"), caught.value


def test_plain_json_gets_a_plain_answer(predict, client):
    columns = [
        {"name": "age", "numbers": [50, 0], "nulls": [1]},
        {"name": "dose", "numbers": [2, 2]},
        {"name": "site", "texts": ["east", "west"]},
    ]
    sent = {"model": "wire", "rows": {"columns": columns}, "onInvalid": "ON_INVALID_SKIP"}
    answer = json_format.MessageToDict(predict(json_format.ParseDict(sent, pb.PredictRequest())))
    by_name = {column.pop("name"): column for column in answer["predictions"]["columns"]}
    expected = client.predict("wire", {"age": 50, "dose": 2, "site": "east"})
    assert by_name["mean"] == {"numbers": [expected["mean"][0], "NaN"]}
    assert by_name["label"] == {"texts": [expected["label"][0], ""], "nulls": [1]}
    assert by_name["status"] == {"texts": ["ok", "refused"]}


@pytest.mark.parametrize("write", [codec.write_plain, codec.write_packed])
def test_repeated_and_crowded_one_row_calls_get_the_bits_of_a_batch(predict, client, server, write):
    random = np.random.default_rng(0)
    rows = {
        "age": np.where(random.random(32) < 0.1, np.nan, random.normal(55, 20, 32)),
        "dose": random.uniform(1, 9, 32),
        "site": random.choice(["east", "west", "roof"], 32, p=[0.5, 0.4, 0.1]),
    }
    expected = client.predict("wire", rows, interval="confidence", on_invalid="skip")
    before = server.metric("betahat_predicted_rows_total", model="wire", status="ok")
    calls = []
    for row in np.arange(1600) % 32:
        values = {name: column[row] for name, column in rows.items()}
        skip = pb.ON_INVALID_SKIP if len(calls) % 3 else pb.ON_INVALID_FAIL
        calls.append((row, skip, predict.future(request(write, interval=1, on_invalid=skip, **values))))
        if len(calls) > 64:
            calls[-64][2].exception()
    for row, skip, call in calls:
        if expected["status"][row] == "refused" and skip == pb.ON_INVALID_FAIL:
            assert call.exception().details().startswith(f"row 1: {expected['reason'][row]}")
            continue
        for name, values in codec.to_mapping(call.result().predictions).items():
            assert_array_equal(values, expected[name][row : row + 1], name)
        assert b"roof" not in call.result().SerializeToString() or rows["site"][row] == "roof"
    counted = server.metric("betahat_predicted_rows_total", model="wire", status="ok") - before
    assert counted == 50 * np.sum(expected["status"] == "ok")


def test_a_plugin_whose_rounding_depends_on_the_batch_is_never_batched(predict, client):
    version = client.fit("blas", "puppet", {"age": [1, 90], "y": [1, 2]}, "y ~ age", params={"fault": "blas"})
    calls = [predict.future(request(model=version.ref)) for _ in range(800)]
    assert len({call.result().SerializeToString() for call in calls}) == 1


def test_a_chunked_call_keeps_to_one_version(channel, client, name):
    client.fit(name, "ols", {"age": [1, 2, 3], "y": [1, 2, 4]}, "y ~ age", promote=True)
    replies = []

    def requests():
        yield pb.PredictStreamRequest(request=request(model=name))
        wait_until(lambda: replies)
        client.fit(name, "ols", {"age": [1, 2, 3], "y": [3, 2, 4]}, "y ~ age", promote=True)
        yield pb.PredictStreamRequest(request=request(model=""))
        yield pb.PredictStreamRequest(request=request(model=name))

    method = "/betahat.v1.PredictionService/PredictStream"
    stream = channel.stream_stream(
        method, pb.PredictStreamRequest.SerializeToString, pb.PredictStreamResponse.FromString
    )
    for reply in stream(requests()):
        replies.append(reply.response.ref)
    assert replies == [f"{name}@1", f"{name}@1", f"{name}@2"]


@pytest.mark.parametrize(
    ("column", "words"),
    [
        ({"name": "x", "numbers": [1, 2]}, "2 rows"),
        ({"name": "x", "numbers": [1], "texts": ["a"]}, "forms"),
        ({"numbers": [1]}, "forms"),
        ({"name": "x", "packed_numbers": b"1234567"}, "7 bytes"),
        ({"names": ["x", "z"], "packed_numbers": bytes(24)}, "24 bytes"),
        ({"name": "x", "width": 4_000_000_000, "numbers": [1]}, "whole rows"),
        ({"name": "x", "numbers": [1], "nulls": [1]}, "nulls"),
        ({"name": "x", "texts": ["a"], "packed_codes": b"\1\0\0\0"}, "code"),
        ({"name": "x", "texts": ["a"], "packed_codes": b"\xfe\xff\xff\xff"}, "code"),
        ({"names": [f"x{i}" for i in range(200_001)]}, "limit is 200,000"),
    ],
)
def test_malformed_columns(predict, column, words):
    message = request()
    message.rows.columns.add(**column)
    code, reason, error = failure(predict, message)
    assert (code, reason) == ("INVALID_ARGUMENT", "INVALID_TABLE")
    assert words in error.details()


def test_malformed_messages(predict):
    twice = request()
    twice.rows.columns.add(name="age", numbers=[60])
    assert failure(predict, twice)[:2] == ("INVALID_ARGUMENT", "DUPLICATE_COLUMN")
    assert failure(predict, b"\xff\xff")[:2] == ("INVALID_ARGUMENT", "INVALID_MESSAGE")
    assert failure(predict, request(interval=9))[:2] == ("INVALID_ARGUMENT", "INVALID_OPTION")
    assert failure(predict, request(interval=1, level=0))[:2] == ("INVALID_ARGUMENT", "INVALID_OPTION")
    assert failure(predict, request(costs=[{"truth": "yes", "predicted": "no"}]))[1] == "INVALID_OPTION"
    assert failure(predict, bytes(17 << 20))[0] == "RESOURCE_EXHAUSTED"
    assert failure(predict, bytes(64 << 20), compression=grpc.Compression.Gzip)[0] == "RESOURCE_EXHAUSTED"


@given(st.data())
def test_a_corrupted_request_is_answered_or_refused_plainly(predict, data):
    content = bytearray(
        request(data.draw(st.sampled_from([codec.write_plain, codec.write_packed]))).SerializeToString()
    )
    content[data.draw(st.integers(0, len(content) - 1))] = data.draw(st.integers(0, 255))
    assert predict.future(bytes(content)).code().name in ("OK", "INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION")


def test_errors_carry_error_info_and_fit_in_metadata(predict, server):
    *_, error = failure(predict, request(site="血" * 50_000), metadata=[("x-request-id", "ward-7.bed-2")])
    status, info = (
        status_pb2.Status.FromString(dict(error.trailing_metadata())["grpc-status-details-bin"]),
        error_details_pb2.ErrorInfo(),
    )
    status.details[0].Unpack(info)
    assert (info.reason, info.metadata["request_id"]) == ("UNSEEN_LEVEL", "ward-7.bed-2")
    assert status.message == error.details()
    assert len(error.details().encode()) < 1000
    assert [call["reason"] for call in server.events("call") if call["request_id"] == "ward-7.bed-2"] == [
        "UNSEEN_LEVEL"
    ]


def rows(*xs):
    return {"columns": [{"name": "x", "numbers": xs}, {"name": "y", "numbers": [x * x for x in xs]}]}


def test_the_digest_does_not_depend_on_the_chunks(fit, name):
    spec = {"model": name, "estimator": "ols", "formula": "y ~ x"}
    whole = fit({"spec": spec, "rows": rows(1, 2, 3, 4)})[-1]
    cut = fit({"spec": spec, "rows": rows(1), "total_rows": 4}, {"rows": rows(2, 3, 4)})[-1]
    assert whole.job.state == training_pb2.JOB_STATE_SUCCEEDED
    assert (cut.version.ref, cut.version.digest) == (f"{name}@2", whole.version.digest)


def test_a_stream_cut_short_or_changed_is_never_fitted(fit, client, name):
    spec = {"model": name, "estimator": "ols", "formula": "y ~ x"}
    other = {"columns": [{"name": "x", "texts": ["a"]}, {"name": "y", "numbers": [1]}]}
    for requests, words in [
        ([{"spec": spec, "rows": rows(1, 2, 3), "total_rows": 4}], "only 3 of the 4"),
        ([{"spec": spec, "rows": rows(1, 2, 3)}, {"rows": rows(4)}], "total_rows"),
        ([{"spec": spec, "rows": rows(1, 2, 3), "total_rows": 4}, {"rows": other}], "the column `x`"),
        ([{"spec": spec, "rows": rows(1), "total_rows": 10**12}], "limit"),
        ([{"rows": rows(1)}], "spec"),
        ([], "spec"),
    ]:
        code, _, error = failure(fit, *requests)
        assert code == "INVALID_ARGUMENT"
        assert words in error.details()
    assert name not in [model.name for model in client.models()]


def test_a_large_report_reaches_a_client_with_default_limits(channel, client):
    random = np.random.default_rng(0)
    version = client.fit("large", "ols", {"x": random.normal(size=(900, 800)), "y": random.normal(size=900)}, "y ~ x")
    assert version.tables["covariance"]["covariance"].shape == (801, 801)
    get = channel.unary_stream(
        "/betahat.v1.RegistryService/GetVersion", registry_pb2.GetVersionRequest.SerializeToString
    )
    assert sum(map(len, get(registry_pb2.GetVersionRequest(ref=version.ref)))) > 4 << 20


def test_lists_are_paged(channel, client, name):
    for _ in range(5):
        client.fit(name, "ols", LINE, "y ~ x")
    method = "/betahat.v1.RegistryService/ListVersions"
    call = channel.unary_unary(
        method, registry_pb2.ListVersionsRequest.SerializeToString, registry_pb2.ListVersionsResponse.FromString
    )
    pages, token = [], ""
    while token or not pages:
        page = call(registry_pb2.ListVersionsRequest(model=name, page_size=2, page_token=token))
        pages.append([version.ref[-1] for version in page.versions])
        token = page.next_page_token
    assert pages == [["1", "2"], ["3", "4"], ["5"]]
    assert failure(call, registry_pb2.ListVersionsRequest(model=name, page_token="x"))[1] == "INVALID_OPTION"


def test_health_and_reflection(channel, server):
    for service in ("", "betahat.v1.PredictionService"):
        status = health_pb2_grpc.HealthStub(channel).Check(health_pb2.HealthCheckRequest(service=service)).status
        assert status == health_pb2.HealthCheckResponse.SERVING
    watch = health_pb2_grpc.HealthStub(channel).Watch(health_pb2.HealthCheckRequest())
    assert next(watch).status == health_pb2.HealthCheckResponse.SERVING
    watch.cancel()
    assert (
        failure(health_pb2_grpc.HealthStub(channel).Check, health_pb2.HealthCheckRequest(service="x"))[0] == "NOT_FOUND"
    )
    assert server.get("/readyz") == "ready\n"
    asks = [{"list_services": ""}, {"file_containing_symbol": "betahat.v1.TrainingService"}]
    stub = reflection_pb2_grpc.ServerReflectionStub(channel)
    listing, files = stub.ServerReflectionInfo(reflection_pb2.ServerReflectionRequest(**ask) for ask in asks)
    assert "betahat.v1.RegistryService" in [service.name for service in listing.list_services_response.service]
    file = descriptor_pb2.FileDescriptorProto.FromString(files.file_descriptor_response.file_descriptor_proto[0])
    assert "Fit" in [method.name for method in file.service[0].method]


@st.composite
def tables(draw):
    count = draw(st.integers(1, 5))
    numbers = st.lists(st.floats(), min_size=count, max_size=count).map(np.array)
    blocks = st.lists(numbers, min_size=2, max_size=3).map(np.column_stack)
    texts = st.lists(st.none() | st.text(max_size=3), min_size=count, max_size=count).map(lambda v: np.array(v, object))
    return draw(st.dictionaries(st.text(min_size=1, max_size=3), numbers | blocks | texts, min_size=1, max_size=5))


@given(tables(), st.sampled_from([codec.write_plain, codec.write_packed]))
def test_any_table_survives_the_codec(table, write):
    message = Table()
    write(message, {name: codec.encode_texts(v) if v.dtype == object else v for name, v in table.items()})
    back = codec.to_mapping(Table.FromString(message.SerializeToString()))
    assert list(back) == list(table)
    for name, values in table.items():
        assert_array_equal(back[name], values, strict=True)
