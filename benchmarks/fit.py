"""Fits, from the call to its reply with full inference and storage, beside the peers' bare in-memory fits."""

import json
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import polars as pl
import psutil

from betahat_client import Client
from harness import BETAHAT, ROOT, betahat, machine, print_table
from predict import named, simulate

PEER = ROOT / ".cache/fitters/bin/python"
LOGISTIC = {"family": "binomial"}


def seconds(action, repeats=5):
    """The median, after one run to warm up."""
    times = []
    for _ in range(repeats + 1):
        began = time.perf_counter()
        action()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def peak_mib(server, action):
    """How far a worker's resident memory rises, the mapped rows included."""
    workers = psutil.Process(server.process.pid).children()
    before, rise = [worker.memory_info().rss for worker in workers], 0
    thread = threading.Thread(target=action)
    thread.start()
    while thread.is_alive():
        rise = max(rise, *(worker.memory_info().rss - rss for worker, rss in zip(workers, before, strict=True)))
        time.sleep(0.005)
    return rise / 2**20


def beside_peers(server, client, folder):
    random = np.random.default_rng(0)
    x, event = simulate(random, 500_000, 50)
    responses = {"ols": x @ random.normal(size=50) + 50 * random.normal(size=len(x)), "glm": event}
    np.savez(folder / "data.npz", x=x, **responses)
    dataset = client.upload("large", named(x) | responses)
    for kind, title, params, stat in (("ols", "OLS", {}, "rss"), ("glm", "logistic GLM", LOGISTIC, "deviance")):

        def fit(kind=kind, params=params):
            return client.fit("large", kind, dataset, f"{kind} ~ x1..x50", params=params)

        memory, ours, cells = peak_mib(server, fit), seconds(fit), []
        for peer in ("oneDAL", "scikit-learn"):
            command = [PEER, ROOT / "benchmarks/peers/fits.py", peer, kind, folder / "data.npz"]
            result = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
            assert fit().stats[stat] <= result["objective"] * (1 + 1e-12), f"{peer} found a better fit"
            cells.append(f"{result['seconds']:.2f} s ({result['seconds'] / ours:.1f}x)")
        floor = seconds(lambda: x.T @ x)
        cells.append(f"{floor:.3f} s ({floor / ours:.2f}x)")
        yield [f"{title}, 500,000 x 50", f"{ours:.3f} s", *cells, f"{memory * 2**20 / x.nbytes:.1f}x the data"]


def alone(server, client, folder):
    random = np.random.default_rng(1)
    x, y = simulate(random, 200, 8)
    small = named(x) | {"y": y}
    x, y = simulate(random, 100_000, 10)
    site = random.integers(300, size=len(y))
    counts = random.poisson(random.gamma(2, 1 + x[:, 0] / 5))
    medium = named(x) | {"y": y, "count": counts, "site": [f"site {code}" for code in site], "w": 1 + site % 3}
    kept = client.upload("medium", medium)
    wide = named(random.normal(size=(60, 20_000))) | {"y": random.normal(size=60)}
    client.fit("risk", "glm", small, "y ~ .", params=LOGISTIC, promote=True)
    pl.DataFrame(small).write_csv(folder / "small.csv")
    pl.DataFrame(medium).write_csv(folder / "medium.csv")
    row = {name: values[:1] for name, values in small.items()}

    def command(*words):
        return lambda: subprocess.run([BETAHAT, *words, "--address", server.address], capture_output=True, check=True)

    def upload():
        client.upload("wide", wide)
        client.delete_dataset("wide")

    def fit(data, formula, estimator="glm", **options):
        return lambda: client.fit("timed", estimator, data, formula, **options)

    jobs = {
        "client: OLS, 200 x 8, rows sent": fit(small, "y ~ .", "ols"),
        "client: logistic GLM, 200 x 8, rows sent": fit(small, "y ~ .", params=LOGISTIC),
        "client: logistic GLM, 100,000 x 10, rows sent": fit(medium, "y ~ x1..x10", params=LOGISTIC),
        "client: weighted OLS, 100,000 rows, a factor of 300 levels": fit(kept, "x1 ~ x2 + site", "ols", weights="w"),
        "client: Firth, 100,000 x 10": fit(kept, "y ~ x1..x10", params=LOGISTIC | {"firth": True}),
        "client: negative binomial, 100,000 x 10": fit(kept, "count ~ x1..x10", params={"family": "negative_binomial"}),
        "client: upload and delete 60 x 20,000 named columns": upload,
        "client: predict one row": lambda: client.predict("risk", row),
        "client: predict 100,000 rows with intervals": lambda: client.predict("risk", medium, interval="confidence"),
        "CLI: list": command("list"),
        "CLI: OLS from a CSV of 200 rows": command("fit", "timed", "ols", folder / "small.csv", "y ~ ."),
        "CLI: OLS from a CSV of 100,000 rows": command("fit", "timed", "ols", folder / "medium.csv", "y ~ x1..x10"),
        "CLI: predict a CSV of 100,000 rows": command("predict", "risk", folder / "medium.csv"),
    }
    for title, job in jobs.items():
        yield [title, f"{1000 * seconds(job, 21 if ' 200 x' in title or 'one row' in title else 3):,.1f} ms"]


def main():
    print(machine())
    with tempfile.TemporaryDirectory() as folder, betahat(folder) as server, Client(server.address) as client:
        client.fit("warm", "ols", {"x": [1, 2, 3], "y": [1, 3, 2]}, "y ~ x")
        headings = ["fitting", "betahat", "oneDAL", "scikit-learn", "X'X", "peak memory"]
        print_table(headings, beside_peers(server, client, Path(folder)))
        print_table(["through each interface", "time"], alone(server, client, Path(folder)))


if __name__ == "__main__":
    main()
