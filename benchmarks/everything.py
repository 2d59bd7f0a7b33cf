"""Times every estimator through every interface, and prints the slowest first. Name estimators to time only those.

A fit or path runs on an uploaded data set, with any parameter that the table below leaves out chosen as by default.
"""

import functools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from betahat_client import Client
from fit import LOGISTIC, peak_mib
from harness import BETAHAT, betahat, machine, print_table
from predict import named, simulate

SMALL, LARGE, COLUMNS, BATCH = 200, 100_000, 20, 2000
NUMBER, CLASSES, ALONE, CURVE = "y ~ x1..x20", "class ~ x1..x20", "~ x1..x20", "y ~ x1"


class Case(NamedTuple):
    formula: str
    params: dict | None = None
    large: int = LARGE  # rows: fewer where the cost grows faster than they do
    shapes: tuple[str, ...] = ()


TALL, ANY = ("levels", "tall"), ("levels", "tall", "wide", "spectra")
CASES = {
    "ols": Case(NUMBER, shapes=TALL),
    "glm": Case("event ~ x1..x20", LOGISTIC, shapes=TALL),
    "mixed": Case("y ~ x1 + x2 + (1 | site)", shapes=("tall",)),
    "gam": Case("y ~ s(x1) + s(x2) + x3", shapes=TALL),
    "subset": Case(NUMBER, shapes=("tall",)),
    "lars": Case(NUMBER, shapes=ANY),
    "ridge": Case(NUMBER, shapes=ANY),
    "lasso": Case(NUMBER, shapes=ANY),
    "elastic_net": Case("event ~ x1..x20", LOGISTIC, 20_000, ("wide", "spectra")),
    "pca": Case(ALONE, {"components": 5}, shapes=ANY),
    "sparse_pca": Case(ALONE, {"components": 2, "nonzero": 5}, shapes=("tall", "wide", "spectra")),
    "pcr": Case(NUMBER, shapes=ANY),
    "pls": Case(NUMBER, shapes=ANY),
    "lda": Case(CLASSES, {"shrinkage": 0.1}, shapes=ANY),
    "qda": Case(CLASSES, shapes=("tall",)),
    "fda": Case(CLASSES, {"penalty": 1.0}, shapes=ANY),
    "shrunken_centroids": Case(CLASSES, shapes=("tall", "wide", "spectra")),
    "knn": Case(CLASSES, large=10_000, shapes=("wide", "spectra")),
    "svm": Case("event ~ x1..x20", large=2000, shapes=("wide", "spectra")),
    "kernel_smoother": Case(CURVE, large=5000),
    "local_polynomial": Case(CURVE, large=5000),
    "smoothing_spline": Case(CURVE),
    "kernel_density": Case("class ~ x1", large=5000),
}
WITHOUT_PATH = {"ols", "glm", "mixed", "gam", "pca", "sparse_pca"}


class Timing(NamedTuple):
    seconds: float
    subject: str
    job: str
    data: str
    through: str = "gRPC"
    memory: str = ""


