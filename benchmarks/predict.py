"""Predictions from a logistic regression on 20 columns: betahat beside MLServer and a bare gRPC server."""

import contextlib
import json
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np

from betahat_client import Client
from betahat_wire.inference.inference_pb2 import ModelInferRequest, ModelInferResponse
from betahat_wire.table import write_packed, write_plain
from betahat_wire.v1 import prediction_pb2 as pb
from harness import ROOT, betahat, free_port, h1load, h2load, machine, print_table, running

PEER = ROOT / ".cache/mlserver/bin"
PREDICT, STREAM = "/betahat.v1.PredictionService/Predict", "/betahat.v1.PredictionService/PredictStream"
INFER = "/inference.GRPCInferenceService/ModelInfer"
BLOCK = "risk-from-a-block"
ROUNDS = 5


class Load(NamedTuple):
    title: str
    rows: int
    in_flight: int
    calls: int
    target: str


LOADS = BUSY, SINGLE, _ = (
    Load("one row, 32 in flight", 1, 32, 2000, "4x"),
    Load("one row at a time", 1, 1, 800, "3x"),
    Load("10,000 rows", 10_000, 1, 50, "6x"),
)


def simulate(random, rows, columns=20):
    """Correlated measurements, in units of their own and away from zero."""
    z = 0.8 * random.normal(size=(rows, columns)) + 0.6 * random.normal(size=(rows, 1))
    y = random.random(rows) < 1 / (1 + np.exp(-z @ np.linspace(-0.5, 0.5, columns)))
    return (z + 5) * np.linspace(1, 20, columns), y * 1.0


def named(x):
    return {f"x{place + 1}": column for place, column in enumerate(x.T)}


def request_for(x, write=write_packed, **options):
    request = pb.PredictRequest(model="risk", **options)
    write(request.rows, named(x))
    return request


def tensor_request(x, form, outputs=(), model=BLOCK):
    """In the Open Inference Protocol, `raw` or `typed`."""
    request = ModelInferRequest(model_name=model, outputs=[{"name": name} for name in outputs])
    tensor = request.inputs.add(name="x", datatype="FP64", shape=x.shape)
    if form == "raw":
        request.raw_input_contents.append(x.tobytes())
    else:
        tensor.contents.fp64_contents.extend(x.ravel())
    return request.SerializeToString()


def raw_answers(server, x, output, model=BLOCK):
    reply = ModelInferResponse.FromString(server.call(INFER, tensor_request(x, "raw", [output], model)))
    return np.frombuffer(reply.raw_output_contents[0]).reshape(len(x), -1)[:, -1]


@contextlib.contextmanager
def mlserver(folder, x, y):
    np.savez(folder / "data.npz", x=x, y=y)
    ports = [free_port() for _ in range(3)]
    helper = [PEER / "python", ROOT / "benchmarks/peers/mlserver_files.py"]
    subprocess.run([*helper, folder, BLOCK, *map(str, ports)], check=True, capture_output=True)
    with running([PEER / "mlserver", "start", folder], ports[0], cwd=folder) as server:
        server.ready, server.http = server.wait_for(INFER, tensor_request(x[:1], "raw")), f"http://127.0.0.1:{ports[1]}"
        yield server


@contextlib.contextmanager
def fits_filling_the_cores(client):
    x, y = simulate(np.random.default_rng(1), 200_000, 50)
    dataset, stop = client.upload("load", named(x) | {"y": y}), threading.Event()

    def fit_until_stopped():
        while not stop.is_set():
            client.fit("load", "glm", dataset, "y ~ .", params={"family": "binomial"})

    threads = [threading.Thread(target=fit_until_stopped) for _ in range(3)]
    for thread in threads:
        thread.start()
    time.sleep(1)
    yield
    stop.set()
    for thread in threads:
        thread.join()


def measure(jobs):
    """Takes turns among the jobs, so that a slow spell on the machine falls on all alike."""
    results = {name: [] for name in jobs}
    for _ in range(ROUNDS + 1):
        for name, job in jobs.items():
            results[name].append(job())
    return {name: loads[1:] for name, loads in results.items()}


def unary(server, method, request, calls, in_flight=1):
    reply = server.call(method, request)
    return lambda: h2load(server, method, request, reply, calls, in_flight)


def posted(server, path, body, calls, in_flight, binary=b""):
    head, headers = json.dumps(body).encode(), {"content-type": "application/json"}
    if binary:
        headers["inference-header-content-length"] = str(len(head))
    reply = server.post(path, head + binary, headers)
    return lambda: h1load(server, path, head + binary, headers, reply, calls, in_flight)


