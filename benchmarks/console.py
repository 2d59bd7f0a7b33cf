"""Times the console's pages on a large store, and predictions while the heaviest page is drawn over and over."""

import http.client
import multiprocessing
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import harness
from betahat_client import Client

MODELS, COEFFICIENTS = 1000, 20_000
LINE = {"x": [1.0, 2.0, 3.0, 4.0, 5.0], "y": [2.1, 3.9, 6.2, 7.8, 10.1]}
PAGES = {
    f"the list of {MODELS:,} models": "/",
    "a search of them": "/?find=99",
    "the audit trail": "/audit",
    "a small version": "/versions/m0",
    f"a block of {COEFFICIENTS:,} coefficients": "/versions/block@1",
    f"{COEFFICIENTS:,} named coefficients": "/versions/named@1",
    "two of those, compared": "/compare?a=named@1&b=named@2",
}


def fill(client):
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda number: client.fit(f"m{number}", "ols", LINE, "y ~ x", promote=True), range(MODELS)))
    x = np.random.default_rng(0).normal(size=(40, COEFFICIENTS))
    named = {f"gene_{number}a": column for number, column in enumerate(x.T)}
    for name, rows, components in (("block", {"nir": x}, 2), ("named", named, 2), ("named", named, 3)):
        client.fit(name, "pls", rows | {"y": x[:, 0]}, "y ~ .", params={"components": components})


def fetch(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port)
    connection.request("GET", path)
    response = connection.getresponse()
    assert response.status == 200, path
    return response.read()


def fetch_for_ever(port, path):
    while True:
        fetch(port, path)


def milliseconds(work, count):
    ends = [time.perf_counter()]
    for _ in range(count):
        work()
        ends.append(time.perf_counter())
    return 1000 * np.diff(ends)


def latencies(client, seconds=4):
    found, end = [], time.perf_counter() + seconds
    while time.perf_counter() < end:
        found.extend(milliseconds(lambda: client.predict("m0", {"x": [2.5]}), 100))
    return [f"{one:.2f}" for one in np.percentile(found, [50, 99, 100])]


def main():
    print(harness.machine())
    port, http_port = harness.free_port(), harness.free_port()
    with tempfile.TemporaryDirectory() as store:
        command = [harness.BETAHAT, "serve", "--store", store, "--port", str(port), "--http-port", str(http_port)]
        with harness.running(command, port) as server, Client(server.address) as client:
            server.wait_for("/grpc.health.v1.Health/Check", b"")
            fill(client)
            rows = []
            for name, path in PAGES.items():
                times = milliseconds(lambda path=path: fetch(http_port, path), 7)
                size = len(fetch(http_port, path)) / 1000
                rows.append([name, f"{times[0]:.0f}", f"{np.median(times[1:]):.0f}", f"{size:.0f}"])
            harness.print_table(["page", "first, ms", "later, ms", "kB"], rows)

            rows = [["nothing", *latencies(client)]]
            for name in list(PAGES)[::5]:
                reader = multiprocessing.get_context("spawn").Process(
                    target=fetch_for_ever, args=(http_port, PAGES[name]), daemon=True
                )
                reader.start()
                time.sleep(2)
                rows.append([name, *latencies(client)])
                reader.kill()
            harness.print_table(["one prediction, beside", "median, ms", "99%, ms", "worst, ms"], rows)


if __name__ == "__main__":
    main()
