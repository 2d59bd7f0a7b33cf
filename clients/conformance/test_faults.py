"""A server that is away, slow or wrong, and a caller that gives up."""

import contextlib
import socket
import threading

import grpc
import numpy as np
import pytest
from programs import OTHERS, Runner, error_of

from betahat_wire.table import CHUNK_BYTES
from betahat_wire.v1.prediction_pb2 import PredictResponse
from support import LINE, Server, wait_until

ONE_ROW = {"ref": "line", "data": {"x": [3]}}
with_a_view_by_row = pytest.mark.parametrize("language", OTHERS, indirect=True)


@pytest.fixture
def faults(run, stand_in):
    run("connect", address=f"127.0.0.1:{stand_in.plain_port}")
    return stand_in.faults


def lose(_, context):
    context.abort(grpc.StatusCode.UNAVAILABLE, "the reply was lost")


def drop(_, context):
    """As gRPC does to a call that arrives while its server stops."""
    context.abort(grpc.StatusCode.CANCELLED, "CANCELLED")


def withhold(reply, context):
    ended = threading.Event()
    context.add_callback(ended.set)
    ended.wait(30)
    return reply


def answer(status=("ok",), digest="", **columns):
    response = PredictResponse(ref="line@1", digest=digest)
    for name, values in ({"status": status, "reason": status} | columns).items():
        if values is not None:
            response.predictions.columns.add(name=name, **{"numbers" if name == "mean" else "texts": values})
    return lambda *_: response.SerializeToString()


def test_a_retry_repeats_no_effect(run, faults, server, name):
    faults.append(lose)
    assert run("fit", name=name, estimator="ols", data=LINE, formula="y ~ x")["ref"] == f"{name}@1"
    faults.append(lose)
    assert run("promote", ref=f"{name}@1")["previous"] == ""
    assert [entry.action for entry in server.client.audit(name)] == ["fit", "promote"]
    faults += [lose, drop]
    assert run("predict", **ONE_ROW)["statuses"] == ["ok"]
    assert faults == []


def test_a_server_that_is_not_there_is_named(run):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{unheard.getsockname()[1]}"
        run("connect", address=address, noRetries=True)
        run("stream", ref="line")
        fit = {"name": "line", "estimator": "ols", "data": LINE, "formula": "y ~ x"}
        for outcome in run("predict", **ONE_ROW), run("send", data=LINE), run("fit", **fit):
            assert error_of(outcome) == ("UNAVAILABLE", "UNAVAILABLE")
            assert f"cannot reach a betahat server at {address}" in outcome["message"]


def test_a_prediction_has_a_deadline(run, faults):
    faults.append(withhold)
    assert error_of(run("predict", timeoutMs=300, **ONE_ROW)) == ("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED")


def test_a_late_answer_never_passes_for_the_next(run, faults):
    expected = run("predict", **ONE_ROW)
    run("stream", ref="line", timeoutMs=1500)
    faults.append(withhold)
    assert error_of(run("send", data={"x": [1]})) == ("DEADLINE_EXCEEDED", "DEADLINE_EXCEEDED")
    assert run("send", data={"x": [3]}) == expected


def test_a_stream_keeps_to_one_call(run, faults, stand_in):
    run("stream", ref="line")
    assert [run("send", data={"x": [x]})["statuses"] for x in (1, 2, 30)] == [["ok"], ["ok"], ["extrapolated"]]
    assert len(stand_in.tokens) == 1


@with_a_view_by_row
@pytest.mark.parametrize("status", ["refused", "doubtful", ""])
def test_only_a_served_row_has_a_number_whatever_is_sent(run, faults, status):
    faults.append(answer([status], mean=[0.0]))
    outcome = run("predict", **ONE_ROW)
    assert (outcome["statuses"], outcome["means"]) == (["refused"], ["ROW_REFUSED"])


@with_a_view_by_row
def test_an_absent_column_is_not_zero(run, faults):
    faults.append(answer())
    assert run("predict", **ONE_ROW)["means"] == ["UNKNOWN_COLUMN"]


def test_an_answer_that_does_not_fit_its_question_is_an_error(run, faults, server):
    digest = server.client.version("line").digest
    for fault in (
        answer(None, digest, mean=[1.0]),
        answer(["ok", "ok"], digest, mean=[1.0, 2.0]),
        answer(["ok"], digest, mean=[]),
        answer(["ok"], "another", mean=[1.0]),
    ):
        faults.append(fault)
        assert error_of(run("predict", digest=digest, **ONE_ROW)) == ("INTERNAL", "INVALID_RESPONSE")


def test_a_large_table_goes_in_chunks(run, faults, stand_in):
    data = {"x": [3] * 300, "unused": {"rows": np.ones((300, 1000), int).tolist()}}
    assert run("predict", ref="line", data=data)["statuses"] == ["ok"] * 300
    assert len(stand_in.request_sizes) == 2
    assert max(stand_in.request_sizes) < CHUNK_BYTES + 1000


def test_a_caller_that_gives_up_stops_its_job(run, server, name):
    run("connect", address=server.address)
    fit = {"name": name, "estimator": "puppet", "data": LINE, "formula": "y ~ x", "params": {"seconds": 600}}
    assert run("fit", requestId=name, interrupt=True, **fit) == {"interrupted": True}
    wait_until(lambda: server.client.job(name).state == "cancelled", 10)


def test_calls_and_streams_outlive_a_restart(tmp_path):
    with contextlib.ExitStack() as stack:
        server = Server(tmp_path)
        stack.callback(server.stop)
        server.client.fit("line", "ols", LINE, "y ~ x", promote=True)
        runners = [stack.enter_context(Runner(language)) for language in OTHERS]
        for run in runners:
            run("connect", address=server.address)
            run("stream", ref="line")
        before = [run("send", data=LINE) for run in runners]
        server.process.kill()
        server.process.wait()
        assert [run("send", data=LINE)["code"] for run in runners * 2] == ["UNAVAILABLE"] * 8
        stack.callback(Server(tmp_path, port=int(server.address.rpartition(":")[2])).stop)
        assert [run("predict", ref="line", data=LINE) for run in runners] == before
        assert [run("send", data=LINE) for run in runners] == before
