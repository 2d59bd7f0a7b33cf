"""Times every estimator through every interface, and prints the widest gap first. Name estimators or shapes to pick.

The gap is a time over its floor, which is measured in the same run:

    a fit or a path    the interface's least fit, and X'X or XX' of the table, whichever is smaller
    a prediction       the same call to a model of one column
    an upload          writing as many bytes to a file, and syncing it
    a first call       the same call again
    a start-up         Python importing NumPy and grpcio

A fit or path runs on an uploaded data set, with any parameter that its case leaves out chosen as by default. Its peak
memory is a multiple of the columns that it uses. A slow job runs only once, so run this twice after an upgrade:
the first run includes compiling. The other scripts here have the peers.
"""

import functools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import grpc
import polars as pl

from betahat_client import Client
from betahat_wire.inference.inference_pb2 import ModelInferRequest
from fit import peak_mib
from harness import BETAHAT, betahat, machine, print_table
from predict import INFER
from workloads import CASES, SHAPES, Case

BATCH = 2000
LEAST = "least"  # the data set and the model behind the floors


class Timing(NamedTuple):
    seconds: float
    floor: float
    subject: str
    job: str
    data: str = ""
    through: str = "gRPC"
    memory: str = ""

    def cells(self):
        return [f"{self.seconds / self.floor:,.1f}x", *(f"{1000 * one:,.1f}" for one in self[:2]), *self[2:]]


def once(action):
    began = time.perf_counter()
    action()
    return time.perf_counter() - began


def typical(action):
    """The median of up to 9 runs, or of one if it is slow."""
    times = [once(action)]
    while len(times) < 9 and sum(times) < 0.05:
        times.append(once(action))
    return statistics.median(times)


def command(*words):
    return functools.partial(subprocess.run, list(map(str, words)), capture_output=True, check=True)


class Calls:
    """Each job as a call through each interface. Only the client's and the CLI's times include making the message."""

    def __init__(self, server, client, channel, folder):
        self._server, self._client, self._infer, self._folder = server, client, channel.unary_unary(INFER), folder

    def training(self, job, model, estimator, case, dataset):
        names, params, weights = [model] * (job == "fit"), case.params or {}, case.weights
        fields = {"estimator": estimator, "formula": case.formula, "dataset": dataset.name, "weights": weights or ""}
        options = [f"--param={key}={value}" for key, value in params.items()] + [f"--weights={weights}"] * bool(weights)
        method = getattr(self._client, job)
        return {
            "gRPC": lambda: method(*names, estimator, dataset, case.formula, params=params, weights=weights),
            "HTTP": self._post(f"v1/models/{model}/fit" if names else "v1/path", **fields, params=params),
            "CLI": self.cli(job, *names, estimator, f"@{dataset.name}", case.formula, *options),
        }

    def predicting(self, model, rows):
        file, lists = self._folder / "rows.csv", {name: values.tolist() for name, values in rows.items()}
        pl.DataFrame(lists).write_csv(file)
        tensors = [
            {"name": name, "datatype": "FP64" if values.dtype == float else "BYTES", "shape": [len(values), 1]}
            for name, values in rows.items()
        ]
        raw = ModelInferRequest(
            model_name=model, model_version="1", inputs=tensors, raw_input_contents=map(_raw, rows.values())
        )
        inputs = [tensor | {"data": lists[tensor["name"]]} for tensor in tensors]
        return {
            "gRPC": lambda: self._client.predict(f"{model}@1", rows),
            "HTTP": self._post(f"v1/models/{model}@1/predict", rows=lists),
            "inference, gRPC": functools.partial(self._infer, raw.SerializeToString()),
            "inference, HTTP": self._post(f"v2/models/{model}/versions/1/infer", inputs=inputs),
            "CLI": self.cli("predict", f"{model}@1", file),
        }

    def cli(self, *words):
        return command(BETAHAT, *words, "--address", self._server.address)

    def _post(self, route, **fields):
        body, headers = json.dumps(fields).encode(), {"content-type": "application/json"}
        return functools.partial(self._server.post, f"/{route}", body, headers)


def _raw(values):
    if values.dtype == float:
        return values.tobytes()
    return b"".join(len(text).to_bytes(4, "little") + text for text in map(str.encode, values))


