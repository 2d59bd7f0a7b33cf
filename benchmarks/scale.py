"""Start-up and predictions with 10,000 stored versions beside one, predictions from several processes, and a flood."""

import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import numpy as np

from betahat.modeling.manifest import unpack
from betahat.registry import aliases, versions
from betahat.registry.audit import Author
from betahat.registry.database import Database
from betahat_client import Client
from betahat_wire.table import write_packed, write_plain
from betahat_wire.v1 import prediction_pb2 as pb
from harness import betahat, h2flood, h2load, machine, print_table

PREDICT = "/betahat.v1.PredictionService/Predict"
MODELS, EACH, ROUNDS, CONNECTIONS = 100, 100, 5, 16
FLOODS = 500, 4000, 12_000, 24_000
X = np.random.default_rng(0).normal(size=(500, 21))


def make_store(store, crowded):
    """The model `risk`, and if crowded, many others with a live version each."""
    with betahat(store) as server, Client(server.address) as client:
        client.fit("risk", "ols", {"x": X[:, 1:], "y": X[:, 0]}, "y ~ x", promote=True)
    author = Author("benchmark", "", "")
    with contextlib.closing(Database.for_serving(store)) as database, database.writing() as connection:
        artifact = versions.artifact(connection, "risk", 1)
        spec = unpack(artifact).spec
        for model in (f"m{number}" for number in range(MODELS * crowded)):
            for _ in range(EACH):
                last = versions.add(connection, model, spec, artifact, author)
            aliases.promote(connection, None, aliases.Alias(model, "live", last.number, last.digest), author, False)
    return store


def one_start(store, request):
    with betahat(store) as server:
        began = time.perf_counter()
        reply = server.call(PREDICT, request)
        first = 1000 * (time.perf_counter() - began)
        time.sleep(1.5)  # for the fit workers to finish starting
        alone, busy = (h2load(server, PREDICT, request, reply, 2000, in_flight) for in_flight in (1, 32))
        return server.ready, first, alone.median_ms, busy.per_second, server.resident_mib()


def throughput(store, processes, request):
    with betahat(store, "--processes", str(processes)) as server, ThreadPoolExecutor(CONNECTIONS) as pool:
        time.sleep(2)
        reply, began = server.call(PREDICT, request), time.perf_counter()
        list(pool.map(lambda _: h2load(server, PREDICT, request, reply, 3000, 8), range(CONNECTIONS)))
        return 3000 * CONNECTIONS / (time.perf_counter() - began)


def flood(store, http_server):
    """Calls of 1.6 MB, all at once, on connections of 100 each."""
    message = pb.PredictRequest(model="risk")
    write_packed(message.rows, {"x": np.tile(X[:, 1:], (20, 1))})
    request = message.SerializeToString()
    with betahat(store, "--http-server", http_server) as server, ThreadPoolExecutor(1) as pool:
        reply = server.call(PREDICT, request)
        for calls in FLOODS:
            began, peak = time.perf_counter(), 0
            answered = pool.submit(h2flood, server, PREDICT, request, reply, calls, calls // 100)
            while not wait([answered], 0.01).done:
                peak = max(peak, server.resident_mib())
            figures = calls, answered.result(), peak
            yield [http_server, *(f"{one:,.0f}" for one in figures), f"{time.perf_counter() - began:.1f}"]


def main():
    print(machine())
    message = pb.PredictRequest(model="risk")
    write_plain(message.rows, {"x": X[:1, 1:]})
    request = message.SerializeToString()
    with tempfile.TemporaryDirectory() as scratch:
        stores = [make_store(Path(scratch, str(crowded)), crowded) for crowded in (False, True)]
        rounds = [[one_start(store, request) for store in stores] for _ in range(ROUNDS)]
        medians = [map(statistics.median, zip(*runs, strict=True)) for runs in zip(*rounds, strict=True)]
        formats = ".2f", ".1f", ".3f", ",.0f", ".0f"
        print_table(
            ["versions", "start-up, s", "first call, ms", "one row, ms", "calls a second, 32 in flight", "MiB"],
            [
                [f"{count:,}", *map(format, row, formats)]
                for count, row in zip((1, MODELS * EACH + 1), medians, strict=True)
            ],
        )
        counts = [count for count in (1, 2, 4, 8) if count <= os.cpu_count()]
        print_table(
            ["processes", f"calls a second, on {CONNECTIONS} connections"],
            ([str(count), f"{throughput(stores[0], count, request):,.0f}"] for count in counts),
        )
        print_table(
            ["`--http-server`", "calls at once", "answered", "peak, MiB", "all ended after, s"],
            (row for http_server in ("uvicorn", "envoy") for row in flood(stores[0], http_server)),
        )


if __name__ == "__main__":
    main()
