"""Start-up and predictions with 10,000 stored versions beside one, and predictions from several processes."""

import contextlib
import os
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from betahat.modeling.manifest import unpack
from betahat.registry import aliases, versions
from betahat.registry.audit import Author
from betahat.registry.database import Database
from betahat_client import Client
from betahat_wire.table import write_plain
from betahat_wire.v1 import prediction_pb2 as pb
from harness import BETAHAT, betahat, free_port, h2load, machine, print_table, running

PREDICT, HEALTH = "/betahat.v1.PredictionService/Predict", "/grpc.health.v1.Health/Check"
MODELS, EACH, ROUNDS, CONNECTIONS = 100, 100, 5, 16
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
    port = free_port()
    flags = ["--store", store, "--port", str(port), "--http-port", "0", "--processes", str(processes)]
    with running([BETAHAT, "serve", *flags], port) as server, ThreadPoolExecutor(CONNECTIONS) as pool:
        server.wait_for(HEALTH, b"")
        time.sleep(2)
        reply, began = server.call(PREDICT, request), time.perf_counter()
        list(pool.map(lambda _: h2load(server, PREDICT, request, reply, 3000, 8), range(CONNECTIONS)))
        return 3000 * CONNECTIONS / (time.perf_counter() - began)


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


if __name__ == "__main__":
    main()