class Bench:
    def __init__(self, server, client, channel, folder):
        self._server, self._client, self._folder = server, client, folder
        self.calls, self.found, self.models = Calls(server, client, channel, folder), [], []
        self._uploaded, self._floors = {}, {}
        self.traits = {one.name: one.traits for one in client.estimators() if one.provider.startswith("betahat ")}
        least = client.upload(LEAST, {"x1": [1, 2, 3], "y": [1, 3, 2]})
        fits = self.calls.training("fit", LEAST, "ols", Case("y ~ x1"), least)
        fits["gRPC"]()
        self._least_fit = {through: typical(call) for through, call in fits.items()}

    def run(self, estimator, shape):
        table, case, model = *SHAPES[shape](CASES[estimator]), f"{estimator}-{shape}"
        if case.weights and "weights" not in self.traits[estimator]:
            return
        title = table.title + ", weights" * bool(case.weights)
        for job in ("fit", "path") if case.has_path else ("fit",):
            self._train(job, model, estimator, case, table, title, shape)
        if shape in ("small", "large", "wide"):
            self._predict(model, estimator, table, title, shape)
            self.models.append((model, estimator, table))

    def _train(self, job, model, estimator, case, table, title, shape):
        dataset, products = self._upload(table)
        calls, first = self.calls.training(job, model, estimator, case, dataset), []
        # Watching the memory adds a few milliseconds, which only a quick job would notice.
        peak = peak_mib(self._server, lambda: first.append(once(calls["gRPC"])))
        (seconds,) = first
        if shape == "small" or seconds < 0.3:
            seconds = typical(calls["gRPC"])
        if shape == "small" and job == "fit":
            self.found.append(Timing(*first, seconds, estimator, "first fit", title))
        times = {"gRPC": seconds}
        # What an interface adds does not depend on the rows.
        if shape == "small":
            times |= {through: typical(calls[through]) for through in ("HTTP", "CLI")}
        used = 8 * dataset.row_count * case.width / 2**20
        memory = f"{peak / used:.1f}x" if used > 4 else ""  # below that, it is lost in the allocator's own
        for through, taken in times.items():
            self.found.append(
                Timing(taken, self._least_fit[through] + products, estimator, job, title, through, memory)
            )

    def _predict(self, model, estimator, table, title, shape):
        self._client.predict(f"{model}@1", table.new_rows(1))  # loads it
        for job, count in [("one row", 1), (f"{BATCH:,} rows", BATCH)][: 1 if shape == "wide" else 2]:
            rows = table.new_rows(count)
            if (key := (len(rows), count)) not in self._floors:
                self._floors[key] = {name: typical(call) for name, call in self.calls.predicting(LEAST, rows).items()}
            for through, call in self.calls.predicting(model, rows).items():
                # Nearly all of a command's time is its start-up, so it runs once for each job.
                if through != "CLI" or shape == ("small" if count == 1 else "large"):
                    self.found.append(Timing(typical(call), self._floors[key][through], estimator, job, title, through))

    def _upload(self, table):
        """The data set, and the time of its cross-products."""
        if table not in self._uploaded:
            name, columns, x = f"table{len(self._uploaded)}", table.columns, table.numbers
            seconds = once(lambda: self._client.upload(name, columns))
            dataset = self._client.dataset(name)
            self.found.append(Timing(seconds, self._writing(dataset.size_bytes), "data set", "upload", table.title))
            self._uploaded[table] = dataset, typical(lambda: x.T @ x if len(x) > x.shape[1] else x @ x.T)
            time.sleep(0.3)  # BLAS's threads go on spinning, and a fit would give way to them
        return self._uploaded[table]

    def _writing(self, size):
        with tempfile.TemporaryFile(dir=self._folder, buffering=0) as file:
            return once(lambda: (file.write(bytes(size)), os.fsync(file.fileno())))


def timings(estimators, shapes, folder):
    python = typical(command(sys.executable, "-c", "import grpc, numpy"))
    with (
        betahat(folder / "store") as server,
        Client(server.address) as client,
        grpc.insecure_channel(server.address) as channel,
    ):
        bench = Bench(server, client, channel, folder)
        if missing := bench.traits.keys() - CASES.keys():
            sys.exit(f"add {sorted(missing)} to CASES")
        yield Timing(typical(bench.calls.cli("list")), python, "start-up", "list", through="CLI")
        for estimator in estimators:
            print(estimator, file=sys.stderr)
            # The small shape always runs, and first, since it loads the estimator's code.
            for shape in ("small", *(one for one in CASES[estimator].all_shapes if one in shapes)):
                bench.run(estimator, shape)
        yield from bench.found

    with betahat(folder / "store") as server, Client(server.address) as client:
        yield Timing(server.ready, python, "start-up", "ready after a restart")
        for model, estimator, table in bench.models:
            call = functools.partial(client.predict, f"{model}@1", table.new_rows(1))
            yield Timing(once(call), typical(call), estimator, "first row after a restart", table.title)


def main(*names):
    if unknown := set(names) - {*CASES, *SHAPES}:
        sys.exit(f"{sorted(unknown)} is not among the estimators, {list(CASES)}, or the shapes, {list(SHAPES)}")
    estimators, shapes = ([name for name in known if name in names] or list(known) for known in (CASES, SHAPES))
    print(machine())
    with tempfile.TemporaryDirectory() as folder:
        found = sorted(timings(estimators, shapes, Path(folder)), key=lambda one: one.floor / one.seconds)
    print_table(["gap", "ms", "floor", "of", "job", "data", "through", "peak memory"], map(Timing.cells, found))


if __name__ == "__main__":
    main(*sys.argv[1:])