def jobs_for(load, new, ours, peer, floor):
    """Every way of asking, under one load. Slower ways make fewer calls."""
    x, calls, in_flight = new[: load.rows], load.calls, load.in_flight
    few, request = max(calls // 5, 3), request_for(x).SerializeToString()
    fewest = few if load.rows == 1 else 3
    yield "ours", unary(ours, PREDICT, request, calls, in_flight)
    yield "floor", unary(floor, "/Floor/Call", request, calls, in_flight)
    for form in ("raw", "typed"):
        theirs = few if form == "raw" else fewest
        yield f"peer's {form} risks", unary(peer, INFER, tensor_request(x, form, ["predict_proba"]), theirs, in_flight)
        yield f"peer's {form}", unary(peer, INFER, tensor_request(x, form), theirs, in_flight)
        yield f"our {form}", unary(ours, INFER, tensor_request(x, form), calls, in_flight)
    tensor, path = {"name": "x", "datatype": "FP64", "shape": x.shape}, f"/v2/models/{BLOCK}/infer"
    body = {"inputs": [tensor | {"data": x.ravel().tolist()}]}
    yield "peer's REST", posted(peer, path, body, fewest, in_flight)
    yield "our REST", posted(ours, path, body, 3 * fewest, in_flight)
    inputs = [tensor | {"parameters": {"binary_data_size": x.nbytes}}]
    body = {"inputs": inputs, "parameters": {"binary_data_output": True}}
    yield "our binary", posted(ours, path, body, 3 * few, in_flight, x.tobytes())
    body = {"rows": [named(row) for row in x]}
    yield "our JSON", posted(ours, "/v1/models/risk/predict", body, 2 * fewest, in_flight)
    body = {"rows": {name: column.tolist() for name, column in named(x).items()}}
    yield "our columns", posted(ours, "/v1/models/risk/predict", body, 2 * fewest, in_flight)


def main():
    random = np.random.default_rng(0)
    (x, y), (new, _) = simulate(random, 5000), simulate(random, 10_000)
    new[0] = x[0]  # so that the one row is within the training range
    one = request_for(new[:1]).SerializeToString()
    plain = request_for(new[:1], write_plain).SerializeToString()
    interval = request_for(new[:1], interval=pb.INTERVAL_CONFIDENCE).SerializeToString()
    streamed = pb.PredictStreamRequest(request=request_for(new[:1])).SerializeToString()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = stack.enter_context(betahat(stack.enter_context(tempfile.TemporaryDirectory())))
        client = stack.enter_context(Client(ours.address))
        for name, columns in (("risk", named(x)), (BLOCK, {"x": x})):
            client.fit(name, "glm", columns | {"y": y}, "y ~ .", params={"family": "binomial"}, promote=True)
        peer = stack.enter_context(mlserver(folder, x, y))
        for answers in (client.predict("risk", named(new))["mean"], raw_answers(ours, new, "mean")):
            np.testing.assert_allclose(answers, raw_answers(peer, new, "predict_proba"), atol=1e-4)
        port, reply_size = free_port(), len(ours.call(PREDICT, request_for(new).SerializeToString()))
        floor = stack.enter_context(
            running([sys.executable, ROOT / "benchmarks/peers/echo.py", str(port), str(reply_size)], port)
        )
        floor.wait_for("/Floor/Call", b"")

        jobs = {(load, way): job for load in LOADS for way, job in jobs_for(load, new, ours, peer, floor)}
        jobs[BUSY, "plain"] = unary(ours, PREDICT, plain, BUSY.calls, 32)
        jobs[BUSY, "interval"] = unary(ours, PREDICT, interval, BUSY.calls, 32)
        reply = pb.PredictStreamResponse(response=pb.PredictResponse.FromString(ours.call(PREDICT, one)))
        jobs[BUSY, "stream"] = lambda: h2load(ours, STREAM, streamed, reply.SerializeToString(), 32, 32, 200)
        jobs[BUSY, "stream floor"] = lambda: h2load(floor, "/Floor/Stream", streamed, b"ok", 32, 32, 200)
        results = measure(jobs)
        memory = ours.resident_mib(), peer.resident_mib()
        with fits_filling_the_cores(client):
            results |= measure({(SINGLE, "fitting"): jobs[SINGLE, "ours"]})
    report(results, (ours.ready, peer.ready), memory)


def report(results, ready, memory):
    def median(load, way, figure):
        return statistics.median(getattr(one, figure) for one in results[load, way])

    def row(title, load, way, peer_ways, target="", floor="floor"):
        figure, best, style = ("per_second", max, "{:,.0f}/s") if load is BUSY else ("median_ms", min, "{:.3f} ms")
        ours, peer = median(load, way, figure), best(median(load, one, figure) for one in peer_ways)
        ratio, bare = ours / peer if load is BUSY else peer / ours, floor and style.format(median(load, floor, figure))
        return [title, style.format(ours), style.format(peer), f"{ratio:.2f}x", target, *([bare] if floor else [])]

    print(f"{machine()}; the median of {ROUNDS} rounds")
    headings, risks = ["betahat", "MLServer", "ratio", "target"], ("peer's raw risks", "peer's typed risks")
    print_table(
        ["predicting", *headings, "bare grpc.aio"],
        [
            *(row(load.title, load, "ours", risks, load.target) for load in LOADS),
            row("one row, on 32 streams", BUSY, "stream", risks, floor="stream floor"),
            row("one row with its interval, 32 in flight", BUSY, "interval", risks),
            row("one row as 20 plain columns, 32 in flight", BUSY, "plain", risks),
            ["ready after", *(f"{s:.1f} s" for s in ready), f"{ready[1] / ready[0]:.1f}x", "under 2 s", ""],
            ["serving process", *(f"{mib:.0f} MiB" for mib in memory), "", "", ""],
        ],
    )
    idle, busy = median(SINGLE, "ours", "p99_ms"), median(SINGLE, "fitting", "p99_ms")
    print(
        f"\nOne row's p99: {idle:.2f} ms idle, {busy:.2f} ms while fits fill the cores: {busy / idle:.1f}x (target 3x)."
    )
    print_table(
        ["Open Inference Protocol, the same request bytes", *headings],
        [
            row(f"{title}: {load.title}", load, f"our {form}", [f"peer's {form}"], load.target, floor=None)
            for form, title in (("raw", "gRPC, raw"), ("typed", "gRPC, typed"), ("REST", "REST"))
            for load in LOADS
        ],
    )
    print_table(
        ["other HTTP bodies, beside MLServer's JSON tensors", *headings],
        [
            row(f"{title}: {load.title}", load, way, ["peer's REST"], floor=None)
            for way, title in (
                ("our binary", "REST, binary"),
                ("our JSON", "JSON, rows as objects"),
                ("our columns", "JSON, columns"),
            )
            for load in LOADS
        ],
    )


if __name__ == "__main__":
    main()
