"""Predictions from a logistic regression on 20 columns: betahat beside MLServer and a bare gRPC server."""

import contextlib
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np

from betahat_client import Client
from betahat_wire.table import write_packed, write_plain
from betahat_wire.v1 import prediction_pb2 as pb
from harness import ROOT, betahat, free_port, h2load, machine, print_table, running

PEER = ROOT / ".cache/mlserver/bin"
PREDICT, STREAM = "/betahat.v1.PredictionService/Predict", "/betahat.v1.PredictionService/PredictStream"
INFER = "/inference.GRPCInferenceService/ModelInfer"
ROUNDS = 7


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


@contextlib.contextmanager
def mlserver(folder, x, y, new):
    np.savez(folder / "data.npz", x=x, y=y, new=new)
    ports = [free_port() for _ in range(3)]
    helper = [PEER / "python", ROOT / "benchmarks/peers/mlserver_files.py"]
    subprocess.run([*helper, "write", folder, *map(str, ports)], check=True, capture_output=True)
    with running([PEER / "mlserver", "start", folder], ports[0], cwd=folder) as server:
        server.ready = server.wait_for(INFER, (folder / "one-raw.request").read_bytes())
        (folder / "reply").write_bytes(server.call(INFER, (folder / "batch-raw.request").read_bytes()))
        subprocess.run([*helper, "read", folder], check=True, capture_output=True)
        yield server, np.load(folder / "reply.npy")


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


def main():
    random = np.random.default_rng(0)
    (x, y), (new, _) = simulate(random, 5000), simulate(random, 10_000)
    new[0] = x[0]  # so that the one row is within the training range
    one, batch = request_for(new[:1]).SerializeToString(), request_for(new).SerializeToString()
    plain = request_for(new[:1], write_plain).SerializeToString()
    interval = request_for(new[:1], interval=pb.INTERVAL_CONFIDENCE).SerializeToString()
    streamed = pb.PredictStreamRequest(request=request_for(new[:1])).SerializeToString()
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        ours = stack.enter_context(betahat(stack.enter_context(tempfile.TemporaryDirectory())))
        client = stack.enter_context(Client(ours.address))
        client.fit("risk", "glm", named(x) | {"y": y}, "y ~ .", params={"family": "binomial"}, promote=True)
        peer, peer_answers = stack.enter_context(mlserver(folder, x, y, new))
        np.testing.assert_allclose(client.predict("risk", named(new))["mean"], peer_answers, atol=1e-4)
        port = free_port()
        floor = stack.enter_context(running([sys.executable, ROOT / "benchmarks/peers/echo.py", str(port)], port))
        floor.wait_for("/Floor/Call", b"")

        jobs = {}
        for load, size, request, calls, in_flight in (
            ("busy", "one", one, 6000, 32),
            ("single", "one", one, 2400, 1),
            ("batch", "batch", batch, 240, 1),
        ):
            jobs[load, "ours"] = unary(ours, PREDICT, request, calls, in_flight)
            jobs[load, "floor"] = unary(floor, "/Floor/Call", request, calls, in_flight)
            for form in ("raw", "typed") if size == "one" else ("raw",):
                theirs = (folder / f"{size}-{form}.request").read_bytes()
                jobs[load, form] = unary(peer, INFER, theirs, calls // 4, in_flight)
        jobs["plain", "ours"] = unary(ours, PREDICT, plain, 4000, 32)
        jobs["interval", "ours"] = unary(ours, PREDICT, interval, 4000, 32)
        reply = pb.PredictStreamResponse(response=pb.PredictResponse.FromString(ours.call(PREDICT, one)))
        jobs["stream", "ours"] = lambda: h2load(ours, STREAM, streamed, reply.SerializeToString(), 32, 32, 400)
        jobs["stream", "floor"] = lambda: h2load(floor, "/Floor/Stream", streamed, b"ok", 32, 32, 400)
        results = measure(jobs)
        memory = ours.resident_mib(), peer.resident_mib()
        with fits_filling_the_cores(client):
            results |= measure({("fitting", "ours"): jobs["single", "ours"]})
    report(results, (ours.ready, peer.ready), memory)


def report(results, ready, memory):
    def median(load, side, figure):
        return statistics.median(getattr(one, figure) for one in results[load, side])

    def row(title, load, figure, target="", peer_load=None, floor_load=None):
        best, style = (max, "{:,.0f}/s") if figure == "per_second" else (min, "{:.3f} ms")
        peer_load = peer_load or load
        ours, floor = median(load, "ours", figure), median(floor_load or load, "floor", figure)
        peer = best(median(peer_load, form, figure) for form in ("raw", "typed") if (peer_load, form) in results)
        ratio = ours / peer if figure == "per_second" else peer / ours
        return [title, style.format(ours), style.format(peer), f"{ratio:.2f}x", target, style.format(floor)]

    print(f"{machine()}; the median of {ROUNDS} rounds")
    print_table(
        ["predicting", "betahat", "MLServer", "ratio", "target", "bare grpc.aio"],
        [
            row("one row, 32 in flight", "busy", "per_second", "4x"),
            row("one row at a time", "single", "median_ms", "3x"),
            row("10,000 rows", "batch", "median_ms", "6x"),
            row("one row, on 32 streams", "stream", "per_second", peer_load="busy"),
            row("one row with its interval, 32 in flight", "interval", "per_second", "", "busy", "busy"),
            row("one row as 20 plain columns, 32 in flight", "plain", "per_second", "", "busy", "busy"),
            ["ready after", *(f"{s:.1f} s" for s in ready), f"{ready[1] / ready[0]:.1f}x", "under 2 s", ""],
            ["serving process", *(f"{mib:.0f} MiB" for mib in memory), "", "", ""],
        ],
    )
    idle, busy = median("single", "ours", "p99_ms"), median("fitting", "ours", "p99_ms")
    print(
        f"\nOne row's p99: {idle:.2f} ms idle, {busy:.2f} ms while fits fill the cores: {busy / idle:.1f}x (target 3x)."
    )


if __name__ == "__main__":
    main()