def once(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def typical(action):
    """The median of up to 9 runs, or of one if it is slow."""
    times = [once(action)]
    while len(times) < 9 and sum(times) < 0.1:
        times.append(once(action))
    return statistics.median(times)


def with_responses(random, x):
    rows = len(x)
    z = (x - x.mean(axis=0)) / x.std(axis=0)
    site = random.integers(min(300, rows // 10), size=rows)
    y = np.sin(2 * z[:, 0]) + z[:, 1] - z[:, -1] / 2 + np.cos(site) / 2 + random.normal(size=rows)
    return named(x) | {
        "y": y,
        "event": (y > 0) * 1.0,
        "class": np.array(["low", "middle", "high"])[np.digitize(y, np.quantile(y, [0.3, 0.7]))],
        "site": np.array([f"site {code}" for code in range(300)])[site],
        "w": random.lognormal(size=rows),
    }


@functools.cache
def table(rows):
    random = np.random.default_rng(rows)
    return with_responses(random, simulate(random, rows, COLUMNS)[0])


class Shape(NamedTuple):
    title: str
    data: dict
    terms: str = "x1..x20"  # in place of those in a case's formula
    extra: str = ""
    weights: str | None = None


def shapes():
    random = np.random.default_rng(0)
    bands = np.exp(-0.5 * ((np.arange(1000) - random.uniform(0, 1000, (30, 1))) / 25) ** 2)
    spectra = random.lognormal(size=(300, len(bands))) @ bands + 0.05 * random.normal(size=(300, 1000))
    return {
        "levels": Shape("20,000 x 20, 300 levels, weights", table(20_000), extra=" + site", weights="w"),
        "tall": Shape("1,000,000 x 20", table(10 * LARGE)),
        "wide": Shape("60 x 20,000 named", with_responses(random, random.normal(size=(60, 20_000))), "x1..x20000"),
        "spectra": Shape("300 x 1,000 spectra", with_responses(random, spectra), "x1..x1000"),
    }


class Bench:
    def __init__(self, server, client, folder):
        self.server, self.client, self.folder, self.uploaded = server, client, folder, {}

    def upload(self, name, data, title):
        if name not in self.uploaded:
            taken = once(lambda: self.uploaded.update({name: self.client.upload(name, data)}))
            yield Timing(taken, "data set", "upload", title)

    def post(self, route, **fields):
        body = json.dumps(fields).encode()
        return lambda: self.server.post(f"/v1/{route}", body, {"content-type": "application/json"})

    def command(self, *words):
        words = [BETAHAT, *map(str, words), "--address", self.server.address]
        return lambda: subprocess.run(words, capture_output=True, check=True)

    def memory(self, fit):
        return f"{peak_mib(self.server, fit):,.0f} MiB"

    def training(self, name, case, dataset):
        """Each job, through gRPC, HTTP and the CLI."""
        client, data, params = self.client, self.uploaded[dataset], case.params or {}
        model = f"{name}-{dataset}"
        fields = {"estimator": name, "formula": case.formula, "dataset": dataset, "params": params}
        words = [name, f"@{dataset}", case.formula, *(f"--param={key}={value}" for key, value in params.items())]
        yield (
            "fit",
            lambda: client.fit(model, name, data, case.formula, params=params),
            self.post(f"models/{model}/fit", **fields),
            self.command("fit", model, *words),
        )
        if name not in WITHOUT_PATH:
            yield (
                "path",
                lambda: client.path(name, data, case.formula, params=params),
                self.post("path", **fields),
                self.command("path", *words),
            )

    def predicting(self, ref):
        for job, count in (("one row", 1), (f"{BATCH:,} rows", BATCH)):
            rows, file = first_rows(count), self.folder / f"{count}.csv"
            pl.DataFrame(rows).write_csv(file)
            yield (
                job,
                lambda rows=rows: self.client.predict(ref, rows),
                self.post(f"models/{ref}/predict", rows={name: values.tolist() for name, values in rows.items()}),
                self.command("predict", ref, file),
            )

    def every_interface(self, name, case, rows):
        dataset, title = f"rows{rows}", f"{rows:,} x {COLUMNS}"
        yield from self.upload(dataset, table(rows), title)
        jobs = [*self.training(name, case, dataset), *self.predicting(f"{name}-{dataset}@1")]
        for job, grpc, http, cli in jobs:
            first = once(grpc)
            if job == "fit" and rows == SMALL:
                yield Timing(first, name, "first fit", title)
            memory = self.memory(grpc) if job == "fit" and rows > SMALL else ""
            yield Timing(typical(grpc), name, job, title, "gRPC", memory)
            yield Timing(typical(http), name, job, title, "HTTP")
            # Nearly all of a command's time is its start-up, so each job runs at only one size.
            if (rows == SMALL) == (job == "one row"):
                yield Timing(once(cli), name, job, title, "CLI")

    def shaped(self, name, case, key, shape):
        yield from self.upload(key, shape.data, shape.title)
        formula = case.formula.replace("x1..x20", shape.terms) + shape.extra

        def fit():
            self.client.fit("shaped", name, self.uploaded[key], formula, params=case.params, weights=shape.weights)

        # Watching the memory adds a few milliseconds, which only a quick fit would notice.
        memory = []
        taken = once(lambda: memory.append(self.memory(fit)))
        yield Timing(taken if taken > 0.3 else typical(fit), name, "fit", shape.title, "gRPC", *memory)


def first_rows(count):
    return {name: values[:count] for name, values in table(BATCH).items()}


def timings(cases, folder):
    with betahat(folder / "store") as server, Client(server.address) as client:
        if missing := {one.name for one in client.estimators() if one.provider.startswith("betahat ")} - set(CASES):
            sys.exit(f"add {sorted(missing)} to CASES")
        bench, others = Bench(server, client, folder), shapes()
        yield Timing(typical(bench.command("list")), "start-up", "list", "", "CLI")
        for name, case in cases.items():
            print(name, file=sys.stderr)
            for rows in (SMALL, case.large):
                yield from bench.every_interface(name, case, rows)
            for key in case.shapes:
                yield from bench.shaped(name, case, key, others[key])

    with betahat(folder / "store") as server, Client(server.address) as client:
        yield Timing(server.ready, "start-up", "ready after a restart", "")
        for name, case in cases.items():
            taken = once(functools.partial(client.predict, f"{name}-rows{case.large}@1", first_rows(1)))
            yield Timing(taken, name, "one row after a restart", f"{case.large:,} x {COLUMNS}")


def main(*names):
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        found = sorted(timings({name: CASES[name] for name in names or CASES}, Path(folder)), reverse=True)
    headings = ["time", "of", "job", "data", "through", "peak memory"]
    print_table(headings, ([f"{1000 * one.seconds:,.1f} ms", *one[1:]] for one in found))


if __name__ == "__main__":
    main(*sys.argv[1:])
